import numpy as np
import pytest
import torch
from torchmetrics.functional.classification import binary_calibration_error, multiclass_calibration_error

from bearing.inference.objectives import MulticlassObjective, MultilabelObjective
from bearing.training.calibration import compute_calibration


@pytest.mark.parametrize("seed", range(3))
def test_calibration_error_matches_torchmetrics(seed):
    generator = np.random.default_rng(seed)
    probabilities, labels = generator.dirichlet([0.4] * 3, 500), generator.integers(3, size=500)
    multiclass = compute_calibration(probabilities, labels, MulticlassObjective(["a", "b", "c"]))
    expected = multiclass_calibration_error(torch.tensor(probabilities), torch.tensor(labels), 3, n_bins=10)
    assert multiclass["calibration_error"] == pytest.approx(float(expected), abs=1e-5)
    assert sum(entry["count"] for entry in multiclass["reliability"]) == 500

    objective = MultilabelObjective(["a", "b", "normal"])
    multilabel = compute_calibration(probabilities[:, :2], labels, objective)
    targets = torch.tensor(objective.targets[labels]).long()
    expected = binary_calibration_error(torch.tensor(probabilities[:, :2]), targets, n_bins=10)
    assert multilabel["calibration_error"] == pytest.approx(float(expected), abs=1e-5)


def test_probability_of_one_falls_in_last_bin():
    calibration = compute_calibration(np.array([[1, 0], [0.9, 0.1]]), np.array([0, 1]), MulticlassObjective(["a", "b"]))
    assert calibration["reliability"] == [{"probability": 0.95, "frequency": 0.5, "count": 2}]
