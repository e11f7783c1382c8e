"""Load pretrained weights. Every failure raises an error, and never falls back to random initialization."""

import pickle
import socket
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import nn

from bearing.datasets.download import READ_TIMEOUT_SECONDS
from bearing.utils.errors import InputError

WEIGHTS_HINT = "Pass model.weights=FILE to use a copy on disk, or model.weights=null to start at random."


class StateDict(NamedTuple):
    """Tensors by name, with the path or URL of their `source` for error messages."""

    tensors: Mapping[str, Any]
    source: str


Weights = StateDict | Literal["imagenet"]


def read_tensors(path: Path, *, description: str) -> Any:
    """Load a torch file with ``weights_only=True``. `description` names the expected file in error messages."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name {description}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise
    except Exception as error:  # A damaged file can fail in any layer of the zip and pickle readers.
        # An intact archive whose pickle is rejected holds more than tensors and plain data.
        if isinstance(error, pickle.UnpicklingError) and zipfile.is_zipfile(path):
            raise InputError(f"{path} holds Python objects, which are never loaded. Name {description}.") from None
        raise InputError(f"{path} is damaged, truncated, or not {description}.") from None


def load_torchvision_state(weights: Weights, url: str) -> StateDict:
    """Return `weights`, or download those at `url` if it is ``"imagenet"``."""
    if isinstance(weights, StateDict):
        return weights
    # torch.hub has no timeout parameter.
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(READ_TIMEOUT_SECONDS)
    try:
        tensors = torch.hub.load_state_dict_from_url(url, map_location="cpu", check_hash=True, weights_only=True)
    except Exception as error:
        raise InputError(f"Could not get the ImageNet weights from {url} ({error}). {WEIGHTS_HINT}") from None
    finally:
        socket.setdefaulttimeout(previous_timeout)
    return StateDict(tensors, url)


def load_layers(layers: nn.Module, state: StateDict, *, prefix: str = "", advice: str = WEIGHTS_HINT) -> None:
    """Load every tensor of a module from a state dict, which may hold others too.

    Parameters
    ----------
    layers : nn.Module
    state : StateDict
    prefix : str
        Prefix of the module's keys in `state`.
    advice : str
        Appended to the `InputError` for a tensor that is missing or has another shape.
    """
    expected = layers.state_dict()
    for name, tensor in expected.items():
        if getattr(state.tensors.get(prefix + name), "shape", None) != tensor.shape:
            raise InputError(f"{state.source} has no {prefix}{name} of shape {tuple(tensor.shape)}. {advice}")
    layers.load_state_dict({name: state.tensors[prefix + name] for name in expected})
