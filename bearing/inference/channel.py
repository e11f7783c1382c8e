"""Diagnose one channel in a single pass, and combine the diagnoses of a file's channels."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bearing.inference.calibration import DEFAULT_CALIBRATION
from bearing.inference.decision import Decision, DecisionEngine, supports_speed_search
from bearing.inference.findings import Finding, FindingCode
from bearing.inference.machine import MachineSpec
from bearing.inference.messages import format_findings
from bearing.inference.metadata import ModelMetadata
from bearing.inference.result import NORMAL, UNCERTAIN, Diagnosis, ScoredWindows, Verdict
from bearing.inference.thresholds import CONTENT
from bearing.io import RecordingStream
from bearing.transforms import ImageMaker
from bearing.transforms.windowing import compute_window_length, iterate_windows
from bearing.utils.errors import InputError
from bearing.vibration.candidates import COMPONENTS, FamilySearch
from bearing.vibration.conditioning import condition_blocks, remove_offset, require_rate
from bearing.vibration.geometry import BEARING_COLUMNS
from bearing.vibration.levels import resolve_unit
from bearing.vibration.quality import (
    NARROWBAND_MESSAGE,
    SignalQualityMeter,
    detect_missing_content,
    require_sufficient_signal,
)

Forward = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""A function from a batch of images, as the transform returns them, to logits and embeddings."""

UNUSED_MACHINE_NOTE = "This model's verdict does not depend on the speed or the bearing that was given."
ESTIMATE_NOTE = (
    "The fault orders are estimates, for a {} bearing with {} to {} rolling elements. "
    "Give the manufacturer's geometry or orders to be sure of the part."
)
NO_BEARING_NOTE = "No bearing was given, so no part is named, and a faint fault may be missed."


@dataclass
class WindowBatch:
    """Consecutive windows of one channel. Each step of `ChannelPipeline` fills in the next field."""

    starts: np.ndarray
    windows: np.ndarray
    searches: list[FamilySearch] = field(init=False)
    images: np.ndarray = field(init=False)
    logits: np.ndarray = field(init=False)
    scores: np.ndarray = field(init=False)


