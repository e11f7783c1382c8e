"""Settings of a training run."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from bearing.config.fields import get_fields, make_unknown_name_error, setting
from bearing.config.models import ModelConfig
from bearing.config.plugins import TARGET_KEY, find_plugin_targets, is_import_path
from bearing.config.reading import READ_OPTIONS, ReadOptions
from bearing.config.transforms import ImageConfig
from bearing.utils.errors import InputError

_SETTINGS_BY_SOURCE = {
    "simulated": ("recordings", "seconds", "draw", "sample_rate"),
    "simulated_machines": ("recordings", "draw"),
    "cwru": ("draw",),
    "public": ("dataset", "channel"),
    "files": READ_OPTIONS,
}


@dataclass
class DataConfig(ReadOptions):
    """The source of the recordings, and their classes."""

    name: str = setting(
        "simulated",
        "The source; choose it with `data=NAME`.",
        choices=("simulated", "simulated_machines", "cwru", "files", "public"),
    )
    root: str | None = setting(None, "A directory with one directory per class, or of CWRU files or public sets.")
    dataset: str | None = setting(None, "For `data=public`: the name of a set of the `bearing-datasets` library.")
    manifest: str | None = setting(None, "A table with `file` and `label` columns, in place of `root`.")
    select: dict[str, Any] = setting({}, "Keep rows whose columns have these values; null matches a blank.")
    label: list[str] = setting(["label"], "The columns whose values, joined, name the class.")
    classes: dict[str, Any] = setting({}, "Classes by name instead, each with its own selection.")
    faults: list[str] = setting([], "Give each of these classes a yes or no; the only other is `normal`.")
    recordings: int = setting(4, "Simulated recordings: per class, or machines in all.", at_least=1)
    seconds: float = setting(4.0, "Length of each recording of `data=simulated`.", above=0, at_most=3600)
    draw: int = setting(0, "Seeds the simulator, and CWRU's `unseen_part` column.", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.simulated and (self.root or self.manifest):
            raise InputError("The simulator reads no files. Add data=files, or name a CWRU experiment.")
        if self.name == "files" and not (self.root or self.manifest):
            raise InputError("data=files needs data.root=DIRECTORY (a directory per class) or data.manifest=TABLE.")
        if self.name == "public" and (self.manifest or not self.dataset):
            raise InputError(
                "data=public needs data.dataset=NAME, and no manifest. `bearing-datasets list` has the names."
            )
        if not all(isinstance(selection, dict) for selection in self.classes.values()):
            raise InputError("Each of data.classes needs a selection, such as {inner: {fault: inner}}.")

    @property
    def simulated(self) -> bool:
        return self.name.startswith("simulated")

    def find_unused_settings(self) -> Iterator[tuple[list[str], str]]:
        """Yield the settings that this source does not use, with the reason."""
        source = "a manifest" if self.manifest else f"data={self.name}"
        unused = {"recordings", "seconds", "draw", "dataset", *READ_OPTIONS} - {
            *_SETTINGS_BY_SOURCE["files" if self.manifest else self.name]
        }
        hint = ". Choose a sensor with data.select.sensor=fan_end" if source == "data=cwru" else ""
        yield sorted(unused - {"channel"}), f"{source} does not use it"
        yield sorted(unused & {"channel"}), f"{source} does not use it{hint}"
        if self.manifest:
            yield ["root"], "data.manifest lists the files, with paths that start from its own directory"
        if self.classes:
            yield ["label"], "data.classes names the classes"


@dataclass
class WindowConfig:
    """How recordings are resampled and cut into windows."""

    resample: bool = setting(True, "Bring all recordings to one sample rate and one bandwidth.")
    sample_rate: float | None = setting(None, "That rate in Hz; null is the lowest in the data.", above=0)
    length: int | None = setting(None, "Samples in a window; null suits the rate.", at_least=32, at_most=2**22)
    seconds: float | None = setting(None, "The window's duration, in place of `length`.", above=0)
    revolutions: float | None = setting(
        None, "Shaft revolutions in a window, in place of `length`; a shorter span is one window.", above=0
    )
    about_revolutions: float | None = setting(
        None, "Roughly this many revolutions where a recording has an `rpm`, and `length` where it has none.", above=0
    )
    overlap: float = setting(0.5, "The fraction of a window that the next one repeats.", at_least=0, below=1)
    test_hop: int | None = setting(None, "Samples between validation or test windows instead.", at_least=1)
    test_count: int | None = setting(None, "Space this many test windows over each span instead.", at_least=1)
    first_samples: int | None = setting(None, "Use only this many samples of each recording.", at_least=32)


@dataclass
class SplitConfig:
    """How recordings are divided into training, validation and test data."""

    name: str = setting(
        "time", "The kind of split; choose it with `split=NAME`.", choices=("auto", "time", "group", "column", "random")
    )
    train: float = setting(0.6, "The fraction for training. The test gets what is left.", above=0, below=1)
    validation: float = setting(0.2, "The fraction for validation.", at_least=0, below=1)
    column: str | None = setting(None, "The column that names the groups or, for `split=column`, the parts.")
    train_groups: list[Any] | None = setting(None, "Train on these values of the column only.")
    validation_groups: list[Any] | None = setting(None, "Validate on these groups; drawn when null.")
    test_groups: list[Any] | None = setting(None, "Test on these groups; drawn when null.")
    seed: int | None = setting(None, "Seeds the draw of the three parts; null is `seed`.", at_least=0, below=2**31)
    shots: int | None = setting(None, "Draw only this many training windows of each class.", at_least=1)

    def __post_init__(self) -> None:
        if self.train + self.validation >= 1:
            raise InputError("split.train and split.validation must leave a fraction for the test.")
        if self.name != "group" and (self.test_groups or self.validation_groups):
            raise InputError("split.test_groups and split.validation_groups need split=group.")
        if self.train_groups and self.name not in ("group", "time"):
            raise InputError("split.train_groups needs split=group or split=time.")
        if self.column is None and (self.name == "column" or self.train_groups):
            raise InputError("This split needs split.column=NAME.")
        if self.column and not self.train_groups and self.name in ("time", "random"):
            raise InputError(f"split={self.name} holds out no column. Add split=group.")


@dataclass
class AugmentConfig:
    """Random changes to the training windows."""

    offsets: bool = setting(False, "Cut training windows at fresh offsets in every epoch.")
    rotate: bool = setting(False, "Move a random fraction of each from its start to its end. It reads no new samples.")
    speed: float = setting(0.0, "Change their speed by up to this fraction.", at_least=0, at_most=0.15)
    noise_share: float = setting(0.0, "Add white noise to this fraction of them.", at_least=0, at_most=1)
    noise_db: list[float] = setting([-6.0, 12.0], "The range of its signal-to-noise ratio.")

    def __post_init__(self) -> None:
        if len(self.noise_db) != 2 or self.noise_db[0] > self.noise_db[1]:
            raise InputError("augment.noise_db needs a lowest and a highest ratio, such as [-6,12].")

    @property
    def is_active(self) -> bool:
        return bool(self.offsets or self.rotate or self.speed or self.noise_share)


@dataclass
class LoaderConfig:
    """How batches are drawn and loaded."""

    batch_size: int = setting(32, "Windows in a training step, on each device.", at_least=1)
    epoch_size: int | None = setting(None, "Windows in an epoch; null is as many as there are.", at_least=1)
    workers: int = setting(0, "Processes that make or read the training batches.", at_least=0)
    on_device: Any = setting(
        "auto",
        "Cut, augment and transform windows on the training device; `auto` does so on a GPU, if there are no workers.",
    )

    def __post_init__(self) -> None:
        if self.on_device != "auto" and not isinstance(self.on_device, bool):
            raise InputError(f"loader.on_device={self.on_device} is not valid: it must be auto, true or false.")
        if self.on_device is True and self.workers:
            raise InputError("loader.workers would have no effect: loader.on_device=true uses no worker processes.")


TRAINER_ARGUMENTS = (
    *("logger", "fast_dev_run", "min_epochs", "min_steps", "limit_val_batches", "limit_test_batches"),
    *("limit_predict_batches", "overfit_batches", "val_check_interval", "check_val_every_n_epoch"),
    *("num_sanity_val_steps", "log_every_n_steps", "enable_checkpointing", "enable_model_summary"),
    *("gradient_clip_algorithm", "benchmark", "inference_mode", "use_distributed_sampler", "profiler"),
    *("detect_anomaly", "barebones", "plugins", "sync_batchnorm", "reload_dataloaders_every_n_epochs"),
    *("default_root_dir", "enable_autolog_hparams", "model_registry"),
)
"""The arguments of Lightning's Trainer that have no field, listed so that a typo is refused before torch loads."""


