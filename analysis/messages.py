"""What can be wrong with a fit, and what a reader of its selection must know, in words."""

from pyrogrove.utils.findings import Finding, finding


def percent(level: float) -> str:
    return f"{100 * level:g}%"


# Problems of a run


def run_longer(extendable: bool) -> str:
    if extendable:
        return (
            "Run longer: `model.extend(X, y)`, or --extend, doubles a fit's chains. For splits, raise `thin`."
        )
    return "Run longer: raise `thin` and `warmup`, say fourfold."


@finding
def device_differs(error: float) -> str:
    return (
        f"The GPU's gradient differs from the CPU's by {error:.2g} of its size, so these draws may be wrong. Use "
        "device='cpu', and please send us what `make gpu-check` prints."
    )


@finding
def fit_problems(problems: tuple[Finding, ...]) -> str:
    return " ".join(problems)


@finding
def dead_chain(chain: int, markov: bool) -> str:
    advice = "Lower `threshold` or raise `prior_inclusion`." if markov else "Use inference='auto'."
    return f"Chain {chain} is dead: it has every weight at zero, so it ignores the images. {advice}"


@finding
def unsettled_network(width: int) -> str:
    return (
        f"The network of width {width} was still improving at its last step, so its fit and intervals are "
        "approximate. Try fewer hidden units, or another `random_state`."
    )


@finding
def divergences(diverged: int, draws: int) -> str:
    return (
        f"The sampler diverged in {diverged} of {draws} draws, so they may be biased. Try a longer `warmup`, or "
        "smaller steps through a configured `inference` object."
    )


@finding
def too_few_draws(draws: int) -> str:
    return f"{draws} draws a chain are too few to judge convergence. Raise `draws`."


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
        f"the chains' inclusion maps agree by {found['agreement']:.2f} (want {least_agreement})"
        if name == "inclusion_map"
        else f"{name} has R-hat {found['r_hat']:.2f} and {found['ess_bulk']:.0f} effective draws"
        for name, found in failed.items()
    ]
    opening = "The chains have not converged"
    if only_scales:
        opening = "The chains agree on fitted values and effects, but have not converged on everything"
    return (
        f"{opening}: {'; '.join(details)}. A sound run has R-hat at most {most_r_hat} and at least "
        f"{fewest_draws} effective draws on every quantity. {run_longer(extendable)}"
    )


# Caveats of a selection


@finding
def association(element: str = "voxel") -> str:
    return f"A selected {element} helps to predict the outcome given all the others. That is no evidence of cause."


@finding
def lesions() -> str:
    return (
        "Lesions cover neighbouring voxels together, so the data can hardly tell those apart, and few single voxels "
        "are selected. Regions find more. `pyrogrove.check_calibration` tries both on these very maps."
    )


@finding
def approximate() -> str:
    return "These draws come from an approximation, whose inclusion probabilities are not calibrated."


@finding
def dense_prior(prior_inclusion: float) -> str:
    return (
        "This prior gives nearly every voxel a weight, so it can select voxels even from pure noise. Leave out "
        "`threshold` and `prior_inclusion` to select."
    )


@finding
def uncorrected_effects(private_part: bool) -> str:
    return (
        "The regions' effects are as the prior has shrunk them, and have no intervals, since the correction needs the "
        "training images. "
    ) + (
        "They are in the model's private part: put that file beside the model, and load it again."
        if private_part
        else "This model was saved without them, before version 0.3.0. Call `extend` with its data, or fit it again."
    )


@finding
def refined_grid(count: int, noun: str) -> str:
    return (
        f"The residuals of a first run followed finer detail than that, so {count:,} {noun} there became nodes, and "
        "the model was sampled again."
    )


@finding
def coarse_grid(nodes: int, steps: tuple[int, ...]) -> str:
    return (
        f"The weights are sampled at {nodes:,} nodes, {' × '.join(map(str, steps))} voxels apart, which is as fine "
        "as their prior, and are interpolated between those."
    )


@finding
def coarse_mesh(nodes: int) -> str:
    return (
        f"The weights are sampled at {nodes:,} evenly spread nodes, which is as fine as their prior, and are "
        "interpolated between those along the surface."
    )


@finding
def fine_signal(place: tuple[float, ...], unit: str, score: float) -> str:
    return (
        f"The residuals follow the images at ({', '.join(f'{x:g}' for x in place)}), {unit}, in finer detail than "
        f"the sampling grid holds (z = {score:.1f}), so a small structure there may be blurred or missed. Fit with "
        "`grid='voxels'`, best inside a `mask` about that place, which also allows shorter length scales."
    )


@finding
def strongest_class() -> str:
    return (
        "Each voxel's effect and sign are those of the class that it moves most, which can differ from its "
        "neighbour's. The model's `class_effect_` has a map for each class."
    )


@finding
def wide_mask(share: float) -> str:
    return (
        f"The automatic mask fills {share:.0%} of the image, so it probably reaches beyond the brain. Give a "
        "`mask` to keep the model inside it."
    )


@finding
def chains_disagree(error: float, fdr: float) -> str:
    return (
        "The chains disagree about the selected features: their expected false share has a Monte Carlo error of "
        f"{error:.2f}, against a level of {fdr:g}. Features that can stand in for each other do this. Raise "
        "`selection_sweeps`, say tenfold."
    )


# Scores, and runs of many fits


@finding
def held_out_gaps() -> str:
    return "Where a held-out image lacks voxels that all of its training images have, their means stand in."


@finding
def in_several_fits(first: Finding, count: int, fits: int, label: str, alike: bool) -> str:
    return f"In {count} of {fits} {label}s{' (figures from the first)' * (not alike)}: {first}"


@finding
def stale_files(folder: str, files: list[str]) -> str:
    return f"{folder} also holds {', '.join(files)} from an earlier run."


@finding
def ordered_classes(categories: list[str]) -> str:
    return (
        f"The outcome is ordered ({' < '.join(categories)}), which a classifier ignores. A regressor with "
        "family='ordinal' takes it in its order, and gives each level's probability too."
    )


@finding
def varying_noise(features: list[str], factors: list[float]) -> str:
    parts = [f"{name} (by a factor of {factor:.2g})" for name, factor in zip(features, factors, strict=True)]
    return f"The residuals' size changes with {', '.join(parts)}, and the intervals' width follows it."


@finding
def too_few_levels(folds: int) -> str:
    return (
        f"No random effect has {folds} levels, so the folds mix them, and the scores are for new rows of known levels. "
        "For new levels, use fewer folds."
    )
