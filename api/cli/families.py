"""`--family`: a name, or a likelihood in the user's own Python file."""

import sys
from importlib import import_module
from pathlib import Path

from pyrogrove.models.likelihoods import Likelihood


def family_files(text: str | None) -> list[Path]:
    """The file that the option names, if it names one."""
    file = (text or "").rpartition(":")[0]
    return [Path(file)] if file else []


def read_family(text: str) -> str | Likelihood:
    """A name as it is. For FILE.py:NAME, that file is imported, and NAME is a likelihood or its class."""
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
