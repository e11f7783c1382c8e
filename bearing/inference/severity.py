"""Add to a bearing verdict how urgent it is: the velocity, its ISO zone, rotor findings, a state and advice."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bearing.inference.evidence import Evidence, compute_evidence
from bearing.inference.findings import Finding
from bearing.inference.machine import MachineSpec
from bearing.inference.messages import format_advice
from bearing.inference.result import HEALTHY_LABELS, NORMAL, UNCERTAIN, Diagnosis, SpeedEstimate
from bearing.inference.rotor import detect_rotor_findings, find_peak
from bearing.io import RecordingStream
from bearing.vibration.candidates import COMPONENTS
from bearing.vibration.levels import resolve_unit
from bearing.vibration.quality import SignalQualityMeter
from bearing.vibration.velocity import (
    VELOCITY_BAND_HZ,
    ZONE_LIMITS,
    VelocityMeter,
    VelocitySpectrum,
    classify_zone,
    get_zone_limits,
)

STATES = ("ok", "watch", "alert", "danger")
ZONE_STATES = {"C": "watch", "D": "alert"}
HIGHEST_ZONE_LIMITS = max(ZONE_LIMITS.values())
"""A velocity above one of these limits is above that limit for every machine group and support."""
NO_SIGNAL = ("dead", "stopped")
MIN_SWEEP_RATIO = 1.02
"""The ratio of the highest to the lowest speed from which the speed counts as changing."""
NO_UNIT_NOTE = "The ISO zone needs the sensor's unit: give unit=, and scale= if the samples are not in that unit."


class ChannelMeter:
    """Measure what needs no model in one channel: its velocity, its rotor findings, and the curves of a report.

    Parameters
    ----------
    stream : RecordingStream
        The channel. Pass each of its blocks to `add_block`.
    machine : MachineSpec
    settings : mapping
        The arguments of `Predictor.diagnose` that describe the machine and the sensor.
    """

    def __init__(self, stream: RecordingStream, machine: MachineSpec, settings: Mapping[str, Any]) -> None:
        self.stream, self.machine = stream, machine
        self.scale = settings.get("scale") or 1.0
        self.unit = resolve_unit(stream.unit, unit=settings.get("unit"), scale=settings.get("scale"))
        self.zone_limits = get_zone_limits(settings.get("iso_group"), str(settings.get("support", "rigid")))
        self.velocity_meter = VelocityMeter(stream.sample_rate, machine.min_nominal_rpm)

    def add_block(self, block: np.ndarray) -> None:
        self.velocity_meter.add_block(block)

    @cached_property
    def spectrum(self) -> VelocitySpectrum | None:
        return self.velocity_meter.compute_velocity_spectrum(unit=self.unit, scale=self.scale)

    def add_measurements(self, diagnosis: Diagnosis) -> Diagnosis:
        """Return the channel's diagnosis with its levels, its velocity, its ISO zone and its rotor findings."""
        if not (levels := diagnosis.levels):  # The model refused the channel.
            quality_meter = SignalQualityMeter()
            for block in self.stream.iterate_blocks():
                quality_meter.add_block(block)
            levels = quality_meter.compute_levels(unit=self.unit, scale=self.scale)
            defect = quality_meter.detect_defect()
            diagnosis = replace(
                diagnosis, levels=levels, trouble=defect.kind if defect else "", notes=self.stream.notes
            )
        if not self.spectrum or diagnosis.trouble in NO_SIGNAL:
            return diagnosis
        velocity = self.spectrum.rms_mm_s
        zone = classify_zone(velocity, self.zone_limits) if velocity is not None and self.zone_limits else None
        findings = [
            replace(finding, values={"channel": diagnosis.channel, **finding.values})
            for finding in self._detect_rotor_findings(self.spectrum, diagnosis.speed)
        ]
        notes = [NO_UNIT_NOTE] if self.zone_limits and velocity is None else []
        if velocity is not None and (nyquist_hz := self.stream.sample_rate / 2) < VELOCITY_BAND_HZ[1]:
            notes.append(f"The velocity covers only up to {nyquist_hz:g} Hz, half the sample rate, so it may read low.")
        return replace(
            diagnosis,
            levels=replace(levels, velocity_mm_s=velocity, zone=zone),
            findings=(*diagnosis.findings, *findings),
            notes=(*diagnosis.notes, *notes),
        )

    def compute_evidence(self, diagnosis: Diagnosis) -> Evidence:
        """Read the channel again, and compute the curves for the window that supports the diagnosis best."""
        start_time = 0.0
        if diagnosis.scores and len(diagnosis.window_times):
            label = diagnosis.label if diagnosis.label in diagnosis.scores.keys() - {NORMAL} else None
            columns = [name == label if label else name != NORMAL for name in diagnosis.scores]
            start_time = diagnosis.window_times[diagnosis.window_scores[:, columns].max(axis=1, initial=0).argmax()]
        return compute_evidence(
            self.stream,
            self.spectrum,
            start_time=start_time,
            scale=self.scale,
            rpm_range=diagnosis.speed[:3] if diagnosis.speed else self._estimate_rpm_range(),
            angle=self.machine.angle,
            orders=diagnosis.orders or self.machine.orders,
            fault=diagnosis.label if diagnosis.label in COMPONENTS else None,
            demodulate=not diagnosis.error and diagnosis.trouble not in NO_SIGNAL,
        )

    def _estimate_rpm_range(self) -> tuple[float, float, float] | None:
        """Return the nominal speed, moved to the highest velocity peak near it, and the bounds of the speed."""
        if not (speeds := self.machine.speeds):
            return None
        rpm = 0.0
        if self.spectrum and not speeds.is_wide:
            rpm = 60 * find_peak(self.spectrum, speeds.min_rpm / 60, speeds.max_rpm / 60)
        return rpm if speeds.min_rpm < rpm < speeds.max_rpm else speeds.rpm, speeds.min_rpm, speeds.max_rpm

    def _detect_rotor_findings(self, spectrum: VelocitySpectrum, speed: SpeedEstimate | None) -> list[Finding]:
        if speed:
            is_sweeping = speed.highest > MIN_SWEEP_RATIO * speed.lowest
            return detect_rotor_findings(spectrum, speed.lowest / 1.01, speed.highest * 1.01, is_sweeping=is_sweeping)
        # In a wide range, 2× could be mistaken for 1×.
        if (speeds := self.machine.speeds) and not speeds.is_wide:
            return detect_rotor_findings(spectrum, speeds.min_rpm, speeds.max_rpm)
        return []


