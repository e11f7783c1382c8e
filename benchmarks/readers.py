"""Each reader on a large file, beside the bare library call that gets the same channel from it.

The bare call is given the layout and validates nothing, so the ratio is the cost of detection and validation.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import soundfile
from pyarrow import csv, parquet
from pymatreader import read_mat
from python_calamine import CalamineWorkbook
from scipy.io import loadmat, savemat

from bearing.io import read_recording
from benchmarks.commands import python
from benchmarks.timing import Result, compare, print_table

SAMPLE_RATE_HZ = 25_600
MIN_SPEED_RATIO = 0.25
"""The minimum ratio of the bare call's time to the reader's."""

MAX_MEMORY_RATIO = 2
"""The maximum ratio of a process's peak memory to the size of the CSV file that it reads."""

Signals = dict[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    name: str
    suffix: str
    bytes_per_row: float
    write: Callable[[Path, Signals], object]
    peer: str
    bare_read: Callable[[Path], Any]
    channel: str | int = "y"
    size_fraction: float = 1.0
    """Below 1 if the format cannot hold the full number of rows."""


def add_time_column(signals: Signals) -> pa.Table:
    return pa.table({"time (s)": (np.arange(len(signals["y"])) / SAMPLE_RATE_HZ).round(7), **signals})


def write_csv(path: Path, signals: Signals) -> None:
    csv.write_csv(add_time_column(signals), path)


def write_european_csv(path: Path, signals: Signals) -> None:
    write_csv(path, signals)
    path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))


def write_spaced_text(path: Path, signals: Signals) -> None:
    csv.write_csv(pa.table(signals), path, csv.WriteOptions(include_header=False, delimiter=" "))


def write_lvm(path: Path, signals: Signals) -> None:
    with path.open("wb") as file:
        file.write(b"LabVIEW Measurement\t\nDelta_X\t3.90625E-5\n***End_of_Header***\t\nX_Value\tx\ty\n")
        csv.write_csv(add_time_column(signals), file, csv.WriteOptions(include_header=False, delimiter="\t"))


def write_audio(path: Path, signals: Signals) -> None:
    soundfile.write(path, np.column_stack(list(signals.values())), SAMPLE_RATE_HZ, "PCM_24")


def write_mat_73(path: Path, signals: Signals) -> None:
    import h5py

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in signals.items():
            file.create_dataset(name, data=values[None]).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_npy(path: Path, signals: Signals) -> None:
    np.save(path, signals["y"])


def write_xlsx(path: Path, signals: Signals) -> None:
    import openpyxl

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for row in [list(signals), *np.column_stack(list(signals.values())).tolist()]:
        sheet.append(row)
    workbook.save(path)


def write_tdms(path: Path, signals: Signals) -> None:
    from nptdms import ChannelObject, TdmsWriter

    with TdmsWriter(path) as writer:
        writer.write_segment([ChannelObject("Run", name, values) for name, values in signals.items()])


def write_uff(path: Path, signals: Signals) -> None:
    samples = signals["y"]
    header = ["    -1", "    58", "y", *["NONE"] * 4]
    header += [f"{1:5}{0:10}{0:5}{0:10}" + f" {'NONE':10}{0:10}{0:4}" * 2]
    header += [f"{2:10}{len(samples):10}{1:10}{0:13.5E}{1 / SAMPLE_RATE_HZ:13.5E}{0:13.5E}"]
    header += [f"{kind:10}{0:5}{0:5}{0:5} {'NONE':20} {'NONE':20}" for kind in (17, 12, 0, 0)]
    lines = "\n".join(line.ljust(80) for line in header)
    np.savetxt(path, samples.reshape(-1, 6), "%13.5E", "", header=lines, footer="    -1", comments="")


def read_csv(path: Path, delimiter: str = ",", decimal_point: str = ".", skip_rows: int = 0) -> np.ndarray:
    options = csv.ReadOptions(skip_rows=skip_rows), csv.ParseOptions(delimiter=delimiter)
    return csv.read_csv(path, *options, csv.ConvertOptions(decimal_point=decimal_point))["y"].to_numpy()


def read_audio(path: Path) -> np.ndarray:
    return soundfile.read(path, dtype="float32")[0][:, 1]


def read_xlsx(path: Path) -> np.ndarray:
    sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
    return np.array([row[1] for row in sheet.to_python()[1:]])


def read_tdms(path: Path) -> np.ndarray:
    from nptdms import TdmsFile

    return TdmsFile.read(path)["Run"]["y"][:]


