"""Parse the words of a command, so that no option is silently dropped or overridden."""

import ast
import re
import sys
from collections import Counter
from collections.abc import Sequence
from importlib import import_module, util
from pathlib import Path
from typing import Any

from typer.core import TyperCommand, TyperOption

_NAMED = re.compile(r"([\w -]+)=(.+)")


class Command(TyperCommand):
    """A command whose list options take several words, and whose other options may be given only once."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists = {option.opts[0] for option in self.params if (option.metavar or "").endswith("...")}
        words, current = list[str](), ""
        for word in args:  # the parser reads `--covariates a b` only as `--covariates a --covariates b`
            if word.startswith("--"):
                current = word.partition("=")[0]
            elif current in lists and words[-1] != current:
                words.append(current)
            words.append(word)
        *_, given = self.make_parser(ctx).parse_args(list(words))
        for option, times in Counter(given).items():  # the parser would keep the last value in silence
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                ctx.fail(f"{option.opts[0]} takes one value, and was given {times} times. Keep one.")
        return super().parse_args(ctx, words)

    def invoke(self, ctx: Any) -> None:
        """Give the options to `run` in the command's module, which is imported late so that `--help` is quick."""
        options = super().invoke(ctx)
        import_module(f"pyrogrove.cli.{self.name}").run(options)


def read_patterns(
    given: list[str] | None, folder: Path, names: Sequence[str] = ()
) -> str | dict[str, str] | None:
    """Return `--images` as one pattern, or as several by name. Unnamed patterns take the `names`, or are numbered.

    A lone `sub={id}.nii` counts as a whole pattern, and not as NAME=PATTERN, if such files exist in `folder`.
    """
    from pyrogrove.datasets.studies.patterns import Pattern, is_pattern  # it imports pandas

    if not given:
        return None
    if len(given) == 1 and len(names) < 2:
        lone = _NAMED.fullmatch(given[0])
        return (
            lone[2]
            if lone and not (is_pattern(given[0]) and Pattern(given[0], folder).all_files())
            else given[0]
        )
    patterns: dict[str, str] = {}
    for at, text in enumerate(given):
        name, pattern = names[at] if len(names) == len(given) else f"image_{at + 1}", text
        if parts := _NAMED.fullmatch(text):
            name, pattern = parts.groups()
            if not re.fullmatch(r"(?a)\w+", name):
                raise ValueError(f"An image's name has only letters, digits and underscores; got {name!r}.")
        if name.casefold() in map(str.casefold, patterns) or pattern in patterns.values():
            raise ValueError(f"--images {text!r} repeats a name or a pattern. Give each NAME=PATTERN once.")
        patterns[name] = pattern
    if names and (unknown := patterns.keys() - set(names)):
        raise ValueError(
            f"The model has no image {min(unknown)!r}. Give --images NAME=PATTERN for: {', '.join(names)}."
        )
    return patterns


def read_recodings(rules: list[str] | None) -> dict[str, dict[str, str]]:
    """Return `--recode` as `{column: {old: new}}`."""
    from pyrogrove.datasets.tables.cells import as_label  # it imports pandas

    recode: dict[str, dict[str, str]] = {}
    first: dict[tuple[str, str], re.Match[str]] = {}
    for rule in rules or ():
        if not (parts := re.fullmatch(r"(.+?):(.*)=(.*)", rule)):
            raise ValueError(f"--recode takes COL:OLD=NEW, as in 'age:89+=89'; got {rule!r}.")
        other = first.setdefault((parts[1], as_label(parts[2])), parts)
        if as_label(other[3]) != as_label(parts[3]):
            raise ValueError(f"--recode {other[0]!r} and {rule!r} disagree about the same cells. Keep one.")
        recode.setdefault(parts[1], {})[parts[2]] = parts[3]
    return recode


def read_settings(pairs: list[str] | None, named: dict[str, Any]) -> dict[str, Any]:
    """Return `--set` as a dictionary, joined to the `named` arguments, which have options of their own."""
    settings = dict(named)
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, as in hidden_units=16; got {pair!r}.")
        try:
            value = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            value = text
        if settings.setdefault(name, value) != value:
            other = f"--{name.replace('_', '-')}" if name in named else f"--set {name}={settings[name]}"
            raise ValueError(f"--set {pair} contradicts {other}. Keep one.")
    return settings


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
    """Return the Python file that `--family` names, if it names one."""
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
