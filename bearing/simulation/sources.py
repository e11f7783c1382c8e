"""The vibration sources of a simulated machine: bearing faults, and the noise, tones and impacts around them.

Each function adds to a `SynthesisContext`. `power` is relative to the noise and the earlier sources.
"""

import numpy as np

from bearing.simulation.context import SynthesisContext
from bearing.simulation.physics import create_impulse_train
from bearing.vibration.geometry import FAULTS


def add_fault(context: SynthesisContext, fault: str, power: float) -> None:
    """Add the impacts of an ``inner``, ``outer`` or ``ball`` defect."""
    rng, order = context.rng, context.orders.get_fault_order(fault)
    drift = context.sample_log_uniform(0.002, 0.035) if fault == "ball" else context.sample_log_uniform(0.001, 0.015)
    angles = context.sample_impact_angles(order, jitter=context.sample_log_uniform(0.002, 0.03), drift=drift)
    amplitudes = context.sample_amplitudes(angles)
    amplitudes *= sample_ball_loads(context, angles) if fault == "ball" else sample_race_loads(context, fault, angles)
    if context.sample_bernoulli(0.3):
        # A wide spall causes one impact as a ball enters it, and another as it leaves.
        angles = np.concatenate([angles, angles + rng.uniform(0.03, 0.3) / order])
        amplitudes = np.concatenate([amplitudes, amplitudes * rng.uniform(-1, 1)])
    # It takes more power to show a ball's broad peaks, or to distinguish strictly periodic impacts from tones.
    min_fault_power = context.min_fault_power * (2.5 if fault == "ball" else 1.3 if context.variability < 1 else 1)
    context.add_response(context.create_impulses(angles, amplitudes), power=max(power, min_fault_power))


def sample_race_loads(context: SynthesisContext, fault: str, angles: np.ndarray) -> np.ndarray:
    """Sample the relative load on a race's defect at each impact angle, in revolutions."""
    loads = np.ones(len(angles))
    if fault == "inner":
        # An axial load is uniform around the bearing.
        loads *= context.sample_load_zone_gain(
            angles, extent=50 if context.sample_bernoulli(0.15) else context.sample_log_uniform(0.12, 4)
        )
    elif context.sample_bernoulli(0.5 * context.variability):
        # Unbalance rotates part of the load with the shaft.
        loads *= context.sample_load_zone_gain(angles, extent=context.sample_log_uniform(0.5, 10))
    if context.sample_bernoulli(0.4 * context.variability):
        # The balls differ slightly in diameter.
        ball_count = round(context.orders.inner + context.orders.outer)
        loads *= np.resize(context.rng.lognormal(0, context.rng.uniform(0.1, 0.6), ball_count), len(angles))
    return loads


def sample_ball_loads(context: SynthesisContext, angles: np.ndarray) -> np.ndarray:
    """Sample the relative load on a ball's defect at each impact angle, in revolutions."""
    cage = context.orders.cage
    loads = context.sample_load_zone_gain(angles * cage, extent=context.sample_log_uniform(0.3, 10))
    # An oval housing and a rotating load also modulate the load on a ball.
    for order in (2 * cage, 1 - cage):
        if context.sample_bernoulli(0.3):
            loads *= context.sample_load_zone_gain(angles * order, extent=context.sample_log_uniform(0.6, 4))
    # The two races transmit an impact differently.
    loads[::2] *= context.rng.uniform(0.5, 1)
    if context.sample_bernoulli(0.5 * context.variability):
        # The spin axis drifts, so the defect strikes only intermittently.
        loads *= np.exp(
            context.rng.uniform(0.5, 1.5) * context.sample_drift(angles, context.sample_log_uniform(2, 15)).clip(max=1)
        )
    return loads


def add_cage_fault(context: SynthesisContext, power: float) -> None:
    """Add the impacts or friction of a cracked cage, at FTF. No ball or race is damaged."""
    rng, cage = context.rng, context.orders.cage
    cycle_angles = context.sample_impact_angles(
        cage, jitter=context.sample_log_uniform(0.001, 0.05), drift=context.sample_log_uniform(0.0005, 0.02)
    )
    if context.sample_bernoulli(0.25):
        friction_noise = rng.standard_normal(context.sample_count, np.float32)
        context.add_response(
            friction_noise
            * context.sample_load_zone_gain(cage * context.shaft_angle, extent=context.sample_log_uniform(0.05, 1)),
            power=power,
        )
    else:
        context.add_response(context.sample_periodic_impacts(cycle_angles, cage), power=power)


def add_ball_pass(context: SynthesisContext) -> None:
    """Add the weak impacts of healthy balls that pass through the load zone."""
    orders = context.orders
    order = orders.outer if context.sample_bernoulli(0.65) else orders.inner
    angles = context.sample_impact_angles(
        order, jitter=context.sample_log_uniform(0.01, 0.15), drift=context.sample_log_uniform(0.001, 0.01)
    )
    impacts = context.create_impulses(angles, context.rng.lognormal(0, 0.5, len(angles)))
    context.add_response(impacts, power=context.min_fault_power * context.rng.uniform(0.05, 0.3))


