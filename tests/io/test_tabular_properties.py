"""Known signals in many seeded layouts. The result must be the signal or an `InputError`."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pytest

from bearing.io import open_channels, read_recording
from bearing.utils.errors import InputError

TITLES = ["Pump 3, drive end", "Operator: J. Ó Briain", "Serial{s}1234", "Channels: 3", "Date{s}2024-03-04", "# rig 4"]
RATES = ["Sample rate: {hz} Hz", "fs{s}{hz}", "Sampling frequency [kHz]{s}{khz}", "Sample rate = {khz} kS/s"]
FOOTERS = ["End of file", "Total{s}1.5", "Mean{s}0.01{s}0.02", "# done"]
NAMES = [["x", "y", "z"], ["Second bearing", "First bearing", "Motor"], ["Acc X (g)", "Acc Y (g)", "加速度"]]


@dataclass
class Layout:
    text: str
    signals: np.ndarray
    channels: list
    rate: int
    declares_rate: bool
    options: dict
    """The reading options that fully specify the layout."""

    is_unambiguous: bool
    """Whether the table has only one plausible interpretation."""


def generate_layout(seed, length=None):
    random = np.random.default_rng(seed)

    def choose_one(*choices):
        return choices[random.integers(len(choices))]

    def choose_subset(choices, probability):
        return [choice for choice in choices if random.random() < probability]

    rate, count, length = (
        choose_one(200, 5000, 12_800, 25_600),
        choose_one(1, 1, 2, 3),
        length or int(random.integers(40, 900)),
    )
    separator = choose_one(",", ",", ";", "\t", " ", "|")
    mark = "." if separator == "," else choose_one(".", ",")
    number_format = choose_one("{:.5f}", "{:.4e}", "{!r}", "{:.6g}", "{:.0f}")
    scale = 900 if number_format == "{:.0f}" else 10.0 ** random.integers(-2, 3)
    signals = (random.normal(size=(length, count)) + choose_one(0, 0, 9.8)) * scale
    cells = [[number_format.format(value) for value in row] for row in signals.tolist()]
    signals = np.array(cells, float)

    start = datetime(2024, 3, 4, 23, 59, 59, 980_000)
    axis_name, format_time = choose_one(
        *[("", None)] * 3,
        ("time (s)", lambda row: f"{row / rate:.8f}"),
        ("t_ms", lambda row: f"{1000 * row / rate + 40:.5f}"),
        ("stamp", lambda row: (start + timedelta(seconds=row / rate)).isoformat(timespec="microseconds")),
        ("index", str),
    )
    header = choose_one("names", "names", "names and units", "keyword", "pandas", "none")
    # A single 0 above integers is indistinguishable from a sample, and is read as one, with a note.
    if header == "pandas" and count == 1 and not format_time and any("." not in row[0] for row in cells):
        header = "names"
    if axis_name == "t_ms" and header in ("pandas", "none"):
        header = "names"
    names = choose_one(*NAMES)[:count] if separator != " " else NAMES[0][:count]
    names = [axis_name] * bool(format_time) + names
    rows = [[format_time(index)] * 1 + row if format_time else row for index, row in enumerate(cells)]
    headers = {
        "names": [names],
        "names and units": [names, ["-"] * bool(format_time) + ["g"] * count],
        "keyword": [["Columns:", *names]],
        "pandas": [[*map(str, range(len(names)))]],
        "none": [],
    }[header]

    def format_line(line):
        khz = f"{rate / 1000}".replace(".", mark)
        return line.format(s=separator, hz=rate, khz=khz)

    titles = choose_subset(TITLES, 0.15) + (
        choose_subset([choose_one(*RATES)], 0.5) if header != "none" or len(names) > 2 else []
    )
    has_count = not headers and random.random() < 0.25
    above = [*map(format_line, titles), *[""] * choose_one(0, 0, 1), *[str(length)] * has_count]
    has_means = number_format == "{!r}" and random.random() < 0.3
    means = [["0"] * bool(format_time) + [*map(repr, signals.mean(axis=0).tolist())]] * has_means
    below = [separator.join(row).replace(".", mark) for row in means] + [*map(format_line, choose_subset(FOOTERS, 0.1))]
    body = [separator.join(row).replace(".", mark) for row in rows]
    for comment in choose_subset(["", "# paused"], 0.1):
        body.insert(random.integers(30, length - 5), comment)
    lines = [*above, *map(separator.join, headers), *body, *below]
    by_name = header.startswith(("names", "keyword"))
    return Layout(
        choose_one("\n", "\r\n").join(lines) + choose_one("", "\n"),
        signals,
        names[bool(format_time) :] if by_name else list(range(bool(format_time), len(names))),
        rate,
        bool(format_time and axis_name != "index") or any(title in RATES for title in titles),
        {"skip_rows": len(above), "header": len(headers), "skip_footer": len(below)}
        | {"separator": ";" if len(names) == 1 and header != "keyword" else separator},
        # Integers below pandas' header or a title are indistinguishable from it.
        not (
            has_count
            or has_means
            or (len(names) < 3 and (number_format in ("{:.0f}", "{:.6g}") or header == "keyword"))
        ),
    )


def assert_signals_read(path, layout, **options):
    rate = None if layout.declares_rate else layout.rate
    streams = open_channels(path, channel=layout.channels, sample_rate=rate, **options).streams
    for stream, signal in zip(streams, layout.signals.T, strict=True):
        np.testing.assert_array_equal(stream.read().samples, signal)
        assert stream.sample_rate == pytest.approx(layout.rate, rel=1e-3)


@pytest.fixture
def write_layout(tmp_path):
    def write_layout(layout):
        (tmp_path / "run.txt").write_bytes(layout.text.encode())
        return tmp_path / "run.txt"

    return write_layout


@pytest.mark.parametrize("seed", range(250))
def test_random_layout_is_read_or_error_names_an_option(write_layout, seed):
    layout = generate_layout(seed)
    assert_signals_read(write_layout(layout), layout, **layout.options)
    try:
        assert_signals_read(write_layout(layout), layout)
    except InputError as error:
        assert not layout.is_unambiguous, error
        assert any(f"{option}=" in str(error) for option in (*layout.options, "channel"))


@pytest.mark.parametrize("seed", range(1000, 1025))
def test_block_parsing_matches_single_block(write_layout, monkeypatch, seed):
    monkeypatch.setattr("bearing.io.tabular.reader.BLOCK_LENGTH", 3000)
    monkeypatch.setattr("bearing.io.tabular.body.MIN_ARROW_BLOCK_LENGTH", 0)
    layout = generate_layout(seed, length=3000)
    assert_signals_read(write_layout(layout), layout, **layout.options)
    if layout.is_unambiguous:
        assert_signals_read(write_layout(layout), layout)


@pytest.mark.parametrize("seed", range(20))
def test_interleaved_signals_are_not_joined(tmp_path, seed):
    random = np.random.default_rng(seed)
    labels = [["A", "B"], ["ball", "inner", "normal"], ["1", "2"]][seed % 3]
    signals = random.normal(size=(len(labels), 120)).round(4)
    is_interleaved, has_time = random.random(2) < 0.5
    rows = [(row, label, signal[row]) for label, signal in zip(labels, signals, strict=True) for row in range(120)]
    lines = [
        f"{row / 500}," * int(has_time) + f"{label},{x}" for row, label, x in (sorted(rows) if is_interleaved else rows)
    ]
    path = tmp_path / "run.csv"
    path.write_text("\n".join(["time," * int(has_time) + f"{random.choice(['sensor', 'label'])},accel", *lines]))

    with pytest.raises(InputError, match=f"matches {len(labels)} channels"):
        read_recording(path, channel="accel", sample_rate=500)
    streams = open_channels(path, channel="all", sample_rate=500).streams
    np.testing.assert_array_equal([stream.read().samples for stream in streams], signals)
