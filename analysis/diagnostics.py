"""Convergence, judged on what a model identifies.

Hidden units and trees can swap places without changing anything observable, so R-hat on their raw
parameters means nothing. The fitted values, log-likelihood, noise and monitored variables are identified.
"""

import warnings

import numpy as np
import pandas as pd
import xarray as xr

from pyrogrove.analysis.fit import Fit

MAX_R_HAT, MIN_ESS = 1.05, 50
#: The most R-hat and the fewest effective draws: for what users report, and for the scales behind it.
STRICT, LENIENT = (MAX_R_HAT, MIN_ESS), (1.1, 25)
_REPORTED = ("fitted", "covariate_effect")
MIN_AGREEMENT = 0.8
MIN_DRAWS = 4  # what split R-hat needs
_ROWS_JUDGED = 64  # of the fitted values, evenly spaced


def diagnose(fit: Fit) -> pd.DataFrame:
    """One row an identified quantity, with `r_hat`, `ess_bulk`, `agreement` and the verdict `ok`.

    The row of fitted values gives medians over the training rows; other vectors give their worst element.
    `.attrs["problems"]` holds the sentences of `find_problems`.
    """
    rows = {}
    if fit.markov:
        for name, values in _identified(fit).items():
            r_hat, ess = _mixing(values)
            worst = (np.median(r_hat), np.median(ess)) if name == "fitted" else (r_hat.max(), ess.min())
            most, fewest = STRICT if name in _REPORTED else LENIENT
            rows[name] = (*worst, np.nan, bool(worst[0] <= most and worst[1] >= fewest))
        if "inclusion_agreement" in fit.sample_stats.attrs:
            agreement = float(fit.sample_stats.attrs["inclusion_agreement"])
            rows["inclusion_map"] = (np.nan, np.nan, agreement, agreement >= MIN_AGREEMENT)
    table = pd.DataFrame(list(rows.values()), list(rows), ["r_hat", "ess_bulk", "agreement", "ok"])
    table.attrs["problems"] = (*fit.problems, *_divergences(fit), *_unmixed(fit, table))
    return table


def find_problems(fit: Fit) -> tuple[str, ...]:
    """What is wrong with the run and what to try, in plain sentences; none for a sound run."""
    return diagnose(fit).attrs["problems"]


def only_scales_lag(fit: Fit, table: pd.DataFrame) -> bool:
    """Whether the run's one fault is slow mixing behind fitted values, effects and maps that did converge."""
    failed = set(table.index[~table["ok"].astype(bool)])
    return bool(failed) and not (failed & {*_REPORTED, "inclusion_map"} or fit.problems or _divergences(fit))


def _identified(fit: Fit) -> dict[str, np.ndarray]:
    """Each quantity as (chain, draw, element)."""
    rows = fit.posterior.sizes["observation"]
    some = fit.posterior.isel(observation=np.linspace(0, rows - 1, min(rows, _ROWS_JUDGED)).astype(int))
    quantities = {"fitted": some["fitted"], "log_likelihood": fit.log_likelihood().sum("observation")}
    quantities |= {name: some[name] for name in ("noise", *fit.monitored) if name in some}
    if fit.family == "categorical":  # of each row's classes, the one that was observed
        observed = fit.observed[np.linspace(0, rows - 1, some.sizes["observation"]).astype(int)]
        quantities["fitted"] = some["fitted"].isel(category=xr.DataArray(observed, dims="observation"))
    return {name: x.to_numpy().reshape(*x.shape[:2], -1) for name, x in quantities.items() if x.size}


def _mixing(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rank-normalised split R-hat and bulk ESS of each element."""
    chains, draws = values.shape[:2]
    if draws < MIN_DRAWS * (2 if chains == 1 else 1):
        return np.array([np.nan]), np.array([np.nan])
    if chains == 1:  # ArviZ wants two chains, so a lone one is compared with itself by halves
        values = values[0, : draws // 2 * 2].reshape(2, draws // 2, -1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # ArviZ 0.23 announces its successor, and constants divide by zero
        import arviz

        data = xr.Dataset({"x": (("chain", "draw", "element"), values.astype(float))})
        r_hat, ess = arviz.rhat(data)["x"].to_numpy(), arviz.ess(data)["x"].to_numpy()
    constant = np.ptp(values, axis=(0, 1)) == 0
    return np.where(constant, 1.0, r_hat), np.where(constant, chains * draws, ess)


def _divergences(fit: Fit) -> list[str]:
    if "diverging" not in fit.sample_stats or not (count := int(fit.sample_stats["diverging"].sum())):
        return []
    return [
        f"The sampler diverged in {count} of {fit.sample_stats['diverging'].size} draws, so they may be "
        "biased. Try a longer `warmup`, or smaller steps through a configured `inference` object."
    ]


def _unmixed(fit: Fit, table: pd.DataFrame) -> list[str]:
    failed = table[~table["ok"].astype(bool)]
    if failed.empty:
        return []
    if table["r_hat"].isna().all():
        return [
            f"{fit.posterior.sizes['draw']} draws a chain are too few to judge convergence. Raise `draws`."
        ]
    details = [
        f"the chains' inclusion maps agree by {row.agreement:.2f} (want {MIN_AGREEMENT})"
        if name == "inclusion_map"
        else f"{name} has R-hat {row.r_hat:.2f} and {row.ess_bulk:.0f} effective draws"
        for name, row in failed.iterrows()
    ]
    opening = "The chains have not converged"
    if only_scales_lag(fit, table):
        opening = "The chains agree on fitted values and effects, but have not converged on everything"
    return [
        f"{opening}: {'; '.join(details)}. A sound run has R-hat at most {STRICT[0]} and "
        f"{STRICT[1]} effective draws on fitted values and effects, and {LENIENT[0]} and {LENIENT[1]} on the "
        "rest. Run longer: raise `thin` and `warmup`, say fourfold."
    ]
