import csv
import json
from pathlib import Path

import pytest
import soundfile

from bearing import reproduce
from bearing.datasets.cwru import list_cwru_entries
from bearing.datasets.simulated import list_demo_entries
from bearing.utils.filesystem import format_csv

NETWORK = ["squeezenet.weights=null", "model.image_size=32", "trainer.max_steps=2", "loader.batch_size=16"]
FEW_WINDOWS = ["window.first_samples=6000"]
NEIGHBOUR = ["data.select.load_hp=[0,1]", "window.test_count=3"]
REDUCED_PROTOCOLS = {
    "colour_recurrence": (
        ["only=drive_end_4 squeezenet", *NETWORK, *FEW_WINDOWS],
        {"accuracy", "recurrence_rate", "planes", "classes"},
    ),
    "colour_tuned": (
        ["only=drive_end_10 squeezenet time", *NETWORK, *FEW_WINDOWS],
        {"accuracy", "recurrence_rate", "planes", "classes"},
    ),
    "colour_variants": (["only=power=2 drive", *NETWORK, *FEW_WINDOWS], {"variants"}),
    "spectrum_images": (["only=[14 groups=[0] shots=3", *NEIGHBOUR], {"accuracy"}),
    "spectrum_scans": (["only=amplitudes groups=[0]", *NEIGHBOUR], {"scans"}),
    "unseen_bearings": (["data.select.load_hp=0", "window.seconds=0.5", "trainer.max_epochs=1"], {"auroc"}),
}


@pytest.fixture(scope="module")
def simulated_cwru(tmp_path_factory):
    """A manifest with CWRU's columns at 0 and 1 hp, whose files are simulated."""
    directory, entries = tmp_path_factory.mktemp("simulated cwru"), []
    rows = [row for row in list_cwru_entries(root=None, downloads=directory) if row.columns["usual"]]
    for index, row in enumerate(row for row in rows if row.columns["load_hp"] < 2):
        runs = list_demo_entries(recordings=1, seconds=3, sample_rate=12_000, seed=index)
        (run,) = [run for run in runs if run.columns["label"] == row.columns["sensor_fault"]]
        soundfile.write(directory / f"{index}.wav", run.read().samples, 12_000, subtype="FLOAT")
        entries.append({**row.columns, "file": f"{index}.wav", "sample_rate": 12_000, "rpm": run.columns["rpm"]})
    (directory / "table.csv").write_text(format_csv(entries))
    return directory / "table.csv"


@pytest.mark.parametrize("protocol", reproduce.PROTOCOL_NAMES)
def test_protocol_writes_its_tables_and_figures(protocol, simulated_cwru):
    arguments, figure_names = REDUCED_PROTOCOLS[protocol]
    assert reproduce.main([protocol, f"data.manifest={simulated_cwru}", "draws=1", *arguments, "output_dir=study"]) == 0
    assert {path.stem for path in Path("study").glob("*.png")} == figure_names
    with Path("study/trials.csv").open() as file:
        assert {row["state"] for row in csv.DictReader(file)} == {"complete"}
    tables = json.loads(Path("study/findings.json").read_text())["tables"]
    assert tables
    assert all(tables.values())


def test_protocol_runs_on_real_recordings(real_recordings):
    arguments = ["only=[14 groups=[0] shots=3 twodpca", "data.select.load_hp=0", "window.test_count=5", "draws=1"]
    assert reproduce.main(["spectrum_images", f"data.root={real_recordings / 'cwru'}", *arguments, "output_dir=s"]) == 0
    assert json.loads(Path("s/trials/0000.json").read_text())["metrics"]["test"]["accuracy"] > 0.9


@pytest.mark.parametrize("setting", ["seed=3", "test.enabled=false"])
def test_setting_that_conflicts_with_the_protocol_is_rejected(setting, run_refused):
    assert setting.split("=")[0] in run_refused(reproduce, "spectrum_images", setting)
