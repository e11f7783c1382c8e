"""Compute the curves that a report plots, from a channel's samples, its speed and its fault orders."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bearing.io import RecordingStream
from bearing.vibration.conditioning import BANDWIDTH
from bearing.vibration.demodulation import SEARCH_BANDS
from bearing.vibration.geometry import FaultOrders
from bearing.vibration.harmonics import fit_harmonic_family
from bearing.vibration.interference import remove_spikes
from bearing.vibration.order_image import compute_window_spectra
from bearing.vibration.order_layout import MAX_SLIP_RATIO
from bearing.vibration.tachometer import ShaftAngle
from bearing.vibration.velocity import VelocitySpectrum

OUTLINE_POINT_COUNT = 1000
EXCERPT_LENGTH = 16_384
SPECTRUM_LINE_COUNT = 3200
ENVELOPE_POINT_COUNT, ENVELOPE_REVOLUTIONS = 256, 3
"""The length of the envelope from which the page draws a recurrence plot."""
SEGMENT_REVOLUTIONS, MAX_SEGMENT_LENGTH = 100, 2**21
"""The length of the segment that is demodulated."""
MIN_TRACKED_REVOLUTIONS = 15
MIN_SPEED_MARGIN = 4
"""Within a range of speeds, the segment's own estimate is used if its `ShaftSpeed.margin` reaches this."""
DEFAULT_RPM = 1800
"""Sets the length and the frequency range of the analysis where no speed is known."""


class Trace(NamedTuple):
    """A curve whose `values` lie at `start`, `start + step`, and so on, in seconds or Hz."""

    values: np.ndarray
    start: float
    step: float

    def decimate(self, max_count: int, reduce: np.ufunc = np.maximum) -> "Trace":
        """Reduce groups of neighbouring values to one, so that at most `max_count` remain. The default keeps peaks."""
        stride = math.ceil(len(self.values) / max_count)
        values = reduce.reduceat(self.values, np.arange(0, len(self.values), stride)).astype(np.float32)
        return Trace(values, self.start + self.step * (stride - 1) / 2, self.step * stride)


class EnvelopeEvidence(NamedTuple):
    """The envelope of one segment, in the demodulation band that shows its strongest harmonic family."""

    spectrum: Trace
    """The amplitude relative to the noise floor, against Hz."""
    waveform: Trace
    """A few revolutions of the envelope, relative to its mean."""
    band_hz: tuple[float, float]
    rpm: float | None
    """The shaft speed in this segment."""
    fault_hz: float | None
    """The measured frequency of the fault that was found, which slip moves from its nominal value."""


@dataclass(frozen=True)
class Evidence:
    """The curves of one channel. Their size does not depend on the recording's length."""

    minima: Trace
    maxima: Trace
    """The outline of the whole waveform, without its offset, in the unit of the levels."""
    excerpt: Trace
    """The samples around the highest peak of the segment that decided the verdict."""
    velocity: Trace | None
    """The RMS velocity spectrum, in mm/s, or as a fraction of the overall velocity if the unit is unknown."""
    is_calibrated: bool
    """Whether `velocity` is in mm/s."""
    envelope: EnvelopeEvidence | None
    rpm: float | None
    orders: FaultOrders | None
    image: np.ndarray | None = None
    """The model's input for the first window, with the shape (channels, height, width)."""


