"""The two objectives of a classifier: the loss, the scores, and the rule from window scores to a verdict."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from bearing.inference.findings import Finding, FindingCode
from bearing.inference.result import NORMAL, ScoredWindows, Verdict
from bearing.inference.thresholds import MULTICLASS, MULTILABEL, NOVELTY
from bearing.utils.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

MIN_THRESHOLDS = {"fault": MULTILABEL.min_fault_threshold, "normal": MULTILABEL.min_normal_threshold}
SINGLE_FAULT_WEIGHT = 5
"""Training samples a single fault this many times as often as a combination of faults."""


@dataclass(frozen=True)
class Objective(ABC):
    """What a classifier predicts. The field names are keys of the checkpoint format."""

    classes: list[str]
    smoothing: float = 0.0
    """The label smoothing of the loss."""
    cutoffs: dict[str, float] = field(default_factory=dict)
    """The result of `fit_thresholds`, which is empty before fitting."""

    name: ClassVar[str]
    caveats: ClassVar[tuple[str, ...]] = ()

    @property
    def outputs(self) -> list[str]:
        """The name of each logit."""
        return self.classes

    @property
    def labels(self) -> list[str]:
        """The labels that a recording may have. A label index refers to this list."""
        return self.classes

    @property
    def sampled_labels(self) -> list[int]:
        """Label indices, for each of which training samples equally many windows."""
        return list(range(len(self.classes)))

    def predict_labels(self, scores: np.ndarray) -> np.ndarray:
        """Return a label index for each row of `scores`, which has the shape (windows, classes)."""
        return scores.argmax(axis=1)

    @abstractmethod
    def compute_losses(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        """Return the loss of each window, from logits of shape (windows, outputs) and label indices."""

    @abstractmethod
    def compute_scores(self, logits: np.ndarray) -> np.ndarray:
        """Convert logits of shape (windows, outputs) to scores from 0 to 1, of shape (windows, classes)."""

    @abstractmethod
    def fit_thresholds(self, logits: np.ndarray, labels: np.ndarray, spans: np.ndarray) -> dict[str, float]:
        """Fit `cutoffs` to validation windows.

        Parameters
        ----------
        logits : ndarray, shape (windows, outputs)
        labels : ndarray of int, shape (windows,)
            Label indices.
        spans : ndarray of int, shape (windows,)
            The index of the span that each window was cut from.
        """

    @abstractmethod
    def decide_verdict(self, windows: ScoredWindows) -> Verdict:
        """Return one verdict for the windows of one recording."""


class MulticlassObjective(Objective):
    """A softmax over the classes. A verdict needs agreement between the windows."""

    name = "one_class"

    def compute_losses(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        from torch.nn import functional

        return functional.cross_entropy(logits, labels, reduction="none", label_smoothing=self.smoothing)

    def compute_scores(self, logits: np.ndarray) -> np.ndarray:
        probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        # Label smoothing gives every class a minimum probability, which is no evidence for that class.
        scores = np.maximum(probabilities - self.smoothing / logits.shape[1], 0)
        return scores / scores.sum(axis=1, keepdims=True)

    def fit_thresholds(self, logits: np.ndarray, labels: np.ndarray, spans: np.ndarray) -> dict[str, float]:
        """Fit `agreement`, the fraction of a recording's windows that must predict the same class."""
        predictions = logits.argmax(axis=1)
        votes = [np.bincount(predictions[spans == index]) for index in np.unique(spans)]
        agreement = min(counts.max() / counts.sum() for counts in votes) - MULTICLASS.agreement_margin
        return {"agreement": float(np.clip(agreement, MULTICLASS.min_agreement, MULTICLASS.max_agreement))}

    def decide_verdict(self, windows: ScoredWindows) -> Verdict:
        top_index, predictions = windows.scores.mean(axis=0).argmax(), windows.scores.argmax(axis=1)
        agrees = windows.is_familiar & (predictions == top_index)
        verdict = Verdict(self.classes[top_index], float(agrees.mean()))
        if windows.is_familiar.mean() < NOVELTY.min_familiar_fraction:
            return verdict.to_uncertain(Finding(FindingCode.NOVEL_SIGNAL))
        # An intermittent fault is still a fault, so runs of `normal` contradict no verdict.
        is_normal = windows.is_familiar & (np.array(self.classes)[predictions] == NORMAL)
        if run := windows.find_persistent_run(~agrees & ~is_normal):
            if windows.is_familiar[run.indices].mean() < NOVELTY.min_familiar_fraction:
                return verdict.to_uncertain(Finding(FindingCode.NOVEL_SIGNAL, interval=run.interval))
            label = self.classes[windows.scores[run.indices].mean(axis=0).argmax()]
            values = {"interval": run.interval, "label": label, "majority_label": verdict.label}
            return verdict.to_uncertain(Finding(FindingCode.CLASS_CHANGES, values))
        if verdict.agreement < self.cutoffs.get("agreement", MULTICLASS.min_agreement):
            return verdict.to_uncertain(Finding(FindingCode.WINDOWS_DISAGREE))
        return verdict


def parse_faults(label: str, faults: Sequence[str]) -> list[str]:
    """Split a label into the `faults` that it joins with `+`. Any other label gives an empty list.

    >>> parse_faults("inner+outer", ["ball", "inner", "outer"])
    ['inner', 'outer']
    """
    names = [label] if label in faults else label.split("+")
    return names if {*names} <= {*faults} else []


