"""New methods as subclasses, and every callback and debugging flag that Lightning ships."""

import csv
import inspect
import json
import shutil
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.loggers import CSVLogger
from torch import nn

import bearing
from bearing import crossvalidate, evaluate, export, train
from bearing.config.fields import get_fields
from bearing.config.schema import TRAINER_ARGUMENTS, TrainerConfig

QUIET = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
SMALL = ["data.recordings=1", "data.seconds=1", "image=profile", "model=compact", "loader.epoch_size=128"]
SIGNALS, LABELS, SPEEDS = bearing.simulate(1, seconds=1)


@pytest.fixture
def data():
    columns = {"rpm": SPEEDS, "domain": ["b", "a", "b", "b"]}
    return bearing.BearingDataModule.from_arrays(
        SIGNALS, LABELS, sample_rate=12_000, columns=columns, window={"length": 512}, batch_size=16, epoch_size=64
    )


class Adapter(bearing.NetworkModule):
    def __init__(self, scale=1.0, **kwargs):
        super().__init__(**kwargs)
        self.save_hyperparameters()
        self.offset = nn.Parameter(torch.zeros(4))

    def forward(self, images):
        return super().forward(images) + self.hparams.scale * self.offset

    def training_step(self, batch, batch_index):
        images, labels = batch
        return nn.functional.cross_entropy(self(images), labels)

    def validation_step(self, batch, batch_index):
        self.log("custom", 1.0)

    def on_validation_epoch_end(self):
        pass


def test_subclass_layers_and_arguments_are_trained_and_restored(data):
    module, trainer = Adapter(scale=50.0, learning_rate=0.01), lightning.Trainer(max_epochs=2, **QUIET)
    trainer.fit(module, data)
    assert module.offset.abs().min() > 0
    assert {"train_loss", "val_loss", "val_accuracy", "custom"} <= trainer.callback_metrics.keys()

    path = trainer.checkpoint_callback.best_model_path
    restored = Adapter.load_from_checkpoint(path)
    assert restored.hparams.scale == 50
    torch.testing.assert_close(restored.state_dict(), module.state_dict())
    with pytest.raises(bearing.InputError, match="strict=False"):
        bearing.BearingModule.load_from_checkpoint(path)
    assert not hasattr(bearing.NetworkModule.load_from_checkpoint(path, strict=False), "offset")


def test_changed_forward_pass_is_used_for_inference_only_with_allow(run_training, run_refused):
    Path("reversed_logits.py").write_text(
        "import bearing\nclass Reversed(bearing.NetworkModule):\n"
        "    def forward(self, images):\n        return super().forward(images).flip(1)\n"
    )
    directory, metrics = run_training(*SMALL, "module=reversed_logits.Reversed", "trainer.max_epochs=4")
    assert metrics["test"]["accuracy"] > 0.7
    assert "allow=reversed_logits" in run_refused(evaluate, f"checkpoint={directory}")
    assert evaluate.main([f"checkpoint={directory}", "allow=reversed_logits", "output_dir=scored"]) == 0
    assert json.loads(Path("scored/metrics.json").read_text())["test"] == metrics["test"]
    assert export.main([f"checkpoint={directory}", "allow=reversed_logits", "output=model.onnx"]) == 0
    predictors = bearing.load(directory, allow="reversed_logits"), bearing.load("model.onnx")
    expected, exported = (predictor.diagnose(SIGNALS[0], sample_rate=12_000).scores for predictor in predictors)
    assert exported == pytest.approx(expected, abs=2e-3)


def test_example_method_trains_from_the_config(run_training, repository):
    shutil.copytree(repository / "examples", "examples")
    method = ["module=examples.centre_loss.CentreLoss", "module.centre_weight=0.5", "trainer.max_epochs=2"]
    directory, metrics = run_training(*SMALL, *method)
    checkpoint = torch.load(directory / "best.ckpt")
    assert checkpoint["state_dict"]["centres"].abs().max() > 0
    assert checkpoint["hyper_parameters"]["centre_weight"] == 0.5
    assert "train_loss" in metrics["history"][0]
    assert bearing.load(directory).classes == metrics["classes"]
    assert crossvalidate.main([*SMALL, *method, "baselines=[]"]) == 0


