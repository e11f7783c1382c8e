"""Unsupervised domain adaptation: train on the labelled recordings, and adapt to those that have no label."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from bearing.config.fields import make_unknown_name_error
from bearing.data.datasets import Batch
from bearing.models.compact import InvariantChannelNorm
from bearing.models.registry import Network
from bearing.tasks.classification import NetworkModule
from bearing.utils.errors import InputError

DEFAULT_WEIGHTS = {"adabn": 0.0, "mmd": 0.2, "dann": 1.0}
KERNEL_SCALES = (0.25, 0.5, 1, 2, 4)
"""The bandwidths of the Gaussian kernels, over the mean squared distance in the batch."""
DISCRIMINATOR_WIDTH = 64
POOL_WINDOW_COUNT = 512
POOL_REFRESH_STEPS = 20
"""Target batches come from a pool of windows, which is drawn and classified anew at this interval."""


class AdaptationModule(NetworkModule):
    """Adapt a network to the target domain, which is the manifest's rows with no label.

    Every method normalizes each domain with its own statistics, and stores those of the target (AdaBN). Source
    batches are class-balanced, so target batches are balanced by their predicted classes.

    Parameters
    ----------
    network : str, callable or nn.Module
        As for `NetworkModule`.
    method : {"mmd", "dann", "adabn"}
        `mmd` adds the maximum mean discrepancy between the domains' embeddings, and between their logits. `dann`
        trains both against a domain discriminator. `adabn` adds no loss.
    weight : float, optional
        The final weight of that loss, which rises from 0 during training. The default is 0.2 for `mmd` and 1 for
        `dann`.
    **arguments
        Those of `NetworkModule`.

    Examples
    --------
    >>> AdaptationModule("compact", method="dann").weight
    1.0
    """

    def __init__(
        self, network: Network = "compact", *, method: str = "mmd", weight: float | None = None, **arguments: Any
    ) -> None:
        super().__init__(network, **arguments)
        if method not in DEFAULT_WEIGHTS:
            raise make_unknown_name_error("module.method called", method, DEFAULT_WEIGHTS)
        if weight is not None and method == "adabn":
            raise InputError("module.weight would have no effect: module.method=adabn adds no loss.")
        if weight is not None and not (isinstance(weight, int | float) and 0 <= weight < math.inf):
            raise InputError(f"module.weight={weight} is not valid: it must be a number of at least 0.")
        self.method, self.weight = method, DEFAULT_WEIGHTS[method] if weight is None else weight

    def create_layers(self) -> None:
        if self.method == "dann":
            self.discriminator = nn.Sequential(
                nn.Linear(self.feature_count + len(self.objective.outputs), DISCRIMINATOR_WIDTH),
                nn.ReLU(),
                nn.Linear(DISCRIMINATOR_WIDTH, 1),
            )

    def on_fit_start(self) -> None:
        if self.datamodule.task.target is None:
            raise InputError("module=adaptation needs a target: add rows with an empty label to data.manifest.")
        if self.method == "adabn" and not any(hasattr(layer, "running_mean") for layer in self.modules()):
            raise InputError("module.method=adabn needs a network with batch normalization. Use mmd or dann.")

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        if self.method != "adabn" and batch_index % POOL_REFRESH_STEPS == 0:
            self._refresh_pool(batch_index, len(batch.images))
        features, logits = self._forward_domain(batch.images)
        loss = self.compute_loss(logits, batch.labels)
        if self.method == "adabn":
            return loss
        target_features, target_logits = self._forward_domain(self._sample_pool(len(batch.images)))
        features, logits = torch.cat([features, target_features]), torch.cat([logits, target_logits])
        # Ganin and Lempitsky's schedule keeps the loss from acting on untrained features.
        weight = self.weight * math.tanh(5 * self.global_step / abs(self.trainer.estimated_stepping_batches))
        if self.method == "mmd":
            return loss + weight * sum(compute_mmd(*values.chunk(2)) for values in (features, logits))
        inputs = torch.cat([features, logits], dim=1)
        inputs = inputs.detach() - weight * (inputs - inputs.detach())  # The same values, with a reversed gradient.
        is_target = (torch.arange(len(inputs), device=self.device) >= len(batch.images)).float()
        return loss + functional.binary_cross_entropy_with_logits(self.discriminator(inputs)[:, 0].float(), is_target)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_index: int) -> None:
        # Validation and checkpoints follow these steps, and need the target's statistics.
        trainer, batch_size = self.trainer, len(batch.images)
        if (batch_index + 1) % (trainer.val_check_batch or 1) == 0 or trainer.is_last_batch or trainer.should_stop:
            self._refresh_pool(batch_index + 1, batch_size)
            self._reset_channel_statistics()
            update_bn((self._sample_pool(batch_size) for _ in range(0, POOL_WINDOW_COUNT, batch_size)), self)

    @torch.no_grad()
    def _refresh_pool(self, batch_index: int, batch_size: int) -> None:
        """Draw target images, and weight each by the inverse frequency of its predicted class."""
        seed = self.current_epoch, batch_index, self.global_rank
        self._pool = self.datamodule.sample_target(POOL_WINDOW_COUNT, seed=seed).to(self.device)
        modes = {layer: layer.training for layer in self.modules()}
        self.eval()
        predictions = torch.cat([self(images).argmax(dim=1) for images in self._pool.split(batch_size)])
        for layer, mode in modes.items():
            layer.training = mode
        self._pool_weights = 1 / (predictions[:, None] == predictions).sum(dim=1)

    def _sample_pool(self, count: int) -> Tensor:
        return self._pool[torch.multinomial(self._pool_weights, count, replacement=True)]

    def _forward_domain(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the embeddings and logits of one domain's batch, normalized by that batch's statistics."""
        self._reset_channel_statistics()
        features = self.forward_features(images)
        return features, self.forward_head(features)

    def _reset_channel_statistics(self) -> None:
        for layer in self.modules():
            if isinstance(layer, InvariantChannelNorm):
                layer.seen.zero_()


def compute_mmd(source: Tensor, target: Tensor) -> Tensor:
    """Estimate the squared maximum mean discrepancy between (n, features) and (m, features) samples.

    The estimate is the biased one, under the sum of Gaussian kernels at `KERNEL_SCALES`.

    >>> compute_mmd(torch.eye(3), torch.eye(3)).abs().item() < 1e-6
    True
    """
    with torch.autocast(source.device.type, enabled=False):
        samples = torch.cat([source, target]).float()
        products = samples @ samples.T
        distances = products.diag()[:, None] + products.diag() - 2 * products
        distances = distances / distances.detach().mean().clamp_min(1e-9)
        kernel = torch.stack([torch.exp(-distances / scale) for scale in KERNEL_SCALES]).sum(dim=0)
        weights = torch.cat([samples.new_ones(len(source)) / len(source), -samples.new_ones(len(target)) / len(target)])
        return weights @ kernel @ weights
