"""The record of what a module was trained on, which keeps that content out of its test data."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from torch import nn

from bearing.config.plugins import get_import_path, is_import_path
from bearing.data.datamodule import BearingDataModule
from bearing.data.leakage.training_fingerprints import TrainingFingerprints
from bearing.inference.metadata import WINDOW_KEYS, ModelMetadata
from bearing.inference.novelty import NoveltyDetector
from bearing.models.registry import select_inference_batch_size
from bearing.serialization.checkpoint import Checkpoint, Provenance
from bearing.transforms import ImageMaker, get_transform_state
from bearing.utils.errors import InputError


@dataclass(frozen=True, eq=False)
class TrainingSource:
    """The data that a module is trained on, or the checkpoint that it was restored from.

    `inherited` identifies the training and validation content of the runs that its initial weights came from.
    """

    origin: BearingDataModule | Checkpoint
    inherited: TrainingFingerprints | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # Weight averaging copies the module, and must not copy the data.

    @property
    def digest(self) -> str:
        """The hash of every window's content, label and split."""
        origin = self.origin
        return origin.provenance.data_digest if isinstance(origin, Checkpoint) else origin.task.digest

    @property
    def all_fingerprints(self) -> TrainingFingerprints:
        """All content that the weights have been trained or validated on."""
        return self._description[1].all_fingerprints

    def create_metadata(self, classifier: nn.Module) -> tuple[ModelMetadata, Provenance]:
        """Return the parts of a checkpoint that do not change during training."""
        metadata, provenance = self._description
        if isinstance(self.origin, BearingDataModule):
            metadata = replace(metadata, batch_size=select_inference_batch_size(classifier, metadata.image_shape))
        return metadata, provenance

    def require_compatible(self, data: BearingDataModule, transform: ImageMaker) -> None:
        """Raise InputError unless `data` has the classes and windows of the training data, and the same `transform`."""
        if data is self.origin:
            return
        task, metadata = data.task, self._description[0]
        pairs = {
            "classes": (metadata.objective.outputs, task.objective.outputs),
            "images": (get_transform_state(transform), get_transform_state(task.transform)),
            "windows": [
                {key: getattr(window, key) for key in WINDOW_KEYS} for window in (metadata.window, task.window)
            ],
        }
        for aspect, (expected, actual) in pairs.items():
            if expected != actual:
                raise InputError(f"This model was built for the {aspect} {expected}, but the data has {actual}.")

    def exclude_training_content(self, data: BearingDataModule, *, is_test: bool) -> None:
        """Remove from the test split of `data` all content that the weights have been trained or validated on."""
        if self.digest == data.task.digest:  # Its own test split is already disjoint from this run's training data.
            if self.inherited:
                data.exclude_from_test(self.inherited)
        elif is_test:
            data.exclude_from_test(self.all_fingerprints)

    @cached_property
    def _description(self) -> tuple[ModelMetadata, Provenance]:
        """Computed on demand, because most trials of a study never write a checkpoint."""
        if isinstance(origin := self.origin, Checkpoint):
            return origin.metadata, origin.provenance
        task, novelty_detector = origin.task, None
        if not task.transform.requires_bearing:  # Otherwise it is meant for machines unlike its training data.
            novelty_detector = NoveltyDetector.fit(task.windows["train"], task.windows["validation"], task.transform)
        metadata = ModelMetadata(
            objective=task.objective,
            window=task.window,
            image=get_transform_state(task.transform),
            image_shape=list(origin.image_shape),
            batch_size=1,
            novelty_detector=novelty_detector,
            simulated=task.recordings.simulated,
            tested_on=task.split.tested_on,
            bearings_held_out=task.split.bearings_held_out,
        )
        return metadata, Provenance(task.digest, task.compute_fingerprints(), self.inherited, origin.settings)


def get_importable_name(factory: Any) -> str | None:
    """Return a name or the import path of a class or function; None for an instance or a local definition."""
    if isinstance(factory, str):
        return factory or None
    path = get_import_path(factory) if hasattr(factory, "__qualname__") else ""
    return path if is_import_path(path) else None