def read_waveform(stream: RecordingStream, start: int, length: int) -> tuple[Trace, Trace, np.ndarray]:
    """Read a channel once, and return its minima, its maxima, and `length` samples from index `start`."""
    stride = math.ceil(stream.length / OUTLINE_POINT_COUNT)
    minima, maxima = np.tile([[np.inf], [-np.inf]], math.ceil(stream.length / stride))
    offset, pieces = 0, []
    for block in filter(len, stream.iterate_blocks()):
        edges = np.unique([0, *range(-offset % stride, len(block), stride)])
        points = slice(offset // stride, offset // stride + len(edges))
        minima[points] = np.minimum(minima[points], np.minimum.reduceat(block, edges))
        maxima[points] = np.maximum(maxima[points], np.maximum.reduceat(block, edges))
        pieces.append(block[max(start - offset, 0) : max(start + length - offset, 0)].copy())
        offset += len(block)
    step = stride / stream.sample_rate
    return Trace(minima, step / 2, step), Trace(maxima, step / 2, step), np.concatenate(pieces)


def compute_evidence(
    stream: RecordingStream,
    velocity: VelocitySpectrum | None,
    *,
    start_time: float = 0.0,
    scale: float = 1.0,
    rpm_range: tuple[float, float, float] | None = None,
    angle: ShaftAngle | None = None,
    orders: FaultOrders | None = None,
    fault: str | None = None,
    demodulate: bool = True,
) -> Evidence:
    """Compute the evidence of one channel.

    Parameters
    ----------
    stream : RecordingStream
    velocity : VelocitySpectrum or None
        The channel's velocity spectrum.
    start_time : float, default 0
        The start of the segment to demodulate, in seconds.
    scale : float, default 1
        Converts samples to the unit of the levels.
    rpm_range : tuple of float, optional
        The mean, lowest and highest shaft speed.
    angle : ShaftAngle, optional
        The shaft angle from a tachometer.
    orders : FaultOrders, optional
    fault : str, optional
        The fault that was found, which selects the demodulation band. It needs `orders`.
    demodulate : bool, default True
        Whether to compute the envelope.
    """
    sample_rate = stream.sample_rate
    length = round(SEGMENT_REVOLUTIONS * 60 / (rpm_range[0] if rpm_range else DEFAULT_RPM) * sample_rate)
    length = max(1, min(length, MAX_SEGMENT_LENGTH, stream.length))
    start = min(round(start_time * sample_rate), stream.length - length)
    minima, maxima, segment = read_waveform(stream, start, length)
    mean = segment.mean(dtype=np.float64)
    segment = (segment - mean).astype(np.float32)
    first = int(np.clip(np.abs(segment).argmax() - EXCERPT_LENGTH // 2, 0, max(length - EXCERPT_LENGTH, 0)))
    envelope = None
    if demodulate:
        shaft_angle = angle.interpolate(start / sample_rate, (start + length) / sample_rate) if angle else None
        envelope = _demodulate_segment(segment, sample_rate, rpm_range, shaft_angle, orders, fault)
    return Evidence(
        minima._replace(values=scale * (minima.values - mean)),
        maxima._replace(values=scale * (maxima.values - mean)),
        Trace(scale * segment[first : first + EXCERPT_LENGTH], (start + first) / sample_rate, 1 / sample_rate),
        _create_velocity_trace(velocity) if velocity and velocity.power.any() else None,
        bool(velocity and velocity.is_calibrated),
        envelope,
        envelope.rpm if envelope else float(rpm_range[0]) if rpm_range else None,
        orders,
    )


def _create_velocity_trace(spectrum: VelocitySpectrum) -> Trace:
    power = spectrum.power if spectrum.is_calibrated else spectrum.power / spectrum.power.sum()
    # Three bins hold most of a tone's power wherever it lies between them, so a peak reads as the tone's RMS value.
    amplitudes = np.sqrt(np.convolve(power, np.ones(3))[1:-1])
    return Trace(amplitudes, 0.0, spectrum.resolution_hz).decimate(SPECTRUM_LINE_COUNT)


def _demodulate_segment(
    segment: np.ndarray,
    sample_rate: float,
    rpm_range: tuple[float, float, float] | None,
    shaft_angle: np.ndarray | None,
    orders: FaultOrders | None,
    fault: str | None,
) -> EnvelopeEvidence:
    rpm, min_rpm, max_rpm = rpm_range or (DEFAULT_RPM,) * 3
    if shaft_angle is not None:
        rpm = min_rpm = max_rpm = 60 * float(shaft_angle[-1] - shaft_angle[0]) * sample_rate / len(segment)
    scales = min_rpm / rpm, max_rpm / rpm
    window = compute_window_spectra(
        remove_spikes(segment, sample_rate),
        sample_rate=sample_rate,
        rpm=rpm,
        orders=orders,
        follow_speed=bool(rpm_range) and len(segment) / sample_rate * rpm / 60 >= MIN_TRACKED_REVOLUTIONS,
        shaft_angle=shaft_angle,
        scales=scales,
    )
    spectra, fault_hz, segment_rpm = window.spectra, None, rpm
    if max_rpm > MAX_SLIP_RATIO * min_rpm and window.shaft and window.shaft.margin >= MIN_SPEED_MARGIN:
        scales, segment_rpm = (window.shaft.order, window.shaft.order), window.shaft.order * rpm
    if fault and orders and rpm_range:
        order = orders.get_fault_order(fault)
        fit = fit_harmonic_family(
            window.log_spectrum, order * scales[0] / MAX_SLIP_RATIO, order * scales[1] * MAX_SLIP_RATIO
        )
        fault_hz = float(fit.order * rpm / 60)
    else:
        fit = fit_harmonic_family(window.log_spectrum, 0.3, spectra.levels.shape[1] * spectra.step / 4.7)
    spectrum = Trace(np.sqrt(spectra.levels[fit.view]), 0.0, spectra.step * rpm / 60)

    # The last band has no stored envelope, and covers the same frequencies as the first.
    envelope = np.sqrt(spectra.envelopes[fit.view % len(spectra.envelopes)])
    step = len(segment) / sample_rate / len(envelope)
    count = min(len(envelope), max(ENVELOPE_POINT_COUNT, round(ENVELOPE_REVOLUTIONS * 60 / rpm / step)))
    waveform = Trace(envelope[(len(envelope) - count) // 2 :][:count], 0.0, step)

    band, bandwidth_hz = SEARCH_BANDS[fit.view], BANDWIDTH * sample_rate
    return EnvelopeEvidence(
        spectrum.decimate(SPECTRUM_LINE_COUNT),
        waveform.decimate(ENVELOPE_POINT_COUNT),
        (band.low * bandwidth_hz, band.high * bandwidth_hz),
        float(segment_rpm) if rpm_range else None,
        fault_hz,
    )
