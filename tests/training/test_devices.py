import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import bearing
from bearing import evaluate, train
from bearing.datasets.simulated import list_demo_entries


@pytest.fixture
def train_with_ddp(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def run_process(*arguments):
        command = [
            sys.executable,
            "-m",
            "bearing.train",
            "trainer.devices=2",
            "trainer.strategy=ddp",
            "trainer.accelerator=cpu",
        ]
        finished = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=300)
        assert finished.returncode == 0, finished.stderr
        assert finished.stdout.count("Test accuracy") == 1
        (directory,) = Path("checkpoints").iterdir()
        return directory, json.loads((directory / "metrics.json").read_text())

    return run_process


def test_network_is_scored_as_by_one_process(train_with_ddp, fast_settings):
    directory, metrics = train_with_ddp(*fast_settings, "cache_dir=cold", "data.recordings=1", "test.noise_db=-8")
    assert metrics["test"]["windows"] == metrics["split"]["windows"]["test"] == 68  # Three batches, for two processes.
    assert evaluate.main([f"checkpoint={directory / 'best.ckpt'}", "output_dir=alone"]) == 0
    assert json.loads(Path("alone/metrics.json").read_text())["test"] == metrics["test"]


def test_twodpca_is_fitted_as_by_one_process(train_with_ddp, run_training):
    arguments = ["image=spectrum", "model=twodpca", "data.recordings=1", "test.noise_db=-8"]
    runs = train_with_ddp(*arguments), run_training(*arguments)
    assert runs[0][1]["test"] == runs[1][1]["test"]
    axes = [torch.load(directory / "best.ckpt")["state_dict"]["classifier.axes"].abs() for directory, _ in runs]
    torch.testing.assert_close(*axes)


def test_slurm_job_without_srun_still_starts_every_process(train_with_ddp, fast_settings, monkeypatch):
    for name, value in {"NTASKS": 1, "JOB_ID": 7, "JOB_NAME": "job", "PROCID": 0, "LOCALID": 0, "NODEID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    directory, _ = train_with_ddp(*fast_settings, "data.recordings=1", "trainer.max_epochs=1")
    assert torch.load(directory / "last.ckpt")["global_step"] == 640 // (2 * 32)


@pytest.mark.parametrize(("started", "overrides"), [({"SLURM_STEP_ID": "0"}, "devices=2"), ({}, "num_nodes=3")])
def test_slurm_tasks_that_do_not_match_the_settings_are_refused(
    started, overrides, fast_settings, run_refused, monkeypatch
):
    for name, value in ({"SLURM_NTASKS": "3", "SLURM_JOB_NAME": "job"} | started).items():
        monkeypatch.setenv(name, value)
    assert "Start it with srun" in run_refused(train, *fast_settings, "data.recordings=1", f"trainer.{overrides}")


@pytest.mark.skipif(torch.cuda.is_available(), reason="it needs a torch that cannot start CUDA")
def test_unusable_gpu_falls_back_to_cpu_with_a_warning(fast_settings, run_training, run_refused, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # As the driver answers when it is too old for torch.
    run_training(*fast_settings, "data.recordings=1", "trainer.max_steps=1")
    assert "The GPU cannot be used, so this runs on the CPU. torch said: " in capsys.readouterr().err
    assert "torch cannot use the GPU" in run_refused(
        train, *fast_settings, "data.recordings=1", "trainer.accelerator=cuda"
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize(
    "overrides",
    [
        "model=squeezenet model.interpolation=bilinear",
        "model=alexnet model.head=dense model.image_size=160",
        "experiment=robust",
        "image=spectrum model=twodpca",
        "image=amplitudes model=pca",
        "experiment=unseen_bearings data.recordings=60",
    ],
)
def test_gpu_trains_repeatably_and_scores_as_the_cpu_does(overrides, run_training):
    arguments = [*overrides.split(), "trainer.max_epochs=2", "trainer.accelerator=cuda", "trainer.deterministic=true"]
    (directory, first), (_, second) = run_training(*arguments), run_training(*arguments)
    assert first["history"] == second["history"]
    samples = list_demo_entries(recordings=1, seconds=4, sample_rate=12_000, seed=5)[1].read()
    cpu, gpu = (
        bearing.load(directory, device=device).diagnose(samples, rpm=1797, bearing=6205) for device in ("cpu", "cuda")
    )
    assert gpu.window_scores == pytest.approx(cpu.window_scores, abs=5e-3)
