"""Each way in which a machine can fall short of `ok` without a confirmed alarm."""

import csv
import io
import os
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import soundfile

import bearing
from bearing import monitor

HEALTHY, DAMAGED, NOISE_FLOOR = (
    {},
    {"resonance_db": (0, 12), "impacts": (0, 1.5)},
    {"gain": (0.02, 0.02), "unbalance": 0},
)


def get_codes(machine):
    return [condition["code"] for condition in machine["conditions"]]


@pytest.fixture
def write_tables(make_snapshot):
    """Write a daily CSV file for each header, with the first two columns of each."""

    def write_recordings(headers, days=()):
        Path("pump").mkdir()
        for index, names in enumerate(headers):
            date = datetime.now() - timedelta(days=len(headers) - 1 - index)
            samples = make_snapshot(index, **(days[index] if days else {}))[: len(names), :2000].T
            header = f"Sample rate: 16000\n{','.join(names)}"
            np.savetxt(f"pump/{date:%Y-%m-%d}.csv", samples, "%.6f", ",", header=header, comments="")

    return write_recordings


def test_healthy_recent_machine_is_ok(write_until_today, run_monitor):
    write_until_today([HEALTHY] * 23)
    (pump,) = run_monitor("pump", "fail_on=watch")
    assert (pump["state"], pump["conditions"], pump["overdue"]) == ("ok", [], False)
    assert 0 <= pump["age_days"] <= 1


@pytest.mark.parametrize("count", [1, 5])
def test_missing_channel_is_unusable_until_new_baseline(write_tables, run_monitor, count):
    write_tables([("ax", "ay")] * 22 + [("ax",)] * count)
    (pump,) = run_monitor("pump", "fail_on=watch", status=2)
    assert (pump["state"], pump["recordings"][-1]["state"]) == ("unusable", "unusable")
    assert "channel ay is missing" in pump["notes"][0]
    assert run_monitor("pump", "channel=ax", "fail_on=watch")[0]["state"] == "ok"
    assert run_monitor("pump", f"repaired={pump['since'][:10]}")[0]["state"] == "baseline"


@pytest.mark.parametrize(
    ("name", "state"),
    [("AY", "alert"), ("ay (g)", "alert"), ("Ay_g", "alert"), ("a y [G]", "alert"), ("b", "unusable")],
)
def test_renamed_channel_keeps_its_baseline_or_is_missed(write_tables, run_monitor, name, state):
    write_tables([("ax", "ay")] * 22 + [("ax", name)] * 4, [HEALTHY] * 22 + [DAMAGED] * 4)
    (pump,) = run_monitor("pump", "fail_on=watch", status=4 if state == "alert" else 2)
    assert (pump["state"], pump["channel"]) == (state, "ay" if state == "alert" else None)


def test_new_channel_needs_its_own_baseline(write_tables, run_monitor):
    write_tables([("ax",)] * 22 + [("ax", "ay")] * 4)
    assert run_monitor("pump", "fail_on=watch", status=6)[0]["state"] == "baseline"


def test_channels_may_alternate_between_files(write_tables, run_monitor):
    write_tables([("ax",), ("ay",)] * 13)
    assert run_monitor("pump", "fail_on=watch")[0]["state"] == "ok"


def test_sensor_that_is_dead_after_repair_is_unusable(write_until_today, run_monitor):
    paths = write_until_today([HEALTHY] * 5 + [{"gain": (1, 0)}] * 8)
    assert (
        run_monitor("pump", "baseline=5", f"repaired={paths[5].name}", "fail_on=watch", status=2)[0]["state"]
        == "unusable"
    )


@pytest.mark.parametrize("healthy_count", [0, 22])
def test_clipping_sensor_is_never_ok(write_until_today, make_snapshot, run_monitor, healthy_count):
    clipped = [make_snapshot(seed, gain=(1, 35)).clip(-0.2, 0.2) for seed in range(24 - healthy_count)]
    write_until_today([HEALTHY] * healthy_count + clipped)
    assert run_monitor("pump", "fail_on=watch", status=2)[0]["state"] == "unusable"


@pytest.mark.parametrize(
    ("count", "day"), [(2, {"gain": (35, 35)}), (1, {"gain": (1, 35)}), (2, {"resonance_db": (0, 12)})]
)
def test_large_unconfirmed_rise_is_watch(write_until_today, run_monitor, count, day):
    write_until_today([HEALTHY] * 24 + [day] * count)
    (pump,) = run_monitor("pump", "fail_on=watch", "report=pump.html", status=3)
    assert (pump["state"], pump["warning"], get_codes(pump)[0]) == ("watch", "watch", "sudden_rise")
    assert pump["since"] == pump["onset"] == pump["recordings"][24]["time"]
    assert pump["rose"][0]["decibels"] == pytest.approx(31 if "gain" in day else 11, abs=2)
    assert pump["measure_again_days"] == 0


