"""Print diagnoses as text, JSON or CSV. The HTML report reuses the formatting functions."""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from bearing.inference.messages import format_findings
from bearing.inference.result import NORMAL, UNCERTAIN, Diagnosis
from bearing.utils.console import print_message, print_note, print_table, print_warning
from bearing.utils.filesystem import format_csv
from bearing.vibration.velocity import ZONE_MEANINGS

MAX_SCORE_COUNT = 4
MAX_LISTED_FILES = 3
"""A note that applies to more recordings names only the first."""
REFUSED = "refused"
WARNINGS = ("danger", "alert", "watch")
SPEED_SOURCES = {"tachometer": "the tachometer", "shaft": "shaft harmonics", "fault": "fault harmonics alone"}

Table = tuple[list[str], list[list[str]]]
"""A header and its rows."""


def print_diagnoses(
    diagnoses: Sequence[Diagnosis], classes: Sequence[str], caveats: Sequence[str], output_format: str
) -> None:
    """Print diagnoses with their notes and errors.

    Parameters
    ----------
    diagnoses : sequence of Diagnosis
    classes, caveats : sequence of str
        Those of the model.
    output_format : {"table", "json", "csv"}
        With `json` and `csv`, the notes go to standard error.
    """
    if output_format == "json":
        print(json.dumps([diagnosis.plain() for diagnosis in diagnoses], indent=1))
    elif output_format == "csv":
        rows = [_create_csv_row(diagnosis, classes) for diagnosis in diagnoses]
        sys.stdout.buffer.write(format_csv(rows).encode(errors="replace"))
    elif len(diagnoses) > 1:
        print_message(format_label_counts(diagnoses), style="bold")
        for diagnosis in select_abnormal(diagnoses):
            print_message(f"{format_name(diagnosis)} is {format_summary(diagnosis)}. {diagnosis.advice}")
        print_table(*create_verdict_table(diagnoses))
    elif diagnoses and diagnoses[0].levels:
        _print_diagnosis(diagnoses[0])
    for line in [*collect_notes(diagnoses), *caveats]:
        print_note(line, output_format)
    for diagnosis in diagnoses:
        if diagnosis.error:
            print_warning(f"Error: {diagnosis.error}", style="red")


def _print_diagnosis(diagnosis: Diagnosis) -> None:
    colour = {"ok": "green", "alert": "red", "danger": "red"}.get(str(diagnosis.state), "yellow")
    print_message(f"{format_name(diagnosis)}: {diagnosis.label or 'no bearing verdict'}", style=f"bold {colour}")
    if diagnosis.reason:
        print_message(format_sentence(diagnosis.reason))
    print_message("")
    for title, text in format_measurements(diagnosis).items():
        print_message(f"  {title:<10}{text}")
    if diagnosis.channels:
        print_table(*create_channel_table(diagnosis))
    else:
        print_message("")


def select_abnormal(diagnoses: Sequence[Diagnosis]) -> list[Diagnosis]:
    """Select the diagnoses that have a warning or a finding, with the most urgent first."""
    abnormal = [diagnosis for diagnosis in diagnoses if diagnosis.state in WARNINGS or diagnosis.findings]
    return sorted(abnormal, key=get_urgency_rank)


def get_urgency_rank(diagnosis: Diagnosis) -> int:
    """Get a sort key that puts `danger` first and `ok` without findings last."""
    if diagnosis.state in WARNINGS:
        return WARNINGS.index(diagnosis.state)
    return len(WARNINGS) + (diagnosis.state == "ok" and not diagnosis.findings)


def format_summary(diagnosis: Diagnosis) -> str:
    """Format the label, its reason unless it is `normal`, and the findings."""
    label = diagnosis.label or REFUSED
    verdict = f"{label}: {diagnosis.reason}" if diagnosis.reason and label != NORMAL else label
    return "; ".join(filter(None, [verdict, _format_rotor_findings(diagnosis)]))


def format_name(diagnosis: Diagnosis) -> str:
    """Name the file and the channel."""
    return f"{diagnosis.file}, channel {diagnosis.channel}" if diagnosis.channel else diagnosis.file


