"""Time whole commands, each in a new process, and measure their peak memory."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import soundfile
import yaml

from bearing.datasets.simulated import list_demo_entries
from benchmarks.timing import Result, best_time

RATE = 25_600
MEASUREMENT_PROGRAM = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s | {self.megabytes:.0f} MB"


def python(*arguments: object) -> Cost:
    # A small intermediate process, because a child inherits its parent's peak memory.
    command = [sys.executable, "-S", "-c", MEASUREMENT_PROGRAM, sys.executable, *map(str, arguments)]
    start_time = perf_counter()
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"WANDB_MODE": "disabled"})
    assert process.returncode == 0, process.stderr
    return Cost(perf_counter() - start_time, int(process.stdout) / (2**20 if sys.platform == "darwin" else 2**10))


def write_recording(path: Path, seconds: int) -> Path:
    rows = list_demo_entries(recordings=1, seconds=min(seconds, 60), sample_rate=RATE, seed=1)
    samples = next(row for row in rows if row.columns["label"] == "outer").read().samples
    with soundfile.SoundFile(path, "w", RATE, 1, "PCM_24") as file:
        for _ in range(max(1, seconds // 60)):
            file.write(samples / np.abs(samples).max())
    return path


def train_robust(directory: Path, name: str, *overrides: str) -> Cost:
    settings = "experiment=robust", f"data.sample_rate={RATE}", f"cache_dir={directory}/cache", *overrides
    return python("-m", "bearing.train", *settings, f"output_dir={directory / name}")


def time_long_recordings() -> Iterator[Result]:
    with TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        train_robust(directory, "run", "trainer.max_epochs=2")
        for minutes in (6, 60):
            file = write_recording(directory / "long.wav", 60 * minutes)
            cost = python("-m", "bearing.diagnose", file, f"checkpoint={directory}/run/best.ckpt")
            size = f"{minutes} minutes, peak {cost.megabytes:.0f} MB"
            target = 200 if minutes == 60 else 1  # The shorter file is there to compare memory.
            yield Result("`diagnose` on 25.6 kHz WAV", size, "real time", cost.seconds, 60 * minutes, target)


def time_sweep() -> Result:
    grid = {"model.learning_rate": [0.001, 0.003, 0.01, 0.03], "model.dropout": [0.0, 0.25, 0.5]}
    with TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        common = ["experiment=robust", "trainer.max_epochs=6", "test.enabled=false"]
        parameters = {key: {"values": values} for key, values in grid.items()}
        (directory / "grid.yaml").write_text(yaml.safe_dump({"method": "grid", "parameters": parameters}))
        sweep_cost = python("-m", "bearing.sweep", directory / "grid.yaml", *common, f"output_dir={directory}/study")
        separate_seconds = 0.0
        for index, values in enumerate(product(*grid.values())):
            settings = [f"{key}={value}" for key, value in zip(grid, values, strict=True)]
            separate_seconds += python(
                "-m", "bearing.train", *common, *settings, f"output_dir={directory}/{index}"
            ).seconds
        losses = {
            path.parent.name: json.loads(path.read_text())["validation"]["val_loss"]
            for path in directory.glob("*/metrics.json")
        }
        assert losses.pop("study") == min(losses.values())
    return Result(
        "a 12-trial sweep", "`robust`, 6 epochs, simulated", "12 processes", sweep_cost.seconds, separate_seconds, 2
    )


def measure_commands() -> Iterator[tuple[str, object]]:
    """Yield (step, time and peak memory) for the steps that have no peer."""
    misspelt_key_program = "import bearing.train as command; assert command.main(['model.dropot=1']) == 2"
    yield "`import bearing`", python("-c", "import bearing")
    yield "importing the kernels", python("-c", "import bearing; bearing.colour_recurrence")
    yield "`import torch`, for comparison", python("-c", "import torch")
    yield "`import lightning`, for comparison", python("-c", "import lightning")
    yield "`train --help`", python("-m", "bearing.train", "--help")
    yield "a config error", python("-c", misspelt_key_program)
    with TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        yield "`train`, the demonstration", python("-m", "bearing.train", f"output_dir={directory}/demo")
        yield "`train`, `robust` on 64 s of data, empty cache", train_robust(directory, "first")
        entries = {path: path.stat().st_mtime_ns for path in directory.glob("cache/*/*.npy")}
        yield "the same again", train_robust(directory, "second")
        assert entries == {path: path.stat().st_mtime_ns for path in directory.glob("cache/*/*.npy")}
        for recordings in (40, 400):
            step = f"the same on {4 * recordings} recordings of 4 s, empty cache"
            yield step, train_robust(directory, f"large{recordings}", f"data.recordings={recordings}")
        checkpoint, file = f"checkpoint={directory}/first/best.ckpt", write_recording(directory / "short.wav", 10)
        scoring = f"cache_dir={directory}/cache", f"output_dir={directory}/scored"
        yield "`evaluate`, with its report", python("-m", "bearing.evaluate", checkpoint, *scoring)
        yield "`diagnose`, 10 s", python("-m", "bearing.diagnose", file, checkpoint)
        yield (
            "the same with `report=`",
            python("-m", "bearing.diagnose", file, checkpoint, f"report={directory}/page.html"),
        )
        yield (
            "`diagnose`, 10 s, the pretrained model",
            python("-m", "bearing.diagnose", file, "rpm=1800", "bearing=6205"),
        )

        yield from measure_inspect(directory)
        yield from measure_export(directory)
        yield from measure_crossvalidate(directory)

        import bearing

        custom, pretrained = bearing.load(directory / "first/best.ckpt"), bearing.load()
        yield "`Model.diagnose`, 10 s", f"{best_time(lambda: custom.diagnose(file), budget=2):.3f} s | "
        seconds = best_time(lambda: pretrained.diagnose(file, rpm=1800, bearing=6205), budget=2)
        yield "the same, the pretrained model", f"{seconds:.3f} s | "


def measure_inspect(directory: Path) -> Iterator[tuple[str, Cost]]:
    for seconds in (1, 120):
        wav_path = write_recording(directory / f"{seconds}.wav", seconds)
        samples, table = soundfile.read(wav_path)[0], wav_path.with_suffix(".csv")
        rows = np.column_stack([np.arange(len(samples)) / RATE, samples, -samples])
        np.savetxt(table, rows, "%.8f", ",", header="time,x,y", comments="")
        for file in (wav_path, table):
            yield (
                f"`inspect`, {file.suffix} of {file.stat().st_size / 1e6:.1f} MB",
                python("-m", "bearing.inspect", file),
            )


def measure_export(directory: Path) -> Iterator[tuple[str, Cost]]:
    python("-m", "bearing.train", "image=spectrum", "model=twodpca", f"output_dir={directory}/twodpca")
    for run, model in {"first": "`robust`", "demo": "SqueezeNet", "twodpca": "2DPCA"}.items():
        yield f"`export`, {model}", python("-m", "bearing.export", f"checkpoint={directory / run}")


def measure_crossvalidate(directory: Path) -> Iterator[tuple[str, Cost]]:
    for recordings in (4, 40):
        settings = "recipe=robust", "seeds=3", f"data.recordings={recordings}", f"cache_dir={directory}/cache"
        step = f"`crossvalidate`, `robust` and the forest, 3 seeds, {4 * recordings} recordings"
        yield step, python("-m", "bearing.crossvalidate", *settings, f"output_dir={directory}/compared{recordings}")
