"""Compose a training config with OmegaConf from defaults, presets, an experiment and overrides, in that order."""

import copy
import dataclasses
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from bearing.config.fields import build_section, get_default, get_fields, make_unknown_name_error
from bearing.config.models import MODELS, PluginNetworkConfig
from bearing.config.overrides import escape_interpolations, format_arguments, parse_overrides, parse_value
from bearing.config.plugins import (
    TARGET_KEY,
    AllowedPackages,
    find_plugin_targets,
    is_import_path,
    parse_allowed_packages,
    require_allowed,
)
from bearing.config.presets import GROUPS, Tree, find_preset, is_saved, is_yaml_path, read_yaml
from bearing.config.schema import COMPONENT_SECTIONS, MODULES, SECTIONS, Config, DataConfig, RunConfig
from bearing.config.transforms import IMAGES, PluginImageConfig
from bearing.config.validation import ALTERNATIVE_SETTINGS, require_effect, require_exclusive
from bearing.utils.errors import InputError

_DEFAULT_CHOICES = {"data": "simulated", "image": "colour_recurrence", "model": "squeezenet", "split": "time"}
_PLUGIN_SCHEMAS: dict[str, type] = {"image": PluginImageConfig, "model": PluginNetworkConfig}
_MODULE_TARGET = f"module.{TARGET_KEY}"
_INPUT_PATHS = (("data", "root"), ("data", "manifest"), ("model", "weights"))


def compose(settings: Iterable[str] | Mapping[str, Any] = ()) -> Config:
    """Compose and validate the config that `bearing train` would run.

    Parameters
    ----------
    settings : iterable of str, dict or DictConfig
        `key=value` arguments, or a mapping with the same keys, nested or dotted.

    Examples
    --------
    >>> compose(["experiment=cwru_drive_end_4", "model=alexnet", "wandb.name=${model.name}-${seed}"]).wandb.name
    'alexnet-0'
    """
    if isinstance(settings, Mapping) and is_saved(tree := _resolve_mapping(settings)):
        # Its caller wrote the import paths, as the author of a command line does.
        import_paths = [
            *(str(tree.get(group, {}).get("name")) for group in _PLUGIN_SCHEMAS),
            *find_plugin_targets(tree),
        ]
        return create_config(tree, {}, [*parse_allowed_packages(tree.pop("allow", None)), *import_paths], "The config")
    overrides = to_overrides(settings)
    require_exclusive(overrides)
    name, selected = _pop_choices(overrides)
    allow = [*parse_allowed_packages(overrides.pop("allow", None)), *filter(is_import_path, selected.values())]
    allow += _find_override_targets(overrides)
    config = create_config(_merge_presets(name, selected, overrides), overrides, allow, name or "A preset")
    require_effect(config, {*overrides, *_read_experiment_keys(name)})
    return config


def compose_tree(arguments: Iterable[str]) -> Tree:
    """Resolve the value of every setting as `compose` does, without validating the values."""
    overrides = to_overrides(arguments)
    name, selected = _pop_choices(overrides)
    overrides.pop("allow", None)
    return _resolve_tree(_merge_presets(name, selected, overrides), overrides)


def compose_data(saved: DataConfig, overrides: Mapping[str, str]) -> DataConfig:
    """Compose the data to evaluate a checkpoint on: a new source with `data=NAME`, or else `saved` with overrides."""
    overrides = dict(overrides)
    if "data.manifest" in overrides and (saved.simulated or saved.name == "public"):
        overrides.setdefault("data", "files")
    if "data" in overrides:
        section = load_preset("data", overrides.pop("data"))["data"] | {"faults": saved.faults}
    else:
        section = escape_interpolations(dataclasses.asdict(saved))
        if "data.root" in overrides:
            section["manifest"] = None
    data = build_section(DataConfig, _resolve_tree({"data": section}, overrides)["data"], "data.")
    _make_absolute(data, "root", "manifest")
    require_effect(Config(data=data), overrides)
    return data


