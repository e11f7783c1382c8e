"""Time `bearing diagnose`: one short file against importing SciPy, and a directory against a plain script."""

import compileall
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import bearing
from benchmarks.commands import python, train_robust, write_recording
from benchmarks.monitoring import PLAIN_SCRIPT, add_snapshots
from benchmarks.timing import Result

MACHINE = "rpm=1480", "bearing=6205"
REPEAT_COUNT = 7


def run() -> Iterator[Result]:
    compileall.compile_dir(Path(bearing.__file__).parent, quiet=1)  # As an installation does.
    with TemporaryDirectory() as name:
        directory = Path(name)
        train_robust(directory, "run", "trainer.max_epochs=2")
        python("-m", "bearing", "export", f"checkpoint={directory}/run")
        models = {
            "the pretrained model": ("rpm=1800", "bearing=6205"),
            "`robust` as ONNX": (f"checkpoint={directory}/run/best.onnx",),
        }
        for seconds in (1, 10):
            file = write_recording(directory / f"{seconds}.wav", seconds)
            for model, arguments in models.items():
                # Interleaved, so that a change in system load affects both.
                cost_pairs = [
                    (python("-m", "bearing", "diagnose", file, *arguments), python("-c", "import scipy.signal"))
                    for _ in range(REPEAT_COUNT)
                ]
                ours, theirs = (min(costs, key=lambda cost: cost.seconds) for costs in zip(*cost_pairs, strict=True))
                size = f"{seconds} s, peak {ours.megabytes:.0f} MB"
                yield Result(f"`diagnose`, {model}", size, "`import scipy.signal`", ours.seconds, theirs.seconds, 1)
        for file_count in (50, 500):
            snapshots = add_snapshots(directory / "pump", file_count)
            ours = python("-m", "bearing", "diagnose", snapshots, "channel=all", *MACHINE)
            theirs = python("-c", PLAIN_SCRIPT, snapshots)
            size = f"{file_count} files of 4 × 1 s, peak {ours.megabytes:.0f} MB"
            yield Result(
                "`diagnose`, the pretrained model", size, "a plain SciPy script", ours.seconds, theirs.seconds, 1
            )
