"""Separate the recordings that share a table's columns: interleaved sensors, classes and segments."""

import re
from dataclasses import replace

import numpy as np

from bearing.io.columns import PROBE_LENGTH, Column, Metadata, SegmentBoundary, Table, normalize_name
from bearing.io.errors import OptionError
from bearing.io.metadata import QUANTITY, parse_rates, parse_start_time
from bearing.io.roles import infer_roles
from bearing.io.tabular.cells import CellType, classify_cell
from bearing.io.tabular.layout import ANNOTATION_NAME
from bearing.io.time_column import MAX_LATENCY_SAMPLES

SENSOR_NAME = re.compile(r"(sensor|channel|ch|axis|node|device|tag|location)( ?(id|no|nr|number|name|index))?|id")
CLASS_NAME = re.compile(r"(label|class|fault|condition|target|state|run|segment|record)( ?(id|no|nr|number|type))?")
MIN_GROUP_LENGTH = 16
MAX_STRIDE = 8
SEGMENT_ADVICE = "Read one segment with {skip_rows} or {skip_footer}."


def deinterleave_column(table: Table) -> Table:
    """Split a single column in which samples alternate with their times or indices into separate columns."""
    values = table.columns[0].values if len(table.columns) == 1 else np.empty(0)
    for stride in range(2, min(MAX_STRIDE, len(values) // MIN_GROUP_LENGTH) + 1):
        steps = [np.diff(values[offset:PROBE_LENGTH:stride].astype(np.float64)) for offset in range(stride)]
        if 0 < sum(bool(np.all(phase_steps > 0)) for phase_steps in steps) < stride:
            columns = [replace(table.columns[0], name="", values=values[offset::stride]) for offset in range(stride)]
            return replace(table, columns=columns, notes=(*table.notes, f"Read {stride} interleaved columns."))
    return table


def split_by_label(table: Table) -> list[Table]:
    """Split a table by a column of sensor or class labels, if they show that the rows are not one recording."""
    for index, column in enumerate(table.columns):
        name = normalize_name(column.name)
        is_sensor = bool(SENSOR_NAME.fullmatch(name))
        if not (column.labels or is_sensor or CLASS_NAME.fullmatch(name)) or (name and ANNOTATION_NAME.fullmatch(name)):
            continue
        values = column.values
        changes = np.flatnonzero(values[1:] != values[:-1])
        codes = np.unique(np.concatenate([values[:1], values[changes[:PROBE_LENGTH] + 1]]))
        if not 1 < len(codes) <= len(values) / MIN_GROUP_LENGTH or np.any(codes % 1):
            continue
        labels = [column.labels[int(code)] if column.labels else f"{name} {code:g}" for code in codes]
        is_interleaved = len(changes) > len(values) / 2 and np.mean(values[len(codes) :] == values[: -len(codes)]) > 0.9
        is_contiguous = len(changes) <= len(values) / MIN_GROUP_LENGTH
        is_categorical = column.labels or is_interleaved or is_contiguous
        if "" in labels or classify_cell(labels[0]) is CellType.TIME or not is_categorical:
            continue
        time_column = infer_roles(table).get_time_column(index)
        is_continuous = time_column and not np.any(time_column.values[changes + 1] < time_column.values[changes])
        # A misspelt label in a few rows is not a second signal.
        group_count = sum(np.count_nonzero(values == code) >= MIN_GROUP_LENGTH for code in codes)
        if group_count > 1 and (is_sensor or is_interleaved or (is_contiguous and not is_continuous)):
            return [_select_rows(table, index, values == code, labels[i]) for i, code in enumerate(codes)]
        note = f"Read the rows as one recording, although column {column.name or index!r} changes among them."
        table = replace(table, notes=(*table.notes, note))
    return [table]


def _select_rows(table: Table, label_index: int, mask: np.ndarray, label: str) -> Table:
    columns = [replace(c, values=c.values[mask]) if len(c.values) == len(mask) else c for c in table.columns]
    columns[label_index] = Column(columns[label_index].name, np.empty(0), labels=(label,))
    return replace(table, columns=columns, name=f"{table.name}/{label}".lstrip("/"), boundaries=())


def check_segment_continuity(table: Table, sample_rate: float, counter: Column | None, has_time_column: bool) -> None:
    """Raise `OptionError` unless a time column, a counter or standard metadata shows that segments are consecutive."""
    previous_metadata, previous_index = table.metadata, 0
    for boundary in table.boundaries:
        index = boundary.sample_index
        is_counted = counter and counter.values[index] > counter.values[index - 1]
        if not (has_time_column or table.is_standard or is_counted):
            template = "row {:,} ({!r}) interrupts the data, and may start another recording or be a comment. "
            advice = " If the samples continue across it, give the number of header rows with {header}."
            raise OptionError(template + SEGMENT_ADVICE + advice, boundary.row_number, boundary.text)
        duration = (index - previous_index) / sample_rate
        previous_start, start = parse_start_time(previous_metadata), parse_start_time(boundary.metadata)
        elapsed = (start - previous_start).total_seconds() if previous_start and start else 0
        # LVM's X0 is the start of a segment on the time axis.
        offset = _parse_field(boundary.metadata, "X0") - _parse_field(previous_metadata, "X0")
        elapsed = max(elapsed, offset, key=abs)
        has_new_rate = any(not rate.is_close_to(sample_rate) for rate in parse_rates(boundary.metadata)[:1])
        if has_new_rate or has_pause(elapsed, duration, sample_rate):
            cause = "has another sample rate" if has_new_rate else f"is {elapsed - duration:.3g} s from the one before"
            template = "the segment at row {:,} {}, so they are not one recording. "
            raise OptionError(template + SEGMENT_ADVICE, boundary.row_number, cause)
        previous_metadata, previous_index = boundary.metadata, index


def has_pause(elapsed: float, duration: float, sample_rate: float) -> bool:
    """Test whether the seconds between two segments' starts differ from the first one's `duration`. 0 is unknown."""
    return bool(elapsed) and abs(elapsed - duration) > 0.05 * duration + MAX_LATENCY_SAMPLES / sample_rate


def check_declared_length(table: Table, column: Column) -> None:
    """Raise `OptionError` if the last segment of an LVM file has fewer rows than its ``Samples`` field declares."""
    last = table.boundaries[-1] if table.boundaries else SegmentBoundary(0, 0, "", table.metadata)
    count, declared_count = len(column.values) - last.sample_index, _parse_field(last.metadata, "Samples")
    if count < declared_count:
        template = "it is truncated: {:,} of {:,.0f} samples are present. Export it again, or read those with "
        raise OptionError(template + "{skip_footer}0.", count, declared_count)


def _parse_field(metadata: Metadata, name: str) -> float:
    """Parse the number in an LVM field, or return 0."""
    matches = (QUANTITY.match(str(value).removeprefix("0\t")) for key, value in metadata if key == name)
    return next((float(match["number"].replace(",", ".")) for match in matches if match), 0.0)