def create_config(tree: Tree, overrides: Mapping[str, str], allow: AllowedPackages, source: object) -> Config:
    """Apply `overrides` to `tree`, and validate it. `source` names its file, if that needs `allow` for a plugin."""
    tree = _resolve_tree(tree, overrides)
    types = get_section_types(tree)
    top = build_section(RunConfig, {key: value for key, value in tree.items() if key not in types})
    config = Config(**vars(top), **{name: _build_section(schema, tree[name], name) for name, schema in types.items()})
    config.module._target_ = MODULES.get(config.module._target_ or "", config.module._target_)
    require_allowed(config.plugin_paths, allow, source)
    _make_absolute(config, "output_dir", "cache_dir")
    _make_absolute(config.data, "root", "manifest")
    if config.weights_path:
        _make_absolute(config.model, "weights")
    return config


def to_overrides(settings: Iterable[str] | Mapping[str, Any]) -> dict[str, str]:
    """Convert `key=value` arguments or a mapping to the text of each dotted key. A complete config has none."""
    if not isinstance(settings, Mapping):
        overrides: dict[str, str] = {}
        for key, text in parse_overrides(settings).items():
            # W&B's agent passes nested parameters as one mapping for each section.
            is_section = key in {*GROUPS, *SECTIONS, *COMPONENT_SECTIONS} and text.startswith("{")
            overrides |= to_overrides({key: parse_value(text)}) if is_section else {key: text}
        return {_MODULE_TARGET if key == "module" else key: text for key, text in overrides.items()}
    tree = _resolve_mapping(settings)
    flat = {} if is_saved(tree) else _flatten_tree(tree)
    choices = {f"{group}.name": group for group in GROUPS} | {"module": _MODULE_TARGET}
    return parse_overrides(
        format_arguments({choices.get(key, key): value for key, value in flat.items()}, escape=False)
    )


def to_yaml(config: Config) -> str:
    """Format every setting, so that `experiment=FILE` composes the same config whatever the defaults become."""
    tree = dataclasses.asdict(config)
    for name in (*COMPONENT_SECTIONS, "trainer"):
        tree[name] |= tree[name].pop("options")
    return OmegaConf.to_yaml(escape_interpolations(tree))


def flatten_config(config: Config) -> dict[str, Any]:
    """Return every setting under its dotted key."""
    return _flatten_tree(dataclasses.asdict(config))


def load_preset(group: str, name: str, extended: tuple[str, ...] = ()) -> Tree:
    """Load a preset by its name in `conf/`, or a YAML file by its path, merged over the one that it extends."""
    if group in _PLUGIN_SCHEMAS and is_import_path(name):
        return {group: {"name": name}}
    path = find_preset(group, name)
    if str(path) in extended:
        raise InputError(f"{path} extends itself.")
    preset = read_yaml(path)
    if isinstance(preset.get("module"), str):
        preset["module"] = {TARGET_KEY: preset["module"]}
    for section in (*GROUPS, *SECTIONS, *COMPONENT_SECTIONS, "use", "when"):
        if not isinstance(preset.get(section, {}), dict):
            hint = f" To choose one, write `use: {{{section}: NAME}}`." if section in GROUPS else ""
            raise InputError(f"{path}: `{section}` must hold settings.{hint}")
    if "extends" not in preset:
        return preset
    base = load_preset(group, _resolve_choice(preset.pop("extends")), (*extended, str(path)))
    return _merge_layers([base, preset])


def get_section_types(tree: Mapping[str, Any]) -> dict[str, type]:
    """Return the dataclass of each section. Those of `image` and `model` depend on their names in `tree`."""
    types = SECTIONS | COMPONENT_SECTIONS
    groups: dict[str, Mapping[str, type]] = {"image": IMAGES, "model": MODELS}
    for group, schemas in groups.items():
        if group in tree:
            name = _resolve_choice(tree[group].get("name"))
            if name not in schemas and not is_import_path(name):
                raise make_unknown_name_error(group, name, schemas)
            types[group] = schemas.get(name, _PLUGIN_SCHEMAS[group])
    return types


def _pop_choices(overrides: dict[str, str]) -> tuple[str, dict[str, str]]:
    """Remove and return the experiment's name and the preset that `overrides` choose for each group."""
    selected = {group: _resolve_choice(overrides.pop(group)) for group in GROUPS if group in overrides}
    if "model" in selected:  # A model may read only one kind of image.
        selected = load_preset("model", selected["model"]).get("use", {}) | selected
    if "split.column" in overrides and "split.train_groups" not in overrides:
        selected.setdefault("split", "group")
    return _resolve_choice(overrides.pop("experiment", "")), selected


