import subprocess
import sys

import pytest
from omegaconf import OmegaConf

import bearing
from bearing import InputError, train
from bearing.config.compose import compose
from bearing.config.presets import GROUPS, list_presets
from bearing.config.reference import format_reference
from bearing.training.run_directory import save_config


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("model.learning_rat=0.1", "Did you mean 'model.learning_rate'"),
        ("trainer.max_epoch=3", "trainer.max_epochs"),
        ("model=alexnett", "Did you mean 'alexnet'"),
        ("experiment=cwru_drive_4", "cwru_drive_end_4"),
        ("model.dropout=1.5", "below 1"),
        ("model.learning_rate=fast", "model.learning_rate=fast is not valid: it must be a number."),
        ("image.lags=[1,a]", "it must be a list of whole numbers, such as [1,2] or null."),
        ("model.learning_rate=.nan", "finite"),
        ("trainer.max_epochs=2.5", "trainer.max_epochs"),
        ("model.schedule=one_cicle", "one_cycle"),
        ("image.lags=[0,1]", "at least 1"),
        ("image.lags=[1,", "Cannot read"),
        ("image.threshold=[1]", "image.threshold"),
        ("split.train=0.9", "leave a fraction"),
        ("loss.gamma=2", "loss._target_"),
        ("callbacks.stop.patience=2", "callbacks.stop._target_"),
        ("loader.on_device=maybe", "auto, true or false"),
        ("data.root=somewhere", "data=files"),
        ("data=files", "data.root"),
        ("model.name=alexnet", "model=alexnet"),
        ("epochs", "key=value"),
    ],
)
def test_invalid_override_error_names_the_fix(argument, message):
    with pytest.raises(InputError) as error:
        compose([argument])
    assert message in str(error.value)


def test_overrides_accept_python_literals():
    config = compose(["model.learning_rate=1e-05", "model.patience=None", "model.freeze=True", "image.lags=[2, 4]"])
    assert (config.model.learning_rate, config.model.patience, config.model.freeze) == (1e-5, None, True)
    assert config.image.lags == [2, 4]


@pytest.mark.parametrize("name", ["2024", "yes", "a: b", "[old] é", "1e3"])
def test_path_override_is_not_parsed_as_yaml(name, tmp_path):
    assert compose(["data=files", f"data.root={name}"]).data.root == str(tmp_path / name)


@pytest.mark.parametrize("model", ["squeezenet", "alexnet"])
def test_only_the_demonstration_starts_from_random_weights(model):
    assert compose([f"model={model}"]).model.weights is None
    for data in (["data=cwru"], ["experiment=cwru_fan_end_10"], ["data=files", "data.root=x"]):
        assert compose([*data, f"model={model}"]).model.weights == "imagenet"


def test_user_files_default_to_robust_recipe_and_auto_split():
    for arguments in (["data=files", "data.root=x"], ["data.manifest=x.csv"]):
        config = compose(arguments)
        assert (config.model.name, config.image.name, config.split.name) == ("compact", "fingerprint", "auto")


@pytest.mark.parametrize(
    "choice", [f"{group}={name}" for group in ("experiment", *GROUPS) for name in list_presets(group)]
)
def test_every_preset_composes_and_its_saved_config_repeats_it(choice, tmp_path):
    needed = {"data=public": ["data.dataset=x"], "data=files": ["data.root=x"], "split=column": ["split.column=part"]}
    config = compose([choice, *needed.get(choice, [])])
    save_config(config, "", tmp_path)
    assert compose([f"experiment={tmp_path / 'config.yaml'}"]) == config


def test_experiment_file_extends_a_preset(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "extends: cwru_drive_end_10\ndata:\n  classes: {good: {fault: normal}, bad: {fault: [inner, outer]}}\n"
    )
    config = compose(["experiment=mine.yaml", "data.select.load_hp=2"])
    assert list(config.data.classes) == ["good", "bad"]
    assert config.data.select["load_hp"] == 2
    assert config.data.select["sensor"] == "drive_end"


def test_reference_of_settings_agrees_with_the_config_classes(repository):
    assert (repository / "docs/settings.md").read_text() == format_reference()


