"""The figure that every plot returns, and users' text on it."""

from io import BytesIO

from matplotlib.figure import Figure


class NotebookFigure(Figure):
    """A figure that pyplot does not know of. Save it with `savefig`, or leave it as the last value of a cell."""

    def _repr_png_(self) -> bytes:
        """Draw it in a notebook, which shows a plain figure only after pyplot has been used."""
        self.savefig(buffer := BytesIO(), format="png")
        return buffer.getvalue()


def plain(value: object, most: int = 40) -> str:
    """Return the user's text, shortened, with no dollar sign left for matplotlib to read as mathematics."""
    text = str(value)
    return (text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")
