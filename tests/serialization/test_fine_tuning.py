"""Starting a run from one of our own checkpoints."""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import bearing
from bearing import evaluate, train
from bearing.data.preparation import PreparedData

BRIEF = ["trainer.max_epochs=1", "trainer.max_steps=2"]


def test_head_is_kept_only_for_the_same_classes(user_run, write_classes):
    root, start = write_classes("later", seed=9), f"model.weights={user_run / 'best.ckpt'}"
    saved = bearing.NetworkModule.load_from_checkpoint(user_run).state_dict()
    torch.testing.assert_close(bearing.build("data=files", "data.root=later", start)[1].state_dict(), saved)

    (root / "ball").rename(root / "cage")
    renamed = bearing.build("data=files", "data.root=later", start)[1].state_dict()
    changed = {key for key in saved if not torch.equal(saved[key], renamed[key])}
    assert changed == {key for key in saved if ".head." in key} != set()
    with pytest.raises(bearing.InputError, match="It has model=compact and image=fingerprint"):
        bearing.build("data=files", "data.root=later", "image=waveform", start)


def test_inherited_training_content_is_excluded_from_test(user_recordings, write_classes, run_training, run_refused):
    first, _ = run_training("data=files", f"data.root={user_recordings}", "split=time", *BRIEF)
    start = f"model.weights={first / 'best.ckpt'}"
    same = ["data=files", f"data.root={user_recordings}", "split=group", *BRIEF]
    directory, metrics = run_training(*same, start)
    assert sum("Left out 80%" in note for note in metrics["notes"]) == 4
    assert metrics["test"]["windows"] == metrics["split"]["windows"]["test"] == 8
    assert evaluate.main([f"checkpoint={directory}", "output_dir=own"]) == 0
    assert json.loads(Path("own/metrics.json").read_text())["test"] == metrics["test"]

    write_classes("later", seed=9)
    second, _ = run_training("data=files", "data.root=later", *BRIEF, start)
    shutil.rmtree(first)
    assert evaluate.main([f"checkpoint={second}", f"data.root={user_recordings}", "output_dir=old"]) == 0
    assert sum("Left out 80%" in note for note in json.loads(Path("old/metrics.json").read_text())["notes"]) == 12


def test_test_split_is_searched_for_training_content_once(user_run, write_classes, run_training):
    arguments = ["data=files", f"data.root={write_classes('later', seed=9)}", f"model.weights={user_run}"]
    with (
        patch.object(
            PreparedData, "exclude_from_test", autospec=True, side_effect=PreparedData.exclude_from_test
        ) as without,
        patch("bearing.training.trainer.select_best_epoch", lambda history, burn_in_epochs=0: history[0]),
    ):
        _, metrics = run_training(*arguments, "trainer.max_epochs=2", "loader.epoch_size=64")
    assert (metrics["validation"]["epoch"], without.call_count) == (1, 1)


def test_file_of_bare_weights_is_read_once():
    small = ["model=compact", "data.recordings=1", "data.seconds=1"]
    torch.save(bearing.build(*small)[1].classifier.network.state_dict(), "bare.pth")
    with patch.object(torch, "load", wraps=torch.load) as load:
        bearing.build(*small, "model.weights=bare.pth")
    assert load.call_count == 1


def test_fully_excluded_test_split_is_refused_before_training(user_run, user_recordings, run_refused):
    arguments = ["data=files", f"data.root={user_recordings}", f"model.weights={user_run}", "output_dir=run"]
    held_out = [span["recording"] for span in json.loads((user_run / "metrics.json").read_text())["verdicts"]["spans"]]
    trained = next(name for name in ("ball/9.wav", "ball/10.wav") if name not in held_out)
    assert "nothing is left to score" in run_refused(train, *arguments, "split=group", f"split.test_groups=[{trained}]")
    assert not Path("run").exists()
