"""The user's description of a machine: its speed, its bearing and its tachometer."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bearing.datasets.bearing_table import resolve_fault_orders
from bearing.io import PulseTimes, RecordingStream
from bearing.utils.errors import InputError
from bearing.vibration.catalogue import GeometryEstimate, estimate_geometry
from bearing.vibration.geometry import BEARING_COLUMNS, FaultOrders
from bearing.vibration.order_layout import MAX_SPEED_ERROR_RATIO
from bearing.vibration.tachometer import ShaftAngle, detect_pulse_times

MACHINE_SETTINGS = ("rpm", "pulses_per_turn", "unit", "scale", "iso_group", "support", "bearings", *BEARING_COLUMNS)

MAX_SPEED_RATIO = 5
"""The maximum ratio between the ends of a speed range."""


@dataclass(frozen=True)
class SpeedRange:
    """The shaft speeds that are searched: from `min_rpm` to `max_rpm`, around the nominal `rpm`."""

    rpm: float
    min_rpm: float
    max_rpm: float

    @classmethod
    def parse(cls, value: Any) -> "SpeedRange":
        """Parse a number, a pair, or text such as `1200-1500`.

        >>> SpeedRange.parse("900-1600")
        SpeedRange(rpm=1200.0, min_rpm=900.0, max_rpm=1600.0)
        """
        bounds = re.split(r"\s*(?:(?<![eE])[-–:]|\.\.|to)\s*", value.strip()) if isinstance(value, str) else value
        if isinstance(value, str) and (pair := re.fullmatch(r"\s*[\[(](.*),(.*)[\])]\s*", value)):
            bounds = pair.groups()
        try:
            numbers = sorted(map(float, np.atleast_1d(bounds)))
        except (TypeError, ValueError):
            numbers = []
        if len(numbers) not in (1, 2) or not all(0 < number < math.inf for number in numbers):
            raise InputError(f"rpm must be a number above zero, or a range such as 1200-1500, not {value!r}.")
        if len(numbers) == 1:
            return cls(numbers[0], numbers[0] / MAX_SPEED_ERROR_RATIO, numbers[0] * MAX_SPEED_ERROR_RATIO)
        min_rpm, max_rpm = numbers
        if max_rpm > MAX_SPEED_RATIO * min_rpm:
            raise InputError(
                f"rpm={value} is too wide: across more than a factor of {MAX_SPEED_RATIO}, a defect frequency can be "
                "mistaken for the shaft frequency. Narrow the range, or record a tachometer."
            )
        return cls(math.sqrt(min_rpm * max_rpm), min_rpm, max_rpm)

    @property
    def is_range(self) -> bool:
        """Whether the user gave two bounds rather than one speed."""
        return self != SpeedRange.parse(self.rpm)

    @property
    def is_wide(self) -> bool:
        """Whether the range exceeds the speeds that one order image covers."""
        return self.max_rpm > 1.001 * MAX_SPEED_ERROR_RATIO * self.rpm


@dataclass(frozen=True)
class MachineSpec:
    """A validated machine description. `speeds` and `orders` are None if they were not given."""

    speeds: SpeedRange | None
    orders: FaultOrders | None
    pulses_per_turn: float | None = None
    angle: ShaftAngle | None = None
    """The shaft angle over time, from a tachometer."""
    notes: tuple[str, ...] = ()
    estimate: GeometryEstimate | None = None
    """The plausible geometries, if only a designation was given. `orders` is the most probable one."""

    @classmethod
    def from_arguments(cls, settings: Mapping[str, Any], *, needs_bearing: bool = True) -> "MachineSpec":
        """Validate the arguments of `Predictor.diagnose` that describe a machine, and ignore the others.

        The bearing is looked up only if `needs_bearing` is set.

        >>> MachineSpec.from_arguments({"rpm": 1480, "bearing": 6205}).orders.outer
        3.5848
        """
        rpm, pulses = settings.get("rpm"), settings.get("pulses_per_turn")
        if pulses is not None and not (isinstance(pulses, int | float | np.number) and 0 < pulses < math.inf):
            raise InputError(f"pulses_per_turn must be a number above zero, not {pulses!r}.")
        orders = resolve_fault_orders(settings) if needs_bearing else None
        estimate = estimate_geometry(settings.get("bearing")) if orders else None
        speeds, pulses = None if rpm is None else SpeedRange.parse(rpm), None if pulses is None else float(pulses)
        return cls(speeds, orders, pulses, estimate=estimate if estimate and estimate.orders[0] == orders else None)

    @property
    def min_nominal_rpm(self) -> float | None:
        """The nominal speed, or the lower end of a range of speeds."""
        return None if self.speeds is None else self.speeds.min_rpm if self.speeds.is_range else self.speeds.rpm

    def with_tachometer(self, tachometer: RecordingStream | PulseTimes | None, duration: float) -> "MachineSpec":
        """Return a copy with the speed that a tachometer measured during a recording of `duration` seconds."""
        if tachometer is None:
            if self.pulses_per_turn:
                raise InputError("pulses_per_turn was given, but no tachometer. Name its channel with tachometer=.")
            return self
        angle, notes = self._measure_angle(tachometer, duration)
        if (
            self.speeds
            and not self.speeds.min_rpm / MAX_SPEED_ERROR_RATIO
            < angle.rpm
            < self.speeds.max_rpm * MAX_SPEED_ERROR_RATIO
        ):
            raise InputError(
                f"The tachometer gives {angle.rpm:.0f} rpm, far from the nominal speed. If it does not pulse once in "
                f"each revolution of this shaft, give pulses_per_turn; it would be about "
                f"{(self.pulses_per_turn or 1) * angle.rpm / self.speeds.rpm:.3g}."
            )
        return replace(self, speeds=SpeedRange(angle.rpm, angle.rpm, angle.rpm), angle=angle, notes=notes)

    def _measure_angle(
        self, tachometer: RecordingStream | PulseTimes, duration: float
    ) -> tuple[ShaftAngle, tuple[str, ...]]:
        if isinstance(tachometer, PulseTimes):
            pulse_times = tachometer.seconds
        elif not self.pulses_per_turn and (angle := _integrate_speed_channel(tachometer)):
            return angle, ()
        else:
            pulse_times = detect_pulse_times(tachometer.iterate_blocks, tachometer.sample_rate)
        angle = ShaftAngle.from_pulses(pulse_times, per_turn=self.pulses_per_turn or 1, duration=duration)
        if self.speeds and not self.pulses_per_turn:
            counts = range(math.ceil(angle.rpm / self.speeds.max_rpm), math.floor(angle.rpm / self.speeds.min_rpm) + 1)
            if len(counts) == 1 and counts[0] > 1:
                note = f"The tachometer was assumed to pulse {counts[0]} times a revolution, which fits rpm."
                return ShaftAngle.from_pulses(pulse_times, per_turn=counts[0], duration=duration), (note,)
        return angle, ()


def _integrate_speed_channel(channel: RecordingStream) -> ShaftAngle | None:
    """Integrate a channel whose name or unit says rpm. Return None if it drops to zero as pulses do."""
    if "rpm" not in f"{channel.channel} {channel.unit}".lower():
        return None
    stride = math.ceil(channel.sample_rate / 200)
    speeds = np.concatenate([block[::stride] for block in channel.iterate_blocks()]).astype(np.float64)
    if speeds.min() <= 0.1 * speeds.max() or speeds.max() < 10:
        return None
    seconds = np.linspace(0, channel.length / channel.sample_rate, len(speeds) + 1)
    return ShaftAngle(seconds, np.concatenate([[0], speeds.cumsum() * seconds[1] / 60]))
