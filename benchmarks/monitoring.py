"""Time the whole `bearing monitor` command beside a plain SciPy script, and a second run beside the first."""

import compileall
import os
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile

import bearing
from bearing.simulation.wear import DegradingPump
from benchmarks.commands import RATE, Cost, python
from benchmarks.timing import Result, print_table

PLAIN_SCRIPT = """
import sys
from pathlib import Path
import numpy as np, soundfile
from scipy import signal

band = signal.butter(4, [2000, 8000], "bandpass", fs=25_600, output="sos")
for path in sorted(Path(sys.argv[1]).glob("*.wav")):
    samples, rate = soundfile.read(path)
    samples = np.ascontiguousarray(samples.T)
    rms = samples.std(axis=1)
    _, power = signal.welch(samples, rate, nperseg=2048)
    envelope = np.abs(signal.hilbert(signal.sosfilt(band, samples)))
    lines = np.abs(np.fft.rfft(envelope - envelope.mean(axis=1, keepdims=True)))
    print(path.name, rms, power.sum(axis=1), lines.max(axis=1))
"""
DISTINCT_FILE_COUNT = 200


def synthesize_snapshot(index: int) -> np.ndarray:
    """Synthesize one second of four channels, as (samples, 4)."""
    return np.vstack([DegradingPump(fault=None, seed=seed).synthesize_snapshot(index)[0] for seed in (1, 2)]).T / 16


def add_snapshots(directory: Path, count: int) -> Path:
    """Fill a directory up to `count` hourly files. To save disk space, those after the first 200 are hard links."""
    directory.mkdir(exist_ok=True)
    paths = [directory / f"{datetime(2025, 1, 1) + timedelta(hours=hour):%Y-%m-%d_%H%M}.wav" for hour in range(count)]
    for index in range(len(os.listdir(directory)), count):  # noqa: PTH208
        # A new link would mark every name of its file as changed, so a single new file is written afresh.
        if index < DISTINCT_FILE_COUNT or index == count - 1:
            soundfile.write(paths[index], synthesize_snapshot(index), RATE, "PCM_16")
        else:
            paths[index].hardlink_to(paths[index % DISTINCT_FILE_COUNT])
    return directory


def time_monitor(directory: Path, *settings: str) -> Cost:
    with TemporaryDirectory() as cache:
        return python("-m", "bearing", "monitor", directory, f"cache_dir={cache}", f"archive_dir={cache}", *settings)


def run() -> Iterator[Result]:
    compileall.compile_dir(Path(bearing.__file__).parent, quiet=1)  # As an installation does.
    with TemporaryDirectory() as scratch:
        directory, cache = Path(scratch, "pump"), [f"cache_dir={scratch}/cache", f"archive_dir={scratch}/archive"]
        for count in (200, 2000):
            add_snapshots(directory, count)
            monitor_seconds = min(time_monitor(directory).seconds for _ in range(2))
            script_seconds = min(python("-c", PLAIN_SCRIPT, directory).seconds for _ in range(2))
            yield Result(
                "`monitor`", f"{count:,} files of 4 × 1 s", "a plain SciPy script", monitor_seconds, script_seconds, 3
            )
        first_seconds = time_monitor(add_snapshots(directory, 10_000), *cache).seconds
        second_seconds = min(
            time_monitor(add_snapshots(directory, 10_000 + new_count), *cache).seconds for new_count in (1, 2, 3)
        )
        yield Result("`monitor` again", "1 new file among 10,000", "its first run", second_seconds, first_seconds, 20)


def memory() -> Iterator[tuple[str, Cost]]:
    with TemporaryDirectory() as scratch:
        for count in (200, 2000, 10_000):
            yield f"`monitor`, {count:,} files of 4 × 1 s", time_monitor(add_snapshots(Path(scratch, "pump"), count))
        for minutes in (1, 30):
            (directory := Path(scratch, f"{minutes} minutes")).mkdir()
            with soundfile.SoundFile(directory / "long.wav", "w", RATE, 4, "PCM_16") as file:
                for second in [synthesize_snapshot(0)] * (60 * minutes):
                    file.write(second)
            yield f"`monitor`, one file of 4 × {minutes} min", time_monitor(directory)


if __name__ == "__main__":
    print_table(run())
    print("\n| step | time | peak memory |\n| --- | ---: | ---: |")
    for step, cost in memory():
        print(f"| {step} | {cost} |", flush=True)
