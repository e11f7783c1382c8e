import os
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import soundfile

import bearing
from bearing.monitoring.timestamps import parse_dates

NOISE = np.random.default_rng(0).standard_normal(512) / 10


def write_and_list(names, *paths, **settings):
    for name in names:
        Path("pump", name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(Path("pump", name), NOISE, 8000, format="WAV")
    (machine,) = bearing.follow(*paths, **settings) if settings.get("manifest") else bearing.follow("pump", **settings)
    return [(Path(recording["file"]).name, recording["time"]) for recording in machine.recordings]


@pytest.mark.parametrize(
    "name_format",
    [
        "%Y.%m.%d.%H.%M.%S",
        "pump 2_%Y-%m-%d_%H-%M-%S.wav",
        "data-%Y%m%dT%H%M%SZ.wav",
        "%Y%m%d%H%M%S.wav",
        "%Y%m%d_%H%M%S_ch1.wav",
        "%d.%m.%Y %Hh%Mm%Ss.wav",
        "%m-%d-%Y %I.%M.%S %p.wav",
        "%d%m%Y-%H%M%S.wav",
        "%d %b %Y %H.%M.%S.wav",
        "%B %d, %Y at %H.%M.%S.wav",
        "%Y/%m/%d/%H%M%S.wav",
    ],
)
def test_date_in_the_name_is_read_and_orders_the_files(name_format):
    rng = np.random.default_rng(len(name_format))
    dates = [datetime(2024, 10, 20) + timedelta(seconds=int(s)) for s in np.sort(rng.integers(0, 10**7, 12))]
    entries = write_and_list([date.strftime(name_format) for date in dates])
    assert [time for _, time in entries] == [date.isoformat() for date in dates]


@pytest.mark.parametrize("name_format", ["%Y-%m-%d_%H%M%S.wav", "ü 7_%Y%m%dT%H%M.wav", "%Y/%m/%d/x.wav"])
def test_uniform_names_give_same_dates_as_single_names(name_format):
    seconds = np.random.default_rng(0).integers(0, 10**9, 50)
    names = [(datetime(2000, 1, 1) + timedelta(seconds=int(offset))).strftime(name_format) for offset in seconds]
    expected = [parse_dates([name])[0] for name in names]
    assert all(expected)
    assert parse_dates(names) == expected


def test_unix_times_are_dates_but_serial_numbers_and_counters_are_not():
    assert write_and_list(["1700003600.wav", "1700000000.wav"])[0] == ("1700000000.wav", "2023-11-14T22:13:20")
    for path in Path("pump").iterdir():
        path.unlink()
    names = [f"1700000000_{number}.wav" for number in (2, 10, 100)]
    assert write_and_list(names) == [(name, None) for name in names]


def test_counter_after_the_date_is_no_time_of_day():
    names = [f"2025-04-03_{number:04}.wav" for number in (15, 59, 75)]
    assert write_and_list(names) == [(name, "2025-04-03T00:00:00") for name in names]


def test_ambiguous_date_requires_date_order():
    names = ["03-04-2025.wav", "04-03-2025.wav"]
    with pytest.raises(bearing.InputError, match=r"03 April 2025 or 04 March 2025\?.*date_order=dmy"):
        write_and_list(names)
    assert write_and_list(names, date_order="dmy")[0] == ("04-03-2025.wav", "2025-03-04T00:00:00")
    assert write_and_list(names, date_order="mdy")[0] == ("03-04-2025.wav", "2025-03-04T00:00:00")
    assert write_and_list(names, date_order="none")[0] == ("03-04-2025.wav", None)


def test_manifest_time_overrides_file_name():
    names = ["2025-01-01.wav", "2025-01-02.wav"]
    Path("route.csv").write_text(f"file,time\npump/{names[0]},2024-06-02T10:00:00+02:00\npump/{names[1]},2024-06-01")
    assert write_and_list(names, manifest="route.csv") == [
        (names[1], "2024-06-01T00:00:00"),
        (names[0], "2024-06-02T08:00:00"),
    ]
    Path("route.csv").write_text(f"file,time\npump/{names[0]},120.5\npump/{names[1]},20")
    assert write_and_list(names, manifest="route.csv") == [(names[1], None), (names[0], None)]
    Path("route.csv").write_text(f"file,time\npump/{names[0]},2024-06-01\npump/{names[1]},Tuesday")
    with pytest.raises(bearing.InputError, match="'Tuesday', which is no date"):
        write_and_list(names, manifest="route.csv")


def write_table(path, header, samples=NOISE):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f"{header}\nSample rate: 8000\nx\n" + "\n".join(f"{value:.5f}" for value in samples))


