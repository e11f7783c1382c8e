"""Training and 2DPCA on a GPU, each beside its alternative on the same host.

`python -m benchmarks.gpu --released DIRECTORY [PART ...]`, where DIRECTORY is a checkout of release 0.2.0.
"""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import lightning
import torch
from torch.utils.data import DataLoader

import bearing
from bearing.config.compose import compose
from bearing.training.factory import create_module
from benchmarks.timing import Result, print_table
from benchmarks.training import COLOUR, PlainLoop, create_image_folder, fit_plain_loop, fit_recipe

CHECKOUT = Path(__file__).parents[1]


def run_command(checkout: Path, *arguments: str) -> list[tuple[float, str]]:
    """Run `bearing` from `checkout` with an empty cache, and return each line of its output with its time."""
    with TemporaryDirectory() as directory:
        search_path = os.pathsep.join([str(checkout), os.environ.get("PYTHONPATH", "")])
        environment = os.environ | {"PYTHONPATH": search_path, "BEARING_CACHE": directory, "WANDB_MODE": "disabled"}
        command, start = [sys.executable, "-m", "bearing", *arguments], perf_counter()
        with subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True) as process:
            lines = [(perf_counter() - start, line) for line in process.stdout or ()]
    if process.returncode:
        raise RuntimeError(f"{command} exited with status {process.returncode}.")
    return [*lines, (perf_counter() - start, "")]


def compare_epochs(options: argparse.Namespace) -> Iterator[Result]:
    """Time the median epoch of the command, with its validation and checkpoints."""
    for size, changes in {
        "2,560 images": [],
        "10,240 images of 2,048 samples": ["window.length=2048", "loader.epoch_size=10240", "trainer.max_epochs=4"],
    }.items():
        seconds, accuracies = [], []
        for checkout in (CHECKOUT, options.released):
            lines = run_command(checkout, "train", "experiment=cwru_drive_end_10", *options.inputs, *changes)
            ends = [time for time, line in lines if line.startswith("epoch")]
            seconds.append(median(later - earlier for earlier, later in pairwise(ends)))
            accuracies += re.findall(r"Test accuracy (\S+%)", "".join(line for _, line in lines))
        step = f"an epoch of `cwru_drive_end_10` (test accuracy {' against '.join(accuracies)})"
        yield Result(step, size, "release 0.2.0", *seconds, 10)


def compare_plain_loops(options: argparse.Namespace) -> Iterator[Result]:
    """Time the last of three epochs at 227 pixels, with its validation, on the same images."""
    for name, head in {"squeezenet": [], "alexnet": ["model.head=dense"]}.items():
        arguments = [f"model={name}", *head, *COLOUR, "data.recordings=12", "trainer.max_epochs=3"]
        ends: list[float] = []
        task = fit_recipe(arguments, lambda _, ends=ends: bool(ends.append(perf_counter()))).datamodule.task
        loop = PlainLoop(name, len(task.classes))
        with TemporaryDirectory() as directory:
            datasets = [create_image_folder(task, split, Path(directory)).dataset for split in ("train", "validation")]
            loading = {"num_workers": 8, "pin_memory": True, "persistent_workers": True}
            loaders = [DataLoader(dataset, 32, shuffle=dataset is datasets[0], **loading) for dataset in datasets]
            fit_plain_loop(loop, loaders, max_epochs=3, precision="bf16-mixed")
        peer = "a plain loop with 8 workers, pinned memory and bfloat16"
        size = f"{len(datasets[0]):,} images"
        yield Result(f"an epoch of {name} at 227 pixels", size, peer, ends[2] - ends[1], loop.epoch_seconds[2], 3)


def compare_sweeps(options: argparse.Namespace) -> Iterator[Result]:
    arguments = ["sweep", "learning_rate_dropout", *options.inputs]
    ours, theirs = (run_command(checkout, *arguments)[-1][0] for checkout in (CHECKOUT, options.released))
    yield Result("`bearing sweep learning_rate_dropout`", "12 trials", "release 0.2.0", ours, theirs, 5)


def compare_twodpca(options: argparse.Namespace) -> Iterator[Result]:
    """Fit and label through the Trainer, with the images already rendered. The best of four runs counts."""
    settings = ["image=spectrum", "image.shape=[420,560]", "model=twodpca", "loader.batch_size=110"]
    for recording_count in (4, 16):
        arguments = [*settings, f"data.recordings={recording_count}", "split.validation=0", "window.test_count=55"]
        data, _ = bearing.build(*arguments)
        seconds, predictions = {}, {}
        for accelerator in ("cuda", "cpu"):
            times = []
            for _ in range(4):
                module = create_module(compose(arguments))
                trainer = lightning.Trainer(accelerator=accelerator, max_epochs=1, barebones=True)
                start = perf_counter()
                trainer.fit(module, data)
                trainer.test(module, data, verbose=False)
                times.append(perf_counter() - start)
            seconds[accelerator], predictions[accelerator] = min(times), module.logits.argmax(dim=1)
        assert torch.equal(*predictions.values())
        size = f"{len(data.task.windows['train']):,} and {len(module.labels):,} images of 420 × 560"
        yield Result("fitting 2DPCA, and labelling", size, "the host's CPU", seconds["cuda"], seconds["cpu"], 20)


PARTS = {"epochs": compare_epochs, "plain": compare_plain_loops, "sweep": compare_sweeps, "twodpca": compare_twodpca}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(PARTS))
    parser.add_argument("--released", type=Path, required=True)
    parser.add_argument("--cwru", default="null", help="a directory of CWRU files; by default they are downloaded")
    parser.add_argument("--weights", default="imagenet", help="SqueezeNet's weights; by default they are downloaded")
    options = parser.parse_args()
    options.inputs = [f"data.root={options.cwru}", f"model.weights={options.weights}"]
    print_table(result for part in options.parts or PARTS for result in PARTS[part](options))


if __name__ == "__main__":
    main()