def read_uff(path: Path) -> np.ndarray:
    import pyuff

    return pyuff.UFF(str(path)).read_sets(0)["data"]


ARROW = "pyarrow.csv.read_csv"
CASES = [
    Case("CSV", ".csv", 28, write_csv, ARROW, read_csv),
    Case(
        "CSV with decimal commas", ".csv", 28, write_european_csv,
        ARROW, partial(read_csv, delimiter=";", decimal_point=","),
    ),
    Case(
        "text with spaces", ".txt", 17, write_spaced_text,
        "numpy.loadtxt", partial(np.loadtxt, usecols=1), channel=1,
    ),
    Case("LVM", ".lvm", 28, write_lvm, ARROW, partial(read_csv, delimiter="\t", skip_rows=3)),
    Case("WAV", ".wav", 6, write_audio, "soundfile.read", read_audio, channel=1),
    Case("FLAC", ".flac", 5.5, write_audio, "soundfile.read", read_audio, channel=1),
    Case("MAT v5", ".mat", 16, savemat, "scipy.io.loadmat", lambda path: loadmat(path)["y"][0]),
    Case("MAT v7.3", ".mat", 16, write_mat_73, "pymatreader.read_mat", lambda path: read_mat(path)["y"]),
    Case("NumPy", ".npy", 8, write_npy, "numpy.load", np.load, channel=0),
    Case(
        "Parquet", ".parquet", 23, lambda path, signals: parquet.write_table(add_time_column(signals), path),
        "pyarrow.parquet.read_table", lambda path: parquet.read_table(path)["y"].to_numpy(),
    ),
    Case("TDMS", ".tdms", 16, write_tdms, "nptdms.TdmsFile.read", read_tdms),
    Case("UFF58", ".uff", 13.2, write_uff, "pyuff.UFF.read_sets", read_uff),
    Case("xlsx", ".xlsx", 21, write_xlsx, "python-calamine", read_xlsx, size_fraction=0.21),
]  # fmt: skip


def measure_case(case: Case, megabytes: float, directory: Path) -> Result:
    # A whole number of UFF's lines, which hold six samples each.
    row_count = int(megabytes * case.size_fraction * 1e6 / case.bytes_per_row) // 6 * 6
    x, y = np.random.default_rng(0).normal(0, 0.1, (2, row_count)).round(6)
    path = directory / f"recording{case.suffix}"
    case.write(path, {"x": x, "y": y})
    size = f"{path.stat().st_size / 1e6:.0f} MB" + (" (a full sheet)" if case.size_fraction < 1 else "")
    return compare(
        f"read {case.name}",
        size,
        case.peer,
        ours=lambda: read_recording(path, channel=case.channel, sample_rate=SAMPLE_RATE_HZ).samples,
        theirs=lambda: case.bare_read(path),
        target=MIN_SPEED_RATIO,
    )


def run(megabytes: float = 100) -> Iterator[Result]:
    for case in CASES:
        with TemporaryDirectory() as directory:
            yield measure_case(case, megabytes, Path(directory))


def memory(megabytes: float = 480) -> Iterator[tuple[str, str]]:
    """Measure the time and peak memory of a process that reads one channel of a large CSV file."""
    random = np.random.default_rng(0)
    table_factories = {
        "times and decimals": lambda: add_time_column(
            {name: random.normal(0, 0.1, int(megabytes * 1e6 / 31)).round(6) for name in "xy"}
        ),
        "short integers": lambda: pa.table(
            {name: random.integers(-500, 500, int(megabytes * 1e6 / 13)) for name in "xyz"}
        ),
    }
    for content, create_table in table_factories.items():
        with TemporaryDirectory() as directory:
            csv.write_csv(create_table(), path := Path(directory, "recording.csv"))
            cost = python(
                "-c",
                f"import bearing; bearing.read_recording({str(path)!r}, channel='y', sample_rate={SAMPLE_RATE_HZ})",
            )
            size = path.stat().st_size / 2**20
        ratio = cost.megabytes / size
        verdict = (
            f"{ratio:.1f}× the file; the target is {MAX_MEMORY_RATIO}×{'' if ratio < MAX_MEMORY_RATIO else ', missed'}"
        )
        yield f"read a CSV file of {content}, {size:.0f} MB", f"{cost} ({verdict})"


if __name__ == "__main__":
    print_table(run())
    print("\n| step | time | peak memory |\n| --- | ---: | ---: |")
    for step, cost in memory():
        print(f"| {step} | {cost} |", flush=True)
