"""Order images: the spectral evidence for each fault, arranged as the input of a network."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np
from numpy.typing import ArrayLike

from bearing.signal.validation import as_windows
from bearing.vibration import order_layout as rows
from bearing.vibration.demodulation import OrderSpectra, compute_order_spectra
from bearing.vibration.geometry import FAULTS, FaultOrders
from bearing.vibration.harmonics import (
    LogOrderSpectrum,
    ShaftSpeed,
    estimate_shaft_speed,
    get_bin_index,
    take_bin_ranges,
)
from bearing.vibration.order_layout import (
    COLUMN_WIDTH,
    MAX_SLIP_RATIO,
    MAX_SPEED_ERROR_RATIO,
    SPEED_SEARCH_LAYOUT,
    OrderImageLayout,
)
from bearing.vibration.order_tracking import MAX_PROBE_ORDER, resample_to_angle, track_speed
from bearing.vibration.quality import require_positive_rates
from bearing.vibration.thresholds import QUALITY_THRESHOLDS, SHAFT_SPEED_THRESHOLDS

HARMONICS = np.arange(1, 5)
LINE_FREQUENCIES_HZ = (50, 60)
LINE_HARMONICS_HZ = np.outer(LINE_FREQUENCIES_HZ, [1, 2, 3, 4, 6]).ravel()

MAX_PIXEL_POWER = 3000
"""The power over the noise floor that maps to 255, on a logarithmic scale."""
NOISE_PIXEL = 20

MAX_UNKNOWN_FAULT_ORDER = 14
"""The highest fault order that is searched for a bearing of unknown geometry."""
MIN_SLOW_SHAFT_SPAN_HZ = 1000
"""A slow shaft's spectra extend this far, so that a fault appears even if `rpm` was given in hertz."""


@dataclass(frozen=True)
class WindowSpectra:
    """One window and its spectra, in orders of the nominal speed `rpm`."""

    window: np.ndarray
    sample_rate: float
    rpm: float
    layout: OrderImageLayout
    spectra: OrderSpectra
    shaft_angle_revolutions: np.ndarray | None
    """The shaft angle at equal steps of time, up to a scale factor, if the window was resampled to it."""
    scales: tuple[float, float]
    """The minimum and maximum possible speed, relative to `rpm`. They are equal for a measured speed."""
    has_interference: bool = False
    """Whether an inverter's spikes were removed from the window."""

    @cached_property
    def log_spectrum(self) -> LogOrderSpectrum:
        return LogOrderSpectrum.from_spectra(self.spectra)

    @cached_property
    def shaft(self) -> ShaftSpeed | None:
        """The measured or estimated shaft speed, or None if the harmonics are ambiguous."""
        min_scale, max_scale = self.scales
        if min_scale == max_scale:
            return ShaftSpeed(min_scale, np.inf)
        padding = SHAFT_SPEED_THRESHOLDS.range_padding
        return estimate_shaft_speed(self.log_spectrum, min_scale / padding, max_scale * padding, self.rpm)

    @property
    def revolutions(self) -> float:
        return len(self.window) / self.sample_rate * self.rpm / 60

    def inherit_shaft_angle(self, earlier: "WindowSpectra") -> "WindowSpectra":
        """Return a copy with the shaft angle of `earlier`, if that had already resampled the window."""
        shaft_angle = earlier.shaft_angle_revolutions
        return self if shaft_angle is None else replace(self, shaft_angle_revolutions=shaft_angle)


def compute_order_images(
    windows: ArrayLike,
    *,
    sample_rate: float,
    rpm: float,
    orders: FaultOrders,
    search_speed: bool = False,
    follow_speed: bool = False,
) -> np.ndarray:
    """Compute an order image for each window, independent of its sample rate, speed and gain.

    Parameters
    ----------
    windows : array_like of shape (n, samples)
        Vibration.
    sample_rate : float
        In Hz.
    rpm : float
        The nominal shaft speed.
    orders : FaultOrders
        The bearing's fault orders.
    search_speed : bool, default False
        Whether the columns cover a speed error of 12% instead of 3%.
    follow_speed : bool, default False
        Whether to track a speed that changes within a window.

    Returns
    -------
    ndarray of uint8, shape (n, *OrderImageLayout(search_speed).shape)

    Examples
    --------
    >>> orders = FaultOrders(inner=5.415, outer=3.585, ball=2.357, cage=0.398)
    >>> noise = np.random.default_rng(0).standard_normal((2, 12_000))
    >>> compute_order_images(noise, sample_rate=12_000, rpm=1800, orders=orders, search_speed=True).shape
    (2, 7, 83, 144)
    """
    windows = as_windows(windows)
    require_positive_rates(sample_rate=sample_rate, rpm=rpm)
    layout = OrderImageLayout(search_speed)
    images = np.empty((len(windows), *layout.shape), np.uint8)
    for image, window in zip(images, windows, strict=True):
        window_spectra = compute_window_spectra(
            window, sample_rate=sample_rate, rpm=rpm, orders=orders, layout=layout, follow_speed=follow_speed
        )
        image[:] = render_order_image(window_spectra, orders)
    return images