def test_help_errors_and_kernels_do_not_import_torch():
    program = """
import sys, importlib, bearing
for name in ("train", "evaluate", "diagnose", "sweep", "crossvalidate", "reproduce", "cache"):
    main = importlib.import_module(f"bearing.{name}").main
    assert (main(["--help"]), main(["nonsense=1"])) == (0, 2), name
assert "numba" not in sys.modules
bearing.colour_recurrence, bearing.recurrence_plot, bearing.read_recording
assert "torch" not in sys.modules
"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_interpolations_resolve_in_overrides_and_yaml(tmp_path, monkeypatch):
    monkeypatch.setenv("SITE", "north")
    monkeypatch.setenv("EPOCHS", "3")
    monkeypatch.setenv("NETWORK", "alexnet")
    (tmp_path / "mine.yaml").write_text("extends: demo\nwandb:\n  name: ${oc.env:SITE}-${trainer.max_epochs}\n")
    overrides = ["model=${oc.env:NETWORK}", "output_dir=runs/${model.name}", "trainer.max_epochs=${oc.env:EPOCHS}"]
    config = compose(["experiment=mine.yaml", *overrides, "image.lags=[${loader.batch_size},2]"])
    assert config.output_dir == str(tmp_path / "runs/alexnet")
    assert (config.wandb.name, config.trainer.max_epochs, config.image.lags) == ("north-3", 3, [32, 2])


@pytest.mark.parametrize("value", ["${model.nam}", "${oc.env:NOT_SET_ANYWHERE}", "${output_dir}", "${", "${x:1}"])
def test_unresolvable_interpolation_names_its_key(value):
    with pytest.raises(InputError, match="output_dir"):
        compose([f"output_dir={value}"])


def test_literal_interpolation_text_survives_a_saved_config(tmp_path):
    (tmp_path / "${HOME}").mkdir()
    config = compose(["data=files", "data.root=${HOME}", r"wandb.name=\${seed}"])
    assert (config.data.root, config.wandb.name) == (str(tmp_path / "${HOME}"), "${seed}")
    save_config(config, "", tmp_path)
    assert compose(["experiment=config.yaml"]) == config


def test_hydra_prefixes_are_accepted():
    assert compose(["+experiment=robust", "++seed=3"]) == compose(["experiment=robust", "seed=3"])


def test_cfg_prints_the_resolved_config_and_trains_nothing(capsys, tmp_path):
    arguments = ["experiment=cwru_drive_end_10", "wandb.name=${model.name}", "output_dir=run"]
    assert train.main([*arguments, "--cfg"]) == 0
    printed = OmegaConf.create(capsys.readouterr().out)
    assert printed.wandb.name == "squeezenet"
    assert compose(printed) == compose(arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("experiment=cwru_drive_end_10", "model.weights=imagenet"),
        ("model=twodpca", "model.components=10"),
        ("data=files", "trainer.max_epochs=12"),
    ],
)
def test_help_shows_the_values_of_the_chosen_presets(choice, expected, capsys):
    assert train.main([choice, "--help"]) == 0
    assert f"  {expected} " in capsys.readouterr().out


@pytest.mark.parametrize("convert", [dict, OmegaConf.create])
def test_mapping_composes_as_the_command_line_does(convert):
    settings = {"model": {"name": "alexnet", "dropout": 0.1}, "image.lags": [2, 4], "wandb": {"name": "${image.name}"}}
    arguments = ["model=alexnet", "model.dropout=0.1", "image.lags=[2,4]", "wandb.name=colour_recurrence"]
    assert compose(convert(settings)) == compose(arguments)


def test_build_and_the_datamodule_take_a_dictconfig():
    root = OmegaConf.create({"length": 512, "run": {"data": {"recordings": 1}, "image": "spectrum", "model": "pca"}})
    root.run.window = {"length": "${length}"}
    data, module = bearing.build(root.run)
    assert isinstance(module, bearing.NeighbourModule)
    assert data.task.window.length == 512
    assert bearing.BearingDataModule(root.run).task.digest == data.task.digest
    assert bearing.BearingDataModule(root.run, window={"seconds": 0.1}).task.windows["test"].indexes[0].length == 1200


def test_diagnose_and_monitor_do_not_import_omegaconf():
    program = """
import sys, bearing
from bearing import diagnose, monitor
manifest = bearing.simulate_wear("pump", days=2)
monitor.main([f"manifest={manifest}"])
assert diagnose.main([f"manifest={manifest}", "channel=0"]) == 0
assert "onnxruntime" in sys.modules and "omegaconf" not in sys.modules
"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