def add_waviness(context: SynthesisContext) -> None:
    """Add the tones of race and ball waviness, which a healthy bearing has at its fault frequencies."""
    orders = context.orders
    for fault, probability in {"outer": 0.75, "inner": 0.6, "ball": 0.2}.items():
        if context.sample_bernoulli(probability):
            tones = context.sample_harmonics(
                orders.get_fault_order(fault),
                context.shaft_angle,
                count=int(context.sample_log_uniform(8, 120)),
                snr_db=context.rng.uniform(5, 25),
            )
            context.tones += tones * context.sample_modulation(
                orders.get_modulation_order(fault) * context.shaft_angle, depth=context.rng.uniform(0, 1.5)
            )


def add_noise(context: SynthesisContext) -> None:
    """Add the modulated background noise."""
    noise = context.rng.standard_normal(context.sample_count, np.float32)
    orders = context.orders
    # Healthy balls that pass through the load zone modulate the rolling noise slightly.
    base_depth = 0.16 * context.min_fault_power
    for probability, order, depth in (
        (0.5, 1, 0.3),
        (0.15, orders.cage, 2 * base_depth),
        (0.4, orders.outer, base_depth),
        (0.25, orders.inner, base_depth),
    ):
        if context.sample_bernoulli(probability):
            noise *= context.sample_modulation(order * context.shaft_angle, depth=depth * context.rng.random())
    if context.sample_bernoulli(0.2):
        noise *= np.exp(
            context.rng.uniform(0, 0.5) * context.sample_drift(context.shaft_angle, context.sample_log_uniform(0.5, 20))
        )
    context.spectrum += np.fft.rfft(noise) * context.background


def add_shaft_harmonics(context: SynthesisContext) -> None:
    """Add tones at multiples of the shaft speed."""
    count = int(context.sample_log_uniform(3, 300))
    context.tones += context.sample_harmonics(1, context.shaft_angle, count=count, snr_db=context.rng.uniform(0, 28))
    if context.sample_bernoulli(0.85):
        low_harmonic_count = int(context.rng.integers(1, 4))
        context.tones += context.sample_harmonics(
            1, context.shaft_angle, count=low_harmonic_count, snr_db=context.rng.uniform(10, 45)
        )


def add_gear_mesh(context: SynthesisContext) -> None:
    """Add gear mesh tones, modulated by both shafts."""
    tooth_count, mating_tooth_count = context.rng.integers(11, 70, 2)
    mesh = context.sample_harmonics(tooth_count, context.shaft_angle, count=5, snr_db=context.rng.uniform(20, 50))
    mesh *= context.sample_modulation(context.shaft_angle, depth=context.rng.uniform(0, 0.8))
    context.tones += mesh * context.sample_modulation(
        context.shaft_angle * tooth_count / mating_tooth_count, depth=context.rng.uniform(0, 0.6)
    )


def add_vane_pass(context: SynthesisContext) -> None:
    """Add vane pass tones and modulated turbulence."""
    vane_count = _sample_integer_order(context, 2, 12)
    context.tones += context.sample_harmonics(
        vane_count, context.shaft_angle, count=8, snr_db=context.rng.uniform(15, 45)
    )
    turbulence = context.rng.standard_normal(context.sample_count, np.float32)
    turbulence *= context.sample_modulation(vane_count * context.shaft_angle, depth=context.rng.uniform(0.05, 0.8))
    context.add_response(turbulence, power=context.sample_log_uniform(0.3, 10))


def add_looseness(context: SynthesisContext) -> None:
    """Add the impacts of rubs and loose parts, at the same angles in every revolution."""
    order = _sample_integer_order(context, 1, 6) if context.sample_bernoulli(0.5) else 1
    angles = context.sample_impact_angles(order, jitter=context.sample_log_uniform(0.001, 0.03), drift=0)
    amplitudes = np.resize(context.rng.lognormal(0, context.rng.uniform(0, 0.8), order), len(angles))
    amplitudes *= context.sample_amplitudes(angles)
    context.add_response(context.create_impulses(angles, amplitudes), power=context.sample_log_uniform(0.1, 20))


