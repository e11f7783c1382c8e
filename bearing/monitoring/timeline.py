"""Put a machine's recordings in time order, and find its baseline and its repairs among them."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from bearing.config.commands import MonitorOptions
from bearing.datasets.files import get_natural_sort_key
from bearing.monitoring.machines import MachineFiles
from bearing.monitoring.measurement_cache import Measurements
from bearing.monitoring.thresholds import BASELINES
from bearing.monitoring.timestamps import DATE_ORDERS, has_clock, parse_dates, parse_interval, strip_date
from bearing.utils.errors import InputError

MAX_CLOCK_RESETS = 4
"""A sequence in which the dates go back more often than this, or than once in 8 files, says nothing about time."""
MAX_SIMULTANEOUS_FILES = 50
"""If so many files share each file time, those times come from a bulk operation."""
MIN_RESET_GAP, MIN_EPOCH_GAP = timedelta(days=180), timedelta(days=5 * 365)
"""Dates that start on 1 January and end before the first gap, or end before the second, may be from a reset clock."""
CLOCK_RESET_NOTE = (
    "The recorder's clock or counter seems to have been reset, so the files are taken in the order in which they "
    "arrived. If that is wrong, give their times in a manifest, sorted by time."
)


@dataclass(frozen=True)
class Timeline:
    """`order` lists the machine's files from first to last, and `times` are in that order."""

    order: list[int]
    times: list[datetime | None]
    interval: float | None
    note: str = ""

    @property
    def is_dated(self) -> bool:
        return any(self.times)

    @cached_property
    def seconds(self) -> np.ndarray:
        """Each recording's time in seconds since 1970 (with `interval`, since the first), or NaN if it is unknown."""
        if self.interval:
            return self.interval * np.arange(len(self.times))
        origin = datetime(1970, 1, 1)
        return np.array([(time - origin).total_seconds() if time else math.nan for time in self.times])

    def get_seconds(self, rows: Sequence[int] | np.ndarray) -> np.ndarray | None:
        """Get the `seconds` of `rows`, or None if any is unknown."""
        seconds = self.seconds[list(rows)]
        return seconds if np.isfinite(seconds).all() else None


@dataclass(frozen=True)
class ServiceInterval:
    """The rows between two repairs. The baseline is all before `baseline_stop`, and at least `baseline_count`."""

    rows: slice
    baseline_count: int
    baseline_stop: int = 0
    is_automatic: bool = False
    """Whether a baseline that spans a long time may have fewer recordings."""


def list_timelines(machine: MachineFiles, measurements: Measurements, options: MonitorOptions) -> list[Timeline]:
    """List the orders in which the recordings may have been made.

    Parameters
    ----------
    machine, measurements
        The files in natural order, and their measurements in the same order.
    options : MonitorOptions
        Gives `date_order` and `interval`.

    Returns
    -------
    list of Timeline
        First the order of the dates, or else of the names. Others follow only if some files have no date, or if
        there is evidence that the recorder's clock was reset.
    """
    interval = None if options.interval is None else parse_interval(options.interval)
    times, ranks, note = _resolve_times(machine, measurements.times, options)
    indices = range(machine.reference_count, len(times))
    dated = sorted((index for index in indices if times[index]), key=times.__getitem__)  # type: ignore[arg-type]
    if interval and len({times[index] for index in dated}) > 1:
        raise InputError(f"interval={options.interval} is for recordings with no date, but these have dates.")
    if interval or not dated:
        times, dated = [None] * len(times), sorted(indices, key=ranks.__getitem__)
    undated = sorted(set(indices) - set(dated))

    orders: dict[tuple[int, ...], str] = {}  # Each with its note.
    resets: dict[tuple[int, ...], str] = {}
    for source, arrival in _list_arrival_orders(machine, measurements, dated, undated):
        if (late_ranks := _find_late_ranks(arrival, dated)) is None:
            continue
        if _is_clock_reset(late_ranks):
            file = machine.labels[dated[late_ranks[0]]]
            resets.setdefault(tuple(arrival), f"By {source}, {file} came after files that seem newer.")
        # Undated files at either end may only have been copied or named differently, which proves no order.
        elif not len(late_ranks) and arrival[0] == dated[0] and arrival[: len(dated)] != dated:
            orders.setdefault(tuple(arrival), f"They are placed by {source}.")
    if not orders:
        orders[*dated, *undated] = "They are taken as the newest."
        orders.setdefault((*undated, *dated), "They are taken as the oldest.")
    if count := _count_dates_before_reset([times[index] for index in dated]):
        text = f"The dates jump from {times[dated[count - 1]]:%Y-%m-%d} to {times[dated[count]]:%Y-%m-%d}."
        resets.setdefault((*dated[count:], *dated[:count], *undated), text)

    if readable := [index for index in undated if not measurements.errors[index]]:
        text = f"{len(readable)} of the files have no date, such as {machine.labels[readable[0]]}."
        orders = {order: f"{text} {placement}" for order, placement in orders.items()}
    else:
        orders = dict.fromkeys(orders, note)
    for order, evidence in resets.items():
        orders.setdefault(order, f"{evidence} {CLOCK_RESET_NOTE}")
    complete_orders = ([*range(machine.reference_count), *order] for order in orders)
    return [
        Timeline(order, [times[index] for index in order], interval, text)
        for order, text in zip(complete_orders, orders.values(), strict=True)
    ]


