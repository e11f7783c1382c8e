"""Everything that a stored model holds apart from its weights."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from bearing.config.schema import WindowConfig
from bearing.inference.calibration import Calibration
from bearing.inference.objectives import OBJECTIVES, Objective

if TYPE_CHECKING:
    from bearing.inference.novelty import NoveltyDetector, SpectrumNoveltyDetector

WINDOW_KEYS = ("resample", "sample_rate", "length", "seconds", "revolutions", "about_revolutions")
"""The window settings that inference uses. The others only set where training and test windows start."""

UNTESTED_BEARINGS_NOTE = "Other bearings are untested: the model may know these bearings rather than their faults."


@dataclass(frozen=True)
class ModelMetadata:
    """The settings of a trained model. The field names are checkpoint keys, apart from `novelty_detector`."""

    objective: Objective
    window: WindowConfig
    image: dict[str, Any]
    """The state of the fitted transform."""
    image_shape: list[int]
    batch_size: int
    """The number of images in one forward pass."""
    novelty_detector: "NoveltyDetector | SpectrumNoveltyDetector | None"
    simulated: bool
    """Whether the training data was simulated."""
    tested_on: str
    """A description of the test split."""
    bearings_held_out: bool
    calibration: Calibration | None = None
    """The decision of a model that searches the speed, if one was fitted for it."""

    @property
    def caveats(self) -> list[str]:
        """The limitations that are printed with this model's verdicts."""
        if self.simulated and self.calibration:
            return [*self.objective.caveats, "This model's network was trained on simulated data alone."]
        if self.simulated:
            return [*self.objective.caveats, "This model was trained on simulated data alone."]
        split = f"This model's test split was {self.tested_on}."
        return [*self.objective.caveats, split if self.bearings_held_out else f"{split} {UNTESTED_BEARINGS_NOTE}"]

    def to_dict(self) -> dict[str, Any]:
        """Convert to dictionaries, lists, numbers, strings and NumPy arrays."""
        state = asdict(self)
        state["objective"]["name"] = self.objective.name
        state["familiarity"] = state.pop("novelty_detector")
        return state | {"window": {key: state["window"][key] for key in WINDOW_KEYS}}

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> "ModelMetadata":
        """Restore the result of `to_dict`."""
        objective = dict(state["objective"])
        fields: dict[str, Any] = {
            **state,
            "novelty_detector": None,
            "objective": OBJECTIVES[objective.pop("name")](**objective),
            "window": WindowConfig(**state["window"]),
        }
        if state.get("calibration"):
            fields["calibration"] = Calibration(**state["calibration"])
        if detector_state := fields.pop("familiarity"):
            # This imports Numba, which would double the start-up time of a model without a novelty detector.
            from bearing.inference.novelty import NoveltyDetector

            fields["novelty_detector"] = NoveltyDetector.from_dict(detector_state)
        return cls(**fields)