def test_small_unconfirmed_rise_or_one_impact_is_ok_but_reported(write_until_today, make_snapshot, run_monitor):
    impact = make_snapshot(99) + 5.0 * (np.arange(4000) == 2000)
    for directory, last in (("worn", {"resonance_db": (0, 4)}), ("knocked", impact)):
        write_until_today([HEALTHY] * 24 + [last], directory)
        (pump,) = run_monitor(directory, "fail_on=watch")
        assert pump["state"] == "ok"
        assert "over the limit" in pump["advice"]


def test_incomplete_baseline_claims_no_comparison(write_until_today, make_snapshot, run_monitor):
    write_until_today([HEALTHY] * 5)
    assert "baseline is not complete" in run_monitor("pump", "fail_on=watch", status=6)[0]["advice"]
    run_monitor("pump", "fail_on=alert")
    write_until_today(
        [make_snapshot(seed) + np.outer([0, 0.3], np.arange(4000) % 131 == 0) for seed in range(5)], "knocking"
    )
    (machine,) = run_monitor("knocking", "fail_on=watch", status=3)
    assert machine["state"] == "baseline"
    assert "change" not in machine["advice"]


@pytest.mark.parametrize(
    "day", [{"gain": (0.01, 0.01)}, {"gain": (0.25, 0.25)}, {"resonance_db": (0, 12), "gain": (0.01, 0.01)}]
)
def test_lasting_drop_in_gain_is_unusable(write_until_today, run_monitor, day):
    paths = write_until_today([HEALTHY] * 22 + [day] * 8)
    (pump,) = run_monitor("pump", "fail_on=danger", status=2)
    assert (pump["state"], get_codes(pump)[0], pump["since"][:10]) == ("unusable", "level_drop", paths[22].stem)
    assert run_monitor("pump", "baseline=5", f"repaired={paths[22].stem}", "fail_on=watch")[0]["state"] == "ok"


def test_impacts_do_not_hide_drop_in_gain(write_until_today, make_snapshot, run_monitor):
    with_impact = 0.01 * (make_snapshot(0) + 5.0 * (np.arange(4000) == 2000))
    write_until_today([HEALTHY] * 22 + [{"gain": (0.01, 0.01)}, {"gain": (0.01, 0.01)}, with_impact] * 3)
    assert run_monitor("pump", "fail_on=watch", status=2)[0]["state"] == "unusable"


def test_baseline_of_two_distant_levels_is_unusable(write_until_today, run_monitor):
    write_until_today(([HEALTHY] * 4 + [{"gain": (20, 20)}]) * 4 + [HEALTHY] * 4)
    assert get_codes(run_monitor("pump", "fail_on=watch", status=2)[0])[0] == "baseline_unsteady"


def test_drop_in_gain_within_baseline_is_unusable(write_until_today, run_monitor):
    write_until_today([HEALTHY] * 8 + [{"gain": (0.01, 0.01)}] * 40)
    assert run_monitor("pump", "fail_on=watch", status=2)[0]["state"] == "unusable"


@pytest.mark.parametrize(("count", "status"), [(10, 0), (25, 6)])
def test_real_stop_is_stopped_but_long_one_needs_speed_of_zero(write_until_today, run_monitor, count, status):
    paths = write_until_today([HEALTHY] * 22 + [NOISE_FLOOR] * count)
    assert run_monitor("pump", "fail_on=watch", status=status)[0]["state"] == "stopped"
    Path("route.csv").write_text(
        "\n".join(["file,rpm", *(f"{path},{1500 * (i < 22)}" for i, path in enumerate(paths))])
    )
    assert run_monitor("manifest=route.csv", "fail_on=watch")[0]["state"] == "stopped"


