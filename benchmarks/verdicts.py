"""Score a model's verdicts on real machines, each held out in turn: `python -m benchmarks.verdicts MANIFEST...`.

The manifests have the columns of `diagnose`, and `machine` and `label`. For each machine, the calibrated decision is
fitted on all others. Percentages are means over the machines. A refusal counts as `uncertain`.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import signal

import bearing
from bearing.inference.predictor import Predictor
from bearing.io import Recording
from bearing.utils.errors import InputError
from bearing.vibration.geometry import FAULTS, parse_fault_orders
from benchmarks.calibration import collect_observations, fit_calibration, simulate_observations
from benchmarks.verdict_cases import CASES, STATED, read_examples

OUTCOMES = {"faulty": ("right part", "wrong part", "missed"), "healthy": ("false alarm", "cleared")}
RULE_THRESHOLD = 4
"""The textbook rule names the fault whose first three harmonics average this many times the local median."""


def apply_textbook_rule(recording: Recording, arguments: dict[str, Any]) -> str:
    """Read the envelope spectrum of the band above 1 kHz within 2% of each fault's harmonics."""
    highpass = signal.butter(4, 1000, "highpass", fs=recording.sample_rate, output="sos")
    envelope = np.abs(signal.hilbert(signal.sosfiltfilt(highpass, recording.samples)))
    amplitudes = np.abs(np.fft.rfft(envelope - envelope.mean()))
    orders = np.fft.rfftfreq(len(envelope), 1 / recording.sample_rate) * 60 / arguments["rpm"]

    def measure_peak(order: float) -> float:
        return amplitudes[abs(orders / order - 1) < 0.02].max() / np.median(amplitudes[abs(orders - order) < 1])

    get_order = parse_fault_orders(arguments).get_fault_order
    heights = {fault: np.mean([measure_peak(index * get_order(fault)) for index in (1, 2, 3)]) for fault in FAULTS}
    return max(heights, key=heights.__getitem__) if max(heights.values()) > RULE_THRESHOLD else "normal"


def predict_label(model: Predictor, recording: Recording, arguments: dict[str, Any]) -> str:
    """Return the model's verdict, or `uncertain` for a refusal."""
    try:
        return str(model.diagnose(recording, **arguments).label)
    except InputError:
        return "uncertain"


def classify_outcome(label: str, verdict: str) -> list[str]:
    """Return the keys of `OUTCOMES`, and of its values, that a verdict counts under."""
    if label == "normal":
        return ["healthy", {"normal": "cleared", "uncertain": "uncertain"}.get(verdict, "false alarm")]
    return ["faulty", {label: "right part", "normal": "missed", "uncertain": "uncertain"}.get(verdict, "wrong part")]


def format_row(titles: Sequence[str], machines: Sequence[Counter]) -> str:
    """Format a Markdown row with the mean percentage and the total count of each outcome."""
    cells = list(titles)
    for group, outcomes in OUTCOMES.items():
        present = [counts for counts in machines if counts[group]]
        total = sum(present, Counter())
        for outcome in outcomes:
            percentage = 100 * np.mean([counts[outcome] / counts[group] for counts in present]) if present else np.nan
            cells.append(f"{percentage:.1f} ({total[outcome]}/{total[group]})")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifests", type=Path, nargs="+")
    parser.add_argument("--checkpoint", help="a model that searches the speed; by default the pretrained one")
    parser.add_argument("--stored", action="store_true", help="use the model's own decision, and fit none")
    parser.add_argument(
        "--designations", nargs="+", default=[], metavar="MACHINE=NUMBER", help="to estimate orders from"
    )
    options = parser.parse_args()
    examples = list(read_examples(options.manifests, dict(pair.split("=") for pair in options.designations)))
    model = bearing.load(options.checkpoint)
    models = dict.fromkeys((example.machine for example in examples), model)
    if not options.stored:
        observations = collect_observations(model, examples) + simulate_observations(model)
        for machine in models:
            calibration = fit_calibration(
                [observation for observation in observations if observation.machine != machine]
            )
            models[machine] = Predictor(replace(model.metadata, calibration=calibration), model.forward)

    counts: dict[tuple[str, str], dict[str, Counter]] = defaultdict(lambda: defaultdict(Counter))
    for case in CASES:
        for example in examples:
            if inputs := example.create_case(case):
                verdicts = {"model": predict_label(models[example.machine], *inputs)}
                verdicts |= {"textbook rule": apply_textbook_rule(*inputs)} if case == STATED else {}
                for method, verdict in verdicts.items():
                    counts[case, method][example.machine].update(classify_outcome(example.label, verdict))

    header = f"{' | '.join(name for names in OUTCOMES.values() for name in names)} |\n{'| --- ' * 7}|"
    print(f"Per cent, as the mean over the machines, and (counts).\n\n| case | method | {header}")
    for titles, machines in counts.items():
        print(format_row(titles, list(machines.values())))
    print(f"\n| case | machine | {header}")
    for (case, method), machines in counts.items():
        for machine in sorted(machines) if method == "model" else ():
            print(format_row([case, machine], [machines[machine]]))


if __name__ == "__main__":
    main()
