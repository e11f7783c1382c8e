"""The pretrained model, which was trained on simulated machines alone."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from scipy.signal import resample_poly

import bearing
from bearing import diagnose
from bearing.datasets.cwru import list_cwru_entries, read_catalogue
from bearing.datasets.simulated import list_demo_entries
from bearing.serialization.loading import PRETRAINED_CHECKPOINT

RATE = 12_000
UNDIAGNOSABLE = {118, 119, 120, 200, 224, 225, 3001, 3002, 3003, 3004, 185, 186, 187, 188, 198, 199}


@pytest.fixture(scope="module")
def model():
    return bearing.load()


@pytest.fixture(scope="module")
def rows():
    return {row.columns["label"]: row for row in list_demo_entries(recordings=1, seconds=4, sample_rate=RATE, seed=3)}


def test_checkpoint_is_small_and_trained_on_simulated_data(model):
    assert PRETRAINED_CHECKPOINT.stat().st_size < 1e6
    assert model.metadata.simulated


def test_manifest_supplies_speed_and_bearing(rows, capsys):
    for label, row in rows.items():
        soundfile.write(f"{label}.wav", row.read().samples, RATE, subtype="FLOAT")
    lines = [f"{label}.wav,{1.02 * row.columns['rpm']},6205" for label, row in rows.items()]
    Path("files.csv").write_text("\n".join(["file,rpm,bearing", *lines]))
    assert diagnose.main(["manifest=files.csv", "format=json"]) == 0
    printed = capsys.readouterr()
    assert [entry["label"] for entry in json.loads(printed.out)] == list(rows)
    assert "inner 5.415" in printed.err
    assert "not a guarantee" in printed.err


def test_number_orders_and_geometry_are_equivalent(model, rows):
    recording, rpm = rows["inner"].read(), np.int64(rows["inner"].columns["rpm"])
    descriptions = [
        {"bearing": "SKF 6205-2RS"},
        {"orders": {"inner": 5.415, "outer": 3.585, "ball": 2.357}},
        {"balls": 9, "ball_diameter": 7.94, "pitch_diameter": 39.04},
    ]
    assert {model.diagnose(recording, rpm=rpm, **bearing_settings).label for bearing_settings in descriptions} == {
        "inner"
    }
    with pytest.raises(bearing.InputError, match="geometry"):
        model.diagnose(recording, rpm=rpm, bearing=51105)
    with pytest.raises(bearing.InputError, match="rpm"):
        model.diagnose(recording, bearing=6205)


def test_insufficient_signal_is_never_normal(model, rows):
    samples, machine = rows["normal"].read().samples, {"rpm": 2000, "bearing": 6205}
    assert model.diagnose(samples[:RATE], sample_rate=RATE, **machine).label == "normal"
    slow = resample_poly(samples, 1, 12)
    for signal, rate, message in [
        (samples[: RATE // 4], RATE, "revolutions"),
        (slow, RATE / 12, "bandwidth"),
        (resample_poly(slow, 48, 1, window=("kaiser", 9)), 4 * RATE, "bandwidth"),
        (resample_poly(0.02 * slow / slow.std(), 12, 1).round(3), RATE, "bandwidth"),
        (np.interp(np.arange(len(samples)) / 12, np.arange(len(slow)), slow), RATE, "bandwidth"),
    ]:
        with pytest.raises(bearing.InputError, match=f"{message}.*Record"):
            model.diagnose(signal, sample_rate=rate, **machine)
    for signal in (np.ones(RATE), np.sin(np.arange(RATE) * 0.7), np.random.default_rng(0).integers(2, size=RATE)):
        assert model.diagnose(signal, sample_rate=RATE, **machine).label == "uncertain"


def test_missing_manifest_file_does_not_stop_others(rows, capsys):
    soundfile.write("outer.wav", rows["outer"].read().samples, RATE, subtype="FLOAT")
    Path("route.csv").write_text("file\nmissing.wav\nouter.wav")
    rpm = f"rpm={rows['outer'].columns['rpm']}"
    assert diagnose.main(["manifest=route.csv", rpm, "bearing=6205", "format=json"]) == 2
    assert [entry["label"] for entry in json.loads(capsys.readouterr().out)] == [None, "outer"]


def test_cwru_drive_end_faults_are_named(model, real_recordings, tmp_path):
    numbers = {
        entry["number"]
        for entry in read_catalogue()
        if (entry["sample_rate"], entry.get("location")) == (RATE, "drive_end")
    }
    outcomes = Counter()
    for row in list_cwru_entries(root=real_recordings / "cwru", downloads=tmp_path):
        if row.columns["number"] in numbers and row.columns["sensor"] == "drive_end":
            label = model.diagnose(row.read(), rpm=row.columns["rpm"], bearing=6205).label
            outcomes["files"] += 1
            outcomes["right"] += label == row.columns["fault"] and row.columns["number"] not in UNDIAGNOSABLE
            outcomes["wrong"] += label not in (row.columns["fault"], "normal", "uncertain")
    print(outcomes)
    assert outcomes["files"] == 60
    assert outcomes["right"] >= 40
    assert outcomes["wrong"] <= 3


@pytest.mark.parametrize("number", [290, 291, 292, 293])
def test_high_band_impacting_is_not_normal(model, real_recordings, number):
    path = real_recordings / f"cwru/{number}.mat"
    assert model.diagnose(path, channel="FE", sample_rate=RATE, rpm=1770, bearing=6203).label in ("ball", "uncertain")


def test_healthy_cwru_signals_raise_no_alarm(model, real_recordings):
    labels = Counter()
    for entry in read_catalogue()[:4]:
        number = entry["number"]
        directory, rate = ("cwru", 48_000) if number == 97 else ("cwru-healthy-12k", RATE)
        for sensor, bearing_number in (("DE", 6205), ("FE", 6203)):
            settings = {"channel": f"X{number:03}_{sensor}", "rpm": entry["rpm"], "bearing": bearing_number}
            labels[
                model.diagnose(real_recordings / directory / f"{number}.mat", sample_rate=rate, **settings).label
            ] += 1
    print(labels)
    assert labels.keys() <= {"normal", "uncertain"}
    assert labels["normal"] >= 6


def test_mfpt_faults_are_named(model, real_recordings):
    orders = {"inner": 4.755, "outer": 3.245, "ball": 2.556}
    labels = [model.diagnose(path, rpm=1500, orders=orders).label for path in sorted(real_recordings.glob("mfpt/*"))]
    assert labels == ["inner"] * 5 + ["outer"] * 5


def test_field_machines_are_not_normal(model, real_recordings):
    field = real_recordings / "machines/field"

    def diagnose_label(name, rpm, inner, outer, ball, **settings):
        orders = {"inner": inner, "outer": outer, "ball": ball}
        return model.diagnose(field / name, rpm=rpm, orders=orders, **settings).label

    turbine = {"channel": "vibration", "sample_rate": 97_656}
    assert diagnose_label("turbine-20130425T232202Z.mat", 1870, 9.46, 6.72, 2.87, **turbine) == "inner"
    assert (
        diagnose_label("turbine-20130425T232202Z.mat", 1870, 9.46, 6.72, 2.87, **turbine, tachometer="tach") == "inner"
    )
    assert diagnose_label("OilPumpBearing.flac", 570.93, 12, 8.25, 3.75) == "uncertain"
    assert diagnose_label("PlanetBearing.flac", 37.37, 13.04, 10.24, 4.73) == "uncertain"
    assert diagnose_label("IntermediateSpeedBearing.flac", 379.73, 10.72, 8.2, 3.84) == "uncertain"


def test_unbalance_is_no_bearing_fault(model, real_recordings):
    path = real_recordings / "machines/adi/1800_GoB_GS_VHIL_WA_00lb.flac"
    assert model.diagnose(path, channel=2, rpm=1800, bearing=6203).label in ("normal", "uncertain")


def test_inverter_interference_is_no_fault(model, real_recordings):
    directory = real_recordings / "machines-2/paderborn"
    labels = [
        model.diagnose(directory / f"N09_M07_F10_{name}.flac", rpm=900, bearing=6203).label for name in ("K001", "KI04")
    ]
    assert labels == ["normal", "inner"]


def test_fault_is_not_normal_at_low_sample_rate(model, real_recordings):
    samples, rate = soundfile.read(real_recordings / "machines/runs/ims/2004.02.16.15.12.39.flac")
    orders = {"inner": 8.907, "outer": 7.092, "ball": 4.197}
    resampled = soxr.resample(samples[:, 0], rate, 5120)
    assert model.diagnose(resampled, sample_rate=5120, rpm=2000, orders=orders).label != "normal"


def test_faint_fault_is_not_normal_without_the_bearing(model, real_recordings):
    path = real_recordings / "machines-2/paderborn/N09_M07_F10_KI14.flac"
    assert model.diagnose(path, rpm=900).label == "uncertain"


def test_ims_failure_and_standstill_are_detected(model, real_recordings):
    machine = {"rpm": 2000, "orders": {"inner": 8.907, "outer": 7.092, "ball": 4.197}, "channel": "all"}
    failing = model.diagnose(real_recordings / "machines/runs/ims/2004.02.17.04.32.39.flac", **machine)
    assert (failing.label, failing.channel) == ("outer", "0")
    for path in sorted(real_recordings.glob("machines/runs/ims/*"))[-2:]:
        assert {channel.trouble for channel in model.diagnose(path, **machine).channels} == {"stopped"}


def test_command_imports_no_slow_library(rows):
    soundfile.write("outer.wav", rows["outer"].read().samples, RATE, subtype="FLOAT")
    code = (
        "import sys; from bearing import diagnose; diagnose.main(['outer.wav', 'rpm=1800', 'bearing=6205']); "
        "print([name for name in ('numba', 'torch', 'scipy.signal', 'matplotlib') if name in sys.modules])"
    )
    lines = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.splitlines()
    assert (lines[0], lines[-1]) == ("outer.wav, channel 0: outer", "[]")
