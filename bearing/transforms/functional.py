"""Torch versions of the augmentation and of both papers' images, for windows that are on a GPU.

The Numba kernels are the reference. No function here reads a tensor's values on the host, so none synchronises.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from bearing.signal.recurrence import compute_axis_offsets, compute_plane_offsets
from bearing.transforms import augmentation
from bearing.transforms.base import ImageMaker
from bearing.transforms.recurrence import ColourRecurrenceTransform, RecurrenceTransform
from bearing.transforms.spectrum import AmplitudesTransform, SpectrumTransform
from bearing.vibration.conditioning import BANDWIDTH


def has_torch_version(transform: ImageMaker) -> bool:
    """Whether `render_images` takes `transform`. It takes no subclass, which may render other images."""
    return type(transform) in _RENDERERS


def render_images(transform: ImageMaker, windows: Tensor) -> Tensor:
    """Apply a fitted transform to (n, samples) float32 windows, giving (n, channels, height, width) images."""
    return _RENDERERS[type(transform)](transform, windows)


def resample_windows(samples: Tensor, starts: Tensor, speeds: Tensor, bounds: Tensor, length: int) -> Tensor:
    """Cut windows as they would be at other shaft speeds, by Lanczos interpolation.

    Parameters
    ----------
    samples : Tensor, shape (samples,)
        All recordings, concatenated.
    starts, speeds : Tensor, shape (n,)
        The first sample of each window, and its float64 speed factor.
    bounds : Tensor, shape (n, 2)
        The start and stop of the samples that each window may read.
    length : int
        Samples in a window.

    Returns
    -------
    Tensor, shape (n, length)
    """
    positions = torch.arange(length, device=samples.device) * speeds[:, None]
    fractions, first_taps = positions.frac().float(), starts[:, None] + positions.long() - augmentation.LEADING_TAPS
    first, last = bounds[:, :1], bounds[:, 1:] - 1
    windows = torch.zeros_like(fractions)
    polynomials = augmentation.get_tap_polynomials().reshape(augmentation.TAP_COUNT, -1).tolist()
    for tap, coefficients in enumerate(polynomials):
        weights = torch.full_like(fractions, coefficients[0])
        for coefficient in coefficients[1:]:
            weights.mul_(fractions).add_(coefficient)
        windows.addcmul_(weights, samples[(first_taps + tap).clamp_(first, last)])
    return windows


def rotate_windows(windows: Tensor, shifts: Tensor) -> Tensor:
    """Move the first `shifts[i]` samples of each of the (n, samples) windows to its end."""
    length = windows.shape[1]
    return windows.gather(1, (shifts[:, None] + torch.arange(length, device=windows.device)) % length)


def add_noise(windows: Tensor, gains: Tensor, starts: Tensor) -> Tensor:
    """Add the stored noise from each of the (n,) `starts`, at `gains` times each window's standard deviation."""
    noise = _get_stored_noise(length := windows.shape[1], windows.device).unfold(0, length, 1)[starts]
    return windows + (gains.float() * windows.std(dim=1, correction=0))[:, None] * noise


def draw_spectrum(heights: Tensor, *, shape: list[int], filled: bool, thick: bool) -> Tensor:
    """Draw (n, bins) heights in [0, 1] as (n, *shape) uint8 images, as `bearing.signal.spectrum` does."""
    (row_count, column_count), radius = shape, 0.5 if thick else 0.0
    before, after, fractions = _locate_column_points(heights.shape[1], column_count, radius, heights.device)
    heights = heights.double()
    minima, maxima = (heights[:, before] + fractions * (heights[:, after] - heights[:, before])).aminmax(dim=2)
    rows = torch.arange(row_count, dtype=torch.int32, device=heights.device)[:, None]
    image = rows >= ((1 - maxima) * row_count - radius).int().clamp_(max=row_count - 1)[:, None]
    if not filled:
        image &= rows <= ((1 - minima) * row_count + radius).int()[:, None]
    return image.view(torch.uint8)


@lru_cache(maxsize=16)
def _locate_column_points(bin_count: int, column_count: int, radius: float, device: torch.device) -> tuple[Tensor, ...]:
    """Locate each column's edges and inner bins, where the line has its extremes, as (columns, points) tensors."""
    columns, last = np.arange(column_count)[:, None], bin_count - 1
    starts = np.maximum(columns - radius, 0) * last / column_count
    stops = np.minimum(columns + 1 + radius, column_count) * last / column_count
    positions = np.clip(np.floor(starts) + np.arange(int((stops - starts).max()) + 3), starts, stops)
    before = positions.astype(np.int64)
    arrays = before, np.minimum(before + 1, last), positions - before
    return tuple(torch.tensor(array, device=device) for array in arrays)


@lru_cache(maxsize=4)
def _get_stored_noise(window_length: int, device: torch.device) -> Tensor:
    return torch.tensor(augmentation.get_stored_noise(window_length), device=device)