def format_sentence(text: str) -> str:
    """Add a capital and a full stop."""
    return f"{text[:1].upper()}{text[1:]}."


def format_label_counts(diagnoses: Sequence[Diagnosis]) -> str:
    """Count the recordings with each label, with the faults first, and those with each warning."""
    counts = Counter(diagnosis.label or REFUSED for diagnosis in diagnoses)
    labels = sorted(counts, key=lambda label: {UNCERTAIN: 1, REFUSED: 2, NORMAL: 3}.get(label, 0))
    text = f"{len(diagnoses)} recordings: {', '.join(f'{counts[label]} {label}' for label in labels)}."
    states = Counter(diagnosis.state for diagnosis in diagnoses)
    warnings = ", ".join(f"{states[state]} {state}" for state in WARNINGS if states[state])
    return f"{text} Warnings: {warnings}." if warnings else text


def format_measurements(diagnosis: Diagnosis) -> dict[str, str]:
    """Format the speed, the levels, the scores, the findings and the advice, each under its title."""
    lines = {}
    if speed := diagnosis.speed:
        rpm, min_rpm, max_rpm = (_format_number(value, 4) for value in (speed.rpm, speed.lowest, speed.highest))
        extremes = f", changing between {min_rpm} and {max_rpm}" if speed.highest > 1.02 * speed.lowest else ""
        lines["Speed"] = f"{rpm} rpm{extremes}, from {SPEED_SOURCES[speed.source]}"
    elif diagnosis.rpm and not diagnosis.trouble:
        lines["Speed"] = f"assumed to be near {_format_number(diagnosis.rpm, 4)} rpm; the signal does not confirm it"
    if levels := diagnosis.levels:
        lines["Levels"] = (
            f"RMS {_format_level(levels.rms, levels.unit)}, peak {_format_level(levels.peak, levels.unit)}, "
            f"crest factor {levels.crest_factor:.1f}, kurtosis {levels.kurtosis:.1f}"
        )
        if levels.velocity_mm_s is not None:
            zone = f", ISO zone {levels.zone}: {ZONE_MEANINGS[levels.zone]}" if levels.zone else ""
            lines["Velocity"] = f"{_format_number(levels.velocity_mm_s, 3)} mm/s RMS{zone}"
    if scores := _format_top_scores(diagnosis, MAX_SCORE_COUNT):
        count = len(diagnosis.window_times)
        lines["Scores"] = f"{scores}; {diagnosis.agreement:.0%} of {count} windows agree" if count > 1 else scores
    if diagnosis.damage and not diagnosis.trouble:
        lines["Damage"] = f"probability {min(diagnosis.damage.probability, 0.99):.2f}"
    if diagnosis.series and diagnosis.label in (NORMAL, UNCERTAIN):
        lines["Families"] = ", ".join(f"{family.hertz:.4g} Hz ({family.order:.3g}×)" for family in diagnosis.series)
    if diagnosis.findings:
        lines["Findings"] = _format_rotor_findings(diagnosis)
    if diagnosis.state:
        lines["State"] = diagnosis.state
    if diagnosis.advice:
        lines["Next"] = diagnosis.advice
    return lines


def create_verdict_table(diagnoses: Sequence[Diagnosis]) -> Table:
    """Create a table with a row for each recording, and no empty column."""
    records = list(map(_create_table_row, diagnoses))
    titles = [
        "file",
        "channel",
        "verdict",
        "state",
        "best score",
        "rpm",
        "mm/s",
        "zone",
        "RMS",
        "peak",
        "crest",
        "kurtosis",
    ]
    header = [title for title in titles if any(record.get(title) for record in records)]
    return header, [[record.get(title, "") for title in header] for record in records]


def create_channel_table(diagnosis: Diagnosis) -> Table:
    """Create a table with a row for each channel of one file."""
    header, rows = create_verdict_table(diagnosis.channels)
    return header[1:], [row[1:] for row in rows]


