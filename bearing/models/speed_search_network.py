"""The network for order images with the speed search."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bearing.vibration.demodulation import EQUALIZED_BANDS, RAW_SPECTRUM, UNTREATED_ENVELOPE
from bearing.vibration.geometry import FAULTS
from bearing.vibration.order_layout import SPEED_SEARCH_LAYOUT

NOISE_INTENSITY = 0.08
INTENSITY_SCALE = 0.1
"""The pixel intensity of noise, and the excess intensity of a clear peak."""
NOISE_KURTOSIS = 0.5
"""The normalized intensity of the kurtosis of noise. Beating tones are below it, and impacts above."""


class SpeedSearchNetwork(nn.Module):
    """Find the speed at which the shaft's and a fault's peaks agree, and output a logit for each of `FAULTS`.

    All faults and bands share their weights, so it cannot learn the resonances of one machine. The layers' attribute
    names are checkpoint keys.

    Parameters
    ----------
    dropout : float, default 0
        The dropout probability before the classifier.
    width : int, default 40
        The number of features of each column.

    Examples
    --------
    >>> SpeedSearchNetwork()(torch.zeros(2, *SPEED_SEARCH_LAYOUT.shape)).shape
    torch.Size([2, 3])
    """

    def __init__(self, dropout: float = 0.0, width: int = 40) -> None:
        super().__init__()
        layout = SPEED_SEARCH_LAYOUT
        self.fault_lines = _BandEncoder(row_count=layout.peak_rows.stop, feature_count=20)
        self.shaft_lines = _BandEncoder(row_count=layout.cage.stop - layout.shaft.start, feature_count=12)
        self.position_encoding: Tensor
        self.register_buffer("position_encoding", _create_position_encoding(), persistent=False)
        self.of_fault = nn.Linear(self.fault_lines.output_count + layout.block_height - layout.peak_rows.stop, width)
        self.of_shaft = nn.Linear(self.shaft_lines.output_count + 1, width, bias=False)
        self.of_place = nn.Linear(self.position_encoding.shape[-1], width, bias=False)
        self.neighbours = nn.Linear(3 * width, width)
        self.everywhere = nn.Linear(width, width, bias=False)
        self.column = nn.Linear(width, width)
        self.verdict = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, 1))

    def forward(self, images: Tensor) -> Tensor:
        layout = SPEED_SEARCH_LAYOUT
        images = (images - NOISE_INTENSITY) / INTENSITY_SCALE
        blocks = images[:, :, : layout.shaft.start].unflatten(2, (len(FAULTS), layout.block_height))
        # Beating tones produce the same spectral peaks as impacts, but a lower kurtosis.
        kurtosis = images[:, :, layout.kurtosis, 0]
        shaft = self.shaft_lines(images[:, :, None, layout.shaft.start : layout.cage.stop], kurtosis)
        faults = self.fault_lines(blocks[:, :, :, layout.peak_rows], kurtosis)
        confounders = INTENSITY_SCALE * blocks[:, 0, :, layout.confounders]
        revolutions = INTENSITY_SCALE * images[:, :1, layout.revolutions, None]
        columns = (
            self.of_fault(torch.cat([faults, 3 * confounders], dim=2).mT)
            + self.of_shaft(torch.cat([shaft, revolutions], dim=2).mT)
            + self.of_place(self.position_encoding)
        )

        # The peaks have been matched at full resolution, so the columns can be halved.
        grid = functional.max_pool2d(columns.permute(0, 3, 1, 2), (1, 2)).relu()
        # Slip spreads a peak over a few columns, and offsets it from the shaft's column.
        averaged = functional.avg_pool2d(grid, (1, 3), stride=1, padding=(0, 1))
        local_maxima = functional.max_pool2d(grid, (1, 9), stride=1, padding=(0, 4))
        context = torch.cat([grid, averaged, local_maxima], dim=1).permute(0, 2, 3, 1)
        # Each candidate speed is scored relative to the best alternative.
        global_context = self.everywhere(functional.max_pool2d(grid, (1, grid.shape[-1])).permute(0, 2, 3, 1))
        columns = self.column((self.neighbours(context) + global_context).relu())

        fault_features = columns.max(dim=2).values.relu()
        # At another speed, one fault's peaks are another fault's.
        competing_features = torch.maximum(fault_features.roll(1, dims=1), fault_features.roll(2, dims=1))
        return self.verdict(torch.cat([fault_features, competing_features], dim=-1)).squeeze(-1)


class _BandEncoder(nn.Module):
    """Encode (n, channels, groups, rows, columns) as (n, groups, outputs, columns), max-pooling over bands."""

    def __init__(self, *, row_count: int, feature_count: int) -> None:
        super().__init__()
        self.envelope = nn.Linear(row_count, feature_count, bias=False)
        self.peakiness = nn.Linear(1, feature_count)
        self.tones = nn.Linear(2 * row_count, feature_count, bias=False)
        self.tonal_peakiness = nn.Linear(1, feature_count)
        self.output_count = 2 * feature_count + row_count

    def forward(self, rows: Tensor, kurtosis: Tensor) -> Tensor:
        envelopes = rows[:, EQUALIZED_BANDS]
        bands = self.envelope.weight @ envelopes + self.peakiness(kurtosis[:, EQUALIZED_BANDS, None, None])[..., None]
        tones = self.tones.weight @ torch.cat([rows[:, UNTREATED_ENVELOPE], rows[:, RAW_SPECTRUM]], dim=2)
        tones = (
            tones + self.tonal_peakiness(4 * (kurtosis[:, UNTREATED_ENVELOPE, None, None] - NOISE_KURTOSIS))[..., None]
        ).relu()
        return torch.cat([bands.amax(dim=1), tones, envelopes.mean(dim=1)], dim=2)


def _create_position_encoding() -> Tensor:
    """Encode each column's fault and its offset from the nominal frequency, as (faults, columns, features)."""
    offsets = torch.tensor(SPEED_SEARCH_LAYOUT.scales, dtype=torch.float32).log()[:, None]
    proximity = torch.exp(-((offsets / torch.tensor([0.01, 0.03])) ** 2))
    encoding = torch.cat([10 * offsets, 10 * offsets.abs(), proximity], dim=-1)
    faults = torch.eye(len(FAULTS))[:, None].expand(-1, len(encoding), -1)
    return torch.cat([faults, encoding.expand(len(FAULTS), -1, -1)], dim=-1)
