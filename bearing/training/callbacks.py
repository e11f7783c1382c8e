"""The callbacks of a run that the command line starts."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from bearing.serialization.checkpoint import read_checkpoint, write_checkpoint
from bearing.tasks.metrics import EpochMetrics


def select_finite_epochs(history: Sequence[EpochMetrics]) -> list[EpochMetrics]:
    """Select the epochs whose validation loss, or without one whose training loss, is finite."""
    return [metrics for metrics in history if math.isfinite(metrics.get("val_loss", metrics.get("train_loss", 0)))]


def select_best_epoch(history: Sequence[EpochMetrics], burn_in_epochs: float = 0) -> EpochMetrics:
    """Select the epoch with the lowest finite validation loss after the burn-in period.

    Parameters
    ----------
    history : sequence of dict
        The metrics of each epoch, in order. `epoch` starts at 1.
    burn_in_epochs : float
        Epochs up to this one are excluded: at a high learning rate, a poor model can suit a few validation
        recordings by chance.

    Returns
    -------
    dict
        An element of `history`: the latest, if none has been validated after the burn-in. Empty if none is finite.
    """
    history = select_finite_epochs(history)
    candidates = [metrics for metrics in history if metrics["epoch"] > burn_in_epochs and "val_loss" in metrics]
    return min(candidates or history[-1:], key=lambda metrics: metrics.get("val_loss", 0), default={})


class EpochCheckpoint(ModelCheckpoint):
    """Write `NAME.ckpt` whenever `select` picks the latest entry of the module's history.

    The history is stored in the checkpoint, so a run that is resumed in another directory still knows its best epoch.
    """

    def __init__(
        self,
        name: str,
        select: Callable[[Sequence[EpochMetrics]], EpochMetrics],
        *,
        weights_only: bool,
        on_validation: bool = False,
    ) -> None:
        super().__init__(
            filename=name,
            save_weights_only=weights_only,
            enable_version_counter=False,
            save_on_train_epoch_end=not on_validation,
        )
        self.select = select

    @property
    def state_key(self) -> str:
        return f"KeepEpoch {self.filename}"

    def state_dict(self) -> dict[str, Any]:
        return {}  # A restored path would be deleted when the next checkpoint is written somewhere else.

    def on_validation_end(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        if self._is_selected(pl_module.history):
            super().on_validation_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        if self._is_selected(pl_module.history):
            super().on_train_epoch_end(trainer, pl_module)

    def _is_selected(self, history: Sequence[EpochMetrics]) -> bool:
        return not history or self.select(history) is history[-1]


class EpochSeeder(lightning.Callback):
    """Reseed torch in each epoch, so that a resumed run draws the same dropout as an uninterrupted one."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        torch.manual_seed(hash((self.seed, trainer.current_epoch, trainer.global_rank)))


class ConditionalStopping(lightning.Callback):
    """Stop training after an epoch whose history meets `condition`."""

    def __init__(self, condition: Callable[[Sequence[EpochMetrics]], bool]) -> None:
        self.condition, self.stopped = condition, False

    def on_train_epoch_end(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        if pl_module.history and self.condition(pl_module.history):
            self.stopped = trainer.should_stop = True


class AtomicCheckpointIO(TorchCheckpointIO):
    """Write checkpoints atomically, and migrate those of earlier releases as they are read."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))
