"""The report's figures. ArviZ gives their statistics; its own plots differ between its versions."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats
from sklearn.metrics import confusion_matrix

from pyrogrove.analysis.messages import percent
from pyrogrove.analysis.plots.canvas import plain
from pyrogrove.analysis.posterior.diagnostics import MIN_ESS
from pyrogrove.analysis.posterior.fit import SAMPLE_DIMS, Fit
from pyrogrove.analysis.validation import MODEL, CrossValidation
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.models.likelihoods.outcome import central

_BLUE, _GREY = "#2166ac", "#888888"
_REFERENCE: dict[str, Any] = {"color": _GREY, "ls": "--", "lw": 1}
_REPLICATES, _MOST_BARS = 200, 12
ROWS_A_POINT, _MOST_POINTS = 8, 25


def _panels(rows: int, columns: int, height: float, width: float = 10) -> tuple[Figure, np.ndarray]:
    figure = Figure((width, height), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False)
    for axes in panels.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _labels(values: Iterable[Any]) -> list[str]:
    return [plain(value) for value in values]


def chains(fit: Fit) -> Figure:
    """Plot each scalar's trace, each chain's ranks among all draws, and the growth of the effective sample size."""
    from pyrogrove.analysis.posterior.libraries import arviz

    scalars = {"log-likelihood": fit.total_log_likelihood}
    for name in fit.judged:
        if fit.posterior[name].ndim == 2 and np.ptp(fit.posterior[name].values):
            scalars[name.replace("_", " ")] = fit.posterior[name].to_numpy().astype(float)
    figure, panels = _panels(len(scalars), 3, 0.6 + 1.5 * len(scalars))
    for (trace, ranks, growth), (name, values) in zip(panels, scalars.items(), strict=True):
        count, draws = values.shape
        trace.plot(values.T, lw=0.7, alpha=0.85)
        trace.set_ylabel(name)
        bins = int(np.clip(draws // 10, 2, 12))
        for own in (stats.rankdata(values).reshape(values.shape) - 0.5) / values.size:
            ranks.stairs(*np.histogram(own, bins, (0, 1), density=True), baseline=None)
        ranks.axhline(1, **_REFERENCE)
        ranks.set(ylim=(0, None), yticks=[])
        lengths = np.unique(np.linspace(0, draws, 7).astype(int))
        lengths = lengths[lengths >= 4]
        with warnings.catch_warnings(action="ignore"):
            sizes = [float(arviz.ess(values[:, :length])) for length in lengths]
        growth.plot(count * lengths, sizes, "o-", color=_BLUE, ms=3)
        growth.axhline(MIN_ESS, **_REFERENCE)
        growth.set_ylim(0, None)
    for axes, title in zip(panels[0], ("Trace", "Ranks by chain", "Effective sample size"), strict=True):
        axes.set_title(title)
    for axes, label in zip(panels[-1], ("draw", "rank among all draws", "draws used"), strict=True):
        axes.set_xlabel(label)
    return figure


def predictive_check(fit: Fit, level: float) -> Figure:
    """Plot the training outcome beside outcomes simulated from the fit, and beside its fitted values."""
    y, family, classes = fit.observed, fit.outcome.likelihood, fit.outcome.classes
    step = max(1, fit.posterior.sizes["chain"] * fit.posterior.sizes["draw"] // _REPLICATES)
    simulated = fit.simulate(fit.posterior.isel(draw=slice(None, None, step)), np.random.default_rng(0))
    replicates = simulated.to_numpy().reshape(-1, len(y))
    figure, ((check, versus),) = _panels(1, 2, 3.7)
    check.set_title("Posterior predictive check")
    versus.set_title("Fit to the training rows (not prediction)")
    fitted = fit.posterior["fitted"].mean(SAMPLE_DIMS).to_numpy()
    _observed_against(versus, fitted, y, family, classes, "fitted")
    band = {"color": _BLUE, "alpha": 0.3, "label": f"simulated ({percent(level)} band)"}
    if "event" in (columns := family.observed_columns(y)):
        # Simulated times are not censored, so their survival curves are compared with the Kaplan–Meier estimate.
        times = _kaplan_meier(check, columns["y"], columns["event"], "black", "observed (Kaplan–Meier)")
        curves = [1 - np.searchsorted(own, times, "right") / len(y) for own in np.sort(replicates)]
        check.fill_between(times, *np.quantile(curves, central(level), axis=0), lw=0, **band)
        check.legend(frameon=False)
        return figure
    if names := _few_levels(family) if classes is None else dict(enumerate(classes)):
        # Each value gets one bar, however unevenly the values are spaced.
        midpoints = np.convolve(list(names), [0.5, 0.5], "valid")
        y, replicates = np.digitize(y, midpoints), np.digitize(replicates, midpoints)
        edges, labels = np.arange(len(names) + 1) - 0.5, _labels(names.values())
        check.set_xticks(range(len(names)), labels, rotation=45 if len(names) > 4 else 0)
    else:
        edges = _bin_edges(y, replicates)
        check.set_xlabel("outcome")
    low, high = np.quantile([np.histogram(row, edges)[0] for row in replicates], central(level), axis=0)
    check.stairs(high, edges, baseline=low, fill=True, **band)
    check.stairs(np.histogram(y, edges)[0], edges, color="black", lw=1.5, label="observed")
    check.set(ylabel="rows", ylim=(0, 1.25 * check.get_ylim()[1]))
    check.legend(frameon=False, ncols=2, loc="upper center")
    return figure


def held_out(validation: CrossValidation) -> Figure:
    """Plot the held-out predictions against the observed outcomes, and the calibration of their uncertainty."""
    y, predicted, level = validation.observed, validation.predictions[MODEL], validation.level
    figure, ((versus, calibration),) = _panels(1, 2, 3.9)
    versus.set_title("Held-out predictions")
    _observed_against(versus, predicted, y, validation.likelihood, validation.classes, "predicted")
    if validation.classes is not None:
        _rates(calibration, predicted.max(1), predicted.argmax(1) == y, level)
        calibration.axline((0.5, 0.5), slope=1, **_REFERENCE)
        calibration.set(title="Calibration", xlabel="probability of the predicted class", ylabel="accuracy")
    elif (covered := validation.covered) is not None:
        _rates(calibration, predicted, covered, level)
        calibration.axhline(level, **_REFERENCE)
        calibration.set_title(f"Coverage of {percent(level)} intervals")
        calibration.set(xlabel="predicted", ylabel="coverage")
    else:
        calibration.set_visible(False)
    return figure


def feature_inclusion(probability: pd.Series, selected: np.ndarray) -> Figure:
    """Plot the most probable features, with the selected ones in colour."""
    order = np.argsort(-probability.to_numpy(), kind="stable")[:18][::-1]
    figure, ((axes,),) = _panels(1, 1, 0.9 + 0.24 * len(order), 6.5)
    axes.barh(range(len(order)), probability.iloc[order], color=np.where(selected[order], _BLUE, "#c8c8c8"))
    axes.set_yticks(range(len(order)), _labels(probability.index[order]))
    axes.set(xlim=(0, 1), xlabel="probability that the feature matters")
    return figure


def _few_levels(family: Likelihood) -> dict[float, str]:
    """Return the values that the outcome can take, with their names, if they are few enough to label."""
    return family.level_names if len(family.level_names) <= _MOST_BARS else {}


def _bin_edges(y: np.ndarray, replicates: np.ndarray) -> np.ndarray:
    """Return histogram bins that span the observed outcomes and nearly all the simulated ones."""
    low, high = np.quantile(replicates, [0.005, 0.995])
    edges = np.linspace(min(low, y.min()), max(high, y.max()), int(np.clip(np.sqrt(len(y)), 8, 30)))
    if np.all(y == np.round(y)) and np.ptp(y) > 5:  # Whole numbers would fill bins of other widths unevenly.
        width = np.ceil(edges[1] - edges[0])
        return np.arange(np.floor(edges[0]) - 0.5, edges[-1] + width, width)
    return edges


def _observed_against(
    axes: Axes,
    predicted: np.ndarray,
    y: np.ndarray,
    family: Likelihood,
    classes: np.ndarray | None,
    label: str,
) -> None:
    """Plot outcomes against predictions in groups of rows, since a single point would reveal a person's outcome."""
    if classes is not None:
        _confusion(axes, y, predicted.argmax(1), classes, label)
    elif "event" in (columns := family.observed_columns(y)):
        thirds = _quantile_groups(predicted, min(3, len(y)))
        colours = {"shortest": "#b2182b", "middle": _GREY, "longest": _BLUE}
        for rows, name in zip(thirds, colours, strict=False):
            _kaplan_meier(axes, columns["y"][rows], columns["event"][rows], colours[name], name)
        axes.legend(frameon=False, title=f"tertile of {label} time")
    else:
        groups = _quantile_groups(predicted, np.clip(len(y) // ROWS_A_POINT, 1, _MOST_POINTS))
        points = [(predicted[rows].mean(), y[rows].mean(), y[rows].std()) for rows in groups]
        at, mean, sd = np.transpose(points)
        axes.errorbar(at, mean, sd, fmt="o", color=_BLUE, ms=4, lw=1)
        axes.axline((at[0], at[0]), slope=1, **_REFERENCE)
        axes.set(xlabel=f"{label} (mean of about {len(groups[0])} rows)", ylabel="observed (mean ± SD)")
        if names := _few_levels(family):
            axes.set_yticks(list(names), _labels(names.values()))


def _quantile_groups(values: np.ndarray, count: int) -> list[np.ndarray]:
    """Split the rows into so many groups of equal size, from the lowest values to the highest."""
    return np.array_split(np.argsort(values, kind="stable"), count)


def _kaplan_meier(axes: Axes, times: np.ndarray, events: np.ndarray, colour: str, label: str) -> np.ndarray:
    """Draw the Kaplan–Meier curve, and return the grid of times on which it is drawn."""
    grid = np.linspace(0, times.max(), 200)
    survival = stats.ecdf(stats.CensoredData.right_censored(times, ~events)).sf
    axes.step(grid, survival.evaluate(grid), colour, where="post", label=label)
    axes.set(xlabel="time", ylabel="proportion without an event", ylim=(0, 1.03))
    return grid


def _confusion(axes: Axes, y: np.ndarray, predicted: np.ndarray, classes: np.ndarray, label: str) -> None:
    count = len(classes)
    table = confusion_matrix(y, predicted, labels=np.arange(count))
    axes.imshow(table, cmap="Blues", vmin=0)
    if count <= 12:
        for (row, column), cell in np.ndenumerate(table):
            colour = "white" if cell > table.max() / 2 else "black"
            axes.text(column, row, str(cell), ha="center", va="center", color=colour, fontsize=9)
    axes.set_xticks(np.arange(count), _labels(classes), rotation=90 if count > 4 else 0)
    axes.set_yticks(np.arange(count), _labels(classes))
    axes.set(xlabel=label, ylabel="observed")


def _rates(axes: Axes, by: np.ndarray, hits: np.ndarray, level: float) -> None:
    """Plot the proportion of `hits`, with its Wilson interval, in quantile groups of `by`."""
    for rows in _quantile_groups(by, np.clip(len(by) // 30, 1, 8)):
        interval = stats.binomtest(round(float(hits[rows].sum())), len(rows)).proportion_ci(level, "wilson")
        axes.vlines(by[rows].mean(), *interval, color=_BLUE)
        axes.plot(by[rows].mean(), hits[rows].mean(), "o", color=_BLUE)
    axes.set_ylim(0, 1.03)
