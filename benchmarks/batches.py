"""Augmented training batches on the CPU, beside a checkout of release 0.2.0."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import Result

PROGRAM = """
import sys, timeit, bearing
loader = bearing.build(*sys.argv[1:])[0].train_dataloader()
print(min(timeit.repeat(lambda: sum(len(batch[0]) for batch in loader), number=1, repeat=10)))
"""
RECIPES = {
    "`robust` at 12 kHz": ["experiment=robust"],
    "`robust` at 25.6 kHz": ["experiment=robust", "data.sample_rate=25600"],
    "ten recurrence planes of 4096 samples": ["image.planes=channels", "window.length=4096", "loader.epoch_size=2560"],
}


def time_epoch(checkout: Path, arguments: list[str]) -> float:
    with TemporaryDirectory() as directory:
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve()), "BEARING_CACHE": directory}
        return float(
            subprocess.check_output([sys.executable, "-c", PROGRAM, *arguments], cwd=directory, env=environment)
        )


def run(released: str) -> Iterator[Result]:
    for name, arguments in RECIPES.items():
        seconds = [time_epoch(checkout, arguments) for checkout in (Path(__file__).parents[1], Path(released))]
        yield Result(f"batches of {name}", "2560 windows", "release 0.2.0", *seconds, 2)
