"""The low-pass filter that gives all recordings one bandwidth."""

import numpy as np

from bearing.signal.jit import kernel

SECTIONS = np.array(
    [
        [0.282568719721043, 0.282568719721043, 0.0, 0.21983449094002155, 0.0],
        [1.0, 1.9756336331970894, 1.0000000000000002, 0.9739879914372456, 0.4201360202213884],
        [1.0, 1.9288422131193457, 1.0, 1.4738338032920801, 0.7735194775251241],
        [1.0, 1.8978798444009073, 1.0000000000000002, 1.6876873099598468, 0.9403887309161623],
    ]
)
"""Rows of b0, b1, b2, a1, a2: elliptic, within 0.1 dB up to 0.415 of the sample rate and 80 dB down from 0.45.

They are literals because importing `scipy.signal` takes longer than a diagnosis. A test derives them.
"""


class LowPassFilter:
    """A stateful filter for the consecutive blocks of one signal."""

    def __init__(self) -> None:
        self.state = np.zeros((len(SECTIONS), 2))

    def __call__(self, block: np.ndarray) -> np.ndarray:
        filtered = np.empty(len(block), np.float32)
        _apply_sections(block, self.state, filtered)
        return filtered


@kernel
def _apply_sections(block: np.ndarray, state: np.ndarray, filtered: np.ndarray) -> None:
    for index in range(len(block)):
        value = block[index]
        for section in range(len(SECTIONS)):
            b0, b1, b2, a1, a2 = SECTIONS[section]
            result = b0 * value + state[section, 0]
            state[section, 0] = b1 * value - a1 * result + state[section, 1]
            state[section, 1] = b2 * value - a2 * result
            value = result
        filtered[index] = value
