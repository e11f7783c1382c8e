"""States from whole histories of files: stops, speeds, sensors, repairs and the model's evidence."""

from datetime import datetime
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
import soundfile

import bearing
from bearing import monitor
from bearing.inference.result import Diagnosis

HEALTHY, STOPPED, IMPACTING = {}, {"gain": (0.02, 0.02)}, {"impacts": (0, 1)}
DAMAGED = IMPACTING | {"resonance_db": (0, 12)}
BROKEN = DAMAGED | {"gain": (1, 6)}
WARNINGS = {"watch", "alert", "danger"}


def follow_machine(*paths, **settings):
    (machine,) = bearing.follow(*paths, **settings)
    return machine


def count_states(machine):
    return [
        (state, len(list(group))) for state, group in groupby(recording["state"] for recording in machine.recordings)
    ]


def follow_with_speeds(paths, speeds):
    Path("speeds.csv").write_text("\n".join(["file,rpm", *map("{},{}".format, paths, speeds)]))
    return follow_machine(manifest="speeds.csv")


def test_states_follow_signs_of_damage_on_one_channel(write_days):
    write_days([HEALTHY] * 25 + [IMPACTING] * 5 + [DAMAGED] * 5 + [BROKEN] * 4)
    machine = follow_machine("pump")
    assert count_states(machine) == [("baseline", 20), ("ok", 7), ("watch", 5), ("alert", 3), ("danger", 4)]
    assert (machine.state, machine.channel, machine.part, machine.since) == ("danger", "1", None, datetime(2025, 4, 5))
    assert {name: channel.state for name, channel in machine.channels.items()} == {"0": "ok", "1": "danger"}
    assert machine.recordings[28]["channel_states"] == {"0": "ok", "1": "watch"}
    assert machine.trend.name == machine.channels["1"].indicator == "the envelope peak"
    assert machine.trend.values_db[27] > machine.trend.limits_db["watch"][27] > machine.trend.values_db[24]
    assert machine.measure_again_days == 0


def test_two_damaged_bearings_are_both_reported(write_days, capsys):
    write_days([HEALTHY] * 20 + [DAMAGED] * 4 + [DAMAGED | {"impacts": (1, 1)}] * 4)
    channels = follow_machine("pump").plain()["channels"]
    assert [(channel["state"], Path(channel["onset_file"]).stem) for channel in channels.values()] == [
        ("watch", "2025-03-27"),
        ("alert", "2025-03-23"),
    ]
    assert monitor.main(["pump"]) == 0
    assert "channel 0 watch" in capsys.readouterr().out


def test_single_impacts_raise_nothing_even_in_baseline(write_days):
    loud = {"gain": (30, 30)}
    write_days([HEALTHY] * 8 + [loud] + [HEALTHY] * 14 + [loud, HEALTHY, loud, loud, HEALTHY] + [DAMAGED] * 3)
    assert count_states(follow_machine("pump")) == [("baseline", 20), ("ok", 10), ("alert", 1)]


def test_alert_latches_but_watch_ends(write_days):
    write_days([HEALTHY] * 20 + [IMPACTING] * 3 + [HEALTHY] * 22 + [DAMAGED] * 3 + [HEALTHY] * 30)
    machine = follow_machine("pump")
    assert count_states(machine) == [("baseline", 20), ("ok", 2), ("watch", 10), ("ok", 15), ("alert", 31)]
    assert "repaired=" in machine.notes[0]


@pytest.mark.parametrize(
    ("day", "name", "decibels"),
    [
        ({"gain": (1, 3)}, "overall level", 9.5),
        ({"gain": (1, 0.6)}, "overall level", -4.4),
        ({"resonance_db": (0, 12)}, "overall level", 6.3),
    ],
)
def test_step_that_stays_flat_is_reported_as_change(write_until_today, run_monitor, day, name, decibels):
    paths = write_until_today([HEALTHY] * 25 + [day] * 12)
    (pump,) = run_monitor("pump", "fail_on=watch")
    assert not {"alert", "danger"} & {recording["state"] for recording in pump["recordings"]}
    (change,) = pump["changes"]
    assert (change["channel"], change["since_file"]) == ("1", str(paths[25]))
    assert name in change["name"]
    assert change["decibels"] == pytest.approx(decibels, abs=0.5)
    assert pump["growth"]["trend"] == "steady"
    assert "changed" in pump["advice"]


