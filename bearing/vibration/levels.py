"""Overall vibration levels, and units of acceleration."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bearing.utils.errors import InputError

STANDARD_GRAVITY = 9.80665
ACCELERATION_UNITS = {"g": STANDARD_GRAVITY, "mg": STANDARD_GRAVITY / 1000, "m/s²": 1, "mm/s²": 0.001, "in/s²": 0.0254}
"""The size of each unit, in m/s²."""


@dataclass(frozen=True)
class Levels:
    """The levels of a signal without its offset. `unit` is empty if unknown."""

    rms: float
    peak: float
    crest_factor: float
    kurtosis: float
    """3 for Gaussian noise, and more for impacts."""
    unit: str = ""
    velocity_mm_s: float | None = None
    """The RMS velocity in the ISO band, if it was measured and the unit is known."""
    zone: str | None = None
    """The ISO 20816-3 zone of that velocity, if the machine's group is known."""


class LevelMeter:
    """Accumulate the RMS, peak and kurtosis of a signal block by block.

    >>> meter = LevelMeter()
    >>> meter.add_block(5 + np.sin(np.arange(1000) * np.pi / 50))
    >>> levels = meter.compute_levels(unit="g", scale=2)
    >>> round(levels.rms, 3), round(levels.peak, 3), round(levels.kurtosis, 3)
    (1.414, 2.0, 1.5)
    """

    def __init__(self) -> None:
        self.count, self.min_value, self.max_value = 0, math.inf, -math.inf
        self._offset, self._sums = 0.0, np.zeros(4)

    def add_block(self, block: np.ndarray) -> None:
        """Add a (samples,) block."""
        if not len(block):
            return
        if not self.count:
            # Powers of the raw samples would lose precision to a large offset.
            self._offset = float(block[:: len(block) // 97 + 1].mean(dtype=np.float64))
        centred = np.subtract(block, self._offset, dtype=np.float64)
        squares = centred * centred
        # `@` would start the BLAS threads, which costs more than these sums.
        third, fourth = np.einsum("i,i", squares, centred), np.einsum("i,i", squares, squares)
        self._sums += centred.sum(), squares.sum(), third, fourth
        self.count += len(block)
        self.min_value, self.max_value = (
            min(self.min_value, float(block.min())),
            max(self.max_value, float(block.max())),
        )

    def compute_levels(self, *, unit: str = "", scale: float = 1.0) -> Levels:
        """Compute the levels so far. A sample value of 1 equals `scale` of `unit`."""
        mean, second, third, fourth = (self._sums / max(self.count, 1)).tolist()
        variance = second - mean**2
        if self.min_value >= self.max_value or variance <= 0:
            return Levels(0.0, 0.0, 0.0, 0.0, unit)
        rms, centre = math.sqrt(variance), self._offset + mean
        peak = max(self.max_value - centre, centre - self.min_value)
        kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance / variance
        return Levels(scale * rms, scale * peak, peak / rms, kurtosis, unit)


@lru_cache(maxsize=64)
def normalize_unit(unit: str) -> str:
    """Convert a unit of acceleration to its spelling in `ACCELERATION_UNITS`. Other units are only stripped.

    >>> normalize_unit("m/s^2"), normalize_unit("G"), normalize_unit("V")
    ('m/s²', 'g', 'V')
    """
    normalized = re.sub(r"\s", "", unit.lower()).replace("sec", "s")
    normalized = re.sub(r"(/s(\^?2|\*\*2|/s)|[.·*]?s(\^?-2|⁻²))$", "/s²", normalized)
    normalized = {"gs": "g", "g's": "g"}.get(normalized, normalized)
    return normalized if normalized in ACCELERATION_UNITS else unit.strip()


def resolve_unit(stored: str, *, unit: str | None = None, scale: float | None = None) -> str:
    """Resolve the unit of the scaled samples.

    Parameters
    ----------
    stored : str
        The unit that the file states, or "".
    unit : str, optional
        The unit that the user states.
    scale : float, optional
        The user's factor from sample values to `unit`.

    Returns
    -------
    str
        The normalized unit, or "" if unknown.

    Raises
    ------
    InputError
        If the two units conflict without `scale`, or `scale` is invalid or lacks `unit`.
    """
    stored, requested = normalize_unit(stored), normalize_unit(unit or "")
    if scale is not None:
        if not 0 < scale < math.inf:
            raise InputError(f"scale must be a number above zero, not {scale:g}.")
        if not requested:
            raise InputError("With scale=, also give the unit that it leads to, such as unit=g.")
    elif stored and requested and stored.lower() != requested.lower():
        raise InputError(
            f"The file states the unit {stored}, but unit={unit} was given. Leave unit out, or add scale=, "
            f"the number of {requested} in one {stored}."
        )
    return requested or stored
