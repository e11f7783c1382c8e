"""Fit the calibrated decision of a model that searches the speed to labelled recordings."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp

from bearing.datasets.simulated import sample_acquisition, sample_bearing
from bearing.inference.calibration import Calibration, DecisionInput, compute_component_terms, compute_damage_terms
from bearing.inference.predictor import Predictor
from bearing.simulation.field import FieldMachine
from bearing.utils.errors import InputError
from bearing.vibration.candidates import COMPONENTS
from benchmarks.verdict_cases import FASTER, LOW_RATE, NO_BEARING, SLOWER, STATED, WRONG_BEARING, WRONG_SPEED, Example

CASE_WEIGHTS = {
    STATED: 1,
    SLOWER: 0.15,
    FASTER: 0.15,
    LOW_RATE: 0.2,
    WRONG_BEARING: 0.3,
    WRONG_SPEED: 0.2,
    NO_BEARING: 0.3,
}
"""Within a case, each machine has the same weight, half of it on its healthy signals."""
L2_PENALTY = 0.001
SIMULATED, SIMULATED_COUNT, SIMULATION_SEED = "simulated", 400, 1
"""The healthy simulated machines together have the weight of two real ones."""


class Observation(NamedTuple):
    """What the decision read for one case of one example."""

    machine: str
    case: str
    label: str
    inputs: DecisionInput


def collect_observations(model: Predictor, examples: Iterable[Example]) -> list[Observation]:
    """Diagnose each example in each case of `CASE_WEIGHTS`. Refused recordings are left out."""
    observations = []
    for example in examples:
        for case in CASE_WEIGHTS:
            recording, arguments = example.create_case(case)
            with suppress(InputError):
                if damage := model.diagnose(recording, **arguments).damage:
                    observations.append(Observation(example.machine, case, example.label, damage.inputs))
    return observations


def simulate_observations(model: Predictor) -> list[Observation]:
    """Diagnose healthy simulated machines, which have the belts and the harmless impacts that the real ones lack."""
    observations = []
    for index in range(SIMULATED_COUNT):
        rng = np.random.default_rng((SIMULATION_SEED, index))
        orders = sample_bearing(rng)
        rpm, sample_rate, sample_count = sample_acquisition(rng, orders)
        samples = FieldMachine(
            "normal", rpm, orders, sample_rate, sample_count, (SIMULATION_SEED, index, 1)
        ).synthesize()
        for case, columns in ((STATED, orders.to_columns()), (NO_BEARING, {})):
            with suppress(InputError):
                if damage := model.diagnose(samples, sample_rate=sample_rate, rpm=rpm, **columns).damage:
                    observations.append(Observation(SIMULATED, case, "normal", damage.inputs))
    return observations


def fit_calibration(observations: Sequence[Observation]) -> Calibration:
    """Fit the coefficients by penalized maximum likelihood. The thresholds keep their defaults."""
    groups = [(observation.machine, observation.case, observation.label == "normal") for observation in observations]
    counts = Counter(groups)
    weights = np.array([CASE_WEIGHTS[group[1]] * (1 + (group[0] == SIMULATED)) / counts[group] for group in groups])
    has_orders, is_healthy = np.array([(case != NO_BEARING, is_healthy) for _, case, is_healthy in groups]).T

    rows = [compute_damage_terms(observation.inputs) for observation in observations]
    damage_terms = [{name: (0, term) for name, term in row.items()} for row in rows]
    damage = _fit_softmax(damage_terms, np.column_stack([is_healthy, ~is_healthy]), weights)

    selected = [observations[index] for index in np.flatnonzero(has_orders)]
    terms = [compute_component_terms(observation.inputs) for observation in selected]
    calibration = Calibration(damage, dict.fromkeys(terms[0], 0))
    # A healthy signal is `unidentified`, as far as it passes for damaged. With a wrong speed or geometry, the right
    # component and `unidentified` are both right answers.
    factors = [calibration.predict(row.inputs)[0] if row.label == "normal" else 1 for row in selected]
    targets = [
        [*(row.label == name for name in COMPONENTS), row.label == "normal" or row.case in (WRONG_BEARING, WRONG_SPEED)]
        for row in selected
    ]
    return replace(calibration, component=_fit_softmax(terms, np.array(targets), weights[has_orders] * factors))


def _fit_softmax(terms: Sequence[Mapping[str, Any]], targets: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """Fit one coefficient for each term, which has a value for each class. A row may have several right classes."""
    design, mask = np.array([list(row.values()) for row in terms]).mT, np.where(targets, 0, -np.inf)

    def compute_loss(coefficients: np.ndarray) -> float:
        log_likelihoods = logsumexp(log_softmax(design @ coefficients, axis=1) + mask, axis=1)
        return L2_PENALTY * coefficients @ coefficients - np.average(log_likelihoods, weights=weights)

    coefficients = minimize(compute_loss, np.zeros(design.shape[-1]), method="L-BFGS-B").x
    return dict(zip(terms[0], coefficients.round(2).tolist(), strict=True))
