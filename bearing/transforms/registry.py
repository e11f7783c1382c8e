"""The registry of transforms, and their serialisation for checkpoints and cache keys."""

import hashlib
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bearing.config.fields import build_section, make_unknown_name_error
from bearing.config.plugins import find_source_files, get_import_path, import_object, is_import_path, require_parameters
from bearing.transforms.base import ImageMaker
from bearing.transforms.multichannel import adapt_to_channels, get_base_transform, get_input_channels
from bearing.utils.errors import InputError

TRANSFORMS = {
    "colour_recurrence": "bearing.transforms.recurrence.ColourRecurrenceTransform",
    "recurrence": "bearing.transforms.recurrence.RecurrenceTransform",
    "recurrence_shares": "bearing.transforms.speed_invariant.RecurrenceRateTransform",
    "spectrum": "bearing.transforms.spectrum.SpectrumTransform",
    "steady_spectra": "bearing.transforms.speed_invariant.SpeedInvariantSpectraTransform",
    "profile": "bearing.transforms.profile.ProfileTransform",
    "fingerprint": "bearing.transforms.profile.FingerprintTransform",
    "amplitudes": "bearing.transforms.spectrum.AmplitudesTransform",
    "waveform": "bearing.transforms.waveform.WaveformTransform",
    "fault_recurrence": "bearing.transforms.fault_aligned.FaultRecurrenceTransform",
    "fault_spectrum": "bearing.transforms.fault_aligned.FaultSpectrumTransform",
    "envelope": "bearing.transforms.envelope.EnvelopeTransform",
}
"""Import paths by stored name. A class is imported on demand, so that a diagnosis loads only the kernels it runs."""

CHANNELS_KEY = "_channels"
"""The state's key for the input channels of a multichannel transform. No public attribute can have this name."""


def image_maker(name: str, **settings: Any) -> ImageMaker:
    """Create a transform.

    Parameters
    ----------
    name : str
        A key of `TRANSFORMS`, or the import path of an `ImageMaker` subclass.
    **settings
        The ``image.*`` settings.

    Returns
    -------
    ImageMaker
        The transform, not yet fitted.

    Examples
    --------
    >>> image_maker("spectrum", shape=[32, 64]).shape
    [32, 64]
    """
    transform_class = _resolve_transform_class(name)
    if name in TRANSFORMS:
        return build_section(transform_class, settings, "image.")
    require_parameters(transform_class, settings, "image.")
    return transform_class(**settings)


def get_transform_state(transform: ImageMaker) -> dict[str, Any]:
    """Return the name and the public attributes of `transform` as a JSON-serialisable dictionary."""
    if channels := get_input_channels(transform):
        return get_transform_state(get_base_transform(transform)) | {CHANNELS_KEY: channels}
    path = get_import_path(type(transform))
    name = next((name for name, builtin_path in TRANSFORMS.items() if builtin_path == path), path)
    attributes = {key: value for key, value in vars(transform).items() if not key.startswith("_")}
    try:
        return json.loads(json.dumps(attributes | {"name": name}, default=lambda array: array.tolist()))
    except (AttributeError, TypeError):
        raise InputError(
            f"The public attributes of {name} must be numbers, text, lists or dictionaries, because a checkpoint "
            "stores them. Start the names of any others with an underscore."
        ) from None


def restore_transform(state: Mapping[str, Any], transform_class: type[ImageMaker] | None = None) -> ImageMaker:
    """Restore a fitted transform.

    Parameters
    ----------
    state : mapping
        The result of `get_transform_state`.
    transform_class : type, optional
        The class to instantiate. By default it is imported from ``state["name"]``.

    Returns
    -------
    ImageMaker
    """
    transform_class = transform_class or _resolve_transform_class(state["name"])
    parameters = inspect.signature(transform_class).parameters
    transform = transform_class(**{key: value for key, value in state.items() if key in parameters})
    vars(transform).update({key: value for key, value in state.items() if key != CHANNELS_KEY})
    return adapt_to_channels(transform, state[CHANNELS_KEY]) if CHANNELS_KEY in state else transform


def _resolve_transform_class(name: str) -> type[ImageMaker]:
    if name not in TRANSFORMS and not is_import_path(name):
        raise make_unknown_name_error("image", name, TRANSFORMS)
    transform_class = import_object(TRANSFORMS.get(name, name))
    if not (isinstance(transform_class, type) and issubclass(transform_class, ImageMaker)):
        raise InputError(f"image={name} must name a subclass of bearing.ImageMaker.")
    return transform_class


def validate_plugin_transform(transform: ImageMaker, windows: np.ndarray, context: dict[str, Any]) -> None:
    """Check a plugin transform on example windows. Built-in transforms are not checked.

    Parameters
    ----------
    transform : ImageMaker
        The fitted transform.
    windows : ndarray of shape (n, samples)
        Example input.
    context : dict
        Keyword arguments for the transform.

    Raises
    ------
    InputError
        If the images have the wrong shape, are not finite, or change when the transform is restored from its state.
    """
    state = get_transform_state(transform)
    if (name := state["name"]) in TRANSFORMS:
        return
    images = transform(windows, **context)
    if not isinstance(images, np.ndarray) or images.ndim != 4 or len(images) != len(windows):
        raise InputError(
            f"{name} must give a NumPy array of (windows, channels, height, width), not {np.shape(images)}."
        )
    if not np.isfinite(images).all():
        raise InputError(f"{name} gave an image with NaN or infinite pixels.")
    try:
        is_reproducible = np.array_equal(images, restore_transform(state, type(transform))(windows, **context))
    except (AttributeError, TypeError):
        is_reproducible = False
    if not is_reproducible:
        raise InputError(
            f"{name} gives different images when it is restored from its public attributes, as from a checkpoint. "
            "Keep its arguments, and whatever `fit` learns, in attributes without a leading underscore."
        )


def compute_plugin_digests(transform: ImageMaker, examples: Sequence[Callable[[], np.ndarray]]) -> list[str]:
    """Compute cache keys that change with a plugin transform's code.

    A digest covers the transform's module and its imports, apart from installed libraries. It also covers an example
    image, for code that has no source file, such as a notebook's.

    Parameters
    ----------
    transform : ImageMaker
        The fitted transform.
    examples : sequence of callables
        Each returns an example image.

    Returns
    -------
    list of str
        A digest per example. They are empty for a built-in transform, whose code is in every cache key.
    """
    if get_transform_state(transform)["name"] in TRANSFORMS:
        return [""] * len(examples)
    image_digests = [hashlib.sha256(create_image().tobytes()).hexdigest() for create_image in examples]
    source_hash = hashlib.sha256()
    for path in find_source_files([type(get_base_transform(transform)).__module__]):
        source_hash.update(path.read_bytes())
    return [source_hash.hexdigest() + image_digest for image_digest in image_digests]
