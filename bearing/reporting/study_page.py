"""The report of a sweep, a cross-validation or a published protocol, and its charts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from bearing.reporting.page import render_as_png, truncate_text, write_page
from bearing.utils.console import print_message, print_table
from bearing.utils.filesystem import atomic_write
from bearing.utils.ownership import ChecksumManifest

Rows = Sequence[Mapping[str, Any]]

MARKERS = "os^vDX"
MAX_PRINTED_ROWS = 40
MAX_HEAT_MAP_TICKS = 10


@render_as_png
def plot_dot_chart(series: Mapping[str, Mapping[str, float]], label: str) -> Figure:
    """Plot ``series[name][case]``, with one row for each case and one marker style for each series."""
    cases = list(dict.fromkeys(case for values in series.values() for case in values))
    figure = Figure(figsize=(7.5, 1.4 + 0.3 * len(cases)))
    axes = figure.subplots()
    for index, (name, values) in enumerate(series.items()):
        rows = [cases.index(case) for case in values]
        axes.plot(list(values.values()), rows, MARKERS[index % len(MARKERS)], label=name, alpha=0.85)
    axes.set_yticks(range(len(cases)), [truncate_text(case, 48) for case in cases], fontsize=9)
    axes.set(xlabel=label, ylim=(len(cases) - 0.5, -0.5))
    axes.grid(color="0.92")
    figure.legend(loc="outside upper center", ncols=3, fontsize=9)
    return figure


@render_as_png
def plot_recipe_results(results: Mapping[str, Sequence[float]], label: str) -> Figure:
    """Plot one row for each recipe, with a dot for each result in per cent and a bar at their mean."""
    figure = Figure(figsize=(7.5, 1.3 + 0.45 * len(results)))
    axes = figure.subplots()
    for row, values in enumerate(results.values()):
        offsets = np.linspace(-0.2, 0.2, len(values) + 2)[1:-1]  # Equal results would otherwise overlap.
        (dots,) = axes.plot(values, row + offsets, "oC0", alpha=0.55, markersize=5, clip_on=False)
        (bar,) = axes.plot(np.mean(values), row, "|C1", markersize=22, markeredgewidth=2.5, clip_on=False)
    axes.set_yticks(range(len(results)), [truncate_text(name, 40) for name in results], fontsize=9)
    axes.set(xlabel=label, ylim=(len(results) - 0.5, -0.5))
    axes.set_xlim(max(0, axes.get_xlim()[0]), min(100, axes.get_xlim()[1]))
    axes.grid(axis="x", color="0.92")
    figure.legend([dots, bar], ["one result", "mean"], loc="outside upper right", ncols=2, fontsize=9, markerscale=0.7)
    return figure


@render_as_png
def plot_line_chart(panels: Mapping[str, Mapping[str, Mapping[float, float]]], x_label: str, y_label: str) -> Figure:
    """Plot ``panels[title][name]``, a mapping from x to y, as lines in panels with a shared y-axis."""
    figure = Figure(figsize=(7.5, 3.6))
    names = list(dict.fromkeys(name for lines in panels.values() for name in lines))
    handles = {}
    panel_axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, lines) in zip(panel_axes, panels.items(), strict=True):
        for name, line in lines.items():
            index = names.index(name)
            style = f"{MARKERS[index % len(MARKERS)]}-C{index}"
            (handles[name],) = axes.plot(list(line), list(line.values()), style)
        axes.set(title=title, xlabel=x_label)
    panel_axes[0].set_ylabel(y_label)
    figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=3, fontsize=9)
    return figure


@dataclass(frozen=True)
class StudyReport:
    """The content of a study's report. `tables` maps titles to rows, and `figures` maps file stems to PNG bytes."""

    title: str
    headlines: Sequence[str]
    notes: Sequence[str]
    tables: Mapping[str, Rows]
    figures: Mapping[str, bytes] = field(default_factory=dict)


