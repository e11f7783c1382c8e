"""Summary statistics and paired tests of a cross-validation, with its tables and their captions."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import wilcoxon

from bearing.config.commands import CrossValidateOptions
from bearing.data.splits import RECORDING_COLUMN
from bearing.experiments.plan import TrialRecord, collect_notes, compute_spread, format_spread
from bearing.experiments.recipes import GROUPS_KEY_BY_MODE
from bearing.reporting.run_console import get_run_notes
from bearing.reporting.tables import MINUS

MIN_SIGNIFICANT_PAIRS = 6
"""With fewer pairs, the two-sided signed-rank test cannot give p < 0.05."""

Summary = dict[str, Any]
"""The entry of one row in ``summary.json``."""


def compute_group_means[Key](pairs: Iterable[tuple[Key, float]]) -> dict[Key, float]:
    """Return the mean value of each key in ``(key, value)`` pairs."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return {key: statistics.fmean(values) for key, values in groups.items()}


def compute_paired_tests(
    reference: Mapping[str, float], others: Sequence[Mapping[str, float]]
) -> list[dict[str, float]]:
    """Run Wilcoxon's two-sided signed-rank test of each of `others` against `reference`.

    Parameters
    ----------
    reference : mapping
        Accuracy by sampling unit, such as a fold or a recording.
    others : sequence of mappings
        Each is paired with `reference` on the units that both have.

    Returns
    -------
    list of dict
        The counts ``pairs``, ``better`` and ``worse``; ``p_uncorrected``; and ``p``, with Holm's correction.

    Examples
    --------
    >>> compute_paired_tests(dict.fromkeys("abcdef", 0.9), [dict(zip("abcdef", [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]))])
    [{'pairs': 6, 'better': 0, 'worse': 6, 'p_uncorrected': 0.03125, 'p': 0.03125}]
    """
    tests = [
        _run_signed_rank_test([other[unit] - reference[unit] for unit in reference if unit in other])
        for other in others
    ]
    running_max = 0.0
    for rank, test in enumerate(sorted(tests, key=lambda test: test["p_uncorrected"])):
        test["p"] = running_max = max(running_max, min(1.0, (len(tests) - rank) * test["p_uncorrected"]))
    return tests


def _run_signed_rank_test(differences: Sequence[float]) -> dict[str, float]:
    rounded = np.round(differences, 12)  # Floating-point error must not break ties.
    nonzero = rounded[rounded != 0]
    return {
        "pairs": len(rounded),
        "better": int((nonzero > 0).sum()),
        "worse": int((nonzero < 0).sum()),
        "p_uncorrected": float(wilcoxon(nonzero).pvalue) if len(nonzero) > 1 else 1.0,
    }


@dataclass(frozen=True)
class ResultRow:
    """The completed trials of one recipe or baseline."""

    records: list[TrialRecord]
    options: CrossValidateOptions

    @property
    def results(self) -> list[dict[str, Any]]:
        """One result for each seed, fold and tested group."""
        return [result for record in self.records for result in self._get_trial_results(record)]

    def create_summary(self) -> Summary:
        """Return the row's summary, with no paired tests yet."""
        results, test_metrics = self.results, [record.metrics["test"] for record in self.records]
        seed_means = compute_group_means((result["seed"], result["accuracy"]) for result in results)
        aurocs = [test["macro_auroc"] for test in test_metrics if "macro_auroc" in test]
        return {
            "accuracy": compute_spread([result["accuracy"] for result in results]),
            "by_seed": compute_spread(list(seed_means.values())),
            **({"macro_auroc": compute_spread(aurocs)} if aurocs else {}),
            **{key: sum(test[key] for test in test_metrics) for key in ("errors", "windows", "disjoint_windows")},
            "noise_db": test_metrics[0]["noise_db"],
            "results": results,
            "trials": [record.number for record in self.records],
            "paired_tests": {},
        }

    def compute_fold_means(self) -> dict[str, float]:
        """Return the accuracy of each fold, averaged over seeds."""
        groups_key = GROUPS_KEY_BY_MODE[self.options.mode]
        return compute_group_means(
            (
                record.settings[groups_key][0],
                statistics.fmean(result["accuracy"] for result in self._get_trial_results(record)),
            )
            for record in self.records
        )

    def compute_recording_means(self) -> dict[str, float]:
        """Return the accuracy of each recording, averaged over the trials that tested it."""
        return compute_group_means(
            (name, metrics["accuracy"])
            for test in (record.metrics["test"] for record in self.records)
            for name, metrics in test.get("per_recording", test["per_group"]).items()
        )

    def _get_trial_results(self, record: TrialRecord) -> list[dict[str, Any]]:
        test, seed = record.metrics["test"], record.settings["seed"]
        if self.options.column is None:
            return [{"seed": seed} | {key: test[key] for key in ("accuracy", "errors", "windows")}]
        is_train_on = self.options.mode == "train_on"
        trained_on = record.settings[GROUPS_KEY_BY_MODE["train_on"]][0] if is_train_on else "the rest"
        return [
            {"seed": seed, "trained on": trained_on, "tested on": group} | metrics
            for group, metrics in sorted(test["per_group"].items())
        ]