def test_batch_carries_speed_and_domain(data):
    batch = next(iter(data.train_dataloader()))
    recording_indices = [LABELS.index(data.classes[label]) for label in batch.labels]
    assert batch.rpm.tolist() == pytest.approx([SPEEDS[index] for index in recording_indices])
    assert [data.domains[index] for index in batch.domain] == ["babb"[index] for index in recording_indices]


@pytest.mark.parametrize("model", ["compact", "squeezenet", "alexnet", "wdcnn", "twodpca"])
def test_forward_features_matches_the_predictor(model):
    data, module = bearing.build("data.recordings=1", "data.seconds=1", "loader.epoch_size=null", f"model={model}")
    lightning.Trainer(max_steps=1 if model != "twodpca" else -1, limit_val_batches=0, **QUIET).fit(module, data)
    images = next(iter(data.test_dataloader())).images
    _, expected = module.create_predictor().forward(images.numpy())
    np.testing.assert_allclose(module.forward_features(images).detach(), expected, atol=1e-5)


class Writer(callbacks.BasePredictionWriter):
    def write_on_batch_end(self, trainer, module, prediction, *_):
        assert prediction.shape[1] == 4


class Freezer(callbacks.BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.backbone, train_bn=False)

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(module.backbone, optimizer)


CALLBACKS = {
    "BackboneFinetuning": lambda: callbacks.BackboneFinetuning(unfreeze_backbone_at_epoch=1),
    "BaseFinetuning": Freezer,
    "BasePredictionWriter": Writer,
    "BatchSizeFinder": lambda: callbacks.BatchSizeFinder(max_trials=2, steps_per_trial=1),
    "EarlyStopping": lambda: callbacks.EarlyStopping("train_loss"),
    "GradientAccumulationScheduler": lambda: callbacks.GradientAccumulationScheduler({1: 2}),
    "LearningRateFinder": lambda: callbacks.LearningRateFinder(num_training_steps=15),
    "ModelPruning": lambda: callbacks.ModelPruning("l1_unstructured", amount=0.1),
    "OnExceptionCheckpoint": lambda: callbacks.OnExceptionCheckpoint("."),
    "StochasticWeightAveraging": lambda: callbacks.StochasticWeightAveraging(1e-3, swa_epoch_start=1),
    "ThroughputMonitor": lambda: callbacks.ThroughputMonitor(lambda batch: len(batch.labels)),
}


@pytest.mark.parametrize("name", sorted({*callbacks.__all__} - {"Checkpoint", "ProgressBar"}))
def test_lightning_callback_trains_and_saves_a_usable_checkpoint(name, data):
    callback = CALLBACKS.get(name, getattr(callbacks, name))()
    trainer = lightning.Trainer(max_epochs=3, callbacks=[callback], logger=CSVLogger("logs"), log_every_n_steps=2)
    module = bearing.NetworkModule("compact")
    trainer.fit(module, data)
    assert np.isfinite(module.history[-1]["val_loss"])
    assert len(torch.cat(trainer.predict(module, data))) == len(data.dataset("test"))
    trainer.save_checkpoint("model.ckpt")
    predictor = bearing.load("model.ckpt")
    assert sum(predictor.diagnose(SIGNALS[0], sample_rate=12_000).scores.values()) == pytest.approx(1, abs=1e-3)


FLAGS = [
    "fast_dev_run=true",
    "overfit_batches=1",
    "limit_val_batches=0",
    "limit_val_batches=1",
    "limit_test_batches=1",
    "num_sanity_val_steps=2",
    "val_check_interval=0.5",
    "check_val_every_n_epoch=2",
    "detect_anomaly=true",
    "profiler=simple",
    "barebones=true",
    "enable_checkpointing=false",
    "reload_dataloaders_every_n_epochs=1",
    "precision=64-true",
]


@pytest.mark.parametrize("flag", FLAGS)
def test_trainer_flag_runs_from_the_config(flag, run_training):
    directory, metrics = run_training(*SMALL, "trainer.max_epochs=2", f"trainer.{flag}")
    assert metrics["test"]["windows"] > 0
    assert (directory / "best.ckpt").exists() != flag.startswith(("barebones", "enable_checkpointing"))


@pytest.mark.parametrize("flag", [{"fast_dev_run": True}, {"overfit_batches": 1}, {"num_sanity_val_steps": 2}])
def test_twodpca_fits_under_debugging_flags(flag, data):
    data = bearing.BearingDataModule.from_arrays(SIGNALS, LABELS, sample_rate=12_000, image="spectrum", batch_size=4)
    module = bearing.NeighbourModule()
    lightning.Trainer(**flag, **QUIET).fit(module, data)
    assert len(module.classifier.gallery) == len(data.dataset("train"))


