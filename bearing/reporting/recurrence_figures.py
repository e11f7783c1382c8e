"""Figures that explain how a colour recurrence plot is constructed."""

import dataclasses
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bearing.data.preparation import PreparedData
from bearing.inference.result import NORMAL
from bearing.reporting.page import plot_image_gallery, render_as_png
from bearing.signal.recurrence import plane_lags
from bearing.signal.thresholds import black_share, half_black_threshold


def render_method_figures(prepared: PreparedData) -> dict[str, bytes]:
    """Render, as PNG bytes, the threshold curve, the planes of a healthy window and one image of each class."""
    transform, train = prepared.transform, prepared.windows["train"].sample_per_class(8)
    class_windows = {
        name: train[np.flatnonzero(train.labels == label)].cut() for label, name in enumerate(prepared.classes)
    }
    healthy_windows = class_windows.get(NORMAL, class_windows[prepared.classes[0]])
    examples = {name: transform(windows[:1])[0] for name, windows in class_windows.items()}
    return {
        "recurrence_rate": _plot_recurrence_rate(healthy_windows),
        "planes": _plot_planes(transform, healthy_windows[0]),
        "classes": plot_image_gallery(examples, transform.levels),
    }


@render_as_png
def _plot_recurrence_rate(windows: np.ndarray) -> Figure:
    median = half_black_threshold(windows)
    thresholds = np.linspace(0, 4 * median, 60)
    figure = Figure(figsize=(5.5, 3))
    axes = figure.subplots()
    axes.plot(thresholds, black_share(windows, thresholds))
    axes.plot([0, median, median], [0.5, 0.5, 0], ":", color="grey")
    axes.annotate(f"50% at {median:.3f}", (median, 0.5), (8, -12), textcoords="offset points")
    axes.set(xlabel="threshold", ylabel="recurrence rate", xlim=(0, None), ylim=(0, 1.02), title="The standard plot")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _plot_planes(transform: Any, window: np.ndarray) -> bytes:
    """Plot each plane of one window under the fitted transform's settings, and their mean."""
    lags = plane_lags(transform.lags)
    ungrouped = dataclasses.replace(transform, groups=[[index] for index in range(len(lags))], power=None)
    planes = ungrouped(window[None])[0]
    panels = {f"{index + 1}: lag {lag}": planes[index : index + 1] for index, lag in enumerate(lags)}
    return plot_image_gallery(panels | {"their mean": planes.mean(axis=0, keepdims=True)}, [1])