def get_times(*paths, **settings):
    (machine,) = bearing.follow(*paths, **settings)
    return [recording["time"] for recording in machine.recordings]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2025-04-03 24:00", "2025-04-04T00:00:00"),
        ("2025-04-03T24:00:00", "2025-04-04T00:00:00"),
        ("2025-04-03T14:30:00-0500", "2025-04-03T19:30:00"),
        ("2025-04-03 14:30 -0500", "2025-04-03T19:30:00"),
        ("2025-04-03 14:30:00.250-05", "2025-04-03T19:30:00"),
        ("2025-04-03 14:30:00+02", "2025-04-03T12:30:00"),
        ("2025-04-03 14:30:00 UTC+2", "2025-04-03T12:30:00"),
        ("2025-04-03 14:30:00-03:30", "2025-04-03T18:00:00"),
        ("3 April 2025 2:30 PM +0530", "2025-04-03T09:00:00"),
    ],
)
def test_midnight_and_time_zones_are_parsed_in_manifests_and_inside_files(text, expected):
    write_table("pump/a.csv", "Date: 2025-04-01 06:15")
    write_table("pump/b.csv", f"Date: {text}")
    assert get_times("pump") == ["2025-04-01T06:15:00", expected]
    write_table("pump/b.csv", "Date: 2020-02-02 02:02")
    Path("route.csv").write_text(f"file,time\npump/a.csv,2025-04-02 06:15\npump/b.csv,{text}")
    assert get_times(manifest="route.csv") == ["2025-04-02T06:15:00", expected]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["20250403T143000-0500.wav", "20250403T150000+02.wav"], ["2025-04-03T13:00:00", "2025-04-03T19:30:00"]),
        (["2025-04-03_1430.wav", "2025-04-03_2400.wav"], ["2025-04-03T14:30:00", "2025-04-04T00:00:00"]),
        (["2025-04-03_1430-0099.wav", "2025-04-03_1440-0100.wav"], ["2025-04-03T14:30:00", "2025-04-03T14:40:00"]),
        (["20250403T143000-01.wav", "20250403T144000-02.wav"], ["2025-04-03T14:30:00", "2025-04-03T14:40:00"]),
    ],
)
def test_names_have_time_zones_but_counters_are_not_zones(names, expected):
    assert [time for _, time in write_and_list(names)] == expected


def test_time_column_may_have_a_two_digit_zone():
    rows = [f"2025-04-03 14:30:{index / 1000:06.3f}+02,{value:.5f}" for index, value in enumerate(NOISE)]
    Path("a.csv").write_text("\n".join(["time,x", *rows]))
    assert get_times("a.csv") == ["2025-04-03T12:30:00"]


def test_invalid_clock_in_a_manifest_is_refused():
    Path("route.csv").write_text("file,time\npump/a.wav,2025-04-02 06:15\npump/b.wav,2025-04-03 25:70")
    with pytest.raises(bearing.InputError, match="'2025-04-03 25:70', which is no date"):
        write_and_list(["a.wav", "b.wav"], manifest="route.csv")


@pytest.mark.parametrize("header", ["Date: {} 10:00:00", "Time: 10:00:00\nDate: {}"])
@pytest.mark.parametrize("year", ["2025", "25"])
def test_date_order_applies_to_dates_inside_files(header, year):
    write_table("pump/a.csv", header.format(f"03/04/{year}"))
    write_table("pump/b.csv", header.format(f"02/05/{year}"))
    with pytest.raises(bearing.InputError, match="date_order"):
        get_times("pump")
    assert get_times("pump", date_order="dmy") == ["2025-04-03T10:00:00", "2025-05-02T10:00:00"]
    assert get_times("pump", date_order="mdy") == ["2025-02-05T10:00:00", "2025-03-04T10:00:00"]


