"""A fitted estimator as the plain data that its schema states."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pyro.distributions import validation_enabled

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.posterior.inference_data import arviz_groups
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.storage.consistency import check_posterior
from pyrogrove.storage.container import Contents, read_state, refusing, write_parts
from pyrogrove.storage.routing import SCIKIT_LEARNS, requests_of, restore_requests
from pyrogrove.storage.schema import ESTIMATORS, HELD, RECORDS, attributes
from pyrogrove.storage.sharing import holds_rows, shared_part
from pyrogrove.storage.values import Encoder
from pyrogrove.utils.findings import finding, warn
from pyrogrove.utils.torch_defaults import torch_defaults
from pyrogrove.utils.writing import check_writable

PRIVATE_FOLDER = "private"


def private_names(path: Path) -> tuple[Path, Path]:
    """Give the places where a model's private part may lie: beside it, or as the command line keeps it."""
    name = f"{path.stem}.private{path.suffix}"
    return path.with_name(name), path.parent / PRIVATE_FOLDER / name


def find_private(path: Path) -> Path | None:
    return next(filter(Path.is_file, private_names(path)), None)


def write_estimator(estimator: Any, path: Path, private: Path | None) -> Path:
    """Earlier files stay whole until both new ones are. Attributes that a user has added go to the private part."""
    cls = type(estimator)
    if cls.__name__ not in ESTIMATORS or not cls.__module__.startswith("pyrogrove."):
        raise TypeError(
            f"A {cls.__module__}.{cls.__qualname__} cannot be saved: only pyrogrove's own estimators can."
        )
    target, fit = check_writable(path), estimator.posterior_.fit
    private = private.expanduser() if private else find_private(target) or private_names(target)[0]
    if private.resolve() == target.resolve():
        raise ValueError(f"The model and its private part cannot both be {path}.")
    if fit.digest is not None and private.exists():
        raise FileExistsError(
            f"This model was loaded without a private part, so {private} would no longer fit {path}. "
            "Choose another name."
        )
    held, parameters = dict(vars(estimator)), estimator.get_params(deep=False)
    fitted = {name: held.pop(own) for name, own in attributes(HELD).items() if own in held}
    extra = _plain({name: value for name, value in held.items() if name not in parameters})
    state = {"estimator": cls.__name__, "parameters": parameters, "extra": {}, "log_density": None}
    if requests := requests_of(estimator):
        state["requests"] = requests
    # The private part's groups come first, since the shared part reuses their log-likelihood.
    groups = arviz_groups(fit, log_likelihood=fit.digest is None)
    part, own_family = shared_part(fitted), _has_own_family(fit)
    shared = state | {"fitted": part, "probe": _probe(fit.outcome.likelihood) if own_family else None}
    contents = Contents(shared, arviz_groups(part["posterior"].fit, log_likelihood=False))
    if fit.digest is not None:
        if extra:
            warn(attributes_need_private_part(list(extra)))
        return write_parts(contents, path)
    density = _by_row(groups["log_likelihood"]["y"]) if own_family else None
    whole = state | {"fitted": fitted, "extra": extra, "log_density": density}
    write_parts(contents, path, (Contents(whole, groups), private))
    if holds_rows(fitted["posterior"]):
        warn(predicts_only_with_private_part())
    return path


@finding
def predicts_only_with_private_part() -> str:
    return (
        "This neural tree was fitted before version 0.3.0, so its learners hold training rows. They went to the "
        "private part, without which it cannot predict. Fit it again for a model that you can share."
    )


@finding
def attributes_need_private_part(names: list[str]) -> str:
    return (
        f"The file lacks the attributes {', '.join(map(repr, names))}. What you add to a model is saved in its private "
        "part, and this one was loaded without that."
    )


@finding
def withheld_levels(columns: list[str]) -> str:
    return (
        f"The model was loaded without its private part, which holds levels of {', '.join(map(repr, columns))} that "
        "may stand for people. A row with such a level is predicted as one with a new level."
    )


