import csv
import json
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from bearing import InputError, sweep
from bearing.config.presets import list_presets
from bearing.experiments import runner
from bearing.experiments.plan import TrialRecord
from bearing.sweeps.search import SweepPlan
from bearing.sweeps.sweep_file import read_sweep_file

GRID = {"model.learning_rate": {"values": [1e-6, 0.01]}, "model.dropout": {"values": [0.0, 0.5]}}

NEIGHBOUR = ["data.recordings=1", "data.seconds=1.5", "image=spectrum", "image.shape=[16,32]", "model=twodpca"]


def write_sweep_file(**content):
    Path("custom.yaml").write_text(yaml.safe_dump({"method": "grid", "parameters": GRID} | content, sort_keys=False))
    return "custom.yaml"


def read_trials(directory="study"):
    with Path(directory, "trials.csv").open() as file:
        return list(csv.DictReader(file))


def test_grid_saves_and_tests_only_the_winner(fast_settings, run_training):
    assert sweep.main([write_sweep_file(), *fast_settings, "output_dir=study"]) == 0
    rows = read_trials()
    assert [(row["model.learning_rate"], row["model.dropout"]) for row in rows] == [
        (rate, dropout) for rate in ("1e-06", "0.01") for dropout in ("0.0", "0.5")
    ]
    assert not any(column.startswith("test") for column in rows[0])
    best = min(rows, key=lambda row: float(row["val_loss"]))
    assert [path.name for path in Path("study/trials").glob("*.ckpt")] == [f"{int(best['trial']):04}.ckpt"]
    assert "data:image/png" in Path("study/report.html").read_text()

    metrics = json.loads(Path("study/metrics.json").read_text())
    _, repeated = run_training(*shlex.split(Path("study/best_command.txt").read_text().partition("bearing train ")[2]))
    assert (repeated["validation"], repeated["test"]) == (metrics["validation"], metrics["test"])


def test_failed_trial_is_recorded_and_the_sweep_continues(fast_settings, run_refused):
    file = write_sweep_file(parameters={"model.dropout": {"values": [2, 0.1, 0.2]}})
    assert sweep.main([file, *fast_settings, "output_dir=study", "keep_checkpoints=true"]) == 0
    assert [row["state"] for row in read_trials()] == ["failed", "complete", "complete"]
    assert "below 1" in read_trials()[0]["error"]
    assert len(list(Path("study/trials").glob("*.ckpt"))) == 2
    assert "differs in seed" in run_refused(sweep, file, *fast_settings, "output_dir=study", "seed=5")


def test_bayesian_search_prunes_and_can_be_extended(fast_settings):
    parameters = {
        "model.learning_rate": {"distribution": "log_uniform_values", "min": 1e-7, "max": 0.03},
        "model.dropout": {"distribution": "q_uniform", "min": 0.05, "max": 0.5, "q": 0.1},
        "loader.batch_size": {"min": 30, "max": 40},
        "augment.noise_db": {"values": [[0, 5], [5, 9]]},
    }
    file = write_sweep_file(method="bayes", parameters=parameters, early_terminate={"type": "hyperband", "min_iter": 1})
    arguments = [file, *fast_settings, "loader.epoch_size=256", "augment.noise_share=0.5", "output_dir=study"]
    assert sweep.main([*arguments, "count=4"]) == 0
    first = read_trials()
    assert sweep.main([*arguments, "count=11"]) == 0
    assert read_trials()[:4] == first
    assert {row["state"] for row in read_trials()} == {"complete", "pruned"}
    assert len({row["model.learning_rate"] for row in read_trials()}) == 11


