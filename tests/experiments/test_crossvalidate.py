import csv
import json
import os
import statistics
from pathlib import Path

import numpy as np
import pytest
import torch

import bearing
from bearing import crossvalidate, evaluate
from bearing.experiments import baselines, runner
from bearing.experiments.statistics import compute_paired_tests
from bearing.reporting.tables import format_latex_tables, format_markdown_tables

NEIGHBOUR = ["image=spectrum", "image.shape=[16,32]", "model=twodpca"]
SIMULATED = ["data.recordings=1", "data.seconds=1.5"]
SHORT_TRAINING = ["trainer.max_epochs=1", "loader.epoch_size=128"]


@pytest.fixture
def manifest_argument(user_recordings):
    files = sorted(user_recordings.glob("*/*.wav"))
    lines = [f'"{path}",{path.parent.name},={index % 3}' for index, path in enumerate(files)]
    Path("table.csv").write_text("\n".join(["file,label,load", *lines]), encoding="utf-8")
    return "data.manifest=table.csv"


def run_comparison(*arguments):
    assert crossvalidate.main([*arguments, "output_dir=study"]) == 0
    return json.loads(Path("study/summary.json").read_text())


def read_csv_rows(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("mode", "result_count"), [("hold_out", 3), ("train_on", 6)])
def test_crossvalidate_runs_every_fold_with_the_forest_baseline(mode, result_count, manifest_argument):
    summary = run_comparison(manifest_argument, "column=load", f"mode={mode}", *NEIGHBOUR, "keep_checkpoints=true")
    assert len(summary["results"]) == len(summary["recipes"]["forest"]["results"]) == result_count
    assert all(pair["trained on"] != pair["tested on"] for pair in summary["results"])
    assert summary["accuracy"]["mean"] == pytest.approx(
        statistics.mean(pair["accuracy"] for pair in summary["results"])
    )
    assert summary["recipes"]["forest"]["accuracy"]["mean"] > 0.8
    assert [int(path.stem) for path in sorted(Path("study/trials").glob("*.ckpt"))] == summary["trials"]


def test_recipes_with_different_windows_share_folds_and_are_paired(manifest_argument):
    other = "recipe=window.sample_rate=8000 window.length=300 name=50% of <b>_|&"
    summary = run_comparison(
        manifest_argument, *NEIGHBOUR, "column=load", "seeds=2", "recipe=robust", other, "baselines=[]"
    )
    first, second = summary["recipes"].values()
    assert first["windows"] < second["windows"]
    for trials in zip(first["trials"], second["trials"], strict=True):
        first_recordings, second_recordings = (
            {row["recording"] for row in read_csv_rows(f"study/trials/{trial:04}.csv")} for trial in trials
        )
        assert first_recordings == second_recordings
    assert {unit: test["pairs"] for unit, test in second["paired_tests"].items()} == {"folds": 3, "recordings": 12}
    assert r"| 50% of \<b\>\_\|\& | " in Path("study/comparison.md").read_text(encoding="utf-8")
    assert r"50\% of \textless{}b\textgreater{}\_\textbar{}\& & " in Path("study/comparison.tex").read_text("utf-8")
    assert "<b>" not in Path("study/report.html").read_text(encoding="utf-8")


def test_baselines_inherit_augmentation_and_test_noise(monkeypatch):
    spectra = []

    class SpyForest(baselines.RandomForestClassifier):
        def fit(self, features, labels):
            spectra.append(features)
            return super().fit(features, labels)

    monkeypatch.setattr(baselines, "RandomForestClassifier", SpyForest)
    noisy = "recipe=augment.noise_share=1 augment.noise_db=[-20,-20] test.noise_db=-20 name=noisy"
    recipes = ["recipe=name=clean", "recipe=model.dropout=0.1 name=same", noisy]
    summary = run_comparison(
        *SIMULATED, *SHORT_TRAINING, "image=waveform", "model=compact", *recipes, "baselines=[forest,wdcnn]"
    )
    baseline_rows = [f"{baseline} beside {name}" for baseline in ("wdcnn", "forest") for name in ("clean", "noisy")]
    assert list(summary["recipes"]) == ["clean", "same", "noisy", *baseline_rows]
    assert [summary["recipes"][name]["noise_db"] for name in baseline_rows] == [None, -20] * 2
    assert np.std(spectra[1]) < np.std(spectra[0]) / 2  # White noise flattens a spectrum.
    assert summary["recipes"]["forest beside noisy"]["errors"] > summary["recipes"]["forest beside clean"]["errors"]


