"""The page of `monitor`, in a real browser. All signals are simulated."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
import soundfile

import bearing

BPFO_HZ = 3.5848 * 1480 / 60
FAN = {"rpm": 1450, "bearing": 6205, "unit": "g", "iso_group": 2, "baseline": 5}


@pytest.fixture
def write_history(simulate_fan):
    def write_recordings(directory, impacts_g, seconds=1.5):
        Path(directory).mkdir(parents=True)
        for index, impact_g in enumerate(impacts_g):
            day = datetime.now() - timedelta(days=len(impacts_g) - index)
            samples = simulate_fan({1: 1}, seconds=seconds, impact_g=impact_g, seed=[*directory.encode(), index])
            soundfile.write(f"{directory}/{day:%Y-%m-%d}.wav", samples, 12_000, subtype="FLOAT")

    return write_recordings


def test_alarm_is_trended_and_every_machine_is_plotted(write_history, open_report):
    write_history("plant/worn", [0] * 7 + [0.3, 0.4, 0.5, 0.6, 0.7, 0.8])
    for index in range(9):
        write_history(f"plant/<i>fan {'abcdefghi'[index]}", [0] * 7)
    worn, *_, last = bearing.follow("plant", report="page.html", **FAN)
    report = open_report("page.html")
    section = report.page.locator("#details > section")
    assert section.locator("h3").first.inner_text() == f"Trend of {worn.trend.name}, channel 0"
    latest_ms = report.evaluate_on_plot(
        "Trend", "plot.renderers.find(({glyph}) => glyph.type == 'Line').data_source.data.x.at(-1)"
    )
    assert f"({worn.state}): channel 0 {worn.trend.values_db[-1]:.3g}," in report.read_at("Trend", latest_ms)
    assert report.get_cursors("Envelope spectrum")["solid"][:2] == pytest.approx([BPFO_HZ, 2 * BPFO_HZ], rel=0.003)
    order = report.read_at("Envelope spectrum", BPFO_HZ).split(", ")[1].partition("×")[0]
    assert float(order) == pytest.approx(3.5848, abs=0.02)

    report.page.get_by_label("Previous machine").click()
    report.wait_until_drawn()
    assert section.locator("h2").first.inner_text() == last.machine
    assert {"Spectrogram, channel 0", "Velocity spectrum"} < set(section.locator("h3").all_inner_texts())
    assert report.get_cursors("Envelope spectrum") == {}


def test_page_of_1000_files_is_under_5_mb(write_history):
    for index in range(10):
        write_history(f"plant/fan {'abcdefghij'[index]}", np.r_[np.zeros(90), np.linspace(0, 1, 10)], seconds=0.3)
    assert len(bearing.follow("plant", unit="g", report="page.html")) == 10
    assert Path("page.html").stat().st_size < 5e6


def test_page_is_written_for_snapshots_shorter_than_a_revolution(write_history):
    write_history("fan", [0] * 7, seconds=0.025)
    bearing.follow("fan", report="page.html", **FAN | {"rpm": 300})
    assert Path("page.html").exists()
