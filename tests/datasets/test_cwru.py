import hashlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bearing import InputError
from bearing.config.compose import compose
from bearing.datasets import download
from bearing.datasets.cwru import list_cwru_entries, read_catalogue
from bearing.datasets.sources import list_labelled_entries
from bearing.utils.filesystem import get_sidecar_path

CONTENT = bytes(range(256)) * 64


@pytest.fixture
def server(monkeypatch):
    """A loopback server that applies the next of its `failure_modes` to each request, and then responds correctly."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requested_paths.append(self.path)
            failure_mode = server.failure_modes.pop(0) if server.failure_modes else None
            body = b"<html>Down for maintenance</html>" if failure_mode == "html" else server.content(self.path)
            offset = (
                int(self.headers.get("Range", "bytes=0-")[6:-1])
                if server.supports_ranges and failure_mode != "html"
                else 0
            )
            server.offsets.append(offset)
            self.send_response(
                503 if failure_mode == "error" else 416 if offset >= len(body) else 206 if offset else 200
            )
            if offset:
                self.send_header("Content-Range", f"bytes {offset}-{len(body) - 1}/{len(body)}")
            body = body[offset:]
            if failure_mode != "truncated without length":
                self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if failure_mode == "slow":
                for offset in range(0, 8192, 1024):
                    self.wfile.write(body[offset : offset + 1024])
                    shutdown_event.wait(0.1)
            else:
                self.wfile.write(
                    body[:3000] if failure_mode in ("truncated", "truncated without length", "stall") else body
                )
            if failure_mode == "stall":
                shutdown_event.wait(5)

        def log_message(self, *_):
            pass

    shutdown_event = threading.Event()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requested_paths, server.failure_modes, server.content = [], [], lambda _: CONTENT
    server.supports_ranges, server.offsets = False, []
    server.url, server.handle_error = f"http://127.0.0.1:{server.server_port}", lambda *_: None
    monkeypatch.setenv("BEARING_CWRU_URL", server.url)
    monkeypatch.setattr(download, "READ_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    shutdown_event.set()
    server.shutdown()
    server.server_close()


def fetch_from_server(server, directory):
    return download.fetch_file(
        f"{server.url}/1.mat",
        directory / "1.mat",
        sha256=hashlib.sha256(CONTENT).hexdigest(),
        advice="Try again.",
    )


@pytest.mark.parametrize("failure_mode", ["truncated", "html", "error", "stall"])
def test_fetch_retries_failed_response(failure_mode, server, tmp_path):
    server.failure_modes = [failure_mode]
    assert fetch_from_server(server, tmp_path).read_bytes() == CONTENT
    fetch_from_server(server, tmp_path)
    assert len(server.requested_paths) == 2


@pytest.mark.parametrize("failure_mode", ["truncated", "html", "error", "stall", "slow"])
def test_fetch_raises_after_persistent_failure_and_leaves_no_file(failure_mode, server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "TOTAL_TIMEOUT_SECONDS", 0.15)
    server.failure_modes = [failure_mode] * 3
    with pytest.raises(InputError, match=r"Could not download.*Try again"):
        fetch_from_server(server, tmp_path)
    assert not (tmp_path / "1.mat").exists()
    assert all(CONTENT.startswith(path.read_bytes()) for path in tmp_path.iterdir())


def test_fetch_replaces_truncated_copy(server, tmp_path):
    (tmp_path / "1.mat").write_bytes(CONTENT[:100])
    assert fetch_from_server(server, tmp_path).read_bytes() == CONTENT


def test_fetch_preserves_unrelated_file_at_destination(server, tmp_path):
    (tmp_path / "1.mat").write_bytes(b"my own recording")
    with pytest.raises(InputError, match="not replaced"):
        fetch_from_server(server, tmp_path)
    assert (tmp_path / "1.mat").read_bytes() == b"my own recording"
    (tmp_path / "1.mat").rename(tmp_path / "mine.mat")
    assert fetch_from_server(server, tmp_path).read_bytes() == CONTENT
    assert len(server.requested_paths) == 1


@pytest.mark.parametrize("failure_mode", ["truncated", "truncated without length"])
def test_fetch_resumes_truncated_transfers(failure_mode, server, tmp_path):
    server.supports_ranges, server.failure_modes = True, [failure_mode] * 20
    assert fetch_from_server(server, tmp_path).read_bytes() == CONTENT
    assert len(server.offsets) > download.MAX_RETRIES + 1
    assert server.offsets == sorted(set(server.offsets))


@pytest.mark.parametrize("truncation_count", [1, 2])
def test_fetch_resumes_partial_file_of_previous_call(truncation_count, server, tmp_path):
    server.supports_ranges, server.failure_modes = True, [*["truncated"] * truncation_count, "error", "error"]
    with pytest.raises(InputError, match="503"):
        fetch_from_server(server, tmp_path)
    assert fetch_from_server(server, tmp_path).read_bytes() == CONTENT
    assert server.offsets[-1] > 1500 * truncation_count


@pytest.mark.parametrize("partial_content", [b"wrong", bytes(len(CONTENT) + 1)], ids=["short", "long"])
def test_fetch_discards_corrupt_partial_file(partial_content, server, tmp_path):
    server.supports_ranges = True
    get_sidecar_path(tmp_path / "1.mat", "partial").write_bytes(partial_content)
    assert fetch_from_server(server, tmp_path).read_bytes() == CONTENT


def list_file_numbers(experiment, tmp_path):
    return {row.columns["number"] for row in list_labelled_entries(compose([experiment]).data, tmp_path)}


@pytest.mark.parametrize(
    ("preset", "expected"),
    [
        ("experiment=cwru_drive_end_4", {97, 105, 118, 130}),
        ("experiment=cwru_fan_end_4", {97, 278, 282, 294}),
        ("experiment=cwru_drive_end_10", {97, 105, 118, 130, 169, 185, 197, 209, 222, 234}),
        ("experiment=cwru_fan_end_10", {97, 278, 282, 294, 274, 286, 313, 270, 290, 315}),
        ("data=cwru_seven_mil_fan_end_10", {105, 118, 130, 144, 156, 278, 282, 294, 298, 302}),
    ],
)
def test_presets_select_files_used_in_papers(preset, expected, tmp_path):
    assert len(read_catalogue()) == 161
    assert list_file_numbers(preset, tmp_path) == expected


@pytest.mark.parametrize("draw", range(10))
def test_unseen_split_shares_no_bearing_or_healthy_sensor(draw, tmp_path):
    rows = [row.columns for row in list_cwru_entries(root=None, downloads=tmp_path, draw=draw)]
    train, test = ([row for row in rows if row.get("unseen_part") == split] for split in ("train", "test"))
    assert len({row["number"] for row in train + test}) == 72
    assert len({row["bearing_id"] for row in test}) == 6
    assert not {row["bearing_id"] for row in train} & {row["bearing_id"] for row in test}
    sensors = [{row["sensor"] for row in split if row["sensor_fault"] == "normal"} for split in (train, test)]
    assert sorted(map(list, sensors)) == [["drive_end"], ["fan_end"]]


def test_entry_rejects_missing_or_modified_file(tmp_path):
    row = list_cwru_entries(root=tmp_path, downloads=tmp_path)[0]
    with pytest.raises(InputError, match=r"97\.mat is missing"):
        row.read()
    (tmp_path / "97.mat").write_bytes(CONTENT)
    with pytest.raises(InputError, match="checksum"):
        row.fingerprint()


def test_only_selected_files_are_downloaded(server, real_recordings, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "READ_TIMEOUT_SECONDS", 30)
    server.content = lambda path: (real_recordings / "cwru" / path[1:]).read_bytes()
    rates = [row.read().sample_rate for row in list_labelled_entries(compose(["data=cwru"]).data, tmp_path)]
    assert server.requested_paths == ["/97.mat", "/105.mat", "/118.mat", "/130.mat"]
    assert rates == [48_000, 12_000, 12_000, 12_000]


def test_entries_select_correct_variable_in_real_files(real_recordings, tmp_path):
    root = real_recordings / "cwru"
    rows = [
        row
        for row in list_cwru_entries(root=root, downloads=tmp_path)
        if (root / f"{row.columns['number']}.mat").exists()
    ]
    channels = {row.name: row.read().channel for row in rows}
    assert channels["174.mat drive_end"] == "X173_DE_time"
    assert channels["3001.mat drive_end"] == "X056_DE_time"
    assert channels["278.mat fan_end"] == "X278_FE_time"
    assert not {"189.mat fan_end", "3001.mat fan_end"} & channels.keys()
