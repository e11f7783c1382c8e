import numpy as np
import pytest

from bearing.vibration import order_layout as layout
from bearing.vibration.conditioning import BANDWIDTH
from bearing.vibration.demodulation import EQUALIZED_BANDS, SEARCH_BANDS, compute_order_spectra
from bearing.vibration.geometry import FAULTS, FaultOrders
from bearing.vibration.harmonics import fit_harmonic_family
from bearing.vibration.order_image import compute_order_images, compute_window_spectra
from bearing.vibration.order_layout import NOMINAL_SPEED_LAYOUT, SPEED_SEARCH_LAYOUT

ORDERS = FaultOrders(inner=5.4152, outer=3.5848, ball=2.3567, cage=0.3983)
SETUP = {"sample_rate": 12000, "rpm": 1800, "orders": ORDERS}
TIME = np.arange(24000) / 12000
NOISE = np.random.default_rng(0).standard_normal(len(TIME))
MIN_PEAK_INTENSITY = 65
"""Noise stays below this mean pixel value over a fault's harmonics."""


def synthesize_impacts(order, *, sample_rate=12000, rpm=1800, revolutions=60, resonance=0.26):
    """Noise, and a resonance (a fraction of the sample rate) that is excited `order` times per revolution."""
    rng = np.random.default_rng(1)
    steps = np.arange(round(revolutions * 60 / rpm * sample_rate))
    impacts = np.arange(-1, order * revolutions)
    impacts = (impacts + rng.normal(0, 0.01, len(impacts))) * sample_rate * 60 / rpm / order
    elapsed = steps - impacts[np.searchsorted(impacts, steps) - 1]
    return rng.standard_normal(len(steps)) + 15 * np.exp(-elapsed / 8) * np.sin(2 * np.pi * resonance * elapsed)


def render_fault_block(signal, fault, **setup):
    image = compute_order_images(signal[None], **SETUP | setup)[0]
    return image[:, FAULTS.index(fault) * NOMINAL_SPEED_LAYOUT.block_height :]


def compute_harmonic_intensity(signal, fault, **setup):
    """The mean pixel value of a fault's harmonics in each column, in the best whitened band."""
    return render_fault_block(signal, fault, **setup)[layout.WHITENED, layout.HARMONICS].mean(axis=1).max(axis=0)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("sample_rate", "rpm"), [(5000, 600), (12000, 1800), (100_000, 6000)])
def test_fault_appears_in_its_rows_at_any_rate_and_speed(fault, sample_rate, rpm):
    setup = {"sample_rate": sample_rate, "rpm": rpm}
    signal = synthesize_impacts(ORDERS.get_fault_order(fault), **setup)
    intensities = {name: compute_harmonic_intensity(signal, name, **setup).max() for name in FAULTS}
    assert intensities.pop(fault) > max(MIN_PEAK_INTENSITY, *intensities.values()) + 10


@pytest.mark.parametrize("error", [-0.03, 0, 0.03])
def test_speed_error_only_shifts_the_column(error):
    intensities = compute_harmonic_intensity(synthesize_impacts(ORDERS.outer * (1 + error)), "outer")
    assert intensities.max() > MIN_PEAK_INTENSITY
    assert NOMINAL_SPEED_LAYOUT.scales[intensities.argmax()] == pytest.approx(1 + error, abs=layout.COLUMN_WIDTH)


@pytest.mark.parametrize(("gain", "offset"), [(1e-9, 0), (1e9, 0), (1, 1000)])
def test_order_image_ignores_gain_and_offset(gain, offset):
    signal = synthesize_impacts(ORDERS.inner)
    images = compute_order_images([signal, gain * signal + offset], **SETUP)
    assert images.shape == (2, *NOMINAL_SPEED_LAYOUT.shape)
    assert images.dtype == np.uint8
    assert np.abs(np.diff(images.astype(int), axis=0)).max() <= 1


