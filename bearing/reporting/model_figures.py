"""Figures that examine a trained model: its recurrence planes, calibration, embeddings and errors."""

import math
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bearing.data.datasets import ImageDataset
from bearing.data.samplers import BatchRequest
from bearing.inference.explanation import AttributionProfile, attribute_images, compute_profiles
from bearing.inference.predictor import Predictor
from bearing.reporting.page import COLOURS, draw_image, render_as_png, tile_channels, truncate_text
from bearing.utils.errors import InputError

MAX_EMBEDDED_WINDOWS = 256
MAX_EMBEDDED_BATCHES = 2
"""The embedding map is limited by both. Models with large inputs have small batches."""
MAX_ERROR_EXAMPLES = 3
ATTRIBUTION_STEPS = 8
"""Fewer than `explain` uses, so that all examples together cost less than one training step."""
MAX_PLANE_LABELS = 15
MARKERS = "os^Dv"
AXIS_LABELS = {
    "time_s": "time in the window (s)",
    "lag_samples": "lag (samples)",
    "lag_revolutions": "envelope lag (revolutions)",
    "frequency_hz": "frequency (Hz)",
    "envelope_frequency_hz": "envelope frequency (Hz)",
    "order": "order",
    "envelope_order": "envelope order",
}


class ErrorExample(NamedTuple):
    """A misclassified window. `attributions` is None if the model is not differentiable."""

    title: str
    image: np.ndarray
    attributions: np.ndarray | None
    profiles: dict[str, AttributionProfile]


def render_prediction_figures(predictor: Predictor, images: ImageDataset, scores: np.ndarray) -> dict[str, bytes]:
    """Render the embedding map of the test windows and, if there are errors, examples of them.

    Parameters
    ----------
    predictor : Predictor
        The trained model.
    images : ImageDataset
        The test split.
    scores : ndarray of shape (windows, classes)
        The model's scores for the first windows of `images`.

    Returns
    -------
    dict
        PNG bytes for ``embeddings`` and ``errors``.
    """
    labels, predicted = images.windows.labels[: len(scores)], predictor.objective.predict_labels(scores)
    batch_size = predictor.metadata.batch_size
    count = min(len(scores), MAX_EMBEDDED_WINDOWS, MAX_EMBEDDED_BATCHES * batch_size)
    indices = np.linspace(0, len(scores) - 1, count).astype(int)
    batches = (BatchRequest(indices[start : start + batch_size]) for start in range(0, count, batch_size))
    embeddings = np.concatenate([predictor.forward(images.load_images(batch))[1] for batch in batches])
    figures = {}
    if np.isfinite(embeddings).all():
        is_error = (predicted != labels)[indices]
        figures["embeddings"] = plot_embedding_map(embeddings, labels[indices], is_error, predictor.objective.labels)
    examples = [
        _explain_error(predictor, images, index, scores[index], predicted[index])
        for index in select_errors(labels, predicted, scores.max(axis=1))
    ]
    if examples:
        figures["errors"] = plot_error_examples(examples, images.transform.levels)
    return figures


def select_errors(labels: np.ndarray, predicted: np.ndarray, confidences: np.ndarray) -> list[int]:
    """Select the most confident window of each of the most frequent (label, prediction) errors.

    >>> select_errors(np.array([0, 0, 0, 1, 1]), np.array([0, 1, 1, 0, 1]), np.array([1, 0.6, 0.7, 0.9, 1]))
    [2, 3]
    """
    errors = np.flatnonzero(labels != predicted)
    errors = errors[np.argsort(-confidences[errors], kind="stable")]
    pairs = np.column_stack([labels[errors], predicted[errors]])
    _, first_indices, counts = np.unique(pairs, axis=0, return_index=True, return_counts=True)
    return errors[first_indices[np.argsort(-counts, kind="stable")][:MAX_ERROR_EXAMPLES]].tolist()


