import json
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import soundfile

from bearing import monitor

SAMPLE_RATE, SAMPLE_COUNT = 16_000, 4000


@pytest.fixture(scope="session")
def make_snapshot():
    """Make (2, samples) of noise and a shaft tone.

    For each channel, `resonance_db` is the gain from 3 to 5 kHz, and `impacts` the amplitude of periodic impulses.
    """

    def make_samples(seed, *, resonance_db=(0, 0), impacts=(0, 0), gain=(1, 1), rpm=1500, unbalance=1):
        rng = np.random.default_rng(seed)
        frequency_hz = np.fft.rfftfreq(SAMPLE_COUNT, 1 / SAMPLE_RATE)
        band = np.where((frequency_hz > 3000) & (frequency_hz < 5000), 10 ** (np.array(resonance_db)[:, None] / 20), 1)
        force = rng.standard_normal((2, SAMPLE_COUNT)) + 12 * np.outer(impacts, np.arange(SAMPLE_COUNT) % 131 == 0)
        noise = np.fft.irfft(np.fft.rfft(force) * band)
        shaft = unbalance * np.sin(2 * np.pi * rpm / 60 * np.arange(SAMPLE_COUNT) / SAMPLE_RATE)
        return 0.01 * (noise + 0.5 * shaft) * np.array(gain)[:, None]

    return make_samples


@pytest.fixture(scope="session")
def write_days(make_snapshot):
    """Write a file a day from `start`. A day is an array, bytes, or the arguments of `make_snapshot`."""

    def write_files(days, directory="pump", *, first_index=0, start=datetime(2025, 3, 1)):
        Path(directory).mkdir(parents=True, exist_ok=True)
        paths = []
        for index, day in enumerate(days, first_index):
            paths.append(Path(directory, f"{start + timedelta(days=index):%Y-%m-%d}.wav"))
            if isinstance(day, bytes):
                paths[-1].write_bytes(day)
            else:
                soundfile.write(
                    paths[-1], (make_snapshot(index, **day) if isinstance(day, dict) else day).T, SAMPLE_RATE, "FLOAT"
                )
        return paths

    return write_files


@pytest.fixture(scope="session")
def write_until_today(write_days):
    """As `write_days`, with the last file dated today."""

    def write_files(days, directory="pump"):
        return write_days(days, directory, start=datetime.now() - timedelta(days=len(days) - 1))

    return write_files


@pytest.fixture
def run_monitor(capsys):
    """Run `monitor`, check its exit status, and return its JSON."""

    def run_monitor(*arguments, status=0):
        time.sleep(0.03)  # A file that was written this instant is never taken from the cache.
        assert monitor.main([*arguments, "format=json", "cache_dir=cache"]) == status
        return json.loads(capsys.readouterr().out)

    return run_monitor
