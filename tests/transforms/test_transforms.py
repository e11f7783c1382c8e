import numpy as np
import pytest
from scipy import signal as scipy_signal

from bearing import InputError
from bearing.config.compose import compose
from bearing.config.schema import AugmentConfig
from bearing.data.cache import ArrayCache
from bearing.data.datasets import AugmentedImageDataset, CachedImageDataset
from bearing.data.preparation import RecordingSet, check_sample_rates
from bearing.data.samplers import BatchRequest
from bearing.training import factory
from bearing.transforms import image_maker
from bearing.transforms.augmentation import add_noise, resample_window
from bearing.utils.filesystem import get_cache_directory
from bearing.vibration.conditioning import condition_blocks

TRANSFORM_SETTINGS = [
    "image=colour_recurrence",
    "image.lags=null",
    "image.lags=null image.lag_method=search image.max_lag=6 image.threshold=fitted image.planes=mean",
    "image.lags=null image.lag_method=geometric image.dimension=null image.planes=channels",
    "image.lags=null image.lag_method=autocorrelation image.threshold=0.8",
    "image.lags=null image.lag_method=mutual_information image.power=-1",
    "image.power=2 image.threshold=fitted",
    "image.threshold=fitted image.tune=[threshold,lags,shape] image.planes=mean",
    "image=recurrence image.size=40",
    "image=recurrence image.size=40 image.lag=3 image.threshold=fitted",
    "image=spectrum",
    "image=spectrum image.filled=false image.decibels=null image.segment=null",
    "image=steady_spectra",
    "image=profile",
    "image=fingerprint",
    "image=recurrence_shares image.signal_lags=6",
    "image=amplitudes",
    "image=waveform",
]


@pytest.fixture(scope="module")
def recordings():
    config = compose(["data.recordings=1", "data.seconds=1"])
    return [
        (np.array(signal.original.array, float), signal.columns) for signal in factory.read_recordings(config).signals
    ]


def prepare_data(signals, settings):
    return factory.prepare_from_config(
        compose(settings.split()), RecordingSet(signals, [], ArrayCache(get_cache_directory(None)))
    )


def load_train_images(prepared):
    windows = prepared.windows["train"]
    return (
        CachedImageDataset(windows, prepared.transform, prepared.recordings.cache)
        .load_images(BatchRequest(np.arange(len(windows))))
        .astype(float)
    )


@pytest.mark.parametrize("settings", TRANSFORM_SETTINGS)
def test_images_are_invariant_to_gain_and_offset(settings, recordings, create_signals):
    changed = [
        (samples * 9.81 ** (index - 1) + 300 * index, columns) for index, (samples, columns) in enumerate(recordings)
    ]
    original, scaled = (
        load_train_images(prepare_data(create_signals(variant, resample=True), settings))
        for variant in (recordings, changed)
    )
    assert original.std(axis=0).max() > 0
    assert np.mean(np.abs(original - scaled) > 1e-3) < 1e-3


def test_absolute_threshold_preserves_amplitude(recordings, create_signals):
    prepared = prepare_data(
        create_signals(recordings),
        "image.absolute=true image.threshold=fitted image.fit_on=normal image.planes=mean",
    )
    normal_windows = prepared.windows["train"][
        np.flatnonzero(prepared.windows["train"].labels == prepared.classes.index("normal"))
    ].cut()
    assert prepared.transform(normal_windows).mean() == pytest.approx(5, abs=0.05)
    assert prepared.transform(10 * normal_windows).mean() < 1


@pytest.mark.parametrize("settings", TRANSFORM_SETTINGS[1:8])
def test_fit_reads_training_span_and_not_test_span(settings, recordings, create_signals):
    def fit_with_tone(start, stop):
        """Fit with a strong low-frequency tone from `start` to `stop`, which changes any fit that reads it."""
        modified = []
        for index, (samples, columns) in enumerate(recordings):
            samples, tone = samples.copy(), np.sin(np.arange(stop - start) / (9 + index))
            samples[start:stop] = samples.mean() + 50 * samples.std() * (tone - tone.sum() / max(1, len(tone)))
            modified.append((samples, columns))
        transform = prepare_data(create_signals(modified), settings).transform
        return transform.lags, transform.threshold if isinstance(transform.threshold, str) else round(
            transform.threshold, 4
        )

    assert fit_with_tone(9600, 12_000) == fit_with_tone(0, 0)
    assert fit_with_tone(0, 9600) != fit_with_tone(0, 0)


