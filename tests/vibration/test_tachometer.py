import numpy as np
import pytest

from bearing.utils.errors import InputError
from bearing.vibration.tachometer import ShaftAngle, detect_pulse_times

RATE = 12_000
TIME = np.arange(3 * RATE) / RATE
RUN_UP_ANGLE = np.cumsum(0.7 + 0.2 * TIME) * 1500 / 60 / RATE


@pytest.mark.parametrize("seed", range(6))
def test_tachometer_angle_is_robust_to_shape_noise_and_blocks(seed):
    rng = np.random.default_rng(seed)
    expected_angle, per_turn = RUN_UP_ANGLE, int(rng.integers(1, 5))
    phase = per_turn * expected_angle % 1
    shape = [5.0 * (phase < 0.04), -1.0 * (phase < 0.3), np.sin(2 * np.pi * phase)][seed % 3]
    signal = shape + 0.03 * np.ptp(shape) * rng.standard_normal(len(TIME)) + rng.normal()
    pulses = detect_pulse_times(lambda: np.array_split(signal, 1 + 3 * seed), RATE)
    angle = ShaftAngle.from_pulses(pulses, per_turn=per_turn, duration=3)
    assert np.ptp(angle.interpolate(0, 3) - np.interp(np.linspace(0, 3, 2049), TIME, expected_angle)) < 0.06


def test_missed_and_false_pulses_are_corrected():
    exact_pulses = np.interp(np.arange(1, 70), RUN_UP_ANGLE, TIME)
    corrupted_pulses = np.sort([*np.delete(exact_pulses, [20, 41]), 0.4 * exact_pulses[50] + 0.6 * exact_pulses[51]])
    angles = [
        ShaftAngle.from_pulses(pulses, per_turn=1, duration=3).interpolate(0, 3)
        for pulses in (exact_pulses, corrupted_pulses)
    ]
    assert angles[1] == pytest.approx(angles[0], abs=0.02)


@pytest.mark.parametrize(
    ("pulses", "message"),
    [
        (np.arange(3.0), "8 turns or more"),
        (np.arange(0, 1, 0.04), "span only 32%"),
        (np.sort(np.random.default_rng(0).uniform(0, 3, 200)), "right channel"),
    ],
)
def test_implausible_pulses_are_rejected(pulses, message):
    with pytest.raises(InputError, match=message):
        ShaftAngle.from_pulses(pulses, per_turn=1, duration=3)
