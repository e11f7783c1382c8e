"""Checks that a recording can show a fault: clipping, quantization, dropouts, interpolation, length and bandwidth."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bearing.utils.errors import InputError
from bearing.vibration.conditioning import BANDWIDTH
from bearing.vibration.demodulation import compute_padded_rfft, previous_fast_length
from bearing.vibration.geometry import FAULTS, FaultOrders
from bearing.vibration.levels import LevelMeter
from bearing.vibration.tapers import create_tukey_window
from bearing.vibration.thresholds import QUALITY_THRESHOLDS

FLAT_SEGMENT_LENGTH = 256
PROBE_COUNT = 4096
"""The number of samples from which a property of a signal is estimated."""
SINE_KURTOSIS = 1.5
MAX_SEGMENT_COUNT = 4
WINDOW_REVOLUTIONS = 100
"""The longest window of the simulated training machines."""
MAX_FLAT_FRACTION = QUALITY_THRESHOLDS.max_flat_fraction
MIN_REVOLUTIONS = QUALITY_THRESHOLDS.min_revolutions
MIN_SAMPLE_RATE_HZ = QUALITY_THRESHOLDS.min_sample_rate_hz
SLOW_RPM = QUALITY_THRESHOLDS.slow_rpm
NARROWBAND_MESSAGE = (
    "This recording could not show a bearing fault: it has too little bandwidth, with next to nothing but "
    f"rounding above {QUALITY_THRESHOLDS.min_resonance_hz} Hz. Record unfiltered acceleration, up to 5 kHz or more "
    "if the sensor allows, and save all its digits."
)


class SignalDefect(NamedTuple):
    """The reason why a signal is unusable. `kind` is ``dead``, ``stopped`` or ``clipping``."""

    kind: str
    reason: str


class SignalQualityMeter(LevelMeter):
    """Measure a signal block by block, and detect a dead or clipping sensor or a stopped machine.

    Parameters
    ----------
    measure_interpolation : bool, default False
        Whether to measure `interpolated_fraction` too.

    Examples
    --------
    >>> meter = SignalQualityMeter()
    >>> meter.add_block(np.random.default_rng(0).standard_normal(9000).clip(-1, 1))
    >>> meter.detect_defect().kind
    'clipping'
    """

    def __init__(self, *, measure_interpolation: bool = False) -> None:
        super().__init__()
        self._measures_interpolation = measure_interpolation
        self._quantization_step = np.inf
        self._flat_count = self._interpolated_count = 0.0
        self._min_count = self._max_count = 0

    def add_block(self, block: np.ndarray) -> None:
        if not len(block):
            return
        previous_min, previous_max = self.min_value, self.max_value
        super().add_block(block)
        self._min_count *= self.min_value == previous_min
        self._min_count += int(np.count_nonzero(block == self.min_value))
        self._max_count *= self.max_value == previous_max
        self._max_count += int(np.count_nonzero(block == self.max_value))
        # The first samples usually suffice to show that the range spans too many steps for an idle signal.
        step = estimate_quantization_step(block[:64])
        max_idle_range = 2 * QUALITY_THRESHOLDS.max_idle_peak_steps * step
        if self._measures_interpolation or not 0 < max_idle_range < self.max_value - self.min_value:
            step = estimate_quantization_step(block)
        self._quantization_step = min(self._quantization_step, step or np.inf)
        self._flat_count += compute_flat_fraction(block) * len(block)
        if self._measures_interpolation:
            self._interpolated_count += compute_interpolated_fraction(block, step=step) * len(block)

    @property
    def interpolated_fraction(self) -> float:
        """The fraction of samples that look interpolated. It is 0 without `measure_interpolation`."""
        return self._interpolated_count / self.count

    def detect_defect(self) -> SignalDefect | None:
        """Return the defect of the samples added so far, or None."""
        levels = self.compute_levels()
        if not levels.rms or self._flat_count > MAX_FLAT_FRACTION * self.count:
            return SignalDefect("dead", "the signal is flat, as from a dead sensor")
        max_rms, max_peak = (
            QUALITY_THRESHOLDS.max_idle_rms_steps * self._quantization_step,
            QUALITY_THRESHOLDS.max_idle_peak_steps * self._quantization_step,
        )
        if levels.rms < max_rms and levels.peak < max_peak:
            return SignalDefect(
                "stopped",
                "only the recorder's last digit moves: the machine stands still, the sensor is off, "
                "or the recorder's range is far too wide",
            )
        # Every signal has a minimum and a maximum, and a short one may reach each a few times.
        extreme_counts = self._min_count, self._max_count
        clipped_fraction = (
            sum(count for count in extreme_counts if count > QUALITY_THRESHOLDS.max_extreme_count) / self.count
        )
        # A sine that is synchronous with the sampling repeats its peak value in every cycle.
        is_sine = abs(levels.kurtosis - SINE_KURTOSIS) <= QUALITY_THRESHOLDS.sine_kurtosis_tolerance
        if clipped_fraction > QUALITY_THRESHOLDS.max_clipped_fraction and not is_sine:
            return SignalDefect(
                "clipping",
                f"the sensor is clipping, with {clipped_fraction:.1%} of the samples at its limits: "
                "record again with a wider range",
            )
        return None


def estimate_quantization_step(samples: np.ndarray) -> float:
    """Estimate the smallest difference between values: an integer step or a last decimal. 0 if all are equal."""
    sorted_samples = np.sort(samples[:: max(1, len(samples) // PROBE_COUNT)])
    steps = sorted_samples[1:] - sorted_samples[:-1]
    steps = steps[steps > 0]
    return float(steps.min()) if len(steps) else 0.0


def compute_flat_fraction(samples: np.ndarray) -> float:
    """Compute the fraction of `samples` that lie in constant segments, as from a dead sensor."""
    segments = samples[: len(samples) // FLAT_SEGMENT_LENGTH * FLAT_SEGMENT_LENGTH].reshape(-1, FLAT_SEGMENT_LENGTH)
    segments = segments[segments[:, 0] == segments[:, -1]]
    return FLAT_SEGMENT_LENGTH * int((segments == segments[:, :1]).all(axis=1).sum()) / len(samples)


def compute_interpolated_fraction(samples: np.ndarray, *, step: float | None = None) -> float:
    """Compute the fraction of samples that are collinear with their neighbours, within the quantization `step`.

    It is high for a signal that was interpolated or held from a lower rate, or whose high band was rounded away.
    """
    if len(samples) < 3:
        return 0.0
    indices = _get_probe_indices(len(samples))
    before, middle, after = (samples[start:].take(indices).astype(np.float64) for start in range(3))
    step = estimate_quantization_step(samples) if step is None else step
    float_error = 4 * np.finfo(np.float32).eps * np.maximum(np.abs(before), np.abs(after))
    tolerance = QUALITY_THRESHOLDS.max_rounding_steps * step + float_error
    return float(np.mean(np.abs(before - 2 * middle + after) <= tolerance))


@lru_cache(4)
def _get_probe_indices(length: int) -> np.ndarray:
    """Get indices with a fractional stride. An integer stride could synchronize with an upsampling factor."""
    return np.linspace(0, length - 3, min(PROBE_COUNT, length)).astype(np.int64)


def require_sufficient_signal(
    *, samples: int, sample_rate: float, rpm: float, orders: FaultOrders | None, max_rpm: float | None = None
) -> None:
    """Reject a recording that is too short or too slowly sampled to show a fault.

    Parameters
    ----------
    samples : int
        The length of the recording.
    sample_rate : float
        In Hz.
    rpm : float
        The nominal shaft speed.
    orders : FaultOrders or None
        The bearing's fault orders, if known.
    max_rpm : float, optional
        The upper end of a speed range. The recording need only be long enough at this speed.

    Raises
    ------
    InputError
        With the duration and sample rate to record at.
    """
    require_positive_rates(sample_rate=sample_rate, rpm=rpm)
    max_fault_hz = max(map(orders.get_fault_order, FAULTS)) * rpm / 60 if orders else 0
    min_rate = max(MIN_SAMPLE_RATE_HZ, QUALITY_THRESHOLDS.min_harmonic_count * max_fault_hz / BANDWIDTH)
    revolutions = samples / sample_rate * rpm / 60
    problems = []
    if revolutions * (max_rpm or rpm) / rpm < MIN_REVOLUTIONS:
        problems.append(f"it spans only {math.floor(10 * revolutions) / 10:g} revolutions at {rpm:g} rpm")
    if sample_rate < min_rate:
        problems.append(f"a sample rate of {sample_rate:g} Hz leaves too little bandwidth for impacts")
    if problems:
        hint = f" If {rpm:g} is the speed in hertz, give rpm={60 * rpm:g}." if rpm < SLOW_RPM else ""
        min_seconds, recommended_seconds = (
            math.ceil(600 * count / rpm) / 10 for count in (MIN_REVOLUTIONS, WINDOW_REVOLUTIONS)
        )
        raise InputError(
            f"This recording could not show a bearing fault: {', and '.join(problems)}. Record at least "
            f"{min_seconds:g} s ({MIN_REVOLUTIONS} revolutions; {recommended_seconds:g} s is better) "
            f"at {100 * math.ceil(min_rate / 100)} Hz or more.{hint}"
        )


def detect_missing_content(window: np.ndarray, *, sample_rate: float) -> str:
    """Return ``tone`` if `window` has no noise floor, ``narrow`` if it was low-passed or upsampled, else "".

    >>> detect_missing_content(np.sin(0.7 * np.arange(12_000)), sample_rate=12_000)
    'tone'
    """
    floors = _estimate_octave_floors(window, sample_rate)
    max_floor = max(floors.values())
    if max_floor < 10 ** (QUALITY_THRESHOLDS.no_floor_db / 20) * float(window.std()):
        return "tone"
    resonance_floor = max(floor for start, floor in floors.items() if start >= QUALITY_THRESHOLDS.min_resonance_hz)
    return "narrow" if resonance_floor < 10 ** (QUALITY_THRESHOLDS.empty_band_db / 20) * max_floor else ""


def _estimate_octave_floors(window: np.ndarray, sample_rate: float) -> dict[float, float]:
    """Estimate the median amplitude of each octave, keyed by its lower edge in Hz. The median ignores tones."""
    segment_length = previous_fast_length(min(len(window), round(sample_rate / 4)))
    segment_count = min(len(window) // segment_length, MAX_SEGMENT_COUNT)
    starts = np.linspace(0, len(window) - segment_length, segment_count).astype(np.intp)
    segments = np.stack([window[start : start + segment_length] for start in starts])
    segments -= segments.mean(axis=1, keepdims=True)
    # The Hann window is scaled so that the peak of a tone has the amplitude of the tone.
    taper = create_tukey_window(segment_length, segment_length / 2, "periodic") * (4 / segment_length)
    power = (np.abs(compute_padded_rfft(segments * taper, segment_length)) ** 2).mean(axis=0)[
        : int(BANDWIDTH * segment_length)
    ]
    floors = {}
    for octave in range(-5, 8):
        start = QUALITY_THRESHOLDS.min_resonance_hz * 2.0**octave
        octave_power = power[
            math.ceil(start * segment_length / sample_rate) : math.ceil(2 * start * segment_length / sample_rate)
        ]
        if len(octave_power):
            floors[start] = math.sqrt(np.sort(octave_power)[len(octave_power) // 2])
    return floors


def require_positive_rates(*, sample_rate: float, rpm: float) -> None:
    """Raise InputError unless `sample_rate` and `rpm` are positive and finite."""
    for name, value in {"sample_rate": sample_rate, "rpm": rpm}.items():
        if not 0 < value < math.inf:
            raise InputError(f"{name} must be a number above zero, not {value:g}.")
