"""Check that the parts of a loaded estimator fit each other, because compiled code follows their indices unchecked.

In the tables of arrays and rules, fields go by their names in the file, as the schema gives them.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from pyrogrove.posteriors.images import ImagePosterior
from pyrogrove.storage.predicates import is_array, within
from pyrogrove.storage.records import Node, walk
from pyrogrove.storage.spatial_rules import SPATIAL_RULES
from pyrogrove.utils.workers import one_thread

#: Each array as "field:kinds of dtype:axes". An axis in capitals has one length throughout a model, and any other
#: throughout its record. A field that may be None is passed over when it is.
_ARRAYS = {
    "outcome": "observed:biuf:ROWS classes:biufUO:CLASSES",
    "warp": "values:f:knots warped:f:knots",
    "spatial_prior": "gains:f:NODES",
    "diffuse": "gains:f:ALL_NODES",
    "encoding": "source:i:COLUMNS",
    "ranges": "ends:f:TWO,COLUMNS limits:f:TWO,COLUMNS deviation:f:COLUMNS values:f:strata,COLUMNS",
    "covariates": "mean:f:COVARIATES scale:f:COVARIATES",
    "space": "affine:iuf:FOUR,FOUR coordinates:iuf:VOXELS,axes means:f:VOXELS",
    "layered_space": "affine:iuf:FOUR,FOUR coordinates:iuf:PLACES,axes means:f:VOXELS scales:f:IMAGES",
    "mesh": "coordinates:f:vertices,THREE faces:i:faces,THREE cortex:b:vertices inflated:f:vertices,THREE",
    "grayordinates": "structure:i:PLACES vertex:i:PLACES voxel:i:PLACES,THREE affine:f:FOUR,FOUR",
    "frame_of_space": "to_qform:f:FOUR,FOUR",
    "basis": "length_scales:iuf:SCALES index:i:NODES voxel_scale:f:NODES kept:i:functions",
    "spectral_basis": "length_scales:iuf:SCALES index:i:NODES voxel_scale:f:NODES deviations:f:SCALES,functions "
    "node_scales:f:SCALES,nodes",
    "interpolation": "corners:i:VOXELS,corners shares:f:VOXELS,corners fine:i:fine",
    "training_inputs": "rows:i:rows images:f:ALL_NODES,rows covariates:f:rows,columns",
    "slopes": "mean:f:DRAWS,MAPS,outputs products:f:DRAWS,UNITS,UNITS moderated:f:DRAWS,MAPS,outputs,TERMS",
    "moderation": "coding:f:COVARIATES,TERMS owners:i:TERMS",
    "ending": "generator:u:bytes",
    "network_draws": "weights:f:draws,size mode:f:size",
    "single_tree": "columns:b:COLUMNS",
    "learners": "baseline:f:OUTPUTS",
    "gaussian_process": "rates:f:INPUTS centres:f:points,INPUTS weights:f:points,OUTPUTS",
    "blend": "weights:f:learners intercept:f:outputs",
    "noise_shape": "quantiles:f:signals,knots coefficients:f:terms",
    "term_draws": "sites:f:draws,size values:f:draws,outputs,slots deviations:f:draws,groupings",
    "image_masker": "centre:f:VOXELS varying:b:VOXELS sd:f:VOXELS nonzero:i:VOXELS feature_names:UO:names",
    "table_posterior": "inclusion_by_chain:f:chains,FEATURES support:b:FEATURES",
}
#: Counts that no array bounds. Releases have written 257 and 4,000.
_MOST_TABLE_ROWS, _MOST_MIXTURE_DRAWS = 100_000, 1_000_000
_MOST_LEVELS = 1000  # of an ordinal outcome, whose table can have their square; a fit makes at most 129


def check_posterior(posterior: Any) -> None:
    """Raise unless a fit could have left this posterior. The types of its parts were checked as they were built."""
    lengths = {"ONE": 1, "TWO": 2, "THREE": 3, "FOUR": 4}
    _check_fit(posterior, lengths)
    images = isinstance(posterior, ImagePosterior)
    (_check_images if images else _check_table)(posterior, lengths)
    _check_records(posterior, lengths)
    # For the shapes that remain, numpy and torch do the checking: of one draw's densities, and of one row's draws.
    with one_thread(), np.errstate(all="ignore"):
        for draws in () if posterior.fit.digest else (posterior.fit.posterior, posterior.prior):
            posterior.outcome.log_density({name: x.values[0, :1] for name, x in draws.items()})
        if not images and posterior.model is not None:
            found = posterior.model.draws(np.zeros((1, lengths["COLUMNS"])))["fitted"]
            classes = (lengths["CLASSES"],) if "CLASSES" in lengths else ()
            _require(found.shape == (lengths["DRAWS"], 1, *classes), "model")


def _check_records(value: Any, lengths: dict[str, int]) -> None:
    """Each image's prior has lengths of its own, so `_check_prior` goes into those."""
    for _, node in walk(value, stop_at=("spatial_prior", "joint_prior")):
        _check_arrays(node, lengths)
        if node.kind in _RULES:
            _require(_RULES[node.kind](node.parts, lengths), node.kind)


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what.replace('_', ' ')} does not fit the rest")


