import csv
import io
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import soundfile

from bearing import monitor


@pytest.fixture
def add_days(simulate_fan):
    """Add daily recordings with these velocities in mm/s. The first of a machine is `age_days` old."""

    def add_recordings(name, velocities, age_days=9):
        (directory := Path("plant", name)).mkdir(parents=True, exist_ok=True)
        for index, velocity in enumerate(velocities, len(list(directory.iterdir()))):
            day = datetime.now() - timedelta(days=age_days - index)
            samples = simulate_fan({1: velocity}, seconds=1, seed=index)
            soundfile.write(directory / f"{day:%Y-%m-%d}.wav", samples, 12_000, subtype="FLOAT")

    return add_recordings


@pytest.fixture
def run_monitor(capsys):
    def run_format(output_format, archive="archive"):
        settings = ["rpm=1480", "unit=g", "iso_group=2", "baseline=5", f"archive_dir={archive}"]
        assert monitor.main(["plant", *settings, f"format={output_format}"]) == 0
        printed = capsys.readouterr()
        return list(csv.DictReader(io.StringIO(printed.out))) if output_format == "worklist" else printed.out

    return run_format


def summarize_rows(rows):
    return [(row["priority"], row["machine"], row["state"], row["change"], row["previous_state"]) for row in rows]


def test_worklist_lists_machines_that_need_work_with_their_change(add_days, run_monitor):
    add_days("=fan", [2.6] * 7 + [2.9])
    add_days("pump", [1] * 8)
    add_days("mill", [1] * 8, age_days=60)
    rows = run_monitor("worklist")
    assert summarize_rows(rows) == [("3", "'=fan", "watch", "new", ""), ("4", "mill", "overdue", "new", "")]
    assert (rows[0]["location"], "zone C" in rows[0]["finding"], "balance" in rows[0]["action"]) == ("channel 0", 1, 1)
    assert [row["change"] for row in run_monitor("worklist")] == ["unchanged"] * 2

    add_days("=fan", [5])
    assert "Since the last run, =fan went from watch (channel 0) to alert (channel 0)." in run_monitor("table")
    assert "Since the last run" not in run_monitor("table")
    assert summarize_rows(run_monitor("worklist"))[0] == ("2", "'=fan", "alert", "worse", "watch")


def test_missing_or_damaged_run_log_reports_work_as_new(add_days, run_monitor):
    add_days("fan", [3] * 8)
    assert [run_monitor("worklist", archive="none")[0]["change"] for _ in range(2)] == ["new", "new"]
    run_monitor("worklist")
    (path,) = Path("archive").glob("*.json")
    path.write_text("[1")
    assert [run_monitor("worklist")[0]["change"] for _ in range(2)] == ["new", "unchanged"]


def test_healthy_plant_has_no_rows(add_days, run_monitor):
    add_days("pump", [1] * 8)
    assert run_monitor("worklist") == []


def test_two_damaged_bearings_are_both_located(simulate_fan, capsys):
    Path("fan").mkdir()
    for index in range(12):
        channels = [simulate_fan({1: 1}, impact_g=(index > 6) * column, seed=[index, column]) for column in range(3)]
        soundfile.write(f"fan/{index}.wav", np.stack(channels, axis=1), 12_000, subtype="FLOAT")
    assert monitor.main(["fan", "rpm=1480", "bearing=6205", "baseline=5", "format=worklist", "report=page.html"]) == 0
    (row,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert sorted(row["location"].split("; ")) == ["channel 1, outer race", "channel 2, outer race"]
