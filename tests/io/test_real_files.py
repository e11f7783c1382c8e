"""Real files, which cannot be distributed with the package. Environment variables name their directories."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest

from bearing.io import read_recording
from bearing.utils.errors import InputError


def get_data_directory(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a directory of real recordings")
    return Path(os.environ[variable])


def list_expected_values():
    if not os.environ.get("BEARING_SAMPLES"):
        return [pytest.param({}, id="samples")]
    with Path(os.environ["BEARING_SAMPLES"], "expected.csv").open(encoding="utf-8") as file:
        return [pytest.param(row, id=row["file"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize("expected", list_expected_values())
def test_sample_file_gives_expected_values(expected):
    path = get_data_directory("BEARING_SAMPLES") / expected["file"]
    if "RMS" in expected["channel"]:
        with pytest.raises(InputError, match="trend"):
            read_recording(path, channel=expected["channel"], sample_rate=1000)
        return
    rate = float(expected["sample_rate_hz"] or 20_000)
    given_rate = None if expected["sample_rate_hz"] else rate
    recording = read_recording(path, channel=expected["channel"], sample_rate=given_rate)

    assert len(recording.samples) == int(expected["samples"])
    assert recording.sample_rate == pytest.approx(rate, rel=1e-5)
    assert np.sqrt(np.mean(recording.samples**2)) == pytest.approx(float(expected["rms"]), rel=1e-4)
    if expected["first_value"]:
        assert recording.samples[0] == pytest.approx(float(expected["first_value"]))
    else:
        assert any("Interpolated 1 missing sample" in note for note in recording.notes)


def test_mfpt_files_need_no_options():
    recordings = map(read_recording, (get_data_directory("BEARING_RECORDINGS") / "mfpt").rglob("*.mat"))
    channels_and_rates = {(recording.channel, recording.sample_rate) for recording in recordings}
    assert channels_and_rates
    assert channels_and_rates <= {("bearing.gs", 48_828), ("bearing.gs", 97_656)}


def test_channel_de_matches_every_cwru_file():
    paths = (get_data_directory("BEARING_RECORDINGS") / "cwru").glob("*.mat")
    channels = [read_recording(path, channel="DE", sample_rate=12_000).channel for path in paths]
    assert channels
    assert all(channel.endswith("_DE_time") for channel in channels)
