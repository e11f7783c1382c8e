"""Spectral fingerprints, which identify a signal segment after filtering or resampling.

A linear filter scales each frequency bin, so it preserves the relative change of a bin's amplitude between two
frames. A fingerprint stores that change for every bin. It is zero for stationary tones, so recordings are
distinguished by the noise between the tones.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bearing.data.leakage.landmarks import compute_span_indices
from bearing.vibration.demodulation import next_fast_length

FRAME_SECONDS = (1 / 8, 1 / 32)
"""A frame should be longer than a filter's impulse response. The second value is for spans under two long frames."""
HOPS_PER_FRAME = 16
"""The coarse search has this many hops per frame, and the refinement this many steps per hop."""
BINS_PER_BAND = 8
"""A code has a bit for each bin of three bands."""
PASSBAND = 0.4
"""Resamplers agree below this fraction of the sample rate."""
INT8_SCALE = 127
"""A change is (later - earlier) / (later + earlier), multiplied by this scale and rounded."""
SPACING_SECONDS = 0.5
MIN_FINGERPRINTS = 3
BLOCK_SECONDS = 16

MAX_ENTRIES_PER_CODE = 8
MAX_REJECTIONS_PER_BLOCK = 24
"""With `MAX_ENTRIES_PER_CODE`, this bounds the run time on many recordings of one periodic machine."""

# A residual is the mean square difference of two sets of changes. Unrelated noise gives about 0.25, and a copy with
# noise added gives about 0.4 of the noise's fraction of the power.
MAX_COARSE_RESIDUAL = 0.025
MAX_BAND_RESIDUAL = 0.002
MAX_COPY_RESIDUAL = 0.001
MAX_RESAMPLED_RESIDUAL = 0.03
"""Allows for aliasing. It applies only at different sample rates, so two sensors of one recorder cannot match by it."""
MIN_MATCHING_BANDS = 3
EDGE_BAND_COUNT = 2
GAIN_TOLERANCE_DB = 3
MAX_INDEPENDENT_FRACTION = 0.3
"""Maximum fraction of the bands that have the same gain as the matching bands, but do not match."""
ALTERNATIVE_COUNT = 3
MIN_ALTERNATIVE_RATIO = 10


class Match(NamedTuple):
    """A fingerprint's index, and the start and stop of its span in the searched signal, in seconds."""

    fingerprint: int
    start: float
    stop: float