@dataclass
class TrainerConfig:
    """Arguments of Lightning's Trainer."""

    max_epochs: int = setting(10, "Epochs to train.", at_least=1)
    max_steps: int = setting(-1, "Stop after this many steps; -1 is no limit.", at_least=-1)
    accelerator: str = setting("auto", "Where to compute.", choices=("auto", "cpu", "gpu", "cuda", "mps"))
    devices: Any = setting(1, "Devices on each node: a count, a list of indices, or `auto` for all.")
    num_nodes: int = setting(1, "Nodes.", at_least=1)
    strategy: Any = setting("auto", "A strategy of Lightning's; `auto` is `ddp` on several devices.")
    precision: str = setting(
        "auto", "Of the training steps; `auto` takes bfloat16 where the hardware has it. Evaluation is in float32."
    )
    gradient_clip_val: float | None = setting(1.0, "Clip the gradient's norm to this.", above=0)
    accumulate_grad_batches: int = setting(1, "Batches in an optimiser step.", at_least=1)
    limit_train_batches: Any = setting(None, "Cut a network's epochs to this many batches, or this fraction.", above=0)
    max_time: str | None = setting(None, "Stop training after this long, as `DD:HH:MM:SS`.")
    deterministic: bool = setting(False, "Ask a GPU for repeatable algorithms.")
    enable_progress_bar: bool = setting(True, "Show progress.")
    options: dict[str, Any] = setting({}, "Any other argument of Lightning's Trainer. `trainer.KEY=VALUE` adds one.")

    def __post_init__(self) -> None:
        for name in self.options.keys() - {*TRAINER_ARGUMENTS}:
            names = [f"trainer.{key}" for key in (*get_fields(self), *TRAINER_ARGUMENTS)]
            raise make_unknown_name_error("setting", f"trainer.{name}", [*names, "callbacks.NAME._target_"])
        if not isinstance(self.options.get("logger", False), bool):
            raise InputError("trainer.logger must be true or false. Name a logger with logger._target_=package.Class.")
        if self.devices == 0 or not (isinstance(self.devices, int | list) or self.devices == "auto"):
            raise InputError("trainer.devices must be a count, a list of indices such as [0,1], or auto.")
        if self.max_steps == 0:
            raise InputError("trainer.max_steps=0 would train nothing.")
        if not isinstance(self.limit_train_batches, int | float | None):
            raise InputError("trainer.limit_train_batches must be a number.")

    @property
    def distributed(self) -> bool:
        """Whether the run may have several processes."""
        return self.device_count * self.num_nodes > 1 or self.strategy != "auto"

    @property
    def device_count(self) -> int:
        """Devices on each node. For `auto` and -1, this asks torch."""
        if self.devices in ("auto", -1):
            import torch

            return 1 if self.accelerator == "cpu" else max(1, torch.cuda.device_count())
        return len(self.devices) if isinstance(self.devices, list) else self.devices


