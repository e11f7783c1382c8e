"""Binary formats, damaged files and limits."""

import gzip
import pickle
import subprocess
import sys
import zipfile
from dataclasses import replace
from datetime import datetime, timedelta

import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pytest
import soundfile
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow
from pyarrow import parquet
from scipy.io import savemat

from bearing.io import formats, open_channels, read_recording
from bearing.utils.errors import InputError

RATE = 2000
X, Y = np.random.default_rng(0).integers(-(2**14), 2**14, size=(2, 3000)) / 2**15
TIMES = np.arange(len(X)) / RATE


def write_audio(path):
    soundfile.write(path, np.column_stack([X, Y]), RATE)


def write_mat(path):
    savemat(path, {"run": {"x": X, "y": Y, "rate": 25, "sr": RATE, "gains": [1, 2, 1]}}, do_compression=True)


def write_mat_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        run = file.create_group("run")
        run.attrs["MATLAB_class"] = np.bytes_("struct")
        for name, values in {"x": X, "y": Y, "Fs": [float(RATE)]}.items():
            run.create_dataset(name, data=[values]).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_npy(path):
    np.save(path, np.rec.fromarrays([X, Y, TIMES], names="x,y,time"))


def write_npz(path):
    np.savez(path, signals=[X, Y], fs=RATE)


def write_parquet(path):
    timestamps = pa.array((TIMES * 1e9).round().astype(int) + 1_700_000_000 * 10**9, pa.timestamp("ns", "UTC"))
    parquet.write_table(pa.table({"x": X, "y": Y.astype(str), "when": timestamps, "site": ["A"] * len(X)}), path)