def _explain_error(
    predictor: Predictor, images: ImageDataset, index: int, scores: np.ndarray, predicted: int
) -> ErrorExample:
    objective, transform, windows = predictor.objective, predictor.transform, images.windows
    recording_index = windows.recording_indices[index]
    span = windows.get_span(recording_index, windows.window_indices[index])
    sample_rate = span.signal.sample_rate
    true_name, predicted_name = (truncate_text(objective.labels[label]) for label in (windows.labels[index], predicted))
    # The figure may be logged to W&B, so it omits the directories of a recording.
    source = f"{truncate_text(PurePath(span.signal.name).name, 30)} at {span.start / sample_rate:.2f} s"
    title = f"{true_name}, predicted {predicted_name} ({scores.max():.2f}): {source}"
    image = images.load_images(BatchRequest(np.array([index])))
    try:
        targets = [int(scores.argmax())]
        attributions = attribute_images(predictor.forward, objective, transform, image, targets, ATTRIBUTION_STEPS)
    except InputError:
        return ErrorExample(title, image[0], None, {})
    context = images.contexts[recording_index]
    coordinates = transform.compute_coordinates(image.shape[1:], span.stop - span.start, sample_rate, context)
    return ErrorExample(title, image[0], attributions[0], compute_profiles(attributions, coordinates))


@render_as_png
def plot_error_examples(examples: Sequence[ErrorExample], levels: Sequence[int]) -> Figure:
    """Plot a row for each example: its image, its pixel attributions and its two largest profiles."""
    column_count = 2 + min(2, max(len(example.profiles) for example in examples))
    # Fixed margins, because a constrained layout of this many axes takes longer than the attributions.
    height = 2.3 * len(examples)
    figure = Figure(figsize=(8.5, height))
    figure.set_layout_engine("none")
    margins = {"left": 0.01, "right": 0.98, "bottom": 0.5 / height, "top": 1 - 0.4 / height}
    grid = figure.add_gridspec(len(examples), column_count, wspace=0.35, hspace=0.7, **margins)
    for row, example in enumerate(examples):
        image_axes, attribution_axes = (figure.add_subplot(grid[row, column]) for column in range(2))
        draw_image(image_axes, example.image, levels)
        image_axes.set_title(example.title, loc="left", y=1.07)
        image_axes.set_xlabel("image", fontsize=9)
        attribution_axes.set(xticks=[], yticks=[])
        attribution_axes.spines[:].set_visible(False)
        if example.attributions is None:
            attribution_axes.text(0, 0.5, "no attributions: the model is not differentiable")
            continue
        _draw_attributions(attribution_axes, example.attributions)
        magnitudes = {name: np.abs(profile.attributions).sum() for name, profile in example.profiles.items()}
        names = sorted(magnitudes, key=lambda name: -magnitudes[name])[:2]
        for column, name in enumerate((name for name in magnitudes if name in names), 2):
            _draw_profile(figure.add_subplot(grid[row, column]), name, example.profiles[name])
    return figure


def _draw_attributions(axes: Axes, attributions: np.ndarray) -> None:
    """Draw the attributions in the arrangement that `draw_image` gives the image."""
    is_rgb = len(attributions) == 3 and attributions.shape[1] > 1
    is_lines = len(attributions) <= 8 and attributions.shape[1] == 1
    pixels = attributions.sum(axis=0) if is_rgb else attributions[:, 0] if is_lines else tile_channels(attributions)
    limit = np.nanquantile(np.abs(pixels), 0.995) or np.nanmax(np.abs(pixels)) or 1
    axes.imshow(pixels, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    axes.set_xlabel("attribution", fontsize=9)


def _draw_profile(axes: Axes, name: str, profile: AttributionProfile) -> None:
    values = profile.attributions[0]
    colours = np.where(values > 0, "#B2182B", "#2166AC")
    axes.vlines(profile.coordinates, 0, values, colors=colours.tolist(), linewidth=3 if len(values) < 30 else 0.9)
    axes.set_xlabel(AXIS_LABELS.get(name, name), fontsize=9)
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=3)
    axes.ticklabel_format(axis="y", scilimits=(-1, 3))
    axes.yaxis.offsetText.set_fontsize(8)


