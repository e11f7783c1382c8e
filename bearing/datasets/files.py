"""List the recordings in a user's directories, glob patterns and manifests."""

# A directory may contain many thousands of files, and os is several times as fast as pathlib.
# ruff: noqa: PTH112, PTH119, PTH207

import glob
import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from operator import attrgetter
from os import PathLike
from pathlib import Path
from typing import Any

from bearing.config.reading import ReadOptions
from bearing.datasets.entries import RecordingEntry, format_value
from bearing.datasets.manifest import NameNormalizer, read_manifest
from bearing.io import list_columns, read_channels, read_recording
from bearing.io.errors import prefix_option_names, translate_read_errors
from bearing.utils.errors import InputError

SYSTEM_NAME = re.compile(
    r"""
    \..* | ~\$.* | .*~ | thumbs\.db | icon\r | .*:zone\.identifier
    | __macosx | __pycache__ | @eadir | \$recycle\.bin | checkpoints | wandb
    """,
    re.IGNORECASE | re.VERBOSE,
)
AUXILIARY_NAME = re.compile(
    r"""
    (.*[ _-])?(read[ _-]?me|notes?|licen[cs]e|copying|changelog)([ _-][^.]*)?(\.txt)?
    | (manifest|labels|metadata|notes|info|description|checksums|sha256sums|md5sums)(\.(txt|csv|xlsx))?
    | .*\.(png|jpe?g|gif|bmp|tiff?|svg|heic|webp|fig|mp4|mov|avi|pdf|docx?|pptx?|odt|rtf|md|rst|html?
          |ini|cfg|json|xml|ya?ml|toml|py|m|ipynb|lnk|url|tmp|bak|zip|7z|rar|tdms_index|ckpt|onnx)
    """,
    re.IGNORECASE | re.VERBOSE,
)
"""Documentation, images, scripts and archives, which are often stored with recordings."""

DIGITS = re.compile(r"([0-9]+)")
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)


def expand_paths(arguments: Iterable[str | PathLike[str]]) -> list[Path]:
    """Expand files, directories and glob patterns to the paths of recordings.

    Parameters
    ----------
    arguments : iterable of path-like
        An argument that matches no recording is returned unchanged, so that reading it raises the error.

    Returns
    -------
    list of Path
        In the order of `arguments`, and in natural order within an argument.
    """
    return [Path(path) for argument in arguments for path in _expand_argument(str(Path(argument).expanduser()))]


def list_recording_files(directory: str) -> list[str]:
    """List the files below `directory`, recursively and in natural order, except system and auxiliary files."""
    return list(_walk_directory(directory, frozenset()))


def get_natural_sort_key(path: str | PathLike[str]) -> list[Any]:
    """Return a case-insensitive sort key for a path, which orders ``run2`` before ``run10``."""
    return [*map(_get_name_sort_key, Path(path).parts)]


def _get_name_sort_key(name: str) -> tuple[list[Any], str]:
    tokens = DIGITS.split(name.casefold())
    tokens[1::2] = map(int, tokens[1::2])
    return tokens, name


def _expand_argument(argument: str) -> list[str]:
    if os.path.isdir(argument):
        return list_recording_files(argument) or [argument]
    if os.path.lexists(argument):
        return [argument]
    matches = sorted(glob.glob(argument, recursive=True), key=get_natural_sort_key)
    paths = (path for match in matches for path in _list_files(match, os.path.basename(match), os.path.isdir(match)))
    return list(dict.fromkeys(map(os.path.normpath, paths))) or [argument]


def _walk_directory(directory: str, ancestors: frozenset[str]) -> Iterator[str]:
    # Symbolic links to directories are followed, unless they form a cycle.
    if (real_path := os.path.realpath(directory)) in ancestors:
        return
    with translate_read_errors(directory), os.scandir(directory) as entries:
        children = sorted(entries, key=attrgetter("name"))
    # Names that differ only in their digits, as timestamps do, are in natural order already.
    if len(set("/".join(child.name for child in children).translate(_DIGITS_TO_ZERO).split("/"))) > 1:
        children.sort(key=lambda entry: _get_name_sort_key(entry.name))
    ancestors |= {real_path}
    for child in children:
        yield from _list_files(child.path, child.name, child.is_dir(), ancestors)