def add_motor_tones(context: SynthesisContext) -> None:
    """Add hum, and slot and inverter tones that are modulated at twice the supply frequency."""
    rng = context.rng
    if context.sample_bernoulli(0.5):
        supply_order = rng.choice([50, 60]) / context.shaft_hz
    else:
        supply_order = rng.integers(1, 5) * rng.uniform(1, 1.05)
    nominal_angle = context.times * context.shaft_hz
    context.tones += context.sample_harmonics(supply_order, nominal_angle, count=12, snr_db=rng.uniform(5, 35))
    for carrier, angles in (
        (float(rng.integers(20, 70)), context.shaft_angle),
        (rng.uniform(0.2, 1) * context.bandwidth_hz / context.shaft_hz, nominal_angle),
    ):
        carrier_tones = context.sample_harmonics(carrier, angles, count=3, snr_db=rng.uniform(15, 50))
        context.tones += carrier_tones * context.sample_modulation(
            2 * supply_order * nominal_angle, depth=rng.uniform(0.2, 2)
        )


def add_switching_spikes(context: SynthesisContext, power: float) -> None:
    """Add rectifier spikes, synchronous with the line frequency."""
    line_hz = context.rng.choice([50, 60]) * context.rng.normal(1, 0.0007)
    period = context.sample_rate / (line_hz * context.rng.choice([1, 2, 2, 2, 3, 6]))
    positions = np.arange(context.rng.random() * period, context.sample_count, period)
    spikes = create_impulse_train(
        positions, context.rng.lognormal(0, 0.2, len(positions)), sample_count=context.sample_count
    )
    context.add_response(spikes, power=power)


def add_belt(context: SynthesisContext, power: float) -> None:
    """Add the impacts of a belt joint, often with a harmonic at a fault order."""
    order = context.sample_log_uniform(0.2, 0.95)
    if context.sample_bernoulli(0.5):
        fault_order = context.orders.get_fault_order(context.rng.choice(FAULTS))
        order = fault_order / np.ceil(fault_order / order) * context.rng.uniform(0.99, 1.01)
    cycle_angles = context.sample_impact_angles(
        order, jitter=context.sample_log_uniform(0.0005, 0.02), drift=context.sample_log_uniform(0.0001, 0.005)
    )
    context.add_response(context.sample_periodic_impacts(cycle_angles, order), power=power)


def add_random_impacts(context: SynthesisContext) -> None:
    """Add impacts at random times."""
    count = int(context.sample_log_uniform(1, 10 * context.revolutions))
    angles = context.rng.uniform(0, context.revolutions, count)
    context.add_response(
        context.create_impulses(angles, context.rng.lognormal(0, 1, count)), power=context.sample_log_uniform(0.1, 30)
    )


def add_adjacent_machine(context: SynthesisContext) -> None:
    """Add impacts from another bearing or shaft, at an order that matches no fault."""
    fault_orders = np.array([context.orders.get_fault_order(fault) for fault in FAULTS])
    order = context.sample_log_uniform(0.3, 1.5 * fault_orders.max())
    if context.sample_bernoulli(0.2):
        order = context.rng.choice(fault_orders) * context.rng.uniform(0.88, 1.12)
    if np.abs(order / fault_orders - 1).min() > 0.035:
        angles = context.sample_impact_angles(order, jitter=0.01, drift=context.sample_log_uniform(0.0005, 0.01))
        amplitudes = context.rng.lognormal(0, 0.3, len(angles))
        context.add_response(context.create_impulses(angles, amplitudes), power=context.sample_log_uniform(0.1, 20))


def add_confounding_tones(context: SynthesisContext) -> None:
    """Add tones that lie or beat at a fault frequency, without any impacts."""
    order = context.orders.get_fault_order(context.rng.choice(FAULTS)) * context.rng.uniform(0.98, 1.02)
    snr_db = context.rng.uniform(20, 100)
    if context.sample_bernoulli(0.3):
        context.tones += context.sample_harmonics(order, context.shaft_angle, count=3, snr_db=snr_db)
    elif context.sample_bernoulli(0.6):
        # The harmonics of a distorted wave are phase-locked, which raises its kurtosis slightly.
        harmonics = np.arange(1, context.rng.integers(2, 11))
        harmonics = harmonics[harmonics * order * context.shaft_hz < context.bandwidth_hz]
        phases = (2 * np.pi * (order * context.shaft_angle % 1)).astype(np.float32)
        level = context.background.mean() * 10 ** (snr_db / 20) / np.sqrt(context.sample_count)
        for harmonic in harmonics.tolist():
            context.tones += np.float32(level / harmonic) * np.sin(harmonic * phases)
    else:
        carrier = context.sample_log_uniform(0.02, 0.9) * context.bandwidth_hz / context.shaft_hz
        for tone in (carrier, carrier + order):
            context.tones += context.sample_harmonics(tone, context.shaft_angle, count=1, snr_db=snr_db)


def _sample_integer_order(context: SynthesisContext, low: int, high: int) -> int:
    """Sample an integer order, often the nearest to a fault order, which is the hardest negative."""
    if context.sample_bernoulli(0.35):
        return round(context.orders.get_fault_order(context.rng.choice(FAULTS)))
    return int(context.rng.integers(low, high + 1))
