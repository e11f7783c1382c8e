"""Run a classifier: check the GPU, and compute logits and embeddings."""

import os
import threading
import warnings
from typing import Any

import numpy as np
import torch
from torch import nn

from bearing.models.twodpca import NearestNeighbour
from bearing.utils.errors import InputError


def find_cuda_error() -> str | None:
    """Return why a GPU that is present cannot be used, such as a driver that is too old for torch, or None."""
    with warnings.catch_warnings(action="ignore"):
        # The count comes from the driver alone, so it includes cards that torch cannot start.
        if not (count := torch.cuda.device_count()):
            return None
        index = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0) % count
        try:
            torch.ones(1, device=f"cuda:{index}").add(1).item()
        except (RuntimeError, AssertionError) as error:
            return str(error).splitlines()[0]
    return None


def require_cuda() -> None:
    """Raise InputError unless torch can use a GPU."""
    if error := find_cuda_error():
        raise InputError(f"torch cannot use the GPU ({error}). Update its driver, or use the CPU.")
    if not torch.cuda.device_count():
        raise InputError("A GPU was asked for, but torch finds none.")


def get_head(classifier: nn.Module) -> nn.Linear:
    """Return the last dense layer of `classifier`."""
    layers = [layer for layer in classifier.modules() if isinstance(layer, nn.Linear)]
    if not layers:
        raise InputError("This model has no nn.Linear layer to serve as its head. Override forward instead.")
    return layers[-1]


def forward_with_features(classifier: nn.Module, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Compute the (n, outputs) logits and the (n, features) embeddings of a batch of images.

    An embedding is the 2DPCA projection, or the input of the last dense layer, or else the logits.
    """
    if isinstance(classifier, NearestNeighbour):
        projections = classifier.project_images(images)
        return classifier.compute_logits(projections), projections.flatten(1)
    if callable(forward_features := getattr(classifier, "forward_features", None)):  # A LightningModule.
        return classifier(images), forward_features(images)
    captured: list[torch.Tensor] = []
    heads = [layer for layer in classifier.modules() if isinstance(layer, nn.Linear)][-1:]
    hooks = [head.register_forward_pre_hook(lambda _, inputs: captured.append(inputs[0])) for head in heads]
    try:
        logits = classifier(images)
    finally:
        for hook in hooks:
            hook.remove()
    return logits, (captured[-1] if captured else logits).flatten(1)


class WithEmbeddings(nn.Module):
    """`forward_with_features` as a module, which can be exported."""

    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return forward_with_features(self.classifier, images)


class TorchForward:
    """Run `classifier` on `device`, from an array of images to arrays of logits and embeddings."""

    def __init__(self, classifier: nn.Module, device: str | torch.device = "cpu") -> None:
        self.module, self.device = WithEmbeddings(classifier).to(device).eval(), device
        self._lock = threading.Lock()  # torch uses all cores itself, and the hook would see other threads' images.

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with self._lock:
            logits, embeddings = self.module(torch.from_numpy(np.ascontiguousarray(images)).to(self.device))
        return logits.cpu().numpy(), embeddings.cpu().numpy()

    def compute_attributions(self, images: np.ndarray, class_indices: np.ndarray, **options: Any) -> np.ndarray:
        """Apply `compute_attributions`, with its keyword `options`, to arrays."""
        from bearing.models.attribution import compute_attributions  # Importing Captum takes half a second.

        with self._lock, torch.inference_mode(False):
            inputs = (torch.tensor(array, device=self.device) for array in (images, class_indices))
            return compute_attributions(self.module.classifier, *inputs, **options).cpu().numpy()
