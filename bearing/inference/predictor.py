"""`Predictor`, which applies a trained model to recordings."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from bearing.config.fields import make_unknown_name_error
from bearing.config.reading import READ_OPTIONS
from bearing.inference.channel import ChannelPipeline, Forward, combine_channels, run_multichannel_steps
from bearing.inference.decision import supports_speed_search
from bearing.inference.explanation import DEFAULT_STEPS, Explanation, explain_channel
from bearing.inference.machine import MACHINE_SETTINGS, MachineSpec
from bearing.inference.metadata import ModelMetadata
from bearing.inference.result import Diagnosis, NoVerdictError
from bearing.inference.severity import ChannelMeter, add_state
from bearing.inference.sources import Source, Tachometer, open_source
from bearing.io import Channels
from bearing.io.errors import add_error_context
from bearing.transforms import ImageMaker, restore_transform
from bearing.transforms.multichannel import get_input_channels, require_channel_count
from bearing.utils.errors import InputError
from bearing.vibration.geometry import BEARING_COLUMNS

MACHINE_COLUMNS = ("rpm", *BEARING_COLUMNS)


class Predictor:
    """A trained model that diagnoses recordings. `bearing.load` returns one.

    Parameters
    ----------
    metadata : ModelMetadata
        The model's objective, windows and image settings.
    forward : callable
        Maps a batch of images to logits of shape (windows, outputs) and embeddings of shape (windows, features).
    transform : ImageMaker, optional
        The fitted transform. By default it is restored from `metadata`.
    """

    def __init__(self, metadata: ModelMetadata, forward: Forward, transform: ImageMaker | None = None) -> None:
        self.metadata, self.forward = metadata, forward
        self.objective = metadata.objective
        self.transform = transform or restore_transform(metadata.image)

    @property
    def classes(self) -> list[str]:
        return self.objective.classes

    @property
    def caveats(self) -> list[str]:
        return self.metadata.caveats

    @property
    def channels(self) -> list[str]:
        """The names of the channels that it reads as one input. The list is empty for a single-channel model."""
        return get_input_channels(self.transform)

    @property
    def searches_speed(self) -> bool:
        """Whether it accepts an approximate `rpm`, a range or a tachometer, and checks the envelope spectrum."""
        return supports_speed_search(self.transform)

    @property
    def may_fork(self) -> bool:
        """Whether a forked process can run it. torch's threads do not survive a fork."""
        return getattr(self.forward, "may_fork", False)

    def diagnose(
        self,
        source: Source,
        *,
        orders: Mapping[str, float] | None = None,
        tachometer: Tachometer = None,
        evidence: bool = False,
        progress: Callable[[float], None] | None = None,
        **settings: Any,
    ) -> Diagnosis:
        """Diagnose one recording.

        Parameters
        ----------
        source : path, Recording or ndarray
            An array needs `sample_rate` in Hz.
        orders : mapping, optional
            BPFI, BPFO and BSF in shaft orders, under the keys `inner`, `outer` and `ball`.
        tachometer : str, int, Recording or ndarray, optional
            A channel of `source`, a tachometer's signal, or its pulse times in seconds.
        evidence : bool, default False
            Keep the data that a report plots.
        progress : callable, optional
            Receives the completed fraction, from 0 to 1.
        **settings
            Those of the command: `channel` (one, a list or "all"), `sample_rate` and the other read options; `rpm`
            (a number or a pair); `bearing` or its geometry; `unit` and `scale`; `iso_group` and `support`.

        Returns
        -------
        Diagnosis

        Raises
        ------
        InputError
            If an argument is invalid, or no channel can be diagnosed. If a readable recording is too short or too
            slowly sampled, the error's `diagnosis` attribute holds its levels and findings.

        Examples
        --------
        >>> import bearing
        >>> from bearing.datasets.simulated import list_demo_entries
        >>> recording = list_demo_entries(recordings=1, seconds=2, sample_rate=12_000, seed=0)[2].read()
        >>> bearing.load().diagnose(recording, rpm=1800, bearing=6205).label
        'outer'
        """
        name, channels, machine, settings = self._open_source(source, orders, tachometer, settings)
        pipelines: dict[int, ChannelPipeline] = {}
        results: dict[int, Diagnosis] = {}

        @contextmanager
        def record_error(index: int) -> Iterator[None]:
            """Store an error as the channel's result, so that the other channels continue."""
            try:
                yield
            except InputError as error:
                if self.channels:
                    raise InputError(f"{name}, channel {channels.streams[index].channel}: {error}") from None
                results[index] = Diagnosis(name, error=str(error), channel=channels.streams[index].channel)

        meters: dict[int, ChannelMeter] = {}
        for index, stream in enumerate(channels.streams):
            with record_error(index):
                meters[index] = ChannelMeter(stream, machine, settings)
                pipelines[index] = ChannelPipeline(
                    self.metadata, self.transform, self.forward, stream, machine, settings
                )
        with add_error_context(name):
            blocks = _measure_blocks(channels, meters)
            _run_pipelines(blocks, pipelines, progress or (lambda _: None), is_one_input=bool(self.channels))
            deque(blocks if meters else (), maxlen=0)  # The meters need every block, even if no pipeline does.
        for index, pipeline in pipelines.items():
            with record_error(index):
                results[index] = pipeline.create_diagnosis(name)
        with add_error_context(name):
            for index, meter in meters.items():
                results[index] = meter.add_measurements(results[index])
            diagnoses = [results[index] for index in sorted(results)]
            diagnosis = add_state(combine_channels(diagnoses, is_one_input=bool(self.channels)), self.classes)
            index = next(index for index in sorted(results) if results[index].channel == diagnosis.channel)
            if evidence and index in meters:
                image = pipelines[index].first_image if index in pipelines else None
                diagnosis = replace(diagnosis, evidence=replace(meters[index].compute_evidence(diagnosis), image=image))
        if diagnosis.error:
            raise NoVerdictError(replace(diagnosis, error=f"{name}: {diagnosis.error}"))
        return diagnosis

    def embed(
        self,
        source: Source,
        *,
        orders: Mapping[str, float] | None = None,
        tachometer: Tachometer = None,
        **settings: Any,
    ) -> np.ndarray:
        """Compute the input of the model's last layer for each window of one channel.

        The parameters are those of `diagnose`.

        Returns
        -------
        ndarray, shape (windows, features)
        """
        with self._open_channel(source, orders, tachometer, settings) as pipeline:
            return np.concatenate([self.forward(batch.images)[1] for batch in pipeline.iterate_images()])

    def explain(
        self,
        source: Source,
        *,
        label: str | None = None,
        steps: int = DEFAULT_STEPS,
        orders: Mapping[str, float] | None = None,
        tachometer: Tachometer = None,
        **settings: Any,
    ) -> Explanation:
        """Attribute each window's class to its image, and to time, lag or frequency, by Integrated Gradients.

        It needs a checkpoint, not an ONNX file. The other parameters are those of `diagnose`, for one channel.

        Parameters
        ----------
        label : str, optional
            The class to explain. By default, the class with each window's highest score.
        steps : int, default 32
            The number of gradient evaluations for each window.

        Returns
        -------
        Explanation
        """
        with self._open_channel(source, orders, tachometer, settings) as pipeline:
            return explain_channel(pipeline, label, steps)

    @contextmanager
    def _open_channel(
        self, source: Source, orders: Mapping[str, float] | None, tachometer: Tachometer, settings: Mapping[str, Any]
    ) -> Iterator[ChannelPipeline]:
        name, channels, machine, settings = self._open_source(source, orders, tachometer, settings)
        with add_error_context(name):
            has_extra_channels = len(channels.streams) > 1 and not self.channels
            if has_extra_channels or (self.transform.requires_bearing and not machine.orders):
                raise InputError("embed and explain take one channel, and need the bearing if the model's images do.")
            machine = replace(machine, estimate=None)  # One image for each window, of the most probable geometry.
            first, *others = (
                ChannelPipeline(self.metadata, self.transform, self.forward, stream, machine, settings)
                for stream in channels.streams
            )
            first.other_channels = others
            yield first

    def _open_source(
        self, source: Source, orders: Mapping[str, float] | None, tachometer: Tachometer, arguments: Mapping[str, Any]
    ) -> tuple[str, Channels, MachineSpec, dict[str, Any]]:
        """Validate the arguments. Return the source's name, its channels, the machine and the machine's settings."""
        arguments = {**arguments, **{f"orders_{fault}": order for fault, order in (orders or {}).items()}}
        if unknown_names := arguments.keys() - {*MACHINE_SETTINGS, *READ_OPTIONS}:
            raise make_unknown_name_error("argument", min(unknown_names), (*MACHINE_SETTINGS, *READ_OPTIONS))
        settings = {key: value for key, value in arguments.items() if value is not None}
        read_options = {key: settings.pop(key) for key in READ_OPTIONS if key in settings}
        if "bearings" in settings and not isinstance(source, str | PathLike):
            read_options.pop("encoding", None)  # It then applies only to the table of bearings.
        if self.channels:
            name, channels = self._open_input_channels(source, tachometer, read_options)
        else:
            name, channels = open_source(source, tachometer, read_options)
        with add_error_context(name):
            machine = MachineSpec.from_arguments(
                settings | {"encoding": arguments.get("encoding")}, needs_bearing=self.transform.requires_bearing
            )
            if not self.searches_speed and (channels.tachometer or (machine.speeds and machine.speeds.is_range)):
                raise InputError("This model needs one steady speed: it takes no tachometer, and no range for rpm.")
            if not self.searches_speed and machine.estimate:
                raise InputError("This model needs exact fault orders: give the bearing's geometry or its orders.")
            stream = channels.streams[0]
            machine = machine.with_tachometer(channels.tachometer, stream.length / stream.sample_rate)
            if self.transform.requires_bearing and not machine.speeds:
                raise InputError("The shaft's speed is needed: give rpm=NUMBER, or an `rpm` column in the manifest.")
        return name, channels, machine, settings

    def _open_input_channels(
        self, source: Source, tachometer: Tachometer, read_options: dict[str, Any]
    ) -> tuple[str, Channels]:
        """Open the channels of a multichannel model: by default those of training, or all rows of an array."""
        default = self.channels if isinstance(source, str | PathLike) else "all"
        try:
            name, channels = open_source(source, tachometer, {"channel": default} | read_options)
        except InputError as error:
            raise InputError(f"{error} This model reads the channels {','.join(self.channels)} together.") from None
        with add_error_context(name):
            require_channel_count(self.transform, len(channels.streams), "channel")
            if len({(stream.sample_rate, stream.length) for stream in channels.streams}) > 1:
                raise InputError("The channels differ in sample rate or length, so they cannot be one input.")
        return name, channels


