"""The report's figures. ArviZ gives their statistics; its own plots differ between its versions."""

import warnings

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats
from sklearn.metrics import confusion_matrix

from pyrogrove.analysis.messages import percent
from pyrogrove.analysis.plots.canvas import plain
from pyrogrove.analysis.posterior.diagnostics import MIN_ESS
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.validation import MODEL, CrossValidation
from pyrogrove.models.likelihoods import Ordinal, Survival
from pyrogrove.models.likelihoods.outcome import central
from pyrogrove.models.likelihoods.survival_scores import kaplan_meier

_BLUE, _GREY = "#2166ac", "#888888"
_REPLICATES, _MOST_BARS = 200, 12
ROWS_A_POINT, _MOST_POINTS = 8, 25


def _panels(rows: int, columns: int, height: float) -> tuple[Figure, np.ndarray]:
    figure = Figure((10, height), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False)
    for axes in panels.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _labels(values: np.ndarray | pd.Index) -> list[str]:
    return [plain(value) for value in values]


def chains(fit: Fit) -> Figure:
    """For each scalar: its trace, each chain's ranks among all draws, and how the effective draws grow."""
    from pyrogrove.analysis.posterior.libraries import arviz

    scalars = {"log-likelihood": fit.total_log_likelihood()}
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
        ranks.axhline(1, color=_GREY, ls="--", lw=1)
        ranks.set(ylim=(0, None), yticks=[])
        lengths = np.unique(np.linspace(0, draws, 7).astype(int))
        lengths = lengths[lengths >= 4]
        with warnings.catch_warnings(action="ignore"):
            sizes = [float(arviz.ess(values[:, :length])) for length in lengths]
        growth.plot(count * lengths, sizes, "o-", color=_BLUE, ms=3)
        growth.axhline(MIN_ESS, color=_GREY, ls="--", lw=1)
        growth.set_ylim(0, None)
    for column, (title, label) in enumerate(
        [
            ("Trace", "draw"),
            ("Ranks by chain", "rank among all draws"),
            ("Effective draws (ESS)", "draws used"),
        ]
    ):
        panels[0, column].set_title(title)
        panels[-1, column].set_xlabel(label)
    return figure


