"""Options of the commands other than `train` and `inspect`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from bearing.config.fields import make_unknown_name_error, setting
from bearing.config.reading import ReadOptions
from bearing.utils.errors import InputError

BASELINES = ("forest", "rqa", "wdcnn")


@dataclass
class EvaluateOptions:
    """Options of `evaluate`."""

    checkpoint: str | None = setting(None, "The checkpoint to score.")
    allow: str | None = setting(None, "Packages that the checkpoint may import its network or transform from.")
    noise_db: float | None = setting(None, "Add white noise to the windows, at this signal-to-noise ratio.")
    accelerator: str = setting("auto", "Where to compute.", choices=("auto", "cpu", "gpu", "cuda", "mps"))
    output_dir: str | None = setting(None, "Where the results go; null is a new directory under `checkpoints/`.")
    cache_dir: str | None = setting(None, "As for training.")


@dataclass
class ExportOptions:
    """Options of `export`."""

    checkpoint: str | None = setting(None, "The checkpoint or run directory to export.")
    output: str | None = setting(None, "The file to write; null is the checkpoint's name, ending in `.onnx`.")
    allow: str | None = setting(None, "Packages that the checkpoint may import its network or transform from.")


@dataclass
class StudyOptions:
    """Options that all studies share."""

    output_dir: str | None = setting(
        None, "The study's directory; null is one under `checkpoints/`, named after the settings."
    )
    keep_checkpoints: bool = setting(False, "Keep every trial's best weights.")


@dataclass
class SweepOptions(StudyOptions):
    """Options of `sweep`."""

    count: int | None = setting(
        None, "Choices of settings to try; null is `run_cap`, the whole grid, or 20.", at_least=1
    )
    seeds: int = setting(1, "Run each choice with this many seeds, and rank by their mean.", at_least=1)


@dataclass
class CrossValidateOptions(StudyOptions):
    """Options of `crossvalidate`."""

    column: str | None = setting(None, "Take each value of this column in turn; null repeats the run's split.")
    mode: str = setting("hold_out", "Test on each value, or train on it.", choices=("hold_out", "train_on"))
    seeds: int = setting(1, "Repeat with this many seeds.", at_least=1)
    baselines: list[str] = setting(["forest"], "Run these beside each recipe: any of `forest`, `rqa` and `wdcnn`.")

    def __post_init__(self) -> None:
        if self.mode == "train_on" and self.column is None:
            raise InputError("mode=train_on needs column=NAME, whose values it trains on in turn.")
        for name in self.baselines:
            if name not in BASELINES:
                raise make_unknown_name_error("baseline", name, BASELINES)


@dataclass
class ReproduceOptions(StudyOptions):
    """Options of `reproduce`."""

    draws: int | None = setting(None, "Random draws of each case; null follows the protocol.", at_least=1)
    only: str | None = setting(None, "Run only the cases whose settings hold all of these words.")


_BEARING_SETTINGS = ("bearing", "balls", "ball_diameter", "pitch_diameter", "contact_angle")
_RECORDING_SETTINGS = ("rpm", "tachometer", "pulses_per_turn", "unit", "scale")


@dataclass
class OrderOptions:
    """A bearing's fault frequencies, in shaft orders."""

    inner: float | None = setting(None, "Or its fault frequencies in shaft orders: the inner race.", above=0)
    outer: float | None = setting(None, "The outer race.", above=0)
    ball: float | None = setting(None, "The ball's spin frequency, not twice it.", above=0)
    cage: float | None = setting(None, "The cage; derived when null.", above=0)