def summarize_rows(rows: Mapping[str, ResultRow]) -> dict[str, Summary]:
    """Return each row's summary, with its paired tests against the first row."""
    summaries = {name: row.create_summary() for name, row in rows.items()}
    (_, first_row), *other_rows = rows.items()
    units = {"folds": ResultRow.compute_fold_means, "recordings": ResultRow.compute_recording_means}
    if first_row.options.column in (None, RECORDING_COLUMN):
        del units["folds"]
    for unit, compute_means in units.items():
        tests = compute_paired_tests(compute_means(first_row), [compute_means(row) for _, row in other_rows])
        if all(test["pairs"] > 1 for test in tests):
            for (name, _), test in zip(other_rows, tests, strict=True):
                summaries[name]["paired_tests"][unit] = test
    return summaries


def create_overview_table(summaries: Mapping[str, Summary]) -> list[dict[str, str]]:
    """Create a table with one row for each recipe: its accuracy, its difference from the first, and p-values."""
    first, last = next(iter(summaries.values())), [*summaries.values()][-1]
    result_count = len(first["results"])
    columns = {"accuracy": "accuracy"}
    if 1 < len({result["seed"] for result in first["results"]}) < result_count:
        columns["by_seed"] = "over seeds"
    if all("macro_auroc" in summary for summary in summaries.values()):
        columns["macro_auroc"] = "macro AUROC"
    rows = []
    for name, summary in summaries.items():
        row = {"recipe": name} | {title: _format_mean(summary[key], result_count) for key, title in columns.items()}
        if first is not last:
            difference = 100 * (summary["accuracy"]["mean"] - first["accuracy"]["mean"])
            row["difference"] = "" if summary is first else f"{difference:+.2f}".replace("-", MINUS)
        for unit in last["paired_tests"]:
            test = summary["paired_tests"].get(unit)
            row[f"p over {unit}"] = f"{test['p']:.2g}" if test else ""
        rows.append(row)
    return rows


def _format_mean(spread: Mapping[str, float], result_count: int) -> str:
    return format_spread(spread) if result_count > 1 else f"{100 * spread['mean']:.2f}"


def create_result_table(rows: Mapping[str, ResultRow]) -> list[dict[str, str]]:
    """Create a table with one row for each result and one accuracy column for each recipe."""
    table: dict[tuple, dict[str, str]] = {}
    for name, row in rows.items():
        for result in row.results:
            index: dict[str, str] = {
                key: str(result[key]) for key in ("trained on", "tested on", "seed") if key in result
            }
            table.setdefault(tuple(index.values()), index)[f"{name} (%)"] = f"{100 * result['accuracy']:.2f}"
    return list(table.values())


def format_headline(name: str, summary: Summary) -> str:
    """Format one row's accuracy and error count as a sentence."""
    return (
        f"Test accuracy of {name}: {_format_mean(summary['accuracy'], len(summary['results']))}%, with "
        f"{summary['errors']} errors in {summary['windows']} windows ({summary['disjoint_windows']} disjoint) in all."
    )


def describe_method(first_row: ResultRow, summaries: Mapping[str, Summary]) -> list[str]:
    """Return the paragraphs of the table's caption: the protocol and, if any were run, the paired tests."""
    column, result_count = first_row.options.column, len(first_row.results)
    if column is None:
        protocol = f"The first run was tested on {first_row.records[0].metrics['split']['tested_on']}."
    elif first_row.options.mode == "hold_out":
        protocol = f"Each value of {column} was held out in turn."
    else:
        protocol = f"Each value of {column} was trained on in turn, and tested on each of the others."
    if result_count > 1:
        protocol += f" Values are the mean ± standard deviation of {result_count} results."
    for snr_db in dict.fromkeys(summary["noise_db"] for summary in summaries.values()):
        if snr_db is not None:
            names = [name for name, summary in summaries.items() if summary["noise_db"] == snr_db]
            scope = "" if len(names) == len(summaries) else f" of {', '.join(names)}"
            protocol += f" The test windows{scope} had white noise, at a signal-to-noise ratio of {snr_db:g} dB."
    if not (tests := [*summaries.values()][-1]["paired_tests"]):
        return [protocol]
    units = " and over ".join(f"{test['pairs']} {unit}" for unit, test in tests.items())
    significance = (
        f"Differences and p are against the first row, by Wilcoxon's signed-rank test over {units}, with seeds "
        "averaged first" + (" and Holm's correction." if len(summaries) > 2 else ".")
    )
    if underpowered := " or ".join(unit for unit, test in tests.items() if test["pairs"] < MIN_SIGNIFICANT_PAIRS):
        significance += f" With under {MIN_SIGNIFICANT_PAIRS} {underpowered}, that test cannot give a p below 0.05."
    if "recordings" in tests:
        significance += (
            " Recordings of one bearing are correlated, so p over recordings says little about other bearings."
        )
    return [protocol, significance]


def collect_fold_notes(records: list[TrialRecord]) -> list[str]:
    """Return the trials' notes. A class is reported as untested only if no fold tests it."""
    class_metrics = [record.metrics["test"]["per_class"] for record in records]
    tested = {name for by_class in class_metrics for name, metrics in by_class.items() if metrics["windows"]}
    untested = [name for name in class_metrics[0] if name not in tested]
    return get_run_notes({"notes": collect_notes(records), "untested_classes": untested})
