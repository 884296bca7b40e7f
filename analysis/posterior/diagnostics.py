"""Convergence, judged on what a model identifies.

Hidden units and trees can swap places without changing anything observable, so R-hat on their raw
parameters means nothing. The fitted values, the log-likelihood and a fit's `judged` variables are identified.
"""

import warnings

import numpy as np
import pandas as pd
import xarray as xr

from pyrogrove.analysis import messages
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.utils.findings import Finding

MAX_R_HAT, MIN_ESS = 1.05, 100
_REPORTED = ("fitted", "covariate_effect")
MIN_AGREEMENT = 0.8
MIN_DRAWS = 4  # what split R-hat needs
_ROWS_JUDGED = 64  # of the fitted values, evenly spaced


def diagnose(fit: Fit) -> pd.DataFrame:
    """One row an identified quantity, with `r_hat`, `ess_bulk`, `agreement` and the verdict `ok`.

    The row of fitted values gives medians over the training rows; other vectors give their worst element.
    `.attrs["problems"]` says what is wrong with the run and what to try; nothing for a sound run.
    """
    rows = {}
    if fit.markov:
        rows = {name: (*figures, np.nan) for name, figures in mixing(fit).items()}
        if "inclusion_agreement" in fit.sample_stats.attrs:
            agreement = float(fit.sample_stats.attrs["inclusion_agreement"])
            rows["inclusion_map"] = (np.nan, np.nan, agreement)
    table = pd.DataFrame(list(rows.values()), list(rows), ["r_hat", "ess_bulk", "agreement"])
    table["ok"] = _sound(table)
    table.attrs["problems"] = (*fit.problems, *_divergences(fit), *_unmixed(fit, table))
    return table


def mixing(fit: Fit) -> dict[str, tuple[float, float]]:
    """The R-hat and effective sample size that `diagnose` shows for each quantity."""
    if fit.digest is not None:
        return fit.digest.mixing
    each = {name: _mixing(values) for name, values in _identified(fit).items()}
    return {
        name: (np.median(r_hat), np.median(ess)) if name == "fitted" else (r_hat.max(), ess.min())
        for name, (r_hat, ess) in each.items()
    }


def furthest_behind(table: pd.DataFrame) -> str:
    """For a progress bar, the row of `diagnose` that needs the longest run; empty if all are sound."""
    failed = table[~table["ok"].astype(bool)]
    if failed.empty:
        return ""
    need = np.fmax(MIN_ESS / failed["ess_bulk"], (failed["r_hat"] - 1) / (MAX_R_HAT - 1)).fillna(0)
    name, row = need.idxmax(), failed.loc[need.idxmax()]
    if name == "inclusion_map":
        return f"{name} (agreement {row['agreement']:.2f} of {MIN_AGREEMENT})"
    return f"{name} (R-hat {row['r_hat']:.2f}, {row['ess_bulk']:.0f} of {MIN_ESS} effective draws)"


def only_scales_lag(fit: Fit, table: pd.DataFrame) -> bool:
    """Whether the run's one fault is slow mixing behind fitted values, effects and maps that did converge."""
    failed = set(table.index[~table["ok"].astype(bool)])
    return bool(failed) and not (failed & {*_REPORTED, "inclusion_map"} or fit.problems or _divergences(fit))


def _sound(table: pd.DataFrame) -> pd.Series:
    return ((table["r_hat"] <= MAX_R_HAT) & (table["ess_bulk"] >= MIN_ESS)) | (
        table["agreement"] >= MIN_AGREEMENT
    )


def _identified(fit: Fit) -> dict[str, np.ndarray]:
    """Each quantity as (chain, draw, element)."""
    rows = fit.posterior.sizes["observation"]
    some = fit.posterior.isel(observation=np.linspace(0, rows - 1, min(rows, _ROWS_JUDGED)).astype(int))
    quantities = {"fitted": some["fitted"], "log_likelihood": xr.DataArray(fit.total_log_likelihood())}
    quantities |= {name: some[name] for name in fit.judged}
    if "category" in some["fitted"].dims:  # of each row's classes, the one that was observed
        observed = fit.observed[np.linspace(0, rows - 1, some.sizes["observation"]).astype(int)]
        quantities["fitted"] = some["fitted"].isel(category=xr.DataArray(observed, dims="observation"))
    return {name: x.to_numpy().reshape(*x.shape[:2], -1) for name, x in quantities.items() if x.size}


def _mixing(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised split R-hat and bulk ESS of each element."""
    from pyrogrove.analysis.posterior.libraries import arviz

    chains, draws = values.shape[:2]
    if draws < MIN_DRAWS * (2 if chains == 1 else 1):
        return np.array([np.nan]), np.array([np.nan])
    if chains == 1:  # ArviZ wants two chains, so a lone one is compared with itself by halves
        values = values[0, : draws // 2 * 2].reshape(2, draws // 2, -1)
    with warnings.catch_warnings(action="ignore"):  # constants divide by zero
        data = xr.Dataset({"x": (("chain", "draw", "element"), values.astype(float))})
        r_hat, ess = arviz.rhat(data)["x"].to_numpy(), arviz.ess(data)["x"].to_numpy()
    constant = np.ptp(values, axis=(0, 1)) == 0
    return np.where(constant, 1.0, r_hat), np.where(constant, chains * draws, ess)


def _divergences(fit: Fit) -> list[Finding]:
    if "diverging" not in fit.sample_stats or not (count := int(fit.sample_stats["diverging"].sum())):
        return []
    return [messages.divergences(count, fit.sample_stats["diverging"].size)]


def _unmixed(fit: Fit, table: pd.DataFrame) -> list[Finding]:
    failed = table[~table["ok"].astype(bool)]
    if failed.empty:
        return []
    if table["r_hat"].isna().all():
        return [messages.too_few_draws(fit.posterior.sizes["draw"])]
    figures = failed.drop(columns="ok").to_dict("index")
    limits = MAX_R_HAT, MIN_ESS, MIN_AGREEMENT
    return [messages.not_converged(figures, only_scales_lag(fit, table), *limits, fit.extendable)]
