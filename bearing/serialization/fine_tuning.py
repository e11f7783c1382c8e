"""Read the initial weights that `model.weights` names, and load them into a new model."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeGuard

from torch import nn

from bearing.models.weights import WEIGHTS_HINT, StateDict, Weights, load_layers, read_tensors
from bearing.serialization.checkpoint import CLASSIFIER_PREFIX, Checkpoint, is_checkpoint, migrate_checkpoint
from bearing.utils.errors import InputError

_TRANSFORM_BUFFERS = {"scale.levels", "network.canvas.palette"}
"""Buffers that are derived from the new run's transform, and so are never copied."""


def read_weights(name: str) -> Checkpoint | Weights:
    """Read `imagenet`, a run directory, a checkpoint of this package, or a file that holds a state dict."""
    if name == "imagenet":
        return "imagenet"
    path = Path(name).expanduser()
    if path.is_dir():
        return Checkpoint.load(path)
    content = read_tensors(path, description="a checkpoint, or a file of weights (a state dict)")
    if is_checkpoint(content):
        return Checkpoint.from_dict(migrate_checkpoint(content, str(path)), str(path))
    if not isinstance(content, Mapping):
        raise InputError(f"{path} does not hold a state dict. {WEIGHTS_HINT}")
    for prefix in (CLASSIFIER_PREFIX, ""):  # The state dict of a LightningModule, or of its classifier.
        if f"{prefix}scale.levels" in content:
            content = {key.removeprefix(f"{prefix}network."): tensor for key, tensor in content.items()}
    return StateDict(content, str(path))


def is_full_network(weights: Checkpoint | Weights | None) -> TypeGuard[StateDict]:
    """Whether `weights` is the state dict of one of this package's ImageNet networks, rather than of its backbone."""
    return isinstance(weights, StateDict) and "canvas.mean" in weights.tensors


def load_full_network(network: nn.Module, weights: StateDict) -> None:
    """Load every layer of `network`, and keep the palette that its transform has set."""
    palette = {key: tensor for key, tensor in network.state_dict().items() if f"network.{key}" in _TRANSFORM_BUFFERS}
    load_layers(network, weights._replace(tensors={**weights.tensors, **palette}))


def load_initial_weights(checkpoint: Checkpoint, module: nn.Module, outputs: list[str]) -> list[str]:
    """Copy the weights of `checkpoint` into `module`, with the last layer only if it has the same `outputs`.

    Returns
    -------
    list of str
        Notes for the run's report.
    """
    classifier = module.get_submodule("classifier")
    current, saved = classifier.state_dict(), checkpoint.weights
    last_layer = [name for name, layer in classifier.named_modules() if any(True for _ in layer.parameters(False))][-1]
    head_keys = {key for key in current if key.rpartition(".")[0] == last_layer}
    mismatches = {key for key in current if key not in saved or saved[key].shape != current[key].shape}
    mismatches = (mismatches - _TRANSFORM_BUFFERS) | (saved.keys() - current.keys())
    if mismatches - head_keys:
        shape = " × ".join(map(str, checkpoint.metadata.image_shape))
        raise InputError(
            f"The weights in {checkpoint.source} do not fit this model ({min(mismatches - head_keys)} differs). It has "
            f"model={checkpoint.network} and image={checkpoint.metadata.image['name']}, of {shape} pixels: "
            "give the settings that it was trained with."
        )
    has_same_head = not mismatches and checkpoint.metadata.objective.outputs == outputs
    copied_keys = current.keys() - _TRANSFORM_BUFFERS - (set() if has_same_head else head_keys)
    classifier.load_state_dict({key: saved[key] for key in copied_keys}, strict=False)
    extra_layers = {
        key: checkpoint.state[key]
        for key, tensor in module.state_dict().items()
        if not key.startswith((CLASSIFIER_PREFIX, "loss."))
        and getattr(checkpoint.state.get(key), "shape", None) == tensor.shape
    }
    module.load_state_dict(extra_layers, strict=False)
    reason = "" if has_same_head else ", with a new head because the classes or the images' size differ"
    return [f"Training started from an earlier checkpoint{reason}."]
