"""What the report says of the outcome's family, and of the groups that have random intercepts."""

import numpy as np
from scipy import stats

from pyrogrove.analysis.messages import percent, with_article
from pyrogrove.analysis.posterior.fit import SAMPLE_DIMS, Fit
from pyrogrove.analysis.report.blocks import Block, Listing, inline, long_listing, summarised
from pyrogrove.analysis.report.verdict import Verdict
from pyrogrove.models.likelihoods.outcome import Outcome

_FEWEST_ROWS = 30
_MOST_LEAVING = 0.1  # This proportion of the predictive intervals may pass a bound of the outcome.
_MOST_SKEWNESS, _MOST_EXCESS_KURTOSIS = 0.5, 3.0  # These limits apply to the residuals.
_ADVICE = {
    "ordinal": "Use family='ordinal' (--family ordinal), which relies only on the order of the outcome's values.",
    "negative_binomial": "If it counts events, use family='negative_binomial' (--family negative_binomial). If it is a "
    "score on a scale, use family='ordinal'.",
    "student_t": "Use family='student_t' (--family student_t), which is robust to outliers.",
}


def family_name(outcome: Outcome) -> str:
    """Return what the field calls the outcome's likelihood."""
    family = outcome.likelihood
    return "warped Gaussian" if outcome.warp else family.known_as or type(family).__name__


def family_verdict(fit: Fit, level: float) -> list[Verdict]:
    """Say what `family="auto"` chose and why, and warn if a plain Gaussian does not suit the outcome."""
    return [*_choice(fit.outcome), *_gaussian_check(fit, level)]


def _choice(outcome: Outcome) -> list[Verdict]:
    if not outcome.reason:
        return []
    if outcome.warp is not None:
        answer = "As a Gaussian, after a transformation."
        how = "It was transformed monotonically towards normal scores. All results are given in its original units."
    elif levels := list(outcome.likelihood.level_names.values()):
        answer = "As ordered levels."
        how = (
            f"It has {with_article(family_name(outcome))} likelihood. Results are given in its original units, and "
            f"stay between {levels[0]} and {levels[-1]}."
        )
    else:
        answer = f"As {with_article(family_name(outcome))}."
        how = "Predictions may fall outside the range of the training outcome."
    off = "The likelihood was chosen from the training outcome alone. Name a `family` to choose it yourself."
    details = (f"{outcome.reason} {how}", off)
    return [Verdict("chosen_family", "How was the outcome modelled?", answer, "plain", details)]


def _gaussian_check(fit: Fit, level: float) -> list[Verdict]:
    """Advise another family if a plain Gaussian fit's outcome is clearly bounded, counted, skewed or heavy-tailed."""
    y = fit.observed
    if not fit.outcome.likelihood.is_normal or fit.outcome.warp or len(y) < _FEWEST_ROWS:
        return []
    fitted = fit.posterior["fitted"].mean(SAMPLE_DIMS).to_numpy()
    noise = (fit.posterior["noise"] * fit.posterior.get("noise_factor", 1)).mean(SAMPLE_DIMS).to_numpy()
    values, counts = np.unique(y, return_counts=True)
    # An end of the range is a bound if rows pile up on it. Zero is a bound for any outcome that is never negative.
    piled = counts >= max(3, 0.02 * len(y))
    floor = values[0] if piled[0] else 0 if values[0] >= 0 else -np.inf
    ceiling = values[-1] if piled[-1] else np.inf
    reach = stats.norm.ppf((1 + level) / 2) * noise
    leaving = float(np.mean((fitted - reach < floor) | (fitted + reach > ceiling)))
    residuals = (y - fitted) / noise
    skew, kurtosis = float(stats.skew(residuals)), float(stats.kurtosis(residuals))
    # Each limit is raised by two standard errors. The skewness of the middle 90% tells skew from a few outliers.
    bulk_skewed = abs(stats.skew(stats.trimboth(y, 0.05))) > 0.5
    skewed = bulk_skewed and abs(skew) > _MOST_SKEWNESS + 2 * np.sqrt(6 / len(y))
    heavy = kurtosis > _MOST_EXCESS_KURTOSIS + 2 * np.sqrt(24 / len(y))
    # Outliers alone can widen the intervals past zero.
    if leaving > _MOST_LEAVING and (piled[0] or piled[-1] or skewed or not heavy):
        capped = piled[-1] and counts[-1] >= counts[-2]
        is_count = (y == y.round()).all() and values[0] >= 0 and not capped and stats.skew(y) > 0.5
        family, what = ("negative_binomial", "takes whole numbers") if is_count else ("ordinal", "is bounded")
        why = f"The outcome {what}, and {leaving:.0%} of the {percent(level)} intervals include impossible values."
    elif len(values) <= 10:
        family, why = "ordinal", f"The outcome takes only {len(values)} values."
    elif skewed:
        family, why = "ordinal", f"The outcome is skewed, and so are the residuals (skewness {skew:.1f})."
    elif heavy:
        family, why = "student_t", f"The residuals have heavy tails (excess kurtosis {kurtosis:.1f})."
    else:
        return []
    text = f"{why} {_ADVICE[family]}"
    brief = "The model assumes a bell-shaped outcome, and this one is not, so its ranges may mislead."
    return [Verdict("family", "Does a Gaussian suit this outcome?", "No.", "warning", (text,), brief=brief)]


