import numpy as np
import pytest

from bearing.utils.errors import InputError
from bearing.vibration.geometry import BEARINGS
from bearing.vibration.quality import SignalQualityMeter, require_sufficient_signal

NOISE = np.random.default_rng(0).standard_normal(20_000)
ORDERS = BEARINGS["6205"]


@pytest.mark.parametrize(
    ("samples", "kind"),
    [
        (np.full(9000, 0.3), "dead"),
        (np.concatenate([NOISE[:5000], np.zeros(9000)]), "dead"),
        ((0.5 * NOISE).round() / 2048, "stopped"),
        (NOISE.clip(-2, 2), "clipping"),
        (NOISE.clip(max=2), "clipping"),
        (NOISE, None),
        (np.sin(np.arange(25_600) * np.pi / 128).round(4), None),
        (NOISE[:300], None),
        (NOISE.clip(-3.5, 3.5), None),
        ((3 * NOISE).round(), None),
        ((0.5 * NOISE + 20 * (np.arange(len(NOISE)) % 600 == 0)).round(), None),
    ],
)
def test_quality_meter_detects_defect(samples, kind):
    meter = SignalQualityMeter()
    for block in np.array_split(samples, 7):
        meter.add_block(block)
    defect = meter.detect_defect()
    assert (defect and defect.kind) == kind


@pytest.mark.parametrize(
    ("samples", "sample_rate", "rpm", "message"),
    [
        (2560, 25600, 1800, r"only 3 revolutions.*at least 0\.7 s"),
        (5000, 100, 1500, "too little bandwidth.*4000 Hz"),
        (5000, 5000, 12000, "too little bandwidth.*10500 Hz"),
        (12000, 12000, 0, "rpm must be"),
        (12000, float("nan"), 1800, "sample_rate must be"),
    ],
)
def test_insufficient_signal_is_rejected_with_advice(samples, sample_rate, rpm, message):
    with pytest.raises(InputError, match=message):
        require_sufficient_signal(samples=samples, sample_rate=sample_rate, rpm=rpm, orders=ORDERS)


@pytest.mark.parametrize(("sample_rate", "rpm"), [(20000, 2000), (12000, 1720), (5000, 3600)])
def test_one_second_is_sufficient_at_common_speeds(sample_rate, rpm):
    assert require_sufficient_signal(samples=sample_rate, sample_rate=sample_rate, rpm=rpm, orders=ORDERS) is None
