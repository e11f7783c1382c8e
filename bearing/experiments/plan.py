"""Trial plans, which define the trials of a study, and the records of finished trials."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from bearing.config.compose import compose, to_overrides
from bearing.config.models import NetworkConfig
from bearing.config.overrides import format_arguments
from bearing.config.schema import COMPONENT_SECTIONS, AugmentConfig, ComponentConfig, Config, WandbConfig
from bearing.config.validation import reject_settings
from bearing.data.recipe_selection import compose_for_recordings
from bearing.utils.errors import InputError

Settings = dict[str, Any]
"""Config values by their dotted command-line keys."""
History = Sequence[Mapping[str, float]]
"""The metrics of each epoch, in order."""

BASELINE = "baseline"
"""A case with this key runs the named baseline instead of its image and model, with all its other settings."""
FOREST, RQA = "forest", "rqa"
FOREST_BASELINES = (FOREST, RQA)
"""The baselines that fit a random forest, and train no network."""
MAX_VALIDATED_TRIALS = 64


@dataclass(frozen=True)
class TrialRecord:
    """The result of one trial. The field names are the keys of ``trials/NNNN.json``.

    Attributes
    ----------
    number : int
        Index of the trial in its plan.
    settings : dict
        The settings that distinguish this trial from the others.
    state : {"complete", "pruned", "failed"}
    seconds : float
        Wall time of the trial.
    metrics : dict
        The same content as the ``metrics.json`` of a run.
    error : str
        The error message of a failed trial.
    """

    number: int
    settings: Settings
    state: str
    seconds: float
    metrics: dict[str, Any] = field(default_factory=dict)
    error: str = ""

    def to_row(self) -> dict[str, Any]:
        """Return this trial's row of ``trials.csv``."""
        test_metrics = self.metrics.get("test", {})
        numeric_settings = {key: value for key, value in self.settings.items() if isinstance(value, int | float)}
        return {
            "trial": self.number,
            "state": self.state,
            **dict(argument.split("=", 1) for argument in format_arguments(self.settings)) | numeric_settings,
            **self.metrics.get("validation", {}),
            **{f"test_{key}": value for key, value in test_metrics.items() if isinstance(value, int | float)},
            **({"leaky": self.metrics["split"]["leaky"]} if test_metrics else {}),
            "seconds": round(self.seconds, 2),
            "error": self.error,
        }


def compute_spread(values: Sequence[float]) -> dict[str, float]:
    """Return the ``mean`` and the sample standard ``deviation``, which is 0 for a single value."""
    return {"mean": statistics.mean(values), "deviation": statistics.stdev(values) if len(values) > 1 else 0.0}


def format_spread(spread: Mapping[str, float]) -> str:
    """Format the `compute_spread` of fractions as percentages."""
    return f"{100 * spread['mean']:.2f} ± {100 * spread['deviation']:.2f}"


def require_no_failures(records: Sequence[TrialRecord]) -> None:
    """Raise `InputError` if any trial failed."""
    if failed := [record for record in records if record.state == "failed"]:
        raise InputError(
            f"{len(failed)} of {len(records)} runs failed, and are excluded from the means. "
            f"The first error: {failed[0].error}"
        )


def collect_notes(records: Sequence[TrialRecord]) -> list[str]:
    """Return the distinct notes of all trials, in order of first occurrence."""
    return list(dict.fromkeys(note for record in records for note in record.metrics["notes"]))


