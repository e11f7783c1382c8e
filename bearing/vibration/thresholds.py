"""The tuned values with which vibration analysis decides what a spectrum shows.

A *peak height* is log(1 + power over the noise floor). The *strength* of a harmonic family is the sum, over its
first four harmonics, of the peak height above `HarmonicThresholds.noise_height`. Tolerances are relative unless a
unit is given. The pretrained model was trained and calibrated with these values.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class HarmonicThresholds:
    """Detection of harmonic families in envelope spectra."""

    noise_height: float = 1.4
    """Only peak height above this counts as evidence. One noise bin in twenty reaches it."""
    min_harmonic_power: float = 6
    """A harmonic is counted if its power exceeds the noise floor by this factor."""
    min_order: float = 0.2
    min_cycle_count: float = 4
    """A family's fundamental must be at least `min_order`, and repeat this often in the window."""
    max_family_count: int = 4
    tonal_search_weight: float = 0.8
    tonal_fit_weight: float = 0.55
    """Tones beat in any machine, so the untreated envelope has these weights in the search and in a fault's fit."""
    max_tonal_impact_ratio: float = 0.5
    """A family is tonal if the equalized bands show less than this fraction of its strength."""
    mask_width_bins: float = 1.5
    mask_tolerance: float = 0.006
    """A detected family's peaks are masked over this absolute plus relative half-width."""
    max_subharmonic_divisor: int = 24
    min_subharmonic_ratio: float = 0.6
    """A subharmonic is the fundamental if its peaks reach this fraction of the family's height."""
    min_sideband_carrier_order: float = 1.5
    min_sideband_ratio: float = 0.4
    min_sideband_height: float = 0.3
    """Sidebands must exceed `min_sideband_ratio` of the carrier's height by this much."""


@dataclass(frozen=True)
class ShaftSpeedThresholds:
    """Estimation of the shaft speed from its harmonics."""

    min_margin: float = 3.0
    min_score_ratio: float = 1.5
    """The best speed must outscore every alternative by `min_margin` and by this factor."""
    wide_range_ratio: float = 1.5
    min_wide_score_ratio: float = 1.2
    """The factor in a range wider than `wide_range_ratio`, where simple fractions of the true speed score well."""
    min_hum_excess: float = 3.0
    """A peak at line frequency is hum if it is this much higher than the peak at half that frequency."""
    min_speed_separation: float = 0.035
    """Speeds this far apart are alternatives, and not the flanks of one peak."""
    max_even_odd_ratio: float = 3
    """A candidate whose score falls by more than this factor without even harmonics is half the true speed."""
    range_padding: float = 1.01
    """The searched range exceeds the nominal one by this factor at both ends."""


@dataclass(frozen=True)
class TrackingThresholds:
    """Tracking of a speed that changes within a window."""

    max_log_change: float = 0.5
    min_log_change: float = 0.012
    """Bounds on the change of log speed. A smaller one moves the relevant peaks by less than a bin."""
    max_curvature: float = 0.12
    """The largest second Legendre coefficient of log speed that is searched."""
    min_z_score: float = 4.0
    """A speed curve is tracked if its agreement exceeds the median curve's by this many deviations."""
    max_noise_agreement: float = 250
    """In noise, no curve beats a constant speed by this much, scaled to one probe and one revolution."""
    min_sharpness_gain: float = 0.25
    """A speed curve is accepted if it raises the log power of the strongest peaks by this much."""


@dataclass(frozen=True)
class SourceThresholds:
    """Assignment of a harmonic family to the shaft, the line frequency or a bearing component."""

    resolution_bins: float = 0.3
    """The frequency uncertainty that is added to the tolerances, in FFT bins."""
    line_frequency_tolerance: float = 0.003
    first_harmonic_tolerance: float = 0.06
    """At 1× a measured speed. Motor slip puts sidebands close to that peak."""
    low_harmonic_tolerance: float = 0.03
    """At 2×, and the least tolerance at 1× a nominal speed."""
    high_harmonic_tolerance: float = 0.005
    max_shaft_harmonic: int = 40
    fault_tolerance: float = 0.015
    nominal_fault_tolerance: float = 0.025
    """At a fault order, with a measured and with a nominal speed."""
    tonal_shaft_tolerance: float = 0.012
    exact_shaft_tolerance: float = 0.003
    """Within these, the shaft takes precedence: for a tonal family, and for any family at 1× or 2×."""
    max_tonal_kurtosis: float = 2.3
    """Beating tones leave the envelope kurtosis below this."""
    min_shaft_sideband_order: float = 0.7
    """Sidebands at a closer spacing are the cage's."""
    min_fault_order: float = 1.5
    """A slower family suggests no race or ball."""