def group_verdict(fit: Fit, level: float) -> list[Verdict]:
    """Report the proportion of variance that lies between the levels of each grouping."""
    if "group_share" not in fit.posterior:
        return []
    shares = summarised(fit.posterior["group_share"], "share", level)
    answer = ", ".join(f"{row.share:.0%} between levels of {name}" for name, row in shares.iterrows())
    ranges = inline(shares, "{low:.0%} to {high:.0%}")
    text = (
        "Each percentage is an intraclass correlation, which is a proportion of the variance that the predictors leave "
        f"unexplained ({percent(level)} credible intervals: {ranges})."
    )
    return [Verdict("groups", "How much do the groups differ?", f"{answer}.", "plain", (text,))]


def groups(fit: Fit, level: float) -> list[Block]:
    """List each grouping's standard deviation and share of the variance, and each level's intercept."""
    if "group_deviation" not in fit.posterior:
        return []
    table = summarised(fit.posterior["group_deviation"], "standard deviation", level)
    if "group_share" in fit.posterior:
        table["share of variance"] = fit.posterior["group_share"].mean(SAMPLE_DIMS).to_series()
    scale = "the linear predictor" if fit.outcome.class_count else fit.outcome.predictor_scale
    caption = (
        f"The standard deviation of the random intercepts, on the scale of {scale}. A row of a known level is "
        "predicted with that level's intercept, and a row of a new level gets a wider interval."
    )
    blocks: list[Block] = [Listing(table.reset_index(), caption, level)]
    if "group_intercept" in fit.posterior:
        levels = summarised(fit.posterior["group_intercept"], "intercept", level).reset_index()
        levels = levels.sort_values("intercept", key=abs, ascending=False)
        blocks += long_listing(levels, "The random intercept of each level, with the largest first.", level)
    return blocks


def family_parameters(fit: Fit, level: float) -> list[Block]:
    """List the scalar parameters of a family that is not Gaussian."""
    names = [x for x in fit.outcome.monitored if x in fit.posterior and fit.posterior[x].ndim == 2]
    if fit.outcome.likelihood.is_normal or not names:
        return []
    table = summarised(fit.posterior[names].to_dataarray("parameter"), "posterior mean", level)
    caption = f"The parameters of the {family_name(fit.outcome)} likelihood."
    if "noise" in names:
        caption += f" The noise is on the scale of {fit.outcome.predictor_scale}."
    return [Listing(table.rename(lambda name: name.replace("_", " ")).reset_index(), caption, level)]
