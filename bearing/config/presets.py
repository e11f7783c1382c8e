"""The YAML presets in `conf/`, and users' own files of the same form."""

import copy
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from bearing.config.fields import make_unknown_name_error
from bearing.config.schema import SECTIONS
from bearing.utils.errors import InputError
from bearing.utils.filesystem import get_resource_directory

CONFIG_DIRECTORY = get_resource_directory("conf")
GROUPS = ("data", "image", "model", "split")
"""The sections whose preset is chosen with `GROUP=NAME`."""

Tree = dict[str, Any]

_parse_yaml = cache(yaml.safe_load)  # A study composes a config for every trial.


def list_presets(group: str) -> list[str]:
    """List the names in `conf/GROUP/`."""
    return sorted(path.stem for path in (CONFIG_DIRECTORY / group).glob("*.yaml"))


def is_yaml_path(name: str) -> bool:
    """Whether `name` is a YAML file's path rather than a preset's name."""
    return name.endswith((".yaml", ".yml"))


def find_preset(group: str, name: str) -> Path:
    """Return the file of a preset, which is a name in `conf/GROUP/` or the path of a YAML file."""
    if is_yaml_path(name):
        return Path(name).expanduser()
    if name not in list_presets(group):
        raise make_unknown_name_error(group, name, list_presets(group))
    return CONFIG_DIRECTORY / group / f"{name}.yaml"


def read_yaml(path: Path) -> Tree:
    """Read a YAML mapping, and leave its `${...}` expressions unresolved."""
    try:
        content = copy.deepcopy(_parse_yaml(path.read_bytes()))
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return content


def is_saved(tree: Tree) -> bool:
    """Whether `tree` is a complete config with every section, such as a run's `config.yaml`."""
    return SECTIONS.keys() <= tree.keys()
