"""The LightningModule that trains or fine-tunes a network."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau

from bearing.config.fields import build_section, get_fields, make_unknown_name_error
from bearing.config.models import MODELS, NetworkConfig
from bearing.config.plugins import instantiate
from bearing.data.datamodule import BearingDataModule
from bearing.data.datasets import Batch
from bearing.inference.objectives import MultilabelObjective
from bearing.models.registry import NEIGHBOURS, TRANSFORM_ATTRIBUTES, Network, build_classifier
from bearing.serialization.checkpoint import Checkpoint
from bearing.serialization.fine_tuning import is_full_network, load_full_network, load_initial_weights, read_weights
from bearing.tasks.base import BearingModule
from bearing.utils.errors import InputError

HEAD_PREFIX = "classifier.network.head."

Component = Mapping[str, Any] | Callable[..., Any] | None
"""A mapping of `_target_` and its keyword arguments, or a callable."""


class NetworkModule(BearingModule):
    """Train a network on a `BearingDataModule`. Subclass it to write a new method.

    Parameters
    ----------
    network : str, callable or nn.Module
        A name such as `squeezenet`, an import path, a factory called as `network(shape, outputs, **options)`, or a
        module. It maps float images from 0 to 1 to logits.
    weights : str or path, optional
        `imagenet`, a checkpoint of this package, or a file that holds a state dict.
    learning_rate, head_factor, weight_decay, label_smoothing, optimiser, schedule
        As the `model.*` settings.
    gradient_clip_val : float, optional
        The limit of the gradient's norm, unless the Trainer sets one.
    seed : int
        Seeds the initial weights.
    loss : mapping or callable, optional
        Called as `loss(logits, targets)` in place of the cross-entropy.
    optimizer : mapping or callable, optional
        Called with the parameter groups, in place of `optimiser`.
    scheduler : mapping or callable, optional
        Called with the optimizer, in place of `schedule`. It is stepped after each epoch, or after each step if the
        mapping has `interval: step`.
    **options
        Arguments of the network, such as `dropout`.

    Examples
    --------
    >>> NetworkModule("compact", learning_rate=0.01, dropout=0.5).hparams.learning_rate
    0.01
    """

    def __init__(
        self,
        network: Network = "compact",
        *,
        weights: str | PathLike[str] | None = None,
        learning_rate: float = 1e-3,
        head_factor: float = 1.0,
        weight_decay: float = 0.01,
        label_smoothing: float = 0.0,
        optimiser: str = "adamw",
        schedule: str = "one_cycle",
        gradient_clip_val: float | None = 1.0,
        seed: int = 0,
        loss: Component = None,
        optimizer: Component = None,
        scheduler: Component = None,
        **options: Any,
    ) -> None:
        super().__init__(network, options)
        if isinstance(network, str) and network in NEIGHBOURS:
            raise InputError(f"{network} is not a network. Use NeighbourModule.")
        # A logger would upload the path of `weights`, and the checkpoint has the weights themselves.
        objects = [name for name, value in {"loss": loss, "optimizer": optimizer}.items() if callable(value)]
        self.save_hyperparameters(ignore=["network", "weights", *objects, *["scheduler"] * callable(scheduler)])
        _validate_settings(network, options, self.hparams)
        self.weights = str(weights) if weights else None
        self.loss = _create_loss(loss) if isinstance(loss, Mapping) else loss
        self._optimizer, self._scheduler = optimizer, scheduler

    @property
    def backbone(self) -> nn.Module:
        """The layers before the head, under the name that Lightning's `BackboneFinetuning` reads."""
        return self.get_submodule("classifier.network.features")

    def compute_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Compute the scalar training loss of (n, outputs) logits and (n,) class indices."""
        output_count = len(self.objective.outputs)
        # A multilabel network may add a logit for any fault.
        has_extra_logit = isinstance(self.objective, MultilabelObjective) and logits.shape[1:] == (output_count + 1,)
        if logits.shape != (expected := (len(labels), output_count + has_extra_logit)):
            raise InputError(f"The network must give logits of shape {expected}, and gave {tuple(logits.shape)}.")
        if self.loss is None:
            return self.objective.compute_losses(logits.float(), labels).mean()
        if isinstance(self.objective, MultilabelObjective):
            labels = logits.new_tensor(self.objective.targets, dtype=torch.float32)[labels]
        loss = self.loss(logits[:, :output_count].float(), labels).mean()
        if has_extra_logit:  # The user's loss may have a weight for each output, so it does not see this logit.
            loss = loss + nn.functional.binary_cross_entropy_with_logits(logits[:, -1].float(), labels.amax(dim=1))
        return loss

    def training_step(self, batch: Batch, batch_index: int) -> Any:
        return self.compute_loss(self(batch.images), batch.labels)

    def prepare(self, data: BearingDataModule) -> Self:
        super().prepare(data)
        self.objective = replace(self.objective, smoothing=0.0 if self.loss else self.hparams["label_smoothing"])
        has_head = any(name.startswith(HEAD_PREFIX) for name, _ in self.named_parameters())
        if self.hparams["head_factor"] != 1 and not has_head:
            raise InputError("model.head_factor would have no effect: this network has no layer called `head`.")
        return self

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        # Lightning will not clip for a fused optimizer in mixed precision, though bfloat16 needs no unscaling.
        limit = self.hparams["gradient_clip_val"] if gradient_clip_val is None else gradient_clip_val
        if limit:
            clip = nn.utils.clip_grad_value_ if gradient_clip_algorithm == "value" else nn.utils.clip_grad_norm_
            clip([parameter for group in optimizer.param_groups for parameter in group["params"]], limit)

    def configure_optimizers(self) -> Any:
        optimizer = self._create_optimizer()
        scheduler = self._create_scheduler(optimizer)
        return {"optimizer": optimizer, "lr_scheduler": scheduler} if scheduler else optimizer

    def _create_optimizer(self) -> torch.optim.Optimizer:
        specification = self._optimizer if isinstance(self._optimizer, Mapping) else {}
        learning_rate = specification.get("lr", self.hparams["learning_rate"])
        parameters_by_factor: dict[float, list[nn.Parameter]] = {}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                factor = self.hparams["head_factor"] if name.startswith(HEAD_PREFIX) else 1
                parameters_by_factor.setdefault(factor, []).append(parameter)
        groups = [{"params": group, "lr": learning_rate * factor} for factor, group in parameters_by_factor.items()]
        if callable(self._optimizer):  # A rate that is bound to the callable applies where no factor changes it.
            return self._optimizer(groups if self.hparams["head_factor"] != 1 else groups[0]["params"])
        weight_decay = self.hparams["weight_decay"]
        if specification:
            return instantiate(specification, groups, lr=learning_rate, weight_decay=weight_decay)
        # In float16 a fused optimizer unscales the gradients itself, after they would have been clipped.
        fused = self.trainer.precision != "16-mixed"
        if self.hparams["optimiser"] == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, weight_decay=weight_decay, fused=fused)
        return torch.optim.AdamW(groups, weight_decay=weight_decay, fused=fused)

    def _create_scheduler(self, optimizer: torch.optim.Optimizer) -> dict[str, Any] | None:
        if callable(self._scheduler):
            scheduler, interval = self._scheduler(optimizer), "epoch"
        elif self._scheduler:
            specification = dict(self._scheduler)
            interval = specification.pop("interval", "epoch")
            scheduler = instantiate(specification, optimizer)
        elif self.hparams["schedule"] == "constant":
            return None
        else:
            scheduler, interval = _OneCycleSchedule(optimizer, self.trainer.estimated_stepping_batches), "step"
        monitor = {"monitor": "val_loss"} if isinstance(scheduler, ReduceLROnPlateau) else {}
        return {"scheduler": scheduler, "interval": interval} | monitor

    def _build_layers(self, image_shape: tuple[int, ...]) -> None:
        initial = read_weights(self.weights) if self.weights else None
        backbone_weights = None if isinstance(initial, Checkpoint) or is_full_network(initial) else initial
        self.classifier = build_classifier(
            *self._network, self.options, self.transform, image_shape, len(self.objective.outputs), backbone_weights
        )
        self.create_layers()
        if isinstance(initial, Checkpoint):
            self.notes += load_initial_weights(initial, self, self.objective.outputs)
            self.source = replace(self.source, inherited=initial.provenance.all_fingerprints)
        elif is_full_network(initial):
            load_full_network(self.classifier.get_submodule("network"), initial)


class _OneCycleSchedule(OneCycleLR):
    """OneCycleLR up to each group's learning rate, also for groups that a fine-tuning callback adds later."""

    def __init__(self, optimizer: torch.optim.Optimizer, step_count: float) -> None:
        if math.isinf(step_count) or step_count < 0:
            raise InputError("schedule='one_cycle' needs the Trainer's max_epochs or max_steps. Or use 'constant'.")
        super().__init__(
            optimizer,
            [group["lr"] for group in optimizer.param_groups],
            total_steps=max(10, int(step_count)),  # The warm-up divides by zero on fewer steps.
            cycle_momentum=bool({"momentum", "betas"} & optimizer.defaults.keys()),
        )

    def get_lr(self) -> Any:
        first, *others = self.optimizer.param_groups
        for group in others:
            if "max_lr" not in group:
                group |= {key: first[key] * group["lr"] / first["lr"] for key in ("initial_lr", "max_lr", "min_lr")}
                group |= {key: first[key] for key in first.keys() & {"base_momentum", "max_momentum"}}
        if self.last_epoch > self.total_steps:  # A callback has run more steps than the Trainer had estimated.
            return [group["lr"] for group in self.optimizer.param_groups]
        return super().get_lr()


def _create_loss(specification: Mapping[str, Any]) -> Any:
    class_weights = {key: specification[key] for key in ("weight", "pos_weight") if key in specification}
    tensors = {key: torch.tensor(value).float() for key, value in class_weights.items() if isinstance(value, list)}
    return instantiate({**specification, **tensors})


def _validate_settings(network: Network, options: Mapping[str, Any], hyperparameters: Mapping[str, Any]) -> None:
    """Refuse what the command line would refuse. A plugin network validates its own options."""
    schema = MODELS.get(network) if isinstance(network, str) else None
    names = get_fields(schema or NetworkConfig).keys() - {"name", "patience", "settling"}  # A Trainer's settings.
    if schema and (unknown_names := options.keys() - names - {*TRANSFORM_ATTRIBUTES}):
        raise make_unknown_name_error(f"setting of {network} called", min(unknown_names), names)
    build_section(schema or NetworkConfig, {key: hyperparameters[key] for key in names & hyperparameters.keys()})
