"""Images of several simultaneous channels of a recording."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bearing.transforms.base import ImageMaker
from bearing.utils.errors import InputError

_FORWARDED_ATTRIBUTES = ("follows_time", "accepts_rpm_array", "accepts_any_length", "requires_bearing", "colour_map")


class MultichannelTransform(ImageMaker):
    """Apply a single-channel transform to windows of shape (n, channels, samples).

    By default each input channel gets an image. The recurrence transforms can instead render an image for each pair of
    channels (``image.combine=cross``), or one for all (``joint``). Channel k of image i becomes output channel
    ``k * image_count + i``, so that the speed-invariant channels stay last.

    Parameters
    ----------
    base : ImageMaker
        The fitted transform of one channel.
    channels : sequence of str
        The names of the input channels, as ``channel=`` selects them in a file.
    """

    def __init__(self, base: ImageMaker, channels: Sequence[str]) -> None:
        self.base, self.channels, self.combine = base, list(channels), _get_combine_setting(base)
        count = {"stack": len(channels), "cross": math.comb(len(channels), 2), "joint": 1}[self.combine]
        self.image_count = count
        vars(self).update(
            {name: getattr(base, name) for name in _FORWARDED_ATTRIBUTES if hasattr(base, name)},
            maskable_channels=tuple(k * count + i for k in base.maskable_channels for i in range(count)),
            steady_channels={k * count + i: weight for k, weight in base.steady_channels.items() for i in range(count)},
        )

    def context(self, sample_rate: float, columns: Mapping[str, Any]) -> dict[str, Any]:
        return self.base.context(sample_rate, columns)

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        if self.combine == "stack":
            images = [self.base(np.ascontiguousarray(channel), **context) for channel in windows.swapaxes(0, 1)]
        else:
            images = self.base.render_combined(windows)  # type: ignore[attr-defined]
        return np.stack(images, axis=2).reshape(len(windows), -1, *images[0].shape[2:])

    def compute_coordinates(
        self, shape: tuple[int, ...], window_length: int, sample_rate: float, context: Mapping[str, Any]
    ) -> dict[str, np.ndarray]:
        base_shape = (shape[0] // self.image_count, *shape[1:])
        return {
            name: values.repeat(self.image_count, axis=-3) if values.ndim > 2 and values.shape[-3] > 1 else values
            for name, values in self.base.compute_coordinates(base_shape, window_length, sample_rate, context).items()
        }

    @property
    def levels(self) -> list[int]:
        levels = self.base.levels
        return levels if len(levels) == 1 else np.repeat(levels, self.image_count).tolist()


def get_base_transform(transform: ImageMaker) -> ImageMaker:
    """Return the single-channel transform that `transform` is or wraps."""
    return transform.base if isinstance(transform, MultichannelTransform) else transform


def get_input_channels(transform: ImageMaker) -> list[str]:
    """Return the names of the channels that `transform` reads together. The list is empty for a single channel."""
    return transform.channels if isinstance(transform, MultichannelTransform) else []


def adapt_to_channels(transform: ImageMaker, channels: Sequence[str]) -> ImageMaker:
    """Wrap the single-channel `transform` if `channels` is not empty."""
    if channels:
        return MultichannelTransform(transform, channels)
    if (combine := _get_combine_setting(transform)) != "stack":
        raise InputError(f"image.combine={combine} needs several channels, such as data.channel=0,1,2.")
    return transform


def require_channel_count(transform: ImageMaker, channel_count: int, setting: str) -> None:
    """Raise `InputError` unless the fitted `transform` reads `channel_count` channels, which `setting` selected."""
    channels = get_input_channels(transform)
    if channel_count != (len(channels) or 1):
        expected = f"the {len(channels)} channels {','.join(channels)} together" if channels else "one channel"
        raise InputError(f"This model reads {expected}, but the input has {channel_count}. Select with {setting}=.")


def _get_combine_setting(transform: ImageMaker) -> str:
    return getattr(transform, "combine", "stack") if hasattr(transform, "render_combined") else "stack"
