"""Li and others (2016): spectrum images with 2DPCA."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import mean

from bearing.experiments.plan import BASELINE, FOREST, Settings, TrialPlan, TrialRecord, collect_notes
from bearing.experiments.statistics import compute_group_means
from bearing.reporting.study_page import StudyReport, plot_line_chart

LOADS = (0, 1, 2, 3)
SHOTS = (1, 3, 5, 10)
METHODS: dict[str, Settings] = {
    "2DPCA": {"experiment": "paper_twodpca", "model": "twodpca"},
    "2DPCA, thick line": {"experiment": "paper_twodpca", "model": "twodpca", "image.thick": True},
    "PCA of images": {"experiment": "paper_twodpca", "model": "pca"},
    "PCA of FFT": {"experiment": "paper_twodpca", "model": "pca", "image": "amplitudes"},
    "2DPCA, our image": {"experiment": "spectrum_twodpca", "model": "twodpca"},
    "forest": {"experiment": "paper_twodpca", BASELINE: FOREST},
}

# The paper's Table 4: 2DPCA at 14 mil. By n, then training load, then test load.
PUBLISHED_ACCURACY = {
    1: [
        (99.97, 99.85, 99.41, 94.5),
        (85.78, 100, 100, 75.45),
        (87.79, 100, 100, 77.69),
        (99.25, 86.17, 99.51, 100),
    ],
    3: [
        (100, 100, 100, 99.95),
        (88.67, 100, 100, 75),
        (91.56, 99.96, 100, 80.74),
        (99.55, 85.94, 99.47, 100),
    ],
    5: [(100, 100, 100, 100), (91.17, 100, 100, 76.46), (92.24, 100, 100, 80.66), (99.65, 84.63, 99.26, 100)],
    10: [
        (100, 100, 100, 100),
        (92.56, 100, 100, 78.26),
        (93.45, 100, 100, 83.13),
        (99.89, 83.64, 99.53, 100),
    ],
}


def list_table_cases() -> list[Settings]:
    """List every method at both fault sizes, for each training load and number of shots."""
    return [
        method | {"data.select.size_mil": [size, None], "split.shots": shots, "split.train_groups": [load]}
        for size in (14, 21)
        for method in METHODS.values()
        for shots in SHOTS
        for load in LOADS
    ]


def create_table_report(records: Sequence[TrialRecord], plan: TrialPlan) -> StudyReport:
    """Report the accuracy for each pair of training and test loads, beside the published values."""
    draws = defaultdict(list)
    for record in records:
        settings = record.settings
        size, load = settings["data.select.size_mil"][0], settings["split.train_groups"][0]
        draws[size, _get_method_name(settings), settings["split.shots"], load].append(record)

    cells = []
    by_method: dict[tuple, list[TrialRecord]] = defaultdict(list)
    for (size, method, shots, load), trials in draws.items():
        row = {"mil": size, "method": method, "n": shots, "trained on": f"{load} hp"}
        for test_load in trials[0].metrics["test"]["per_group"]:
            accuracy = 100 * mean(record.metrics["test"]["per_group"][test_load]["accuracy"] for record in trials)
            published = (
                f" ({PUBLISHED_ACCURACY[shots][load][int(test_load)]:g})" if (size, method) == (14, "2DPCA") else ""
            )
            row[f"{test_load} hp"] = f"{accuracy:.2f}{published}"
        cells.append(row | {"seconds": sum(record.seconds for record in trials)})
        by_method[size, method] += trials

    published_means = {shots: mean(map(mean, table)) for shots, table in PUBLISHED_ACCURACY.items()}
    panels: dict[str, dict[str, dict]] = {"14 mil": {"published 2DPCA": published_means}}
    means = [{"mil": 14, "method": "published 2DPCA"} | {f"n = {n}": value for n, value in published_means.items()}]
    for (size, method), trials in by_method.items():
        by_shots = _compute_mean_accuracies(trials, "split.shots")
        panels.setdefault(f"{size} mil", {})[method] = by_shots
        columns = {f"n = {shots}": accuracy for shots, accuracy in by_shots.items()}
        means.append({"mil": size, "method": method, **columns, "seconds": sum(record.seconds for record in trials)})
    test = records[0].metrics["test"]
    return StudyReport(
        title="Spectrum images, beside the paper",
        headlines=[
            f"Test accuracy in per cent. Each draw is tested on {test['windows']} windows "
            f"({test['disjoint_windows']} disjoint) from {records[0].metrics['split']['tested_on']}."
        ],
        notes=collect_notes(records),
        tables={"Means of the 16 cells": means, "Every cell, with published values in brackets": cells},
        figures={"accuracy": plot_line_chart(panels, "training images per class", "test accuracy (%)")},
    )


def list_scan_cases() -> list[Settings]:
    """List the scans over the number of components and the retained variance."""
    scans = [METHODS["2DPCA"] | {"model.components": count} for count in (1, 2, 5, 10, 20, 40)]
    scans += [
        METHODS[method] | {"model.variance": fraction}
        for method in ("PCA of images", "PCA of FFT")
        for fraction in (0.2, 0.4, 0.6, 0.8, 0.9, 1.0)
    ]
    scans.append(METHODS["forest"])
    return [scan | {"split.shots": 5, "split.train_groups": [load]} for scan in scans for load in LOADS]


def create_scan_report(records: Sequence[TrialRecord], plan: TrialPlan) -> StudyReport:
    """Report the mean accuracy against each scanned setting."""
    panels: dict[str, dict[str, dict]] = {}
    for title, key in (
        ("components d (paper: 10)", "model.components"),
        ("retained variance (paper: 0.9)", "model.variance"),
    ):
        for method in METHODS:
            if trials := [
                record for record in records if key in record.settings and _get_method_name(record.settings) == method
            ]:
                panels.setdefault(title, {})[method] = _compute_mean_accuracies(trials, key)
    forest = [100 * record.metrics["test"]["accuracy"] for record in records if BASELINE in record.settings]
    return StudyReport(
        title="Spectrum images: number of components and retained variance",
        headlines=[
            "Test accuracy in per cent at 14 mil and n = 5, as means of the 16 cells. They chose no setting.",
            *([f"The forest scores {mean(forest):.2f}."] if forest else []),
        ],
        notes=collect_notes(records),
        tables={
            title.capitalize(): [
                {"method": name} | {f"{x:g}": y for x, y in line.items()} for name, line in lines.items()
            ]
            for title, lines in panels.items()
        },
        figures={"scans": plot_line_chart(panels, "", "test accuracy (%)")},
    )


def _get_method_name(settings: Settings) -> str:
    keys = ("experiment", "model", "image", "image.thick", BASELINE)
    return next(name for name, method in METHODS.items() if all(method.get(key) == settings.get(key) for key in keys))


def _compute_mean_accuracies(records: Sequence[TrialRecord], key: str) -> dict[float, float]:
    """Return the mean test accuracy, in per cent, for each value of the setting `key`."""
    return compute_group_means((record.settings[key], 100 * record.metrics["test"]["accuracy"]) for record in records)