def test_killed_sweep_resumes_with_two_workers(fast_settings, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    file = write_sweep_file(parameters=GRID | {"seed": {"values": [0, 1, 2]}})
    command = [sys.executable, "-m", "bearing.sweep", file, *fast_settings]
    killed = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while not list(Path().glob("checkpoints/*/trials/0001.json")):
        assert killed.poll() is None
        time.sleep(0.01)
    killed.kill()
    killed.wait()
    (directory,) = Path("checkpoints").iterdir()
    finished_count = len(list(directory.glob("trials/*.json")))

    workers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    lines = [line for worker in workers for line in worker.communicate(timeout=300)[0].splitlines()]
    assert [worker.returncode for worker in workers] == [0, 0]
    assert sum("(of 12)" in line for line in lines) == 12 - finished_count
    assert [row["state"] for row in read_trials(directory)] == ["complete"] * 12


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ({"controller": {"type": "local"}}, "controller"),
        ({"method": "custom"}, "custom"),
        ({"metric": {"name": "test_accuracy"}}, "test_accuracy"),
        ({"metric": {"name": "val_loss", "target": 0.1}}, "target"),
        ({"parameters": {"model.dropout": {"distribution": "beta", "min": 0, "max": 1}}}, "beta"),
        (
            {"parameters": {"model.dropout": {"values": [0, 0.5], "probabilities": [0.5, 0.5]}}},
            "probabilities",
        ),
        ({"parameters": {"model.dropout": {"min": 0.0, "max": 0.5}}}, "continuous"),
        ({"metric": {"name": "val_accuracy"}}, "goal: maximize"),
        ({"method": "random", "parameters": {"model.dropout": {"min": 0.0, "max": 0.5, "q": 0.1}}}, "`q`"),
        ({"parameters": {"model.dropout": {"values": [0, 0.5], "max": 0.2}}}, "`max`"),
        ({"parameters": {"model.dropout": {"value": 0, "values": [0, 0.5]}}}, "`values`"),
        ({"parameters": {"model.droput": {"values": [0]}}}, "model.dropout"),
        ({"early_terminate": {"type": "hyperband", "min_iter": 1, "strict": True}}, "strict"),
        ({"command": ["${env}", "${args_json}"]}, "args_json"),
    ],
)
def test_unsupported_option_is_rejected_by_name(content, name, run_refused):
    assert name in run_refused(sweep, write_sweep_file(**content))


@pytest.mark.parametrize("name", list_presets("sweep"))
def test_built_in_sweep_files_accept_other_data(name):
    file = read_sweep_file(f"conf/sweep/{name}.yaml")
    assert SweepPlan(file, [], None).compose_first_config().data.name == "cwru"
    assert SweepPlan(file, ["data=simulated"], None).compose_first_config().model.weights is None
    with pytest.raises(InputError, match="is swept"):
        SweepPlan(file, ["model.learning_rate=1"], None)


def test_sweep_file_accepts_the_console_script():
    file = write_sweep_file(command=["bearing", "train", "model=compact", "${args_no_hyphens}"])
    assert read_sweep_file(file).arguments == ["model=compact"]


def test_winner_retains_its_training_notes(user_run, write_classes):
    extra_arguments = ["data=files", f"data.root={write_classes('later', seed=9)}", f"model.weights={user_run}"]
    assert sweep.main([write_sweep_file(), *extra_arguments, "trainer.max_steps=1", "count=1", "output_dir=study"]) == 0
    assert "started from an earlier checkpoint" in Path("study/report.html").read_text()


def test_resume_retries_failed_read_trials(fast_settings, run_refused, monkeypatch):
    arguments = [write_sweep_file(), *fast_settings, "count=1", "output_dir=study"]
    with monkeypatch.context() as patch:
        patch.setattr(runner, "fit_module", lambda *_, **__: 1 / 0)
        assert "No trial succeeded" in run_refused(sweep, *arguments)
    assert sweep.main(arguments) == 0
    assert [row["state"] for row in read_trials()] == ["complete"]


