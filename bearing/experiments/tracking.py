"""Log each trial of a study as a W&B run, with all of them in one group."""

import secrets
from dataclasses import replace
from pathlib import Path

from bearing.config.models import ModelConfig
from bearing.config.schema import Config
from bearing.config.transforms import ImageConfig
from bearing.experiments.plan import BASELINE, TrialRecord
from bearing.training.wandb_logger import RunLogger, create_wandb_logger


class TrialTracker:
    """Start and finish the W&B runs of one worker's trials, one at a time.

    Parameters
    ----------
    directory : Path
        The study's directory. Its name is the default group, and its ``wandb`` subdirectory holds the runs.

    Attributes
    ----------
    logger : RunLogger or None
        The logger of the running trial.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.logger: RunLogger | None = None
        self._is_offline = self._is_unavailable = False

    def start_run(self, config: Config, record: TrialRecord) -> None:
        """Start the run of a trial. After a failure no more are started, because each could wait for a timeout."""
        if self._is_unavailable or config.wandb.mode == "disabled":
            return
        group = config.wandb.group or self.directory.resolve().name
        wandb = replace(config.wandb, group=group, name=config.wandb.name or f"{group}-{record.number:04}")
        if self._is_offline:  # This skips the login check and its warning.
            wandb = replace(wandb, mode="offline")
        config = replace(config, wandb=wandb)
        if (baseline := record.settings.get(BASELINE, config.model.name)) != config.model.name:
            config = replace(config, model=ModelConfig(baseline), image=ImageConfig(baseline))
        self.logger = create_wandb_logger(config, self.directory, secrets.token_hex(6))
        self._is_unavailable = self.logger is None
        self._is_offline = self.logger is not None and self.logger.mode == "offline"

    def finish_run(self, record: TrialRecord | None) -> None:
        """Finish the running trial's run, if it has one. `record` is None if the trial was interrupted."""
        logger, self.logger = self.logger, None
        if logger is None:
            return
        if record:
            # The summary holds the best epoch's metrics, by which the study ranks. An error may contain a local path.
            excluded = {*record.settings, "error"}
            logger.log_trial(
                record.settings, {key: value for key, value in record.to_row().items() if key not in excluded}
            )
        logger.finish_run(failed=record is None or record.state == "failed")
        self._is_unavailable = logger.failed
