"""The trial plan of a sweep: grid enumeration, sampling with Optuna, Hyperband pruning and ranking."""

import json
import math
import random
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from bearing.config.compose import find_import_paths, to_overrides
from bearing.config.overrides import format_arguments
from bearing.config.plugins import parse_allowed_packages, require_allowed
from bearing.config.schema import Config
from bearing.experiments.plan import History, Settings, TrialPlan, TrialRecord, list_method_code
from bearing.sweeps.sweep_file import Parameter, SweepFile
from bearing.utils.errors import InputError

DEFAULT_CANDIDATE_COUNT = 20
RANDOM_STARTUP_COUNT = 5
"""The number of candidates that a Bayesian search samples at random before it uses TPE."""


@dataclass(frozen=True)
class Candidate:
    """One combination of the swept settings, with its trials in seed order. Failed trials are omitted."""

    settings: Settings
    trials: list[TrialRecord]

    @property
    def is_pruned(self) -> bool:
        return any(trial.state == "pruned" for trial in self.trials)

    def get_metric_values(self, metric: str) -> list[float]:
        """Return a validation metric of each trial that was run."""
        return [trial.metrics["validation"][metric] for trial in self.trials if trial.metrics]


class SweepPlan(TrialPlan):
    """A hyperparameter search. The seed is never searched: each candidate is ranked by its mean over all seeds.

    Parameters
    ----------
    sweep : SweepFile
    arguments : sequence of str
        ``key=value`` arguments from the command line, for every trial.
    candidate_count : int or None
        None selects the file's ``run_cap``, the whole grid, or `DEFAULT_CANDIDATE_COUNT`.
    seed_count : int, default 1
        The number of trials for each candidate, unless the file lists seeds.
    """

    is_adaptive = True

    def __init__(
        self, sweep: SweepFile, arguments: Sequence[str], candidate_count: int | None, seed_count: int = 1
    ) -> None:
        overrides, file_overrides = to_overrides(arguments), to_overrides(sweep.arguments)
        swept_arguments = [
            argument
            for key, parameter in sweep.parameters.items()
            for value in parameter.values
            for argument in format_arguments({key: value})
        ]
        if conflicts := overrides.keys() & {*sweep.parameters, *to_overrides(swept_arguments)}:
            raise InputError(
                f"{min(conflicts)} is swept by {sweep.name}, so it cannot also be given. Edit a copy of the file."
            )
        if overrides.keys() & {"experiment", "data"}:  # Each data source has its own default experiment.
            file_overrides = {key: text for key, text in file_overrides.items() if key not in ("experiment", "data")}
        # Only the command line can authorize imports.
        file_overrides.pop("allow", None)
        self._allowed = [*parse_allowed_packages(overrides.get("allow")), *find_import_paths(arguments)]
        self._swept_code = [path for argument in swept_arguments for path in find_import_paths([argument])]
        require_allowed(self._swept_code, self._allowed, f"The sweep file {sweep.name}")
        super().__init__(sweep.name, [f"{key}={text}" for key, text in (file_overrides | overrides).items()], [])

        self.sweep, self._sampler_seed, self._seed_count = sweep, overrides.get("seed", "0"), seed_count
        self._sign = -1 if sweep.maximize else 1
        self._search_space = {key: parameter for key, parameter in sweep.parameters.items() if key != "seed"}
        self.seeds = _get_listed_seeds(sweep, seed_count)
        is_grid = sweep.method == "grid" or not self._search_space
        self._grid = {key: parameter.list_values() for key, parameter in sweep.parameters.items()} if is_grid else {}
        self._candidate_count = candidate_count or sweep.run_cap or DEFAULT_CANDIDATE_COUNT
        if is_grid:
            grid_size = math.prod(len(self._grid[key]) for key in self._search_space)
            self._candidate_count = min(candidate_count or sweep.run_cap or grid_size, grid_size)
        if seed_count > 1:
            first_seed = self.compose_first_config().seed
            self.seeds = list(range(first_seed, first_seed + seed_count))
            self._grid |= {"seed": self.seeds} if is_grid else {}

    @property
    def trials_per_candidate(self) -> int:
        return len(self.seeds) or 1

    @property
    def trial_count(self) -> int:
        return self._candidate_count * self.trials_per_candidate

    def get_identity(self) -> Any:
        return {  # These keys are stored in study.json.
            "method": self.sweep.method,
            "metric": self.sweep.metric,
            "maximise": self.sweep.maximize,
            "parameters": {key: asdict(parameter) for key, parameter in self.sweep.parameters.items()},
            "pruning_epochs": self.sweep.pruning_epochs,
            "kept_share": self.sweep.survival_fraction,
            **({"seeds": self._seed_count} if self._seed_count > 1 else {}),
        }

    def list_swept_code(self) -> list[str]:
        import_paths = list(self._swept_code)
        if "experiment" in self.sweep.parameters:  # An experiment's file may name plugins too.
            for name in self.sweep.parameters["experiment"].values:
                with suppress(InputError):  # Its trials will fail, and report the error.
                    import_paths += list_method_code(self.compose_config({"experiment": name}))
        return import_paths

    def should_log_to_wandb(self, config: Config) -> bool:
        return True

    def get_block_start(self, trial_number: int) -> int:
        return trial_number - trial_number % self.trials_per_candidate

    def compose_config(self, settings: Settings) -> Config:
        config = super().compose_config(settings)
        require_allowed(config.plugin_paths, self._allowed, f"The sweep file {self.name}")
        if not config.split.validation:
            raise InputError("A sweep selects its winner on validation data: raise split.validation.")
        if config.trainer.options.get("limit_val_batches") == 0:
            raise InputError("A sweep selects its winner on validation data: raise trainer.limit_val_batches.")
        config.test.enabled = False
        # With a split for each seed, one seed's validation data would be another's test data.
        if config.split.seed is None and not self._is_first_seed(settings):
            config.split.seed = self.seeds[0]
        return config

    def should_test_winner(self, settings: Settings) -> bool:
        """Return the value of ``test.enabled`` that the user requested."""
        return super().compose_config(settings).test.enabled

    def propose_settings(self, trial_number: int, records: Sequence[TrialRecord]) -> Settings:
        if self._grid:
            settings, remainder = {}, trial_number
            for key, values in reversed(self._grid.items()):
                remainder, index = divmod(remainder, len(values))
                settings[key] = values[index]
            return dict(reversed(settings.items()))
        candidate_index, seed_index = divmod(trial_number, self.trials_per_candidate)
        seed_setting = {"seed": self.seeds[seed_index]} if self.seeds else {}
        for record in records:
            if record.number != trial_number and record.number // self.trials_per_candidate == candidate_index:
                return record.settings | seed_setting
        return self._sample_candidate(candidate_index, records) | seed_setting

    def should_prune(self, settings: Settings, history: History, records: Sequence[TrialRecord]) -> bool:
        """Apply W&B's Hyperband rule, which ranks a trial among all that reached this epoch, including pruned ones."""
        epoch_count, metric = len(history), self.sweep.metric
        if epoch_count not in self.sweep.pruning_epochs or not self._is_first_seed(settings):
            return False
        first_trials = (candidate.trials[0] for candidate in self._group_candidates(records))
        histories = [history, *(trial.metrics.get("history", []) for trial in first_trials)]
        costs = sorted(self._sign * other[epoch_count - 1][metric] for other in histories if len(other) >= epoch_count)
        best_cost = min(self._sign * epoch_metrics[metric] for epoch_metrics in history)
        return best_cost > costs[int(self.sweep.survival_fraction * len(costs))]

    def should_skip(self, settings: Settings, records: Sequence[TrialRecord]) -> bool:
        """Skip the remaining seeds of a candidate whose first seed was pruned."""
        return not self._is_first_seed(settings) and any(
            candidate.is_pruned and candidate.settings == _remove_seed(settings)
            for candidate in self._group_candidates(records)
        )

    def select_contenders(self, records: Sequence[TrialRecord]) -> set[int]:
        ranking = [candidate for candidate in self.rank_candidates(records) if not candidate.is_pruned]
        unfinished = [candidate for candidate in ranking if len(candidate.trials) < self.trials_per_candidate]
        return {trial.number for candidate in ranking[:1] + unfinished for trial in candidate.trials}

    def rank_candidates(self, records: Sequence[TrialRecord]) -> list[Candidate]:
        """Sort the candidates, best first. A mean over fewer seeds is noisier, so it ranks after complete ones."""
        return sorted(
            self._group_candidates(records),
            key=lambda candidate: (
                candidate.is_pruned,
                -len(candidate.trials),
                self._sign * self.compute_objective(candidate),
            ),
        )

    def compute_objective(self, candidate: Candidate) -> float:
        """Return the sweep's metric, averaged over the candidate's seeds."""
        return statistics.fmean(candidate.get_metric_values(self.sweep.metric))

    def _group_candidates(self, records: Sequence[TrialRecord]) -> list[Candidate]:
        """Group trials by their settings, in order of the first trial. Duplicate samples form one candidate."""
        groups: dict[str, dict[Any, TrialRecord]] = {}
        for record in sorted(records, key=lambda record: (record.state != "complete", record.number)):
            if record.state != "failed":
                key = json.dumps(_remove_seed(record.settings), sort_keys=True)
                groups.setdefault(key, {}).setdefault(record.settings.get("seed"), record)
        trial_lists = (
            [by_seed[seed] for seed in sorted(by_seed, key=self._get_seed_index)] for by_seed in groups.values()
        )
        candidates = [Candidate(_remove_seed(trials[0].settings), trials) for trials in trial_lists]
        return sorted(candidates, key=lambda candidate: candidate.trials[0].number)

    def _get_seed_index(self, seed: Any) -> int:
        return self.seeds.index(seed) if self.seeds else 0

    def _is_first_seed(self, settings: Settings) -> bool:
        return self._get_seed_index(settings.get("seed")) == 0

    def _sample_candidate(self, candidate_index: int, records: Sequence[TrialRecord]) -> Settings:
        """Rebuild an Optuna study from the records, so that any worker can propose the next candidate."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = random.Random(f"{self._sampler_seed} {candidate_index}").getrandbits(32)
        study = optuna.create_study(
            direction="maximize" if self.sweep.maximize else "minimize",
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_STARTUP_COUNT)
            if self.sweep.method == "bayes"
            else optuna.samplers.RandomSampler(seed),
        )
        space = self._search_space
        distributions = {key: _create_distribution(parameter) for key, parameter in space.items()}
        study.add_trials(
            optuna.trial.create_trial(
                value=self.compute_objective(candidate),
                distributions=distributions,
                params={
                    key: json.dumps(value) if space[key].values else value for key, value in candidate.settings.items()
                },
            )
            for candidate in self._group_candidates(records)
            if candidate.is_pruned or len(candidate.trials) == self.trials_per_candidate
        )
        sample = study.ask(distributions).params
        return {key: json.loads(sample[key]) if parameter.values else sample[key] for key, parameter in space.items()}


def _remove_seed(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if key != "seed"}


def _get_listed_seeds(sweep: SweepFile, seed_count: int) -> list[int]:
    if (parameter := sweep.parameters.get("seed")) is None:
        return []
    if seed_count > 1:
        raise InputError(f"{sweep.name} lists its own seeds, so seeds= cannot also be given.")
    if not parameter.values and sweep.method != "grid":
        raise InputError(
            f"{sweep.name} samples the seed, which would bias the winner's score. List its `values`, or use seeds=3."
        )
    seeds = list(parameter.list_values())
    if not all(isinstance(seed, int) for seed in seeds) or len(set(seeds)) < len(seeds):
        raise InputError(f"The seeds of {sweep.name} must be distinct integers.")
    return seeds


def _create_distribution(parameter: Parameter) -> Any:
    from optuna import distributions

    if parameter.values:  # Encoded as JSON, because Optuna's categories cannot be lists.
        return distributions.CategoricalDistribution([json.dumps(value) for value in parameter.values])
    if parameter.whole:
        return distributions.IntDistribution(int(parameter.low), int(parameter.high), step=int(parameter.step or 1))
    low, high = round(parameter.low, 15), round(parameter.high, 15)
    return distributions.FloatDistribution(low, high, log=parameter.log, step=parameter.step)
