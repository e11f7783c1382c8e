"""Create Lightning's Trainer from a config, fit a module with it, and restore the best epoch."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import (
    EarlyStopping,
    ModelCheckpoint,
    ProgressBar,
    RichProgressBar,
    StochasticWeightAveraging,
)
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from bearing.config.models import MODELS, BackboneConfig, NetworkConfig
from bearing.config.plugins import instantiate, instantiate_nested
from bearing.config.schema import Config, TrainerConfig
from bearing.data.datamodule import BearingDataModule
from bearing.models.runtime import find_cuda_error, require_cuda
from bearing.serialization.checkpoint import read_checkpoint
from bearing.tasks.base import BearingModule
from bearing.tasks.metrics import MetricsRecorder
from bearing.training.callbacks import (
    AtomicCheckpointIO,
    ConditionalStopping,
    EpochCheckpoint,
    EpochSeeder,
    select_best_epoch,
    select_finite_epochs,
)
from bearing.training.cuda_graphs import CudaGraphStrategy
from bearing.utils.console import print_warning
from bearing.utils.errors import InputError
from bearing.utils.memory import reuse_freed_memory

_FORWARDED_SETTINGS = ("max_epochs", "max_steps", "max_time", "accumulate_grad_batches", "limit_train_batches")


def create_trainer(
    settings: TrainerConfig,
    callbacks: Sequence[lightning.Callback] = (),
    *,
    is_large_network: bool = False,
    has_static_step: bool = False,
) -> lightning.Trainer:
    """Create a Trainer. It silences Lightning's loggers and tunes the allocator, so only the commands call it.

    Parameters
    ----------
    settings : TrainerConfig
    callbacks : sequence of Callback
    is_large_network : bool
        Whether bfloat16 saves more time than its casts take.
    has_static_step : bool
        Whether every training step does the same work, so that a GPU can replay it as a CUDA graph.
    """
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    reuse_freed_memory()
    accelerator = _resolve_accelerator(settings.accelerator)
    uses_cuda = accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
    precision = _resolve_precision(settings.precision, uses_cuda, is_large_network)
    strategy = "ddp" if settings.distributed and settings.strategy == "auto" else instantiate_nested(settings.strategy)
    is_capturable = has_static_step and precision in ("32-true", "bf16-mixed") and settings.accumulate_grad_batches == 1
    if uses_cuda and is_capturable and strategy == "auto" and settings.devices == 1:
        strategy = CudaGraphStrategy()

    options = {name: instantiate_nested(value) for name, value in settings.options.items() if name != "logger"}
    callbacks = [MetricsRecorder(), *callbacks]  # The other callbacks read the history that it keeps.
    has_progress_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if settings.enable_progress_bar and sys.stderr.isatty() and not (has_progress_bar or options.get("barebones")):
        callbacks, has_progress_bar = [*callbacks, RichProgressBar(console_kwargs={"stderr": True})], True
    defaults: dict[str, Any] = {
        "num_sanity_val_steps": 0,
        "enable_checkpointing": any(isinstance(callback, ModelCheckpoint) for callback in callbacks),
        "enable_model_summary": False,
    }
    plugins = options.pop("plugins", None) or []
    try:
        with warnings.catch_warnings(action="ignore"):
            return lightning.Trainer(
                accelerator=accelerator,
                devices=settings.devices,
                num_nodes=settings.num_nodes,
                precision=precision,
                strategy=strategy,
                deterministic=settings.deterministic or None,
                callbacks=callbacks,
                plugins=[
                    AtomicCheckpointIO(),
                    *_select_cluster_environment(settings),
                    *(plugins if isinstance(plugins, list) else [plugins]),
                ],
                logger=False,
                enable_progress_bar=has_progress_bar,
                **{name: getattr(settings, name) for name in _FORWARDED_SETTINGS} | defaults | options,
            )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise _make_settings_error(error) from None


@contextmanager
def handle_trainer_errors(trainer: lightning.Trainer) -> Iterator[None]:
    """Hide Lightning's warnings, and raise KeyboardInterrupt where it would exit on SIGINT or SIGTERM."""
    interrupt_handler = signal.getsignal(signal.SIGINT)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.|torch\.(optim|autograd|utils|cuda)\b")
            yield
    except MisconfigurationException as error:  # Some settings are checked only once the batches are counted.
        raise _make_settings_error(error) from None
    except SystemExit:
        if not trainer.interrupted:
            raise
        signal.signal(signal.SIGINT, interrupt_handler)
        raise KeyboardInterrupt from None


def _make_settings_error(error: Exception) -> InputError:
    return InputError(f"Lightning cannot run these trainer settings here: {error}")


def _resolve_accelerator(accelerator: str) -> str:
    if accelerator == "cuda" or (accelerator == "gpu" and not torch.backends.mps.is_available()):
        require_cuda()
    elif accelerator == "auto" and (error := find_cuda_error()):
        print_warning(f"The GPU cannot be used, so this runs on the CPU. torch said: {error}")
        accelerator = "cpu"
    if accelerator == "cpu":
        # Lightning sets this to 1. torch then reports CUDA as available without trying it, and Adam starts it.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "0"
    return accelerator


def _resolve_precision(precision: str, uses_cuda: bool, is_large_network: bool) -> Any:
    if precision != "auto":
        return precision
    if uses_cuda:
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return "bf16-mixed" if has_bfloat16 and is_large_network else "32-true"


