"""Sphinx's settings for the manual. `make docs` builds it."""

from importlib import metadata

from pygments.lexers import TextLexer
from sphinx.ext.napoleon import Config, NumpyDocstring

project = "semiquant_ext"
release = metadata.version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_heading_anchors = 3

autodoc_member_order = "bysource"
autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
autodoc_typehints = "none"
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False


def read_sections(app, what, name, obj, options, lines):
    """As the napoleon extension does, but that takes an attribute's first colon to end a type."""
    if what not in ("attribute", "property"):
        lines[:] = NumpyDocstring(lines, Config(napoleon_use_param=False)).lines()
    elif lines and lines[0].startswith("Alias for field number"):
        lines.clear()


def setup(app):
    app.connect("autodoc-process-docstring", read_sections)
    for language in "antimony", "csv":
        app.add_lexer(language, TextLexer)
