import pickle
from pathlib import Path

import numpy as np
import pytest

from bearing.config.compose import compose
from bearing.datasets.files import expand_paths, list_directory_entries
from bearing.utils.errors import InputError

IGNORED_NAMES = [
    *(".DS_Store", "Thumbs.db", "desktop.ini", "~$run.xlsx", "._run1.csv", "README", "Read me.txt"),
    *(
        "notes.txt",
        "test_notes.txt",
        "rig.JPG",
        "report.pdf",
        "run.tdms_index",
        ".git/config",
        "__MACOSX/a.csv",
    ),
]


def write_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x,y\n1,4\n3,2\n2,5\n")


def test_directory_entries_are_labelled_and_in_natural_order(tmp_path):
    names = ["ball/day 2/a.csv", "ball/day 10/a.csv", "Healthy/run2.csv", "Healthy/run10.csv"]
    write_files(tmp_path, *names, "loose.csv")
    entries = list_directory_entries(tmp_path)
    assert [entry.name for entry in entries] == names
    assert entries[0].columns == {"label": "ball", "file": str(tmp_path / names[0])}


def test_directory_entries_skip_system_and_auxiliary_files(tmp_path):
    recordings = ["2004.02.12.10.42.39", "high_note_1.wav", "info.wav", "run.txt"]
    write_files(tmp_path / "healthy", *recordings, *IGNORED_NAMES)
    assert [Path(entry.name).name for entry in list_directory_entries(tmp_path)] == recordings


def test_directory_with_auxiliary_name_is_included_if_it_has_a_waveform(tmp_path):
    write_files(tmp_path, "Info/a.csv", "inner notes/b.csv", "Outer/c.csv", "outer /d.csv", "notes/README")
    (tmp_path / "notes/monday.txt").write_text("The pump was loud.\n")
    assert [entry.columns["label"] for entry in list_directory_entries(tmp_path)] == [
        "Info",
        "inner notes",
        "Outer",
        "Outer",
    ]


def test_read_error_prefixes_options_but_not_file_names(tmp_path):
    write_files(tmp_path, "healthy/a channel=1.csv")
    with pytest.raises(InputError, match=r"a channel=1\.csv: .* with data\.channel=:"):
        list_directory_entries(tmp_path)[0].read()


@pytest.mark.parametrize(
    "arguments",
    [
        "data.channel=x",
        "data=simulated_machines data.sample_rate=100",
        "data=cwru data.channel=FE",
        "data=cwru data.dataset=jnu",
        "data=cwru data.classes={'a':{'fault':'ball'}} data.label=[load_hp]",
        "data=files data.root=a data.seconds=2",
        "data=files data.root=a data.draw=2",
        "data.manifest=a.csv data.root=b",
        "data=public data.dataset=jnu data.header=1",
    ],
)
def test_compose_rejects_data_setting_without_effect(arguments):
    ineffective_key = arguments.split(" ")[-1].partition("=")[0]
    with pytest.raises(InputError, match=f"{ineffective_key} would have no effect"):
        compose(arguments.split(" "))


def test_directory_entries_follow_symlinks_without_cycles(tmp_path):
    write_files(tmp_path, "store/a.csv", "root/ball/b.csv")
    (tmp_path / "root/healthy").symlink_to(tmp_path / "store")
    (tmp_path / "root/ball/again").symlink_to(tmp_path / "root")
    assert [entry.name for entry in list_directory_entries(tmp_path / "root")] == ["ball/b.csv", "healthy/a.csv"]


def test_entries_pickle_with_their_read_options(tmp_path):
    write_files(tmp_path, "healthy/a.csv")
    [entry] = pickle.loads(pickle.dumps(list_directory_entries(tmp_path, channel="y", sample_rate=100)))
    np.testing.assert_array_equal(entry.read().samples, [4, 2, 5])
    assert entry.read().sample_rate == 100


def test_fingerprint_depends_on_content_and_options_only(tmp_path):
    def compute_fingerprints(**settings):
        return {entry.fingerprint() for entry in list_directory_entries(tmp_path, **settings)}

    write_files(tmp_path, "healthy/a.csv", "ball/b.csv")
    assert len(compute_fingerprints() | compute_fingerprints(channel="x") | compute_fingerprints(sample_rate=5)) == 3
    (tmp_path / "ball/b.csv").write_text("1\n")
    assert len(compute_fingerprints()) == 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "no such directory"), ("a.csv", "this is a file"), (".", "a subdirectory for each class")],
)
def test_root_without_classes_is_rejected(tmp_path, name, cause):
    write_files(tmp_path, "a.csv", "photos/rig.png")
    with pytest.raises(InputError, match=cause):
        list_directory_entries(tmp_path / name)


def test_expand_paths_preserves_argument_order(tmp_path, monkeypatch):
    write_files(tmp_path, "new/10.wav", "new/9.wav", "new/deep/1.csv", "new/Thumbs.db", "z[1].csv", "notes.txt")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    expansions = {
        "z[1].csv": ["z[1].csv"],
        "new": ["new/9.wav", "new/10.wav", "new/deep/1.csv"],
        "new/*.wav": ["new/9.wav", "new/10.wav"],
        "new/**": ["new/9.wav", "new/10.wav", "new/deep/1.csv"],
        "notes.txt": ["notes.txt"],
        "*.flac": ["*.flac"],
        "absent.wav": ["absent.wav"],
        "empty": ["empty"],
    }
    assert expand_paths(expansions) == [Path(name) for names in expansions.values() for name in names]