@dataclass
class TrialPlan:
    """A fixed list of trials. Subclasses add adaptive search, pruning and paired comparisons.

    Attributes
    ----------
    name : str
        Prefix of the study's default directory name.
    shared_arguments : list of str
        ``key=value`` arguments for every trial.
    cases : sequence of dict
        The settings of each trial, which override `shared_arguments`.
    """

    name: str
    shared_arguments: list[str]
    cases: Sequence[Settings]

    is_adaptive: ClassVar[bool] = False
    """Whether proposals, pruning or the choice of a winner depend on the records of other trials."""

    @property
    def trial_count(self) -> int:
        return len(self.cases)

    def get_identity(self) -> Any:
        """Return JSON-serializable data that two commands must share to work on one study."""
        return self.cases

    def compose_other_configs(self) -> dict[str, Config]:
        """Return, by name, the configs besides the first trial's that are part of the study's identity."""
        return {}

    def list_swept_code(self) -> list[str]:
        """Return the import paths that only later trials use."""
        return []

    def get_excluded_checkpoints(self) -> list[str]:
        """Return the ``model.weights`` paths whose training data is excluded from every trial's test split."""
        return []

    def should_save_predictions(self, config: Config) -> bool:
        """Return whether to write the trial's test predictions."""
        # Nearest-neighbour studies have thousands of trials, and the CSV would double the time of each.
        return isinstance(config.model, NetworkConfig)

    def should_log_to_wandb(self, config: Config) -> bool:
        """Return whether the trial is a W&B run. By default, only a ``wandb.*`` setting requests that."""
        return config.wandb != WandbConfig() or any(
            key.startswith("wandb.") for key in to_overrides(self.shared_arguments)
        )

    def propose_settings(self, trial_number: int, records: Sequence[TrialRecord]) -> Settings:
        """Return the settings of a trial, given the `records` of the finished ones."""
        return self.cases[trial_number]

    def should_prune(self, settings: Settings, history: History, records: Sequence[TrialRecord]) -> bool:
        """Return whether to stop a running trial after the epochs in `history`."""
        return False

    def should_skip(self, settings: Settings, records: Sequence[TrialRecord]) -> bool:
        """Return whether to record a trial as pruned without starting it."""
        return False

    def get_block_start(self, trial_number: int) -> int:
        """Return the first trial of the block, such as the seeds of one candidate, that shares one lock."""
        return trial_number

    def select_contenders(self, records: Sequence[TrialRecord]) -> set[int]:
        """Return the numbers of the trials that can still win, whose checkpoints must be retained."""
        return set()

    def get_arguments(self, settings: Settings) -> list[str]:
        """Return the arguments of ``bearing train`` for a trial with these settings."""
        return [*self.shared_arguments, *format_arguments(settings)]

    def compose_config(self, settings: Settings) -> Config:
        """Compose and validate the config of a trial with these settings."""
        arguments = self.get_arguments({key: value for key, value in settings.items() if key != BASELINE})
        config = compose_for_recordings(arguments)
        uploads = ["wandb.upload_checkpoint", "wandb.upload_recordings"]
        reject_settings(config, uploads, uploads, "the trials of a study upload no files")
        if "limit_test_batches" in config.trainer.options:
            raise InputError("A study scores whole test splits, so trainer.limit_test_batches cannot be given.")
        if config.trainer.distributed:
            raise InputError("A trial uses one device. To use more, start the same command once on each.")
        if BASELINE in settings:
            config = remove_method_components(config)
        return _substitute_wdcnn(config) if settings.get(BASELINE) == "wdcnn" else config

    def compose_first_config(self) -> Config:
        """Return the first valid config, so that a misspelt key fails early and a bad value fails only its trials."""
        errors = []
        for trial_number in range(min(self.trial_count, MAX_VALIDATED_TRIALS)):
            try:
                return self.compose_config(self.propose_settings(trial_number, []))
            except InputError as error:
                errors.append(error)
        raise errors[0] if errors else InputError("There is no case to run.")


def list_method_code(config: Config) -> list[str]:
    """List the import paths of the plugins that can affect a trial's results, which are all but the logger."""
    return replace(config, logger=ComponentConfig()).plugin_paths


def remove_method_components(config: Config) -> Config:
    """Reset what a baseline must not inherit: the module, loss, optimizer, scheduler, callbacks and Trainer options."""
    defaults = {name: section_type() for name, section_type in COMPONENT_SECTIONS.items() if name != "logger"}
    options = {key: value for key, value in config.trainer.options.items() if key == "logger"}
    return replace(config, trainer=replace(config.trainer, options=options), **defaults)


def _substitute_wdcnn(config: Config) -> Config:
    wdcnn = compose(["experiment=wdcnn"])
    # A recipe that trains no network has no augmentation or epoch count for the baseline to inherit.
    if not isinstance(config.model, NetworkConfig):
        trainer = replace(config.trainer, max_epochs=wdcnn.trainer.max_epochs)
        config = replace(config, augment=AugmentConfig(), loader=wdcnn.loader, trainer=trainer)
    # The dense layer needs a fixed length, and the kernels need one sample rate.
    resample = config.window.resample or bool(config.window.revolutions)
    window = replace(config.window, revolutions=None, about_revolutions=None, resample=resample)
    return replace(config, window=window, image=wdcnn.image, model=wdcnn.model)
