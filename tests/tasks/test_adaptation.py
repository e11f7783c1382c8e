"""Unsupervised domain adaptation, and manifest rows with no label."""

import lightning
import numpy as np
import pytest
import soundfile
import torch
from scipy.spatial.distance import cdist

import bearing
from bearing import evaluate, train
from bearing.tasks.adaptation import KERNEL_SCALES, AdaptationModule, compute_mmd

QUICK = ["trainer.max_epochs=2", "loader.epoch_size=128", "loader.batch_size=32"]


@pytest.fixture
def manifest(tmp_path):
    """A labelled recording of each class, and an unlabelled one with a loud tone."""
    signals, labels, speeds = bearing.simulate(2, seconds=1)
    lines = ["file,label,rpm"]
    for index, (signal, label, rpm) in enumerate(zip(signals, labels, speeds, strict=True)):
        tone = index % 2 * 3 * np.sin(1.5 * np.arange(len(signal)))
        soundfile.write(tmp_path / f"{index}.wav", signal + tone, 12_000, subtype="FLOAT")
        lines.append(f"{index}.wav,{'' if index % 2 else label},{rpm}")
    (tmp_path / "table.csv").write_text("\n".join(lines))
    return tmp_path / "table.csv"


def test_compute_mmd_matches_its_definition():
    samples = np.random.default_rng(0).normal(size=(12, 4))
    distances = cdist(samples, samples, "sqeuclidean")
    kernel = sum(np.exp(-distances / (scale * distances.mean())) for scale in KERNEL_SCALES)
    expected = kernel[:5, :5].mean() + kernel[5:, 5:].mean() - 2 * kernel[:5, 5:].mean()
    assert compute_mmd(*torch.tensor(samples).split([5, 7])).item() == pytest.approx(expected, abs=1e-5)


def test_unlabelled_rows_are_in_no_split(manifest):
    data, _ = bearing.build(f"data.manifest={manifest}")
    names = {index.span.signal.name for windows in data.task.windows.values() for index in windows.indexes}
    assert names == {"0.wav", "2.wav", "4.wav", "6.wav"}
    assert len(data.task.target.indexes) == len(data.classes) == 4
    assert any("4 of 8 recordings have no label" in note for note in data.task.notes)


@pytest.mark.parametrize("method", ["adabn", "mmd", "dann"])
def test_checkpoint_holds_the_target_statistics(method, manifest, run_training):
    directory, _ = run_training(f"data.manifest={manifest}", "module=adaptation", f"module.method={method}", *QUICK)
    module = AdaptationModule.load_from_checkpoint(directory)
    assert module.method == method
    data, _ = bearing.build(f"data.manifest={manifest}")
    layer = module.classifier.network.features.steady
    source, target = next(iter(data.train_dataloader())).images, data.sample_target(64, seed=[0])
    distances = [
        (images[:, 4].flatten(1).float().mean(dim=0) / 255 - layer.mean[0]).norm() for images in (source, target)
    ]
    assert distances[1] < distances[0] / 2
    assert evaluate.main([f"checkpoint={directory}"]) == 0
    assert bearing.load(directory).diagnose(manifest.with_name("1.wav"), rpm=1775).scores.keys() == {*data.classes}


@pytest.mark.parametrize("method", ["mmd", "dann"])
def test_alignment_weight_changes_the_classifier(method, manifest):
    heads = []
    for weight in (0, 0, 1):
        torch.manual_seed(0)
        settings = ["module=adaptation", f"module.method={method}", f"module.weight={weight}"]
        data, module = bearing.build(f"data.manifest={manifest}", "split.validation=0", *settings)
        lightning.Trainer(max_steps=4, logger=False, enable_checkpointing=False).fit(module, data)
        heads.append(module.classifier.network.head.weight)
    assert torch.equal(heads[0], heads[1])
    assert not torch.equal(heads[0], heads[2])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("data.select.label=[inner,outer]", "needs a target"),
        ("module.method=coral", "module.method"),
        ("module.method=adabn module.weight=1", "no effect"),
        ("module.weight=-1", "at least 0"),
        ("module.method=adabn image=spectrum model=squeezenet model.weights=null", "batch normalization"),
    ],
)
def test_invalid_settings_are_refused(settings, message, manifest, run_refused):
    assert message in run_refused(train, f"data.manifest={manifest}", "module=adaptation", *settings.split())
