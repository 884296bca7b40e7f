"""Warnings and notes as data: each has a kind and its numbers, and reads as the message made from them."""

import inspect
import re
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

_Facts = ParamSpec("_Facts")
#: A message that names a participant's file or cell must take it in one of these arguments, or have a list of `rows`.
_NAMING = ("file", "example", "examples")
_IMAGE_FILE = re.compile(r"[^\s(]+\.(nii(\.gz)?|img|hdr|mg[hz]|gii|voi)\b")
_WITHHELD = "(withheld)"
#: A warning points at the first caller outside these packages, which only pass the user's call along.
_INTERNAL_PACKAGES = ("pyrogrove", "sklearn", "joblib", "contextlib")


class Finding(str):
    """A message for people, with a `kind` and `facts` for programs. Its wording may change, but those do not.

    A finding is a string. Every note, problem and caveat is one, and so is `args[0]` of a warning about the data or the
    fit.

    Parameters
    ----------
    text : str
        The message.
    kind : str, default="other"
        A stable name for this kind of message.
    facts : dict, default=None
        The values that the message reports, by name.

    Attributes
    ----------
    kind : str
        The name by which a program recognises the message, such as "unseen_levels".
    facts : dict
        The values that the message reports. It is empty if there are none.

    Examples
    --------
    >>> from pyrogrove.analysis import Finding
    >>> note = Finding("Left out 3 rows.", "rows_left_out", {"count": 3})
    >>> note.kind, note.facts["count"]
    ('rows_left_out', 3)
    """

    kind: str
    facts: dict[str, Any]

    def __new__(cls, text: str, kind: str = "other", facts: dict[str, Any] | None = None) -> "Finding":
        self = super().__new__(cls, text)
        self.kind, self.facts = kind, facts or {}
        return self

    @property
    def text(self) -> str:
        """The message as a plain string.

        Returns
        -------
        str
            The message, without its kind and facts.
        """
        return str(self)


def anonymous(found: str) -> Finding:
    """Remove participants' names, files and values from a message, so that it can go in a shared file or a report."""
    text, kind, facts = str(found), getattr(found, "kind", "other"), dict(getattr(found, "facts", {}))
    if isinstance(facts.get("rows"), list):
        count, where = len(facts["rows"]), f" in {facts['column']!r}" if "column" in facts else ""
        text = f"{kind.replace('_', ' ').capitalize()}{where}: {count:,} {'row' if count == 1 else 'rows'}."
        return Finding(text, kind, {"count": count})
    for key, value in list(facts.items()):
        if isinstance(value, Finding):
            facts[key] = anonymous(value)
            text = text.replace(value, facts[key])
        elif key in _NAMING:
            for part in filter(None, value.values() if isinstance(value, dict) else [str(value)]):
                text = re.sub(rf"(?<!\w){re.escape(part)}(?!\w)", _WITHHELD, text)
            del facts[key]
    if kind == "other" and _IMAGE_FILE.search(text):  # nothing says where the file's name begins
        text = "A note on an image file is withheld."
    return Finding(_IMAGE_FILE.sub(_WITHHELD, text), kind, facts)


def finding(message: Callable[_Facts, str]) -> Callable[_Facts, Finding]:
    """Decorate a function that words a message, so that it returns a `Finding`.

    The function's name becomes the kind, and its arguments become the facts.
    """

    @wraps(message)
    def make(*args: _Facts.args, **kwargs: _Facts.kwargs) -> Finding:
        facts = inspect.signature(message).bind(*args, **kwargs).arguments
        return Finding(message(*args, **kwargs), message.__name__, dict(facts))

    return make


def shortened(items: Sequence[str], most: int = 8) -> str:
    """Join the first few items with commas for a message, and say how many more there are."""
    shown = ", ".join(items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def warn(message: str | Warning, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's own line, however deep in the package it arises.

    `message` is a `Finding`, plain text, or a recorded warning's `message`, which keeps its own category.
    """
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _INTERNAL_PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def finding_of(warning: warnings.WarningMessage) -> Finding:
    """Return the `Finding` of a recorded warning. A warning without one gets its category's name as its kind."""
    first = next(iter(getattr(warning.message, "args", ())), None)
    return first if isinstance(first, Finding) else Finding(str(warning.message), warning.category.__name__)
