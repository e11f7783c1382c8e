"""The caveats on a machine's state."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from bearing.monitoring.alarms import DAMAGE, DANGER, Evidence
from bearing.monitoring.baseline import compute_median
from bearing.monitoring.history import History
from bearing.monitoring.indicators import ENVELOPE_PEAKS, INDICATOR_KINDS, OVERALL, get_component_name
from bearing.monitoring.states import BASELINE, UNUSABLE
from bearing.monitoring.thresholds import ALARMS, BASELINES, CONDITIONS
from bearing.vibration.velocity import VELOCITY_BAND_HZ

NOTED_CONDITIONS = ("baseline_fault", "baseline_impacts")
"""The conditions that the notes on the baseline already state."""


def list_notes(history: History, *, has_exceedance: bool) -> list[str]:
    """List the caveats on a machine's state. `has_exceedance` is whether any indicator is over its limit now."""
    return [*_describe_baseline(history), *_describe_alarms(history, has_exceedance), *_describe_files(history)]


def _describe_baseline(history: History) -> Iterator[str]:
    assessment, names = history.assessment, history.measurements.channels
    channels_by_caveat: dict[str, list[str]] = {}
    for column, rows in history.baseline_rows.items():
        caveats = []
        peak_db = history.compute_baseline_median(column)[ENVELOPE_PEAKS].max()
        if fault := history.components.in_baseline.get(column):
            caveats.append(
                f"already shows a fault of the {get_component_name(fault)}{{}}, so increases are understated"
            )
        elif column in history.impulsive_columns:
            caveats.append("already has strong impacts{}, so only further damage can show")
        elif peak_db > CONDITIONS.max_baseline_peak_db and not history.setups[-1].has_bearing:
            caveats.append("has periodic impacts{}. To tell whether they come from a bearing, give rpm= and bearing=")
        increases, third = assessment.increases_db[rows, column], len(rows) // 3
        drift = compute_median(increases[-third:], axis=0) - compute_median(increases[:third], axis=0)
        drift_db = np.fmax.reduce(drift[[OVERALL, *INDICATOR_KINDS["high band"]]])
        if third >= ALARMS.confirmation_count and drift_db > CONDITIONS.max_baseline_growth_db:
            caveats.append("is unsteady{}: it was already rising, so a warning may come late")
        elif assessment.limits_db[rows, column, OVERALL].min() > CONDITIONS.max_baseline_limit_db:
            caveats.append("is unsteady{}, so only a large rise is noticed. If the speed varies, give it in a manifest")
        for caveat in caveats:
            channels_by_caveat.setdefault(caveat, []).append(names[column])
    for caveat, channels in channels_by_caveat.items():
        location = f" on channel{'s' * (len(channels) > 1)} {', '.join(channels)}" if len(names) > 1 else ""
        yield f"The baseline {caveat.replace('{}', location, 1)}."


def _describe_alarms(history: History, has_exceedance: bool) -> Iterator[str]:
    assessment, start = history.assessment, history.interval_starts[-1]
    evidence = Evidence(0) if history.alarm_column is None else history.get_evidence(history.alarm_column)
    if evidence and not has_exceedance and not evidence & ~(Evidence.IMPACTS | Evidence.GROWTH | Evidence.STEP):
        yield "The indicators are within their limits" + (
            f". The warning ends after {ALARMS.reset_count} recordings with no sign of damage."
            if history.alarm == "watch"
            else ", but damage does not heal, so the warning stands. After a repair, give repaired=DATE."
        )
    if evidence and not evidence & DAMAGE and assessment.alarms[history.onset_row] == DANGER:
        yield (
            "The level stepped, with no impacts. After a new sensor or gain, give repaired=DATE. "
            "If the machine was at rest or slower in the baseline, choose another one."
        )
    if history.has_startup:
        yield (
            f"The machine seems to have started at {history.format_time(start)}, so the baseline begins there. "
            "If it was running before, its levels have jumped: inspect it."
        )
    elif history.is_repair_effective:
        yield "The repair has helped: the signs of damage are gone, compared with the earlier healthy baseline."
    if (
        count := int((assessment.is_compared.any(axis=1) & (assessment.states == BASELINE))[start:].sum())
    ) >= BASELINES.min_count:
        yield f"{count} later recordings became the baseline for a speed or a sample rate that the first one lacks."
    if history.timeline.note:
        yield history.timeline.note
    if bearing_error := next(filter(None, (setup.bearing_error for setup in dict.fromkeys(history.setups[::-1]))), ""):
        yield f"No part can be named: {bearing_error}"
    elif history.components.refusal:
        yield f"No part can be named. {history.components.refusal}"
    elif history.alarm and not history.part and not history.setups[-1].has_bearing:
        yield "To name the part, give the shaft speed and the bearing, as in rpm=1480 bearing=6205."


def _describe_files(history: History) -> Iterator[str]:
    assessment, measurements = history.assessment, history.measurements
    is_valid = assessment.is_valid.any(axis=0)
    if is_valid.any() and not is_valid.all():
        yield f"Left out, since it never worked: channel {', '.join(np.array(measurements.channels)[~is_valid])}."
    if history.zone_limits and is_valid.any() and np.isnan(measurements.records["levels"][..., -1]).all():
        yield "There is no ISO zone without a unit. Give unit=g, and scale= if the samples are not yet in it."
    if (
        history.zone_limits
        and np.isfinite(measurements.records["levels"][..., -1]).any()
        and not history.setups[-1].has_speed
    ):
        yield f"The velocity band starts at {VELOCITY_BAND_HZ[0]} Hz. If the shaft turns under 750 rpm, give rpm=."
    if history.archive_note:
        yield history.archive_note
    unusable_rows = np.flatnonzero((assessment.states == UNUSABLE) & history.is_listed)
    if assessment.is_failed[history.latest_row].any() and history.latest_row not in unusable_rows:
        yield history.describe_failure(history.latest_row)
    if len(unusable_rows) and history.describe_failure(unusable_rows[-1]) not in (
        condition.message for condition in history.conditions
    ):
        count = history.is_listed.sum()
        latest = history.describe_failure(unusable_rows[-1])
        yield f"{len(unusable_rows)} of {count} recordings cannot be used. The latest is {latest}"
    layouts = Counter(measurements.layouts)
    notes: Counter[str] = Counter()
    for layout, count in layouts.items():
        notes.update(dict.fromkeys(layout.notes, count))
    yield from (f"In {count} of the files: {note}" for note, count in notes.most_common(3))
