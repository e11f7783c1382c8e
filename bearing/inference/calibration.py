"""The calibrated decision: two small regressions from the network's logits and a few measurements to probabilities.

A logistic regression gives the probability of damage. A multinomial one divides it among the components and
`unidentified`, which stands for evidence that fits no component, as with a wrong speed or geometry.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bearing.vibration.analysis import Measurements

MIN_FULL_SAMPLE_RATE_HZ = 8000
MASKING_LOSS = 2
"""The noise that masks an inverter's spikes lowers the strength of faint harmonics by about this factor."""
ABSENT_LOGIT = -30.0
"""The logit of a component that a network has no output for, or that has no fault order."""


class DecisionInput(NamedTuple):
    """What the decision reads, for one window or as the mean over several."""

    component_logits: np.ndarray
    """Shape (len(COMPONENTS),)."""
    damage_logit: float
    """The logit that does not use the geometry. 0 for a network without one."""
    measurements: Measurements

    @property
    def has_orders(self) -> bool:
        return bool(self.component_logits.max() > ABSENT_LOGIT)


@dataclass(frozen=True)
class Calibration:
    """The coefficients, by the names of their terms, and the thresholds. The field names are stored keys."""

    damage: Mapping[str, float]
    component: Mapping[str, float]
    max_normal_probability: float = 0.15
    """`normal` needs a lower probability of damage than this."""
    min_fault_probability: float = 0.6
    """A component is named from this probability."""
    max_low_rate_probability: float = 0.04
    """Replaces `max_normal_probability` below `MIN_FULL_SAMPLE_RATE_HZ`, which can cut off a defect's resonances."""
    max_probability_without_orders: float = 0.1
    """Replaces `max_normal_probability` without the fault orders, which is how faint harmonics are found."""

    def predict(self, inputs: DecisionInput) -> tuple[float, np.ndarray]:
        """Compute the probability of damage, and that of each of `COMPONENTS`, which add up to no more than it."""
        logit = sum(self.damage[name] * term for name, term in compute_damage_terms(inputs).items())
        damage = _compute_sigmoid(logit)
        logits = np.sum([self.component[name] * term for name, term in compute_component_terms(inputs).items()], axis=0)
        return damage, damage * inputs.has_orders * np.exp(logits - np.logaddexp.reduce(logits))[:-1]


def compute_damage_terms(inputs: DecisionInput) -> dict[str, float]:
    """Compute the terms of the damage regression. Each measurement saturates, so that no outlier decides alone."""
    measurements = inputs.measurements
    gain = MASKING_LOSS**measurements.interference
    race_strength = gain * max(measurements.inner_strength, measurements.outer_strength)
    race_plausibility = _compute_sigmoid(inputs.component_logits[1:3].max() + 4)
    # Evidence that needs no geometry counts as far as the network cannot attribute it to a belt, the shaft or the line
    # frequency. The network cannot tell this bearing from another, so its confidence in damage is capped.
    unexplained_fraction = _compute_sigmoid(min(inputs.damage_logit, 1) + 1)
    return {
        "intercept": 1.0,
        "without_orders": float(not inputs.has_orders),
        "network": float(np.logaddexp(0, _compress_logits(inputs.component_logits.max()))) * inputs.has_orders,
        "race_strength": min(max(race_strength - 2, 0), 8) / 3 * race_plausibility,
        "impulsiveness": _compute_impacting(measurements.impulsiveness) * unexplained_fraction,
        "high_harmonics": min(gain * measurements.high_harmonic_strength, 10) / 3 * unexplained_fraction,
        # The shaft's harmonics confirm the speed, and a strong rotating load raises a healthy bearing's peaks.
        "shaft_harmonics": np.log1p(measurements.shaft_score) / 2,
    }


def compute_component_terms(inputs: DecisionInput) -> dict[str, np.ndarray]:
    """Compute the terms of the component regression, each with a value for `COMPONENTS` and then `unidentified`."""
    measurements = inputs.measurements
    log_kurtosis = _compute_log_kurtosis(measurements.impulsiveness)
    is_ball_or_cage, is_unidentified = np.array([1, 0, 0, 1, 0]), np.array([0, 0, 0, 0, 1])
    impacting = _compute_impacting(measurements.impulsiveness)
    # An unbalanced shaft that crosses the clearance makes heavy impacts too, but no high harmonics of a race's order.
    smoothness = max(1 - measurements.high_harmonic_strength / 10, 0)
    clearance_impacts = impacting * smoothness * np.log1p(measurements.shaft_score) / 2
    return {
        "network": np.append(_compress_logits(inputs.component_logits), 0),
        "race_strength": np.minimum([0, measurements.inner_strength, measurements.outer_strength, 0, 0], 15) / 5,
        "race_clearance_impacts": np.array([0, 1, 1, 0, 0]) * clearance_impacts,
        "ball_intercept": is_ball_or_cage,
        "ball_impulsiveness": is_ball_or_cage * log_kurtosis,
        "unidentified_intercept": is_unidentified,
        "unidentified_impulsiveness": is_unidentified * impacting,
        "unidentified_family": is_unidentified * min(measurements.nonsynchronous_strength, 25) / 5,
    }


def _compute_sigmoid(logit: float) -> float:
    return float(np.exp(-np.logaddexp(0, -logit)))


def _compress_logits(logits: np.ndarray | float) -> np.ndarray:
    """Shrink large logits, which simulated data makes overconfident."""
    return 4 * np.arcsinh(np.divide(logits, 4))


def _compute_log_kurtosis(kurtosis: float) -> float:
    return min(float(np.log(kurtosis / 2)), 1.8)


def _compute_impacting(kurtosis: float) -> float:
    """Compute the log kurtosis above that of a healthy bearing's rolling noise."""
    return max(_compute_log_kurtosis(kurtosis) - 0.4, 0)


DEFAULT_CALIBRATION = Calibration(
    damage={
        "intercept": -2.89,
        "without_orders": 1.02,
        "network": 0.32,
        "race_strength": 0.95,
        "impulsiveness": 2.37,
        "high_harmonics": 0.42,
        "shaft_harmonics": 0.0,
    },
    component={
        "network": 0.44,
        "race_strength": 1.53,
        "race_clearance_impacts": -2.38,
        "ball_intercept": 0.31,
        "ball_impulsiveness": 0.62,
        "unidentified_intercept": 0.25,
        "unidentified_impulsiveness": -1.2,
        "unidentified_family": 0.89,
    },
)
"""For a model that stores no calibration. It was fitted with the pretrained network of release 0.2.0."""
