"""The HTML report of `diagnose`: each verdict with interactive plots of its evidence."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bearing.inference.batch import MAX_EVIDENCE_COUNT
from bearing.inference.predictor import Predictor
from bearing.inference.result import Diagnosis
from bearing.reporting.diagnosis_console import (
    REFUSED,
    collect_notes,
    create_channel_table,
    create_verdict_table,
    format_label_counts,
    format_measurements,
    format_name,
    format_sentence,
    format_summary,
    get_urgency_rank,
)
from bearing.reporting.interactive import encode_evidence, write_interactive_page
from bearing.reporting.page import plot_image_gallery
from bearing.utils.console import print_warning

FULL_RESOLUTION_COUNT = 20
"""The number of recordings, the most urgent, whose curves are stored at full resolution."""
MAX_SCORE_POINT_COUNT = 100
MAX_SCORE_LINE_COUNT = 7


def write_diagnosis_report(path: Path, diagnoses: Sequence[Diagnosis], model: Predictor) -> None:
    """Write the report of `diagnoses`, which `model` made with `evidence=True`."""
    by_urgency = sorted(range(len(diagnoses)), key=lambda index: get_urgency_rank(diagnoses[index]))
    ranks = np.argsort(by_urgency).tolist()
    names = model.objective.outputs
    scores = np.array([[diagnosis.scores.get(name, np.nan) for name in names] for diagnosis in diagnoses])
    data = {
        "recordings": [_encode_recording(*pair, model) for pair in zip(diagnoses, ranks, strict=True)],
        "firstIndex": by_urgency[0],
        "scores": _encode_scores(np.arange(1, len(scores) + 1), scores, names),
    }
    write_interactive_page(
        path,
        "diagnosis.html",
        data,
        headline=format_label_counts(diagnoses) if len(diagnoses) > 1 else None,
        summary=f"{format_name(first := diagnoses[by_urgency[0]])} is {format_summary(first)}. {first.advice}",
        table=create_verdict_table(diagnoses),
        notes=[*collect_notes(diagnoses), *model.caveats],
    )
    print_warning(f"Report: {path}", style="")


def _encode_recording(diagnosis: Diagnosis, rank: int, model: Predictor) -> dict[str, Any]:
    recording: dict[str, Any] = {
        "name": format_name(diagnosis),
        "label": diagnosis.label or REFUSED,
        "state": diagnosis.state,
        "reason": diagnosis.error or (diagnosis.reason and format_sentence(diagnosis.reason)),
        "measurements": format_measurements(diagnosis),
        "channels": create_channel_table(diagnosis) if diagnosis.channels else None,
    }
    if not (evidence := diagnosis.evidence) or rank >= MAX_EVIDENCE_COUNT:
        return recording
    is_reduced = rank >= FULL_RESOLUTION_COUNT
    unit = diagnosis.levels.unit if diagnosis.levels else ""
    recording["evidence"] = encode_evidence(evidence, unit=unit, fault=diagnosis.label, is_reduced=is_reduced)
    if is_reduced:
        return recording
    if evidence.image is not None:
        recording["image"] = plot_image_gallery({"first window": evidence.image}, model.transform.levels)
    if diagnosis.scores and (count := len(diagnosis.window_times)):
        starts = np.unique(np.linspace(0, count, MAX_SCORE_POINT_COUNT, endpoint=False).astype(int))
        means = np.add.reduceat(diagnosis.window_scores, starts) / np.diff(starts, append=count)[:, None]
        recording["scores"] = _encode_scores(diagnosis.window_times[starts], means, model.objective.outputs)
    return recording


def _encode_scores(positions: np.ndarray, scores: np.ndarray, names: Sequence[str]) -> dict[str, Any] | None:
    """Encode the highest-scoring of the first columns of `scores`, or return None for fewer than two rows."""
    if np.isfinite(scores[:, 0]).sum() < 2:
        return None
    columns = np.sort(np.argsort(-np.nanmax(scores[:, : len(names)], axis=0))[:MAX_SCORE_LINE_COUNT])
    lines = [{"name": names[column], "y": scores[:, column].astype(float).round(3).tolist()} for column in columns]
    return {"x": positions.tolist(), "lines": lines}
