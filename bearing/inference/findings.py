"""The codes that the rules return. `bearing.inference.messages` turns them into text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any


class FindingCode(StrEnum):
    """What a rule detected."""

    # From the scores of any model
    NOVEL_SIGNAL = auto()
    WINDOWS_DISAGREE = auto()
    CLASS_CHANGES = auto()
    FAULT_INTERVAL = auto()
    INTERMITTENT_FAULT = auto()
    WEAK_SCORE = auto()

    # From the envelope spectrum
    NO_DEFECT = auto()
    FAULT_HARMONICS = auto()
    SECONDARY_FAULT = auto()
    CAGE_MODULATED_IMPACTS = auto()
    LIKELIEST_FAULT = auto()
    UNEXPLAINED_FAMILY = auto()
    UNRELATED_FAMILY = auto()
    SYNCHRONOUS_IMPACTING = auto()
    RANDOM_IMPACTING = auto()
    ISOLATED_IMPACTS = auto()

    # About the speed
    SPEED_UNKNOWN = auto()
    SPEED_IN_HERTZ = auto()

    # About the recording
    SIGNAL_DEFECT = auto()
    FAULT_DESPITE_CLIPPING = auto()
    NOISE_ONLY = auto()
    NOISE_LIMITED = auto()
    LOW_SAMPLE_RATE = auto()
    ORDERS_NEEDED = auto()
    PURE_TONE = auto()
    NARROWBAND = auto()
    TOO_FEW_REVOLUTIONS = auto()

    # From the velocity spectrum
    DOMINANT_1X = auto()
    DOMINANT_2X = auto()
    SHAFT_HARMONICS = auto()
    TWICE_LINE = "twice_line_frequency"


@dataclass(frozen=True)
class Finding:
    """The result of one rule.

    Attributes
    ----------
    code : FindingCode
        What was detected.
    values : mapping
        The measurements that the message for `code` quotes, by name.
    interval : tuple of float, optional
        The start and the end in seconds, if it was detected in only a part of the recording.
    """

    code: FindingCode
    values: Mapping[str, Any] = field(default_factory=dict)
    interval: tuple[float, float] | None = None
