"""`evaluate` and `diagnose` take one way from samples to a verdict."""

import json
from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import resample_poly

from bearing import diagnose, evaluate
from bearing.datasets.simulated import list_demo_entries


def evaluate_and_diagnose(capsys, checkpoint, *arguments):
    assert evaluate.main([*checkpoint, "data=files", "data.manifest=table.csv", "output_dir=scored", *arguments]) == 0
    assert "as the diagnose command would give them" in capsys.readouterr().out
    diagnose.main(["manifest=table.csv", *checkpoint, "format=json"])
    labels = [entry["label"] for entry in json.loads(capsys.readouterr().out)]
    return json.loads(Path("scored/metrics.json").read_text()), labels


def test_each_test_recording_gets_the_verdict_of_diagnose(user_run, new_recordings, capsys):
    samples = {path.parent.name: soundfile.read(path)[0] for path in new_recordings.glob("*/*.wav")}
    other = {
        row.columns["label"]: row.read().samples
        for row in list_demo_entries(recordings=1, seconds=1, sample_rate=12_000, seed=11)
    }
    recordings = [
        ("inner", samples["inner"], 12_000),
        ("ball", resample_poly(samples["ball"], 32, 15), 25_600),
        ("normal", samples["outer"], 12_000),
        ("inner", np.concatenate([other["inner"], other["outer"]]), 12_000),
        ("normal", np.random.default_rng(77).standard_normal(20_000), 12_000),
    ]
    for index, (_, signal, rate) in enumerate(recordings):
        soundfile.write(f"{index}.wav", signal, rate, subtype="FLOAT")
    rows = [f"{index}.wav,{label}" for index, (label, *_) in enumerate(recordings)]
    Path("table.csv").write_text("\n".join(["file,label", *rows]))

    metrics, labels = evaluate_and_diagnose(capsys, [f"checkpoint={user_run}"])
    verdicts = metrics["verdicts"]
    assert [span["verdict"] for span in verdicts["spans"]] == labels == ["inner", "ball", "outer", *["uncertain"] * 2]
    assert [verdicts[outcome] for outcome in ("right", "wrong", "uncertain", "refused")] == [2, 1, 2, 0]


def test_what_diagnose_refuses_is_counted_as_refused(repository, capsys):
    rows = list_demo_entries(recordings=1, seconds=2, sample_rate=12_000, seed=3)
    for row in rows:
        label = row.columns["label"]
        soundfile.write(
            f"{label}.wav", row.read().samples[: 3000 if label == "inner" else None], 12_000, subtype="FLOAT"
        )
    lines = [f"{row.columns['label']}.wav,{row.columns['label']},{row.columns['rpm']},6205" for row in rows]
    Path("table.csv").write_text("\n".join(["file,label,rpm,bearing", *lines]))
    metrics, labels = evaluate_and_diagnose(capsys, [f"checkpoint={repository / 'checkpoints/unseen_bearings.ckpt'}"])
    assert [span["verdict"] for span in metrics["verdicts"]["spans"]] == labels
    assert (metrics["verdicts"]["refused"], labels[1]) == (1, None)