def write_sheets(path, **sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(list(row))
    workbook.save(path)


def write_xlsx(path):
    rows = [["Pump 3"], [], ["x", "y", "Time (ms)"], *zip(X, map(str, Y), TIMES * 1e3, strict=True)]
    write_sheets(path, Notes=[["Measured in", 2024]], Data=[[None, *row] for row in rows])


def write_xls(path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Data")
    for row, cells in enumerate([["x", "y", "Time (s)"], *zip(X, Y, TIMES, strict=True)]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell)
    workbook.save(str(path))


def write_ods(path):
    workbook, sheet = OpenDocumentSpreadsheet(), Table(name="Data")
    workbook.spreadsheet.addElement(sheet)
    names = [TableCell(valuetype="string", stringvalue=name) for name in ("x", "y", "Time (s)")]
    numbers = [[TableCell(valuetype="float", value=value) for value in row] for row in zip(X, Y, TIMES, strict=True)]
    for cells in [names, *numbers]:
        sheet.addElement(row := TableRow())
        for cell in cells:
            row.addElement(cell)
    workbook.save(str(path))


def write_tdms(path):
    nptdms = pytest.importorskip("nptdms")
    timing = {"wf_increment": 1 / RATE}
    channels = [nptdms.ChannelObject("Run", name, values, timing) for name, values in {"x": X, "y": Y}.items()]
    with nptdms.TdmsWriter(path) as writer:
        writer.write_segment([*channels, nptdms.ChannelObject("Static", "speed", np.array([3600.0]))])


def write_uff(path, signals=None, declared_count=None):
    pytest.importorskip("pyuff")
    lines = []
    for name, values in (signals or {"x": X, "y": Y}).items():
        lines += ["    -1", "    58", name, *["NONE"] * 4]
        lines += [f"{1:5}{0:10}{0:5}{0:10}" + f" {'NONE':10}{0:10}{0:4}" * 2]
        lines += [f"{4:10}{declared_count or len(values):10}{1:10}{0:13.5E}{1 / RATE:13.5E}{0:13.5E}"]
        lines += [f"{kind:10}{0:5}{0:5}{0:5} {'NONE':20} {'NONE':20}" for kind in (17, 12, 0, 0)]
        lines += ["".join(f"{value:20.12E}" for value in row) for row in values.reshape(-1, 4)] + ["    -1"]
    path.write_text("".join(f"{line:80}\n" for line in lines))


WRITERS = {
    "run.wav": write_audio,
    "run64.wav": lambda path: soundfile.write(path, np.column_stack([X, Y]), RATE, format="RF64"),
    "run.w64": write_audio,
    "run.flac": write_audio,
    "run.mat": write_mat,
    "run73.mat": write_mat_73,
    "run.npy": write_npy,
    "run.npz": write_npz,
    "run.parquet": write_parquet,
    "run.xlsx": write_xlsx,
    "run.xls": write_xls,
    "run.ods": write_ods,
    "run.tdms": write_tdms,
    "run.uff": write_uff,
}


@pytest.fixture(params=WRITERS)
def saved_path(request, tmp_path):
    path = tmp_path / request.param
    WRITERS[request.param](path)
    return path


def test_format_gives_signal_and_rate(saved_path):
    for path in (saved_path, saved_path.with_name("no extension")):
        recording = read_recording(saved_path.rename(path), channel=1)
        np.testing.assert_allclose(recording.samples, Y, atol=1e-12)
        assert recording.sample_rate == RATE


def test_format_requires_channel_if_several(saved_path):
    with pytest.raises(InputError, match=f"{saved_path.name}: it has 2 channels.*channel="):
        read_recording(saved_path)


def test_given_rate_overrides_field_but_not_header(saved_path):
    if saved_path.suffix in (".mat", ".npy", ".npz", ".h5"):
        recording = read_recording(saved_path, channel=1, sample_rate=12_000)
        assert recording.sample_rate == 12_000
        assert "gives 2000 Hz" in recording.notes[-1]
    else:
        with pytest.raises(InputError, match=f"{saved_path.name}: .*conflicts.*sample_rate="):
            read_recording(saved_path, channel=1, sample_rate=12_000)


@pytest.mark.parametrize("fraction", [0.001, 0.4, 0.9])
def test_truncated_file_is_rejected(saved_path, fraction):
    content = saved_path.read_bytes()
    saved_path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(InputError, match=f"{saved_path.name}: .*truncated"):
        read_recording(saved_path, channel=0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (np.random.default_rng(0).bytes(5000), "neither text nor"),
        (bytes(5000), "neither text nor"),
        (gzip.compress(b"1\n2\n"), "Unpack it"),
        (pickle.dumps(X), "pickle"),
        (b"[0.1, 0.3, 0.2]", "JSON"),
    ],
    ids=["empty", "noise", "zeros", "gzip", "pickle", "JSON"],
)
def test_unsupported_content_is_rejected(tmp_path, content, cause):
    (tmp_path / "run.dat").write_bytes(content)
    with pytest.raises(InputError, match=rf"run\.dat: .*{cause}"):
        read_recording(tmp_path / "run.dat", sample_rate=RATE)


@pytest.mark.parametrize(("name", "cause"), [("absent.wav", "no such file"), (".", "directory"), ("n" * 300, "opened")])
def test_path_that_is_not_a_file_is_rejected(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        read_recording(tmp_path / name)


def test_zip_archive_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "runs.zip", "w") as archive:
        archive.writestr("run.csv", "1\n2\n")
    with pytest.raises(InputError, match="Unpack it"):
        read_recording(tmp_path / "runs.zip")


def test_pickled_array_is_not_loaded(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.save(tmp_path / "run.npy", np.array([Payload()]))
    with pytest.raises(InputError, match="pickled objects are never loaded"):
        read_recording(tmp_path / "run.npy", sample_rate=RATE)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("array", [X + 1j, np.zeros((4, 4, 4)), np.array(["a", "b"]), np.empty(0), np.array(3)])
def test_array_that_is_not_a_signal_is_rejected(tmp_path, array):
    np.save(tmp_path / "run.npy", array)
    with pytest.raises(InputError, match="holds no signal"):
        read_recording(tmp_path / "run.npy", sample_rate=RATE)


@pytest.mark.parametrize("array", [np.array([TIMES, X]), np.array([TIMES, X]).T.astype(">f8")])
def test_time_is_longer_axis_of_matrix(tmp_path, array):
    np.save(tmp_path / "run.npy", array)
    recording = read_recording(tmp_path / "run.npy")
    np.testing.assert_array_equal(recording.samples, X)
    assert (recording.sample_rate, recording.channel) == (RATE, "1")


def test_field_named_rate_is_not_a_sample_rate(tmp_path):
    savemat(tmp_path / "run.mat", {"bearing": {"gs": X, "rate": 25}})
    with pytest.raises(InputError, match="Give sample_rate="):
        read_recording(tmp_path / "run.mat")


def test_struct_rate_applies_to_its_own_arrays(tmp_path):
    savemat(tmp_path / "run.mat", {"slow": {"a": X, "fs": 100}, "fast": {"a": Y, "fs": RATE}})
    assert read_recording(tmp_path / "run.mat", channel="fast").sample_rate == RATE


def test_struct_array_elements_are_named_by_name_field(tmp_path):
    channels = np.array([("force", X), ("vibration", Y)], dtype=[("Name", object), ("Data", object)])
    savemat(tmp_path / "run.mat", {"Y": channels})
    recording = read_recording(tmp_path / "run.mat", channel="vibration", sample_rate=RATE)
    np.testing.assert_array_equal(recording.samples, Y)


def test_channel_prefers_variable_with_file_number(tmp_path):
    savemat(tmp_path / "99.mat", {"X098_DE_time": X, "X099_DE_time": Y, "X099_FE_time": X, "X099RPM": 1750})
    recording = read_recording(tmp_path / "99.mat", channel="de", sample_rate=RATE)
    assert recording.channel == "X099_DE_time"
    assert "X099_DE_time" in recording.notes[0]


def test_uff_is_checked_against_declared_count(tmp_path):
    write_uff(path := tmp_path / "run.uff", {"x": np.r_[X[:-2], 0, 0]}, declared_count=len(X) - 2)
    np.testing.assert_allclose(read_recording(path).samples, X[:-2], atol=1e-12)
    write_uff(path, {"x": X}, declared_count=1000)
    with pytest.raises(InputError, match="declares 1,000 samples, but has 3,000"):
        read_recording(path)


def test_hdf5_integers_are_scaled_as_declared(tmp_path):
    with h5py.File(tmp_path / "run.h5", "w") as file:
        file.create_dataset("x", data=np.int16(X * 2**15)).attrs.update(scale_factor=2.0**-15, add_offset=1.0)
    np.testing.assert_array_equal(read_recording(tmp_path / "run.h5", sample_rate=RATE).samples, X + 1)


class TestParquet:
    @pytest.mark.parametrize("list_type", [pa.list_, pa.large_list, pa.list_view, lambda item: pa.list_(item, len(X))])
    def test_list_in_single_row_is_a_channel(self, list_type):
        parquet.write_table(pa.table({"x": pa.array([X], list_type(pa.float64())), "fs": [RATE]}), "run.parquet")
        recording = read_recording("run.parquet")
        np.testing.assert_array_equal(recording.samples, X)
        assert recording.sample_rate == RATE

    def test_lists_in_several_rows_are_rejected(self):
        parquet.write_table(pa.table({"x": [X, Y], "fs": [RATE, RATE]}), "run.parquet")
        with pytest.raises(InputError, match="'x' has a list in each of 2 rows"):
            read_recording("run.parquet")

    @pytest.mark.parametrize("string_type", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
    def test_string_timestamps_give_rate_and_start(self, string_type):
        times = pa.array([f"2024-03-04 10:20:{30 + time:.4f}" for time in TIMES], string_type)
        parquet.write_table(pa.table({"time": times, "accel": [{"x": x} for x in X]}), "run.parquet")
        recording = read_recording("run.parquet")
        assert (recording.channel, recording.sample_rate) == ("accel.x", RATE)
        assert recording.time == datetime(2024, 3, 4, 10, 20, 30)


class TestTdms:
    START = np.datetime64("2024-03-04T10:20:30.000000")

    def write_segments(self, *segments):
        nptdms = pytest.importorskip("nptdms")
        with nptdms.TdmsWriter("run.tdms") as writer:
            for values, properties in segments:
                defaults = {"wf_increment": 1 / RATE, "wf_start_time": self.START}
                writer.write_segment([nptdms.ChannelObject("Run", "x", values, defaults | properties)])

    def create_scale(self, scale_type, slope=2.0):
        properties = {"Scale_Type": scale_type, "Linear_Slope": slope, "Linear_Y_Intercept": 0.0}
        return {f"NI_Scale[0]_{name}": value for name, value in properties.items()}

    @pytest.mark.parametrize("offset_ms", [0, 1500])
    def test_consecutive_segments_are_joined(self, offset_ms):
        self.write_segments((X, {}), (Y, {"wf_start_time": self.START + np.timedelta64(offset_ms, "ms")}))
        recording = read_recording("run.tdms")
        np.testing.assert_array_equal(recording.samples, [*X, *Y])
        assert recording.time == self.START.item()

    @pytest.mark.parametrize(
        ("properties", "rate"),
        [({"wf_increment": 0.001}, 1000), ({"wf_start_time": START + np.timedelta64(60, "s")}, RATE)],
    )
    def test_appended_acquisition_is_a_separate_channel(self, properties, rate):
        self.write_segments((X, {}), (Y, properties))
        with pytest.raises(InputError, match=f"channel=.*segment 1 at 2000 Hz.*segment 2 at {rate} Hz"):
            read_recording("run.tdms", channel="x")
        streams = open_channels("run.tdms", channel="all").streams
        np.testing.assert_array_equal([stream.read().samples for stream in streams], [X, Y])
        assert [stream.sample_rate for stream in streams] == [RATE, rate]

    def test_scale_is_applied_or_rejected(self):
        self.write_segments((X, self.create_scale("Linear")))
        np.testing.assert_array_equal(read_recording("run.tdms").samples, 2 * X)
        self.write_segments((X, self.create_scale("MapRanges") | {"NI_Scaling_Status": "scaled"}))
        np.testing.assert_array_equal(read_recording("run.tdms").samples, X)
        self.write_segments((X, self.create_scale("MapRanges")))
        with pytest.raises(InputError, match="unsupported scale MapRanges"):
            read_recording("run.tdms")
        self.write_segments((X, self.create_scale("Linear")), (Y, self.create_scale("Linear", 5.0)))
        with pytest.raises(InputError, match="different scales"):
            read_recording("run.tdms")


class TestWorkbooks:
    @pytest.mark.parametrize("reference", ["A1048576", "XFD1048576", "XFD601"])
    def test_distant_cell_is_skipped_with_note(self, reference):
        workbook = openpyxl.Workbook()
        for row in [["time (s)", "x"], *zip(TIMES[:600], X[:600], strict=True)]:
            workbook.active.append(row)
        workbook.active[reference] = "checked"
        workbook.save("run.xlsx")
        recording = read_recording("run.xlsx")
        np.testing.assert_array_equal(recording.samples, X[:600])
        assert recording.notes == (f"Skipped the cells far outside the table: {reference}.",)

    def test_sheet_names_prefix_channel_names(self, tmp_path):
        sheets = {"Before": [["x"], *zip(X[:50])], "After": [["x"], *zip(Y[:50])]}
        write_sheets(tmp_path / "run.xlsx", **sheets, Setup=[["Sample rate", RATE]])
        with pytest.raises(InputError, match="0 'Before/x', 1 'After/x'"):
            read_recording(tmp_path / "run.xlsx", channel="x")
        recording = read_recording(tmp_path / "run.xlsx", channel="After/x")
        np.testing.assert_array_equal(recording.samples, Y[:50])
        assert recording.sample_rate == RATE

    def test_transposed_sheet_is_read(self, tmp_path):
        write_sheets(tmp_path / "run.xlsx", Data=[["fs", RATE], ["x", *X[:50]], ["y", *Y[:50]]])
        recording = read_recording(tmp_path / "run.xlsx", channel="y")
        np.testing.assert_array_equal(recording.samples, Y[:50])
        assert recording.sample_rate == RATE

    def test_sheet_with_dates_blank_rows_and_totals_is_read(self, tmp_path):
        rows = [[datetime(2024, 1, 1, 12) + timedelta(milliseconds=2 * i), x] for i, x in enumerate(X[:600])]
        write_sheets(tmp_path / "run.xlsx", Data=[["When", "x"], *rows[:9], [], *rows[9:], [], ["Total", 3]])
        recording = read_recording(tmp_path / "run.xlsx")
        np.testing.assert_array_equal(recording.samples, X[:600])
        assert recording.sample_rate == 500


class TestLimits:
    def test_oversized_file_is_rejected_before_reading(self, tmp_path, monkeypatch):
        monkeypatch.setattr(formats, "TEXT", replace(formats.TEXT, max_bytes=formats.MB))
        (tmp_path / "run.csv").write_bytes(bytes(2 * formats.MB))
        with pytest.raises(InputError, match=r"2 MB is over the limit of 1 MB for text files. Split it"):
            read_recording(tmp_path / "run.csv")

    @pytest.mark.parametrize("name", ["run.npz", "run73.mat", "run.parquet", "run.xlsx"])
    def test_oversized_unpacked_data_is_rejected(self, tmp_path, monkeypatch, name):
        WRITERS[name](tmp_path / name)
        monkeypatch.setattr(formats, "MAX_BINARY_BYTES", 1000)
        monkeypatch.setattr(formats, "MAX_UNPACKED_WORKBOOK_BYTES", 1000)
        with pytest.raises(InputError, match=r"over the limit .* for unpacked data"):
            read_recording(tmp_path / name, channel=1)

    def test_audio_over_sample_limit_can_be_streamed(self, tmp_path, monkeypatch):
        write_audio(tmp_path / "run.wav")
        monkeypatch.setattr(formats, "MAX_SAMPLES", 1000)
        assert open_channels(tmp_path / "run.wav", channel=0).streams[0].length == len(X)
        with pytest.raises(InputError, match="over the limit of 1,000"):
            read_recording(tmp_path / "run.wav", channel=0)


def test_missing_library_error_names_package(tmp_path, monkeypatch):
    (tmp_path / "run.tdms").write_bytes(b"TDSm")
    monkeypatch.setitem(sys.modules, "nptdms", None)
    monkeypatch.delitem(sys.modules, "bearing.io.readers.tdms", raising=False)
    with pytest.raises(InputError, match="pip install nptdms"):
        read_recording(tmp_path / "run.tdms")


def test_format_libraries_are_imported_lazily():
    code = "import sys, bearing.datasets.files; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"torch", "numba", "scipy", "pyarrow", "soundfile", "h5py"}.isdisjoint(modules.split())


@pytest.mark.parametrize("storage", ["external", "virtual", "link"])
def test_matlab_hdf5_does_not_read_external_files(storage, tmp_path):
    X.astype("f8").tofile("other.bin")
    with h5py.File("other.h5", "w") as other:
        other["x"] = X
    with h5py.File("data.mat", "w", userblock_size=512) as file:
        if storage == "external":
            file.create_dataset("x", X.shape, "f8", external=[("other.bin", 0, 8 * X.size)])
        elif storage == "virtual":
            layout = h5py.VirtualLayout(X.shape, "f8")
            layout[:] = h5py.VirtualSource("other.h5", "x", X.shape)
            file.create_virtual_dataset("x", layout)
        else:
            file["x"] = h5py.ExternalLink("other.h5", "x")
    with (tmp_path / "data.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    with pytest.raises(InputError, match="x is stored in another file"):
        read_recording("data.mat", sample_rate=RATE)
