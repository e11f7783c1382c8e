"""Run a cross-validation: create its folds, verify that all recipes share them, and write its tables."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bearing.config.commands import CrossValidateOptions
from bearing.config.compose import flatten_config
from bearing.config.overrides import parse_overrides
from bearing.config.schema import Config
from bearing.data.signals import Signal
from bearing.data.splits import RECORDING_COLUMN, Span, Split, get_group, split_signals
from bearing.datasets.entries import require_columns
from bearing.experiments import statistics
from bearing.experiments.plan import BASELINE, Settings, TrialRecord, require_no_failures
from bearing.experiments.recipes import GROUPS_KEY_BY_MODE, ComparisonPlan, Recipe, add_recipe_context
from bearing.experiments.runner import RecordingCache, TrialRunner
from bearing.reporting.study_page import StudyReport, plot_recipe_results, write_study_report
from bearing.reporting.tables import format_latex_tables, format_markdown_tables
from bearing.utils.errors import InputError


def cross_validate(
    arguments: list[str], options: CrossValidateOptions, recipes: Sequence[Recipe] = (), *, command: str = ""
) -> Path:
    """Run or resume a cross-validation, and write its tables and its report.

    Parameters
    ----------
    arguments : list of str
        ``key=value`` arguments for every recipe.
    options : CrossValidateOptions
    recipes : sequence of Recipe
        The first is the reference of the paired tests.
    command : str
        The command line that the report shows.

    Returns
    -------
    Path
        The study's directory.
    """
    plan, recordings = ComparisonPlan(arguments, recipes), RecordingCache()
    plan.create_cases(_create_folds(plan, options, recordings), options.baselines)
    caveats = _require_same_test_data(plan, recordings)
    runner = TrialRunner(plan, options, recordings)
    records = runner.run_trials()[: plan.trial_count]
    rows = {name: statistics.ResultRow(trials, options) for name, trials in _select_common_folds(plan, records).items()}
    if not rows:
        require_no_failures(records)
    summaries = statistics.summarize_rows(rows)

    first_name, first_row = next(iter(rows.items()))
    if failure_count := sum(record.state == "failed" for record in records):
        caveats.append(
            f"{failure_count} of {len(records)} runs failed. Only folds and seeds that every row finished count."
        )
    caption = statistics.describe_method(first_row, summaries) + caveats
    notes = statistics.collect_fold_notes([record for row in rows.values() for record in row.records])
    simulation_notes = ["The data is simulated."] if first_row.records[0].metrics["simulated"] else []
    tables = {"Test accuracy in per cent": statistics.create_overview_table(summaries)}
    if len(first_row.results) > 1:
        tables["Each result"] = statistics.create_result_table(rows)

    directory, manifest = runner.study.directory, runner.study.manifest
    manifest.write_json(directory / "summary.json", summaries[first_name] | {"recipes": summaries})
    manifest.write_text(directory / "comparison.md", format_markdown_tables(tables, [*caption, *notes]))
    manifest.write_text(directory / "comparison.tex", format_latex_tables(tables, [*simulation_notes, *caption]))
    accuracies = {name: [100 * result["accuracy"] for result in row.results] for name, row in rows.items()}
    report = StudyReport(
        title="Cross-validation" + (f" over {options.column}" if options.column else ""),
        headlines=[statistics.format_headline(first_name, summaries[first_name])],
        notes=[*caption, *notes],
        tables=tables,
        figures={"accuracy": plot_recipe_results(accuracies, "test accuracy (%)")},
    )
    write_study_report(directory, report, {"Repeat it": command})
    require_no_failures(records)
    return directory


def _create_folds(plan: ComparisonPlan, options: CrossValidateOptions, recordings: RecordingCache) -> list[Settings]:
    """Return the settings of each fold with each seed, from the first recipe's data."""
    config = plan.compose_recipe_configs()[0]
    seeds = range(config.seed, config.seed + options.seeds)
    if options.column is None:
        return [{"seed": seed} for seed in seeds]
    split_settings, groups_key = {"split": "group", "split.column": options.column}, GROUPS_KEY_BY_MODE[options.mode]
    for row in list(plan.rows.values()) or [{}]:
        overrides = parse_overrides(plan.get_arguments(row))
        for key in (*split_settings, groups_key):
            if key in overrides and overrides[key] != split_settings.get(key):
                raise InputError(f"{key} would have no effect: column={options.column} defines the split.")
    signals = recordings.get_recordings(config).signals
    if options.column != RECORDING_COLUMN:
        require_columns(signals, [options.column])
    groups = sorted({get_group(signal, options.column) for signal in signals})
    if len(groups) < 2:
        raise InputError(f"Every recording has {options.column} {groups[0]}, so none can be held out.")
    return [split_settings | {groups_key: [group], "seed": seed} for seed in seeds for group in groups]