def test_other_files_resolve_an_ambiguous_date_inside_a_file():
    write_table("pump/a.csv", "Date: 04/03/2025 10:00:00")
    assert get_times("pump") == [None]
    write_table("pump/b.csv", "Date: 04/25/2025 10:00:00")
    assert get_times("pump") == ["2025-04-03T10:00:00", "2025-04-25T10:00:00"]


@pytest.mark.parametrize("name", ["capture {}.wav", "{}.wav"])
@pytest.mark.parametrize("undated", [slice(25, None), slice(25), slice(8, None)])
def test_files_without_a_date_count(write_days, undated, name):
    for number, path in enumerate(write_days([{}] * 25 + [{"resonance_db": (0, 12), "impacts": (0, 1)}] * 4)[undated]):
        path.rename(Path("pump", name.format(number)))
    (machine,) = bearing.follow("pump")
    assert machine.state == "alert"
    assert any("have no date" in note for note in machine.notes)


def test_one_undated_file_raises_no_alarm(write_days):
    write_days([{}] * 24)[5].rename("pump/test.wav")
    (machine,) = bearing.follow("pump")
    assert [recording["state"] for recording in machine.recordings] == ["baseline"] * 20 + ["ok"] * 4


@pytest.mark.parametrize(
    ("reset_date", "evidence"),
    [
        ("2000-01-01", "dates"),
        ("2024-01-01", "dates"),
        ("1970-01-01", "dates"),
        ("2025-01-20", "file times"),
        ("2025-03-05", "file times"),
        ("2025-01-20", "counter"),
        ("2025-01-20", "manifest"),
    ],
)
def test_clock_reset_does_not_make_damage_the_baseline(make_snapshot, reset_date, evidence):
    dates = [datetime(2025, 3, 1, 6) + timedelta(days=day) for day in range(24)]
    dates += [datetime.fromisoformat(reset_date) + timedelta(days=day) for day in range(22)]
    prefix = "pump/{0}_" if evidence == "counter" else "pump/"
    paths = [f"{prefix.format(index)}{date:%Y-%m-%d_%H%M}.wav" for index, date in enumerate(dates)]
    Path("pump").mkdir()
    for index in np.random.default_rng(0).permutation(len(paths)):
        soundfile.write(paths[index], make_snapshot(index, gain=[1 + 7 * (index >= 24)] * 2).T, 16_000, "FLOAT")
    for index, path in enumerate(paths if evidence == "file times" else []):
        os.utime(path, (1e9 + index, 1e9 + index))
    Path("route.csv").write_text("\n".join(["file", *paths]))
    (machine,) = bearing.follow(manifest="route.csv") if evidence == "manifest" else bearing.follow("pump")
    assert machine.state == "danger"
    assert [Path(recording["file"]).name for recording in machine.recordings] == [Path(path).name for path in paths]
    assert any("been reset" in note for note in machine.notes)


def test_older_files_that_are_copied_in_later_stay_in_date_order(write_days):
    write_days([{}] * 5, first_index=20)
    write_days([{}] * 20)
    (machine,) = bearing.follow("pump")
    times = [recording["time"] for recording in machine.recordings]
    assert (machine.state, times) == ("ok", sorted(times))


def test_interval_converts_growth_to_decibels_per_day(write_days):
    for number, path in enumerate(write_days([{}] * 20 + [{"resonance_db": (0, 4 + day)} for day in range(20)])):
        path.rename(f"pump/{number}.wav")
    (by_count,), (by_time,) = bearing.follow("pump"), bearing.follow("pump", interval="6h")
    assert (by_count.growth.per, by_time.growth.per) == ("recording", "day")
    assert by_count.growth.decibels == pytest.approx(1, abs=0.1)
    assert by_time.growth.decibels == pytest.approx(4, abs=0.4)
