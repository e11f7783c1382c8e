"""Sphinx configuration. The source directory is the repository's root, so the same links work on GitHub."""

from importlib.metadata import version as get_version

from pygments.lexers import TextLexer
from sphinx.highlighting import lexers

project = "bearing"
release = get_version("bearing-diagnosis")

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md", "checkpoints/README.md"]
exclude_patterns = [".*", "site"]
myst_heading_anchors = 4
highlight_language = "text"
lexers["csv"] = TextLexer()
nitpick_ignore = [("myst", "notebooks")]  # The README links to this directory, which has no page.

default_role = "py:obj"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = False  # This keeps parameters that share one description together.

html_theme = "furo"
html_extra_path = ["index.html"]
html_show_copyright = False
