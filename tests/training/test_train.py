import json
import os
import shlex
import shutil

import numpy as np
import pytest
import soundfile
import torch

from bearing import cache, evaluate, train


def load_weights(directory):
    return torch.load(directory / "best.ckpt", weights_only=True)["state_dict"]


def run_evaluate(checkpoint, *arguments):
    assert evaluate.main([f"checkpoint={checkpoint}", *arguments, "output_dir=scored"]) == 0
    with open("scored/metrics.json") as file:  # noqa: PTH123
        metrics = json.load(file)
    shutil.rmtree("scored")
    return metrics


def test_demonstration_learns_and_says_that_it_is_simulated(tmp_path, capsys):
    assert train.main([]) == 0
    (directory,) = (tmp_path / "checkpoints").iterdir()
    assert {"config.yaml", "best.ckpt", "last.ckpt", "metrics.json", "report.html"} <= {*os.listdir(directory)}  # noqa: PTH208
    metrics = json.loads((directory / "metrics.json").read_text())
    test = metrics["test"]
    assert test["accuracy"] >= 0.95
    assert test["accuracy"] == np.trace(test["confusion"]) / np.sum(test["confusion"])
    assert metrics["validation"] == min(metrics["history"], key=lambda figures: figures["val_loss"])
    page = (directory / "report.html").read_text()
    assert capsys.readouterr().out.count("The data is simulated") == 1
    assert "simulated" in page
    assert page.count('src="data:image/png') == page.count("src=") == 6 + bool(test["errors"])
    assert run_evaluate(directory / "best.ckpt")["test"] == test


@pytest.mark.parametrize(
    "settings",
    [
        "image=spectrum model=twodpca",
        "image=amplitudes model=pca split.shots=1 split.validation=0",
        "model=compact trainer.max_steps=3 split=random augment.offsets=false image.planes=mean image.threshold=fitted",
        "model=alexnet trainer.max_steps=3 image.planes=mean image.colour_map=jet test.noise_db=0",
    ],
)
def test_evaluate_reproduces_the_runs_metrics(settings, run_training):
    directory, metrics = run_training("data.recordings=1", *settings.split())
    assert run_evaluate(directory / "best.ckpt")["test"] == metrics["test"]
    again = run_evaluate(directory / "last.ckpt")
    assert (again["test"], again["verdicts"]) == (metrics["test"], metrics["verdicts"])


def test_seed_gives_one_result_and_the_reported_command_repeats_it(run_training, fast_settings):
    first, _ = run_training(*fast_settings, "seed=3")
    again, _ = run_training(*shlex.split((first / "command.txt").read_text().partition("bearing train ")[2]))
    other, _ = run_training(*fast_settings, "seed=4")
    torch.testing.assert_close(load_weights(first), load_weights(again), rtol=0, atol=0)
    assert not torch.equal(*(load_weights(run)["classifier.network.head.1.weight"] for run in (first, other)))


def test_learning_rate_rebuilds_no_image_but_the_lags_do(run_training, tmp_path, capsys):
    def list_cache_entries():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").rglob("*.npy")}

    common = [
        "cache_dir=cache",
        "data.recordings=1",
        "model=compact",
        "trainer.max_steps=1",
        "augment.offsets=false",
    ]
    run_training(*common)
    before = list_cache_entries()
    run_training(*common, "model.learning_rate=0.1", "model.dropout=0.4")
    assert list_cache_entries() == before
    run_training(*common, "image.lags=[2,2,2,2]")
    assert list_cache_entries().keys() > before.keys()

    (tmp_path / "cache/arrays/mine.txt").write_text("not the cache's")
    assert cache.main(["clear", "cache_dir=cache"]) == 0
    assert [path.name for path in (tmp_path / "cache/arrays").iterdir()] == ["mine.txt"]
    assert "0.0 MB" in capsys.readouterr().out


def test_earlier_run_is_never_overwritten(user_run, fast_settings, run_refused):
    before = (user_run / "best.ckpt").read_bytes()
    assert "not empty" in run_refused(train, *fast_settings, f"output_dir={user_run}")
    assert "not empty" in run_refused(evaluate, "checkpoint=not_even_read.ckpt", f"output_dir={user_run}")
    assert "finished already" in run_refused(train, f"resume={user_run}")
    assert (user_run / "best.ckpt").read_bytes() == before


def test_training_stops_early_when_validation_stalls(run_training, fast_settings):
    _, metrics = run_training(
        *fast_settings, "trainer.max_epochs=40", "loader.epoch_size=64", "model.patience=1", "model.learning_rate=5"
    )
    assert len(metrics["history"]) < 40


