"""`robust` on simulated impacts that excite resonances, trained at 1200 rpm alone."""

import numpy as np
import pytest
import soundfile
from scipy import signal

import bearing
from bearing import train
from bearing.config.schema import WindowConfig
from bearing.transforms.windowing import compute_window_length

RATE = 12_000
# The order of the impacts, and the resonances in Hz. Only the order separates the two faults.
BEARINGS = {"normal": (0, [900, 2100]), "outer": (3.6, [1500, 3300]), "inner": (5.4, [1500, 3300])}


def simulate_vibration(order, resonances, rpm, seed, seconds=4):
    generator = np.random.default_rng(seed)
    impacts, count = np.zeros(seconds * RATE), int(seconds * rpm / 60 * order)
    slipped = (np.arange(count) + generator.uniform(0, 0.15, count)) * 60 / (rpm * (order or 1))
    impacts[(slipped * RATE).astype(int)] = 1
    force = impacts + 0.03 * generator.normal(size=len(impacts))
    response = sum(signal.lfilter(*signal.iirpeak(hertz, 20, fs=RATE), force) for hertz in resonances)
    return response + 0.002 * generator.normal(size=len(response))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("speeds")
    for seed, (label, parameters) in enumerate(BEARINGS.items()):
        soundfile.write(directory / f"{label}.wav", simulate_vibration(*parameters, 1200, seed), RATE, subtype="FLOAT")
    (directory / "all.csv").write_text(
        "file,label,rpm\n" + "".join(f"{label}.wav,{label},1200\n" for label in BEARINGS)
    )
    assert (
        train.main([f"data.manifest={directory}/all.csv", "trainer.max_epochs=3", f"output_dir={directory}/run"]) == 0
    )
    return bearing.load(directory / "run")


@pytest.mark.parametrize("label", BEARINGS)
@pytest.mark.parametrize("rpm", [800, 1800])
def test_faults_are_named_at_speeds_that_swap_their_frequencies(model, label, rpm):
    assert model.diagnose(simulate_vibration(*BEARINGS[label], rpm, 10), sample_rate=RATE, rpm=rpm).label == label


def test_diagnosis_works_without_rpm(model):
    assert model.diagnose(simulate_vibration(*BEARINGS["normal"], 1200, 11), sample_rate=RATE).label == "normal"
    assert model.diagnose(simulate_vibration(*BEARINGS["outer"], 1200, 11), sample_rate=RATE).label != "normal"


@pytest.mark.parametrize(("order", "resonances"), [(4.5, [1500, 3300]), (3.6, [600, 2700]), (0, [1200, 4000])], ids=str)
def test_unknown_fault_or_machine_is_uncertain(model, order, resonances):
    assert (
        model.diagnose(simulate_vibration(order, resonances, 1200, 12), sample_rate=RATE, rpm=1200).label == "uncertain"
    )


@pytest.mark.parametrize(
    ("rpm", "available", "length"),
    [(1800, 10**6, 3072), (600, 10**6, 10240), (600, 7000, 6144), (600, 900, 2048), (10**5, 10**6, 1024)]
    + [(rpm, 10**6, 2048) for rpm in (None, 0, "variable", float("nan"))],
)
def test_window_length_follows_valid_rpm(rpm, available, length):
    window = WindowConfig(length=2048, about_revolutions=8)
    assert compute_window_length(window, sample_rate=RATE, columns={"rpm": rpm}, available=available) == length
