"""Prepare recordings for training: read them, split them, index their windows and fit the transform."""

import dataclasses
import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bearing.config.schema import SplitConfig, WindowConfig
from bearing.config.transforms import FaultAlignedConfig
from bearing.data.cache import ArrayCache
from bearing.data.datasets import get_context
from bearing.data.leakage.duplicates import remove_duplicates
from bearing.data.leakage.training_fingerprints import TrainingFingerprints
from bearing.data.signals import Signal, get_channel_names, load_signals
from bearing.data.simulated_training import add_simulated_machines, split_by_source
from bearing.data.splits import Span, Split, split_signals
from bearing.data.windows import (
    WindowSet,
    compute_default_length,
    create_split_windows,
    create_windows,
    resolve_window_config,
)
from bearing.datasets.entries import RecordingEntry
from bearing.datasets.sources import UNLABELLED
from bearing.inference.objectives import MulticlassObjective, MultilabelObjective, Objective, parse_faults
from bearing.inference.result import NORMAL, UNCERTAIN
from bearing.transforms import ImageMaker
from bearing.transforms.multichannel import adapt_to_channels, get_base_transform, require_channel_count
from bearing.transforms.registry import validate_plugin_transform
from bearing.transforms.windowing import compute_window_length
from bearing.utils.errors import InputError
from bearing.vibration.conditioning import MIN_RATE_RATIO


@dataclass(frozen=True)
class RecordingSet:
    """Deduplicated signals before any split, with notes for the user. Trials on the same data share one instance."""

    signals: list[Signal]
    notes: list[str]
    cache: ArrayCache
    simulated: bool = False
    unlabelled: Sequence[Signal] = ()
    """Recordings with no label. They are in no split, and are the target of domain adaptation."""


@dataclass(frozen=True)
class PreparedData:
    """Everything that a DataModule needs to produce batches.

    Attributes
    ----------
    recordings : RecordingSet
    objective : Objective
        Defines the classes.
    window : WindowConfig
        The window settings, with the length and the sample rate resolved.
    split : Split
    windows : dict
        The windows of each split, by its name.
    transform : ImageMaker
        The fitted transform.
    notes : list of str
        Remarks and warnings for the user.
    digest : str
        A hash of every window's content, label and position. `exclude_from_test` does not change it.
    target : WindowSet or None
        The windows of the unlabelled recordings, if there are any.
    """

    recordings: RecordingSet
    objective: Objective
    window: WindowConfig
    split: Split
    windows: dict[str, WindowSet]
    transform: ImageMaker
    notes: list[str]
    digest: str = ""
    target: WindowSet | None = None

    @property
    def classes(self) -> list[str]:
        return self.objective.labels

    @property
    def untested_classes(self) -> list[str]:
        return [name for label, name in enumerate(self.classes) if label not in self.windows["test"].labels]

    @property
    def sampling_groups(self) -> list[np.ndarray]:
        """For each label that balanced batches sample, the indices of its training windows."""
        train = self.windows["train"]
        groups = [np.flatnonzero(train.labels == label) for label in self.objective.sampled_labels]
        return split_by_source(train, groups)

    def compute_fingerprints(self) -> TrainingFingerprints:
        """Fingerprint the training and validation spans, for later leakage checks."""
        return TrainingFingerprints.from_spans(
            self.split.spans["train"] + self.split.spans["validation"], simulated=self.recordings.simulated
        )

    def exclude_from_test(self, fingerprints: TrainingFingerprints) -> "PreparedData":
        """Return a copy whose test split has no sample that a checkpoint was trained or validated on."""
        spans, notes = [], []
        for span in self.split.spans["test"]:
            signal = span.signal
            segments = [
                Span(signal, max(unseen.start, span.start), min(unseen.stop, span.stop))
                for unseen in fingerprints.find_unseen_spans(signal)
                if unseen.start < span.stop and unseen.stop > span.start
            ]
            if fraction := 1 - sum(segment.length for segment in segments) / span.length:
                notes.append(
                    f"Left out {fraction:.0%} of {signal.name}: the checkpoint was trained or validated on it."
                )
                window_length = compute_window_length(
                    self.window, sample_rate=signal.sample_rate, columns=signal.columns, available=span.length
                )
                segments = [segment for segment in segments if segment.length >= window_length]
            spans += segments
        if not notes:
            return self
        windows = (
            self.windows["test"].select_within(spans)
            if self.split.leaky
            else create_windows(spans, self.window, self.classes, "test")
        )
        if not len(windows):
            raise InputError(
                "The checkpoint was trained or validated on all of the test data, so nothing is left to score."
            )
        split = dataclasses.replace(self.split, spans=self.split.spans | {"test": spans})
        return dataclasses.replace(
            self, split=split, windows=self.windows | {"test": windows}, notes=self.notes + notes
        )


