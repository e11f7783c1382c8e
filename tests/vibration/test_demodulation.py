import numpy as np
import pytest
from scipy import fft

from bearing.vibration.demodulation import (
    compute_low_bins,
    compute_padded_rfft,
    compute_squared_envelope,
    next_fast_length,
    previous_fast_length,
)


def test_fast_lengths_match_scipy():
    for length in [*range(1, 300), *np.random.default_rng(0).integers(1, 2**31, 300).tolist()]:
        assert next_fast_length(length) == fft.next_fast_len(length, real=True)
        assert previous_fast_length(length) == fft.prev_fast_len(length, real=True)


@pytest.mark.parametrize("seed", range(30))
def test_decomposed_transforms_match_numpy(seed):
    rng = np.random.default_rng(seed)
    signal = rng.standard_normal(int(2 ** rng.uniform(1, 16)), np.float32)
    length = next_fast_length(int(len(signal) * rng.uniform(1, 2.5))) if seed % 5 else len(signal)
    bin_count = int((length // 2 + 1) ** rng.uniform(0, 1))
    spectrum, band = np.fft.rfft(signal.astype(float), length), signal + 1j * signal[::-1]
    for actual, expected in (
        (compute_padded_rfft(signal, length), spectrum),
        (compute_low_bins(signal, length, bin_count), spectrum[:bin_count]),
        (compute_squared_envelope(band, length), np.abs(np.fft.ifft(band.astype(complex), length)) ** 2),
    ):
        assert actual.real.dtype == np.float32
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
