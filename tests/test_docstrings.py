"""Every public class, function and method has a numpydoc docstring, and every example in the source runs."""

import doctest
import importlib
import inspect
import re
from functools import cached_property
from pathlib import Path

import pytest

import pyrogrove

ROOT = Path(__file__).parents[1]
PACKAGES = pyrogrove, pyrogrove.analysis, pyrogrove.datasets, pyrogrove.inference, pyrogrove.models
FOLDERS = "api", "analysis", "datasets", "inference", "models", "utils"


def definition(member):
    """The function behind a method or a property, if we wrote it."""
    if isinstance(member, property | cached_property):
        member = getattr(member, "fget", None) or member.func
    member = inspect.unwrap(getattr(member, "__func__", member))
    return member if inspect.isfunction(member) and member.__module__.startswith("pyrogrove") else None


def public_objects():
    """By their qualified names, so that a method which several classes inherit is listed once."""
    found = {}
    for package in PACKAGES:
        for name in package.__all__:
            found[name] = value = getattr(package, name)
            for attribute, member in inspect.getmembers(value) if inspect.isclass(value) else ():
                if not attribute.startswith("_") and (function := definition(member)):
                    found[function.__qualname__] = member
    return {name: x for name, x in found.items() if not (inspect.getdoc(x) or "").startswith("Internal:")}


def sections(docstring):
    """The text under each underlined title."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def entries(section):
    """The names that a section describes. Its entries start at the margin, as `x, y : float` does."""
    return set(re.findall(r"\w+", " ".join(re.findall(r"^[\w*][\w*, ]*", section, re.MULTILINE))))


def faults(value):
    """What a docstring lacks. A class of results may describe its fields under Attributes."""
    if not (docstring := inspect.getdoc(value)):
        return ["no docstring"]
    if not callable(value):
        return []
    signature, written = inspect.signature(value), sections(docstring)
    arguments = [name for name in signature.parameters if name != "self" and not name.startswith("_")]
    described = entries(written.get("Parameters", ""))
    found = [f"{name} is no argument" for name in sorted(described - set(signature.parameters))]
    if inspect.isclass(value):
        described |= entries(written.get("Attributes", ""))
    elif signature.return_annotation not in (None, "None") and not written.keys() & {"Returns", "Yields"}:
        found.append("no Returns")
    return found + [f"{name} is not described" for name in arguments if name not in described]


def examples():
    for folder in FOLDERS:
        for path in sorted((ROOT / folder).rglob("*.py")):
            if ">>> " in path.read_text(encoding="utf-8"):
                parts = path.relative_to(ROOT).with_suffix("").parts
                name = ".".join(["pyrogrove", *(part for part in parts if part not in ("api", "__init__"))])
                found = doctest.DocTestFinder().find(importlib.import_module(name), globs={})
                yield from (example for example in found if example.examples)


PUBLIC = public_objects()


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_describes_each_argument_and_the_result(name):
    assert faults(PUBLIC[name]) == []


def test_each_kind_of_fault_is_noticed():
    def scale(x: float, by: float) -> float:
        """Multiply.

        Parameters
        ----------
        x, factor : float
            by is mentioned here, but has no entry.
        """

    assert faults(scale) == ["factor is no argument", "no Returns", "by is not described"]
    assert faults(lambda: None) == ["no docstring"]
    assert any(name.endswith(".predict_interval") for name in PUBLIC)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("example", list(examples()), ids=lambda example: example.name)
def test_the_example_runs(example, tmp_path, monkeypatch):
    """It runs as a reader would paste it: in an empty folder, and with no name but those that it imports."""
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(example).failed
