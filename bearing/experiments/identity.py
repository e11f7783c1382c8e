"""The identity of a study: everything that two commands must share to work on the same trials."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bearing.config.compose import flatten_config
from bearing.config.fields import get_default, get_fields
from bearing.config.overrides import format_arguments
from bearing.config.plugins import find_source_files
from bearing.config.presets import GROUPS
from bearing.config.schema import Config
from bearing.data.preparation import RecordingSet
from bearing.experiments.plan import TrialPlan, list_method_code
from bearing.utils.cli import quote_command
from bearing.utils.filesystem import resolve_checkpoint_path
from bearing.utils.ownership import compute_file_digest

# Stored keys of study.json. Each contains a space, which distinguishes it from a setting.
PLAN_KEY = "its plan"
RECORDINGS_KEY = "its recordings"
COLUMNS_KEY = "its manifest columns"
CODE_KEY = "its outside code"
WEIGHTS_KEY = "its initial weights"

_IGNORED_PREFIXES = (
    *("cache_dir", "wandb.", "logger.", "loader.workers"),
    *("trainer.enable_progress_bar", "trainer.accelerator"),
)
"""Settings that do not affect the results. A logger's arguments may also hold credentials."""


@dataclass(frozen=True)
class Identity:
    """The settings and digests that determine a study's results.

    Attributes
    ----------
    values : dict
        Settings and digests, as stored in ``study.json``.
    defaults : dict
        The default of each setting in `values`.
    source_paths : dict
        For each digest that studies of release 0.2.0 lack, the files that it was computed from.
    """

    values: dict[str, Any]
    defaults: dict[str, Any] = field(default_factory=dict)
    source_paths: dict[str, list[Path]] = field(default_factory=dict)

    def find_differences(self, saved: Mapping[str, Any], saved_time: float) -> dict[str, Any]:
        """Return the entries of the `saved` identity that differ from `values`.

        A setting that `saved` lacks had its default. A digest that it lacks is assumed to match, unless a source
        file was modified after the POSIX time `saved_time`.
        """
        # The defaults of this image or model do not apply to a study of a different one.
        unrelated_prefixes = tuple(
            f"{group}." for group in ("image", "model") if saved.get(f"{group}.name") != self.values[f"{group}.name"]
        )
        implied = {key: value for key, value in self.defaults.items() if not key.startswith(unrelated_prefixes)}
        for key, paths in self.source_paths.items():
            if any(path.exists() and path.stat().st_mtime > saved_time for path in paths):
                implied[key] = None
        return {key: value for key, value in {**implied, **saved}.items() if self.values.get(key) != value}


def compute_identity(
    plan: TrialPlan, first_config: Config, read_recordings: Callable[[Config], RecordingSet]
) -> Identity:
    """Collect a plan's settings, and hash its recordings, manifest columns, plugin code and initial weights."""
    configs = {"": first_config, **{f" of {name}": config for name, config in plan.compose_other_configs().items()}}
    values, defaults = {}, {}
    for suffix, config in configs.items():
        for key, value in flatten_config(config).items():
            if not key.startswith(_IGNORED_PREFIXES):
                values[key + suffix], defaults[key + suffix] = value, _get_setting_default(config, key)

    # The first config is read last, so that its recordings are still loaded for the first trial.
    recording_sets = [read_recordings(config) for config in reversed(configs.values())]
    signal_sets = [[*recordings.signals, *recordings.unlabelled] for recordings in recording_sets]
    # `file` is an absolute path, which for a download depends on `cache_dir`.
    columns = [
        (signal.digest, signal.original_rate, {**signal.columns, "file": signal.name})
        for signals in signal_sets
        for signal in signals
    ]
    values[PLAN_KEY] = plan.get_identity()
    values[RECORDINGS_KEY] = _hash_text("".join(signal.digest + signal.label for signal in signal_sets[-1]))
    values[COLUMNS_KEY] = _hash_text(json.dumps(columns, sort_keys=True, default=str))

    import_paths = {
        *plan.list_swept_code(),
        *(path for config in configs.values() for path in list_method_code(config)),
    }
    weights_paths = [Path(path) for config in configs.values() if (path := config.weights_path)]
    source_paths = {
        CODE_KEY: find_source_files(name.rpartition(".")[0] for name in import_paths),
        WEIGHTS_KEY: list(map(resolve_checkpoint_path, weights_paths)),
    }
    for key, paths in source_paths.items():
        values[key] = [compute_file_digest(path) for path in paths if path.is_file()]
    source_paths[COLUMNS_KEY] = [Path(config.data.manifest) for config in configs.values() if config.data.manifest]
    return Identity(json.loads(json.dumps(values)), defaults, source_paths)


def format_resume_advice(differences: Mapping[str, Any]) -> str:
    """Complete the sentence "DIRECTORY holds a study that ..." for the result of `Identity.find_differences`."""
    advice = f"differs in {', '.join(differences)}. Name another output_dir"
    if any(" " in key for key in differences):  # No override can restore a plan or a digest.
        return f"{advice}."
    group_keys = {f"{group}.name": group for group in GROUPS}
    arguments = format_arguments({group_keys.get(key, key): value for key, value in differences.items()})
    return f"{advice} or, to resume it, add: {quote_command(arguments)}"


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _get_setting_default(config: Config, key: str) -> Any:
    section, _, name = key.rpartition(".")
    return get_default(get_fields(getattr(config, section) if section else config)[name])
