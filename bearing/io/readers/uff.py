"""Universal File Format: the time responses among the datasets 58 and 58b."""

from pathlib import Path
from typing import Any

import numpy as np
import pyuff

from bearing.io.columns import Column, Table
from bearing.io.errors import make_truncation_error
from bearing.utils.errors import InputError

FUNCTION_DATASET = 58
WAVEFORM_FUNCTION_TYPES = (0, 1)  # General, time response.
WAVEFORM_ABSCISSA_TYPES = (0, 1, 17)  # Unknown, general, time.


def read_tables(path: Path) -> list[Table]:
    """Read a table for every time response."""
    # pyuff silently ignores a dataset that lacks its closing delimiter.
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - 1024))
        if not stream.read().rstrip(b" \r\n\0\x1a").endswith(b"    -1"):
            raise make_truncation_error("its last dataset has no end")
    file = pyuff.UFF(str(path))
    functions = [file.read_datasets(int(i)) for i in np.flatnonzero(file.get_dataset_types() == FUNCTION_DATASET)]
    if not functions:
        raise InputError("it has no complete dataset 58, so it is truncated or holds no signal. Export it again.")
    if not (tables := [_convert_function(function) for function in functions if _is_waveform(function)]):
        raise InputError("it holds spectra or other functions, but no time response. Export the waveform.")
    return tables


def _is_waveform(function: dict[str, Any]) -> bool:
    has_time_axis = function["abscissa_spec_data_type"] in WAVEFORM_ABSCISSA_TYPES
    return has_time_axis and function["func_type"] in WAVEFORM_FUNCTION_TYPES and not np.iscomplexobj(function["data"])


def _convert_function(function: dict[str, Any]) -> Table:
    def get_text(field: str) -> str:
        return function[field].strip().removesuffix("NONE")

    # Some writers append the unit to the title, after a colon.
    name = get_text("id1").split(" : ")[0].strip() or get_text("ordinate_axis_lab") or get_text("rsp_ent_name")
    values, count = function["data"], function["num_pts"]
    if len(values) < count:
        raise make_truncation_error(f"{len(values):,} of {count:,} samples are present")
    if np.any(values[count:]):  # Some writers pad the last line with zeros.
        raise InputError(f"it declares {count:,} samples, but has {len(values):,}. Export it again.")
    signal = Column(name, values[:count], get_text("ordinate_axis_units_lab"))
    unit = get_text("abscissa_axis_units_lab") or "s"
    metadata = [("date", get_text("id3")), ("abscissa unit", f"{get_text('abscissa_axis_lab')} {unit}")]
    if function["abscissa_spacing"]:
        return Table([signal], [*metadata, ("time step", f"{function['abscissa_inc']} {unit}")], is_standard=True)
    return Table([signal, Column("time", function["x"][:count], unit)], metadata)
