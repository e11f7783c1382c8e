"""Compare `monitor` with a plain RMS rule: `python -m benchmarks.runs_to_failure [DIRECTORY ...]`.

Each DIRECTORY holds one directory for each run to failure, named ims*, xjtu* or femto*. Each rig is also assessed with
thresholds that were selected on the other rigs alone. Simulated healthy years follow.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

import bearing
from bearing.monitoring.alarms import ALERT, DANGER, OK, Evidence
from bearing.monitoring.history import History
from bearing.monitoring.states import STOPPED, UNUSABLE, Observations, assess_recordings
from bearing.monitoring.thresholds import ALARMS, AlarmThresholds
from bearing.monitoring.timeline import ServiceInterval

BASELINE_COUNTS = {"ims": 25, "xjtu": 20, "femto": 30}
IMS_BEARING = {"rpm": 2000, "orders": {"inner": 8.907, "outer": 7.092, "ball": 4.197}}
SPEED_RANGES = ((1500, 1500), (1450, 1500), (900, 1800))
GRID = {"deviation_count": (3.0, 3.5, 4.0), "step_db": (0.75, 1.0, 1.25, 1.5), "growth_db": (0.4, 0.6, 0.8)}
MAX_DELAY_COUNT, MAX_ALARM_FRACTION = 3, 0.05


class Score(NamedTuple):
    """Starts are indices into the running recordings, and equal their count if there is none."""

    warning_start: int
    alert_start: int
    danger_start: int
    healthy_alarm_fraction: float
    total_alarm_fraction: float


@dataclass(frozen=True)
class Run:
    """One run's measurements, and the RMS rule's result on its running recordings."""

    name: str
    rig: str
    history: History
    rows: np.ndarray
    rule_alarms: np.ndarray

    @property
    def healthy_count(self) -> int:
        """The first half of an IMS run, and otherwise all recordings before the rule's lasting warning."""
        return len(self.rows) // 2 if self.rig == "ims" else find_lasting_start(self.rule_alarms)

    def compute_score(self, alarms: np.ndarray) -> Score:
        warning, alert, danger = (
            find_lasting_start(flags) for flags in (alarms > OK, alarms >= ALERT, alarms == DANGER)
        )
        return Score(warning, alert, danger, np.mean(alarms[: self.healthy_count] > OK), np.mean(alarms > OK))

    def assess(self, thresholds: AlarmThresholds) -> Score:
        """Assess the measurements again with other thresholds, and the same diagnoses."""
        history = self.history
        observations = replace(
            Observations.from_records(history.measurements.records),
            has_defect_frequency=history.components.is_confirmed,
        )
        interval = ServiceInterval(slice(0, len(history.files)), BASELINE_COUNTS[self.rig])
        return self.compute_score(assess_recordings(observations, [interval], thresholds)[0].alarms[self.rows])

    def format_file(self, index: int) -> str:
        return self.history.format_time(self.rows[index]).removesuffix(".flac") if index < len(self.rows) else "never"


def apply_rms_rule(rms: np.ndarray, baseline_count: int) -> np.ndarray:
    """Flag where any of (recordings, channels) is over its baseline's mean + 4 deviations, three times in a row."""
    is_over = (rms > rms[:baseline_count].mean(axis=0) + 4 * rms[:baseline_count].std(axis=0)).any(axis=1)
    is_over[:baseline_count] = False
    return np.r_[False, False, is_over[2:] & is_over[1:-1] & is_over[:-2]]


def find_lasting_start(is_warning: np.ndarray) -> int:
    """Find the start of the first warning that holds for 90% of the rest of the run."""
    starts = np.flatnonzero(np.diff(is_warning.astype(int), prepend=0) > 0)
    return next((int(start) for start in starts if is_warning[start:].mean() >= 0.9), len(is_warning))


def load_run(directory: Path) -> Run:
    rig = directory.name.split("_")[0]
    settings: dict[str, Any] = IMS_BEARING if rig == "ims" else {}
    history = bearing.follow(directory, baseline=BASELINE_COUNTS[rig], archive_dir="none", **settings)[0].history
    rows = np.flatnonzero(~np.isin(history.assessment.states, (STOPPED, UNUSABLE)))
    rms = history.measurements.records["levels"][rows, :, 0]
    return Run(directory.name, rig, history, rows, apply_rms_rule(rms, BASELINE_COUNTS[rig]))


def select_candidate(runs: Sequence[Run], scores: Sequence[dict[str, Score]]) -> int:
    """Select the fewest late warnings and excessive alarms, then the least time in alarm, then the least delay."""

    def compute_cost(index: int) -> tuple[float, ...]:
        delays = np.array([scores[index][run.name].warning_start - find_lasting_start(run.rule_alarms) for run in runs])
        # Nobody knows when the FEMTO bearings were healthy, so an early warning there is no failure.
        fractions = np.array([scores[index][run.name].healthy_alarm_fraction for run in runs if run.rig != "femto"])
        failure_count = (delays > MAX_DELAY_COUNT).sum() + (fractions > MAX_ALARM_FRACTION).sum()
        all_fractions = [scores[index][run.name].healthy_alarm_fraction for run in runs]
        return failure_count, round(float(np.mean(all_fractions)), 3), delays.clip(0).sum()

    return min(range(len(scores)), key=compute_cost)


