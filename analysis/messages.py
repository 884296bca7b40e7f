"""The messages that the estimators give about a fit, and helpers for wording numbers."""

from collections.abc import Sequence

from pyrogrove.utils.findings import Finding, finding


def percent(level: float) -> str:
    """Write a level such as 0.9 as "90%", without needless decimals."""
    return f"{100 * level:g}%"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Write a count with its noun, such as "1 region" or "1,200 voxels"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def listed(names: Sequence[str], most: int) -> str:
    """Write names as "a, b and c". Of more than `most`, the last ones are only counted."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def with_article(noun: str) -> str:
    """Put "a" or "an" before a noun."""
    return f"{'an' if noun[0] in 'aeiouAEIOU' else 'a'} {noun}"


# Problems of a run


@finding
def device_differs(error: float) -> str:
    return (
        f"The GPU's gradient differs from the CPU's by a relative error of {error:.2g}, so these draws may be wrong. "
        "Use device='cpu', and please send us the output of `make gpu-check`."
    )


@finding
def fit_problems(problems: tuple[Finding, ...]) -> str:
    return " ".join(problems)


@finding
def dead_chain(chain: int, markov: bool) -> str:
    advice = "Lower `threshold` or raise `prior_inclusion`." if markov else "Use inference='auto'."
    return f"Chain {chain} is dead: all of its weights are zero, so it ignores the images. {advice}"


@finding
def unsettled_network(width: int) -> str:
    return (
        f"The network with {width} hidden units was still improving when its optimiser stopped, so its fit and "
        "intervals are approximate. Try fewer hidden units, or another `random_state`."
    )


# Notes on an image model's results


@finding
def uncorrected_effects(private_part: bool) -> str:
    remedy = "This model was saved without them, before version 0.3.0. Call `extend` with its data, or fit it again."
    if private_part:
        remedy = "They are in the model's private part: put that file beside the model, and load it again."
    return (
        "The regions' effects are shrunk towards zero by the prior and have no credible intervals, because "
        f"correcting the shrinkage needs the training images. {remedy}"
    )


@finding
def refined_grid(count: int, noun: str) -> str:
    return (
        f"The residuals of a first run were associated with finer detail than the nodes resolve, so {count:,} {noun} "
        "in those places were added as nodes, and the model was sampled again."
    )


# Notes on the outcome


@finding
def ordered_classes(categories: list[str]) -> str:
    return (
        f"The outcome is ordered ({' < '.join(categories)}), but a classifier ignores the order. A regressor with "
        "family='ordinal' uses it, and also gives the probability of each level."
    )


@finding
def varying_noise(features: list[str], factors: list[float]) -> str:
    parts = [f"{name} (by a factor of {factor:.2g})" for name, factor in zip(features, factors, strict=True)]
    return f"The residual standard deviation changes with {', '.join(parts)}, and so do the intervals."


@finding
def not_settled(awaited: str, steps: int) -> str:
    return f"After {steps:,} steps the chains still disagree on {awaited}. Give `draws` and `thin` for a longer run."
