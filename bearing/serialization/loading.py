"""Open trained models. An ONNX file embeds its metadata, and runs in ONNX Runtime without torch."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bearing.config.plugins import AllowedPackages, require_allowed
from bearing.inference.metadata import ModelMetadata
from bearing.inference.predictor import Predictor
from bearing.utils.errors import InputError
from bearing.utils.filesystem import get_resource_directory

PRETRAINED_CHECKPOINT = get_resource_directory("checkpoints") / "unseen_bearings.ckpt"

FORMAT_VERSION = 2
METADATA_KEY = "bearing"
INPUT_NAME, OUTPUT_NAMES = "images", ("logits", "embeddings")
MIN_THREADED_MODEL_BYTES = 2_000_000
"""A smaller model gains nothing from intra-op threads, so the cores are left for processing files in parallel."""
_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class OnnxForward:
    """Map (n, channels, height, width) images to logits and embeddings with an ONNX Runtime session."""

    def __init__(self, session: Any) -> None:
        self.session = session
        self.may_fork = session.get_session_options().intra_op_num_threads == 1
        """Whether the session works in a forked process, which does not inherit its thread pool."""

    def __call__(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, embeddings = self.session.run(OUTPUT_NAMES, {INPUT_NAME: np.ascontiguousarray(images, np.float32)})
        return logits, embeddings


def serialize_metadata(metadata: ModelMetadata) -> str:
    """Serialize model metadata as the JSON that an ONNX file stores under `METADATA_KEY`."""
    content = {"format_version": FORMAT_VERSION, "description": metadata.to_dict()}
    return json.dumps(content, default=lambda array: {"__dtype__": array.dtype.str, "values": array.tolist()})


def load_exported(path: Path, allow: AllowedPackages = None, device: str = "cpu") -> Predictor:
    """Open an ONNX file that ``bearing export`` wrote. The parameters are those of `load`."""
    session = _create_session(path, device)
    if (text := session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)) is None:
        raise InputError(f"{path} was not written by `bearing export`, so it does not specify its transform.")
    try:
        content = json.loads(text, object_hook=_decode_array)
        version = content["format_version"]
        metadata = ModelMetadata.from_dict(content["description"]) if version <= FORMAT_VERSION else None
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} has damaged metadata ({error!r}).") from None
    if metadata is None:
        raise InputError(f"{path} has format version {version}, which is newer than this release. Upgrade bearing.")
    require_allowed([metadata.image["name"]], allow, path)
    return Predictor(metadata, OnnxForward(session))


def is_exported(path: Path) -> bool:
    """Return whether `path` is an ONNX file that ``bearing export`` wrote."""
    try:
        return METADATA_KEY in _create_session(path, "cpu").get_modelmeta().custom_metadata_map
    except InputError:
        return False


def _create_session(path: Path, device: str) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # Some Windows builds ignore ORT_DISABLE_TELEMETRY.
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name one that `bearing export` wrote.")
    if _PROVIDERS.get(device) not in onnxruntime.get_available_providers():
        raise InputError(f"This ONNX Runtime cannot use device={device}. Use the CPU, or the model's .ckpt file.")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Idle threads would spin, and compete with the transforms for cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    content = path.read_bytes()
    if device == "cpu" and len(content) < MIN_THREADED_MODEL_BYTES:
        options.intra_op_num_threads = 1
    try:
        return onnxruntime.InferenceSession(content, options, providers=[_PROVIDERS[device]])
    except Exception:  # ONNX Runtime's errors have no common base class.
        raise InputError(f"{path} is damaged, truncated, or not an ONNX model.") from None


def _decode_array(entry: dict[str, Any]) -> Any:
    return np.array(entry["values"], entry["__dtype__"]) if "__dtype__" in entry else entry


def load(
    checkpoint: str | PathLike[str] | None = None,
    *,
    device: str = "cpu",
    allow: AllowedPackages = None,
    network: Any = None,
) -> Predictor:
    """Open a trained model.

    Parameters
    ----------
    checkpoint : path-like, optional
        A checkpoint, a run directory or an ONNX file, which needs no torch. The default is the pretrained model, which
        needs the shaft speed and the bearing's geometry.
    device : str, default "cpu"
        ``"cpu"`` or ``"cuda"``.
    allow : str or iterable of str, optional
        The packages from which the file may import its network or transform.
    network : nn.Module, optional
        The module to load the weights into, for a checkpoint that was trained with a module instance.

    Returns
    -------
    Predictor

    Examples
    --------
    >>> load().classes
    ['ball', 'inner', 'outer', 'cage', 'normal']
    """
    path = Path(
        checkpoint or (PRETRAINED_CHECKPOINT.with_suffix(".onnx") if device == "cpu" else PRETRAINED_CHECKPOINT)
    ).expanduser()
    if path.suffix.lower() == ".onnx":
        if network is not None:
            raise InputError("network= has no effect on an ONNX file, which contains its network.")
        return load_exported(path, allow, device)

    from bearing.models.runtime import require_cuda
    from bearing.serialization.checkpoint import Checkpoint

    if device.startswith("cuda"):
        require_cuda()
    return Checkpoint.load(path).create_predictor(allow, network, device)
