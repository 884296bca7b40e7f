"""Record what the installed release offers: `python tests/release/write_surface.py FILE`."""

import dataclasses
import inspect
import json
import sys
import typing
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path

import typer

PACKAGES = ("pyrogrove", *(f"pyrogrove.{name}" for name in ("analysis", "datasets", "inference", "models")))
DEEPER = (
    "pyrogrove.inference.targets.ModelTarget",
    "pyrogrove.models.likelihoods.Likelihood",
    "pyrogrove.models.whitened.WhitenedModel",
)


def signature(function):
    """Each parameter's name, kind and default."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
        if not p.name.startswith("_") and p.name != "self"
    ]


def members(cls):
    """The methods, with their signatures, and the other attributes that a class has from this package."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("pyrogrove")]
    names = {name for base in ours for name in vars(base) if name[0] != "_" or name == "__call__"}
    names |= {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    found = {}
    for name in sorted(names):
        member = getattr(cls, name, None)
        if name[0] == "_" and name != "__call__" or name.endswith("_request"):  # scikit-learn adds the last
            continue
        if inspect.isroutine(member) and callable(member):
            if not (member.__doc__ or "").startswith("Internal"):
                found[name] = signature(member)
        elif not (inspect.getdoc(member) or "").startswith("Internal"):
            found[name] = None
    return found


def names():
    listed = [f"{package}.{name}" for package in PACKAGES for name in import_module(package).__all__]
    found = {}
    for path in (*listed, *DEEPER):
        module, _, name = path.rpartition(".")
        item = getattr(import_module(module), name)
        found[path] = signature(item)
        if inspect.isclass(item):
            found |= {f"{path}.{member}": value for member, value in members(item).items()}
    return found


def flags():
    """Each command's arguments and options, with what they take."""
    (script,) = entry_points(group="console_scripts", name="pyrogrove")
    app, found = import_module(script.module).app, {}
    functions = {"": app.registered_callback.callback} | {
        command.callback.__name__: command.callback for command in app.registered_commands
    }
    top = typer.main.get_command(app)
    for name, command in {"": top, **top.commands}.items():
        types = typing.get_type_hints(functions[name])
        for parameter in command.params:
            found[f"{name} {parameter.opts[0]}".strip()] = {
                "takes": sorted(alternatives(types[parameter.name])),
                "default": repr(parameter.default),
                "required": parameter.required,
            }
    return found


def alternatives(annotation):
    """The types and literal values that an annotation allows."""
    if typing.get_origin(annotation) is list:  # an option that may be repeated also takes one value
        return ["list", *alternatives(*typing.get_args(annotation))]
    if typing.get_origin(annotation) is None:
        return [getattr(annotation, "__name__", str(annotation))]
    return [name for part in typing.get_args(annotation) for name in alternatives(part)]


if __name__ == "__main__":
    lines = {
        part.__name__: ",\n".join(f"{json.dumps(key)}: {json.dumps(x)}" for key, x in part().items())
        for part in (names, flags)
    }
    text = ",\n".join(f'"{part}": {{\n{body}\n}}' for part, body in lines.items())
    Path(sys.argv[1]).write_text(f"{{{text}}}\n", encoding="utf-8")
