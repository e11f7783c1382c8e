"""The directory of a study. Each trial has its own record file, so a killed worker loses only its running trial."""

import base64
import glob
import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock

from bearing.experiments.identity import PLAN_KEY, Identity, format_resume_advice
from bearing.experiments.plan import TrialRecord
from bearing.utils.console import print_warning
from bearing.utils.errors import InputError
from bearing.utils.filesystem import format_csv, write_json
from bearing.utils.ownership import ChecksumManifest

FORMAT_VERSION = 1

_INITIALIZATION_FILES = re.compile(r"trials|trials/\.study\.lock|\.study\.json\..*partial")
"""The contents of a directory in which another worker is creating the study."""

_CHECKPOINT_SIGNATURE = rb"PK\x03\x04.*?X\x07\x00\x00\x00bearing"
_OUTPUT_SIGNATURES = {
    "trials.csv": rb"trial,state,",
    "findings.json": rb'\{\n "lines": \[',
    "summary.json": rb'\{\n "accuracy": \{\n  "mean"',
    "metrics.json": rb'\{\n.*\n "trial": \d+,\n "settings"',
    "best_command.txt": rb"([^\n]+ -m )?bearing[. ]train [^\n]*\n\Z",
    "report.html": rb"<!doctype html>.*?color: #1c2430;.*<h2>Repeat ",
    "best.ckpt": _CHECKPOINT_SIGNATURE,
    "trials/[0-9][0-9][0-9][0-9].ckpt": _CHECKPOINT_SIGNATURE,
}


class Study:
    """Open the study with this identity, or create it.

    Parameters
    ----------
    name : str
        Prefix of the default directory name.
    identity : Identity
    output_dir : str or None
        The study's directory. None selects ``checkpoints/NAME-DIGEST``.

    Attributes
    ----------
    manifest : ChecksumManifest
        Writes and deletes the results, and protects files that the user has added or edited.

    Raises
    ------
    InputError
        If the directory holds other files, a study with another identity, or one in a later format.
    """

    def __init__(self, name: str, identity: Identity, output_dir: str | None) -> None:
        self.directory = Path(output_dir).expanduser() if output_dir else _find_default_directory(name, identity)
        self.trials_directory = self.directory / "trials"
        self.manifest = ChecksumManifest(self.directory)
        self._record_cache: dict[Path, TrialRecord] = {}
        self._is_table_stale = False
        path = self.directory / "study.json"
        if not self._is_unused() and not _is_study_file(path):
            raise InputError(f"{self.directory} is not empty, and is not a study. Name another output_dir.")
        self.trials_directory.mkdir(parents=True, exist_ok=True)
        with self.create_lock("study"):
            if not path.exists():
                write_json(path, {"format_version": FORMAT_VERSION, "identity": identity.values})
            saved = _read_json(path)
            if saved["format_version"] > FORMAT_VERSION:
                raise InputError(f"{self.directory} was written by a later release. Upgrade bearing.")
            if differences := identity.find_differences(saved["identity"], path.stat().st_mtime):
                raise InputError(f"{self.directory} holds a study that {format_resume_advice(differences)}")
            if missing_keys := identity.source_paths.keys() - saved["identity"].keys():
                saved["identity"] |= {key: identity.values[key] for key in sorted(missing_keys)}
                write_json(path, saved)
            if not self.manifest.path.exists():
                self.manifest.record_files(_find_outputs_by_signature(self.directory))

    def create_lock(self, name: int | str) -> BaseFileLock:
        """Create an inter-process lock, which the operating system releases if its worker is killed."""
        return FileLock(self.trials_directory / f".{name}.lock")

    def get_trial_path(self, trial_number: int, suffix: str) -> Path:
        """Return the path of a trial's record (.json), checkpoint (.ckpt) or predictions (.csv)."""
        return self.trials_directory / f"{trial_number:04}{suffix}"

    def read_records(self) -> list[TrialRecord]:
        """Return the records of all workers, sorted by trial number."""
        for path in self.trials_directory.glob("[0-9]*.json"):
            self._read_record(path)
        return sorted(self._record_cache.values(), key=lambda record: record.number)

    def has_record(self, trial_number: int) -> bool:
        """Return whether the trial has a record, and raise `InputError` if another file occupies its path."""
        path = self.get_trial_path(trial_number, ".json")
        if not path.exists():
            return False
        if self._read_record(path) is None:
            raise InputError(f"{path} is damaged, or is not a trial's record. Move it away, and the trial will be run.")
        return True

    def write_record(self, record: TrialRecord) -> None:
        """Write a trial's record, which may replace only an earlier record."""
        self.has_record(record.number)
        write_json(self.get_trial_path(record.number, ".json"), asdict(record))

    def write_table(self) -> None:
        """Write ``trials.csv``. It only summarizes the records, so a failure is a warning."""
        path = self.directory / "trials.csv"
        try:
            self.manifest.write_text(path, format_csv([record.to_row() for record in self.read_records()]))
        except PermissionError:  # Windows cannot replace a file that Excel has open.
            problem = f"{path} is open in another program, or is read-only. Close it, and run the same command again."
        except InputError as error:
            problem = str(error)
        else:
            problem = ""
        if problem and not self._is_table_stale:
            print_warning(f"The table of trials is not up to date, although every trial is saved. {problem}")
        self._is_table_stale = bool(problem)

    def _read_record(self, path: Path) -> TrialRecord | None:
        """Return None if `path` is not a trial record."""
        if path not in self._record_cache or self._record_cache[path].state == "failed":  # It may have been retried.
            try:
                record = TrialRecord(**_read_json(path))
            except TypeError:
                return None
            if path == self.get_trial_path(record.number, ".json"):
                self._record_cache[path] = record
        return self._record_cache.get(path)

    def _is_unused(self) -> bool:
        if not self.directory.is_dir():
            return not self.directory.exists()
        relative_paths = (path.relative_to(self.directory).as_posix() for path in self.directory.rglob("*"))
        return all(map(_INITIALIZATION_FILES.fullmatch, relative_paths))


