"""CWRU with whole bearings held out, scored by AUROC."""

from collections import defaultdict
from collections.abc import Sequence

from bearing.experiments.plan import (
    BASELINE,
    FOREST,
    Settings,
    TrialPlan,
    TrialRecord,
    collect_notes,
    compute_spread,
    format_spread,
)
from bearing.reporting.study_page import StudyReport, plot_dot_chart


def list_cases() -> list[Settings]:
    """List the network and the random forest."""
    return [{"experiment": "cwru_unseen_bearings"} | baseline for baseline in ({}, {BASELINE: FOREST})]


def create_report(records: Sequence[TrialRecord], plan: TrialPlan) -> StudyReport:
    """Report each model's AUROC for each fault, as the mean and standard deviation over the splits."""
    test_metrics = defaultdict(list)
    for record in records:
        test_metrics[record.settings.get(BASELINE, "ours")].append(record.metrics["test"])
    means, rows, headlines = {}, [], []
    for model, tests in test_metrics.items():
        aurocs = {fault: compute_spread([test["auroc"][fault] for test in tests]) for fault in tests[0]["auroc"]}
        aurocs["macro"] = compute_spread([test["macro_auroc"] for test in tests])
        means[model] = {fault: 100 * spread["mean"] for fault, spread in aurocs.items()}
        rows.append({"model": model} | {fault: f"{format_spread(spread)}%" for fault, spread in aurocs.items()})
        headlines.append(f"Macro AUROC of {model}: {rows[-1]['macro']} over {len(tests)} splits.")
    return StudyReport(
        title="Unseen bearings",
        headlines=headlines,
        notes=collect_notes(records),
        tables={"AUROC": rows},
        figures={"auroc": plot_dot_chart(means, "AUROC (%)")},
    )
