"""Simulated machines with the damage and the interference that real recordings show. They train the pretrained model.

Powers are relative to the background noise. Those near the detection limit are multiples of `context.min_fault_power`.
"""

from dataclasses import dataclass

import numpy as np

from bearing.simulation import sources
from bearing.simulation.context import SynthesisContext
from bearing.simulation.machines import SimulatedMachine
from bearing.simulation.physics import sample_impact_angles, synthesize_harmonics
from bearing.vibration.geometry import FAULTS

MAX_POWER = 60


@dataclass(frozen=True)
class FieldMachine(SimulatedMachine):
    """A `SimulatedMachine` with inverter noise, other bearings, distributed damage, and `cage` as a label."""

    def synthesize(self) -> np.ndarray:
        """Synthesize the acceleration, as float32 of shape (samples,) with a standard deviation of 1."""
        context = self._create_context()
        context.min_fault_power = 55 / np.sqrt(context.sample_count)
        _add_background(context, self.nuisances)
        _add_damage(context, [component for component in self.label.split("+") if component != "normal"])
        vibration = np.fft.irfft(context.spectrum, context.sample_count) + context.tones
        return (vibration / vibration.std()).astype(np.float32)


def _add_background(context: SynthesisContext, nuisances: tuple[str, ...]) -> None:
    sources.add_noise(context)
    if context.sample_bernoulli(0.4):
        # The sensor's white noise covers all but the strongest resonances.
        level = np.quantile(context.background[::16], context.rng.uniform(0.2, 0.85))
        context.spectrum += np.fft.rfft(_sample_noise(context)) * level
        context.masking_power += level**2
        context.background = np.sqrt(context.masking_power)
    has_shaft_harmonics = context.sample_bernoulli(0.8)
    for probability, add_source in (
        (has_shaft_harmonics, sources.add_shaft_harmonics),
        (0.25, sources.add_gear_mesh),
        (0.25 * has_shaft_harmonics, sources.add_vane_pass),
        (0.2 * has_shaft_harmonics, sources.add_looseness),
        (0.2 * has_shaft_harmonics, _add_clearance_impacts),
        (0.25, _add_second_shaft),
        (0.5, sources.add_motor_tones),
        (0.2, _add_magnetic_noise),
        (0.1, _add_inverter_bursts),
        (0.1, sources.add_random_impacts),
        (0.35, _add_rolling_noise),
        (0.2, _add_other_bearing),
        (0.15, sources.add_waviness),
        (0.5, _add_low_order_waviness),
        (0.15, sources.add_confounding_tones),
        (1.0, _add_healthy_impacts),
        (0.2 * has_shaft_harmonics, _add_rotating_load),
    ):
        if context.sample_bernoulli(probability):
            add_source(context)
    for name, add_nuisance in {"mains": sources.add_switching_spikes, "belt": sources.add_belt}.items():
        if name in nuisances:
            add_nuisance(context, context.sample_log_uniform(5, MAX_POWER))
        elif context.sample_bernoulli(0.12):
            add_nuisance(context, context.sample_log_uniform(0.1, MAX_POWER))


def _add_damage(context: SynthesisContext, components: list[str]) -> None:
    if not components:
        return
    max_power = 6 * context.min_fault_power if context.sample_bernoulli(0.35) else MAX_POWER
    min_power = context.min_fault_power * (0.7 if len(components) == 1 else 2)
    common_power, masking = context.sample_log_uniform(min_power, max_power), context.masking_power
    for component in components:
        context.masking_power, power = masking.copy(), common_power * context.sample_log_uniform(0.7, 1.4)
        if component == "cage":
            cage = context.orders.cage
            cycle_angles = context.sample_impact_angles(
                cage, jitter=context.sample_log_uniform(0.001, 0.03), drift=context.sample_log_uniform(0.0005, 0.01)
            )
            power = max(power, context.min_fault_power * context.sample_log_uniform(4, 12))
            context.add_response(context.sample_periodic_impacts(cycle_angles, cage), power=power)
        elif component == "ball":
            _add_rolling_element_damage(context, power)
        else:
            _add_race_damage(context, component, power)


