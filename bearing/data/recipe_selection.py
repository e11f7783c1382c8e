"""Select the variant of the `robust` recipe that suits a manifest and its split."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bearing.config.compose import compose, to_overrides
from bearing.config.schema import Config, SplitConfig
from bearing.datasets.entries import RecordingEntry, format_value
from bearing.datasets.sources import UNLABELLED, list_labelled_entries
from bearing.transforms.windowing import get_rpm
from bearing.utils.errors import InputError
from bearing.utils.filesystem import get_cache_directory
from bearing.vibration.geometry import match_fault_classes, parse_fault_orders

IDENTITY_COLUMNS = ("bearing_id", "machine_id", "machine")
RECIPE_SECTIONS = {"image", "window", "augment", "model", "module"}


def compose_for_recordings(settings: Iterable[str] | Mapping[str, Any]) -> Config:
    """Compose a config as `compose` does, with `robust_across_bearings` in place of `robust` where it applies.

    It applies if the split holds out whole bearings, every row of the manifest has a speed and a bearing, the classes
    name faults, and `settings` change none of `RECIPE_SECTIONS`.
    """
    settings = settings if isinstance(settings, Mapping) else list(settings)
    config, overrides = compose(settings), to_overrides(settings)
    if (
        "data.manifest" not in overrides
        or overrides.get("experiment", "robust") != "robust"
        or config.data.name != "files"
        or RECIPE_SECTIONS & {key.partition(".")[0] for key in overrides}
    ):
        return config
    try:
        entries = list_labelled_entries(config.data, get_cache_directory(config.cache_dir))
        entries = [entry for entry in entries if entry.columns["label"] != UNLABELLED]
        for entry in entries:
            parse_fault_orders(entry.columns)
    except InputError:  # If the manifest itself is at fault, reading the recordings reports that.
        return config
    classes = {entry.columns["label"] for entry in entries}
    if (
        classes == {*match_fault_classes(classes).values()}
        and all(get_rpm(entry.columns) for entry in entries)
        and _holds_out_bearings(entries, config.split)
    ):
        return compose(f"{key}={text}" for key, text in (overrides | {"experiment": "robust_across_bearings"}).items())
    return config


def _holds_out_bearings(entries: Sequence[RecordingEntry], split: SplitConfig) -> bool:
    identity = next((name for name in IDENTITY_COLUMNS if all(name in entry.columns for entry in entries)), None)
    if identity is None or split.name in ("time", "random") or (split.name == "group" and not split.column):
        return False
    values = defaultdict(set)
    if not split.column:
        for entry in entries:
            values[entry.columns["label"]].add(entry.columns[identity])
        return min(map(len, values.values()), default=0) > 1
    test_groups = {"test"} if split.name == "column" else {format_value(g).lower() for g in split.test_groups or ()}
    for entry in entries:
        group = format_value(entry.columns.get(split.column, entry.name)).lower()
        values[entry.columns[identity]].add(group in test_groups if test_groups else group)
    return all(len(groups) == 1 for groups in values.values())