def test_age_is_in_every_format_and_an_overdue_machine_fails(write_days, run_monitor, capsys):
    write_days([HEALTHY] * 23, start=datetime.now() - timedelta(days=22 + 213))
    (pump,) = run_monitor("pump", "report=pump.html")
    assert (pump["state"], pump["overdue"], pump["age_days"]) == ("ok", True, pytest.approx(213.5, abs=0.6))
    assert "days old, overdue" in Path("pump.html").read_text(encoding="utf-8")
    assert monitor.main(["pump"]) == 0
    assert "days old, overdue" in capsys.readouterr().out
    assert monitor.main(["pump", "format=csv", "fail_on=danger"]) == 2
    row = next(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert (row["machine_state"], float(row["machine_age_days"])) == ("unusable", pytest.approx(213.5, abs=0.6))
    assert run_monitor("pump", "fail_on=watch", "max_age=300d")[0]["state"] == "ok"


@pytest.mark.parametrize(
    ("offsets_days", "age_days", "is_overdue"),
    [
        (range(0, 180, 30), 40, False),
        (range(0, 180, 30), 100, True),
        ([day + hour / 24 for day in (0, 1, 4, 5, 8, 9) for hour in range(3)], 3, False),
        ([hour / 24 for hour in range(6)], 2, True),
        (range(6), -30, True),
    ],
    ids=["monthly", "monthly overdue", "weekends", "hourly overdue", "future"],
)
def test_maximum_age_follows_recording_interval(make_snapshot, offsets_days, age_days, is_overdue):
    for offset in offsets_days:
        date = datetime.now() - timedelta(days=age_days + offset)
        soundfile.write(f"{date:%Y-%m-%d_%H%M}.wav", make_snapshot(0).T, 16_000)
    assert (bearing.follow(".", fail_on="alert")[0].state == "unusable") == is_overdue


def test_files_without_dates_are_as_old_as_their_modification_time(write_days, run_monitor):
    paths = [path.rename(f"pump/{number}.wav") for number, path in enumerate(write_days([HEALTHY] * 23))]
    run_monitor("pump", "fail_on=watch")
    for path in paths:
        os.utime(path, (time.time() - 213 * 86_400,) * 2)
    assert run_monitor("pump", "fail_on=watch", status=2)[0]["age_days"] == 213


def test_overdue_machine_keeps_its_warning(write_days, run_monitor):
    write_days([HEALTHY] * 20 + [DAMAGED] * 3)
    assert run_monitor("pump", "fail_on=alert", status=4)[0]["state"] == "alert"
    assert get_codes(run_monitor("pump", "fail_on=danger", status=2)[0]) == ["overdue"]


def create_sine(velocity_mm_s, frequency_hz, *, seconds=2, seed=0):
    """One channel of acceleration in m/s² at 16 kHz."""
    phase = 2 * np.pi * frequency_hz * np.arange(seconds * 16_000) / 16_000
    noise = 0.01 * np.random.default_rng(seed).standard_normal((1, len(phase)))
    return velocity_mm_s / 1000 * np.sqrt(2) * 2 * np.pi * frequency_hz * np.sin(phase + seed) + noise


@pytest.mark.parametrize("count", [2, 8])
@pytest.mark.parametrize(("velocity_mm_s", "zone", "state", "status"), [(3.5, "C", "watch", 3), (8, "D", "alert", 4)])
def test_zones_c_and_d_raise_warning_without_any_change(
    write_until_today, run_monitor, count, velocity_mm_s, zone, state, status
):
    write_until_today([create_sine(velocity_mm_s, 25, seed=seed) for seed in range(count)])
    (pump,) = run_monitor(
        "pump", "baseline=5", "unit=m/s2", "iso_group=2", "fail_on=watch", "report=pump.html", status=status
    )
    assert (pump["state"], pump["channel"], pump["levels"]["0"]["zone"]) == (state, "0", zone)
    assert {recording["state"] for recording in pump["recordings"]} == {state}
    assert "velocity" in pump["advice"]


def test_zone_warning_survives_stop_and_ends_with_zone(write_days):
    velocities = [2.7] * 6 + [2.9, 0.01, 2.7]
    write_days([create_sine(2.7, 25, seed=seed) * velocity / 2.7 for seed, velocity in enumerate(velocities)])
    (pump,) = bearing.follow("pump", baseline=5, unit="m/s2", iso_group=2)
    states = [(recording["state"], recording["channel"]) for recording in pump.recordings[5:]]
    assert states == [("ok", None), ("watch", "0"), ("stopped", "0"), ("ok", None)]


@pytest.mark.parametrize(("rpm", "shaft_hz"), [(480, 8), (200, 3.33), (600, 10), ("450-700", 8)])
def test_velocity_band_includes_slow_shaft(write_days, rpm, shaft_hz):
    write_days([create_sine(8, shaft_hz)])
    (pump,) = bearing.follow("pump", rpm=rpm, unit="m/s2", iso_group=2)
    assert (pump.state, pump.recordings[0]["levels"]["0"]["velocity"]) == ("alert", pytest.approx(8, rel=0.02))
    assert bearing.follow("pump", rpm=1500, unit="m/s2")[0].recordings[0]["levels"]["0"]["velocity"] < 7.9
