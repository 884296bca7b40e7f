"""Recognising columns of ids, serial numbers and sites, by their names and by their values."""

import re
from collections.abc import Sequence

import numpy as np

from pyrogrove.datasets.tables.cells import mostly_distinct

#: These match a name as `_words` gives it.
_NUMBER = r"(id|identifier|no|nr|num|number|code|key|#)"
_PERSON = re.compile(
    rf"(subject|subj|participant|patient|person|animal|family)( ?{_NUMBER})?|(sub|pat|pt|record) ?{_NUMBER}|"
    r"id|(f )?eid|rid|mrn|usubjid|sub|.* (subject|participant|patient) ?(id|key)"
)
_SITE = re.compile(
    rf"(.* )?((site|scanner|cent(er|re))( ?({_NUMBER}|name))?|(hospital|clinic|batch) ?(id|code)|"
    r"hospital|clinic|ward|school|batch|cohort|country)"
)
_ANY_ID = re.compile(
    r"(.* )?(id|[efiprsu]id|guid|identifier|mrn|ssn|serial|accession|barcode)|id .*|"
    rf"(.* )?(subject|participant|patient|case|study|scan|session|sample|record|chart|hospital|nhs|serial|"
    rf"accession|registry|screening|enroll?ment|randomi[sz]ation|row|id) ?{_NUMBER}"
)
_QUANTITY = re.compile(
    r"\b(age|years?|yrs?|yob|months?|weeks?|days?|hours?|minutes?|seconds?|time|duration|doses?|dosage|volumes?|vol|"
    r"size|area|length|height|weight|depth|distance|costs?|price|income|count|score|rank|percent(ile)?|pct|"
    r"concentration|temperature|pressure|[mu]g|kg|ml|mm|cm|ms|gy|hz)\b"
)
_PREPOSITION = re.compile(r"\b(in|at|of|to|from|per|n)\b")
_FEWEST_PEOPLE = 10  # needed to recognise ids by anything but their column's name
_FLAG = 4  # up to so many values are a flag or a factor, such as "patient"
_EARLIEST_YEAR, _LATEST_YEAR = 1800, 2050
_WINDOW = 8  # neighbouring values, which show how densely the numbers lie
#: This is minus the log of the probability that one of a table's measurements is taken for a serial number.
_EVIDENCE = 8


def _words(name: str) -> str:
    """Write a name as lower-case words between single spaces, however its words were joined."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", parted.lower()))


def is_participant_id(name: str, distinct: int) -> bool:
    """Return whether a column of that name, with so many values, holds participants' ids, which may repeat."""
    return distinct > _FLAG and bool(_PERSON.fullmatch(_words(name)))


def is_id_name(name: str) -> bool:
    """Return whether a column of that name holds ids of any kind."""
    words = _words(name)
    return bool(_PERSON.fullmatch(words) or _ANY_ID.fullmatch(words))


def is_site_name(name: str) -> bool:
    """Return whether a column of that name holds sites or the like."""
    return bool(_SITE.fullmatch(_words(name)))


def are_site_numbers(name: str, values: np.ndarray) -> bool:
    """Return whether the finite `values` are the numbers of sites or the like, and not, say, the days in hospital."""
    words = _words(name)
    if not _SITE.fullmatch(words) or _QUANTITY.search(words) or _PREPOSITION.search(words):
        return False
    distinct, whole = len(np.unique(values)), (values == values.round()).all()
    return bool(whole and distinct > 2 and not mostly_distinct(distinct, len(values)))


def are_repeated_ids(name: str, labels: Sequence[str], is_text: bool) -> bool:
    """Return whether some `labels` repeat, and the column is named like ids, or is text that is numbered like ids."""
    levels = set(labels)
    if not _FLAG < len(levels) < len(labels) or is_site_name(name):
        return False
    if _PERSON.fullmatch(words := _words(name)):
        return True
    # A visit's label or a diagnosis has few levels, each with many rows.
    many = len(levels) >= max(_FEWEST_PEOPLE, len(labels) / len(levels))
    return many and bool(_ANY_ID.fullmatch(words) or (is_text and _numbered_alike(levels)))


def _numbered_alike(levels: set[str]) -> bool:
    """Return whether the levels are a few stems with numbers, such as sub-01, sub-02, … or P1, P2, …."""
    stems = {re.sub(r"\d+$", "#", level) for level in levels}
    return len(stems) <= _FLAG and all(re.fullmatch(r"\D+#", stem) for stem in stems)


def may_identify_people(name: str, levels: Sequence[str]) -> bool:
    """Return whether a factor's levels are named, or written, as ids are."""
    named = is_id_name(name) or re.search(r"\b(sur)?name$", _words(name))
    numbered = len(levels) > 2 * _FLAG and all(re.search(r"\d$", level) for level in levels)
    return len(levels) > _FLAG and not is_site_name(name) and bool(named or numbered)


def is_identifier(name: str, values: np.ndarray, columns: int) -> bool:
    """Return whether the finite `values` are ids. The more `columns` a table has, the more evidence that takes."""
    if not len(values) or (values != values.round()).any():
        return False
    distinct, words = np.unique(values), _words(name)
    if is_participant_id(name, len(distinct)):
        return True
    if not mostly_distinct(len(distinct), len(values)):
        return False
    if is_id_name(name):
        return True
    years = _EARLIEST_YEAR <= distinct[0] < distinct[-1] <= _LATEST_YEAR
    if _QUANTITY.search(words) or distinct[0] < 0 or years:
        return False
    return _evidence(distinct) - 10 * (len(values) - len(distinct)) > _EVIDENCE + np.log(columns)


def _evidence(distinct: np.ndarray) -> float:
    """Return minus the log of the chance that measurements have no tie and lie as densely among whole numbers.

    Serial numbers do, also in blocks and with gaps. A design in steps of 5 or 10 has no neighbours one apart.
    """
    if len(distinct) <= _WINDOW or np.diff(distinct).min() > 1:
        return 0.0
    taken = (_WINDOW / (distinct[_WINDOW:] - distinct[:-_WINDOW])).clip(1e-9, 1 - 1e-9)
    return len(distinct) * float(np.mean(1 + (1 - taken) * np.log1p(-taken) / taken))
