"""Score a model on the test windows, and assemble `metrics.json`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from scipy.special import expit, softmax
from torchmetrics.functional import classification

from bearing.config.schema import Config
from bearing.data.datamodule import BearingDataModule
from bearing.data.preparation import PreparedData
from bearing.data.splits import RECORDING_COLUMN, SPLIT_NAMES, Span, get_group
from bearing.data.windows import WindowSet
from bearing.inference.metadata import UNTESTED_BEARINGS_NOTE
from bearing.inference.objectives import MultilabelObjective, parse_faults
from bearing.inference.predictor import MACHINE_COLUMNS, Predictor
from bearing.inference.result import UNCERTAIN
from bearing.tasks.base import BearingModule
from bearing.training.calibration import compute_calibration
from bearing.training.trainer import handle_trainer_errors, restore_best
from bearing.transforms import get_transform_state
from bearing.transforms.augmentation import add_noise
from bearing.utils.errors import InputError
from bearing.utils.filesystem import format_csv, write_text
from bearing.utils.ownership import require_replaceable

CSV_COLUMNS = ("recording", "start_seconds", "stop_seconds", "label", "predicted")
OUTCOMES = ("right", "wrong", UNCERTAIN, "refused")


@dataclass(frozen=True)
class Predictions:
    """A model's output for each test window of `task`.

    Attributes
    ----------
    scores : ndarray, shape (windows, classes)
        From 0 to 1, as `diagnose` reports them.
    logits : ndarray, shape (windows, outputs), or None
        None for a baseline, whose scores are its probabilities.
    """

    task: PreparedData
    scores: np.ndarray
    logits: np.ndarray | None = None

    @property
    def predicted_labels(self) -> np.ndarray:
        """The (windows,) indices into the task's classes."""
        return self.task.objective.predict_labels(self.scores)

    @property
    def probabilities(self) -> np.ndarray:
        """The (windows, outputs) softmax of the logits or, for a multilabel objective, their sigmoid."""
        if self.logits is None:
            return self.scores[:, : len(self.task.objective.outputs)]
        logits = self.logits.astype(float)
        return expit(logits) if isinstance(self.task.objective, MultilabelObjective) else softmax(logits, axis=1)

    def to_csv(self) -> str:
        """Format a row for each window, with its scores, probabilities and logits."""
        windows, objective = self.task.windows["test"], self.task.objective
        header = [*CSV_COLUMNS, *(f"score_{name}" for name in objective.classes)]
        header += [f"probability_{name}" for name in objective.outputs]
        blocks = [self.scores.astype(float).round(6), self.probabilities]
        if self.logits is not None:
            header += [f"logit_{name}" for name in objective.outputs]
            blocks.append(self.logits.astype(float).round(6))
        rows = []
        spans = windows.list_spans()
        for span, label, values in zip(spans, self.predicted_labels, np.hstack(blocks).tolist(), strict=True):
            times = [round(sample / span.signal.sample_rate, 7) for sample in (span.start, span.stop)]
            cells = [span.signal.name, *times, span.signal.label, self.task.classes[label], *values]
            rows.append(dict(zip(header, cells, strict=True)))
        return format_csv(rows)

    def write_csv(self, directory: Path) -> None:
        """Write `predictions.csv`, unless a file of that name is not an earlier table of predictions."""
        path, header = directory / "predictions.csv", ",".join([*CSV_COLUMNS, "score_"]).encode()
        require_replaceable(path, "a table of predictions", lambda existing: existing.read_bytes().startswith(header))
        write_text(path, self.to_csv())


