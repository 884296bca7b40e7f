"""Remove from a fit all that describes single participants."""

from dataclasses import replace

import numpy as np
import xarray as xr

from pyrogrove.analysis.posterior.characteristics import OUTCOME_LINES, of_outcome
from pyrogrove.analysis.posterior.diagnostics import mixing
from pyrogrove.analysis.posterior.fit import Digest, Fit
from pyrogrove.datasets.features.disclosure import deidentify_levels, withheld_columns
from pyrogrove.datasets.features.encoding import Encoding


def without_names(draws: xr.Dataset, encoding: Encoding | None, rows: int) -> xr.Dataset:
    """Return the draws without the names of levels that might identify people, in a study of so many `rows`."""
    if encoding is None:
        return draws
    shown = deidentify_levels(encoding, rows)
    if "covariate" in draws.coords:
        names = dict(zip(encoding.names, shown.names, strict=True))
        renamed = [names.get(name, name) for name in draws["covariate"].values]
        draws = draws.assign_coords(covariate=np.array(renamed, str))
    if "level" not in draws.coords:
        return draws
    levels = [f"{name}={level}" for name, own in shown.groupings.items() for level in own]
    return draws.sel(level=levels) if levels else draws.drop_dims("level")


def without_rows(draws: xr.Dataset) -> xr.Dataset:
    """Return the draws without any variable that has a value for each training row."""
    return draws.drop_dims("observation", errors="ignore")


def with_digest(fit: Fit, encoding: Encoding | None) -> Fit:
    """Return the fit with a `Digest` instead of its training rows."""
    if fit.digest is not None:
        return fit
    withheld = withheld_columns(encoding, fit.rows) if encoding else ()
    digest = Digest(
        fit.rows, fit.total_log_likelihood, mixing(fit), fit.caveats, withheld, fit.typical_draw, fit.counts
    )
    posterior = without_names(without_rows(fit.posterior), encoding, fit.rows)
    posterior = posterior.assign_attrs({OUTCOME_LINES: list(map(list, of_outcome(fit.outcome)))})
    outcome = replace(fit.outcome, observed=fit.observed[:0].copy())
    return replace(fit, outcome=outcome, posterior=posterior, digest=digest)
