"""A bearing's fault orders, from explicit orders, its geometry or its designation."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from bearing.utils.errors import InputError


@dataclass(frozen=True)
class FaultOrders:
    """BPFI, BPFO, BSF and FTF, in multiples of the shaft speed. `ball` is BSF, not 2×BSF."""

    inner: float
    outer: float
    ball: float
    cage: float

    def __str__(self) -> str:
        return f"inner {self.inner:.4g}, outer {self.outer:.4g}, ball {self.ball:.4g}, cage {self.cage:.4g}"

    def get_fault_order(self, fault: str) -> float:
        """Get the impacts per revolution. A damaged ball strikes both races, at 2×BSF."""
        return {"ball": 2 * self.ball, "inner": self.inner, "outer": self.outer, "cage": self.cage}[fault]

    def get_modulation_order(self, fault: str) -> float:
        """Get the spacing of a fault's sidebands, in orders: FTF for a ball, else 1×."""
        return self.cage if fault == "ball" else 1.0

    def to_columns(self) -> dict[str, float]:
        """Convert to manifest columns."""
        return {f"orders_{name}": order for name, order in vars(self).items()}


FAULTS = ("ball", "inner", "outer")
"""The order of faults in images, logits and targets."""


BEARINGS = {
    # SKF 6203-2RS JEM and 6205-2RS JEM, from the Case Western Reserve University Bearing Data Center.
    "6203": FaultOrders(inner=4.9469, outer=3.0530, ball=1.9937, cage=0.3817),
    "6205": FaultOrders(inner=5.4152, outer=3.5848, ball=2.3567, cage=0.3983),
}

ORDER_COLUMNS = ("orders_inner", "orders_outer", "orders_ball")
GEOMETRY_COLUMNS = ("balls", "ball_diameter", "pitch_diameter")
BEARING_COLUMNS = (*ORDER_COLUMNS, "orders_cage", *GEOMETRY_COLUMNS, "contact_angle", "bearing")
"""All the columns that describe a bearing."""

ORDER_TOLERANCE = 0.02
"""The relative difference allowed between two descriptions of a bearing. Manufacturers round differently."""

_DESCRIPTION_HINT = (
    "its geometry (balls, ball_diameter, pitch_diameter and, if it is not zero, contact_angle) or its orders "
    "(orders.inner, orders.outer and orders.ball; in a table, orders_inner and so on)"
)


