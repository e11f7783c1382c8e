"""The registry of models, and the construction of a classifier that maps a transform's images to logits."""

import inspect
import math
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from bearing.config.fields import make_unknown_name_error
from bearing.config.plugins import import_object, is_import_path, require_parameters
from bearing.models.backbones import create_alexnet, create_squeezenet, create_timm_network
from bearing.models.compact import create_compact_network
from bearing.models.order_network import OrderRegression, create_order_network
from bearing.models.preprocessing import ImagePreprocessor, PixelScaler
from bearing.models.twodpca import NearestNeighbour
from bearing.models.wdcnn import WDCNN
from bearing.models.weights import Weights, load_layers
from bearing.transforms import ImageMaker
from bearing.utils.errors import InputError

Factory = Callable[..., nn.Module]
"""Called as `factory(shape, outputs, **options)`, where `shape` is (channels, height, width)."""
Network = str | Factory | nn.Module

NETWORKS: dict[str, Factory] = {
    "squeezenet": create_squeezenet,
    "alexnet": create_alexnet,
    "timm": create_timm_network,
    "compact": create_compact_network,
    "wdcnn": WDCNN,
    "orders": create_order_network,
    "order_regression": OrderRegression,
}
NEIGHBOURS: dict[str, Factory] = {
    "twodpca": partial(NearestNeighbour, flatten=False),
    "pca": partial(NearestNeighbour, flatten=True),
}
TRANSFORM_ATTRIBUTES = ("follows_time", "maskable_channels", "steady_channels", "colour_map")
"""A factory with a parameter of one of these names receives the transform's attribute of that name."""


def build_classifier(
    network: Network,
    options: Mapping[str, Any],
    transform: ImageMaker,
    shape: Sequence[int],
    outputs: int,
    weights: Weights | None = None,
) -> nn.Module:
    """Build a classifier, including the scaling of its input pixels.

    Parameters
    ----------
    network : str, callable or nn.Module
        A key of `NETWORKS` or `NEIGHBOURS`, an import path, a factory, or a module.
    options : mapping
        Keyword arguments of the factory.
    transform : ImageMaker
        Supplies the pixel levels and `TRANSFORM_ATTRIBUTES`.
    shape : sequence of int
        (channels, height, width) of the images.
    outputs : int
        The number of logits.
    weights : StateDict or "imagenet", optional

    Returns
    -------
    nn.Module
        Maps (n, channels, height, width) images to (n, outputs) logits.
    """
    if isinstance(network, str) and network in NEIGHBOURS:
        return NEIGHBOURS[network](outputs, **options)
    if isinstance(network, nn.Module):
        if options:
            raise InputError(f"{min(options)}= has no effect on a network that is already built.")
    else:
        factory = _resolve_factory(network)
        require_parameters(factory, options, "model.")
        parameters = inspect.signature(factory).parameters
        implicit_options = {
            name: getattr(transform, name)
            for name in TRANSFORM_ATTRIBUTES
            if name in parameters and hasattr(transform, name)
        }
        if factory in NETWORKS.values() and "weights" in parameters:
            implicit_options["weights"], weights = weights, None
        network = factory(tuple(shape), outputs, **{**implicit_options, **options})
        if not isinstance(network, nn.Module):
            raise InputError(f"{factory.__name__}(shape, outputs) must return an nn.Module.")
        if factory in NETWORKS.values():  # Plugin networks may use `view`, which this layout breaks.
            network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    if weights == "imagenet":
        raise InputError("This model has no ImageNet weights. Name a file with model.weights=FILE, or leave it out.")
    if weights:
        load_layers(network, weights)
    return nn.Sequential(OrderedDict(scale=PixelScaler(transform.levels), network=network))


def select_inference_batch_size(classifier: nn.Module, shape: Sequence[int]) -> int:
    """Return the inference batch size, which is large for small images unless the network enlarges them."""
    is_enlarged = any(isinstance(layer, ImagePreprocessor) for layer in classifier.modules())
    return 32 if is_enlarged or math.prod(shape) > 8192 else 512


def _resolve_factory(network: str | Factory) -> Factory:
    if not isinstance(network, str):
        return network
    if network not in NETWORKS and not is_import_path(network):
        raise make_unknown_name_error("network", network, NETWORKS)
    return NETWORKS.get(network) or import_object(network)
