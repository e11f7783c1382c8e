"""Velocity, ISO zones, rotor findings and exit statuses of `diagnose`. All signals are simulated."""

import csv
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import soundfile

import bearing
from bearing import diagnose

FAN = ["rpm=1480", "bearing=6205", "unit=g"]


@pytest.fixture(scope="module")
def model():
    return bearing.load()


def run_json(capsys, *arguments):
    status = diagnose.main([*arguments, "format=json"])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(("rpm", "rate", "seconds"), [(1480, 12_000, 3), (480, 12_000, 8), (2950, 48_000, 7)])
def test_unbalance_is_reported_beside_normal(model, simulate_fan, rpm, rate, seconds):
    samples = simulate_fan({1: 14}, rpm=rpm, rate=rate, seconds=seconds)
    diagnosis = model.diagnose(samples, sample_rate=rate, rpm=1.03 * rpm, bearing=6205, unit="g", iso_group=2)
    assert (diagnosis.label, diagnosis.state, diagnosis.levels.zone) == ("normal", "alert", "D")
    assert diagnosis.levels.velocity_mm_s == pytest.approx(14, rel=0.02)
    (finding,) = diagnosis.plain()["findings"]
    assert (finding["code"], finding["suspicion"]) == ("dominant_1x", "unbalance")
    assert (finding["frequency_hz"], finding["velocity_mm_s"]) == pytest.approx((rpm / 60, 14), rel=0.04)
    assert "balance it" in diagnosis.advice


@pytest.mark.parametrize("unit", ["g", None])
@pytest.mark.parametrize(
    ("velocities", "code", "advice"),
    [
        ({1: 8}, "dominant_1x", "balance it"),
        ({2: 8}, "dominant_2x", "alignment"),
        ({1: 1, 2: 8}, "dominant_2x", "alignment"),
        ({order: 6 / order**0.5 for order in range(1, 9)}, "shaft_harmonics", "looseness"),
        ({1: 1, 6000 / 1480: 8}, "twice_line_frequency", "electrical"),
    ],
)
def test_each_pattern_has_its_own_finding_and_advice(model, simulate_fan, velocities, code, advice, unit):
    diagnosis = model.diagnose(simulate_fan(velocities), sample_rate=12_000, rpm=1480, bearing=6205, unit=unit)
    assert [finding.code for finding in diagnosis.findings] == [code]
    assert advice in diagnosis.advice
    assert (diagnosis.levels.velocity_mm_s is None) == (unit is None)


def test_low_velocity_gives_no_finding_although_1x_dominates(model, simulate_fan):
    diagnosis = model.diagnose(simulate_fan({1: 1}), sample_rate=12_000, rpm=1480, bearing=6205, unit="g")
    assert (diagnosis.state, diagnosis.findings) == ("ok", ())
    assert "no bearing defect detected" in diagnosis.reason


@pytest.mark.parametrize(("rate", "seconds"), [(2560, 4), (12_000, 0.4)])
def test_slow_or_short_recording_gets_levels_and_findings(model, simulate_fan, capsys, rate, seconds):
    soundfile.write("fan.wav", simulate_fan({1: 14}, rate=rate, seconds=seconds), rate, subtype="FLOAT")
    status, (entry,) = run_json(capsys, "fan.wav", *FAN, "iso_group=2")
    assert (status, entry["label"], entry["state"], entry["levels"]["zone"]) == (2, None, "alert", "D")
    assert entry["error"].startswith("fan.wav: This recording could not show a bearing fault")
    assert entry["levels"]["velocity_mm_s"] == pytest.approx(14, rel=0.05)
    assert [finding["suspicion"] for finding in entry["findings"]] == ["unbalance"]
    assert diagnose.main(["fan.wav", *FAN, "fail_on=alert"]) == 4
    assert "suspected unbalance" in capsys.readouterr().out
    with pytest.raises(bearing.InputError, match="could not show") as raised:
        model.diagnose("fan.wav", rpm=1480, bearing=6205, unit="g")
    assert pickle.loads(pickle.dumps(raised.value)).diagnosis.state == "alert"


@pytest.mark.parametrize(
    ("velocity", "impact", "settings", "status"),
    [
        (1, 0, ["fail_on=watch", "iso_group=2"], 0),
        (4, 0, ["fail_on=watch", "iso_group=2"], 3),
        (4, 0, ["fail_on=alert", "iso_group=2"], 0),
        (4, 0, ["fail_on=watch"], 0),
        (14, 0, ["fail_on=watch"], 4),
        (14, 0, [], 0),
        (1, 1, ["fail_on=alert"], 4),
        (14, 1, ["fail_on=alert"], 5),
    ],
)
def test_fail_on_sets_exit_status_from_verdict_and_velocity(simulate_fan, velocity, impact, settings, status):
    soundfile.write("fan.wav", simulate_fan({1: velocity}, impact_g=impact), 12_000, subtype="FLOAT")
    assert diagnose.main(["fan.wav", *FAN, *settings]) == status


def test_dead_sensor_is_never_ok(capsys):
    soundfile.write("fan.wav", np.zeros(36_000), 12_000)
    status, (entry,) = run_json(capsys, "fan.wav", *FAN, "iso_group=2", "fail_on=watch")
    assert (status, entry["levels"]["zone"], entry["findings"]) == (3, None, [])


def test_worst_channel_sets_state_and_manifest_sets_group(simulate_fan, capsys):
    channels = np.stack([simulate_fan({1: 1}, impact_g=1), simulate_fan({1: 5})], axis=1)
    soundfile.write("fan.wav", channels, 12_000, subtype="FLOAT")
    Path("route.csv").write_text("file,iso_group,support\nfan.wav,2,rigid\nfan.wav,1,flexible\n")
    assert diagnose.main(["manifest=route.csv", *FAN, "channel=all", "format=csv"]) == 0
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [(row["label"], row["state"]) for row in rows] == [("outer", "danger"), ("outer", "alert")]
    assert rows[0]["findings"].endswith("on channel 1")


def test_velocity_agrees_with_monitor(model, simulate_fan):
    soundfile.write("fan.wav", simulate_fan({1: 3, 2: 2, 17.3: 1}), 12_000, subtype="FLOAT")
    (machine,) = bearing.follow("fan.wav", rpm=1480, unit="g")
    expected = machine.recordings[0]["levels"]["0"]["velocity"]
    assert model.diagnose("fan.wav", rpm=1480, unit="g").levels.velocity_mm_s == pytest.approx(expected, rel=0.005)
