"""What the report says of the outcome's family, and of the groups that have random intercepts."""

import numpy as np
import pandas as pd
from scipy import stats

from pyrogrove.analysis.messages import percent
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.report.page import Block
from pyrogrove.analysis.report.tables import listing, long_listing, summarised
from pyrogrove.analysis.report.verdict import Verdict
from pyrogrove.models.likelihoods import Gaussian, Ordinal
from pyrogrove.models.likelihoods.outcome import Outcome

_FEWEST_ROWS = 30
_MOST_LEAVING = 0.1  # of the intervals, which may pass a bound of the outcome
_MOST_SKEW, _MOST_KURTOSIS = 1.0, 3.0  # of the residuals; the latter is beyond a normal's
_ADVICE = {
    "ordinal": "Use family='ordinal' (--family ordinal), which takes the outcome by its order alone.",
    "negative_binomial": "If it counts events, use family='negative_binomial' (--family negative_binomial). If it is a "
    "score on a scale, use family='ordinal'.",
    "student_t": "Use family='student_t' (--family student_t), on which outliers have little hold.",
}


def family_verdict(fit: Fit, level: float) -> list[Verdict]:
    """What `family="auto"` chose and why, and any doubt about a plain Gaussian."""
    return [*_choice(fit.outcome), *_doubt(fit, level)]


def _choice(outcome: Outcome) -> list[Verdict]:
    if not outcome.reason:
        return []
    if outcome.warp is not None:
        family, answer = "warped_gaussian", "As a Gaussian, after a transformation."
        how = "A rising transformation took it towards normal scores, and all results are back in its own units."
    elif isinstance(ordinal := outcome.likelihood, Ordinal):
        family, answer = "ordinal", "As ordered levels."
        low, high = (
            ordinal.labels[:: len(ordinal.labels) - 1]
            if ordinal.labels
            else (f"{ordinal.levels[at]:g}" for at in (0, -1))
        )
        how = f"It has an ordered probit likelihood. Results are in its own units, and stay between {low} and {high}."
    else:
        family, answer, how = (
            "gaussian",
            "As a Gaussian.",
            "Predictions may pass the range of the training rows.",
        )
    details = (
        f"{outcome.reason} {how}",
        "This was chosen from the training outcome alone. Naming a `family` turns it off.",
    )
    return [
        Verdict(
            "chosen_family", "How was the outcome modelled?", answer, "plain", details, {"family": family}
        )
    ]


