import numpy as np
import pytest
import torch

from bearing.inference.messages import format_findings
from bearing.inference.objectives import MulticlassObjective, MultilabelObjective
from bearing.inference.result import ScoredWindows
from bearing.inference.thresholds import MULTILABEL
from bearing.utils.errors import InputError

CLASSES = ["ball", "inner", "outer", "normal"]
FAULTS = MultilabelObjective(CLASSES, cutoffs={"fault": 0.8, "normal": 0.3})
HEALTHY, INNER = [0, 0, 0, 1], [0, 1, 0, 0]


def decide_verdict(objective, scores, *, seconds=3.0, familiar=True):
    scores = np.array(scores, float)
    times = seconds * np.arange(len(scores))
    return objective.decide_verdict(ScoredWindows(scores, np.broadcast_to(familiar, len(scores)), times, seconds))


def fit_cutoffs(scores, label=3):
    logits = np.log(scores + 1e-12) - np.log(1 - scores + 1e-12)
    return FAULTS.fit_thresholds(logits, np.full(len(scores), label), np.arange(len(scores)))


@pytest.mark.parametrize(
    ("ball", "inner", "outer", "verdict"),
    [
        (0.1, 0.2, 0.0, "normal"),
        (0.1, 0.6, 0.0, "uncertain"),
        (0.9, 0.1, 0.0, "ball"),
        (0.0, 0.85, 0.95, "outer"),
        (0.0, float("nan"), 0.0, "uncertain"),
    ],
)
def test_multilabel_verdict_follows_thresholds(ball, inner, outer, verdict):
    assert decide_verdict(FAULTS, [[ball, inner, outer, 1 - max(ball, inner, outer)]]).label == verdict


def test_fitted_thresholds_give_target_rates():
    healthy = np.outer(np.linspace(0, 1, 1000) ** 10, [0, 1, 0])
    cutoffs = fit_cutoffs(healthy)
    assert np.mean(healthy[:, 1] > cutoffs["fault"]) == pytest.approx(MULTILABEL.false_alarm_rate, abs=0.002)
    assert np.mean(healthy[:, 1] > cutoffs["normal"]) == pytest.approx(MULTILABEL.abstention_rate, abs=0.002)


def test_fitted_thresholds_have_lower_bounds():
    assert fit_cutoffs(np.zeros((5, 3))) == {"fault": 0.5, "normal": 0.3}


def test_fit_thresholds_requires_healthy_windows():
    with pytest.raises(InputError, match="healthy"):
        fit_cutoffs(np.zeros((5, 3)), label=0)


def test_intermittent_fault_is_uncertain():
    assert decide_verdict(FAULTS, [*[HEALTHY] * 9, INNER] * 3).label == "uncertain"
    assert decide_verdict(FAULTS, [HEALTHY] * 9).label == "normal"


@pytest.mark.parametrize("start", [0, 500, 990])
@pytest.mark.parametrize(("objective", "verdict"), [(FAULTS, "inner"), (MulticlassObjective(CLASSES), "uncertain")])
def test_short_persistent_fault_is_reported_with_interval(objective, verdict, start):
    scores = np.array([HEALTHY] * 1000)
    scores[start : start + 10] = INNER
    label, _, reasons = decide_verdict(objective, scores)
    assert label == verdict
    assert f"from {3 * start:.1f} s to {3 * start + 30:.1f} s" in format_findings(reasons)
    assert decide_verdict(objective, [HEALTHY] * 1000, familiar=scores[:, 1] == 0).label == "uncertain"


@pytest.mark.parametrize("objective", [FAULTS, MulticlassObjective(CLASSES)])
def test_isolated_windows_are_normal(objective):
    scores = np.array([HEALTHY] * 1000)
    scores[[17, 400, 401]] = INNER
    assert decide_verdict(objective, scores).label == "normal"


def test_multilabel_objective_supports_combined_labels():
    objective = MultilabelObjective(CLASSES, combinations=["inner+outer"])
    logits = np.array([[-9.0, 9, 9], [-9, 9, -9], [-9, -9, -9]])
    assert [objective.labels[index] for index in objective.predict_labels(objective.compute_scores(logits))] == [
        "inner+outer",
        "inner",
        "normal",
    ]
    losses = objective.compute_losses(torch.tensor(logits), torch.tensor([4, 4, 3]))
    assert losses.tolist() == pytest.approx([0, 3, 0], abs=0.001)


def test_multiclass_fault_survives_normal_run():
    assert decide_verdict(MulticlassObjective(CLASSES), [*[INNER] * 90, *[HEALTHY] * 10]).label == "inner"
