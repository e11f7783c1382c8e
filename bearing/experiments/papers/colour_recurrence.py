"""Petrauskiene and others (2022): colour recurrence plots with AlexNet and SqueezeNet."""

from collections.abc import Sequence
from typing import Any

from bearing.experiments.plan import BASELINE, FOREST, Settings, TrialPlan, TrialRecord, collect_notes
from bearing.reporting.recurrence_figures import render_method_figures
from bearing.reporting.study_page import StudyReport, plot_dot_chart
from bearing.training.factory import prepare_from_config, read_recordings

PUBLISHED_ACCURACY = {
    "cwru_drive_end_4": {"alexnet": 99.7, "squeezenet": 100.0},
    "cwru_fan_end_4": {"alexnet": 99.6, "squeezenet": 98.4},
    "cwru_drive_end_10": {"alexnet": 99.4, "squeezenet": 98.4},
    "cwru_fan_end_10": {"alexnet": 93.0, "squeezenet": 95.0},
    "cwru_seven_mil_drive_end_10": {"squeezenet": 98.4},
    "cwru_seven_mil_fan_end_10": {"squeezenet": 95.0},
}
_LITERAL: Settings = {"experiment": "paper_colour_recurrence"}
_TIME_SPLIT: Settings = {"split": "time", "window.resample": True, "window.sample_rate": 12000}

_TUNED: Settings = {"experiment": "colour_recurrence_tuned"}
_FOREST: Settings = {BASELINE: FOREST}
_TEN_CLASSES = ("cwru_drive_end_10", "cwru_fan_end_10")

# From the literal method to the tuned one, a step at a time, and then the means that the paper proposes.
_VARIANTS: dict[str, Settings] = {
    "the literal method": _LITERAL,
    "chosen lags": _LITERAL | {"image.tune": ["lags"]},
    "chosen threshold": _LITERAL | {"image.tune": ["threshold"]},
    "both": _LITERAL | {"image.tune": ["threshold", "lags"]},
    "both, with the tuned training": _TUNED | {"image.rows": None, "model.image_size": 227},
    "the same, in 4 rows": _TUNED | {"image.rows": 4, "model.enlarge": 4},
    "the same, unfolded: the tuned method": _TUNED,
    "the harmonic mean": _LITERAL | {"image.power": -1},
    "the root mean square": _LITERAL | {"image.power": 2},
    "forest": _LITERAL | _FOREST,
}
_SCREENING: Settings = {"model": "squeezenet", "test.enabled": False}


def list_table_cases() -> list[Settings]:
    """List the paper's tasks and networks, with its leaky split and with a time split."""
    # The ten classes at 7 mil have no healthy class to fit the threshold on.
    return _expand_cases(
        {data: _LITERAL | ({"image.fit_on": None} if "seven_mil" in data else {}) for data in PUBLISHED_ACCURACY}
    )


def list_tuned_cases() -> list[Settings]:
    """List the ten-class tasks, with the unspecified settings selected on validation data."""
    return _expand_cases(dict.fromkeys(_TEN_CLASSES, _TUNED))


def _expand_cases(tasks: dict[str, Settings]) -> list[Settings]:
    splits = [settings | {"data": data} | split for data, settings in tasks.items() for split in ({}, _TIME_SPLIT)]
    networks = [case | {"model": model} for case in splits for model in PUBLISHED_ACCURACY[case["data"]]]
    return networks + [case | _FOREST for case in splits]


def create_table_report(records: Sequence[TrialRecord], plan: TrialPlan) -> StudyReport:
    """Report each test accuracy beside the published one, with figures that explain the method."""
    rows: dict[str, dict[str, Any]] = {}
    series: dict[str, dict[str, float]] = {"published": {}}
    for record in sorted(records, key=lambda record: list(PUBLISHED_ACCURACY).index(record.settings["data"])):
        data, test = record.settings["data"], record.metrics["test"]
        model = record.settings.get(BASELINE) or record.settings["model"]
        name = f"{_format_task_name(data)}, {model}"
        split = "random split (leaky)" if record.metrics["split"]["leaky"] else "time split, one rate"
        split += f", seed {record.settings['seed']}" if record.settings["seed"] else ""
        counts = f"{test['errors']} of {test['windows']}, {test['disjoint_windows']} disjoint"
        rows.setdefault(name, {"task": name, "published": PUBLISHED_ACCURACY[data].get(model, "")})
        rows[name][split] = f"{100 * test['accuracy']:.1f} ({counts})"
        series.setdefault(split, {})[name] = 100 * test["accuracy"]
        if model in PUBLISHED_ACCURACY[data]:
            series["published"][name] = PUBLISHED_ACCURACY[data][model]

    config = plan.compose_config(records[0].settings)
    prepared = prepare_from_config(config, read_recordings(config))
    return StudyReport(
        title="Colour recurrence plots, beside the paper",
        headlines=["Test accuracy in per cent, with the errors and the windows."],
        notes=["The paper's ten classes may match neither of our two interpretations.", *collect_notes(records)],
        tables={"Accuracy": list(rows.values())},
        figures={"accuracy": plot_dot_chart(series, "test accuracy (%)")} | render_method_figures(prepared),
    )


def list_variant_cases() -> list[Settings]:
    """List the ablation from the literal method to the tuned one."""
    return [variant | _SCREENING | {"data": data} for variant in _VARIANTS.values() for data in _TEN_CLASSES]


def create_variant_report(records: Sequence[TrialRecord], plan: TrialPlan) -> StudyReport:
    """Report the validation accuracy of each variant."""
    rows = []
    series: dict[str, dict[str, float]] = {}
    for record in records:
        variant_settings = {
            key: value for key, value in record.settings.items() if key not in (*_SCREENING, "data", "seed")
        }
        name = next(name for name, variant in _VARIANTS.items() if variant == variant_settings)
        task, accuracy = _format_task_name(record.settings["data"]), 100 * record.metrics["validation"]["val_accuracy"]
        image_settings = {key: record.metrics["image"].get(key, "") for key in ("threshold", "lags", "shape")}
        rows.append({"variant": name, "task": task, "validation accuracy": round(accuracy, 1)} | image_settings)
        series.setdefault(task, {})[name] = accuracy
    return StudyReport(
        title="What closes the gap to the colour recurrence paper",
        headlines=["SqueezeNet on ten classes, by the paper's leaky split. No test window is scored."],
        notes=collect_notes(records),
        tables={"Variants": rows},
        figures={"variants": plot_dot_chart(series, "validation accuracy (%)")},
    )


def _format_task_name(data: str) -> str:
    return data.removeprefix("cwru_").replace("_", " ")
