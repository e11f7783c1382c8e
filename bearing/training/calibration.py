"""The calibration of predicted probabilities."""

from typing import Any

import numpy as np

from bearing.inference.objectives import MultilabelObjective, Objective

BIN_COUNT = 10


def compute_calibration(probabilities: np.ndarray, labels: np.ndarray, objective: Objective) -> dict[str, Any]:
    """Compute the expected calibration error and the bins of a reliability diagram.

    A multiclass model is scored on the probability of its predicted class. A multilabel model is scored on the
    probability of each fault, pooled over the faults.

    Parameters
    ----------
    probabilities : ndarray of shape (windows, outputs)
    labels : ndarray of shape (windows,)
        Indices into `objective.labels`.
    objective : Objective

    Returns
    -------
    dict
        ``calibration_error`` is the count-weighted mean of ``|frequency - probability|`` over `BIN_COUNT` bins of
        equal width. ``reliability`` lists each non-empty bin's mean ``probability``, ``frequency`` and ``count``.
        The dictionary is empty if a probability is NaN.
    """
    if isinstance(objective, MultilabelObjective):
        confidences, outcomes = probabilities.ravel(), objective.targets[labels].ravel()
    else:
        confidences, outcomes = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    if np.isnan(confidences).any():
        return {}
    bin_indices = np.minimum((confidences * BIN_COUNT).astype(int), BIN_COUNT - 1)
    masks = [bin_indices == index for index in np.unique(bin_indices)]
    bins = [
        {
            "probability": float(confidences[mask].mean()),
            "frequency": float(outcomes[mask].mean()),
            "count": int(mask.sum()),
        }
        for mask in masks
    ]
    error = sum(entry["count"] * abs(entry["frequency"] - entry["probability"]) for entry in bins) / len(confidences)
    return {"calibration_error": error, "reliability": bins}
