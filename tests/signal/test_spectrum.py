import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, signal

from bearing.signal.spectrum import amplitude_spectrum, draw_spectrum
from bearing.utils.errors import InputError


def draw_naively(heights, shape, filled, pen_radius):
    rows, columns = shape
    bins = np.arange(len(heights))
    image = np.zeros(shape, np.uint8)
    for column in range(columns):
        left, right = np.clip([column - pen_radius, column + 1 + pen_radius], 0, columns) * bins[-1] / columns
        crossed = np.interp([left, right, *bins[(left <= bins) & (bins <= right)]], bins, heights)
        levels = np.clip((1 - crossed) * rows + [[-pen_radius], [pen_radius]], 0, rows - 1).astype(int)
        image[levels.min() : rows if filled else levels.max() + 1, column] = 1
    return image


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("samples", "segment"), [(1024, None), (551, None), (1024, 128), (1000, 256), (550, 77), (64, 64), (9, 2)]
)
def test_amplitude_spectrum_matches_scipy(samples, segment, dtype):
    # Enough windows to need several batches.
    windows = (np.random.default_rng(samples).standard_normal((150, samples)) + 5).astype(dtype)
    centred = windows - windows.mean(axis=1, keepdims=True, dtype=float)
    taper, length = ("hann", segment) if segment else ("boxcar", samples)
    frequencies, power = signal.welch(centred, window=taper, nperseg=length, detrend=False, scaling="spectrum")
    is_sine = (frequencies > 0) & (frequencies < 0.5)
    amplitudes = amplitude_spectrum(windows, segment=segment)
    assert amplitudes.dtype == np.float32
    assert_allclose(amplitudes, np.sqrt(np.where(is_sine, 2, 1) * power), atol=1e-6)


@pytest.mark.parametrize(("segment", "bin_index"), [(None, 128), (256, 32)])
def test_amplitude_spectrum_recovers_sine_amplitude(segment, bin_index):
    (amplitudes,) = amplitude_spectrum([3 * np.sin(2 * np.pi * np.arange(1024) / 8)], segment=segment)
    assert amplitudes.argmax() == bin_index
    assert amplitudes[bin_index] == pytest.approx(3)


def test_amplitude_spectrum_of_constant_is_zero():
    assert not amplitude_spectrum(np.full((1, 777), 0.1)).any()


@pytest.mark.parametrize(("filled", "thick"), [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("bins", "shape"),
    [(513, (420, 560)), (65, (64, 65)), (1500, (33, 47)), (5, (9, 200)), (1, (4, 3)), (9, (1, 1))],
)
def test_draw_spectrum_matches_naive_rasterisation(bins, shape, dtype, filled, thick):
    heights = np.random.default_rng(bins).uniform(-0.1, 1.1, (3, bins)).clip(0, 1).astype(dtype)
    images = draw_spectrum(heights, shape=shape, filled=filled, thick=thick)
    assert images.dtype == np.uint8
    assert_array_equal(images, [draw_naively(row, shape, filled, thick / 2) for row in heights])
    assert all(ndimage.label(image)[1] == 1 for image in images)


def test_draw_spectrum_preserves_peaks_when_downsampling():
    assert draw_spectrum(np.eye(300), shape=(16, 23))[:, 0].any(axis=1).all()


def test_draw_spectrum_matches_matplotlib():
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    heights = np.random.default_rng(0).random(40)
    canvas = FigureCanvasAgg(Figure(figsize=(4, 2), dpi=72))
    axes = canvas.figure.add_axes((0, 0, 1, 1), xlim=(0, 39), ylim=(0, 1))
    axes.set_axis_off()
    axes.plot(heights, color="black", linewidth=1, antialiased=False)
    canvas.draw()
    reference = np.asarray(canvas.buffer_rgba())[..., 0] < 128
    actual = draw_spectrum([heights], shape=reference.shape)[0] > 0
    assert ndimage.maximum_filter(actual, 3)[reference].all()
    assert ndimage.maximum_filter(reference, 3)[actual].all()


def test_empty_batch_gives_empty_images():
    assert draw_spectrum(amplitude_spectrum(np.empty((0, 64))), shape=(4, 5)).shape == (0, 4, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: amplitude_spectrum([[0, 1, 2]], segment=4), "segment is 4"),
        (lambda: amplitude_spectrum([[0, 1, 2]], segment=1), "at least 2"),
        (lambda: amplitude_spectrum([[0, np.nan]]), "is nan"),
        (lambda: draw_spectrum([[0, 1.5]], shape=(4, 4)), "to 1.5"),
        (lambda: draw_spectrum([[0, np.nan]], shape=(4, 4)), r"heights\[0, 1\] is nan"),
        (lambda: draw_spectrum([[0, 1]], shape=(0, 4)), r"not \(0, 4\)"),
        (lambda: draw_spectrum([[0, 1]], shape=(70_000, 4)), "70000 rows"),
    ],
)
def test_spectrum_functions_reject_invalid_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()