@render_as_png
def plot_embedding_map(
    embeddings: np.ndarray, labels: np.ndarray, is_error: np.ndarray, label_names: Sequence[str]
) -> Figure:
    """Plot (windows, features) `embeddings` on their first two principal components, by true label."""
    centred = embeddings - embeddings.mean(axis=0, dtype=np.float64)
    # The Gram matrix has a row for each window, however long the embeddings are.
    variances, vectors = np.linalg.eigh(np.pad(centred @ centred.T, (0, 1)))
    variances = np.maximum(variances[::-1], 0)
    x, y = (vectors[:-1, :-3:-1] * np.sqrt(variances[:2])).T
    fractions = variances[:2] / (variances.sum() or 1)
    figure = Figure(figsize=(7, 3.8))
    axes = figure.subplots()
    names = []
    for label in np.unique(labels):
        colour, marker = COLOURS[label % len(COLOURS)], MARKERS[label // len(COLOURS) % len(MARKERS)]
        axes.scatter(x[labels == label], y[labels == label], s=14, alpha=0.8, linewidths=0, color=colour, marker=marker)
        names.append(truncate_text(label_names[label]))
    if is_error.any():
        axes.scatter(x[is_error], y[is_error], s=50, facecolors="none", edgecolors="0.3", linewidths=0.6)
        names.append("misclassified")
    column_count = math.ceil(len(names) / 14)
    figure.legend(axes.collections, names, loc="outside right center", fontsize=9, ncols=column_count)
    xlabel, ylabel = (f"component {index} ({fraction:.0%} of variance)" for index, fraction in enumerate(fractions, 1))
    axes.set(xlabel=xlabel, ylabel=ylabel, xticks=[], yticks=[])
    return figure


@render_as_png
def plot_reliability_diagram(bins: Sequence[Mapping[str, Any]]) -> Figure:
    """Plot the observed frequency against the predicted probability, with the count of each bin."""
    figure = Figure(figsize=(4.2, 4))
    figure.set_layout_engine("none")
    axes = figure.add_axes((0.16, 0.14, 0.8, 0.82))
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.plot([entry["probability"] for entry in bins], [entry["frequency"] for entry in bins], "o-", color="C0")
    for entry in bins:
        position = entry["probability"], entry["frequency"]
        axes.annotate(str(entry["count"]), position, (-2, 6), textcoords="offset points", ha="right", fontsize=8)
    axes.set(xlabel="predicted probability", ylabel="observed frequency", xlim=(-0.03, 1.05), ylim=(-0.03, 1.08))
    return figure


@render_as_png
def plot_planes(examples: Mapping[str, np.ndarray], levels: Sequence[int], lag_labels: Sequence[str]) -> Figure:
    """Plot the channels of each example's (channels, height, width) image apart, labelled with their lags."""
    tiles = np.stack(list(examples.values())) / np.reshape(levels, (-1, 1, 1))
    names, labels = [truncate_text(name, 18) for name in examples], list(lag_labels)
    is_wide = tiles.shape[3] > 4 * tiles.shape[2]
    if is_wide:  # Planes of one row are stacked, so that they share the time axis.
        tiles, names, labels = tiles.swapaxes(0, 1).repeat(12, axis=2), labels, names
    row_count, column_count, height, width = tiles.shape
    gaps = (0, 0), (0, 0), (0, height // 12), (0, max(1, width // 12))
    tiles = np.pad(tiles, gaps, constant_values=np.nan)
    tile_inches = min(1.3, 7.2 / column_count)
    size = (8.2, 0.9 + 0.22 * row_count) if is_wide else (1 + tile_inches * column_count, 0.7 + tile_inches * row_count)
    figure = Figure(figsize=size)
    axes = figure.subplots()
    mosaic = np.block([list(row) for row in tiles])
    extent = 0, column_count, row_count, 0
    axes.imshow(mosaic, vmin=0, vmax=1, aspect="auto", extent=extent, interpolation="antialiased")
    stride = math.ceil(column_count / MAX_PLANE_LABELS)
    axes.set_xticks(np.arange(column_count)[::stride] + 0.46, labels[::stride], rotation=30 * is_wide)
    axes.set_yticks(np.arange(row_count) + 0.46, names)
    axes.set(**{"ylabel" if is_wide else "xlabel": "lag (samples)"})
    axes.tick_params(length=0, labelsize=9)
    axes.spines[:].set_visible(False)
    return figure
