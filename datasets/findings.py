"""Warnings and notes as data: each has a kind and its numbers, and reads as the sentence made from them."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

_Facts = ParamSpec("_Facts")


class Finding(str):
    """A sentence for people, with its `kind` and `facts` for programs. The wording may change; those do not.

    Every note, problem and caveat is one, and so is `args[0]` of a warning about the data or the fit.
    """

    kind: str
    facts: dict[str, Any]

    def __new__(cls, text: str, kind: str = "other", facts: dict[str, Any] | None = None) -> "Finding":
        self = super().__new__(cls, text)
        self.kind, self.facts = kind, facts or {}
        return self

    @property
    def text(self) -> str:
        """The sentence alone."""
        return str(self)


def finding(sentence: Callable[_Facts, str]) -> Callable[_Facts, Finding]:
    """Make a function that words something give a `Finding`: its name is the kind, its arguments the facts."""

    @wraps(sentence)
    def make(*args: _Facts.args, **kwargs: _Facts.kwargs) -> Finding:
        facts = inspect.signature(sentence).bind(*args, **kwargs).arguments
        return Finding(sentence(*args, **kwargs), sentence.__name__, dict(facts))

    return make
