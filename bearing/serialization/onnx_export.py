"""Export a checkpoint to ONNX."""

import logging
import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from onnxscript import ir

from bearing.config.plugins import AllowedPackages
from bearing.models.runtime import TorchForward
from bearing.serialization.checkpoint import Checkpoint
from bearing.serialization.loading import INPUT_NAME, METADATA_KEY, OUTPUT_NAMES, load_exported, serialize_metadata
from bearing.utils.errors import InputError
from bearing.utils.filesystem import atomic_write

SCORE_TOLERANCE = 2e-3
"""The maximum absolute difference between the scores of an exported model and of its checkpoint."""


def export_onnx(checkpoint: Checkpoint, path: Path, allow: AllowedPackages = None) -> None:
    """Export a checkpoint, after verifying that ONNX Runtime reproduces its scores on random images.

    Parameters
    ----------
    checkpoint : Checkpoint
    path : Path
        The ONNX file to write.
    allow : str or iterable of str, optional
        The packages from which the checkpoint may import its network or transform.
    """
    transform, classifier = checkpoint.restore_model(allow)
    metadata, forward = checkpoint.metadata, TorchForward(classifier)
    levels = np.reshape(transform.levels, (-1, 1, 1))
    images = np.rint(levels * np.random.default_rng(0).random((5, *metadata.image_shape))).astype(np.float32)
    model = _trace_to_onnx(forward.module, images[:2], checkpoint.source)
    # A network that calls len() on its batch is traced with a fixed batch size, so it is exported with size 1.
    if model.graph.input[0].type.tensor_type.shape.dim[0].dim_value:
        model = _trace_to_onnx(forward.module, images[:1], checkpoint.source)
        metadata = replace(metadata, batch_size=1)
    model.metadata_props.add(key=METADATA_KEY, value=serialize_metadata(metadata))
    content = model.SerializeToString()

    with TemporaryDirectory() as directory:
        (temporary_path := Path(directory, "model.onnx")).write_bytes(content)
        exported = load_exported(temporary_path, allow).forward
    for batch in (images[-1:], images[: metadata.batch_size]):
        actual, expected = (metadata.objective.compute_scores(run(batch)[0]) for run in (exported, forward))
        if not np.abs(actual - expected).max() <= SCORE_TOLERANCE:
            raise InputError(f"ONNX Runtime's scores differ from those of {checkpoint.source}, so nothing was written.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(content)


def _trace_to_onnx(module: torch.nn.Module, example: np.ndarray, source: str) -> Any:
    for name in ("torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                module,
                (torch.from_numpy(example),),
                input_names=[INPUT_NAME],
                output_names=list(OUTPUT_NAMES),
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"torch cannot export the network in {source}: {cause}") from None
    # The exporter records the source line of each node, including local file paths.
    ir.passes.common.ClearMetadataAndDocStringPass()(program.model)
    return program.model_proto
