import numpy as np
import pytest

from bearing.vibration.analysis import extract_window_features
from bearing.vibration.candidates import FamilySearch
from bearing.vibration.geometry import FaultOrders
from bearing.vibration.order_image import compute_window_spectra

ORDERS = FaultOrders(inner=5.4152, outer=3.5848, ball=2.3567, cage=0.3983)
RATE, RPM = 12_000, 1500
TIME = np.arange(3 * RATE) / RATE


def synthesize_machine(speed=1.0, order=None, *, modulation=0.0, shaft=0.3):
    """Noise, shaft harmonics and `order` impacts per revolution."""
    rng = np.random.default_rng(0)
    angle = np.cumsum(speed * np.ones(len(TIME))) * RPM / 60 / RATE
    signal = rng.standard_normal(len(TIME)) + shaft * sum(np.sin(2 * np.pi * k * angle + k) for k in range(1, 6))
    if order:
        impacts = np.diff(np.floor(order * angle), prepend=0) * (1 + np.cos(2 * np.pi * modulation * angle))
        signal += np.convolve(impacts, 4 * np.exp(-np.arange(60) / 10) * np.sin(1.7 * np.arange(60)))[: len(TIME)]
    return signal.astype(np.float32)


def extract_features(signal, orders=ORDERS, **options):
    return extract_window_features(
        FamilySearch(
            compute_window_spectra(signal, sample_rate=RATE, rpm=RPM, orders=orders, follow_speed=True, **options)
        ),
        orders,
    )


@pytest.mark.parametrize("speed", [0.89, 0.97, 1, 1.12])
def test_speed_is_estimated_from_shaft_harmonics(speed):
    features = extract_features(synthesize_machine(speed, ORDERS.outer))
    assert features.rpm == pytest.approx(speed * RPM, rel=0.003)
    assert features.change == (1, 1)
    assert features.series[0].source == "outer"


def test_fault_harmonics_are_not_taken_for_shaft_harmonics():
    assert extract_features(synthesize_machine(1, 3.05, shaft=0)).rpm is None


@pytest.mark.parametrize("shaft", [0, 0.3])
@pytest.mark.parametrize(
    "speed",
    [0.85 + 0.1 * TIME, 1.03 - 0.02 * TIME, 0.94 + 0.1 * np.sin(TIME)],
    ids=["run-up", "drift", "up and down"],
)
def test_changing_speed_is_tracked(speed, shaft):
    features = extract_features(synthesize_machine(speed, ORDERS.outer, shaft=shaft))
    assert features.series[0].hertz == pytest.approx(ORDERS.outer * RPM / 60 * speed.mean(), rel=0.006)
    assert features.series[0].strength > 0.8 * extract_features(synthesize_machine(1, ORDERS.outer)).series[0].strength
    assert features.change == pytest.approx((speed.min() / speed.mean(), speed.max() / speed.mean()), abs=0.025)


@pytest.mark.parametrize("seed", range(8))
def test_noise_is_featureless(seed):
    features = extract_features(np.random.default_rng(seed).standard_normal(len(TIME)))
    assert (features.rpm, features.series, features.change, features.is_featureless) == (None, (), (1, 1), True)


@pytest.mark.parametrize(
    ("order", "modulation", "source", "suggests"),
    [(0.48, 0, "", ""), (4.3, 0, "", "outer"), (6.7, 1, "", "inner"), (5.6, 0.41, "", "ball"), (4, 0, "mains", "")],
)
def test_sidebands_suggest_component_without_bearing_orders(order, modulation, source, suggests):
    speed = 1 if source != "mains" else 0.97
    family = extract_features(synthesize_machine(speed, order / speed, modulation=modulation), orders=None).series[0]
    assert family.hertz == pytest.approx(order * RPM / 60, rel=0.005)
    assert (family.source, family.suggests) == (source, suggests)
