"""A simulated pump whose speed and load vary from day to day, and whose bearing may degrade."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from bearing.simulation.physics import (
    Resonance,
    compute_frequency_response,
    compute_load_zone,
    create_impulse_train,
    sample_impact_angles,
)
from bearing.utils.filesystem import format_csv, require_empty_directory, write_text
from bearing.vibration.geometry import parse_fault_orders

BEARING = "6205"
FIRST_DAY = datetime(2025, 1, 1, 6)
VANE_COUNT, TOOTH_COUNT = 7, 31
CROSSTALK = 0.2
"""The fraction of the fault's excitation that reaches the second sensor."""


@dataclass(frozen=True)
class DegradingPump:
    """A pump with two sensors. The bearing at the first develops `fault` after the fraction `onset` of `days`.

    `speeds` is the range of the daily speed in rpm, and `seconds` the duration of a snapshot.
    """

    days: int = 120
    fault: str | None = "outer"
    onset: float = 0.55
    speeds: tuple[float, float] = (1450, 1500)
    sample_rate: int = 25_600
    seconds: float = 1.0
    seed: int = 0

    def synthesize_snapshot(self, day: int) -> tuple[np.ndarray, float]:
        """Synthesize the (2, samples) acceleration of `day` in g, and return it with the speed in rpm."""
        rng = np.random.default_rng([self.seed, 1, day])
        rpm = float(np.round(rng.uniform(*self.speeds)))
        # The load is seasonal, so a baseline of a few weeks covers only part of its range.
        load = 0.7 + 0.15 * np.sin(2 * np.pi * (day / 365 + self.seed / 7)) + rng.uniform(-0.15, 0.15)
        speed, sample_count = rpm / 1500, round(self.seconds * self.sample_rate)
        frequencies_hz = np.fft.rfftfreq(sample_count, 1 / self.sample_rate)
        angles = np.arange(sample_count) / self.sample_rate * rpm / 60
        tones = {1: 0.02, 2: 0.008, VANE_COUNT: 0.02 * load, TOOTH_COUNT: 0.03 * load, 2 * TOOTH_COUNT: 0.02 * load}

        damage = self._sample_fault_impacts(rng, day, rpm, sample_count) * load
        channels = []
        for channel, coupling in enumerate((1, CROSSTALK)):
            force = 0.1 * speed**1.5 * load**0.4 * rng.standard_normal(sample_count) + coupling * damage
            if rng.random() < 0.03:
                force[rng.integers(sample_count)] += rng.uniform(20, 100)  # An external impact.
            transfer = compute_frequency_response(frequencies_hz, self._sample_resonances(channel))
            signal = np.fft.irfft(np.fft.rfft(force) * (transfer + 0.08), sample_count)
            for order, amplitude in tones.items():
                gain = 1 + 3 * np.interp(order * rpm / 60, frequencies_hz, np.abs(transfer))
                signal += amplitude * gain * speed**2 * np.sin(2 * np.pi * (order * angles + rng.random()))
            channels.append(signal + 0.001 * rng.standard_normal(sample_count))
        return np.array(channels, np.float32), rpm

    def _sample_fault_impacts(self, rng: np.random.Generator, day: int, rpm: float, sample_count: int) -> np.ndarray:
        wear = (day / self.days - self.onset) / (1 - self.onset)
        if self.fault is None or wear <= 0:
            return np.zeros(sample_count)
        orders = parse_fault_orders({"bearing": BEARING})
        angles = sample_impact_angles(
            rng, order=orders.get_fault_order(self.fault), revolutions=self.seconds * rpm / 60, jitter=0.01, drift=0.003
        )
        amplitudes = rng.lognormal(0, 0.2, len(angles))
        if self.fault != "outer":
            amplitudes *= 2 * compute_load_zone(angles * orders.get_modulation_order(self.fault), extent=1)
        # The spall grows, is temporarily smoothed by over-rolling, and then breaks up.
        level_db = np.interp(wear, [0, 0.45, 0.65, 1], [-6, 14, 8, 29])
        return create_impulse_train(
            angles * 60 / rpm * self.sample_rate, amplitudes * 10 ** (level_db / 20), sample_count=sample_count
        )

    def _sample_resonances(self, channel: int) -> list[Resonance]:
        rng = np.random.default_rng([self.seed, 0, channel])
        return [
            Resonance(frequency_hz * rng.uniform(0.8, 1.2), damping=rng.uniform(0.03, 0.08), gain=rng.uniform(0.5, 1))
            for frequency_hz in (900, 3200, 6500)
        ]


def simulate_wear(directory: str | PathLike[str], **pump_settings: Any) -> Path:
    """Write the daily snapshots of a simulated pump, and a manifest of them.

    Parameters
    ----------
    directory : path
        A new or empty directory.
    **pump_settings
        `days`, `fault` (``outer``, ``inner``, ``ball`` or None), `onset`, `speeds` and `seed` of `DegradingPump`.

    Returns
    -------
    Path
        The manifest.

    Examples
    --------
    >>> import tempfile
    >>> sorted(path.name for path in simulate_wear(tempfile.mkdtemp(), days=2).parent.iterdir())
    ['2025-01-01_0600.wav', '2025-01-02_0600.wav', 'manifest.csv']
    """
    import soundfile

    directory, pump = Path(directory).expanduser(), DegradingPump(**pump_settings)
    require_empty_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    rows = []
    for day in range(pump.days):
        samples, rpm = pump.synthesize_snapshot(day)
        name = f"{FIRST_DAY + timedelta(days=day):%Y-%m-%d_%H%M}.wav"
        soundfile.write(directory / name, samples.T, pump.sample_rate, subtype="FLOAT")
        rows.append({"file": name, "machine": "simulated pump", "rpm": f"{rpm:g}", "bearing": BEARING, "unit": "g"})
    write_text(directory / "manifest.csv", format_csv(rows))
    return directory / "manifest.csv"
