"""One fault size of the paper's 2DPCA table, beside matplotlib's images with 2DPCA in NumPy."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from multiprocessing import get_context
from statistics import mean
from tempfile import TemporaryDirectory
from time import perf_counter

import numba
import numpy as np
import torch

from bearing.config.commands import StudyOptions
from bearing.config.compose import compose
from bearing.experiments.papers.spectrum_images import LOADS, SHOTS
from bearing.experiments.plan import TrialPlan
from bearing.experiments.runner import TrialRunner
from bearing.training.factory import prepare_from_config, read_recordings
from bearing.vibration.conditioning import BANDWIDTH
from benchmarks.kernels import draw_with_matplotlib
from benchmarks.timing import Result


def run_reference(arguments: list[str], draws: int) -> float:
    """Return the mean accuracy of a reference that renders images image once and uses matrix products for distances."""
    config = compose([*arguments, "split.train_groups=null", "split.column=null", "split.shots=null"])
    windows = prepare_from_config(config, read_recordings(config)).windows
    train, test = windows["train"], windows["test"]
    bins = int(BANDWIDTH * 1024) + 1
    pool, queries = (
        draw_with_matplotlib(window_set.cut(), (420, 560), bins).astype(np.float32) for window_set in (train, test)
    )
    loads = np.array([index.span.signal.columns["load_hp"] for index in train.indexes])[train.recording_indices]
    generator, accuracies = np.random.default_rng(0), []
    for shots in SHOTS:
        for load in np.repeat(LOADS, draws):
            classes = (np.flatnonzero((loads == load) & (train.labels == label)) for label in range(4))
            shot_indices = np.concatenate([generator.choice(indices, shots, replace=False) for indices in classes])
            centred = (pool[shot_indices] - pool[shot_indices].mean(axis=0)).reshape(-1, 560)
            axes = np.ascontiguousarray(np.linalg.eigh((centred.T @ centred).astype(float))[1][:, -10:].T, np.float32)
            gallery_features, query_features = (
                (axes @ images.reshape(-1, 560).T).reshape(10, -1, 420) for images in (pool[shot_indices], queries)
            )
            squares = (
                (query_features**2).sum(axis=2)[..., None]
                + (gallery_features**2).sum(axis=2)[:, None]
                - 2 * query_features @ gallery_features.mT
            )
            nearest = np.sqrt(np.maximum(squares, 0)).sum(axis=0).argmin(axis=1)
            accuracies.append(np.mean(train.labels[shot_indices][nearest] == test.labels))
    return float(np.mean(accuracies))


def run_study(arguments: list[str], draws: int, directory: str) -> float:
    cases = [
        {"split.shots": shots, "split.train_groups": [load], "seed": draw}
        for shots in SHOTS
        for load in LOADS
        for draw in range(draws)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        records = TrialRunner(TrialPlan("table", arguments, cases), StudyOptions(output_dir=directory)).run_trials()
    return mean(record.metrics["test"]["accuracy"] for record in records)


def use_one_thread(arguments: list[str], directory: str) -> None:
    """Limit a worker to one thread, and load its libraries and kernels, as the reference process has."""
    numba.set_num_threads(1)
    torch.set_num_threads(1)
    run_study([*arguments, "window.test_count=2", f"cache_dir={directory}/warm"], 1, f"{directory}/{os.getpid()}")


def run(source: str, draws: int) -> Iterator[Result]:
    """Time the table from an empty cache. `source` is ``data.root=…`` or ``data.manifest=…``."""
    arguments = ["experiment=paper_twodpca", "image.thick=true", source]
    core_count = os.cpu_count() or 1
    with TemporaryDirectory() as directory, get_context("spawn").Pool(core_count) as pool:
        pool.starmap(use_one_thread, [(arguments, directory)] * core_count, chunksize=1)

        def time_call(name: str, function: Callable[[list[str]], float]) -> tuple[float, float]:
            start_time = perf_counter()
            return function([*arguments, f"cache_dir={directory}/{name}"]), perf_counter() - start_time

        expected, reference_seconds = time_call("numpy", lambda overrides: run_reference(overrides, draws))
        variants = {
            "one process": lambda overrides: run_study(overrides, draws, f"{directory}/alone"),
            f"{core_count} workers": lambda overrides: pool.starmap(
                run_study, [(overrides, draws, f"{directory}/shared")] * core_count, 1
            )[0],
        }
        for variant, function in variants.items():
            accuracy, seconds = time_call(variant, function)
            assert abs(accuracy - expected) < 0.02, (accuracy, expected)  # The two sample different training windows.
            size = f"{draws} draws a cell, {variant}"
            yield Result(
                "one fault size of the 2DPCA table", size, "matplotlib and NumPy", seconds, reference_seconds, 3
            )
