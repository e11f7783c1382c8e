"""The text for each `Finding`: what was measured, its likely cause, and what to do."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from bearing.inference.findings import Finding, FindingCode
from bearing.inference.machine import SpeedRange
from bearing.vibration.analysis import HarmonicFamily
from bearing.vibration.geometry import FAULTS, FaultOrders
from bearing.vibration.quality import MIN_REVOLUTIONS, SLOW_RPM

COMPONENT_NAMES = {
    "ball": "a rolling element",
    "inner": "the inner race",
    "outer": "the outer race",
    "cage": "the cage",
}
FREQUENCY_NAMES = {"ball": "2×BSF", "inner": "BPFI", "outer": "BPFO", "cage": "FTF"}


def format_findings(findings: Iterable[Finding]) -> str:
    """Join the messages of `findings` into one sentence, without its capital and its full stop.

    >>> format_findings([Finding(FindingCode.SECONDARY_FAULT, {"fault": "outer"}, interval=(3, 12))])
    'from 3.0 s to 12.0 s, the outer race shows damage too'
    """
    return "; ".join(map(_format_finding, findings))


def _format_finding(finding: Finding) -> str:
    message, values = MESSAGES[finding.code], dict(finding.values)
    if fault := values.pop("fault", None):
        values |= {"component": COMPONENT_NAMES[fault], "symbol": FREQUENCY_NAMES[fault]}
    text = message.format(**values) if isinstance(message, str) else message(**values)
    return f"from {finding.interval[0]:.1f} s to {finding.interval[1]:.1f} s, {text}" if finding.interval else text


def _format_fault_harmonics(component: str, symbol: str, frequency_hz: float, count: int, amplitude: float) -> str:
    peaks = "a peak at" if count <= 1 else f"{count} harmonics of"
    return f"{peaks} {frequency_hz:.4g} Hz ({symbol}, {component}), up to {amplitude:.0f} times the noise floor"


def _format_unknown_speed(frequency_hz: float, orders: FaultOrders, speeds: SpeedRange) -> str:
    candidates = _format_candidates(frequency_hz, orders, speeds.min_rpm / 1.03, speeds.max_rpm * 1.03) or "a fault"
    return f"harmonics of {frequency_hz:.4g} Hz would be {candidates}, but the speed was not detected: measure it"


def _format_family(family: HarmonicFamily, orders: FaultOrders | None, speeds: SpeedRange, rpm: float | None) -> str:
    speed = "the shaft speed" if rpm else f"{speeds.rpm:.4g} rpm"
    cause = _format_cause(family, orders, speeds, rpm)
    return f"a harmonic family at {family.hertz:.4g} Hz ({family.order:.3g} × {speed}): {cause}"


def _format_cause(family: HarmonicFamily, orders: FaultOrders | None, speeds: SpeedRange, rpm: float | None) -> str:
    if family.source in FAULTS:
        match = f"{FREQUENCY_NAMES[family.source]} ({COMPONENT_NAMES[family.source]})"
        return f"it matches {match}, but the evidence is too weak to name the fault; record again soon"
    if family.source in SOURCE_MESSAGES:
        return SOURCE_MESSAGES[family.source]
    if speeds.rpm < SLOW_RPM and not rpm and family.order > 50:
        return f"that is far too fast for this shaft; if {speeds.rpm:g} is in hertz, give rpm={60 * speeds.rpm:g}"
    if family.order < 1.5:
        cage = ", the cage" if not orders and 0.3 < family.order < 0.5 else ""
        cause = f"it is too slow for a race or a rolling element, so suspect a belt{cage}, a rub or another shaft"
        harmonic = orders.ball / family.order if orders else 0
        if 2 <= round(harmonic) <= 4 and abs(harmonic / round(harmonic) - 1) < 0.005:
            return f"{cause}; but harmonic {round(harmonic)} matches BSF, so check the rolling elements too"
        return cause
    sidebands = {"shaft": "1× sidebands", "cage": "FTF sidebands", "": "no sidebands"}[family.sidebands]
    cause = f"it has {sidebands}, which suggests {COMPONENT_NAMES[family.suggests]}"
    if not orders:
        return f"{cause}; give the bearing to be sure"
    candidates = "" if rpm else _format_candidates(family.hertz, orders, speeds.min_rpm / 1.5, speeds.max_rpm * 1.5)
    check = f"check the speed, since it would be {candidates}" if candidates else "check the bearing's orders"
    return f"{cause}, but fits no order of this bearing; {check}, and look at other bearings and gears nearby"


def _format_candidates(frequency_hz: float, orders: FaultOrders, min_rpm: float, max_rpm: float) -> str:
    """List the faults that have this frequency at some speed from `min_rpm` to `max_rpm`."""
    candidates = {COMPONENT_NAMES[fault]: orders.get_fault_order(fault) for fault in FAULTS} | {"BSF": orders.ball}
    speeds = {name: 60 * frequency_hz / order for name, order in candidates.items()}
    return " or ".join(f"{name} at {rpm:.0f} rpm" for name, rpm in speeds.items() if min_rpm <= rpm <= max_rpm)


def _format_rotor_finding(
    template: str, frequency_hz: float, fraction: float, velocity_mm_s: float | None, **_: Any
) -> str:
    velocity = "" if velocity_mm_s is None else f"{velocity_mm_s:.3g} mm/s, "
    return template.format(f"{frequency_hz:.4g} Hz: {velocity}{fraction:.0%} of the velocity spectrum's power")


def format_advice(
    bearing_state: str | None, trouble: str, zone: str, velocity_mm_s: float | None, findings: Iterable[Finding]
) -> str:
    """Recommend the next steps, with the most urgent first.

    Parameters
    ----------
    bearing_state : {"ok", "watch", "alert"} or None
        The state that the bearing verdict alone gives.
    trouble : str
        `Diagnosis.trouble`.
    zone : str
        The lowest ISO zone that the velocity can be in, or an empty string.
    velocity_mm_s : float or None
    findings : iterable of Finding
    """
    steps = [ZONE_ADVICE[zone].format(velocity_mm_s)] if zone in ZONE_ADVICE else []
    codes = [finding.code for finding in findings]
    # Heavy unbalance causes shaft harmonics too, so it is corrected first.
    codes = [FindingCode.DOMINANT_1X] if FindingCode.DOMINANT_1X in codes else codes
    rotor_steps = [ROTOR_ADVICE[code] for code in codes if code in ROTOR_ADVICE]
    if steps and not rotor_steps:
        rotor_steps = ["Check the mounting, the alignment and the balance."]
    if bearing_state == "alert":
        steps.append("Plan to replace the bearing. Until then, check its lubrication and measure it weekly.")
    elif trouble:
        steps.append("Check the sensor, its range and that the machine runs, and record again.")
    elif bearing_state == "watch":
        steps.append("Follow up the reason for the uncertain verdict, and measure again within two weeks.")
    steps = list(dict.fromkeys(steps + rotor_steps))
    return " ".join(steps) or ("Measure again at the usual interval." if bearing_state else "")


ZONE_ADVICE = {
    "C": "At {:.3g} mm/s the vibration is too high for long-term running: correct it at the next planned stop.",
    "D": "At {:.3g} mm/s the vibration is high enough to cause damage: correct it as soon as possible.",
}
ROTOR_ADVICE = {
    FindingCode.UNRELATED_FAMILY: "Check the speed and the bearing, and compare the family with nearby parts.",
    FindingCode.DOMINANT_1X: "Inspect the rotor for deposits or lost parts, and balance it.",
    FindingCode.DOMINANT_2X: "Balancing does not reduce 2×: check the alignment and the coupling.",
    FindingCode.SHAFT_HARMONICS: "Check the hold-down bolts and the bearing fits for looseness.",
    FindingCode.TWICE_LINE: "Switch the motor off while measuring: if the peak vanishes at once, it is electrical.",
}

SOURCE_MESSAGES = {
    "mains": "it is a multiple of the line frequency, so suspect electrical interference",
    "cage": "it matches FTF, so suspect the cage, or a damaged rolling element passing through the load zone",
    "spin": "it matches BSF, so suspect a damaged rolling element",
}

MESSAGES: dict[FindingCode, str | Callable[..., str]] = {
    FindingCode.NOVEL_SIGNAL: "the signal is unlike anything in training",
    FindingCode.WINDOWS_DISAGREE: "the windows disagree",
    FindingCode.CLASS_CHANGES: (
        "the windows disagree: from {interval[0]:.1f} s to {interval[1]:.1f} s they show {label!r}, "
        "and mostly {majority_label!r}"
    ),
    FindingCode.FAULT_INTERVAL: "the fault shows from {interval[0]:.1f} s to {interval[1]:.1f} s",
    FindingCode.INTERMITTENT_FAULT: (
        "the windows disagree: {fault_count} of {window_count} show a fault, the first at {start:.1f} s"
    ),
    FindingCode.WEAK_SCORE: "there is some evidence of a fault, but too little to name it",
    FindingCode.NO_DEFECT: "no bearing defect detected",
    FindingCode.FAULT_HARMONICS: _format_fault_harmonics,
    FindingCode.SECONDARY_FAULT: "{component} shows damage too",
    FindingCode.CAGE_MODULATED_IMPACTS: (
        "impacting (envelope kurtosis {kurtosis:.1f}, against 2 for noise) with no clear peak at 2×BSF, in the pattern "
        "of a damaged rolling element that the cage carries through the load zone at {frequency_hz:.4g} Hz (FTF)"
    ),
    FindingCode.LIKELIEST_FAULT: "it points to {component}: record for longer, or again soon",
    FindingCode.UNEXPLAINED_FAMILY: _format_family,
    FindingCode.UNRELATED_FAMILY: (
        "a harmonic family at {frequency_hz:.4g} Hz ({order:.3g}×) that fits no fault order, "
        "as from a belt, the drive or another bearing"
    ),
    FindingCode.SYNCHRONOUS_IMPACTING: (
        "heavy impacting synchronous with the shaft (envelope kurtosis {kurtosis:.0f}, against 2 for noise): "
        "looseness, a rub or a broken tooth, which can mask a fault"
    ),
    FindingCode.RANDOM_IMPACTING: (
        "heavy impacting with no steady rate (envelope kurtosis {kurtosis:.0f}, against 2 for noise): "
        "a damaged rolling element or cage, contamination, dry running or cavitation"
    ),
    FindingCode.ISOLATED_IMPACTS: (
        "isolated hard impacts: a damaged rolling element, contamination, or something striking the machine"
    ),
    FindingCode.SPEED_UNKNOWN: _format_unknown_speed,
    FindingCode.SPEED_IN_HERTZ: (
        "the shaft seems to turn at {rpm:.0f} rpm: if {nominal_rpm:g} is its speed in hertz, give rpm={corrected_rpm:g}"
    ),
    FindingCode.SIGNAL_DEFECT: "{defect.reason}",
    FindingCode.FAULT_DESPITE_CLIPPING: "as it is, the signal points to {component}",
    FindingCode.NOISE_ONLY: (
        "the signal is white noise, with no sign of a turning shaft: "
        "check that the machine runs and the sensor is mounted"
    ),
    FindingCode.NOISE_LIMITED: (
        "the sensor's own noise covers the machine's resonances and the shaft's harmonics, and could cover a defect: "
        "check the speed, and measure closer to the bearing or with a more sensitive sensor"
    ),
    FindingCode.ORDERS_NEEDED: "no defect was found, but a faint one cannot be ruled out: give bearing= or orders=",
    FindingCode.LOW_SAMPLE_RATE: (
        "no defect was found, but at {sample_rate:g} Hz the resonances of early damage may be out of range: "
        "record at 10 kHz or more"
    ),
    FindingCode.PURE_TONE: "the signal is a pure tone, with no noise floor",
    FindingCode.NARROWBAND: "the signal has almost no energy in the resonance band: check the sensor and any filter",
    FindingCode.TOO_FEW_REVOLUTIONS: (
        f"the recording may span fewer than {MIN_REVOLUTIONS} revolutions: record for longer"
    ),
    FindingCode.DOMINANT_1X: partial(_format_rotor_finding, "suspected unbalance, since 1× dominates ({})"),
    FindingCode.DOMINANT_2X: partial(_format_rotor_finding, "2× dominates ({})"),
    FindingCode.SHAFT_HARMONICS: partial(_format_rotor_finding, "many shaft harmonics (multiples of {})"),
    FindingCode.TWICE_LINE: partial(_format_rotor_finding, "2× line frequency dominates ({})"),
}
