"""Settings of the transforms. Fitting fills in what was left open, and the result is the transform's state."""

from dataclasses import dataclass
from typing import Any

from bearing.config.fields import setting
from bearing.utils.errors import InputError


@dataclass
class ImageConfig:
    """The choice of transform."""

    name: str = setting("", "The kind of image; choose it with `image=NAME`.")


@dataclass
class PluginImageConfig(ImageConfig):
    """Settings of a transform from another package."""

    options: dict[str, Any] = setting({}, "Arguments for the transform's constructor. `image.KEY=VALUE` adds one.")


@dataclass
class ThresholdConfig(ImageConfig):
    """The recurrence threshold."""

    threshold: Any = setting(
        "window",
        "A distance in standard deviations of the window; `fitted` for one from the training data; "
        "or `window` for each window's own.",
        choices=("window", "fitted"),
        above=0,
    )
    black_share: float = setting(0.5, "The recurrence rate that sets a threshold.", above=0, below=1)
    absolute: bool = setting(False, "Keep the sensor's units, so that gain matters, as in the paper.")
    fit_on: str | None = setting(None, "Fit on the training windows of this class only.")
    combine: str = setting(
        "stack",
        "With several channels: `stack` each one's plot, the `cross` plot of each pair, or the `joint` plot of all.",
        choices=("stack", "cross", "joint"),
    )

    def __post_init__(self) -> None:
        if type(self.threshold) not in (str, int, float):
            raise InputError("image.threshold must be a number, `window` or `fitted`.")


@dataclass
class RecurrenceConfig(ThresholdConfig):
    """Settings of the standard recurrence plot."""

    lag: int = setting(0, "0 gives the standard plot, and more gives Algorithm A.", at_least=0)
    size: int = setting(227, "The plot shows this many samples of each window.", at_least=8, at_most=2048)


