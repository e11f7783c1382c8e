"""A random machine: a bearing that may be damaged, among other sources of vibration."""

from dataclasses import dataclass

import numpy as np

from bearing.simulation import sources
from bearing.simulation.context import SynthesisContext
from bearing.vibration.geometry import FAULTS, FaultOrders


@dataclass(frozen=True)
class SimulatedMachine:
    """The ground truth of a simulated recording.

    Attributes
    ----------
    label : str
        ``normal``, a fault, or several faults joined by ``+``.
    rpm : float
        The mean shaft speed.
    orders : FaultOrders
        The true fault orders, including slip.
    sample_rate : float
        In Hz.
    samples : int
        The length of the recording.
    seed : tuple of int
        Determines the structure, the other sources and the severity of the faults.
    sweep : float
        The change of log speed from start to end.
    nuisances : tuple of str
        Sources that are always present and strong: ``belt``, ``cage`` or ``mains``.

    Examples
    --------
    >>> orders = FaultOrders(inner=5.415, outer=3.585, ball=2.357, cage=0.398)
    >>> machine = SimulatedMachine("inner+outer", 1500, orders, 12_000, 24_000, seed=(0,), sweep=0.3)
    >>> machine.synthesize().shape, round(machine.compute_shaft_angle()[-1])
    ((24000,), 50)
    """

    label: str
    rpm: float
    orders: FaultOrders
    sample_rate: float
    samples: int
    seed: tuple[int, ...]
    sweep: float = 0.0
    nuisances: tuple[str, ...] = ()

    def synthesize(self) -> np.ndarray:
        """Synthesize (samples,) float32 vibration with a standard deviation of about 1."""
        context = self._create_context()
        _add_background_sources(context, self.nuisances)
        _add_faults(context, self.label)
        vibration = np.fft.irfft(context.spectrum, context.sample_count) + context.tones
        vibration /= vibration.std()
        if context.sample_bernoulli(0.05):
            limit = context.rng.uniform(3, 6)
            vibration = vibration.clip(-limit, limit)
        return vibration.astype(np.float32)

    def compute_shaft_angle(self) -> np.ndarray:
        """Compute the shaft angle at each sample, in revolutions."""
        return self._create_context().shaft_angle

    def _create_context(self) -> SynthesisContext:
        return SynthesisContext(
            rpm=self.rpm,
            orders=self.orders,
            sample_rate=self.sample_rate,
            sample_count=self.samples,
            seed=self.seed,
            sweep=self.sweep,
        )


def _add_background_sources(context: SynthesisContext, nuisances: tuple[str, ...]) -> None:
    sources.add_noise(context)
    # A well balanced shaft has no harmonics, but one with vanes or looseness always has.
    has_shaft_harmonics = context.sample_bernoulli(0.8)
    for probability, add_source in (
        (has_shaft_harmonics, sources.add_shaft_harmonics),
        (0.3, sources.add_gear_mesh),
        (0.35 * has_shaft_harmonics, sources.add_vane_pass),
        (0.3 * has_shaft_harmonics, sources.add_looseness),
        (0.5, sources.add_motor_tones),
        (0.25, sources.add_random_impacts),
        (0.15, sources.add_adjacent_machine),
        (0.6, sources.add_waviness),
        (0.35, sources.add_ball_pass),
        (0.2, sources.add_confounding_tones),
    ):
        if context.sample_bernoulli(probability):
            add_source(context)
    for name, probability, add_nuisance in (
        ("mains", 0.15, sources.add_switching_spikes),
        ("belt", 0.12, sources.add_belt),
        ("cage", 0.15, sources.add_cage_fault),
    ):
        if name in nuisances:
            add_nuisance(context, context.sample_log_uniform(10, 60))
        elif context.sample_bernoulli(probability):
            add_nuisance(context, context.sample_log_uniform(0.1, 60))


def _add_faults(context: SynthesisContext, label: str) -> None:
    faults = [name for name in label.split("+") if name in FAULTS]
    # Two faults get about the same power, so that neither masks the other.
    power = context.sample_log_uniform(context.min_fault_power * len(faults), 60) if faults else 0.0
    masking_power = context.masking_power
    for fault in faults:
        context.masking_power = masking_power.copy()
        sources.add_fault(context, fault, power * context.sample_log_uniform(0.7, 1.4))
