"""The network that reads a table of candidate harmonic families."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bearing.utils.errors import InputError
from bearing.vibration.candidates import (
    BAND_COUNT,
    COMPONENTS,
    ROW_COMPONENTS,
    SHAFT_ROW,
    SPECTRUM_COUNT,
    SPECTRUM_FEATURE_COUNT,
    TABLE_SHAPE,
)

MASKED_LOGIT = -30
MEMBER_COUNT = 4


class FamilyNetwork(nn.Module):
    """Averages the logits of `MEMBER_COUNT` scorers. On real machines, a single one depends much on its random seed.

    It returns a logit for each of `COMPONENTS`, and a last one for damage of any kind, which does not use the bearing's
    geometry.

    >>> FamilyNetwork()(torch.zeros(2, *TABLE_SHAPE)).shape
    torch.Size([2, 5])
    """

    def __init__(self, outputs: int = len(COMPONENTS), dropout: float = 0.1) -> None:
        super().__init__()
        if outputs != len(COMPONENTS):
            raise InputError(f"image.candidates=true needs data.faults=[{','.join(COMPONENTS)}].")
        self.members = nn.ModuleList(CandidateScorer(outputs, dropout) for _ in range(MEMBER_COUNT))

    def forward(self, images: Tensor) -> Tensor:
        """Map tables of shape (n, *TABLE_SHAPE) to logits of shape (n, len(COMPONENTS) + 1)."""
        return torch.stack([member(images) for member in self.members]).mean(dim=0)


class CandidateScorer(nn.Module):
    """Scores each candidate in the context of the others, and pools the scores of each component's candidates.

    All candidates and all bands share their weights, so it cannot learn where one machine resonates.
    """

    def __init__(self, outputs: int, dropout: float, width: int = 64) -> None:
        super().__init__()
        self.envelope_band = nn.Linear(SPECTRUM_FEATURE_COUNT, width // 2)
        self.other_spectra = nn.Linear((SPECTRUM_COUNT - BAND_COUNT) * SPECTRUM_FEATURE_COUNT, width // 2)
        self.spectra = nn.Sequential(nn.Dropout(dropout), nn.Linear(3 * (width // 2), width))
        self.scalars = nn.Linear(TABLE_SHAPE[-1] - SPECTRUM_COUNT * SPECTRUM_FEATURE_COUNT, width)
        self.embedding = nn.Linear(width, width)
        self.candidate = nn.Linear(width, width)
        self.family_context = nn.Linear(width, width, bias=False)
        self.component_context = nn.Linear(width, width, bias=False)
        self.head = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU(), nn.Linear(width, outputs + 1))
        self.mask: Tensor
        is_other_component = torch.tensor(ROW_COMPONENTS)[:, None] != torch.arange(outputs)
        self.register_buffer("mask", MASKED_LOGIT * is_other_component.float(), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """Map tables of shape (n, *TABLE_SHAPE) to logits of shape (n, len(COMPONENTS) + 1)."""
        split_index = SPECTRUM_COUNT * SPECTRUM_FEATURE_COUNT
        spectra, scalars = (
            images[:, 0, :, :split_index].unflatten(2, (SPECTRUM_COUNT, -1)),
            images[:, 0, :, split_index:],
        )
        is_used = scalars[..., -1:]
        bands = self.envelope_band(spectra[:, :, :BAND_COUNT]).relu()
        others = self.other_spectra(spectra[:, :, BAND_COUNT:].flatten(2)).relu()
        rows = self.spectra(torch.cat([bands.amax(dim=2), bands.mean(dim=2), others], dim=-1)) + self.scalars(scalars)
        rows = self.embedding(functional.silu(rows)).relu() * is_used

        # Only the rows from `SHAFT_ROW` on are independent of the geometry, so the last logit sees no others.
        hidden = self.candidate(rows) + self.family_context(rows[:, SHAFT_ROW:].amax(dim=1, keepdim=True))
        context = self.component_context(rows[:, :SHAFT_ROW].amax(dim=1, keepdim=True))
        components = self.head(hidden[:, :SHAFT_ROW] + context)[..., :-1] + self.mask
        damage = self.head(hidden[:, SHAFT_ROW:])[..., -1:] + MASKED_LOGIT * (1 - is_used[:, SHAFT_ROW:])
        return torch.cat([components.logsumexp(dim=1), damage.logsumexp(dim=1)], dim=-1)