def read_recording_set(
    entries: Sequence[RecordingEntry], window: WindowConfig, cache_directory: Path, *, simulated: bool = False
) -> RecordingSet:
    """Load recordings, and remove duplicates unless they are simulated.

    Parameters
    ----------
    entries : sequence of RecordingEntry
    window : WindowConfig
        Supplies the resampling settings.
    cache_directory : Path
    simulated : bool, default False

    Returns
    -------
    RecordingSet
    """
    cache = ArrayCache(cache_directory)
    signals = load_signals(entries, window, cache)
    notes = [*dict.fromkeys(entry.credit for entry in entries if entry.credit), *_format_reader_notes(signals)]
    if not simulated:
        unique_signals, duplicate_notes = remove_duplicates([signal for signal in signals if signal.label], cache)
        if duplicate_notes:  # A downsampled duplicate must not lower the common sample rate.
            retained = {*unique_signals, *(signal for signal in signals if not signal.label)}
            entries = [entry for entry, signal in zip(entries, signals, strict=True) if signal in retained]
            signals = load_signals(entries, window, cache)
        notes += duplicate_notes + check_sample_rates([signal for signal in signals if signal.label])
    if unlabelled := [signal for signal in signals if not signal.label]:
        notes.append(
            f"{len(unlabelled)} of {len(signals)} recordings have no label, such as {unlabelled[0].name}. "
            "Only module=adaptation uses them, as its target."
        )
    return RecordingSet([signal for signal in signals if signal.label], notes, cache, simulated, unlabelled)


def prepare_data(
    recordings: RecordingSet,
    transform: ImageMaker,
    window: WindowConfig,
    split_config: SplitConfig,
    *,
    faults: Sequence[str] = (),
    seed: int = 0,
    fit_transform: bool = True,
) -> PreparedData:
    """Split the recordings, index their windows, and fit the transform without the test split.

    Parameters
    ----------
    recordings : RecordingSet
    transform : ImageMaker
        Fitted in place, on all channels, and wrapped if the recordings have several.
    window : WindowConfig
    split_config : SplitConfig
    faults : sequence of str
        If given, the objective is multilabel over these faults.
    seed : int, default 0
    fit_transform : bool, default True
        False for a transform that is already fitted.

    Returns
    -------
    PreparedData
    """
    objective, channels = _create_objective(recordings.signals, faults), get_channel_names(recordings.signals)
    split = split_signals(recordings.signals, split_config, seed)
    resolved_window = resolve_window_config(window, split)
    windows = create_split_windows(split, resolved_window, split_config, objective.labels, seed)
    window_lengths = {index.length for window_set in windows.values() for index in window_set.indexes}
    if len(window_lengths) > 1 and not transform.accepts_any_length:
        raise InputError("This image needs windows of one length: set window.length.")
    notes = [*recordings.notes, *split.notes, *_list_outlier_warnings(recordings.signals, window, resolved_window)]
    if fit_transform:
        transform, train = get_base_transform(transform), windows["train"].split_channels()
        notes += transform.fit(train, windows["validation"].split_channels()) or []
        first_index = train.indexes[0]
        validate_plugin_transform(transform, first_index.extract_samples(slice(2)), get_context(transform, first_index))
        transform = adapt_to_channels(transform, channels)
    require_channel_count(transform, len(channels) or 1, "data.channel")
    target_spans = [Span.from_signal(signal) for signal in recordings.unlabelled]
    target = create_windows(target_spans, resolved_window, [UNLABELLED], "train") if target_spans else None
    # The digest omits the simulated machines, so that `evaluate` recognizes the run's split without simulating them.
    digest = _hash_windows(objective.labels, windows | ({"target": target} if target else {}))
    base_transform = get_base_transform(transform)
    if fit_transform and isinstance(base_transform, FaultAlignedConfig) and base_transform.simulated_machines:
        note = "No simulated machines joined the training data, because they have only one channel."
        if len(channels) < 2:
            windows["train"], note = add_simulated_machines(
                windows["train"],
                objective.labels,
                machine_count=base_transform.simulated_machines,
                cache=recordings.cache,
            )
        notes.append(note)
    return PreparedData(recordings, objective, resolved_window, split, windows, transform, notes, digest, target)