def test_forest_features_are_invariant_to_gain_and_offset():
    windows = np.random.default_rng(0).standard_normal((2, 1024))
    assert baselines.LogWelchSpectrum()(30 * windows + 1) == pytest.approx(baselines.LogWelchSpectrum()(windows))


def test_rqa_baseline_classifies_and_can_join_a_finished_study(manifest_argument):
    arguments = manifest_argument, *NEIGHBOUR, "column=load"
    first = run_comparison(*arguments)
    summary = run_comparison(*arguments, "baselines=[rqa,forest]")
    assert list(summary["recipes"])[1:] == ["forest", "rqa"]
    assert summary["recipes"]["forest"] == first["recipes"]["forest"]
    assert summary["recipes"]["rqa"]["windows"] == summary["recipes"]["forest"]["windows"]
    assert summary["recipes"]["rqa"]["accuracy"]["mean"] > 0.5  # Chance is 0.25.


def test_rqa_baseline_never_reuses_the_trials_of_the_forest():
    for baseline in ("forest", "rqa"):
        assert crossvalidate.main([*SIMULATED, *NEIGHBOUR, f"baselines=[{baseline}]"]) == 0
    records = [json.loads(path.read_text()) for path in Path("checkpoints").glob("*/trials/0001.json")]
    assert sorted(record["metrics"]["model"] for record in records) == ["forest", "rqa"]


def test_rqa_features_fit_lag_and_threshold_on_training_windows_only():
    generator = np.random.default_rng(0)

    def create_windows(period):
        signals = np.sin(2 * np.pi * np.arange(12_000) / period) + 0.3 * generator.standard_normal((2, 12_000))
        data = bearing.BearingDataModule.from_arrays(signals, ["a", "b"], sample_rate=12_000, window={"length": 1500})
        return data.task.windows["train"]

    train, features = create_windows(32), baselines.RQAFeatures()
    features.fit(train, create_windows(80))
    assert features.lag == pytest.approx(8, abs=1)
    measures = features(train.cut())
    assert measures[..., 0].mean() == pytest.approx(baselines.RQA_RECURRENCE_RATE, rel=0.15)
    assert features(32 * train.cut() + 1) == pytest.approx(measures, rel=0.01)


def test_forest_scores_each_fault_of_a_compound_label(manifest_argument):
    Path("table.csv").write_text(Path("table.csv").read_text("utf-8").replace(",ball,", ",inner+outer,"), "utf-8")
    summary = run_comparison(
        manifest_argument, *SHORT_TRAINING, "image=waveform", "window.length=512", "data.faults=[inner,outer]"
    )
    assert summary["recipes"]["forest"]["macro_auroc"]["mean"] > 0.9
    assert summary["recipes"]["forest"]["accuracy"]["mean"] > 0.8


def test_baselines_accept_speed_dependent_windows():
    speeds = ["data.recordings=4", "data.seconds=1.5", "window.revolutions=4"]
    summary = run_comparison(*speeds, *SHORT_TRAINING, "experiment=robust", "baselines=[wdcnn,forest,rqa]")
    assert list(summary["recipes"])[1:] == ["wdcnn", "forest", "rqa"]


def test_recipes_accept_plugin_code(repository, monkeypatch):
    monkeypatch.syspath_prepend(repository)
    plugins = "image=examples.spectrogram.Spectrogram model=examples.network.SmallNetwork"
    summary = run_comparison(*SIMULATED, *SHORT_TRAINING, "recipe=model=wdcnn", f"recipe={plugins}", "baselines=[]")
    assert list(summary["recipes"]) == ["model=wdcnn", plugins]


