"""The page of `diagnose`, in a real browser. All signals are simulated."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

import bearing
from bearing import diagnose
from bearing.reporting.diagnosis_page import write_diagnosis_report

SHAFT_HZ = 1480 / 60
BPFO_HZ, BPFI_HZ = 3.5848 * SHAFT_HZ, 5.4152 * SHAFT_HZ
MARKUP_NAME = "<img src=x onerror=alert(1)> $$x$$.wav"


@pytest.fixture
def report(simulate_fan, open_report):
    soundfile.write(MARKUP_NAME, simulate_fan({1: 1}), 12_000, subtype="FLOAT")
    soundfile.write("outer.wav", simulate_fan({1: 6}, impact_g=1), 12_000, subtype="FLOAT")
    soundfile.write("slow.wav", simulate_fan({1: 3}, rate=2560), 2560, subtype="FLOAT")
    files = [MARKUP_NAME, "outer.wav", "slow.wav", "missing.wav"]
    assert diagnose.main([*files, "rpm=1450", "bearing=6205", "unit=g", "report=page.html"]) == 2
    return open_report("page.html")


def test_most_urgent_recording_has_readouts_cursors_and_zoom(report):
    assert report.page.locator("section h2").inner_text() == "outer.wav, channel 0"
    assert report.page.locator("section .plot").count() == 4
    assert ", 3.58×: " in report.read_at("Envelope spectrum", BPFO_HZ + 1)
    velocity = report.read_at("Velocity spectrum", SHAFT_HZ)
    assert float(velocity.split(": ")[1].removesuffix(" mm/s")) == pytest.approx(6, rel=0.07)

    cursors = report.get_cursors("Envelope spectrum")
    assert cursors.keys() == {"solid"}
    assert cursors["solid"][:3] == pytest.approx(BPFO_HZ * np.arange(1, 4), rel=0.002)
    controls = report.locate_element("Envelope spectrum", "controls")
    for name, is_checked in (("BPFO (found)", False), ("BPFI", True), ("sidebands", True)):
        controls.get_by_label(name).set_checked(is_checked)
    cursors = report.get_cursors("Envelope spectrum")
    assert cursors.keys() == {"dashed", "dotted"}
    assert cursors["dotted"][:4] == pytest.approx(BPFI_HZ + SHAFT_HZ * np.array([-2, -1, 1, 2]), rel=0.002)

    span = "plot.x_range.end - plot.x_range.start"
    initial_span = report.evaluate_on_plot("Envelope spectrum", span)
    plot = report.locate_element("Envelope spectrum", "plot")
    plot.get_by_title("Zoom In").click()
    assert report.evaluate_on_plot("Envelope spectrum", span) < 0.9 * initial_span
    plot.get_by_title("Reset").click()
    assert report.evaluate_on_plot("Envelope spectrum", span) == pytest.approx(initial_span)


def test_every_recording_is_reachable_and_normal_has_no_fault_cursor(report):
    rows, section = report.page.locator(".list tr[tabindex]"), report.page.locator("section")
    rows.nth(0).click()
    report.wait_until_drawn()
    assert section.locator("h2").inner_text() == f"{MARKUP_NAME}, channel 0"
    assert report.get_cursors("Envelope spectrum") == {}
    rows.nth(2).click()
    report.wait_until_drawn()
    assert section.locator("h3").all_inner_texts() == ["Velocity spectrum", "Waveform (g)"]
    report.page.get_by_label("Next recording").click()
    report.wait_until_drawn()
    assert "no such file" in section.inner_text()


def test_page_of_1000_recordings_is_under_5_mb(simulate_fan):
    model = bearing.load()
    samples = simulate_fan({1: 3}, rate=25_600, seconds=9)
    diagnosis = model.diagnose(samples, sample_rate=25_600, rpm=1480, bearing=6205, unit="g", evidence=True)
    rng, evidence = np.random.default_rng(0), diagnosis.evidence

    def randomize_trace(trace):
        """Replace the values with noise that, unlike a repeated recording, does not compress."""
        return trace._replace(values=rng.random(len(trace.values)) ** 8)

    def create_diagnosis(index):
        envelope = evidence.envelope
        envelope = envelope._replace(
            spectrum=randomize_trace(envelope.spectrum), waveform=randomize_trace(envelope.waveform)
        )
        traces = {
            name: randomize_trace(getattr(evidence, name)) for name in ("minima", "maxima", "excerpt", "velocity")
        }
        file = f"plant/north hall/cooling water pump {index}/drive end/2026-03-01T12-00-00.wav"
        return replace(diagnosis, file=file, evidence=replace(evidence, envelope=envelope, **traces))

    write_diagnosis_report(Path("page.html"), list(map(create_diagnosis, range(1000))), model)
    assert Path("page.html").stat().st_size < 5e6
