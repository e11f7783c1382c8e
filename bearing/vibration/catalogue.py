"""Plausible geometries of a bearing, estimated from its ISO designation.

A designation gives the type, the bore and the diameter series, but not the rolling elements, which differ between
manufacturers. Within a type, their diameter is a nearly constant fraction of the cross-section, and they fill a nearly
constant fraction of the pitch circle. The constants here are approximate, and come from no manufacturer's table.
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from bearing.vibration.geometry import FaultOrders, compute_fault_orders

BORES_MM = (3, 10, 17, 25, 50, 100, 200, 500)
OUTSIDE_DIAMETERS_MM = {
    "8": (7, 19, 26, 37, 65, 125, 250, 620),
    "9": (8, 22, 30, 42, 72, 140, 280, 670),
    "0": (9, 26, 35, 47, 80, 150, 310, 720),
    "1": (9, 28, 37, 50, 85, 165, 340, 830),
    "2": (10, 30, 40, 53, 92, 180, 360, 920),
    "3": (13, 35, 47, 62, 110, 215, 420, 1030),
    "4": (16, 42, 62, 80, 130, 250, 480, 1100),
}
"""The outside diameter at each of `BORES_MM`, by diameter series."""
COUNT_DEVIATION, SIZE_DEVIATION = 0.07, 0.05
"""The standard deviations of the logarithms of the rolling elements' count and diameter."""


class BearingType(NamedTuple):
    """`pattern` matches what precedes the diameter series in a designation."""

    name: str
    pattern: str
    element_size: float
    """The rolling elements' diameter over the difference between the outside diameter and the bore."""
    fill_fraction: float
    contact_angle_degrees: float


BEARING_TYPES = (
    BearingType("deep groove ball", r"[WS]?6[123]?|16|(?:UC[A-Z]{0,2}|UEL|UER|UK|SB|SA|YAR|YET)", 0.3, 0.595, 0),
    BearingType("angular contact ball", r"71?|QJ", 0.3, 0.8, 30),
    BearingType("double-row angular contact ball", r"[35]", 0.29, 0.66, 28),
    BearingType("self-aligning ball", r"[12]", 0.25, 0.75, 12),
    BearingType("cylindrical roller", r"N(?:U|J|UP|F)?[12]?", 0.27, 0.8, 0),
    BearingType("spherical roller", r"2[1-4]", 0.25, 0.81, 10),
    BearingType("tapered roller", r"3[0-3]", 0.235, 0.85, 14),
)


class GeometryEstimate(NamedTuple):
    """The plausible geometries of one designation, in descending prior probability."""

    type_name: str
    element_counts: tuple[int, ...]
    orders: tuple[FaultOrders, ...]
    probabilities: tuple[float, ...]


def estimate_geometry(designation: Any) -> GeometryEstimate | None:
    """Estimate the geometries of a metric bearing, or return None if `designation` is not recognized.

    A manufacturer's name and suffixes are ignored.

    >>> estimate = estimate_geometry("SKF 6309-2Z/C3")
    >>> estimate.type_name, estimate.element_counts[0], round(estimate.orders[0].outer, 1)
    ('deep groove ball', 8, 3.1)
    """
    if not (parsed := _parse_designation(str(designation).strip().upper())):
        return None
    bearing_type, series, bore_mm = parsed
    outside_mm = float(np.interp(bore_mm, BORES_MM, OUTSIDE_DIAMETERS_MM[series]))
    expected_size = bearing_type.element_size * 2 * (outside_mm - bore_mm) / (outside_mm + bore_mm)
    expected_count = bearing_type.fill_fraction * math.pi / expected_size
    geometries = []
    for count in range(math.ceil(0.86 * expected_count), math.floor(1.16 * expected_count) + 1):
        for size_error in (0, -1, 1):
            # More rolling elements are usually smaller ones.
            size = expected_size * math.sqrt(expected_count / count) * math.exp(size_error * SIZE_DEVIATION)
            weight = math.exp(-0.5 * (math.log(count / expected_count) / COUNT_DEVIATION) ** 2 - 0.5 * size_error**2)
            geometries.append((weight, count, compute_fault_orders(count, size, 1, bearing_type.contact_angle_degrees)))
    weights, counts, orders = zip(*sorted(geometries, key=lambda geometry: -geometry[0]), strict=True)
    return GeometryEstimate(bearing_type.name, counts, orders, tuple(weight / sum(weights) for weight in weights))


def _parse_designation(text: str) -> tuple[BearingType, str, int] | None:
    """Return the type, the diameter series and the bore in millimetres."""
    if not (match := re.fullmatch(r"(?:[A-Z]+[\s-]+)??([A-Z]*)[\s-]*(\d{3,5})(?:[^\d/].*|/(?!\d).*)?", text)):
        return None
    letters, digits = match.groups()
    # A miniature bearing, such as the 608, ends in its bore instead of a bore code.
    if re.fullmatch(r"6[023][3-9]", digits) and not letters.startswith(("N", "U")):
        return BEARING_TYPES[0], digits[1], int(digits[2])
    series, bore_code = digits[-3], int(digits[-2:])
    # Letters that are no type's prefix are a manufacturer's name, which has at least three.
    for prefix in (letters, *([""] if len(letters) > 2 else [])):
        for bearing_type in BEARING_TYPES:
            if re.fullmatch(bearing_type.pattern, prefix + digits[:-3]) and series in OUTSIDE_DIAMETERS_MM:
                if digits[:-3] in ("5", "3", "1", "2") and not prefix and series not in "23":
                    return None
                return bearing_type, series, (10, 12, 15, 17)[bore_code] if bore_code < 4 else 5 * bore_code
    return None
