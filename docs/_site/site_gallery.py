"""Show the tutorials as a gallery. A notebook's thumbnail is the largest picture among its stored outputs."""

import base64
import io
from pathlib import Path

import nbformat
from PIL import Image
from site_contents import toctree
from sphinx.application import Sphinx

MARK = "<!-- gallery -->"
PIXELS = 640, 400


def thumbnail(notebook: nbformat.NotebookNode) -> str:
    """Markdown for the picture, or nothing if the notebook has none."""
    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    stored = max((output.get("image/png", "") for output in outputs), key=len, default="")
    if not stored:
        return ""
    picture, small = Image.open(io.BytesIO(base64.b64decode(stored))), io.BytesIO()
    picture.thumbnail(PIXELS)
    picture.save(small, "png")
    return f"![](data:image/png;base64,{base64.b64encode(small.getvalue()).decode()})"


def card(path: Path) -> str:
    notebook = nbformat.read(path, as_version=4)
    title = notebook.cells[0].source.splitlines()[0].lstrip("# ")
    return f"1. [{thumbnail(notebook)}{title}](/tutorials/{path.name})\n"


def add_gallery(app: Sphinx, page: str, source: list[str]) -> None:
    if MARK in source[0].splitlines():
        folder = app.srcdir / "tutorials"
        paths = sorted(folder.glob("*.ipynb"), key=lambda path: int(path.name.split("_")[0]))
        gallery = "{.gallery}\n" + "".join(map(card, paths))
        source[0] = source[0].replace(MARK, gallery + toctree([f"/tutorials/{path.stem}" for path in paths]))
    # On GitHub this link opens the folder.
    source[0] = source[0].replace("](../tutorials)", "](/docs/tutorials.md)")


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_gallery)
