"""The random forest baselines of comparisons: on log Welch spectra, and on recurrence quantification measures."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import welch
from sklearn.ensemble import RandomForestClassifier
from torch import get_num_threads

from bearing.config.models import ModelConfig
from bearing.config.schema import AugmentConfig, Config
from bearing.data.datamodule import BearingDataModule
from bearing.data.datasets import AugmentedImageDataset
from bearing.data.leakage.training_fingerprints import TrainingFingerprints
from bearing.data.preparation import RecordingSet, prepare_data
from bearing.data.samplers import BalancedBatchSampler, SequentialBatchSampler
from bearing.experiments.plan import RQA
from bearing.inference.objectives import MultilabelObjective
from bearing.inference.result import NORMAL
from bearing.signal.lags import mutual_information_lag
from bearing.signal.rqa import compute_rqa
from bearing.training.factory import create_datamodule
from bearing.training.metrics import Predictions, compute_test_metrics, describe_run
from bearing.transforms import ImageMaker, standardize_windows
from bearing.transforms.windowing import LabelledWindows

WELCH_SEGMENT_LENGTH = 256
MAX_AUGMENTED_WINDOWS = 8000
"""A network trains on several times as many windows, which would take a random forest minutes."""

RQA_DIMENSION = 5
RQA_MAX_LAG = 30
RQA_RECURRENCE_RATE = 0.05
RQA_SEGMENT_LENGTH = 1024
"""RQA takes quadratic time, so longer windows are divided into segments."""
RQA_FIT_WINDOWS_PER_CLASS = 32


class LogWelchSpectrum(ImageMaker):
    """Map (n, length) windows to the (n, 1, 1, 129) log power spectral densities of their standardized samples."""

    accepts_any_length = True

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        # The level rises with the shaft speed, so unscaled spectra would mislead the forest at other speeds.
        segment_length = min(WELCH_SEGMENT_LENGTH, windows.shape[1])
        _, power = welch(standardize_windows(windows), nperseg=segment_length, nfft=WELCH_SEGMENT_LENGTH)
        return np.log(np.maximum(power, np.finfo(np.float32).tiny))[:, None, None]


class RQAFeatures(ImageMaker):
    """Map (n, length) windows to (n, 1, 1, 7) RQA measures, averaged over each window's standardized segments."""

    accepts_any_length = True

    def __init__(self, lag: int = 1, threshold: float = 1.0, segment_length: int = RQA_SEGMENT_LENGTH) -> None:
        self.lag, self.threshold, self.segment_length = lag, threshold, segment_length

    def fit(self, train: LabelledWindows, validation: LabelledWindows) -> list[str]:
        self.segment_length = min(RQA_SEGMENT_LENGTH, *(index.length for index in train.indexes))
        subset = train.sample_per_class(RQA_FIT_WINDOWS_PER_CLASS)
        # Windows that follow the shaft speed differ in length, so each is cut separately.
        windows = [subset[np.array([index])].cut()[0, : self.segment_length] for index in range(len(subset))]
        segments = standardize_windows(np.stack(windows))
        max_lag = max(1, min(RQA_MAX_LAG, self.segment_length // (4 * RQA_DIMENSION)))
        self.lag = mutual_information_lag(segments, max_lag=max_lag)
        points = sliding_window_view(segments, (RQA_DIMENSION - 1) * self.lag + 1, axis=1)[..., :: self.lag]
        first, second = np.random.default_rng(0).integers(points.shape[1], size=(2, 2048))
        distances = np.linalg.norm(points[:, first] - points[:, second], axis=2)
        self.threshold = float(np.quantile(distances, RQA_RECURRENCE_RATE))
        return []

    def __call__(self, windows: np.ndarray, **context: Any) -> np.ndarray:
        length = min(self.segment_length, windows.shape[1])
        starts = np.linspace(0, windows.shape[1] - length, math.ceil(windows.shape[1] / length)).astype(int)
        segments = standardize_windows(sliding_window_view(windows, length, axis=1)[:, starts].reshape(-1, length))
        measures = compute_rqa(segments, dimension=RQA_DIMENSION, lag=self.lag, threshold=self.threshold)
        return np.stack(measures, axis=1).reshape(len(windows), 1, len(starts), -1).mean(axis=2, keepdims=True)


def run_forest_baseline(
    name: str, config: Config, recordings: RecordingSet, excluded: Sequence[TrainingFingerprints] = ()
) -> tuple[dict[str, Any], Predictions | None]:
    """Fit and score a random forest instead of the config's image and model. It writes no checkpoint.

    Parameters
    ----------
    name : {"forest", "rqa"}
        Selects the features.
    config : Config
        Supplies the split, the windows, the augmentation, the test noise and the seed.
    recordings : RecordingSet
    excluded : sequence of TrainingFingerprints
        Data to remove from the test split.

    Returns
    -------
    metrics : dict
        The same content as the ``metrics.json`` of a run.
    predictions : Predictions or None
        None if ``test.enabled`` is false.
    """
    prepared = prepare_data(
        recordings,
        RQAFeatures() if name == RQA else LogWelchSpectrum(),
        config.window,
        config.split,
        faults=config.data.faults,
        seed=config.seed,
    )
    datamodule = create_datamodule(config, prepared)
    for fingerprints in excluded:
        datamodule.exclude_from_test(fingerprints)
    prepared = datamodule.task
    forest = RandomForestClassifier(random_state=config.seed, n_jobs=get_num_threads())
    forest.fit(*_load_features(datamodule, "train", config.trainer.max_epochs))
    forest.n_jobs = 1  # Threads sum the trees' probabilities in arbitrary order, which breaks ties at random.

    validation_metrics = {}
    if len(prepared.windows["validation"]):
        validation_metrics["val_accuracy"] = float(forest.score(*_load_features(datamodule, "validation")))
    metrics = describe_run(dataclasses.replace(config, model=ModelConfig(name)), prepared)
    metrics |= {"validation": validation_metrics, "history": []}
    if not config.test.enabled:
        return metrics, None
    scores = forest.predict_proba(_load_features(datamodule, "test")[0])
    if isinstance(objective := prepared.objective, MultilabelObjective):  # One label may combine several faults.
        scores = np.column_stack([scores @ objective.targets, scores[:, objective.labels.index(NORMAL)]])
    predictions = Predictions(prepared, scores)
    return metrics | {"test": compute_test_metrics(predictions, datamodule.test_noise_db)}, predictions


def _load_features(
    datamodule: BearingDataModule, split_name: str, epoch_count: int = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n, feature_count) features and the (n,) class indices of a split."""
    prepared, batch_size, seed = datamodule.task, datamodule.loader.batch_size, datamodule.seed
    windows = prepared.windows[split_name]
    sampler: Any = SequentialBatchSampler(len(windows), batch_size=batch_size, seed=seed)
    if split_name == "train" and datamodule.augment.is_active:
        network_window_count = epoch_count * (datamodule.loader.epoch_size or len(windows))
        window_count = max(len(windows), min(network_window_count, MAX_AUGMENTED_WINDOWS))
        sampler = BalancedBatchSampler(prepared.sampling_groups, window_count, batch_size=batch_size, seed=seed)
        dataset = datamodule.dataset(split_name)
    elif split_name == "test" and datamodule.test_noise_db is not None:
        dataset = datamodule.dataset(split_name)
    else:  # Each window is read once, so caching its features would only add time.
        dataset = AugmentedImageDataset(windows, prepared.transform, AugmentConfig())
    images, labels = zip(*(dataset[request] for request in sampler), strict=True)
    return np.concatenate([batch.flatten(1) for batch in images]), np.concatenate(labels)
