"""The manual as a site: `sphinx-build --fail-on-warning docs site`."""

import jaxmc

project, release = "jaxmc", jaxmc.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False

myst_heading_anchors = 3
smartquotes_action = "D"  # dashes, but not the quotes round a value
default_role = "literal"  # `name` in a docstring is code, as in Markdown
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # unions of arrays would bury the signatures
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
toc_object_entries_show_parents = "hide"
