"""Integrated Gradients (Sundararajan, Taly and Yan, 2017), computed with Captum."""

import torch
from captum.attr import IntegratedGradients
from torch import Tensor, nn

from bearing.utils.errors import InputError

MIN_BATCH_SIZE = 32
"""Interpolated images per forward pass, unless more images than this are attributed at once."""


def compute_attributions(
    classifier: nn.Module, images: Tensor, class_indices: Tensor, *, levels: list[int], multilabel: bool, steps: int
) -> Tensor:
    """Attribute the log-odds of one class for each image to its pixels.

    The baseline is a uniform image of the same mean intensity. A black baseline would give no attribution to
    pixels of value 0, which is how a recurrence plot shows an impact.

    Parameters
    ----------
    classifier : nn.Module
        Maps images to (n, outputs) logits, in eval mode.
    images : Tensor of shape (n, channels, height, width)
        As their transform renders them.
    class_indices : Tensor of shape (n,)
        The class to explain for each image.
    levels : list of int
        The maximum pixel value, for all channels or per channel.
    multilabel : bool
        Whether each logit is a separate sign of damage. The class index -1 is then `normal`, the absence of all.
    steps : int
        The number of Gauss-Legendre points between the baseline and the image.

    Returns
    -------
    Tensor of the shape of `images`
        Each image's attributions sum to its log-odds less those of its baseline, up to the quadrature error.
    """

    def compute_log_odds(interpolated: Tensor, targets: Tensor) -> Tensor:
        logits = classifier(interpolated)
        if not logits.requires_grad:
            raise RuntimeError("its logits have no gradient with respect to the image")
        if multilabel:
            log_odds = torch.cat([logits, -logits.logsumexp(dim=1, keepdim=True)], dim=1)
            return log_odds.gather(1, targets % log_odds.shape[1])[:, 0]
        return logits.gather(1, targets)[:, 0] - logits.scatter(1, targets, -torch.inf).logsumexp(dim=1)

    images = images.float()
    scale = images.new_tensor(levels).view(-1, 1, 1)
    baselines = ((images / scale).mean(dim=(1, 2, 3), keepdim=True) * scale).expand_as(images)
    try:
        attributions = IntegratedGradients(compute_log_odds).attribute(
            images,
            baselines,
            additional_forward_args=class_indices[:, None],
            n_steps=steps,
            internal_batch_size=max(len(images), MIN_BATCH_SIZE),
        )
    except RuntimeError as error:
        raise InputError(f"Attributions need a differentiable model, and this one failed: {error}") from error
    return attributions.detach().float()
