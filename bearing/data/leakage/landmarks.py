"""Time-domain landmarks, which identify a signal segment after a change of gain, offset, trim or quantisation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from bearing.signal.jit import kernel
from bearing.vibration.quality import estimate_quantization_step

CODE_BITS = 63
"""A landmark's code holds the signs of this many consecutive sample differences."""
SHAPE_STRIDE = 8
"""A landmark stores samples at this stride, to reject a chance match of its code."""
TOLERANCE = 2e-3
MAX_QUANTIZATION_TOLERANCE = 0.15
"""Quantisation widens the tolerance by at most this fraction of a landmark's amplitude."""
MIN_ALIGNED_MATCHES = 3
MIN_MATCHING_FRACTION = 0.9
MAX_REPEATS = 3
FLOAT_TOLERANCE = 2e-5
"""The tolerance for a code that occurs over `MAX_REPEATS` times, which is periodic and not unique to a recording."""
SPACING_SAMPLES = 1024
MAX_LANDMARKS = 128
MAX_ENTRIES_PER_CODE = 8
FILTER_SLOTS_PER_CODE = 64
MAX_DOWNSAMPLING_FACTOR = 16


@dataclass(frozen=True)
class Landmarks:
    """A table of short waveform patterns. The attribute names are keys in checkpoints.

    Attributes
    ----------
    codes : ndarray of shape (n,), int64
        The signs of `CODE_BITS` consecutive sample differences.
    shapes : ndarray of shape (n, 8), float32
        Every `SHAPE_STRIDE`-th sample minus the first, scaled to a peak amplitude of 1.
    reach : ndarray of shape (n, 2)
        Start and stop of the landmark's span, in samples relative to the landmark.
    rounding : ndarray of shape (n,), float32
        The signal's quantisation step, on the scale of `shapes`.
    """

    codes: np.ndarray
    shapes: np.ndarray
    reach: np.ndarray
    rounding: np.ndarray

    @classmethod
    def from_samples(cls, samples: np.ndarray, start: int, stop: int, *, max_count: int = MAX_LANDMARKS) -> "Landmarks":
        """Extract up to `max_count` evenly spaced landmarks from ``samples[start:stop]``."""
        count = min(max_count, 2 + (stop - start) // SPACING_SAMPLES) if stop - start > CODE_BITS else 0
        positions = np.linspace(start, stop - CODE_BITS - 1, count).astype(np.int64)
        segments = np.asarray(samples)[positions[:, None] + np.arange(CODE_BITS + 1)]
        codes = ((np.diff(segments) > 0).astype(np.int64) << np.arange(CODE_BITS)[::-1]).sum(axis=1)
        shapes = segments[:, ::SHAPE_STRIDE] - segments[:, :1]
        scales = np.abs(shapes).max(axis=1, keepdims=True)
        # Silence, and a single step in it, occur in unrelated recordings.
        is_distinctive = (np.diff(shapes) != 0).sum(axis=1) >= 5
        reach = np.stack([start - positions, stop - positions], axis=1)
        shapes, scales = shapes[is_distinctive], scales[is_distinctive]
        shapes, rounding = shapes / scales, estimate_quantization_step(samples) / scales[:, 0]
        return cls(codes[is_distinctive], shapes.astype(np.float32), reach[is_distinctive], rounding.astype(np.float32))

    @classmethod
    def concatenate(cls, parts: list["Landmarks"]) -> "Landmarks":
        """Concatenate the rows of several tables."""
        parts = parts or [cls.from_samples(np.empty(0, np.float32), 0, 0)]
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def find_matches(self, samples: np.ndarray) -> np.ndarray:
        """Find the landmarks in 1-D `samples`, as rows of (landmark index, sample index)."""
        samples, (order, *index) = np.ascontiguousarray(samples), self._index
        quantization_step = estimate_quantization_step(samples)
        matches = np.array(_scan_samples(samples, quantization_step, *index)).reshape(-1, 3)
        sorted_indices, positions = matches[:, :2].astype(np.int64).T
        landmarks, residuals = order[sorted_indices], matches[:, 2]
        # A match that needs the quantisation tolerance may be chance, unless others give the same span position.
        starts = self.reach[landmarks, 0] + positions
        alignments = np.stack([self._span_indices[landmarks], starts], axis=1)
        spans, alignment_indices, counts = np.unique(alignments, axis=0, return_inverse=True, return_counts=True)
        is_candidate = (residuals < TOLERANCE) | (counts[alignment_indices.ravel()] >= MIN_ALIGNED_MATCHES)
        # Strong impacts can match across recordings, but then the low-amplitude segments between them do not.
        agreements = np.array(
            [self._compute_span_agreement(span, start, samples, quantization_step) for span, start in spans.tolist()]
        )
        is_candidate &= agreements[alignment_indices.ravel()] >= MIN_MATCHING_FRACTION
        is_confirmed = is_candidate | (residuals < FLOAT_TOLERANCE)
        return np.stack([landmarks, positions], axis=1)[is_confirmed]

    def _compute_span_agreement(self, span: int, start: int, samples: np.ndarray, quantization_step: float) -> float:
        """Compute the fraction of a span's landmarks within `samples` that match if the span begins at `start`."""
        members = slice(*np.searchsorted(self._span_indices, [span, span + 1]))
        return _compute_matching_fraction(
            samples, quantization_step, start - self.reach[members, 0], self.shapes[members], self.rounding[members]
        )

    @cached_property
    def _span_indices(self) -> np.ndarray:
        return compute_span_indices(self.reach)

    @cached_property
    def _index(self) -> tuple[np.ndarray, ...]:
        """The landmarks sorted by code, and a Bloom filter with one hash that rejects most other codes."""
        order = np.argsort(self.codes, kind="stable")
        bloom_filter = np.zeros(1 << (FILTER_SLOTS_PER_CODE * len(order)).bit_length(), np.bool_)
        bloom_filter[_hash_codes(self.codes, len(bloom_filter))] = True
        return order, self.codes[order], self.shapes[order], self.rounding[order], bloom_filter

    def find_spans(self, samples: np.ndarray) -> list[tuple[int, int]]:
        """Find the sorted (start, stop) ranges of `samples` that the landmarks' spans cover. They may overlap."""
        landmarks, positions = self.find_matches(samples).T
        spans = np.clip(self.reach[landmarks] + positions[:, None], 0, len(samples))
        return [(start, stop) for start, stop in np.unique(spans, axis=0).tolist()]


def compute_span_indices(reach: np.ndarray) -> np.ndarray:
    """Compute the span index of each row of (n, 2) `reach`. Within a span, both columns decrease by equal amounts."""
    starts, stops = np.diff(reach, axis=0, prepend=0).T
    return np.cumsum((starts >= 0) | ~np.isclose(starts, stops))


def iterate_downsampled(
    samples: np.ndarray, rate: float, target_rates: Iterable[float]
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield a signal, and every phase of its unfiltered downsampling to each of `target_rates`.

    Such a copy is aliased, so spectral fingerprints miss it and only landmarks identify it.

    Parameters
    ----------
    samples : 1-D ndarray
        The signal.
    rate : float
        Its sample rate, in Hz.
    target_rates : iterable of float
        In Hz. A rate is skipped unless it divides `rate`, by at most `MAX_DOWNSAMPLING_FACTOR`.

    Yields
    ------
    factor : int
        The downsampling factor, starting with 1.
    downsampled : 1-D ndarray
    """
    ratios = [rate / target_rate for target_rate in target_rates]
    factors = {
        round(ratio) for ratio in ratios if abs(round(ratio) / ratio - 1) < 0.01 and ratio <= MAX_DOWNSAMPLING_FACTOR
    }
    for factor in sorted({1} | factors):
        for phase in range(min(factor, len(samples))):
            yield factor, samples[phase::factor]


@kernel
def _hash_codes(codes: Any, slot_count: int) -> Any:
    # The codes of a ringing signal are similar, so their bits are mixed first.
    return (((codes ^ (codes >> 31)) * 0x2545_F491_4F6C_DD1D) >> 32) & (slot_count - 1)


@kernel
def _scan_samples(
    samples: np.ndarray,
    quantization_step: float,
    codes: np.ndarray,
    shapes: np.ndarray,
    rounding: np.ndarray,
    bloom_filter: np.ndarray,
) -> list[tuple[float, float, float]]:
    """Return rows of (landmark index, sample index, residual relative to the amplitude)."""
    matches = []
    repeats = {-1: 0}
    code = 0
    for end in range(1, len(samples)):
        code = ((code << 1) | (samples[end] > samples[end - 1])) & 0x7FFF_FFFF_FFFF_FFFF
        if end >= CODE_BITS and bloom_filter[_hash_codes(code, len(bloom_filter))]:
            first = np.searchsorted(codes, code)
            for index in range(first, min(first + MAX_ENTRIES_PER_CODE, len(codes))):
                if codes[index] != code:
                    break
                repeats[code] = repeats.get(code, 0) + (index == first)
                residual, amplitude = _compute_residual(samples, end - CODE_BITS, shapes[index])
                quantization = min(MAX_QUANTIZATION_TOLERANCE, rounding[index] + quantization_step / amplitude)
                if residual < (TOLERANCE + quantization) * amplitude:
                    matches.append((index, end - CODE_BITS, residual / amplitude))
    return [
        (float(index), float(position), residual)
        for index, position, residual in matches
        if residual < FLOAT_TOLERANCE or repeats[codes[index]] <= MAX_REPEATS
    ]


@kernel
def _compute_matching_fraction(
    samples: np.ndarray, quantization_step: float, positions: np.ndarray, shapes: np.ndarray, rounding: np.ndarray
) -> float:
    overlap_count = match_count = 0
    for index, position in enumerate(positions):
        if 0 <= position < len(samples) - CODE_BITS:
            residual, amplitude = _compute_residual(samples, position, shapes[index])
            overlap_count += 1
            # Quantisation changes both the samples and the amplitude, and may dominate a low-amplitude segment.
            match_count += residual <= (TOLERANCE + 2 * rounding[index]) * amplitude + 2 * quantization_step
    return match_count / overlap_count


@kernel
def _compute_residual(samples: np.ndarray, start: int, shape: np.ndarray) -> tuple[float, float]:
    """Return the samples' maximum absolute deviation from the scaled `shape`, and their peak amplitude."""
    residual = amplitude = 0.0
    for index in range(len(shape)):
        amplitude = max(amplitude, abs(samples[start + index * SHAPE_STRIDE] - samples[start]))
    for index in range(len(shape)):
        residual = max(residual, abs(samples[start + index * SHAPE_STRIDE] - samples[start] - shape[index] * amplitude))
    return residual, amplitude