def test_damage_after_change_is_graded_from_new_level(write_days):
    write_days([HEALTHY] * 20 + [{"gain": (1, 3)}] * 35 + [IMPACTING | {"gain": (1, 3)}] * 4)
    assert count_states(follow_machine("pump"))[2:] == [("watch", 5), ("ok", 30), ("watch", 2)]


def test_fivefold_level_is_danger_while_it_lasts(write_days):
    write_days([HEALTHY] * 20 + [{"gain": (8, 8)}] * 30 + [HEALTHY] * 2)
    assert count_states(follow_machine("pump"))[2:] == [("danger", 28), ("ok", 2)]


@pytest.mark.parametrize("ramp_count", [12, 60])
def test_drift_is_watch_until_it_is_flat(write_days, ramp_count):
    ramp = [{"resonance_db": (0, 8 * index / ramp_count)} for index in range(ramp_count)]
    write_days([HEALTHY] * 20 + ramp)
    machine = follow_machine("pump")
    assert (machine.state, machine.growth.trend) == ("watch", "rising")
    write_days([{"resonance_db": (0, 8)}] * 50, first_index=20 + ramp_count)
    machine = follow_machine("pump")
    assert (machine.state, [change.channel for change in machine.changes]) == ("ok", ["1"])


@pytest.mark.parametrize("seed", range(3))
def test_random_fluctuation_is_not_growth(write_days, seed):
    gains_db = np.random.default_rng(seed).uniform(-7, 7, 150)
    write_days([{"gain": (10 ** (gain_db / 20),) * 2} for gain_db in gains_db])
    assert sum(recording["state"] in WARNINGS for recording in follow_machine("pump").recordings) <= 3


def test_large_growth_without_impacts_latches_alert(write_days):
    write_days([HEALTHY] * 20 + [{"resonance_db": (0, min(index, 17))} for index in range(60)])
    machine = follow_machine("pump")
    assert (machine.state, machine.channels["1"].evidence[0]) == ("alert", "growth")


@pytest.mark.parametrize("flat_count", [4, 10])
def test_step_is_not_reported_as_growth_rate(write_days, flat_count):
    write_days([HEALTHY] * 30 + [DAMAGED] * flat_count)
    growth = follow_machine("pump").growth
    assert growth is None or growth.trend == "steady"


def test_impacts_end_baseline_early(write_days):
    write_days([HEALTHY] * 7 + [IMPACTING] * 30)
    assert count_states(follow_machine("pump")) == [("baseline", 9), ("watch", 28)]


def test_monthly_route_is_compared_from_sixth_recording(write_days):
    for month, day in enumerate([HEALTHY] * 7 + [IMPACTING] * 3):
        write_days([day], first_index=30 * month)
    machine = follow_machine("pump")
    assert count_states(machine) == [("baseline", 5), ("ok", 4), ("watch", 1)]
    assert machine.measure_again_days == 7
    assert count_states(follow_machine("pump", baseline=7))[0] == ("baseline", 7)


@pytest.mark.parametrize("repaired", ["2025-03-26", "2025-03-26.wav"])
def test_effective_repair_starts_new_baseline(write_days, repaired):
    write_days([HEALTHY] * 20 + [DAMAGED] * 5 + [{"gain": (1.5, 1.5)}] * 23)
    machine = follow_machine("pump", repaired=repaired)
    assert count_states(machine)[2:] == [("alert", 3), ("baseline", 20), ("ok", 3)]
    assert (machine.channel, machine.plain()["repair_effective"]) == (None, True)


@pytest.mark.parametrize("remaining", [IMPACTING, {"resonance_db": (0, 12)}], ids=["impacts", "level"])
@pytest.mark.parametrize("repaired", [["2025-03-26"], ["2025-03-26", "2025-04-05"]])
def test_ineffective_repair_is_reported(write_days, remaining, repaired):
    write_days([HEALTHY] * 20 + [DAMAGED] * 5 + [remaining] * 40)
    machine = follow_machine("pump", repaired=repaired)
    assert (machine.state, machine.channel, machine.plain()["repair_effective"]) == ("watch", "1", False)
    assert machine.advice.startswith("The repair did not help")


def test_stops_are_excluded_from_baseline_and_keep_alarm(write_days):
    write_days([STOPPED] * 8 + [HEALTHY] * 15 + [STOPPED] * 4 + [HEALTHY] * 8 + [DAMAGED] * 3 + [STOPPED] * 2)
    machine = follow_machine("pump", baseline=20)
    assert count_states(machine)[1:] == [("stopped", 4), ("baseline", 5), ("ok", 5), ("alert", 1), ("stopped", 2)]
    assert (machine.state, machine.warning, machine.channel) == ("stopped", "alert", "1")
    assert machine.recordings[-1]["channel"] == "1"