def _check_arrays(node: Node, lengths: dict[str, int]) -> None:
    own: dict[str, int] = {}
    for name, kinds, axes in (entry.split(":") for entry in _ARRAYS.get(node.kind, "").split()):
        if (array := node.parts.get(name)) is not None:
            _require(is_array(array, kinds, axes.count(",") + 1), f"{node.kind}'s {name}")
            for axis, length in zip(axes.split(","), array.shape, strict=True):
                known = (lengths if axis.isupper() else own).setdefault(axis, length)
                _require(known == length, f"{node.kind}'s {name}")


def _are_draws(data: Any, lengths: dict[str, int]) -> bool:
    """Tell whether this holds numbers on (chain, draw, ...), and whether those axes that it has are this long."""
    return (
        isinstance(data, xr.Dataset)
        and all(x.dims[:2] == ("chain", "draw") and x.dtype.kind in "biuf" for x in data.data_vars.values())
        and all(x.dims == (name,) for name, x in data.coords.items())
        and all(data.sizes.get(axis, length) == length for axis, length in lengths.items())
    )


def _check_fit(posterior: Any, lengths: dict[str, int]) -> None:
    fit, outcome = posterior.fit, posterior.outcome
    axes = {"observation": len(outcome.observed)}
    if outcome.classes is not None:
        lengths["CLASSES"] = axes["category"] = count = len(outcome.classes)
        _require(within(outcome.observed, count) and max(outcome.likelihood.outputs, 2) == count, "outcome")
    for draws in (fit.posterior, posterior.prior):
        _require(_are_draws(draws, axes), "posterior or prior")
        if fit.digest is None:
            fitted = draws["fitted"]
            _require(
                fitted.dims[2:] == tuple(axes) and fitted.size and fitted.dtype.kind == "f",
                "posterior or prior",
            )
    chains, count = fit.posterior.sizes["chain"], fit.posterior.sizes["draw"]
    if fit.digest is not None:
        _require(fit.digest.log_likelihood.shape == (chains, count) and fit.digest.rows > 0, "digest")
        levels = outcome.class_count or len(outcome.likelihood.level_names)
        _require(not fit.counts or (len(fit.counts), sum(fit.counts)) == (levels, fit.rows), "digest")
    _require(_are_draws(fit.sample_stats, {"chain": chains, "draw": count}), "sampler's record")
    lengths |= {"ROWS": axes["observation"], "CHAINS": chains, "DRAWS": chains * count}


def _levels(groupings: dict[str, Any], intercepts: Any) -> tuple[int, ...]:
    levels = tuple(map(len, groupings.values()))
    _require(tuple(intercepts.levels if intercepts else ()) == levels, "random effects")
    return levels