def select_bearing_columns(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Select the non-blank values of `BEARING_COLUMNS` from a manifest row."""
    return {name: columns[name] for name in BEARING_COLUMNS if not _is_blank(columns.get(name))}


def parse_fault_orders(columns: Mapping[str, Any]) -> FaultOrders:
    """Parse the fault orders of a manifest row.

    Several descriptions of one bearing must agree. Orders take precedence over geometry, and geometry over a
    designation. Beside either of those, a designation that is not in `BEARINGS` is only a name.

    Parameters
    ----------
    columns : mapping
        The row. Blank values count as absent.

    Returns
    -------
    FaultOrders

    Raises
    ------
    InputError
        If the description is missing, incomplete, implausible or contradictory.

    Examples
    --------
    >>> str(parse_fault_orders({"bearing": "SKF 6205-2RS"}))
    'inner 5.415, outer 3.585, ball 2.357, cage 0.3983'
    """
    cells = select_bearing_columns(columns)
    descriptions = {}
    if values := _parse_column_group(cells, ORDER_COLUMNS, optional="orders_cage"):
        descriptions["the orders"] = _validate_orders(*values)
    if values := _parse_column_group(cells, GEOMETRY_COLUMNS, optional="contact_angle"):
        descriptions["the geometry"] = compute_fault_orders(*values)
    if catalogue_orders := get_catalogue_orders(cells.get("bearing", "")):
        descriptions[f"bearing={cells['bearing']}"] = catalogue_orders
    if descriptions:
        return reconcile_orders(descriptions)
    if "bearing" in cells:
        raise InputError(
            f"bearing={cells['bearing']} is not in the table, which has {' and '.join(BEARINGS)}. "
            "Only the speed search estimates the orders of other ISO designations, such as 6309, NU 214 or 22216. "
            f"From the manufacturer's data sheet, give {_DESCRIPTION_HINT}, "
            "or keep those in a table of your own (bearings=FILE)."
        )
    raise InputError(f"The bearing is not known. Give its number, such as bearing=6205, {_DESCRIPTION_HINT}.")


def compute_fault_orders(
    balls: float, ball_diameter: float, pitch_diameter: float, contact_angle: float = 0.0
) -> FaultOrders:
    """Compute the fault orders of a bearing with a rotating inner race.

    Parameters
    ----------
    balls : float
        The number of rolling elements in one row.
    ball_diameter, pitch_diameter : float
        In any one unit.
    contact_angle : float, default 0
        In degrees.

    Returns
    -------
    FaultOrders
    """
    if balls != round(balls) or not 3 <= balls <= 100:
        raise InputError(f"balls must be a whole number from 3 to 100, those in one row, not {balls:g}.")
    if not 0 <= contact_angle <= 90:
        raise InputError(f"contact_angle must be from 0 to 90 degrees, not {contact_angle:g}.")
    if min(ball_diameter, pitch_diameter) <= 0:
        raise InputError(f"Diameters must be above zero, not {min(ball_diameter, pitch_diameter):g}.")
    diameter_ratio = ball_diameter / pitch_diameter
    if not 0.01 <= diameter_ratio <= 1.02 * math.sin(math.pi / balls):
        raise InputError(
            f"{balls:g} balls of diameter {ball_diameter:g} do not suit a pitch diameter of "
            f"{pitch_diameter:g}. Give both diameters in one unit, and count the balls of one row only."
        )
    ratio = diameter_ratio * math.cos(math.radians(contact_angle))
    cage = (1 - ratio) / 2
    return FaultOrders(
        inner=balls * (1 - cage), outer=balls * cage, ball=(1 - ratio**2) / (2 * diameter_ratio), cage=cage
    )


def _validate_orders(inner: float, outer: float, ball: float, cage: float | None = None) -> FaultOrders:
    for name, order in {"inner": inner, "outer": outer, "ball": ball}.items():
        if not 0.5 <= order <= 60:
            raise InputError(f"orders.{name}={order:g} is not plausible: give multiples of the shaft speed, not hertz.")
    if inner < outer:
        raise InputError(f"orders.inner={inner:g} is below orders.outer={outer:g}. Are they swapped?")
    ball_count = inner + outer
    if ball < ball_count / 12 or ball > 2 * ball_count:
        raise InputError(f"orders.ball={ball:g} does not suit a bearing of about {ball_count:.0f} balls.")
    # BPFI and BPFO determine BSF at a contact angle of zero, and any other angle lowers it.
    if ball * (inner - outer) * ball_count > 1.5 * 2 * inner * outer:
        raise InputError(
            f"orders.ball={ball:g} is too high for these races. It is the spin frequency, "
            f"and some manufacturers list twice that: try orders.ball={ball / 2:g}."
        )
    if cage is None:
        return FaultOrders(inner, outer, ball, outer / ball_count)
    # With a rotating outer race, FTF is BPFI over the ball count instead.
    if min(abs(cage * ball_count / race - 1) for race in (outer, inner)) > 0.05:
        raise InputError(f"orders.cage={cage:g} does not suit these races, which give {outer / ball_count:.3f}.")
    return FaultOrders(inner, outer, ball, cage)


def get_catalogue_orders(designation: Any) -> FaultOrders | None:
    """Look up a designation in `BEARINGS`, or return None.

    The manufacturer, seals and clearance (SKF 6205-2RS/C3) are ignored, but 62052 and NU6205 are other bearings.
    """
    match = re.fullmatch(r"(?:[a-z]{3,}[\s-]*)?(\d{4})(?:\D.*)?", str(designation).strip(), re.IGNORECASE)
    return BEARINGS.get(match[1]) if match else None


def reconcile_orders(descriptions: Mapping[str, FaultOrders]) -> FaultOrders:
    """Return the first of `descriptions`, keyed by source. Raise InputError if another disagrees with it."""
    (source, orders), *others = descriptions.items()
    for other_source, other in others:
        ratios = (orders.inner / other.inner, orders.outer / other.outer, orders.ball / other.ball)
        if any(abs(ratio - 1) > ORDER_TOLERANCE for ratio in ratios):
            raise InputError(f"There is a conflict between {source} ({orders}) and {other_source} ({other}). Give one.")
    return orders


def _parse_column_group(cells: Mapping[str, Any], required: tuple[str, ...], *, optional: str) -> list[float]:
    """Parse a group of columns that must be complete or absent."""
    present = [name for name in (*required, optional) if name in cells]
    missing = [name for name in required if name not in cells]
    if present and missing:
        raise InputError(f"With {_format_setting_names(*present)}, also give {_format_setting_names(*missing)}.")
    return [_parse_number(name, cells[name]) for name in present]


def _parse_number(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{_format_setting_names(name)} must be a number, not {value!r}.")
    return number


def _format_setting_names(*columns: str) -> str:
    return " and ".join(columns).replace("orders_", "orders.")


def _is_blank(value: Any) -> bool:
    return value is None or str(value).strip() == "" or (isinstance(value, float) and math.isnan(value))


_CLASS_PATTERNS = {
    "normal": r"normal|healthy|health|good|baseline|ok|n|h",
    "inner": r"(inner|ir|bpfi)(race|ring)?(fault|defect|damage)?|i",
    "outer": r"(outer|or|bpfo)(race|ring)?(fault|defect|damage)?|o",
    "ball": r"(ball|roller|rollingelement)(fault|defect|damage)?|b",
}


def match_fault_classes(classes: Iterable[str]) -> dict[str, str]:
    """Map `normal` and each of `FAULTS` to the class that names it. Without `normal` and a fault, map none.

    >>> match_fault_classes(["Healthy", "outer race", "cage"])
    {'normal': 'Healthy', 'outer': 'outer race'}
    """
    matches = {
        label: name
        for name in classes
        for label, pattern in _CLASS_PATTERNS.items()
        if re.fullmatch(pattern, re.sub(r"[\W_]", "", name.lower()))
    }
    return matches if "normal" in matches and len(matches) > 1 else {}
