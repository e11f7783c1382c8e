"""Models as ONNX files, and diagnosis without torch."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import soundfile
from packaging.requirements import Requirement

import bearing
from bearing import diagnose, evaluate, export
from bearing.serialization.loading import PRETRAINED_CHECKPOINT

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1"
SIGNALS, LABELS, SPEEDS = bearing.simulate(1, seconds=4, seed=8)
TRAINING_ONLY = {
    "captum",
    "lightning",
    "onnx",
    "onnxscript",
    "optuna",
    "scikit-learn",
    "threadpoolctl",
    "torch",
    "torchmetrics",
    "torchvision",
    "wandb",
}


def assert_same_diagnoses(actual_model, expected_model):
    assert (actual_model.classes, actual_model.caveats) == (expected_model.classes, expected_model.caveats)
    for signal, rpm in zip(SIGNALS, SPEEDS, strict=True):
        actual, expected = (
            model.diagnose(signal, sample_rate=12_000, rpm=rpm, bearing=6205)
            for model in (actual_model, expected_model)
        )
        assert (actual.label, actual.reason) == (expected.label, expected.reason)
        assert actual.window_scores == pytest.approx(expected.window_scores, abs=2e-3)


@pytest.mark.parametrize(
    "name", ["squeezenet", "alexnet_pooled", "compact_waveform", "twodpca", "pca", "order_regression"]
)
def test_exported_model_matches_its_checkpoint(name):
    assert export.main([f"checkpoint={FORMAT_1 / name}.ckpt", "output=model.onnx"]) == 0
    assert_same_diagnoses(bearing.load("model.onnx"), bearing.load(FORMAT_1 / f"{name}.ckpt"))
    assert str(Path(bearing.__file__).parent).encode() not in Path("model.onnx").read_bytes()


def test_pretrained_onnx_file_matches_the_pretrained_checkpoint():
    exported, checkpoint = bearing.load(), bearing.load(PRETRAINED_CHECKPOINT)
    assert_same_diagnoses(exported, checkpoint)
    assert (exported.metadata.image, exported.objective) == (checkpoint.metadata.image, checkpoint.objective)


@pytest.fixture(scope="module")
def exported_run(user_run, tmp_path_factory):
    directory = shutil.copytree(user_run, tmp_path_factory.mktemp("exported") / "run")
    assert export.main([f"checkpoint={directory}"]) == 0
    return directory


def test_run_is_exported_beside_its_checkpoint(exported_run):
    exported, checkpoint = (bearing.load(exported_run / name) for name in ("best.onnx", "best.ckpt"))
    assert_same_diagnoses(exported, checkpoint)
    embeddings = [model.embed(SIGNALS[0], sample_rate=12_000) for model in (exported, checkpoint)]
    assert np.allclose(*embeddings, atol=1e-3)


def test_foreign_files_are_neither_replaced_nor_loaded(exported_run, run_refused):
    Path("foreign.onnx").write_bytes(b"someone's model")
    assert "not replaced" in run_refused(export, f"checkpoint={exported_run}", "output=foreign.onnx")
    assert Path("foreign.onnx").read_bytes() == b"someone's model"
    assert "not an ONNX model" in run_refused(diagnose, "a.wav", "checkpoint=foreign.onnx")
    assert "must end in .onnx" in run_refused(export, f"checkpoint={exported_run}", "output=pump.wav")
    assert ".ckpt" in run_refused(evaluate, f"checkpoint={exported_run / 'best.onnx'}")


def test_small_install_omits_only_training_dependencies(repository):
    all_dependencies = tomllib.loads((repository / "pyproject.toml").read_text())["project"]["dependencies"]
    small_dependencies = [
        line for line in (repository / "requirements-small.txt").read_text().splitlines() if line[:1].isalpha()
    ]
    assert small_dependencies == [line for line in all_dependencies if Requirement(line).name not in TRAINING_ONLY]


def test_inference_commands_run_without_training_dependencies(exported_run):
    soundfile.write("pump.wav", SIGNALS[LABELS.index("outer")], 12_000, subtype="FLOAT")
    blocked_modules = [name.replace("scikit-learn", "sklearn") for name in TRAINING_ONLY]
    program = f"""
import sys
sys.modules.update(dict.fromkeys({blocked_modules}))
from bearing.__main__ import main
assert main(["diagnose", "pump.wav", "rpm=1797", "bearing=6205", "report=page.html", "format=json"]) == 0
assert main(["diagnose", "pump.wav", "checkpoint=" + sys.argv[1]]) == 0
assert main(["inspect", "pump.wav"]) == 0
assert main(["monitor", "demo=true", "report=monitor.html"]) == 0
assert main(["train"]) == 2
"""
    process = subprocess.run(
        [sys.executable, "-c", program, exported_run / "best.onnx"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert json.JSONDecoder().raw_decode(process.stdout)[0][0]["label"] == "outer"
