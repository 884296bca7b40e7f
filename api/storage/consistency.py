"""Whether the parts of a loaded estimator fit each other. Compiled code follows their indices unchecked.

Fields go by their names in the file, as the schema gives them.
"""

import math
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
import xarray as xr

from pyrogrove.storage.predicates import is_array, within
from pyrogrove.storage.records import Node, to_node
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
    "slopes": "mean:f:DRAWS,MAPS,outputs products:f:DRAWS,UNITS,UNITS",
    "ending": "generator:u:bytes",
    "network_draws": "weights:f:draws,size noise:f:draws mode:f:size",
    "single_tree": "columns:b:COLUMNS",
    "learners": "baseline:f:OUTPUTS",
    "gaussian_process": "rates:f:INPUTS centres:f:points,INPUTS weights:f:points,OUTPUTS",
    "blend": "weights:f:learners intercept:f:outputs",
    "noise_shape": "quantiles:f:signals,knots coefficients:f:terms",
    "term_draws": "sites:f:draws,size values:f:draws,outputs,slots deviations:f:draws,groupings",
    "tree_draws": "noise:f:DRAWS,ONE",
}
_OF_IMAGES = "centre:f:VOXELS varying:b:VOXELS deviation:f:VOXELS nonzero:i:VOXELS feature_names:UO:names"
_OF_TABLES = (
    "classes:biufUO:CLASSES inclusion_by_chain:f:chains,FEATURES inclusion:f:FEATURES support:b:FEATURES "
    "feature_names:UO:FEATURES"
)
#: Counts that no array bounds. Releases have written 257 and 4,000.
_MOST_TABLE_ROWS, _MOST_MIXTURE_DRAWS = 100_000, 1_000_000
_MOST_LEVELS = 1000  # of an ordinal outcome, whose table can have their square; a fit makes at most 129


def check_fitted(fitted: dict[str, Any], images: bool) -> None:
    """Raise unless `fitted`, by the schema's names, is what a fit could have left."""
    lengths = {"ONE": 1, "TWO": 2, "THREE": 3, "FOUR": 4}
    _check_fit(fitted, lengths)
    (_check_images if images else _check_table)(fitted, lengths)
    _check_records(list(fitted.values()), lengths)
    _check_arrays(Node("estimator", fitted), _OF_IMAGES if images else _OF_TABLES, lengths)
    with one_thread(), np.errstate(all="ignore"):
        _try_out(fitted, lengths)


def _check_records(value: Any, lengths: dict[str, int]) -> None:
    for node in _records(value):
        _check_arrays(node, _ARRAYS.get(node.kind, ""), lengths)
        if node.kind in _RULES:
            _require(_RULES[node.kind](node.parts, lengths), node.kind)


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what.replace('_', ' ')} does not fit the rest")


def _parts(value: Any, *kinds: str) -> dict[str, Any]:
    if (node := to_node(value)) is None or node.kind not in kinds:
        raise ValueError(f"it lacks its {kinds[0].replace('_', ' ')}")
    return node.parts


def _records(value: Any) -> Iterator[Node]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _records(item)
    elif not isinstance(value, str | float | int) and (node := to_node(value)):
        yield node
        if node.kind not in (
            "spatial_prior",
            "joint_prior",
        ):  # `_check_prior` has the lengths of each image's own
            yield from _records(list(node.parts.values()))


def _check_arrays(node: Node, stated: str, lengths: dict[str, int]) -> None:
    own: dict[str, int] = {}
    for name, kinds, axes in (entry.split(":") for entry in stated.split()):
        if (array := node.parts.get(name)) is not None:
            _require(is_array(array, kinds, axes.count(",") + 1), f"{node.kind}'s {name}")
            for axis, length in zip(axes.split(","), array.shape, strict=True):
                known = (lengths if axis.isupper() else own).setdefault(axis, length)
                _require(known == length, f"{node.kind}'s {name}")


def _are_draws(data: Any, lengths: dict[str, int]) -> bool:
    """Whether it is a data set of numbers on (chain, draw, ...), whose axes have these lengths if it has them."""
    return (
        isinstance(data, xr.Dataset)
        and all(x.dims[:2] == ("chain", "draw") and x.dtype.kind in "biuf" for x in data.data_vars.values())
        and all(x.dims == (name,) for name, x in data.coords.items())
        and all(data.sizes.get(axis, length) == length for axis, length in lengths.items())
    )