def _select_cluster_environment(settings: TrainerConfig) -> list[Any]:
    """In a Slurm job, Lightning assumes that all processes have been started. That holds only under `srun`."""
    if not settings.distributed:
        return [LightningEnvironment()]
    if TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return []
    task_count = int(os.environ["SLURM_NTASKS"]) if "SLURM_STEP_ID" in os.environ else 1
    expected_count = settings.device_count * settings.num_nodes
    if task_count == 1 and settings.num_nodes == 1:
        return [LightningEnvironment()]
    if task_count != expected_count:
        raise InputError(
            f"This run needs {expected_count} processes, and Slurm started {task_count}. Start it with srun, with "
            f"--nodes={settings.num_nodes} --ntasks-per-node={settings.device_count}."
        )
    return []


def create_fit_trainer(
    config: Config, callbacks: Sequence[lightning.Callback] = (), *, checkpoint_names: Sequence[str] = ("best",)
) -> lightning.Trainer:
    """Create the Trainer of a run, with early stopping, checkpoints and the config's own callbacks.

    Parameters
    ----------
    config : Config
    callbacks : sequence of Callback
        Further callbacks, which must not hook into the backward pass.
    checkpoint_names : sequence of str
        The checkpoints to write: `best`, and `last` for a run that can be resumed.
    """
    settings, options = config.trainer, config.trainer.options
    plugins = [instantiate(specification) for specification in config.callbacks.options.values() if specification]
    divergence = ConditionalStopping(lambda history: not select_finite_epochs(history[-1:]))
    callbacks = [*callbacks, EpochSeeder(config.seed), divergence, *plugins]
    has_validation = bool(config.split.validation) and options.get("limit_val_batches") != 0
    if (patience := getattr(config.model, "patience", None)) and has_validation and not options.get("barebones"):
        callbacks.append(EarlyStopping("val_loss", patience=patience, check_on_train_epoch_end=False))
    if options.get("barebones") or options.get("enable_checkpointing") is False:
        checkpoint_names = ()
    if "best" in checkpoint_names:
        # Lightning lets a callback, such as weight averaging, change only a checkpoint that has the full state.
        select = partial(select_best_epoch, burn_in_epochs=_count_burn_in_epochs(config))
        callbacks.append(EpochCheckpoint("best", select, weights_only=not plugins, on_validation=has_validation))
    if "last" in checkpoint_names:
        callbacks.append(EpochCheckpoint("last", lambda history: select_best_epoch(history[-1:]), weights_only=False))
    is_customised = plugins or options or config.module._target_ or config.loss._target_ or config.optimizer._target_
    is_built_in = isinstance(config.model, NetworkConfig) and config.model.name in MODELS
    return create_trainer(
        settings,
        callbacks,
        is_large_network=isinstance(config.model, BackboneConfig),
        has_static_step=is_built_in and config.model.name != "timm" and not is_customised,
    )


def is_logging_enabled(config: Config) -> bool:
    """Return False if a Trainer argument switches off all loggers."""
    options = config.trainer.options
    return options.get("logger", True) and not (options.get("fast_dev_run") or options.get("barebones"))


def create_plugin_loggers(config: Config, directory: Path) -> list[Any]:
    """Create the logger that `logger._target_` names, if any. Its `save_dir` is `directory` by default."""
    return [instantiate(logger, save_dir=str(directory))] if (logger := config.logger.specification) else []


def fit_module(
    trainer: lightning.Trainer, module: BearingModule, data: BearingDataModule, directory: Path | None
) -> None:
    """Train, resuming from `last.ckpt` if `directory` has one. Only the first process needs the directory."""
    for callback in trainer.checkpoint_callbacks:
        if directory and getattr(callback, "dirpath", "") is None:
            is_builtin = isinstance(callback, EpochCheckpoint)
            callback.dirpath = str(directory if is_builtin else directory / "checkpoints")  # type: ignore[attr-defined]
    last = directory / "last.ckpt" if directory and (directory / "last.ckpt").exists() else None
    with handle_trainer_errors(trainer):
        trainer.fit(module, datamodule=data, ckpt_path=last, weights_only=True)


def restore_best(trainer: lightning.Trainer, module: BearingModule, config: Config) -> dict[str, Any]:
    """Restore the best epoch's weights, and return `validation`, `history` and `notes` for `metrics.json`."""
    if not module.history:
        raise InputError("Training ended before its first validation. Raise trainer.max_time or trainer.max_epochs.")
    if not (history := select_finite_epochs(module.history)):
        raise InputError("The loss became NaN in the first epoch. Lower model.learning_rate.")
    notes = list(module.notes)
    if len(history) < len(module.history):
        notes.append(f"The loss became NaN in epoch {module.history[-1]['epoch']}, so training stopped early.")
    callbacks = [callback for callback in trainer.checkpoint_callbacks if isinstance(callback, EpochCheckpoint)]
    path = Path(str(callbacks[0].dirpath), "best.ckpt") if callbacks else None
    best = history[-1]
    if any(isinstance(callback, StochasticWeightAveraging) for callback in trainer.callbacks):  # type: ignore[attr-defined]
        # It replaces the weights only when training has ended, so no epoch has validated them.
        with handle_trainer_errors(trainer):
            results = trainer.validate(module, datamodule=module.datamodule, verbose=False)
        best = {**best, **(results[0] if results else {})}
    elif path and not trainer.fast_dev_run:  # type: ignore[attr-defined]
        best = select_best_epoch(history, _count_burn_in_epochs(config))
        if best is not module.history[-1] or trainer.interrupted or config.trainer.options:
            content = read_checkpoint(path)
            module.on_load_checkpoint(content)
            module.load_state_dict(content["state_dict"])
        path = None
    if path:
        trainer.save_checkpoint(path, weights_only=True)
    return {"validation": best, "history": history, "notes": notes}


def _count_burn_in_epochs(config: Config) -> float:
    return getattr(config.model, "settling", 0) * config.trainer.max_epochs
