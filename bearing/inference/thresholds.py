"""The tuned values that decide a verdict, grouped by the rule that reads them.

The thresholds of the signal measurements are in `bearing.vibration`. Those that are fitted on validation data are
stored with a model, in `Objective.cutoffs`, `Calibration` and `NoveltyDetector.limits`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class PersistenceThresholds:
    """When flagged windows count for the whole recording."""

    min_run_windows: int = 3
    """A persistent run has at least this many windows, since a single impact can touch two."""
    min_run_seconds: float = 1.0
    """A persistent run also lasts at least this long."""
    min_run_density: float = 0.8
    """The fraction of a run's windows that must be flagged, so that one miss does not split it."""
    min_scattered_fraction: float = 0.3
    """Flagged windows that form no run count from this fraction of the recording."""


@dataclass(frozen=True)
class MulticlassThresholds:
    """The agreement between windows that a softmax classifier needs for a verdict."""

    agreement_margin: float = 0.2
    """How far the required agreement lies below that of the worst validation span."""
    min_agreement: float = 0.6
    """The lower bound of the required agreement, and its value before fitting."""
    max_agreement: float = 0.8
    """The upper bound of the required agreement."""


@dataclass(frozen=True)
class MultilabelThresholds:
    """The score thresholds of a classifier with one sigmoid output for each fault."""

    false_alarm_rate: float = 0.02
    """The fraction of healthy validation windows that may exceed the fault threshold."""
    abstention_rate: float = 0.08
    """The fraction of healthy validation windows that may exceed the normal threshold."""
    min_fault_threshold: float = 0.5
    """The lower bound of the fault threshold, however separable the validation data is."""
    min_normal_threshold: float = 0.3
    """The lower bound of the normal threshold."""
    max_intermittent_fraction: float = 0.05
    """A recording is not `normal` once this fraction of its windows shows a fault, adjacent or not."""


@dataclass(frozen=True)
class NoveltyThresholds:
    """How far a segment may lie from the training data of its predicted class."""

    max_distance_ratio: float = 0.67
    """The squared distance to the predicted class, divided by that to the nearest other class."""
    max_spectrum_distance: float = 1.1
    """The squared distance between spectra: 0 for equal features, and about 2 for unrelated ones."""
    max_order_distance: float = 0.6
    """The squared distance between envelope order spectra, on the same scale."""
    order_weight: float = 0.7
    """The weight of the order distance in the total distance; that of the spectrum is 1."""
    validation_margin: float = 1.15
    """Each class's limits are at least this multiple of the median over its validation segments."""
    min_stationary_ratio: float = 0.3
    """A segment's fraction of stationary peaks, divided by the lowest in its class."""
    min_familiar_fraction: float = 0.5
    """A recording with a smaller fraction of familiar windows is `uncertain`."""


@dataclass(frozen=True)
class ContentThresholds:
    """When a recording that would be `normal` is refused for its bandwidth."""

    min_non_tonal_fraction: float = 0.5
    """With fewer windows that have a noise floor, it is reported as a pure tone instead."""
    max_narrowband_fraction: float = 0.5
    """The fraction of its windows that may be narrowband, or of its samples that may be interpolated."""


@dataclass(frozen=True)
class ReportingThresholds:
    """How `DecisionEngine` describes a verdict, and when impacts rule out `normal`. See also `Calibration`."""

    min_secondary_logit: float = 0.5
    """The network's logit from which a second component is named too."""
    max_slip: float = 0.045
    """The speed comes from the fault's harmonics if these imply one that differs from the shaft's by more."""
    min_impacting_kurtosis: float = 5.5
    """The envelope kurtosis from which impacting is called heavy. That of noise is 2."""
    min_impact_count: int = 3
    """This many strong impacts in an otherwise calm window are not accidental."""
    min_synchronous_strength: float = 8
    """The strength of the shaft's harmonics in the envelope from which impacting is called synchronous."""
    revolution_tolerance: float = 0.98
    """The fraction of `MIN_REVOLUTIONS` that a window must span at the estimated speed."""


PERSISTENCE = PersistenceThresholds()
MULTICLASS = MulticlassThresholds()
MULTILABEL = MultilabelThresholds()
NOVELTY = NoveltyThresholds()
CONTENT = ContentThresholds()
REPORTING = ReportingThresholds()
