"""Assign recordings, or spans of them, to the training, validation and test splits before windowing."""

import dataclasses
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from bearing.config.fields import make_unknown_name_error
from bearing.config.schema import SplitConfig
from bearing.data.signals import Signal
from bearing.datasets.entries import format_value, require_columns
from bearing.utils.errors import InputError

SPLIT_NAMES = ("train", "validation", "test")
BEARING_COLUMNS = ("bearing_id", "bearing", "machine_id", "machine")
RECORDING_COLUMN = "recording"
"""The column in which each recording is a separate group. Channels of one recording have the same value."""
MAX_LISTED_GROUPS = 8
_SPLIT_ALIASES = {name: name for name in SPLIT_NAMES} | {
    "training": "train",
    "val": "validation",
    "valid": "validation",
}


@dataclass(frozen=True)
class Span:
    """The samples ``signal.samples[start:stop]``."""

    signal: Signal
    start: int
    stop: int

    @classmethod
    def from_signal(cls, signal: Signal) -> "Span":
        return cls(signal, 0, signal.length)

    @property
    def length(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Split:
    """The spans of the training, validation and test splits.

    Attributes
    ----------
    kind : str
        The strategy. With ``"random"``, every split spans every recording, and windows are assigned later.
    spans : dict
        The spans of each split, by its name.
    tested_on : str
        A description of the test data, for reports.
    column : str or None
        The manifest column that defines the groups.
    bearings_held_out : bool
        Whether no tested bearing occurs in the training or validation data.
    notes : tuple of str
    """

    kind: str
    spans: dict[str, list[Span]]
    tested_on: str
    column: str | None = None
    bearings_held_out: bool = False
    notes: tuple[str, ...] = ()

    @property
    def leaky(self) -> bool:
        return self.kind == "random"


def split_signals(signals: Sequence[Signal], settings: SplitConfig, seed: int) -> Split:
    """Split signals by the strategy ``settings.name``.

    Parameters
    ----------
    signals : sequence of Signal
    settings : SplitConfig
    seed : int
        Seeds the assignment of groups, unless ``settings.seed`` is set.

    Returns
    -------
    Split
    """
    if settings.column not in (None, RECORDING_COLUMN):
        require_columns(signals, [str(settings.column)])
    if settings.name == "auto":
        return _split_automatically(signals, settings, seed)
    if settings.name == "random":
        spans = {split_name: [Span.from_signal(signal) for signal in signals] for split_name in SPLIT_NAMES}
        return Split("random", spans, "random windows, which overlap the training windows (a leaky split)")
    if settings.name == "time":
        return _split_by_time(signals, settings)
    column = settings.column or RECORDING_COLUMN
    if settings.name == "column":
        return _split_by_group(signals, settings, column, _read_assignment(signals, column))
    return _split_by_group(signals, settings, column, _sample_assignment(signals, settings, column, seed))


def get_group(signal: Signal, column: str) -> str:
    """Return the signal's value in a manifest column as text, or raise `InputError` if it has none."""
    group = format_value(signal.columns.get(column, signal.name if column == RECORDING_COLUMN else None))
    if not group:
        raise InputError(f"{signal.name} has no value in the column {column!r}, which the split needs.")
    return group


def _split_automatically(signals: Sequence[Signal], settings: SplitConfig, seed: int) -> Split:
    """Hold out whole bearings or machines if the data allows it, else whole recordings, else spans of time."""
    notes = []
    resolved = dataclasses.replace(settings, name="time", column=None)
    bearing_columns = [column for column in BEARING_COLUMNS if any(column in signal.columns for signal in signals)]
    for column in [settings.column] if settings.column else [*bearing_columns, RECORDING_COLUMN]:
        min_group_count = min(len(groups) for groups in _collect_groups_by_class(signals, column).values())
        if min_group_count >= (3 if column == RECORDING_COLUMN else 2):
            resolved = dataclasses.replace(settings, name="group", column=column)
            break
        if column != RECORDING_COLUMN:
            notes.append(f"No {column} could be held out, because some class has only one.")
    split = split_signals(signals, resolved, seed)
    return dataclasses.replace(split, notes=(*notes, *split.notes))


def _split_by_time(signals: Sequence[Signal], settings: SplitConfig) -> Split:
    train_groups = _parse_groups(signals, settings.column or RECORDING_COLUMN, settings.train_groups)
    spans: dict[str, list[Span]] = {split_name: [] for split_name in SPLIT_NAMES}
    for signal in signals:
        train_stop = round(signal.length * settings.train)
        test_start = round(signal.length * (settings.train + settings.validation))
        if not train_groups or get_group(signal, str(settings.column)) in train_groups:
            spans["train"].append(Span(signal, 0, train_stop))
            if settings.validation:
                spans["validation"].append(Span(signal, train_stop, test_start))
        spans["test"].append(Span(signal, test_start, signal.length))
    fraction = 1 - settings.train - settings.validation
    return Split("time", spans, f"the last {fraction:.0%} of each recording", settings.column)


def _split_by_group(signals: Sequence[Signal], settings: SplitConfig, column: str, assignment: dict[str, str]) -> Split:
    """Split by `assignment`, which maps groups to split names. Other groups are unused."""
    members = {
        split_name: [signal for signal in signals if assignment.get(get_group(signal, column)) == split_name]
        for split_name in SPLIT_NAMES
    }
    if not members["test"]:
        raise InputError(f"No {column} can be held out and leave every class some training data. Try split=time.")
    spans = {split_name: [Span.from_signal(signal) for signal in members[split_name]] for split_name in SPLIT_NAMES}
    if settings.validation and not spans["validation"]:
        fraction = settings.train / (settings.train + settings.validation)
        boundaries = [(signal, round(signal.length * fraction)) for signal in members["train"]]
        spans["train"] = [Span(signal, 0, boundary) for signal, boundary in boundaries]
        spans["validation"] = [Span(signal, boundary, signal.length) for signal, boundary in boundaries]

    groups = sorted(group for group, split_name in assignment.items() if split_name == "test")
    if column == RECORDING_COLUMN or settings.name == "column" or len(groups) > MAX_LISTED_GROUPS:
        recording_count = len({get_group(signal, RECORDING_COLUMN) for signal in members["test"]})
        tested_on = f"{recording_count} whole recordings that were held out"
        tested_on += "" if column == RECORDING_COLUMN else f" by {column}"
    else:
        tested_on = f"the recordings with {column} {', '.join(groups)}, which were held out"
    bearings_held_out = _are_bearings_disjoint(members["test"], members["train"] + members["validation"])
    return Split(settings.name, spans, tested_on, column, bearings_held_out)


def _are_bearings_disjoint(test_signals: list[Signal], fitted_signals: list[Signal]) -> bool:
    # `bearing_id` names each physical bearing, so it takes precedence over the other columns.
    has_bearing_id = any("bearing_id" in signal.columns for signal in test_signals + fitted_signals)
    for column in ["bearing_id"] if has_bearing_id else BEARING_COLUMNS:
        if all(column in signal.columns for signal in test_signals + fitted_signals):
            fitted_groups = {get_group(signal, column) for signal in fitted_signals}
            if not any(get_group(signal, column) in fitted_groups for signal in test_signals):
                return True
    return False


def _read_assignment(signals: Sequence[Signal], column: str) -> dict[str, str]:
    assignment = {}
    for group in {get_group(signal, column) for signal in signals}:
        if group.lower() not in _SPLIT_ALIASES:
            raise make_unknown_name_error(f"split (in the column {column!r}) called", group, SPLIT_NAMES)
        assignment[group] = _SPLIT_ALIASES[group.lower()]
    return assignment


def _sample_assignment(signals: Sequence[Signal], settings: SplitConfig, column: str, seed: int) -> dict[str, str]:
    """Assign the listed groups as requested, and the others at random so that each class retains training data."""
    requested = {
        split_name: _parse_groups(signals, column, getattr(settings, f"{split_name}_groups"))
        for split_name in SPLIT_NAMES
    }
    counts = Counter(group for groups in requested.values() for group in groups)
    if duplicates := [group for group, count in counts.items() if count > 1]:
        raise InputError(f"{column} {duplicates[0]} is listed for two splits.")
    assignment = {group: split_name for split_name, groups in requested.items() for group in groups}
    by_class = _collect_groups_by_class(signals, column)
    unassigned = sorted(set().union(*by_class.values()) - assignment.keys())
    if requested["train"]:
        return assignment if requested["test"] else assignment | dict.fromkeys(unassigned, "test")

    random.Random(seed if settings.seed is None else settings.seed).shuffle(unassigned)
    assignment |= dict.fromkeys(unassigned, "train")
    if not requested["test"]:
        assignment = _hold_out_groups(assignment, by_class, "test", 1 - settings.train - settings.validation)
    if not requested["validation"] and settings.validation:
        with_validation = _hold_out_groups(assignment, by_class, "validation", settings.validation)
        # Validation needs every class. Otherwise it uses the ends of the training recordings.
        if all(any(with_validation[group] == "validation" for group in groups) for groups in by_class.values()):
            return with_validation
    return assignment


def _hold_out_groups(
    assignment: dict[str, str], by_class: dict[str, set[str]], split_name: str, fraction: float
) -> dict[str, str]:
    """Move `fraction` of each class's groups from training to `split_name`, leaving at least one."""
    assignment = dict(assignment)
    missing_counts = {label: max(1, round(fraction * len(groups))) for label, groups in by_class.items()}
    train_counts = {label: sum(assignment[group] == "train" for group in groups) for label, groups in by_class.items()}
    for group in [group for group, assigned in assignment.items() if assigned == "train"]:
        labels = [label for label, groups in by_class.items() if group in groups]
        if any(missing_counts[label] > 0 for label in labels) and all(train_counts[label] > 1 for label in labels):
            assignment[group] = split_name
            for label in labels:
                missing_counts[label] -= 1
                train_counts[label] -= 1
    return assignment


def _collect_groups_by_class(signals: Sequence[Signal], column: str) -> dict[str, set[str]]:
    groups = defaultdict(set)
    for signal in signals:
        groups[signal.label].add(get_group(signal, column))
    return groups


def _parse_groups(signals: Sequence[Signal], column: str, values: list | None) -> set[str]:
    requested = {format_value(value) for value in values or ()}
    if requested:
        available = {get_group(signal, column) for signal in signals}
        if missing := requested - available:
            raise make_unknown_name_error(column, min(missing), available)
    return requested
