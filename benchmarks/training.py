"""Training, beside a plain Lightning loop over an `ImageFolder` of PNG files."""

import logging
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import lightning
import numpy as np
import torch
import torchvision
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms

from bearing.config.compose import compose
from bearing.data.datasets import CachedImageDataset
from bearing.data.preparation import PreparedData
from bearing.data.samplers import BatchRequest
from bearing.models.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from bearing.models.weights import load_layers, load_torchvision_state
from bearing.serialization.fine_tuning import read_weights
from bearing.tasks.base import BearingModule
from bearing.training.callbacks import ConditionalStopping
from bearing.training.factory import create_datamodule, create_module, prepare_from_config, read_recordings
from bearing.training.trainer import create_fit_trainer, fit_module
from benchmarks.timing import Result

SIDE = 227
COLOUR = ["image.planes=groups", f"model.image_size={SIDE}", "augment.offsets=false", "loader.epoch_size=null"]


class PlainLoop(lightning.LightningModule):
    def __init__(self, name: str, classes: int, weights: str | None = None) -> None:
        super().__init__()
        if name == "alexnet":
            self.network = torchvision.models.alexnet(num_classes=classes)
        else:
            self.network = torchvision.models.squeezenet1_1(num_classes=classes)
            if weights:
                url = torchvision.models.SqueezeNet1_1_Weights.IMAGENET1K_V1.url
                start: Any = read_weights(weights)
                load_layers(self.network.features, load_torchvision_state(start, url), prefix="features.")
        self.epoch_seconds: list[float] = []

    def on_train_epoch_start(self) -> None:
        self.started, self.right = perf_counter(), []

    def training_step(self, batch: Any) -> torch.Tensor:
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch: Any) -> None:
        self.right += (self.network(batch[0]).argmax(dim=1) == batch[1]).tolist()

    def on_train_epoch_end(self) -> None:
        self.epoch_seconds.append(perf_counter() - self.started)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), 2e-4)


class StopAt99(lightning.Callback):
    def on_validation_end(self, trainer: lightning.Trainer, module: Any) -> None:
        trainer.should_stop |= bool(np.mean(module.right) >= 0.99)


def create_image_folder(task: PreparedData, split_name: str, directory: Path) -> DataLoader:
    windows = task.windows[split_name]
    images = CachedImageDataset(windows, task.transform, task.recordings.cache).load_images(
        BatchRequest(np.arange(len(windows)))
    )
    pixels = np.round(images.transpose(0, 2, 3, 1) * (255 / np.array(task.transform.levels))).astype(np.uint8)
    rows, columns = (np.arange(SIDE) * side // SIDE for side in pixels.shape[1:3])
    for index, (image, label) in enumerate(zip(pixels, windows.labels, strict=True)):
        path = directory / split_name / f"{label:02}" / f"{index:05}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[rows][:, columns]).save(path)
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)])
    return DataLoader(
        torchvision.datasets.ImageFolder(directory / split_name, prepare), 32, shuffle=split_name == "train"
    )


def fit_plain_loop(loop: PlainLoop, loaders: list[DataLoader], **options: Any) -> None:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    with warnings.catch_warnings(action="ignore"):
        lightning.Trainer(num_sanity_val_steps=0, **quiet, **options).fit(loop, *loaders)


def fit_recipe(arguments: list[str], until: Callable[[Any], bool] = lambda _: False) -> BearingModule:
    """Fit as the command does, but with no checkpoint. `until` is given the history after each epoch."""
    config = compose(arguments)
    data = create_datamodule(config, prepare_from_config(config, read_recordings(config)))
    module = create_module(config).prepare(data)
    fit_module(create_fit_trainer(config, [ConditionalStopping(until)], checkpoint_names=[]), module, data, None)
    return module


def epoch(name: str, shots: int) -> Result:
    """Time the second epoch, with its validation, on the same images and a network of the same size."""
    head = ["model.head=dense"] if name == "alexnet" else []
    sizes = [f"split.shots={shots}", "window.test_hop=8192", "trainer.max_epochs=2"]
    arguments = [f"model={name}", *head, *COLOUR, *sizes]
    config = compose(arguments)
    task = prepare_from_config(config, read_recordings(config))
    loop = PlainLoop(name, len(task.classes))
    with TemporaryDirectory() as directory:
        loaders = [create_image_folder(task, split_name, Path(directory)) for split_name in ("train", "validation")]
        fit_plain_loop(loop, loaders, max_epochs=2)
        data = create_datamodule(config, task)
        classifier: Any = create_module(config).prepare(data).classifier
        first = data.dataset("validation")[int(task.windows["validation"].labels.argmin())][0]
        enlarged = classifier.network.canvas(classifier.scale(first[None]))[0]
        assert torch.allclose(enlarged, loaders[1].dataset[0][0], atol=0.02)
        assert len({sum(map(torch.numel, network.parameters())) for network in (classifier, loop)}) == 1
    ends: list[float] = []
    fit_recipe(arguments, lambda _: bool(ends.append(perf_counter())))
    step, size = f"an epoch of {name} at {SIDE} pixels", f"{len(task.windows['train'])} images"
    return Result(step, size, "a plain loop", ends[1] - ends[0], loop.epoch_seconds[1], 2)


def to_99_percent(cwru: str, weights: str) -> Result:
    """From the files and an empty cache, with the libraries already imported and the kernels compiled."""
    fit_recipe(["experiment=short_windows", f"data.root={cwru}", "trainer.max_steps=1"])
    with TemporaryDirectory() as directory:
        started = perf_counter()
        arguments = ["experiment=short_windows", f"data.root={cwru}", f"cache_dir={directory}/ours"]
        module = fit_recipe(arguments, lambda history: history[-1]["val_accuracy"] >= 0.99)
        ours = perf_counter() - started
        assert module.history[-1]["val_accuracy"] >= 0.99

        started = perf_counter()
        config = compose(
            ["experiment=cwru_drive_end_10", f"data.root={cwru}", f"cache_dir={directory}/theirs", *COLOUR]
        )
        task = prepare_from_config(config, read_recordings(config))
        loaders = [create_image_folder(task, split_name, Path(directory)) for split_name in ("train", "validation")]
        loop = PlainLoop("squeezenet", len(task.classes), weights)
        fit_plain_loop(loop, loaders, max_epochs=10, callbacks=[StopAt99()])
        theirs = perf_counter() - started
    outcome = f"it had {np.mean(loop.right):.0%} after epoch {len(loop.epoch_seconds)}"
    return Result(
        "from the files to 99% on validation", "`cwru_drive_end_10`", f"that loop; {outcome}", ours, theirs, 20
    )


def epochs() -> Iterator[Result]:
    # Our Trainer changes how the process allocates memory, so each plain loop runs first in a new one.
    with ProcessPoolExecutor(1, mp_context=get_context("spawn"), max_tasks_per_child=1) as pool:
        yield from pool.map(epoch, ["squeezenet", "squeezenet", "alexnet", "alexnet"], [24, 104] * 2)
