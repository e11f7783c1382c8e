from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from torch import nn

import bearing
from bearing.inference.explanation import compute_profiles
from bearing.serialization.loading import PRETRAINED_CHECKPOINT
from bearing.vibration.geometry import BEARINGS

RATE, LENGTH, TONE_HZ = 12_000, 1024, 2500
FIXTURES = Path(__file__).parents[1] / "fixtures"
CHECKPOINTS = [
    path for path in sorted(FIXTURES.glob("format_*/*.ckpt")) if not path.stem.startswith(("alexnet", "timm"))
]


def create_noise(seed, window_count=40):
    return np.random.default_rng(seed).standard_normal(window_count * LENGTH)


def add_tone(signal):
    return signal + 0.7 * np.sin(2 * np.pi * TONE_HZ * np.arange(len(signal)) / RATE)


def add_bursts(signal, starts):
    """Add a 3 kHz burst of 64 samples at each of `starts`."""
    signal = signal.copy()
    for start in starts:
        signal[start : start + 64] += 6 * np.sin(np.pi / 2 * np.arange(64) + 0.5)
    return signal


def fit_model(module, faulty_signal, image, epochs=1):
    data = bearing.BearingDataModule.from_arrays(
        [create_noise(0), faulty_signal], ["normal", "fault"], sample_rate=RATE, image=image, window={"length": LENGTH}
    )
    trainer = lightning.Trainer(max_epochs=epochs, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(module, data)
    trainer.test(module, data, verbose=False)
    return module.create_predictor()


@pytest.mark.parametrize(
    ("network", "image"),
    [("twodpca", "spectrum"), ("pca", "amplitudes"), ("compact", "spectrum"), ("compact", "profile")],
)
def test_explain_finds_planted_tone(network, image):
    if network == "compact":
        module, epochs = bearing.NetworkModule(network, learning_rate=0.01), 15
    else:
        module, epochs = bearing.NeighbourModule(network), 1
    model = fit_model(module, add_tone(create_noise(1)), image, epochs)
    explanation = model.explain(add_tone(create_noise(2, window_count=4)), sample_rate=RATE)
    frequencies_hz, attributions = explanation.profiles["frequency_hz"]
    assert explanation.labels == ["fault"] * 4
    assert frequencies_hz[attributions.argmax(axis=1)] == pytest.approx([TONE_HZ] * 4, abs=150)


@pytest.mark.parametrize(
    "image",
    [bearing.image_maker("waveform"), bearing.image_maker("colour_recurrence", lags=[1, 2], rows=1)],
    ids=["waveform", "colour_recurrence"],
)
def test_explain_finds_planted_burst(image):
    faulty_signal = add_bursts(create_noise(1), range(100, 39 * LENGTH + 900, 700))
    model = fit_model(bearing.NetworkModule("compact", learning_rate=0.01), faulty_signal, image, epochs=12)
    offsets = np.array([100, 450, 800])
    signal = add_bursts(create_noise(2, window_count=3), LENGTH * np.arange(3) + offsets)
    explanation = model.explain(signal, sample_rate=RATE, label="fault")
    times, attributions = explanation.profiles["time_s"]
    assert explanation.window_times == pytest.approx(np.arange(3) * LENGTH / RATE)
    for offset, window_attributions in zip(offsets, attributions, strict=True):
        smoothed = np.convolve(window_attributions, np.ones(64), "same")
        assert times[smoothed.argmax()] * RATE == pytest.approx(offset + 32, abs=40)


@pytest.mark.parametrize("path", CHECKPOINTS, ids=lambda path: path.stem)
@pytest.mark.parametrize("class_index", [0, -1])
def test_attributions_sum_to_log_odds_above_baseline(path, class_index):
    model = bearing.load(path)
    signal = bearing.simulate(1, seconds=1)[0][2, : model.metadata.window.length]
    explanation = model.explain(
        signal, sample_rate=RATE, rpm=1797, bearing=6205, steps=256, label=model.classes[class_index]
    )
    image, levels = explanation.images[:1].astype(np.float32), np.reshape(model.transform.levels, (-1, 1, 1))
    baseline = np.broadcast_to((image / levels).mean() * levels, image.shape).astype(np.float32)
    logits = model.forward(np.concatenate([image, baseline]))[0].astype(float)
    if model.metadata.objective.name != "each_fault":
        log_odds = logits[:, class_index] - np.logaddexp.reduce(np.delete(logits, class_index, axis=1), axis=1)
    else:
        log_odds = np.column_stack([logits, -np.logaddexp.reduce(logits, axis=1)])[:, class_index]
    assert explanation.attributions.shape == explanation.images.shape
    assert explanation.attributions[0].sum() == pytest.approx(log_odds[0] - log_odds[1], rel=0.15, abs=1e-3)
    assert explanation.profiles


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "recurrence", "size": 40, "lag": 3, "threshold": 0.5, "absolute": True},
        {"name": "colour_recurrence", "lags": [2, 3, 7], "shape": [6, 7], "threshold": 0.5, "absolute": True}
        | {"groups": [[0], [3, 1], [2, 4, 5]]},
    ],
    ids=lambda settings: settings["name"],
)
def test_time_coordinates_are_the_samples_that_a_pixel_compares(settings):
    transform, windows = bearing.image_maker(**settings), np.zeros((2, 60), np.float32)
    windows[1, 20] = 1
    constant, impulse = transform(windows)
    coordinates = transform.compute_coordinates(impulse.shape, 60, 1.0, {})
    uses_impulse = (coordinates["time_s"] == 20).any(axis=0) & (coordinates["lag_samples"] != 0).all(axis=0)
    assert np.array_equal(uses_impulse, impulse != constant)
    for profile in compute_profiles(np.ones((1, *impulse.shape)), coordinates).values():
        assert profile.attributions.sum() == pytest.approx(impulse.size)


