import csv
import io
import json
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import bearing
from bearing import diagnose
from bearing.transforms.windowing import iterate_windows

RATE = 12_000


@pytest.fixture(scope="module")
def model(user_run):
    return bearing.load(user_run / "best.ckpt")


@pytest.fixture(scope="module")
def samples(new_recordings):
    return {path.parent.name: soundfile.read(path)[0] for path in new_recordings.glob("*/*.wav")}


def test_command_keeps_argument_order(user_run, new_recordings, capsys):
    arguments = [
        f"{new_recordings}/outer/*.wav",
        str(new_recordings / "ball"),
        str(next(new_recordings.glob("normal/*"))),
    ]
    capsys.readouterr()
    assert diagnose.main([*arguments, f"checkpoint={user_run / 'best.ckpt'}", "format=json"]) == 0
    printed = capsys.readouterr()
    entries = json.loads(printed.out)
    assert [entry["label"] for entry in entries] == ["outer", "ball", "normal"]
    assert sum(entries[0]["scores"].values()) == pytest.approx(1)
    assert "Other bearings are untested" in printed.err


def test_command_continues_after_bad_file_and_escapes_names(user_run, new_recordings, capsys):
    name = "=cmd|<img src=x> [red]$_{.wav"
    shutil.copy(next(new_recordings.glob("inner/*")), name)
    Path("bad.wav").write_bytes(b"RIFF")
    capsys.readouterr()
    options = [f"checkpoint={user_run / 'best.ckpt'}", "format=csv", "report=page.html"]
    assert diagnose.main(["bad.wav", name, "missing.wav", name, *options]) == 2
    rows = list(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert [(row["label"], bool(row["error"])) for row in rows] == [("", True), ("inner", False)] * 2
    assert rows[1]["file"] == f"'{name}"
    page = Path("page.html").read_text()
    assert "<img src=x>" not in page
    assert "&lt;img src=x&gt;" in page


def test_report_path_cannot_be_a_recording(user_run, run_refused):
    assert ".html" in run_refused(diagnose, "a.wav", f"checkpoint={user_run / 'best.ckpt'}", "report=a.wav")


def test_verdict_is_invariant_to_rate_gain_and_offset(model, samples):
    for label, signal in samples.items():
        original = model.diagnose(signal, sample_rate=RATE)
        converted = model.diagnose(
            9.81 * resample_poly(signal, 32, 15, window=("kaiser", 12)) + 100, sample_rate=25_600
        )
        assert (original.label, converted.label) == (label, label)
        assert original.window_labels == [label] * 9
        assert converted.scores == pytest.approx(original.scores, abs=0.05)


@pytest.mark.parametrize("kind", ["noise", "tone", "hum", "dead", "flicker"])
def test_novel_signal_is_uncertain(kind, model):
    time, generator = np.arange(2 * RATE) / RATE, np.random.default_rng(0)
    signal = {
        "noise": generator.standard_normal(len(time)),
        "tone": np.sin(2 * np.pi * 3000 * time),
        "hum": np.sin(2 * np.pi * 50 * time),
        "dead": np.full(len(time), 0.3),
        "flicker": generator.integers(0, 2, len(time)).astype(float),
    }[kind]
    assert model.diagnose(signal, sample_rate=RATE).label == "uncertain"


def test_disagreeing_windows_are_uncertain(model, samples):
    diagnosis = model.diagnose(np.concatenate([samples["inner"], samples["outer"]]), sample_rate=RATE)
    assert diagnosis.label == "uncertain"
    assert diagnosis.reason.startswith("the windows disagree")
    assert diagnosis.agreement == pytest.approx(0.5, abs=0.1)


def test_persistent_fault_counts_but_single_window_does_not(model, samples):
    diagnosis = model.diagnose(np.concatenate([*[samples["normal"]] * 68, *[samples["outer"]] * 12]), sample_rate=RATE)
    assert diagnosis.label == "uncertain"
    assert re.search(r"from 10[12]\.\d s to 120.0 s they show 'outer'", diagnosis.reason)
    glitch = np.concatenate([*[samples["normal"]] * 20, samples["outer"][:2048], *[samples["normal"]] * 20])
    assert "outer" in (diagnosis := model.diagnose(glitch, sample_rate=RATE)).window_labels
    assert diagnosis.label == "normal"


@pytest.mark.parametrize(
    ("count", "rate", "message"),
    [(1000, RATE, "too short"), (18_000, 5000, "too slowly"), (18_000, None, "sample_rate")],
)
def test_unsuitable_recording_raises_with_cause(count, rate, message, model, samples):
    with pytest.raises(bearing.InputError, match=message):
        model.diagnose(samples["inner"][:count], sample_rate=rate)


@pytest.mark.parametrize("seed", range(10))
def test_iterate_windows_covers_every_sample_for_any_blocks(seed):
    generator = np.random.default_rng(seed)
    length, total = generator.integers(5, 60), generator.integers(60, 500)
    blocks = np.split(np.arange(total), np.sort(generator.integers(0, total, 9)))
    starts, windows = map(np.concatenate, zip(*iterate_windows(blocks, length), strict=True))
    assert np.array_equal(windows, starts[:, None] + np.arange(length))
    assert np.array_equal(np.unique(windows), np.arange(total))
    assert len(windows) == -(-total // length)


def test_diagnose_streams_long_file(model, samples):
    with soundfile.SoundFile("long.wav", "w", RATE, 1, "FLOAT") as file:
        for _ in range(1500):
            file.write(samples["outer"])
    tracemalloc.start()
    diagnosis = model.diagnose("long.wav", evidence=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (diagnosis.label, len(diagnosis.window_times)) == ("outer", -(-1500 * 18_000 // 2048))
    assert peak < Path("long.wav").stat().st_size