def print_scores(title: str, runs: Sequence[Run], scores: dict[str, Score]) -> None:
    print(f"\n{title}\n")
    print("| run | files | lasting warning: rule | `monitor` | in alarm while healthy: rule | `monitor` ", end="")
    print("| in alarm overall: rule | `monitor` | `alert` | `danger` |\n" + "| --- " * 10 + "|")
    leads = []
    for run in runs:
        rule, score = run.compute_score(run.rule_alarms.astype(int)), scores[run.name]
        starts = (rule.warning_start, score.warning_start, score.alert_start, score.danger_start)
        numbers = [str(start + 1) if start < len(run.rows) else "never" for start in starts]
        fractions = [f"{fraction:.0%}" for pair in zip(rule[3:], score[3:], strict=True) for fraction in pair]
        print("|", " | ".join([run.name, str(len(run.rows)), *numbers[:2], *fractions, *numbers[2:]]), "|")
        if run.rig == "femto":
            leads.append([1 - item.warning_start / len(run.rows) for item in (score, rule)])
    if leads:
        print(
            "\nMedian lead on FEMTO: {:.1%} of the life, and the rule's {:.1%}.".format(
                *map(median, zip(*leads, strict=True))
            )
        )


def print_channels(run: Run) -> None:
    assessment = run.history.assessment
    for column, name in enumerate(run.history.measurements.channels):
        start = find_lasting_start(assessment.channel_alarms[run.rows, column] > OK)
        parts = run.history.components.by_channel[run.rows, column].tolist()
        text = f", {parts[-1]} from file {parts.index(parts[-1]) + 1}" if parts[-1] else ""
        if start < len(run.rows):
            evidence = Evidence(int(assessment.evidence[run.rows[-1], column])).name
            print(f"{run.name}, channel {name}: from file {start + 1} ({run.format_file(start)}), {evidence}{text}")


def compare_runs(directories: Sequence[Path]) -> None:
    paths = sorted(
        (path for root in directories for path in root.iterdir() if path.is_dir()), key=lambda path: path.name
    )
    runs = list(map(load_run, paths))
    defaults = {run.name: run.compute_score(run.history.assessment.alarms[run.rows]) for run in runs}
    print_scores("With the default thresholds", runs, defaults)
    for run in runs:
        if run.rig == "ims":
            print_channels(run)
    if len(rigs := sorted({run.rig for run in runs})) < len(BASELINE_COUNTS):
        return
    candidates = [dict(zip(GRID, values, strict=True)) for values in product(*GRID.values())]
    scores = [{run.name: run.assess(replace(ALARMS, **values)) for run in runs} for values in candidates]
    print()
    held_out = {}
    for rig in rigs:
        index = select_candidate([run for run in runs if run.rig != rig], scores)
        held_out |= {run.name: scores[index][run.name] for run in runs if run.rig == rig}
        print(f"Selected without {rig}: {candidates[index]}")
    print_scores("With each rig's thresholds selected without it", runs, held_out)


def compare_healthy_years(seeds: Sequence[int]) -> None:
    print("\nTime in alarm in simulated healthy years: the mean, and the worst year\n")
    print("| rpm | RMS rule | `monitor` | `monitor`, not given the speeds |\n" + "| --- " * 4 + "|")
    for speeds in SPEED_RANGES:
        fractions = []
        for seed in seeds:
            with TemporaryDirectory() as directory, TemporaryDirectory() as cache:
                manifest = bearing.simulate_wear(directory, days=365, fault=None, speeds=speeds, seed=seed)
                settings = {"cache_dir": cache, "archive_dir": "none"}
                statuses = [*bearing.follow(manifest=manifest, **settings), *bearing.follow(directory, **settings)]
            rule_alarms = apply_rms_rule(statuses[0].history.measurements.records["levels"][..., 0], 20)
            fractions.append(
                [rule_alarms.mean(), *(np.mean(status.history.assessment.alarms > OK) for status in statuses)]
            )
        cells = (f"{column.mean():.1%}, {column.max():.1%} |" for column in np.transpose(fractions))
        print(f"| {speeds[0]} to {speeds[1]} |", *cells, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--years", type=int, default=5, help="simulated years for each range of speeds")
    options = parser.parse_args()
    if options.directories:
        compare_runs(options.directories)
    if options.years:
        compare_healthy_years(range(400, 400 + options.years))  # The thresholds were developed on lower seeds.


if __name__ == "__main__":
    main()