def _doubt(fit: Fit, level: float) -> list[Verdict]:
    """Which family to use, if a plain Gaussian fit's outcome is plainly bounded, counted, skewed or heavy-tailed."""
    y = fit.observed
    if type(fit.outcome.likelihood) is not Gaussian or fit.outcome.warp or len(y) < _FEWEST_ROWS:
        return []
    draws = fit.posterior["fitted"], fit.posterior["noise"] * fit.posterior.get("noise_factor", 1)
    fitted, noise = (own.mean(("chain", "draw")).to_numpy() for own in draws)
    values, counts = np.unique(y, return_counts=True)
    whole, reach, errors = (
        bool((y == y.round()).all()),
        stats.norm.ppf((1 + level) / 2) * noise,
        (y - fitted) / noise,
    )
    # An end is a bound if rows pile up on it. Zero is one for any outcome that comes near it and stays above.
    piled = counts >= max(3, 0.02 * len(y))
    floor = values[0] if piled[0] else 0 if values[0] >= 0 else -np.inf
    leaving = float(
        np.mean((fitted - reach < floor) | (fitted + reach > (values[-1] if piled[-1] else np.inf)))
    )
    skew, kurtosis = float(stats.skew(errors)), float(stats.kurtosis(errors))
    # Twice the standard error of a skewness is added, and that of the middle 90% tells skew from a few outliers.
    skewed = (
        abs(skew) > _MOST_SKEW / 2 + 2 * np.sqrt(6 / len(y))
        and abs(stats.skew(stats.trimboth(y, 0.05))) > 0.5
    )
    heavy = kurtosis > _MOST_KURTOSIS + 2 * np.sqrt(24 / len(y))
    # Outliers alone can widen the intervals past zero.
    if leaving > _MOST_LEAVING and (piled[0] or piled[-1] or skewed or not heavy):
        capped = piled[-1] and counts[-1] >= counts[-2]
        counted = whole and values[0] >= 0 and not capped and stats.skew(y) > 0.5
        family, what = ("negative_binomial", "whole numbers") if counted else ("ordinal", "bounded")
        why = f"The outcome is {what}, and {leaving:.0%} of the {percent(level)} intervals "
        why += "reach values that it cannot take."
    elif len(values) <= 10:
        family, why = "ordinal", f"The outcome takes only {len(values)} values."
    elif skewed:
        family, why = "ordinal", f"The outcome is skewed, and so are the residuals (skewness {skew:.1f})."
    elif heavy:
        family, why = "student_t", f"The residuals have heavy tails (excess kurtosis {kurtosis:.1f})."
    else:
        return []
    facts = {"family": family, "leaving": leaving, "skewness": skew, "kurtosis": kurtosis}
    return [
        Verdict(
            "family",
            "Does a Gaussian suit this outcome?",
            "No.",
            "doubt",
            (f"{why} {_ADVICE[family]}",),
            facts,
        )
    ]


def group_verdict(fit: Fit, level: float) -> list[Verdict]:
    """The share of variance between each grouping's levels."""
    if "group_share" not in fit.posterior:
        return []
    shares = summarised(fit.posterior["group_share"], "share", level)
    answer = ", ".join(f"{row.share:.0%} between levels of {name}" for name, row in shares.iterrows())
    ranges = "; ".join(f"{name} {row.low:.0%} to {row.high:.0%}" for name, row in shares.iterrows())
    text = f"These are shares of the variance that the inputs leave unexplained ({percent(level)} intervals: {ranges})."
    facts = {"shares": shares["share"].to_dict()}
    return [Verdict("groups", "How much do the groups differ?", f"{answer}.", "plain", (text,), facts)]


def groups(fit: Fit, level: float) -> list[Block]:
    """Each grouping's deviation and share, and each level's intercept."""
    if "group_deviation" not in fit.posterior:
        return []
    table = summarised(fit.posterior["group_deviation"], "deviation", level)
    scale = "the predictor's units" if fit.outcome.class_count else f"units of {fit.outcome.predictor_scale}"
    if "group_share" in fit.posterior:
        table["share of variance"] = fit.posterior["group_share"].mean(("chain", "draw")).to_series()
    caption = (
        f"The deviation of the random intercepts, in {scale}. A known level is predicted with "
        "its own intercept, and a new one with a wider interval."
    )
    blocks: list[Block] = [listing(table.reset_index(), caption, level)]
    if "group_intercept" in fit.posterior:
        levels = summarised(fit.posterior["group_intercept"], "intercept", level).sort_values(
            "intercept", key=abs, ascending=False
        )
        blocks += long_listing(levels.reset_index(), "The levels' intercepts, the largest first.", level)
    return blocks


def family_parameters(fit: Fit, level: float) -> list[Block]:
    """The scalars of a family that is not Gaussian."""
    names = [
        name for name in fit.outcome.monitored if name in fit.posterior and fit.posterior[name].ndim == 2
    ]
    if type(fit.outcome.likelihood) is Gaussian or not names:
        return []
    draws = fit.posterior[names].to_dataarray("parameter")
    table: pd.DataFrame = summarised(draws, "mean", level).rename(lambda name: name.replace("_", " "))
    caption = f"The family's own parameters. Any noise is that of {fit.outcome.predictor_scale}."
    return [listing(table.reset_index(), caption, level)]
