"""Plugins and Trainer arguments in sweeps and cross-validations."""

import csv
import json
import shlex
import sys
from pathlib import Path

import pytest
import yaml

from bearing import crossvalidate, sweep
from bearing.experiments import runner
from bearing.sweeps.search import SweepPlan
from bearing.sweeps.sweep_file import read_sweep_file

TINY = [
    *("data.recordings=1", "data.seconds=1", "model=compact", "image=waveform", "window.length=256"),
    *("trainer.max_epochs=2", "loader.epoch_size=64"),
]
METHOD = """
import bearing

class ScaledLoss(bearing.NetworkModule):
    def __init__(self, scale=1.0, **kwargs):
        super().__init__(**kwargs)
        self.scale = scale

    def training_step(self, batch, batch_index):
        return self.scale * super().training_step(batch, batch_index)
"""


@pytest.fixture
def method_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("study_method.py").write_text(METHOD)
    yield Path("study_method.py")
    sys.modules.pop("study_method", None)


def write_sweep_file(**content):
    Path("grid.yaml").write_text(yaml.safe_dump({"method": "grid"} | content, sort_keys=False))
    return "grid.yaml"


def nest_parameters(**parameters):
    return {"parameters": parameters}


def test_nested_parameters_equal_dotted_ones():
    nested = {
        "model": nest_parameters(name={"values": ["compact"]}, dropout={"values": [0, 0.5]}),
        "callbacks": nest_parameters(ema=nest_parameters(decay={"values": [0.9]})),
    }
    dotted = {
        "model": {"values": ["compact"]},
        "model.dropout": {"values": [0, 0.5]},
        "callbacks.ema.decay": {"values": [0.9]},
    }
    assert read_sweep_file(write_sweep_file(parameters=nested)) == read_sweep_file(write_sweep_file(parameters=dotted))


@pytest.mark.parametrize(
    ("parameters", "arguments", "cause"),
    [
        ({"model": nest_parameters(dropout={"value": 0}), "model.dropout": {"value": 0.5}}, [], "model.dropout twice"),
        ({"model": nest_parameters(dropout={"value": 0}) | {"values": ["compact"]}}, [], "`values`"),
        ({"model": nest_parameters(dropout={"value": 0})}, ["model.dropout=0.1"], "is swept"),
        ({"module": {"value": "a.B"}}, ["module._target_=a.C"], "is swept"),
        ({"seed": {"value": 0}}, ["trainer.limit_val_batches=0"], "trainer.limit_val_batches"),
        ({"seed": {"value": 0}}, ["trainer.limit_test_batches=1"], "trainer.limit_test_batches"),
        ({"seed": {"value": 0}}, ["wandb.upload_checkpoint=true"], "upload no files"),
    ],
)
def test_invalid_sweep_is_rejected_before_any_trial(parameters, arguments, cause, run_refused):
    assert cause in run_refused(sweep, write_sweep_file(parameters=parameters), *arguments)
    assert not Path("checkpoints").exists()


@pytest.mark.parametrize(
    "content",
    [
        {"command": ["module=untrusted.Module"]},
        {"command": ["callbacks.hook._target_=untrusted.Hook", "allow=untrusted"]},
        {"command": ["trainer.profiler={_target_: untrusted.Profiler}"]},
        {"parameters": {"module": {"values": [None, "untrusted.Module"]}}},
        {"parameters": {"loss": nest_parameters(_target_={"values": ["torch.nn.CrossEntropyLoss", "untrusted.Loss"]})}},
        {"parameters": {"logger": {"values": [{"_target_": None}, {"_target_": "untrusted.Logger"}]}}},
    ],
)
def test_sweep_file_imports_components_only_with_allow(content, run_refused):
    Path("untrusted.py").write_text("open('imported', 'w')")
    file = write_sweep_file(**{"parameters": {"seed": {"value": 0}}} | content)
    assert "allow=untrusted" in run_refused(sweep, file)
    SweepPlan(read_sweep_file(file), ["allow=untrusted"], None).compose_first_config()
    assert not Path("imported").exists()