def _find_default_directory(name: str, identity: Identity) -> Path:
    digest = hashlib.sha256(json.dumps(identity.values, sort_keys=True).encode()).hexdigest()[:8]
    default = Path("checkpoints", f"{name}-{digest}")
    if not default.exists():  # A release that adds a setting changes the digest, so compare the stored identities.
        for path in sorted(default.parent.glob(f"{glob.escape(name)}-{'[0-9a-f]' * 8}/study.json")):
            if _is_study_file(path) and not identity.find_differences(
                _read_json(path)["identity"], path.stat().st_mtime
            ):
                return path.parent
    return default


def _find_outputs_by_signature(directory: Path) -> Iterator[Path]:
    """Identify our output files by content, in a study whose checksum manifest is missing or was deleted."""
    for pattern, signature in _OUTPUT_SIGNATURES.items():
        # A sweep writes best.ckpt together with metrics.json, so a lone best.ckpt came from elsewhere.
        if pattern == "best.ckpt" and not (directory / "metrics.json").exists():
            continue
        for path in filter(Path.is_file, directory.glob(pattern)):
            if re.match(signature, content := path.read_bytes(), re.DOTALL):
                yield path
                if path.name == "report.html":
                    yield from (png for png in directory.glob("*.png") if base64.b64encode(png.read_bytes()) in content)


def _read_json(path: Path) -> Any:
    """Return None if `path` is not a JSON file."""
    try:
        return json.loads(path.read_bytes()) if path.is_file() else None
    except ValueError:
        return None


def _is_study_file(path: Path) -> bool:
    match _read_json(path):
        case {"format_version": int(), "identity": dict(identity)}:
            return PLAN_KEY in identity
    return False
