import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import soundfile

from bearing import train
from bearing.datasets.simulated import list_demo_entries

RATE = 12_000
FAST_SETTINGS = [
    "model=compact",
    "image=profile",
    "trainer.max_epochs=2",
    "loader.epoch_size=640",
    "window.length=1024",
]


@pytest.fixture(scope="session", autouse=True)
def _isolated_environment(tmp_path_factory):
    """No test sees the user's cache or W&B login, or contacts an outside host."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "SLURM_"))]:
            patch.delenv(name)
        settings = {
            "BEARING_CACHE": home / "cache",
            "BEARING_ARCHIVE": home / "archive",
            "BEARING_CWRU_URL": "http://127.0.0.1:9",
            "TORCH_HOME": home / "torch",
            "NETRC": home / "netrc",
            "HF_HUB_OFFLINE": 1,
            "WANDB_MODE": "disabled",
            "WANDB_BASE_URL": "http://127.0.0.1:9",
            "WANDB_ERROR_REPORTING": "false",
            **{f"WANDB_{kind}_DIR": home / "wandb" for kind in ("CACHE", "CONFIG", "DATA")},
            "no_proxy": "127.0.0.1",
            "OMP_WAIT_POLICY": "PASSIVE",
        }
        for name, value in settings.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture(scope="session", autouse=True)
def _default_sigint_handler():
    """A shell's background job ignores SIGINT, and so would the commands that the tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parent


@pytest.fixture(scope="session")
def real_recordings():
    if not (directory := os.environ.get("BEARING_RECORDINGS")):
        pytest.skip("BEARING_RECORDINGS does not name the directory of real recordings")
    return Path(directory)


@pytest.fixture(scope="session")
def fast_settings():
    """Settings that train in about a second."""
    return FAST_SETTINGS


@pytest.fixture(scope="session")
def write_classes():
    """Write simulated recordings as WAV files, a directory per class."""

    def write(root, *, recordings=3, seconds=1.5, seed=0, rate=RATE):
        for index, row in enumerate(
            list_demo_entries(recordings=recordings, seconds=seconds, sample_rate=rate, seed=seed)
        ):
            path = Path(root, row.columns["label"], f"{index}.wav")
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, np.asarray(row.read().samples), rate, subtype="FLOAT")
        return Path(root)

    return write


@pytest.fixture(scope="session")
def user_recordings(tmp_path_factory, write_classes):
    return write_classes(tmp_path_factory.mktemp("données de l'usine"))


@pytest.fixture(scope="session")
def new_recordings(tmp_path_factory, write_classes):
    return write_classes(tmp_path_factory.mktemp("next week"), recordings=1, seed=7)


@pytest.fixture(scope="session")
def user_run(tmp_path_factory, user_recordings, _isolated_environment):
    """A finished run on `user_recordings`, by the default recipe for a user's data."""
    directory = tmp_path_factory.mktemp("run é")
    assert (
        train.main(["data=files", f"data.root={user_recordings}", "trainer.max_epochs=2", f"output_dir={directory}"])
        == 0
    )
    return directory


@pytest.fixture
def run_training(tmp_path):
    """Train through the command, and return the run directory and its metrics."""

    def run(*arguments):
        directory = tmp_path / f"run{len(list(tmp_path.glob('run*')))}"
        assert train.main([*arguments, f"output_dir={directory}"]) == 0
        return directory, json.loads((directory / "metrics.json").read_text())

    return run


@pytest.fixture
def run_refused(capsys):
    """Run a command that must exit with status 2, and return its message."""

    def run(command, *arguments):
        capsys.readouterr()
        assert command.main([str(argument) for argument in arguments]) == 2
        message = capsys.readouterr().err
        assert "Traceback" not in message
        return message

    return run


@pytest.fixture(scope="session")
def simulate_fan():
    """Simulate acceleration in g, with an RMS velocity in mm/s at each shaft order, and impacts at a 6205's BPFO."""

    def simulate(velocities, *, rpm=1480, rate=RATE, seconds=3, impact_g=0, seed=0):
        revolutions = np.arange(round(seconds * rate)) / rate * rpm / 60
        signal = 0.02 * np.random.default_rng(seed).standard_normal(len(revolutions))
        for order, velocity in velocities.items():
            amplitude = np.sqrt(2) * velocity * 2 * np.pi * order * rpm / 60 / 9806.65
            signal += amplitude * np.sin(2 * np.pi * order * revolutions + order)
        impacts = impact_g * np.diff(np.floor(3.5848 * revolutions), prepend=0)
        return signal + np.convolve(impacts, np.exp(-np.arange(60) / 10) * np.sin(1.7 * np.arange(60)))[: len(signal)]

    return simulate
