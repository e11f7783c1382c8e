"""Deleting files, as a retention job does, loses neither the baseline nor an alarm."""

import shutil
from pathlib import Path

import pytest

import bearing
from bearing.monitoring.archive import FORMAT_VERSION
from bearing.monitoring.measurements import RECORD

HEALTHY, BROKEN = {}, {"resonance_db": (0, 12), "impacts": (0, 1), "gain": (1, 6)}


def get_states(machine):
    return [(recording["file"], recording["state"]) for recording in machine["recordings"]]


@pytest.fixture
def paths(write_until_today):
    return write_until_today([HEALTHY] * 22 + [BROKEN] * 24)


@pytest.mark.parametrize("deleted_count", [10, 22, 45])
def test_archive_keeps_states_after_deletion_of_files_and_cache(paths, run_monitor, deleted_count):
    (before,) = run_monitor("pump", "fail_on=watch", status=5)
    for path in paths[:deleted_count]:
        path.unlink()
    shutil.rmtree("cache")
    (after,) = run_monitor("pump", "fail_on=watch", "report=pump.html", status=5)
    assert get_states(after) == get_states(before)[deleted_count:]
    assert (after["state"], after["since"], after["channel"]) == ("danger", before["since"], "1")


def test_archive_survives_new_speed_bearing_unit_and_parent_directory(paths, run_monitor):
    Path("plant").mkdir()
    Path("pump").rename("plant/pump")
    run_monitor("plant/pump")
    for path in paths[:22]:
        Path("plant", path).unlink()
    (pump,) = run_monitor("plant", "rpm=1500", "bearing=6205", "unit=g")
    assert pump["state"] == "danger"


def test_baseline_archived_with_other_settings_is_unusable(paths, run_monitor):
    run_monitor("pump")
    for path in paths[:22]:
        path.unlink()
    (pump,) = run_monitor("pump", "unit=g", "scale=2", "fail_on=watch", status=2)
    assert (pump["state"], pump["conditions"][0]["code"]) == ("unusable", "baseline_missing")
    assert run_monitor("pump")[0]["state"] == "danger"


@pytest.mark.parametrize("keeps_rows", [False, True])
def test_archive_restores_deleted_manifest_files(paths, run_monitor, keeps_rows):
    Path("route.csv").write_text("\n".join(["file", *map(str, paths)]))
    run_monitor("manifest=route.csv")
    for path in paths[:22]:
        path.unlink()
    Path("route.csv").write_text("\n".join(["file", *map(str, paths[0 if keeps_rows else 22 :])]))
    assert run_monitor("manifest=route.csv")[0]["state"] == "danger"
    if keeps_rows:
        assert run_monitor("manifest=route.csv", "archive_dir=none")[0]["state"] == "unusable"


def test_repair_applies_after_its_file_is_deleted(write_until_today, run_monitor):
    paths = write_until_today([HEALTHY] * 5 + [BROKEN] * 3 + [HEALTHY] * 9)
    run_monitor("pump", "baseline=5", "fail_on=watch", status=5)
    for path in paths[:10]:
        path.unlink()
    assert run_monitor("pump", "baseline=5", f"repaired={paths[8].name}", "fail_on=watch")[0]["state"] == "ok"


def test_deleting_newest_files_withdraws_them(paths, write_days, run_monitor):
    run_monitor("pump")
    for path in paths[22:]:
        path.unlink()
    assert run_monitor("pump")[0]["state"] == "ok"
    shutil.copy(paths[0], paths[-1])
    assert run_monitor("pump")[0]["state"] == "ok"


def test_archive_keeps_defect_frequency_after_deletion_of_files_and_cache(run_monitor):
    manifest = bearing.simulate_wear("worn", days=24, fault="inner", onset=0.4)
    manifest.unlink()
    arguments = ("worn", "baseline=8", "rpm=1475", "bearing=6205", "channel=0")
    (before,) = run_monitor(*arguments)
    for path in sorted(Path("worn").iterdir())[:-1]:
        path.unlink()
    shutil.rmtree("cache")
    (after,) = run_monitor(*arguments)
    assert "defect_frequency" in before["channels"]["0"]["evidence"]
    assert after["channels"]["0"]["evidence"] == before["channels"]["0"]["evidence"]
    assert (after["part"], after["recordings"]) == ("inner", before["recordings"][-1:])


def test_renamed_files_are_not_counted_twice(write_days, run_monitor):
    paths = write_days([HEALTHY] * 12)
    run_monitor("pump")
    for path in paths:
        path.rename(path.with_name(f"pump {path.name}"))
    assert run_monitor("pump")[0]["state"] == "baseline"


def test_machines_in_one_directory_do_not_share_archived_files(write_days):
    for name, days in (("a", [HEALTHY] * 5 + [BROKEN] * 9), ("b", [{"gain": (9, 9)}] * 14)):
        for path in write_days(days, "data"):
            path.rename(f"data/{name}_{path.name}")
        bearing.follow(f"data/{name}_*", baseline=5)
    for path in sorted(Path("data").glob("a_*"))[:5]:
        path.unlink()
    assert [bearing.follow(f"data/{name}_*", baseline=5)[0].state for name in "ab"] == ["danger", "ok"]


def test_machine_without_files_stays_in_plant(write_until_today, run_monitor):
    write_until_today([HEALTHY] * 4, "plant/fan")
    paths = write_until_today([HEALTHY] * 4, "plant/pump")
    run_monitor("plant", "baseline=3", "fail_on=watch")
    for path in paths:
        path.unlink()
    machines = run_monitor("plant", "baseline=3", "fail_on=watch", status=2)
    assert [(machine["machine"], machine["state"]) for machine in machines] == [("pump", "unusable"), ("fan", "ok")]


def test_corrupt_archive_is_reported_and_not_overwritten(write_days):
    write_days([HEALTHY] * 4)
    bearing.follow("pump", archive_dir="archive")
    (path,) = Path("archive").iterdir()
    path.write_bytes(b"not a database" * 20)
    with pytest.raises(bearing.InputError, match="archive of pump cannot be used"):
        bearing.follow("pump", archive_dir="archive")
    assert path.read_bytes() == b"not a database" * 20


def test_unwritable_archive_is_noted(write_days):
    paths = write_days([HEALTHY] * 4)
    assert "Nothing is archived" in bearing.follow("pump", archive_dir=paths[0])[0].notes[0]


def test_record_layout_matches_format_version():
    """Users' archives hold these bytes. A change needs a new version and a migration."""
    layout = [(name, RECORD[name].base.str, RECORD[name].shape) for name in RECORD.names]
    assert (FORMAT_VERSION, layout) == (
        1,
        [
            *[("indicators", "<f4", (23,)), ("spectrum", "|i1", (96,)), ("peak_hz", "<f4", (2,))],
            *[("levels", "<f4", (5,)), ("sample_rate", "<f4", ()), ("seconds", "<f4", ()), ("rpm", "<f4", ())],
            ("defect", "|u1", ()),
        ],
    )
