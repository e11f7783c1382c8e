"""Training on a directory or a manifest with the slips that real ones have."""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from bearing import crossvalidate, train
from bearing.inference.objectives import MulticlassObjective

BRIEF = ["trainer.max_epochs=1", "trainer.max_steps=2"]
NOISE = np.random.default_rng(0).normal(0, 0.1, (12_000, 3))


@pytest.fixture
def directory(write_classes):
    write_classes("recordings")
    return ["data=files", "data.root=recordings", *BRIEF]


def test_channels_of_one_file_are_not_held_out_from_each_other(run_training):
    soundfile.write("a.wav", NOISE, 12_000)
    soundfile.write("b.wav", NOISE[::-1], 12_000)
    rows = [f"{name}.wav,{name},{channel}" for name in "ab" for channel in range(3)]
    Path("table.csv").write_text("\n".join(["file,label,channel", *rows]))
    assert run_training("data.manifest=table.csv", *BRIEF)[1]["split"]["kind"] == "time"


def test_spellings_of_one_name_are_one_class_and_one_group(directory, capsys):
    files = sorted(Path("recordings").glob("[bi]*/*.wav"))
    rows = [f"{path},{path.parent.name},{path.parent.name} {index % 2}" for index, path in enumerate(files)]
    rows += [f"{path},INNER,Inner  1" for path in Path("recordings").glob("outer/*.wav")]
    Path("table.csv").write_text("\n".join(["file,label,bearing_id", *rows]))
    assert crossvalidate.main(["data.manifest=table.csv", "column=bearing_id", *BRIEF]) == 0
    printed = capsys.readouterr()
    assert "of 4 results" in printed.out
    assert "has no windows" not in printed.out + printed.err


def test_bad_files_are_named_together_with_the_keys_that_training_takes(directory, run_refused):
    soundfile.write("recordings/ball/stereo.wav", NOISE, 12_000)
    soundfile.write("recordings/inner/cut.wav", np.pad(NOISE[:, 0], 20_000), 12_000)
    message = run_refused(train, *directory)
    assert "stereo.wav: it has 3 channels. Choose one by index with data.channel=" in message
    assert "cut.wav is flat for 7" in message


def test_one_very_slow_file_does_not_set_the_rate_for_all(directory, run_refused):
    soundfile.write("recordings/ball/phone.wav", NOISE[:, 0], 1000)
    assert "phone.wav is sampled too slowly" in run_refused(train, *directory)


def test_files_that_lower_the_rate_or_shorten_the_window_are_named(directory, run_training):
    soundfile.write("recordings/ball/slow.wav", NOISE[:, 0], 8000)
    soundfile.write("recordings/ball/short.wav", NOISE[:1500, 1], 12_000)
    notes = " ".join(run_training(*directory)[1]["notes"])
    assert "8000 Hz of ball/slow.wav" in notes
    assert "shortened to fit ball/short.wav" in notes


def test_best_epoch_comes_from_the_second_half(directory, run_training, monkeypatch):
    losses, real = iter([0.1, 0.5, 0.3, 0.4, 0.0]), MulticlassObjective.compute_losses

    def compute_scripted_losses(objective, logits, labels):
        return real(objective, logits, labels) if logits.requires_grad else torch.full(labels.shape, next(losses))

    monkeypatch.setattr(MulticlassObjective, "compute_losses", compute_scripted_losses)
    run, metrics = run_training(*directory[:2], "trainer.max_epochs=4", "loader.epoch_size=64")
    assert metrics["validation"]["epoch"] == 3 == torch.load(run / "best.ckpt")["epoch"] + 1
