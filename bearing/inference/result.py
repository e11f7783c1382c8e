"""The scores of a recording's windows, the verdict on them, and the `Diagnosis` that the user gets."""

import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bearing.inference.findings import Finding
from bearing.inference.messages import format_findings
from bearing.inference.thresholds import PERSISTENCE
from bearing.utils.errors import InputError
from bearing.vibration.geometry import FaultOrders
from bearing.vibration.levels import Levels

if TYPE_CHECKING:
    from bearing.inference.calibration import DecisionInput
    from bearing.inference.evidence import Evidence
    from bearing.vibration.analysis import HarmonicFamily

NORMAL = "normal"
UNCERTAIN = "uncertain"
HEALTHY_LABELS = (NORMAL, "healthy", "good", "ok")
"""The class names, in lower case, that mean a healthy bearing."""


class Verdict(NamedTuple):
    """A class or `uncertain`, with the findings that explain it."""

    label: str
    agreement: float
    """The fraction of windows that are familiar and predict the top class."""
    reasons: tuple[Finding, ...] = ()

    def to_uncertain(self, *reasons: Finding) -> "Verdict":
        """Return an `uncertain` verdict with the same agreement."""
        return Verdict(UNCERTAIN, self.agreement, reasons)


class Occurrence(NamedTuple):
    """The windows in which something was detected."""

    indices: slice
    interval: tuple[float, float] | None
    """The start and the end in seconds, or None for the whole recording."""


class ScoredWindows(NamedTuple):
    """The windows of one recording, in order."""

    scores: np.ndarray
    """Shape (windows, classes), from 0 to 1."""
    is_familiar: np.ndarray
    """Shape (windows,): whether the novelty detector accepts each window."""
    start_times: np.ndarray
    """Shape (windows,), in seconds."""
    window_seconds: float

    def find_occurrence(self, is_flagged: np.ndarray) -> Occurrence | None:
        """Locate the flagged windows, or return None if they are too few to count.

        Parameters
        ----------
        is_flagged : ndarray of bool, shape (windows,)
        """
        fraction = is_flagged.mean()
        if 0 < fraction <= PERSISTENCE.min_run_density and (run := self.find_persistent_run(is_flagged)):
            return run
        return Occurrence(slice(None), None) if fraction >= PERSISTENCE.min_scattered_fraction else None

    def find_persistent_run(self, is_flagged: np.ndarray) -> Occurrence | None:
        """Find the longest run of flagged windows that meets `PersistenceThresholds`.

        Parameters
        ----------
        is_flagged : ndarray of bool, shape (windows,)
        """
        min_count = max(PERSISTENCE.min_run_windows, math.ceil(PERSISTENCE.min_run_seconds / self.window_seconds))
        if len(is_flagged) < min_count:
            return None
        is_dense = np.convolve(is_flagged, np.ones(min_count, int), "valid") >= PERSISTENCE.min_run_density * min_count
        runs = np.flatnonzero(np.diff(is_dense, prepend=False, append=False)).reshape(-1, 2)
        if not len(runs):
            return None
        start, stop = runs[np.diff(runs).argmax()]
        first, last = start + np.flatnonzero(is_flagged[start : stop + min_count - 1])[[0, -1]]
        interval = float(self.start_times[first]), float(self.start_times[last] + self.window_seconds)
        return Occurrence(slice(first, last + 1), interval)


class SpeedEstimate(NamedTuple):
    """The shaft speed in rpm, with its extremes over the recording."""

    rpm: float
    lowest: float
    highest: float
    source: str
    """`tachometer`, or the harmonics that gave the speed: those of the `shaft` or of the `fault`."""


