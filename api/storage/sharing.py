"""What a fitted estimator's shared file holds: all but what is about single participants.

A fit keeps single rows out of whatever its predictions depend on, so here they can be dropped with no effect on those.
Without its private part, a model takes a withheld level as new, and one of format 1 or 2 may answer a little otherwise.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pyrogrove.analysis.posterior.disclosure import digested, without_names, without_rows
from pyrogrove.datasets.rows.ranges import Ranges
from pyrogrove.datasets.tables.disclosure import without_people
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.datasets.tables.study import Layout
from pyrogrove.inference.runs import FinalState
from pyrogrove.inference.stack.gaussian_process import GaussianProcess
from pyrogrove.inference.trees.terms import TermDraws
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.storage.records import instances, replaced
from pyrogrove.utils.findings import Finding, anonymous

_MAPS = ("inclusion", "weight", "effect", "effect_sd", "class_effect")


def holds_rows(fitted: dict[str, Any]) -> bool:
    """Whether it is a neural tree of format 1 or 2, whose learners are made of training rows."""
    return any(process.on_rows for process in instances(fitted.get("pipeline"), GaussianProcess))


def shared_part(fitted: dict[str, Any]) -> dict[str, Any]:
    """Of an estimator's `fitted` attributes, by their names in the schema."""
    encoding = next(instances([fitted.get("encoding"), fitted.get("covariates")], Encoding), None)
    fit = digested(fitted["fit"], encoding)
    shown = None if encoding is None else without_people(encoding, fit.rows)
    before, after = (list(own.groupings.values()) if own else [] for own in (encoding, shown))
    kept = [np.isin(levels, staying) for levels, staying in zip(before, after, strict=True)]
    slots = np.flatnonzero([stays for own in kept for stays in (*own, True)])  # each ends with a new level's

    def redacted(value: Any) -> Any:
        match value:
            case Outcome():
                return replace(value, observed=value.observed[:0].copy())
            case Finding():
                return anonymous(value)
            case Encoding():
                return without_people(value, fit.rows)
            case Ranges(exact=True):
                return replace(Ranges.of(value.values), limits=value.limits, deviation=value.deviation)
            case Intercepts():
                return replace(value, levels=tuple(map(len, after)))
            case TermDraws(intercepts=Intercepts()):
                return replace(value, values=value.values[..., slots])
            case FinalState():
                return replace(value, state={}, generator=value.generator[:0].copy())
            case Layout():
                return replace(
                    value, recode=(rules := _shared_rules(value, encoding, shown)), common_recode=rules
                )
        return value

    # The first is a hash of the data, and the second the images themselves.
    part = {name: value for name, value in fitted.items() if name not in ("run", "training")}
    part |= {"fit": fit, "prior": without_names(without_rows(fitted["prior"]), encoding, fit.rows)}
    if holds_rows(fitted):
        part["pipeline"] = None
    if "draws" in fitted:
        people = {"person": kept[fitted["model"].diffuse.column]} if "person" in fitted["draws"].dims else {}
        part["draws"] = fitted["draws"].isel({"slot": slots, **people}, missing_dims="ignore")
        part |= _without_lone_voxels(fitted, fit.rows)
    return {name: replaced(value, redacted) for name, value in part.items()}


def _shared_rules(
    layout: Layout, encoding: Encoding | None, shown: Encoding | None
) -> dict[str, dict[str, str]]:
    """The recodings of predictors that name no withheld level."""
    if encoding is None or shown is None:
        return {}
    rules = layout.recode if layout.common_recode is None else layout.common_recode
    return {
        name: {old: new for old, new in rules[name].items() if new in other.levels or new not in own.levels}
        for own, other in zip(encoding.used, shown.used, strict=True)
        if (name := encoding.columns[own.position]) in rules
    }


def _without_lone_voxels(fitted: dict[str, Any], rows: int) -> dict[str, Any]:
    """Fits of formats 1 and 2 kept the voxels of a given mask that one patient alone had lesioned."""
    space, counts = fitted["space"], fitted["nonzero"]
    if counts is None:
        counts = np.ceil(fitted["centre"] * rows - 1e-3) * (space.sparse and space.mask_given)
    if not (lone := counts == 1).any():
        return {}

    def blank(values: np.ndarray | None, where: np.ndarray) -> np.ndarray | None:
        return None if values is None else np.where(where, values.dtype.type(0), values)

    return (
        {name: blank(fitted[name], lone) for name in ("centre", "varying", "deviation", "nonzero")}
        | {name: blank(fitted[name], space.unmask(lone) > 0) for name in _MAPS if name in fitted}
        | {"space": replace(space, means=blank(space.means, lone))}
    )
