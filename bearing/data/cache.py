"""The disk cache of arrays and JSON values. Each entry is built once, under a lock, and written atomically."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bearing.utils.errors import InputError
from bearing.utils.filesystem import atomic_write, create_file_lock

CACHED_PACKAGES = ("signal", "io", "vibration", "simulation", "datasets", "transforms", "data")
"""The packages whose source code is part of every cache key."""

_HEADER_BYTES = 128
_ENTRY_NAME = re.compile(r"\.?([0-9a-f]{32})-([0-9a-f]{8})\.(npy|npz|json)(\.bearing\.(lock|([0-9a-f]{8}\.)?partial))?")


@dataclass(frozen=True)
class CachedArray:
    """An array in the cache. It pickles as its path, and is memory-mapped on access.

    `file_version` hashes the modification time and the size, so that a rebuilt file is mapped again.
    """

    path: Path
    file_version: int

    @property
    def array(self) -> np.ndarray:
        try:
            return _map_array(self)
        except (FileNotFoundError, ValueError):
            raise InputError(f"{self.path} was deleted from the cache while in use. Run the command again.") from None


@lru_cache(maxsize=160)  # Each map holds a file open, and macOS allows a process 256.
def _map_array(cached: CachedArray) -> np.ndarray:
    return np.asarray(np.load(cached.path, mmap_mode="r"))


class ArrayCache:
    """A cache whose entries are keyed by JSON-serializable data and by the source of `CACHED_PACKAGES`.

    Parameters
    ----------
    cache_directory : Path
        Entries are cached in its ``arrays`` subdirectory.
    """

    def __init__(self, cache_directory: Path) -> None:
        self.directory = cache_directory / "arrays"

    def get_array(self, key: Any, build: Callable[[], Iterable[np.ndarray]]) -> CachedArray:
        """Return the array for `key`. On a miss, `build` yields it in chunks along axis 0, to bound the memory."""
        return self._get_or_build(key, ".npy", _open_array, lambda file: _write_array(file, build()))

    def get_json(self, key: Any, build: Callable[[], Any]) -> Any:
        """Return the JSON value for `key`, and call `build` on a miss."""
        return self._get_or_build(
            key,
            ".json",
            lambda path: json.loads(path.read_bytes()),
            lambda file: file.write(json.dumps(build()).encode()),
        )

    def get_path(self, key: Any, suffix: str) -> Path:
        """Return an entry's path, for a caller that writes the file itself. `suffix` is .npy, .npz or .json."""
        code_digest = compute_code_digest(*CACHED_PACKAGES)
        name = hashlib.sha256(json.dumps([code_digest, key], sort_keys=True).encode()).hexdigest()[:32]
        return self.directory / f"{name}-{_compute_name_checksum(name)}{suffix}"

    def list_files(self) -> Iterator[Path]:
        """List the entries, lock files and partial files whose names have a valid checksum."""
        for path in filter(Path.is_file, self.directory.glob("*")):
            if (match := _ENTRY_NAME.fullmatch(path.name)) and match[2] == _compute_name_checksum(match[1]):
                yield path

    def _get_or_build[Value](
        self, key: Any, suffix: str, read: Callable[[Path], Value], write: Callable[[BinaryIO], Any]
    ) -> Value:
        path = self.get_path(key, suffix)
        if (value := _try_read(read, path)) is not None:
            return value
        self.directory.mkdir(parents=True, exist_ok=True)
        with create_file_lock(path):
            if (value := _try_read(read, path)) is not None:
                return value
            with atomic_write(path, locked=True) as file:
                write(file)
            return read(path)


def _compute_name_checksum(name: str) -> str:
    """Compute the suffix of an entry's name, which proves that this package wrote the file."""
    return hashlib.sha256(f"bearing {name}".encode()).hexdigest()[:8]


def _try_read[Value](read: Callable[[Path], Value], path: Path) -> Value | None:
    try:
        return read(path)
    except (FileNotFoundError, ValueError, EOFError):
        return None


def _open_array(path: Path) -> CachedArray:
    status = path.stat()
    cached = CachedArray(path, hash((status.st_mtime_ns, status.st_size)))
    _map_array(cached)  # Fails on a truncated file.
    return cached


def _write_array(file: BinaryIO, chunks: Iterable[np.ndarray]) -> None:
    # Plain writes, not a memory map: a full disk is then an error instead of a bus error.
    file.seek(_HEADER_BYTES)
    row_count = 0
    for chunk in chunks:
        file.write(np.ascontiguousarray(chunk).data)
        row_count += len(chunk)
    file.seek(0)
    header = {"descr": chunk.dtype.str, "fortran_order": False, "shape": (row_count, *chunk.shape[1:])}
    np.lib.format.write_array_header_1_0(file, header)
    assert file.tell() == _HEADER_BYTES


@cache
def compute_code_digest(*package_names: str) -> str:
    """Hash the source of these subpackages, so that a code change invalidates the entries that it could affect."""
    root = Path(__file__).parents[1]
    if missing := [name for name in package_names if not (root / name).is_dir()]:
        raise ValueError(f"There is no package bearing.{missing[0]} to hash.")
    sources = sorted(path for name in package_names for path in (root / name).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
