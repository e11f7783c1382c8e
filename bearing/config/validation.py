"""Refuse a setting that the user gave, if the other settings leave it with no effect."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields

from bearing.config.fields import get_default, get_fields
from bearing.config.models import MIN_IMAGE_SIZE, AlexNetConfig, BackboneConfig, NeighbourConfig, NetworkConfig
from bearing.config.schema import Config
from bearing.config.transforms import ColourRecurrenceConfig, ThresholdConfig
from bearing.utils.errors import InputError

_WINDOW_SIZES = ("length", "seconds", "revolutions", "about_revolutions")
ALTERNATIVE_SETTINGS: dict[str, dict[str, tuple[str, ...]]] = {
    "window": {name: tuple(other for other in _WINDOW_SIZES if other != name) for name in _WINDOW_SIZES},
    "model": {"enlarge": ("image_size",), "components": ("variance",)},
}
"""Alternative settings for one quantity. Each clears the others, which could otherwise take precedence."""

UnusedSettings = Iterator[tuple[str, str]]
"""Pairs of the settings that have no effect, as one string with spaces between them, and the reason."""


def require_effect(config: Config, explicit_keys: Collection[str]) -> None:
    """Refuse any of `explicit_keys` that has no effect in `config`. A setting at its default is accepted."""
    rules = (
        _find_unused_data_settings,
        _find_unused_image_settings,
        _find_unused_model_settings,
        _find_unused_training_settings,
    )
    for keys, reason in (pair for rule in rules for pair in rule(config)):
        reject_settings(config, explicit_keys, keys.split(), reason)


def require_exclusive(overrides: Mapping[str, str]) -> None:
    """Refuse overrides that give two alternatives for one quantity."""
    explicit_keys = {key for key, text in overrides.items() if text not in ("null", "None")}
    for section, replaced in ALTERNATIVE_SETTINGS.items():
        for key, other in (
            (f"{section}.{name}", f"{section}.{other}") for name in replaced for other in replaced[name]
        ):
            if {key, other} <= explicit_keys:
                raise InputError(f"{key} and {other} are mutually exclusive. Give only one of them.")


def reject_settings(config: Config, explicit_keys: Collection[str], keys: Collection[str], reason: str) -> None:
    """Raise InputError with `reason` if one of `keys` was given explicitly and is not at its default."""
    for key in keys:
        if key in explicit_keys and _is_set(config, key):
            raise InputError(f"{key} would have no effect: {reason}.")


def list_section_keys(config: Config, section: str) -> list[str]:
    """List the dotted keys of one section."""
    return [f"{section}.{field.name}" for field in fields(getattr(config, section))]


def _is_set(config: Config, key: str) -> bool:
    section, _, name = key.rpartition(".")
    settings = getattr(config, section.partition(".")[0]) if section else config
    if "options" in get_fields(settings) and name not in get_fields(settings):  # An argument of a plugin.
        return True
    return name in get_fields(settings) and getattr(settings, name) != get_default(get_fields(settings)[name])


def _find_unused_data_settings(config: Config) -> UnusedSettings:
    for names, reason in config.data.find_unused_settings():
        yield " ".join(f"data.{name}" for name in names), reason
    split = config.split
    if not config.window.resample:
        yield "window.sample_rate", "window.resample=false keeps each recording's own rate"
    if split.name == "random":
        yield "window.test_hop window.test_count", "split=random divides the training windows"
    if split.test_groups and split.validation_groups:
        yield "split.train split.validation", "the groups of each split are named"
    if split.name in ("time", "column"):
        yield "split.seed", f"split={split.name} draws nothing"
    if split.shots:
        yield "augment.offsets", "with split.shots, training sees the drawn windows and nothing around them"
    if not config.augment.noise_share:
        yield "augment.noise_db", "no window gets noise. Add augment.noise_share=0.5"
    if not config.test.enabled:
        yield "test.noise_db window.test_count", "test.enabled=false scores no test window"
    if config.wandb.mode == "disabled":
        yield "wandb.upload_checkpoint wandb.upload_recordings", "wandb.mode=disabled uploads nothing"


def _find_unused_image_settings(config: Config) -> UnusedSettings:
    image = config.image
    if not isinstance(image, ThresholdConfig):
        return
    fits_lags = isinstance(image, ColourRecurrenceConfig) and image.lags is None
    by_validation = fits_lags and getattr(image, "lag_method", "") == "validation"
    if not isinstance(image.threshold, str) and not by_validation:
        yield "image.black_share", "image.threshold is given as a number"
    if image.threshold != "fitted" and (not fits_lags or by_validation):
        yield "image.fit_on", "nothing is fitted on one class. Add image.threshold=fitted"
    if image.threshold == "window" and not fits_lags and image.combine != "cross":
        yield "image.absolute", "each window has its own threshold. Add image.threshold=fitted, or a number"
    if isinstance(image, ColourRecurrenceConfig):
        if not fits_lags:
            yield "image.lag_method image.max_lag image.dimension", "the lags are given. Add image.lags=null"
        if image.shape:
            yield "image.rows", "image.shape is given"
        if image.power is not None:
            yield "image.planes image.groups", "image.power draws one plane"
        elif image.groups:
            yield "image.planes", "image.groups are given"
        one_channel = image.power is not None or (len(image.groups) == 1 if image.groups else image.planes == "mean")
        if not (one_channel and isinstance(config.model, BackboneConfig)):
            yield "image.colour_map", "only an image of one channel is coloured, and only for the ImageNet networks"


def _find_unused_model_settings(config: Config) -> UnusedSettings:
    model = config.model
    if isinstance(model, NeighbourConfig):
        training = "trainer.precision trainer.gradient_clip_val trainer.accumulate_grad_batches"
        sampling = "trainer.limit_train_batches loader.epoch_size"
        reason = f"model={model.name} reads each training window once, as it is"
        yield " ".join([training, sampling, *list_section_keys(config, "augment")]), reason
    if isinstance(model, AlexNetConfig) and model.head == "pooled":
        yield "model.random_dense", "model.head=pooled has no dense layers"
    if isinstance(model, BackboneConfig) and (model.image_size or 2048) < MIN_IMAGE_SIZE[model.name]:
        yield "model.image_size", f"model={model.name} needs {MIN_IMAGE_SIZE[model.name]} pixels or more"
    if isinstance(model, NetworkConfig) and model.weights == "imagenet" and not isinstance(model, BackboneConfig):
        yield "model.weights", f"model={model.name} has no ImageNet weights"


def _find_unused_training_settings(config: Config) -> UnusedSettings:
    if not config.split.validation:
        yield "model.patience model.settling", "split.validation=0 keeps the last epoch"
    if isinstance(config.model, NeighbourConfig):
        yield (
            "loss._target_ optimizer._target_ scheduler._target_",
            f"model={config.model.name} takes no gradient steps",
        )
    if config.loss._target_:
        yield "model.label_smoothing", "loss._target_ replaces the loss. Give that class its own argument"
    if config.optimizer._target_:
        overridden = {"lr": "model.learning_rate", "weight_decay": "model.weight_decay"}
        keys = [overridden[name] for name in overridden.keys() & config.optimizer.options]
        yield " ".join(["model.optimiser", *keys]), "optimizer._target_ and its arguments replace it"
    if config.scheduler._target_:
        yield "model.schedule", "scheduler._target_ replaces the schedule"
    if config.trainer.options.get("logger") is False:
        yield " ".join(["logger._target_", *list_section_keys(config, "wandb")]), "trainer.logger=false logs nothing"
