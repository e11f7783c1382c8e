"""ImageNet backbones with a new classification head.

Each factory returns ``Sequential(canvas, features, head)``, which maps scaled (n, channels, height, width) images to
(n, outputs) logits. Those names and the order of the layers are keys of stored checkpoints.
"""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn

from bearing.config.models import MIN_IMAGE_SIZE
from bearing.models.preprocessing import ImagePreprocessor
from bearing.models.weights import WEIGHTS_HINT, StateDict, Weights, load_layers, load_torchvision_state
from bearing.utils.errors import InputError


def create_squeezenet(
    shape: Sequence[int],
    outputs: int,
    *,
    weights: Weights | None = None,
    dropout: float = 0.2,
    freeze: bool = False,
    colour_map: str = "gray",
    **resize_options: Any,
) -> nn.Sequential:
    """Create torchvision's SqueezeNet 1.1.

    Parameters
    ----------
    shape : sequence of int
        (channels, height, width) of the input images.
    outputs : int
        The number of logits.
    weights : StateDict or "imagenet", optional
        Initial weights of the backbone. By default they are random.
    dropout : float, default 0.2
        Dropout probability before the final layer.
    freeze : bool, default False
        Whether to train only the head.
    colour_map : str, default "gray"
        The Matplotlib colour map for single-channel images.
    **resize_options
        ``enlarge``, ``image_size`` and ``interpolation`` of `ImagePreprocessor`.
    """
    from torchvision.models import SqueezeNet1_1_Weights, squeezenet1_1
    from torchvision.models.squeezenet import Fire

    preprocessor = ImagePreprocessor(
        shape, min_size=MIN_IMAGE_SIZE["squeezenet"], colour_map=colour_map, **resize_options
    )
    layers = squeezenet1_1().features
    if weights:
        load_layers(
            layers, load_torchvision_state(weights, SqueezeNet1_1_Weights.IMAGENET1K_V1.url), prefix="features."
        )
    _adapt_input_channels(layers[0], preprocessor.channels)
    feature_layers = []
    for layer in layers:
        feature_layers.append(layer)
        if isinstance(layer, Fire):
            # One ReLU after the concatenation is equivalent, and its gradient is contiguous.
            layer.expand1x1_activation = layer.expand3x3_activation = nn.Identity()
            feature_layers.append(nn.ReLU(inplace=True))
    features = nn.Sequential(*_move_pooling_before_relu(feature_layers), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return _assemble_network(preprocessor, features, nn.Linear(512, outputs), dropout, freeze)


def create_alexnet(
    shape: Sequence[int],
    outputs: int,
    *,
    weights: Weights | None = None,
    head: str = "pooled",
    random_dense: bool = False,
    dropout: float = 0.2,
    freeze: bool = False,
    colour_map: str = "gray",
    **resize_options: Any,
) -> nn.Sequential:
    """Create torchvision's AlexNet. Other parameters are those of `create_squeezenet`.

    Parameters
    ----------
    head : {"pooled", "dense"}
        Global average pooling, or AlexNet's two dense layers.
    random_dense : bool, default False
        Whether to initialize the dense layers at random even if `weights` is given.
    """
    from torchvision import models

    preprocessor = ImagePreprocessor(shape, min_size=MIN_IMAGE_SIZE["alexnet"], colour_map=colour_map, **resize_options)
    with torch.device("meta"):  # The dense layers are slow to initialize, and often unused.
        reference = models.alexnet(dropout=dropout)
    layers = _materialize_layers(reference.features)
    state = load_torchvision_state(weights, models.AlexNet_Weights.IMAGENET1K_V1.url) if weights else None
    if state:
        load_layers(layers, state, prefix="features.")
    _adapt_input_channels(layers[0], preprocessor.channels)
    if head == "pooled":
        features = nn.Sequential(*_move_pooling_before_relu(layers[:-1]), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return _assemble_network(preprocessor, features, nn.Linear(256, outputs), dropout, freeze)
    dense = _materialize_layers(reference.classifier[:-1])
    if state and not random_dense:
        advice = "Add model.random_dense=true to start the dense layers at random, or use model.head=pooled."
        load_layers(dense, state, prefix="classifier.", advice=advice)
    features = nn.Sequential(
        *_move_pooling_before_relu(layers), DeterministicAdaptiveAvgPool2d(6), nn.Flatten(), *dense
    )
    return _assemble_network(preprocessor, features, nn.Linear(4096, outputs), dropout, freeze)


def create_timm_network(
    shape: Sequence[int],
    outputs: int,
    *,
    backbone: str = "resnet18.a1_in1k",
    weights: Weights | None = None,
    dropout: float = 0.2,
    freeze: bool = False,
    colour_map: str = "gray",
    **resize_options: Any,
) -> nn.Sequential:
    """Create the timm model named `backbone`, with the input normalization that its weights declare.

    Other parameters are those of `create_squeezenet`.
    """
    try:
        import timm
    except ImportError:
        raise InputError("model=timm needs the timm library: pip install timm") from None

    preprocessor = ImagePreprocessor(shape, min_size=MIN_IMAGE_SIZE["timm"], colour_map=colour_map, **resize_options)
    download = weights == "imagenet"
    try:
        layers: Any = timm.create_model(backbone, pretrained=download, num_classes=0, in_chans=preprocessor.channels)
    except Exception as error:  # timm and the hub's client raise many exception types.
        advice = WEIGHTS_HINT if timm.is_model(backbone) else "timm.list_models() has the names."
        raise InputError(f"timm could not create {backbone!r} ({error}). {advice}") from None
    pretrained_config = layers.pretrained_cfg
    if isinstance(weights, StateDict):
        state, stem_names = dict(weights.tensors), pretrained_config.get("first_conv") or ()
        for key in (f"{name}.weight" for name in ([stem_names] if isinstance(stem_names, str) else stem_names)):
            if key in state and state[key].shape[1] == 3:  # As timm does with the weights that it downloads.
                state[key] = timm.models.adapt_input_conv(preprocessor.channels, state[key])
        load_layers(layers, weights._replace(tensors=state))
    preprocessor.set_normalization(pretrained_config["mean"], pretrained_config["std"])
    if pretrained_config.get("fixed_input_size"):
        preprocessor.size = tuple(pretrained_config["input_size"][1:])
    return _assemble_network(
        preprocessor, nn.Sequential(layers), nn.Linear(layers.head_hidden_size, outputs), dropout, freeze
    )


class DeterministicAdaptiveAvgPool2d(nn.Module):
    """Adaptive average pooling to (size, size) as two matrix products, whose CUDA gradient is deterministic."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if images.shape[2:] == (self.size, self.size):
            return images
        rows, columns = (self._create_averaging_matrix(int(length)).to(images) for length in images.shape[2:])
        return rows @ images @ columns.T

    def _create_averaging_matrix(self, length: int) -> torch.Tensor:
        cells, pixels = torch.arange(self.size)[:, None], torch.arange(length)
        inside = ((pixels + 1) * self.size > cells * length) & (pixels * self.size < (cells + 1) * length)
        return inside / inside.sum(dim=1, keepdim=True)


def _assemble_network(
    preprocessor: ImagePreprocessor, features: nn.Module, output_layer: nn.Linear, dropout: float, freeze: bool
) -> nn.Sequential:
    features.requires_grad_(not freeze)
    return nn.Sequential(
        OrderedDict(canvas=preprocessor, features=features, head=nn.Sequential(nn.Dropout(dropout), output_layer))
    )


def _materialize_layers(layers: nn.Sequential) -> nn.Sequential:
    for layer in layers.to_empty(device="cpu"):
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.reset_parameters()
    return layers


def _move_pooling_before_relu(layers: Iterable[nn.Module]) -> list[nn.Module]:
    """Swap each ReLU with a following max pool, which is equivalent and leaves the ReLU a quarter of the pixels."""
    ordered = list(layers)
    for index in range(len(ordered) - 1):
        if isinstance(ordered[index], nn.ReLU) and isinstance(ordered[index + 1], nn.MaxPool2d):
            ordered[index : index + 2] = ordered[index + 1], ordered[index]
    return ordered


def _adapt_input_channels(convolution: nn.Module, channel_count: int) -> None:
    """Distribute the RGB filters of the first convolution over `channel_count` input channels."""
    assert isinstance(convolution, nn.Conv2d)
    if channel_count != 3:
        colours = torch.arange(channel_count) * 3 // channel_count
        convolution.weight = nn.Parameter(convolution.weight.detach()[:, colours] * 3 / channel_count)
        convolution.in_channels = channel_count