def _check_fit(fitted: dict[str, Any], lengths: dict[str, int]) -> None:
    fit = _parts(fitted["fit"], "fit")
    outcome, posterior = _parts(fit["outcome"], "outcome"), fit["posterior"]
    axes = {"observation": len(outcome["observed"])}
    alone = fit["digest"] is not None
    if outcome["classes"] is not None:
        lengths["CLASSES"] = axes["category"] = count = len(outcome["classes"])
        _require(alone or within(outcome["observed"], count), "outcome")
        _require(
            outcome["likelihood"].outputs == count or outcome["likelihood"].outputs + 1 == count == 2,
            "outcome",
        )
    for draws in (posterior, fitted["prior"]):
        _require(_are_draws(draws, axes), "posterior or prior")
        if not alone:
            _require(draws["fitted"].dims[2:] == tuple(axes), "posterior or prior")
            _require(draws["fitted"].size and draws["fitted"].dtype.kind == "f", "posterior or prior")
    chains, count = posterior.sizes["chain"], posterior.sizes["draw"]
    if alone:
        digest = _parts(fit["digest"], "digest")
        _require(digest["log_likelihood"].shape == (chains, count) and digest["rows"] > 0, "digest")
    _require(_are_draws(fit["sample_stats"], {"chain": chains, "draw": count}), "sampler's record")
    lengths |= {"ROWS": axes["observation"], "CHAINS": chains, "DRAWS": chains * count}


def _check_images(fitted: dict[str, Any], lengths: dict[str, int]) -> None:
    model, space = _parts(fitted["model"], "svnn"), _parts(fitted["space"], "space", "layered_space")
    mask, several = space["mask"], "names" in space
    _require(mask.dtype == bool and mask.ndim == len(space["spacing"]) + several and mask.any(), "mask")
    masks, priors = [mask], [model["prior"]]
    if several:
        joint, masks = _parts(model["prior"], "joint_prior"), list(mask)
        priors, lengths["IMAGES"] = joint["parts"], len(mask)
        counts = {
            len(x)
            for x in (mask, set(space["names"]), space["names"], space["lesions"], priors, joint["scales"])
        }
        _require(len(counts) == 1 and len(mask) > 1 and all(space["names"]), "list of images")
        _require([x.shape for x in joint["scales"]] == [(x.scale_rows,) for x in priors], "image scale")
    lengths |= {"VOXELS": int(mask.sum()), "PLACES": masks[0].size, "UNITS": model["prior"].units}
    for prior, own in zip(priors, masks, strict=True):
        _check_prior(_parts(prior, "spatial_prior"), own)
        _require(
            (prior.units, list(prior.sites)) == (lengths["UNITS"], list(priors[0].sites)), "list of priors"
        )
    lengths |= {"MAPS": lengths["UNITS"], "ALL_NODES": sum(len(prior.basis.index) for prior in priors)}
    if model["diffuse"] is not None:
        lengths["MAPS"] += _parts(model["diffuse"], "diffuse")["outputs"] * model["diffuse"].parts
        _require(model["diffuse"].outputs == model["likelihood"].outputs, "diffuse effect")
    lengths["COVARIATES"] = lengths["INPUTS"] = model["covariates"]
    levels = tuple(map(len, fitted["covariates"].groupings.values())) if fitted["covariates"] else ()
    _require(tuple(model["intercepts"].levels if model["intercepts"] else ()) == levels, "random effects")
    _require(np.shape(model["image_scale"]) in ((), (model["prior"].scale_rows,)), "image scale")
    _require(type(model["likelihood"]) is type(fitted["fit"].outcome.likelihood), "likelihood")
    _parts(fitted["slopes"], "slopes"), _parts(fitted["rule"], "effect_rule")
    _require(fitted["centre"] is not None and fitted["varying"] is not None, "mean image")
    _require(all(isinstance(note, str) for note in fitted["missed"]), "list of caveats")
    _require(fitted.keys() >= {"deviation", "nonzero"}, "record of the voxels")
    if fitted["ending"] is not None:
        _parts(fitted["ending"], "ending")
    if fitted["covariates"] is None:
        _require(not model["covariates"], "number of covariates")
    else:
        _parts(fitted["covariates"], "covariates")
        _require(len(fitted["covariates"].names) == model["covariates"], "number of covariates")
        _require(not (terms := fitted["covariates"].volume) or 0 <= terms.layer < len(masks), "lesion volume")
    if fitted.get("noise_by_feature") is not None:
        _parts(fitted["noise_by_feature"], "noise_by_feature")
    if fitted.get("training") is not None:
        training = _parts(fitted["training"], "training_inputs")
        _require(within(training["rows"], lengths["ROWS"]), "list of training images")
        _require(
            training["covariates"].shape[1:] == (model["covariates"] + len(levels),), "table of covariates"
        )
    for name in ("inclusion", "weight", "effect", "effect_sd"):
        _require(is_array(fitted[name], "f", mask.ndim) and fitted[name].shape == mask.shape, f"{name} map")
    if "class_effect" in fitted:
        _require(fitted["class_effect"].shape == (lengths["CLASSES"], *mask.shape), "map for each class")
    draws, sites = fitted["draws"], fitted["model"].sites
    if model["diffuse"] is not None and (column := model["diffuse"].column) is not None:
        sites |= {"person_effects": {"output": model["diffuse"].outputs, "person": levels[column]}}
    lead = lengths["CHAINS"], lengths["DRAWS"] // lengths["CHAINS"]
    _require(_are_draws(draws, {}) and set(draws.data_vars) == set(sites), "list of sites")
    for name, axes in sites.items():
        site = draws[name]
        _require(site.shape == (*lead, *axes.values()) and site.dims[2:] == tuple(axes), f"site {name}")
        _require(
            is_array(site.values, "f", site.ndim) and site.dtype == draws["coefficients"].dtype,
            f"site {name}",
        )