@dataclass(frozen=True)
class MultilabelObjective(Objective):
    """A sigmoid for each fault.

    `classes` are the faults and then `normal`, which has no logit: its score is 1 minus the highest fault score.
    """

    combinations: list[str] = field(default_factory=list)
    """Further labels, for recordings with several faults, such as `inner+outer`."""

    name = "each_fault"
    caveats = ("'normal' means no bearing defect detected. It is not a guarantee of health.",)

    @property
    def outputs(self) -> list[str]:
        return self.classes[:-1]

    @property
    def labels(self) -> list[str]:
        return [*self.classes, *self.combinations]

    @property
    def targets(self) -> np.ndarray:
        """Shape (labels, outputs): whether each label includes each fault."""
        return np.array(
            [[fault in parse_faults(label, self.outputs) for fault in self.outputs] for label in self.labels]
        )

    @property
    def sampled_labels(self) -> list[int]:
        # Healthy machines vary most and must be separated from every fault, so they are sampled twice as often.
        single_labels = [*super().sampled_labels, self.classes.index(NORMAL)]
        weight = SINGLE_FAULT_WEIGHT if self.combinations else 1
        return weight * single_labels + list(range(len(self.classes), len(self.labels)))

    def predict_labels(self, scores: np.ndarray) -> np.ndarray:
        predictions = super().predict_labels(scores)
        for label in range(len(self.classes), len(self.labels)):
            predictions[((scores[:, :-1] > 0.5) == self.targets[label]).all(axis=1)] = label
        return predictions

    def compute_losses(self, logits: "Tensor", labels: "Tensor") -> "Tensor":
        from torch.nn import functional

        targets = logits.new_tensor(self.targets)[labels]
        if logits.shape[1] > len(self.outputs):  # A further logit stands for any fault.
            targets = functional.pad(targets, (0, 1))
            targets[:, -1] = targets.amax(dim=1)
        targets = targets * (1 - self.smoothing) + self.smoothing / 2
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(dim=1)

    def compute_scores(self, logits: np.ndarray) -> np.ndarray:
        scores = np.exp(-np.logaddexp(0, -logits[:, : len(self.outputs)]))
        return np.concatenate([scores, 1 - scores.max(axis=1, keepdims=True)], axis=1)

    def fit_thresholds(self, logits: np.ndarray, labels: np.ndarray, spans: np.ndarray) -> dict[str, float]:
        """Fit `fault`, above which a mean score names its fault, and `normal`, above which it is `uncertain`."""
        healthy_scores = self.compute_scores(logits[labels == self.classes.index(NORMAL)])[:, :-1]
        if not len(healthy_scores):
            raise InputError("Score thresholds need healthy recordings in the validation data, and there are none.")
        quantiles = [1 - MULTILABEL.false_alarm_rate, 1 - MULTILABEL.abstention_rate]
        fault_threshold, normal_threshold = np.quantile(healthy_scores.max(axis=1), quantiles)
        return {
            "fault": max(float(fault_threshold), MIN_THRESHOLDS["fault"]),
            "normal": float(np.clip(normal_threshold, MIN_THRESHOLDS["normal"], MIN_THRESHOLDS["fault"])),
        }

    def decide_verdict(self, windows: ScoredWindows) -> Verdict:
        cutoffs, means = self.cutoffs or MIN_THRESHOLDS, windows.scores.mean(axis=0)
        agreement = float((windows.is_familiar & (windows.scores.argmax(axis=1) == means.argmax())).mean())
        verdict = Verdict(NORMAL, agreement)
        if windows.is_familiar.mean() < NOVELTY.min_familiar_fraction:
            return verdict.to_uncertain(Finding(FindingCode.NOVEL_SIGNAL))
        if means[:-1].max() > cutoffs["fault"]:
            return Verdict(self.outputs[means[:-1].argmax()], agreement)
        has_fault = windows.scores[:, :-1] > cutoffs["fault"]
        for index in np.argsort(-means[:-1]):
            if run := windows.find_persistent_run(has_fault[:, index] & windows.is_familiar):
                reason = Finding(FindingCode.FAULT_INTERVAL, {"interval": run.interval})
                return Verdict(self.outputs[index], agreement, (reason,))
        if run := windows.find_persistent_run(~windows.is_familiar):
            return verdict.to_uncertain(Finding(FindingCode.NOVEL_SIGNAL, interval=run.interval))
        if not means[:-1].max() <= cutoffs["normal"]:  # The negation makes NaN uncertain too.
            return verdict.to_uncertain(Finding(FindingCode.WEAK_SCORE))
        if (is_faulty := has_fault.any(axis=1)).mean() >= MULTILABEL.max_intermittent_fraction:
            start = windows.start_times[is_faulty.argmax()]
            values = {"fault_count": is_faulty.sum(), "window_count": len(is_faulty), "start": start}
            return verdict.to_uncertain(Finding(FindingCode.INTERMITTENT_FAULT, values))
        return verdict


OBJECTIVES: dict[str, type[Objective]] = {
    objective.name: objective for objective in (MulticlassObjective, MultilabelObjective)
}
