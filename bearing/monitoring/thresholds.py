"""The tuned values that decide a machine's state."""

from dataclasses import dataclass

DAY_SECONDS = 86_400


@dataclass(frozen=True)
class OperatingThresholds:
    """Limits that separate a running machine from a stopped one, and a complete file from a truncated one."""

    stop_drop_db: float = 15.0
    """A channel this far below its running level is on a stopped machine, or is detached."""
    max_speed_gain_db_per_decade: float = 60.0
    """Vibration grows at most with the cube of the speed."""
    white_tolerance_db: float = 1.5
    """The bands of white noise lie within this distance of one level."""
    min_duration_fraction: float = 0.75
    """A recording is truncated if it is shorter than this fraction of each of the five before it."""


@dataclass(frozen=True)
class BaselineThresholds:
    """The composition of a baseline, and the limits that follow from it."""

    min_count: int = 3
    """The smallest baseline."""
    default_count: int = 20
    """The size of the baseline with `baseline=auto`."""
    short_count: int = 5
    """The size from which a baseline may end early: at the first impacts, or after `max_span_seconds`."""
    max_span_seconds: float = 20 * DAY_SECONDS
    """With `baseline=auto`, a baseline that spans this time is complete, so that a monthly route is compared early."""
    additional_count: int = 12
    """The size of an additional baseline, for a speed or sample rate that the first one lacks."""
    speed_tolerance: float = 0.1
    """Recordings are comparable if the logarithms of their speeds differ by at most this."""
    sample_rate_tolerance: float = 0.03
    """The same for their sample rates."""
    min_high_band_db: float = 0.7
    """The lowest limit of a band from 1 kHz up."""
    min_low_band_db: float = 4.0
    """The lowest limit of a band under 1 kHz, which varies more with the process."""
    min_overall_db: float = 0.7
    """The lowest limit of the overall level."""
    min_kurtosis_db: float = 3.0
    """The lowest limit of the envelope kurtosis."""
    min_envelope_peak_db: float = 6.0
    """The lowest limit of the envelope spectrum's highest peak."""
    min_other_db: float = 3.0
    """The lowest limit of the broadband level, and of the levels at 1× and 2×."""
    speed_allowance_db: float = 70.0
    """A limit rises by this per unit of log speed from the nearest baseline recording: 0.7 dB for each 1%."""
    other_speed_margin_db: float = 3.0
    """Added to the limits in a comparison with a baseline at another speed."""


@dataclass(frozen=True)
class AlarmThresholds:
    """What counts as evidence of damage, and when it raises `watch`, `alert` or `danger`.

    `benchmarks/runs_to_failure.py` varies the first three, to assess each test rig with values selected without it.
    """

    deviation_count: float = 3.5
    """A limit lies this many standard deviations over the baseline's median, and more for a short baseline."""
    step_db: float = 1.0
    """A step exceeds every settled level by this: twice this in a high band, and four times in a low one."""
    growth_db: float = 0.6
    """Growth raises the settled level by this, scaled as for a step, in each of three equal periods."""
    confirmation_count: int = 3
    """An indicator must exceed its limit in this many consecutive recordings, so that one impact raises nothing."""
    settling_count: int = 8
    """A level has settled once it has lasted this many recordings."""
    reset_count: int = 10
    """`watch` ends this many recordings after the last impacts, growth or defect frequency."""
    hold_db: float = 3.0
    """After impacts or a defect frequency, `watch` lasts while a high band stays this far over its earlier level."""
    weak_fraction: float = 0.5
    """At such a level, this fraction of an envelope indicator's limit counts as weak impacts."""
    alert_margin_db: float = 6.0
    """A high band this far over its level before the alarm is a second sign of damage."""
    danger_broadband_db: float = 9.0
    """In `alert`, this increase of the broadband level is `danger`."""
    max_change_db: float = 14.0
    """No change of load, speed or mounting explains this increase of the overall level, or this growth of a band."""
    source_margin_db: float = 3.0
    """Of two channels in the same state, the first remains the reported one until the other exceeds it by this."""


@dataclass(frozen=True)
class DiagnosisThresholds:
    """Which recordings the model diagnoses, and when its labels confirm a defect frequency."""

    initial_count: int = 10
    """This many recordings at the start, and after each repair, are all diagnosed."""
    stride: int = 8
    """After them, one in this many is."""
    alarm_stride: int = 2
    """The same for a channel in alarm."""
    min_gap_seconds: float = 2 * DAY_SECONDS
    """A recording after a longer pause, as on a route, is always diagnosed."""
    min_name_count: int = 2
    """In an alarm, a component is named once this many diagnoses agree on it."""
    vote_count: int = 3
    """A defect frequency is confirmed when this many of the last `window_count` diagnoses name the same fault."""
    window_count: int = 5


@dataclass(frozen=True)
class ConditionThresholds:
    """Limits on the data and the baseline, beyond which a machine cannot be `ok`."""

    missed_interval_count: int = 3
    """A machine is overdue after this many recording intervals."""
    max_pause_seconds: float = 100 * DAY_SECONDS
    """The longest recurring pause that is tolerated, and the maximum age where no interval is known."""
    sudden_rise_db: float = 5.0
    """An unconfirmed increase is `watch` if it is this far over its limit."""
    min_level_drop_count: int = 6
    """A drop in level is reported once it has lasted this many recordings."""
    max_shape_deviation_db: float = 2.0
    """Two spectra have the same shape if half of their bands agree to within this, after a common offset."""
    min_long_stop_count: int = 20
    min_long_stop_seconds: float = 7 * DAY_SECONDS
    """A stop of this many recordings and this duration may be a disconnected sensor."""
    max_baseline_growth_db: float = 3.0
    """A baseline is noted as rising if a level grows by more than this."""
    max_baseline_limit_db: float = 8.0
    """A baseline is noted as unsteady if the limit of its overall level is above this."""
    max_baseline_kurtosis_db: float = 4.0
    """A baseline is impulsive if its envelope kurtosis is this far over that of noise."""
    max_baseline_peak_db: float = 26.0
    """A baseline's envelope peak of this height is noted. Most damaged bearings have one, and many healthy machines."""


OPERATING = OperatingThresholds()
BASELINES = BaselineThresholds()
ALARMS = AlarmThresholds()
DIAGNOSES = DiagnosisThresholds()
CONDITIONS = ConditionThresholds()