def test_comparison_resumes_and_rejects_an_edited_recipe(run_refused, capsys):
    Path("custom.yaml").write_text("window: {length: 512}")
    arguments = [*SIMULATED, *NEIGHBOUR, "seeds=2", "recipe=demo", "recipe=custom.yaml"]
    without_baselines = run_comparison(*arguments, "baselines=[]")
    capsys.readouterr()
    assert run_comparison(*arguments)["results"] == without_baselines["results"]
    trial_lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("trial ")]
    assert ["baseline=forest" in line for line in trial_lines] == [True] * 4
    assert list(run_comparison(*arguments, "baselines=[]")["recipes"]) == ["demo", "custom.yaml"]
    Path("custom.yaml").write_text("window: {length: 256}")
    assert "window.length of recipe custom.yaml" in run_refused(crossvalidate, *arguments, "output_dir=study")


def test_failed_fold_is_excluded_from_every_row(manifest_argument, run_refused, monkeypatch):
    compute_results = runner.compute_results
    monkeypatch.setattr(
        runner,
        "compute_results",
        lambda config, *rest: 1 / 0 if config.split.test_groups == ["=1"] else compute_results(config, *rest),
    )
    assert "1 of 6 runs failed" in run_refused(
        crossvalidate, manifest_argument, *NEIGHBOUR, "column=load", "output_dir=study"
    )
    for row in json.loads(Path("study/summary.json").read_text())["recipes"].values():
        assert [result["tested on"] for result in row["results"]] == ["=0", "=2"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["recipe=demo", "recipe=split.train=0.5"], "differ in split.train"),
        (["recipe=demo", "recipe=data.draw=1"], "differ in data.draw"),
        (["split=random", "recipe=demo", "recipe=window.length=512"], "differ in window.length"),
        (["window.first_samples=9000", "recipe=demo", "recipe=window.sample_rate=8000"], "window.sample_rate"),
        (["recipe=demo", "recipe=demo"], "same name"),
        (["recipe=demo seed=1"], "same seed"),
        (["recipe=demo", "recipe=demo model.compnents=3"], "In the recipe 'demo model.compnents=3'"),
        (["seeds=2", "test.enabled=false"], "test.enabled=false"),
        (["seeds=2", "mode=train_on"], "needs column"),
        (["column=rpm", "split=time"], "split would have no effect"),
        (["baselines=[forrest]"], "'forest'"),
    ],
)
def test_invalid_comparison_is_rejected_before_any_trial(arguments, cause, run_refused):
    assert cause in run_refused(crossvalidate, *SIMULATED, *NEIGHBOUR, *arguments)
    assert not Path("checkpoints").exists()


def test_paired_tests_are_exact_and_holm_corrected():
    first = dict.fromkeys("abcdefg", 0.5)
    always_better = {unit: 0.6 + index / 100 for index, unit in enumerate(first)}
    better_but_once = always_better | {"a": 0.49}
    tests = compute_paired_tests(first, [first, better_but_once, always_better])
    assert [test["p_uncorrected"] for test in tests] == [1, 4 / 2**7, 2 / 2**7]
    assert [test["p"] for test in tests] == [1, 2 * 4 / 2**7, 3 * 2 / 2**7]


def test_table_cells_are_escaped():
    tables = {"T": [{"a": "[x] \\input{y}\n\n| ~^$# --", "b": "1 ± 2"}]}
    assert format_markdown_tables(tables, []).splitlines()[-1] == r"| \[x\] \\input{y} \| \~^\$\# -- | 1 ± 2 |"
    cell = r"{[}x{]} \textbackslash{}input\{y\} \textbar{} \textasciitilde{}\textasciicircum{}\$\# -{}-"
    assert rf"{cell} & 1 $\pm$ 2 \\" in format_latex_tables(tables, []).splitlines()


def test_train_and_evaluate_save_predictions_for_every_test_window(run_training):
    run_directory, metrics = run_training(*SIMULATED, *NEIGHBOUR, "test.noise_db=-12")
    rows = read_csv_rows(run_directory / "predictions.csv")
    assert len(rows) == metrics["test"]["windows"]
    assert sum(row["label"] != row["predicted"] for row in rows) == metrics["test"]["errors"] > 0
    assert all(1.2 <= float(row["start_seconds"]) < float(row["stop_seconds"]) <= 1.5 for row in rows)
    assert all(
        max(metrics["classes"], key=lambda name: float(row[f"score_{name}"])) == row["predicted"] for row in rows
    )
    assert evaluate.main([f"checkpoint={run_directory / 'best.ckpt'}", "output_dir=again"]) == 0
    assert read_csv_rows("again/predictions.csv") == rows