@pytest.mark.parametrize(("limit", "steps"), [(3, 6), (0.1, 4)])
def test_step_and_batch_limits_shorten_training(limit, steps, run_training, fast_settings):
    directory, _ = run_training(*fast_settings, f"trainer.limit_train_batches={limit}")
    assert torch.load(directory / "last.ckpt")["global_step"] == steps


def test_run_that_is_out_of_time_is_still_validated_and_tested(run_training, fast_settings):
    _, metrics = run_training(*fast_settings, "loader.epoch_size=1000000", "trainer.max_time=00:00:00:02")
    assert len(metrics["history"]) == 1
    assert "val_loss" in metrics["validation"]
    assert "test" in metrics


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("trainer.limit_train_batches=0.001", "Lightning cannot run"),
        ("trainer.max_time=1h", "Lightning cannot run"),
        ("trainer.max_time=00:00:00:00", "before its first validation"),
    ],
)
def test_trainer_setting_that_would_train_nothing_gets_one_message(setting, message, fast_settings, run_refused):
    assert message in run_refused(train, *fast_settings, setting)


def test_user_files_are_tested_on_whole_recordings_with_a_caveat(user_run):
    metrics = json.loads((user_run / "metrics.json").read_text())
    assert metrics["classes"] == ["ball", "inner", "normal", "outer"]
    assert metrics["test"]["accuracy"] > 0.95
    assert "4 whole recordings" in metrics["split"]["tested_on"]
    assert any("Other bearings are untested" in note for note in metrics["notes"])


def test_evaluate_matches_classes_by_name_and_excludes_training_content(
    user_recordings, new_recordings, run_training, fast_settings, run_refused, tmp_path
):
    directory, _ = run_training("data=files", f"data.root={user_recordings}", "split=time", *fast_settings)
    shutil.copytree(new_recordings / "outer", "other/outer")
    samples, rate = soundfile.read(next((user_recordings / "inner").iterdir()))
    (tmp_path / "other/inner").mkdir()
    soundfile.write("other/inner/renamed.wav", 9.81 * samples[5000:], rate, subtype="FLOAT")

    metrics = run_evaluate(directory / "best.ckpt", "data.root=other")
    assert [row["windows"] for row in metrics["test"]["per_class"].values()] == [0, 6, 0, 34]
    assert metrics["test"]["accuracy"] > 0.9
    assert any("Left out 72% of inner/renamed.wav" in note for note in metrics["notes"])

    shutil.copytree(new_recordings / "ball", "other/cage")
    assert "no class 'cage'" in run_refused(evaluate, f"checkpoint={directory / 'best.ckpt'}", "data.root=other")


def test_noise_is_a_setting_of_evaluate(user_run):
    test = run_evaluate(user_run / "best.ckpt", "noise_db=-30")["test"]
    assert test["noise_db"] == -30
    assert test["accuracy"] < 0.7


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (np.ones(20_000), "constant"),
        (np.random.default_rng(0).normal(0, 0.1, 200), "too short"),
        (b"RIFF....", "bad.wav"),
    ],
    ids=["constant", "short", "damaged"],
)
def test_bad_recording_gives_one_error_and_no_run_directory(content, message, write_classes, run_refused, tmp_path):
    path = write_classes("files", recordings=1) / "inner/bad.wav"
    path.write_bytes(content) if isinstance(content, bytes) else soundfile.write(path, content, 12_000)
    assert message in run_refused(train, "data=files", "data.root=files")
    assert not (tmp_path / "checkpoints").exists()


def test_class_names_stay_text_in_the_report(write_classes, run_training, fast_settings):
    root = write_classes("files", recordings=1)
    (root / "inner").rename(root / "<script>$x_{ [bold]")
    directory, metrics = run_training("data=files", "data.root=files", *fast_settings)
    assert "<script>$x_{ [bold]" in metrics["classes"]
    assert "<script>" not in (directory / "report.html").read_text()


def test_training_on_real_recordings_is_accurate(real_recordings, run_training):
    directory, metrics = run_training(
        "experiment=robust",
        "data=cwru_drive_end_10",
        f"data.root={real_recordings / 'cwru'}",
        "trainer.max_epochs=2",
    )
    assert metrics["test"]["accuracy"] >= 0.99
    assert any("'normal' differs from the others by its sample rate" in note for note in metrics["notes"])
    assert run_evaluate(directory / "best.ckpt")["test"] == metrics["test"]


def test_empty_class_directory_is_refused(write_classes, run_refused):
    (write_classes("files", recordings=1) / "cage").mkdir()
    assert "cage: this class has no recordings" in run_refused(train, "data=files", "data.root=files")
