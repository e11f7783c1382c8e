"""Networks and transforms from other people's modules."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import bearing
from bearing import crossvalidate, diagnose, evaluate, sweep, train
from bearing.config.compose import compose

THEIRS = ["image=theirs.spectrogram.Spectrogram", "model=theirs.network.SmallNetwork", "model.learning_rate=0.02"]
BRIEF = ["trainer.max_epochs=2", "loader.epoch_size=512", "window.length=1024"]


def unload_modules():
    for name in [name for name in sys.modules if name.partition(".")[0] in ("theirs", "helper")]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def _plugin_package_in_working_directory(repository, monkeypatch, _empty_working_directory):
    shutil.copytree(repository / "examples", "theirs", ignore=shutil.ignore_patterns("__pycache__"))
    Path("theirs/__init__.py").write_text("open('imported', 'w').close()")
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    unload_modules()


def test_examples_train_and_a_checkpoint_imports_them_only_when_allowed(
    user_recordings, new_recordings, run_training, run_refused, capsys
):
    settings = "image.segment=32", "model.width=8"
    directory, metrics = run_training("data=files", f"data.root={user_recordings}", *THEIRS, *BRIEF, *settings)
    assert metrics["test"]["accuracy"] > 0.9
    assert metrics["image"]["segment"] == 32
    unload_modules()
    Path("imported").unlink()
    (directory / "metrics.json").unlink()

    checkpoint, file = f"checkpoint={directory / 'best.ckpt'}", str(next(new_recordings.glob("outer/*")))
    for command, *arguments in [
        (diagnose, file, checkpoint),
        (diagnose, file, checkpoint, "allow=their"),
        (evaluate, checkpoint),
        (train, f"resume={directory}"),
        (train, f"experiment={directory / 'config.yaml'}"),
    ]:
        assert "theirs." in run_refused(command, *arguments)
    with pytest.raises(bearing.InputError, match="allow=theirs"):
        bearing.NetworkModule.load_from_checkpoint(directory / "best.ckpt")
    assert not Path("imported").exists()

    assert diagnose.main([file, checkpoint, "allow=theirs", "format=json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["label"] == "outer"
    assert evaluate.main([checkpoint, "allow=theirs", "output_dir=scored"]) == 0
    assert json.loads(Path("scored/metrics.json").read_text())["test"] == metrics["test"]
    assert (
        bearing.NetworkModule.load_from_checkpoint(directory, allow="theirs").classifier.network.head.in_features == 96
    )
    assert compose([f"experiment={directory / 'config.yaml'}", "allow=theirs"]).model.options == {"width": 8}
    assert train.main([f"resume={directory}", "allow=theirs"]) == 0


def test_resume_command_allows_the_runs_plugins(monkeypatch, capsys):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(bearing.NetworkModule, "training_step", raise_interrupt)
        assert train.main([*THEIRS, "data.recordings=1", "data.seconds=1", "trainer.max_steps=2"]) == 130
    assert train.main(shlex.split(capsys.readouterr().err.partition("bearing train ")[2])) == 0


def test_plugins_work_in_sweep_and_crossvalidate():
    small = [*THEIRS, "data.recordings=1", "data.seconds=1", "trainer.max_steps=2"]
    Path("grid.yaml").write_text(yaml.safe_dump({"method": "grid", "parameters": {"model.width": {"values": [2, 3]}}}))
    assert sweep.main(["grid.yaml", *small, "output_dir=sweep"]) == 0
    assert "test" in json.loads(Path("sweep/metrics.json").read_text())
    assert crossvalidate.main([*small, "seeds=2", "output_dir=folds"]) == 0


def test_console_script_and_workers_import_from_working_directory():
    script = Path(sys.executable).with_name("bearing")
    overrides = [*THEIRS, "data.recordings=1", "data.seconds=1", "trainer.max_steps=2", "loader.workers=1"]
    finished = subprocess.run([script, "train", *overrides], capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr


TRANSFORM = """
import numpy as np
import bearing, helper

class Transform(bearing.ImageMaker):
    def __call__(self, windows, **context):
        images = np.zeros((len(windows), 1, 2, 2), np.uint8)
        images[2:] = {offset} + helper.LEVEL
        return images
"""


def test_editing_plugin_source_invalidates_cached_images():
    for offset, imported in [(1, 10), (2, 10), (2, 20)]:
        unload_modules()
        Path("theirs/transform.py").write_text(TRANSFORM.format(offset=offset))
        Path("helper.py").write_text(f"LEVEL = {imported}")
        data, _ = bearing.build(
            "image=theirs.transform.Transform", "model=twodpca", "data.recordings=1", "data.seconds=1"
        )
        assert data.dataset("train")[5][0].max() == offset + imported


def test_fitted_transform_state_must_be_serializable():
    class Forgetful(bearing.ImageMaker):
        def fit(self, train, validation):
            self._scale = float(train.cut().std())

        def __call__(self, windows, **context):
            return (windows / self._scale)[:, None, None]

    signals = np.random.default_rng(0).standard_normal((2, 9000))
    with pytest.raises(bearing.InputError, match="leading underscore"):
        bearing.BearingDataModule.from_arrays(signals, ["a", "b"], sample_rate=8000, image=Forgetful()).setup()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("model=nowhere.Network", "Cannot import nowhere.Network"),
        ("model=theirs.network.SmallNet", "Did you mean 'SmallNetwork'"),
        ("model=theirs.network.SmallNetwork model.widht=3", "Did you mean 'model.width'"),
        ("image=theirs.spectrogram.Spectrogram image.hop=3", "image.hop"),
        ("image=theirs.network.SmallNetwork", "subclass of bearing.ImageMaker"),
    ],
)
def test_invalid_plugin_name_is_explained(overrides, message, run_refused):
    assert message in run_refused(train, "data.recordings=1", "data.seconds=1", *overrides.split())
