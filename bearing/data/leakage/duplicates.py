"""Removal of recordings with duplicate content, which would leak from the training split into the test split."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bearing.data.cache import ArrayCache
from bearing.data.leakage.fingerprints import Fingerprints
from bearing.data.leakage.landmarks import Landmarks, iterate_downsampled
from bearing.data.signals import Signal
from bearing.utils.console import create_progress_bar
from bearing.utils.errors import InputError

MIN_FULL_OVERLAP = 0.75
"""An overlap above this fraction of the shorter signal makes the duplicate relation transitive."""


def remove_duplicates(signals: Sequence[Signal], cache: ArrayCache | None = None) -> tuple[list[Signal], list[str]]:
    """Remove each recording that repeats content, in any channel, of a longer or earlier one.

    Parameters
    ----------
    signals : sequence of Signal
        The recordings.
    cache : ArrayCache, optional
        Stores the result for the next run on the same recordings.

    Returns
    -------
    signals : list of Signal
        The remaining recordings, in their original order.
    notes : list of str
        A message for each duplicate.

    Raises
    ------
    InputError
        If a duplicate and its original have different labels.
    """
    # At equal duration, the higher sample rate ranks first because it has more bandwidth.
    ranked = sorted(signals, key=lambda signal: (-round(_get_duration_seconds(signal), 2), -signal.original_rate))
    key = ["copies", [(signal.digest, signal.original_rate) for signal in ranked]]
    search = partial(_find_duplicates, ranked)
    pairs = cache.get_json(key, search) if cache else search()
    originals = {ranked[duplicate]: ranked[original] for duplicate, original in pairs}
    for duplicate, original in originals.items():
        if duplicate.label != original.label:
            raise InputError(
                f"{duplicate.name} ({duplicate.label}) and {original.name} ({original.label}) hold the same content "
                "under different labels. Remove or relabel one of them."
            )
    notes = [
        f"{duplicate.name} holds the same content as {original.name}, and was left out."
        for duplicate, original in originals.items()
    ]
    return [signal for signal in signals if signal not in originals], notes


def _find_duplicates(signals: Sequence[Signal]) -> list[tuple[int, int]]:
    """Return the index of each duplicate, paired with the index of the earlier signal that it repeats."""
    signal_indices = [index for index, signal in enumerate(signals) for _ in signal.channels]
    channel_overlaps = _find_overlaps([channel for signal in signals for channel in signal.channels])
    overlaps: list[dict[int, bool]] = [{} for _ in signals]
    for index, matches in zip(signal_indices, channel_overlaps, strict=True):
        for channel_index, is_full in matches.items():
            other = signal_indices[channel_index]
            overlaps[index][other] = is_full or overlaps[index].get(other, False)
    originals: dict[int, int] = {}
    for original in range(len(signals)):
        cluster = [] if original in originals else [original]
        for member in cluster:
            for other, is_full in sorted(overlaps[member].items()):
                # A low-passed and a high-passed copy do not overlap, and are linked through their original.
                if other > original and other not in originals and (member == original or is_full):
                    originals[other] = original
                    cluster += [other] if is_full else []
    return list(originals.items())


def _find_overlaps(signals: Sequence[Signal]) -> list[dict[int, bool]]:
    """For each signal, map the index of each overlapping signal to whether the overlap exceeds `MIN_FULL_OVERLAP`."""
    arrays = (signal.original.array for signal in signals)
    signal_landmarks = [Landmarks.from_samples(samples, 0, len(samples)) for samples in arrays]
    signal_fingerprints = [Fingerprints.from_samples(signal.original.array, signal.original_rate) for signal in signals]
    landmarks, fingerprints = Landmarks.concatenate(signal_landmarks), Fingerprints.concatenate(signal_fingerprints)
    landmark_signals = np.repeat(np.arange(len(signals)), [len(part.codes) for part in signal_landmarks])
    fingerprint_signals = np.repeat(np.arange(len(signals)), [len(part) for part in signal_fingerprints])
    rates = {signal.original_rate for signal in signals}

    overlaps: list[dict[int, bool]] = [{} for _ in signals]
    first_index_by_digest: dict[str, int] = {}
    with create_progress_bar() as progress:
        for index, signal in enumerate(progress.track(signals, description="Finding duplicates")):
            samples, rate = signal.original.array, signal.original_rate
            matches: dict[int, bool] = {}
            for _, downsampled in iterate_downsampled(samples, rate, rates):
                matches |= dict.fromkeys(landmark_signals[landmarks.find_matches(downsampled)[:, 0]].tolist(), False)
            self_rows = range(*np.searchsorted(fingerprint_signals, [index, index + 1]))
            for row, start, stop in fingerprints.find_matches(samples, rate, skip=self_rows):
                duration = _get_duration_seconds(signal)
                overlap, shorter = min(stop, duration) - max(start, 0), min(stop - start, duration)
                matches[int(fingerprint_signals[row])] = overlap > MIN_FULL_OVERLAP * shorter
            matches[first_index_by_digest.setdefault(signal.digest, index)] = True
            for other, is_full in matches.items():
                overlaps[index][other] = overlaps[other][index] = is_full or overlaps[other].get(index, False)
    return overlaps


def _get_duration_seconds(signal: Signal) -> float:
    return len(signal.original.array) / signal.original_rate