def _measure_blocks(channels: Channels, meters: Mapping[int, ChannelMeter]) -> Iterator[Sequence[np.ndarray]]:
    for blocks in channels.iterate_blocks():
        for index, meter in meters.items():
            meter.add_block(blocks[index])
        yield blocks


def _run_pipelines(
    source: Iterator[Sequence[np.ndarray]],
    pipelines: Mapping[int, ChannelPipeline],
    progress: Callable[[float], None],
    *,
    is_one_input: bool,
) -> None:
    """Feed all pipelines from one read of the file. The least advanced run next, so few blocks are buffered."""
    # `itertools.tee` releases its items only dozens at a time.
    queues: dict[int, deque[np.ndarray]] = {index: deque() for index in pipelines}

    def iterate_queue(queue: deque[np.ndarray]) -> Iterator[np.ndarray]:
        while queue or len(blocks := next(source, ())):
            if not queue:
                for index, channel_queue in queues.items():
                    channel_queue.append(blocks[index])
            yield queue.popleft()

    active = {pipeline: pipeline.iterate_batches(iterate_queue(queues[index])) for index, pipeline in pipelines.items()}
    while active:
        progress(min_fraction := min(pipeline.completed_fraction for pipeline in active))
        batches = {}
        for pipeline in [pipeline for pipeline in active if pipeline.completed_fraction == min_fraction]:
            if batch := next(active[pipeline], None):
                batches[pipeline] = batch
            else:
                del active[pipeline]
        if is_one_input and batches:
            run_multichannel_steps(batches)
            continue
        # All channels take one step before any takes the next, which keeps the step's code in the CPU cache.
        for step in ChannelPipeline.STEPS:
            for pipeline, batch in batches.items():
                step(pipeline, batch)