def _resolve_times(
    machine: MachineFiles, stored_times: Sequence[str], options: MonitorOptions
) -> tuple[list[datetime | None], list[float], str]:
    """Resolve each file's time, its rank where there are no times, and a note.

    A manifest's time wins over the date and time inside a file, that over the date in its name, and that over a date
    without a time inside it.
    """
    times: list[datetime | None] = [None] * len(stored_times)
    date_order = None if options.date_order == "none" else options.date_order

    def fill_times(texts: Mapping[int, str], order: str | None) -> None:
        texts = {index: text for index, text in texts.items() if not times[index]}
        for index, date in zip(texts, parse_dates(list(texts.values()), order), strict=True):
            times[index] = date

    cells = {index: str(row["time"]) for index, row in enumerate(machine.rows) if "time" in row}
    fill_times(cells, date_order)
    unread = [index for index in cells if not times[index]]
    if unread and len(unread) == len(cells) and all(_is_number(cell) for cell in cells.values()):
        ranks = [float(cells.get(index, math.inf)) for index in range(len(times))]
        return times, ranks, "The `time` column holds plain numbers, which give the order but no dates."
    if unread:
        cell, file = cells[unread[0]], machine.labels[unread[0]]
        raise InputError(f"The time of {file} is {cell!r}, which is no date. Write it like 2025-04-03 14:30.")

    stored = {index: text for index, text in enumerate(stored_times) if text}
    is_dotted = all(re.match(r"\d\d?\.\d\d?\.\d{4}|\d{4}", text) for text in stored.values())
    stored_order, ambiguity = date_order or ("dmy" if is_dotted else None), None
    try:
        fill_times({index: text for index, text in stored.items() if ":" in text}, stored_order)
    except InputError as error:
        ambiguity = error
    if options.date_order != "none":
        fill_times(dict(enumerate(machine.labels)), date_order)
    if not options.interval and not ambiguity:
        with suppress(InputError):
            fill_times(stored, stored_order)
    note = ""
    if ambiguity and not all(times[index] for index in stored):
        # The names can give the order instead, if no interpretation of the dates contradicts them.
        interpretations = (parse_dates(list(stored.values()), order) for order in DATE_ORDERS)
        if any(all(dates) and dates != sorted(dates) for dates in interpretations):  # type: ignore[type-var]
            raise ambiguity
        note = f"The dates inside the files are not used. {ambiguity}"
    return times, [0.0] * len(times), note


def _list_arrival_orders(
    machine: MachineFiles, measurements: Measurements, dated: list[int], undated: list[int]
) -> Iterator[tuple[str, list[int]]]:
    """Yield each source of evidence for the order in which the files arrived, with that order."""
    indices = np.array(dated + undated, int)
    keys: dict[str, Any] = {}
    if machine.rows:
        keys["the order of the manifest"] = np.array(machine.manifest_indices)[indices]
    is_natural = bool((np.diff(indices) > 0).all())
    if not is_natural or undated:
        names = [get_natural_sort_key(strip_date(machine.labels[index])) for index in indices]
        if len(set(map(repr, names[: len(dated)]))) == len(dated):  # A counter, unlike a channel's name, is unique.
            yield (
                "the numbers in the names",
                [int(indices[i]) for i in sorted(range(len(names)), key=names.__getitem__)],
            )
    if not all("time" in row for row in machine.rows[machine.reference_count :] or [{}]):
        keys["the modification times"], keys["the change times"] = measurements.file_times[indices].T
    for source, key in keys.items():
        positions = np.argsort(key, kind="stable")
        order, distinct_count = indices[positions].tolist(), 1 + (np.diff(key[positions]) > 0).sum()
        if distinct_count <= max(1, len(key) / MAX_SIMULTANEOUS_FILES) or (order == dated and not undated):
            continue
        # Files that were copied or listed alphabetically arrived in no meaningful order.
        labels = [machine.labels[index] for index in order]
        if labels != sorted(labels) and order != sorted(order):
            yield source, order