def test_config_accepts_every_trainer_argument():
    accepted = {*TRAINER_ARGUMENTS, *get_fields(TrainerConfig), "callbacks"} - {"options"}
    assert accepted == inspect.signature(lightning.Trainer).parameters.keys()


@pytest.mark.parametrize(
    "arguments",
    [["EMAWeightAveraging", "decay=0.5"], ["StochasticWeightAveraging", "swa_lrs=0.001", "swa_epoch_start=1"]],
)
def test_averaged_weights_are_the_ones_that_are_saved_and_scored(arguments, run_training):
    target, *options = arguments
    keys = [f"callbacks.average.{option}" for option in (f"_target_=lightning.pytorch.callbacks.{target}", *options)]
    directory, metrics = run_training(*SMALL, "trainer.max_epochs=3", *keys)
    assert evaluate.main([f"checkpoint={directory}", "output_dir=scored"]) == 0
    assert json.loads(Path("scored/metrics.json").read_text())["test"] == metrics["test"]


def test_loss_optimizer_scheduler_and_logger_come_from_the_config(run_training):
    directory, _ = run_training(
        *SMALL,
        "trainer.max_epochs=2",
        "loss._target_=torch.nn.CrossEntropyLoss",
        "loss.weight=[1,2,3,4]",
        "optimizer={_target_: torch.optim.RMSprop, lr: 0.004}",
        "scheduler._target_=torch.optim.lr_scheduler.StepLR",
        "scheduler.step_size=1",
        "logger._target_=lightning.pytorch.loggers.CSVLogger",
    )
    checkpoint = torch.load(directory / "last.ckpt")
    (group,) = checkpoint["optimizer_states"][0]["param_groups"]
    assert "alpha" in group
    assert group["lr"] == pytest.approx(0.004 * 0.1**2)
    assert checkpoint["state_dict"]["loss.weight"].tolist() == [1, 2, 3, 4]
    assert "val_loss" in next(directory.rglob("metrics.csv")).read_text()
    assert train.main([f"experiment={directory / 'config.yaml'}", "--cfg"]) == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("module: untrusted.Module", "allow=untrusted"),
        ("loss: {_target_: untrusted.Loss}", "allow=untrusted"),
        ("callbacks: {a: {_target_: lightning.pytorch.callbacks.Timer, b: {_target_: os.system}}}", "allow=os"),
        ("loss: {_target_: torch.nn.modules.module.OrderedDict}", "must name a class of that library"),
    ],
)
def test_file_cannot_import_a_component_without_allow(text, message, run_refused):
    Path("mine.yaml").write_text(f"extends: demo\n{text}\n")
    assert message in run_refused(train, "experiment=mine.yaml", *SMALL)


@pytest.mark.parametrize("attribute", ["", "classifier", "classifier.network"])
def test_weights_accept_the_networks_own_state_dict(attribute):
    settings = ["data.recordings=1", "data.seconds=1"]
    _, first = bearing.build(*settings)
    torch.save(first.get_submodule(attribute).state_dict(), "weights.pt")
    _, second = bearing.build(*settings, "seed=1", "model.weights=weights.pt")
    torch.testing.assert_close(second.state_dict(), first.state_dict())


def test_predictions_hold_logits_and_their_softmax(run_training):
    directory, metrics = run_training(*SMALL, "trainer.max_epochs=2")
    with (directory / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    logits, probabilities = (
        torch.tensor([[float(row[f"{prefix}_{name}"]) for name in metrics["classes"]] for row in rows])
        for prefix in ("logit", "probability")
    )
    torch.testing.assert_close(probabilities, logits.softmax(dim=1))
    expected = -np.mean([np.log(float(row[f"probability_{row['label']}"])) for row in rows])
    assert metrics["test"]["log_loss"] == pytest.approx(expected, rel=1e-4)


def test_few_shot_run_needs_no_validation_labels(run_training):
    directory, metrics = run_training(*SMALL, "split.shots=3", "split.validation=0", "trainer.max_epochs=3")
    assert metrics["split"]["windows"] | {"test": 0} == {"train": 12, "validation": 0, "test": 0}
    assert metrics["validation"]["epoch"] == 3
    assert bearing.load(directory).diagnose(SIGNALS[0], sample_rate=12_000).label