class ChannelPipeline:
    """Turn one channel into windows, images and scores, and then into a `Diagnosis`.

    Pass each batch of `iterate_batches` through `STEPS`, and then call `create_diagnosis`.

    Parameters
    ----------
    metadata, transform, forward
        The parts of a `Predictor`.
    stream : RecordingStream
        The channel.
    machine : MachineSpec
        The speed and the bearing.
    settings : mapping
        The arguments of `Predictor.diagnose` that describe the machine and the sensor.

    Raises
    ------
    InputError
        If the channel is too short or too slowly sampled. No sample has been read by then.
    """

    def __init__(
        self,
        metadata: ModelMetadata,
        transform: ImageMaker,
        forward: Forward,
        stream: RecordingStream,
        machine: MachineSpec,
        settings: Mapping[str, Any],
    ) -> None:
        self.metadata, self.transform, self.forward = metadata, transform, forward
        self.stream, self.machine = stream, machine
        self.has_machine_settings = bool(settings.keys() & {"rpm", *BEARING_COLUMNS})
        self.scale = settings.get("scale") or 1.0
        self.unit = resolve_unit(stream.unit, unit=settings.get("unit"), scale=settings.get("scale"))
        columns = dict(settings) | ({"rpm": machine.speeds.rpm} if machine.speeds else {})
        if machine.orders:
            columns = {name: value for name, value in columns.items() if name not in BEARING_COLUMNS}
            columns |= machine.orders.to_columns()

        self.sample_rate = sample_rate = metadata.window.sample_rate or stream.sample_rate
        require_rate("The recording", stream.sample_rate, sample_rate)
        self.sample_count = round(stream.length * sample_rate / stream.sample_rate)
        self.window_length = compute_window_length(
            metadata.window, sample_rate=sample_rate, columns=columns, available=self.sample_count
        )
        self.window_seconds = self.window_length / sample_rate
        if self.sample_count < self.window_length:
            raise InputError(
                f"The recording is too short: {self.sample_count / sample_rate:.3g} s, "
                f"and this model needs {self.window_seconds:.3g} s."
            )

        self.engine = None
        if supports_speed_search(transform):
            self.engine = DecisionEngine(metadata.calibration or DEFAULT_CALIBRATION, transform, machine, sample_rate)
        needs_context = not self.engine or (metadata.novelty_detector and machine.orders)
        self.context = transform.context(sample_rate, columns) if needs_context else {}
        self.speeds = machine.speeds if transform.requires_bearing else None
        if self.speeds:
            require_sufficient_signal(
                samples=self.window_length,
                sample_rate=sample_rate,
                rpm=self.speeds.rpm,
                orders=machine.orders,
                # The engine counts the revolutions again once it has estimated the speed.
                max_rpm=1.02 * self.speeds.max_rpm if self.engine else None,
            )

        self.quality_meter = SignalQualityMeter(measure_interpolation=transform.requires_bearing)
        self.first_image: np.ndarray | None = None
        self.batch_results: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self.missing_content: list[str] = []
        self.completed_fraction = 0.0
        self.other_channels: Sequence[ChannelPipeline] = ()

    def iterate_batches(self, blocks: Iterable[np.ndarray]) -> Iterator[WindowBatch]:
        """Resample the channel's blocks to the model's rate, and cut them into batches of windows."""
        blocks = self._measure_blocks(blocks)
        if self.metadata.window.resample or self.stream.sample_rate != self.sample_rate:
            blocks = condition_blocks(blocks, self.stream.sample_rate, self.sample_rate)
        else:
            blocks = (block.astype(np.float32) for block in remove_offset(blocks))
        batch_size = self.metadata.batch_size
        for starts, windows in iterate_windows(blocks, self.window_length):
            for offset in range(0, len(windows), batch_size):
                yield WindowBatch(starts[offset : offset + batch_size], windows[offset : offset + batch_size])

    def iterate_images(self) -> Iterator[WindowBatch]:
        """Read the channel, and any others of the same input, and yield the batches with their images."""
        channels = [
            pipeline.iterate_batches(pipeline.stream.iterate_blocks()) for pipeline in (self, *self.other_channels)
        ]
        for batch in map(stack_batches, zip(*channels, strict=True)):
            self.compute_spectra(batch)
            self.render_images(batch)
            yield batch

    def compute_spectra(self, batch: WindowBatch) -> None:
        batch.searches = list(map(self.engine.search_window, batch.starts, batch.windows)) if self.engine else []

    def render_images(self, batch: WindowBatch) -> None:
        if self.engine:
            batch.images = self.engine.render_images(batch.searches)
        else:
            batch.images = self.transform(batch.windows, **self.context)

    def compute_logits(self, batch: WindowBatch) -> None:
        batch.logits = self.forward(batch.images)[0] if len(batch.images) else np.empty((0, 0))

    def compute_scores(self, batch: WindowBatch) -> None:
        logits = self.engine.add_windows(batch.searches, batch.logits) if self.engine else batch.logits
        batch.scores = self.metadata.objective.compute_scores(logits)

    def store_results(self, batch: WindowBatch) -> None:
        detector, is_familiar = self.metadata.novelty_detector, np.ones(len(batch.starts), bool)
        if detector and (self.machine.orders or not self.engine):
            is_familiar &= detector.is_familiar(batch.windows, self.context, batch.scores.argmax(axis=1))
        self.batch_results.append((batch.starts, batch.scores, is_familiar))
        if self.transform.requires_bearing:
            for window in batch.windows.reshape(-1, self.window_length):
                self.missing_content.append(detect_missing_content(window, sample_rate=self.sample_rate))
        if self.first_image is None and not self.engine:
            self.first_image = batch.images[0].copy()
        self.completed_fraction = (batch.starts[-1] + self.window_length) / self.sample_count

    STEPS = (compute_spectra, render_images, compute_logits, compute_scores, store_results)

    def create_diagnosis(self, name: str) -> Diagnosis:
        """Decide on all stored windows. `name` identifies the recording."""
        if not self.batch_results:  # Resampling can return one sample too few.
            raise InputError(f"The recording is too short: this model needs more than {self.window_seconds:.3g} s.")
        starts, scores, is_familiar = map(np.concatenate, zip(*self.batch_results, strict=True))
        windows = ScoredWindows(scores, is_familiar, starts / self.sample_rate, self.window_seconds)
        means = scores.mean(axis=0, dtype=np.float64)
        decision = self._decide_verdict(windows, float(means.max()))
        lacks_orders = bool(self.engine) and not self.machine.orders
        model_notes = [NO_BEARING_NOTE] if lacks_orders else [UNUSED_MACHINE_NOTE] if self._ignores_machine() else []
        if estimate := self.machine.estimate:
            counts = min(estimate.element_counts), max(estimate.element_counts)
            model_notes.append(ESTIMATE_NOTE.format(estimate.type_name, *counts))
        return Diagnosis(
            file=name,
            label=decision.verdict.label,
            agreement=decision.verdict.agreement,
            reason=format_findings(decision.verdict.reasons),
            scores={} if lacks_orders else dict(zip(self.metadata.objective.classes, means.tolist(), strict=True)),
            notes=(*self.stream.notes, *self.machine.notes, *model_notes),
            seconds=self.stream.length / self.stream.sample_rate,
            rpm=self.speeds.rpm if self.speeds else None,
            orders=(decision.orders or self.machine.orders) if self.speeds else None,
            channel=self.stream.channel,
            levels=self.quality_meter.compute_levels(unit=self.unit, scale=self.scale),
            speed=decision.speed,
            trouble=decision.trouble,
            series=decision.families,
            damage=decision.damage,
            findings=decision.findings,
            strength=decision.strength,
            window_times=windows.start_times,
            window_scores=scores,
        )

    def _measure_blocks(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for block in filter(len, blocks):
            self.quality_meter.add_block(block)
            yield block

    def _decide_verdict(self, windows: ScoredWindows, max_score: float) -> Decision:
        verdict = self.metadata.objective.decide_verdict(windows)
        decision = (
            self.engine.decide_verdict(windows, verdict.agreement) if self.engine else Decision(verdict, max_score)
        )
        if defect := self.quality_meter.detect_defect():
            reasons = [Finding(FindingCode.SIGNAL_DEFECT, {"defect": defect})]
            if defect.kind == "clipping" and decision.verdict.label in COMPONENTS:
                reasons.append(Finding(FindingCode.FAULT_DESPITE_CLIPPING, {"fault": decision.verdict.label}))
            return Decision(Verdict(UNCERTAIN, 0.0, tuple(reasons)), 0.0, trouble=defect.kind)
        is_clear = NORMAL in (verdict.label, decision.verdict.label) and decision.verdict.label in (NORMAL, UNCERTAIN)
        if is_clear and self.missing_content and (finding := self._check_content(windows)):
            return Decision(Verdict(UNCERTAIN, 0.0, (finding,)), 0.0)
        return decision

    def _check_content(self, windows: ScoredWindows) -> Finding | None:
        """Find windows that could not have shown a fault, and refuse a recording that is mostly narrowband."""
        kinds = np.array(self.missing_content)
        narrowband_fraction = max((kinds == "narrow").mean(), self.quality_meter.interpolated_fraction)
        has_noise_floor = (kinds != "tone").mean() >= CONTENT.min_non_tonal_fraction
        if has_noise_floor and narrowband_fraction > CONTENT.max_narrowband_fraction:
            raise InputError(NARROWBAND_MESSAGE)
        for kind, code in (("tone", FindingCode.PURE_TONE), ("narrow", FindingCode.NARROWBAND)):
            # With several channels, `kinds` has consecutive entries for the channels of each window.
            if occurrence := windows.find_occurrence((kinds == kind).reshape(len(windows.scores), -1).any(axis=1)):
                return Finding(code, interval=occurrence.interval)
        return None

    def _ignores_machine(self) -> bool:
        """Return whether a speed or a bearing was given that changes neither the windows nor the images."""
        window = self.metadata.window
        if self.engine or not self.has_machine_settings or window.revolutions or window.about_revolutions:
            return False
        try:
            return self.context == self.transform.context(self.sample_rate, {})
        except InputError:
            return False


def stack_batches(batches: Sequence[WindowBatch]) -> WindowBatch:
    """Merge simultaneous batches into one of shape (windows, channels, samples). A single batch is unchanged."""
    first, *others = batches
    return WindowBatch(first.starts, np.stack([batch.windows for batch in batches], axis=1)) if others else first


def run_multichannel_steps(batches: Mapping[ChannelPipeline, WindowBatch]) -> None:
    """Score the channels' batches as one input. Every pipeline gets the result, and keeps its own quality meter."""
    (first, *others), batch = batches, stack_batches(list(batches.values()))
    for step in ChannelPipeline.STEPS:
        step(first, batch)
    for pipeline in others:
        pipeline.batch_results, pipeline.missing_content = first.batch_results, first.missing_content
        pipeline.first_image, pipeline.completed_fraction = first.first_image, first.completed_fraction


def combine_channels(diagnoses: Sequence[Diagnosis], *, is_one_input: bool = False) -> Diagnosis:
    """Select the diagnosis of a file from those of its channels.

    A fault outranks `uncertain`, which outranks `normal`. Within a rank, the strongest evidence decides.
    If the channels were one input of the model, a defect in any of them outranks the verdict.

    >>> healthy, faulty = Diagnosis("a.wav", "normal", channel="x"), Diagnosis("a.wav", "outer", channel="y")
    >>> combine_channels([healthy, faulty]).channel
    'y'
    """
    if len(diagnoses) == 1:
        return diagnoses[0]
    usable = [diagnosis for diagnosis in diagnoses if not diagnosis.error]
    if not usable:
        return replace(diagnoses[0], channels=tuple(diagnoses))
    defective = [diagnosis for diagnosis in usable if is_one_input and diagnosis.trouble]
    worst = max(defective or usable, key=lambda diagnosis: (_get_rank(diagnosis), diagnosis.strength))
    notes = [note for diagnosis in usable for note in diagnosis.notes]
    for diagnosis in diagnoses:
        if diagnosis.error:
            notes.append(f"Channel {diagnosis.channel} was skipped. {diagnosis.error}")
        elif diagnosis.trouble and diagnosis.reason != worst.reason:
            notes.append(f"On channel {diagnosis.channel}, {diagnosis.reason}.")
        elif _get_rank(diagnosis) == _get_rank(worst) and diagnosis.label != worst.label:
            notes.append(f"Channel {diagnosis.channel} shows {diagnosis.label}.")
    return replace(worst, notes=tuple(dict.fromkeys(notes)), channels=tuple(diagnoses))


def _get_rank(diagnosis: Diagnosis) -> int:
    return {NORMAL: 0, UNCERTAIN: 1}.get(str(diagnosis.label), 2)
