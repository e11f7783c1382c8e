"""A whole training run, from a config to a run directory."""

import dataclasses
import os
import secrets
import signal
from pathlib import Path
from typing import Any, Self

import lightning
from lightning.pytorch.callbacks import LambdaCallback

from bearing.config.models import NetworkConfig
from bearing.config.schema import Config
from bearing.data.datamodule import BearingDataModule
from bearing.reporting import run_console as summary
from bearing.reporting.model_figures import render_prediction_figures
from bearing.reporting.run_page import render_run_figures, write_run_report
from bearing.serialization.checkpoint import Checkpoint
from bearing.tasks.base import BearingModule
from bearing.training.factory import create_datamodule, create_module, prepare_from_config, read_recordings
from bearing.training.metrics import Predictions, compute_results, diagnose_test_spans
from bearing.training.run_directory import format_resume_command, is_wandb_sweep_trial, lock_run_directory, save_config
from bearing.training.trainer import create_fit_trainer, create_plugin_loggers, fit_module, is_logging_enabled
from bearing.training.wandb_logger import RunLogger, create_wandb_logger
from bearing.utils.console import print_message
from bearing.utils.errors import InputError
from bearing.utils.filesystem import create_output_directory, write_json


def run_training(config: Config, *, command: str = "", resume: Path | None = None) -> Path | None:
    """Train, test and report. Returns the run directory; of several processes, only the first has one."""
    if not is_wandb_sweep_trial():
        return _train_and_report(config, command, resume, _StopRequest())
    with _StopRequest() as stop:
        return _train_and_report(_configure_sweep_trial(config), command, resume, stop)
    return None


class _StopRequest:
    """Treat SIGINT and SIGTERM as one request to stop a sweep's trial, which then exits with status 0.

    W&B sends SIGINT from the run's own poll and SIGTERM from its agent. The agent quits after five error statuses.
    """

    SIGNALS = (signal.SIGINT, signal.SIGTERM)

    def __init__(self) -> None:
        self.received, self.interruptible = False, True

    def __enter__(self) -> Self:
        self._previous = [signal.signal(number, self._handle_signal) for number in self.SIGNALS]
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        for number, previous in zip(self.SIGNALS, self._previous, strict=True):
            signal.signal(number, signal.SIG_IGN if self.received else previous)
        return kind is KeyboardInterrupt

    def _handle_signal(self, *_: object) -> None:
        self.received = True
        if self.interruptible:
            self.interruptible = False
            raise KeyboardInterrupt


def _train_and_report(config: Config, command: str, resume: Path | None, stop: _StopRequest) -> Path | None:
    data = create_datamodule(config, prepare_from_config(config, read_recordings(config)))
    has_weights = resume and (resume / "last.ckpt").exists()
    module = create_module(_remove_initial_weights(config) if has_weights else config).prepare(data)
    if resume:
        _require_matching_checkpoints(resume, data)
    epoch_printer = LambdaCallback(on_train_epoch_end=summary.print_epoch)
    trainer = create_fit_trainer(
        config, [epoch_printer], checkpoint_names=["best"] if is_wandb_sweep_trial() else ["best", "last"]
    )
    if not trainer.is_global_zero:
        fit_module(trainer, module, data, resume)
        compute_results(config, trainer, module, data)
        return None

    summary.print_data_summary(data.task)
    directory = resume or create_output_directory(config.output_dir, f"{config.image.name}-{config.model.name}")
    with lock_run_directory(directory):
        if not resume:
            save_config(config, command, directory)
        print_message(f"Run directory: {directory}")
        logger = None
        if is_logging_enabled(config):
            plugin_loggers, logger = create_plugin_loggers(config, directory), create_wandb_logger(config, directory)
            trainer.loggers = [*plugin_loggers, *filter(None, [logger])]
        stopped = False
        try:
            _fit_until_stopped(trainer, module, data, directory)
            stop.interruptible = False
            _write_results(*compute_results(config, trainer, module, data), module, data, directory, command, logger)
        except KeyboardInterrupt:
            if not (stopped := is_wandb_sweep_trial()):
                raise KeyboardInterrupt(f"Resume with: {format_resume_command(config, directory)}") from None
        finally:
            if logger:
                logger.finish_run(failed=not (stopped or (directory / "metrics.json").exists()))
    return directory


def _fit_until_stopped(
    trainer: lightning.Trainer, module: BearingModule, data: BearingDataModule, directory: Path
) -> None:
    """Fit the module. A trial that W&B's agent stops is finished with its best epoch so far."""
    try:
        fit_module(trainer, module, data, directory)
    except KeyboardInterrupt:
        if not (is_wandb_sweep_trial() and (directory / "best.ckpt").exists()):
            raise
        module.notes.append("The sweep stopped this trial early.")


def _write_results(
    metrics: dict[str, Any],
    predictions: Predictions | None,
    module: BearingModule,
    data: BearingDataModule,
    directory: Path,
    command: str,
    logger: RunLogger | None,
) -> None:
    if predictions:
        predictions.write_csv(directory)
        metrics["verdicts"] = diagnose_test_spans(module.create_predictor(), data)
    figures = render_run_figures(
        metrics, data.dataset("validation" if len(data.task.windows["validation"]) else "train")
    )
    if predictions:
        figures |= render_prediction_figures(module.create_predictor(), data.dataset("test"), predictions.scores)
    write_run_report(directory, metrics, figures, data.task, command)
    write_json(directory / "metrics.json", metrics)  # Last, because it marks the run as finished.
    summary.print_results(metrics, directory, printed_notes=data.task.notes)
    if logger:
        files = {str(signal.columns["file"]) for signal in data.task.recordings.signals if "file" in signal.columns}
        logger.log_results(metrics, figures, sorted(files))


def _require_matching_checkpoints(directory: Path, data: BearingDataModule) -> None:
    """Resuming replaces the directory's checkpoints, so they must have been trained on these very windows."""
    for path in (directory / "best.ckpt", directory / "last.ckpt"):
        if path.exists() and Checkpoint.load(path).provenance.data_digest != data.task.digest:
            raise InputError(f"The recordings have changed since {path} was written. Start a new run.")


def _configure_sweep_trial(config: Config) -> Config:
    """Agents all get the same settings, so each trial needs a directory of its own."""
    directory = config.output_dir and str(
        Path(config.output_dir, os.environ.get("WANDB_RUN_ID") or secrets.token_hex(4))
    )
    return dataclasses.replace(config, output_dir=directory, test=dataclasses.replace(config.test, enabled=False))


def _remove_initial_weights(config: Config) -> Config:
    """Drop `model.weights`, because a resumed run has its own and that file may be gone."""
    if not isinstance(config.model, NetworkConfig):
        return config
    return dataclasses.replace(config, model=dataclasses.replace(config.model, weights=None))
