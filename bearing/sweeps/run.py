"""Run a sweep, and score only its winner on the test split."""

import json
import shutil
from pathlib import Path
from typing import Any

from bearing.config.commands import EvaluateOptions, SweepOptions
from bearing.config.overrides import format_arguments, parse_overrides
from bearing.experiments.plan import compute_spread, format_spread
from bearing.experiments.runner import TrialRunner
from bearing.reporting.run_console import format_headline, format_verdict_counts, get_run_notes
from bearing.reporting.study_page import StudyReport, plot_search_space, write_study_report
from bearing.serialization.checkpoint import Checkpoint
from bearing.sweeps.search import Candidate, SweepPlan
from bearing.training.evaluation import score_checkpoint
from bearing.utils.cli import format_command
from bearing.utils.console import print_message


def run_sweep(plan: SweepPlan, options: SweepOptions, *, command: str = "") -> Path:
    """Run or resume a sweep, save and test its winner, and write its report.

    Parameters
    ----------
    plan : SweepPlan
    options : SweepOptions
    command : str
        The command line that the report shows.

    Returns
    -------
    Path
        The study's directory.
    """
    runner = TrialRunner(plan, options)
    runner.run_trials()
    study, metric, seed_count = runner.study, plan.sweep.metric, plan.trials_per_candidate
    with study.create_lock("study"):
        records = study.read_records()
        ranking = plan.rank_candidates(records)
        winner = ranking[0]
        metrics = _save_winner(winner, plan, runner)
        train_command = format_command("train", plan.get_arguments(winner.trials[0].settings))
        study.manifest.write_text(study.directory / "best_command.txt", train_command + "\n")

        headlines = [f"Best: {' '.join(format_arguments(winner.settings))}."] if winner.settings else []
        notes, tables = get_run_notes(metrics), {"Trials": [record.to_row() for record in records]}
        if "over_seeds" in metrics:
            accuracy = format_spread(metrics["over_seeds"]["accuracy"])
            headlines.append(f"Test accuracy over its {len(winner.trials)} seeds: {accuracy}%.")
        if seed_count > 1:
            first_seed = winner.trials[0].settings["seed"]
            headlines.append(f"best.ckpt and the results below are those of the first seed, {first_seed}.")
            tables = {"Means over the seeds": [_create_row(candidate, metric) for candidate in ranking]} | tables
            unfinished_count = sum(
                not candidate.is_pruned and len(candidate.trials) < seed_count for candidate in ranking
            )
            if unfinished_count:
                notes.append(f"Candidates with unfinished seeds rank last: {unfinished_count} of {len(ranking)}.")
        points = [(candidate.settings, plan.compute_objective(candidate)) for candidate in ranking]
        report = StudyReport(
            title=f"Sweep: {plan.name.replace('_', ' ')}",
            headlines=[*headlines, *filter(None, [format_headline(metrics), format_verdict_counts(metrics)])],
            notes=notes,
            tables=tables,
            figures={"search": plot_search_space(points, metric)} if winner.settings else {},
        )
        write_study_report(study.directory, report, {"Repeat the winner": train_command, "Repeat the sweep": command})
    print_message(f"Repeat the winner with: {train_command}")
    return study.directory


def _save_winner(winner: Candidate, plan: SweepPlan, runner: TrialRunner) -> dict[str, Any]:
    """Write ``best.ckpt``, the predictions and ``metrics.json`` unless they are up to date, and return the metrics."""
    directory, manifest = runner.study.directory, runner.study.manifest
    metrics_path, has_seeds = directory / "metrics.json", plan.trials_per_candidate > 1
    first_trial, trial_numbers = winner.trials[0], [trial.number for trial in winner.trials]
    saved = json.loads(metrics_path.read_bytes()) if manifest.is_owned(metrics_path) else {}
    scored_trial_numbers = saved.get("over_seeds", {}).get("trials") if has_seeds else [saved.get("trial")]
    if scored_trial_numbers == trial_numbers and "test" in saved:
        return saved

    checkpoint_path = runner.ensure_checkpoint(first_trial)  # This may need the manifest's lock, so it comes first.
    with manifest.stage_file(directory / "best.ckpt") as staged_path:
        shutil.copyfile(checkpoint_path, staged_path)
    metrics = first_trial.metrics | {"trial": first_trial.number, "settings": first_trial.settings}
    manifest.delete_file(directory / "predictions.csv")
    if plan.should_test_winner(first_trial.settings):
        config = plan.compose_config(first_trial.settings)
        allow = ",".join(config.plugin_paths)  # The plan has already authorized these imports.
        options = EvaluateOptions(allow=allow, cache_dir=config.cache_dir, accelerator=config.trainer.accelerator)
        results = [
            score_checkpoint(Checkpoint.load(runner.ensure_checkpoint(trial)), options, {})[:2]
            for trial in winner.trials
        ]
        evaluation, predictions = results[0]
        manifest.write_text(directory / "predictions.csv", predictions.to_csv())
        # Notes on training, such as a stop at a NaN loss, exist only in the trial's record.
        metrics |= evaluation | {"notes": list(dict.fromkeys(metrics["notes"] + evaluation["notes"]))}
        if has_seeds:
            accuracies = [seed_metrics["test"]["accuracy"] for seed_metrics, _ in results]
            spread = compute_spread(accuracies)
            metrics["over_seeds"] = {"trials": trial_numbers, "accuracies": accuracies, "accuracy": spread}
    manifest.write_json(metrics_path, metrics)
    return metrics


def _create_row(candidate: Candidate, metric: str) -> dict[str, Any]:
    values = candidate.get_metric_values(metric)
    spread = compute_spread(values)
    return {
        **parse_overrides(format_arguments(candidate.settings)),
        "seeds": "pruned" if candidate.is_pruned else len(values),
        f"mean {metric}": spread["mean"],
        "deviation": spread["deviation"],
    }