class DamageAssessment(NamedTuple):
    """The calibrated evidence behind a verdict of a model that searches the speed."""

    probability: float
    """Of any bearing damage, if damaged and healthy bearings are equally common."""
    components: dict[str, float]
    """The part of `probability` that falls on `ball`, `inner`, `outer` and `cage`. All are 0 without a bearing."""
    inputs: "DecisionInput"
    """The logits and the measurements that the probabilities were computed from."""

    def to_dict(self) -> dict[str, Any]:
        """Return the entry that `format=json` prints."""
        return {"probability": self.probability, "components": self.components, **self.inputs.measurements._asdict()}


@dataclass(frozen=True)
class Diagnosis:
    """The result for one recording.

    If several channels were read, it describes the channel that decides the verdict, and ``channels`` has them all.
    """

    file: str
    label: str | None = None
    """A class or `uncertain`. It is None for a file that was refused, and `error` then says why."""
    scores: dict[str, float] = field(default_factory=dict)
    """Each class's mean score. Empty if the model needs fault orders and none were given."""
    agreement: float | None = None
    """The fraction of windows that are familiar and predict the top class."""
    reason: str = ""
    notes: tuple[str, ...] = ()
    error: str = ""
    seconds: float = 0.0
    rpm: float | None = None
    """The nominal speed, the geometric mean of a speed range, or a tachometer's mean."""
    orders: FaultOrders | None = None
    channel: str = ""
    levels: Levels | None = None
    speed: SpeedEstimate | None = None
    trouble: str = ""
    """`dead`, `stopped` or `clipping`, if that is why the label is `uncertain`."""
    series: "tuple[HarmonicFamily, ...]" = ()
    """The strong non-synchronous harmonic families of the envelope spectrum."""
    damage: DamageAssessment | None = None
    findings: tuple[Finding, ...] = ()
    """What was found beside the bearing verdict, on any channel."""
    state: str | None = None
    """`ok`, `watch`, `alert` or `danger`, from the verdict and the velocity. None if neither gives one."""
    advice: str = ""
    strength: float = field(default=0.0, repr=False)
    """The strength of the evidence, which ranks the channels of one file."""
    channels: "tuple[Diagnosis, ...]" = field(default=(), repr=False)
    window_times: np.ndarray = field(default_factory=lambda: np.empty(0), repr=False)
    window_scores: np.ndarray = field(default_factory=lambda: np.empty((0, 0)), repr=False)
    evidence: "Evidence | None" = field(default=None, repr=False)

    @property
    def found_rpm(self) -> float | None:
        return self.speed and self.speed.rpm

    @property
    def window_labels(self) -> list[str]:
        classes = list(self.scores)
        return [classes[scores.argmax()] for scores in self.window_scores] if classes else []

    def plain(self) -> dict[str, Any]:
        """Return the entry that `format=json` prints."""
        entry: dict[str, Any] = {"file": self.file, "channel": self.channel, "label": self.label}
        if self.error:
            entry |= {"scores": self.scores, "error": self.error}
        else:
            entry |= {"reason": self.reason, "scores": self.scores, "agreement": self.agreement}
            entry["windows"] = len(self.window_times)
        entry |= {"state": self.state, "advice": self.advice, "trouble": self.trouble or None}
        entry["levels"] = self.levels and asdict(self.levels)
        entry["findings"] = [
            {"code": finding.code.value, "message": format_findings([finding]), **finding.values}
            for finding in self.findings
        ]
        if self.rpm:
            entry |= {"rpm": self.rpm, "found_rpm": self.found_rpm, "speed": self.speed and self.speed._asdict()}
            entry["damage"] = self.damage and self.damage.to_dict()
            entry["orders"] = self.orders and vars(self.orders)
            entry["series"] = [family._asdict() | {"suggests": family.suggests or None} for family in self.series]
        if self.channels:
            entry["channels"] = [channel.plain() for channel in self.channels]
        return entry | {"notes": list(self.notes)}


class NoVerdictError(InputError):
    """No channel allows a bearing verdict. `diagnosis` holds the levels and the findings that could be measured."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        super().__init__(diagnosis)
        self.diagnosis = diagnosis

    def __str__(self) -> str:
        return self.diagnosis.error
