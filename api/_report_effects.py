"""The report's sections on what mattered: regions, features and covariates."""

import warnings
from typing import Any

import pandas as pd

from pyrogrove.analysis import report_figures as figures
from pyrogrove.analysis import report_verdict as verdict
from pyrogrove.analysis.feature_selection import FeatureSelection
from pyrogrove.analysis.map_plots import plot_maps
from pyrogrove.analysis.report import Block, Caveat, Picture
from pyrogrove.analysis.report_tables import SHOWN_ROWS, listing, long_listing
from pyrogrove.analysis.selection import Selection
from pyrogrove.datasets.study import Study

_FULL_BOX = 0.7  # a brain takes up about half of its bounding box


def selection_sections(
    model: Any,
    fdr: float,
    atlas: Any,
    study: Study | None,
    stability: Selection | None,
    earlier: list[verdict.Finding],
) -> tuple[list[verdict.Finding], dict[str, list[Block]]]:
    """The finding on what was selected, in the light of the `earlier` ones, and the sections behind it."""
    if not hasattr(model, "inclusion_probability_"):
        return [], {}
    selection, caveats = _select(model, fdr)
    caveats += study.caveats if study else ()
    if not isinstance(selection, Selection):
        finding = verdict.selection(*_feature_summary(selection, fdr, caveats), earlier)
        return [finding], {"Features": _features(selection)}
    with warnings.catch_warnings(action="ignore"):  # they are among the caveats already
        screen = None if selection.mask.any() else model.select(fdr, stage="weight")
    screen = screen if screen is not None and screen.mask.any() else None
    finding = verdict.selection(*_region_summary(selection, screen, atlas, caveats), earlier)
    return [finding], {
        "Regions": _regions(model, selection, atlas, caveats),
        "Where to look": _screen(screen, atlas),
        "Stability": _stability(stability, atlas),
    }


def _select(model: Any, fdr: float) -> tuple[Any, list[str]]:
    """The selection, and the doubts about it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        selection = model.select(fdr=fdr)
    said = [str(item.message) for item in caught if issubclass(item.category, UserWarning)]
    return selection, list(dict.fromkeys([*getattr(model, "selection_caveats_", ()), *said]))


def _scale(model: Any) -> str:
    """What an image model's effects act on."""
    if model._fit.family != "categorical":
        return "the outcome" if model._fit.family == "gaussian" else "the log rate"
    if len(model.classes_) > 2:
        return "a class's log odds"
    return f"the {'probit' if model.link == 'probit' else 'log odds'} of “{model.classes_[1]}”"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _region_summary(
    selection: Selection, screen: Selection | None, atlas: Any, caveats: list[str]
) -> tuple[str | None, list[str]]:
    if not (voxels := int(selection.mask.sum())):
        details = [f"The highest inclusion probability of any voxel is {selection.probability.max():.2f}."]
        if screen is not None:
            details.append(
                f"A looser screen, without error control, keeps {_counted(int(screen.mask.sum()), 'voxel')}: "
                "see “Where to look”."
            )
        return None, details
    details = [selection.statement]
    if atlas is not None:
        top = selection.table(atlas).head(3)
        places = ", ".join(f"{row.region} ({row.voxels:,})" for row in top.itertuples())
        details.insert(0, f"The largest parts lie in: {places}.")
    return f"{_counted(voxels, 'voxel')} in {_counted(len(selection.table()), 'cluster')}.", details + caveats