@pytest.mark.parametrize("settings", ["image=profile", "image=spectrum", "image=waveform", "image=amplitudes"])
def test_constant_window_gives_finite_image(settings):
    with np.errstate(all="raise", under="ignore"):
        assert np.isfinite(image_maker(settings.removeprefix("image="))(np.zeros((1, 1024), np.float32))).all()


def test_fit_rejects_lags_longer_than_window(recordings, create_signals):
    with pytest.raises(InputError, match="too long for a window"):
        prepare_data(create_signals(recordings), "image.lags=[600,600]")


@pytest.mark.parametrize("rate", [12_000, 48_000, 25_600.2])
def test_conditioning_bandwidth_is_independent_of_block_size(rate):
    noise = np.random.default_rng(0).standard_normal(200_000) + 50
    conditioned = np.concatenate(list(condition_blocks([noise], rate, 12_000)))
    assert np.allclose(
        conditioned, np.concatenate(list(condition_blocks(np.array_split(noise, 7), rate, 12_000))), atol=1e-5
    )
    assert len(conditioned) == pytest.approx(len(noise) * 12_000 / rate, abs=1)
    frequencies_hz, power = scipy_signal.welch(conditioned, 12_000)
    assert power[(frequencies_hz > 4500) & (frequencies_hz < 4900)].mean() == pytest.approx(
        power[(frequencies_hz > 100) & (frequencies_hz < 1000)].mean(), rel=0.1
    )
    assert power[frequencies_hz > 5600].max() < 1e-6 * power.max()


def test_resample_window_shifts_tone_frequency():
    tone = np.sin(0.9 * np.arange(3000), dtype=np.float32)
    resample_window(tone, 100, 1.02, window := np.empty(2000, np.float32))
    assert np.allclose(window, np.sin(0.9 * (100 + 1.02 * np.arange(2000))), atol=0.01)


def test_add_noise_reaches_requested_snr():
    windows = (np.array([[1], [100]]) * np.sin(np.arange(50_000))).astype(np.float32)
    noise = add_noise(windows, -4, np.random.default_rng(0)) - windows
    assert 10 * np.log10(windows.var(axis=1) / noise.var(axis=1)) == pytest.approx([-4, -4], abs=0.1)


def test_rate_warnings_report_class_with_unique_sample_rate(recordings, create_signals):
    mixed_rates = [
        (samples, {**columns, "rate": 48_000 if index == 0 else 12_000})
        for index, (samples, columns) in enumerate(recordings)
    ]
    (warning,) = check_sample_rates(create_signals(mixed_rates, resample=True))
    assert recordings[0][1]["label"] in warning
    assert check_sample_rates(create_signals(recordings)) == []


def test_tuning_selects_discriminative_threshold(create_signals):
    generator = np.random.default_rng(0)
    spiked = generator.standard_normal(20_000) * np.where(generator.random(20_000) < 0.03, 8, 1)
    recordings = [(generator.standard_normal(20_000), {"label": "normal"}), (spiked, {"label": "outer"})]
    settings = "window.length=256 image.planes=mean image.absolute=true image.rows=1 image.threshold=0.01"
    transform = prepare_data(create_signals(recordings), f"{settings} image.tune=[threshold,lags]").transform
    assert transform.threshold > 1.5
    assert transform.shape == [1, 256 - sum(transform.lags)]


def test_rotation_preserves_samples(recordings, create_signals):
    windows = prepare_data(create_signals(recordings), "image=waveform").windows["train"]
    request, transform = BatchRequest(np.arange(4)), image_maker("waveform")
    original, rotated = (
        AugmentedImageDataset(windows, transform, AugmentConfig(rotate=enabled)).load_images(request)
        for enabled in (False, True)
    )
    assert not np.array_equal(original, rotated)
    assert np.allclose(np.sort(original).astype(int), np.sort(rotated), atol=1)
