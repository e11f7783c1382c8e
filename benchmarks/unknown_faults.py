"""Train without one fault type at a time, and count the verdicts on known, unknown and foreign recordings.

  python -m benchmarks.unknown_faults TABLE.csv [setting=value ...]

TABLE.csv is a manifest with a `machine` column, whose labels are fault types. The settings are those of `train`.
"""

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import bearing
from bearing.config.compose import compose
from bearing.data.signals import Signal
from bearing.inference.predictor import Predictor
from bearing.inference.result import NORMAL, UNCERTAIN
from bearing.training.factory import create_datamodule, create_module, prepare_from_config, read_recordings
from bearing.training.metrics import diagnose_test_spans
from bearing.training.trainer import create_fit_trainer, fit_module
from bearing.transforms.windowing import get_rpm


def train_model(arguments: Sequence[str]) -> tuple[Predictor, list[str]]:
    """Return a trained model, and the outcome of each of its test spans."""
    config = compose([*arguments, "trainer.enable_progress_bar=false"])
    data = create_datamodule(config, prepare_from_config(config, read_recordings(config)))
    trainer = create_fit_trainer(config, [], checkpoint_names=["best"])
    with TemporaryDirectory() as directory:
        fit_module(trainer, create_module(config).prepare(data), data, Path(directory))
        model = bearing.load(Path(directory) / "best.ckpt")
    return model, [span["outcome"] for span in diagnose_test_spans(model, data)["spans"]]


def classify_outcome(model: Predictor, signal: Signal) -> str:
    try:
        rpm = get_rpm(signal.columns)
        label = model.diagnose(signal.original.array, sample_rate=signal.original_rate, rpm=rpm).label
    except bearing.InputError:  # It was sampled too slowly for this model.
        return "refused"
    return label if label == UNCERTAIN else "damaged, called normal" if label == NORMAL != signal.label else "named"


def main(table: str, *settings: str) -> None:
    arguments = [f"data.manifest={table}", *settings]
    signals = read_recordings(compose(arguments)).signals
    for machine in sorted({signal.columns["machine"] for signal in signals}):
        machine_signals = [signal for signal in signals if signal.columns["machine"] == machine]
        other_signals = [signal for signal in signals if signal.columns["machine"] != machine]
        labels = {signal.label for signal in machine_signals}
        counts: dict[str, Counter[str]] = {"known": Counter(), "unknown fault": Counter(), "other machine": Counter()}
        for held_out_label in sorted(labels - {NORMAL}):
            training_labels = ",".join(sorted(labels - {held_out_label}))
            model, test_outcomes = train_model(
                [*arguments, f"data.select.machine={machine}", f"data.select.label=[{training_labels}]"]
            )
            counts["known"].update(test_outcomes)
            counts["unknown fault"].update(
                classify_outcome(model, signal) for signal in machine_signals if signal.label == held_out_label
            )
            counts["other machine"].update(classify_outcome(model, signal) for signal in other_signals)
        for kind, count in counts.items():
            summary = ", ".join(
                f"{name} {number} ({number / count.total():.0%})" for name, number in count.most_common()
            )
            print(f"{machine}, {kind}: {summary}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