def _list_files(path: str, name: str, is_directory: bool, ancestors: frozenset[str] = frozenset()) -> list[str]:
    """List the recordings at or below `path`."""
    if not is_directory or SYSTEM_NAME.fullmatch(name):
        return [] if _is_ignored(name) else [path]
    # A directory with an auxiliary name, such as `Info` or `inner notes`, is included if it contains a waveform.
    files = list(_walk_directory(path, ancestors))
    return files if not _is_ignored(name) or any(map(_contains_waveform, files)) else []


def _is_ignored(name: str) -> bool:
    # The suffix decides most names, faster than the patterns do.
    if name.endswith((".wav", ".flac", ".mat", ".tdms", ".npy")) and not name.startswith((".", "~")):
        return False
    return bool(SYSTEM_NAME.fullmatch(name) or AUXILIARY_NAME.fullmatch(name))


def _contains_waveform(path: str) -> bool:
    with suppress(InputError):
        return any(column.is_waveform for column in list_columns(Path(path))[1])
    return False


def list_directory_entries(root: str | PathLike[str], **options: Any) -> list[RecordingEntry]:
    """List the recordings in a directory that has a subdirectory for each class.

    Parameters
    ----------
    root : path-like
        The names of its immediate subdirectories are the labels. Files directly in `root` are ignored.
    **options
        Fields of `ReadOptions`, for every file.

    Returns
    -------
    list of RecordingEntry
    """
    root = Path(root).expanduser().absolute()
    if not root.is_dir():
        problem = "this is a file" if root.exists() else "there is no such directory"
        raise InputError(f"{root}: {problem}. Specify a directory that has a subdirectory for each class.")
    entries, normalize_name = [], NameNormalizer()
    for path in list_recording_files(str(root)):
        relative_path = Path(path).relative_to(root)
        if len(relative_path.parts) > 1:
            columns = {"label": normalize_name("label", relative_path.parts[0]), "file": path}
            entries.append(_create_entry(relative_path.as_posix(), columns, options))
    if not entries:
        raise InputError(
            f"{root}: no subdirectory contains recordings. Put them in a subdirectory for each class, such as "
            "healthy/ and outer_race/, or list them in a manifest."
        )
    for directory in root.iterdir():
        # A directory of images is not a class, but an empty directory is a class whose files are missing.
        if directory.is_dir() and not _is_ignored(directory.name) and not any(directory.glob("[!.]*")):
            raise InputError(f"{directory}: this class has no recordings. Add some, or remove the directory.")
    return entries


def list_manifest_entries(path: str | PathLike[str], **options: Any) -> list[RecordingEntry]:
    """List the recordings in a manifest.

    Parameters
    ----------
    path : path-like
        The manifest.
    **options
        Fields of `ReadOptions`. A row's value in the column of the same name takes precedence.

    Returns
    -------
    list of RecordingEntry

    Raises
    ------
    InputError
        If every row overrides one of `options`, which would then have no effect.
    """
    with prefix_option_names("data."):
        rows = read_manifest(Path(path).expanduser(), encoding=options.get("encoding"))
    for name, value in options.items():
        row_values = {format_value(row.columns.get(name)) for row in rows}
        if name != "encoding" and "" not in row_values and row_values != {format_value(value)}:
            raise InputError(
                f"data.{name}={format_value(value)} would have no effect: every row of {path} has its own {name}. "
                f"Select rows with data.select.{name}=VALUE, or edit or remove that column."
            )
    row_counts = Counter(row.name for row in rows)
    recording_names = {row.columns["file"]: row.name for row in rows}
    entries = []
    for row in rows:
        channel = row.columns.get("channel")
        name = f"{row.name} [{channel}]" if channel and row_counts[row.name] > 1 else row.name
        # The channels of a file are correlated, so they share a `recording`, which a split never separates.
        entries.append(_create_entry(name, {"recording": recording_names[row.columns["file"]]} | row.columns, options))
    return entries


def _create_entry(name: str, columns: Mapping[str, Any], options: Mapping[str, Any]) -> RecordingEntry:
    arguments = Path(columns["file"]), ReadOptions(**options).get_read_arguments(columns)
    read, read_all = partial(_read_file, read_recording, *arguments), partial(_read_file, read_channels, *arguments)
    return RecordingEntry(name, columns, read, partial(_compute_fingerprint, *arguments), read_channels=read_all)


def _read_file(reader: Callable[..., Any], path: Path, options: Mapping[str, Any]) -> Any:
    with prefix_option_names("data."):
        return reader(path, **options)


def _compute_fingerprint(path: Path, options: Mapping[str, Any]) -> str:
    with translate_read_errors(path), path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(repr(options).encode())
    return digest.hexdigest()