def _check_prior(prior: dict[str, Any], mask: np.ndarray) -> None:
    lengths = {"VOXELS": int(mask.sum()), "NODES": int(mask.sum()), "BOX": mask.size}
    if prior["interpolation"] is not None:
        lengths["NODES"] = int(_parts(prior["interpolation"], "interpolation")["corners"].max()) + 1
    _require(2 <= prior["inclusion_rows"] <= _MOST_TABLE_ROWS, "prior's table")
    _check_arrays(Node("spatial_prior", prior), _ARRAYS["spatial_prior"], lengths)
    _check_records(list(prior.values()), lengths)


def _check_table(fitted: dict[str, Any], lengths: dict[str, int]) -> None:
    encoding = _parts(fitted["encoding"], "encoding")
    lengths |= {"FEATURES": len(fitted["encoding"].given), "COLUMNS": len(encoding["names"])}
    lengths["INPUTS"] = fitted["encoding"].features.stop
    levels = tuple(map(len, fitted["encoding"].groupings.values()))
    _require(
        isinstance(count := fitted["n_features"], Integral) and count == lengths["FEATURES"],
        "number of features",
    )
    if "CLASSES" in lengths:
        _require(fitted["classes"] is not None, "list of classes")
    else:
        size = fitted["mixture_size"]
        _require(isinstance(size, Integral) and 0 < int(size) <= _MOST_MIXTURE_DRAWS, "mixture size")
        if fitted["noise_by_feature"] is not None:
            _parts(fitted["noise_by_feature"], "noise_by_feature")
    if fitted.get("inclusion") is not None:
        _require(len(fitted["inclusion_by_chain"]), "inclusion")
    if not lengths["ROWS"] and fitted.get("pipeline", ...) is None:
        return
    model = _parts(
        whole := fitted["trees" if "trees" in fitted else "pipeline"],
        "tree_draws" if "trees" in fitted else "pipeline",
        "mixed",
    )
    for terms in model.get("terms", ()):
        _require(tuple(terms.intercepts.levels if terms.intercepts else ()) == levels, "random effects")
    _require("terms" in model or not levels, "random effects")
    for stage in model.get("stages", [whole]):
        if "trees" in fitted:
            _parts(stage, "forests" if "stages" in model else "tree_draws")
            continue
        pipeline = _parts(stage, "pipeline")
        _require(
            pipeline["trees"] is not None or not fitted.keys() & {"support", "learner_weights"}, "tree stage"
        )
        _require(_parts(pipeline["features"], "scaling")["centre"].shape == (lengths["COLUMNS"],), "scaling")


def _try_out(fitted: dict[str, Any], lengths: dict[str, int]) -> None:
    """Numpy and torch check the shapes that remain: one draw's densities, and a table's model at one row."""
    fit = fitted["fit"]
    for draws in () if fit.digest else (fit.posterior, fitted["prior"]):
        fit.outcome.log_density({name: x.values[0, :1] for name, x in draws.items()})
    if (model := fitted.get("trees") or fitted.get("pipeline")) is not None:
        found, classes = model.draws(np.zeros((1, lengths["COLUMNS"]))), fit.outcome.class_count
        _require(found["fitted"].shape == (lengths["DRAWS"], 1, classes)[: 3 if classes else 2], "model")


def _encoding(parts: dict[str, Any], lengths: dict[str, int]) -> bool:
    used, features = [_parts(column, "column") for column in parts["used"]], len(parts["columns"])
    return (
        within([column["position"] for column in used], features)
        and within(parts["source"], features)
        and sorted(flags := [column["grouping"] for column in used]) == flags
        and all(len(c["levels"]) == len(c["shares"]) and c["skip"] in (0, 1) for c in used)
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


def _ending(parts: dict[str, Any], lengths: dict[str, int]) -> bool:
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
    "ending": _ending,
    "scaling": _scaling,
    "term_draws": _term_draws,
    "noise_by_feature": _noise_by_feature,
    "ordinal": lambda parts, _: len(parts["levels"]) <= _MOST_LEVELS,
    "slopes": lambda parts, _: parts["mean"].size > 0,
    "outcome": lambda parts, _: math.isfinite(parts["offset"]) and 0 < abs(parts["scale"]) < math.inf,
    "tree_prior": lambda parts, _: isinstance(parts["offset"], Real) and isinstance(parts["noise"], str),
    "network_draws": lambda parts, _: parts["weights"].shape[1] == parts["network"].size,
}
