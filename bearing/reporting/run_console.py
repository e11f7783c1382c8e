"""Console output of a training run or an evaluation, and the sentences that its page shares."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from bearing.data.preparation import PreparedData
from bearing.utils.console import print_message, print_table


def print_data_summary(prepared: PreparedData) -> None:
    """Print each class's recordings and window counts, the window settings and the notes."""
    signals_by_class = defaultdict(list)
    for signal in prepared.recordings.signals:
        signals_by_class[signal.label].append(signal)
    rows = []
    for label, name in enumerate(prepared.classes):
        rates = sorted({signal.original_rate for signal in signals_by_class[name]})
        rate_text = ", ".join(f"{rate:g}" for rate in rates) if len(rates) < 4 else f"{rates[0]:g} to {rates[-1]:g}"
        seconds = sum(signal.length / signal.sample_rate for signal in signals_by_class[name])
        counts = " / ".join(str((windows.labels == label).sum()) for windows in prepared.windows.values())
        rows.append((name, len(signals_by_class[name]), f"{seconds:.1f}", rate_text, counts))
    print_table(("class", "recordings", "seconds", "rate (Hz)", "windows: train / validation / test"), rows)
    print_message(f"{format_window_settings(prepared)} The test will be on {prepared.split.tested_on}.")
    for note in prepared.notes:
        print_message(note, style="yellow")


def print_epoch(trainer: Any, module: Any) -> None:
    """Print the validation metrics of the latest epoch. This is a Lightning callback hook."""
    if trainer.is_global_zero and module.history and "val_loss" in (epoch_metrics := module.history[-1]):
        loss, accuracy = epoch_metrics["val_loss"], epoch_metrics["val_accuracy"]
        print_message(f"epoch {epoch_metrics['epoch']:>3}  validation loss {loss:.4f}  accuracy {accuracy:.1%}")


def print_results(metrics: Mapping[str, Any], run_directory: Path, *, printed_notes: Collection[str] = ()) -> None:
    """Print the results in `metrics`, except for the notes in `printed_notes`, which were printed before training."""
    if test := metrics.get("test"):
        print_table(*create_class_table(test))
    print_message(format_headline(metrics), style="bold")
    for line in (format_verdict_counts(metrics), format_validation_use(metrics)):
        if line:
            print_message(line)
    for note in get_run_notes(metrics):
        if note not in printed_notes:
            print_message(note, style="yellow")
    print_message(f"Report: {run_directory / 'report.html'}")


def create_class_table(test: Mapping[str, Any]) -> tuple[list[str], list[list[str]]]:
    """Return the header and rows of the per-class test metrics."""
    aurocs = test.get("auroc", {})
    rows = [
        [
            name,
            *(f"{row[key]:.1%}" if row["windows"] else "–" for key in ("precision", "recall", "f1")),
            str(row["windows"]),
            *([f"{aurocs[name]:.1%}" if name in aurocs else "–"] if aurocs else []),
        ]
        for name, row in test["per_class"].items()
    ]
    return ["class", "precision", "recall", "F1", "windows", *(["AUROC"] if aurocs else [])], rows


def format_headline(metrics: Mapping[str, Any]) -> str:
    """Format the test accuracy, with its error count and a description of the test data."""
    if "test" not in metrics:
        return "The test split was not scored."
    test = metrics["test"]
    noise = "" if test["noise_db"] is None else f", with white noise at {test['noise_db']:g} dB"
    auroc = f" Macro AUROC {test['macro_auroc']:.1%}." if "macro_auroc" in test else ""
    errors = "1 error" if test["errors"] == 1 else f"{test['errors']} errors"
    return (
        f"Test accuracy {test['accuracy']:.2%}: {errors} in {test['windows']} windows "
        f"({test['disjoint_windows']} disjoint), tested on {metrics['split']['tested_on']}{noise}.{auroc}"
    )


def format_verdict_counts(metrics: Mapping[str, Any]) -> str:
    """Format the number of test spans with each outcome, or return "" if there are no verdicts."""
    if not (verdicts := metrics.get("verdicts")):
        return ""
    counts = ", ".join(f"{count} {outcome}" for outcome, count in verdicts.items() if outcome != "spans")
    return f"Verdicts on the {len(verdicts['spans'])} test spans, as the diagnose command would give them: {counts}."


def format_validation_use(metrics: Mapping[str, Any]) -> str:
    """State how much labelled validation data was used, which matters especially in few-shot runs."""
    if "val_loss" not in metrics.get("validation", {}):
        return ""
    windows = f"{metrics['split']['windows']['validation']} labelled validation windows"
    if "train_loss" not in metrics["validation"]:
        return f"{windows} set the abstention thresholds."
    best_epoch, epoch_count = metrics["validation"]["epoch"], len(metrics["history"])
    return f"{windows} selected epoch {best_epoch} of {epoch_count}, and set the abstention thresholds."


def get_run_notes(metrics: Mapping[str, Any]) -> list[str]:
    """Return the run's notes, and one that names any class without test windows."""
    untested = ", ".join(metrics.get("untested_classes", ()))
    untested_notes = [f"The test has no windows of {untested}, so it says nothing about them."] if untested else []
    return [*metrics["notes"], *untested_notes]


def format_window_settings(prepared: PreparedData) -> str:
    """Describe the length and the sample rate of the windows."""
    window = prepared.window
    size = f"{window.length} samples" if window.length else f"{window.seconds or 0:g} s"
    size = f"up to {window.revolutions:g} revolutions" if window.revolutions else size
    size = f"about {window.about_revolutions:g} revolutions" if window.about_revolutions else size
    rate = f"{window.sample_rate:g} Hz" if window.resample else "each recording's own rate"
    return f"Windows have {size} at {rate}."
