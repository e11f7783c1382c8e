import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import bearing
from bearing import cache, monitor

HEALTHY, DAMAGED = {}, {"resonance_db": (0, 12), "impacts": (0, 1)}


def get_states(machine):
    return [recording["state"] for recording in machine["recordings"]]


def test_json_and_csv_contain_time_channel_and_levels(write_days, run_monitor, capsys):
    paths = write_days([HEALTHY] * 20 + [DAMAGED] * 3)
    (pump,) = run_monitor("pump", "unit=g", "scale=2")
    summary = [pump[key] for key in ("machine", "state", "since", "channel", "part")]
    assert summary == ["pump", "alert", "2025-03-23T00:00:00", "1", None]
    assert [recording["file"] for recording in pump["recordings"]] == list(map(str, paths))
    rms = 2 * soundfile.read(paths[-1])[0][:, 1].std()
    assert pump["recordings"][-1]["levels"]["1"]["rms"] == pytest.approx(rms, rel=1e-3)

    assert monitor.main(["pump", "unit=g", "scale=2", "format=csv"]) == 0
    *_, last = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert (last["time"], last["state"], last["channel"]) == ("2025-03-23T00:00:00", "alert", "1")
    assert float(last["rms_1"]) == pytest.approx(rms, rel=1e-3)


@pytest.mark.parametrize(("fail_on", "status"), [("null", 0), ("watch", 4), ("alert", 4), ("danger", 0)])
def test_exit_status_follows_state(write_days, run_monitor, fail_on, status):
    write_days([HEALTHY] * 20 + [DAMAGED] * 3 + [{"gain": (0.01, 0.01)}])
    run_monitor("pump", f"fail_on={fail_on}", "max_age=99999d", status=status)


def test_second_run_reads_only_new_or_changed_files(write_days, run_monitor):
    paths = write_days([HEALTHY] * 70)
    (first,) = run_monitor("pump")
    (second,) = run_monitor("pump")
    assert (first.pop("files_read"), second.pop("files_read")) == (70, 0)
    assert second == first | {"age_days": pytest.approx(first["age_days"], abs=0.11)}

    write_days([DAMAGED], first_index=70)
    assert run_monitor("pump")[0]["files_read"] == 1
    before = paths[-1].stat()
    write_days([DAMAGED] * 2, first_index=68)
    os.utime(paths[-1], ns=(before.st_atime_ns, before.st_mtime_ns))
    paths[30].unlink()
    (changed,) = run_monitor("pump")
    assert (changed["files_read"], changed["state"], len(changed["recordings"])) == (2, "alert", 70)
    assert run_monitor("pump", "channel=0")[0]["state"] == "ok"


def test_corrupt_cache_is_rebuilt_and_can_be_cleared(write_days, run_monitor, capsys):
    write_days([HEALTHY] * 4)
    run_monitor("pump")
    (entry,) = Path("cache").rglob("*.npz")
    entry.write_bytes(entry.read_bytes()[:-300])
    assert run_monitor("pump")[0]["files_read"] == 4
    assert cache.main(["clear", "cache_dir=cache"]) == 0
    assert not [path for path in Path("cache").rglob("*") if path.is_file()]


def test_empty_and_truncated_files_are_skipped(write_days, make_snapshot, run_monitor):
    paths = write_days([HEALTHY] * 21 + [b"", make_snapshot(0)[:, :1500], HEALTHY, HEALTHY])
    paths[-1].write_bytes(paths[-1].read_bytes()[:9000])
    (pump,) = run_monitor("pump", "fail_on=watch", "max_age=99999d")
    assert get_states(pump)[20:] == ["ok", "unusable", "unusable", "ok", "unusable"]
    assert (pump["state"], pump["since"]) == ("ok", "2025-03-21T00:00:00")
    assert "cut short" in pump["recordings"][-1]["reason"]
    write_days([HEALTHY], first_index=24)
    assert get_states(run_monitor("pump")[0])[-1] == "ok"


def test_machine_without_usable_files_reports_cause(run_monitor):
    Path("pump").mkdir()
    np.save("pump/1.npy", np.random.default_rng(0).standard_normal(2000))
    (pump,) = run_monitor("pump", "report=page.html", status=2)
    assert pump["state"] == "unusable"
    assert "sample_rate" in pump["notes"][0]
    assert run_monitor("pump", "sample_rate=8000", "report=page.html")[0]["state"] == "baseline"


