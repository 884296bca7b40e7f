"""Fits as ArviZ data, under ArviZ 0.23 and 1.x alike."""

from typing import Any

import numpy as np
import xarray as xr

from pyrogrove.analysis.posterior.fit import Fit


def arviz_groups(fit: Fit, *, log_likelihood: bool) -> dict[str, xr.Dataset]:
    """Return the groups that involve no simulation, by their ArviZ names."""
    groups = {"posterior": fit.posterior}
    if fit.digest is None:
        observed = fit.outcome.likelihood.observed_columns(fit.observed)
        groups["observed_data"] = xr.Dataset(
            {name: ("observation", x) for name, x in observed.items()},
            {"observation": fit.posterior["observation"].to_numpy()},
        )
    if fit.sample_stats.data_vars:
        groups["sample_stats"] = fit.sample_stats
    if log_likelihood:
        groups["log_likelihood"] = xr.Dataset({"y": fit.log_likelihood()})
    return groups


def to_inference_data(
    fit: Fit,
    rng: np.random.Generator,
    *,
    log_likelihood: bool = False,
    posterior_predictive: bool = False,
    prior: xr.Dataset | None = None,
) -> Any:
    """Wrap the groups in the container that the installed ArviZ expects."""
    from pyrogrove.analysis.posterior.libraries import arviz

    if log_likelihood or posterior_predictive:
        fit.need_rows("`log_likelihood`" if log_likelihood else "`posterior_predictive`")
    groups = arviz_groups(fit, log_likelihood=log_likelihood)
    if posterior_predictive:
        groups["posterior_predictive"] = xr.Dataset({"y": fit.simulate(fit.posterior, rng)})
    if prior is not None:
        groups["prior"] = prior
    if prior is not None and fit.digest is None:
        groups["prior_predictive"] = xr.Dataset({"y": fit.simulate(prior, rng)})
    groups = {name: group.copy() for name, group in groups.items()}
    if arviz.__version__.startswith("0."):
        return vars(arviz)["InferenceData"](**groups)
    return xr.DataTree.from_dict(groups)
