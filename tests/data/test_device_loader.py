"""The torch path gives the pixels of the Numba path, on the CPU and on a GPU."""

from types import SimpleNamespace

import pytest
import torch

import bearing
from bearing import train
from bearing.data import device_loader

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NO_GPU)]
SMALL = ["data.recordings=1", "data.seconds=1", "loader.epoch_size=96"]


def load_epoch(settings, split_name, device=None):
    data, _ = bearing.build(*SMALL, "model=compact", *settings, f"loader.on_device={device is not None}")
    if device:
        strategy = SimpleNamespace(root_device=torch.device(device))
        data.trainer = SimpleNamespace(strategy=strategy, global_rank=0, world_size=1, overfit_batches=0)
    loader = getattr(data, f"{split_name}_dataloader")()
    assert isinstance(loader, device_loader.DeviceLoader) == bool(device)
    batches = [(batch.images, batch.labels, batch.indices, batch.rpm) for batch in loader]
    return [torch.cat(column).cpu() for column in zip(*batches, strict=True)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("settings", "max_mismatch"),
    [
        ("", 0),
        ("image.planes=channels image.black_share=0.6 augment.rotate=true", 0),
        ("image.planes=mean image.threshold=0.3 image.absolute=true", 0),
        ("image=recurrence image.size=40 image.lag=3", 0),
        # These round in another order, which moves a pixel that lies on its threshold.
        ("image.threshold=fitted", 1e-4),
        ("image.power=-1", 1e-3),
        ("augment.speed=0.1 augment.noise_share=0.5 test.noise_db=0", 1e-3),
        ("image=spectrum", 1e-4),
        ("image=spectrum image.filled=false image.thick=true image.segment=null image.decibels=null", 1e-4),
        ("image=spectrum image.filled=false image.shape=[50,300]", 1e-4),
        ("image=amplitudes", 0),
    ],
)
def test_device_batches_match_the_numba_path(settings, max_mismatch, device):
    for split_name in ("train", "test"):
        (expected, *expected_columns), (actual, *columns) = (
            load_epoch(settings.split(), split_name, where) for where in (None, device)
        )
        torch.testing.assert_close(columns, expected_columns, equal_nan=True)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert ((actual.float() - expected.float()).abs() > 1e-4).float().mean() <= max_mismatch


def test_device_path_trains_to_the_same_result(run_training):
    arguments = [*SMALL, "model=compact", "trainer.max_epochs=2", "trainer.accelerator=cpu"]
    (_, expected), (_, actual) = (run_training(*arguments, f"loader.on_device={value}") for value in ("false", "true"))
    assert (actual["history"], actual["test"]) == (expected["history"], expected["test"])


def test_data_that_does_not_fit_uses_the_cpu_loader(monkeypatch):
    monkeypatch.setattr(device_loader, "CPU_MEMORY_BYTES", 1000)
    data, _ = bearing.build(*SMALL, "loader.on_device=true")
    assert isinstance(data.train_dataloader(), torch.utils.data.DataLoader)


def test_transform_without_a_torch_version_is_refused(run_refused):
    assert "loader.on_device=true needs" in run_refused(train, *SMALL, "experiment=robust", "loader.on_device=true")


@NO_GPU
def test_cuda_graph_replays_the_eager_steps(run_training):
    arguments = [*SMALL, "trainer.max_epochs=3", "trainer.deterministic=true", "model.dropout=0"]
    # Any further Trainer argument turns the graph off.
    (_, replayed), (_, eager) = run_training(*arguments), run_training(*arguments, "trainer.log_every_n_steps=50")
    assert [pytest.approx(metrics, rel=1e-3) for metrics in eager["history"]] == replayed["history"]