@pytest.mark.parametrize("seed_position", ["first", "last", "nowhere"])
def test_ranking_uses_the_mean_over_seeds(seed_position, monkeypatch):
    losses = {(1, 0): 0.9, (1, 1): 0.1, (1, 2): 0.9, (2, 0): 0.5, (2, 1): 0.4, (2, 2): 0.3}
    compute_results = runner.compute_results

    def compute_fixed_losses(config, *rest):
        metrics, predictions = compute_results(config, *rest)
        metrics["validation"]["val_loss"] = losses[config.model.components, config.seed]
        return metrics, predictions

    monkeypatch.setattr(runner, "compute_results", compute_fixed_losses)
    swept, seed = {"model.components": {"values": [1, 2]}}, {"seed": {"values": [0, 1, 2]}}
    file = write_sweep_file(parameters={"first": seed | swept, "last": swept | seed, "nowhere": swept}[seed_position])
    assert sweep.main([file, *NEIGHBOUR, "output_dir=study", *(["seeds=3"] if seed_position == "nowhere" else [])]) == 0
    metrics = json.loads(Path("study/metrics.json").read_text())
    assert metrics["settings"] == {"model.components": 2, "seed": 0}
    assert metrics["over_seeds"]["accuracy"]["mean"] == statistics.mean(metrics["over_seeds"]["accuracies"])
    assert len(metrics["over_seeds"]["accuracies"]) == len(list(Path("study/trials").glob("*.ckpt"))) == 3
    assert json.loads(Path("study/findings.json").read_text())["lines"][0] == "Best: model.components=2."
    assert len(Path("study/predictions.csv").read_text().splitlines()) == 1 + metrics["test"]["windows"]


def test_all_seeds_share_one_split(monkeypatch):
    held_out, fit = [], runner.fit_module

    def record_test_spans(trainer, module, data, directory):
        held_out.append([span.signal.name for span in data.task.split.spans["test"]])
        fit(trainer, module, data, directory)

    monkeypatch.setattr(runner, "fit_module", record_test_spans)
    file = write_sweep_file(parameters={"seed": {"values": [3, 4, 5]}})
    assert sweep.main([file, *NEIGHBOUR, "data.recordings=4", "split=group", "output_dir=study"]) == 0
    assert held_out == [held_out[0]] * 3


def test_remaining_seeds_are_skipped_when_the_first_is_pruned(fast_settings):
    parameters = {"model.learning_rate": {"distribution": "log_uniform_values", "min": 1e-7, "max": 0.03}}
    file = write_sweep_file(method="bayes", parameters=parameters, early_terminate={"type": "hyperband", "min_iter": 1})
    assert (
        sweep.main([file, *fast_settings, "loader.epoch_size=128", "count=6", "seeds=2", "seed=7", "output_dir=study"])
        == 0
    )
    first_seeds, second_seeds = read_trials()[::2], read_trials()[1::2]
    assert [row["seed"] for row in read_trials()] == ["7", "8"] * 6
    for column in ("model.learning_rate", "state"):
        assert [row[column] for row in first_seeds] == [row[column] for row in second_seeds]
    assert {row["val_loss"] for row in second_seeds if row["state"] == "pruned"} == {""}


def test_invalid_seed_parameters_are_rejected(run_refused):
    assert "bias" in run_refused(
        sweep, write_sweep_file(method="random", parameters=GRID | {"seed": {"min": 0, "max": 99}})
    )
    assert "its own seeds" in run_refused(
        sweep, write_sweep_file(parameters=GRID | {"seed": {"values": [0, 1]}}), "seeds=2"
    )


def test_missing_winner_checkpoint_is_retrained():
    arguments = [write_sweep_file(parameters={"model.components": {"values": [2]}}), *NEIGHBOUR, "output_dir=study"]
    assert sweep.main(arguments) == 0
    before = json.loads(Path("study/metrics.json").read_text())
    for name in ("metrics.json", "best.ckpt", "trials/0000.ckpt"):
        Path("study", name).unlink()
    assert sweep.main(arguments) == 0
    assert json.loads(Path("study/metrics.json").read_text())["test"] == before["test"]


def test_winner_is_tested_only_if_test_is_enabled():
    arguments = [write_sweep_file(parameters={"model.components": {"values": [2]}}), *NEIGHBOUR, "output_dir=study"]
    assert sweep.main([*arguments, "test.enabled=false"]) == 0
    assert "test" not in json.loads(Path("study/metrics.json").read_text())
    assert sweep.main(arguments) == 0
    assert "test" in json.loads(Path("study/metrics.json").read_text())


