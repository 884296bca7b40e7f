"""The report's sections on what mattered: voxels, features and covariates."""

from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.analysis import messages
from pyrogrove.analysis.plots.maps import Share, plot_maps
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.report import figures, verdict
from pyrogrove.analysis.report.page import Block, Caveat, Picture
from pyrogrove.analysis.report.subject import Request, Subject
from pyrogrove.analysis.report.tables import (
    SHOWN_ROWS,
    counted,
    in_words_of,
    listing,
    long_listing,
    summarised,
)
from pyrogrove.analysis.selection.features import FeatureEvidence, FeatureSelection
from pyrogrove.analysis.selection.stability import Stability
from pyrogrove.analysis.selection.voxels import Selection, VoxelEvidence
from pyrogrove.datasets.tables.disclosure import PRIVATE_LEVEL
from pyrogrove.utils.findings import Finding


def selection_sections(
    subject: Subject, request: Request, earlier: list[verdict.Verdict]
) -> tuple[list[verdict.Verdict], dict[str, list[Block]]]:
    """Any verdict on what was selected, in the light of the `earlier` ones, and the sections behind it."""
    evidence, fdr, atlas = subject.evidence, request.fdr, request.atlas
    of_study = request.study.caveats if request.study else ()
    if evidence is None:
        return [], {}
    if isinstance(evidence, FeatureEvidence):
        features, doubts = evidence.select(fdr)
        summary = _feature_summary(features, fdr, [*doubts, *of_study])
        return [verdict.selection(*summary, earlier)], {"Features": _features(features, subject.fit)}
    selection, caveats = evidence.select(fdr), [*evidence.caveats, *of_study]
    regions = subject.images is not None and len(subject.images.regions) > 0
    screen = None if regions or selection.mask.any() else evidence.screen(fdr)
    screen = screen if screen is not None and screen.mask.any() else None
    answer = verdict.selection(*_voxel_summary(selection, screen, atlas, caveats), earlier)
    return [answer] if selection.mask.any() or not regions else [], {
        evidence.space.geometry.noun[1].title(): _voxels(subject.fit, evidence, selection, atlas, caveats),
        "Where to look": _screen(screen, atlas),
        "Stability": _stability(request.stability, atlas),
    }


def _scale(fit: Fit) -> str:
    return fit.outcome.effect_scale()


def _voxel_summary(
    selection: Selection, screen: Selection | None, atlas: Any, caveats: list[Finding]
) -> tuple[int, str, list[str]]:
    noun = selection.space.geometry.noun
    if not (voxels := int(selection.mask.sum())):
        details = [
            f"The highest inclusion probability of any {noun[0]} is {selection.probability.max():.2f}."
        ]
        if screen is not None:
            details.append(
                f"A looser screen, without error control, keeps {counted(int(screen.mask.sum()), *noun)}: "
                "see “Where to look”."
            )
        return 0, "", details
    details = [selection.statement]
    if atlas is not None:
        top = selection.table(atlas).head(3)
        places = ", ".join(f"{row.region} ({row.voxels:,})" for row in top.itertuples())
        details.insert(0, f"The largest parts lie in: {places}.")
    return (
        voxels,
        f"{counted(voxels, *noun)} in {counted(len(selection.table()), 'cluster')}.",
        [*details, *caveats],
    )


def _voxels(
    fit: Fit, evidence: VoxelEvidence, selection: Selection, atlas: Any, caveats: list[Finding]
) -> list[Block]:
    maps: dict[str, Any] = {
        "Inclusion probability": Share(selection.probability),
        "Selected": selection.mask,
        "Mean effect": selection.effect,
        "Deviation of the effect": evidence.effect_sd,
    }
    one, several = selection.space.geometry.noun
    caption = (
        f"A {one}'s effect is the change in {_scale(fit)} for one unit more in it, averaged "
        "over the training images. It is an association, not a cause."
    )
    count, space, caveats = int(selection.mask.sum()), selection.space, list(caveats)
    if fit.posterior.sizes.get("category", 0) > 2:
        caveats.append(messages.strongest_class())
    if not space.mask_given and space.geometry.overfills(space.mask):
        caveats.append(messages.wide_mask(float(space.mask.mean())))
    blocks: list[Block] = [
        f"The selection holds {counted(count, one, several)}. {selection.statement}"
        if count
        else f"No {one} was selected.",
        *map(Caveat, caveats),
        Picture(plot_maps(maps, selection.space), caption),
    ]
    if atlas is not None:
        blocks += long_listing(
            in_words_of(space, selection.table(atlas).drop(columns="label")),
            f"Selected {several} by atlas region.",
        )
    return blocks + long_listing(
        in_words_of(space, selection.table()),
        f"Clusters of touching {several}, with peaks {space.geometry.peak_unit}.",
    )


