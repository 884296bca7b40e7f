"""The option `--family`, which takes the name of a family, or a likelihood in the user's own Python file."""

import ast
import sys
from importlib import import_module, util
from pathlib import Path
from typing import Any


def family_names() -> list[str]:
    """Return the keys of `FAMILIES` from its source, because importing it would make `--help` wait for torch."""
    models: Any = util.find_spec("pyrogrove.models")
    source = Path(models.origin).parent / "likelihoods" / "outcome.py"
    for statement in ast.parse(source.read_bytes()).body:
        match statement:
            case ast.AnnAssign(target=ast.Name("FAMILIES"), value=ast.Dict(keys)):
                return [ast.literal_eval(key) for key in keys if key]
    raise LookupError(f"{source} must define FAMILIES as an annotated dictionary literal.")


def family_files(text: str | None) -> list[Path]:
    """Return the Python file that the option names, if it names one."""
    file = (text or "").rpartition(":")[0]
    return [Path(file)] if file else []


def read_family(text: str) -> Any:
    """Return a family's name unchanged. For FILE.py:NAME, import that file and return its likelihood NAME."""
    from pyrogrove.models.likelihoods import Likelihood  # it imports torch

    file, colon, name = text.rpartition(":")
    if not colon:
        return text
    path = Path(file).expanduser().resolve()
    if path.suffix != ".py" or not path.is_file():
        raise FileNotFoundError(f"--family takes a name, or FILE.py:NAME; there is no Python file {file}.")
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # the processes of --jobs import it from there too
    module = import_module(path.stem)
    if Path(module.__file__ or "").resolve() != path:
        raise ValueError(f"Python already has a module {path.stem!r}. Give {file} another name.")
    found = getattr(module, name, None)
    found = found() if isinstance(found, type) and issubclass(found, Likelihood) else found
    if not isinstance(found, Likelihood):
        raise ValueError(f"{file} has no `Likelihood` called {name!r}.")
    return found