@dataclass
class ColourRecurrenceConfig(ThresholdConfig):
    """Settings of the colour recurrence plot."""

    lags: list[int] | None = setting(None, "Lags between the axes; fitted when null.", at_least=1)
    dimension: int | None = setting(
        5, "Axes when the lags are fitted; null asks false nearest neighbours.", at_least=2, at_most=12
    )
    lag_method: str = setting(
        "validation",
        "How lags are fitted.",
        choices=("validation", "search", "geometric", "autocorrelation", "mutual_information"),
    )
    max_lag: int = setting(30, "The largest lag that fitting tries.", at_least=1)
    planes: str = setting(
        "channels",
        "The paper's `mean` of all planes; `groups` of short, middle and long lags as red, green and blue; "
        "or all planes as `channels`.",
        choices=("mean", "groups", "channels"),
    )
    groups: list[list[int]] | None = setting(None, "Your own groups of planes, numbered from 0.", at_least=0)
    power: float | None = setting(None, "Threshold this power mean of the distances instead: -1 is the harmonic mean.")
    shape: list[int] | None = setting(None, "Rows and columns; null is the largest square.", at_least=1)
    rows: int | None = setting(None, "Fold the window into this many rows instead; 1 leaves it a line.", at_least=1)
    tune: list[str] = setting(
        [],
        "Which of `threshold`, `lags` and `shape` to choose on validation data, starting from the settings above.",
    )
    colour_map: str = setting(
        "gray", "Colours for the network when there is one channel.", choices=("gray", "jet", "viridis")
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_pair(self.shape)
        if not {*self.tune} <= {"threshold", "lags", "shape"}:
            raise InputError(f"image.tune={self.tune} is not valid: it takes threshold, lags and shape.")
        if self.tune and (self.threshold == "window" or self.power is not None):
            raise InputError("image.tune needs one threshold for all planes: image.threshold=fitted image.power=null.")
        if self.power is not None and self.combine != "stack":
            raise InputError(f"image.combine={self.combine} thresholds each plane, so it needs image.power=null.")
        if self.lags is not None and not 1 <= len(self.lags) <= 11:
            raise InputError("image.lags needs 1 to 11 lags, such as [3,5,7,9].")


@dataclass
class SpectrumConfig(ImageConfig):
    """Settings of the spectrum image."""

    shape: list[int] = setting([64, 128], "Rows and columns.", at_least=2, at_most=4096)
    filled: bool = setting(True, "Fill the area under the line.")
    thick: bool = setting(False, "Draw with a pen one pixel wide, as matplotlib does, instead of a hairline.")
    decibels: float | None = setting(
        60.0, "The range shown, around the mean level; null is linear, up to the peak.", above=0
    )
    segment: int | None = setting(256, "Length of the Welch segments; null is one plain FFT.", at_least=16)

    def __post_init__(self) -> None:
        _require_pair(self.shape)


@dataclass
class AmplitudesConfig(ImageConfig):
    """Settings of the FFT amplitudes."""

    absolute: bool = setting(False, "Keep the sensor's units instead of scaling to the peak.")


@dataclass
class SpeedConfig(ImageConfig):
    """Settings of a transform that can use the shaft speed."""

    use_speed: bool = setting(True, "Show shaft orders, if the training recordings have an `rpm`.")


@dataclass
class RecurrenceRateConfig(SpeedConfig):
    """Settings of the recurrence-rate image."""

    signal_lags: int = setting(64, "Planes of the signal, at lags from 1 sample up.", at_least=2, at_most=512)
    envelope_lags: int = setting(
        24, "Planes of the envelope, at lags that divide one turn of the shaft evenly.", at_least=2, at_most=192
    )
    thresholds: list[float] = setting([0.5, 1.0, 2.0], "Distances, in standard deviations of the window.", above=0)
    flatten: bool = setting(True, "Flatten the spectrum first, so that faint resonances count beside loud ones.")
    shape: list[int] = setting([1, 1], "Rows and columns of cells.", at_least=1, at_most=128)

    def __post_init__(self) -> None:
        _require_pair(self.shape)
        if not self.thresholds:
            raise InputError("image.thresholds needs at least one distance, such as [1].")


@dataclass
class FaultAlignedConfig(ImageConfig):
    """Settings of `image=fault_recurrence` and `image=fault_spectrum`."""

    simulated_machines: int = setting(
        0, "Simulate this many machines, and add those of your classes to the training data.", at_least=0
    )
    show_ball: bool | None = setting(None, "Show 2×BSF; null hides it if the classes are `normal` and race faults.")


@dataclass
class EnvelopeConfig(ImageConfig):
    """Settings of the envelope order image."""

    search_speed: bool = setting(False, "Allow for a speed 12% off, not 3%, and check for unexplained evidence.")
    follow_speed: bool = setting(False, "Follow a speed that changes within a window. It needs search_speed.")
    candidates: bool = setting(False, "A table of candidate harmonic families, as the pretrained model reads.")

    def __post_init__(self) -> None:
        if self.follow_speed and not self.search_speed:
            raise InputError("image.follow_speed needs image.search_speed=true.")
        if self.candidates and not self.search_speed:
            raise InputError("image.candidates needs image.search_speed=true.")


def _require_pair(shape: list[int] | None) -> None:
    if shape is not None and len(shape) != 2:
        raise InputError(f"image.shape={shape} is not valid: give rows and columns, such as [64,64].")


IMAGES: dict[str, type[ImageConfig]] = {
    "colour_recurrence": ColourRecurrenceConfig,
    "recurrence": RecurrenceConfig,
    "recurrence_shares": RecurrenceRateConfig,
    "spectrum": SpectrumConfig,
    "steady_spectra": SpeedConfig,
    "profile": ImageConfig,
    "fingerprint": SpeedConfig,
    "amplitudes": AmplitudesConfig,
    "waveform": ImageConfig,
    "fault_recurrence": FaultAlignedConfig,
    "fault_spectrum": FaultAlignedConfig,
    "envelope": EnvelopeConfig,
}