@dataclass(frozen=True)
class FeatureThresholds:
    """Selection of the harmonic families and strengths that a window reports."""

    min_strength: float = 6.0
    min_fault_strength: float = 4.8
    """A family is reported from these strengths: at any order, and at a fault order."""
    min_unknown_fault_order: float = 2.2
    """Without the bearing's orders, an unassigned family above this order may be a fault."""
    min_speed_margin: float = 4.0
    """A shaft speed with a smaller margin is neither reported nor used to assign families."""
    synchronous_tolerance: float = 0.0037
    line_tolerance: float = 0.0023
    """A candidate this close to a harmonic of the shaft, or of the line frequency, has no strength of its own."""
    slow_family_gain: float = 1.5
    """A harmonic of a family that is slower than the shaft may be this many times as high as its neighbours."""
    prior_weight: float = 0.125
    """The power of a candidate's prior probability that weights its strength."""
    line_synchronous_tolerance: float = 0.01
    """For a shaft that rotates at line frequency."""
    min_impact_power: float = 100
    min_impact_rise: float = 2
    """An impact has `min_impact_power` times its band's median, and this factor over the previous quarter turn."""
    max_noise_limited_ratio: float = 1.6
    """With no shaft harmonics, a floor whose deciles differ by at most this factor is the sensor's own."""
    max_flat_floor_ratio: float = 1.4
    """A noise floor is flat if its upper and lower deciles differ by at most this factor."""
    min_tone_amplitude: float = 5
    hum_tolerance: float = 0.003
    """A tone has `min_tone_amplitude` times the floor's, and is hum this close to a line frequency harmonic."""


@dataclass(frozen=True)
class QualityThresholds:
    """Detection of recordings that cannot show a fault."""

    max_flat_fraction: float = 0.5
    """A recording with a larger constant fraction is neither trained on nor classified."""
    max_clipped_fraction: float = 0.005
    max_extreme_count: int = 4
    """An unclipped signal may reach its minimum, or its maximum, this often."""
    sine_kurtosis_tolerance: float = 0.003
    """A signal this close to a sine's kurtosis repeats its peak value without clipping."""
    max_idle_rms_steps: float = 1.2
    max_idle_peak_steps: float = 8
    """A signal within both, in quantization steps, is the recorder's own noise."""
    max_rounding_steps: float = 1.5
    """A sample whose second difference is within this many quantization steps may be interpolated."""
    min_revolutions: int = 20
    min_sample_rate_hz: int = 4000
    """Impacts excite resonances in the kilohertz range, however slowly they repeat."""
    min_harmonic_count: int = 4
    """The bandwidth must contain this many harmonics of the highest fault frequency."""
    min_resonance_hz: int = 1200
    empty_band_db: float = -50
    """Octaves above `min_resonance_hz` that are this far below the loudest contain only filter leakage."""
    no_floor_db: float = -100
    """A signal whose noise floor is this far below its RMS is a pure tone."""
    slow_rpm: int = 200
    """A lower speed may be a frequency in hertz, given by mistake."""


@dataclass(frozen=True)
class TachometerThresholds:
    """Detection and validation of tachometer pulses."""

    min_revolutions: int = 8
    min_coverage: float = 0.85
    """The pulses must span this fraction of the recording."""
    hysteresis: float = 0.2
    """A pulse rises from this fraction of the signal's range below its middle to as far above."""
    interval_tolerance: float = 0.25
    max_irregular_fraction: float = 0.1
    """At most this fraction of intervals may miss a multiple of the local median by `interval_tolerance`."""
    max_split_interval: float = 1.3
    """Two intervals that total less than this many local medians are separated by a false pulse."""


HARMONIC_THRESHOLDS = HarmonicThresholds()
SHAFT_SPEED_THRESHOLDS = ShaftSpeedThresholds()
TRACKING_THRESHOLDS = TrackingThresholds()
SOURCE_THRESHOLDS = SourceThresholds()
FEATURE_THRESHOLDS = FeatureThresholds()
QUALITY_THRESHOLDS = QualityThresholds()
TACHOMETER_THRESHOLDS = TachometerThresholds()
