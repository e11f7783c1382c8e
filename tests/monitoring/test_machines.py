"""Several machines in one run."""

import os
from datetime import date, timedelta
from pathlib import Path

import pytest

import bearing
from bearing import monitor
from bearing.monitoring.directories import find_machine_names

HEALTHY, DAMAGED = {}, {"resonance_db": (0, 12), "impacts": (0, 1)}
DAYS = [date(2025, 2, 24) + timedelta(days=day) for day in range(70)]


def get_states(machines):
    return {machine["machine"]: machine["state"] for machine in machines}


def find_names(labels):
    return set(find_machine_names([label.replace("/", os.sep) for label in labels]))


@pytest.mark.parametrize("template", ["{name}/{day}.wav", "{name}/{day:%j}.wav", "{day:%Y-%m}/{name}/{day:%j}.wav"])
@pytest.mark.parametrize("names", [("T1", "T2"), ("101", "102"), ("P-1", "P-2"), ("1001", "1002"), ("fan", "pump")])
def test_numbered_directories_are_machines(template, names):
    assert find_names(template.format(name=name, day=day) for name in names for day in DAYS) == set(names)


@pytest.mark.parametrize("names", [("1", "2"), ("01", "02"), ("W1", "W2"), ("KW1", "KW2"), ("2001", "2002")])
def test_directories_that_cover_the_same_dates_are_machines(names):
    assert find_names(f"{name}/{day}.wav" for name in names for day in DAYS) == set(names)


@pytest.mark.parametrize("file", ["{day}.wav", "{day:%j}.wav"])
@pytest.mark.parametrize(
    "period", ["KW%V", "CW %V", "%Y-W%V", "%Y_KW%V", "week %V", "wk%V", "%Y-%m", "%B %Y", "%Y/%m/%d", "%Y%m%d", "%Y%m"]
)
def test_calendar_directories_are_periods(period, file):
    assert find_names(f"{day:{period}}/{file.format(day=day)}" for day in DAYS) == {""}
    assert find_names(f"{name}/{day:{period}}/{file.format(day=day)}" for name in "AB" for day in DAYS) == {"A", "B"}


@pytest.mark.parametrize("period", ["vecka %V", "semaine_%V", "%m", "%j", "Monat %m"])
def test_directory_named_after_its_files_dates_is_a_period_in_any_language(period):
    assert find_names(f"{day:{period}}/{day}.wav" for day in DAYS) == {""}


def test_numbered_machines_with_week_directories_are_assessed_separately(write_days, run_monitor):
    for name, last in (("101", HEALTHY), ("102", DAMAGED)):
        for path in write_days([HEALTHY] * 20 + [last] * 3, f"plant/{name}"):
            week = path.parent / f"KW{date.fromisoformat(path.stem):%V}"
            week.mkdir(exist_ok=True)
            path.rename(week / path.name)
    assert get_states(run_monitor("plant")) == {"101": "ok", "102": "alert"}


def test_repair_applies_to_one_machine(write_days, run_monitor, capsys):
    for name in ("fan", "pump"):
        write_days([HEALTHY] * 20 + [DAMAGED] * 5, f"plant/{name}")
    for text in ("2025-03-24", "2025-03-24.wav", "mixer:2025-03-24"):
        assert monitor.main(["plant", f"repaired={text}"]) == 2
        assert 'repaired="fan:' in capsys.readouterr().err
    for text in ("pump:2025-03-24", "Pump:2025-03-24 00:00", "pump:2025-03-24.wav", Path("pump/2025-03-24.wav")):
        assert get_states(run_monitor("plant", f"repaired={text}")) == {"fan": "alert", "pump": "baseline"}
    machines = bearing.follow("plant", repaired=["pump:2025-03-24", "fan:2025-03-25"])
    assert {machine.state for machine in machines} == {"baseline"}


def write_manifest(write_until_today, column, cells):
    rows = [f"machine,file,{column}"]
    for name, cell in zip(("fan", "pump"), cells, strict=True):
        rows += [f"{name},{path},{cell}" for path in write_until_today([HEALTHY] * 5 + [DAMAGED] * 3, name)]
    Path("plant.csv").write_text("\n".join(rows))


def test_machine_with_an_unknown_bearing_is_monitored_without_it(write_until_today, run_monitor):
    write_manifest(write_until_today, "rpm,bearing", ["1500,XYZ-99", "1500,"])
    machines = run_monitor("manifest=plant.csv", "baseline=5", "fail_on=watch", "report=plant.html", status=4)
    assert get_states(machines) == {"fan": "alert", "pump": "alert"}
    assert "bearing=XYZ-99 is not in the table" in Path("plant.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [("iso_group", "7", "iso_group"), ("time", "Tuesday", "no date"), ("rpm", "1-99", "wide")],
)
def test_one_machines_invalid_cell_leaves_the_others_reported(write_until_today, run_monitor, column, cell, cause):
    write_manifest(write_until_today, column, [cell, ""])
    pump, fan = run_monitor("manifest=plant.csv", "baseline=5", "report=plant.html", status=2)
    assert (pump["state"], fan["state"]) == ("alert", "unusable")
    assert cause in fan["advice"]
    run_monitor("manifest=plant.csv", "baseline=5", "fail_on=alert", status=4)