def test_reported_channel_changes_only_for_clearly_worse_one(write_days):
    write_days([HEALTHY] * 20 + [DAMAGED] * 4 + [{"resonance_db": (13, 11), "impacts": (1, 1)}] * 6)
    assert follow_machine("pump").channel == "1"
    write_days([{"resonance_db": (17, 11), "impacts": (1, 1)}] * 3, first_index=30)
    assert follow_machine("pump").channel == "0"


@pytest.mark.parametrize("failure", ["flat", "loose", "clipping"])
def test_failed_sensor_is_unusable_but_hides_no_other_warning(write_days, make_snapshot, failure):
    def make_failed_snapshot(seed, **day):
        samples = make_snapshot(seed, **day)
        samples[0] = {"flat": 0.3, "loose": samples[0] / 100, "clipping": (50 * samples[0]).clip(-0.2, 0.2)}[failure]
        return samples

    write_days([HEALTHY] * 22 + [make_failed_snapshot(seed) for seed in range(4)])
    machine = follow_machine("pump")
    assert (machine.state, count_states(machine)[-1]) == ("unusable", ("unusable", 4))
    assert "channel 0" in machine.recordings[-1]["reason"]
    write_days([make_failed_snapshot(seed, **DAMAGED) for seed in range(3)], first_index=26)
    assert follow_machine("pump").state == "alert"


def test_clipped_damage_still_reaches_danger(write_days, make_snapshot):
    write_days([HEALTHY] * 20 + [DAMAGED] * 3 + [make_snapshot(seed, **BROKEN).clip(-0.2, 0.2) for seed in range(3)])
    assert follow_machine("pump").state == "danger"


def test_unused_input_is_excluded(write_days):
    write_days([{"gain": (1, 0)}] * 23)
    machine = follow_machine("pump")
    assert machine.state == "ok"
    assert "channel 1" in machine.notes[0]


def test_new_speed_gets_additional_baseline(write_days):
    fast, slow = {"rpm": 3000, "gain": (4, 4)}, {"rpm": 450, "gain": (0.1, 0.1)}
    days = [HEALTHY] * 22 + [fast] * 15 + [slow] * 2 + [{"rpm": 0}] + [fast | DAMAGED] * 3
    machine = follow_with_speeds(write_days(days), [day.get("rpm", 1500) for day in days])
    assert count_states(machine)[1:] == [
        *[("ok", 2), ("baseline", 12), ("ok", 3), ("baseline", 2), ("stopped", 1), ("ok", 2), ("alert", 1)]
    ]


def test_impacts_at_new_speed_raise_alarm(write_days, make_snapshot):
    impulses = 0.1 * (np.arange(4000) % 131 == 0)
    days = [HEALTHY] * 22 + [
        make_snapshot(seed, rpm=2200, gain=(2, 2)) + np.outer([0, 3], impulses) for seed in range(40)
    ]
    machine = follow_with_speeds(write_days(days), [1500] * 22 + [2200] * 40)
    assert [state for state, _ in count_states(machine)[:3]] == ["baseline", "ok", "baseline"]
    assert all(recording["state"] in WARNINGS and recording["channel"] == "1" for recording in machine.recordings[24:])


def test_startup_begins_new_baseline_unless_it_has_impacts(write_days, make_snapshot):
    noise, running = STOPPED | {"unbalance": 0}, {"unbalance": 4}
    write_days([noise] * 25 + [running] * 24 + [running | DAMAGED] * 3)
    assert count_states(follow_machine("pump")) == [
        ("baseline", 20),
        ("ok", 7),
        ("baseline", 20),
        ("ok", 4),
        ("alert", 1),
    ]
    impulses = 0.2 * (np.arange(4000) % 131 == 0)
    write_days([noise] * 25 + [make_snapshot(seed, **running) + impulses for seed in range(3)], "impacting")
    assert follow_machine("impacting").state == "danger"