@finding
def unsaved_attributes(names: list[str]) -> str:
    return (
        f"The file lacks the attributes {', '.join(map(repr, names))}, which were added to the estimator and are not "
        "plain data. Set them again after `load`."
    )


def _plain(added: dict[str, Any]) -> dict[str, Any]:
    """Keep the attributes that a file can hold, so that the others do not cost the user the model."""
    added, kept = {name: x for name, x in added.items() if not SCIKIT_LEARNS.fullmatch(name)}, {}
    for name, value in added.items():
        with suppress(TypeError, RecursionError):
            Encoder().encode(value)
            kept[name] = value
    if lost := [name for name in added if name not in kept]:
        warn(unsaved_attributes(lost))
    return kept


def read_estimator(path: Path, private: Path | None, class_named: Callable[[str], type]) -> Any:
    """Read an estimator, and check that its parts fit each other."""
    state = read_state(path, private)
    if not isinstance(state, dict) or str(state.get("estimator")) not in ESTIMATORS:
        raise ValueError(f"{path} was written by pyrogrove, but holds no model.")
    with refusing(path):
        names, extra = attributes(HELD), state["extra"]
        fitted = {own: state["fitted"][name] for name, own in names.items() if name in state["fitted"]}
        posterior = state["fitted"]["posterior"]
        if not isinstance(posterior, RECORDS[ESTIMATORS[state["estimator"]]].cls):
            raise ValueError("it lacks its posterior")
        if clash := extra.keys() & {*names.values(), *state["parameters"]}:
            raise ValueError(f"it holds {min(clash)} among the added attributes")
        fit = state["fitted"]["posterior"].fit
        same = _same_family(fit, state["log_density"], state.get("probe"))
    if not same:
        raise ValueError(
            f"{path} was fitted with another {type(fit.outcome.likelihood).__name__} than the class of "
            "that name now states. Restore the class as it was, or fit again."
        )
    with refusing(path):
        check_posterior(posterior)
        estimator = class_named(state["estimator"])(**state["parameters"])
        vars(estimator).update(extra | fitted)
        restore_requests(estimator, state.get("requests", {}))
    if (digest := fit.digest) and digest.withheld:
        warn(withheld_levels(list(digest.withheld)))
    return estimator


def _has_own_family(fit: Fit) -> bool:
    return all(type(fit.outcome.likelihood) is not record.cls for record in RECORDS.values())


def _by_row(log_likelihood: Any) -> np.ndarray:
    return log_likelihood.mean(("chain", "draw")).to_numpy()


def _same_family(fit: Fit, by_row: np.ndarray | None, probe: dict[str, np.ndarray] | None) -> bool:
    """The code of a user's likelihood is not in the file, so check that it still gives the same densities.

    Those are of the training rows, or in a shared file of a `probe`.
    """
    try:
        if by_row is not None:
            found, saved = _by_row(fit.log_likelihood()), by_row
        elif probe is not None:
            found, saved = _probe(fit.outcome.likelihood, probe["y"])["log_density"], probe["log_density"]
        else:
            return True
    except KeyError:  # it has other sites
        return False
    return np.allclose(found, saved, rtol=1e-6, atol=1e-6, equal_nan=True)


@torch_defaults()
def _probe(likelihood: Likelihood, y: np.ndarray | None = None) -> dict[str, np.ndarray]:
    """Give made-up outcomes `y` and their log densities at fixed values, in the place of the training rows'."""
    predictor, latent = likelihood.at_zero(16)
    draw = predictor + torch.linspace(-1, 1, 16).unsqueeze(1), {name: x + 0.3 for name, x in latent.items()}
    y = likelihood.mean(*draw)[0].flip(0).numpy() if y is None else y
    with validation_enabled(False):  # the mean of counts is no count
        return {"y": y, "log_density": likelihood.log_prob(*draw, torch.tensor(y)).numpy()}
