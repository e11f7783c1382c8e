"""The images that are aligned to the fault frequencies, and the recipes that use them."""

import csv
import json
from dataclasses import asdict

import numpy as np
import pytest
import soundfile

import bearing
from bearing import evaluate, export
from bearing.data.recipe_selection import compose_for_recordings
from bearing.vibration.geometry import FaultOrders, match_fault_classes

ORDERS = FaultOrders(inner=5.415, outer=3.585, ball=2.357, cage=0.398)
FAULTS = ["inner", "outer", "ball"]


def simulate_impacts(fault, *, rpm=1800, sample_rate=12_000, resonance=0.2, seed=0):
    """Simulate 40 revolutions of noise, with bursts at the fault's frequency. `resonance` is in cycles per sample."""
    generator = np.random.default_rng(seed)
    indices = np.arange(round(40 * 60 / rpm * sample_rate))
    signal = generator.normal(size=len(indices))
    if fault != "normal":
        phase = indices / sample_rate * rpm / 60 * ORDERS.get_fault_order(fault) % 1
        ringing = np.convolve(generator.normal(size=len(indices)), np.sin(2 * np.pi * resonance * np.arange(8)), "same")
        signal += 3 * ringing * np.exp(-12 * phase)
    return signal.astype(np.float32)


def draw_image(name, signal, *, rpm=1800, sample_rate=12_000):
    return bearing.image_maker(name)(signal[None], sample_rate=sample_rate, rpm=rpm, orders=asdict(ORDERS))[0]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("rpm", "nominal_rpm", "sample_rate"), [(1800, 1800, 12_000), (900, 965, 20_000)])
def test_fault_appears_in_its_own_colour_and_panel(fault, rpm, nominal_rpm, sample_rate):
    signal = simulate_impacts(fault, rpm=rpm, sample_rate=sample_rate)
    machine = {"rpm": nominal_rpm, "sample_rate": sample_rate}
    stripes = draw_image("fault_recurrence", signal, **machine)[:, 1, 6]
    assert stripes[FAULTS.index(fault)] > 200
    assert np.sort(stripes)[1] < 130
    peaks = draw_image("fault_spectrum", signal, **machine).reshape(3, 24, 25).sum(axis=1)[:, 2::5].mean(axis=1)
    assert peaks.argmax() == FAULTS.index(fault)


def test_grey_rows_show_shaft_modulation_and_impulsiveness():
    noise = simulate_impacts("normal")
    modulated = noise * (1 + 2 * (np.arange(len(noise)) % 400 < 60))
    quiet, shaft, impulsive = (draw_image("fault_recurrence", x) for x in (noise, modulated, simulate_impacts("outer")))
    assert (shaft[:, 4:] == shaft[0, 4:]).all()
    assert shaft[0, 4, 6] > 200 > 100 > quiet[0, 4, 6]
    assert impulsive[0, 5].min() > 60 > quiet[0, 5].max()


def test_noise_draws_a_dark_recurrence_image():
    assert draw_image("fault_recurrence", simulate_impacts("normal")).max() < 130


@pytest.mark.parametrize("name", ["fault_recurrence", "fault_spectrum"])
def test_image_ignores_gain_and_offset(name):
    signal = simulate_impacts("outer")
    difference = draw_image(name, signal).astype(int) - draw_image(name, 1000 * signal + 50)
    assert np.abs(difference).max() <= 2
    assert np.mean(difference != 0) < 0.05


@pytest.mark.parametrize("name", ["fault_recurrence", "fault_spectrum"])
@pytest.mark.parametrize("signal", [np.zeros(4000), np.sin(np.arange(4000.0)), np.sin(np.arange(40.0))])
def test_degenerate_window_draws_an_image_without_warnings(name, signal):
    with np.errstate(divide="raise", invalid="raise"):
        assert draw_image(name, signal).shape == draw_image(name, simulate_impacts("normal")).shape