def compute_results(
    config: Config, trainer: lightning.Trainer, module: BearingModule, data: BearingDataModule
) -> tuple[dict[str, Any], Predictions | None]:
    """Restore a fitted module's best epoch, score the test split, and return the metrics and the predictions."""
    training = restore_best(trainer, module, config)
    metrics = describe_run(config, data.task)
    metrics |= training | {"notes": metrics["notes"] + training["notes"]}
    if not config.test.enabled or trainer.limit_test_batches == 0:
        return metrics, None
    predictions = predict_test_split(trainer, module, data)
    if (count := len(predictions.scores)) < len(data.task.windows["test"]):
        metrics["notes"].append(f"The Trainer's limits left only the first {count} test windows to be scored.")
    return metrics | {"test": compute_test_metrics(predictions, data.test_noise_db)}, predictions


def predict_test_split(trainer: lightning.Trainer, module: BearingModule, data: BearingDataModule) -> Predictions:
    """Run the Trainer's test loop, and collect the output for each window."""
    with handle_trainer_errors(trainer):
        trainer.test(module, datamodule=data, verbose=False)
    logits, windows = module.logits.numpy()[:, : len(module.objective.outputs)], data.task.windows
    task = replace(data.task, windows=windows | {"test": windows["test"][module.indices.numpy()]})
    return Predictions(task, module.objective.compute_scores(logits), logits)


def compute_test_metrics(predictions: Predictions, noise_db: float | None) -> dict[str, Any]:
    """Compute the `test` section of `metrics.json`."""
    task, count = predictions.task, len(predictions.task.classes)
    predicted, labels = torch.from_numpy(predictions.predicted_labels), torch.from_numpy(task.windows["test"].labels)
    confusion = classification.multiclass_confusion_matrix(predicted, labels, count)
    per_class = {
        "precision": classification.multiclass_precision(predicted, labels, count, average=None),
        "recall": classification.multiclass_recall(predicted, labels, count, average=None),
        "f1": classification.multiclass_f1_score(predicted, labels, count, average=None),
        "windows": confusion.sum(dim=1),
    }
    windows, is_correct = task.windows["test"], (predicted == labels).numpy()
    metrics = _count_errors(is_correct) | {
        "disjoint_windows": windows.count_disjoint(),
        "macro_f1": float(per_class["f1"][per_class["windows"] > 0].mean()),
        "confusion": confusion.tolist(),
        "per_class": {
            name: {key: values[label].item() for key, values in per_class.items()}
            for label, name in enumerate(task.classes)
        },
        "per_group": _count_errors_by_group(windows, is_correct, task.split.column or RECORDING_COLUMN),
        "noise_db": noise_db,
    }
    if task.split.column not in (None, RECORDING_COLUMN):
        metrics["per_recording"] = _count_errors_by_group(windows, is_correct, RECORDING_COLUMN)
    if isinstance(task.objective, MultilabelObjective):
        targets = torch.from_numpy(task.objective.targets)[labels]
        ranking = predictions.scores if predictions.logits is None else predictions.logits
        metrics |= _compute_auroc(torch.from_numpy(ranking), targets, task.objective.outputs)
    elif predictions.logits is not None:
        logits = torch.from_numpy(predictions.logits)
        metrics["log_loss"] = float(torch.nn.functional.cross_entropy(logits, labels))
    return metrics | compute_calibration(predictions.probabilities, windows.labels, task.objective)


def describe_run(config: Config, task: PreparedData) -> dict[str, Any]:
    """Describe the data and the split: the sections of `metrics.json` that are known before training."""
    split = task.split
    notes = list(task.notes)
    if "train" in task.windows and task.windows["train"].confined:
        count = "1 window" if config.split.shots == 1 else f"{config.split.shots} windows"
        notes.append(f"Training saw {count} of each class, and no other sample.")
        if validation_count := len(task.windows["validation"]):
            notes.append(f"It also used {validation_count} labelled validation windows. split.validation=0 uses none.")
    if config.data.simulated:
        notes.insert(0, "The data is simulated: these figures say nothing about a real machine.")
    elif not split.bearings_held_out:
        notes.append(UNTESTED_BEARINGS_NOTE)
    if getattr(config.model, "random_dense", False):
        notes.append("AlexNet's dense layers started from random weights.")
    return {
        "classes": task.classes,
        "simulated": config.data.simulated,
        "sample_rate": task.window.sample_rate,
        "window": task.window.length,
        "split": {
            "kind": split.kind,
            "tested_on": split.tested_on,
            "leaky": split.leaky,
            "bearings_held_out": split.bearings_held_out,
            "windows": {name: len(task.windows[name]) for name in SPLIT_NAMES if name in task.windows},
        },
        "notes": notes,
        "untested_classes": task.untested_classes,
        "model": config.model.name,
        "image": get_transform_state(task.transform),
    }


