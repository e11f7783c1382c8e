"""HDF5 files. Groups are read as structs, and attributes as metadata."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bearing.io import formats
from bearing.io.columns import Metadata, Table
from bearing.io.readers.arrays import convert_to_tables
from bearing.utils.errors import InputError


def read_tables(path: Path) -> list[Table]:
    """Read every dataset that is stored in the file itself."""
    with h5py.File(path) as file:
        items = _list_items(file)
        arrays = {name: item[()] for name, item in items.items() if getattr(item, "shape", None) is not None}
        attributes = {name: _read_attributes(item) for name, item in ({"": file} | items).items()}
    for name in arrays:  # The CF conventions, which netCDF follows, store scaled values as integers.
        if "scale_factor" in (fields := dict(attributes[name])) and np.asarray(arrays[name]).dtype.kind in "iu":
            arrays[name] = arrays[name] * float(fields["scale_factor"]) + fields.get("add_offset", 0)
    groups = (name for name in attributes if name not in arrays)
    group_fields = {f"{name}.{key}".lstrip("."): value for name in groups for key, value in attributes[name]}
    return convert_to_tables(group_fields | arrays, attributes)


def require_self_contained(file: h5py.File) -> None:
    """Raise `InputError` if `file` links to another file. Call this before a library that follows every link."""
    internal_ids = {item.id for item in (file, *_list_items(file).values())}

    def find_external(name: str, link: Any) -> str | None:
        if isinstance(link, h5py.SoftLink):
            return None  # Its target is visited under its own name.
        if isinstance(link, h5py.ExternalLink) or _is_external(item := file[name]):
            return name
        has_references = isinstance(item, h5py.Dataset) and h5py.check_ref_dtype(item.dtype)
        targets = (file[reference].id for reference in np.ravel(item[()]) if reference) if has_references else ()
        return None if internal_ids.issuperset(targets) else name

    if name := file.visititems_links(find_external):
        raise InputError(f"{name} is stored in another file, which is never read. Save the data in one file.")


def _list_items(file: h5py.File) -> dict[str, Any]:
    """List the internal groups and datasets by dotted name, after checking their total size."""
    items: dict[str, Any] = {}
    file.visititems(lambda name, item: items.update({name.replace("/", "."): item}))
    formats.check_size(sum(getattr(item, "nbytes", 0) for item in items.values()), formats.MAX_BINARY_BYTES)
    return {name: item for name, item in items.items() if not _is_external(item)}


def _is_external(item: Any) -> bool:
    """Test for external or virtual storage, which can name any file on this computer."""
    return isinstance(item, h5py.Dataset) and bool(item.external or item.is_virtual)


def _read_attributes(item: Any) -> Metadata:
    scalars = ((name, np.asarray(value).item()) for name, value in item.attrs.items() if np.size(value) == 1)
    return [(name, value.decode(errors="replace") if isinstance(value, bytes) else value) for name, value in scalars]
