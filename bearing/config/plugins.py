"""Code from other packages, which a config names by its import path."""

import ast
import importlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bearing.config.fields import make_unknown_name_error
from bearing.utils.errors import InputError

AllowedPackages = str | Iterable[str] | None
"""Packages that may be imported: a list, or a comma-separated string."""

TARGET_KEY = "_target_"
TRUSTED_PREFIXES = (
    "bearing.tasks.",
    "torch.nn.",
    "torch.optim.",
    "lightning.pytorch.callbacks.",
    "lightning.pytorch.profilers.",
    "lightning.pytorch.loggers.CSVLogger",
    "lightning.pytorch.loggers.TensorBoardLogger",
)
"""A file may name the classes under these paths without `allow=`. Other loggers send data to a server."""


def is_import_path(name: str) -> bool:
    """Whether `name` has the form `package.attribute`.

    >>> [is_import_path(name) for name in ("compact", "mine.Network", "mine.yaml")]
    [False, True, False]
    """
    segments = name.split(".")
    return len(segments) > 1 and all(map(str.isidentifier, segments)) and segments[-1] not in ("yaml", "yml")


def get_import_path(definition: Any) -> str:
    """Return the import path of a class or a function."""
    return f"{definition.__module__}.{definition.__qualname__}"


def parse_allowed_packages(allow: AllowedPackages) -> list[str]:
    """Split the value of `allow=` into package names."""
    names = allow.strip("[]").split(",") if isinstance(allow, str) else allow or ()
    return [name.strip(" '\"") for name in names]


def require_allowed(import_paths: Iterable[str], allow: AllowedPackages, source: object) -> None:
    """Raise InputError if the file `source` names code outside the packages in `allow`.

    Importing a module runs its code, so a file that the user may not have written cannot request an import by itself.
    """
    allowed = parse_allowed_packages(allow)
    prefixes = tuple(f"{package}." for package in allowed)
    if refused := [path for path in import_paths if "." in path and not f"{path}.".startswith(prefixes)]:
        required = dict.fromkeys([*allowed, *(path.partition(".")[0] for path in refused)])
        raise InputError(
            f"{source} needs {' and '.join(refused)}, which is code from outside bearing. "
            f"If you trust that code, add allow={','.join(required)}."
        )


def find_plugin_targets(value: Any) -> list[str]:
    """List every `_target_` in nested containers, apart from those under `TRUSTED_PREFIXES`."""
    if isinstance(value, list):
        return [target for item in value for target in find_plugin_targets(item)]
    if not isinstance(value, Mapping):
        return []
    target = str(value.get(TARGET_KEY) or "")
    nested = find_plugin_targets(list(value.values()))
    return [target, *nested] if target and not target.startswith(TRUSTED_PREFIXES) else nested


def import_object(import_path: str) -> Any:
    """Import the class or function at `import_path`. The working directory is searched last."""
    if not is_import_path(import_path):
        raise InputError(f"{import_path!r} is not an import path, such as package.Class.")
    module_name, _, attribute = import_path.rpartition(".")
    _make_importable(module_name)
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"Cannot import {import_path}: {error}. Install it, or run from the directory that holds it."
        ) from None
    if not callable(getattr(module, attribute, None)):
        names = [name for name, value in vars(module).items() if callable(value) and not name.startswith("_")]
        raise make_unknown_name_error(f"class or function in {module_name} called", attribute, names)
    return getattr(module, attribute)


def instantiate(specification: Mapping[str, Any], *arguments: Any, **defaults: Any) -> Any:
    """Call the `_target_` of `specification`, with its other keys as keyword arguments.

    Parameters
    ----------
    specification : mapping
        A value that has its own `_target_` is instantiated first.
    *arguments
        Positional arguments of the target.
    **defaults
        Keyword arguments that are passed only if the target has parameters of these names.
    """
    import_path = str(specification.get(TARGET_KEY))
    target = import_object(import_path)
    # A trusted module may import anything, so the target must be a class that the library itself defines.
    is_library_class = isinstance(target, type) and target.__module__.split(".")[:2] == import_path.split(".")[:2]
    if import_path.startswith(TRUSTED_PREFIXES) and not is_library_class:
        raise InputError(f"{TARGET_KEY}={import_path} must name a class of that library.")
    keywords = {key: instantiate_nested(value) for key, value in specification.items() if key != TARGET_KEY}
    require_parameters(target, keywords, "")
    accepted = {key: defaults[key] for key in defaults.keys() & inspect.signature(target).parameters}
    try:
        return target(*arguments, **accepted | keywords)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot create {import_path}: {error}") from None


def instantiate_nested(value: Any) -> Any:
    """Instantiate `value`, or each item of a list, if it is a mapping with a `_target_`."""
    if isinstance(value, list):
        return list(map(instantiate_nested, value))
    return instantiate(value) if isinstance(value, Mapping) and TARGET_KEY in value else value


def require_parameters(function: Callable[..., Any], settings: Mapping[str, Any], prefix: str) -> None:
    """Refuse a key of `settings` for which `function` has no parameter. The message puts `prefix` before each key."""
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in settings.keys() - parameters.keys():
            names = [
                prefix + name for name, parameter in parameters.items() if parameter.default is not parameter.empty
            ]
            raise make_unknown_name_error(f"setting of {function.__name__} called", prefix + key, names)


def _make_importable(module_name: str) -> None:
    package = module_name.partition(".")[0]
    importlib.invalidate_caches()
    if package not in sys.modules and importlib.util.find_spec(package) is None:
        sys.path.append(str(Path.cwd()))  # It stays, because loader workers import the module again.


def find_source_files(module_names: Iterable[str]) -> list[Path]:
    """List the source files of these modules and of all that they import, apart from other installed libraries."""
    pending = sorted(module_names)
    roots = {name.partition(".")[0] for name in pending}
    for name in roots:
        _make_importable(name)
    libraries = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
    sources: dict[str, Path] = {}
    while pending:
        name = pending.pop()
        root, parent = name.partition(".")[0], name.rpartition(".")[0]
        if name in sources or (root not in roots and (root == "bearing" or _locate_module(root).startswith(libraries))):
            continue
        sources[name] = path = Path(_locate_module(name))
        pending += [parent] if parent else []
        if path.suffix == ".py" and path.is_file():
            pending += _list_imports(path, name if path.stem == "__init__" else parent)
    return [path for _, path in sorted(sources.items()) if path.is_file()]


def _locate_module(name: str) -> str:
    """Return the file of a module, or "" for a namespace package or a name that is not a module."""
    if name in sys.modules:
        return vars(sys.modules[name]).get("__file__") or ""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, AttributeError):
        return ""
    return (spec and spec.origin) or ""


def _list_imports(path: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