@dataclass
class EvaluationConfig:
    """How the test split is scored."""

    enabled: bool = setting(True, "Score the test split. Sweep trials never do.")
    noise_db: float | None = setting(None, "Add white noise to the test windows, at this signal-to-noise ratio.")


@dataclass
class WandbConfig:
    """Logging to Weights & Biases."""

    mode: str = setting(
        "auto",
        "`auto` is online when you are logged in, except on your own files.",
        choices=("auto", "online", "offline", "disabled"),
    )
    project: str | None = setting(None, "The W&B project; null is `WANDB_PROJECT`, or else `bearing`.")
    entity: str | None = setting(None, "The W&B team.")
    name: str | None = setting(None, "The run's name; null is its directory's.")
    group: str | None = setting(None, "The run's group; null is none, or the study's name for its trials.")
    tags: list[str] = setting([], "The run's tags.")
    upload_checkpoint: bool = setting(False, "Upload `best.ckpt`.")
    upload_recordings: bool = setting(False, "Upload the recordings' files.")


@dataclass
class ComponentConfig:
    """A class from any package, with its arguments."""

    _target_: str | None = setting(None, "The import path of a class; null keeps the built-in one.")
    options: dict[str, Any] = setting({}, "Its arguments. A sibling key of `_target_` adds one.")

    @property
    def specification(self) -> dict[str, Any] | None:
        """The mapping that `instantiate` takes, or None without a target."""
        return {TARGET_KEY: self._target_} | self.options if self._target_ else None


