"""Labels that are one level, although they differ in case, spaces or Unicode normalisation."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.datasets.rows.messages import respelt_levels
from pyrogrove.datasets.tables.cells import as_label
from pyrogrove.utils.findings import warn

_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"))
_HOMOZYGOTE = re.compile(r"((([A-Za-z]\w{0,19})[/|]\3|([A-Za-z])\4)[ ;,_]?)+")  # AA, aaBB, wt/wt
_GENOTYPE = re.compile(_HOMOZYGOTE.pattern, re.IGNORECASE)  # also Aa and Wt/wt
_INITIALS = ("mfuox", "mwd", "ynu", "tf", "lrab")  # of sexes, answers and hands


def _tidy(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label.translate(_INVISIBLE)).split())


def _keys(labels: Collection[str]) -> dict[str, str]:
    """Map each label to a key that its other spellings share. Case tells genotypes apart, so they keep theirs."""
    tidy = {label: _tidy(label) for label in labels}
    genotypes = [text for text in tidy.values() if _GENOTYPE.fullmatch(text)]
    cased = len(genotypes) == len(tidy) or not all(map(_HOMOZYGOTE.fullmatch, genotypes))
    kept = set(genotypes if cased else ())
    return {label: text if text in kept else text.casefold() for label, text in tidy.items()}


def _has_inner_capitals(label: str) -> bool:
    words = re.findall(r"[^\W_]+", label)
    return any(word not in (word.lower(), word.upper(), word.capitalize()) for word in words)


def _may_differ(spellings: Collection[str], labels: Collection[str]) -> bool:
    """Return whether case may carry a meaning: inside words (CcDEe, CcDee), or in a letter that is no initial."""
    forms = set(map(_tidy, spellings))
    if len(forms) < 2 or max(map(len, forms)) > 1:
        return sum(map(_has_inner_capitals, forms)) > 1
    letters = {text.casefold() for text in map(_tidy, labels) if len(text) == 1}
    return not any(set(initials[:2]) <= letters <= set(initials) for initials in _INITIALS)


def commonest_spellings(text: pd.Series, name: str) -> dict[str, str]:
    """Map each label that has a commoner spelling to that spelling. Ambiguous labels are an error."""
    counts, alike = text.value_counts().to_dict(), defaultdict(list)
    for label, key in _keys(counts).items():
        alike[key].append(label)
    found: dict[str, str] = {}
    for spellings in alike.values():
        level, *others = sorted(spellings, key=lambda label: (-counts[label], label != _tidy(label), label))
        if _may_differ(spellings, counts):
            raise ValueError(
                f"In {name}, the labels {' and '.join(map(repr, sorted(spellings)))} may be one level or two. Spell "
                "them alike, or give them names that differ by more than case (on the command line: --recode)."
            )
        found |= dict.fromkeys(others, level)
    return found


def known_spellings(text: pd.Series, levels: Sequence[str]) -> dict[str, str]:
    """Map each label that is another spelling of exactly one of the `levels` to that level. Here 7 is also 007."""
    if not (new := set(text.dropna()) - set(levels)):
        return {}
    alike, found = defaultdict(list), {}
    for level in levels:
        alike[_loosely(level)].append(level)
    for label in sorted(new):
        if near := alike.get(_loosely(label)):
            if _GENOTYPE.fullmatch(_tidy(label)):
                keys = _keys([*levels, label])
                near = [level for level in near if keys[level] == keys[label]]
            near = [level for level in near if _tidy(level).casefold() == _tidy(label).casefold()] or near
            if len(near) == 1:
                found[label] = near[0]
    return found


def _loosely(label: str) -> str:
    return re.sub(r"^0+(?=\d+$)", "", as_label(_tidy(label))).casefold()


def respelt(text: pd.Series, spellings: dict[str, str], name: str) -> pd.Series:
    """Replace these `spellings` among the labels, with a warning."""
    if not spellings:
        return text
    rows = np.flatnonzero(text.isin(spellings)).tolist()
    warn(respelt_levels(name, spellings, rows))
    return text.map(lambda label: spellings.get(label, label)).astype(object)


def unify_spellings(labels: Any, name: str, levels: Any = None) -> Any:
    """Spell each label of an outcome or of groups in one way: as among the `levels`, or as most rows do.

    Anything but text is returned as it is.
    """
    cells = np.asarray(labels) if isinstance(labels, list | tuple) or hasattr(labels, "__array__") else None
    if cells is None or cells.dtype.kind not in "OUT" or cells.shape[1:] not in ((), (1,)):
        return labels
    text = pd.Series(np.asarray(labels, dtype=object).ravel(), dtype=object)
    if pd.api.types.infer_dtype(text) != "string":
        return labels
    known = None if levels is None else list(map(str, levels))
    spellings = commonest_spellings(text, name) if known is None else known_spellings(text, known)
    if not spellings:
        return labels
    text = respelt(text, spellings, name)
    if isinstance(kind := getattr(labels, "dtype", None), pd.CategoricalDtype):
        order = dict.fromkeys(spellings.get(label, label) for label in kind.categories)
        text = text.astype(pd.CategoricalDtype(list(order), kind.ordered))
    return text.set_axis(labels.index) if isinstance(labels, pd.Series | pd.DataFrame) else text.values
