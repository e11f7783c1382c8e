"""Create the DataModule and the LightningModule that a config describes."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from bearing.config.compose import to_overrides
from bearing.config.models import NeighbourConfig
from bearing.config.plugins import import_object
from bearing.config.schema import Config
from bearing.config.validation import reject_settings
from bearing.data.datamodule import BearingDataModule
from bearing.data.preparation import PreparedData, RecordingSet, prepare_data, read_recording_set
from bearing.data.recipe_selection import compose_for_recordings
from bearing.datasets.sources import list_labelled_entries
from bearing.tasks.base import BearingModule
from bearing.tasks.classification import NetworkModule
from bearing.tasks.twodpca import NeighbourModule
from bearing.transforms import image_maker
from bearing.utils.errors import InputError
from bearing.utils.filesystem import get_cache_directory


def build(*arguments: str | Mapping[str, Any]) -> tuple[BearingDataModule, BearingModule]:
    """Create the DataModule and the LightningModule that `bearing train` would use, for a Trainer of your own.

    Parameters
    ----------
    *arguments : str, or one DictConfig or dict
        The settings of `bearing train`, apart from those that configure the Trainer.

    Examples
    --------
    >>> data, module = build("data.recordings=1", "image=spectrum", "model=twodpca")
    >>> data.classes, data.image_shape
    (['ball', 'inner', 'normal', 'outer'], (1, 64, 128))
    """
    mappings = [argument for argument in arguments if isinstance(argument, Mapping)]
    if mappings and len(arguments) > 1:
        raise InputError("build takes either key=value strings or one mapping. Merge them with OmegaConf.merge.")
    settings = mappings[0] if mappings else list(map(str, arguments))
    config = compose_for_recordings(settings)
    overrides = to_overrides(settings)
    prefixes = ("trainer.", "wandb.", "logger.", "callbacks.", "model.patience", "model.settling", "output_dir")
    accepted = {"trainer.gradient_clip_val", *(["wandb.mode"] if config.wandb.mode == "disabled" else [])}
    unused = [key for key in overrides if key.startswith(prefixes) and key not in accepted]
    reject_settings(config, overrides, unused, "that is up to your own Trainer, its logger and callbacks")
    data = create_datamodule(config, prepare_from_config(config, read_recordings(config)))
    return data, create_module(config).prepare(data)


def read_recordings(config: Config) -> RecordingSet:
    """Read and resample the recordings that `config.data` selects."""
    cache_directory = get_cache_directory(config.cache_dir)
    entries = list_labelled_entries(config.data, cache_directory)
    return read_recording_set(entries, config.window, cache_directory, simulated=config.data.simulated)


def prepare_from_config(config: Config, recordings: RecordingSet) -> PreparedData:
    """Split `recordings`, cut windows and fit the transform, as `config` says."""
    transform = image_maker(config.image.name, **_get_arguments(config.image))
    return prepare_data(recordings, transform, config.window, config.split, faults=config.data.faults, seed=config.seed)


def create_datamodule(config: Config, task: PreparedData) -> BearingDataModule:
    """Create the DataModule that serves `task` with the loader and augmentation settings of `config`."""
    return BearingDataModule.from_task(task, config)


def create_module(config: Config) -> BearingModule:
    """Create the LightningModule of `config`. Its layers are built when it first meets the data."""
    arguments = _get_arguments(config.model)
    base: type[BearingModule] = NeighbourModule if isinstance(config.model, NeighbourConfig) else NetworkModule
    if base is NeighbourModule:
        arguments["method"] = config.model.name
    else:
        del arguments["patience"], arguments["settling"]
        arguments |= {"network": config.model.name, "seed": config.seed}
        arguments["gradient_clip_val"] = config.trainer.gradient_clip_val
        arguments |= {name: getattr(config, name).specification for name in ("loss", "optimizer", "scheduler")}
    if not config.module._target_:
        return base(**arguments)
    module_type = import_object(config.module._target_)
    if not (isinstance(module_type, type) and issubclass(module_type, base)):
        raise InputError(
            f"With model={config.model.name}, module={config.module._target_} must name a subclass of "
            f"bearing.{base.__name__}."
        )
    try:
        return module_type(**arguments | config.module.options)
    except TypeError as error:
        raise InputError(
            f"Cannot create module={config.module._target_}: {error}. Its constructor must take its own arguments, "
            "and pass **kwargs to super().__init__."
        ) from None


def _get_arguments(section: Any) -> dict[str, Any]:
    arguments = asdict(section)
    del arguments["name"]
    options = arguments.pop("options", {})
    return arguments | options
