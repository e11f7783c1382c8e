"""Look up a bearing's fault orders in the table that `bearings=` names."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from bearing.datasets.entries import format_value
from bearing.datasets.metadata_table import read_metadata_rows
from bearing.io.errors import FileError, add_error_context, format_list, translate_read_errors
from bearing.utils.errors import InputError
from bearing.vibration.catalogue import estimate_geometry
from bearing.vibration.geometry import (
    FaultOrders,
    get_catalogue_orders,
    parse_fault_orders,
    reconcile_orders,
    select_bearing_columns,
)

COLUMN_ALIASES = {
    "bearing": ("bearing_number", "bearing_no", "bearing_name", "designation", "part_number"),
    "balls": ("number_of_balls", "no_of_balls", "rollers", "rolling_elements", "number_of_rolling_elements"),
    "ball_diameter": ("ball_diameter_mm", "roller_diameter"),
    "pitch_diameter": ("pitch_diameter_mm",),
    "contact_angle": ("contact_angle_deg", "angle"),
    "orders_inner": ("bpfi",),
    "orders_outer": ("bpfo",),
    "orders_ball": ("bsf",),
    "orders_cage": ("ftf",),
}


def resolve_fault_orders(settings: Mapping[str, Any]) -> FaultOrders | None:
    """Resolve a bearing's fault orders from its designation, its geometry or explicit orders.

    Parameters
    ----------
    settings : mapping
        The keys of `parse_fault_orders`. If ``bearings`` is the path of a table, whose text encoding is
        ``encoding``, then ``bearing`` is looked up there before the built-in catalogue. Any other ISO
        designation gives its most probable geometry.

    Returns
    -------
    FaultOrders or None
        In multiples of the shaft speed. None if `settings` does not describe a bearing.
    """
    bearing_settings, table = select_bearing_columns(settings), settings.get("bearings")
    if table and not bearing_settings:
        raise InputError("bearings= names a table. Select one of its bearings with bearing=.")
    if not table or "bearing" not in bearing_settings:
        return _parse_or_estimate_orders(bearing_settings) if bearing_settings else None

    name, path = format_value(bearing_settings.pop("bearing")), Path(table).expanduser()
    with translate_read_errors(path):
        status = path.stat()
    rows = _read_table(path.absolute(), (status.st_mtime_ns, status.st_size), settings.get("encoding"))
    matching_rows = [row for row in rows if _normalize_designation(row["bearing"]) == _normalize_designation(name)]
    if not matching_rows:
        if bearing_settings or estimate_geometry(name):
            return _parse_or_estimate_orders(select_bearing_columns(settings))
        names = format_list([repr(row["bearing"]) for row in rows], max_count=8) or "no rows"
        raise FileError(path, f"bearing={name} is not in the table, which has {names}.")
    with add_error_context(f"{path}, bearing {name}"):
        orders, *duplicates = map(_parse_row_orders, matching_rows)
        if any(duplicate != orders for duplicate in duplicates):
            raise InputError("it is described twice, with different values. Keep one row.")
    if not bearing_settings:
        return orders
    return reconcile_orders({"the other settings": parse_fault_orders(bearing_settings), f"bearing={name}": orders})


def _parse_or_estimate_orders(settings: Mapping[str, Any]) -> FaultOrders:
    is_unlisted = settings.keys() == {"bearing"} and not get_catalogue_orders(settings["bearing"])
    estimate = estimate_geometry(settings["bearing"]) if is_unlisted else None
    return estimate.orders[0] if estimate else parse_fault_orders(settings)


@lru_cache(4)
def _read_table(path: Path, file_version: tuple[int, int], encoding: str | None) -> list[dict[str, Any]]:
    """Read the rows. `file_version` is only a cache key, so that an edited table is read again."""
    return [row for _, row in read_metadata_rows(path, "bearing", aliases=COLUMN_ALIASES, encoding=encoding)]


def _parse_row_orders(row: Mapping[str, Any]) -> FaultOrders:
    if not (columns := select_bearing_columns({**row, "bearing": None})):
        raise InputError(
            "its row gives neither geometry (balls, ball_diameter, pitch_diameter) nor orders (BPFI, BPFO, BSF). "
            "Fill them in, or rename the columns."
        )
    if "balls" in columns and "contact_angle" not in row and (angles := [name for name in row if "angle" in name]):
        raise InputError(f"`{angles[0]}` may be the contact angle. Rename that column to contact_angle, or remove it.")
    return parse_fault_orders(columns)


def _normalize_designation(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
