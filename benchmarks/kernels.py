"""Time the signal kernels beside their peers."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, combinations, product

import neurokit2
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import lfilter

from bearing.signal.embedding import false_neighbours
from bearing.signal.lags import mutual_information_lag, search_lags
from bearing.signal.recurrence import colour_recurrence, plane_lags, recurrence_plot
from bearing.signal.spectrum import amplitude_spectrum, draw_spectrum
from benchmarks.timing import Result, compare


def simulate_windows(count: int, samples: int, dtype: type = np.float32) -> np.ndarray:
    """Simulate (count, samples) windows of a noise-driven resonance with a period of 20 samples and unit variance."""
    noise = np.random.default_rng(0).standard_normal(count * samples)
    signal = lfilter([1], [1, -2 * 0.98 * np.cos(2 * np.pi / 20), 0.98**2], noise)
    return (signal / signal.std()).reshape(count, samples).astype(dtype)


def time_colour_plots(
    count: int, samples: int, lags: tuple[int, ...], group_count: int, *, tuned: bool = False
) -> Result:
    """Time the largest square image that the windows fill. One group sums all planes; training's default is three.

    Plain NumPy can spend much of its time allocating temporary arrays. With `tuned`, it reuses them.
    """
    windows = simulate_windows(count, samples)
    side = math.isqrt(samples - sum(lags))
    by_lag = np.argsort(plane_lags(lags), kind="stable")
    groups = [group.tolist() for group in np.array_split(by_lag, group_count)]
    requested_groups = groups if group_count > 1 else None

    def run_reference() -> np.ndarray:
        planes = list(combinations([windows[:, start : start + side**2] for start in (0, *accumulate(lags))], 2))
        counts = np.zeros((count, group_count, side**2), np.uint8)
        distances, black = np.empty((count, side**2), windows.dtype), np.empty((count, side**2), bool)
        for index, group in enumerate(groups):
            for earlier, later in (planes[plane] for plane in group):
                if tuned:
                    np.abs(np.subtract(earlier, later, out=distances), out=distances)
                    counts[:, index] += np.less_equal(distances, 0.9, out=black).view(np.uint8)
                else:
                    counts[:, index] += np.abs(earlier - later) <= 0.9
        return counts

    return compare(
        "colour recurrence plots, " + (f"in {group_count} groups" if requested_groups else "summed"),
        f"{count} × {samples} samples, {len(by_lag)} planes",
        "NumPy, reusing its arrays" if tuned else "NumPy",
        ours=lambda: colour_recurrence(windows, lags=lags, threshold=0.9, shape=(side, side), groups=requested_groups),
        theirs=run_reference,
        target=25,
        agree=lambda ours, theirs: np.array_equal(ours.ravel(), theirs.ravel()),
    )


def time_standard_plots(count: int, samples: int) -> Result:
    # Imported here because pyts compiles all of its kernels on import.
    from pyts.image import RecurrencePlot

    # pyts computes in float64 for any input type.
    windows = simulate_windows(count, samples, np.float64)
    transformer = RecurrencePlot(threshold=0.9)
    return compare(
        "standard recurrence plots",
        f"{count} × {samples} samples",
        "pyts",
        ours=lambda: recurrence_plot(windows, threshold=0.9),
        theirs=lambda: transformer.transform(windows),
        target=15,
    )


def time_false_neighbours(samples: int, max_dimension: int) -> Result:
    signal = simulate_windows(1, samples, np.float64)[0]
    # NeuroKit2 measures Kennel's second test in another norm, so the answers compared are those of the
    # first. Both sides still do the work of both.
    return compare(
        "false nearest neighbours",
        f"{samples} samples, d ≤ {max_dimension}",
        "NeuroKit2",
        ours=lambda: false_neighbours(signal, lag=5, max_dimension=max_dimension, size_tolerance=np.inf),
        theirs=lambda: neurokit2.complexity_dimension(signal, 5, max_dimension, method="fnn")[1]["f1"],
        target=5,
        agree=np.allclose,
    )


def time_information_lag(samples: int, max_lag: int) -> Result:
    signal = simulate_windows(1, samples, np.float64)[0]
    return compare(
        "mutual-information lag",
        f"{samples} samples, lags ≤ {max_lag}",
        "NeuroKit2",
        ours=lambda: mutual_information_lag(signal, max_lag=max_lag),
        theirs=lambda: neurokit2.complexity_delay(signal, delay_max=max_lag, method="fraser1986")[0],
        target=5,
    )


def time_lag_search(count: int, samples: int, dimension: int = 5, max_lag: int = 30) -> Result:
    windows = simulate_windows(count, samples)

    def run_reference() -> tuple[int, ...]:
        # Every last lag at once. Windows are interleaved, and zeros pad the points that a lag lacks.
        squares = np.square(windows - windows.mean(axis=1, keepdims=True)).T.ravel()
        padded = np.pad(squares, (0, max_lag * count))
        shifted = sliding_window_view(padded, len(squares))[count::count]
        last_lags = np.arange(1, max_lag + 1)
        best = -np.inf
        for lags in product(range(1, max_lag + 1), repeat=dimension - 2):
            span = sum(lags) * count
            points = len(squares) - span
            first_axes = sum((squares[o * count :][:points] for o in accumulate(lags)), squares[:points])
            radii = first_axes + shifted[:, span:]
            totals = np.sqrt(radii, out=radii).sum(axis=1)
            beyond_end = np.sqrt(first_axes[: -max_lag * count - 1 : -1]).cumsum()[count - 1 :: count]
            spreads = (totals - beyond_end) / (points - last_lags * count)
            if spreads.max() > best:
                best, best_lags = spreads.max(), (*lags, int(spreads.argmax()) + 1)
        return best_lags

    return compare(
        "non-uniform lag search",
        f"{count} × {samples} samples, d = {dimension}, m = {max_lag}",
        "NumPy",
        ours=lambda: search_lags(windows, dimension=dimension, max_lag=max_lag, exhaustive=True),
        theirs=run_reference,
        target=20,
    )


def draw_with_matplotlib(windows: np.ndarray, shape: tuple[int, int], bins: int) -> np.ndarray:
    canvas = FigureCanvasAgg(Figure(figsize=(shape[1] / 64, shape[0] / 64), dpi=64))
    axes = canvas.figure.add_axes((0, 0, 1, 1), xlim=(0, bins - 1), ylim=(0, 1))
    axes.set_axis_off()
    (line,) = axes.plot(np.zeros(bins), color="black", linewidth=72 / 64, antialiased=False)
    amplitudes = np.abs(np.fft.rfft(windows - windows.mean(axis=1, keepdims=True)))[:, :bins]
    images = np.empty((len(windows), *shape), np.uint8)
    for image, amplitude in zip(images, amplitudes, strict=True):
        line.set_ydata(amplitude / amplitude.max())
        canvas.draw()
        image[:] = np.asarray(canvas.buffer_rgba())[..., 0] < 128
    return images


def time_spectrum_images(count: int, samples: int, shape: tuple[int, int] = (420, 560)) -> Result:
    windows = simulate_windows(count, samples)

    def run_kernels() -> np.ndarray:
        amplitudes = amplitude_spectrum(windows)
        return draw_spectrum(amplitudes / amplitudes.max(axis=1, keepdims=True), shape=shape, thick=True)

    def is_same_line(ours: np.ndarray, theirs: np.ndarray) -> bool:
        return (ours & theirs).sum() > 0.95 * (ours | theirs).sum()

    return compare(
        f"spectrum images, {shape[0]} × {shape[1]}",
        f"{count} × {samples} samples",
        "matplotlib Agg",
        ours=run_kernels,
        theirs=lambda: draw_with_matplotlib(windows, shape, samples // 2 + 1),
        target=50,
        agree=is_same_line,
    )


COLOUR_SIZES = [
    (200, 500, (3, 5, 7, 9)),
    (200, 4100, (3, 5, 7, 9)),
    (700, 3001, (2, 11, 4, 6, 1)),
    (10_000, 500, (3, 5, 7, 9)),
    (10_000, 4100, (3, 5, 7, 9)),
]

CASES: dict[str, tuple[Callable[..., Result], list[tuple]]] = {
    "colour": (time_colour_plots, [(*size, groups) for groups in (1, 3) for size in COLOUR_SIZES]),
    "colour-tuned": (partial(time_colour_plots, tuned=True), [(*size, 3) for size in COLOUR_SIZES]),
    "standard": (time_standard_plots, [(16, 128), (100, 550), (7, 1301)]),
    "neighbours": (time_false_neighbours, [(550, 10), (12_000, 10), (3001, 7)]),
    "information": (time_information_lag, [(550, 30), (120_000, 50), (7001, 23)]),
    "search": (time_lag_search, [(1, 550), (16, 550), (3, 1301)]),
    "spectrum": (time_spectrum_images, [(16, 1024), (400, 1024), (37, 3001)]),
}


def run(*names: str) -> Iterator[Result]:
    """Time the named cases, or all of them, each at small, large and odd sizes."""
    for name in names or CASES:
        benchmark, sizes = CASES[name]
        for size in sizes:
            yield benchmark(*size)
