"""Real recordings with known labels, and the ways in which `benchmarks.verdicts` presents each of them to a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import soxr

from bearing.config.commands import MachineOptions
from bearing.datasets.manifest import read_manifest
from bearing.io import Recording, read_recording
from bearing.vibration.geometry import FAULTS, FaultOrders, compute_fault_orders, parse_fault_orders

SWEEP = 0.3
LOW_SAMPLE_RATE_HZ = 5120
MIN_ORDER_ERROR = 0.06
WRONG_SPEED_FACTORS = (0.7, 1.4, 0.5, 2.0)

STATED, SLOWER, FASTER, LOW_RATE = "as stated", "rpm × 0.9", "rpm × 1.1", "resampled to 5,120 Hz"
WRONG_BEARING, WRONG_SPEED, NO_BEARING = "another bearing's orders", "rpm × 0.5, 0.7, 1.4 or 2", "no bearing given"
SWEEPING, TACHOMETER, RANGE = "sweeping by 30%", "sweeping, with a tachometer", "rpm from × 0.6 to × 1.4"
ESTIMATED = "orders estimated from the designation"
CASES = (
    STATED,
    SLOWER,
    FASTER,
    SWEEPING,
    TACHOMETER,
    RANGE,
    LOW_RATE,
    ESTIMATED,
    NO_BEARING,
    WRONG_BEARING,
    WRONG_SPEED,
)


@dataclass(frozen=True)
class Example:
    """One labelled signal. `designation` is an ISO designation of its bearing that is not built in, if known."""

    index: int
    machine: str
    label: str
    recording: Recording
    rpm: float
    orders: FaultOrders
    designation: str | None

    def create_case(self, case: str) -> tuple[Recording, dict[str, Any]] | None:
        """Create the recording and the arguments of `diagnose` for one of `CASES`, or None if it does not apply."""
        recording, arguments = self.recording, {"rpm": self.rpm, **self.orders.to_columns()}
        factors = {SLOWER: 0.9, FASTER: 1.1, WRONG_SPEED: WRONG_SPEED_FACTORS[self.index % len(WRONG_SPEED_FACTORS)]}
        if case in (SWEEPING, TACHOMETER):
            recording, pulse_times = apply_sweep(recording, self.rpm)
            return recording, arguments | ({"tachometer": pulse_times} if case == TACHOMETER else {})
        if case == LOW_RATE:
            samples = soxr.resample(
                recording.samples - recording.samples.mean(), recording.sample_rate, LOW_SAMPLE_RATE_HZ
            )
            return replace(recording, samples=samples, sample_rate=LOW_SAMPLE_RATE_HZ), arguments
        if case == ESTIMATED:
            return (recording, {"rpm": self.rpm, "bearing": self.designation}) if self.designation else None
        if case == NO_BEARING:
            return recording, {"rpm": self.rpm}
        if case == WRONG_BEARING:
            return recording, arguments | sample_other_bearing(self.orders, self.index).to_columns()
        rpm = (0.6 * self.rpm, 1.4 * self.rpm) if case == RANGE else factors.get(case, 1) * self.rpm
        return recording, arguments | {"rpm": rpm}


def read_examples(manifests: Sequence[Path], designations: dict[str, str] | None = None) -> Iterator[Example]:
    """Read the manifests' rows, except those with `diagnosable=no`. `designations` are by machine."""
    rows = [entry.columns for manifest in manifests for entry in read_manifest(manifest)]
    for index, row in enumerate(rows):
        if row.get("diagnosable") != "no":
            recording = read_recording(row["file"], **MachineOptions().get_read_arguments(row))
            designation = (designations or {}).get(row["machine"])
            yield Example(
                index, row["machine"], row["label"], recording, row["rpm"], parse_fault_orders(row), designation
            )


def apply_sweep(recording: Recording, rpm: float) -> tuple[Recording, np.ndarray]:
    """Replay a recording at a speed that rises linearly by `SWEEP`. Return it with a tachometer's pulse times."""
    count = len(recording.samples)
    time = np.arange(count) / count
    positions = count * time * (1 - SWEEP / 2 + SWEEP / 2 * time)
    upsampled = soxr.resample(recording.samples - recording.samples.mean(), 1, 8)
    revolutions = positions / recording.sample_rate * rpm / 60
    pulse_times = np.interp(np.arange(revolutions[-1]), revolutions, np.arange(count)) / recording.sample_rate
    return replace(recording, samples=np.interp(8 * positions, np.arange(len(upsampled)), upsampled)), pulse_times


def sample_other_bearing(orders: FaultOrders, seed: int) -> FaultOrders:
    """Sample a plausible bearing of a similar size, each of whose orders is off by `MIN_ORDER_ERROR` or more."""
    rng = np.random.default_rng(seed)
    while True:
        count = max(round(orders.inner + orders.outer) + int(rng.integers(-3, 5)), 7)
        other = compute_fault_orders(count, rng.uniform(0.5, 0.8) * np.pi / count, 1)
        if all(
            abs(orders.get_fault_order(fault) / other.get_fault_order(fault) - 1) > MIN_ORDER_ERROR for fault in FAULTS
        ):
            return other
