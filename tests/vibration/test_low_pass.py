import numpy as np
import pytest
from scipy import signal

from bearing.vibration.conditioning import BANDWIDTH
from bearing.vibration.low_pass import LowPassFilter


@pytest.mark.parametrize("seed", range(4))
def test_filter_matches_scipy_for_any_block_sizes(seed):
    generator = np.random.default_rng(seed)
    samples = generator.standard_normal(20_000)
    sections = signal.iirdesign(BANDWIDTH, 0.45, gpass=0.1, gstop=80, ftype="ellip", output="sos", fs=1.0)
    blocks = np.split(samples, np.sort(generator.integers(0, len(samples), 9)))
    assert np.concatenate(list(map(LowPassFilter(), blocks))) == pytest.approx(
        signal.sosfilt(sections, samples), abs=1e-6
    )