def test_study_that_lacks_a_newer_setting_is_found_and_resumed(run_refused):
    arguments = [write_sweep_file(parameters={"model.components": {"values": [1, 2]}}), *NEIGHBOUR, "split=auto"]
    assert sweep.main([*arguments, "count=1", "output_dir=checkpoints/custom-0123abcd"]) == 0
    path = Path("checkpoints/custom-0123abcd/study.json")
    saved = json.loads(path.read_text())
    del saved["identity"]["split.seed"]
    path.write_text(json.dumps(saved))
    assert sweep.main(arguments) == 0
    assert list(Path("checkpoints").iterdir()) == [path.parent]
    assert len(read_trials(path.parent)) == 2
    assert "add: split.seed=null" in run_refused(sweep, *arguments, "split.seed=1", f"output_dir={path.parent}")


def test_identity_mismatch_lists_the_arguments_that_resume(run_refused):
    arguments = [
        write_sweep_file(parameters={"model.components": {"values": [1]}}),
        "model=twodpca",
        "output_dir=study",
    ]
    assert sweep.main([*arguments, *NEIGHBOUR, "window.overlap=0"]) == 0
    extra_arguments = shlex.split(run_refused(sweep, *arguments, *NEIGHBOUR[:2]).partition("add: ")[2])
    assert {"image=spectrum", "window.overlap=0.0"} < {*extra_arguments}
    assert sweep.main([*arguments, *NEIGHBOUR[:2], *extra_arguments]) == 0


@pytest.mark.parametrize(
    ("earlier", "losses", "expected"),
    [
        ([1, 2], [5, 1.5], False),  # W&B keeps the ranks up to int(n / eta), counted from 0.
        ([1, 2], [5, 2.5], True),
        ([1, 2], [0.5, 2.5], False),  # The best value so far counts.
        ([1, 2, 9, 9, 9], [5, 2.5], False),  # Pruned trials count too.
        ([1], [5, 2], True),
        ([], [5, 2], False),
    ],
)
def test_hyperband_matches_the_wandb_rule(earlier, losses, expected):
    def create_history(values):
        return [{"epoch": index + 1, "val_loss": value} for index, value in enumerate(values)]

    stopping = {"type": "hyperband", "min_iter": 1, "max_iter": 6, "s": 1}
    plan = SweepPlan(read_sweep_file(write_sweep_file(early_terminate=stopping)), [], None)
    records = [
        TrialRecord(
            index, {"x": index}, "pruned" if loss == 9 else "complete", 0, {"history": create_history([9, loss])}
        )
        for index, loss in enumerate(earlier)
    ]
    assert not plan.should_prune({}, create_history([99]), records)
    assert plan.should_prune({}, create_history(losses), records) == expected


@pytest.mark.parametrize(
    "content",
    [
        {"command": ["model=untrusted.Network"]},
        {"command": ["model=untrusted.Network", "allow=untrusted"]},
        {"command": ["experiment=untrusted.yaml"], "parameters": {"allow": {"value": "untrusted"}}},
        {"parameters": {"model": {"values": ["compact", "untrusted.Network"]}}},
    ],
)
def test_sweep_file_imports_plugins_only_with_allow(content, run_refused):
    Path("untrusted.py").write_text("open('imported', 'w')")
    Path("untrusted.yaml").write_text("use: {model: untrusted.Network}")
    assert "allow=untrusted" in run_refused(sweep, write_sweep_file(**content))
    assert not Path("imported").exists()


def test_sweep_file_expands_wandb_macros_and_preserves_interpolations(monkeypatch):
    monkeypatch.setenv("EPOCHS", "3")
    command = ["${env}", "trainer.max_epochs=${envvar:EPOCHS}", "seed=${trainer.max_epochs}", "${args_no_hyphens}"]
    assert SweepPlan(read_sweep_file(write_sweep_file(command=command)), [], None).compose_first_config().seed == 3
