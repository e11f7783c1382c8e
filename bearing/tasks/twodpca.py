"""The LightningModule that fits 2DPCA or PCA, and its nearest-neighbour classifier."""

import math
from typing import Any, Self

import torch
from torch import Tensor, distributed, nn

from bearing.config.fields import build_section, make_unknown_name_error
from bearing.config.models import NeighbourConfig
from bearing.data.datamodule import BearingDataModule
from bearing.data.datasets import Batch
from bearing.inference.objectives import MulticlassObjective
from bearing.models.registry import NEIGHBOURS
from bearing.models.twodpca import NearestNeighbour, ScatterAccumulator, require_pca_size
from bearing.tasks.base import BearingModule
from bearing.utils.errors import InputError


class NeighbourModule(BearingModule):
    """Fit a projection and store the projected training images in one epoch, and then stop the Trainer.

    Parameters
    ----------
    method : {"twodpca", "pca"}
    components : int
        The number of eigenvectors to keep.
    variance : float, optional
        Keep the eigenvectors that explain this fraction of the variance instead.
    neighbour_fraction : float
        Score each class by the mean distance to this fraction of its images. 0 takes the nearest one.

    Examples
    --------
    >>> NeighbourModule("twodpca", components=5).hparams.components
    5
    """

    single_pass = True
    classifier: NearestNeighbour

    def __init__(
        self,
        method: str = "twodpca",
        *,
        components: int = 10,
        variance: float | None = None,
        neighbour_fraction: float = 0.0,
    ) -> None:
        options = {"components": components, "variance": variance, "neighbour_fraction": neighbour_fraction}
        super().__init__(method, options)
        if method not in NEIGHBOURS:
            raise make_unknown_name_error("method of NeighbourModule called", method, NEIGHBOURS)
        build_section(NeighbourConfig, options)
        self.save_hyperparameters(ignore=["method"])
        self.automatic_optimization = False
        # DDP refuses a module with no parameter, and ModelCheckpoint saves only after an optimizer step.
        self.unused = nn.Parameter(torch.zeros(()))

    def prepare(self, data: BearingDataModule) -> Self:
        if not isinstance(data.task.objective, MulticlassObjective):
            raise InputError("The nearest neighbour predicts one class, so it does not support data.faults.")
        return super().prepare(data)

    def compute_logits(self, images: Tensor) -> Tensor:
        if not len(self.classifier.gallery):  # The sanity check runs before there is any neighbour.
            return torch.zeros(len(images), len(self.objective.outputs), device=images.device)
        return super().compute_logits(images)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([self.unused], lr=0)

    def on_train_start(self) -> None:
        is_truncated = self.trainer.num_training_batches < len(self.trainer.train_dataloader or ())
        if is_truncated and not (self.trainer.fast_dev_run or self.trainer.overfit_batches):  # type: ignore[attr-defined]
            raise InputError("The nearest neighbour reads every training window: leave out limit_train_batches.")
        shape = self.datamodule.image_shape
        if self.classifier.flatten:
            require_pca_size(len(self.datamodule.task.windows["train"]), math.prod(shape))
        else:
            self._scatter = ScatterAccumulator(shape, self.device)

    def training_step(self, batch: Batch, batch_index: int) -> None:
        if not (self.classifier.flatten or batch.is_padding):
            self._scatter.add_images(batch.images)
        if batch_index + 1 == self.trainer.num_training_batches:
            with torch.autocast(self.device.type, enabled=False):
                self._fit_projection()
                self.classifier.fit_gallery(self.datamodule.iterate_training_set(self.device))
            optimizer: Any = self.optimizers()
            optimizer.step()
            self.trainer.should_stop = True

    def _fit_projection(self) -> None:
        if self.classifier.flatten:
            batches = self.datamodule.iterate_training_set(self.device)
            self.classifier.fit_pca(torch.cat([batch.images for batch in batches]))
            return
        if self.trainer.world_size > 1:
            for partial_sum in vars(self._scatter).values():
                distributed.all_reduce(partial_sum)
        self.classifier.fit_scatter(self._scatter.compute_matrix())