def _screen(screen: Selection | None, atlas: Any) -> list[Block]:
    """Where the signal lies, for a fit that is sure of no single voxel."""
    if screen is None:
        return []
    (one, several), table = (
        screen.space.geometry.noun,
        screen.table(atlas).drop(columns="label", errors="ignore"),
    )
    return [
        f"No single {one} is sure enough to be selected, but the model is confident that these have some weight.",
        Caveat(
            "This screen is the paper's first stage. It takes in a halo around each true region, so its share "
            f"of false {several} is not controlled. Treat these places as candidates, not as findings."
        ),
        Picture(
            plot_maps(
                {"Probability of any weight": Share(screen.probability), "Screened in": screen.mask},
                screen.space,
            ),
            f"The probability that any unit gives a {one} a weight, and the {several} screened in.",
        ),
        *long_listing(in_words_of(screen.space, table), f"Screened {several}."),
    ]


def _stability(stability: Selection | None, atlas: Any) -> list[Block]:
    if stability is None:
        return []
    maps: dict[str, Any] = {"Stability": Share(stability.probability), "Stable": stability.mask}
    if isinstance(stability, Stability):
        maps["In a region"] = Share(stability.regions.probability)
    table = stability.table(atlas).rename(columns=lambda name: name.replace("probability", "stability"))
    one, several = stability.space.geometry.noun
    return [
        f"{counted(int(stability.mask.sum()), one, several)} passed. {stability.statement}",
        *map(Caveat, stability.problems),
        Picture(
            plot_maps(maps, stability.space),
            f"The share of fits to random subsamples that selected each {one}, or had it in a region.",
        ),
        *long_listing(in_words_of(stability.space, table), f"Stable {several}."),
    ]


def _feature_summary(
    selection: FeatureSelection, fdr: float, caveats: list[Finding]
) -> tuple[int, str, list[str]]:
    chosen = selection.table()["feature"]
    if chosen.empty:
        return 0, "", []
    listed = ", ".join(chosen[:SHOWN_ROWS]) + (", ..." if len(chosen) > SHOWN_ROWS else ".")
    meaning = (
        "Each helps to predict the outcome given the other features. Under the model, at most "
        f"{100 * fdr:g}% of them are expected to be false."
    )
    return (
        len(chosen),
        f"{len(chosen):,} of {counted(len(selection.names), 'feature')}.",
        [listed, meaning, *caveats],
    )


def _features(selection: FeatureSelection, fit: Fit) -> list[Block]:
    probability = pd.Series(selection.scores["inclusion_probability"], selection.names)
    caption = (
        "The selected features are blue. Of features that carry the same information, none need be selected."
    )
    if "grouping" in fit.posterior.coords:
        caption += " A column that has random intercepts is no candidate."
    return [
        Picture(figures.feature_inclusion(probability, selection.mask), caption),
        listing(selection.table(selected_only=False), "All features", folded=True),
    ]


def covariate_effects(subject: Subject, level: float) -> list[Block]:
    """An image model's table of them, if it has any. The terms of lesion volume mean nothing one by one."""
    fit, terms = subject.fit, subject.images.volume_terms if subject.images else []
    if "covariate_effect" not in fit.posterior or fit.posterior.sizes["covariate"] <= len(terms):
        return []
    table = summarised(fit.posterior["covariate_effect"], "effect", level)
    table = table[
        [PRIVATE_LEVEL not in x and x not in terms for x in table.index.get_level_values("covariate")]
    ]
    caption = f"The change in {_scale(fit)} for one unit of each covariate, with the image held fixed."
    blocks: list[Block] = [listing(table.reset_index(), caption, level)]
    if ratio := fit.outcome.likelihood.effect_ratio:
        ratios = table.apply(np.exp).rename(columns={"effect": ratio})
        blocks.append(
            listing(
                ratios.reset_index(), f"The same as a {ratio}, which is 1 where there is no effect.", level
            )
        )
    return blocks
