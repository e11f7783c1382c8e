"""A setting that is accepted takes effect."""

from pathlib import Path

import pytest

from bearing import InputError, crossvalidate
from bearing.config.compose import compose


@pytest.mark.parametrize(
    "arguments",
    [
        "model=twodpca augment.speed=0.1",
        "model=twodpca loader.epoch_size=10",
        "model=pca trainer.precision=bf16-mixed",
        "model=compact model.weights=imagenet",
        "model=alexnet model.random_dense=true",
        "model=alexnet model.image_size=32",
        "model.enlarge=2 model.image_size=64",
        "window.length=512 window.seconds=1",
        "window.resample=false window.sample_rate=8000",
        "split=random window.test_hop=8",
        "split.shots=1 augment.offsets=true",
        "augment.noise_db=[0,1]",
        "test.enabled=false test.noise_db=0",
        "wandb.mode=disabled wandb.upload_checkpoint=true",
        "image.lag_method=search",
        "image.threshold=0.5 image.black_share=0.3",
        "image.fit_on=normal",
        "image.absolute=true",
        "image.power=2 image.planes=mean",
        "image.colour_map=jet",
    ],
)
def test_setting_that_would_be_ignored_is_refused_by_name(arguments):
    with pytest.raises(InputError, match=arguments.split()[-1].partition("=")[0]):
        compose(arguments.split())


def test_unused_setting_is_refused_in_experiment_files_and_studies(run_refused):
    Path("mine.yaml").write_text("extends: spectrum_twodpca\naugment: {speed: 0.1}")
    with pytest.raises(InputError, match=r"augment\.speed would have no effect"):
        compose(["experiment=mine.yaml"])
    assert "upload no files" in run_refused(crossvalidate, "seeds=2", "wandb.upload_checkpoint=true")


def test_override_clears_alternative_setting_of_preset():
    assert compose(["model=pca", "model.components=3"]).model.variance is None
    assert compose(["experiment=paper_colour_recurrence", "model.enlarge=2"]).model.image_size is None
    assert compose(["window.seconds=1"]).window.length is None