def prepare_test_data(
    recordings: RecordingSet, transform: ImageMaker, window: WindowConfig, objective: Objective
) -> PreparedData:
    """Put all recordings in the test split, for a trained model with this transform, window and objective."""
    if unknown_labels := sorted({signal.label for signal in recordings.signals} - {*objective.labels}):
        raise InputError(
            f"The checkpoint has no class {', '.join(map(repr, unknown_labels))}; its classes are "
            f"{', '.join(objective.classes)}. Rename them to match, or select rows with data.select.label=[...]."
        )
    require_channel_count(transform, len(get_channel_names(recordings.signals)) or 1, "data.channel")
    spans = [Span.from_signal(signal) for signal in recordings.signals]
    split = Split("other", {"test": spans}, "all of the given data that the checkpoint was not trained on")
    windows = {"test": create_windows(spans, window, objective.labels, "test")}
    notes = [*recordings.notes, "These are not the recordings of the checkpoint's own split."]
    return PreparedData(recordings, objective, window, split, windows, transform, notes)


def _format_reader_notes(signals: Sequence[Signal]) -> list[str]:
    """Format each distinct reader note once, with the recordings that it applies to."""
    names_by_note: dict[str, list[str]] = {}
    for signal in signals:
        for note in signal.notes:
            names_by_note.setdefault(note, []).append(signal.name)
    return [
        f"{first}{f' and {len(rest)} more' if rest else ''}: {note}" for note, (first, *rest) in names_by_note.items()
    ]


def _create_objective(signals: Sequence[Signal], faults: Sequence[str]) -> Objective:
    labels = {signal.label for signal in signals}
    if UNCERTAIN in labels:
        raise InputError(f"{UNCERTAIN!r} is a verdict of its own, and cannot name a class. Rename the class.")
    if faults:
        combinations = {label for label in labels if len(parse_faults(label, faults)) > 1}
        if unknown_labels := labels - {*faults, *combinations, NORMAL}:
            raise InputError(
                f"The label {min(unknown_labels)!r} is neither {NORMAL!r} nor in data.faults={list(faults)}."
            )
        return MultilabelObjective([*faults, NORMAL], combinations=sorted(combinations))
    if len(labels) < 2:
        raise InputError(
            f"Training needs two classes or more, but all recordings are {min(labels)!r}. To compare a machine with "
            "its own past, which needs no labelled faults, use `bearing monitor DIRECTORY`."
        )
    return MulticlassObjective(sorted(labels, key=_get_natural_sort_key))


def _get_natural_sort_key(label: str) -> str:
    """Sort ``inner_7`` before ``inner_14``. Stored class indices depend on this exact order."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), label) + label


def _hash_windows(classes: list[str], split_windows: dict[str, WindowSet]) -> str:
    digest = hashlib.sha256(json.dumps(classes).encode())
    for windows in split_windows.values():
        for index in windows.indexes:
            signal = index.span.signal
            digest.update(json.dumps([signal.digest, signal.original_rate, index.label, index.length]).encode())
            digest.update(index.starts.astype("<i8").tobytes())
        digest.update(np.stack([windows.recording_indices, windows.window_indices]).astype("<i8").tobytes())
    return digest.hexdigest()


def check_sample_rates(signals: Sequence[Signal]) -> list[str]:
    """Warn about each class that its sample rate alone identifies."""
    rates = defaultdict(set)
    for signal in signals:
        rates[signal.label].add(signal.original_rate)
    resampled = len({signal.sample_rate for signal in signals}) == 1
    consequence = (
        "All were brought to one rate and bandwidth, but the model may still learn the recorder."
        if resampled
        else "The model can learn the rate instead of the fault."
    )
    warnings = []
    for label, class_rates in rates.items():
        other_rates = {rate for other in rates if other != label for rate in rates[other]}
        # Rates taken from a time column differ a little between files.
        if other_rates and all(abs(rate / other - 1) > 0.02 for rate in class_rates for other in other_rates):
            rate_list = ", ".join(f"{rate:g}" for rate in sorted(class_rates))
            warnings.append(
                f"Class {label!r} differs from the others by its sample rate ({rate_list} Hz). {consequence}"
            )
    return warnings


def _list_outlier_warnings(signals: Sequence[Signal], requested: WindowConfig, window: WindowConfig) -> list[str]:
    """Warn about a recording that lowered the default sample rate or shortened the default window for all."""
    warnings = []
    slowest = min(signals, key=lambda signal: signal.original_rate)
    median_rate = np.median([signal.original_rate for signal in signals])
    if requested.resample and not requested.sample_rate and slowest.original_rate < MIN_RATE_RATIO * median_rate:
        warnings.append(
            f"All recordings were brought down to the {slowest.original_rate:g} Hz of {slowest.name}. "
            "Without the slowest files, the model would see a wider band."
        )
    if (
        not requested.length
        and window.length
        and window.sample_rate
        and window.length < compute_default_length(window.sample_rate)
    ):
        shortest = min(signals, key=lambda signal: signal.length / signal.sample_rate)
        seconds = shortest.length / shortest.sample_rate
        warnings.append(
            f"Windows were shortened to fit {shortest.name}, which lasts {seconds:.2g} s. "
            "Longer recordings would allow a better model."
        )
    return warnings
