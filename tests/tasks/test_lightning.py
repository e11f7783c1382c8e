"""The modules and the DataModule, as a user of Lightning meets them."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import bearing
from bearing import evaluate
from bearing.datasets.simulated import list_demo_entries

QUIET = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)


@pytest.fixture(scope="module")
def arrays():
    rows = list_demo_entries(recordings=3, seconds=1, sample_rate=12_000, seed=0)
    return np.stack([row.read().samples for row in rows]), [row.columns["label"] for row in rows]


def create_datamodule(arrays, **settings):
    return bearing.BearingDataModule.from_arrays(*arrays, sample_rate=12_000, window={"length": 1024}, **settings)


@pytest.mark.parametrize("arguments", ["", "image=spectrum model=twodpca", "experiment=demo model.image_size=32"])
def test_default_trainer_fits_tests_predicts_and_saves_a_model_that_diagnoses(
    arguments, user_recordings, new_recordings
):
    data, module = bearing.build("data=files", f"data.root={user_recordings}", *arguments.split(), "window.length=1024")
    trainer = lightning.Trainer(max_epochs=3, callbacks=[ModelCheckpoint(monitor="val_accuracy", mode="max")])
    trainer.fit(module, data)
    path = trainer.checkpoint_callback.best_model_path
    assert torch.load(path, weights_only=True)["bearing"]["format_version"] == 3

    module = type(module).load_from_checkpoint(path)
    (figures,) = trainer.test(module, data)
    picks = torch.cat(trainer.predict(module, data)).argmax(dim=1)
    labels = torch.stack([label for _, label in data.dataset("test")])
    assert figures["test_accuracy"] == pytest.approx(float((picks == labels).double().mean()))
    assert trainer.validate(module, data)[0]["val_accuracy"] == trainer.checkpoint_callback.best_model_score

    assert evaluate.main([f"checkpoint={path}", "output_dir=scored"]) == 0
    assert json.loads(Path("scored/metrics.json").read_text())["test"]["accuracy"] == pytest.approx(
        figures["test_accuracy"]
    )
    diagnosis = bearing.load(path).diagnose(next(new_recordings.glob("outer/*")))
    assert diagnosis.scores.keys() == {*data.classes}
    if "twodpca" in arguments:
        assert (diagnosis.label, trainer.current_epoch) == ("outer", 1)


def test_arrays_and_custom_network_train_and_reload(arrays, run_refused):
    def create_network():
        return nn.Sequential(nn.Flatten(), nn.Linear(np.prod(data.image_shape), 4))

    data = create_datamodule(arrays, image=bearing.image_maker("spectrum", shape=[16, 32]), batch_size=8)
    module = bearing.NetworkModule(create_network(), learning_rate=0.01)
    trainer = lightning.Trainer(max_epochs=4, **QUIET)
    trainer.fit(module, data)
    assert trainer.test(module, data)[0]["test_accuracy"] > 0.9
    assert "4 whole recordings" in data.task.split.tested_on

    path = trainer.checkpoint_callback.best_model_path
    with pytest.raises(bearing.InputError, match="network=MODULE"):
        bearing.load(path)
    again = bearing.NetworkModule.load_from_checkpoint(path, network=create_network())
    torch.testing.assert_close(again.state_dict(), module.state_dict())
    assert (
        bearing.load(path, network=create_network()).diagnose(arrays[0][-1], sample_rate=12_000).label == arrays[1][-1]
    )


def test_datamodule_arguments_match_the_command(user_recordings, run_training):
    data = bearing.BearingDataModule(user_recordings, image="spectrum")
    trainer, module = lightning.Trainer(**QUIET), bearing.NeighbourModule("twodpca", components=3)
    trainer.fit(module, data)
    directory, _ = run_training(
        "data=files", f"data.root={user_recordings}", "image=spectrum", "model=twodpca", "model.components=3"
    )
    torch.testing.assert_close(module.state_dict(), torch.load(directory / "best.ckpt")["state_dict"])


def test_csv_and_tensorboard_loggers_get_every_epoch(arrays):
    loggers = [CSVLogger("csv"), TensorBoardLogger("board")]
    module = bearing.NetworkModule("compact", dropout=0.1)
    lightning.Trainer(max_epochs=2, logger=loggers, enable_progress_bar=False).fit(module, create_datamodule(arrays))
    with Path(loggers[0].log_dir, "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    events = EventAccumulator(loggers[1].log_dir).Reload()
    for name in ("train_loss", "val_loss", "val_accuracy"):
        expected = pytest.approx([epoch[name] for epoch in module.history])
        assert [float(row[name]) for row in rows if row[name]] == expected
        assert [event.value for event in events.Scalars(name)] == expected


def test_test_stage_excludes_training_content_and_refuses_other_classes(arrays):
    module, trainer = bearing.NeighbourModule(), lightning.Trainer(**QUIET)
    trainer.fit(module, create_datamodule(arrays, image="spectrum", split="time"))
    whole = create_datamodule(arrays, image="spectrum", split="group")
    before = len(whole.dataset("test"))
    trainer.test(module, whole)
    assert 0 < len(module.labels) < before / 4
    with pytest.raises(bearing.InputError, match="built for the images"):
        trainer.test(module, create_datamodule(arrays, image="profile"))
    with pytest.raises(bearing.InputError, match="built for the classes"):
        trainer.test(module, create_datamodule((arrays[0], [label.upper() for label in arrays[1]]), image="spectrum"))


def test_interrupted_validation_leaves_no_windows_in_a_later_test(arrays):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    data, module = create_datamodule(arrays), bearing.NetworkModule("compact")
    with pytest.raises(SystemExit):
        lightning.Trainer(
            max_epochs=1, callbacks=[LambdaCallback(on_validation_batch_end=raise_interrupt)], **QUIET
        ).fit(module, data)
    lightning.Trainer(**QUIET).test(module, data)
    assert module.labels.tolist() == data.task.windows["test"].labels.tolist()


def test_embeddings_are_what_the_last_layer_is_given(user_run, new_recordings):
    model, path = bearing.load(user_run), next(new_recordings.glob("inner/*"))
    *_, head = bearing.NetworkModule.load_from_checkpoint(user_run).classifier.modules()
    logits = head(torch.from_numpy(model.embed(path))).detach().numpy()
    assert model.objective.compute_scores(logits) == pytest.approx(model.diagnose(path).window_scores, abs=1e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bearing.build("trainer.max_epochs=3"), "your own Trainer"),
        (lambda: bearing.NetworkModule(optimiser="adam"), "adamw"),
        (lambda: bearing.NetworkModule("alexnet", head="poled"), "pooled"),
        (lambda: bearing.NetworkModule("squeezenet", interpolation="bicubic"), "bilinear"),
        (lambda: bearing.NetworkModule("squeezenet", droput=0.1), "Did you mean 'dropout'"),
        (lambda: bearing.NetworkModule("twodpca"), "NeighbourModule"),
        (lambda: bearing.BearingDataModule("x", window={"lenght": 64}), "window.length"),
        (lambda: bearing.BearingDataModule.from_arrays(np.ones((3, 9)), "ab", sample_rate=[1, 2]), "3 signals"),
    ],
)
def test_invalid_argument_is_named(make, message):
    with pytest.raises(bearing.InputError, match=message):
        make()


def test_importing_and_building_change_nothing_in_the_process():
    program = """
import logging, os, random, signal, socket, sys
import lightning, numpy as np, torch

def state():
    loggers = [logging.getLogger(name).level for name in ("", "lightning", "lightning.pytorch", "lightning.fabric")]
    generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    torchs = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled(), torch.get_default_dtype()
    settings = {name: value for name, value in os.environ.items() if not name.startswith("TORCHINDUCTOR")}
    return loggers, generators, torchs, settings, sys.path[:], signal.getsignal(2), socket.getdefaulttimeout()

before = state()
import bearing
data, module = bearing.build("data.recordings=1", "data.seconds=1")
next(iter(data.train_dataloader()))
assert state() == before, [index for index, pair in enumerate(zip(state(), before)) if pair[0] != pair[1]]
"""
    unequal = os.environ | {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "2"}
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=unequal)
    assert finished.returncode == 0, finished.stderr
