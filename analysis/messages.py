"""The wording of problems with a fit, and of the caveats that a reader of its results must know."""

from pyrogrove.utils.findings import Finding, finding


def percent(level: float) -> str:
    """A level such as 0.9 as "90%", without needless decimals."""
    return f"{100 * level:g}%"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun, such as "1 region" or "1,200 voxels"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def with_article(noun: str) -> str:
    """A noun after "a" or "an"."""
    return f"{'an' if noun[0] in 'aeiouAEIOU' else 'a'} {noun}"


# Problems of a run


def run_longer(extendable: bool) -> str:
    """The advice for chains that have not converged."""
    if extendable:
        return (
            "Run the chains for longer: `model.extend(X, y)`, or --extend, doubles their length. For the fits of a "
            "cross-validation, raise `thin`."
        )
    return "Run the chains for longer by raising `thin` and `warmup`, for example fourfold."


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


@finding
def divergences(diverged: int, draws: int) -> str:
    return (
        f"The sampler diverged in {diverged} of {draws} draws, so the results may be biased. Try a longer `warmup`, "
        "or pass an `inference` object with a smaller step size."
    )


@finding
def too_few_draws(draws: int) -> str:
    return f"{draws} draws per chain are too few to judge convergence. Raise `draws`."


@finding
def not_converged(
    failed: dict[str, dict[str, float]],
    only_scales: bool,
    most_r_hat: float,
    fewest_draws: int,
    least_agreement: float,
    extendable: bool,
) -> str:
    details = [
        f"the chains' inclusion maps have an agreement of {found['agreement']:.2f}, below {least_agreement}"
        if name == "inclusion_map"
        else f"{name} has R-hat {found['r_hat']:.2f} and an effective sample size of {found['ess_bulk']:.0f}"
        for name, found in failed.items()
    ]
    opening = "The chains have not converged"
    if only_scales:
        opening = "The chains agree on fitted values and effects, but have not converged on everything"
    return (
        f"{opening}: {'; '.join(details)}. Every quantity should have an R-hat of at most {most_r_hat} and an "
        f"effective sample size of at least {fewest_draws}. {run_longer(extendable)}"
    )


# Caveats of a selection


@finding
def association(element: str = "voxel") -> str:
    return (
        f"A selected {element} helps to predict the outcome given all the others. This is an association, and no "
        "evidence of a cause."
    )


@finding
def lesions() -> str:
    return (
        "Neighbouring voxels tend to be lesioned together, so the data can hardly tell them apart and few single "
        "voxels are selected. Regions have more power. `pyrogrove.check_calibration` tests both on your own maps."
    )


@finding
def approximate() -> str:
    return "These draws come from an approximation to the posterior, whose inclusion probabilities are not calibrated."


@finding
def dense_prior(prior_inclusion: float) -> str:
    return (
        "This prior gives nearly every voxel a non-zero weight, so it can select voxels even from pure noise. To "
        "select voxels, keep `threshold` and `prior_inclusion` at their defaults."
    )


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


@finding
def fine_signal(place: tuple[float, ...], unit: str, score: float) -> str:
    return (
        f"At ({', '.join(f'{x:g}' for x in place)}), {unit}, the residuals are associated with finer detail than the "
        f"sampling grid resolves (z = {score:.1f}), so a small structure there may be blurred or missed. Fit with "
        "`grid='voxels'`, ideally with a `mask` around that place, which also allows shorter length scales."
    )


@finding
def strongest_class() -> str:
    return (
        "Each voxel shows its effect on the class that it affects most, and that class can differ between "
        "neighbouring voxels. The model's `class_effect_` has a map for each class."
    )


@finding
def wide_mask(share: float) -> str:
    return (
        f"The automatic mask fills {share:.0%} of the image, so it probably reaches beyond the brain. Give a "
        "`mask` to keep the model inside the brain."
    )


@finding
def chains_disagree(error: float, fdr: float) -> str:
    return (
        "The chains disagree about the selected features: the expected false discovery proportion has a Monte Carlo "
        f"standard error of {error:.2f}, against a level of {fdr:g}. This happens when features carry the same "
        "information. Raise `selection_sweeps`, for example tenfold."
    )


# Cross-validation, and other runs of many fits


@finding
def held_out_gaps() -> str:
    return "Voxels that a held-out image lacks, but all of its training images have, are imputed by the training mean."


@finding
def in_several_fits(first: Finding, count: int, fits: int, label: str, alike: bool) -> str:
    return f"In {count} of {fits} {label}s{'' if alike else ' (the numbers are from the first)'}: {first}"


@finding
def stale_files(folder: str, files: list[str]) -> str:
    return f"{folder} also holds {', '.join(files)} from an earlier run."


@finding
def too_few_levels(folds: int) -> str:
    return (
        f"No random effect has {folds} levels, so the folds share their levels, and the scores describe new rows of "
        "known levels. To score new levels, use fewer folds."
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