def test_lag_coordinates_follow_plane_order():
    transform = bearing.image_maker("colour_recurrence", lags=[2, 5], shape=[4, 4], groups=[[0], [2], [1]])
    coordinates = transform.compute_coordinates((3, 4, 4), 60, 1.0, {})
    lags, attributions = compute_profiles(np.arange(3.0).repeat(16).reshape(1, 3, 4, 4), coordinates)["lag_samples"]
    assert (lags.tolist(), attributions.tolist()) == ([2, 5, 7], [[0, 16, 32]])


def test_coordinates_of_another_image_shape_are_omitted():
    assert list(compute_profiles(np.ones((1, 1, 2, 3)), {"time_s": np.arange(4), "order": np.arange(3)})) == ["order"]


@pytest.mark.parametrize(
    ("image", "name", "expected"),
    [
        ("spectrum", "frequency_hz", TONE_HZ),
        ("amplitudes", "frequency_hz", TONE_HZ),
        ("profile", "frequency_hz", TONE_HZ),
        ("profile", "envelope_frequency_hz", 120),
        ("fingerprint", "frequency_hz", TONE_HZ),
        ("fingerprint", "envelope_frequency_hz", 120),
        ("fingerprint", "envelope_order", 4),
        ("steady_spectra", "frequency_hz", TONE_HZ),
        ("steady_spectra", "envelope_order", 4),
    ],
)
def test_frequency_coordinates_locate_modulated_tone(image, name, expected):
    time = np.arange(8192) / RATE
    signal = (1 + 0.5 * np.cos(2 * np.pi * 120 * time)) * np.sin(2 * np.pi * TONE_HZ * time) + create_noise(0, 8) / 20
    transform = bearing.image_maker(image)
    context = transform.context(RATE, {"rpm": 1800})
    images = transform(signal[None].astype(np.float32), **context)
    coordinates = transform.compute_coordinates(images.shape[1:], len(time), RATE, context)
    values, intensities = compute_profiles(images.astype(float), coordinates)[name]
    assert np.median(values[intensities[0] == intensities.max()]) == pytest.approx(expected, rel=0.03)


def test_pretrained_model_attributes_outer_race_fault_to_bpfo_harmonic():
    signals, _, speeds = bearing.simulate(1)
    explanation = bearing.load(PRETRAINED_CHECKPOINT).explain(signals[2], sample_rate=RATE, rpm=speeds[2], bearing=6205)
    orders, attributions = explanation.profiles["envelope_order"]
    harmonic = orders[attributions[0].argmax()] / BEARINGS["6205"].outer
    assert explanation.labels == ["outer"]
    assert harmonic == pytest.approx(max(round(harmonic), 1), rel=0.01)


def test_explain_rejects_onnx_model_and_invalid_arguments():
    arguments = {"source": create_noise(0), "sample_rate": RATE, "rpm": 1800, "bearing": 6205}
    with pytest.raises(bearing.InputError, match=r"ONNX.*\.ckpt"):
        bearing.load().explain(**arguments)
    model = bearing.load(PRETRAINED_CHECKPOINT)
    with pytest.raises(bearing.InputError, match="outer"):
        model.explain(**arguments, label="outter")
    with pytest.raises(bearing.InputError, match="steps must be"):
        model.explain(**arguments, steps=0)


class DetachedInput(nn.Module):
    def forward(self, images):
        return torch.flatten(images.detach(), 1)


def test_explain_rejects_model_without_input_gradient():
    module = bearing.NetworkModule(nn.Sequential(DetachedInput(), nn.Linear(LENGTH, 2)))
    model = fit_model(module, create_noise(1), "waveform")
    with pytest.raises(bearing.InputError, match="differentiable"):
        model.explain(create_noise(2), sample_rate=RATE)
