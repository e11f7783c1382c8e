"""National Instruments' TDMS files."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from nptdms import TdmsFile
from nptdms.reader import TdmsReader
from nptdms.scaling import get_scaling

from bearing.io.columns import Column, Metadata, Table
from bearing.io.errors import make_truncation_error
from bearing.io.metadata import parse_rates
from bearing.io.segments import has_pause
from bearing.utils.errors import InputError

Properties = dict[str, Any]


class _PropertyHistory(TdmsReader):
    """Records the properties that each segment sets, by object path and sample index. npTDMS keeps only the last."""

    def __init__(self, path: Path) -> None:
        self.updates: dict[str, dict[int, Properties]] = defaultdict(lambda: defaultdict(dict))
        with path.open("rb") as file:
            super().__init__(file)
            self.read_metadata()

    def _read_segment_metadata(self, *arguments: Any) -> Any:
        segment, properties = super()._read_segment_metadata(*arguments)
        for path, pairs in (properties or {}).items():
            index = self.object_metadata[path].num_values if path in self.object_metadata else 0
            self.updates[path][index] |= {k: v.as_datetime64() if hasattr(v, "as_datetime64") else v for k, v in pairs}
        return segment, properties


def read_tables(path: Path) -> list[Table]:
    """Read a table for every group and channel length, and for every separate acquisition that was appended."""
    file, history = TdmsFile.read(path), _PropertyHistory(path)
    if file.file_status.incomplete_final_segment:
        raise make_truncation_error("its last segment is incomplete")
    tables = []
    for group in file.groups():
        columns = defaultdict(list)
        for channel in (channel for channel in group.channels() if len(channel) > 1 and channel.dtype.kind in "iufM"):
            updates = history.updates[channel.path]
            error = _find_scaling_error(updates, channel.properties, group.properties, file.properties)
            for suffix, column in _split_channel(channel, updates, error):
                columns[group.name + suffix, len(column.values)].append(column)
        metadata = _convert_properties(group.properties)
        metadata = [*metadata, *([] if parse_rates(metadata) else _convert_properties(file.properties))]
        tables += [Table(columns[key], metadata, key[0], is_standard=True) for key in columns]
    if not tables:
        raise InputError("it holds no waveform, and may be truncated. Copy or export it again.")
    return tables


def _find_scaling_error(updates: dict[int, Properties], *levels: Properties) -> str:
    """Return why the scaled values would be wrong, if they would. `levels` are the channel, the group and the file."""
    scales = [pair for properties in updates.values() for pair in properties.items() if pair[0].startswith("NI_Scale[")]
    if len(set(scales)) > len(dict(scales)):
        return "has segments with different scales. Export them separately."
    unscaled = (properties for properties in levels if properties.get("NI_Scaling_Status") != "scaled")
    types = [value for properties in unscaled for key, value in properties.items() if key.endswith("]_Scale_Type")]
    is_ignored = types and get_scaling(*levels) is None
    return f"has raw values with the unsupported scale {types[-1]}. Export the scaled values." if is_ignored else ""


def _split_channel(channel: Any, updates: dict[int, Properties], error: str) -> Iterator[tuple[str, Column]]:
    """Split a channel where its rate or unit changes or its start time jumps. Yield a name suffix and each column."""
    if (values := channel[:]).dtype.kind == "M":
        seconds = (values - values[0]) / np.timedelta64(1, "s")
        yield "", Column(channel.name, seconds, metadata=[("date", values[0])], is_timestamp=True)
        return
    # Properties that were written after the last sample are corrections, and apply throughout.
    start, state = 0, channel.properties | updates.get(0, {}) | updates.get(len(values), {})
    segments = {start: state}
    for index in sorted(updates.keys() - {0, len(values)}):
        previous_time, state, first = state.get("wf_start_time"), state | updates[index], segments[start]
        is_separate = any(state.get(key) != first.get(key) for key in ("wf_increment", "unit_string"))
        if (increment := state.get("wf_increment")) and isinstance(previous_time, np.datetime64):
            elapsed = (state["wf_start_time"] - first["wf_start_time"]) / np.timedelta64(1, "s")
            is_new_time = state["wf_start_time"] != previous_time
            is_separate |= is_new_time and has_pause(elapsed, (index - start) * increment, 1 / increment)
        if is_separate:
            start, segments[index] = index, state
    for number, (start, stop) in enumerate(pairwise([*segments, len(values)]), 1):
        metadata, unit = _convert_properties(segments[start]), str(segments[start].get("unit_string", ""))
        suffix = f"/segment {number}" + "".join(f" at {rate.hertz:g} Hz" for rate in parse_rates(metadata)[:1])
        yield suffix if len(segments) > 1 else "", Column(channel.name, values[start:stop], unit, metadata, error=error)


def _convert_properties(properties: Properties) -> Metadata:
    """Convert the properties of a file, group or channel. ``wf_increment`` replaces any other sample rate."""
    fields = [field for field in properties.items() if field[0] != "wf_increment"]
    increment = "wf_increment", f"{properties.get('wf_increment')} {properties.get('wf_xunit_string', '')}"
    return [increment, *(field for field in fields if not parse_rates([field]))] if parse_rates([increment]) else fields