def _count_errors(is_correct: np.ndarray) -> dict[str, Any]:
    return {"accuracy": float(is_correct.mean()), "errors": int((~is_correct).sum()), "windows": len(is_correct)}


def _count_errors_by_group(windows: WindowSet, is_correct: np.ndarray, column: str) -> dict[str, dict[str, Any]]:
    names = [get_group(index.span.signal, column) for index in windows.indexes]
    group_indices = {name: group_index for group_index, name in enumerate(dict.fromkeys(names))}
    groups = np.array([group_indices[name] for name in names])[windows.recording_indices]
    return {
        name: _count_errors(members)
        for name, group_index in group_indices.items()
        if len(members := is_correct[groups == group_index])
    }


def _compute_auroc(logits: torch.Tensor, targets: torch.Tensor, faults: Sequence[str]) -> dict[str, Any]:
    # Ranks, because torchmetrics would squash the logits until the confident ones tie.
    ranks = [column.unique(return_inverse=True)[1] / len(logits) for column in logits.T]
    areas = {
        fault: float(classification.binary_auroc(ranks[index], targets[:, index].long()))
        for index, fault in enumerate(faults)
        if 0 < targets[:, index].sum() < len(targets)
    }
    return {"auroc": areas, "macro_auroc": float(np.mean(list(areas.values())))} if areas else {}


def diagnose_test_spans(predictor: Predictor, data: BearingDataModule) -> dict[str, Any]:
    """Diagnose each test span as `bearing diagnose` would, and count the outcomes."""
    generator = np.random.default_rng(data.seed)
    spans = [_diagnose_span(predictor, span, data.test_noise_db, generator) for span in data.task.split.spans["test"]]
    counts = Counter(span["outcome"] for span in spans)
    return {outcome: counts[outcome] for outcome in OUTCOMES} | {"spans": spans}


def _diagnose_span(
    predictor: Predictor, span: Span, noise_db: float | None, generator: np.random.Generator
) -> dict[str, Any]:
    signal = span.signal
    start, stop = span.start / signal.sample_rate, span.stop / signal.sample_rate
    if noise_db is None:
        rate = signal.original_rate
        reaches_end = span.stop == len(signal.conditioned.array)
        selection = slice(round(start * rate), None if reaches_end else round(stop * rate))
        samples = np.stack([channel.original.array[selection] for channel in signal.channels])
    else:  # The noise fills the model's band, as it does in the test windows.
        rate = signal.sample_rate
        samples = np.stack([channel.samples[span.start : span.stop] for channel in signal.channels])
        samples = add_noise(samples, noise_db, generator)
    machine = {key: signal.columns[key] for key in MACHINE_COLUMNS if key in signal.columns}
    entry = {"recording": signal.name, "start": start, "stop": stop, "label": signal.label}
    try:
        diagnosis = predictor.diagnose(samples, sample_rate=rate, **machine)
    except InputError as error:
        return entry | {"verdict": None, "outcome": "refused", "reason": str(error)}
    is_correct = diagnosis.label in (signal.label, *parse_faults(signal.label, predictor.classes))
    outcome = UNCERTAIN if diagnosis.label == UNCERTAIN else "right" if is_correct else "wrong"
    return entry | {"verdict": diagnosis.label, "outcome": outcome, "reason": diagnosis.reason}