def _check_images(posterior: Any, lengths: dict[str, int]) -> None:
    model, space, covariates = posterior.model, posterior.masker.space, posterior.masker.covariates
    mask, priors = space.mask, model.prior.parts
    _require(
        mask.dtype == bool and mask.ndim == len(space.spacing) + bool(space.image_names) and mask.any(),
        "mask",
    )
    masks = [layer.mask for layer in space.layers.values()]
    _require(len(masks) == len(priors) and sum(own.size for own in masks) == mask.size, "list of images")
    for prior, own in zip(priors, masks, strict=True):
        _check_prior(prior, own)
        _require(
            (prior.units, list(prior.sites)) == (priors[0].units, list(priors[0].sites)), "list of priors"
        )
    lengths |= {
        "VOXELS": int(mask.sum()),
        "PLACES": masks[0].size,
        "IMAGES": len(masks),
        "UNITS": priors[0].units,
    }
    lengths |= {"MAPS": priors[0].units, "ALL_NODES": sum(len(prior.basis.index) for prior in priors)}
    if model.diffuse is not None:
        lengths["MAPS"] += model.diffuse.outputs * model.diffuse.parts
        _require(model.diffuse.outputs == model.likelihood.outputs, "diffuse effect")
    _require(np.shape(model.image_scale) in ((), (model.prior.scale_rows,)), "image scale")
    _require(type(model.likelihood) is type(posterior.outcome.likelihood), "likelihood")

    lengths["COVARIATES"] = lengths["INPUTS"] = model.covariates
    levels = _levels(covariates.groupings if covariates else {}, model.intercepts)
    _require(model.covariates == (len(covariates.names) if covariates else 0), "number of covariates")
    _require(
        not (covariates and covariates.volume) or 0 <= covariates.volume.layer < len(masks), "lesion volume"
    )
    owners = covariates.moderator_owners if covariates else []
    lengths["TERMS"] = len(owners)
    _require(owners == (model.moderation.owners.tolist() if model.moderation else []), "list of moderators")
    _require(model.units > 0 and priors[0].units % model.units == 0, "number of units")
    _require(model.activation is None or priors[0].units == model.units, "number of units")
    if (training := posterior.training) is not None:
        _require(within(training.rows, lengths["ROWS"]), "list of training images")
        _require(training.covariates.shape[1:] == (model.covariates + len(levels),), "table of covariates")

    for own in (posterior.inclusion, posterior.weight, posterior.effect, posterior.effect_sd):
        _require(is_array(own, "f", mask.ndim) and own.shape == mask.shape, "map")
    if posterior.class_effect is not None:
        _require(posterior.class_effect.shape == (lengths["CLASSES"], *mask.shape), "map for each class")

    draws, sites = posterior.draws, model.sites
    if model.diffuse is not None and model.diffuse.column is not None:
        sites |= {"person_effects": {"output": model.diffuse.outputs, "person": levels[model.diffuse.column]}}
    lead = lengths["CHAINS"], lengths["DRAWS"] // lengths["CHAINS"]
    _require(_are_draws(draws, {}) and set(draws.data_vars) == set(sites), "list of sites")
    for name, axes in sites.items():
        site = draws[name]
        _require(site.shape == (*lead, *axes.values()) and site.dims[2:] == tuple(axes), f"site {name}")
        _require(
            is_array(site.values, "f", site.ndim) and site.dtype == draws["coefficients"].dtype,
            f"site {name}",
        )


def _check_prior(prior: Any, mask: np.ndarray) -> None:
    lengths = {"VOXELS": int(mask.sum()), "NODES": int(mask.sum()), "BOX": mask.size}
    if prior.interpolation is not None:
        lengths["NODES"] = int(prior.interpolation.corners.max()) + 1
    _require(2 <= prior.inclusion_rows <= _MOST_TABLE_ROWS, "prior's table")
    _check_records([prior, prior.basis, prior.interpolation], lengths)


def _check_table(posterior: Any, lengths: dict[str, int]) -> None:
    encoding, model = posterior.masker.encoding, posterior.model
    lengths |= {
        "FEATURES": len(encoding.given),
        "COLUMNS": len(encoding.names),
        "INPUTS": encoding.features.stop,
    }
    _require(0 < posterior.mixture_size <= _MOST_MIXTURE_DRAWS, "mixture size")
    _require(posterior.inclusion_by_chain is None or len(posterior.inclusion_by_chain), "inclusion")
    _require(model is not None or posterior.fit.digest is not None, "model")
    for terms in model.terms if model else ():
        _levels(encoding.groupings, terms.intercepts)