@pytest.mark.parametrize(
    ("frequency_hz", "state"), [(50, "baseline"), (60, "baseline"), (100, "baseline"), (25, "danger")]
)
def test_startup_is_detected_after_line_hum_but_not_after_shaft_tone(write_days, make_snapshot, frequency_hz, state):
    tone = 0.002 * np.sin(2 * np.pi * frequency_hz * np.arange(4000) / 16_000)
    write_days([make_snapshot(seed, **STOPPED, unbalance=0) + tone for seed in range(22)] + [{"unbalance": 4}] * 6)
    machine = follow_machine("pump")
    assert machine.state == state
    assert any("seems to have started" in note for note in machine.notes) == (state == "baseline")


@pytest.mark.parametrize("has_impacts", [False, True])
def test_new_sample_rate_allows_new_gain_but_not_impacts(write_days, make_snapshot, has_impacts):
    paths = write_days([HEALTHY] * 45)
    for seed, path in enumerate(paths[22:]):
        impulses = has_impacts * np.outer([0, 3], np.arange(4000) % 131 == 0)
        soundfile.write(path, (make_snapshot(seed, gain=(10, 10)) + impulses).T, 20_000, "FLOAT")
    machine = follow_machine("pump")
    assert (machine.state in WARNINGS, machine.channel) == ((True, "1") if has_impacts else (False, None))


def test_tachometer_gives_speeds_and_is_not_monitored(write_days, make_snapshot):
    def with_pulses(seed, rpm):
        pulses = np.arange(4000) * rpm / 60 / 16_000 % 1 < 0.1
        return np.vstack([make_snapshot(seed, rpm=rpm, gain=[(rpm / 1800) ** 2] * 2), pulses])

    write_days([with_pulses(seed, 1800 if seed < 22 else 3000) for seed in range(36)])
    machine = follow_machine("pump", tachometer=2)
    assert count_states(machine) == [("baseline", 20), ("ok", 2), ("baseline", 12), ("ok", 2)]
    assert list(machine.recordings[0]["levels"]) == ["0", "1"]
    assert follow_machine("pump", channel=[0, 1]).changes


def test_small_step_is_detected_at_varying_speed(write_days):
    speeds = np.random.default_rng(0).uniform(1000, 1800, 60).round()
    days = [
        {"rpm": rpm, "gain": [(rpm / 1500) ** 2] * 2} | ({"resonance_db": (0, 4)} if i >= 45 else {})
        for i, rpm in enumerate(speeds)
    ]
    states = [recording["state"] for recording in follow_with_speeds(write_days(days), speeds).recordings]
    assert not WARNINGS & set(states[:47])
    assert "watch" in states[47:]


def test_increase_at_shaft_speed_suggests_unbalance(write_days):
    write_days([HEALTHY] * 20 + [{"unbalance": 3}] * 4)
    machine = follow_machine("pump", rpm=1500)
    assert machine.rises[0].kind == "shaft"
    assert "balance" in machine.advice


@pytest.mark.parametrize(
    ("days", "caveat"),
    [
        ([{"resonance_db": (0, day / 2)} for day in range(20)], "already rising"),
        ([{"gain": (1, 1 + day % 3)} for day in range(20)], "only a large rise"),
    ],
)
def test_unsteady_baseline_is_noted(write_days, days, caveat):
    write_days(days)
    note = follow_machine("pump").notes[0]
    assert caveat in note
    assert "channel 1" in note


@pytest.mark.parametrize("seed", range(6))
def test_later_files_change_no_earlier_state(write_days, seed):
    rng = np.random.default_rng(seed)
    kinds = [
        HEALTHY,
        HEALTHY,
        STOPPED,
        {"resonance_db": (0, 5)},
        DAMAGED,
        BROKEN,
        b"RIFF",
        {"gain": (0, 1)},
        {"gain": (1, 0.01)},
    ]
    days = [kinds[kind] for kind in [0] * 3 * seed + list(rng.integers(9, size=16).repeat(rng.integers(1, 6, 16)))]
    speeds = rng.choice([1500, 1500, 1500, 1530, 1420, 2200, 0], len(days)) if seed % 2 else [""] * len(days)
    rows = list(map("{},{}".format, write_days(days), speeds))

    def get_states(count):
        Path("route.csv").write_text("\n".join(["file,rpm", *rows[:count]]))
        machine = follow_machine(
            manifest="route.csv", baseline=[6, "auto"][seed > 3], repaired="2025-04-15" if count > 20 else None
        )
        return [
            (recording["state"], recording["channel"], recording["channel_states"]) for recording in machine.recordings
        ]

    expected = get_states(len(days))
    assert len({state for state, _, _ in expected}) >= 4
    for count in range(1, len(days), 2):
        assert get_states(count) == expected[:count]


