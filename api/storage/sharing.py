"""What a fitted estimator's shared file holds: all but what is about single participants.

A fit keeps single rows out of whatever its predictions depend on, so here they can be dropped with no effect on those.
Without its private part, a model takes a withheld level as new, and one of format 1 or 2 may answer a little otherwise.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pyrogrove.analysis.posterior.disclosure import with_digest, without_names, without_rows
from pyrogrove.datasets.features.disclosure import deidentify_levels
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.rows.ranges import Ranges
from pyrogrove.datasets.studies.study import Layout
from pyrogrove.inference.runs import FinalState
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.tables.gaussian_process import GaussianProcess
from pyrogrove.models.tables.terms import TermDraws
from pyrogrove.posteriors.images import ImagePosterior
from pyrogrove.storage.records import instances, replaced
from pyrogrove.utils.findings import Finding, anonymous

_MAPS = ("inclusion", "weight", "effect", "effect_sd", "class_effect")


def holds_rows(posterior: Any) -> bool:
    """Tell whether this is a neural tree of format 1 or 2, whose learners are made of training rows."""
    return any(process.on_rows for process in instances(posterior.model, GaussianProcess))


def shared_part(fitted: dict[str, Any]) -> dict[str, Any]:
    """Take the participants out of what an estimator holds, which goes by the names in the schema."""
    posterior = fitted["posterior"]
    encoding = posterior.masker.encoding
    fit = with_digest(posterior.fit, encoding)
    shown = None if encoding is None else deidentify_levels(encoding, fit.rows)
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
                return deidentify_levels(value, fit.rows)
            case Ranges(exact=True):
                return replace(Ranges.of(value.values), limits=value.limits, sd=value.sd)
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

    posterior = replace(
        posterior, fit=fit, prior=without_names(without_rows(posterior.prior), encoding, fit.rows)
    )
    if holds_rows(posterior):
        posterior = replace(posterior, model=None)
    if isinstance(posterior, ImagePosterior):
        diffuse = posterior.model.diffuse
        people = {} if diffuse is None or diffuse.column is None else {"person": kept[diffuse.column]}
        draws = posterior.draws.isel({"slot": slots, **people}, missing_dims="ignore")
        posterior = _without_lone_voxels(replace(posterior, draws=draws, training=None))
    part = fitted | {"posterior": posterior}
    part.pop("run", None)  # it is a hash of the data
    return {name: replaced(value, redacted) for name, value in part.items()}


def _shared_rules(
    layout: Layout, encoding: Encoding | None, shown: Encoding | None
) -> dict[str, dict[str, str]]:
    """Keep the recodings of predictors that name no withheld level."""
    if encoding is None or shown is None:
        return {}
    rules = layout.recode if layout.common_recode is None else layout.common_recode
    return {
        name: {old: new for old, new in rules[name].items() if new in other.levels or new not in own.levels}
        for own, other in zip(encoding.used, shown.used, strict=True)
        if (name := encoding.columns[own.position]) in rules
    }


def _without_lone_voxels(posterior: ImagePosterior) -> ImagePosterior:
    """Fits of formats 1 and 2 kept the voxels of a given mask that one patient alone had lesioned."""
    masker, space = posterior.masker, posterior.masker.space
    counts = masker.nonzero
    if counts is None:
        counts = np.ceil(masker.centre * posterior.fit.rows - 1e-3) * (space.sparse and space.mask_given)
    lone = counts == 1
    if not lone.any():
        return posterior

    def blanked(record: Any, names: tuple[str, ...], where: np.ndarray) -> Any:
        arrays = {name: x for name in names if (x := getattr(record, name)) is not None}
        return replace(record, **{name: np.where(where, x.dtype.type(0), x) for name, x in arrays.items()})

    masker = blanked(masker, ("centre", "varying", "sd", "nonzero"), lone)
    masker = replace(masker, space=blanked(space, ("means",), lone))
    return replace(blanked(posterior, _MAPS, space.unmask(lone) > 0), masker=masker)
