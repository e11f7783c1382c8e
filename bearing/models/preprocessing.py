"""Convert compact integer images to a network's input, on the network's device."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class PixelScaler(nn.Module):
    """Scale (n, channels, height, width) images to [0, 1] by the maximum value `levels` of each channel."""

    levels: torch.Tensor

    def __init__(self, levels: list[int]) -> None:
        super().__init__()
        self.register_buffer("levels", torch.tensor(levels, dtype=torch.float32).view(-1, 1, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.float() / self.levels


class ImagePreprocessor(nn.Module):
    """Colour, normalize and resize scaled images for a network that was pretrained on ImageNet.

    Parameters
    ----------
    shape : sequence of int
        (channels, height, width) of the input. One channel becomes three; any other number is unchanged.
    min_size : int
        The minimum output height and width, in pixels.
    colour_map : str, default "gray"
        The Matplotlib colour map for single-channel images.
    enlarge : float, default 1
        The scale factor of the height and width.
    image_size : int, optional
        The output height and width, which overrides `enlarge`.
    interpolation : {"nearest", "bilinear"}
    """

    palette: torch.Tensor
    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(
        self,
        shape: Sequence[int],
        *,
        min_size: int,
        colour_map: str = "gray",
        enlarge: float = 1.0,
        image_size: int | None = None,
        interpolation: str = "nearest",
    ) -> None:
        super().__init__()
        channels, *lengths = shape
        self.size = tuple(max(min_size, image_size or round(length * enlarge)) for length in lengths)
        self.interpolation, self.channels = interpolation, 3 if channels == 1 else channels
        self.register_buffer("palette", _create_palette(colour_map))
        self.set_normalization(IMAGENET_MEAN, IMAGENET_STD)

    def set_normalization(self, mean: Sequence[float], deviation: Sequence[float]) -> None:
        """Set the RGB mean and standard deviation. Images without three channels use their averages."""
        for name, values in (("mean", mean), ("deviation", deviation)):
            tensor = torch.tensor(values, dtype=torch.float32).view(-1, 1, 1)
            self.register_buffer(name, tensor if self.channels == 3 else tensor.mean())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if images.shape[1] == 1:
            images = self._apply_palette(images[:, 0] * 255).permute(0, 3, 1, 2)
        images = ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)
        if images.shape[2:] == self.size:
            return images
        if self.interpolation == "bilinear":
            return functional.interpolate(images, self.size, mode="bilinear")
        # Cast and resize the width first, so that resizing the height only copies whole rows.
        if torch.is_autocast_enabled(device := images.device.type):
            images = images.to(torch.get_autocast_dtype(device))
        pixels = images.permute(0, 2, 3, 1)
        for axis, length in ((2, self.size[1]), (1, self.size[0])):
            pixels = pixels.index_select(
                axis, torch.arange(length, device=images.device) * pixels.shape[axis] // length
            )
        return pixels.permute(0, 3, 1, 2)

    def _apply_palette(self, positions: torch.Tensor) -> torch.Tensor:
        indices = positions.round().long().clamp(0, 255)
        if not positions.requires_grad:
            return self.palette[indices]
        # A lookup has no gradient, so attributions get the palette's slope. The added term is zero.
        (slopes,) = torch.gradient(self.palette, dim=0)
        return self.palette[indices] + slopes[indices] * (positions - positions.detach())[..., None]


def _create_palette(colour_map: str) -> torch.Tensor:
    ramp = torch.linspace(0, 1, 256)
    if colour_map == "gray":
        return ramp[:, None].repeat(1, 3)
    from matplotlib import colormaps

    return torch.tensor(colormaps[colour_map](ramp.numpy())[:, :3], dtype=torch.float32)
