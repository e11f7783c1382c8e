"""The callback that computes and logs a module's metrics."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import lightning
import torch
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor, distributed
from torchmetrics.functional.classification import multiclass_f1_score

from bearing.data.datasets import PADDING, Batch

EpochMetrics = dict[str, float]


class MetricsRecorder(lightning.Callback):
    """Log `train_loss`, `val_*` and `test_*`, keep the module's `history`, and fit its decision thresholds.

    Tensors stay on the device until an epoch ends, so that no step waits for the host.
    """

    def __init__(self) -> None:
        self._losses: list[Tensor] = []
        self._outputs: list[tuple[Tensor, Tensor, Tensor]] = []

    @classmethod
    def is_attached(cls, trainer: Any) -> bool:
        return any(isinstance(callback, cls) for callback in trainer.callbacks)

    def on_train_epoch_start(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        self._losses = []

    def on_train_batch_end(
        self, trainer: lightning.Trainer, pl_module: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        if outputs and outputs.get("loss") is not None:
            self._losses.append(outputs["loss"].detach())
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # Unlike reaching max_steps, this is followed by validation.

    def on_train_epoch_end(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        metrics = self._compute_train_loss(trainer)
        pl_module.log_dict(metrics, prog_bar=True, sync_dist=True)
        if not (trainer.enable_validation and len(pl_module.datamodule.task.windows["validation"])):
            pl_module.history = [*pl_module.history, {"epoch": trainer.current_epoch + 1} | metrics]

    def on_validation_epoch_start(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        self._outputs = []

    def on_validation_batch_end(
        self,
        trainer: lightning.Trainer,
        pl_module: Any,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not (isinstance(outputs, Mapping) and "logits" in outputs):  # A subclass has overridden the step.
            outputs = {"logits": pl_module.compute_logits(batch.images)}
        self._outputs.append((outputs["logits"].detach().float(), batch.labels, batch.indices))

    on_test_epoch_start, on_test_batch_end = on_validation_epoch_start, on_validation_batch_end

    def on_validation_epoch_end(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        metrics = self._log_classification_metrics(trainer, pl_module, "val")
        if trainer.state.fn != TrainerFn.FITTING or trainer.sanity_checking:
            return
        windows = pl_module.datamodule.task.windows["validation"]
        if len(pl_module.labels) == len(windows) and pl_module.logits.isfinite().all():
            arrays = pl_module.logits.numpy(), pl_module.labels.numpy(), windows.recording_indices
            pl_module.objective = replace(pl_module.objective, cutoffs=pl_module.objective.fit_thresholds(*arrays))
        metrics = {"epoch": trainer.current_epoch + 1} | self._compute_train_loss(trainer) | metrics
        pl_module.history = [*pl_module.history, metrics]

    def on_test_epoch_end(self, trainer: lightning.Trainer, pl_module: Any) -> None:
        self._log_classification_metrics(trainer, pl_module, "test")

    def _compute_train_loss(self, trainer: lightning.Trainer) -> EpochMetrics:
        if not self._losses:
            return {}
        # Lightning has divided each loss by the number of accumulated batches.
        loss = torch.stack(self._losses).float().mean() * trainer.accumulate_grad_batches
        return {"train_loss": float(trainer.strategy.reduce(loss))}

    def _log_classification_metrics(self, trainer: lightning.Trainer, pl_module: Any, prefix: str) -> EpochMetrics:
        logits, labels, _ = pl_module.logits, pl_module.labels, pl_module.indices = self._gather_outputs(trainer)
        objective, present_labels = pl_module.objective, labels.unique()
        losses = objective.compute_losses(logits, labels)
        predictions = torch.from_numpy(objective.predict_labels(objective.compute_scores(logits.numpy())))
        metrics = {
            # The loss is class-balanced, so that the largest class cannot select the checkpoint.
            f"{prefix}_loss": float(torch.stack([losses[labels == label].mean() for label in present_labels]).mean()),
            f"{prefix}_accuracy": float((predictions == labels).double().mean()),
        }
        if prefix == "test":
            f1_scores = multiclass_f1_score(predictions, labels, len(objective.labels), average=None)
            metrics["test_macro_f1"] = float(f1_scores[present_labels].mean())
        pl_module.log_dict(metrics, prog_bar=True, sync_dist=True)
        return metrics

    def _gather_outputs(self, trainer: lightning.Trainer) -> tuple[Tensor, Tensor, Tensor]:
        """Gather all processes' logits, labels and indices on the CPU, in dataset order and without padding."""
        local = [torch.cat(column).cpu() for column in zip(*self._outputs, strict=True)]
        outputs = [local] * trainer.world_size
        if trainer.world_size > 1:
            distributed.all_gather_object(outputs, local)
        logits, labels, indices = map(torch.cat, zip(*outputs, strict=True))
        order = indices.argsort(stable=True)
        order = order[labels[order] != PADDING]
        return logits[order], labels[order], indices[order]
