"""The base class of the LightningModules."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import lightning
import torch
from lightning.pytorch.callbacks import ModelPruning
from lightning.pytorch.trainer.states import TrainerFn
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor, nn

from bearing.config.plugins import AllowedPackages, find_plugin_targets, require_allowed
from bearing.data.datamodule import BearingDataModule
from bearing.data.datasets import PADDING, Batch
from bearing.inference.objectives import Objective
from bearing.inference.predictor import Predictor
from bearing.models.registry import Network, build_classifier
from bearing.models.runtime import TorchForward, forward_with_features, get_head
from bearing.serialization.checkpoint import Checkpoint, migrate_checkpoint, select_plain_values
from bearing.tasks.metrics import EpochMetrics, MetricsRecorder
from bearing.tasks.training_source import TrainingSource, get_importable_name
from bearing.transforms import ImageMaker
from bearing.utils.errors import InputError


class BearingModule(lightning.LightningModule):
    """An image classifier whose checkpoints can diagnose recordings.

    It takes its image shape and classes from the first `BearingDataModule` that it meets, or from a checkpoint.
    Metrics are logged by a callback, so a subclass can override any step or epoch hook without calling this class.

    Parameters
    ----------
    network : str, callable or nn.Module
        A model's name, an import path, a factory or a module.
    options : mapping
        Keyword arguments of the network's factory.

    Attributes
    ----------
    classifier : nn.Module
        Maps (n, channels, height, width) images, as their transform renders them, to (n, outputs) logits.
    history : list of dict
        The metrics of each validation during training or, without validation data, of each epoch.
    logits, labels, indices : Tensor
        Each window of the last validation or test, once and in dataset order, on every process.
    """

    single_pass: ClassVar[bool] = False
    """Whether it reads each training window once and in order, rather than in shuffled, class-balanced batches."""

    classifier: nn.Module
    transform: ImageMaker
    objective: Objective
    source: TrainingSource

    def __init__(self, network: Network, options: Mapping[str, Any]) -> None:
        super().__init__()
        self._network = (network,)  # In a tuple, or torch would register a module's weights twice.
        self.options = dict(options)
        self.history: list[EpochMetrics] = []
        self.notes: list[str] = []
        self.logits = self.labels = self.indices = torch.empty(0)

    def forward(self, images: Tensor) -> Tensor:
        """Map (n, channels, height, width) images to (n, outputs) logits."""
        if self._is_overridden("forward_features", "forward_head"):
            return self.forward_head(self.forward_features(images))
        return self.classifier(images)

    def forward_features(self, images: Tensor) -> Tensor:
        """Map images to (n, `feature_count`) embeddings: the last dense layer's input, or the 2DPCA projection."""
        return forward_with_features(self.classifier, images)[1]

    def forward_head(self, features: Tensor) -> Tensor:
        """Map the embeddings of `forward_features` to (n, outputs) logits."""
        return get_head(self.classifier)(features)

    @property
    def feature_count(self) -> int:
        """The length of a network's embedding."""
        return get_head(self.classifier).in_features

    def create_layers(self) -> None:
        """Add layers that depend on `feature_count` or `objective`. Called once, when `classifier` has been built."""

    def compute_logits(self, images: Tensor) -> Tensor:
        """Compute logits without autocast, so that `evaluate` and `diagnose` reproduce them."""
        with torch.autocast(self.device.type, enabled=False):
            return self(images)

    def validation_step(self, batch: Batch, batch_index: int) -> Any:
        return {"logits": self.compute_logits(batch.images)}

    def test_step(self, batch: Batch, batch_index: int) -> Any:
        return {"logits": self.compute_logits(batch.images)}

    def predict_step(self, batch: Batch, batch_index: int) -> Tensor:
        """Return the (n, classes) scores, from 0 to 1."""
        logits = self.compute_logits(batch.images)[batch.labels != PADDING]
        return torch.from_numpy(self.objective.compute_scores(logits.float().cpu().numpy()))

    def prepare(self, data: BearingDataModule) -> Self:
        """Build the layers for `data` or, if they exist, check that `data` has their classes, images and windows."""
        data.set_single_pass(self.single_pass)
        if hasattr(self, "source"):
            self.source.require_compatible(data, self.transform)
            return self
        self.transform, self.objective, self.source = data.task.transform, data.task.objective, TrainingSource(data)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.hparams.get("seed", 0))
            self._build_layers(data.image_shape)
        self.source.exclude_training_content(data, is_test=False)
        return self

    def configure_callbacks(self) -> list[lightning.Callback]:
        # This is the only hook before the callbacks' `setup`, in which some of them copy or freeze the layers.
        self.prepare(self.datamodule)
        if any(isinstance(callback, ModelPruning) for callback in self.trainer.callbacks):  # type: ignore[attr-defined]
            self.to(memory_format=torch.contiguous_format)  # torch cannot prune channels-last weights.
        return [] if MetricsRecorder.is_attached(self.trainer) else [MetricsRecorder()]

    def setup(self, stage: str) -> None:
        if not MetricsRecorder.is_attached(self.trainer):
            raise InputError(f"{type(self).__name__}.configure_callbacks must include super().configure_callbacks().")
        self.prepare(data := self.datamodule)
        if stage == TrainerFn.FITTING and self.source.digest != data.task.digest:
            self.source, self.history = TrainingSource(data, self.source.all_fingerprints), []
        self.source.exclude_training_content(data, is_test=stage == TrainerFn.TESTING)

    @property
    def datamodule(self) -> BearingDataModule:
        """The Trainer's DataModule, or else the one that the layers were built for."""
        data = getattr(self.trainer, "datamodule", None) or (hasattr(self, "source") and self.source.origin)
        if not isinstance(data, BearingDataModule):
            raise InputError("Give the Trainer a BearingDataModule: trainer.fit(module, datamodule=data).")
        return data

    def create_checkpoint(self) -> Checkpoint:
        """Describe the model in its current state, with all that a diagnosis needs."""
        metadata, provenance = self.source.create_metadata(self.classifier)
        has_custom_forward = self._is_overridden("forward", "forward_features", "forward_head")
        return Checkpoint(
            replace(metadata, objective=self.objective),
            get_importable_name(*self._network),
            self.options,
            replace(provenance, history=self.history),
            state=self.state_dict(),
            module=(get_importable_name(type(self)) or type(self).__name__) if has_custom_forward else None,
            hyperparameters=select_plain_values(self.hparams),
        )

    def create_predictor(self) -> Predictor:
        """Return the model as `bearing.load` would. It shares this module's weights, and puts them in eval mode."""
        checkpoint = self.create_checkpoint()
        forward = TorchForward(self if checkpoint.module else self.classifier, self.device)
        return Predictor(checkpoint.metadata, forward, self.transform)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        description = self.create_checkpoint()
        checkpoint |= {"bearing": description.to_dict(), "hyper_parameters": description.hyperparameters}
        checkpoint["state_dict"] = move_data_to_device(checkpoint["state_dict"], "cpu")  # It must open without a GPU.

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= migrate_checkpoint(checkpoint, "The checkpoint")
        if self._trainer is None:  # `from_checkpoint` has restored the rest.
            return
        saved, data, stage = Checkpoint.from_dict(checkpoint), self.datamodule, self.trainer.state.fn
        if stage == TrainerFn.FITTING and saved.provenance.data_digest != data.task.digest:
            raise InputError("The recordings have changed since this run was started. Start a new run.")
        self._restore_metadata(saved)
        self.source.require_compatible(data, self.transform)
        self.source.exclude_training_content(data, is_test=stage == TrainerFn.TESTING)

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | PathLike[str], map_location: Any = None, **arguments: Any
    ) -> Self:
        """Load a checkpoint of any release, or a run directory's best one. See `from_checkpoint` for `arguments`."""
        if arguments.pop("weights_only", True) is False:
            raise InputError("Checkpoints are always loaded with weights_only=True.")
        checkpoint = Checkpoint.load(Path(checkpoint_path).expanduser())
        return cls.from_checkpoint(checkpoint, **arguments).to(map_location or "cpu")

    @classmethod
    def from_checkpoint(
        cls,
        checkpoint: Checkpoint,
        *,
        allow: AllowedPackages = None,
        network: Network | None = None,
        strict: bool | None = None,
        **hyperparameters: Any,
    ) -> Self:
        """Construct this class from the saved hyperparameters, and restore all of its layers.

        Parameters
        ----------
        checkpoint : Checkpoint
        allow : str or list of str, optional
            Packages from which the checkpoint may import code.
        network : nn.Module, optional
            The network to fill, for a checkpoint that was trained with a module built in Python.
        strict : bool, optional
            False accepts missing and unexpected layers outside `classifier`.
        **hyperparameters
            Constructor arguments that replace the saved ones.
        """
        saved = {key: value for key, value in checkpoint.hyperparameters.items() if key not in hyperparameters}
        require_allowed(find_plugin_targets(saved), allow, checkpoint.source)
        options = {key: hyperparameters.pop(key, value) for key, value in checkpoint.options.items()}
        signature = inspect.signature(cls).parameters
        parameters = {name for name, parameter in signature.items() if parameter.kind is not parameter.VAR_KEYWORD}
        takes_keywords = bool(signature.keys() - parameters - {"options"})  # `**options` go to the network.
        saved = {key: saved[key] for key in saved.keys() - options if takes_keywords or key in parameters}
        named: dict[str, Any] = {"network": network or checkpoint.network or "", "options": options}
        module = cls(**saved | hyperparameters | {key: named[key] for key in named.keys() & parameters})
        module._network, module.options = (named["network"],), options
        module.hparams.update(options)
        module.transform, module.classifier = replace(checkpoint, options=options).build_classifier(allow, network)
        module._restore_metadata(checkpoint)
        module.create_layers()
        module.configure_model()
        if checkpoint.content:
            module.on_load_checkpoint(dict(checkpoint.content))
        checkpoint.restore_extra_layers(module, strict=module.strict_loading if strict is None else strict)
        return module

    def _build_layers(self, image_shape: tuple[int, ...]) -> None:
        output_count = len(self.objective.outputs)
        self.classifier = build_classifier(*self._network, self.options, self.transform, image_shape, output_count)
        self.create_layers()

    def _restore_metadata(self, checkpoint: Checkpoint) -> None:
        self.source = TrainingSource(replace(checkpoint, state={}, content={}), checkpoint.provenance.inherited)
        self.objective, self.history = checkpoint.metadata.objective, list(checkpoint.provenance.history)

    def _is_overridden(self, *method_names: str) -> bool:
        return any(getattr(type(self), name) is not getattr(BearingModule, name) for name in method_names)
