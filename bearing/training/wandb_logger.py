"""Send a run's config, metrics and figures to W&B, and nothing about the computer. Its failures never reach the run."""

import io
import os
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger
from PIL import Image

from bearing.config.compose import flatten_config
from bearing.config.presets import GROUPS
from bearing.config.schema import COMPONENT_SECTIONS, Config
from bearing.training.run_directory import is_wandb_sweep_trial
from bearing.utils.console import print_warning
from bearing.utils.filesystem import write_text

TIMEOUT_SECONDS = 30
PATH_SETTINGS = ("output_dir", "cache_dir", "data.root", "data.manifest", "model.weights")
"""Settings of which only the last part is sent."""
PRIVACY_SETTINGS: dict[str, Any] = {
    "host": "",
    "console": "off",
    "silent": True,
    "disable_git": True,
    "disable_code": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


def resolve_wandb_mode(config: Config) -> str:
    """Return `wandb.mode`, or else what W&B itself is set to. Never `online` without a login, which would prompt."""
    requested = config.wandb.mode if config.wandb.mode != "auto" else os.environ.get("WANDB_MODE")
    if requested in ("offline", "disabled"):
        return requested
    import wandb

    # Unless it is silent, the check for a login asks the server for the user's name.
    session: dict[str, Any] = {"silent": True} | ({"mode": "online"} if requested == "online" else {})
    configured = wandb.setup(wandb.Settings(**session)).settings.mode
    if configured in ("offline", "dryrun", "disabled"):  # By `wandb offline` or `wandb disabled`.
        return configured.replace("dryrun", "offline")
    is_private_data = config.data.name == "files" or config.data.manifest
    uploads = config.wandb.upload_checkpoint or config.wandb.upload_recordings
    if is_private_data and not (requested or uploads or is_wandb_sweep_trial()):
        return "offline"
    if wandb.login(prompt=False, verify=False):
        return "online"
    if requested or is_wandb_sweep_trial():
        print_warning("You are not logged in to W&B, so this run stays offline. `wandb login` changes that.")
    return "offline"


def create_wandb_logger(config: Config, directory: Path, run_id: str | None = None) -> "RunLogger | None":
    """Start a W&B run, or return None if W&B is disabled or fails. By default `directory` stores the run's id."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    try:
        mode = resolve_wandb_mode(config)
        return None if mode == "disabled" else RunLogger(config, directory, mode, run_id or _get_run_id(directory))
    except Exception as error:
        _report_failure(error)
        return None


def _suppress_failures(method: Callable[..., None]) -> Any:
    @wraps(method)
    def call_guarded(logger: "RunLogger", *arguments: Any, **options: Any) -> None:
        if not logger.failed:
            try:
                method(logger, *arguments, **options)
            except Exception as error:
                logger.failed = True
                _report_failure(error)

    return call_guarded


def _report_failure(error: Exception) -> None:
    print_warning(f"W&B failed ({error}). The run continues without it, and writes all results to its directory.")


class RunLogger(WandbLogger):
    """A WandbLogger that sends nothing about the computer, and reports a failure without raising it."""

    def __init__(self, config: Config, directory: Path, mode: str, run_id: str) -> None:
        import wandb

        settings = flatten_config(config)
        settings |= {key: Path(settings[key]).name for key in PATH_SETTINGS if settings.get(key)}
        # Sweep files choose with `model: alexnet`, so that is the name under which the choice appears.
        settings |= {group: settings.pop(f"{group}.name") for group in GROUPS}
        for name in (*COMPONENT_SECTIONS, "trainer"):  # An argument may be a path, or a logger's API key.
            arguments = settings.pop(f"{name}.options")
            settings |= {f"{name}.{key}": value for key, value in arguments.items() if isinstance(value, int | float)}
        timeouts: dict[str, Any] = {"init_timeout": TIMEOUT_SECONDS, "finish_timeout": 4 * TIMEOUT_SECONDS}
        super().__init__(
            name=config.wandb.name or directory.resolve().name,
            save_dir=directory,
            id=run_id,
            project=config.wandb.project or os.environ.get("WANDB_PROJECT", "bearing"),
            entity=config.wandb.entity,
            group=config.wandb.group,
            tags=config.wandb.tags or None,
            mode=mode,
            resume="allow" if mode == "online" and not is_wandb_sweep_trial() else None,
            reinit="finish_previous",
            config=settings,
            settings=wandb.Settings(**timeouts | PRIVACY_SETTINGS),
        )
        self.uploads, self.directory, self.mode, self.failed = config.wandb, directory, mode, False
        self.experiment  # noqa: B018 - starts the run here, where a failure can be caught

    log_metrics = _suppress_failures(WandbLogger.log_metrics)

    def log_hyperparams(self, params: Any) -> None:
        """Do nothing: the run's config has them already, under the names that sweep files use."""

    @_suppress_failures
    def log_results(self, metrics: Mapping[str, Any], figures: Mapping[str, bytes], files: Sequence[str]) -> None:
        import wandb

        run, test = self.experiment, metrics.get("test", {})
        run.log({name: wandb.Image(Image.open(io.BytesIO(png))) for name, png in figures.items()})
        # W&B ranks a sweep's runs by their summary, which would otherwise be the last epoch's.
        run.summary.update(metrics["validation"])
        run.summary.update({f"test_{key}": test[key] for key in test if isinstance(test[key], int | float)})
        if self.uploads.upload_checkpoint:
            run.log_artifact(self.directory / "best.ckpt", name=f"model-{run.id}", type="model")
        if self.uploads.upload_recordings:
            recordings = wandb.Artifact(f"recordings-{run.id}", type="dataset")
            for index, file in enumerate(files):
                recordings.add_file(file, name=f"{index}/{Path(file).name}")
            run.log_artifact(recordings)

    @_suppress_failures
    def log_trial(self, settings: Mapping[str, Any], summary: Mapping[str, Any]) -> None:
        """Add a trial's swept settings that the run's config lacks, such as a callback's argument, and its summary."""
        run = self.experiment
        for key, value in settings.items():
            if key not in run.config and not isinstance(value, dict):  # A mapping may hold a logger's API key.
                # A recipe's name or an experiment's file may contain a path, of which only the last part is sent.
                run.config[key] = re.sub(r"[^=]*[/\\]", "", value) if isinstance(value, str) else value
        run.summary.update(dict(summary))

    @_suppress_failures
    def finish_run(self, *, failed: bool) -> None:
        self.experiment.finish(exit_code=int(failed))


def _get_run_id(directory: Path) -> str:
    """Keep the id in the run directory, so that a resumed run continues the same W&B run."""
    path = directory / "wandb_id.txt"
    if not path.exists():
        write_text(path, os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6))
    return path.read_text()
