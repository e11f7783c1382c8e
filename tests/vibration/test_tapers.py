import numpy as np
import pytest
from scipy.signal import windows

from bearing.vibration.tapers import create_sine_window, create_tukey_window


@pytest.mark.parametrize("length", [2, 7, 64, 1001])
def test_windows_match_scipy(length):
    for actual, expected in (
        (create_sine_window(length, "midpoint"), windows.cosine(length)),
        (create_sine_window(length, "symmetric", np.float32) ** 2, windows.hann(length)),
        (create_tukey_window(length, length / 2, "periodic"), windows.hann(length, sym=False)),
        (create_tukey_window(length, 0, "midpoint"), windows.boxcar(length)),
        (create_tukey_window(length + 8, (length + 7) / 8, "symmetric"), windows.tukey(length + 8, 0.25)),
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-6)
