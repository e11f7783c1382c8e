"""The HTML report of a training run or an evaluation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bearing.data.datasets import ImageDataset
from bearing.data.preparation import PreparedData
from bearing.data.samplers import BatchRequest
from bearing.reporting.model_figures import plot_planes, plot_reliability_diagram
from bearing.reporting.page import plot_image_gallery, render_as_png, truncate_text, write_page
from bearing.reporting.run_console import (
    create_class_table,
    format_headline,
    format_validation_use,
    format_verdict_counts,
    format_window_settings,
    get_run_notes,
)

MAX_TABLE_ROWS = 200


def render_run_figures(metrics: Mapping[str, Any], images: ImageDataset) -> dict[str, bytes]:
    """Render the figures of a run's report.

    Parameters
    ----------
    metrics : mapping
        The content of ``metrics.json``.
    images : ImageDataset
        Supplies one example image of each class.

    Returns
    -------
    dict
        PNG bytes for those of ``examples``, ``planes``, ``curves``, ``confusion`` and ``reliability`` that apply.
    """
    classes, labels = metrics["classes"], images.windows.labels
    class_indices = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    example_indices = np.array([indices[len(indices) // 2] for indices in class_indices])
    class_names = [classes[label] for label in labels[example_indices]]
    examples = dict(zip(class_names, images.load_images(BatchRequest(example_indices)), strict=True))
    figures, levels, shape = {}, images.transform.levels, examples[class_names[0]].shape
    if lag_labels := _format_lag_labels(images, shape):
        figures["planes"] = plot_planes(examples, levels, lag_labels)
    if not lag_labels or shape[0] == 3:  # Three channels are also shown together, as RGB.
        figures["examples"] = plot_image_gallery(examples, levels, columns=5 if len(examples) > 8 else 4)
    if len(metrics.get("history", ())) > 0 and {"train_loss", "val_loss"} <= metrics["history"][0].keys():
        figures["curves"] = plot_learning_curves(metrics["history"], metrics["validation"]["epoch"])
    if "test" in metrics:
        figures["confusion"] = plot_confusion_matrix(np.array(metrics["test"]["confusion"]), classes)
    if bins := metrics.get("test", {}).get("reliability"):
        figures["reliability"] = plot_reliability_diagram(bins)
    return figures


def _format_lag_labels(images: ImageDataset, shape: tuple[int, ...]) -> list[str]:
    """List the lags of each channel, or nothing unless every channel is a group of recurrence planes."""
    window_index = images.windows.indexes[0]
    sample_rate = window_index.span.signal.sample_rate
    coordinates = images.transform.compute_coordinates(shape, window_index.length, sample_rate, images.contexts[0])
    lags = coordinates.get("lag_samples")
    if lags is None or lags.shape[1:] != (shape[0], 1, 1):
        return []
    groups = [np.unique(group[np.isfinite(group)]) for group in lags[..., 0, 0].T]
    return [
        f"{group[0]:g}–{group[-1]:g}" if len(group) > 3 else ", ".join(map("{:g}".format, group)) for group in groups
    ]


def write_run_report(
    run_directory: Path, metrics: Mapping[str, Any], figures: Mapping[str, bytes], prepared: PreparedData, command: str
) -> None:
    """Write ``report.html`` from a run's metrics, the result of `render_run_figures`, and its data."""
    header, rows = _create_split_table(prepared)
    write_page(
        run_directory / "report.html",
        "run.html",
        metrics=metrics,
        figures=figures,
        headline=format_headline(metrics),
        run_notes=get_run_notes(metrics),
        validation_use=format_validation_use(metrics),
        verdicts=format_verdict_counts(metrics),
        wrong_verdicts=_create_wrong_verdict_table(metrics.get("verdicts", {}).get("spans", ())),
        per_class=create_class_table(metrics["test"]) if "test" in metrics else None,
        window=format_window_settings(prepared),
        split=(header, rows[:MAX_TABLE_ROWS]),
        unlisted_count=max(0, len(rows) - MAX_TABLE_ROWS),
        command=command,
    )


def _create_split_table(prepared: PreparedData) -> tuple[list[str], list[list[str]]]:
    """List the time intervals of each recording in each split."""
    intervals: dict[Any, dict[str, list[str]]] = {}
    for split_name, spans in prepared.split.spans.items():
        windows = prepared.windows[split_name]
        for span in windows.list_spans() if windows.confined else spans:
            start, stop = (edge / span.signal.sample_rate for edge in (span.start, span.stop))
            intervals.setdefault(span.signal, {}).setdefault(split_name, []).append(f"{start:.2f}–{stop:.2f}")
    rows = [
        [signal.name, signal.label, *(", ".join(by_split.get(name, ())) for name in prepared.split.spans)]
        for signal, by_split in intervals.items()
    ]
    return ["recording", "class", *(f"{name} (s)" for name in prepared.split.spans)], rows


def _create_wrong_verdict_table(spans: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[str]]]:
    rows = [
        [span["recording"], span["label"], span["verdict"] or "refused", span["reason"]]
        for span in spans
        if span["outcome"] != "right"
    ]
    return ["recording", "class", "verdict", "reason"], rows[:MAX_TABLE_ROWS]


@render_as_png
def plot_learning_curves(history: Sequence[Mapping[str, float]], best_epoch: int) -> Figure:
    """Plot the losses and the validation accuracy by epoch, with a line at `best_epoch`."""
    figure = Figure(figsize=(7, 2.8))
    loss, accuracy = figure.subplots(1, 2)
    series = {key: [epoch_metrics[key] for epoch_metrics in history] for key in history[0]}
    loss.plot(series["epoch"], series["train_loss"], ".--", label="training")
    loss.plot(series["epoch"], series["val_loss"], ".-", label="validation")
    loss.set(title="Loss", ylim=(0, None))
    loss.legend()
    accuracy.plot(series["epoch"], series["val_accuracy"], ".-", color="C1")
    min_accuracy = min(*series["val_accuracy"], 0.95)
    margin = (1 - min_accuracy) / 20
    accuracy.set(title="Validation accuracy", ylim=(min_accuracy - margin, 1 + margin))
    accuracy.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in (loss, accuracy):
        axes.axvline(best_epoch, color="grey", linewidth=0.8)
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return figure


@render_as_png
def plot_confusion_matrix(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """Plot (true class, predicted class) window counts, shaded by their fraction of each row."""
    size_inches = min(14, 2.6 + 0.4 * len(classes))
    figure = Figure(figsize=(size_inches, size_inches))
    axes = figure.subplots()
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*np.nonzero(counts), strict=True):
        colour = "white" if fractions[row, column] > 0.5 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour)
    names = [truncate_text(name) for name in classes]
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="predicted", ylabel="true")
    return figure
