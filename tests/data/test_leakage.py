"""Edited copies of a recording are detected, and independent recordings are not."""

import numpy as np
import pytest
import soundfile
from scipy import signal

from bearing import InputError
from bearing.config.schema import WindowConfig
from bearing.data.cache import ArrayCache
from bearing.data.leakage.duplicates import remove_duplicates
from bearing.data.leakage.landmarks import Landmarks
from bearing.data.leakage.training_fingerprints import TrainingFingerprints
from bearing.data.signals import load_signals
from bearing.data.splits import Span
from bearing.datasets.cwru import list_cwru_entries
from bearing.datasets.entries import RecordingEntry
from bearing.datasets.simulated import list_demo_entries
from bearing.io.stream import Recording

RATE = 12_000
TIME = np.arange(2 * RATE) / RATE


def create_filter_edit(order, frequency_hz, kind, apply=signal.sosfilt):
    return lambda samples: (apply(signal.butter(order, frequency_hz, kind, fs=RATE, output="sos"), samples), RATE)


EDITS = {
    "low-pass": create_filter_edit(8, 1500, "low"),
    "zero-phase low-pass": create_filter_edit(4, 1000, "low", signal.sosfiltfilt),
    "high-pass": create_filter_edit(4, 2500, "high"),
    "drift removed": create_filter_edit(2, 10, "high"),
    "band-pass": create_filter_edit(4, [500, 2000], "band"),
    "zero-phase band-pass": create_filter_edit(4, [2500, 3500], "band", signal.sosfiltfilt),
    "long delay": lambda samples: (signal.lfilter(signal.firwin(201, 0.5), 1, samples), RATE),
    "differences": lambda samples: (np.diff(samples), RATE),
    "decimated": lambda samples: (signal.decimate(samples, 3), 4000),
    "resampled": lambda samples: (signal.resample_poly(samples, 5, 6), 10_000),
    "upsampled": lambda samples: (signal.resample_poly(samples, 147, 40), 44_100),
    "interpolated": lambda samples: (np.interp(np.arange(0, 2, 1 / 16_000), TIME, samples), 16_000),
    "every second sample": lambda samples: (samples[::2], 6000),
}


def simulate_impacts(frequency_hz):
    return np.exp(-900 * (TIME % (1 / frequency_hz))) * np.sin(2 * np.pi * 3000 * (TIME % (1 / frequency_hz)))


PERIODIC = {
    "tone": np.sin(2 * np.pi * 50 * TIME),
    "harmonics": sum(np.sin(2 * np.pi * 29.5 * order * TIME + order**2) / order**0.5 for order in range(1, 150)),
    "fast impacts": simulate_impacts(107.5),
    "slow impacts": simulate_impacts(30),
}


@pytest.fixture(scope="module")
def machine():
    """Two simulated recordings of each class, from one machine."""
    entries = list_demo_entries(recordings=2, seconds=2, sample_rate=RATE, seed=0)
    return [(np.asarray(entry.read().samples, float), {"label": entry.columns["label"]}) for entry in entries]


def apply_edit(recording, edit, *, start=0.2713):
    """Apply the edit, trim the start, quantise to 16 bits and add an offset."""
    samples, rate = EDITS[edit](recording[0])
    samples = samples[round(start * rate) :]
    return np.round(30_000 * samples / np.abs(samples).max()) + 7, recording[1] | {"rate": rate}


def find_unseen_seconds(fingerprints, signal):
    return [
        edge / signal.sample_rate for span in fingerprints.find_unseen_spans(signal) for edge in (span.start, span.stop)
    ]


@pytest.mark.parametrize("edit", EDITS)
def test_remove_duplicates_removes_edited_copy(edit, machine, create_signals):
    signals = create_signals([*(apply_edit(recording, edit) for recording in machine), *machine])
    remaining, notes = remove_duplicates(signals)
    assert remaining == signals[len(machine) :]
    assert f"r0 holds the same content as r{len(machine)}, and was left out." in notes