def collect_notes(diagnoses: Sequence[Diagnosis]) -> list[str]:
    """List each distinct note once, with the recordings that it applies to."""
    usable = [diagnosis for diagnosis in diagnoses if diagnosis.levels]
    files_by_note = defaultdict(list)
    for diagnosis in usable:
        for note in diagnosis.notes:
            files_by_note[note].append(diagnosis.file)
    for diagnosis in usable:
        if diagnosis.orders:
            files_by_note[f"Fault orders in use: {diagnosis.orders}."].append(diagnosis.file)
    lines = [
        note if len(files) == len(usable) else f"{_format_files(files)}: {note}"
        for note, files in files_by_note.items()
    ]
    if any(diagnosis.orders for diagnosis in usable):
        lines[-1] += " They differ between manufacturers, so check them."
    return lines


def _format_top_scores(diagnosis: Diagnosis, count: int) -> str:
    # With a score for each fault, that of `normal` is only the complement of the highest.
    scores = [item for item in diagnosis.scores.items() if item[0] != NORMAL or not diagnosis.orders]
    top_scores = [] if diagnosis.trouble else sorted(scores, key=lambda item: -item[1])[:count]
    return ", ".join(f"{name} {score:.2f}" for name, score in top_scores)


def _format_rotor_findings(diagnosis: Diagnosis) -> str:
    messages = []
    for finding in diagnosis.findings:
        channel = finding.values.get("channel") if diagnosis.channels else None
        messages.append(format_findings([finding]) + (f" on channel {channel}" if channel else ""))
    return "; ".join(messages)


def _format_files(files: Iterable[str]) -> str:
    names = list(dict.fromkeys(files))
    return ", ".join(names) if len(names) <= MAX_LISTED_FILES else f"{names[0]} and {len(names) - 1} more"


def _format_level(value: float, unit: str) -> str:
    return f"{_format_number(value, 3)} {unit}".strip()


def _format_number(value: float, digits: int) -> str:
    return f"{value:.0f}" if value >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def _create_table_row(diagnosis: Diagnosis) -> dict[str, str]:
    row = {"file": diagnosis.file, "channel": diagnosis.channel, "verdict": diagnosis.label or REFUSED}
    row |= {"state": diagnosis.state or "", "best score": _format_top_scores(diagnosis, 1)}
    if diagnosis.speed:
        row["rpm"] = _format_number(diagnosis.speed.rpm, 4)
    if levels := diagnosis.levels:
        row |= {"RMS": _format_level(levels.rms, levels.unit), "peak": _format_level(levels.peak, levels.unit)}
        row |= {"crest": f"{levels.crest_factor:.1f}", "kurtosis": f"{levels.kurtosis:.1f}"}
    # The standard judges the highest velocity of any channel.
    measured = [channel.levels for channel in diagnosis.channels or [diagnosis] if channel.levels]
    if (levels := max(measured, key=lambda levels: levels.velocity_mm_s or 0, default=None)) and levels.velocity_mm_s:
        row |= {"mm/s": _format_number(levels.velocity_mm_s, 3), "zone": levels.zone or ""}
    return row


def _create_csv_row(diagnosis: Diagnosis, classes: Sequence[str]) -> dict[str, Any]:
    levels = asdict(diagnosis.levels) if diagnosis.levels else {}
    return {
        "file": diagnosis.file,
        "label": diagnosis.label,
        "agreement": diagnosis.agreement,
        "windows": len(diagnosis.window_times),
        **{f"score_{name}": diagnosis.scores.get(name) for name in classes},
        "reason": diagnosis.reason,
        "notes": " ".join(diagnosis.notes),
        "error": diagnosis.error,
        **(diagnosis.orders.to_columns() if diagnosis.orders else {}),
        "channel": diagnosis.channel,
        "found_rpm": diagnosis.found_rpm,
        "trouble": diagnosis.trouble,
        **{
            name: levels.get(name)
            for name in ("rms", "peak", "crest_factor", "kurtosis", "unit", "velocity_mm_s", "zone")
        },
        "state": diagnosis.state,
        "findings": _format_rotor_findings(diagnosis),
        "advice": diagnosis.advice,
    }
