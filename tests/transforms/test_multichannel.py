"""Several channels as one input, from the files to a diagnosis."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_array_equal
from scipy.signal import lfilter

import bearing
from bearing import InputError, crossvalidate, diagnose, evaluate, train
from bearing.transforms import get_transform_state, image_maker, restore_transform

RATE = 12_000
LABELS = ("normal", "inner", "outer")
MACHINE = {"rpm": 1800, "bearing": 6205}


def simulate_channels(label, seed, sample_count=18_000):
    """Only channel 1 tells `inner` from the other classes, and only channel 2 tells `outer`."""
    channels = np.random.default_rng([seed, LABELS.index(label)]).standard_normal((3, sample_count))
    for index, channel in enumerate(channels):
        frequency = 2.0 if index and index == LABELS.index(label) else 0.7
        channel[:] = lfilter([1], [1, -1.8 * np.cos(frequency), 0.81], channel)
    return channels / 30


def write_channels(path, channels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, channels.T, RATE, subtype="FLOAT")
    return str(path)


def create_datamodule(**settings):
    signals = [simulate_channels(label, 0, 9000) for label in LABELS]
    return bearing.BearingDataModule.from_arrays(signals, LABELS, sample_rate=RATE, columns=MACHINE, **settings)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("three axes")
    for label in LABELS:
        for seed in range(3):
            write_channels(directory / label / f"{seed}.wav", simulate_channels(label, seed))
    return directory


@pytest.fixture(scope="module")
def run(root, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    settings = ["data=files", f"data.root={root}", "data.channel=0,1,2", "trainer.max_epochs=3"]
    assert train.main([*settings, "loader.epoch_size=512", f"output_dir={directory}"]) == 0
    return directory


@pytest.mark.parametrize(
    "name",
    ["colour_recurrence", "recurrence", "spectrum", "fingerprint", "recurrence_shares", "waveform", "envelope"],
)
def test_stacked_image_holds_each_channels_image(name):
    data = create_datamodule(image=name, window={"length": 1700})
    transform, windows = data.task.transform, data.task.windows["test"]
    context = transform.context(RATE, MACHINE)
    images = data.dataset("test")[0][0].numpy()
    for index, channel in enumerate(windows.cut()[0]):
        assert_array_equal(images[index::3], transform.base(channel[None], **context)[0])
    assert len(transform.levels) in (1, len(images))
    for values in transform.compute_coordinates(images.shape, 1700, RATE, context).values():
        assert np.broadcast_shapes(values.shape, images.shape)[-3:] == images.shape
    restored = restore_transform(get_transform_state(transform))
    assert_array_equal(restored(windows.cut()[:1], **context)[0], images)


@pytest.mark.parametrize("threshold", ["window", "fitted"])
@pytest.mark.parametrize(("combine", "image_count"), [("cross", 3), ("joint", 1)])
@pytest.mark.parametrize(("name", "settings"), [("recurrence", {}), ("colour_recurrence", {"planes": "mean"})])
def test_combined_plots_are_invariant_to_channel_gains(name, settings, combine, image_count, threshold):
    data = create_datamodule(image=image_maker(name, combine=combine, threshold=threshold, **settings))
    transform, windows = data.task.transform, data.task.windows["test"].cut()
    images = transform(windows)
    assert images.shape[1] == image_count
    assert_array_equal(transform(windows * np.float32([[1], [64], [0.25]])), images)
    if threshold == "window" and combine == "cross":
        assert images.mean(axis=(2, 3)) / transform.levels[0] == pytest.approx(0.5, abs=0.001)


def test_combine_setting_rejects_single_channel_and_power_mean():
    with pytest.raises(InputError, match="needs several channels"):
        bearing.build("data.recordings=1", "image=recurrence", "image.combine=cross")
    with pytest.raises(InputError, match=r"needs image\.power=null"):
        image_maker("colour_recurrence", combine="joint", power=1)


@pytest.mark.parametrize("noise_fraction", [0, 1])
def test_augmentation_keeps_channels_aligned_and_adds_independent_noise(noise_fraction):
    signals = [simulate_channels(label, 0)[[0, 0]] for label in LABELS]
    augment = {"offsets": True, "rotate": True, "speed": 0.05}
    augment |= {"noise_share": 1, "noise_db": [0, 0]} if noise_fraction else {}
    data = bearing.BearingDataModule.from_arrays(signals, LABELS, sample_rate=RATE, image="waveform", augment=augment)
    first, second = next(iter(data.train_dataloader())).images.float().transpose(0, 1).flatten(1)
    assert np.corrcoef(first, second)[0, 1] == pytest.approx(0.5 if noise_fraction else 1, abs=0.03)


def test_digest_and_duplicate_check_cover_every_channel():
    signals = [simulate_channels(label, seed) for seed in (0, 1) for label in LABELS]

    def prepare_arrays():
        return bearing.BearingDataModule.from_arrays(signals, 2 * LABELS, sample_rate=RATE, image="waveform").task

    original = prepare_arrays()
    signals[3][2] = simulate_channels("normal", 9)[2]
    assert prepare_arrays().digest != original.digest
    assert len(original.recordings.signals) == 6
    signals[3][2] = 3 * signals[0][1]
    assert "signal 3 holds the same content as signal 0, and was left out." in prepare_arrays().notes


def test_recordings_with_different_channel_counts_are_rejected():
    signals = [simulate_channels("normal", 0), simulate_channels("inner", 0)[:2]]
    with pytest.raises(InputError, match="signal 0 has the channels 0,1,2, but signal 1 has 0,1"):
        bearing.BearingDataModule.from_arrays(signals, LABELS[:2], sample_rate=RATE).setup()


def test_model_learns_from_every_channel_and_evaluates_to_same_score(run):
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["test"]["accuracy"] > 0.95
    assert metrics["verdicts"]["right"] == len(metrics["verdicts"]["spans"])
    assert evaluate.main([f"checkpoint={run}", "output_dir=scores"]) == 0
    assert json.loads(Path("scores/metrics.json").read_text())["test"] == metrics["test"]


def test_evaluate_excludes_training_content_in_any_channel(run, root, run_refused):
    shutil.copytree(root, "reused")
    for path in Path("reused").glob("*/*.wav"):  # Only the last channel is from the run's data.
        channels = simulate_channels(path.parent.name, 10 + int(path.stem))
        write_channels(path, np.vstack([channels[:2], soundfile.read(path)[0][:, 1]]))
    assert evaluate.main([f"checkpoint={run}", "data.root=reused", "output_dir=scores"]) == 0
    scored, original = (json.loads(Path(path, "metrics.json").read_text())["test"] for path in ("scores", run))
    assert scored["windows"] == original["windows"]
    assert "3 channels 0,1,2 together" in run_refused(evaluate, f"checkpoint={run}", "data.channel=1")


@pytest.mark.parametrize("label", LABELS)
def test_diagnose_reads_training_channels_by_default(label, run):
    model, channels = bearing.load(run), simulate_channels(label, 20)
    from_file, from_array = (
        model.diagnose(write_channels("new.wav", channels)),
        model.diagnose(channels, sample_rate=RATE),
    )
    assert from_file.label == from_array.label == label
    assert from_file.scores == pytest.approx(from_array.scores, abs=0.01)
    assert model.diagnose(write_channels("reversed.wav", channels[::-1]), channel="2,1,0").scores == from_file.scores
    assert len(model.embed("new.wav")) == len(from_file.window_times)
    assert diagnose.main(["new.wav", f"checkpoint={run}", "report=report.html"]) == 0


def test_explain_attributes_fault_to_channel_that_shows_it(run):
    explanation = bearing.load(run).explain(simulate_channels("outer", 20), sample_rate=RATE, steps=4)
    assert np.argmax([explanation.attributions[:, index::3].sum() for index in range(3)]) == 2
    assert "frequency_hz" in explanation.profiles


def test_diagnose_rejects_missing_or_defective_channel(run):
    model, channels = bearing.load(run), simulate_channels("outer", 20)
    with pytest.raises(InputError, match=r"no channel '2'.*reads the channels 0,1,2 together"):
        model.diagnose(write_channels("two.wav", channels[:2]))
    with pytest.raises(InputError, match="the 3 channels 0,1,2 together, but the input has 1"):
        model.diagnose(channels[0], sample_rate=RATE)
    channels[1] = channels[1].clip(-0.05, 0.05)
    clipped = model.diagnose(channels, sample_rate=RATE)
    assert (clipped.label, clipped.channel) == ("uncertain", "1")
    channels[1] = 0
    assert model.diagnose(channels, sample_rate=RATE).label == "uncertain"


def test_crossvalidate_pairs_several_channels_with_one(root):
    settings = ["data=files", f"data.root={root}", "image=spectrum", "image.shape=[16,32]", "model=twodpca"]
    recipes = ["recipe=data.channel=all name=three", "recipe=data.channel=1 name=one", "baselines=[forest,rqa]"]
    assert crossvalidate.main([*settings, *recipes, "output_dir=study"]) == 0
    rows = json.loads(Path("study/summary.json").read_text())["recipes"]
    assert len(rows) == 6
    for name, row in rows.items():
        assert (row["accuracy"]["mean"] > 0.9) == name.endswith("three")
