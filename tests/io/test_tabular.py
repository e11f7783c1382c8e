"""Delimited text, as people and instruments save it."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from bearing.io import read_recording
from bearing.utils.errors import InputError

RATE = 2000
X, Y = np.random.default_rng(0).normal(size=(2, 600)).round(4)
TIMES = np.arange(len(X)) / RATE
ROWS = [f"{t:.4f},{x},{y}" for t, x, y in zip(TIMES, X, Y, strict=True)]


def format_table(header="time (s),x,y", rows=ROWS):
    return "\n".join([header, *rows]) + "\n"


def format_timed_table(header, times):
    return format_table(f"{header},x", [f"{stamp},{x}" for stamp, x in zip(times, X, strict=True)])


def replace_cells(cell, rows):
    return format_table(rows=[f"{t:.4f},{cell},0" if i in rows else ROWS[i] for i, t in enumerate(TIMES)])


def convert_to_european(text):
    return text.replace(",", ";").replace(".", ",")


def format_times(pattern, start=datetime(2024, 2, 1, 23, 59, 59, 900_000)):
    return [(start + timedelta(seconds=t)).strftime(pattern) for t in TIMES]


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, name="run.csv", encoding="utf-8", **options):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_recording(tmp_path / name, **options)

    return read_text


VARIANTS = {
    "clean": format_table(),
    "semicolons": format_table().replace(",", ";"),
    "tabs": format_table().replace(",", "\t"),
    "bars": format_table().replace(",", "|"),
    "spaces": format_table().replace(",", "   "),
    "spaces and decimal commas": convert_to_european(format_table()).replace(";", " "),
    "commas and tabs": format_table().replace(",", ",\t"),
    "spaces after commas": format_table().replace(",", ", "),
    "decimal commas": convert_to_european(format_table()),
    "quoted decimal commas": "".join(
        '"' + line.replace(";", '","') + '"\n' for line in convert_to_european(format_table()).splitlines()
    ),
    "quoted lines": "".join(f'"{line}"\n' for line in format_table().splitlines()),
    "byte-order mark": "\ufeff" + format_table(),
    "Windows line ends": format_table().replace("\n", "\r\n"),
    "old Mac line ends": format_table().replace("\n", "\r"),
    "typographic minus": format_table().replace("-", "−"),
    "title": "Pump 3, drive end\n\n" + format_table(),
    "numeric metadata": "Serial,1234\n1,2,3\n" + format_table(),
    "long metadata": "".join(f"Setting {i},{i}\n" for i in range(120)) + format_table(),
    "separator line": "sep=;\n" + convert_to_european(format_table()),
    "comment header": format_table("# time (s),x,y"),
    "units row": format_table("time,x,y\ns,g,g"),
    "group row": format_table("Clock,Motor,Motor\ntime (s),x,y"),
    "ruled header": format_table("time (s),x,y\n----,----,----"),
    "blank rows": format_table(rows=[*ROWS[:9], "", "  ", ",,", *ROWS[9:], ",,", ""]),
    "comment among the data": format_table(rows=[*ROWS[:90], "# paused", *ROWS[90:]]),
    "trailing separators": format_table().replace("\n", ",\n"),
    "comment on one row": format_table(rows=[ROWS[0] + ",start", *ROWS[1:]]),
    "totals": format_table() + "Total,1.5,2.5\nEnd of file\n",
    "last line truncated": format_table() + "0.30",
    "units in cells": format_table(rows=[f"{t:.4f},{x} g,0 g" for t, x in zip(TIMES, X, strict=True)]),
    "pandas index": format_table(",time (s),x,y", [f"{i},{row}" for i, row in enumerate(ROWS)]),
    "channels as rows": "Pump 3\n"
    + "".join(
        ",".join(cells) + "\n" for cells in zip(*(r.split(",") for r in format_table().splitlines()), strict=True)
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_formatting_variant_matches_clean_format_table(read_text, variant):
    recording = read_text(VARIANTS[variant], channel="x")
    np.testing.assert_array_equal(recording.samples, X)
    assert (recording.sample_rate, recording.channel) == (RATE, "x")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_encoding_preserves_names(read_text, encoding):
    recording = read_text(format_table("time (s),Lager ü (m/s²),y"), encoding=encoding, channel=1)
    assert recording.channel == "Lager ü (m/s²)"


def test_non_ascii_text_after_probe_is_decoded_as_utf8(read_text, monkeypatch):
    monkeypatch.setattr("bearing.io.readers.text.PROBE_BYTES", 100)
    text = format_table(rows=[*ROWS[:50], *(row.replace("-", "−") for row in ROWS[50:])])
    np.testing.assert_array_equal(read_text(text, channel="x").samples, X)


@pytest.mark.parametrize("header", ["", "accel\n", "Pump 3\naccel\n"])
@pytest.mark.parametrize("mark", [".", ","])
def test_single_column_is_read_with_any_file_name(read_text, header, mark):
    text = header + "\n".join(map(str, X)).replace(".", mark)
    np.testing.assert_array_equal(read_text(text, "2004.02.12.10.42.39", sample_rate=RATE).samples, X)


def test_single_row_is_read(read_text):
    np.testing.assert_array_equal(read_text(",".join(map(str, X)), sample_rate=RATE).samples, X)


def test_integer_pairs_are_two_channels(read_text):
    text = "".join(f"{500 + i % 7},{510 - i % 5}\n" for i in range(100))
    assert read_text(text, channel=1, sample_rate=RATE).samples[:2].tolist() == [510, 509]


def test_numbered_header_is_not_a_sample(read_text):
    recording = read_text(format_table(",0,1", [f"{i},{x},0" for i, x in enumerate(X)]), channel="0", sample_rate=RATE)
    np.testing.assert_array_equal(recording.samples, X)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "-12.5", "999.0"], [1234.5, -12.5, 999]),
        (["1.234,5", "-12,5", "999,0"], [1234.5, -12.5, 999]),
        (["1\u00a0234,5", "-12,5", "999,0"], [1234.5, -12.5, 999]),
        (["1,234", "-987", "2,048"], [1234, -987, 2048]),
        (["9,812", "9,790", "9,805"], [9.812, 9.79, 9.805]),
    ],
)
def test_grouped_digits_are_parsed(read_text, cells, values):
    recording = read_text(format_table("x;note", [f"{cell};ok" for cell in cells * 10]), sample_rate=RATE)
    assert recording.samples[:3].tolist() == values
    assert any("decimal comma" in note for note in recording.notes) == (cells[0] == "9,812")


def test_lvm_segments_are_joined(read_text):
    segment = "\t\nChannels\t1\t\nSamples\t300\t\nDelta_X\t0,000500\t\n"
    segment += "***End_of_Header***\t\t\nX_Value\tx\tComment\n"
    halves = ("".join(f"\t{x}\n" for x in half).replace(".", ",") for half in np.split(X, 2))
    recording = read_text("LabVIEW Measurement\t\n***End_of_Header***\t\n" + "".join(segment + h for h in halves))
    np.testing.assert_array_equal(recording.samples, X)
    assert recording.sample_rate == RATE


class TestChannels:
    HEADER = "time (s),Acceleration x (g),Acceleration y (g)"

    @pytest.mark.parametrize("channel", [2, "2", np.int64(2), "y", "ACCELERATION_Y", "Acceleration y (g)"])
    def test_channel_matches_index_name_or_substring(self, read_text, channel):
        np.testing.assert_array_equal(read_text(format_table(self.HEADER), channel=channel).samples, Y)

    @pytest.mark.parametrize(
        ("channel", "cause"),
        [
            (None, "it has 2 channels"),
            ("accel", "matches 2 channels"),
            ("z", "no channel 'z'"),
            (3, "no channel 3"),
            (-1, "no channel -1"),
            (True, "no channel True"),
            (0, "holds time"),
            ("time (s)", "holds time"),
        ],
    )
    def test_channel_error_lists_choices(self, read_text, channel, cause):
        with pytest.raises(InputError, match=rf"run\.csv: .*{cause}.*channel=: 1 'Acceleration x \(g\)', 2 "):
            read_text(format_table(self.HEADER), channel=channel)

    @pytest.mark.parametrize("counter", [np.arange(600), np.arange(600) % 16, 5 * np.arange(600, 0, -1)])
    def test_counter_is_not_a_channel(self, read_text, counter):
        assert read_text(format_timed_table("a", counter), sample_rate=RATE).channel == "x"
        with pytest.raises(InputError, match="holds a counter"):
            read_text(format_timed_table("a", counter), channel="a", sample_rate=RATE)

    def test_time_only_table_is_rejected(self, read_text):
        with pytest.raises(InputError, match="no vibration"):
            read_text("\n".join(map(str, TIMES)), sample_rate=RATE)

    def test_constant_column_is_a_channel(self, read_text):
        assert read_text(replace_cells(0, range(600)), channel="x").samples.tolist() == [0] * 600


class TestRates:
    @pytest.mark.parametrize(
        ("header", "times"),
        [
            ("t", TIMES),
            ("Time [ms]", TIMES * 1e3),
            ("timestamp_us", (TIMES * 1e6).round().astype(int)),
            ("time", TIMES + 1.7e9),
            ("time", 45_000.5 + TIMES / 86_400),
            ("elapsed", [f"0 days 00:00:{t:07.4f}" for t in TIMES]),
            ("time", (TIMES + 1.7e9) * 1e3),
            ("time", (TIMES * 1e9).round().astype(int) + 1_700_000_000 * 10**9),
            ("stamp", format_times("%Y-%m-%dT%H:%M:%S.%fZ")),
            ("stamp", format_times("%d/%m/%Y %H:%M:%S.%f")),
            ("stamp", format_times("%m/%d/%Y %I:%M:%S.%f %p")),
            ("stamp", format_times("%H:%M:%S.%f")),
            ("stamp", format_times("%M:%S.%f")),
            ("date,time", format_times("%d.%m.%Y,%H:%M:%S.%f")),
            ("h,m,s,us", format_times("%H,%M,%S,%f")),
            ("h,m,s", format_times("%H,%M,%S.%f", datetime(2024, 1, 1, 8, 8, 8))),
            ("time (s)", np.floor(TIMES * 20 + 1e-9) / 20),
        ],
    )
    def test_rate_from_time_column(self, read_text, header, times):
        recording = read_text(format_timed_table(header, times))
        np.testing.assert_array_equal(recording.samples, X)
        assert recording.sample_rate == pytest.approx(RATE, rel=1e-5)

    def test_rate_from_packed_time_of_day(self, read_text):
        times = [stamp[:-3] for stamp in format_times("%H%M%S%f", datetime(2024, 1, 1, 15, 49, 59, 900_000))]
        assert read_text(format_timed_table("DATETIME", times)).sample_rate == pytest.approx(RATE, rel=0.005)

    def test_channel_uses_preceding_time_column(self, read_text):
        text = format_table("time (s),x,time (s),y", [f"{t},{x},{2 * t},{x}" for t, x in zip(TIMES, X, strict=True)])
        assert [read_text(text, channel=name).sample_rate for name in "xy"] == [RATE, RATE / 2]

    def test_rounded_times_are_not_dropped_rows(self, read_text):
        recording = read_text(format_timed_table("time (ms)", np.round(np.arange(600) * 1.25)))
        np.testing.assert_array_equal(recording.samples, X)
        assert recording.sample_rate == pytest.approx(800, rel=0.002)

    @pytest.mark.parametrize(
        "field",
        [
            "Sample rate: 2000 Hz",
            "# fs=2000",
            "Sampling Frequency (kHz),2",
            "Sample rate,2,kHz",
            'Sample rate,"2,000"',
            "Sample rate: 2,000 Hz",
            "Shaft rate: 25 Hz, sample rate: 2 kHz",
            "Sample interval: 0.5 ms",
            "Delta_X,5.0E-4",
        ],
    )
    def test_rate_from_field(self, read_text, field):
        rows = [f"{x},{y}" for x, y in zip(X, Y, strict=True)]
        assert read_text(format_table(f"{field}\nx,y", rows), channel="x").sample_rate == RATE

    def test_rate_from_constant_column(self, read_text):
        assert read_text(format_timed_table("sample_rate", [RATE] * 600)).sample_rate == RATE

    def test_missing_rate_error_names_option(self, read_text):
        with pytest.raises(InputError, match="Give sample_rate="):
            read_text(format_timed_table("index", range(600)))

    def test_ambiguous_time_unit_error_lists_rates(self, read_text):
        with pytest.raises(InputError, match=r"2 Hz in s, 2000 Hz in ms.*sample_rate="):
            read_text(format_timed_table("time", TIMES * 1e3))
        assert read_text(format_timed_table("time", TIMES * 1e3), sample_rate=RATE).sample_rate == RATE

    def test_given_rate_must_match_time_column(self, read_text):
        assert read_text(format_table(), channel="x", sample_rate=2001).sample_rate == 2001
        with pytest.raises(InputError, match=r"sample_rate=12000 conflicts.*2000 Hz"):
            read_text(format_table(), channel="x", sample_rate=12_000)

    def test_given_rate_resolves_conflict_within_file(self, read_text):
        text = "Sample rate: 4000\n" + format_table()
        with pytest.raises(InputError, match=r"4000 Hz and .* 2000 Hz.*sample_rate="):
            read_text(text, channel="x")
        assert read_text(text, channel="x", sample_rate=4000).sample_rate == 4000

    @pytest.mark.parametrize("rate", [0, -5, float("nan"), float("inf"), "fast", True])
    def test_invalid_given_rate_is_rejected(self, read_text, rate):
        with pytest.raises(InputError, match="is not a rate"):
            read_text(format_table(), channel="x", sample_rate=rate)

    def test_restarting_time_is_rejected(self, read_text):
        with pytest.raises(InputError, match="runs backwards at sample 601"):
            read_text(format_table(rows=ROWS * 2), channel="x")


class TestGaps:
    @pytest.mark.parametrize("cell", ["", " ", "NaN", "inf", "n/a", "#DIV/0!", "9.9e37", "overload"])
    def test_missing_cells_are_interpolated(self, read_text, cell):
        recording = read_text(replace_cells(cell, [0, 100, 101]), channel="x")
        np.testing.assert_allclose(recording.samples[99:103], np.linspace(X[99], X[102], 4))
        assert recording.samples[0] == X[1]
        assert "Interpolated 3 missing samples" in recording.notes[0]

    def test_quoted_empty_cell_is_interpolated(self, read_text):
        recording = read_text(format_table("x", [*map(str, X[:50]), '""', *map(str, X[51:])]), sample_rate=RATE)
        assert recording.samples[50] == pytest.approx((X[49] + X[51]) / 2)

    def test_dropped_rows_are_interpolated(self, read_text):
        recording = read_text(format_table(rows=ROWS[:100] + ROWS[102:]), channel="x")
        np.testing.assert_array_equal(recording.samples[102:], X[102:])
        assert (recording.sample_rate, len(recording.notes)) == (RATE, 1)

    @pytest.mark.parametrize(
        "text",
        [
            replace_cells("", range(100, 150)),
            format_table(rows=ROWS[:100] + ROWS[150:]),
            format_table(rows=ROWS[:100] + [",,"] * 50 + ROWS[100:]),
            format_table("x", [*map(str, X[:100]), *[""] * 50, *map(str, X[150:])]),
        ],
        ids=["empty cells", "dropped rows", "blank rows", "blank lines"],
    )
    def test_long_gap_is_rejected(self, read_text, text):
        with pytest.raises(InputError, match="gap of 50 missing samples from sample 101"):
            read_text(text, channel="x", sample_rate=RATE)

    def test_pause_in_jittered_times_is_rejected(self, read_text):
        times = np.cumsum(np.random.default_rng(0).uniform(0.2, 1.8, 600)) / RATE
        assert "uneven" in read_text(format_timed_table("time (s)", times)).notes[0]
        with pytest.raises(InputError, match=r"gap of .* from sample 301"):
            read_text(format_timed_table("time (s)", times + (np.arange(600) >= 300)))

    def test_many_short_gaps_are_rejected(self, read_text):
        with pytest.raises(InputError, match=r"60 of 600 samples are missing.*'bad'"):
            read_text(replace_cells("bad", range(5, 600, 10)), channel="x")

    def test_shorter_column_is_trimmed(self, read_text):
        recording = read_text(replace_cells("", range(400, 600)), channel="x")
        np.testing.assert_array_equal(recording.samples, X[:400])
        assert "200 rows at the end" in recording.notes[0]

    def test_merged_rows_are_rejected(self, read_text):
        with pytest.raises(InputError, match="row 101 of its data has more cells"):
            read_text(format_table(rows=[*ROWS[:100], ROWS[100] + ROWS[101], *ROWS[102:]]), channel="x")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (format_table("x_rms,temperature_rms", [f"{abs(x)},{abs(y)}" for x, y in zip(X, Y, strict=True)]), "trend"),
        (format_timed_table("time (s)", 60 * np.arange(600)), "trend"),
        (format_timed_table("Frequency (Hz)", np.arange(600) / 2), "a spectrum"),
        ("time,x,y\n", "no table of numbers"),
        ("Dear colleague,\nthe pump is loud.\n", "no table of numbers"),
        (" \n\n", "no table of numbers"),
    ],
    ids=["RMS", "a row a minute", "spectrum", "header only", "prose", "blank"],
)
def test_table_without_waveform_is_rejected(read_text, text, cause):
    with pytest.raises(InputError, match=cause):
        read_text(text, sample_rate=RATE)


@pytest.mark.parametrize("seed", range(60))
def test_random_table_is_read_exactly(read_text, seed):
    random = np.random.default_rng(seed)
    rate, channels = int(random.choice([100, 5000, 12_000, 25_600, 100_000])), int(random.integers(1, 5))
    signals = (random.normal(size=(random.integers(40, 700), channels)) * 10.0 ** random.integers(-2, 4)).round(5)
    separator = random.choice([",", ";", "\t", " "])
    mark = "." if separator == "," else random.choice([".", ","])
    has_time, has_header = random.random(2) < 0.6
    rows = [[f"{i / rate:.9f}"] * int(has_time) + [f"{x:.5f}" for x in row] for i, row in enumerate(signals)]
    header = ["t"] * int(has_time) + [f"ch{i}" for i in range(channels)]
    lines = ["Test rig 4", ""] * int(random.integers(2)) + [separator.join(header)] * int(has_header)
    lines += [separator.join(row).replace(".", mark) for row in rows]
    channel_index = int(random.integers(channels))

    text = random.choice(["\n", "\r\n"]).join(lines)
    recording = read_text(text, channel=channel_index + int(has_time), sample_rate=None if has_time else rate)
    np.testing.assert_array_equal(recording.samples, signals[:, channel_index])
    assert recording.sample_rate == pytest.approx(rate, rel=1e-5)