def _scale_windows(transform: ColourRecurrenceTransform | RecurrenceTransform, windows: Tensor) -> Tensor:
    if transform.absolute or transform.threshold == "window":
        return windows
    centred = windows - windows.mean(dim=1, keepdim=True)
    deviations = centred.std(dim=1, keepdim=True, correction=0)
    return centred / torch.where(deviations > 0, deviations, 1)


def _select_thresholds(distances: Tensor, rank: int) -> Tensor:
    """Select the `rank`-th smallest of each window's distances, counted from 1, with shape (n, 1, 1)."""
    if torch.are_deterministic_algorithms_enabled():  # CUDA's kthvalue is refused, for the sake of its indices.
        return distances.flatten(1).topk(rank, largest=False, sorted=False).values.amax(dim=1)[:, None, None]
    return distances.flatten(1).kthvalue(rank).values[:, None, None]


def _render_recurrence(transform: RecurrenceTransform, windows: Tensor) -> Tensor:
    windows = _scale_windows(transform, windows)[:, : transform.size + transform.lag]
    distances, threshold = (windows[:, :, None] - windows[:, None]).abs_(), transform.threshold
    if threshold == "window":
        threshold = _select_thresholds(distances, math.ceil(transform.black_share * windows.shape[1] ** 2))
    side = windows.shape[1] - transform.lag
    return (distances[:, :side, transform.lag :] <= threshold).view(torch.uint8)[:, None]


def _render_colour_recurrence(transform: ColourRecurrenceTransform, windows: Tensor) -> Tensor:
    assert transform.lags and transform.shape and transform.groups, "the transform is not fitted"
    windows, threshold, groups = _scale_windows(transform, windows), transform.threshold, transform.groups
    planes, pixel_count = compute_plane_offsets(compute_axis_offsets(transform.lags)), math.prod(transform.shape)
    distances = windows.new_empty(len(windows), len(planes), pixel_count)
    axes = windows.unfold(1, pixel_count, 1)
    for index, (earlier, later) in enumerate(planes.tolist()):
        torch.sub(axes[:, earlier], axes[:, later], out=distances[:, index])
    distances.abs_()
    rank = math.ceil(transform.black_share * (len(planes) * pixel_count))
    if transform.power is not None:
        # The reference interpolates this quantile, which selects the same pixels as its lower neighbour does.
        rank = int(transform.black_share * (pixel_count - 1)) + 1
        distances, groups = _compute_power_mean(distances, transform.power), [[0]]
    if threshold == "window":
        threshold = _select_thresholds(distances, rank)
    recurrent = (distances <= threshold).view(torch.uint8)
    counts = [sum((recurrent[:, plane] for plane in others), recurrent[:, first]) for first, *others in groups]
    return torch.stack(counts, dim=1).unflatten(2, transform.shape)


def _compute_power_mean(distances: Tensor, power: float) -> Tensor:
    logarithms = distances.double().log()
    if power == 0:
        return logarithms.mean(dim=1, keepdim=True).exp().float()
    return (((power * logarithms).logsumexp(dim=1, keepdim=True) - math.log(distances.shape[1])) / power).exp().float()


def _compute_band_amplitudes(windows: Tensor, segment: int | None = None) -> Tensor:
    length = segment or windows.shape[1]
    taper = torch.hann_window(length, device=windows.device) if segment else windows.new_ones(length)
    segments = (windows - windows.mean(dim=1, keepdim=True)).unfold(1, length, length - length // 2)
    spectra = torch.fft.rfft(segments * taper)[..., : int(BANDWIDTH * length) + 1]
    amplitudes = torch.view_as_real(spectra).square().sum(dim=-1).mean(dim=1).sqrt() * (2 / taper.sum())
    amplitudes[:, 0] /= 2
    return amplitudes


def _normalize_to_peak(amplitudes: Tensor) -> Tensor:
    peaks = amplitudes.amax(dim=1, keepdim=True)
    return amplitudes / torch.where(peaks > 0, peaks, 1)


def _render_amplitudes(transform: AmplitudesTransform, windows: Tensor) -> Tensor:
    amplitudes = _compute_band_amplitudes(windows)
    return (amplitudes if transform.absolute else _normalize_to_peak(amplitudes))[:, None, None]


def _render_spectrum(transform: SpectrumTransform, windows: Tensor) -> Tensor:
    segment = transform.segment and min(transform.segment, windows.shape[1])
    heights = _normalize_to_peak(_compute_band_amplitudes(windows, segment))
    if transform.decibels:
        levels = 20 * heights[:, 1:].clamp_min(1e-5).log10()
        heights = (0.5 + (levels - levels.mean(dim=1, keepdim=True)) / transform.decibels).clamp(0, 1)
    return draw_spectrum(heights, shape=transform.shape, filled=transform.filled, thick=transform.thick)[:, None]


_RENDERERS: dict[type, Callable[..., Tensor]] = {
    ColourRecurrenceTransform: _render_colour_recurrence,
    RecurrenceTransform: _render_recurrence,
    SpectrumTransform: _render_spectrum,
    AmplitudesTransform: _render_amplitudes,
}
