"""Imports point down the table in CONTRIBUTING.md, and no module is part of an import cycle."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from bearing.data.cache import CACHED_PACKAGES

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "bearing").rglob("*.py"))
}
PACKAGES = re.findall(r"^\| `(\w+)/` \|", (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8"), re.MULTILINE)


def list_imports(module):
    """The package's modules that `module` imports, including inside functions and for type checking."""
    for node in ast.walk(ast.parse(SOURCES[module].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in SOURCES)
        elif isinstance(node, ast.ImportFrom) and node.module in SOURCES:
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES else node.module for name in names)


def get_depth(module):
    package = [*module.split("."), None][1]
    return PACKAGES.index(package) if package in PACKAGES else -1


def test_layout_table_lists_every_package():
    assert {path.parent.name for path in ROOT.glob("bearing/*/__init__.py")} == set(PACKAGES)


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_point_down(package):
    for module in (module for module in SOURCES if get_depth(module) == PACKAGES.index(package)):
        assert [name for name in list_imports(module) if get_depth(name) < get_depth(module)] == [], module


def test_modules_have_no_import_cycle():
    graph = {module: set(list_imports(module)) - {module} for module in SOURCES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_cache_key_covers_the_code_that_produces_images():
    producers = [module for module in SOURCES if get_depth(module) >= PACKAGES.index("transforms")]
    assert {module.split(".")[1] for module in producers} - {"config", "utils"} <= set(CACHED_PACKAGES)
