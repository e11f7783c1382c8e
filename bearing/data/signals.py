"""Read recordings into the cache, and resample them to a common sample rate."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bearing.config.schema import WindowConfig
from bearing.data.cache import ArrayCache, CachedArray
from bearing.datasets.entries import RecordingEntry
from bearing.io import Recording
from bearing.utils.console import create_progress_bar
from bearing.utils.errors import InputError
from bearing.vibration.conditioning import condition_blocks, require_rate
from bearing.vibration.quality import MAX_FLAT_FRACTION, MIN_SAMPLE_RATE_HZ, compute_flat_fraction

BLOCK_LENGTH = 1 << 20
MAX_REPORTED_ERRORS = 5

_Original = tuple[CachedArray, dict[str, Any]]
"""The samples of one channel, and their metadata."""


@dataclass(frozen=True, eq=False)
class Signal:
    """A recording, ready for windowing. With several channels, `original` and `conditioned` are the first.

    Attributes
    ----------
    name : str
    columns : mapping
        The recording's manifest entry, which includes ``label``.
    digest : str
        SHA-256 of the original samples of all channels.
    notes : tuple of str
        The reader's remarks on the file.
    original : CachedArray
        The float32 samples as recorded, with the mean removed.
    original_rate : float
        Sample rate of `original`, in Hz.
    conditioned : CachedArray
        The samples after low-pass filtering and resampling, or `original` if ``window.resample`` is false.
    sample_rate : float
        Sample rate of `conditioned`, in Hz.
    max_length : int or None
        Only this many leading samples of `conditioned` are used.
    channel_signals : tuple of Signal
        A signal for each channel, or empty if there is only one.
    channel_name : str
        The name of one of those channels in its file.
    """

    name: str
    columns: Mapping[str, Any]
    digest: str
    notes: tuple[str, ...]
    original: CachedArray
    original_rate: float
    conditioned: CachedArray
    sample_rate: float
    max_length: int | None
    channel_signals: tuple["Signal", ...] = ()
    channel_name: str = ""

    @property
    def channels(self) -> tuple["Signal", ...]:
        """The single-channel signals, of which there is at least one."""
        return self.channel_signals or (self,)

    @property
    def label(self) -> str:
        return self.columns["label"]

    @property
    def samples(self) -> np.ndarray:
        return self.conditioned.array[: self.max_length]

    @functools.cached_property
    def length(self) -> int:
        return len(self.samples)


def load_signals(entries: Sequence[RecordingEntry], window: WindowConfig, cache: ArrayCache) -> list[Signal]:
    """Read and condition recordings, or reuse their cached arrays.

    Parameters
    ----------
    entries : sequence of RecordingEntry
    window : WindowConfig
        Supplies ``resample``, ``sample_rate`` and ``first_samples``.
    cache : ArrayCache

    Returns
    -------
    list of Signal
        One for each entry, in order.
    """
    with create_progress_bar() as progress:
        originals = _load_originals(progress.track(entries, description="Reading"), cache)
        rates = [channels[0][1]["sample_rate"] for channels in originals]
        common_rate = window.sample_rate or _select_common_rate(rates)

        def create_signal(entry: RecordingEntry, original: CachedArray, metadata: dict[str, Any]) -> Signal:
            rate, digest = metadata["sample_rate"], metadata["digest"]
            conditioned, target_rate = original, rate
            if window.resample:
                require_rate(entry.name, rate, common_rate)
                conditioned, target_rate = _load_conditioned(original, metadata, common_rate, cache), common_rate
            fields = tuple(metadata["notes"]), original, rate, conditioned, target_rate, window.first_samples
            return Signal(entry.name, entry.columns, digest, *fields, channel_name=metadata["channel"])

        return [
            _merge_channels([create_signal(entry, *channel) for channel in channels])
            for entry, channels in zip(entries, progress.track(originals, description="Filtering"), strict=True)
        ]


def get_channel_names(signals: Sequence[Signal]) -> list[str]:
    """Return the names of the channels that are read together, or an empty list for single-channel signals.

    If the recordings name their channels differently, the first recording's names are returned.

    Raises
    ------
    InputError
        If the recordings differ in their number of channels, or have the same channels in another order.
    """
    first, *others = ([channel.channel_name for channel in signal.channel_signals] for signal in signals)
    for signal, names in zip(signals[1:], others, strict=True):
        if len(names) != len(first) or (names != first and sorted(names) == sorted(first)):
            raise InputError(
                f"{signals[0].name} has the channels {','.join(first) or '(only one)'}, but {signal.name} has "
                f"{','.join(names) or 'only one'}. Select the same channels by name, such as data.channel=x,y,z."
            )
    return first


def _merge_channels(channels: Sequence[Signal]) -> Signal:
    first = channels[0]
    if len(channels) == 1:
        return first
    if len({(channel.original_rate, len(channel.original.array)) for channel in channels}) > 1:
        raise InputError(f"The channels of {first.name} differ in sample rate or length, so they cannot be one input.")
    digest = hashlib.sha256("".join(channel.digest for channel in channels).encode()).hexdigest()
    notes = tuple(dict.fromkeys(note for channel in channels for note in channel.notes))
    return dataclasses.replace(first, digest=digest, notes=notes, channel_signals=tuple(channels))


def _select_common_rate(rates: Sequence[float]) -> float:
    """Return the lowest rate, ignoring outliers that should be rejected instead of narrowing every bandwidth."""
    min_rate = min(MIN_SAMPLE_RATE_HZ, np.median(rates) / 2)
    return min(rate for rate in rates if rate >= min_rate)


def _load_originals(entries: Iterable[RecordingEntry], cache: ArrayCache) -> list[list[_Original]]:
    """Load the channels of every entry, and report the errors of several invalid files at once."""
    originals, errors = [], []
    for entry in entries:
        key = ["original", entry.fingerprint()]  # A download error here is not collected: it would recur.
        try:
            originals.append(_load_channels(entry, key, cache))
        except InputError as error:
            errors.append(str(error))
            if len(errors) == MAX_REPORTED_ERRORS:
                break
    if errors:
        raise InputError("\n".join(errors))
    return originals


def _load_channels(entry: RecordingEntry, key: list[str], cache: ArrayCache) -> list[_Original]:
    if not entry.read_channels:
        return [_load_original(entry.name, functools.cache(entry.read), key, cache)]
    read_channels = functools.cache(entry.read_channels)

    def read_channel(index: int) -> Recording:
        return read_channels()[index]

    channels = cache.get_json(["channels", key], lambda: [recording.channel for recording in read_channels()])
    names = [f"{entry.name} [{channel}]" for channel in channels] if len(channels) > 1 else [entry.name]
    return [
        _load_original(name, functools.partial(read_channel, index), [*key, str(index)], cache)
        for index, name in enumerate(names)
    ]


def _load_original(name: str, read: Callable[[], Recording], key: list[str], cache: ArrayCache) -> _Original:
    def read_centred_samples() -> list[np.ndarray]:
        samples = read().samples
        if len(samples) == 0 or samples.min() == samples.max():
            raise InputError(f"{name} is constant: it holds no vibration. Check the sensor and the channel.")
        if (flat_fraction := compute_flat_fraction(samples)) > MAX_FLAT_FRACTION:
            raise InputError(f"{name} is flat for {flat_fraction:.0%} of its length. Cut that out, or remove the file.")
        # A large offset would consume the precision of float32, so it is removed before the conversion.
        return [(samples - samples.mean(dtype=np.float64)).astype(np.float32)]

    cached = cache.get_array(key, read_centred_samples)

    def read_metadata() -> dict[str, Any]:
        digest = hashlib.sha256(cached.array.data).hexdigest()
        recording = read()
        rate, channel = float(recording.sample_rate), recording.channel
        return {"sample_rate": rate, "notes": recording.notes, "digest": digest, "channel": channel}

    return cached, cache.get_json(key, read_metadata)


def _load_conditioned(
    original: CachedArray, metadata: dict[str, Any], target_rate: float, cache: ArrayCache
) -> CachedArray:
    samples, rate = original.array, metadata["sample_rate"]
    blocks = (samples[start : start + BLOCK_LENGTH] for start in range(0, len(samples), BLOCK_LENGTH))
    return cache.get_array(
        ["conditioned", metadata["digest"], rate, target_rate], lambda: condition_blocks(blocks, rate, target_rate)
    )
