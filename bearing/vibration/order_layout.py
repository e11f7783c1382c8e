"""The layout of an order image.

A channel is a spectrum: the envelope spectrum of each band, then the raw spectrum. A row follows one expected peak
of a fault or of the shaft. A column is a candidate ratio of true to nominal frequency, so all peaks of a fault
appear in one column, whatever the slip or the speed error.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bearing.vibration.demodulation import BAND_LIMITS, NOMINAL_SPEED_BANDS, SEARCH_BANDS, DemodulationBand
from bearing.vibration.geometry import FAULTS

WHITENED = slice(0, len(BAND_LIMITS))
UNTREATED = slice(len(BAND_LIMITS), len(NOMINAL_SPEED_BANDS))

COLUMN_WIDTH = 0.002
"""The relative frequency step between columns."""
MAX_SPEED_ERROR_RATIO = 1.14
"""The speed search assumes that the true speed is within this factor of the nominal speed."""
MAX_SLIP_RATIO = 1.03
"""At the true speed, a fault frequency is within this factor of its nominal order."""

# Each fault has a block of rows. These slices are relative to the start of the block.
HARMONICS = slice(0, 4)
HALF_HARMONICS = slice(4, 6)
SIDEBANDS = slice(6, 12)
ALTERNATIVES = slice(12, 16)
"""The positions of other shaft harmonics, if the fault's fundamental were a shaft harmonic."""
# Only the speed search has the next two, since its range includes other components' peaks.
OTHER_SIDEBANDS = slice(16, 18)
"""Sidebands at the spacing of another fault: 1× for a ball, and FTF for a race."""
SUBHARMONIC_FAMILY = 18
"""The strongest slower family, such as a belt's, that has a harmonic at the fault's fundamental."""

HIGH_SHAFT_HARMONICS = (range(7, 13), range(13, 25))
"""The speed search adds a row for the mean of each group, since high harmonics determine the speed precisely."""


@dataclass(frozen=True)
class OrderImageLayout:
    """The rows and columns of an order image, with or without the speed search."""

    search_speed: bool = False

    @property
    def bands(self) -> tuple[DemodulationBand, ...]:
        return SEARCH_BANDS if self.search_speed else NOMINAL_SPEED_BANDS

    @cached_property
    def scales(self) -> np.ndarray:
        """Each column's frequency relative to the nominal one. It covers a speed error of 12% or 3%, plus slip."""
        if self.search_speed:
            return np.exp(COLUMN_WIDTH * np.arange(-72, 72))
        return 1 + COLUMN_WIDTH * np.arange(-24, 25)

    @property
    def peak_rows(self) -> slice:
        """The rows of a fault's block that show spectral peaks."""
        return slice(0, SUBHARMONIC_FAMILY + 1 if self.search_speed else ALTERNATIVES.stop)

    @property
    def confounders(self) -> slice:
        """The rows for the proximity of the fault frequency to a shaft harmonic and to a line frequency harmonic.

        The speed search adds the proximity of the column to the estimated speed, and that estimate's margin.
        """
        return slice(self.peak_rows.stop, self.peak_rows.stop + (4 if self.search_speed else 2))

    @property
    def block_height(self) -> int:
        return self.confounders.stop

    @property
    def shaft(self) -> slice:
        start = len(FAULTS) * self.block_height
        return slice(start, start + 6 + self.search_speed * len(HIGH_SHAFT_HARMONICS))

    @property
    def cage(self) -> slice:
        return slice(self.shaft.stop, self.shaft.stop + 3)

    @property
    def kurtosis(self) -> int:
        return self.cage.stop

    @property
    def crest_factor(self) -> int:
        return self.kurtosis + 1

    @property
    def revolutions(self) -> int:
        return self.kurtosis + 2

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.bands) + 1, self.revolutions + 1, len(self.scales)


NOMINAL_SPEED_LAYOUT, SPEED_SEARCH_LAYOUT = OrderImageLayout(), OrderImageLayout(search_speed=True)
