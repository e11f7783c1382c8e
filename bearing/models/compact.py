"""A small convolutional network that trains from scratch in seconds."""

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence

import torch
from torch import nn

POOL_SIZE = 3
MASKED_BAND_COUNT = 2
MASKED_BAND_FRACTION = 1 / 7

CHANNEL_NORM = 3.0
"""The root-mean-square Euclidean norm of a standardized speed-invariant channel with weight 1."""
TRAINING_NOISE_STD = 0.35
CHANNEL_DROPOUT = 0.15
CONVOLUTION_WEIGHT = 0.3


class BandMasking(nn.Module):
    """Centre the pixels and, in training, mask random column bands of `channels`, so that no single peak dominates."""

    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.channels = list(channels)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        centred = images - 0.5
        if self.training:
            positions = torch.linspace(0, 1, images.shape[-1], device=images.device)
            centres = torch.rand(MASKED_BAND_COUNT, len(images), 1, 1, 1, device=images.device)
            centred[:, self.channels] *= ((positions - centres).abs() > MASKED_BAND_FRACTION / 2).all(dim=0)
        return centred


class InvariantChannelNorm(nn.Module):
    """Standardize the speed-invariant channels with running statistics, and flatten them for a linear layer.

    An all-zero channel is treated as missing. In training, Gaussian noise restricts the linear layer to features with a
    wide margin, and channel dropout makes it robust to missing channels. The buffer names are checkpoint keys.

    Parameters
    ----------
    channels : mapping
        The weight of each selected channel, by its index.
    pixel_count : int
        Height times width.
    """

    weights: torch.Tensor
    seen: torch.Tensor
    mean: torch.Tensor
    square: torch.Tensor

    def __init__(self, channels: Mapping[int, float], pixel_count: int) -> None:
        super().__init__()
        self.channels = list(channels)
        self.register_buffer("weights", torch.tensor(list(channels.values()))[:, None])
        self.register_buffer("seen", torch.zeros(len(channels), 1))
        self.register_buffer("mean", torch.zeros(len(channels), pixel_count))
        self.register_buffer("square", torch.zeros(len(channels), pixel_count))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        rows = images[:, self.channels].flatten(2)
        is_present = rows.amax(dim=2, keepdim=True) > 0
        if self.training:
            self._update_statistics(rows.detach().float(), is_present.sum(dim=0))
        norm = (self.square - self.mean**2).sum(dim=1, keepdim=True).clamp_min(1e-3).sqrt()
        rows = (rows - self.mean) * (CHANNEL_NORM * self.weights / norm)
        if self.training:
            rows = rows + TRAINING_NOISE_STD * torch.randn_like(rows)
            is_present = is_present & (torch.rand(is_present.shape, device=rows.device) > CHANNEL_DROPOUT)
        return (rows * (is_present & (self.seen > 0))).flatten(1)

    def _update_statistics(self, rows: torch.Tensor, counts: torch.Tensor) -> None:
        self.seen += counts
        momentum = counts / self.seen.clamp(1, 100 * len(rows))
        self.mean.lerp_(rows.sum(dim=0) / counts.clamp_min(1), momentum)
        self.square.lerp_((rows**2).sum(dim=0) / counts.clamp_min(1), momentum)


class TwoBranchFeatures(nn.Module):
    """Concatenate the speed-invariant features with convolutional features of the preceding channels.

    In training each window uses only one branch. Otherwise the convolutions, which fit the training speed perfectly,
    would leave no gradient for the speed-invariant branch.
    """

    def __init__(self, steady: InvariantChannelNorm, convolutions: nn.Module) -> None:
        super().__init__()
        self.steady, self.convolutions = steady, convolutions

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        convolution_weight: float | torch.Tensor = CONVOLUTION_WEIGHT
        if self.training:
            convolution_weight = torch.rand(images.shape[0], 1, device=images.device).round()
        convolved = self.convolutions(images[:, : min(self.steady.channels)])
        return torch.cat([(1 - convolution_weight) * self.steady(images), convolution_weight * convolved], dim=1)


def create_compact_network(
    shape: Sequence[int],
    outputs: int,
    *,
    dropout: float = 0.2,
    follows_time: bool = False,
    maskable_channels: Sequence[int] = (),
    steady_channels: Mapping[int, float] | None = None,
) -> nn.Sequential:
    """Create the compact network, which maps scaled images to (n, outputs) logits.

    Parameters
    ----------
    shape : sequence of int
        (channels, height, width) of the input images.
    outputs : int
        The number of logits.
    dropout : float, default 0.2
    follows_time : bool, default False
        Whether the image's axes are time. The network is then deeper and pools globally. Otherwise the head retains
        the position of each feature, which in a spectrum is its frequency.
    maskable_channels : sequence of int
        Channels in which training masks random bands of columns.
    steady_channels : mapping, optional
        Weights of the speed-invariant channels, by index. They come last, and bypass the convolutions.
    """
    channels, height, width = shape
    channels -= len(steady_channels or ())
    layers: list[nn.Module] = [BandMasking(maskable_channels)] if maskable_channels else []
    for out_channels in (16, 32, 64, 64) if follows_time else (16, 32):
        kernel = (1, 7 if follows_time else 5) if height == 1 else (3, 3)
        layers += [
            nn.Conv2d(channels, out_channels, kernel, padding=(kernel[0] // 2, kernel[1] // 2), bias=False),
            nn.BatchNorm2d(out_channels),
            nn.MaxPool2d((min(POOL_SIZE, height), min(POOL_SIZE, width)), ceil_mode=True),
            nn.ReLU(inplace=True),
        ]
        channels, height, width = out_channels, math.ceil(height / POOL_SIZE), math.ceil(width / POOL_SIZE)
    if follows_time:
        layers.append(nn.AdaptiveAvgPool2d(1))
    convolutions, feature_count = (
        nn.Sequential(*layers, nn.Flatten()),
        channels * (1 if follows_time else height * width),
    )
    if not steady_channels:
        head = nn.Sequential(nn.Dropout(dropout), nn.Linear(feature_count, outputs))
        return nn.Sequential(OrderedDict(features=convolutions, head=head))
    steady = InvariantChannelNorm(steady_channels, shape[1] * shape[2])
    dense = nn.Linear(steady.mean.numel() + feature_count, outputs)
    nn.init.zeros_(dense.weight)
    return nn.Sequential(
        OrderedDict(features=TwoBranchFeatures(steady, convolutions.append(nn.Dropout(dropout))), head=dense)
    )