@dataclass
class MachineOptions(ReadOptions):
    """Options for the model, the files and the machine, which `diagnose` and `monitor` share."""

    channel: str | None = setting(None, "Where files have several channels: a name, an index, a list, or `all`.")
    checkpoint: str | None = setting(None, "A trained model; null is the pretrained one, for unseen bearings.")
    allow: str | None = setting(None, "Packages that the checkpoint may import its network or transform from.")
    manifest: str | None = setting(None, "A table of files, with any of these settings as columns.")
    rpm: str | None = setting(None, "The shaft's speed, to within 12%, or a range such as 1200-1500.")
    tachometer: str | None = setting(None, "The channel with a tachometer's signal, its pulse times, or the rpm.")
    pulses_per_turn: float | None = setting(None, "Its pulses in a turn; null is 1, or what fits rpm.", above=0)
    unit: str | None = setting(None, "The sensor's unit, such as g or m/s2, where the files do not state it.")
    scale: float | None = setting(None, "How many of that unit a sample of 1 stands for.", above=0)
    bearing: str | None = setting(None, "The bearing's ISO number, such as 22216, or its name in your own table.")
    bearings: str | None = setting(None, "Your own table: a `bearing` column, with geometry or orders beside it.")
    balls: int | None = setting(None, "Or its geometry: rolling elements in a row.", at_least=3)
    ball_diameter: float | None = setting(None, "Their diameter.", above=0)
    pitch_diameter: float | None = setting(None, "The pitch diameter, in the same unit.", above=0)
    contact_angle: float | None = setting(None, "The contact angle in degrees; null is 0.", at_least=0)

    def get_diagnose_arguments(self, orders: OrderOptions, columns: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return the keywords of `Predictor.diagnose` for one file, with precedence for its manifest `columns`.

        >>> options = MachineOptions(rpm="1480", bearing="6205")
        >>> options.get_diagnose_arguments(OrderOptions(), {"rpm": 900, "site": "north"})
        {'rpm': 900, 'bearing': '6205'}
        """
        columns = columns or {}
        keywords = self.get_read_arguments(columns) | {
            name: columns.get(name, getattr(self, name)) for name in _RECORDING_SETTINGS
        }
        bearing_settings = {name: getattr(self, name) for name in _BEARING_SETTINGS}
        bearing_settings |= {f"orders_{fault}": order for fault, order in asdict(orders).items()}
        # A row with any bearing column replaces all bearing settings.
        keywords |= {name: columns[name] for name in bearing_settings if name in columns} or bearing_settings
        return {name: value for name, value in (keywords | {"bearings": self.bearings}).items() if value is not None}


@dataclass
class DiagnoseOptions(MachineOptions):
    """Options of `diagnose`."""

    format: str = setting("table", "What is printed.", choices=("table", "json", "csv"))
    iso_group: int | None = setting(
        None, "For the ISO 20816-3 zone: 1 over 300 kW, 2 from 15 kW.", at_least=1, at_most=2
    )
    support: str = setting("rigid", "How the machine is mounted, for its ISO zone.", choices=("rigid", "flexible"))
    fail_on: str | None = setting(
        None,
        "From this state up, exit with 3 for `watch`, 4 for `alert` or 5 for `danger`.",
        choices=("watch", "alert", "danger"),
    )
    report: str | None = setting(None, "Write an HTML page with the evidence to this file.")
    device: str = setting("cpu", "Where the model runs.", choices=("cpu", "cuda"))


@dataclass
class MonitorOptions(DiagnoseOptions):
    """Options of `monitor`."""

    channel: str | None = setting("all", "The channels to follow: all, a name or index, or a list.")
    manifest: str | None = setting(None, "A table of files. Its columns may be `machine`, `time` and `repaired` too.")
    baseline: str = setting(
        "auto",
        "The healthy recordings: the first N, those up to a date, or a directory; `auto` is 20, or 5 in 20 days.",
    )
    repaired: str | None = setting(
        None, "Start a new baseline at this date or file, or at MACHINE:DATE in a plant. Separate several with commas."
    )
    interval: str | None = setting(None, "The time between recordings that have no date, such as 10min.")
    max_age: str | None = setting(
        None, "A machine is overdue once its newest file is this old, such as 2d; null follows its recording interval."
    )
    date_order: str | None = setting(None, "How to read a date like 03/04/25.", choices=("dmy", "mdy", "ymd", "none"))
    format: str = setting(
        "table",
        "What is printed; `worklist` is CSV with a row for each machine that needs work.",
        choices=("table", "json", "csv", "worklist"),
    )
    report: str | None = setting(None, "Write an HTML page with the state, trends and evidence to this file.")
    cache_dir: str | None = setting(None, "Where measurements are kept, so that a second run reads only new files.")
    archive_dir: str | None = setting(
        None, "Where measurements outlive their files, so that deleting old ones keeps the baseline; or `none`."
    )
    dataset: str | None = setting(None, "Follow the runs to failure of a public data set.")
    demo: bool = setting(False, "Follow a simulated pump whose bearing wears out.")