def _add_race_damage(context: SynthesisContext, race: str, power: float) -> None:
    rng, orders = context.rng, context.orders
    order = orders.get_fault_order(race)
    angles = context.sample_impact_angles(
        order, jitter=context.sample_log_uniform(0.002, 0.04), drift=context.sample_log_uniform(0.0005, 0.02)
    )
    amplitudes = context.sample_amplitudes(angles) * sources.sample_race_loads(context, race, angles)
    if context.sample_bernoulli(0.2):
        # Misalignment loads the bearing twice in each revolution, and unbalance once.
        load_order = 2 if race == "inner" else rng.choice([1, 2])
        amplitudes *= context.sample_load_zone_gain(angles * load_order, extent=context.sample_log_uniform(0.3, 2))
    if context.sample_bernoulli(0.2):
        amplitudes *= rng.lognormal(0, rng.uniform(0.3, 1), len(angles))
    # Distributed damage has several pits, which each rolling element passes in turn.
    extra_pit_count = rng.choice([0, 1, 2, 5], p=[0.5, 0.25, 0.15, 0.1])
    delays = np.append(0, rng.random(extra_pit_count) * context.sample_log_uniform(0.1, 1)) / order
    amplitudes = np.outer(amplitudes, np.append(1, rng.uniform(-1, 1, extra_pit_count))).ravel()
    angles = np.add.outer(angles, delays).ravel()
    excitation = context.create_impulses(angles[angles < context.revolutions], amplitudes[angles < context.revolutions])
    if context.sample_bernoulli(0.2):
        # A rough patch makes a burst of noise instead of one impact.
        width = max(2, int(context.sample_log_uniform(0.05, 0.6) * context.sample_count / context.revolutions / order))
        totals = np.cumsum(np.abs(excitation), dtype=np.float64)
        excitation = _sample_noise(context) * (totals - np.append(np.zeros(width), totals[:-width])).astype(np.float32)
        power *= 2
    if race == "inner" and context.sample_bernoulli(0.15):
        # An extended spall is loaded once in each revolution, by the rolling elements that are in the load zone.
        gain = context.sample_load_zone_gain(context.shaft_angle, extent=context.sample_log_uniform(0.05, 0.6))
        gain *= context.sample_modulation(context.shaft_angle * orders.outer, depth=rng.uniform(0, 0.8))
        excitation, power = _mix_with_noise(context, excitation, gain), 2 * power
    context.add_response(excitation, power=power)


def _add_rolling_element_damage(context: SynthesisContext, power: float) -> None:
    rng, cage, order = context.rng, context.orders.cage, context.orders.get_fault_order("ball")
    if context.sample_bernoulli(0.55):
        # The spin axis wanders, so the impacts are erratic, and little but their modulation at the FTF is periodic.
        jitter, drift = context.sample_log_uniform(0.01, 0.15), context.sample_log_uniform(0.01, 0.15)
        angles = sample_impact_angles(rng, order=order, revolutions=context.revolutions, jitter=jitter, drift=drift)
        amplitudes = rng.lognormal(0, rng.uniform(0.3, 1.2), len(angles))
        amplitudes *= np.exp(
            rng.uniform(0, 1.3) * context.sample_drift(angles, context.sample_log_uniform(1, 15)).clip(max=1.5)
        )
        amplitudes *= context.sample_load_zone_gain(
            angles * cage * (1 + context.sample_bernoulli(0.25)), extent=context.sample_log_uniform(0.15, 1.5)
        )
        for load_order in (2 * cage, 1 - cage):
            if context.sample_bernoulli(0.33):
                amplitudes *= context.sample_load_zone_gain(
                    angles * load_order, extent=context.sample_log_uniform(0.35, 2.5)
                )
        power = max(power, context.min_fault_power * context.sample_log_uniform(2, 7))
    else:
        angles = context.sample_impact_angles(
            order, jitter=context.sample_log_uniform(0.002, 0.03), drift=context.sample_log_uniform(0.002, 0.035)
        )
        amplitudes, power = context.sample_amplitudes(angles) * sources.sample_ball_loads(context, angles), 1.8 * power
    if context.sample_bernoulli(0.4):
        amplitudes[::2] *= rng.uniform(0, 0.7)
    excitation = context.create_impulses(angles, amplitudes)
    if context.sample_bernoulli(0.25):
        # A rough rolling element makes noise for as long as it is loaded.
        gain = context.sample_load_zone_gain(context.shaft_angle * cage, extent=context.sample_log_uniform(0.15, 1))
        gain *= context.sample_modulation(context.shaft_angle * cage, depth=rng.random())
        excitation, power = _mix_with_noise(context, excitation, gain), 1.5 * power
    context.add_response(excitation, power=power)


