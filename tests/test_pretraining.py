"""The steps of `python -m benchmarks.pretrain`, on a few simulated machines."""

import numpy as np
import soundfile

import bearing
from bearing import train
from bearing.io import Recording
from bearing.serialization.loading import PRETRAINED_CHECKPOINT
from bearing.simulation.field import FieldMachine
from bearing.vibration.candidates import TABLE_SHAPE
from bearing.vibration.geometry import BEARINGS
from benchmarks.calibration import collect_observations, fit_calibration
from benchmarks.pretrain import simulate_example
from benchmarks.verdict_cases import Example


def test_simulated_examples_are_reproducible_and_recognized():
    tables, targets = map(np.array, zip(*map(simulate_example, range(1_000_000, 1_000_040)), strict=True))
    assert tables.shape[1:] == TABLE_SHAPE
    np.testing.assert_array_equal(tables[9], simulate_example(1_000_009)[0])
    logits, _ = bearing.load().forward(tables)
    assert ((logits > 0) == targets).all(axis=1).mean() > 0.65


def test_fitted_calibration_separates_its_observations():
    signals, labels, speeds = bearing.simulate(1)
    examples = [
        Example(index, "demo", label, Recording(signal, 12_000), rpm, BEARINGS["6205"], None)
        for index, (signal, label, rpm) in enumerate(zip(signals, labels, speeds, strict=True))
    ]
    observations = collect_observations(bearing.load(), examples)
    calibration = fit_calibration(observations)
    for observation in observations:
        assert (calibration.predict(observation.inputs)[0] > 0.5) == (observation.label != "normal")


def test_pretrained_checkpoint_can_be_fine_tuned(tmp_path):
    rows = ["file,label,machine,rpm,bearing"]
    for index, label in enumerate(["ball", "inner", "outer", "cage", "normal"] * 6):
        machine = FieldMachine(label, 1800, BEARINGS["6205"], 12_000, 12_000, seed=(index,))
        soundfile.write(tmp_path / f"{index}.wav", machine.synthesize(), 12_000, subtype="FLOAT")
        rows.append(f"{index}.wav,{label},{index},1800,6205")
    (manifest := tmp_path / "files.csv").write_text("\n".join(rows))
    arguments = ["data=files", f"data.manifest={manifest}", "data.faults=[ball,inner,outer,cage]", "model=orders"]
    arguments += ["image=envelope", "image.search_speed=true", "image.candidates=true", "trainer.max_epochs=1"]
    arguments += [f"model.weights={PRETRAINED_CHECKPOINT}", "model.learning_rate=1e-5"]
    assert train.main([*arguments, f"output_dir={tmp_path / 'run'}"]) == 0
    signals, labels, speeds = bearing.simulate(1)
    diagnosis = bearing.load(tmp_path / "run").diagnose(signals[1], sample_rate=12_000, rpm=speeds[1], bearing=6205)
    assert diagnosis.label == labels[1]
