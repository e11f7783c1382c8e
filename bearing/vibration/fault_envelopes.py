"""The envelope spectra that show each bearing fault best, on an axis of that fault's own frequency."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from bearing.vibration.demodulation import PADDING, DemodulationBand, OrderSpectra, compute_order_spectra
from bearing.vibration.geometry import FaultOrders

FAULT_NAMES = ("inner", "outer", "ball")
HARMONICS = np.arange(1, 6)
MAX_HARMONIC = 5.5

_OCTAVES = [(2 ** (-index / 2 - 1), 2 ** (-index / 2)) for index in range(11)]
BANDS = tuple(
    DemodulationBand(low, high, "equalized") for low, high in [(0.025, 1), *_OCTAVES, (1 / 16, 1 / 4), (1 / 64, 1 / 16)]
)
"""The whole band, octaves that overlap by half, and two double octaves, as fractions of the bandwidth."""

MIN_VARIANCE_FRACTION = 1e-3
"""A peak with less of its log envelope's variance counts for little, however far it stands above the noise."""
PEAK_WIDTH = 0.003
SCALE_STEP = 0.002
"""The relative width over which a peak is averaged, and the relative step of the frequency search."""
MAX_SPEED_STEPS, MAX_SLIP_STEPS, TYPICAL_SLIP_STEPS = 50, 9, 5
"""In units of `SCALE_STEP`: the speed is searched over ±10%, and each fault frequency over a further ±1.8%."""
SPEED_MARGIN = 0.75
"""Another speed replaces the nominal one only if its score is higher by this much."""
SHAFT_HARMONICS = np.arange(1, 9)
NOISE_HEIGHT = 1.4


@dataclass(frozen=True)
class FaultEnvelopes:
    """One window's envelope spectra, aligned to one fault.

    Attributes
    ----------
    spectra : OrderSpectra
        The spectra of all `BANDS`.
    weights : ndarray of shape (bands, points)
        From 0 to 1: how much of a peak's excess over the noise floor counts.
    order : float
        The fault's frequency as found, in orders of the nominal speed.
    ranking : ndarray of shape (bands,)
        Indices of `BANDS`, by decreasing height of the fault's harmonics.
    """

    spectra: OrderSpectra
    weights: np.ndarray
    order: float
    ranking: np.ndarray

    def compute_heights(self, harmonics: np.ndarray) -> np.ndarray:
        """Compute the log height of each band's spectrum at multiples of `order`, as (bands, *harmonics.shape)."""
        return _compute_heights(self.spectra, self.weights, self.order * harmonics)[:-1]

    def compute_envelopes(self, bands: list[int], samples_per_period: int) -> tuple[np.ndarray, np.ndarray]:
        """Resample the envelopes to the fault's period, with each spectral power replaced by its log height.

        The logarithm keeps one strong unrelated peak from dominating the envelope.

        Returns
        -------
        envelopes : ndarray of shape (len(bands), samples)
        total_heights : ndarray of shape (len(bands),)
            The sum of the heights in each envelope, which is proportional to its variance.
        """
        period_count = self.order * self.spectra.revolutions
        bins = np.arange(int(period_count / 2) + 1, int(MAX_HARMONIC * period_count) + 1)
        heights = self.compute_heights(bins / period_count)[bands]
        coefficients = np.zeros((len(bands), int(MAX_HARMONIC * period_count) + 1), np.complex64)
        coefficients[:, bins] = np.sqrt(heights) * np.exp(
            1j * np.angle(self.spectra.coefficients[bands][:, PADDING * bins])
        )
        sample_count = round(samples_per_period * max(period_count, 1))
        return fft.irfft(coefficients, sample_count), heights.sum(axis=1)


