"""Read a W&B sweep file, and reject any option that a local sweep does not implement."""

import math
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bearing.config.fields import make_unknown_name_error
from bearing.config.overrides import is_override, normalize_python_literals
from bearing.config.presets import CONFIG_DIRECTORY, GROUPS, list_presets, read_yaml
from bearing.utils.errors import InputError

METRICS = ("val_loss", "val_accuracy")
MAX_BRACKET_COUNT = 12
_OPTIONS = ("program", "command", "method", "metric", "parameters", "early_terminate", "run_cap")
_LABELS = ("name", "description", "project", "entity")
_MACROS = ("${env}", "${interpreter}", "${program}", "${args_no_hyphens}")
_ENVIRONMENT_MACRO = re.compile(r"\$\{envvar:([A-Z0-9_]*)\}")
_COMMAND_TOKENS = (*_MACROS, "python", "python3", "-m", "bearing.train", "bearing", "train")
_RANGE_DISTRIBUTIONS = ("uniform", "q_uniform", "int_uniform", "log_uniform_values")


@dataclass(frozen=True)
class Parameter:
    """The domain of a swept setting. The field names are stored in ``study.json``.

    Attributes
    ----------
    values : tuple
        The choices of a categorical parameter. If empty, the other fields define a range.
    low, high : float
        Inclusive bounds.
    step : float or None
        The quantization step, or None for a continuous range.
    log : bool
        Whether to sample on a logarithmic scale.
    whole : bool
        Whether the values are integers.
    """

    values: tuple[Any, ...] = ()
    low: float = 0
    high: float = 0
    step: float | None = None
    log: bool = False
    whole: bool = False

    def list_values(self) -> Sequence[Any]:
        """List every value of a categorical or quantized parameter. A continuous range has none."""
        if self.values or not self.step:
            return self.values
        value_count = round((self.high - self.low) / self.step) + 1
        return [round(self.low + index * self.step, 12) for index in range(value_count)]


@dataclass(frozen=True)
class SweepFile:
    """A parsed sweep file.

    Attributes
    ----------
    name : str
        The file's stem.
    method : {"grid", "random", "bayes"}
    metric : {"val_loss", "val_accuracy"}
    maximize : bool
    parameters : dict
        The domain of each swept setting, by its dotted key.
    arguments : list of str
        The ``key=value`` arguments in the file's ``command``, and its W&B project and entity.
    run_cap : int or None
    pruning_epochs : list of int
        The epochs after which Hyperband compares trials.
    survival_fraction : float
        The fraction of trials that continue after each of those epochs.
    """

    name: str
    method: str
    metric: str
    maximize: bool
    parameters: dict[str, Parameter]
    arguments: list[str]
    run_cap: int | None
    pruning_epochs: list[int]
    survival_fraction: float


