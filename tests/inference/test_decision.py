"""The pretrained model's decisions on speeds, nuisances, sensors and channels. All signals are simulated."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import butter, sosfilt

import bearing
from bearing import diagnose
from bearing.io import Recording
from bearing.simulation.machines import SimulatedMachine
from bearing.vibration.geometry import BEARINGS

RATE, RPM, ORDERS = 12_000, 1480, BEARINGS["6205"]
PUMP = {"sample_rate": RATE, "rpm": RPM, "bearing": 6205}


@pytest.fixture(scope="module")
def model():
    return bearing.load()


def simulate_pump(*orders, seconds=3, speed=1.0, strength=6, shaft=0.3, seed=0):
    """Noise, shaft harmonics, and a resonance excited at each of `orders`, which are numbers or fault names."""
    rng = np.random.default_rng(seed)
    count = round(seconds * RATE)
    revolutions = np.cumsum(np.broadcast_to(speed, count)) * RPM / 60 / RATE
    signal = rng.standard_normal(count) + shaft * sum(np.sin(2 * np.pi * k * revolutions + k) / k for k in range(1, 6))
    for index, source in enumerate(orders):
        order = ORDERS.get_fault_order(source) if isinstance(source, str) else source
        impacts = np.diff(np.floor(order * revolutions), prepend=0) * rng.lognormal(0, 0.15, count)
        if source in ("inner", "ball"):
            impacts *= 1 + 0.9 * np.cos(2 * np.pi * ORDERS.get_modulation_order(source) * revolutions)
        ringing = np.exp(-np.arange(60) / 10) * np.sin((1.7 - 0.6 * index) * np.arange(60))
        signal += strength * np.convolve(impacts, ringing)[:count]
    return signal


def create_speed_sweep(seconds=3):
    return np.linspace(0.85, 1.15, seconds * RATE)


@pytest.mark.parametrize("speed", [0.9, 1, 1.11])
@pytest.mark.parametrize("label", ["ball", "inner", "outer", "normal"])
def test_speed_is_estimated_near_nominal_rpm(model, label, speed):
    diagnosis = model.diagnose(simulate_pump(*{label} - {"normal"}, speed=speed), **PUMP)
    assert diagnosis.label == label
    assert (diagnosis.speed.source, diagnosis.found_rpm) == ("shaft", pytest.approx(speed * RPM, rel=0.005))


@pytest.mark.parametrize("speeds", [(600, 1800), "1000-3000", "[1400, 1550]"])
@pytest.mark.parametrize("label", ["inner", "outer", "normal"])
def test_speed_is_estimated_within_range(model, label, speeds):
    diagnosis = model.diagnose(simulate_pump(*{label} - {"normal"}), **PUMP | {"rpm": speeds})
    assert (diagnosis.label, diagnosis.found_rpm) == (label, pytest.approx(RPM, rel=0.005))


def test_wide_range_names_no_fault_without_shaft_harmonics(model):
    diagnosis = model.diagnose(simulate_pump("outer", shaft=0), **PUMP | {"rpm": (800, 2000)})
    assert diagnosis.label == "uncertain"
    assert "the outer race at 148" in diagnosis.reason


@pytest.mark.parametrize("label", ["inner", "outer", "normal"])
def test_speed_sweep_is_tracked_without_tachometer(model, label):
    diagnosis = model.diagnose(simulate_pump(*{label} - {"normal"}, speed=create_speed_sweep(), shaft=1), **PUMP)
    assert diagnosis.label == label
    assert diagnosis.speed[1:3] == pytest.approx((0.85 * RPM, 1.15 * RPM), rel=0.04)


def test_tachometer_accepts_pulse_times_samples_and_speeds(model):
    speed = np.linspace(0.5, 1.5, 9 * RATE)
    signal, revolutions = simulate_pump("outer", seconds=9, speed=speed, shaft=0), speed.cumsum() * RPM / 60 / RATE
    soundfile.write("run.wav", np.stack([signal, 2 * revolutions % 1 < 0.2], axis=1), RATE, subtype="FLOAT")
    pulses = np.interp(np.arange(1, revolutions[-1]), revolutions, np.arange(len(revolutions)) / RATE)
    speeds = Recording(RPM * speed, RATE, "speed", unit="rpm")
    for source, settings in [
        (signal, {"tachometer": pulses, "sample_rate": RATE}),
        (signal, {"tachometer": speeds, "sample_rate": RATE}),
        ("run.wav", {"tachometer": 1, "channel": 0, "pulses_per_turn": 2}),
        ("run.wav", {"tachometer": 1, "channel": "all", "rpm": RPM}),
    ]:
        diagnosis = model.diagnose(source, bearing=6205, **settings)
        assert (diagnosis.label, diagnosis.speed.source, diagnosis.agreement) == ("outer", "tachometer", 1)
        assert diagnosis.speed[1:3] == pytest.approx((0.5 * RPM, 1.5 * RPM), rel=0.05)
    with pytest.raises(bearing.InputError, match=r"pulses_per_turn; it would be about 0\.5"):
        model.diagnose(signal, tachometer=pulses, **PUMP | {"rpm": 2 * RPM})


@pytest.mark.parametrize("label", ["outer", "normal"])
def test_speed_in_hertz_is_uncertain(model, label):
    diagnosis = model.diagnose(simulate_pump(*{label} - {"normal"}, seconds=60), **PUMP | {"rpm": 24.7})
    assert diagnosis.label == "uncertain"
    assert "give rpm=1482" in diagnosis.reason


@pytest.mark.parametrize("order", [0.48, 0.72, 100 * 60 / RPM], ids=["belt", "faster belt", "line frequency"])
def test_unrelated_family_is_a_finding_beside_normal(model, order):
    diagnosis = model.diagnose(simulate_pump(order, strength=10), **PUMP)
    (finding,) = diagnosis.findings
    assert (diagnosis.label, finding.code) == ("normal", "unrelated_family")
    assert finding.values["frequency_hz"] == pytest.approx(order * RPM / 60, rel=0.005)


@pytest.mark.parametrize("fault", ["ball", "inner", "outer"])
@pytest.mark.parametrize("mistake", [{"rpm": 0.7 * RPM}, {"rpm": 2 * RPM}, {"bearing": "NU 214"}, {"bearing": 6203}])
def test_wrong_speed_or_bearing_is_never_normal(model, fault, mistake):
    assert model.diagnose(simulate_pump(fault), **PUMP | mistake).label != "normal"


@pytest.mark.parametrize(("settings", "expected"), [({}, "outer"), ({"bearing": "NU 214"}, "uncertain")])
def test_fault_on_harmonic_of_second_shaft_is_not_hidden(model, settings, expected):
    """Only the second shaft has tones, so its speed is the one that is estimated."""
    angles = 2 * np.pi * ORDERS.outer / 4 * RPM / 60 * np.arange(3 * RATE) / RATE
    signal = simulate_pump("outer", shaft=0) + 0.1 * sum(np.sin(k * angles) for k in (1, 2, 3))
    diagnosis = model.diagnose(signal, **PUMP | settings)
    assert diagnosis.damage.inputs.measurements.nonsynchronous_strength > 15
    assert diagnosis.label == expected


def test_family_that_fits_no_order_is_explained(model):
    diagnosis = model.diagnose(simulate_pump(7.7, strength=10), **PUMP)
    assert (diagnosis.label, "fits no order" in diagnosis.reason) == ("uncertain", True)
    assert diagnosis.series[0].hertz == pytest.approx(7.7 * RPM / 60, rel=0.005)


def test_cage_fault_is_named(model):
    diagnosis = model.diagnose(simulate_pump("cage", strength=15), **PUMP)
    assert (diagnosis.label, "FTF" in diagnosis.reason) == ("cage", True)


@pytest.mark.parametrize(("nuisance", "max_fault_count"), [("belt", 6), ("mains", 3)])
def test_loud_nuisances_are_mostly_no_fault(model, nuisance, max_fault_count):
    """Half of these belts have a harmonic on a fault order, and some turn at FTF."""
    machine = SimulatedMachine("normal", RPM, ORDERS, RATE, 2 * RATE, seed=(), nuisances=(nuisance,))
    labels = [model.diagnose(replace(machine, seed=(9, seed)).synthesize(), **PUMP).label for seed in range(20)]
    assert sum(label not in ("uncertain", "normal") for label in labels) <= max_fault_count


@pytest.mark.parametrize("slip", [0.975, 1.02])
def test_slip_is_tolerated_with_tachometer(model, slip):
    signal, pulses = simulate_pump(ORDERS.outer * slip), np.arange(0, 3, 60 / RPM)
    assert model.diagnose(signal, tachometer=pulses, **PUMP).label == "outer"


@pytest.mark.parametrize("label", ["inner", "outer", "normal"])
def test_orders_are_estimated_from_designation(model, label):
    diagnosis = model.diagnose(simulate_pump(*{label} - {"normal"}), **PUMP | {"bearing": "UC205"})
    assert diagnosis.label == label
    assert diagnosis.orders.outer == pytest.approx(ORDERS.outer, rel=0.03)
    assert "estimates, for a deep groove ball bearing with 8 to 10" in diagnosis.notes[0]


@pytest.mark.parametrize("machine", [PUMP, PUMP | {"bearing": None}, PUMP | {"bearing": None, "rpm": (600, 3000)}])
def test_damage_probability_separates_faulty_from_healthy(model, machine):
    healthy, faulty = (model.diagnose(simulate_pump(*orders), **machine).damage for orders in ((), ("outer",)))
    assert healthy.probability < 0.15 < 0.5 < faulty.probability
    assert faulty.components["outer"] == (pytest.approx(1, abs=0.1) if machine["bearing"] else 0)
    assert faulty.inputs.measurements.impulsiveness > healthy.inputs.measurements.impulsiveness


def test_stored_thresholds_decide(model):
    calibration = replace(model.metadata.calibration, max_normal_probability=0, min_fault_probability=1)
    cautious = type(model)(replace(model.metadata, calibration=calibration), model.forward)
    assert {cautious.diagnose(simulate_pump(*orders), **PUMP).label for orders in ((), ("outer",))} == {"uncertain"}


def test_noise_limited_signal_is_uncertain(model):
    tone = np.sin(2 * np.pi * 1337 * np.arange(3 * RATE) / RATE)
    diagnosis = model.diagnose(simulate_pump(shaft=0) + tone, **PUMP)
    assert (diagnosis.label, diagnosis.trouble, "sensor's own noise" in diagnosis.reason) == ("uncertain", "", True)


def test_random_impacting_is_uncertain_but_single_impact_is_normal(model):
    signal, rng = simulate_pump(), np.random.default_rng(1)
    impacts = np.convolve(
        rng.random(len(signal)) < 0.002, 25 * np.exp(-np.arange(60) / 10) * np.sin(np.arange(60)), "same"
    )
    assert "no steady rate" in model.diagnose(signal + impacts, **PUMP).reason
    signal[9000:9060] += 60 * np.exp(-np.arange(60) / 10) * np.sin(np.arange(60))
    assert model.diagnose(signal, **PUMP).label == "normal"


@pytest.mark.parametrize(
    ("starts", "ringing", "label"),
    [((9100, 9500, 10_050, 10_600), 10, "uncertain"), ((5000, 21_700), 10, "normal"), ((9100,), 600, "normal")],
    ids=["a burst, as from a ball", "two impacts", "one that rings for long"],
)
def test_burst_of_isolated_impacts_is_uncertain(model, starts, ringing, label):
    signal, time = simulate_pump(), np.arange(6 * ringing)
    for start in starts:
        signal[start : start + len(time)] += 60 * np.exp(-time / ringing) * np.sin(time)
    diagnosis = model.diagnose(signal, **PUMP)
    assert (diagnosis.label, "isolated hard impacts" in diagnosis.reason) == (label, label == "uncertain")


@pytest.mark.parametrize("faults", [("inner", "outer"), ("ball", "outer")])
def test_secondary_fault_is_reported(model, faults):
    diagnosis = model.diagnose(simulate_pump(*faults), **PUMP)
    assert min(diagnosis.scores[fault] for fault in faults) > 0.5
    assert "damage too" in diagnosis.reason


def test_persistent_fault_is_named_but_single_window_is_ignored(model):
    healthy = simulate_pump(seconds=102)
    diagnosis = model.diagnose(np.concatenate([healthy, simulate_pump("outer", seconds=18)]), **PUMP)
    assert diagnosis.label == "outer"
    assert "to 120.0 s" in diagnosis.reason
    window = round(100 * 60 / RPM * RATE)
    healthy[5 * window : 6 * window] = simulate_pump("outer", seconds=5)[:window]
    diagnosis = model.diagnose(healthy, **PUMP)
    assert (diagnosis.label, diagnosis.window_labels.count("outer")) == ("normal", 1)


@pytest.mark.parametrize("kind", ["narrow", "tone"])
@pytest.mark.parametrize("start", [0, 20, 44])
def test_missing_content_is_detected_at_any_time(model, kind, start):
    signal, span = simulate_pump(seconds=62), slice(start * RATE, (start + 18) * RATE)
    low = sosfilt(butter(12, 500, fs=RATE, output="sos"), signal)
    signal[span] = (low if kind == "narrow" else np.sin(0.7 * np.arange(len(signal))))[span]
    diagnosis = model.diagnose(signal, **PUMP)
    assert diagnosis.label == "uncertain"
    assert diagnosis.reason.startswith("from ")


@pytest.mark.parametrize(
    ("signal", "trouble"),
    [
        (np.zeros(2 * RATE), "dead"),
        ((simulate_pump("outer", strength=1) / 3).round(), "stopped"),
        (simulate_pump(shaft=0) + np.sin(2 * np.pi * 50 * np.arange(3 * RATE) / RATE), "stopped"),
        (simulate_pump("outer").clip(-3, 3), "clipping"),
        (simulate_pump().clip(-2, 2), "clipping"),
    ],
)
def test_stopped_machine_and_sensor_defects_set_trouble(model, signal, trouble):
    diagnosis = model.diagnose(signal, **PUMP)
    assert (diagnosis.label, diagnosis.trouble) == ("uncertain", trouble)


@pytest.mark.parametrize("fault", ["ball", "inner", "outer"])
def test_family_suggests_fault_without_orders(model, fault):
    diagnosis = model.diagnose(simulate_pump(fault), sample_rate=RATE, rpm=RPM)
    assert (diagnosis.label, diagnosis.scores) == ("uncertain", {})
    assert (diagnosis.series[0].order, diagnosis.series[0].suggests) == (
        pytest.approx(ORDERS.get_fault_order(fault), rel=0.005),
        fault,
    )
    assert model.diagnose(simulate_pump(), sample_rate=RATE, rpm=RPM).label == "normal"


def test_user_bearing_table_takes_precedence(model):
    Path("ours.csv").write_text("Bearing;Balls;Ball diameter;Pitch diameter\nPump DE;9;7,94;39,04\n6205;8;6;30\n")
    diagnosis = model.diagnose(simulate_pump("inner"), **PUMP | {"bearing": "pump-de", "bearings": "ours.csv"})
    assert (diagnosis.label, diagnosis.orders.inner) == ("inner", pytest.approx(5.415, abs=0.001))
    assert model.diagnose(simulate_pump(), **PUMP, bearings="ours.csv").orders.outer == pytest.approx(3.2)
    with pytest.raises(bearing.InputError, match="not in the table"):
        model.diagnose(simulate_pump(), **PUMP | {"bearing": "fan", "bearings": "ours.csv"})


def test_strongest_channel_decides_verdict(capsys):
    channels = [
        simulate_pump(seed=1),
        simulate_pump("outer", strength=5),
        simulate_pump("outer", strength=8),
        np.zeros(3 * RATE),
    ]
    soundfile.write("pump.wav", np.stack(channels, axis=1) / 50, RATE, subtype="FLOAT")
    arguments = ["pump.wav", f"rpm={RPM}", "bearing=6205", "unit=g", "scale=50"]
    assert diagnose.main([*arguments, "channel=all", "format=json"]) == 0
    (entry,) = json.loads(capsys.readouterr().out)
    assert (entry["label"], entry["channel"]) == ("outer", "2")
    assert [channel["label"] for channel in entry["channels"]] == ["normal", "outer", "outer", "uncertain"]
    assert (entry["levels"]["rms"], entry["levels"]["unit"]) == (pytest.approx(channels[2].std()), "g")

    assert diagnose.main([*arguments, "channel=[0,3]"]) == 0
    first, second, *_ = capsys.readouterr().out.splitlines()
    assert (first, second) == ("pump.wav, channel 3: uncertain", "The signal is flat, as from a dead sensor.")


def test_shared_note_is_printed_once(capsys):
    soundfile.write("a.wav", simulate_pump() / 9, RATE)
    Path("route.csv").write_text("file,bearing\n" + "a.wav,6205\na.wav,6203\n" * 5)
    assert diagnose.main(["manifest=route.csv", f"rpm={RPM}"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("10 recordings: 10 normal.")
    assert printed.count("Fault orders in use") == 2


def test_fixed_speed_model_refuses_speed_range(repository):
    model = bearing.load(repository / "tests/fixtures/format_1/orders.ckpt")
    with pytest.raises(bearing.InputError, match="one steady speed"):
        model.diagnose(simulate_pump(), **PUMP | {"rpm": "1200-1500"})