@dataclass(frozen=True)
class _RecipeSplits:
    """A recipe's split on each fold, or None where the split is invalid."""

    name: str
    config: Config
    splits: list[Split | None]


def _require_same_test_data(plan: ComparisonPlan, recordings: RecordingCache) -> list[str]:
    """Reject recipes whose test data differs, and return notes on those whose training data differs."""
    recipe_names = [name for name, row in plan.rows.items() if BASELINE not in row]
    if len(recipe_names) == 1:
        return []
    first, *others = [_compute_recipe_splits(name, plan, recordings) for name in recipe_names]
    notes = []
    for other in others:
        pairs = [(left, right) for left, right in zip(first.splits, other.splits, strict=True) if left and right]
        # A leaky split assigns windows, not spans, so every setting that positions a window must match.
        is_leaky = any(left.leaky or right.leaky for left, right in pairs)
        causes = _find_different_keys(first.config, other.config, ("split.", "window.") if is_leaky else ())
        if causes or not all(_are_same_spans(left.spans["test"], right.spans["test"]) for left, right in pairs):
            causes += _find_different_keys(first.config, other.config, ("data.", "split.", "window.first_samples"))
            key = next(iter(causes), "window.sample_rate").removesuffix(".name")
            raise InputError(
                f"The recipes {first.name!r} and {other.name!r} would not be tested on the same data, because they "
                f"differ in {key}. Give {key}=… once, outside of recipe=, for all of them."
            )
        if not all(_are_same_spans(left.spans["train"], right.spans["train"]) for left, right in pairs):
            notes.append(f"{first.name!r} and {other.name!r} share their test data, but not their training data.")
    return notes


def _compute_recipe_splits(name: str, plan: ComparisonPlan, recordings: RecordingCache) -> _RecipeSplits:
    configs = [plan.compose_config(plan.rows[name] | fold) for fold in plan.folds]
    with add_recipe_context(plan.rows[name]):
        signals = recordings.get_recordings(configs[0]).signals
    return _RecipeSplits(name, configs[0], [_try_split(signals, config) for config in configs])


def _try_split(signals: Sequence[Signal], config: Config) -> Split | None:
    try:
        return split_signals(signals, config.split, config.seed)
    except InputError:
        return None  # The trial of this fold will fail and report the error.


def _are_same_spans(left: Sequence[Span], right: Sequence[Span]) -> bool:
    """Match spans through any channel that they share, so that one axis can be compared with several."""
    spans_by_digest = defaultdict(list)
    for span in right:
        for channel in span.signal.channels:
            spans_by_digest[channel.digest].append(span)
    return len(left) == len(right) and all(
        any(_is_same_span(span, other) for channel in span.signal.channels for other in spans_by_digest[channel.digest])
        for span in left
    )


def _is_same_span(left: Span, right: Span) -> bool:
    """Compare two spans in seconds, with a tolerance of two samples at the lower sample rate."""
    left_rate, right_rate = left.signal.sample_rate, right.signal.sample_rate
    return left.signal.label == right.signal.label and all(
        math.isclose(left_edge / left_rate, right_edge / right_rate, abs_tol=2 / min(left_rate, right_rate))
        for left_edge, right_edge in ((left.start, right.start), (left.stop, right.stop))
    )


def _find_different_keys(left: Config, right: Config, prefixes: tuple[str, ...]) -> list[str]:
    right_values = flatten_config(right)
    return [
        key for key, value in flatten_config(left).items() if key.startswith(prefixes) and right_values[key] != value
    ]


def _select_common_folds(plan: ComparisonPlan, records: Sequence[TrialRecord]) -> dict[str, list[TrialRecord]]:
    """Return each row's trials on the folds that all rows completed, ignoring rows that completed none."""
    fold_count = len(plan.folds)
    rows = {name: records[index * fold_count : (index + 1) * fold_count] for index, name in enumerate(plan.rows)}
    rows = {name: trials for name, trials in rows.items() if any(trial.state == "complete" for trial in trials)}
    common = [fold for fold in range(fold_count) if all(trials[fold].state == "complete" for trials in rows.values())]
    return {name: [trials[fold] for fold in common] for name, trials in rows.items() if common}
