"""Attributions of a model's output to image pixels, and their mapping back to time, lag or frequency."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from bearing.config.fields import make_unknown_name_error
from bearing.inference.channel import ChannelPipeline, Forward
from bearing.inference.objectives import MultilabelObjective, Objective
from bearing.transforms import ImageMaker
from bearing.utils.errors import InputError

DEFAULT_STEPS = 32


@runtime_checkable
class DifferentiableForward(Protocol):
    """A forward pass that can attribute its output, as that of a torch model can."""

    def compute_attributions(
        self, images: np.ndarray, class_indices: np.ndarray, *, levels: list[int], multilabel: bool, steps: int
    ) -> np.ndarray: ...


class AttributionProfile(NamedTuple):
    """Attributions summed over the pixels that share a coordinate, such as a frequency."""

    coordinates: np.ndarray
    """The (points,) values of the coordinate, in increasing order."""
    attributions: np.ndarray
    """Shape (windows, points)."""


@dataclass(frozen=True)
class Explanation:
    """The evidence in each window for one class, in log-odds. Positive attributions support the class.

    Attributes
    ----------
    labels : list of str
        The class that is explained for each window.
    window_times : ndarray of shape (windows,)
        The start of each window, in seconds.
    images, attributions : ndarray of shape (windows, image_channels, height, width)
        The model's input, and the attribution of each pixel.
    profiles : dict of AttributionProfile
        By coordinate name, such as ``time_s``, ``lag_samples`` or ``frequency_hz``. The transform determines which.
    """

    labels: list[str]
    window_times: np.ndarray
    images: np.ndarray
    attributions: np.ndarray
    profiles: dict[str, AttributionProfile]


def explain_channel(pipeline: ChannelPipeline, label: str | None, steps: int) -> Explanation:
    """Explain `label`, or else the class with the highest score, for each window of the pipeline's channel."""
    objective, transform, machine = pipeline.metadata.objective, pipeline.transform, pipeline.machine
    if label is not None and label not in objective.classes:
        raise make_unknown_name_error("class", label, objective.classes)
    if not isinstance(steps, int) or steps < 1:
        raise InputError(f"steps must be a positive integer, not {steps!r}.")
    batches = []
    for batch in pipeline.iterate_images():
        if label is None:
            pipeline.compute_logits(batch)
            pipeline.compute_scores(batch)
            targets = batch.scores.argmax(axis=1)
        else:
            targets = np.full(len(batch.images), objective.classes.index(label))
        attributions = attribute_images(pipeline.forward, objective, transform, batch.images, targets, steps)
        batches.append((batch.starts, targets, batch.images, attributions))
    starts, targets, images, attributions = map(np.concatenate, zip(*batches, strict=True))
    context = pipeline.context
    if not context and machine.orders and machine.speeds:  # The speed search renders images without a context.
        context = transform.context(pipeline.sample_rate, {"rpm": machine.speeds.rpm, **machine.orders.to_columns()})
    coordinates = transform.compute_coordinates(images.shape[1:], pipeline.window_length, pipeline.sample_rate, context)
    labels = [objective.classes[index] for index in targets]
    profiles = compute_profiles(attributions, coordinates)
    return Explanation(labels, starts / pipeline.sample_rate, images, attributions, profiles)


def attribute_images(
    forward: Forward,
    objective: Objective,
    transform: ImageMaker,
    images: np.ndarray,
    class_indices: Sequence[int] | np.ndarray,
    steps: int,
) -> np.ndarray:
    """Compute the Integrated Gradients of one class for each of (n, channels, height, width) `images`.

    Raises
    ------
    InputError
        If `forward` is an ONNX model, or is not differentiable.
    """
    if not isinstance(forward, DifferentiableForward):
        raise InputError(
            "explain needs gradients, which an ONNX model does not have. Load its .ckpt file instead: "
            "for the pretrained model, that is checkpoints/unseen_bearings.ckpt."
        )
    multilabel = isinstance(objective, MultilabelObjective)
    targets = np.asarray(class_indices, np.int64)
    if multilabel:  # A network may have more logits than faults, so `normal` is indexed from the end.
        targets = np.where(targets == len(objective.outputs), -1, targets)
    return forward.compute_attributions(images, targets, levels=transform.levels, multilabel=multilabel, steps=steps)


def compute_profiles(attributions: np.ndarray, coordinates: Mapping[str, np.ndarray]) -> dict[str, AttributionProfile]:
    """Sum attributions by coordinate. A pixel with several values of a coordinate is divided equally among them.

    Parameters
    ----------
    attributions : ndarray of shape (windows, image_channels, height, width)
    coordinates : mapping
        The result of `ImageMaker.compute_coordinates`.

    Returns
    -------
    dict of AttributionProfile
        Without the coordinates that do not broadcast to an image, or are NaN throughout.

    Examples
    --------
    >>> profile = compute_profiles(np.array([[[[1.0, 2.0, 4.0]]]]), {"time_s": np.array([0, 0.5, 0])})["time_s"]
    >>> profile.coordinates.tolist(), profile.attributions.tolist()
    ([0.0, 0.5], [[5.0, 2.0]])
    """
    rows, profiles = attributions.reshape(len(attributions), -1), {}
    for name, values in coordinates.items():
        try:
            values = np.broadcast_to(values, (*values.shape[:-3], *attributions.shape[1:])).reshape(-1, rows.shape[1])
        except ValueError:  # A subclass that changes the image's shape inherits coordinates that do not apply.
            continue
        is_defined = np.isfinite(values)
        if is_defined.any():
            pixel_indices = np.nonzero(is_defined)[1]
            weights = 1 / is_defined.sum(axis=0)[pixel_indices]
            points, point_indices = np.unique(values[is_defined], return_inverse=True)
            sums = [np.bincount(point_indices, weights * row[pixel_indices]) for row in rows]
            profiles[name] = AttributionProfile(points, np.array(sums))
    return profiles
