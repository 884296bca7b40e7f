"""From format 1 to format 2. Nothing here may change, or read the package's own constants.

Format 1 named classes and attributes as version 0.1.0 had them, and left its constants in that version's code.
"""

import math
from typing import Any

import numpy as np

from pyrogrove.storage.records import Node

#: It wrote every map with these codes, and did not ask whether its images stated their orientation.
_FRAME = Node("frame_of_space", {"sform": 2, "qform": 0, "oriented": False, "to_qform": None})
#: Each class's record, and the constants that went with it.
_RECORDS: dict[str, tuple[str, dict[str, Any]]] = {
    "Fit": ("fit", {"extendable": False}),
    "Gaussian": ("gaussian", {"log_noise_centre": math.log(0.5)}),
    "SVNN": ("svnn", {"softplus_beta": 0.7, "bias_deviation": 0.5, "intercepts": None}),
    "SpatialPrior": (
        "spatial_prior",
        {"inclusion_median": 0.5, "inclusion_spread": 1.5, "inclusion_rows": 257, "interpolation": None},
    ),
    "Basis": ("basis", {"reach": 4.0}),
    "Space": ("space", {"own_geometry": None, "frame": _FRAME}),
    "Encoding": ("encoding", {"ranges": None}),
    "Covariates": ("covariates", {"volume": False}),
    "Learners": ("learners", {"least_vote": 0.005, "process_gain": 4.0}),
    "Networks": ("networks", {"unsettled": ()}),
    "Network": ("network", {"intercepts": None}),
    "Member": ("network_draws", {"terms": None}),
    "BayesianTrees": ("tree_prior", {"likelihood": None, "intercepts": None}),
    "_Column": ("column", {"grouping": False}),
}
_RENAMED = {
    "_Trees": "tree_learners",
    "GaussianProcess": "gaussian_process",
    "ModifiedSquaredExponential": "modified_squared_exponential",
    "NoiseShape": "noise_shape",
    "PolynomialDecay": "polynomial_decay",
    "SquaredExponential": "squared_exponential",
}  # any other has its name in lower case
_TYPICAL_SCALE = {"gaussian": 1.0, "poisson": 0.5, "bernoulli": 8.0, "categorical": 8.0}
_ATTRIBUTES = {
    "_fit": "fit",
    "_prior": "prior",
    "n_features_in_": "n_features",
    "feature_names_in_": "feature_names",
    "_layout": "layout",
    "_run": "run",
    "model_": "model",
    "draws_": "draws",
    "space_": "space",
    "_covariates": "covariates",
    "_centre": "centre",
    "_varying": "varying",
    "_slopes": "slopes",
    "inclusion_probability_": "inclusion",
    "weight_probability_": "weight",
    "effect_": "effect",
    "effect_sd_": "effect_sd",
    "class_effect_": "class_effect",
    "_encoding": "encoding",
    "classes_": "classes",
    "_inclusion": "inclusion_by_chain",
    "learner_weights_": "learner_weights",
    "support_": "support",
    "hidden_units_": "width",
}


def upgrade(node: Node) -> Any:
    """One node, whose parts are of format 2 already. Fields that format 2 lacks are passed over when it is built."""
    if node.kind.endswith(("Regressor", "Classifier")):
        return _estimator(node.kind, node.parts["parameters"], dict(node.parts["state"]))
    kind, constants = _RECORDS.get(node.kind, (_RENAMED.get(node.kind, node.kind.lower()), {}))
    parts = node.parts | constants
    if kind == "svnn":
        parts["typical_scale"] = _TYPICAL_SCALE[parts["likelihood"].kind]
    for name in parts.keys() & {"notes", "problems"}:  # it kept the sentences alone
        parts[name] = tuple(
            Node("finding", {"text": text, "kind": "other", "facts": {}}) for text in parts[name]
        )
    return Node(kind, parts)


def _estimator(name: str, parameters: dict[str, Any], state: dict[str, Any]) -> dict[str, Any]:
    fitted = {new: state.pop(old) for old, new in _ATTRIBUTES.items() if old in state}
    fit, outcome = fitted["fit"].parts, state.pop("_outcome", None)
    fitted["odd_rows"] = ()
    if "model" in fitted:
        fit["outcome"] = outcome
        fitted |= {"ending": None, "missed": (), "deviation": None, "nonzero": None, "image_range": None}
        fitted["rule"] = Node("effect_rule", {"smallest_effect": 1 / 3, "cluster_floor": 0.1})
    else:
        fit["outcome"] = _outcome_of_table(fit["observed"], fitted.get("classes"))
        if "classes" in fitted:
            outcome = None
        else:
            fitted |= {"mixture_size": 4000, "noise_by_feature": None}
        if "_forests" in state:
            fitted["trees"] = _gathered(
                "tree_draws", state, outcome=outcome, forests="_forests", noise="_noise"
            )
        else:
            stage = _tree_stage(state)
            fitted["pipeline"] = _gathered(
                "pipeline", state, outcome=outcome, trees=stage, features="_scaling", networks="_networks"
            )
    return {
        "estimator": name,
        "parameters": parameters,
        "fitted": fitted,
        "extra": state,
        "log_density": None,
    }


def _tree_stage(state: dict[str, Any]) -> Node | None:
    if "_tree" in state:
        return _gathered("single_tree", state, tree="_tree", columns="_columns", scaling="_tree_scaling")
    if "_learners" in state:
        names = {name: f"_{name}" for name in ("learners", "blend", "features_feed", "noise_shape")}
        return _gathered("stack", state, scaling="_summary_scaling", **names)
    return None


def _gathered(kind: str, state: dict[str, Any], **parts: Any) -> Node:
    """A node of these parts. One that is given as text is the attribute of that name, taken out of `state`."""
    return Node(
        kind, {name: state.pop(part) if isinstance(part, str) else part for name, part in parts.items()}
    )


def _outcome_of_table(observed: np.ndarray, classes: np.ndarray | None) -> Node:
    if classes is None:
        likelihood, offset, scale = (
            upgrade(Node("Gaussian", {})),
            float(observed.mean()),
            float(observed.std()),
        )
    elif len(classes) == 2:
        likelihood, offset, scale = Node("bernoulli", {"link": "logit"}), 0.0, 1.0
    else:
        likelihood, offset, scale = Node("categorical", {"classes": len(classes)}), 0.0, 1.0
    parts = {
        "likelihood": likelihood,
        "observed": observed,
        "offset": offset,
        "scale": scale,
        "classes": classes,
    }
    return Node("outcome", parts)
