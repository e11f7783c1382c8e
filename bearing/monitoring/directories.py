"""Distinguish the subdirectories that hold a machine from those that hold a period of time."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise

from bearing.monitoring.timestamps import DATE_ORDERS, MONTH, parse_dates
from bearing.utils.errors import InputError

_CALENDAR_WORD = rf"{MONTH}|year|month|week|day|hour|date|quarter|woche|[ck]w|wk|[qw](?=\d)|(?<=\d)[tz]"
_CALENDAR_NAME = re.compile(rf"(?:[\W\d_]|{_CALENDAR_WORD})+", re.IGNORECASE)
_DATE_NUMBER = re.compile(r"(19|20)\d\d(\d\d){0,5}|\d\d(\D\d\d){2}|\d\d(\d\d|\D\d\d?)?\D?20\d\d|(19|20)\d\d\D.*")
_CALENDAR_FIELDS = ("%m", "%d", "%H", "%j", "%V", "%U", "%W", "%H%M", "%H%M%S", "%m%d", "%y%m", "%y%m%d")


def find_machine_names(labels: Sequence[str]) -> list[str]:
    """Name the machine of each file: its directories, except those that hold a period.

    Parameters
    ----------
    labels : sequence of str
        File paths relative to the directory that the user named, in natural order.

    Returns
    -------
    list of str
        For each file, a path with forward slashes. It is empty for the named directory's own machine.

    Examples
    --------
    >>> find_machine_names(["KW09/101/a.wav", "KW09/102/a.wav", "KW10/101/a.wav"])
    ['101', '102', '101']
    """
    directories = [label.rpartition(os.sep)[0] for label in labels]
    # For each parent and name pattern, the files below each subdirectory.
    siblings: dict[tuple[tuple[str, ...], str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    files: dict[str, list[str]] = defaultdict(list)
    for directory, label in zip(directories, labels, strict=True):
        files[directory].append(label)
    paths = {directory: tuple(directory.split(os.sep)) for directory in files if directory}  # noqa: PTH206
    for directory, path in paths.items():
        for depth, name in enumerate(path):
            siblings[path[:depth], re.sub(r"\d+", "0", name)][name] += files[directory]

    periods: set[tuple[str, ...]] = set()
    for (parent, _), group in siblings.items():  # A parent precedes its subdirectories.
        periods.update((*parent, name) for name in _select_periods(group, is_within_period=parent in periods))
    names = {
        directory: "/".join(name for depth, name in enumerate(path, 1) if path[:depth] not in periods)
        for directory, path in paths.items()
    }
    return [names.get(directory, "") for directory in directories]


def _select_periods(files: Mapping[str, Sequence[str]], *, is_within_period: bool) -> list[str]:
    """Select among sibling directories whose names differ only in their numbers. The files' dates outrank names."""
    dates = _sample_dates(files)
    spans = sorted((sample[0], sample[-1]) for sample in dates.values())
    overlap_count = sum(later[0] <= earlier[1] for earlier, later in pairwise(spans))
    if 2 * overlap_count >= len(spans) > 1:
        return []
    if len(dates) > 1 and _match_calendar(dates):
        return list(files)

    def is_period(name: str) -> bool:
        if re.search(r"[^\W\d_]", name):
            return bool(_CALENDAR_NAME.fullmatch(name))
        is_counter = len(name) <= 2 or name.startswith("0")
        return bool(_DATE_NUMBER.fullmatch(name)) or (is_counter and (is_within_period or bool(dates)))

    return list(filter(is_period, files))


def _sample_dates(files: Mapping[str, Sequence[str]]) -> dict[str, list[datetime]]:
    """Sample each directory's dates at the quartiles, which are robust to a few wrong dates."""
    samples = [(name, labels[len(labels) * quarter // 4]) for name, labels in files.items() for quarter in (1, 2, 3)]
    dates: dict[str, list[datetime]] = defaultdict(list)
    for order in (None, DATE_ORDERS[1]):  # Any one order of an ambiguous date shows whether two directories share it.
        with suppress(InputError):
            for (name, _), date in zip(samples, parse_dates([label for _, label in samples], order), strict=True):
                dates[name] += [date] if date else []
            break
    return {name: sorted(sample) for name, sample in dates.items() if sample}


def _match_calendar(dates: Mapping[str, Sequence[datetime]]) -> bool:
    """Whether each name holds the same field of its files' date, such as the week number, in any language."""
    return any(
        all(int(sample[-1].strftime(field)) in map(int, re.findall(r"\d+", name)) for name, sample in dates.items())
        for field in _CALENDAR_FIELDS
    )