def _encoding(parts: dict[str, Any], lengths: dict[str, int]) -> bool:
    used, features = parts["used"], len(parts["columns"])
    return (
        within([column.position for column in used], features)
        and within(parts["source"], features)
        and sorted(flags := [column.grouping for column in used]) == flags
        and all(len(c.levels) == len(c.shares) and c.skip in (0, 1) for c in used)
        and sum(len(column.names("")) for column in parts["used"])
        == len(parts["names"])
        == lengths["COLUMNS"]
    )


def _forest(parts: dict[str, Any], lengths: dict[str, int]) -> bool:
    """`Forest` keeps a walk within its arrays. With one way to each node, all walks together are short too."""
    left = parts["child"][parts["feature"] >= 0]
    return (
        np.bincount(np.concatenate([parts["roots"].ravel(), left, left + 1])).max() == 1
        and len(parts["value"]) == len(parts["feature"]) - len(left) == len(left) + parts["roots"].size
        and bool(np.all(np.diff(parts["roots"].ravel()) > 0))
        and parts["feature"].max() < lengths["COLUMNS"]
        and parts["value"].shape[1] <= lengths.get("CLASSES", 2)
    )


def _final_state(parts: dict[str, Any], lengths: dict[str, int]) -> bool:
    state = parts["state"]
    return (not state and not lengths["ROWS"]) or (
        all(isinstance(x, np.ndarray) and x.dtype.kind in "biuf" for x in state.values())
        and len(state["position"]) == lengths["CHAINS"]
        and all(within(state[name], lengths["ROWS"]) for name in state.keys() & {"order", "rows"})
        and min(parts["warmup"], parts["thin"] - 1, parts["batch_size"] - 1) >= 0
        and parts["batch_size"] <= lengths["ROWS"]
    )


def _term_draws(parts: dict[str, Any], lengths: dict[str, int]) -> bool:
    layout = parts["intercepts"]
    sizes = (0, 0) if layout is None else (layout.slots, len(layout.levels))
    return (parts["values"].shape[2], parts["deviations"].shape[1]) == sizes


def _noise_by_feature(parts: dict[str, Any], lengths: dict[str, int]) -> bool:
    lines = list(zip(parts["columns"], parts["knots"], parts["heights"], strict=True))
    return (
        bool(lines)
        and within(parts["columns"], lengths["INPUTS"])
        and all(is_array(a, "f", 1) and is_array(b, "f", 1) and len(a) == len(b) > 1 for _, a, b in lines)
    )


def _scaling(parts: dict[str, Any], lengths: dict[str, int]) -> bool:
    centre, spread = parts["centre"], parts["spread"]
    return centre.shape == spread.shape and all(is_array(x, "f", min(x.ndim, 1)) for x in (centre, spread))


_RULES = SPATIAL_RULES | {
    "encoding": _encoding,
    "forest": _forest,
    "ending": _final_state,
    "scaling": _scaling,
    "term_draws": _term_draws,
    "noise_by_feature": _noise_by_feature,
    "pipeline": lambda parts, lengths: parts["features"].centre.shape == (lengths["COLUMNS"],),
    "joint_prior": lambda parts, _: (
        [x.shape for x in parts["scales"]] == [(x.scale_rows,) for x in parts["parts"]]
    ),
    "ordinal": lambda parts, _: len(parts["levels"]) <= _MOST_LEVELS,
    "slopes": lambda parts, _: parts["mean"].size > 0,
    "outcome": lambda parts, _: math.isfinite(parts["offset"]) and 0 < abs(parts["scale"]) < math.inf,
    "tree_prior": lambda parts, _: isinstance(parts["offset"], Real) and isinstance(parts["noise"], str),
    "network_draws": lambda parts, _: parts["weights"].shape[1] == parts["network"].size,
}
