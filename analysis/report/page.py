"""The report as a page: verdicts, then sections of text, tables and figures, in one HTML file."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from pyrogrove.analysis.report.blocks import Block
from pyrogrove.analysis.report.verdict import Verdict
from pyrogrove.utils.findings import Finding, anonymous
from pyrogrove.utils.writing import atomic

if TYPE_CHECKING:
    from pyrogrove.analysis.report.opening import Opening

_PIXELS = 1200  # The least width of a figure.


def write_report(
    path: Path,
    title: str,
    summary: str,
    verdicts: list[Verdict],
    sections: Mapping[str, Sequence[Block | Verdict]],
    opening: "Opening | None" = None,
) -> None:
    """Write the page, which runs no script and loads nothing. It begins with its `opening` or its `verdicts`.

    A verdict within a section shows its details on a click, unless it is a warning.
    """
    sections = {heading: blocks for heading, blocks in sections.items() if blocks}
    write_page(
        path, "page.html", title=title, summary=summary, verdicts=verdicts, sections=sections, opening=opening
    )


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill a template of this folder. All text is escaped, and a template can make a finding `anonymous`."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"png": _png, "cell": _cell, "kind": lambda block: type(block).__name__}
    environment.filters["anonymous"] = lambda text: anonymous(text) if isinstance(text, Finding) else text
    page = environment.from_string(Path(__file__).with_name(template).read_text(encoding="utf-8")).render(
        values
    )
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _png(figure: Figure) -> str:
    buffer, dpi = io.BytesIO(), max(120, _PIXELS / figure.get_figwidth())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The tables spell out any label that the font lacks.
        figure.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
    return base64.b64encode(buffer.getvalue()).decode()


def _cell(value: Any, fixed: bool) -> str:
    """Return the text of a table's cell. A number has three significant digits, or three decimals if it is `fixed`."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not isinstance(value, Real):
        return "" if value is None else str(value)
    number = float(value)
    if np.isnan(number):
        return ""
    if isinstance(value, Integral) or 100 <= abs(number) < 1e9:
        return f"{number:,.0f}".replace("-", "−")
    text = f"{number:z.3f}" if fixed or 0.01 <= abs(number) < 1 else f"{number:.3g}"
    return text.replace("-", "−")