def _regions(model: Any, selection: Selection, atlas: Any, caveats: list[str]) -> list[Block]:
    maps = {
        "Inclusion probability": selection.probability,
        "Selected": selection.mask,
        "Mean effect": selection.effect,
        "Deviation of the effect": model.effect_sd_,
    }
    caption = (
        f"A voxel's effect is the change in {_scale(model)} for one unit more in it, averaged "
        "over the training images. It is an association, not a cause."
    )
    count, space, caveats = int(selection.mask.sum()), selection.space, list(caveats)
    if hasattr(model, "class_effect_"):
        caveats.append(
            "Each voxel's effect and sign are those of the class that it moves most, which can differ from "
            "its neighbour's. The model's `class_effect_` has a map for each class."
        )
    if (
        space.affine is not None
        and not space.mask_given
        and min(space.mask.shape) > 1
        and space.mask.mean() > _FULL_BOX
    ):
        caveats.append(
            f"The automatic mask fills {space.mask.mean():.0%} of the image, so it probably reaches "
            "beyond the brain. Give a `mask` to keep the model inside it."
        )
    blocks: list[Block] = [
        f"The selection holds {_counted(count, 'voxel')}. {selection.statement}"
        if count
        else "No voxel was selected.",
        *map(Caveat, caveats),
        Picture(plot_maps(maps, selection.space), caption),
    ]
    if atlas is not None:
        blocks += long_listing(
            selection.table(atlas).drop(columns="label"), "Selected voxels by atlas region."
        )
    unit = "in millimetres" if selection.space.affine is not None else "as positions in the array"
    return blocks + long_listing(selection.table(), f"Clusters of touching voxels, with peaks {unit}.")


def _screen(screen: Selection | None, atlas: Any) -> list[Block]:
    """Where the signal lies, for a fit that is sure of no single voxel."""
    if screen is None:
        return []
    return [
        "No single voxel is sure enough to be selected, but the model is confident that these have some weight.",
        Caveat(
            "This screen is the paper's first stage. It takes in a halo around each true region, so its share "
            "of false voxels is not controlled. Treat these places as candidates, not as findings."
        ),
        Picture(
            plot_maps(
                {"Probability of any weight": screen.probability, "Screened in": screen.mask}, screen.space
            ),
            "The probability that any unit gives a voxel a weight, and the voxels screened in.",
        ),
        *long_listing(screen.table(atlas).drop(columns="label", errors="ignore"), "Screened voxels."),
    ]


def _stability(stability: Selection | None, atlas: Any) -> list[Block]:
    if stability is None:
        return []
    maps = plot_maps({"Stability": stability.probability, "Stable": stability.mask}, stability.space)
    table = stability.table(atlas).rename(columns=lambda name: name.replace("probability", "stability"))
    return [
        f"{_counted(int(stability.mask.sum()), 'voxel')} passed. {stability.statement}",
        *map(Caveat, stability.problems),
        Picture(maps, "The share of fits to random subsamples that selected each voxel."),
        *long_listing(table, "Stable voxels."),
    ]


def _feature_summary(
    selection: FeatureSelection, fdr: float, caveats: list[str]
) -> tuple[str | None, list[str]]:
    chosen = selection.table()["feature"]
    if chosen.empty:
        return None, []
    listed = ", ".join(chosen[:SHOWN_ROWS]) + (", ..." if len(chosen) > SHOWN_ROWS else ".")
    meaning = (
        "Each helps to predict the outcome given the other features. Under the model, at most "
        f"{100 * fdr:g}% of them are expected to be false."
    )
    return f"{len(chosen):,} of {_counted(len(selection.names), 'feature')}.", [listed, meaning, *caveats]


def _features(selection: FeatureSelection) -> list[Block]:
    probability = pd.Series(selection.scores["inclusion_probability"], selection.names)
    caption = (
        "The selected features are blue. Of features that carry the same information, none need be selected."
    )
    return [
        Picture(figures.feature_inclusion(probability, selection.mask), caption),
        listing(selection.table(selected_only=False), "All features", folded=True),
    ]


def covariate_effects(model: Any) -> list[Block]:
    """An image model's table of them, if it has any."""
    fit = model._fit
    if "covariate_effect" not in fit.posterior or not fit.posterior["covariate_effect"].size:
        return []
    draws, over = fit.posterior["covariate_effect"], ("chain", "draw")
    columns = {
        "effect": draws.mean(over),
        "low": draws.quantile(0.025, over),
        "high": draws.quantile(0.975, over),
    }
    table = pd.DataFrame({name: values.to_series() for name, values in columns.items()})
    caption = f"The change in {_scale(model)} for one unit of each covariate, with the image held fixed."
    return [listing(table.reset_index(), caption)]
