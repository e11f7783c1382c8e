"""A new method as a subclass: the centre loss of Wen and others (2016), which pulls each class's embeddings together.

bearing train module=examples.centre_loss.CentreLoss module.centre_weight=0.05
"""

from typing import Any

import torch

import bearing


class CentreLoss(bearing.NetworkModule):
    """Add `centre_weight` times the mean squared distance of each embedding from its class's learnable centre."""

    def __init__(self, centre_weight: float = 0.01, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.centre_weight = centre_weight

    def create_layers(self) -> None:
        """Create a centre for each class, once the network is built."""
        self.centres = torch.nn.Parameter(torch.zeros(len(self.objective.labels), self.feature_count))

    def training_step(self, batch: bearing.Batch, batch_index: int) -> torch.Tensor:
        """Return the classification loss plus the centre loss."""
        features = self.forward_features(batch.images)
        centre_loss = (features - self.centres[batch.labels]).square().mean()
        self.log("centre_loss", centre_loss)
        return self.compute_loss(self.forward_head(features), batch.labels) + self.centre_weight * centre_loss