def add_state(diagnosis: Diagnosis, classes: Sequence[str]) -> Diagnosis:
    """Return a file's diagnosis with its `state` and `advice`, which take all of its channels into account.

    `classes` are those of the model. If none of them names a healthy bearing, the label says nothing about the state.
    """
    channels = diagnosis.channels or (diagnosis,)
    levels = [channel.levels for channel in channels if channel.levels]
    worst = max(levels, key=lambda channel: channel.velocity_mm_s or 0, default=None)
    velocity = worst.velocity_mm_s if worst else None
    zone = (worst.zone or classify_zone(velocity, HIGHEST_ZONE_LIMITS)) if worst and velocity else ""

    bearing_state = None
    if diagnosis.label == UNCERTAIN:
        bearing_state = "watch"
    elif diagnosis.label and has_healthy_class(classes):
        bearing_state = "ok" if diagnosis.label.lower() in HEALTHY_LABELS else "alert"
    state = max(filter(None, (bearing_state, ZONE_STATES.get(zone))), key=STATES.index, default=None)
    if bearing_state == "alert" and zone == "D":
        state = "danger"
    diagnosis = replace(diagnosis, findings=tuple(finding for channel in channels for finding in channel.findings))
    advice = format_advice(bearing_state, diagnosis.trouble, zone, velocity, diagnosis.findings)
    channels = tuple(add_state(channel, classes) for channel in diagnosis.channels)
    return replace(diagnosis, state=state, advice=advice, channels=channels)


def has_healthy_class(classes: Sequence[str]) -> bool:
    """Return whether one of a model's classes is recognisable as a healthy bearing."""
    return any(name.lower() in HEALTHY_LABELS for name in classes)