@pytest.mark.parametrize("speeds", [(1500, 1500), (900, 1800)])
def test_healthy_year_with_varying_load_raises_no_alarm(speeds):
    manifest = bearing.simulate_wear("year", days=365, fault=None, speeds=speeds, seconds=0.25, seed=11)
    Path(manifest).write_text(manifest.read_text().replace("bearing", "remark"))
    assert {recording["state"] for recording in follow_machine(manifest=manifest).recordings} == {"baseline", "ok"}


@pytest.fixture
def follow_with_labels(write_days, monkeypatch):
    """Monitor flat levels with a model that names `inner` on the given days."""

    def follow_days(count, fault_days):
        paths = list(map(str, write_days([HEALTHY] * count)))

        def diagnose(_, file, **settings):
            return Diagnosis(file, "inner" if paths.index(file) in fault_days else "normal")

        monkeypatch.setattr(type(bearing.load()), "diagnose", diagnose)
        return follow_machine("pump", rpm=1500, bearing=6205, channel=1)

    return follow_days


def test_defect_frequency_counts_in_short_flat_history(follow_with_labels):
    machine = follow_with_labels(10, range(7, 10))
    assert count_states(machine) == [("baseline", 9), ("watch", 1)]
    assert (machine.part, machine.channels["1"].evidence) == ("inner", ["defect_frequency"])


def test_defect_frequency_is_found_between_sampled_recordings(follow_with_labels):
    machine = follow_with_labels(31, range(29, 99))
    assert (machine.state, machine.part, machine.conditions[0].code) == ("watch", "inner", "unconfirmed_fault")
    assert count_states(follow_with_labels(60, range(29, 99))) == [("baseline", 20), ("ok", 14), ("watch", 26)]


def test_isolated_fault_labels_raise_no_alarm(follow_with_labels):
    assert count_states(follow_with_labels(41, (3, 24, 40))) == [("baseline", 20), ("ok", 21)]


def test_component_is_named_and_damaged_baseline_is_reported():
    manifest = bearing.simulate_wear("worn", days=30, fault="inner", onset=0.4)
    machine = follow_machine(manifest=manifest, baseline=10)
    assert (machine.channel, machine.part) == ("0", "inner")
    assert not any(recording["part"] for recording in machine.recordings[:13])
    header, *rows = manifest.read_text().splitlines()
    manifest.write_text("\n".join([header, *rows[-4:]]))
    late = follow_machine(manifest=manifest, archive_dir="none")
    assert (late.state, late.part, late.plain()["baseline_faults"]["0"]) == ("watch", "inner", "inner")
    assert "already shows a fault of the inner race" in late.notes[0]


def test_impulsive_baseline_is_watch_without_bearing(write_days, make_snapshot, capsys):
    write_days([make_snapshot(seed) + np.outer([0, 0.3], np.arange(4000) % 131 == 0) for seed in range(23)])
    assert monitor.main(["pump", "fail_on=watch"]) == 3
    output = capsys.readouterr().out
    assert "ok since 2025-03-21 00:00, but already impacting" in output
    assert "Find the cause of the impacts" in output
    assert "channel 1" in output
    assert monitor.main(["pump", "fail_on=alert", "max_age=99999d"]) == 0


IMS_BEARING = {"rpm": 2000, "orders": {"inner": 8.907, "outer": 7.092, "ball": 4.197}}


def test_ims_test_2_warns_at_onset_and_names_outer_race(real_recordings):
    machine = follow_machine(real_recordings / "machines/runs/ims", baseline=25, **IMS_BEARING)
    first = next(recording for recording in machine.recordings if recording["state"] in WARNINGS)
    assert "2004-02-16T02:00" < first["time"] < "2004-02-16T07:13"
    assert (first["channel"], machine.channel, machine.part) == ("0", "0", "outer")
    assert (machine.state, machine.warning) == ("stopped", "danger")


def test_ims_test_1_reports_both_damaged_bearings_and_no_restart(real_recordings):
    machine = follow_machine(real_recordings / "machines-2/runs/ims_1", baseline=25, **IMS_BEARING)
    assert sum(recording["state"] in WARNINGS for recording in machine.recordings[:108]) <= 5
    assert all(recording["channel_states"]["3"] in WARNINGS for recording in machine.recordings[172:])
    assert (machine.recordings[-2]["state"], machine.recordings[-2]["part"]) == ("danger", "inner")