def compute_window_spectra(
    window: np.ndarray,
    *,
    sample_rate: float,
    rpm: float,
    orders: FaultOrders | None,
    layout: OrderImageLayout = SPEED_SEARCH_LAYOUT,
    follow_speed: bool = False,
    shaft_angle: np.ndarray | None = None,
    scales: tuple[float, float] = (1 / MAX_SPEED_ERROR_RATIO, MAX_SPEED_ERROR_RATIO),
) -> WindowSpectra:
    """Compute the spectra of one window, after resampling it to the shaft angle if that is known or tracked.

    Parameters
    ----------
    window : ndarray of shape (samples,)
        Vibration.
    sample_rate : float
        In Hz.
    rpm : float
        The nominal shaft speed.
    orders : FaultOrders or None
        The bearing's fault orders, which determine the range of the spectra.
    layout : OrderImageLayout
        Selects the demodulation bands.
    follow_speed : bool, default False
        Whether to track a changing speed. Ignored with `shaft_angle`.
    shaft_angle : ndarray, optional
        The shaft angle from a tachometer, in revolutions, at equal steps from the window's start to its end.
    scales : tuple of float
        The minimum and maximum possible speed, relative to `rpm`.

    Returns
    -------
    WindowSpectra
    """
    if orders and not layout.search_speed:
        max_order = _get_peak_orders(orders, layout)[1].max() * layout.scales[-1] + 1
    else:
        max_fault_order = max(map(orders.get_fault_order, FAULTS)) if orders else MAX_UNKNOWN_FAULT_ORDER
        max_order = max(scales[1] / MAX_SPEED_ERROR_RATIO, 1) * max(4.7 * max_fault_order + 1, MAX_PROBE_ORDER + 1)
        if rpm < QUALITY_THRESHOLDS.slow_rpm:
            max_order = max(max_order, MIN_SLOW_SHAFT_SPAN_HZ * 60 / rpm)
    compute_spectra = partial(
        compute_order_spectra, sample_rate=sample_rate, rpm=rpm, max_order=max_order, bands=layout.bands
    )
    if shaft_angle is not None:
        window = resample_to_angle(window, shaft_angle)
    spectra = compute_spectra(window)
    if follow_speed and shaft_angle is None:
        window, spectra, shaft_angle = track_speed(window, spectra, compute_spectra)
    return WindowSpectra(window, sample_rate, rpm, layout, spectra, shaft_angle, scales)


def render_order_image(window_spectra: WindowSpectra, orders: FaultOrders) -> np.ndarray:
    """Render one window as uint8 of `layout.shape`. Columns outside its speed range are set to `NOISE_PIXEL`."""
    layout, spectra = window_spectra.layout, window_spectra.spectra
    image = np.empty(layout.shape, np.uint8)
    if layout.search_speed:
        _render_search_rows(
            image,
            _quantize_intensities(window_spectra.log_spectrum.log_amplitudes * np.float32(1 / np.log(MAX_PIXEL_POWER))),
            orders,
        )
    else:
        row_indices, peak_orders = _get_peak_orders(orders, layout)
        levels = spectra.average_levels(np.outer(peak_orders, layout.scales), width=COLUMN_WIDTH)
        image[:, row_indices] = _quantize_intensities(_scale_logarithmically(1 + levels, max_value=MAX_PIXEL_POWER))
    first, last = np.searchsorted(
        layout.scales, [window_spectra.scales[0] / MAX_SLIP_RATIO, window_spectra.scales[1] * MAX_SLIP_RATIO]
    )
    image[..., :first] = image[..., last:] = NOISE_PIXEL
    for index, confounders in enumerate(_render_confounder_rows(window_spectra, orders)):
        image[:, index * layout.block_height :][:, layout.confounders] = confounders
    image[:, layout.kurtosis] = _quantize_intensities(_scale_logarithmically(spectra.kurtosis[:, None], max_value=200))
    image[:, layout.crest_factor] = _quantize_intensities(
        _scale_logarithmically(spectra.crest_factor[:, None], max_value=50)
    )
    image[:, layout.revolutions] = _quantize_intensities(
        _scale_logarithmically(window_spectra.revolutions, min_value=10, max_value=300)
    )
    return image


def compute_pixel_orders(orders: FaultOrders, layout: OrderImageLayout) -> np.ndarray:
    """Compute the order that each pixel shows, as (rows, columns). It is NaN in rows that show no single peak."""
    row_indices, peak_orders = _get_peak_orders(orders, layout)
    pixel_orders = np.full(layout.shape[1:], np.nan)
    pixel_orders[row_indices] = np.outer(peak_orders, layout.scales)
    return pixel_orders