def _add_healthy_impacts(context: SynthesisContext) -> None:
    """Add the weak impacts of an undamaged bearing, and the smooth modulation of its noise at the same orders."""
    for race in ("outer", "inner"):
        order = context.orders.get_fault_order(race)
        if context.sample_bernoulli(0.15):
            power = context.min_fault_power * context.sample_log_uniform(0.1, 0.4)
            _add_impact_train(context, order, power, is_modulated=context.sample_bernoulli(0.3))
        if context.sample_bernoulli(0.12):
            depths = context.min_fault_power * context.sample_log_uniform(0.2, 0.9) * np.array([1, 0.25])
            gain = 1 + synthesize_harmonics(context.rng, order * context.shaft_angle, depths)
            context.add_response(_sample_noise(context) * gain, power=context.sample_log_uniform(0.5, 5))
    if context.sample_bernoulli(0.2):
        sources.add_cage_fault(context, context.min_fault_power * context.sample_log_uniform(0.2, 1.5))


def _add_rotating_load(context: SynthesisContext) -> None:
    """Add the effects of unbalance or a bent shaft: weak impacts at BPFO and BPFI, all modulated by the shaft."""
    context.tones += context.sample_harmonics(1, context.shaft_angle, count=3, snr_db=context.rng.uniform(25, 50))
    gain = context.sample_load_zone_gain(context.shaft_angle, extent=context.sample_log_uniform(0.1, 2))
    context.add_response(_sample_noise(context) * gain, power=context.sample_log_uniform(0.3, 3))
    for race in ("outer", "inner"):
        power = context.min_fault_power * context.sample_log_uniform(0.25, 1.2)
        _add_impact_train(context, context.orders.get_fault_order(race), power, is_modulated=True)


def _add_rolling_noise(context: SynthesisContext) -> None:
    """Add the dense random impacts of asperities and lubricant, which make a healthy bearing mildly impulsive."""
    rng = context.rng
    angles = rng.uniform(0, context.revolutions, int(context.revolutions * context.sample_log_uniform(8, 100)))
    amplitudes = rng.standard_normal(len(angles)) * rng.lognormal(0, rng.uniform(0, 0.5), len(angles))
    amplitudes *= np.exp(rng.uniform(0, 0.4) * context.sample_drift(angles, context.sample_log_uniform(0.2, 4)))
    if context.sample_bernoulli(0.5):
        order = context.orders.cage * rng.choice([1, 1, 0.5])
        amplitudes *= context.sample_modulation(angles * order, depth=rng.uniform(0, 0.5))
    context.add_response(context.create_impulses(angles, amplitudes), power=context.sample_log_uniform(0.4, 4))


def _add_second_shaft(context: SynthesisContext) -> None:
    """Add the tones of a shaft that a belt or gears drive, often with a harmonic at a fault order."""
    rng = context.rng
    order = rng.uniform(0.85, 1.15) if context.sample_bernoulli(0.5) else context.sample_log_uniform(0.3, 3)
    if context.sample_bernoulli(0.4):
        fault_order = context.orders.get_fault_order(rng.choice(FAULTS))
        order = fault_order / np.ceil(fault_order / order)
    count = int(context.sample_log_uniform(2, 20))
    context.tones += context.sample_harmonics(order, context.shaft_angle, count=count, snr_db=rng.uniform(10, 35))


def _add_other_bearing(context: SynthesisContext) -> None:
    """Add the impacts of another bearing, which is further from the sensor."""
    fault_orders = np.array([context.orders.get_fault_order(fault) for fault in FAULTS])
    order = context.sample_log_uniform(2, 12)
    if context.sample_bernoulli(0.25):
        order = context.rng.choice(fault_orders) * context.rng.uniform(0.86, 1.14)
    if np.abs(order / fault_orders - 1).min() > 0.035:
        power = context.min_fault_power * (
            context.sample_log_uniform(0.4, 3) if context.sample_bernoulli(0.95) else context.sample_log_uniform(3, 20)
        )
        _add_impact_train(context, order, power, is_modulated=context.sample_bernoulli(0.35))


