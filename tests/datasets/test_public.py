"""The adapter against the real library, on sets that it builds from local files."""

import csv
import hashlib
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import bearing
from bearing.datasets.manifest import read_manifest
from bearing.datasets.public import create_runs_manifest, list_public_entries
from bearing.utils.errors import InputError

library = pytest.importorskip("bearing_datasets")

DEFINITION = """\
name: {name}
title: A simulated rig
license: CC0
citation: Simulated for a test.
sources: [{{type: local, path: '{raw}'}}]
"""
BUILDER = """\
import numpy as np

SENSOR = dict(sensor_location="test_bearing", quantity="acceleration", unit="g", sensitivity="none")
VOLTS = SENSOR | dict(unit="V", sensitivity="100 mV/g")
CHANNELS = dict(x=SENSOR, base=VOLTS, current=SENSOR | dict(quantity="current", unit="A"))


def recordings(raw):
    for index, samples in enumerate(np.load(raw / "signals.npy")):
        fault = ["normal", "rolling_element"][index % 2]
        signals = dict(x=samples, current=samples[::-1]) | (dict(base=-samples) if index % 2 else dict())
        yield dict(
            recording_id=f"r{{index}}", native_label=fault, fault_type=fault, fs=8000.0, signals=signals,
            fault_location=["none", "test_bearing"][index % 2], bearing_id=f"b{{index}}",
            speed_rpm=1500.0, bpfi=5.4152, bpfo=3.5848, bsf=2.3567, {extra}
        )
"""
SIGNALS = np.random.default_rng(0).normal(size=(6, 8000))


@pytest.fixture(scope="module")
def locations(tmp_path_factory):
    directory = tmp_path_factory.mktemp("public")
    (directory / "raw").mkdir()
    np.save(directory / "raw/signals.npy", SIGNALS)
    for name, extra in {"rig": "", "wear": 'run_id="run 1", time_s=60.0 * index'}.items():
        (directory / name).mkdir()
        (directory / name / "dataset.yaml").write_text(DEFINITION.format(name=name, raw=directory / "raw"))
        (directory / name / "builder.py").write_text(BUILDER.format(extra=extra))
        library.build(directory / name, root=directory / "built")
    return {"root": str(directory / "built"), "cache": directory / "cache"}


def test_entries_have_labels_speeds_orders_and_credit(locations, capsys):
    rows = list_public_entries("rig", **locations)
    assert [row.name for row in rows] == [f"r{index}/x" for index in range(6)]
    assert {"label": "ball", "recording": "r1", "rpm": 1500, "orders_outer": 3.5848}.items() <= rows[1].columns.items()
    np.testing.assert_array_equal(rows[1].read().samples, SIGNALS[1])
    assert len({row.fingerprint() for row in rows}) == 6
    assert all(phrase in rows[0].credit for phrase in ("Licence: CC0", "Cite: Simulated for a test."))
    assert "some classes have: base" in capsys.readouterr().err


def test_volts_are_converted_with_documented_sensitivity(locations):
    recording = list_public_entries("rig", channel="base", **locations)[0].read()
    assert recording.unit == "g"
    np.testing.assert_allclose(recording.samples, -10 * SIGNALS[1])
    entry = next(
        row for row in read_manifest(create_runs_manifest("wear", **locations)) if row.columns["channel"] == "base"
    )
    assert entry.columns["unit"] == "g"
    np.testing.assert_allclose(np.load(entry.columns["file"])["base"], -10 * SIGNALS[1])


def test_default_split_groups_by_bearing(locations):
    settings = f"data.root={locations['root']}", f"cache_dir={locations['cache']}"
    data, _ = bearing.build("data=public", "data.dataset=rig", *settings)
    assert (data.classes, data.task.split.column) == (["ball", "normal"], "bearing_id")


def test_runs_to_failure_are_exported_as_manifest(locations):
    with pytest.raises(InputError, match="bearing monitor dataset=wear"):
        list_public_entries("wear", **locations)
    last = [
        entry.columns
        for entry in read_manifest(create_runs_manifest("wear", **locations))
        if entry.columns["channel"] == "x"
    ][-1]
    assert (last["machine"], float(last["time"]), last["unit"], last["rpm"]) == ("run 1", 300, "g", 1500)
    recording = bearing.read_recording(last["file"], channel="x", sample_rate=last["sample_rate"])
    np.testing.assert_array_equal(recording.samples, SIGNALS[-1])


@pytest.mark.parametrize(
    ("name", "cause"), [("cwro", "Did you mean 'cwru'"), ("../rig", "no public data set"), ("saarland", "39 GB")]
)
def test_unknown_or_oversized_set_is_not_downloaded(locations, monkeypatch, name, cause):
    monkeypatch.setattr(library, "build", lambda *_, **__: pytest.fail("A download started."))
    with pytest.raises(InputError, match=cause):
        list_public_entries(name, **locations)


def test_missing_library_error_names_package(locations, monkeypatch):
    monkeypatch.setitem(sys.modules, "bearing_datasets", None)
    with pytest.raises(InputError, match="pip install bearing-datasets"):
        list_public_entries("rig", **locations)


@pytest.mark.skipif(not os.environ.get("BEARING_RECORDINGS"), reason="BEARING_RECORDINGS names no directory")
def test_library_cwru_matches_original_files(tmp_path):
    originals, names = Path(os.environ["BEARING_RECORDINGS"], "cwru"), ["97.mat", "105.mat", "118.mat"]
    definition = shutil.copytree(Path(library.__file__).parent / "datasets/cwru", tmp_path / "definition")
    rows = list(csv.reader((definition / "files.csv").read_text().splitlines()))
    (definition / "files.csv").write_text("\n".join(",".join(row) for row in rows if row[0] in ("file", *names)))
    (tmp_path / "_raw/sha256").mkdir(parents=True)
    for content in ((originals / name).read_bytes() for name in names):
        (tmp_path / "_raw/sha256" / hashlib.sha256(content).hexdigest()).write_bytes(content)
    library.build(definition, root=tmp_path, files=names, as_name="few")

    rows = list_public_entries("few", root=str(tmp_path), cache=tmp_path, channel="DE")
    assert [(row.columns["label"], row.read().sample_rate) for row in rows] == [
        ("normal", 48_000),
        ("inner", 12_000),
        ("ball", 12_000),
    ]
    original = bearing.read_recording(originals / "105.mat", channel="DE", sample_rate=12_000)
    np.testing.assert_array_equal(rows[1].read().samples, original.samples)
