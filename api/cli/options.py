"""From the words of a command to its options, none of which is dropped on the way."""

import re
from ast import literal_eval
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from typer.core import TyperCommand, TyperOption

_LISTS = (
    "--covariates",
    "--random",
    "--times",
    "--exclude",
    "--categorical",
    "--recode",
    "--set",
    "--mesh",
    "--keep-columns",
)
_NAMED = re.compile(r"([\w -]+)=(.+)")


class Command(TyperCommand):
    """Refuses a repeated option that takes one value, of which the parser would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                ctx.fail(f"{option.opts[0]} takes one value, and was given {times} times. Keep one.")
        return super().parse_args(ctx, args)


def spread_lists(words: Sequence[str]) -> list[str]:
    """Turn `--covariates a b` into `--covariates a --covariates b`, which is what the parser reads."""
    spread, option = list[str](), None
    for word in words:
        if word.startswith("--"):
            option = next((name for name in _LISTS if word.partition("=")[0] == name), None)
        elif option and spread[-1] != option:
            spread.append(option)
        spread.append(word)
    return spread


def read_patterns(
    given: list[str] | None, folder: Path, names: Sequence[str] = ()
) -> str | dict[str, str] | None:
    """`--images`: one pattern, or several by name. Those without one take the `names`, or else are numbered.

    A lone `sub={id}.nii` is a whole pattern if there are such files in `folder`.
    """
    from pyrogrove.datasets.tables.patterns import Pattern

    if not given:
        return None
    if len(given) == 1 and len(names) < 2:
        lone = _NAMED.fullmatch(given[0])
        return lone[2] if lone and not Pattern(given[0], folder).all_files() else given[0]
    patterns: dict[str, str] = {}
    for at, text in enumerate(given):
        if (parts := _NAMED.fullmatch(text)) and not re.fullmatch(r"(?a)\w+", parts[1]):
            raise ValueError(f"An image's name has only letters, digits and underscores; got {parts[1]!r}.")
        name = parts[1] if parts else names[at] if len(names) == len(given) else f"image_{at + 1}"
        if (
            name.casefold() in map(str.casefold, patterns)
            or (parts[2] if parts else text) in patterns.values()
        ):
            raise ValueError(
                f"--images {text!r} repeats a name or a pattern. Give each as NAME=PATTERN, once."
            )
        patterns[name] = parts[2] if parts else text
    if names and (strange := patterns.keys() - set(names)):
        raise ValueError(
            f"The model has no image {min(strange)!r}. Give --images NAME=PATTERN for: {', '.join(names)}."
        )
    return patterns


def read_recodings(rules: list[str] | None) -> dict[str, dict[str, str]]:
    """`--recode` as `{column: {old: new}}`."""
    from pyrogrove.datasets.tables.cells import as_label  # it brings pandas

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
    """`--set` as a dictionary, joined to the arguments that were `named` by options of their own."""
    settings = dict(named)
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, as in hidden_units=16; got {pair!r}.")
        try:
            value = literal_eval(text)
        except (ValueError, SyntaxError):
            value = text
        if settings.setdefault(name, value) != value:
            other = f"--{name.replace('_', '-')}" if name in named else f"--set {name}={settings[name]}"
            raise ValueError(f"--set {pair} contradicts {other}. Keep one.")
    return settings