@pytest.mark.parametrize(("length", "dense_inputs"), [(2048, 192), (550, 128), (64, 64)])
def test_wdcnn_has_the_published_layer_shapes(length, dense_inputs):
    data, module = bearing.build(*SIMULATED, "model=wdcnn", f"window.length={length}")
    shapes = [tuple(weights.shape) for weights in module.classifier.parameters() if weights.ndim > 1]
    assert shapes == [(16, 1, 64), (32, 16, 3), (64, 32, 3), (64, 64, 3), (64, 64, 3), (100, dense_inputs), (4, 100)]
    assert module(torch.stack([data.dataset("test")[index][0] for index in (0, 1)])).shape == (2, 4)


def test_edited_manifest_column_changes_the_identity(manifest_argument, run_refused):
    arguments = [manifest_argument, *NEIGHBOUR, "column=load", "baselines=[]"]
    assert crossvalidate.main(arguments) == 0
    (first,) = Path("checkpoints").iterdir()
    Path("table.csv").write_text(Path("table.csv").read_text("utf-8").replace("=1", "=2", 1), "utf-8")
    assert "its manifest columns" in run_refused(crossvalidate, *arguments, f"output_dir={first}")
    assert crossvalidate.main(arguments) == 0
    assert len(list(Path("checkpoints").iterdir())) == 2


def test_study_without_digests_resumes_unless_the_manifest_is_newer(manifest_argument, run_refused):
    arguments = [manifest_argument, *NEIGHBOUR, "baselines=[]", "output_dir=study"]
    assert crossvalidate.main(arguments) == 0
    path = Path("study/study.json")
    saved = json.loads(path.read_text())
    del saved["identity"]["its manifest columns"]
    path.write_text(json.dumps(saved))
    os.utime(path, (0, 0))
    assert "its manifest columns" in run_refused(crossvalidate, *arguments)
    path.touch()
    assert crossvalidate.main(arguments) == 0


def test_edited_plugin_code_changes_the_identity(run_refused, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    Path("study_width.py").write_text("WIDTH = 16\n")
    Path("study_image.py").write_text(
        "import bearing\nclass Start(bearing.ImageMaker):\n    def __call__(self, windows):\n"
        "        from study_width import WIDTH\n        return windows[:, None, None, :WIDTH]\n"
    )
    arguments = [*SIMULATED, "image=study_image.Start", "model=pca", "baselines=[]", "output_dir=study"]
    assert crossvalidate.main(arguments) == crossvalidate.main(arguments) == 0
    Path("study_width.py").write_text("WIDTH = 32\n")
    assert "its outside code" in run_refused(crossvalidate, *arguments)


def test_all_rows_exclude_the_training_data_of_a_fine_tuned_recipe(user_run, manifest_argument):
    shared = [manifest_argument, "split=time", "split.train=0.3", "split.validation=0.2", *SHORT_TRAINING]
    run_comparison(*shared, f"recipe=robust model.weights={user_run / 'best.ckpt'}", "recipe=robust name=from scratch")
    windows = [
        [(row["recording"], row["start_seconds"]) for row in read_csv_rows(path)]
        for path in sorted(Path("study/trials").glob("*.csv"))
    ]
    assert len(windows) == 3
    assert windows[0] == windows[1] == windows[2]
    assert len({recording for recording, _ in windows[0]}) < 12


def test_channel_overridden_by_every_manifest_row_is_rejected(manifest_argument, run_refused):
    header, *rows = Path("table.csv").read_text("utf-8").splitlines()
    Path("table.csv").write_text("\n".join([f"{header},channel", *(f"{row},0" for row in rows)]), "utf-8")
    assert "data.select.channel" in run_refused(crossvalidate, manifest_argument, "data.channel=1")
