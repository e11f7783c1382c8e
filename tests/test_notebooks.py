import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
MAX_NOTEBOOK_BYTES = 250_000

pytestmark = pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)


def list_outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def count_figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in list_outputs(notebook))


def test_notebook_runs_and_draws_its_stored_figures(path, tmp_path):
    notebook = nbformat.read(path, 4)
    stored_count = count_figures(notebook)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert count_figures(notebook) == stored_count >= 2


def test_stored_outputs_are_small_and_have_no_errors_or_paths(path):
    assert path.stat().st_size < MAX_NOTEBOOK_BYTES
    for output in list_outputs(nbformat.read(path, 4)):
        assert output.output_type != "error"
        assert not re.search(r"/\w+/", output.get("text") or output.data.get("text/plain", ""))


def test_notebook_links_resolve(path):
    text = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown")
    assert [link for link in re.findall(r"]\(([^)#]+)", text) if not (path.parent / link).exists()] == []
