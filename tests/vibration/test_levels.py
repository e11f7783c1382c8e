import numpy as np
import pytest
from scipy.stats import kurtosis

from bearing.utils.errors import InputError
from bearing.vibration.levels import LevelMeter, normalize_unit, resolve_unit


def add_blocks(meter, samples, block_count=7):
    for block in np.array_split(samples, block_count):
        meter.add_block(block)
    return meter


@pytest.mark.parametrize("seed", range(5))
def test_block_levels_match_whole_signal(seed):
    rng = np.random.default_rng(seed)
    samples = rng.laplace(size=5000) + np.linspace(0, 3, 5000) + 10.0 ** rng.integers(7)
    levels = add_blocks(LevelMeter(), samples, block_count=1 + 3 * seed).compute_levels(unit="g", scale=3)
    peak = np.abs(samples - samples.mean()).max()
    assert (levels.rms, levels.peak) == pytest.approx((3 * samples.std(), 3 * peak))
    assert (levels.crest_factor, levels.kurtosis) == pytest.approx((peak / samples.std(), 3 + kurtosis(samples)))


@pytest.mark.parametrize("spelling", ["m/s^2", "m/s2", "M/S²", "m s^-2", "m/s/s", "m/sec^2", "m/s**2"])
def test_normalize_unit_accepts_common_spellings(spelling):
    assert normalize_unit(spelling) == "m/s²"


def test_resolve_unit_rejects_conflict_without_scale():
    assert resolve_unit("G") == resolve_unit("", unit="g") == resolve_unit("V", unit="g", scale=10) == "g"
    with pytest.raises(InputError, match="add scale="):
        resolve_unit("V", unit="g")
    with pytest.raises(InputError, match="also give the unit"):
        resolve_unit("", scale=5)
