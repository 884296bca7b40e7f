"""Convergence, judged on what a model identifies.

Hidden units and trees can swap places without changing anything observable, so R-hat on their raw
parameters means nothing. The fitted values, the log-likelihood and a fit's `judged` variables are identified.
"""

import warnings

import numpy as np
import pandas as pd
import xarray as xr

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.utils.findings import Finding

MAX_R_HAT, MIN_ESS = 1.05, 100
MIN_AGREEMENT = 0.8
_MIN_DRAWS = 4  # Split R-hat needs two draws in each half of a chain.
_ROWS_JUDGED = 64  # The fitted values are checked at so many evenly spaced rows.
_REPORTED = {"fitted", "covariate_effect", "inclusion_map"}


def diagnose(fit: Fit, only_scalars: bool = False) -> pd.DataFrame:
    """Return a row for each identified quantity, with `r_hat`, `ess_bulk`, `agreement`, and whether it is `ok`.

    The row of fitted values gives medians over the training rows, and other vectors give their worst element.
    `.attrs["problems"]` says what is wrong with the run and what to try. It is empty if the run passes all checks.
    """
    rows = {name: (r_hat, ess, np.nan) for name, (r_hat, ess) in mixing(fit, only_scalars).items()}
    if fit.markov and "inclusion_agreement" in fit.sample_stats.attrs:
        rows["inclusion_map"] = (np.nan, np.nan, float(fit.sample_stats.attrs["inclusion_agreement"]))
    table = pd.DataFrame(list(rows.values()), list(rows), ["r_hat", "ess_bulk", "agreement"])
    mixed = (table["r_hat"] <= MAX_R_HAT) & (table["ess_bulk"] >= MIN_ESS)
    table["ok"] = mixed | (table["agreement"] >= MIN_AGREEMENT)
    problems = sampling_problems(fit)
    if not table["ok"].all():
        problems += (_not_converged(fit, table, problems),)
    table.attrs["problems"] = problems
    return table


def sampling_problems(fit: Fit) -> tuple[Finding, ...]:
    """Return what is wrong with a run, apart from any quantities that have not converged."""
    return (*fit.problems, *_divergences(fit))


def mixing(fit: Fit, only_scalars: bool = False) -> dict[str, tuple[float, float]]:
    """Return the R-hat and effective sample size that `diagnose` shows for each quantity."""
    if not fit.markov:
        return {}
    if fit.digest is not None:
        return fit.digest.mixing
    each = {
        name: _mixing(values)
        for name, values in _identified(fit).items()
        if values.shape[2] == 1 or not only_scalars
    }
    return {
        name: (np.median(r_hat), np.median(ess)) if name == "fitted" else (r_hat.max(), ess.min())
        for name, (r_hat, ess) in each.items()
    }


def least_converged(table: pd.DataFrame) -> str:
    """Describe the row of `diagnose` that needs the longest run, for a progress bar. Return "" if all converged."""
    failed = table[~table["ok"]]
    if failed.empty:
        return ""
    need = np.fmax(MIN_ESS / failed["ess_bulk"], (failed["r_hat"] - 1) / (MAX_R_HAT - 1)).fillna(0)
    name, row = need.idxmax(), failed.loc[need.idxmax()]
    if name == "inclusion_map":
        return f"{name} (agreement {row['agreement']:.2f} of {MIN_AGREEMENT})"
    return f"{name} (R-hat {row['r_hat']:.2f}, effective sample size {row['ess_bulk']:.0f} of {MIN_ESS})"


def run_longer(fit: Fit) -> str:
    """Return the advice for chains that have not converged."""
    if fit.extendable:
        return (
            "Run the chains for longer: `model.extend(X, y)`, or --extend, doubles their length. For the fits of a "
            "cross-validation, raise `thin`."
        )
    return "Run the chains for longer by raising `thin` and `warmup`, for example fourfold."


def _identified(fit: Fit) -> dict[str, np.ndarray]:
    """Return the draws of each identified quantity, as (chain, draw, element)."""
    rows = np.linspace(0, fit.rows - 1, min(fit.rows, _ROWS_JUDGED)).astype(int)
    some = fit.posterior.isel(observation=rows)
    fitted = some["fitted"]
    if "category" in fitted.dims:  # Each row is judged by the probability of its observed class.
        fitted = fitted.isel(category=xr.DataArray(fit.observed[rows], dims="observation"))
    quantities = {"fitted": fitted, "log_likelihood": xr.DataArray(fit.total_log_likelihood)}
    quantities |= {name: some[name] for name in fit.judged}
    return {name: x.to_numpy().reshape(*x.shape[:2], -1) for name, x in quantities.items() if x.size}


def _mixing(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rank-normalised split R-hat and the bulk effective sample size of each element."""
    from pyrogrove.analysis.posterior.libraries import arviz

    chains, draws = values.shape[:2]
    if draws < _MIN_DRAWS * (2 if chains == 1 else 1):
        return np.array([np.nan]), np.array([np.nan])
    if chains == 1:  # ArviZ needs two chains, so the halves of a single chain are compared.
        values = values[0, : draws // 2 * 2].reshape(2, draws // 2, -1)
    with warnings.catch_warnings(action="ignore"):  # A constant has no variance to divide by.
        data = xr.Dataset({"x": (("chain", "draw", "element"), values.astype(float))})
        r_hat, ess = arviz.rhat(data)["x"].to_numpy(), arviz.ess(data)["x"].to_numpy()
    constant = np.ptp(values, axis=(0, 1)) == 0
    return np.where(constant, 1.0, r_hat), np.where(constant, chains * draws, ess)


def _divergences(fit: Fit) -> list[Finding]:
    diverging = np.asarray(fit.sample_stats.get("diverging", False))
    diverged, draws = int(diverging.sum()), diverging.size
    text = (
        f"The sampler diverged in {diverged} of {draws} draws, so the results may be biased. Try a longer `warmup`, "
        "or pass an `inference` object with a smaller step size."
    )
    return [Finding(text, "divergences", {"diverged": diverged, "draws": draws})] if diverged else []


def _not_converged(fit: Fit, table: pd.DataFrame, other_problems: tuple[Finding, ...]) -> Finding:
    """Describe the failed checks. The fact `only_scales` holds if fitted values, effects and maps can be trusted."""
    if table["r_hat"].isna().all():
        draws = fit.posterior.sizes["draw"]
        text = f"{draws} draws per chain are too few to judge convergence. Raise `draws`."
        return Finding(text, "too_few_draws", {"draws": draws})
    failed = table[~table["ok"]].drop(columns="ok").to_dict("index")
    details = [
        f"the chains' inclusion maps have an agreement of {found['agreement']:.2f}, below {MIN_AGREEMENT}"
        if name == "inclusion_map"
        else f"{name} has R-hat {found['r_hat']:.2f} and an effective sample size of {found['ess_bulk']:.0f}"
        for name, found in failed.items()
    ]
    only_scales = not other_problems and _REPORTED.isdisjoint(failed)
    opening = "The chains have not converged"
    if only_scales:
        opening = "The chains agree on fitted values and effects, but have not converged on everything"
    text = (
        f"{opening}: {'; '.join(details)}. Every quantity should have an R-hat of at most {MAX_R_HAT} and an "
        f"effective sample size of at least {MIN_ESS}. {run_longer(fit)}"
    )
    limits = {"most_r_hat": MAX_R_HAT, "fewest_draws": MIN_ESS, "least_agreement": MIN_AGREEMENT}
    facts = {"failed": failed, "only_scales": only_scales, **limits, "extendable": fit.extendable}
    return Finding(text, "not_converged", facts)
