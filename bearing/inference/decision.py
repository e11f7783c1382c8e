"""Search the speed in each window of one channel, and turn the calibrated probabilities into a verdict."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from bearing.inference.calibration import ABSENT_LOGIT, MIN_FULL_SAMPLE_RATE_HZ, Calibration, DecisionInput
from bearing.inference.findings import Finding, FindingCode
from bearing.inference.machine import MachineSpec
from bearing.inference.result import NORMAL, UNCERTAIN, DamageAssessment, ScoredWindows, SpeedEstimate, Verdict
from bearing.inference.thresholds import MULTILABEL, NOVELTY, REPORTING
from bearing.transforms import ImageMaker
from bearing.vibration.analysis import HarmonicFamily, Measurements, WindowFeatures, extract_window_features
from bearing.vibration.candidates import COMPONENTS, FamilySearch
from bearing.vibration.geometry import FaultOrders
from bearing.vibration.order_image import render_order_image
from bearing.vibration.order_layout import MAX_SLIP_RATIO
from bearing.vibration.quality import MIN_REVOLUTIONS

if TYPE_CHECKING:
    from bearing.transforms.envelope import EnvelopeTransform


class Decision(NamedTuple):
    """A verdict, with the measurements that it rests on."""

    verdict: Verdict
    strength: float
    """The strength of the evidence, which ranks the channels of one file."""
    speed: SpeedEstimate | None = None
    families: tuple[HarmonicFamily, ...] = ()
    """The non-synchronous harmonic families of the window that decides the verdict."""
    trouble: str = ""
    damage: DamageAssessment | None = None
    orders: FaultOrders | None = None
    """The geometry that fits the named fault best, if the geometry was estimated."""
    findings: tuple[Finding, ...] = ()


def supports_speed_search(transform: ImageMaker) -> bool:
    """Return whether a model with this transform searches the speed, and so uses a `DecisionEngine`."""
    return transform.requires_bearing and getattr(transform, "search_speed", False)


class DecisionEngine:
    """Measure each window of one channel in turn, and then decide the channel's verdict.

    Parameters
    ----------
    calibration : Calibration
        The model's calibrated decision.
    transform : ImageMaker
        The model's transform. `supports_speed_search` must hold for it.
    machine : MachineSpec
        The machine, with its speed range.
    sample_rate : float
        The sample rate of the windows, in Hz.
    """

    def __init__(
        self, calibration: Calibration, transform: ImageMaker, machine: MachineSpec, sample_rate: float
    ) -> None:
        assert machine.speeds
        self.calibration, self.sample_rate = calibration, sample_rate
        self.transform = cast("EnvelopeTransform", transform)
        self.speeds, self.orders, self.angle = machine.speeds, machine.orders, machine.angle
        self.geometries = machine.estimate.orders if machine.estimate else (machine.orders,)
        self.log_priors = np.log(machine.estimate.probabilities if machine.estimate else [1])
        self.inputs: list[DecisionInput] = []
        self.features: list[WindowFeatures] = []

    def search_window(self, start: int, window: np.ndarray) -> FamilySearch:
        """Compute the spectra and the harmonic families of the window that begins at sample `start`."""
        speeds = self.speeds
        compute = partial(self.transform.compute_spectra, sample_rate=self.sample_rate, orders=self.orders)
        if self.angle:
            revolutions = self.angle.interpolate(start / self.sample_rate, (start + len(window)) / self.sample_rate)
            rpm = 60 * float(revolutions[-1] - revolutions[0]) * self.sample_rate / len(window)
            return FamilySearch(compute(window, rpm=rpm, shaft_angle=revolutions, scales=(1, 1)))
        spectra = compute(window, rpm=speeds.rpm, scales=(speeds.min_rpm / speeds.rpm, speeds.max_rpm / speeds.rpm))
        if speeds.is_wide and spectra.shaft and not self.transform.candidates:  # An order image covers only 14%.
            rpm = spectra.shaft.order * speeds.rpm
            refined = compute(spectra.window, rpm=rpm, scales=(1 / MAX_SLIP_RATIO, MAX_SLIP_RATIO))
            spectra = refined.inherit_shaft_angle(spectra)
        return FamilySearch(spectra)

    def render_images(self, searches: Sequence[FamilySearch]) -> np.ndarray:
        """Render the network's input for each window and, within it, each geometry. Order images need a geometry."""
        pairs = [(search, orders) for search in searches for orders in self.geometries]
        if self.transform.candidates:
            return np.array([search.find_candidates(orders).table for search, orders in pairs])
        return np.array([render_order_image(search.window, orders) for search, orders in pairs if orders])

    def add_windows(self, searches: Sequence[FamilySearch], logits: np.ndarray) -> np.ndarray:
        """Keep the evidence of the next windows.

        Parameters
        ----------
        searches : sequence of FamilySearch
        logits : ndarray, shape (len(searches) * len(geometries), outputs)
            The network's output for `render_images`.

        Returns
        -------
        ndarray, shape (len(searches), len(COMPONENTS))
            The logits of the components, marginalized over the geometries.
        """
        for search, window_logits in zip(searches, np.split(logits, len(searches)), strict=True):
            joint = np.full((len(self.geometries), len(COMPONENTS)), ABSENT_LOGIT)
            if self.orders:
                joint[:, : logits.shape[1]] = window_logits[:, : len(COMPONENTS)] + self.log_priors[:, None]
            features = extract_window_features(search, self.geometries[joint.max(axis=1).argmax()])
            damage_logit = float(window_logits[0, -1]) if self.transform.candidates else 0.0
            self.inputs.append(DecisionInput(np.logaddexp.reduce(joint), damage_logit, features.measurements))
            self.features.append(features)
        return np.array([inputs.component_logits for inputs in self.inputs[-len(searches) :]])

    def decide_verdict(self, windows: ScoredWindows, agreement: float) -> Decision:
        """Decide on the mean evidence of all windows, unless a run of them shows a fault that the mean hides."""
        assessments = [self._assess_damage([inputs]) for inputs in self.inputs]
        damage = self._assess_damage(self.inputs) if len(assessments) > 1 else assessments[0]
        probabilities = np.array([assessment.probability for assessment in assessments])
        is_faulty = np.array([bool(self._select_components(assessment)) for assessment in assessments])
        indices, reasons = list(range(len(assessments))), []
        if not self._select_components(damage) and (run := windows.find_persistent_run(is_faulty)):
            indices = indices[run.indices]
            damage = self._assess_damage(self.inputs[run.indices])
            reasons.append(Finding(FindingCode.FAULT_INTERVAL, {"interval": run.interval}))
        components = self._select_components(damage)
        index = max(indices, key=lambda index: probabilities[index])
        features = self.features[index]
        decision = Decision(
            Verdict(UNCERTAIN, agreement),
            damage.probability,
            self._estimate_shaft_speed(),
            features.series,
            damage=damage,
        )

        def create_abstention(*findings: Finding) -> Decision:
            return decision._replace(verdict=decision.verdict.to_uncertain(*findings))

        if windows.is_familiar.mean() < NOVELTY.min_familiar_fraction:
            return create_abstention(Finding(FindingCode.NOVEL_SIGNAL))
        is_probable = damage.probability > self.calibration.min_fault_probability
        if is_probable and self.orders and self.speeds.is_wide and not decision.speed:
            fit = features.fits[max(COMPONENTS, key=damage.components.__getitem__)]
            values = {"frequency_hz": fit.hertz, "orders": self.orders, "speeds": self.speeds}
            return create_abstention(Finding(FindingCode.SPEED_UNKNOWN, values))
        if components:
            return self._name_fault(decision, components, [self.features[index] for index in indices], reasons)
        if finding := self._check_sufficiency(windows):
            is_stopped = finding.code == FindingCode.NOISE_ONLY and not finding.interval
            return create_abstention(finding)._replace(trouble="stopped" if is_stopped else "")
        # Heavy impacting rules out `normal`, unless it is periodic and the network attributes it to a harmless source.
        is_impacting = damage.inputs.measurements.impulsiveness >= REPORTING.min_impacting_kurtosis
        is_periodic = bool(features.series) or features.shaft_strength >= REPORTING.min_synchronous_strength
        is_improbable = damage.probability < self.calibration.max_normal_probability  # False for NaN.
        if not is_improbable or (is_impacting and not (is_periodic and damage.inputs.damage_logit < 0)):
            return create_abstention(*self._explain_damage(damage, features))
        if finding := self._check_sensitivity(damage):
            return create_abstention(finding)
        is_damaged = probabilities > self.calibration.min_fault_probability
        if is_damaged.mean() >= MULTILABEL.max_intermittent_fraction or windows.find_persistent_run(is_damaged):
            counts = {"fault_count": int(is_damaged.sum()), "window_count": len(is_damaged)}
            start = float(windows.start_times[is_damaged.argmax()])
            return create_abstention(Finding(FindingCode.INTERMITTENT_FAULT, counts | {"start": start}))
        findings = [
            Finding(FindingCode.UNRELATED_FAMILY, {"frequency_hz": family.hertz, "order": family.order})
            for family in features.series
            if not family.tonal and family.source not in COMPONENTS
        ]
        verdict = Verdict(NORMAL, agreement, (Finding(FindingCode.NO_DEFECT),))
        return decision._replace(verdict=verdict, findings=tuple(findings[:1]))

    def _assess_damage(self, inputs: Sequence[DecisionInput]) -> DamageAssessment:
        logits, damage_logit, measurements = (
            np.sum(field, axis=0) / len(inputs) for field in zip(*inputs, strict=True)
        )
        mean = DecisionInput(logits, float(damage_logit), Measurements(*measurements.tolist()))
        probability, components = self.calibration.predict(mean)
        return DamageAssessment(probability, dict(zip(COMPONENTS, components.tolist(), strict=True)), mean)

    def _select_components(self, damage: DamageAssessment) -> list[str]:
        """Return the most probable component and any others that the network is sure of, or none if it is unclear."""
        logits = dict(zip(COMPONENTS, damage.inputs.component_logits, strict=True))
        first, *others = sorted(COMPONENTS, key=lambda component: -damage.components[component])
        components = [first, *(other for other in others if logits[other] > REPORTING.min_secondary_logit)]
        probability = sum(damage.components[component] for component in components)
        return components if probability > self.calibration.min_fault_probability else []

    def _name_fault(
        self, decision: Decision, components: Sequence[str], windows: Sequence[WindowFeatures], reasons: list[Finding]
    ) -> Decision:
        fault = components[0]
        features = max(windows, key=lambda window: window.fits[fault].strength)
        fit, speed = features.fits[fault], decision.speed
        if fit.harmonic_count or fault != "ball":
            values = {"frequency_hz": fit.hertz, "count": fit.harmonic_count, "amplitude": fit.amplitude}
            finding = Finding(FindingCode.FAULT_HARMONICS, {"fault": fault} | values)
        else:
            values = {"frequency_hz": features.fits["cage"].hertz, "kurtosis": features.measurements.impulsiveness}
            finding = Finding(FindingCode.CAGE_MODULATED_IMPACTS, values)
        secondary = [Finding(FindingCode.SECONDARY_FAULT, {"fault": component}) for component in components[1:]]
        if not self.angle and not (features.rpm and abs(np.log(fit.implied_rpm / features.rpm)) < REPORTING.max_slip):
            speed = _summarize_speeds([window.fits[fault].implied_rpm for window in windows], windows, "fault")
        verdict = Verdict(fault, decision.verdict.agreement, (finding, *secondary, *reasons))
        return decision._replace(verdict=verdict, strength=1 + fit.strength, speed=speed, orders=features.orders)

    def _check_sufficiency(self, windows: ScoredWindows) -> Finding | None:
        """Find a condition of enough windows that the regressions were not fitted on, and that rules out `normal`."""
        hertz_rpm = max(features.rpm_if_hertz or 0 for features in self.features)
        speeds = {"rpm": hertz_rpm, "nominal_rpm": self.speeds.rpm, "corrected_rpm": 60 * self.speeds.rpm}
        # A window that is long enough at the nominal speed passes, even if the true speed is a little lower.
        min_rpm = 0 if self.speeds.is_wide else self.speeds.rpm
        rpms = np.array([max(features.rpm or self.speeds.min_rpm, min_rpm) for features in self.features])
        is_too_short = rpms * windows.window_seconds / 60 < REPORTING.revolution_tolerance * MIN_REVOLUTIONS
        has_isolated_impacts = [
            window.impact_count >= REPORTING.min_impact_count
            and window.measurements.impulsiveness < REPORTING.min_impacting_kurtosis
            for window in self.features
        ]
        for finding, flags in (
            (Finding(FindingCode.SPEED_IN_HERTZ, speeds), [bool(window.rpm_if_hertz) for window in self.features]),
            (Finding(FindingCode.NOISE_ONLY), [window.is_featureless for window in self.features]),
            (Finding(FindingCode.NOISE_LIMITED), [window.is_noise_limited for window in self.features]),
            (Finding(FindingCode.TOO_FEW_REVOLUTIONS), is_too_short),
            (Finding(FindingCode.ISOLATED_IMPACTS), has_isolated_impacts),
        ):
            if occurrence := windows.find_occurrence(np.array(flags)):
                return replace(finding, interval=occurrence.interval)
        return None

    def _check_sensitivity(self, damage: DamageAssessment) -> Finding | None:
        """Apply the stricter limits of `normal` to a recording in which a defect would show less than usual."""
        calibration = self.calibration
        if self.sample_rate < MIN_FULL_SAMPLE_RATE_HZ and damage.probability >= calibration.max_low_rate_probability:
            return Finding(FindingCode.LOW_SAMPLE_RATE, {"sample_rate": self.sample_rate})
        if not self.orders and damage.probability >= calibration.max_probability_without_orders:
            return Finding(FindingCode.ORDERS_NEEDED)
        return None

    def _explain_damage(self, damage: DamageAssessment, features: WindowFeatures) -> list[Finding]:
        """Describe the most telling evidence, where damage is too probable for `normal` and no component is named."""
        measurements = features.measurements
        if family := next((family for family in features.series if not family.tonal), None):
            values = {"family": family, "orders": features.orders, "speeds": self.speeds, "rpm": features.rpm}
            return [Finding(FindingCode.UNEXPLAINED_FAMILY, values)]
        if measurements.impulsiveness >= REPORTING.min_impacting_kurtosis:
            is_synchronous = features.shaft_strength >= REPORTING.min_synchronous_strength
            code = FindingCode.SYNCHRONOUS_IMPACTING if is_synchronous else FindingCode.RANDOM_IMPACTING
            return [Finding(code, {"kurtosis": measurements.impulsiveness})]
        likeliest = Finding(FindingCode.LIKELIEST_FAULT, {"fault": max(COMPONENTS, key=damage.components.__getitem__)})
        return [Finding(FindingCode.WEAK_SCORE), *([likeliest] if self.orders else [])]

    def _estimate_shaft_speed(self) -> SpeedEstimate | None:
        windows = [features for features in self.features if features.rpm]
        if 2 * len(windows) < len(self.features):
            return None
        return _summarize_speeds(
            [window.rpm or 0 for window in windows], windows, "tachometer" if self.angle else "shaft"
        )


def _summarize_speeds(rpms: Sequence[float], features: Sequence[WindowFeatures], source: str) -> SpeedEstimate:
    min_rpms, max_rpms = (np.array(rpms)[:, None] * [window.change for window in features]).T
    return SpeedEstimate(median(rpms), float(min_rpms.min()), float(max_rpms.max()), source)
