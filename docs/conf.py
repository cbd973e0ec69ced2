"""Sphinx's settings. `scripts/docs` builds the manual."""

from typing import Any

from pyconfounded import __version__

project = "Confounded"
release = __version__
copyright = "the Confounded developers"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon", "sphinx_copybutton"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_show_sourcelink = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]
templates_path = ["_templates"]

default_role = "literal"
autodoc_typehints = "none"
autodoc_default_options = {"members": True, "exclude-members": "losses_, set_fit_request, set_transform_request"}
napoleon_custom_sections = ["Returns"]  # ours hold prose, and no type
napoleon_use_param = False

myst_enable_extensions = ["deflist", "dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_show_tb = True
nb_execution_timeout = 600
nb_merge_streams = True

NOTEBOOK = "---\nfile_format: mystnb\nkernelspec: {name: python3}\n---\n"


def as_notebook(_: Any, page: str, source: list[str]) -> None:
    """Tutorials are plain Markdown, so that they read well in the repository. Here their code is run."""
    if page.startswith("tutorials/"):
        source[0] = NOTEBOOK + source[0].replace("```python", "```{code-cell} ipython3")


def setup(app: Any) -> None:
    app.connect("source-read", as_notebook)