def test_match_fault_classes_needs_normal_and_a_fault():
    assert match_fault_classes(["Healthy", "IR", "inner_7"]) == {"normal": "Healthy", "inner": "IR"}
    assert match_fault_classes(["inner", "outer"]) == {}


@pytest.fixture
def manifest(tmp_path):
    """Three bearings of each class. The resonance depends on the bearing, and the third is in fold `b`."""
    rows = [["file", "label", "rpm", "bearing", "bearing_id", "fold", "load"]]
    for label_index, label in enumerate(["normal", "inner", "outer"]):
        for index in range(6):
            resonance = 0.1 + 0.1 * ((index // 2 + label_index) % 3)
            signal = simulate_impacts(label, resonance=resonance, seed=10 * label_index + index)
            soundfile.write(tmp_path / f"{label}{index}.wav", signal, 12_000, subtype="FLOAT")
            rows.append(
                [f"{label}{index}.wav", label, 1800, 6205, f"{label}{index // 2}", "aab"[index // 2], index % 2]
            )
    with (tmp_path / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return tmp_path / "table.csv"


@pytest.mark.parametrize(
    "recipe",
    [
        "experiment=spectra_across_bearings model.neighbour_fraction=0.4",
        "experiment=recurrence_across_bearings model.weights=null model.learning_rate=0.001 loader.epoch_size=640",
    ],
)
def test_recipe_names_faults_of_unseen_bearings_in_every_command(recipe, manifest, run_training, tmp_path, capsys):
    settings = [
        f"data.manifest={manifest}",
        "split.column=fold",
        "split.test_groups=[b]",
        "image.simulated_machines=15",
    ]
    directory, metrics = run_training(*recipe.split(), *settings)
    assert metrics["test"]["accuracy"] == 1
    assert evaluate.main([f"checkpoint={directory}", f"output_dir={tmp_path / 'scores'}"]) == 0
    assert json.loads((tmp_path / "scores/metrics.json").read_text())["test"]["accuracy"] == 1
    assert export.main([f"checkpoint={directory}", f"output={tmp_path / 'model.onnx'}"]) == 0
    for source in (directory, tmp_path / "model.onnx"):
        assert bearing.load(source).diagnose(tmp_path / "outer5.wav", rpm=1800, bearing=6205).label == "outer"
    if "recurrence" in recipe:
        explanation = bearing.load(directory).explain(tmp_path / "outer5.wav", rpm=1800, bearing=6205)
        assert round(1 / ORDERS.outer, 3) in explanation.profiles["lag_revolutions"].coordinates


def test_simulated_machines_fill_half_of_each_class_in_training_only(manifest):
    data, _ = bearing.build(f"data.manifest={manifest}", "image=fault_spectrum", "image.simulated_machines=20")
    is_simulated = {
        name: np.array(["simulated_training" in index.span.signal.columns for index in windows.indexes], bool)
        for name, windows in data.task.windows.items()
    }
    assert not is_simulated["test"].any()
    assert not is_simulated["validation"].any()
    train = data.task.windows["train"]
    fractions = [is_simulated["train"][train.recording_indices[group]].mean() for group in data.task.sampling_groups]
    assert fractions == [0, 1] * 3
    assert data.image_shape == (1, 48, 25)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("", "fault_recurrence"),
        ("experiment=robust split.column=fold", "fault_recurrence"),
        ("split.column=load", "fingerprint"),
        ("split=time", "fingerprint"),
        ("image=fingerprint", "fingerprint"),
        ("data.label=[bearing_id]", "fingerprint"),
    ],
)
def test_robust_aligns_to_the_bearing_only_where_bearings_are_held_out(manifest, settings, expected):
    assert compose_for_recordings([f"data.manifest={manifest}", *settings.split()]).image.name == expected


def test_robust_keeps_its_image_without_a_bearing_column(manifest):
    manifest.write_text(manifest.read_text().replace(",bearing,", ",remark,"))
    assert compose_for_recordings([f"data.manifest={manifest}"]).image.name == "fingerprint"
