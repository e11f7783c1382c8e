"""Convert a file's tables to channels, each with its sample rate, unit and start time."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from bearing.config.reading import ReadOptions
from bearing.io.channels import OTHER_QUANTITY_NAME, Candidate, find_columns
from bearing.io.columns import Column, Table, normalize_name
from bearing.io.formats import TEXT, WORKBOOK, FileFormat
from bearing.io.metadata import DeclaredRate, find_unit, get_start_text, parse_rates, parse_start_time, resolve_rate
from bearing.io.roles import COUNTER, MONOTONIC, SAMPLE_RATE, TIME, WAVEFORM, ColumnRoles, infer_roles
from bearing.io.segments import check_declared_length, check_segment_continuity, deinterleave_column, split_by_label
from bearing.io.stream import MAX_GAP_LENGTH, PulseTimes, RecordingStream, create_stream
from bearing.io.tabular.reader import parse_sheets
from bearing.io.time_column import Timing, convert_to_seconds, find_counter_gaps, infer_timing
from bearing.utils.errors import InputError


def extract_columns(
    path: Path, file_format: FileFormat, options: ReadOptions, tachometer: str | int | None
) -> list[Candidate]:
    """Load a file of any format but audio, and list its columns.

    Parameters
    ----------
    path : Path
        The file.
    file_format : FileFormat
        Its format.
    options : ReadOptions
        The user's overrides.
    tachometer : str, int or None
        A column that must not be used as a time column, although pulse times increase as one does.

    Returns
    -------
    list of Candidate
    """
    if file_format in (TEXT, WORKBOOK):
        tables = parse_sheets(file_format.reader.open_sheets(path, file_format, options), options)
    else:
        tables = file_format.reader.read_tables(path)
    with np.errstate(invalid="ignore", over="ignore"):  # Infinite cells are valid input, and count as missing.
        tables = [group for table in tables for group in split_by_label(deinterleave_column(table))]
        roles = {table: infer_roles(table, trust_names=options.time_column is None) for table in tables}
    has_groups = len({table.name for table in tables}) > 1
    locations = [(table, index) for table in tables for index in range(len(table.columns))]
    names = [f"{t.name}/{t.columns[i].name or i}" if has_groups else t.columns[i].name for t, i in locations]
    columns = [Candidate(index, name) for index, name in enumerate(names)]

    def locate_columns(selector: str | int | None, option: str) -> list[tuple[Table, int]]:
        return [] if selector is None else [locations[match.index] for match in find_columns(columns, selector, option)]

    if options.time_column == "none":
        roles = {table: ColumnRoles(roles[table].roles, {}) for table in tables}
    else:
        for table, index in locate_columns(options.time_column, "{time_column}"):
            roles[table] = ColumnRoles(roles[table].roles | {index: TIME}, {index: table.columns[index]})
    for table, index in locate_columns(tachometer, "tachometer="):
        roles[table].time_columns.pop(index, None)

    opener = _ChannelOpener(roles, [*map(normalize_name, names)], options)
    return [
        replace(
            column,
            role=roles[table].roles.get(index, WAVEFORM),
            unit=find_unit(table.columns[index], () if index in roles[table].roles else table.metadata),
            length=len(table.columns[index].values),
            notes=table.notes,
            open_stream=partial(opener.open_stream, table, index, column.title),
            read_pulse_times=partial(opener.read_pulse_times, table, index, column.title),
        )
        for column, (table, index) in zip(columns, locations, strict=True)
    ]


@dataclass(frozen=True)
class _ChannelOpener:
    """Opens the columns of one file. Channels that share a time column share its entry in `timings`."""

    roles: dict[Table, ColumnRoles]
    column_names: list[str]
    options: ReadOptions
    timings: dict[tuple[Column, int], Timing] = field(default_factory=dict)

    @np.errstate(invalid="ignore", over="ignore")
    def open_stream(self, table: Table, index: int, title: str) -> RecordingStream:
        column = table.columns[index]
        if column.error:
            raise InputError(f"channel {title!r} {column.error}")
        samples, trim_notes = _trim_trailing_blanks(column.values)
        rates = self._list_declared_rates(table, column, normalize_name(title))
        rates_hz = [*filter(None, [self.options.sample_rate]), *(rate.hertz for rate in rates if not rate.ambiguity)]
        counter, dropped_indices = self._find_counter(table, len(samples))
        # An unnamed counter is a row number that was added on export, which does not prove that no row was lost.
        timing = self._infer_timing(table, index, len(samples), rates_hz, has_counter=bool(counter and counter.name))
        rates += filter(None, [timing.rate])
        rate, rate_notes = resolve_rate(rates, self.options.sample_rate, has_time_column=bool(timing.rate))
        check_segment_continuity(table, rate.hertz, counter, has_time_column=bool(timing.rate))
        if table.is_standard and self.options.skip_footer is None:
            check_declared_length(table, column)
        if dropped_indices := max(dropped_indices, timing.dropped_indices, key=len):
            samples = np.insert(samples.astype(np.float64, copy=False), dropped_indices, np.nan)
        invalid = column.invalid_cell
        cell_notes = [f"Cells that are not numbers, such as {invalid!r}, count as missing."] if invalid else []
        try:
            stream = create_stream(samples, rate.hertz)
        except InputError as error:
            raise InputError(" ".join([str(error), *cell_notes])) if cell_notes else error from None
        start_fields = column.metadata if parse_start_time(column.metadata) else [*table.metadata, *column.metadata]
        return replace(
            stream,
            channel=title,
            notes=(*stream.notes, *cell_notes, *column.notes, *trim_notes, *timing.notes, *rate_notes, *table.notes),
            unit=find_unit(column, table.metadata),
            time=timing.start or parse_start_time(column.metadata) or parse_start_time(table.metadata),
            time_text="" if timing.start else get_start_text(start_fields),
            rate_source=rate.source,
        )

    def read_pulse_times(self, table: Table, index: int, title: str) -> PulseTimes:
        column, time_column = table.columns[index], self.roles[table].get_time_column(index)
        seconds = convert_to_seconds(column)[np.isfinite(column.values)]
        if column.labels or len(seconds) < 2 or np.any(np.diff(seconds) <= 0):
            raise InputError(f"the tachometer {title!r} is neither a signal nor a list of rising pulse times.")
        origin = convert_to_seconds(time_column)[0] if time_column else 0
        return PulseTimes(seconds.astype(np.float64) - (origin if origin <= seconds[0] else 0), title)

    def _list_declared_rates(self, table: Table, column: Column, name: str) -> list[DeclaredRate]:
        """List the column's rates, else the table's rates that name it, else those that name no other channel."""
        if column_rates := parse_rates(column.metadata, is_authoritative=table.is_standard):
            return column_rates
        rate_columns = [table.columns[index] for index, role in self.roles[table].roles.items() if role == SAMPLE_RATE]
        constants = [(rate_column.name, rate_column.values[0]) for rate_column in rate_columns]
        rates = parse_rates([*table.metadata, *constants], is_authoritative=table.is_standard)

        def names_channel(rate: DeclaredRate, name: str) -> bool:
            return bool(rate.qualifier and re.search(rf"\b{re.escape(rate.qualifier)}", name))

        return [rate for rate in rates if names_channel(rate, name)] or [
            rate
            for rate in rates
            if not (rate.requires_channel or OTHER_QUANTITY_NAME.search(rate.qualifier))
            if not any(names_channel(rate, other_name) for other_name in self.column_names)
        ]

    def _find_counter(self, table: Table, length: int) -> tuple[Column | None, Sequence[int]]:
        """Return the counter that shows the most dropped rows, if the table has any, and the indices of those rows."""
        columns = [table.columns[index] for index, role in self.roles[table].roles.items() if role == COUNTER]
        gaps = ((c, find_counter_gaps(c, length)) for c in columns if self.options.time_column != "none")
        counters = [(column, indices) for column, indices in gaps if indices is not None]
        return max(counters, key=lambda pair: (len(pair[1]), pair[0].name), default=(None, []))

    def _infer_timing(self, table: Table, index: int, length: int, rates: list[float], has_counter: bool) -> Timing:
        if column := self.roles[table].get_time_column(index):
            if (column, length) not in self.timings:
                times = replace(column, values=column.values[:length])
                self.timings[column, length] = infer_timing(times, rates, has_counter=has_counter)
            return self.timings[column, length]
        if rates or self.options.time_column == "none":
            return Timing()
        # As a last resort, the time column may be in another group or have an unrecognized name.
        fallbacks = [
            group.columns[i]
            for group, roles in self.roles.items()
            for i, role in roles.roles.items()
            if role in (TIME, MONOTONIC) and len(group.columns[i].values) == length
            if (group is table and i == 0) or len(roles.roles) == len(group.columns)
        ]
        with suppress(InputError):
            return infer_timing(fallbacks[0], []) if len(fallbacks) == 1 else Timing()
        return Timing()


def _trim_trailing_blanks(values: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Remove the padding of a column that is shorter than the others, which is not a gap. Also return a note."""
    if not np.isnan(values[-MAX_GAP_LENGTH - 1 :]).all() or not (blank_count := int(np.isnan(values[::-1]).argmin())):
        return values, ()
    return values[:-blank_count], (f"Skipped {blank_count:,} rows at the end, where this channel has no values.",)
