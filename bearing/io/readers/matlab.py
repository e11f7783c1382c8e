"""MATLAB files: v4 to v7 through SciPy, and v7.3, which is HDF5, through pymatreader."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat

from bearing.io.columns import Table
from bearing.io.readers.arrays import convert_to_tables
from bearing.utils.errors import InputError

OBJECT_MARKER = 0xDD000000


def read_tables(path: Path) -> list[Table]:
    """Read every numeric array, including those in structs and cell arrays."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        is_hdf5 = file.peek(10).startswith(b"MATLAB 7.3")
        variables = _read_hdf5(path) if is_hdf5 else loadmat(file, simplify_cells=True)
    objects: list[Any] = []
    variables = {name: value for name, value in variables.items() if name[0] not in "_#"}
    try:
        return convert_to_tables(_remove_objects(variables, objects, sort_keys=is_hdf5), {})
    except InputError:
        if not objects:
            raise
    raise InputError(
        "it holds only MATLAB objects, such as tables or timetables, which only MATLAB can read. "
        "Save the signal as a plain array, or export it with writetable."
    )


def _read_hdf5(path: Path) -> dict[str, Any]:
    import h5py
    from pymatreader import read_mat

    from bearing.io.readers.hdf5 import require_self_contained

    with h5py.File(path) as file:
        require_self_contained(file)
    return read_mat(path, ignore_fields=["#subsystem#"])


def _remove_objects(value: Any, objects: list[Any], sort_keys: bool) -> Any:
    """Move the stubs of MATLAB objects, whose data is in an undocumented format, from `value` to `objects`."""
    if isinstance(value, dict):
        # pymatreader's key order varies between runs, which would change the channel indices.
        return {key: _remove_objects(value[key], objects, sort_keys) for key in (sorted(value) if sort_keys else value)}
    if isinstance(value, list):
        return [_remove_objects(item, objects, sort_keys) for item in value]
    has_marker = isinstance(value, np.ndarray) and value.dtype == np.uint32 and OBJECT_MARKER in value.flat[:1]
    if has_marker or value is None or type(value).__name__ == "MatlabOpaque":
        objects.append(value)
        return {}
    return value