def find_fault_envelopes(
    window: np.ndarray, *, sample_rate: float, rpm: float, orders: FaultOrders
) -> list[FaultEnvelopes]:
    """Find the frequency and the demodulation bands at which each fault's harmonics are highest.

    Parameters
    ----------
    window : ndarray of shape (samples,)
        Vibration at a steady speed, with any gain and offset.
    sample_rate : float
        In Hz.
    rpm : float
        The nominal speed, which may be 10% off.
    orders : FaultOrders
        The bearing's nominal fault frequencies.

    Returns
    -------
    list of FaultEnvelopes
        One for each of `FAULT_NAMES`, and a last one for the shaft speed.

    Examples
    --------
    >>> time = np.arange(24_000) / 12_000
    >>> bursts = np.random.default_rng(0).normal(size=24_000) * (1 + 3 * (time * 30 * 3.6 % 1 < 0.2))
    >>> orders = FaultOrders(inner=5.415, outer=3.585, ball=2.357, cage=0.398)
    >>> round(find_fault_envelopes(bursts, sample_rate=12_000, rpm=1800, orders=orders)[1].order, 1)
    3.6
    """
    nominal_orders = np.array([orders.get_fault_order(name) for name in FAULT_NAMES] + [1])
    radius = MAX_SPEED_STEPS + MAX_SLIP_STEPS
    scales = np.exp(SCALE_STEP * np.arange(-radius, radius + 1))
    max_order = scales[-1] * max(MAX_HARMONIC * nominal_orders.max(), SHAFT_HARMONICS[-1]) + 1
    spectra = compute_order_spectra(window, sample_rate=sample_rate, rpm=rpm, max_order=max_order, bands=BANDS)
    weights = _compute_weights(spectra)

    candidates = np.outer(nominal_orders, scales)
    fault_scores = _compute_heights(spectra, weights, candidates[..., None] * HARMONICS)[:-1].mean(axis=-1)
    shaft_heights = _compute_heights(spectra, weights, np.outer(scales, SHAFT_HARMONICS))
    speed_index = _select_speed_index(fault_scores[:, :-1].max(axis=(0, 1)), shaft_heights)

    first = speed_index - MAX_SLIP_STEPS
    indices = first + fault_scores[..., first : speed_index + MAX_SLIP_STEPS + 1].max(axis=0).argmax(axis=1)
    return [
        FaultEnvelopes(spectra, weights, float(candidates[fault, index]), np.argsort(-fault_scores[:, fault, index]))
        for fault, index in enumerate(indices)
    ]


def _compute_weights(spectra: OrderSpectra) -> np.ndarray:
    """Weights that raise each envelope's noise floor by `MIN_VARIANCE_FRACTION`, and 1 for the plain spectrum."""
    scales = np.array([np.log(envelope + np.float32(2)).var() * len(envelope) ** 2 for envelope in spectra.envelopes])
    floors = np.abs(spectra.coefficients[:-1]) ** 2 / (spectra.levels[:-1] + np.float32(1e-12))
    weights = floors / (floors + MIN_VARIANCE_FRACTION * scales[:, None] + 1e-30)
    return np.vstack([weights, np.ones(weights.shape[1])])


def _compute_heights(spectra: OrderSpectra, weights: np.ndarray, orders: np.ndarray) -> np.ndarray:
    excess = np.maximum(spectra.average_levels(orders, width=PEAK_WIDTH) - 1, 0)
    return np.log1p(excess * weights[:, np.rint(orders / spectra.step).astype(np.intp)])


def _select_speed_index(fault_scores: np.ndarray, shaft_heights: np.ndarray) -> int:
    """Select the scale at which the shaft's harmonics and one fault's agree. The middle one is the nominal speed."""
    plain = np.maximum(shaft_heights[-1] - NOISE_HEIGHT, 0)
    fundamental = plain[:, 0] + shaft_heights[:-1, :, 0].max(axis=0)
    # Odd and even harmonics must both be present, so that a family near 2× cannot pass for the shaft's.
    family = np.minimum(plain[:, ::2].mean(axis=1), plain[:, 1::2].mean(axis=1))
    shifts = range(-TYPICAL_SLIP_STEPS, TYPICAL_SLIP_STEPS + 1)
    scores = fundamental / 3 + family / 2 + np.max([np.roll(fault_scores, shift) for shift in shifts], axis=0)
    nominal = len(scores) // 2
    best = MAX_SLIP_STEPS + int(scores[MAX_SLIP_STEPS:-MAX_SLIP_STEPS].argmax())
    return best if scores[best] > scores[nominal + np.array(shifts)].max() + SPEED_MARGIN else nominal
