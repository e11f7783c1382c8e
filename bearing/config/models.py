"""Settings of the models."""

from dataclasses import dataclass
from typing import Any

from bearing.config.fields import setting

MIN_IMAGE_SIZE = {"squeezenet": 31, "alexnet": 63, "timm": 32}
"""Smaller images are enlarged to this, or the network's strides would leave nothing of them."""


@dataclass
class ModelConfig:
    """The choice of model."""

    name: str = setting("", "The kind of model; choose it with `model=NAME`.")


@dataclass
class NetworkConfig(ModelConfig):
    """How any network is trained. What a subclass adds goes to the network itself."""

    weights: str | None = setting(
        None, "`imagenet`, one of our own checkpoints, a file that holds a state dict, or null for random."
    )
    learning_rate: float = setting(1e-3, "The peak learning rate.", above=0)
    head_factor: float = setting(1.0, "The layers under `head` learn this many times faster.", above=0)
    weight_decay: float = setting(0.01, "Weight decay.", at_least=0)
    label_smoothing: float = setting(0.0, "Label smoothing in the loss.", at_least=0, below=1)
    optimiser: str = setting("adamw", "`sgd` has a momentum of 0.9.", choices=("adamw", "sgd"))
    schedule: str = setting("one_cycle", "The course of the learning rate.", choices=("one_cycle", "constant"))
    patience: int | None = setting(None, "Stop after this many epochs with no better validation loss.", above=0)
    settling: float = setting(0.0, "The best epoch is picked after this fraction of the run.", at_least=0, below=1)


@dataclass
class PluginNetworkConfig(NetworkConfig):
    """Settings of a network from another package."""

    options: dict[str, Any] = setting({}, "Further arguments for the class or function. `model.KEY=VALUE` adds one.")


@dataclass
class DropoutConfig(NetworkConfig):
    """Settings of a network with dropout."""

    dropout: float = setting(0.2, "Dropout before the head.", at_least=0, below=1)


@dataclass
class BackboneConfig(DropoutConfig):
    """Settings of a network that was designed for ImageNet."""

    freeze: bool = setting(False, "Train the head only.")
    enlarge: float = setting(1.0, "Enlarge images by this factor.", above=0, at_most=32)
    image_size: int | None = setting(None, "Enlarge images to this square instead.", at_least=16, at_most=2048)
    interpolation: str = setting("nearest", "How images are enlarged.", choices=("nearest", "bilinear"))


@dataclass
class AlexNetConfig(BackboneConfig):
    """Settings of AlexNet."""

    head: str = setting("pooled", "The paper's `dense` layers, or a small head.", choices=("dense", "pooled"))
    random_dense: bool = setting(False, "Start the dense layers at random, for weights that lack them.")


@dataclass
class TimmConfig(BackboneConfig):
    """Settings of a timm model."""

    backbone: str = setting("resnet18.a1_in1k", "Any model name that timm knows.")


@dataclass
class NeighbourConfig(ModelConfig):
    """Settings of 2DPCA and PCA."""

    components: int = setting(10, "Eigenvectors kept: the paper's d.", at_least=1)
    variance: float | None = setting(None, "Keep this fraction of the variance instead.", above=0, at_most=1)
    neighbour_fraction: float = setting(
        0.0, "Average the distances to this fraction of each class; 0 takes the nearest.", at_least=0, at_most=1
    )


MODELS: dict[str, type[ModelConfig]] = {
    "squeezenet": BackboneConfig,
    "alexnet": AlexNetConfig,
    "timm": TimmConfig,
    "compact": DropoutConfig,
    "wdcnn": NetworkConfig,
    "orders": DropoutConfig,
    "order_regression": DropoutConfig,
    "twodpca": NeighbourConfig,
    "pca": NeighbourConfig,
}