def _merge_presets(name: str, selected: dict[str, str], overrides: Mapping[str, str]) -> Tree:
    """Merge the experiment `name` over a preset of each group. `selected` presets replace the experiment's."""
    experiment = load_preset("experiment", name) if name else {}
    if "data.manifest" in overrides and "data" not in experiment | experiment.get("use", {}):
        selected = {"data": "files"} | selected
    if not name:
        experiment = load_preset("experiment", _load_data_preset(selected).get("experiment", "demo"))

    declared = {group: experiment[group]["name"] for group in GROUPS if "name" in experiment.get(group, {})}
    declared = {group: _resolve_choice(choice) for group, choice in (declared | experiment.pop("use", {})).items()}
    choices = _DEFAULT_CHOICES | _load_data_preset(declared | selected).get("use", {}) | declared | selected
    for group, choice in declared.items():
        if choices[group] != choice:  # Its settings were meant for another choice.
            experiment.pop(group, None)

    layers = []
    for group in GROUPS:
        # A saved config spells out every setting, so what its presets have gained since must not be added.
        if not ("name" in experiment.get(group, {}) and (group == "data" or is_saved(experiment))):
            preset = load_preset(group, choices[group])
            layers.append({key: value for key, value in preset.items() if key not in ("experiment", "use")})
    conditional = experiment.pop("when", {})
    layers.append(experiment)
    if "image" in selected:  # An image may need other windows than the experiment's.
        layers.append({"window": load_preset("image", selected["image"]).get("window", {})})
    return _merge_layers([*layers, *(conditional.get(f"{group}={choices[group]}", {}) for group in GROUPS)])


def _load_data_preset(choices: Mapping[str, str]) -> Tree:
    return load_preset("data", choices.get("data", _DEFAULT_CHOICES["data"]))


def _merge_layers(layers: list[Tree]) -> Tree:
    return copy.deepcopy(_merge_serialized(json.dumps(layers, default=str)))


@lru_cache(maxsize=64)  # The trials of a study share their presets, and some trials take less time than a merge.
def _merge_serialized(layers: str) -> Tree:
    merged = OmegaConf.create()
    with _convert_errors():
        for layer in json.loads(layers):
            _clear_replaced(merged, layer)
            merged.merge_with(layer)
    return cast(Tree, OmegaConf.to_container(merged))


def _clear_replaced(config: DictConfig | Tree, layer: Tree) -> None:
    """Clear the settings of `config` that would take precedence over their alternatives in `layer`."""
    for section, alternatives in ALTERNATIVE_SETTINGS.items():
        for name, replaced in alternatives.items():
            if section in config and layer.get(section, {}).get(name):
                config[section].update(dict.fromkeys(config[section].keys() & {*replaced}))


def _resolve_tree(tree: Tree, overrides: Mapping[str, str]) -> Tree:
    """Apply `overrides` to `tree`, fill in the defaults, and resolve the interpolations."""
    types = get_section_types(tree)
    sections = {name: _get_defaults(schema) | tree.get(name, {}) for name, schema in types.items()}
    tree = _get_defaults(RunConfig) | tree | sections
    for key, text in overrides.items():
        path, value = _parse_override(key, text, types)
        if len(path) == 2:
            _clear_replaced(tree, {path[0]: {path[1]: value}})
        parent = tree
        for name in path[:-1]:
            if not isinstance(parent.get(name), dict):
                parent[name] = {}
            parent = parent[name]
        parent[path[-1]] = value
    if "${" not in repr(tree):
        return tree
    for section, name in _INPUT_PATHS:  # A file that exists is meant literally, whatever its name.
        if isinstance(path_text := tree.get(section, {}).get(name), str) and os.path.lexists(path_text):
            tree[section][name] = escape_interpolations(path_text)
    with _convert_errors():
        return cast(Tree, OmegaConf.to_container(OmegaConf.create(tree), resolve=True))


