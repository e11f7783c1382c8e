"""Index the windows of each split, without copying their samples."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bearing.config.schema import SplitConfig, WindowConfig
from bearing.data.splits import SPLIT_NAMES, Span, Split
from bearing.transforms.windowing import compute_window_length, get_rpm
from bearing.utils.errors import InputError

DEFAULT_WINDOW_SECONDS = 0.17
"""About five revolutions of a four-pole motor."""
MIN_DEFAULT_LENGTH = 256


@dataclass(frozen=True)
class WindowIndex:
    """The evenly spaced windows of one span.

    Attributes
    ----------
    span : Span
    length : int
        Samples in each window.
    starts : ndarray of shape (window_count,)
        Offsets of the windows in ``span.signal.samples``.
    label : int
        The class index.
    """

    span: Span
    length: int
    starts: np.ndarray
    label: int

    def extract_samples(self, selection: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the samples of the selected windows, with shape (n, length) or (n, channels, length)."""
        starts, signal = self.starts[selection], self.span.signal
        windows = [sliding_window_view(channel.samples, self.length)[starts] for channel in signal.channels]
        return np.stack(windows, axis=-2) if signal.channel_signals else windows[0]


@dataclass(frozen=True)
class WindowSet:
    """The windows of one split. Indexing it with an integer array gives a subset.

    Attributes
    ----------
    indexes : list of WindowIndex
    recording_indices, window_indices : ndarray of shape (n,)
        Window ``i`` starts at ``indexes[recording_indices[i]].starts[window_indices[i]]``.
    confined : bool
        Whether augmentation may use only these windows, as in a few-shot run, and not the rest of their spans.
    """

    indexes: list[WindowIndex]
    recording_indices: np.ndarray
    window_indices: np.ndarray
    confined: bool = False

    @classmethod
    def from_indexes(cls, indexes: list[WindowIndex]) -> "WindowSet":
        """Create the set of all windows in `indexes`."""
        counts = np.array([len(index.starts) for index in indexes], np.int64)
        recording_indices = np.repeat(np.arange(len(indexes)), counts)
        offsets = counts.cumsum() - counts
        return cls(indexes, recording_indices, np.arange(len(recording_indices)) - offsets[recording_indices])

    def __len__(self) -> int:
        return len(self.recording_indices)

    def __getitem__(self, selection: np.ndarray) -> "WindowSet":
        return WindowSet(self.indexes, self.recording_indices[selection], self.window_indices[selection], self.confined)

    @cached_property
    def labels(self) -> np.ndarray:
        """The (n,) class indices."""
        return np.array([index.label for index in self.indexes], np.int64)[self.recording_indices]

    @cached_property
    def bounds(self) -> np.ndarray:
        """An (n, 3) array: each window's start, and the start and stop of the samples that augmentation may use."""
        counts = np.array([len(index.starts) for index in self.indexes])
        offsets = counts.cumsum() - counts
        all_starts = np.concatenate([index.starts for index in self.indexes])
        starts = all_starts[offsets[self.recording_indices] + self.window_indices]
        spans = np.array([(index.span.start, index.span.stop, index.length) for index in self.indexes])
        span_starts, span_stops, lengths = spans[self.recording_indices].T
        limits = [starts, starts + lengths] if self.confined else [span_starts, span_stops]
        return np.stack([starts, *limits], axis=1)

    def get_span(self, recording_index: int, window_index: int) -> Span:
        """Return the span that one window covers."""
        index = self.indexes[recording_index]
        start = int(index.starts[window_index])
        return Span(index.span.signal, start, start + index.length)

    def list_spans(self) -> list[Span]:
        """Return the span that each window covers."""
        return list(map(self.get_span, self.recording_indices, self.window_indices))

    def select_within(self, spans: Sequence[Span]) -> "WindowSet":
        """Select the windows that lie entirely inside one of `spans`."""
        is_inside = [
            any(
                window.signal is span.signal and span.start <= window.start <= window.stop <= span.stop
                for span in spans
            )
            for window in self.list_spans()
        ]
        return self[np.flatnonzero(is_inside)]

    def sample_per_class(self, count: int) -> "WindowSet":
        """Select up to `count` evenly spaced windows of each class."""
        class_indices = [np.flatnonzero(self.labels == label) for label in np.unique(self.labels)]
        selected = [
            indices[np.unique(np.linspace(0, len(indices) - 1, count).astype(int))] for indices in class_indices
        ]
        return self[np.concatenate(selected)] if selected else self

    def split_channels(self) -> "WindowSet":
        """Return a single-channel set in which each channel counts as a recording. Transforms are fitted on it."""
        if not (channel_count := max((len(index.span.signal.channel_signals) for index in self.indexes), default=0)):
            return self
        indexes = [
            dataclasses.replace(index, span=dataclasses.replace(index.span, signal=index.span.signal.channels[channel]))
            for channel in range(channel_count)
            for index in self.indexes
        ]
        recording_indices = np.add.outer(np.arange(channel_count) * len(self.indexes), self.recording_indices).ravel()
        return WindowSet(indexes, recording_indices, np.tile(self.window_indices, channel_count), self.confined)

    def cut(self) -> np.ndarray:
        """Return the samples of all windows, as `WindowIndex.extract_samples` does. They must have equal lengths."""
        pairs = zip(self.recording_indices, self.window_indices, strict=True)
        return np.stack(
            [self.indexes[recording_index].extract_samples(window_index) for recording_index, window_index in pairs]
        )

    def count_disjoint(self) -> int:
        """Return the size of the largest subset in which no two windows overlap."""
        count = 0
        for recording_index in np.unique(self.recording_indices):
            index, previous_stop = self.indexes[recording_index], 0
            starts = index.starts[self.window_indices[self.recording_indices == recording_index]]
            for start in np.sort(starts).tolist():
                if start >= previous_stop:
                    count, previous_stop = count + 1, start + index.length
        return count