def test_swept_components_give_the_same_results_as_train(method_file, run_training):
    file = write_sweep_file(
        command=["callbacks.ema._target_=lightning.pytorch.callbacks.EMAWeightAveraging"],
        parameters={
            "module": nest_parameters(scale={"values": [1, 100]}),
            "callbacks": nest_parameters(ema=nest_parameters(decay={"value": 0.5})),
        },
    )
    components = [
        "module=study_method.ScaledLoss",
        "loss._target_=torch.nn.MultiMarginLoss",
        "optimizer._target_=torch.optim.SGD",
        "callbacks.save._target_=lightning.pytorch.callbacks.ModelCheckpoint",
        "logger._target_=lightning.pytorch.loggers.CSVLogger",
        "trainer.val_check_interval=1",
    ]
    assert sweep.main([file, *TINY, *components, "output_dir=study"]) == 0
    with Path("study/trials.csv").open() as table:
        first, second = (float(row["train_loss"]) for row in csv.DictReader(table))
    assert second > 10 * first
    for directory in (Path("study/trials/0000"), Path("study/trials/0001")):
        assert "val_loss" in next(directory.rglob("metrics.csv")).read_text()
        assert list(directory.glob("checkpoints/*.ckpt"))

    metrics = json.loads(Path("study/metrics.json").read_text())
    _, expected = run_training(*shlex.split(Path("study/best_command.txt").read_text().partition("bearing train ")[2]))
    assert len(metrics["history"]) == 4
    assert (metrics["validation"], metrics["test"]) == (expected["validation"], expected["test"])


@pytest.mark.parametrize(
    "parameters",
    [{"module": {"values": [None, "study_method.ScaledLoss"]}}, {"experiment": {"values": ["demo", "method.yaml"]}}],
)
def test_identity_covers_code_of_later_trials_but_not_the_logger(parameters, method_file, run_refused):
    Path("method.yaml").write_text("module: study_method.ScaledLoss")
    arguments = [write_sweep_file(parameters=parameters), *TINY, "allow=study_method", "count=1", "output_dir=study"]
    arguments.append("test.enabled=false")
    assert sweep.main([*arguments, "logger._target_=lightning.pytorch.loggers.CSVLogger", "logger.name=secret"]) == 0
    assert "secret" not in Path("study/study.json").read_text()
    assert sweep.main(arguments) == 0
    method_file.write_text(METHOD + "# edited\n")
    assert "its outside code" in run_refused(sweep, *arguments)


def test_baselines_inherit_no_component_of_a_recipe(method_file, monkeypatch):
    fits, fit_module = [], runner.fit_module

    def record_fit(trainer, module, *rest):
        fit_module(trainer, module, *rest)
        callback_names = {type(callback).__name__ for callback in trainer.callbacks}
        optimizer_name = type(trainer.optimizers[0]).__name__
        fits.append((type(module).__name__, optimizer_name, "Timer" in callback_names, len(module.history)))

    monkeypatch.setattr(runner, "fit_module", record_fit)
    shared = [*TINY, "model=wdcnn", "baselines=[wdcnn,forest]", "output_dir=study", "module=study_method.ScaledLoss"]
    shared += ["optimizer._target_=torch.optim.SGD", "callbacks.timer._target_=lightning.pytorch.callbacks.Timer"]
    assert crossvalidate.main([*shared, "recipe=name=a", "recipe=trainer.val_check_interval=1 name=b"]) == 0
    assert list(json.loads(Path("study/summary.json").read_text())["recipes"]) == ["a", "b", "wdcnn", "forest"]
    assert fits == [
        ("ScaledLoss", "SGD", True, 2),
        ("ScaledLoss", "SGD", True, 4),
        ("NetworkModule", "AdamW", False, 2),
    ]
