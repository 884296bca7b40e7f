"""Sphinx's settings for `make docs`. The site is built, and can be read, without a network."""

import sys
from pathlib import Path

import pyrogrove

SITE = Path(__file__).resolve().parent / "_site"
sys.path.insert(0, str(SITE))

project = "pyrogrove"
release = pyrogrove.__version__

extensions = ["myst_nb", "sphinx.ext.autosummary", "numpydoc"]
extensions += ["site_contents", "site_formulas", "site_gallery", "site_reference"]

# Paths of pages start at the top of the checkout. The exclusions only save a walk through large folders.
root_doc = "docs/index"
include_patterns = ["docs/*.md", "docs/reference/*.rst", "tutorials/*.ipynb", "CHANGELOG.md"]
exclude_patterns = [".*", "build", "out", "tests"]
templates_path = [str(SITE / "templates")]

myst_enable_extensions = ["attrs_block", "dollarmath"]
myst_dmath_allow_space = myst_dmath_allow_digits = False  # as on GitHub, "$5 and $6" is no formula
myst_heading_anchors = 4
nb_execution_mode = "off"
nb_merge_streams = True
highlight_language = "none"
smartquotes = False  # they would garble default="auto"

default_role = "literal"
autodoc_typehints = "none"
autosummary_ignore_module_all = False
autosummary_imported_members = True
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "pydata_sphinx_theme"
html_title = f"pyrogrove {release}"
html_static_path = ["_site/static"]
html_css_files = ["site.css"]
html_additional_pages = {"index": "redirect.html"}
html_math_renderer = "mathml"
html_copy_source = html_show_copyright = False
html_show_search_summary = False  # a page opened from disk may not read the others
html_sidebars = {f"docs/{page}": [] for page in ("installation", "first-analysis", "glossary", "coming-from")}
html_context = {"default_mode": "auto"}
html_theme_options = {
    "header_links_before_dropdown": 8,
    "navbar_align": "left",
    "navbar_persistent": ["search-button"],
    "secondary_sidebar_items": ["page-toc"],
    "show_toc_level": 2,
}