def test_order_image_ignores_content_above_bandwidth():
    beat = 1 + np.cos(2 * np.pi * ORDERS.outer * 30 * TIME)
    high_tone = 3 * beat * np.sin(2 * np.pi * 5500 * TIME)
    images = compute_order_images([NOISE, NOISE + high_tone], **SETUP)
    assert np.abs(np.diff(images.astype(int), axis=0)).mean() < 0.2


@pytest.mark.parametrize(
    "signal",
    [
        NOISE,
        np.zeros(len(TIME)),
        np.sin(2 * np.pi * ORDERS.outer * 30 * TIME),
        NOISE + 20 * np.sin(2 * np.pi * 3000 * TIME) * np.cos(np.pi * ORDERS.outer * 30 * TIME),
    ],
    ids=["noise", "silence", "tone", "beat"],
)
def test_whitened_bands_are_empty_without_impacts(signal):
    assert compute_harmonic_intensity(signal, "outer").max() < MIN_PEAK_INTENSITY


def test_alternative_rows_distinguish_shaft_harmonic_from_fault():
    orders = FaultOrders(inner=4.9469, outer=3.0530, ball=1.9937, cage=0.3817)

    def compute_alternative_intensity(order):
        signal = synthesize_impacts(order)
        column = compute_harmonic_intensity(signal, "outer", orders=orders).argmax()
        return render_fault_block(signal, "outer", orders=orders)[0, layout.ALTERNATIVES, column].mean()

    assert compute_alternative_intensity(1) > MIN_PEAK_INTENSITY > compute_alternative_intensity(orders.outer)


def test_order_spectra_have_unit_noise_floor():
    spectra = compute_order_spectra(NOISE, sample_rate=12000, rpm=1800, max_order=10)
    assert spectra.levels.mean(axis=1) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("samples", [1, 2, 17, 500])
def test_order_image_accepts_very_short_windows(samples):
    assert compute_order_images(NOISE[None, :samples], **SETUP).shape == (1, *NOMINAL_SPEED_LAYOUT.shape)


@pytest.mark.parametrize("error", [-0.12, 0, 0.12])
def test_speed_search_covers_12_percent_speed_error(error):
    image = compute_order_images(synthesize_impacts(ORDERS.outer * (1 + error))[None], **SETUP, search_speed=True)[0]
    intensities = (
        image[EQUALIZED_BANDS, FAULTS.index("outer") * SPEED_SEARCH_LAYOUT.block_height :][:, layout.HARMONICS]
        .mean(axis=1)
        .max(axis=0)
    )
    assert intensities.max() > MIN_PEAK_INTENSITY
    assert SPEED_SEARCH_LAYOUT.scales[intensities.argmax()] == pytest.approx(1 + error, abs=2 * layout.COLUMN_WIDTH)


def test_equalizing_keeps_periodic_impacts_and_suppresses_beats():
    def compute_strength(signal):
        spectrum = compute_window_spectra(signal, **SETUP).log_spectrum
        spectrum.log_amplitudes[len(SEARCH_BANDS) - 1] = 0  # The last band is not equalized.
        return fit_harmonic_family(spectrum, 0.98 * ORDERS.outer, 1.02 * ORDERS.outer).strength

    periodic_impacts = np.exp(-900 * (TIME % (1 / (30 * ORDERS.outer)))) * np.sin(2 * np.pi * 3000 * TIME)
    beat = np.sin(2 * np.pi * 3000 * TIME) * np.cos(np.pi * ORDERS.outer * 30 * TIME)
    assert compute_strength(NOISE + 5 * periodic_impacts) > 6 > 3 > compute_strength(NOISE + 20 * beat)


def test_harmonic_fit_finds_fault_order_and_band():
    order = 0.985 * ORDERS.outer
    fit = fit_harmonic_family(
        compute_window_spectra(synthesize_impacts(order), **SETUP).log_spectrum, 0.9 * ORDERS.outer, 1.1 * ORDERS.outer
    )
    assert (fit.order, fit.harmonics) == (pytest.approx(order, rel=0.002), 4)
    assert SEARCH_BANDS[fit.view].low < 0.26 / BANDWIDTH < SEARCH_BANDS[fit.view].high
