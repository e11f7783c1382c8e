"""No file is replaced or deleted without proof that the package wrote it."""

import base64
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from bearing import InputError, cache, crossvalidate, sweep
from bearing.data.cache import ArrayCache
from bearing.datasets import cwru
from bearing.experiments.identity import Identity
from bearing.experiments.study import Study
from bearing.reporting.page import write_page
from bearing.utils.ownership import ChecksumManifest, require_page_path

FIXTURES = Path(__file__).parents[1] / "fixtures"
UNMARKED_PAGE = (FIXTURES / "released_page.html").read_text()
TINY = ["data.recordings=1", "image=spectrum", "image.shape=[16,32]", "model=twodpca", "output_dir=study"]


def write_user_files(*names):
    """Write user files, and return a function that checks that they are unchanged."""
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(json.dumps({"user": name}))
    return lambda: all(Path(name).read_text() == json.dumps({"user": name}) for name in names)


def run_sweep(count):
    Path("grid.yaml").write_text("method: grid\nparameters: {model.components: {values: [1, 2, 4]}}")
    return sweep.main(["grid.yaml", f"count={count}", *TINY])


def write_study_page(path, title="Sweep"):
    write_page(Path(path), "study.html", title=title, headlines=[], notes=[], figures={}, tables={}, commands={})


def test_page_replaces_only_a_page_of_the_same_kind():
    write_study_page("new/page.html")
    write_study_page("new/page.html", title="Bearing diagnosis")
    assert "Bearing diagnosis" in Path("new/page.html").read_text()
    with pytest.raises(InputError, match="not a diagnosis page"):
        require_page_path(Path("new/page.html"), "diagnosis")


@pytest.mark.parametrize("text", ["", "<title>Sweep</title>", "Notes\n" + UNMARKED_PAGE, UNMARKED_PAGE])
def test_unmarked_page_is_not_replaced(text):
    Path("page.html").write_text(text)
    with pytest.raises(InputError, match="not replaced"):
        write_study_page("page.html")
    assert Path("page.html").read_text() == text


def test_page_path_rejects_a_directory_or_a_path_through_a_file():
    write_user_files("directory.html/file")
    for path in ("directory.html", "directory.html/file/page.html"):
        with pytest.raises(InputError):
            require_page_path(Path(path), "study")


@pytest.mark.parametrize("other", ["trials/0000.ckpt", "trials/user.ckpt", "study.json", "best.ckpt"])
def test_directory_that_resembles_a_study_is_rejected(other, run_refused):
    Path("study/trials").mkdir(parents=True)
    are_unchanged = write_user_files(f"study/{other}")
    before = set(Path("study").rglob("*"))
    assert run_sweep(1) == 2
    assert "is not a study" in run_refused(crossvalidate, "seeds=2", *TINY)
    assert are_unchanged()
    assert set(Path("study").rglob("*")) == before


def test_user_files_in_a_study_survive_a_new_winner(capsys):
    assert run_sweep(1) == 0
    are_unchanged = write_user_files(
        *(f"study/trials/{name}" for name in ("user.ckpt", "2024.ckpt", "notes.json", "2024.json"))
    )
    shutil.copy("study/trials/0000.ckpt", "study/trials/0000 copy.ckpt")
    is_edit_preserved = write_user_files("study/trials.csv")
    assert run_sweep(3) == 0
    assert are_unchanged()
    assert is_edit_preserved()
    assert capsys.readouterr().err.count("not up to date") == 1
    winner = json.loads(Path("study/metrics.json").read_text())["trial"]
    assert winner > 0
    names = {path.stem for path in Path("study/trials").glob("*.ckpt")}
    assert names == {"user", "2024", "0000 copy", f"{winner:04}"}


@pytest.mark.parametrize("name", ["best.ckpt", "metrics.json", "report.html", "trials/0001.ckpt", "trials/0001.json"])
def test_user_file_at_a_result_path_stops_the_study_until_moved(name, capsys):
    assert run_sweep(1) == 0
    are_unchanged = write_user_files(f"study/{name}")
    assert run_sweep(2) == 2
    assert "Move it away" in capsys.readouterr().err
    assert are_unchanged()
    Path("study", name).rename("user")
    assert run_sweep(2) == 0


def test_locked_trial_table_does_not_stop_a_sweep(monkeypatch, capsys):
    replace = Path.replace

    def replace_as_on_windows(source, target):
        if target.name == "trials.csv":
            raise PermissionError(13, "Access is denied", str(source))
        return replace(source, target)

    assert run_sweep(1) == 0
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_as_on_windows)
        assert run_sweep(3) == 0
    assert capsys.readouterr().err.count("open in another program") == 1
    assert run_sweep(3) == 0
    assert len(Path("study/trials.csv").read_text().splitlines()) == 4


def test_study_without_a_checksum_manifest_resumes():
    assert run_sweep(1) == 0
    for path in (ChecksumManifest(Path("study")).path, Path("study/predictions.csv")):
        path.unlink()
    assert run_sweep(3) == 0
    assert len(list(Path("study/trials").glob("*.ckpt"))) == 1
    assert len(Path("study/trials.csv").read_text().splitlines()) == 4


def test_study_adopts_only_files_with_a_known_signature():
    shutil.copytree(FIXTURES / "format_1/study", "study")
    write_user_files("study/trials/0000.ckpt", "study/trials.csv", "study/photo.png", "study/search.png")
    shutil.copy("study/trials/0001.ckpt", "study/best.ckpt")
    embedded = base64.b64encode(Path("study/search.png").read_bytes()).decode()
    Path("study/report.html").write_text(
        UNMARKED_PAGE.replace("Bearing diagnosis", "Sweep: grid") + f"{embedded}<h2>Repeat the sweep</h2>"
    )
    study = Study("old", Identity(json.loads(Path("study/study.json").read_text())["identity"]), "study")
    owned = {path.name for path in study.directory.rglob("*") if study.manifest.is_owned(path)}
    assert owned == {"0001.ckpt", "report.html", "search.png"}


def test_cache_clear_deletes_only_cache_files(monkeypatch):
    original, digits = b"an original", "0123456789abcdef" * 2
    entries = [{"number": number, "sha256": hashlib.sha256(original).hexdigest()} for number in (97, 98)]
    monkeypatch.setattr(cwru, "read_catalogue", lambda: entries)
    entry = ArrayCache(Path("cache")).get_array("key", lambda: [np.arange(3)]).path
    ArrayCache(Path("cache")).get_json("key", lambda: 1)
    arrays = [f"run_{digits}.npy", f"{digits}.npy", f"{digits}-01234567.npy", f"{entry.name}.bak"]
    user_files = [
        *(f"cache/arrays/{name}" for name in arrays),
        *(f"cache/downloads/{name}" for name in ("2024_pump.mat", "98.mat", "97.mat.bak")),
    ]
    are_unchanged = write_user_files(*user_files)
    Path("cache/downloads/97.mat").write_bytes(original)

    assert cache.main(["clear", "cache_dir=cache"]) == 0
    assert Path("cache/downloads/97.mat").exists()
    assert cache.main(["clear", "all", "cache_dir=cache"]) == 0
    assert {path.as_posix() for path in Path("cache").glob("*/*")} == set(user_files)
    assert are_unchanged()