@pytest.mark.parametrize("edit", [edit for edit in EDITS if edit != "every second sample"])
def test_unseen_spans_exclude_training_part_of_edited_copy(edit, machine, create_signals):
    original, copy, other = create_signals([machine[0], apply_edit(machine[0], edit), apply_edit(machine[1], edit)])
    fingerprints = TrainingFingerprints.from_dict(
        TrainingFingerprints.from_spans([Span(original, 0, 18_000)]).to_dict()
    )
    assert find_unseen_seconds(fingerprints, copy) == pytest.approx([1.5 - 0.2713, 2 - 0.2713], abs=0.01)
    assert find_unseen_seconds(fingerprints, other) == pytest.approx([0, 2 - 0.2713], abs=0.001)


@pytest.mark.parametrize("edit", EDITS)
def test_unseen_spans_exclude_original_of_training_copy(edit, machine, create_signals):
    original, copy = create_signals([machine[0], apply_edit(machine[0], edit)])
    unseen = find_unseen_seconds(TrainingFingerprints.from_spans([Span(copy, 0, copy.length - 100)]), original)
    assert unseen[:3] == pytest.approx([0, 0.2713, 2 - 100 / copy.sample_rate], abs=0.01)


def test_unseen_spans_exclude_copy_downsampled_to_model_rate(machine, create_signals):
    downsampled = (machine[0][0][1001::3], {"label": "a", "rate": 4000})
    original, copy = create_signals([machine[0], downsampled], resample=True)
    fingerprints = TrainingFingerprints.from_spans([Span(original, 0, 6000)])
    assert find_unseen_seconds(fingerprints, copy) == pytest.approx([1.5 - 1001 / RATE, 2 - 1001 / RATE], abs=0.001)


def test_merged_and_format_1_fingerprints_find_training_content(machine, create_signals):
    low_rate, full_rate, copy, exact = create_signals(
        [apply_edit(machine[1], "decimated"), machine[0], apply_edit(machine[0], "high-pass"), (3 * machine[0][0], {})]
    )
    fingerprints = TrainingFingerprints.from_spans(
        [Span(low_rate, 0, low_rate.length)]
    ) + TrainingFingerprints.from_spans([Span(full_rate, 0, 18_000)])
    assert find_unseen_seconds(fingerprints, copy)[0] == pytest.approx(1.5 - 0.2713, abs=0.01)
    for table in (fingerprints, TrainingFingerprints.from_dict({"landmarks": fingerprints.to_dict()["landmarks"]})):
        assert find_unseen_seconds(table, exact) == [1.5, 2]


def test_remove_duplicates_links_disjoint_bands_through_original(machine, create_signals):
    low, high = (apply_edit(machine[0], edit, start=0) for edit in ("zero-phase low-pass", "zero-phase band-pass"))
    assert len(remove_duplicates(create_signals([low, high, machine[0]]))[0]) == 1
    with pytest.raises(InputError, match="different labels"):
        remove_duplicates(create_signals([machine[0], (low[0], {"label": "other"})]))


@pytest.mark.parametrize(("seconds", "excerpt"), [(0.1, slice(100, None)), (40, slice(33 * RATE, 34 * RATE))])
def test_remove_duplicates_finds_short_and_partial_copies(seconds, excerpt, create_signals):
    noise = np.random.default_rng(0).standard_normal(round(seconds * RATE))
    copy = EDITS["high-pass"](noise)[0][excerpt]
    assert len(remove_duplicates(create_signals([(noise, {"label": "a"}), (copy, {"label": "a"})]))[0]) == 1


@pytest.mark.parametrize("noise", [0.1, 0.01, 0.003])
@pytest.mark.parametrize("kind", PERIODIC)
def test_remove_duplicates_keeps_periodic_recordings_with_independent_noise(kind, noise, create_signals):
    recordings = PERIODIC[kind] / PERIODIC[kind].std() + np.random.default_rng(0).normal(0, noise, (6, len(TIME)))
    assert remove_duplicates(create_signals([(samples, {"label": "a"}) for samples in recordings]))[1] == []


