"""Networks for order images. Each outputs a logit for each of `FAULTS`, and its attribute names are checkpoint keys."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from bearing.models.family_network import FamilyNetwork
from bearing.models.speed_search_network import INTENSITY_SCALE, NOISE_INTENSITY, SpeedSearchNetwork
from bearing.utils.errors import InputError
from bearing.vibration import order_layout as layout
from bearing.vibration.candidates import TABLE_SHAPE
from bearing.vibration.demodulation import RAW_SPECTRUM
from bearing.vibration.geometry import FAULTS
from bearing.vibration.order_layout import NOMINAL_SPEED_LAYOUT, SPEED_SEARCH_LAYOUT


def create_order_network(shape: Sequence[int], outputs: int = 3, dropout: float = 0.0) -> nn.Module:
    """Create the network for `image=envelope` images of `shape`, with or without the speed search.

    >>> type(create_order_network(SPEED_SEARCH_LAYOUT.shape)).__name__
    'SpeedSearchNetwork'
    """
    if tuple(shape) == TABLE_SHAPE:
        return FamilyNetwork(outputs, dropout)
    if tuple(shape) != SPEED_SEARCH_LAYOUT.shape:
        return OrderNetwork(shape, outputs, dropout)
    _require_fault_outputs(outputs)
    return SpeedSearchNetwork(dropout)


class OrderNetwork(nn.Module):
    """Find the column in which a fault's peaks agree, and weigh it against the alternative explanations.

    All faults and bands share their weights, so it cannot learn the resonances of one machine.

    Parameters
    ----------
    shape : sequence of int
        The image shape, which must be that of `NOMINAL_SPEED_LAYOUT`.
    outputs : int, default 3
        The number of logits, which must be that of `FAULTS`.
    dropout : float, default 0
        The dropout probability before the classifier.
    width : int, default 32
        The number of features of each column.
    """

    def __init__(self, shape: Sequence[int], outputs: int = 3, dropout: float = 0.0, width: int = 32) -> None:
        super().__init__()
        _require_order_images(shape, outputs)
        self.fault_lines = _BandEncoder(row_count=_count_rows(NOMINAL_SPEED_LAYOUT.peak_rows) + 1, feature_count=16)
        self.shaft_lines = _BandEncoder(
            row_count=_count_rows(NOMINAL_SPEED_LAYOUT.shaft) + _count_rows(NOMINAL_SPEED_LAYOUT.cage), feature_count=6
        )
        self.position_encoding: Tensor
        self.register_buffer("position_encoding", _create_position_encoding(), persistent=False)
        scalar_count = _count_rows(NOMINAL_SPEED_LAYOUT.confounders) + 1 + self.position_encoding.shape[-1]
        self.column = nn.Linear(self.fault_lines.output_count + self.shaft_lines.output_count + scalar_count, width)
        self.neighbours = nn.Linear(3 * width, width)
        self.everywhere = nn.Linear(width, width, bias=False)
        self.verdict = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, images: Tensor) -> Tensor:
        blocks = _split_fault_blocks(images)
        broadcast_images = images[:, :, None]
        # Beating tones produce the same spectral peaks as impacts, but a lower kurtosis.
        kurtosis = broadcast_images[:, :, :, [NOMINAL_SPEED_LAYOUT.kurtosis]].expand(-1, -1, len(FAULTS), -1, -1)
        features = [
            self.fault_lines(torch.cat([blocks[:, :, :, NOMINAL_SPEED_LAYOUT.peak_rows], kurtosis], dim=3)),
            self.shaft_lines(
                broadcast_images[:, :, :, NOMINAL_SPEED_LAYOUT.shaft.start : NOMINAL_SPEED_LAYOUT.cage.stop]
            ),
            blocks[:, 0, :, NOMINAL_SPEED_LAYOUT.confounders].mT,
            broadcast_images[:, 0, :, NOMINAL_SPEED_LAYOUT.revolutions, :, None],
            self.position_encoding,
        ]
        size = (len(images), len(FAULTS), images.shape[-1], -1)
        columns = self.column(torch.cat([feature.expand(size) for feature in features], dim=-1)).relu()

        # Slip spreads a peak over a few columns, and offsets it from the shaft's column.
        grid = columns.permute(0, 3, 1, 2)
        averaged = functional.avg_pool2d(grid, (1, 5), stride=1, padding=(0, 2))
        local_maxima = functional.max_pool2d(grid, (1, 11), stride=1, padding=(0, 5))
        context = torch.cat([grid, averaged, local_maxima], dim=1).permute(0, 2, 3, 1)
        columns = self.neighbours(context) + self.everywhere(columns.amax(dim=2, keepdim=True))

        fault_features = columns.amax(dim=2).relu()
        # One fault's sidebands can coincide with another's harmonics.
        competing_features = torch.maximum(fault_features.roll(1, dims=1), fault_features.roll(2, dims=1))
        return self.verdict(torch.cat([fault_features, competing_features], dim=-1)).squeeze(-1)


class OrderRegression(nn.Module):
    """Logistic regression on pooled peak intensities, for training sets with few bearings.

    It assumes that the nominal speed is accurate to about 0.5%. The parameters are those of `OrderNetwork`.
    """

    def __init__(self, shape: Sequence[int], outputs: int = 3, dropout: float = 0.0) -> None:
        super().__init__()
        _require_order_images(shape, outputs)
        feature_count = self.compute_evidence(torch.zeros(1, *shape)).shape[1]
        self.standardise = nn.BatchNorm1d(feature_count, eps=1e-8, affine=False)
        self.dropout = nn.Dropout(dropout)
        self.weigh = nn.Linear(feature_count, outputs)
        # From zero, a short training ends at small weights, which generalize to other bearings.
        nn.init.zeros_(self.weigh.weight)
        nn.init.zeros_(self.weigh.bias)

    def forward(self, images: Tensor) -> Tensor:
        # A batch of one image has no variance, so it is normalized with the running statistics.
        self.standardise.train(self.training and len(images) > 1)
        return self.weigh(self.dropout(self.standardise(self.compute_evidence(images))))

    @staticmethod
    def compute_evidence(images: Tensor) -> Tensor:
        """Pool the central columns of (n, channels, rows, columns) `images` into (n, features)."""
        middle = images.shape[-1] // 2
        images = images[..., middle - 2 : middle + 3]
        blocks = _split_fault_blocks(images)
        groups = [
            *blocks[:, :, :, layout.HARMONICS].unbind(dim=2),
            *blocks[:, :, :, layout.SIDEBANDS].unbind(dim=2),
            images[:, :, NOMINAL_SPEED_LAYOUT.shaft],
            images[:, :, NOMINAL_SPEED_LAYOUT.cage],
            images[:, :, [NOMINAL_SPEED_LAYOUT.kurtosis]],
            images[:, :, [NOMINAL_SPEED_LAYOUT.crest_factor]],
        ]
        group_maxima = torch.stack([rows.mean(dim=2).amax(dim=2) for rows in groups], dim=2)
        # The first group, the ball harmonics, is omitted unwhitened: it is too weak to tell from beating tones.
        return torch.cat(
            [group_maxima[:, layout.WHITENED].mean(dim=1), group_maxima[:, layout.UNTREATED, 1:].mean(dim=1)], dim=1
        )


class _BandEncoder(nn.Module):
    """Encode (n, channels, groups, rows, columns) as (n, groups, columns, outputs), max-pooling over bands."""

    def __init__(self, *, row_count: int, feature_count: int) -> None:
        super().__init__()
        self.whitened = nn.Linear(row_count, feature_count)
        self.unwhitened = nn.Linear(row_count, feature_count)
        self.plain = nn.Linear(row_count, feature_count // 2)
        self.output_count = 2 * feature_count + feature_count // 2 + row_count

    def forward(self, rows: Tensor) -> Tensor:
        normalized = (rows.mT.contiguous() - NOISE_INTENSITY) / INTENSITY_SCALE
        features = [
            self.whitened(normalized[:, layout.WHITENED]).max(dim=1).values,
            self.unwhitened(normalized[:, layout.UNTREATED]).max(dim=1).values,
            self.plain(normalized[:, RAW_SPECTRUM]),
            normalized[:, layout.WHITENED].mean(dim=1),
        ]
        return torch.cat(features, dim=-1)


def _split_fault_blocks(images: Tensor) -> Tensor:
    return images[:, :, : NOMINAL_SPEED_LAYOUT.shaft.start].unflatten(
        2, (len(FAULTS), NOMINAL_SPEED_LAYOUT.block_height)
    )


def _create_position_encoding() -> Tensor:
    """Encode each column's fault and its offset from the nominal frequency, as (faults, columns, features)."""
    offsets = torch.linspace(-2, 2, len(NOMINAL_SPEED_LAYOUT.scales)).expand(len(FAULTS), -1)[..., None]
    faults = torch.eye(len(FAULTS))[:, None].expand(-1, len(NOMINAL_SPEED_LAYOUT.scales), -1)
    return torch.cat([faults, offsets, offsets.abs()], dim=-1)


def _count_rows(rows: slice) -> int:
    return rows.stop - rows.start


def _require_order_images(shape: Sequence[int], outputs: int) -> None:
    if tuple(shape) == SPEED_SEARCH_LAYOUT.shape:
        raise InputError("This model assumes that the nominal speed is accurate. Set image.search_speed=false.")
    if tuple(shape) != NOMINAL_SPEED_LAYOUT.shape:
        raise InputError(f"This model reads image=envelope, of shape {NOMINAL_SPEED_LAYOUT.shape}, not {tuple(shape)}.")
    _require_fault_outputs(outputs)


def _require_fault_outputs(outputs: int) -> None:
    if outputs != len(FAULTS):
        raise InputError(f"This model has a binary output for each of {', '.join(FAULTS)}, not {outputs} classes.")