@dataclass
class CallbacksConfig:
    """Lightning callbacks, each under a name of the user's choice."""

    options: dict[str, Any] = setting({}, "Lightning callbacks. `callbacks.NAME._target_=package.Class` adds one.")

    def __post_init__(self) -> None:
        for name, specification in self.options.items():
            if specification is not None and not (isinstance(specification, dict) and specification.get(TARGET_KEY)):
                raise InputError(f"callbacks.{name} needs callbacks.{name}._target_=package.Class.")


@dataclass
class RunConfig:
    """The top-level settings of a run."""

    seed: int = setting(0, "Seeds the split, the weights and the order of batches.", at_least=0, below=2**31)
    output_dir: str | None = setting(None, "The run directory; null is a new one under `checkpoints/`.")
    cache_dir: str | None = setting(None, "Images and downloads; null is `BEARING_CACHE`, or the user's cache.")


@dataclass
class Config(RunConfig):
    """All settings of a training run."""

    data: DataConfig = field(default_factory=DataConfig)
    window: WindowConfig = field(default_factory=WindowConfig)
    split: SplitConfig = field(default_factory=SplitConfig)
    image: ImageConfig = field(default_factory=ImageConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    loader: LoaderConfig = field(default_factory=LoaderConfig)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    test: EvaluationConfig = field(default_factory=EvaluationConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    module: ComponentConfig = field(default_factory=ComponentConfig)
    loss: ComponentConfig = field(default_factory=ComponentConfig)
    optimizer: ComponentConfig = field(default_factory=ComponentConfig)
    scheduler: ComponentConfig = field(default_factory=ComponentConfig)
    logger: ComponentConfig = field(default_factory=ComponentConfig)
    callbacks: CallbacksConfig = field(default_factory=CallbacksConfig)

    def __post_init__(self) -> None:
        for name in COMPONENT_SECTIONS:
            component = getattr(self, name)
            if isinstance(component, ComponentConfig) and component.options and not component._target_:
                raise InputError(f"{name}.{min(component.options)} needs {name}._target_=package.Class.")

    @property
    def weights_path(self) -> str | None:
        """The file or run directory that `model.weights` names, if it names one."""
        weights = getattr(self.model, "weights", None)
        return None if weights == "imagenet" else weights

    @property
    def plugin_paths(self) -> list[str]:
        """The import paths in this config that a file may name only with `allow=`."""
        components = [vars(getattr(self, name)) for name in (*COMPONENT_SECTIONS, "trainer")]
        names = [name for name in (self.image.name, self.model.name) if is_import_path(name)]
        return [*names, *find_plugin_targets(components)]


SECTIONS: dict[str, type] = {
    "data": DataConfig,
    "window": WindowConfig,
    "split": SplitConfig,
    "augment": AugmentConfig,
    "loader": LoaderConfig,
    "trainer": TrainerConfig,
    "test": EvaluationConfig,
    "wandb": WandbConfig,
}
"""The sections whose settings do not depend on a choice, as those of `image` and `model` do."""

COMPONENT_SECTIONS: dict[str, type] = {
    **dict.fromkeys(("module", "loss", "optimizer", "scheduler", "logger"), ComponentConfig),
    "callbacks": CallbacksConfig,
}
"""The sections that name classes by `_target_`."""

MODULES = {"adaptation": "bearing.tasks.adaptation.AdaptationModule"}
"""Short names for `module=`, and their import paths."""
