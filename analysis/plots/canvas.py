"""The figure that every plot returns, and users' text on it."""

from io import BytesIO

from matplotlib.figure import Figure


class NotebookFigure(Figure):
    """It is not registered with pyplot: save it with `savefig`, or leave it as the last value of a notebook's cell."""

    def _repr_png_(self) -> bytes:
        """Notebooks show plain figures only after pyplot has been used."""
        self.savefig(buffer := BytesIO(), format="png")
        return buffer.getvalue()


def plain(value: object, most: int = 40) -> str:
    """Users' text, shortened, with no dollar sign left for matplotlib to read as mathematics."""
    text = str(value)
    return (text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")
