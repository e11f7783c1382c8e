"""The record of a model's training content, by which later evaluations exclude it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from bearing.data.leakage.fingerprints import MIN_FINGERPRINTS, Fingerprints
from bearing.data.leakage.landmarks import MAX_DOWNSAMPLING_FACTOR, Landmarks, iterate_downsampled
from bearing.data.signals import Signal
from bearing.data.splits import Span
from bearing.vibration.conditioning import MIN_RATE_RATIO

TOTAL_FINGERPRINT_BUDGET = 512
"""Divided among all recordings, to keep a checkpoint small. Each gets at least `MIN_FINGERPRINTS`."""
DOWNSAMPLED_LANDMARK_COUNT = 4
SPAN_TOLERANCE_SECONDS = 0.005


@dataclass(frozen=True)
class TrainingFingerprints:
    """Identifies the content of the training and validation spans, whatever a file's name.

    Attributes
    ----------
    landmarks : Landmarks
        Match the same samples.
    fingerprints : Fingerprints
        Match a filtered or resampled copy.
    """

    landmarks: Landmarks
    fingerprints: Fingerprints

    @classmethod
    def from_spans(cls, spans: Iterable[Span], *, simulated: bool = False) -> "TrainingFingerprints":
        """Index each recording from its start to the end of its last span.

        Parameters
        ----------
        spans : iterable of Span
            The training and validation spans.
        simulated : bool
            Whether the recordings are simulated. Those are never edited, so one landmark identifies each.

        Returns
        -------
        TrainingFingerprints
        """
        # A recording's training and validation spans are adjacent, so they are merged.
        stops: dict[Signal, int] = {}
        for span in spans:
            for channel in span.signal.channels:
                stops[channel] = max(span.stop, stops.get(channel, 0))
        landmarks, fingerprints = [], []
        for signal, stop in stops.items():
            rate = signal.original_rate
            samples = signal.original.array[: round(stop * rate / signal.sample_rate)]
            if simulated:
                landmarks.append(Landmarks.from_samples(samples, 0, len(samples), max_count=1))
                continue
            landmarks.append(Landmarks.from_samples(samples, 0, len(samples)))
            # The model rejects a copy whose sample rate is too far below its own.
            usable_rates = [
                rate / divisor
                for divisor in range(2, MAX_DOWNSAMPLING_FACTOR + 1)
                if rate / divisor >= MIN_RATE_RATIO * signal.sample_rate
            ]
            for factor, downsampled in iterate_downsampled(samples, rate, usable_rates):
                if factor > 1:
                    landmarks.append(
                        Landmarks.from_samples(downsampled, 0, len(downsampled), max_count=DOWNSAMPLED_LANDMARK_COUNT)
                    )
            max_count = max(MIN_FINGERPRINTS, TOTAL_FINGERPRINT_BUDGET // len(stops))
            fingerprints.append(
                Fingerprints.from_samples(samples, rate, max_count=max_count, model_rate=signal.sample_rate)
            )
        return cls(Landmarks.concatenate(landmarks), Fingerprints.concatenate(fingerprints))

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> "TrainingFingerprints":
        """Restore the result of `to_dict`. Checkpoints of format 1 have only landmarks."""
        fingerprints = (
            Fingerprints(**state["fingerprints"]) if "fingerprints" in state else Fingerprints.concatenate([])
        )
        return cls(Landmarks(**state["landmarks"]), fingerprints)

    def to_dict(self) -> dict[str, Any]:
        """Convert to nested dictionaries of arrays, as a checkpoint stores them."""
        return asdict(self)

    def __add__(self, other: "TrainingFingerprints") -> "TrainingFingerprints":
        return TrainingFingerprints(
            Landmarks.concatenate([self.landmarks, other.landmarks]),
            Fingerprints.concatenate([self.fingerprints, other.fingerprints]),
        )

    def find_unseen_spans(self, signal: Signal) -> Iterator[Span]:
        """Yield, in order, the spans of `signal` in which no channel overlaps the training content."""
        scale, unseen_start = signal.sample_rate / signal.original_rate, 0
        arrays = (channel.original.array for channel in signal.channels)
        spans = [span for samples in arrays for span in self._find_training_spans(samples, signal.original_rate)]
        for start, stop in sorted(spans):
            if (unseen_stop := min(math.floor(start * scale), signal.length)) > unseen_start:
                yield Span(signal, unseen_start, unseen_stop)
            unseen_start = max(unseen_start, math.ceil(stop * scale))
        if unseen_start < signal.length:
            yield Span(signal, unseen_start, signal.length)

    def _find_training_spans(self, samples: np.ndarray, rate: float) -> list[tuple[float, float]]:
        spans: list[tuple[float, float]] = [
            (factor * start, factor * stop + factor - 1)
            for factor, downsampled in iterate_downsampled(samples, rate, np.unique(self.fingerprints.rates).tolist())
            for start, stop in self.landmarks.find_spans(downsampled)
        ]
        for _, *seconds in self.fingerprints.find_matches(samples, rate):
            start, stop = np.clip(np.array(seconds) * rate, 0, len(samples)).tolist()
            # Landmarks are exact to the sample, so they take precedence for a span that both find.
            if not any(np.allclose(span, (start, stop), rtol=0, atol=SPAN_TOLERANCE_SECONDS * rate) for span in spans):
                spans.append((start, stop))
        return spans
