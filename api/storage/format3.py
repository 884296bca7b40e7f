"""From format 3 to format 4. Nothing here may change, or read the package's own constants."""

from typing import Any

import numpy as np

from pyrogrove.storage.records import Node

_IMAGE_MASKER = "space covariates centre varying nonzero image_range odd_rows n_features feature_names"
_TABLE_DETAILS = "noise_by_feature inclusion_by_chain learner_weights support width"


def upgrade(document: Any) -> Any:
    """Upgrade a whole document. An estimator's loose attributes become its masker, its model and its posterior."""
    if not (isinstance(document, dict) and "estimator" in document):
        return document
    fitted = document["fitted"]
    posterior = _image_posterior(fitted) if "model" in fitted else _table_posterior(fitted)
    held = {name: fitted[name] for name in ("layout", "run") if name in fitted}
    return document | {"fitted": held | {"posterior": posterior}}


def _image_posterior(fitted: dict[str, Any]) -> Node:
    masker = {name: fitted.get(name) for name in _IMAGE_MASKER.split()} | {"sd": fitted["deviation"]}
    parts = {name: x for name, x in fitted.items() if name not in (*masker, "deviation", "layout", "run")}
    absent = dict.fromkeys(("class_effect", "noise_by_feature", "training"))
    renamed = {"masker": Node("image_masker", masker), "final_state": parts.pop("ending")}
    return Node("image_posterior", absent | parts | renamed)


def _table_posterior(fitted: dict[str, Any]) -> Node:
    model = fitted.get("trees") or fitted["pipeline"]
    outcome = fitted["fit"].parts["outcome"]
    if model is not None:  # the shared file of an early neural tree has none
        model = Node(
            "table_model", model.parts if model.kind == "mixed" else _conjugate_model(model, outcome)
        )
    parts = {
        "masker": Node("table_masker", {"encoding": fitted["encoding"], "odd_rows": fitted["odd_rows"]}),
        "model": model,
        "fit": fitted["fit"],
        "prior": fitted["prior"],
        "mixture_size": fitted.get("mixture_size", 4000),
    }
    return Node("table_posterior", parts | {name: fitted.get(name) for name in _TABLE_DETAILS.split()})


def _conjugate_model(model: Node, outcome: Node) -> dict[str, Any]:
    """A Gaussian or class outcome without random effects had a model of its own, with its noise and its scaling."""
    if model.kind == "tree_draws":
        forests, noise = model.parts["forests"].parts, model.parts["noise"][:, 0]
        pairs = zip(forests["models"], forests["forests"], strict=True)
        stages = tuple(Node("forests", {"models": (prior,), "forests": (forest,)}) for prior, forest in pairs)
    else:
        members = model.parts["networks"].parts["members"]
        stages, noise = (model,), np.concatenate([member.parts["noise"] for member in members])
    sites, scaling = np.zeros((len(noise), 0)), model.parts["outcome"]
    if scaling is not None:
        sites = np.log(noise.astype(float))[:, None] - outcome.parts["likelihood"].parts["log_noise_centre"]
        units = {"offset": float(scaling.parts["centre"]), "scale": float(scaling.parts["spread"])}
        # The model was fitted to the outcome after any warp, which the posterior undoes.
        outcome = Node("outcome", outcome.parts | units | {"warp": None, "effects_on_outcome": False})
    empty = {
        "intercepts": None,
        "values": np.zeros((len(noise), 1, 0)),
        "deviations": np.zeros((len(noise), 0)),
    }
    return {
        "outcome": outcome,
        "stages": stages,
        "terms": (Node("term_draws", {"sites": sites} | empty),) * len(stages),
        "against_rest": model.kind == "tree_draws" and scaling is None,
    }
