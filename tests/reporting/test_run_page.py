import pytest

import bearing
from bearing.reporting import run_page

SMALL_RUN = ["data.recordings=1", "data.seconds=1", "model=compact", "trainer.max_epochs=1", "loader.epoch_size=32"]
SECTIONS = ("<h2>Calibration", "<h2>Embeddings", "<h2>Misclassified examples")


@pytest.mark.parametrize(
    "settings",
    [
        ["image=colour_recurrence", "image.lags=[1,2]", "image.rows=1"],
        ["image=profile", "data.faults=[ball,inner,outer]"],
        ["image=spectrum", "model=twodpca", "loader.epoch_size=null", "augment.offsets=false"],
    ],
    ids=["planes", "multilabel", "twodpca"],
)
def test_report_shows_calibration_embeddings_and_errors(run_training, settings):
    directory, metrics = run_training(*SMALL_RUN, *settings, "test.noise_db=-30")
    page, test = (directory / "report.html").read_text(encoding="utf-8"), metrics["test"]
    assert test["errors"] > 0
    assert all(section in page for section in SECTIONS)
    assert f"calibration error is {test['calibration_error']:.1%}" in page
    assert ("by lag" in page) == ("image=colour_recurrence" in settings)


def test_report_survives_model_without_input_gradient(run_training, tmp_path, monkeypatch):
    (tmp_path / "detached_network.py").write_text(
        "from torch import nn\n"
        "class Network(nn.Linear):\n"
        "    def __init__(self, shape, outputs): super().__init__(shape[2], outputs)\n"
        "    def forward(self, images): return super().forward(images.detach().flatten(1))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    directory, _ = run_training(*SMALL_RUN, "image=waveform", "model=detached_network.Network")
    assert SECTIONS[2] in (directory / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("planes", "expected"),
    [("channels", ["1", "2", "3", "4", "6", "7"]), ("groups", ["1, 2", "3, 4", "6, 7"]), ("mean", None)],
)
def test_planes_are_labelled_with_their_lags(planes, expected, monkeypatch):
    signals, labels, _ = bearing.simulate(1, seconds=1)
    transform = bearing.image_maker("colour_recurrence", lags=[1, 2, 4], planes=planes)
    data = bearing.BearingDataModule.from_arrays(signals, labels, sample_rate=12_000, image=transform)
    monkeypatch.setattr(run_page, "plot_planes", lambda examples, levels, lag_labels: lag_labels)
    figures = run_page.render_run_figures({"classes": data.classes}, data.dataset("train"))
    assert figures.get("planes") == expected
