"""Verify that this package wrote a file before replacing or deleting it."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bearing.utils.errors import InputError
from bearing.utils.filesystem import create_file_lock, write_json, write_text

_PAGE_START = re.compile(
    r'<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    r'<meta name="generator" content="bearing (\w+)">'
)


def require_replaceable(path: Path, description: str, is_owned: Callable[[Path], bool]) -> None:
    """Raise `InputError` unless `path` can be created, or holds an earlier output of the same kind.

    Parameters
    ----------
    path : Path
    description : str
        The kind of file, with its article, for the error message.
    is_owned : callable
        Returns whether this package wrote an existing regular file.
    """
    if os.path.lexists(path) and (path.is_symlink() or not path.is_file() or not is_owned(path)):
        raise InputError(
            f"{path} is not {description} that bearing wrote, so it is not replaced. "
            "Move it away, or name another file."
        )
    parent = next(directory for directory in path.absolute().parents if directory.exists())
    if not parent.is_dir():
        raise InputError(f"{path} cannot be written, because {parent} is not a directory.")


def require_page_path(path: Path, kind: str) -> None:
    """Raise `InputError` if `path` holds anything but a page rendered from the template `kind`."""
    require_replaceable(path, f"a {kind} page", lambda existing: _read_page_kind(existing) == kind)


def resolve_report_path(report: str | None, kind: str) -> Path | None:
    """Validate the value of ``report=`` before any work is done, and return its path, or None if it is unset."""
    if not report:
        return None
    path = Path(report).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"report={report} must end in .html.")
    require_page_path(path, kind)
    return path


def _read_page_kind(path: Path) -> str | None:
    """Return the template named by the generator tag of a page, or None if it has none."""
    with path.open(encoding="utf-8", errors="replace") as file:
        match = _PAGE_START.match(file.read(4096))
    return match[1] if match else None


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of a file in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class ChecksumManifest:
    """The checksums of the files that this package wrote in a directory. Added or edited files are protected."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / ".written.json"

    def is_owned(self, path: Path) -> bool:
        """Return whether the content of `path` matches a recorded checksum."""
        return path.is_file() and compute_file_digest(path) in self._read_digests().get(self._get_key(path), ())

    def record_files(self, paths: Iterable[Path]) -> None:
        """Create the manifest from files whose origin was verified in another way."""
        write_json(self.path, {self._get_key(path): [compute_file_digest(path)] for path in paths})

    @contextmanager
    def stage_file(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path, whose content then replaces `path` if that is absent or owned."""
        staged = self.directory / ".staged.bearing.partial"
        with create_file_lock(self.path):
            if os.path.lexists(path) and not self.is_owned(path):
                raise InputError(
                    f"{path} was added or changed by someone else, so it is not replaced. "
                    "Move it away, and run the same command again."
                )
            staged.unlink(missing_ok=True)  # A killed writer may have left it.
            try:
                yield staged
                digests, name = self._read_digests(), self._get_key(path)
                # Both checksums are recorded first, so that the file is owned even after a kill before the rename.
                versions = [compute_file_digest(version) for version in (path, staged) if version.exists()]
                write_json(self.path, digests | {name: versions})
                staged.replace(path)
            except OSError as error:
                if error.filename == str(staged):
                    error.filename = str(path)
                raise
            finally:
                staged.unlink(missing_ok=True)

    def write_text(self, path: Path, text: str) -> None:
        """Write UTF-8 text to `path`, and record its checksum."""
        with self.stage_file(path) as staged:
            write_text(staged, text)

    def write_json(self, path: Path, content: object) -> None:
        """Write JSON to `path`, and record its checksum."""
        with self.stage_file(path) as staged:
            write_json(staged, content)

    def delete_file(self, path: Path) -> None:
        """Delete `path` if it is owned."""
        with create_file_lock(self.path):
            if self.is_owned(path):
                path.unlink()

    def _get_key(self, path: Path) -> str:
        return path.relative_to(self.directory).as_posix()

    def _read_digests(self) -> dict[str, list[str]]:
        try:
            return json.loads(self.path.read_bytes())
        except FileNotFoundError:
            return {}
        except ValueError:
            raise InputError(
                f"{self.path} is damaged. Delete it: the trials are unaffected, and it will be recreated."
            ) from None
