import pickle
import unicodedata

import openpyxl
import pytest

from bearing.datasets.files import list_manifest_entries
from bearing.utils.errors import InputError

CLEAN = """\
file,label,bearing,sample_rate,rpm,load
runs/a.csv,1,007,25600,1797.5,0.5
runs/é.csv,outer race,1.10,,1750,high
"""


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "runs").mkdir()
    for name in ("a.csv", unicodedata.normalize("NFD", "é.csv")):
        (tmp_path / "runs" / name).write_text("x,y\n1,4\n3,2\n2,5\n")
    return tmp_path.resolve()


@pytest.fixture
def read_entries(directory):
    def read_entries(text, encoding="utf-8", **settings):
        (directory / "table.csv").write_bytes(text.encode(encoding))
        return list_manifest_entries(directory / "table.csv", **settings)

    return read_entries


def get_columns(rows):
    return [dict(row.columns) for row in rows]


def test_manifest_parses_numbers_and_preserves_identifiers(read_entries, directory):
    first, second = read_entries(CLEAN)
    assert first.name == "runs/a.csv"
    assert first.columns == {
        "file": str(directory / "runs/a.csv"),
        "recording": "runs/a.csv",
        "label": "1",
        "bearing": "007",
        "sample_rate": 25_600,
        "rpm": 1797.5,
        "load": 0.5,
    }
    assert (second.columns["bearing"], second.columns["load"]) == ("1.10", "high")
    assert "sample_rate" not in second.columns


VARIANTS = {
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".5", ",5"),
    "thousands points": CLEAN.replace(",", ";").replace("1797.5", "1.797,5").replace("1750", "1.750"),
    "thousands commas": CLEAN.replace("25600", '"25,600"').replace("1797.5", '"1,797.5"'),
    "units": CLEAN.replace("25600", "25.6 kHz").replace("1750", "1750 rpm"),
    "units row": CLEAN.replace("load\n", "load\n,,,Hz,rpm,kg\n"),
    "a unit in the header": CLEAN.replace("sample_rate", "Sampling rate (kHz)").replace("25600", "25.6"),
    "a unit below the header": CLEAN.replace("load\n", "load\n,,,kHz,rpm,kg\n").replace("25600", "25.6"),
    "spaces": CLEAN.replace(",", " , "),
    "Windows": "\ufeffsep=,\r\n" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "title": "Pump survey\nFile,survey.xlsx\n\n" + CLEAN,
    "blank rows and comments": CLEAN.replace("0.5\n", "0.5\n\n,,,,,\n# redo\n") + "Total,,,,,2\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "header in words": CLEAN.replace("file,label", "File Name,LABEL").replace("sample_rate", "Sample rate (Hz)"),
    "header in camel case": CLEAN.replace("sample_rate", "sampleRate"),
    "not available": CLEAN.replace(",,", ",n/a,"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_formatting_variant_matches_clean_manifest(read_entries, variant):
    assert get_columns(read_entries(VARIANTS[variant])) == get_columns(read_entries(CLEAN))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_encoding_variant_matches_clean_manifest(read_entries, encoding):
    assert get_columns(read_entries(CLEAN, encoding)) == get_columns(read_entries(CLEAN))


def test_workbook_matches_clean_manifest(read_entries, directory):
    book = openpyxl.Workbook()
    book.active.append(["About this survey"])
    sheet = book.create_sheet("Runs")
    sheet.append([None, "File", "Label", "Bearing", "Sample Rate", "RPM", "Load"])
    sheet.append([None, "runs/a.csv", 1, "007", "25600", 1797.5, 0.5])
    sheet.append([None, "runs/é.csv", "outer race", "1.10", None, 1750, "high"])
    book.save(directory / "table.xlsx")
    assert get_columns(list_manifest_entries(directory / "table.xlsx")) == get_columns(read_entries(CLEAN))


def test_row_options_override_general_options(read_entries):
    rows = read_entries("file,channel,sample_rate\nruns/a.csv,0,500\nruns/a.csv,,\n", channel="y", sample_rate=100)
    recordings = [row.read() for row in pickle.loads(pickle.dumps(rows))]
    assert [(recording.channel, recording.sample_rate) for recording in recordings] == [("x", 500), ("y", 100)]
    assert [row.name for row in rows] == ["runs/a.csv [0]", "runs/a.csv"]
    assert rows[0].fingerprint() != rows[1].fingerprint()


def test_row_specifies_table_layout(read_entries, directory):
    (directory / "runs/b.txt").write_bytes("7\n甲~乙\n1~4\n3~2\n2~5\n".encode("gbk"))
    [row] = read_entries("file,channel,skip_rows,header,separator,encoding\nruns/b.txt,乙,1,1,~,gbk\n", sample_rate=100)
    assert row.read().samples.tolist() == [4, 2, 5]


def test_identifier_drops_decimal_added_by_pandas(read_entries):
    [row] = read_entries("file,channel,bearing\nruns/a.csv,1.0,6310.0\n", sample_rate=100)
    assert (row.read().channel, row.columns["bearing"]) == ("y", "6310")


def test_other_columns_pass_through(read_entries):
    [row] = read_entries("file,time,machine,rpm,unit\nruns/a.csv,20240305,007,1200 – 1500 rpm,mV\n")
    assert [row.columns[name] for name in ("time", "machine", "rpm", "unit")] == ["20240305", "007", "1200-1500", "mV"]


@pytest.mark.parametrize(
    ("header", "cells"),
    [("Timestamp", "2025-04-12 06:00"), ("Date,Time", "2025-04-12,06:00"), ("date,time", "x,2025-04-12 06:00")],
)
def test_time_column_accepts_aliases(read_entries, header, cells):
    assert read_entries(f"file,{header}\nruns/a.csv,{cells}\n")[0].columns["time"] == "2025-04-12 06:00"


@pytest.mark.parametrize("label", ["润滑故障", "外圈故障"])
def test_misdecoded_labels_are_rejected(read_entries, label):
    text = f"file,label\nruns/a.csv,{label}\n"
    assert read_entries(text)[0].columns["label"] == label
    with pytest.raises(InputError, match=r"garbled.*data\.encoding="):
        read_entries(text, "gbk")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("name,label\na,b\n", "no `file` column, only 'name', 'label'"),
        ("file,label\n", "lists no recordings"),
        ("file,label,Label\nruns/a.csv,a,b\n", "more than one `label` column"),
        ("file,label\nruns/a.csv,a\nruns/z.csv,b\n", "row 3: there is no file 'runs/z.csv'"),
        ("file,label\n,a\n", "row 2: it names no file"),
        ("file,label\nruns/a.csv,worn, badly\n", "row 2: it has more cells than the header"),
        ("file,sample_rate\nruns/a.csv,fast\n", "row 2: sample_rate is 'fast'"),
        ("file,sample_rate\nruns/a.csv,0\n", "row 2: sample_rate is '0'"),
        ("file\tload\nruns/a.csv\t1,250\n", r"Write 1250 or 1\.2500"),
        ("file,rpm\nruns/a.csv,1.750\n", "ambiguous"),
    ],
)
def test_invalid_manifest_is_rejected(read_entries, text, cause):
    with pytest.raises(InputError, match=rf"table\.csv: .*{cause}"):
        read_entries(text)


def test_missing_manifest_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        list_manifest_entries(tmp_path / "absent.csv")
