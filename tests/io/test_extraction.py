"""Layouts that are easily misread. Each gives its signal, or an error that names the cause and the fix."""

import json
import struct
import subprocess
import sys
from datetime import datetime

import h5py
import numpy as np
import pytest
import soundfile
from scipy.io import savemat

import bearing
from bearing import inspect
from bearing.io import PulseTimes, open_channels, read_recording
from bearing.utils.errors import InputError

RATE = 2000
X, Y, Z = np.random.default_rng(0).normal(size=(3, 300)).round(5)
TIMES = np.arange(len(X)) / RATE
START = datetime(2024, 3, 4, 10, 20, 30)


def format_rows(*columns, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def format_lvm(*segments, dimension="Time"):
    text = "LabVIEW Measurement\t\nDate\t2024/03/04\n***End_of_Header***\t\n"
    for clock, offset, samples in segments:
        text += (
            f"\t\nChannels\t1\t\nSamples\t{len(samples)}\t\nDate\t2024/03/04\t\nTime\t{clock}\t\nY_Unit_Label\tg\t\n"
        )
        text += f"X_Dimension\t{dimension}\t\nX0\t{offset:.6E}\t\nDelta_X\t0.000500\t\n***End_of_Header***\t\t\n"
        text += "X_Value\tx\tComment\n" + "".join(f"\t{x}\n" for x in samples)
        text += "***Start_Special***\nID\tPacket\n\t7\n\t8\n***End_Special***\n"
    return text


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.dat"


@pytest.fixture
def read_content(path):
    def read_content(content, **options):
        if isinstance(content, dict):
            savemat(path, content, appendmat=False)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_recording(path, **options)

    return read_content


METADATA_CELLS = ["Record length,300", "Sample interval,5e-4", "Source,CH1"] + [","] * 297
READABLE = {
    "pandas' header": ("fs=2000\n0\n" + format_rows(X), {}),
    "pandas' header over time": ("0,1\n" + format_rows(TIMES, X), {}),
    "pandas' header beside its index": (",0\n" + format_rows(TIMES, X), {}),
    "a count above two columns": ("300\n" + format_rows(TIMES, X), {}),
    "metadata on lines of their own": ("name:\nhousing\ndt:\n0.0005\ndata:\n" + format_rows(X), {}),
    "metadata beside the data": (format_rows(METADATA_CELLS, [""] * 300, X), {}),
    "a step below its name": (
        "X,CH1,Start,Increment,\nSequence,Volt,-0.1,5e-4\n" + format_rows(range(300), X, [""] * 300),
        {},
    ),
    "means with no time": ("time,x\n" + format_rows(TIMES, X) + ",0.01\n", {}),
    "a keyword before the names": (";Rate,1\n;SampleRate,2000\n;Columns,y,x\n" + format_rows(Y, X), {"channel": "x"}),
    "no name above the row numbers": ('fs=2000\n"x","y"\n' + format_rows(range(1, 301), X, Y), {"channel": "x"}),
    "switches below the names": ("Names,y,x\nEnabled,ON,ON\nGain,1,0.1\n" + format_rows(TIMES, Y, X), {"channel": "x"}),
    "a channel called second": ("fs=2000\nFirst,Second\n" + format_rows(Y, X), {"channel": "Second"}),
    "names in every row": (
        format_rows([f"y:{y}" for y in Y], [f"x:{x}" for x in X]),
        {"channel": "x", "sample_rate": RATE},
    ),
    "a serial monitor": (format_rows([f"10:20:{30 + t:.4f} -> {x}" for t, x in zip(TIMES, X, strict=True)]), {}),
    "unpadded fractions": ("time,x\n" + format_rows([f"10:20:30.{5 * row}" for row in range(300)], X), {}),
    "a repeated header": (
        "t,x\n" + format_rows(TIMES[:100], X[:100]) + "t,x\n" + format_rows(TIMES[100:], X[100:]),
        {},
    ),
    "a status that changes": ("t,x,mode\n" + format_rows(TIMES, X, ["run"] * 150 + ["hot"] * 150), {}),
    "a rate in brackets": ("Sampling rate: 2.0 [kHz]\nx\n" + format_rows(X), {}),
    "kilosamples": ("Sample rate: 2 kS\nx\n" + format_rows(X), {}),
    "megasamples": ("Sample rate: 0.002 MS/s\nx\n" + format_rows(X), {}),
    "a rate among spaces": ("Sample rate: 2 kHz\ny x\n" + format_rows(Y, X, separator=" "), {"channel": "x"}),
    "another signal's rate": ("Tacho sample rate: 500\nSample rate: 2000\nx\n" + format_rows(X), {}),
    "fields that only look like rates": (
        "Sr No: 4512\nData rate: 115200\nLoad increment: 5\nt,x\n" + format_rows(TIMES, X),
        {},
    ),
    "a rising drive frequency": ("fs=2000\nx,Drive (Hz)\n" + format_rows(X, 10 + TIMES), {}),
    "a name that is also a unit": ("Operator,Smith\nt,v\n" + format_rows(TIMES, X), {"channel": "v"}),
    "channels numbered from 1": ("fs=2000\n1,2,3\n" + format_rows(X, Y, Z), {"channel": "1"}),
    "a rate for each column": ("Sample rate,500,2000\ny,x\n" + format_rows(Y, X), {"channel": "x"}),
    "typographic minus signs": (
        "t\tsensor\tx\n" + format_rows(TIMES, ["pump"] * 300, X, separator="\t").replace("-", "−"),
        {},
    ),
    "GBK": (("时间(s),加速度\n" + format_rows(TIMES, X)).encode("gbk"), {"encoding": "gbk", "channel": "加速度"}),
    "a wrong time column": ("time (s),x\n" + format_rows(TIMES[::-1], X), {"time_column": "none", "sample_rate": RATE}),
    "a named time column": ("k (ms),x\n" + format_rows(TIMES * 1e3, X), {"time_column": "k"}),
    "an odd separator": (format_rows(TIMES, X, separator="~"), {"separator": "~"}),
    "LVM segments that are consecutive": (format_lvm(("10:20:30", 0, X[:200]), ("10:20:30.1", 0, X[200:])), {}),
    "LVM segments with offsets": (format_lvm(("10:20:30", 0, X[:200]), ("10:20:30", 0.1, X[200:])), {}),
    "a keyword and trailing separators": (
        "fs=2000\nLegend,y,x,z\n" + format_rows(Y, X, Z, [""] * 300),
        {"channel": "x"},
    ),
    "a word among the units": ("Time,x,y\ns,g,gravity\n" + format_rows(TIMES, X, Y), {"channel": "x"}),
    "words for all channel units": ("Time,x,y\nsec,gravity,raw\n" + format_rows(TIMES, X, Y), {"channel": "x"}),
    "a word among units without time": ("fs=2000\nx,y\ngravity,mV\n" + format_rows(X, Y), {"channel": "x"}),
    "a field above unnamed columns": ("Position,DE\n" + format_rows(range(300), TIMES, X), {}),
    "no name above row numbers and time": ('"time","x"\n' + format_rows(range(1, 301), TIMES, X), {"channel": "x"}),
    "values and times in one row": (",".join(map(str, np.c_[X, TIMES].ravel())), {}),
    "times and values in one column": (format_rows(np.c_[TIMES, X, Y].ravel()), {"channel": 1}),
    "a shaft speed called fs": ({"x": X, "fs": 24.9}, {"sample_rate": RATE}),
    "a rate for each signal": ({"x": X, "fs_x": RATE, "y": Y[:99], "fs_y": 500}, {"channel": "x"}),
    "a rate for each row": ({"data": [Y, X], "samplingRate": [500, RATE]}, {"channel": 1}),
    "a step in another struct": ({"s": {"x_values": {"increment": 1 / RATE}, "y_values": {"values": X}}}, {}),
    "time in another struct": ({"X": {"Data": TIMES}, "Y": {"Data": X}}, {}),
}


@pytest.mark.parametrize("case", READABLE)
def test_layout_gives_signal_and_rate(read_content, case):
    content, options = READABLE[case]
    recording = read_content(content, **options)
    np.testing.assert_array_equal(recording.samples, X)
    assert recording.sample_rate == pytest.approx(RATE)


TWO_TABLES = "x\n" + format_rows(X) + "x\n" + format_rows(Y)
AMBIGUOUS = {
    "a count": ("300\n" + format_rows(X), "may be a sample, or a header.*skip_rows=1", {"skip_rows": 1}),
    "a count and a step": ("0.0005\n300\n" + format_rows(X), "row 2 .*skip_rows=2", {"skip_rows": 2}),
    "a step": ("0.005\n" + format_rows([f"{x:.5f}" for x in X]), "skip_rows=1", {"skip_rows": 1}),
    "a rate written as the samples are": (
        format_rows([f"{x:.18e}" for x in [RATE, *X]]),
        "skip_rows=1",
        {"skip_rows": 1},
    ),
    "a gain below the name": ("x\n100.2\n" + format_rows(X), "row 2 .*skip_rows=2", {"skip_rows": 2}),
    "a speed after the samples": (format_rows([*X, 1797.0]), "far larger.*skip_footer=1", {"skip_footer": 1}),
    "a rate that leads a row": (",".join(map(str, [RATE, *X])), "channels are rows.*header=", {"header": 1}),
    "means": (f"x\n{format_rows(X)}{X.mean():.6f}\n{X.std()}\n", "a summary.*skip_footer=2", {"skip_footer": 2}),
    "means at time 0": (f"t,x\n{format_rows(TIMES, X)}0,0.5\n", "summary.*skip_footer=1", {"skip_footer": 1}),
    "a truncated LVM file": (
        format_lvm(("10:20:30", 0, X)).replace("Samples\t300", "Samples\t512"),
        "truncated: 300 of 512.*skip_footer=0",
        {"skip_footer": 0},
    ),
    "a second header": (TWO_TABLES, "row 302 .* another recording.*skip_footer=", {"skip_footer": 301}),
    "a second title": (
        f"{format_rows(Y)}Channel 2\n{format_rows(X)}",
        "another recording.*skip_rows=",
        {"skip_rows": 301},
    ),
    "two classes": ("x,fault\n" + format_rows([*X, *Y], "a" * 300 + "b" * 300), "'a/x', 2 'b/x'", {"channel": "a/x"}),
    "LVM segments apart": (
        format_lvm(("10:20:20", 0, Y), ("10:20:30", 0, X)),
        "9.85 s from.*skip_rows=",
        {"skip_rows": 319},
    ),
}


@pytest.mark.parametrize("case", AMBIGUOUS)
def test_ambiguity_error_names_option_that_reads_file(read_content, case):
    content, cause, options = AMBIGUOUS[case]
    with pytest.raises(InputError, match=cause):
        read_content(content, sample_rate=RATE)
    np.testing.assert_array_equal(read_content(content, sample_rate=RATE, **options).samples, X)


@pytest.mark.parametrize("last", ["1797.0", "2", f"{X.mean():.9f}"])
def test_transposed_row_ending_in_non_sample_is_rejected(read_content, last):
    content = ",".join([*map(str, X), last])
    with pytest.raises(InputError, match=r"channels are rows, whose first or last cells.*skip_footer=0"):
        read_content(content, sample_rate=RATE)
    np.testing.assert_array_equal(read_content(content, sample_rate=RATE, skip_footer=0).samples, [*X, float(last)])


REJECTED = {
    "a shaft speed called fs": ({"x": X, "fs": 24.9}, "shaft speed.*sample_rate="),
    "only another signal's rate": ({"a": {"x": X}, "tacho": {"fs": 500}}, "no sample rate"),
    "a spectrum in LVM": (format_lvm(("10:20:30", 0, X), dimension="Frequency"), "a spectrum"),
    "a spectrum with its sample rate": (
        "fs=2000\nFrequency,Amplitude\n" + format_rows(TIMES * 1e3, abs(X)),
        "a spectrum",
    ),
    "features": ("fs=2000\nmean,std,skewness\n" + format_rows(X, abs(Y), Z), "trend"),
    "negative numbers in brackets": (
        "fs=2000\nx,y\n" + format_rows(*([f"({-x})" if x < 0 else x for x in signal] for signal in (X, Y))),
        "not numbers",
    ),
    "a waveform in a cell": ("id,wave\n1," + ";".join(map(str, X)), "inside one cell"),
    "a stub of a timetable": ({"t": np.uint32([0xDD000000, 2, 1, 1, 1, 1]), "fs": RATE}, "only MATLAB objects"),
}


@pytest.mark.parametrize("case", REJECTED)
def test_error_names_cause(read_content, case):
    content, cause = REJECTED[case]
    with pytest.raises(InputError, match=cause):
        read_content(content)


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("plus", ["+ ", "  "])
@pytest.mark.parametrize("columns", [[], [TIMES]], ids=["alone", "after time"])
def test_detached_sign_belongs_to_its_number(read_content, separator, plus, columns):
    cells = [f"{'- ' if x < 0 else plus}{abs(x):.5f}" for x in X]
    recording = read_content(format_rows(*columns, cells, separator=separator), sample_rate=RATE)
    np.testing.assert_array_equal(recording.samples, X)


@pytest.mark.parametrize("short_length", [100, 260, 400, 680])
@pytest.mark.parametrize("is_short_first", [False, True])
def test_channels_with_own_time_columns_keep_their_lengths(path, short_length, is_short_first):
    signals = np.resize(X, 700), np.resize(Y, short_length)
    long, short = ([f"{row / RATE},{x}" for row, x in enumerate(signal)] for signal in signals)
    pairs = [["t1 (s),x", *long], ["t2 (s),y", *short, *[","] * (700 - short_length)]]
    path.write_text(format_rows(*pairs[:: -1 if is_short_first else 1]))
    for stream, signal in zip(open_channels(path, channel=["x", "y"]).streams, signals, strict=True):
        np.testing.assert_array_equal(stream.read().samples, signal)
        assert stream.sample_rate == RATE


@pytest.mark.parametrize("ending", [[], [[""] * 300]], ids=["plain", "trailing separator"])
def test_misaligned_names_are_not_used(read_content, ending):
    with pytest.raises(InputError, match="do not match the columns"):
        read_content("Pump,x,y\n" + format_rows(X, Y, *ending), channel="x", sample_rate=RATE)


def test_notes_report_every_skipped_row(read_content):
    notes = read_content(
        "Pump 3\nt (s),x\n" + format_rows(TIMES[:99], X[:99]) + "\n# hot\n" + format_rows(TIMES[99:], X[99:]) + "End\n"
    ).notes
    for phrase in ("above the data (1)", "blank rows among the data (1)", "from row 103", "row 305 ('End')"):
        assert any(phrase in note for note in notes)


@pytest.mark.parametrize("options", [{"header": -1}, {"separator": "ab"}, {"encoding": "morse"}, {"skiprows": 1}])
def test_invalid_option_is_rejected(read_content, options):
    with pytest.raises(InputError, match=next(iter(options))):
        read_content(format_rows(TIMES, X), **options)


@pytest.mark.parametrize(
    ("content", "unit", "time"),
    [
        (format_lvm(("10:20:30", 0, X)), "g", START),
        ("Date: 04.03.2024\nTime: 10:20:30\nt,x (m/s²)\n" + format_rows(TIMES, X), "m/s²", START),
        ("Started: 4-Mar-24 10:20:30 AM\nUnit: mm/s\nt,x\n" + format_rows(TIMES, X), "mm/s", START),
        ("Date: 3/4/2024 10:20:30\nt,x (DE)\n" + format_rows(TIMES, X), "", None),
        ("Calibration date: 2024-03-04 10:20:30\nt,x\ns,[g]\n" + format_rows(TIMES, X), "g", None),
        ("t,accel_g\n" + format_rows([f"2024-03-04 10:20:{30 + t:.4f}" for t in TIMES], X), "g", START),
        ("t,x\n" + format_rows(TIMES + 1_709_547_630, X), "", START),
    ],
    ids=["LVM", "settings", "month's name", "ambiguous date", "another date", "clock", "Unix time"],
)
def test_unit_and_start_time_are_extracted(read_content, content, unit, time):
    recording = read_content(content)
    assert (recording.unit, recording.time) == (unit, time)


def test_hdf5_attributes_are_metadata(path):
    with h5py.File(path, "w") as file:
        file.attrs["start_time"] = START.isoformat()
        file.create_group("run").attrs["sampling_rate"] = RATE
        file.create_dataset("run/accel", data=np.column_stack([Y, X])).attrs["unit"] = np.bytes_("g")
    recording = read_recording(path, channel=1)
    np.testing.assert_array_equal(recording.samples, X)
    assert (recording.sample_rate, recording.unit, recording.time) == (RATE, "g", START)


def test_tdms_increment_has_unit_and_spectrum_is_skipped(path):
    nptdms = pytest.importorskip("nptdms")
    in_time = {"wf_increment": 0.5, "wf_xunit_string": "ms", "wf_start_time": np.datetime64(START), "unit_string": "g"}
    channels = {"x": (X, in_time), "s": (abs(Y), {"wf_increment": 0.001, "wf_xname": "Frequency"})}
    with nptdms.TdmsWriter(path) as writer:
        writer.write_segment([nptdms.ChannelObject("Run", name, *channel) for name, channel in channels.items()])
    recording = read_recording(path)
    assert (recording.channel, recording.sample_rate, recording.unit, recording.time) == ("x", RATE, "g", START)


class TestAudio:
    def test_broadcast_wav_gives_start_time(self, path):
        soundfile.write(path, X / 9, RATE, format="WAV")
        wav, chunk = path.read_bytes(), (bytes(320) + b"2024-03-0410:20:30").ljust(602, b"\0")
        body = b"WAVEbext" + struct.pack("<I", len(chunk)) + chunk + wav[12:]
        path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
        assert read_recording(path).time == START

    def test_unfinished_wav_header_is_reported(self, path):
        soundfile.write(path, X / 9, RATE, format="WAV")
        wav = path.read_bytes()
        path.write_bytes(wav[:4] + struct.pack("<I", 36) + wav[8:40] + bytes(4) + wav[44:])
        with pytest.raises(InputError, match="header is unfinished"):
            read_recording(path)

    @pytest.mark.parametrize("max_cached_samples", [0, 10**6])
    def test_channels_are_decoded_in_one_pass(self, path, monkeypatch, max_cached_samples):
        monkeypatch.setattr("bearing.io.readers.audio.MAX_CACHED_SAMPLES", max_cached_samples)
        soundfile.write(path, np.column_stack([X, Y, Z]), RATE, "DOUBLE", format="WAV")
        channels = open_channels(path, channel="all", tachometer=1)
        np.testing.assert_array_equal(np.hstack(list(channels.iterate_blocks())), [X, Z])
        np.testing.assert_array_equal(channels.tachometer.read().samples, Y)


class TestSeveralChannels:
    @pytest.mark.parametrize(
        ("channel", "names"),
        [("all", ["High speed shaft", "y"]), ("[y, 1]", ["y", "High speed shaft"]), (["Tacho"], ["Tacho"])],
    )
    def test_all_selects_only_vibration(self, path, channel, names):
        path.write_text("t,High speed shaft,y,Tacho,Motor speed,T (°C)\n" + format_rows(TIMES, X, Y, Z, Z, Z))
        assert [stream.channel for stream in open_channels(path, channel=channel).streams] == names

    def test_pulse_times_are_tachometer_and_not_channel(self, path):
        savemat(path, {"tach": np.arange(12) / 80, "vibration": X}, appendmat=False)
        channels = open_channels(path, channel="all", tachometer="tach", sample_rate=RATE)
        assert [stream.channel for stream in channels.streams] == ["vibration"]
        assert isinstance(channels.tachometer, PulseTimes)
        np.testing.assert_array_equal(channels.tachometer.seconds, np.arange(12) / 80)


class TestInspect:
    def test_inspect_prints_columns_and_notes(self, path, capsys):
        path.write_text("Pump 3\ntime (ms),x (g)\n" + format_rows(TIMES * 1e3, X))
        assert inspect.main([str(path)]) == 0
        output = capsys.readouterr().out
        assert all(phrase in output for phrase in ("x (g)", "300", "2000", "its time column 'time (ms)'", "'Pump 3'"))

    def test_inspect_lists_columns_of_file_that_needs_option(self, path, capsys):
        path.write_text("x,y\n" + format_rows(X, Y))
        assert inspect.main([str(path), "format=json"]) == 2
        [description] = json.loads(capsys.readouterr().out)
        assert [(column["name"], column["samples"]) for column in description["columns"]] == [("x", 300), ("y", 300)]
        assert "sample_rate=" in description["errors"][0]


def test_audio_and_small_tables_import_no_heavy_library(tmp_path):
    soundfile.write(tmp_path / "run.wav", X / 9, RATE)
    (tmp_path / "run.csv").write_text(format_rows(TIMES, X))
    code = "import sys, bearing.io; [*map(bearing.io.read_recording, sys.argv[1:])]; print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", code, *tmp_path.iterdir()], capture_output=True, text=True, check=True)
    assert {"pyarrow", "pandas", "h5py", "scipy"}.isdisjoint(run.stdout.split())


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (f"x,y\n{X.mean():.5f},{Y.mean():.5f}\n" + format_rows(X, Y), {"skip_rows": 2}),
        (format_rows(X) + f"{len(X)}\n", {"skip_footer": 1}),
    ],
    ids=["means first", "count last"],
)
def test_summary_at_either_end_is_rejected(text, options, tmp_path):
    (path := tmp_path / "run.csv").write_text(text)
    with pytest.raises(InputError, match=".*".join(f"{name}={value}" for name, value in options.items())):
        read_recording(path, channel=0, sample_rate=RATE)
    assert read_recording(path, channel=0, sample_rate=RATE, **options).samples.tolist() == X.tolist()


def test_samples_per_second_is_rate_under_any_name(tmp_path):
    (path := tmp_path / "run.csv").write_text("Rate,25.6 kS/s\nx,y\n" + format_rows(X, Y))
    assert read_recording(path, channel="x").sample_rate == 25_600


def test_leading_zero_outside_range_of_integers_is_rejected(read_content):
    counts = (20 * X).round().astype(int)
    recording = read_content("0\n" + format_rows(counts), sample_rate=RATE)
    assert recording.samples.tolist() == [0, *counts]
    assert "header=1" in recording.notes[0]

    counts += 10 - counts.min()
    with pytest.raises(InputError, match=r"row 1 \('0'\).*skip_rows=1"):
        read_content("0\n" + format_rows(counts), sample_rate=RATE)
    assert read_content("0\n" + format_rows(counts), sample_rate=RATE, skip_rows=1).samples.tolist() == counts.tolist()


def test_diagnose_error_names_file_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in (("rpm", format_rows(TIMES, X)), ("prose", "no numbers")):
        (tmp_path / name).write_text(text)
        with pytest.raises(InputError, match=f"^{name}: (?!{name})"):
            bearing.load().diagnose(name)
