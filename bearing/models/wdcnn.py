"""WDCNN, the standard baseline on raw signals: Zhang and others, Sensors 17, 425 (2017)."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from bearing.utils.errors import InputError

WIDE_KERNEL, WIDE_STRIDE = 64, 16
LAYER_CHANNELS = (16, 32, 64, 64, 64)
HIDDEN_UNITS = 100


class WDCNN(nn.Module):
    """A wide first kernel, four narrow ones and a dense layer, each with batch normalisation.

    The published network reads 2,048 samples, and its last convolution has no padding. Here it is padded
    if the window is too short. The paper's AdaBN, which adapts to the test data, is omitted.

    Parameters
    ----------
    shape : sequence of int
        (channels, 1, samples) of the input.
    outputs : int
        The number of logits.

    Examples
    --------
    >>> WDCNN((1, 1, 2048), 10)(torch.rand(4, 1, 1, 2048)).shape
    torch.Size([4, 10])
    """

    def __init__(self, shape: Sequence[int], outputs: int) -> None:
        super().__init__()
        channels, height, length = shape
        if height != 1 or length < WIDE_KERNEL:
            raise InputError(f"model=wdcnn reads a signal of {WIDE_KERNEL} samples or more. Add image=waveform.")
        layers: list[nn.Module] = []
        for depth, out_channels in enumerate(LAYER_CHANNELS, start=1):
            if depth == 1:
                kernel, stride, padding = WIDE_KERNEL, WIDE_STRIDE, (WIDE_KERNEL - WIDE_STRIDE) // 2
            else:
                kernel, stride, padding = 3, 1, int(depth < len(LAYER_CHANNELS) or length < 4)
            convolution = nn.Conv1d(channels, out_channels, kernel, stride, padding)
            layers += [convolution, nn.BatchNorm1d(out_channels), nn.ReLU(), nn.MaxPool1d(2, ceil_mode=True)]
            channels, length = out_channels, math.ceil(((length + 2 * padding - kernel) // stride + 1) / 2)
        dense = [nn.Flatten(), nn.Linear(channels * length, HIDDEN_UNITS), nn.BatchNorm1d(HIDDEN_UNITS), nn.ReLU()]
        self.features = nn.Sequential(*layers, *dense)
        self.head = nn.Linear(HIDDEN_UNITS, outputs)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        signals = images[:, :, 0]
        # Restore the zero mean that the signal had before quantization, because the padding is zero.
        return self.head(self.features(nn.functional.layer_norm(signals, signals.shape[-1:])))
