"""What users stored in any released format must open, and give the same scores, in every later release.

The fixtures come from simulated data. The large networks' weights are random, and repeat a short pattern.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import bearing
from bearing import evaluate, sweep, train
from bearing.config.compose import compose
from bearing.datasets.simulated import DemoRecording

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1"
FORMAT_2 = FORMAT_1.with_name("format_2")
FORMAT_3 = FORMAT_1.with_name("format_3")
SCORES = {
    FORMAT_1 / f"{name}.ckpt": scores for name, scores in json.loads((FORMAT_1 / "scores.json").read_text()).items()
}
SCORES |= {
    directory / name: scores
    for directory in (FORMAT_2, FORMAT_3)
    for name, scores in json.loads((directory / "scores.json").read_text()).items()
}


@pytest.fixture
def stored_recordings(monkeypatch, tmp_path):
    """Substitute the stored samples: a run resumes only on identical data, and rounding varies between platforms."""
    stored, simulate = dict(np.load(FORMAT_1.with_name("simulated_recordings.npz"))), DemoRecording.synthesize

    def load_stored_samples(run):
        samples = stored.get(f"{run.label}_{run.seconds:g}s", simulated := simulate(run))
        np.testing.assert_allclose(simulated, samples, atol=1e-4)
        return samples

    monkeypatch.setattr(DemoRecording, "synthesize", load_stored_samples)
    monkeypatch.setenv("BEARING_CACHE", str(tmp_path / "cache"))


def diagnose_impacts(path):
    """Diagnose a second of impacts that ring at 3 kHz, in noise. `RandomState` is stable across NumPy versions."""
    time = np.arange(12_000) / 12_000
    ringing = np.exp(-900 * (time % (1 / 107.5))) * np.sin(2 * np.pi * 3000 * time)
    samples = ringing + 0.3 * np.random.RandomState(0).standard_normal(len(time))
    return bearing.load(path).diagnose(samples, sample_rate=12_000, rpm=1800, bearing=6205)


@pytest.mark.parametrize("path", SCORES, ids=lambda path: path.relative_to(FORMAT_1.parent).as_posix())
def test_released_checkpoint_gives_its_stored_scores(path):
    assert diagnose_impacts(path).scores == pytest.approx(SCORES[path], abs=2e-3)


@pytest.mark.parametrize("directory", [FORMAT_2, FORMAT_3], ids=lambda directory: directory.name)
def test_unfinished_run_resumes(directory, stored_recordings):
    shutil.copytree(directory / "run", "run")
    saved = torch.load("run/last.ckpt", weights_only=True)["bearing"]["provenance"]["history"]
    assert train.main(["resume=run"]) == 0
    assert json.loads(Path("run/metrics.json").read_text())["history"] == saved


def test_format_1_run_directory_opens():
    config = compose([f"experiment={FORMAT_1 / 'run/config.yaml'}"])
    for name in ("best", "last"):
        module = bearing.NetworkModule.load_from_checkpoint(FORMAT_1 / f"run/{name}.ckpt")
        assert (module.hparams.learning_rate, module.hparams.dropout) == (
            config.model.learning_rate,
            config.model.dropout,
        )


def test_format_1_run_is_evaluated_and_resumed(stored_recordings):
    shutil.copytree(FORMAT_1 / "run", "run")
    saved = torch.load("run/best.ckpt", weights_only=True)["bearing"]
    assert evaluate.main(["checkpoint=run/best.ckpt", "output_dir=scored"]) == 0
    scored = json.loads(Path("scored/metrics.json").read_text())
    assert scored["split"]["tested_on"] == saved["tested_on"]

    Path("run/command.txt").write_text("python -m bearing.train")
    Path("run/config.yaml").write_text(Path("run/config.yaml").read_text().replace("max_steps: 3", "max_steps: 6"))
    assert train.main(["resume=run"]) == 0
    (state, *_) = torch.load("run/last.ckpt", weights_only=True)["optimizer_states"][0]["state"].values()
    assert state["step"] == 6
    assert "test" in json.loads(Path("run/metrics.json").read_text())


@pytest.mark.parametrize("name", ["best", "last"])
def test_format_1_weights_initialize_a_new_run(name):
    path = FORMAT_1 / f"run/{name}.ckpt"
    _, module = bearing.build(f"experiment={FORMAT_1 / 'run/config.yaml'}", "data.draw=1", f"model.weights={path}")
    torch.testing.assert_close(module.state_dict(), dict(torch.load(path, weights_only=True)["state_dict"]))


def test_unknown_training_setting_does_not_prevent_loading():
    content = torch.load(FORMAT_1 / "run/best.ckpt", weights_only=True)
    for section in ("wandb", "trainer", "split"):
        content["bearing"]["config"][section]["of_a_later_release"] = 1
    torch.save(content, "later.ckpt")
    assert bearing.load("later.ckpt").classes == content["bearing"]["classes"]
    assert evaluate.main(["checkpoint=later.ckpt"]) == 0


def test_format_1_study_resumes_without_repeating_trials(stored_recordings):
    shutil.copytree(FORMAT_1 / "study", "study")
    Path("grid.yaml").write_text("method: grid\nparameters: {model.components: {values: [1, 2]}}")
    settings = "data.recordings=1 data.seconds=1 image=spectrum image.shape=[16,32] model=twodpca split.shots=2"
    limits = "loader.batch_size=8 trainer.max_steps=3 test.enabled=false output_dir=study"
    assert sweep.main(["grid.yaml", *settings.split(), *limits.split()]) == 0
    for path in FORMAT_1.glob("study/trials/*"):
        assert Path("study/trials", path.name).read_bytes() == path.read_bytes()
    assert Path("study/best.ckpt").read_bytes() == (FORMAT_1 / "study/trials/0001.ckpt").read_bytes()