def test_remove_duplicates_keeps_two_sensors_of_one_source(machine, create_signals):
    paths = [machine[0][0], signal.lfilter([1, 0.5], [1, -0.3], machine[0][0])]
    generator = np.random.default_rng(0)
    sensors = [(path + generator.normal(0, 0.1 * path.std(), len(path)), {"label": "a"}) for path in paths]
    assert remove_duplicates(create_signals(sensors))[1] == []


def test_remove_duplicates_caches_result(machine, create_signals, tmp_path):
    signals, cache = create_signals([machine[0], apply_edit(machine[0], "low-pass")]), ArrayCache(tmp_path)
    assert remove_duplicates(signals, cache) == remove_duplicates(signals, cache) == remove_duplicates(signals)
    assert len(list(tmp_path.glob("arrays/*.json"))) == 1


def test_fingerprints_need_under_16_kb_per_recording(create_signals):
    recordings = np.random.default_rng(0).standard_normal((4, 10 * RATE))
    signals = create_signals([(samples, {}) for samples in recordings])
    state = TrainingFingerprints.from_spans(Span(signal, 0, signal.length) for signal in signals).to_dict()
    assert sum(array.nbytes for table in state.values() for array in table.values()) < 4 * 16_000


def test_remove_duplicates_keeps_all_real_recordings(real_recordings, tmp_path):
    root = real_recordings / "cwru"
    entries = [
        entry
        for entry in list_cwru_entries(root=root, downloads=tmp_path)
        if (root / f"{entry.columns['number']}.mat").exists()
    ][:80]
    for path in sorted(real_recordings.glob("machines/runs/ims/*"))[100:130]:
        channels, rate = soundfile.read(path)
        for index, samples in enumerate(channels.T):
            name, recording = f"{path.name} {index}", Recording(samples, rate)
            entries.append(
                RecordingEntry(name, {"label": "a"}, lambda recording=recording: recording, lambda name=name: name)
            )
    assert remove_duplicates(load_signals(entries, WindowConfig(resample=False), ArrayCache(tmp_path)))[1] == []


@pytest.mark.parametrize("seed", range(8))
def test_landmarks_match_after_trimming_and_scaling(seed):
    generator = np.random.default_rng(seed)
    samples = generator.standard_normal(30_000).astype(np.float32)
    landmarks, trim = Landmarks.from_samples(samples, 0, 20_000), int(generator.integers(15_000))
    assert landmarks.find_spans(9.81 * samples[trim:] + 2) == [(0, 20_000 - trim)]
    assert landmarks.find_spans(samples[20_000:]) == []


def test_landmarks_reject_same_tone_with_independent_noise():
    first, other = (
        np.sin(np.arange(20_000) * np.pi / 4 + 0.3) + np.random.default_rng(seed).normal(0, 0.02, 20_000)
        for seed in (0, 1)
    )
    assert Landmarks.from_samples(first, 0, 20_000).find_spans(other) == []


def test_remove_duplicates_removes_excerpt_and_rejects_conflicting_label(machine, create_signals):
    samples, columns = machine[0]
    remaining, notes = remove_duplicates(create_signals([*machine, (2 * samples[1000:9000], columns)]))
    assert len(remaining) == len(machine)
    assert f"r{len(machine)} holds the same content as r0" in notes[0]
    with pytest.raises(InputError, match="different labels"):
        remove_duplicates(create_signals([*machine, (samples, {"label": "other"})]))


@pytest.mark.parametrize("seed", range(4))
def test_landmarks_match_quantised_copy_only(seed):
    exact, other = np.random.default_rng(seed).normal(0, 0.02, (2, 40_000)).astype(np.float32)
    for stored, query in ((exact, exact.round(3)), (exact.round(3), exact)):
        landmarks = Landmarks.from_samples(stored, 0, 30_000)
        assert landmarks.find_spans(query) == [(0, 30_000)]
        assert landmarks.find_spans(other.round(3)) == []
