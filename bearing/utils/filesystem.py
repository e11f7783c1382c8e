"""Standard directories, file locks and atomic writes."""

import csv
import io
import itertools
import json
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import platformdirs

from bearing.utils.errors import InputError

if TYPE_CHECKING:
    from filelock import BaseFileLock


def get_resource_directory(name: str) -> Path:
    """Return a top-level directory of the project, which the wheel installs inside the package."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name


def get_cache_directory(cache_dir: str | None) -> Path:
    """Return `cache_dir`, else ``$BEARING_CACHE``, else the platform's user cache directory."""
    directory = cache_dir or os.environ.get("BEARING_CACHE") or platformdirs.user_cache_dir("bearing")
    return Path(directory).expanduser()


def create_output_directory(output_dir: str | None, name: str) -> Path:
    """Create an empty directory: `output_dir`, or by default ``checkpoints/TIMESTAMP-NAME``."""
    if output_dir:
        directory = Path(output_dir).expanduser()
        require_empty_directory(directory)
        directory.mkdir(parents=True, exist_ok=True)
        return directory
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{name}"
    for attempt in itertools.count(1):
        directory = Path("checkpoints", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            directory.mkdir(parents=True)
        except FileExistsError:
            if not directory.parent.is_dir():
                raise
        else:
            break
    return directory


def require_empty_directory(directory: Path) -> None:
    """Raise `InputError` unless `directory` is empty or does not exist."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        is_unfinished_run = (directory / "config.yaml").exists() and not (directory / "metrics.json").exists()
        hint = f", or resume that run: resume={directory}" if is_unfinished_run else ""
        raise InputError(f"{directory} is not empty, and nothing is overwritten. Name another output_dir{hint}.")


def resolve_checkpoint_path(path: Path) -> Path:
    """Return the best checkpoint of a run directory, or else `path` itself."""
    return path / "best.ckpt" if path.is_dir() else path


def get_sidecar_path(path: Path, role: str) -> Path:
    """Return the path of a hidden auxiliary file beside `path`, with a name that only this package uses."""
    return path.with_name(f".{path.name.lstrip('.')}.bearing.{role}")


def create_file_lock(path: Path) -> "BaseFileLock":
    """Create an inter-process lock for `path`. Acquiring it truncates the lock file, so that is a sidecar."""
    from filelock import FileLock

    return FileLock(get_sidecar_path(path, "lock"))


@contextmanager
def atomic_write(path: Path, *, locked: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary binary file, which replaces `path` if the block exits without an error.

    Parameters
    ----------
    path : Path
    locked : bool, default False
        Whether the caller holds the lock for `path`. The temporary name is then fixed, so that a file left by a
        killed writer is reused.
    """
    partial = get_sidecar_path(path, "partial" if locked else f"{secrets.token_hex(4)}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_write(path) as file:
        file.write(text.encode(errors="replace"))


def write_json(path: Path, content: Any) -> None:
    """Write indented JSON atomically."""
    write_text(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def format_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Format rows as CSV, escaping text that a spreadsheet would evaluate as a formula."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    cells: list[list[Any]] = [columns, *([row.get(column) for column in columns] for row in rows)]
    csv.writer(text).writerows([_escape_formula(cell) for cell in line] for line in cells)
    return text.getvalue()


def _escape_formula(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
