"""The run directory: its config, how its run is resumed, and its guard against two writers."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from bearing.config.compose import create_config, to_yaml
from bearing.config.presets import is_saved, read_yaml
from bearing.config.schema import Config
from bearing.utils.cli import format_command
from bearing.utils.errors import InputError
from bearing.utils.filesystem import create_file_lock, write_text
from bearing.utils.ownership import require_page_path


def is_wandb_sweep_trial() -> bool:
    """Whether W&B's agent has started this process."""
    return bool(os.environ.get("WANDB_SWEEP_ID"))


def save_config(config: Config, command: str, directory: Path) -> None:
    """Write `config.yaml` and `command.txt`."""
    write_text(directory / "config.yaml", to_yaml(dataclasses.replace(config, output_dir=None)))
    write_text(directory / "command.txt", command + "\n")


def format_resume_command(config: Config, directory: Path) -> str:
    """Format the command that resumes the run in `directory`."""
    allow = [f"allow={','.join(config.plugin_paths)}"] if config.plugin_paths else []
    return format_command("train", [f"resume={directory}", *allow])


def read_unfinished_run(path: Path, overrides: dict[str, str]) -> tuple[Config, str, Path]:
    """Return the config, the command and the directory of a run that is to be resumed."""
    directory = path.parent if path.is_file() else path
    if not (directory / "config.yaml").is_file() or not is_saved(read_yaml(directory / "config.yaml")):
        raise InputError(f"{directory} is not a run directory: it has no config.yaml that a run wrote.")
    if (directory / "metrics.json").exists():
        raise InputError(f"{directory} has finished already. Its results are in metrics.json and report.html.")
    require_page_path(directory / "report.html", "run")
    allow = overrides.pop("allow", None)
    mutable_keys = (
        "cache_dir",
        "data.root",
        "data.manifest",
        "loader.workers",
        "loader.on_device",
        "trainer.enable_progress_bar",
        "wandb.",
    )
    if immutable_keys := [key for key in overrides if not key.startswith(mutable_keys)]:
        raise InputError(f"A resumed run keeps its settings, so {immutable_keys[0]} cannot be given. Start a new run.")
    command = (directory / "command.txt").read_text(encoding="utf-8").strip()
    return create_config(read_yaml(directory / "config.yaml"), overrides, allow, directory), command, directory


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Hold the lock of a run directory, or raise InputError if another process has it."""
    lock = create_file_lock(directory / "config.yaml")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another process is writing to {directory}.") from None
    try:
        yield
    finally:
        lock.release()