def test_baseline_accepts_count_date_or_directory(write_days, run_monitor):
    write_days([HEALTHY] * 12)
    assert get_states(run_monitor("pump", "baseline=5")[0]).count("baseline") == 5
    assert get_states(run_monitor("pump", "baseline=2025-03-08")[0]).count("baseline") == 8
    write_days([DAMAGED] * 4, "later")
    (later,) = run_monitor("later", "baseline=pump", "report=page.html")
    assert get_states(later) == ["ok", "ok", "alert", "alert"]
    Path("pump").rename("later/good")
    assert get_states(run_monitor("later", "baseline=later/good")[0]) == ["baseline"] * 12 + get_states(later)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("baseline=2", "too few"),
        ("baseline=nowhere", "not a date"),
        ("baseline=2024-01-01", "holds 0 recordings"),
        ("repaired=soon", "not a date"),
        ("interval=10min", "these have dates"),
        ("max_age=soon", "max_age=soon is not"),
        ("bearing=9999", "9999"),
        ("bearing=6205", "rpm"),
        ("support=flexible", "iso_group"),
        ("scale=5", "unit"),
        ("demo=true", "Leave them out"),
        ("report=mine.html", "not replaced"),
        ("elsewhere", "no such file"),
    ],
)
def test_invalid_setting_is_explained(write_days, capsys, argument, message):
    write_days([HEALTHY] * 4)
    Path("mine.html").write_text("my page")
    assert monitor.main(["pump", argument]) == 2
    assert message in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("frequency_hz", "unit", "rate"), [(24.67, "g", 25_600), (159.2, "m/s^2", 5000), (900, "g", 48_000)]
)
def test_velocity_and_zone_match_known_sine(frequency_hz, unit, rate):
    seconds = np.arange(rate) / rate
    acceleration = 0.003 * np.sqrt(2) * 2 * np.pi * frequency_hz * np.sin(2 * np.pi * frequency_hz * seconds)
    out_of_band = 2 * np.sin(2 * np.pi * 1700.3 * seconds) + 9.8
    soundfile.write("1.wav", (acceleration + out_of_band) / (9.80665 if unit == "g" else 1) / 50, rate, "FLOAT")
    for group, support, zone in ((2, "rigid", "C"), (2, "flexible", "B"), (1, "flexible", "A")):
        (machine,) = bearing.follow("1.wav", unit=unit, scale=50, iso_group=group, support=support)
        levels = machine.recordings[0]["levels"]["0"]
        assert (levels["velocity"], levels["zone"]) == (pytest.approx(3, rel=0.01), zone)


def test_long_file_gives_same_levels_as_short_file():
    noise = np.random.default_rng(0).standard_normal((700_000, 4)).astype(np.float32) / 10
    Path("pump").mkdir()
    for name, samples in (("1.wav", noise[:100_000]), ("2.wav", noise)):
        soundfile.write(f"pump/{name}", samples, 25_600)
    short, long = (recording["levels"]["3"] for recording in bearing.follow("pump", unit="g")[0].recordings)
    assert long["rms"] == pytest.approx(short["rms"], rel=0.01)
    assert long["velocity"] == pytest.approx(short["velocity"], rel=0.2)


def test_change_of_unit_raises_no_alarm(write_days):
    paths = write_days([HEALTHY] * 20 + [{"gain": (9.80665, 9.80665)}] * 4)
    Path("route.csv").write_text(
        "\n".join(["file,unit", *(f"{p},{'g' if i < 20 else 'm/s2'}" for i, p in enumerate(paths))])
    )
    assert bearing.follow(manifest="route.csv")[0].state == "ok"


def test_page_ranks_machines_and_escapes_names(write_days, run_monitor):
    name = "<script>=fan"
    rows = [f"{path},pump" for path in write_days([HEALTHY] * 23, "plant/a")]
    rows += [f"{path},{name}" for path in write_days([HEALTHY] * 20 + [DAMAGED] * 3, "plant/b")]
    Path("route.csv").write_text("\n".join(["file,machine", *reversed(rows)]))
    machines = run_monitor("manifest=route.csv", "report=plant.html")
    assert [(recording["machine"], recording["state"]) for recording in machines] == [(name, "alert"), ("pump", "ok")]
    page = Path("plant.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert page.index("&lt;script&gt;=fan") < page.index("<td>pump")
    assert [(recording["machine"], recording["state"]) for recording in run_monitor("plant")] == [
        ("b", "alert"),
        ("a", "ok"),
    ]


def test_manifest_accepts_channel_rows_and_repair_marks(write_days, run_monitor):
    paths = write_days([HEALTHY] * 5 + [DAMAGED] * 4)
    rows = [f"{path},{channel},{'yes' * (index == 8)}" for index, path in enumerate(paths) for channel in (1, 0)]
    Path("route.csv").write_text("\n".join(["file,channel,repaired", *rows]))
    (pump,) = run_monitor("manifest=route.csv", "baseline=5")
    assert get_states(pump)[5:] == ["ok", "ok", "alert", "baseline"]
    assert pump["recordings"][7]["channel"] == "1"


def test_monitor_without_bearing_imports_no_large_library(write_days):
    write_days([HEALTHY] * 3)
    code = "import sys, bearing.monitor; bearing.monitor.main(['pump']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "baseline" in modules
    assert not {"torch", "lightning", "scipy", "numba", "matplotlib", "pyarrow", "pandas"} & set(modules)


def test_custom_model_names_component_and_predictions_are_cached(user_run, write_classes, run_monitor, monkeypatch):
    classes = write_classes("classes", recordings=6, seed=3)
    Path("pump").mkdir()
    for number, path in enumerate([*classes.glob("normal/*"), *classes.glob("outer/*")]):
        path.rename(f"pump/{number}.wav")
    (first,) = run_monitor("pump", "baseline=6", f"checkpoint={user_run}")
    assert first["part"] == "outer"
    monkeypatch.setattr(type(bearing.load()), "diagnose", lambda *_, **__: pytest.fail("It diagnosed a file again."))
    assert run_monitor("pump", "baseline=6", f"checkpoint={user_run}")[0]["recordings"] == first["recordings"]
