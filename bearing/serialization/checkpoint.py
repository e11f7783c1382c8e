"""The checkpoint format: a Lightning checkpoint, with all that inference needs as plain data under `bearing`."""

import io
import json
from collections.abc import Mapping, MutableSequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from bearing.config.plugins import AllowedPackages, import_object, is_import_path, require_allowed
from bearing.data.leakage.training_fingerprints import TrainingFingerprints
from bearing.inference.metadata import ModelMetadata
from bearing.inference.predictor import Predictor
from bearing.models.registry import Network, build_classifier
from bearing.models.runtime import TorchForward
from bearing.models.weights import read_tensors
from bearing.serialization.migration import migrate_format_1
from bearing.transforms import ImageMaker, restore_transform
from bearing.utils.errors import InputError
from bearing.utils.filesystem import atomic_write, resolve_checkpoint_path

FORMAT_VERSION = 3
CLASSIFIER_PREFIX = "classifier."


@dataclass(frozen=True)
class Provenance:
    """Where the weights came from. Diagnosis reads none of it.

    `fingerprints` identify this run's training and validation spans, and `inherited` those of earlier runs.
    `settings` are the command's, and are empty for data that was built in Python. `history` ends with this epoch.
    """

    data_digest: str
    fingerprints: TrainingFingerprints
    inherited: TrainingFingerprints | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)

    @property
    def all_fingerprints(self) -> TrainingFingerprints:
        return self.fingerprints + self.inherited if self.inherited else self.fingerprints

    def to_dict(self) -> dict[str, Any]:
        stored: dict[str, Any] = vars(self) | {"inherited": self.inherited and self.inherited.to_dict()}
        stored["learnt"] = stored.pop("fingerprints").to_dict()
        return stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Provenance":
        fields = {**stored, "inherited": stored["inherited"] and TrainingFingerprints.from_dict(stored["inherited"])}
        return cls(fingerprints=TrainingFingerprints.from_dict(fields.pop("learnt")), **fields)