def _add_impact_train(context: SynthesisContext, order: float, power: float, *, is_modulated: bool) -> None:
    angles = context.sample_impact_angles(
        order, jitter=context.sample_log_uniform(0.007, 0.15), drift=context.sample_log_uniform(0.0005, 0.01)
    )
    amplitudes = context.rng.lognormal(0, 0.4, len(angles))
    if is_modulated:
        amplitudes *= context.sample_load_zone_gain(angles, extent=context.sample_log_uniform(0.3, 5))
    context.add_response(context.create_impulses(angles, amplitudes), power=power)


def _add_clearance_impacts(context: SynthesisContext) -> None:
    """Add the impacts of an unbalanced shaft that crosses the clearance, harder where it meets a rolling element."""
    ball_pass = context.orders.outer
    if context.sample_bernoulli(0.5):
        angles = context.sample_impact_angles(1, jitter=context.sample_log_uniform(0.002, 0.04), drift=0)
        amplitudes = context.sample_amplitudes(angles) * context.sample_load_zone_gain(
            angles * ball_pass, extent=context.sample_log_uniform(0.3, 5)
        )
        excitation = context.create_impulses(angles, amplitudes)
    else:
        excitation = _sample_noise(context) * context.sample_load_zone_gain(
            context.shaft_angle, extent=context.sample_log_uniform(0.05, 1)
        )
        excitation *= context.sample_modulation(context.shaft_angle * ball_pass, depth=context.rng.uniform(0, 0.35))
    context.add_response(excitation, power=context.sample_log_uniform(0.2, 20))


def _add_low_order_waviness(context: SynthesisContext) -> None:
    for fault, probability in {"outer": 0.75, "inner": 0.6, "ball": 0.2}.items():
        if context.sample_bernoulli(probability):
            order, count = context.orders.get_fault_order(fault), int(context.sample_log_uniform(1, 10))
            context.tones += context.sample_harmonics(
                order, context.shaft_angle, count=count, snr_db=context.rng.uniform(5, 35)
            )


def _add_magnetic_noise(context: SynthesisContext) -> None:
    """Add the noise of an inverter-fed motor, modulated at 2, 4, 6, 12 and 18 times the supply frequency."""
    rng = context.rng
    supply_order = rng.choice([1, 1, 2, 2, 3]) * (1 + rng.choice([1, 1, -1]) * context.sample_log_uniform(0.003, 0.07))
    depths = np.array([0.5, 0.25, 1, 0, 0, 0.3, 0, 0, 0.15]) * rng.lognormal(0, 0.7, 9)
    gain = 1 + synthesize_harmonics(
        rng, 2 * supply_order * context.shaft_angle, depths * context.sample_log_uniform(0.15, 1) / depths.sum()
    )
    context.add_response(_sample_noise(context) * gain, power=context.sample_log_uniform(0.5, 10))


def _add_inverter_bursts(context: SynthesisContext) -> None:
    """Add bursts of broadband electrical interference, which excite no resonance."""
    rng = context.rng
    bursts = _sample_noise(context) * (rng.random(context.sample_count) < context.sample_log_uniform(0.02, 1))
    drive_hz = context.shaft_hz * rng.integers(1, 4) * rng.choice([2, 6]) * rng.uniform(1, 1.04)
    rates_hz = (
        context.sample_log_uniform(20, 400),
        rng.choice([100, 120, 300, 360]) if context.sample_bernoulli(0.5) else drive_hz,
    )
    for rate_hz in rates_hz[: rng.integers(1, 3)]:
        bursts *= context.sample_load_zone_gain(rate_hz * context.times, extent=context.sample_log_uniform(0.1, 3))
    level = np.median(context.background) * context.sample_log_uniform(0.15, 2)
    context.spectrum += np.fft.rfft(bursts / (bursts.std() + 1e-12)) * level
    context.masking_power += level**2


def _mix_with_noise(context: SynthesisContext, excitation: np.ndarray, gain: np.ndarray) -> np.ndarray:
    noise = _sample_noise(context) * gain
    return excitation / (excitation.std() + 1e-12) + noise / noise.std() * context.sample_log_uniform(0.3, 1.5)


def _sample_noise(context: SynthesisContext) -> np.ndarray:
    return context.rng.standard_normal(context.sample_count, np.float32)