@dataclass(frozen=True)
class Fingerprints:
    """A table of fingerprints. The attribute names are keys in checkpoints.

    Attributes
    ----------
    changes : ndarray of shape (n, bins), int8
        Relative amplitude change of each bin between two frames, zero-padded.
    levels : ndarray of shape (n, max_bands), int8
        Band levels in dB relative to the strongest band, zero-padded.
    bands : ndarray of shape (n,)
        Number of bands before padding.
    reach : ndarray of shape (n, 2)
        Start and stop of the fingerprint's span, in seconds relative to the fingerprint.
    rates : ndarray of shape (n,)
        Sample rate in Hz.
    frames : ndarray of shape (n,)
        Frame duration in seconds.

    Examples
    --------
    >>> from scipy.signal import decimate
    >>> noise = np.random.default_rng(0).standard_normal(24_000)
    >>> match, *_ = Fingerprints.from_samples(noise, 12_000).find_matches(decimate(noise[6000:], 2), 6000)
    >>> round(match.start, 2), round(match.stop, 2)
    (-0.5, 1.5)
    """

    changes: np.ndarray
    levels: np.ndarray
    bands: np.ndarray
    reach: np.ndarray
    rates: np.ndarray
    frames: np.ndarray

    @classmethod
    def from_samples(
        cls, samples: np.ndarray, rate: float, *, max_count: int = 16, model_rate: float = math.inf
    ) -> "Fingerprints":
        """Compute evenly spaced fingerprints of one span.

        Parameters
        ----------
        samples : 1-D ndarray
            The span.
        rate : float
            Its sample rate, in Hz.
        max_count : int
            Maximum number of fingerprints.
        model_rate : float
            Only the frequencies that remain after resampling to this rate, in Hz, are used.

        Returns
        -------
        Fingerprints
            Empty if the span is too short or its rate too low.
        """
        seconds = len(samples) / rate
        frame = next((frame for frame in FRAME_SECONDS if seconds >= 2 * frame), None)
        if frame is None or (bands := _count_bands(min(rate, model_rate), frame)) <= MIN_MATCHING_BANDS:
            return cls.concatenate([])
        count = min(max_count, max(MIN_FINGERPRINTS, math.ceil(seconds / SPACING_SECONDS)))
        # Two frames that overlap by half, and a hop at each end in which the resampler settles.
        length = round((1.5 + 2 / HOPS_PER_FRAME) * frame * rate)
        starts = ((np.arange(count) + 0.5) / count * (len(samples) - length)).astype(np.int64)
        segments = (_Spectrogram(samples[start : start + length], rate, frame) for start in starts)
        changes, amplitudes = np.concatenate(
            [segment.compute_changes(np.array([segment.hop])) for segment in segments], axis=1
        )
        times, levels_db = starts / rate + frame / HOPS_PER_FRAME, _compute_band_levels(amplitudes)[:, :bands]
        return cls(
            changes[:, : bands * BINS_PER_BAND].astype(np.int8),
            np.maximum(levels_db - levels_db.max(axis=1, keepdims=True), -INT8_SCALE).round().astype(np.int8),
            np.full(count, bands),
            np.stack([-times, seconds - times], axis=1),
            np.full(count, float(rate)),
            np.full(count, frame),
        )

    @classmethod
    def concatenate(cls, parts: list["Fingerprints"]) -> "Fingerprints":
        """Concatenate the rows of several tables."""
        empty = np.empty((0, 0), np.int8)
        parts = [cls(empty, empty, np.empty(0, np.int64), np.empty((0, 2)), np.empty(0), np.empty(0)), *parts]
        return cls(*(_concatenate_padded([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.rates)

    def find_matches(self, samples: np.ndarray, rate: float, *, skip: range = range(0)) -> list[Match]:
        """Find the fingerprinted spans that overlap a signal.

        Parameters
        ----------
        samples : 1-D ndarray
            The signal to search.
        rate : float
            Its sample rate, in Hz.
        skip : range
            Indices of fingerprints to ignore.

        Returns
        -------
        list of Match
        """
        matches: list[Match] = []
        for frame in self._index:
            block, overlap = round(BLOCK_SECONDS * rate), round(2 * frame * rate)
            if _count_bands(rate, frame) > MIN_MATCHING_BANDS and len(samples) > 1.5 * frame * rate:
                for start in range(0, max(1, len(samples) - overlap), block):
                    spectrogram = _Spectrogram(samples[start : start + block + overlap], rate, frame)
                    matches += self._find_block_matches(spectrogram, start / rate, skip)
        return matches

    def _find_block_matches(self, spectrogram: "_Spectrogram", offset: float, skip: range) -> Iterator[Match]:
        matched_spans, rejection_count = set(), 0
        for row, hop_index in self._find_candidates(spectrogram, skip).tolist():
            # One span's fingerprints give the same span position, so one match is enough.
            span = (
                self._span_indices[row],
                round((hop_index * spectrogram.frame / HOPS_PER_FRAME + self.reach[row, 0]) / spectrogram.frame),
            )
            if span in matched_spans:
                continue
            if (time := self._verify_candidate(row, spectrogram, hop_index)) is not None:
                matched_spans.add(span)
                yield Match(row, *(offset + time + self.reach[row]).tolist())
            elif (rejection_count := rejection_count + 1) == MAX_REJECTIONS_PER_BLOCK:
                return

    def _find_candidates(self, spectrogram: "_Spectrogram", skip: range) -> np.ndarray:
        """Find (fingerprint index, hop index) rows with an equal code and a small residual, best first."""
        keys, key_rows = self._index[spectrogram.frame]
        codes = _compute_codes(spectrogram.changes)
        order = np.argsort(codes, axis=None)  # A search for keys in order stays in the processor's cache.
        query_codes = codes.ravel()[order]
        first_entries = np.searchsorted(keys, query_codes)
        hits = np.flatnonzero(keys.take(first_entries, mode="clip") == query_codes)
        entries = first_entries[hits, None] + np.arange(MAX_ENTRIES_PER_CODE)
        is_same_code = (entries < len(keys)) & (keys.take(entries, mode="clip") == query_codes[hits, None])
        rows = key_rows[entries[is_same_code]]
        hop_indices, bands = np.divmod(order[hits].repeat(is_same_code.sum(axis=1)), codes.shape[1])
        columns = BINS_PER_BAND * bands[:, None] + np.arange(3 * BINS_PER_BAND)
        stored, observed = self.changes[rows[:, None], columns], spectrogram.changes[hop_indices[:, None], columns]
        residuals = _compute_residuals(stored, observed).mean(axis=1)
        candidates = np.flatnonzero((residuals < MAX_COARSE_RESIDUAL) & ((rows < skip.start) | (rows >= skip.stop)))
        # Bands with a low variance match anywhere, so they rank last.
        ranked = candidates[np.argsort(residuals[candidates] / stored[candidates].var(axis=1))]
        best = ranked[np.sort(np.unique(rows[ranked], return_index=True)[1])]
        return np.stack([rows[best], hop_indices[best]], axis=1)

    def _verify_candidate(self, row: int, spectrogram: "_Spectrogram", hop_index: int) -> float | None:
        """Return the time in seconds, near `hop_index`, at which the signal matches fingerprint `row`, or None."""
        bands = min(spectrogram.bands, int(self.bands[row]))
        stored = self.changes[row, : bands * BINS_PER_BAND]
        residuals, times, amplitudes = spectrogram.refine_alignment(hop_index, stored)
        is_matching = residuals < MAX_BAND_RESIDUAL
        if is_matching.sum() < MIN_MATCHING_BANDS:
            return None
        levels_db = self.levels[row, :bands], _compute_band_levels(amplitudes)
        # Two sensors agree only in some bands. A copy agrees wherever the signal with less bandwidth has power.
        has_same_rate = math.isclose(self.rates[row], spectrogram.rate, rel_tol=0.01)
        max_residual = MAX_COPY_RESIDUAL if has_same_rate else MAX_RESAMPLED_RESIDUAL
        if min(_compute_weighted_residual(residuals, levels) for levels in levels_db) > max_residual:
            return None
        # A mismatch in a filter's stopband comes with a different gain. At equal gain, it indicates independent noise.
        gains_db = levels_db[1] - levels_db[0]
        has_same_gain = np.abs(gains_db - np.median(gains_db[is_matching])) < GAIN_TOLERANCE_DB
        if np.mean(has_same_gain & (residuals > 2 * max_residual)) > MAX_INDEPENDENT_FRACTION:
            return None
        # A periodic signal also matches one period later, and would match another recording of the same machine.
        alternatives = [
            spectrogram.refine_alignment(alternative_hop, stored)[0]
            for alternative_hop in spectrogram.find_alternative_hops(hop_index, stored, is_matching)
        ]
        if alternatives:
            # Allow for the residual of an alternative that lies half a step from the nearest tested offset.
            adjacent, _ = spectrogram.compute_changes(hop_index * spectrogram.hop + np.array([0, spectrogram.step]))
            alignment_residuals = _compute_residuals(*adjacent)[:bands] / 4
            ratios = np.median(alternatives, axis=0) / (residuals + alignment_residuals + 1e-9)
            if np.median(ratios[is_matching]) < MIN_ALTERNATIVE_RATIO:
                return None
        return float(np.median(times[is_matching]))

    @cached_property
    def _index(self) -> dict[float, tuple[np.ndarray, np.ndarray]]:
        """For each frame duration, the sorted codes and the fingerprint index of each code."""
        index = {}
        for frame in np.unique(self.frames).tolist():
            rows = np.flatnonzero(self.frames == frame)
            codes = _compute_codes(self.changes[rows])
            # Silence and the skirts of a tone give codes with few set bits, which occur anywhere.
            rise_counts = sum(codes >> bit & 1 for bit in range(3 * BINS_PER_BAND))
            selected = (rise_counts >= BINS_PER_BAND) & (np.arange(codes.shape[1]) + 3 < self.bands[rows, None])
            order = np.argsort(codes[selected], kind="stable")
            if len(order):
                index[frame] = codes[selected][order], rows[np.nonzero(selected)[0][order]]
        return index

    @cached_property
    def _span_indices(self) -> np.ndarray:
        return compute_span_indices(self.reach)


class _Spectrogram:
    """A signal segment, resampled so that its bins and hops are the same for every input sample rate."""

    def __init__(self, samples: np.ndarray, rate: float, frame: float) -> None:
        import soxr

        self.rate, self.frame, self.bands = rate, frame, _count_bands(rate, frame)
        min_length = 2.2 * PASSBAND * rate * frame
        self.step = next_fast_length(math.ceil(min_length / HOPS_PER_FRAME**2))
        self.hop, self.length = HOPS_PER_FRAME * self.step, HOPS_PER_FRAME**2 * self.step
        centred = samples - samples.mean(dtype=np.float64)
        scaled = (centred / (np.abs(centred).max() or 1)).astype(np.float32)
        self.samples = soxr.resample(scaled, rate, self.length / frame)

    @cached_property
    def changes(self) -> np.ndarray:
        """The amplitude changes at every hop, of shape (hops, bins)."""
        amplitudes = self._compute_amplitudes(slice(None, None, self.hop))
        return _compute_changes(amplitudes[: -HOPS_PER_FRAME // 2], amplitudes[HOPS_PER_FRAME // 2 :])

    def compute_changes(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute the changes and the summed amplitudes of the frame pairs at the sample indices `starts`."""
        starts = np.clip(starts, 0, len(self.samples) - self.length * 3 // 2)
        earlier, later = self._compute_amplitudes(starts), self._compute_amplitudes(starts + self.length // 2)
        return _compute_changes(earlier, later), earlier + later

    def refine_alignment(self, hop_index: int, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each band's minimum residual and its time, and the amplitudes. Group delay differs by band."""
        starts = hop_index * self.hop + np.arange(-HOPS_PER_FRAME, HOPS_PER_FRAME + 1) * self.step
        changes, amplitudes = (values[:, : len(stored)] for values in self.compute_changes(starts))
        residuals = _compute_residuals(stored, changes)
        return (
            residuals.min(axis=0),
            starts[residuals.argmin(axis=0)] * self.frame / self.length,
            amplitudes[HOPS_PER_FRAME],
        )

    def find_alternative_hops(self, hop_index: int, stored: np.ndarray, bands: np.ndarray) -> list[int]:
        """Find the best-matching hops for the masked `bands`, separated from `hop_index` and from each other."""
        columns = np.flatnonzero(bands.repeat(BINS_PER_BAND))
        residuals = _compute_residuals(stored[columns], self.changes[:, columns]).mean(axis=1)
        hop_indices = [hop_index]
        for _ in range(ALTERNATIVE_COUNT):
            residuals[max(0, hop_indices[-1] - 3) : hop_indices[-1] + 4] = np.inf
            if np.isfinite(residuals.min()):
                hop_indices.append(int(residuals.argmin()))
        return hop_indices[1:]

    def _compute_amplitudes(self, starts: np.ndarray | slice) -> np.ndarray:
        from scipy.fft import rfft

        half = self.length // 2
        taper = np.sin(np.arange(half, dtype=np.float32) * np.float32(np.pi / self.length)) ** 2
        frames = sliding_window_view(self.samples, self.length)[starts]
        # Adjacent bins of a Hann window are correlated. Adding the frame's halves computes every second bin.
        folded = frames[:, :half] - frames[:, half:]
        folded *= taper
        folded += frames[:, half:]
        return np.abs(rfft(folded)[:, 1 : 1 + self.bands * BINS_PER_BAND])


def _count_bands(rate: float, frame: float) -> int:
    return int(PASSBAND * rate * frame / 2 / BINS_PER_BAND)


def _compute_changes(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    return np.rint(INT8_SCALE * (later - earlier) / (later + earlier + 1e-20))


def _compute_codes(changes: np.ndarray) -> np.ndarray:
    """Hash each run of three bands: its index, and the sign of the changes' difference between adjacent bins."""
    rises = np.packbits(changes[:, 1:] > changes[:, :-1], axis=1)[:, :-1].astype(np.int64)
    return (
        np.arange(rises.shape[1] - 2, dtype=np.int64) << 24 | rises[:, :-2] << 16 | rises[:, 1:-1] << 8 | rises[:, 2:]
    )


def _split_bands(values: np.ndarray) -> np.ndarray:
    return values.reshape(*values.shape[:-1], values.shape[-1] // BINS_PER_BAND, BINS_PER_BAND)


def _compute_residuals(stored: np.ndarray, observed: np.ndarray) -> np.ndarray:
    return _split_bands(np.square(observed - stored)).mean(axis=-1) / INT8_SCALE**2


def _compute_weighted_residual(residuals: np.ndarray, levels_db: np.ndarray) -> float:
    """Average the residuals, weighted by band power. The largest are excluded, since a filter's edges ring."""
    powers = 10 ** (levels_db / 10)
    selected = np.argsort(powers * residuals)[:-EDGE_BAND_COUNT]
    return float(np.average(residuals[selected], weights=powers[selected]))


def _compute_band_levels(amplitudes: np.ndarray) -> np.ndarray:
    """Compute the level of each band in dB. A mean of logarithms gives a tone little weight."""
    return 20 * _split_bands(np.log10(amplitudes + 1e-12)).mean(axis=-1)


def _concatenate_padded(arrays: list[np.ndarray]) -> np.ndarray:
    if arrays[0].ndim == 2:
        width = max(array.shape[1] for array in arrays)
        arrays = [np.pad(array, [(0, 0), (0, width - array.shape[1])]) for array in arrays]
    return np.concatenate(arrays)