@dataclass(frozen=True)
class Checkpoint:
    """A trained model.

    Attributes
    ----------
    metadata : ModelMetadata
    network : str or None
        A name or an import path, or None for a network that was built in Python.
    options : dict
        Keyword arguments of the network's factory.
    provenance : Provenance
    state : mapping
        The LightningModule's state dict.
    module : str or None
        The import path of the LightningModule, if it changes the forward pass and so is needed for inference.
    hyperparameters : dict
        The LightningModule's constructor arguments.
    content : mapping
        The whole file.
    source : str
        The name of the file, for messages.
    """

    metadata: ModelMetadata
    network: str | None
    options: dict[str, Any]
    provenance: Provenance
    state: Mapping[str, torch.Tensor] = field(default_factory=dict)
    module: str | None = None
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    content: Mapping[str, Any] = field(default_factory=dict)
    source: str = "The checkpoint"

    @property
    def weights(self) -> dict[str, torch.Tensor]:
        """The classifier's state dict."""
        keys = [key for key in self.state if key.startswith(CLASSIFIER_PREFIX)]
        return {key.removeprefix(CLASSIFIER_PREFIX): self.state[key] for key in keys}

    def to_dict(self) -> dict[str, Any]:
        """Return what is stored under the key `bearing`."""
        section = {
            "format_version": FORMAT_VERSION,
            "network": self.network,
            "options": self.options,
            "module": self.module,
            "description": self.metadata.to_dict(),
            "provenance": self.provenance.to_dict(),
        }
        return _convert_leaves(section, np.ndarray, torch.tensor)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """Read a checkpoint of any release, or a run directory's best one."""
        return cls.from_dict(read_checkpoint(path), str(path))

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], source: str = "The checkpoint") -> "Checkpoint":
        """Parse the migrated `content` of a checkpoint file."""
        try:
            section = _convert_leaves(content["bearing"], torch.Tensor, lambda tensor: tensor.cpu().numpy())
            return cls(
                ModelMetadata.from_dict(section["description"]),
                section["network"],
                section["options"],
                Provenance.from_dict(section["provenance"]),
                dict(content["state_dict"]),
                section.get("module"),
                dict(content.get("hyper_parameters", {})),
                content,
                source,
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{source} is a damaged checkpoint ({error!r}).") from None

    def build_classifier(self, allow: AllowedPackages, network: Network | None) -> tuple[ImageMaker, nn.Module]:
        """Restore the transform and the classifier. A `network` that is not None replaces the named one."""
        metadata, options = self.metadata, {} if isinstance(network, nn.Module) else self.options
        if network is None and self.network is None:
            raise InputError(
                f"{self.source} was trained with a network that was built in Python, so it cannot be rebuilt. "
                "Open it in Python with network=MODULE, or train with model=package.name."
            )
        require_allowed([metadata.image["name"], *([str(self.network)] if network is None else [])], allow, self.source)
        transform = restore_transform(metadata.image)
        factory, sizes = network or str(self.network), (metadata.image_shape, len(metadata.objective.outputs))
        with torch.random.fork_rng(devices=[]):
            classifier = build_classifier(factory, options, transform, *sizes)
        try:
            classifier.load_state_dict(self.weights)
        except RuntimeError:
            raise InputError(f"The weights in {self.source} do not fit {self.network or 'the network'}.") from None
        return transform, classifier

    def restore_extra_layers(self, module: nn.Module, *, strict: bool) -> None:
        """Load the layers that a LightningModule has besides its classifier. Those of a loss are optional."""
        state = {key: tensor for key, tensor in self.state.items() if not key.startswith(CLASSIFIER_PREFIX)}
        missing, unexpected = module.load_state_dict(state, strict=False)
        mismatches = [key for key in (*missing, *unexpected) if not key.startswith((CLASSIFIER_PREFIX, "loss."))]
        if strict and mismatches:
            raise InputError(
                f"{self.source} and {type(module).__name__} differ in the layer {mismatches[0]}. "
                "Load it with the class that it was trained with, or pass strict=False."
            )

    def load_module(self, allow: AllowedPackages = None, network: Network | None = None) -> Any:
        """Restore the LightningModule that `module` names, without its loss, optimizer and scheduler."""
        if not is_import_path(name := str(self.module)):
            raise InputError(
                f"{self.source} needs the class {name}, which cannot be imported. Define it at the top level of a "
                f"module, or use {name}.load_from_checkpoint(path).create_predictor()."
            )
        require_allowed([name], allow, self.source)
        training_only = ("loss", "optimizer", "scheduler")
        arguments = {key: value for key, value in self.hyperparameters.items() if key not in training_only}
        checkpoint = replace(self, hyperparameters=arguments)
        return import_object(name).from_checkpoint(checkpoint, allow=allow, network=network)

    def restore_model(
        self, allow: AllowedPackages = None, network: Network | None = None
    ) -> tuple[ImageMaker, nn.Module]:
        """Restore the transform, and the torch module that maps its images to logits."""
        if self.module is None:
            return self.build_classifier(allow, network)
        module = self.load_module(allow, network)
        return module.transform, module

    def create_predictor(
        self, allow: AllowedPackages = None, network: Network | None = None, device: str = "cpu"
    ) -> Predictor:
        """Restore the model for diagnosis on `device`."""
        transform, classifier = self.restore_model(allow, network)
        return Predictor(self.metadata, TorchForward(classifier, device), transform)


def select_plain_values(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the hyperparameters that load with `weights_only=True`, apart from the network and its weights' path."""
    selected = {}
    for key, value in hyperparameters.items():
        value = _convert_leaves(value, Path, str)
        with suppress(TypeError):
            json.dumps(value)
            selected[key] = value
    return {key: value for key, value in selected.items() if key not in ("network", "weights")}


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read and migrate a checkpoint of any release. A run directory stands for its best one."""
    path = resolve_checkpoint_path(path)
    if path.suffix.lower() == ".onnx":
        raise InputError(f"{path} can only diagnose and monitor. Name the .ckpt file that it was exported from.")
    content = read_tensors(path, description="a checkpoint, such as best.ckpt in a run directory")
    if not is_checkpoint(content):
        raise InputError(f"{path} was not written by bearing. Name best.ckpt in a run directory.")
    return migrate_checkpoint(content, str(path))


def is_checkpoint(content: Any) -> bool:
    """Whether the `content` of a torch file was written by this package."""
    section = content.get("bearing") if isinstance(content, dict) else None
    return isinstance(section, dict) and isinstance(section.get("format_version"), int)


def migrate_checkpoint(content: dict[str, Any], source: str) -> dict[str, Any]:
    """Convert the `content` of the file `source` to the current format. Format 2 only lacks the key `module`."""
    version = content["bearing"]["format_version"]
    if version > FORMAT_VERSION:
        raise InputError(
            f"{source} has format version {version}, and this release reads up to {FORMAT_VERSION}. Upgrade bearing."
        )
    try:
        return migrate_format_1(content) if version == 1 else content
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{source} is a damaged checkpoint ({error!r}).") from None


def write_checkpoint(content: Mapping[str, Any], path: Path) -> None:
    """Save `content` atomically."""
    # Torch would turn a full disk into an error that names neither the file nor the cause.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic_write(path, locked=True) as file:
        file.write(buffer.getbuffer())


def _convert_leaves(value: Any, leaf_type: type, convert: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _convert_leaves(item, leaf_type, convert) for key, item in value.items()}
    if isinstance(value, MutableSequence):
        return [_convert_leaves(item, leaf_type, convert) for item in value]
    if isinstance(value, np.generic):  # NumPy's own numbers do not load with `weights_only=True`.
        return value.item()
    return convert(value) if isinstance(value, leaf_type) else value
