"""Resumable HTTP downloads, verified by checksum."""

import time
from collections.abc import Callable
from pathlib import Path

from bearing.utils.console import create_progress_bar
from bearing.utils.errors import InputError
from bearing.utils.filesystem import create_file_lock, get_sidecar_path
from bearing.utils.ownership import compute_file_digest

MAX_RETRIES = 2
"""A failed request that extends the partial file is not counted until `TOTAL_TIMEOUT_SECONDS` have passed."""

READ_TIMEOUT_SECONDS = 30.0
TOTAL_TIMEOUT_SECONDS = 900.0

ProgressCallback = Callable[[int, int | None], None]


def fetch_file(url: str, path: Path, *, sha256: str, advice: str) -> Path:
    """Download a file, unless `path` already has the expected checksum.

    Parameters
    ----------
    url : str
        The source.
    path : Path
        The destination. An existing file is replaced only if it is a truncated copy of the source.
    sha256 : str
        The expected checksum, in hexadecimal.
    advice : str
        Appended to the error message if the download fails.

    Returns
    -------
    Path
        `path`.
    """
    if _has_checksum(path, sha256):
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = get_sidecar_path(path, "partial")
    with create_file_lock(path), create_progress_bar() as progress:
        if _has_checksum(path, sha256):  # Another process completed the download while it held the lock.
            return path
        task = progress.add_task(f"Downloading {path.name}", total=None, visible=False)

        def report_progress(completed_bytes: int, total_bytes: int | None) -> None:
            progress.update(task, completed=completed_bytes, total=total_bytes, visible=True)

        if failure := _download_with_retries(url, partial_path, sha256, report_progress):
            raise InputError(f"Could not download {url} ({failure}). {advice}")
        if path.exists() and not (path.is_file() and _is_truncated_copy(path, partial_path)):
            raise InputError(f"{path} is not the file at {url}, so it is not replaced. Move it, and try again.")
        return partial_path.replace(path)


def _download_with_retries(url: str, partial_path: Path, sha256: str, report_progress: ProgressCallback) -> str | None:
    """Complete `partial_path`, or return the cause of the failure and leave the file for the next call to resume."""
    deadline = time.monotonic() + TOTAL_TIMEOUT_SECONDS
    failure_count = 0
    while not _has_checksum(partial_path, sha256):
        failure, has_progressed = _request_remainder(url, partial_path, report_progress)
        if _has_checksum(partial_path, sha256):
            break
        if failure is None:
            partial_path.unlink()
            failure, has_progressed = "the response has the wrong checksum", False
        if not has_progressed or time.monotonic() > deadline:
            failure_count += 1
            if failure_count > MAX_RETRIES:
                return failure
            time.sleep(failure_count)
    return None


def _request_remainder(url: str, partial_path: Path, report_progress: ProgressCallback) -> tuple[str | None, bool]:
    """Send one request. Return the cause of any failure, and whether the response extended `partial_path`."""
    import requests

    offset, is_resumed = _get_size(partial_path), False
    deadline = time.monotonic() + TOTAL_TIMEOUT_SECONDS
    # A range applies to the encoded bytes, so compression must be off.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=READ_TIMEOUT_SECONDS) as response:
            if offset and response.status_code == requests.codes.range_not_satisfiable:
                return None, False
            if not response.ok:
                return f"HTTP status {response.status_code}", False
            is_resumed = response.status_code == requests.codes.partial_content
            content_length = response.headers.get("content-length", "")
            with partial_path.open("ab" if is_resumed else "wb") as file:
                total_bytes = file.tell() + int(content_length) if content_length.isdigit() else None
                for chunk in response.iter_content(1024):
                    file.write(chunk)
                    report_progress(file.tell(), total_bytes)
                    if time.monotonic() > deadline:  # A slow but steady response never reaches the read timeout.
                        raise requests.Timeout
        # Without Content-Length, a truncated response looks complete until the next request.
        failure = None if total_bytes is not None else "the response is truncated, or is not the expected file"
    except requests.RequestException as error:
        failure = type(error).__name__
    return failure, is_resumed and _get_size(partial_path) > offset


def _get_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _has_checksum(path: Path, sha256: str) -> bool:
    return path.is_file() and compute_file_digest(path) == sha256


def _is_truncated_copy(path: Path, original: Path) -> bool:
    return _get_size(path) < _get_size(original) and original.read_bytes().startswith(path.read_bytes())