def _parse_override(key: str, text: str, types: Mapping[str, type]) -> tuple[list[str], Any]:
    """Return the path of `key` in the config, and the value that `text` denotes for that setting's type."""
    path = key.split(".", 2)
    fields = get_fields(types.get(path[0], RunConfig))
    if key in [f"{group}.name" for group in GROUPS]:
        raise InputError(f"Write {path[0]}={text}, which also brings its defaults, in place of {key}={text}.")
    if len(path) > 1 and path[1] not in fields and "options" in fields:  # An argument of a plugin.
        return key.split("."), parse_value(text)
    field = fields.get(path[1] if path[0] in types and len(path) > 1 else key)
    if field is None or (len(path) == 3 and field.type not in (dict[str, Any], Any)):
        dotted = [f"{section}.{name}" for section, schema in types.items() for name in get_fields(schema)]
        raise make_unknown_name_error(
            "setting", key, [*get_fields(RunConfig), *dotted, *GROUPS, "module", "experiment", "allow"]
        )
    return path, parse_value(text, field.type if len(path) < 3 else Any)


def _find_override_targets(overrides: Mapping[str, str]) -> list[str]:
    """List the import paths that the user has typed as a `_target_`, and so has allowed."""
    values = [
        {TARGET_KEY: text} if key.endswith(TARGET_KEY) else parse_value(text)
        for key, text in overrides.items()
        if key.endswith(TARGET_KEY) or TARGET_KEY in text
    ]
    return find_plugin_targets(values)


def find_import_paths(arguments: Iterable[str]) -> list[str]:
    """List the plugins that `key=value` arguments name: as the image, as the model or as a `_target_`."""
    overrides = to_overrides(arguments)
    choices = [_resolve_choice(overrides[group]) for group in _PLUGIN_SCHEMAS if group in overrides]
    return list(filter(is_import_path, [*choices, *_find_override_targets(overrides)]))


def _resolve_choice(name: Any) -> str:
    """Resolve a preset's name. It can use resolvers such as `oc.env`, but no keys, since none exists yet."""
    if "${" not in str(name):
        return str(name)
    with _convert_errors():
        return str(OmegaConf.create({"preset": name}).preset)


def _resolve_mapping(settings: Mapping[str, Any]) -> Tree:
    """Copy a mapping to plain containers. What a DictConfig cannot resolve by itself is left for the whole config."""
    if not isinstance(settings, DictConfig):
        return {key: _resolve_mapping(item) if isinstance(item, Mapping) else item for key, item in settings.items()}
    tree = cast(Tree, OmegaConf.to_container(settings))
    for key in tree:
        try:
            item = settings[key]
            if isinstance(item, DictConfig):
                tree[key] = _resolve_mapping(item)
            else:
                value = OmegaConf.to_container(item, resolve=True) if OmegaConf.is_config(item) else item
                tree[key] = escape_interpolations(value)
        except OmegaConfBaseException:
            continue
    return tree


def _flatten_tree(tree: Tree) -> Tree:
    flat: Tree = {}
    for name, value in tree.items():
        is_section = isinstance(value, dict) and "." not in name
        flat |= {f"{name}.{key}": item for key, item in value.items()} if is_section else {name: value}
    return flat


def _get_defaults(schema: type) -> Tree:
    return {name: get_default(field) for name, field in get_fields(schema).items()}


def _build_section(schema: type, values: Mapping[str, Any], name: str) -> Any:
    if "options" in (fields := get_fields(schema)):  # A plugin validates its own arguments, once it is imported.
        options = values["options"] | {key: value for key, value in values.items() if key not in fields}
        values = {key: values[key] for key in fields} | {"options": options}
    return build_section(schema, values, f"{name}.")


def _make_absolute(section: Any, *names: str) -> None:
    """Paths are saved with the run, and must still hold when it is opened from another directory."""
    for name in names:
        if path := getattr(section, name):
            setattr(section, name, str(Path(path).expanduser().resolve()))


def _read_experiment_keys(name: str) -> set[str]:
    """Read the keys that a user's experiment file sets. A saved config lists every key, and counts as none."""
    tree = read_yaml(find_preset("experiment", name)) if is_yaml_path(name) else {}
    return set() if is_saved(tree) else {key for key in _flatten_tree(tree) if "." in key}


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except OmegaConfBaseException as error:
        reason = str(error).splitlines()[0].rstrip(".")
        hint = " For a literal ${, write \\${." if "Interpolation" in type(error).__name__ else ""
        raise InputError(f"Cannot resolve {error.full_key or 'the config'}: {reason}.{hint}") from None
