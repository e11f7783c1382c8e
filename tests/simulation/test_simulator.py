import pickle
from collections import Counter

import numpy as np
import pytest
from scipy.signal import hilbert

from bearing.datasets.simulated import list_demo_entries, list_machine_entries
from bearing.simulation.machines import SimulatedMachine
from bearing.simulation.physics import synthesize_harmonics
from bearing.vibration.geometry import BEARINGS, parse_fault_orders
from bearing.vibration.harmonics import fit_harmonic_family
from bearing.vibration.order_image import compute_window_spectra
from bearing.vibration.quality import require_sufficient_signal


def list_demo(seed=0):
    return list_demo_entries(recordings=2, seconds=1, sample_rate=12000, seed=seed)


def list_machines(seed=0):
    return list_machine_entries(recordings=8, seed=seed)


def test_demo_classes_are_balanced():
    assert Counter(entry.columns["label"] for entry in list_demo()) == {"normal": 2, "inner": 2, "outer": 2, "ball": 2}


@pytest.mark.parametrize("fault", ["inner", "outer", "ball"])
def test_demo_impacts_occur_at_fault_orders(fault):
    entry = next(entry for entry in list_demo() if entry.columns["label"] == fault)
    envelope = np.abs(hilbert(entry.read().samples)) ** 2
    peak_hz = 50 + np.abs(np.fft.rfft(envelope))[50:].argmax()
    assert peak_hz == pytest.approx(
        parse_fault_orders(entry.columns).get_fault_order(fault) * entry.columns["rpm"] / 60, abs=1
    )


@pytest.mark.parametrize("list_entries", [list_demo, list_machines])
def test_entries_are_deterministic_and_picklable(list_entries):
    for entry, copy, other in zip(
        list_entries(), pickle.loads(pickle.dumps(list_entries())), list_entries(seed=1), strict=True
    ):
        assert entry.fingerprint() == copy.fingerprint() != other.fingerprint()
        assert np.array_equal(entry.read().samples, copy.read().samples)
        assert not np.array_equal(entry.read().samples, other.read().samples)


def test_machines_are_distinct_and_diagnosable():
    entries = list_machine_entries(recordings=40, seed=0)
    for column in ("machine", "rpm", "orders_inner"):
        assert len({entry.columns[column] for entry in entries}) == len(entries)
    for entry in entries:
        recording = entry.read()
        require_sufficient_signal(
            samples=len(recording.samples),
            sample_rate=recording.sample_rate,
            rpm=entry.columns["rpm"],
            orders=parse_fault_orders(entry.columns),
        )
        assert np.isfinite(recording.samples).all()


def test_most_faults_appear_in_envelope_spectrum():
    amplitudes = []
    for entry in list_machine_entries(recordings=40, seed=1):
        recording, orders = entry.read(), parse_fault_orders(entry.columns)
        window_spectra = compute_window_spectra(
            recording.samples,
            sample_rate=recording.sample_rate,
            rpm=entry.columns["rpm"],
            orders=orders,
            follow_speed=True,
        )
        for fault in {*entry.columns["label"].split("+")} - {"normal"}:
            amplitudes.append(
                fit_harmonic_family(
                    window_spectra.log_spectrum, *orders.get_fault_order(fault) * np.array([0.85, 1.17])
                ).amplitude
            )
    assert len(amplitudes) > 24
    assert np.quantile(amplitudes, 0.25) > 5


def test_sweep_preserves_mean_speed():
    machine = SimulatedMachine("normal", 1500, BEARINGS["6205"], 12_000, 24_000, seed=(0,), sweep=0.3)
    speeds = np.diff(machine.compute_shaft_angle()) * 12_000 * 60
    assert speeds.mean() == pytest.approx(1500, rel=1e-3)
    assert np.log(speeds[-1] / speeds[0]) == pytest.approx(0.3, abs=0.02)


def test_synthesized_harmonics_have_requested_amplitudes():
    wave = synthesize_harmonics(np.random.default_rng(0), np.arange(1000) / 100, np.array([1, 0, 0.5]))
    expected = np.zeros(501)
    expected[[10, 30]] = 1, 0.5
    assert np.abs(np.fft.rfft(wave)) / 500 == pytest.approx(expected, abs=1e-3)