def compute_default_length(sample_rate: float) -> int:
    """Return the power of two nearest to `DEFAULT_WINDOW_SECONDS`, in samples at `sample_rate` Hz."""
    return 2 ** max(0, round(math.log2(DEFAULT_WINDOW_SECONDS * sample_rate)))


def resolve_window_config(window: WindowConfig, split: Split) -> WindowConfig:
    """Return the settings with the sample rate and the default window length filled in for this split."""
    spans = [span for split_name in SPLIT_NAMES for span in split.spans[split_name]]
    sample_rate = min(span.signal.sample_rate for span in spans)
    length = window.length
    if not (length or window.seconds or window.revolutions):
        # The window shrinks to fit the median span, but by at most another factor of 4 to fit the shortest.
        span_lengths = [max(1, span.length) for span in spans]
        median_fit, min_fit = (
            2 ** math.floor(math.log2(size)) for size in (np.median(span_lengths), min(span_lengths))
        )
        default_length = min(compute_default_length(sample_rate), median_fit)
        length = max(MIN_DEFAULT_LENGTH, default_length // 4, min(default_length, min_fit))
    if all(get_rpm(span.signal.columns) is None for span in split.spans["train"]):
        window = dataclasses.replace(window, about_revolutions=None)
    return dataclasses.replace(window, length=length, sample_rate=sample_rate if window.resample or length else None)


def create_windows(spans: Sequence[Span], window: WindowConfig, classes: Sequence[str], split_name: str) -> WindowSet:
    """Index the windows of `spans`, with the hop that `window` sets for the split `split_name`."""
    indexes = []
    for span in spans:
        signal = span.signal
        length = compute_window_length(
            window, sample_rate=signal.sample_rate, columns=signal.columns, available=span.length
        )
        if span.length < length:
            raise InputError(
                f"{signal.name} is too short: its {split_name} span has {span.length} samples at "
                f"{signal.sample_rate:g} Hz, and a window needs {length}. Record for longer, or lower window.length."
            )
        if split_name == "test" and window.test_count:
            starts = np.unique(np.linspace(span.start, span.stop - length, window.test_count).astype(np.int64))
        else:
            hop = (split_name != "train" and window.test_hop) or max(1, round(length * (1 - window.overlap)))
            starts = np.arange(span.start, span.stop - length + 1, hop)
        indexes.append(WindowIndex(span, length, starts, classes.index(signal.label)))
    return WindowSet.from_indexes(indexes)


def create_split_windows(
    split: Split, window: WindowConfig, settings: SplitConfig, classes: Sequence[str], seed: int
) -> dict[str, WindowSet]:
    """Index the training, validation and test windows.

    Parameters
    ----------
    split : Split
    window : WindowConfig
        The result of `resolve_window_config`.
    settings : SplitConfig
        Supplies the fractions of a random split, and ``shots``.
    classes : sequence of str
        Class names, in the order of their indices.
    seed : int
        Seeds the random split and the choice of few-shot windows.

    Returns
    -------
    dict
        The windows of each split, by its name.
    """
    generator = np.random.default_rng(settings.seed if split.leaky and settings.seed is not None else seed)

    def shuffle_by_class(windows: WindowSet) -> list[np.ndarray]:
        return [generator.permutation(np.flatnonzero(windows.labels == label)) for label in range(len(classes))]

    if split.leaky:
        all_windows = create_windows(split.spans["train"], window, classes, "train")
        edges = np.cumsum([settings.train, settings.validation])
        partitions = [
            np.split(indices, np.round(edges * len(indices)).astype(int)) for indices in shuffle_by_class(all_windows)
        ]
        windows = {
            split_name: all_windows[np.sort(np.concatenate(class_indices))]
            for split_name, class_indices in zip(SPLIT_NAMES, zip(*partitions, strict=True), strict=True)
        }
    else:
        windows = {name: create_windows(split.spans[name], window, classes, name) for name in SPLIT_NAMES}

    train_indices = shuffle_by_class(windows["train"])
    for label, indices in zip(classes, train_indices, strict=True):
        if len(indices) == 0:
            raise InputError(f"The class {label!r} has no training data under this split. Choose another split.")
        if len(indices) < (settings.shots or 1):
            raise InputError(f"split.shots={settings.shots}, but {label!r} has only {len(indices)} training windows.")
    if settings.shots:
        shots = windows["train"][np.sort(np.concatenate([indices[: settings.shots] for indices in train_indices]))]
        windows["train"] = dataclasses.replace(shots, confined=True)
    for split_name in ("validation", "test") if settings.validation else ("test",):
        if not len(windows[split_name]):
            raise InputError(f"The recordings are too short to leave any {split_name} window. Lower window.length.")
    return windows