def read_sweep_file(name: str) -> SweepFile:
    """Read the sweep file at the path `name`, or the built-in one of that name."""
    path = Path(name).expanduser()
    if not path.is_file() and path.parent in (Path(), Path("conf/sweep")):
        if path.stem not in list_presets("sweep"):
            raise make_unknown_name_error("sweep file", name, list_presets("sweep"))
        path = CONFIG_DIRECTORY / "sweep" / f"{path.stem}.yaml"
    content = normalize_python_literals(read_yaml(path))
    try:
        return _parse_sweep(path.stem, content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else f"a value has the wrong type: {error}"
        raise InputError(f"{path}: {reason}.") from None


def _parse_sweep(name: str, content: Mapping[str, Any]) -> SweepFile:
    _require_supported(content, (*_OPTIONS, *_LABELS), "the option")
    _require_supported([content["method"]], ("grid", "random", "bayes"), "the method")
    _require_supported([content.get("program", "bearing.train")], ["bearing.train"], "the program")
    metric = content.get("metric", {"name": "val_loss"})
    _require_supported(metric, ("name", "goal"), "metric's option")
    _require_supported([metric["name"]], METRICS, "the metric")
    _require_supported([metric.get("goal", "minimize")], ("minimize", "maximize"), "the goal")
    if metric["name"] == "val_accuracy" and "goal" not in metric:
        raise InputError("val_accuracy needs `goal: maximize`. W&B's default, `minimize`, selects the worst trial.")
    command = [_ENVIRONMENT_MACRO.sub(_expand_macro, str(token)) for token in content.get("command", ())]
    _require_supported([token for token in command if not is_override(token)], _COMMAND_TOKENS, "the command token")
    parameters: dict[str, Parameter] = {}
    for key, spec in _flatten_parameters(content["parameters"]):
        if key in parameters:
            raise InputError(f"`parameters` defines {key} twice.")
        parameters[key] = _parse_parameter(key, spec)
    if not parameters:
        raise InputError("`parameters` is empty.")
    for key, parameter in parameters.items():
        if content["method"] == "grid" and not parameter.values and not parameter.step:
            raise InputError(f"a grid needs `values` for {key}, not a continuous range.")
    wandb_arguments = [f"wandb.{key}={content[key]}" for key in ("project", "entity") if content.get(key)]
    pruning_epochs, survival_fraction = _parse_early_termination(content.get("early_terminate"))
    return SweepFile(
        name=name,
        method=content["method"],
        metric=metric["name"],
        maximize=metric.get("goal") == "maximize",
        parameters=parameters,
        arguments=[*wandb_arguments, *filter(is_override, command)],
        run_cap=int(content["run_cap"]) if "run_cap" in content else None,
        pruning_epochs=pruning_epochs,
        survival_fraction=survival_fraction,
    )


def _expand_macro(macro: re.Match[str]) -> str:
    if macro[1] not in os.environ:
        raise InputError(f"`command` uses {macro[0]}, but the environment variable {macro[1]} is not set.")
    return os.environ[macro[1]]


def _flatten_parameters(parameters: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the specification of each leaf of nested ``parameters``, with its dotted key."""
    for name, spec in parameters.items():
        key = prefix + name
        if "parameters" in spec:
            _require_supported(spec, ["parameters"], f"the nested parameter {key}'s option")
            yield from _flatten_parameters(spec["parameters"], f"{key}.")
        else:  # `model.name` selects a preset, as it does when W&B's agent passes the section to `bearing train`.
            yield next((group for group in GROUPS if key == f"{group}.name"), key), spec


def _parse_parameter(key: str, spec: Mapping[str, Any]) -> Parameter:
    if "value" in spec or "values" in spec:
        _require_supported(spec, ("value" if "value" in spec else "values", "distribution"), f"{key}'s option")
        _require_supported([spec.get("distribution", "constant")], ("constant", "categorical"), f"{key}'s distribution")
        values = [spec["value"]] if "value" in spec else spec["values"]
        if not isinstance(values, list) or not values:
            raise InputError(f"`values` of {key} must be a list.")
        return Parameter(values=tuple(values))
    _require_supported([spec.get("distribution", "uniform")], _RANGE_DISTRIBUTIONS, f"{key}'s distribution")
    step_options = ("q",) if spec.get("distribution") == "q_uniform" else ()
    _require_supported(spec, ("distribution", "min", "max", *step_options), f"{key}'s option")
    low, high = spec["min"], spec["max"]
    has_integer_bounds = isinstance(low, int) and isinstance(high, int)
    distribution = spec.get("distribution", "int_uniform" if has_integer_bounds else "uniform")
    is_logarithmic = distribution == "log_uniform_values"
    if not low < high or (is_logarithmic and low <= 0):
        raise InputError(f"{key} needs `min` below `max`, and above 0 on a log scale.")
    step = {"int_uniform": 1, "q_uniform": spec.get("q", 1)}.get(distribution)
    if step:  # W&B samples multiples of the step.
        low, high = math.ceil(round(low / step, 9)) * step, math.floor(round(high / step, 9)) * step
    return Parameter(low=low, high=high, step=step, log=is_logarithmic, whole=isinstance(step, int))


def _parse_early_termination(spec: Mapping[str, Any] | None) -> tuple[list[int], float]:
    """Return `SweepFile.pruning_epochs` and `SweepFile.survival_fraction`."""
    if spec is None:
        return [], 1.0
    _require_supported(spec, ("type", "min_iter", "max_iter", "s", "eta"), "early_terminate's option")
    _require_supported([spec["type"]], ["hyperband"], "early_terminate's type")
    eta = spec.get("eta", 3)
    if eta <= 1:
        raise InputError("early_terminate's eta must be above 1.")
    if "max_iter" in spec:  # As in W&B, it takes precedence over min_iter.
        return [int(spec["max_iter"] / eta**bracket) for bracket in range(spec["s"], 0, -1)], 1 / eta
    return [int(spec["min_iter"] * eta**bracket) for bracket in range(MAX_BRACKET_COUNT)], 1 / eta


def _require_supported(names: Collection[Any], supported: Collection[str], description: str) -> None:
    for name in names:
        if name not in supported:
            raise InputError(
                f"a local sweep does not support {description} `{name}`. It supports: {', '.join(supported)}."
            )
