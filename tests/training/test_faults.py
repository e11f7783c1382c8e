"""Kills, full disks and damage: none may give a wrong result, lose finished work or hang."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile
import torch

import bearing
from bearing import evaluate, train
from bearing.config.compose import compose
from bearing.data.cache import ArrayCache
from bearing.training.factory import read_recordings


def start_process(*arguments, program=("-m", "bearing.train")):
    return subprocess.Popen(
        [sys.executable, *program, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def wait_until(condition, process):
    deadline = time.monotonic() + 180
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def read_metrics(directory):
    return json.loads(Path(directory, "metrics.json").read_text())


# Dies halfway through the second write of last.ckpt.
KILLED_WHILE_SAVING = """
import os, signal, sys
from pathlib import Path
from bearing import train
def fsync(descriptor):
    partial = next(Path("killed").glob(".last.ckpt*"), None)
    if partial and Path("killed/last.ckpt").exists():
        os.truncate(partial, 1000)
        os.kill(os.getpid(), signal.SIGKILL)
os.fsync = fsync
train.main(sys.argv[1:])
"""


def test_run_killed_during_a_checkpoint_write_resumes_to_the_same_result(fast_settings, run_training, monkeypatch):
    arguments = [*fast_settings, "trainer.max_epochs=4"]
    _, unbroken = run_training(*arguments)
    process = start_process(*arguments, "output_dir=killed", "wandb.mode=offline", program=("-c", KILLED_WHILE_SAVING))
    assert process.wait(180) == -signal.SIGKILL, process.stdout.read()
    assert train.main(["resume=killed"]) == 0
    assert read_metrics("killed") == unbroken
    wandb_runs = list(Path("killed/wandb").glob("offline-run-*"))
    # They are named offline-run-TIME-ID, with a counter after that if two start in one second.
    assert {path.name.split("-")[3] for path in wandb_runs} == {Path("killed/wandb_id.txt").read_text()}


def test_interrupt_prints_the_resume_command(fast_settings):
    process = start_process(*fast_settings, "trainer.max_epochs=10000", "output_dir=run")
    wait_until(Path("run/last.ckpt").exists, process)
    process.send_signal(signal.SIGINT)
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 130
    assert f"resume={Path('run').resolve()}" in output
    assert "Traceback" not in output
    assert bearing.load("run/best.ckpt").classes == ["ball", "inner", "normal", "outer"]


def test_four_runs_can_start_at_once_on_a_cold_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    processes = [
        start_process("cache_dir=cold", "image=spectrum", "model=twodpca", "data.recordings=1") for _ in range(4)
    ]
    for process in processes:
        assert process.wait(300) == 0, process.stdout.read()
    runs = [read_metrics(directory) for directory in (tmp_path / "checkpoints").iterdir()]
    assert runs == runs[:1] * 4


def test_kill_during_a_cache_build_leaves_no_entry(tmp_path):
    program = """
import os, pathlib, numpy as np
from bearing.data.cache import ArrayCache
def build_chunks():
    yield np.zeros(100_000)
    os.kill(os.getpid(), 9)
ArrayCache(pathlib.Path("cache")).get_array("key", build_chunks)
"""
    assert start_process(program=("-c", program)).wait(60) == -signal.SIGKILL
    assert ArrayCache(tmp_path / "cache").get_array("key", lambda: [np.arange(3)]).array.tolist() == [0, 1, 2]
    assert not list(tmp_path.rglob("*.partial"))


def test_kill_during_a_download_leaves_no_file(tmp_path):
    program = """
import os, pathlib, threading, http.server
from bearing.datasets.download import fetch_file
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(bytes(20_000_000))
        os.kill(os.getpid(), 9)
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
fetch_file(f"http://127.0.0.1:{server.server_port}/1.mat", pathlib.Path("1.mat").absolute(), sha256="0" * 64, advice="")
"""
    assert start_process(program=("-c", program)).wait(60) == -signal.SIGKILL
    assert not (tmp_path / "1.mat").exists()


def test_truncated_cache_entries_are_rebuilt(run_training, tmp_path):
    arguments = ["cache_dir=cache", "image=spectrum", "model=twodpca", "data.recordings=1"]
    _, before = run_training(*arguments)
    for index, path in enumerate(sorted((tmp_path / "cache/arrays").iterdir())):
        os.truncate(path, path.stat().st_size // 2 * (index % 3 > 0))
    assert run_training(*arguments)[1] == before


def test_recording_that_changed_under_its_name_is_read_again(write_classes):
    path = next(write_classes("files", recordings=1).glob("ball/*"))
    config = compose(["data=files", "data.root=files"])
    before = np.array(read_recordings(config).signals[0].original.array)
    status = path.stat()
    soundfile.write(path, before[::-1], 12_000, subtype="FLOAT")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert np.allclose(read_recordings(config).signals[0].original.array, before[::-1], atol=1e-5)


def test_full_disk_is_reported_and_the_run_resumes(fast_settings, run_refused, monkeypatch):
    def fail_with_full_disk(_):
        if Path("run/last.ckpt").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_with_full_disk)
        assert ".ckpt: No space left on device" in run_refused(train, *fast_settings, "output_dir=run")
    assert "cannot be given" in run_refused(train, "resume=run", "model.dropout=0.1")
    assert train.main(["resume=run/last.ckpt"]) == 0
    assert len(read_metrics("run")["history"]) == 2


def test_loss_that_turns_to_nan_keeps_the_best_epoch_or_is_an_error(
    fast_settings, run_training, run_refused, monkeypatch
):
    assert "NaN" in run_refused(train, *fast_settings, "model.learning_rate=1e30", "trainer.gradient_clip_val=null")
    step = bearing.NetworkModule.training_step
    monkeypatch.setattr(
        bearing.NetworkModule,
        "training_step",
        lambda self, *batch: step(self, *batch) * (np.nan if self.current_epoch else 1),
    )
    directory, metrics = run_training(*fast_settings, "trainer.max_epochs=3")
    assert metrics["validation"]["epoch"] == 1
    assert "NaN in epoch 2" in metrics["notes"][-1]
    assert all(tensor.isfinite().all() for tensor in torch.load(directory / "last.ckpt")["state_dict"].values())


def test_loader_workers_make_the_same_augmented_batches(fast_settings, run_training):
    arguments = [*fast_settings, "augment.speed=0.02", "augment.noise_share=0.5", "test.enabled=false"]
    assert run_training(*arguments, "loader.workers=2")[1] == run_training(*arguments)[1]


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_checkpoints_that_cannot_be_trusted_are_refused(user_run, run_refused):
    whole = (user_run / "best.ckpt").read_bytes()
    Path("cut.ckpt").write_bytes(whole[: len(whole) // 2])
    Path("text.ckpt").write_text("hello")
    content = torch.load(user_run / "best.ckpt", weights_only=True)
    torch.save(content["state_dict"], "foreign.ckpt")
    torch.save(content | {"extra": Payload()}, "pickled.ckpt")
    torch.save(content | {"state_dict": {}}, "empty.ckpt")
    content["bearing"]["format_version"] += 1
    torch.save(content, "newer.ckpt")
    expected = {
        "cut": "damaged",
        "text": "damaged",
        "foreign": "not written by bearing",
        "pickled": "Python objects",
    }
    for name, message in (expected | {"newer": "Upgrade", "empty": "do not fit", "absent": "not a file"}).items():
        assert message in run_refused(evaluate, f"checkpoint={name}.ckpt")
    assert not Path("ran").exists()
