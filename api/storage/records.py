"""Objects to the named parts that the schema states, and back."""

import inspect
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from numbers import Integral, Real
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from pyrogrove.storage.schema import EXTENSIBLE, RECORDS, attributes

#: These hold a user's settings as they were given, such as 8.0 for a count, and check them themselves.
_SETTINGS = (
    EXTENSIBLE["backend"],
    EXTENSIBLE["kernel"],
    *(RECORDS[kind].cls for kind in ("cyclical", "polynomial_decay", "tree_prior")),
)
_AS_GIVEN = ("impute",)  # and so does this field of any record


@dataclass
class Node:
    """An object as a file holds it."""

    kind: str
    parts: dict[str, Any]


def to_node(value: Any) -> Node | None:
    """Take apart an object that has a record or extends a contract. Any other gives None."""
    cls = type(value)
    for kind, record in RECORDS.items():
        if record.cls is cls:
            return Node(kind, {name: getattr(value, own) for name, own in attributes(record.fields).items()})
    for contract, base in EXTENSIBLE.items():
        if isinstance(value, base):
            names = [field.name for field in fields(value)] if is_dataclass(value) else []
            state = {name: getattr(value, name) for name in names} | vars(value)
            return Node(
                "own", {"contract": contract, "module": cls.__module__, "name": cls.__name__, "state": state}
            )
    return None


def rebuild(value: Any, make: Any) -> Any:
    """Put `make(node)` in the place of every node in `value`, from the inside out."""
    if isinstance(value, Node):
        return make(Node(value.kind, rebuild(value.parts, make)))
    if isinstance(value, dict):
        return {name: rebuild(part, make) for name, part in value.items()}
    return type(value)(rebuild(item, make) for item in value) if isinstance(value, list | tuple) else value


def walk(value: Any, stop_at: tuple[str, ...] = ()) -> Iterator[tuple[Any, Node]]:
    """Yield every object in `value` with its node, without going into the kinds of record to `stop_at`."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from walk(item, stop_at)
    elif not isinstance(value, str | float | int) and (node := to_node(value)):
        yield value, node
        if node.kind not in stop_at:
            yield from walk(list(node.parts.values()), stop_at)


def instances(value: Any, cls: type) -> Iterator[Any]:
    """Yield the instances of a class among the records in `value`."""
    return (own for own, _ in walk(value) if isinstance(own, cls))


def replaced(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to every record in `value`, from the inside out. What does not change is not copied."""
    if type(value) in (list, tuple):
        items = [replaced(item, change) for item in value]
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    if type(value) in (str, float, int) or (node := to_node(value)) is None or node.kind == "own":
        return value
    parts = {name: replaced(part, change) for name, part in node.parts.items()}
    same = all(map(operator.is_, parts.values(), node.parts.values()))
    return change(value if same else from_node(Node(node.kind, parts)))


def from_node(node: Node) -> Any:
    """Build the object of a node whose parts have been built, after checking their types."""
    if node.kind == "own":
        own: Any = object.__new__(
            _defined_class(node.parts["contract"], node.parts["module"], node.parts["name"])
        )
        vars(own).update(node.parts["state"])
        return own
    if node.kind not in RECORDS:
        raise ValueError(f"it names {node.kind!r}, which is not one of pyrogrove's saved classes")
    record = RECORDS[node.kind]
    arguments = {own: node.parts[name] for name, own in attributes(record.fields).items()}
    for name, annotation in _annotations(record.cls).items():
        if not _is_a(arguments[name], annotation):
            raise ValueError(f"the field {name} of its {node.kind} is of another type")
    return record.cls(**arguments)


@cache
def _annotations(cls: type) -> dict[str, Any]:
    arguments = {} if issubclass(cls, _SETTINGS) else inspect.signature(cls).parameters
    return {name: argument.annotation for name, argument in arguments.items() if name not in _AS_GIVEN}


def _is_a(value: Any, annotation: Any) -> bool:
    """Check a type loosely: any number is a float, a list is a tuple, and a dictionary may hold anything."""
    origin, inner = get_origin(annotation) or annotation, get_args(annotation)
    if origin in (Union, UnionType):
        return any(_is_a(value, option) for option in inner)
    if origin is Literal:
        return isinstance(value, str) and value in inner
    if origin is tuple:
        return isinstance(value, tuple | list) and (
            ... not in inner or all(_is_a(x, inner[0]) for x in value)
        )
    if origin is bool:
        return isinstance(value, Integral | np.bool_) and value in (0, 1)
    if is_dataclass(origin) and all(record.cls is not origin for record in RECORDS.values()):
        return to_node(value) is not None  # the schema has put another class in its place
    if origin is Any or not isinstance(origin, type) or getattr(origin, "_is_protocol", False):
        return True
    return isinstance(value, Integral if origin is int else Real if origin is float else origin)


def _defined_class(contract: str, module: str, name: str) -> type:
    """Find the latest class of that name that this process has defined. A file never causes an import."""
    found = [
        cls
        for cls in _subclasses(EXTENSIBLE[contract])
        if cls.__name__ == name and not cls.__module__.startswith("pyrogrove.models.likelihoods.")
    ]
    if not found:
        raise ValueError(
            f"it needs the {contract} {name}, from the module {module}. Import or define that class first (for a "
            "likelihood on the command line: --family FILE.py:CLASS)"
        )
    return ([cls for cls in found if cls.__module__ == module] or found)[-1]


def _subclasses(base: type) -> Iterator[type]:
    cls: type
    for cls in base.__subclasses__():
        yield cls
        yield from _subclasses(cls)