def _render_search_rows(image: np.ndarray, pixels: np.ndarray, orders: FaultOrders) -> None:
    """Fill the peak rows of `image`. On the logarithmic axis, each row is a range of adjacent bins."""
    layout = SPEED_SEARCH_LAYOUT

    def take_rows(peak_orders: ArrayLike) -> np.ndarray:
        return take_bin_ranges(pixels, get_bin_index(np.multiply(peak_orders, layout.scales[0])), len(layout.scales))

    row_indices, peak_orders = _get_peak_orders(orders, layout)
    image[:, row_indices] = take_rows(peak_orders)
    for index, harmonics in enumerate(rows.HIGH_SHAFT_HARMONICS):
        image[:, layout.shaft.start + 6 + index] = take_rows(harmonics).sum(axis=1, dtype=np.uint16) // len(harmonics)
    for index, fault in enumerate(FAULTS):
        subharmonics = take_rows(_get_subharmonic_orders(orders.get_fault_order(fault))).sum(axis=2, dtype=np.uint16)
        image[:, index * layout.block_height + rows.SUBHARMONIC_FAMILY] = subharmonics.max(axis=1) // 4


@lru_cache(16)
def _get_subharmonic_orders(order: float) -> np.ndarray:
    """Get four orders of each slower family that has a harmonic at `order`. The shaft has separate rows."""
    divisors = [divisor for divisor in range(2, 21) if order / divisor > 0.2 and divisor != round(order)]
    multiples = [
        (1, 3, 5, 7) if divisor == 2 else (1, 2, divisor + 1, divisor + 2 if divisor == 3 else divisor - 1)
        for divisor in divisors
    ]
    return order * np.array(multiples) / np.array(divisors)[:, None]


@lru_cache(16)
def _get_peak_orders(orders: FaultOrders, layout: OrderImageLayout) -> tuple[np.ndarray, np.ndarray]:
    """Get the indices of the rows that show one peak each, and the nominal orders of those peaks."""
    peak_orders = np.zeros(layout.shape[1])
    for index, fault in enumerate(FAULTS):
        order, spacing = orders.get_fault_order(fault), orders.get_modulation_order(fault)
        nearest_harmonic = max(round(order), 2)
        block = peak_orders[index * layout.block_height :]
        block[rows.HARMONICS] = order * HARMONICS
        block[rows.HALF_HARMONICS] = order * np.array([0.5, 1.5])
        block[rows.SIDEBANDS] = order * np.array([1, 1, 1, 1, 2, 2]) + spacing * np.array([-2, -1, 1, 2, -1, 1])
        block[rows.ALTERNATIVES] = (
            order / nearest_harmonic * np.array([1, 2, nearest_harmonic - 1, nearest_harmonic + 1])
        )
        if layout.search_speed:
            block[rows.OTHER_SIDEBANDS] = order + (1 + orders.cage - spacing) * np.array([-1, 1])
    peak_orders[layout.shaft][:6] = np.arange(1, 7)
    peak_orders[layout.cage] = orders.cage * np.arange(1, 4)
    row_indices = np.flatnonzero(peak_orders)
    return row_indices, np.abs(peak_orders[row_indices])


def _render_confounder_rows(window_spectra: WindowSpectra, orders: FaultOrders) -> np.ndarray:
    layout, shaft = window_spectra.layout, window_spectra.layout.search_speed and window_spectra.shaft
    candidate_orders = np.outer([orders.get_fault_order(fault) for fault in FAULTS], layout.scales)
    # An estimated speed is more precise than a nominal one.
    multiples, tolerance = (candidate_orders / shaft.order, 0.015) if shaft else (candidate_orders, 0.035)
    intensities = np.zeros((len(FAULTS), layout.block_height - layout.peak_rows.stop, len(layout.scales)))
    intensities[:, 0] = 1 - np.abs(multiples / np.maximum(multiples.round(), 1) - 1) / tolerance
    intensities[:, 1] = _get_line_frequency_proximity(orders, window_spectra.rpm, layout)
    if shaft:
        intensities[:, 2] = 1 - np.abs(np.log(layout.scales / shaft.order)) / 0.05
        intensities[:, 3] = _scale_logarithmically(shaft.margin, max_value=20)
    return _quantize_intensities(intensities)


@lru_cache(16)
def _get_line_frequency_proximity(orders: FaultOrders, rpm: float, layout: OrderImageLayout) -> np.ndarray:
    frequencies_hz = np.outer([orders.get_fault_order(fault) for fault in FAULTS], layout.scales) * rpm / 60
    return 1 - np.abs(frequencies_hz[..., None] / LINE_HARMONICS_HZ - 1).min(axis=-1) / 0.01


def _scale_logarithmically(values: ArrayLike, *, min_value: float = 1, max_value: float) -> np.ndarray:
    return np.log(np.maximum(values, min_value) / min_value) / np.log(max_value / min_value)


def _quantize_intensities(intensities: np.ndarray) -> np.ndarray:
    return np.rint(255 * np.minimum(np.maximum(intensities, 0), 1)).astype(np.uint8)
