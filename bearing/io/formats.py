"""The supported file formats, their size limits, and their detection by signature."""

import re
import zipfile
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from bearing.io.errors import translate_read_errors
from bearing.utils.errors import InputError

MB, GB = 10**6, 10**9
MAX_BINARY_BYTES = 4 * GB
MAX_UNPACKED_WORKBOOK_BYTES = 2 * GB
MAX_SAMPLES = 1_000_000_000
"""The longest channel that `read_recording` returns. A stream has no limit."""

SIZE_ADVICE = "Split it into shorter recordings, or save it as WAV or FLAC, which are read in blocks."


@dataclass(frozen=True)
class FileFormat:
    """A file format. `options` are the reading options that apply to it, besides ``channel`` and ``sample_rate``."""

    name: str
    module: str
    max_bytes: int
    signature: bytes
    suffixes: tuple[str, ...] = ()
    options: tuple[str, ...] = ("time_column",)

    @property
    def reader(self) -> ModuleType:
        """The module in `bearing.io.readers`, imported on first use because it imports the format's library."""
        return import_module(f"bearing.io.readers.{self.module}")


LAYOUT_OPTIONS = ("time_column", "skip_rows", "header", "skip_footer")
TEXT = FileFormat("text", "text", 2 * GB, rb"", options=(*LAYOUT_OPTIONS, "separator", "encoding"))
WORKBOOK = FileFormat("spreadsheet", "text", 250 * MB, rb"\xd0\xcf\x11\xe0", (".xlsx", ".xlsm", ".ods"), LAYOUT_OPTIONS)
NUMPY = FileFormat("NumPy", "arrays", MAX_BINARY_BYTES, rb"\x93NUMPY", (".npy", ".npz"))
AUDIO = (
    FileFormat("WAV", "audio", 100 * GB, rb"(RIF[FX]|RF64)....WAVE|riff\x2e\x91", (".wav", ".w64"), options=()),
    FileFormat("FLAC", "audio", 100 * GB, rb"fLaC", (".flac",), options=()),
)
BINARY_FORMATS = (
    *AUDIO,
    FileFormat("MAT", "matlab", MAX_BINARY_BYTES, rb"MATLAB \d\.\d MAT", (".mat",)),
    FileFormat("HDF5", "hdf5", MAX_BINARY_BYTES, rb"\x89HDF", (".h5", ".hdf5")),
    FileFormat("Parquet", "parquet", MAX_BINARY_BYTES, rb"PAR1[\x00-\x1f]", (".parquet",)),
    FileFormat("TDMS", "tdms", MAX_BINARY_BYTES, rb"TDSm", (".tdms",)),
    FileFormat("UFF", "uff", TEXT.max_bytes, rb"\s*    -1 *\r?\n {2,5}\d+b?\s+[^\s\d-]", (".uff", ".unv")),
    NUMPY,
    WORKBOOK,
)
ARCHIVE_MESSAGE = "this is a compressed archive. Unpack it first."
UNSUPPORTED_SIGNATURES = {
    rb"\x80[\x02-\x05]": "this is a pickle, which can run code and is never opened. Save it with numpy.save.",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|7z\xbc\xaf|Rar!\x1a": ARCHIVE_MESSAGE,
    rb'\s*(\{\s*"|\[\s*(-?\d+[.,]|[\[{]))': "this is JSON, which is not supported. Save it as CSV.",
}


def detect_format(path: Path) -> FileFormat:
    """Detect a file's format from its signature, or else from its suffix. The default is `TEXT`."""
    if path.is_dir():
        raise InputError("this is a directory, where a file was expected. Name a file.")
    if path.exists() and not path.is_file():
        raise InputError("this is a pipe or a device. Save its data to a file first.")
    with path.open("rb") as file:
        prefix = file.read(512)
    if not prefix:
        raise InputError("the file is empty. Copy or export it again.")
    for signature, message in UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, prefix):
            raise InputError(message)
    if prefix.startswith(b"PK") and zipfile.is_zipfile(path):
        with translate_read_errors(path, "zip"), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        if all(member.endswith(".npy") for member in members):
            return NUMPY
        if {"[Content_Types].xml", "content.xml"}.isdisjoint(members):
            raise InputError(ARCHIVE_MESSAGE)
        return WORKBOOK
    by_signature = (candidate for candidate in BINARY_FORMATS if re.match(candidate.signature, prefix, re.DOTALL))
    by_suffix = (candidate for candidate in BINARY_FORMATS if path.suffix.lower() in candidate.suffixes)
    return next(by_signature, None) or next(by_suffix, TEXT)


def check_size(size: int, max_bytes: int, subject: str = "unpacked data", advice: str = SIZE_ADVICE) -> None:
    """Raise `InputError` if `size` exceeds `max_bytes`, the limit for `subject`."""
    if size > max_bytes:
        raise InputError(f"{size / MB:,.0f} MB is over the limit of {max_bytes / MB:,.0f} MB for {subject}. {advice}")


def check_unpacked_size(path: Path, max_bytes: int) -> None:
    """Raise `InputError` if `path` is a zip archive whose index lists more than `max_bytes`."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), max_bytes)
