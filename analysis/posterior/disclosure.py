"""Labelled draws without what is about single participants."""

from dataclasses import replace

import numpy as np
import xarray as xr

from pyrogrove.analysis.posterior.diagnostics import mixing
from pyrogrove.analysis.posterior.fit import Digest, Fit
from pyrogrove.datasets.tables.disclosure import withheld_columns, without_people
from pyrogrove.datasets.tables.encoding import Encoding


def without_names(draws: xr.Dataset, encoding: Encoding | None, rows: int) -> xr.Dataset:
    """With only those levels named that the `encoding` of so many rows may show."""
    if encoding is None:
        return draws
    shown = without_people(encoding, rows)
    if "covariate" in draws.coords:
        names = dict(zip(encoding.names, shown.names, strict=True))
        draws = draws.assign_coords(
            covariate=np.array([names.get(x, x) for x in draws["covariate"].values], str)
        )
    if "level" not in draws.coords:
        return draws
    levels = [f"{name}={level}" for name, own in shown.groupings.items() for level in own]
    return draws.sel(level=levels) if levels else draws.drop_dims("level")


def without_rows(draws: xr.Dataset) -> xr.Dataset:
    return draws.drop_dims("observation", errors="ignore")


def digested(fit: Fit, encoding: Encoding | None) -> Fit:
    """The fit with a digest in the place of its training rows."""
    if fit.digest is not None:
        return fit
    judged, withheld = (
        mixing(fit) if fit.markov else {},
        withheld_columns(encoding, fit.rows) if encoding else (),
    )
    return replace(
        fit,
        outcome=replace(fit.outcome, observed=fit.observed[:0].copy()),
        posterior=without_names(without_rows(fit.posterior), encoding, fit.rows),
        digest=Digest(fit.rows, fit.total_log_likelihood(), judged, fit.doubts, withheld, fit.typical_draw),
    )
