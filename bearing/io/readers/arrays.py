"""NumPy files, and the conversion of named arrays to tables, which the MAT and HDF5 readers share."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bearing.io import formats
from bearing.io.columns import Column, Metadata, Table
from bearing.io.errors import format_list
from bearing.io.metadata import parse_rates
from bearing.utils.errors import InputError

MIN_CHANNEL_LENGTH = 32
"""If a file has longer arrays, a shorter one is metadata, such as a date or a gain for each axis."""

MAX_CHANNEL_COUNT = 4096
PULSE_TIMES_NAME = re.compile("tach|pulse", re.IGNORECASE)


def read_tables(path: Path) -> list[Table]:
    """Read a .npy or .npz file."""
    formats.check_unpacked_size(path, formats.MAX_BINARY_BYTES)
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            variables = {"": content} if isinstance(content, np.ndarray) else dict(content)
    except ValueError:
        raise InputError(
            "it is damaged or truncated, or it is not a plain array: pickled objects are never loaded, because they "
            "can run code. Save arrays of numbers with numpy.save or numpy.savez."
        ) from None
    return convert_to_tables(variables, {})


def convert_to_tables(variables: Mapping[str, Any], attributes: Mapping[str, Metadata]) -> list[Table]:
    """Sort named arrays into channels and metadata.

    Parameters
    ----------
    variables : mapping
        Arrays, and nested mappings or lists of them. In a 2-D array, time is the longer axis.
    attributes : mapping
        The metadata of each array, by its dotted name.

    Returns
    -------
    list of Table
        One for each struct and length, since only arrays that share both can share a time axis.
    """
    leaves = list(_flatten_arrays("", variables))
    signals = {name: array for name, array in leaves if array.size > 1 and array.dtype.kind in "iuf" and array.ndim < 3}
    if not signals:
        others = [f"{name or 'an array'} of type {a.dtype} and shape {a.shape}" for name, a in leaves if a.size != 1]
        content = format_list(others, max_count=5) or "single values"
        raise InputError(f"it holds no signal, only {content}. Save it as a 1-D or 2-D array of real numbers.")
    min_length = min(MIN_CHANNEL_LENGTH, max(max(array.shape) for array in signals.values()))
    signals = {name: a for name, a in signals.items() if max(a.shape) >= min_length or PULSE_TIMES_NAME.search(name)}
    fields = {name: array for name, array in leaves if name not in signals and 0 < array.size < MIN_CHANNEL_LENGTH}
    skipped = [repr(name) for name, array in leaves if array.size >= MIN_CHANNEL_LENGTH and name not in signals]
    notes = (f"Skipped {format_list(skipped, max_count=5)}, which cannot be a signal.",) if skipped else ()

    groups: dict[tuple[str, int], list[Column]] = defaultdict(list)
    for name, array in signals.items():
        if array.ndim == 2 and min(array.shape) > MAX_CHANNEL_COUNT:
            raise InputError(f"{name or 'its array'} has shape {array.shape}. Save each recording separately.")
        channels = [array] if array.ndim == 1 else array if array.shape[0] < array.shape[1] else array.T
        struct = _get_parent(name)
        per_channel = [key for key in fields if fields[key].shape == (len(channels),) and _get_parent(key) == struct]
        for index, values in enumerate(channels):
            metadata = [*attributes.get(name, ()), *((key.split(".")[-1], fields[key][index]) for key in per_channel)]
            title = name and (name if array.ndim == 1 else f"{name}[{index}]")
            groups[struct, len(values)].append(Column(title, values, metadata=metadata))
    structs = {struct for struct, _ in groups}
    return [Table(group, _collect_metadata(key[0], fields, structs), notes=notes) for key, group in groups.items()]


def _get_parent(name: str) -> str:
    return name.rpartition(".")[0]


def _flatten_arrays(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the dotted name and the squeezed array of every leaf of `value`."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {field: value[field] for field in value.dtype.names}
    if isinstance(value, Mapping):
        for key, item in value.items():
            if not key.startswith(("__", "#")):
                yield from _flatten_arrays(f"{name}.{key}" if name else key, item)
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object):
        for index, item in enumerate(value if isinstance(value, list) else value.flat):
            # In an array of structs, a field may hold each channel's name.
            title = item.get("Name", item.get("name")) if isinstance(item, Mapping) else None
            yield from _flatten_arrays(
                f"{name}.{title}" if isinstance(title, str) and title else f"{name}[{index}]", item
            )
    else:
        array = np.squeeze(value)
        yield name, np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array


def _collect_metadata(struct: str, fields: Mapping[str, np.ndarray], signal_structs: set[str]) -> Metadata:
    """Collect the fields of `struct`, of its ancestors, and of their other descendants that have no signals.

    Only the nearest level that has sample rates contributes any.
    """
    metadata: list[tuple[str, Any]] = []
    remaining = dict(fields)
    while True:
        prefix = f"{struct}." if struct else ""
        children = [name for name in remaining if _get_parent(name) == struct]
        excluded = tuple(f"{other}." for other in signal_structs if other.startswith(prefix) and other != struct)
        descendants = [name for name in remaining if name.startswith(prefix) and not name.startswith(excluded)]
        for names in (children, descendants):
            arrays = {name.removeprefix(prefix): remaining.pop(name) for name in names if name in remaining}
            level = [(name, value) for name, array in arrays.items() for value in dict.fromkeys(array.ravel().tolist())]
            metadata += [field for field in level if not (parse_rates([field]) and parse_rates(metadata))]
        if not struct:
            return metadata
        struct = _get_parent(struct)