def _find_late_ranks(order: list[int], dated: list[int]) -> np.ndarray | None:
    """Find the indices into `dated` of the files that follow a newer one in `order`. None if the two are unrelated."""
    rank_by_index = {index: rank for rank, index in enumerate(dated)}
    ranks = np.array([rank_by_index[index] for index in order if index in rank_by_index], int)
    if (np.diff(ranks) < 0).sum() > min(MAX_CLOCK_RESETS, len(ranks) // 8):
        return None
    return ranks[ranks < np.maximum.accumulate(ranks)]


def _is_clock_reset(late_ranks: np.ndarray) -> bool:
    """Test for a run that precedes or overlaps the other files. Edits are sparse, and a backfill fits a gap."""
    if len(late_ranks) < BASELINES.min_count:
        return False
    fits_gap = late_ranks.min() > 0 and np.ptp(late_ranks) < len(late_ranks)
    return not fits_gap and bool(np.median(np.diff(np.sort(late_ranks))) <= 3)


def _count_dates_before_reset(dates: Sequence[Any]) -> int:
    """Count the sorted dates that lie near a clock's factory default, far before the others."""
    if len(dates) < 2 or not dates[0] or dates[-1] - dates[0] < MIN_RESET_GAP:
        return 0
    gaps = [later - earlier for earlier, later in pairwise(dates)]
    gap = max(gaps)
    is_reset = gap > (MIN_RESET_GAP if (dates[0].month, dates[0].day) == (1, 1) else MIN_EPOCH_GAP)
    return gaps.index(gap) + 1 if is_reset else 0


def find_service_intervals(machine: MachineFiles, timeline: Timeline, options: MonitorOptions) -> list[ServiceInterval]:
    """Split the timeline at each repair, and apply `options.baseline` to the first interval."""
    marked_rows = [
        row for row, index in enumerate(timeline.order) if machine.rows and _is_marked_repaired(machine.rows[index])
    ]
    named_rows = [_find_repair_row(text, machine, timeline, options) for text in machine.repairs]
    starts = [
        0,
        *sorted({row for row in marked_rows + named_rows if 0 < row < len(timeline.order)}),
        len(timeline.order),
    ]
    count = baseline_stop = 0
    if machine.reference_count:
        baseline_stop = machine.reference_count
    elif options.baseline == "auto":
        count = BASELINES.default_count
    elif options.baseline.isdecimal() and len(options.baseline) < 8:
        if (count := int(options.baseline)) < BASELINES.min_count:
            raise InputError(f"baseline={count} is too few. Give at least {BASELINES.min_count}, or auto.")
    else:
        last_date = _parse_date_setting(
            "baseline", options.baseline, timeline, options, alternative="a number or a directory"
        )
        baseline_stop = _find_first_row(
            last_date + timedelta(seconds=1 if has_clock(options.baseline) else 86400), timeline, machine
        )
    if not count and baseline_stop < BASELINES.min_count <= len(timeline.order):
        raise InputError(
            f"baseline={options.baseline} holds {baseline_stop} recordings. At least {BASELINES.min_count} are needed."
        )
    is_automatic = options.baseline == "auto"
    first, *others = (slice(start, stop) for start, stop in pairwise(starts))
    return [
        ServiceInterval(first, count or BASELINES.min_count, baseline_stop, is_automatic),
        *(ServiceInterval(rows, count or BASELINES.default_count, 0, is_automatic or not count) for rows in others),
    ]


def _find_repair_row(text: str, machine: MachineFiles, timeline: Timeline, options: MonitorOptions) -> int:
    for row, index in enumerate(timeline.order):
        if text in (machine.files[index], machine.labels[index], os.path.basename(machine.files[index])):  # noqa: PTH119
            return row
    date = _parse_date_setting("repaired", text, timeline, options, alternative="the name of a recording")
    return _find_first_row(date, timeline, machine)


def _parse_date_setting(
    setting: str, text: str, timeline: Timeline, options: MonitorOptions, *, alternative: str
) -> datetime:
    (date,) = parse_dates([text], None if options.date_order == "none" else options.date_order)
    if not date:
        raise InputError(f"{setting}={text} is not a date like 2025-04-03, nor {alternative}.")
    if not timeline.is_dated:
        raise InputError(f"{setting}={text} is a date, but the recordings have none. Give {alternative}.")
    return date


def _find_first_row(date: datetime, timeline: Timeline, machine: MachineFiles) -> int:
    rows = range(machine.reference_count, len(timeline.times))
    return next((row for row in rows if (time := timeline.times[row]) and time >= date), rows.stop)


def _is_marked_repaired(row: Mapping[str, Any]) -> bool:
    cell = str(row.get("repaired", "no")).lower()
    if cell not in ("yes", "y", "true", "1", "x", "no", "n", "false", "0"):
        raise InputError(f"{row['file']} has {cell!r} under `repaired`. Write yes for the first recording after one.")
    return cell in ("yes", "y", "true", "1", "x")


def _is_number(text: str) -> bool:
    return text.lstrip("-").replace(".", "", 1).isdecimal()