def predictive_check(fit: Fit, level: float) -> Figure:
    """The training outcome beside outcomes simulated from the fit, and beside its fitted values."""
    rng, classes = np.random.default_rng(0), fit.outcome.classes
    step = max(1, fit.posterior.sizes["chain"] * fit.posterior.sizes["draw"] // _REPLICATES)
    simulated = fit.simulate(fit.posterior.isel(draw=slice(None, None, step)), rng).to_numpy()
    simulated, y = simulated.reshape(-1, len(fit.observed)), fit.observed
    fitted = fit.posterior["fitted"].mean(("chain", "draw")).to_numpy()
    figure, ((check, versus),) = _panels(1, 2, 3.7)
    versus.set_title("Fit to the training rows (not prediction)")
    check.set_title("Posterior predictive check")
    if isinstance(family := fit.outcome.likelihood, Survival):
        _survival_check(check, y, simulated, level)
        _curves_by_third(versus, y, fitted, "fitted")
        return figure
    if isinstance(family, Ordinal) and len(family.levels) <= _MOST_BARS:
        _observed_against(versus, fitted, y, "fitted")
        versus.set_yticks(family.levels, names := _level_names(family))
        y, simulated, edges = family.encode(y), family.encode(simulated), np.arange(len(names) + 1) - 0.5
        check.set_xticks(np.arange(len(names)), names, rotation=45 * (len(family.labels) > 4))
    elif classes is not None:
        edges = np.arange(len(classes) + 1) - 0.5
        check.set_xticks(np.arange(len(classes)), _labels(classes), rotation=45 * (len(classes) > 4))
        _confusion(versus, y, fitted.argmax(1), classes, "fitted")
    else:
        low, high = np.quantile(simulated, [0.005, 0.995])
        low, high = min(low, y.min()), max(high, y.max())
        edges = np.linspace(low, high, int(np.clip(np.sqrt(len(y)), 8, 30)))
        if np.all(y == np.round(y)) and np.ptp(y) > 5:  # whole numbers fill bins of other widths unevenly
            width = np.ceil(edges[1] - edges[0])
            edges = np.arange(np.floor(low) - 0.5, high + width, width)
        check.set_xlabel("outcome")
        _observed_against(versus, fitted, y, "fitted")
    low, high = np.quantile([np.histogram(row, edges)[0] for row in simulated], central(level), axis=0)
    check.stairs(
        high,
        edges,
        baseline=low,
        fill=True,
        color=_BLUE,
        alpha=0.3,
        label=f"simulated ({percent(level)} band)",
    )
    check.stairs(np.histogram(y, edges)[0], edges, color="black", lw=1.5, label="observed")
    check.set(ylabel="rows", ylim=(0, 1.25 * check.get_ylim()[1]))
    check.legend(frameon=False, ncols=2, loc="upper center")
    return figure


def held_out(validation: CrossValidation) -> Figure:
    """Predicted against observed, and whether the stated uncertainty holds."""
    y, predicted = validation.observed, validation.predictions[MODEL]
    figure, ((versus, honesty),) = _panels(1, 2, 3.9)
    versus.set_title("Held-out predictions")
    if validation.classes is not None:
        _confusion(versus, y, predicted.argmax(1), validation.classes, "predicted")
        _rates(honesty, predicted.max(1), predicted.argmax(1) == y, validation.level)
        honesty.axline((0.5, 0.5), slope=1, color=_GREY, ls="--", lw=1)
        honesty.set(title="Calibration", xlabel="probability of the predicted class", ylabel="share correct")
        return figure
    if isinstance(validation._family, Survival):
        _curves_by_third(versus, y, predicted, "predicted")
    else:
        _observed_against(versus, predicted, y, "predicted")
    if isinstance(family := validation._family, Ordinal) and len(family.levels) <= _MOST_BARS:
        versus.set_yticks(family.levels, _level_names(family))
    if (covered := validation.covered) is None:
        honesty.set_visible(False)
        return figure
    _rates(honesty, predicted, covered, validation.level)
    honesty.axhline(validation.level, color=_GREY, ls="--", lw=1)
    honesty.set(
        title=f"Coverage of {percent(validation.level)} intervals", xlabel="predicted", ylabel="share covered"
    )
    return figure


def feature_inclusion(probability: pd.Series, selected: np.ndarray) -> Figure:
    """The most probable features, with the selected ones in colour."""
    order = np.argsort(-probability.to_numpy(), kind="stable")[:25][::-1]
    figure, ((axes,),) = _panels(1, 1, 0.9 + 0.24 * len(order))
    axes.barh(
        np.arange(len(order)), probability.iloc[order], color=np.where(selected[order], _BLUE, "#c8c8c8")
    )
    axes.set_yticks(np.arange(len(order)), _labels(probability.index[order]))
    axes.set(xlim=(0, 1), xlabel="inclusion probability")
    return figure


def _observed_against(axes: Axes, predicted: np.ndarray, y: np.ndarray, label: str) -> None:
    """By groups of rows with similar predictions, since a point for each row would show that person's outcome."""
    groups = np.array_split(
        np.argsort(predicted, kind="stable"), np.clip(len(y) // ROWS_A_POINT, 1, _MOST_POINTS)
    )
    at, mean, spread = np.array(
        [(predicted[rows].mean(), y[rows].mean(), y[rows].std()) for rows in groups]
    ).T
    axes.errorbar(at, mean, spread, fmt="o", color=_BLUE, ms=4, lw=1)
    axes.axline((at[0], at[0]), slope=1, color=_GREY, ls="--", lw=1)
    axes.set(xlabel=f"{label} (mean of about {len(groups[0])} rows)", ylabel="observed (mean ± SD)")


def _level_names(family: Ordinal) -> list[str]:
    return _labels(np.array(family.labels or [f"{level:g}" for level in family.levels]))


def _survival_check(axes: Axes, y: np.ndarray, simulated: np.ndarray, level: float) -> None:
    """Simulated times are not censored, so their curves stand beside the Kaplan–Meier estimate."""
    times = np.linspace(0, np.abs(y).max(), 200)
    curves = [1 - np.searchsorted(own, times, "right") / len(y) for own in np.sort(simulated)]
    band = np.quantile(curves, central(level), axis=0)
    axes.fill_between(times, *band, color=_BLUE, alpha=0.3, lw=0, label=f"simulated ({percent(level)} band)")
    axes.step(times, kaplan_meier(y).evaluate(times), "black", where="post", label="observed (Kaplan–Meier)")
    axes.set(xlabel="time", ylabel="share without an event", ylim=(0, 1.03))
    axes.legend(frameon=False)


def _curves_by_third(axes: Axes, y: np.ndarray, medians: np.ndarray, label: str) -> None:
    thirds = np.array_split(np.argsort(medians, kind="stable"), min(3, len(y)))
    for rows, name, colour in zip(
        thirds, ("shortest", "middle", "longest"), ("#b2182b", _GREY, _BLUE), strict=False
    ):
        times = np.linspace(0, np.abs(y[rows]).max(), 200)
        axes.step(times, kaplan_meier(y[rows]).evaluate(times), colour, where="post", label=name)
    axes.set(xlabel="time", ylabel="share without an event", ylim=(0, 1.03))
    axes.legend(frameon=False, title=f"{label} time, by third")


def _confusion(axes: Axes, y: np.ndarray, predicted: np.ndarray, classes: np.ndarray, label: str) -> None:
    count = len(classes)
    table = confusion_matrix(y, predicted, labels=np.arange(count))
    axes.imshow(table, cmap="Blues", vmin=0)
    if count <= 12:
        for (row, column), cell in np.ndenumerate(table):
            colour = "white" if cell > table.max() / 2 else "black"
            axes.text(column, row, str(cell), ha="center", va="center", color=colour, fontsize=9)
    axes.set_xticks(np.arange(count), _labels(classes), rotation=90 * (count > 4))
    axes.set_yticks(np.arange(count), _labels(classes))
    axes.set(xlabel=label, ylabel="observed")


def _rates(axes: Axes, by: np.ndarray, hits: np.ndarray, level: float) -> None:
    """The share of hits, with its interval, in equal bins of `by`."""
    for rows in np.array_split(np.argsort(by, kind="stable"), int(np.clip(len(by) // 30, 1, 8))):
        interval = stats.binomtest(round(float(hits[rows].sum())), len(rows)).proportion_ci(level, "wilson")
        axes.vlines(by[rows].mean(), *interval, color=_BLUE)
        axes.plot(by[rows].mean(), hits[rows].mean(), "o", color=_BLUE)
    axes.set_ylim(0, 1.03)