def write_study_report(directory: Path, report: StudyReport, commands: Mapping[str, str]) -> None:
    """Write ``report.html``, ``findings.json`` and the figures, and print a summary. `commands` maps titles to text."""
    manifest = ChecksumManifest(directory)
    for name, png in report.figures.items():
        with manifest.stage_file(directory / f"{name}.png") as staged_path, atomic_write(staged_path) as file:
            file.write(png)
    manifest.write_json(directory / "findings.json", {"lines": report.headlines, "tables": report.tables})
    tables = {name: _format_table(rows) for name, rows in report.tables.items()}
    with manifest.stage_file(directory / "report.html") as staged_path:
        write_page(staged_path, "study.html", **vars(report) | {"tables": tables, "commands": commands})
    for header, rows in tables.values():
        if len(rows) <= MAX_PRINTED_ROWS:
            print_table(header, rows)
    for line in report.headlines:
        print_message(line, style="bold")
    for note in report.notes:
        print_message(note, style="yellow")
    print_message(f"Report: {directory / 'report.html'}")


def _format_table(rows: Rows) -> tuple[list[str], list[list[str]]]:
    header = list(dict.fromkeys(key for row in rows for key, value in row.items() if value != ""))
    return header, [[_format_cell(row.get(key, "")) for key in header] for row in rows]


def _format_cell(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


@render_as_png
def plot_search_space(points: Sequence[tuple[Mapping[str, Any], float]], metric: str) -> Figure:
    """Plot ``(settings, metric value)`` points over two swept settings, preferably the learning rate and dropout."""
    keys = list(points[0][0])
    varied_keys = [key for key in keys if len({str(settings[key]) for settings, _ in points}) > 1] or keys
    x_key, *other_keys = sorted(varied_keys, key=lambda key: (key != "model.learning_rate", key != "model.dropout"))
    y_key = other_keys[0] if other_keys else None
    figure = Figure(figsize=(6.2, 3.6))
    axes = figure.subplots()
    values = np.array([value for _, value in points])
    lower_is_better = metric == "val_loss"
    norm = LogNorm() if lower_is_better and 0 < values.min() < values.max() / 10 else Normalize()
    style: dict[str, Any] = {"cmap": "viridis_r" if lower_is_better else "viridis", "norm": norm}
    xs, ys = ([settings.get(key, "") if key else "" for settings, _ in points] for key in (x_key, y_key))
    if max(len(set(map(str, xs))), len(set(map(str, ys)))) <= MAX_HEAT_MAP_TICKS:
        mappable = _draw_heat_map(axes, xs, ys, values, min if lower_is_better else max, style)
    else:
        xs, ys = (
            [value if isinstance(value, int | float) else str(value) for value in coordinates]
            for coordinates in (xs, ys)
        )
        mappable = axes.scatter(xs, ys, c=values, s=90, edgecolors="grey", **style)
        if x_key == "model.learning_rate":
            axes.set_xscale("log")
            _set_decimal_ticks(axes.xaxis)
    axes.set(xlabel=x_key, ylabel=y_key or "")
    _set_decimal_ticks(figure.colorbar(mappable, label=metric).ax.yaxis)
    return figure


def _set_decimal_ticks(axis: Axis) -> None:
    """Replace the math text of a logarithmic axis, which the package's style does not parse."""
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def _draw_heat_map(axes: Axes, xs: list, ys: list, values: np.ndarray, select_best: Any, style: dict[str, Any]) -> Any:
    columns, rows = _list_ticks(xs), _list_ticks(ys)
    cells = np.full((len(rows), len(columns)), np.nan)
    for x, y, value in zip(xs, ys, values, strict=True):
        cell = rows.index(y), columns.index(x)
        cells[cell] = value if np.isnan(cells[cell]) else select_best(cells[cell], value)
    mappable = axes.imshow(cells, origin="lower", aspect="auto", **style)
    for row, column in np.argwhere(~np.isnan(cells)):
        is_dark = sum(mappable.to_rgba(cells[row, column])[:2]) < 0.9
        text = f"{cells[row, column]:.3g}"
        axes.text(column, row, text, ha="center", va="center", color="white" if is_dark else "black", fontsize=9)
    for set_ticks, ticks in ((axes.set_xticks, columns), (axes.set_yticks, rows)):
        set_ticks(
            range(len(ticks)),
            [truncate_text(f"{tick:.2g}" if isinstance(tick, float) else str(tick)) for tick in ticks],
        )
    return mappable


def _list_ticks(values: list) -> list:
    distinct = list({str(value): value for value in values}.values())
    return sorted(distinct) if all(isinstance(value, int | float) for value in distinct) else distinct
