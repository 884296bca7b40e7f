"""The report's sections on what mattered: voxels, features, whole images and covariates."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.messages import counted, listed, percent, with_article
from pyrogrove.analysis.plots.maps import Share, plot_maps
from pyrogrove.analysis.posterior.fit import SAMPLE_DIMS, Fit
from pyrogrove.analysis.report import figures, verdict
from pyrogrove.analysis.report.blocks import (
    SHOWN_ROWS,
    Block,
    Caveat,
    Listing,
    Picture,
    inline,
    long_listing,
    summarised,
    with_element_name,
)
from pyrogrove.analysis.report.subject import Request, Subject
from pyrogrove.analysis.report.verdict import Part, Verdict
from pyrogrove.analysis.selection.features import FeatureEvidence
from pyrogrove.analysis.selection.voxels import Selection, Stability, VoxelEvidence
from pyrogrove.analysis.validation import without
from pyrogrove.datasets.features.disclosure import PRIVATE_LEVEL

_CLAIMS = {"better": "helps", "unclear": "is not shown to help", "worse": "harms"}


def selection_sections(subject: Subject, request: Request, earlier: list[Verdict]) -> Part:
    """Return the verdict on what was selected, in the light of the `earlier` ones, and the sections behind it."""
    evidence = subject.evidence
    if evidence is None:
        return [], {}
    if isinstance(evidence, FeatureEvidence):
        return _features(evidence, subject.fit, request, earlier)
    selection, noun = evidence.select(request.fdr), evidence.space.geometry.noun
    sections = {noun[1].title(): _voxels(subject.fit, evidence, selection, request)}
    verdicts = []
    if count := int(selection.mask.sum()):
        details = [selection.statement, *evidence.caveats, *request.caveats]
        if request.atlas is not None:
            top = selection.table(request.atlas).head(3)
            places = ", ".join(f"{row.region} ({row.voxels:,})" for row in top.itertuples())
            details.insert(0, f"The atlas regions with the most selected {noun[1]} are: {places}.")
        answer = f"{counted(count, *noun)} in {counted(len(selection.table()), 'cluster')}."
        brief = f"The images are linked to {request.outcome or 'the outcome'} at {answer}"
        verdicts = [verdict.selection(count, answer, details, earlier, brief)]
    elif subject.images is None or not len(subject.images.regions):
        highest, screen = selection.probability.max(), evidence.screen(request.fdr)
        details = [f"The highest posterior inclusion probability of any {noun[0]} is {highest:.2f}."]
        if screen.mask.any():
            kept = counted(int(screen.mask.sum()), *noun)
            details.append(f"A looser screen, without error control, keeps {kept}: see “Where to look”.")
            sections["Where to look"] = _screen(screen, request.atlas)
        verdicts = [verdict.selection(0, "", details, earlier)]
    if request.stability is not None:
        sections["Stability"] = _stability(request.stability, request.atlas)
    return verdicts, sections


def _places(selection: Selection, atlas: Any, caption: str, measure: str = "probability") -> list[Block]:
    """Return a selection's table, by atlas region or else by cluster. `measure` names what it was selected by."""
    table = selection.table(atlas).drop(columns="label", errors="ignore")
    table = table.rename(columns=lambda name: name.replace("probability", measure))
    return long_listing(with_element_name(selection.space, table), caption)


def _voxels(fit: Fit, evidence: VoxelEvidence, selection: Selection, request: Request) -> list[Block]:
    space, count = selection.space, int(selection.mask.sum())
    one, several = space.geometry.noun
    maps: dict[str, Any] = {
        "Posterior inclusion probability": Share(selection.probability),
        "Selected": selection.mask,
        "Posterior mean effect": selection.effect,
        "Posterior SD of the effect": evidence.effect_sd,
    }
    caption = (
        f"A {one}'s effect is the change in {fit.outcome.effect_scale()} when its value rises by one unit, averaged "
        "over the training images. It is an association, not a cause."
    )
    caveats: list[str] = [*evidence.caveats, *request.caveats]
    if fit.posterior.sizes.get("category", 0) > 2:
        caveats.append(
            "Each voxel shows its effect on the class that it affects most, and that class can differ between "
            "neighbouring voxels. The model's `class_effect_` has a map for each class."
        )
    if not space.mask_given and space.geometry.overfills(space.mask):
        caveats.append(
            f"The automatic mask fills {space.mask.mean():.0%} of the image, so it probably reaches beyond the brain. "
            "Give a `mask` to keep the model inside the brain."
        )
    found = f"The selection holds {counted(count, one, several)}. {selection.statement}"
    blocks: list[Block] = [found if count else f"No {one} was selected.", *map(Caveat, caveats)]
    blocks.append(Picture(plot_maps(maps, space), caption))
    if request.atlas is not None:
        blocks += _places(selection, request.atlas, f"The selected {several}, by atlas region.")
    caption = f"The clusters of selected {several}, with peaks {space.geometry.peak_unit}."
    return blocks + _places(selection, None, caption)


def _screen(screen: Selection, atlas: Any) -> list[Block]:
    """Show where the signal lies, for a fit that selects no single voxel and no region."""
    one, several = screen.space.geometry.noun
    maps: dict[str, Any] = {"Probability of a weight": Share(screen.probability), "Screened in": screen.mask}
    caption = f"The posterior probability that any unit gives a {one} a non-zero weight, and the {several} screened in."
    return [
        f"No single {one} is certain enough to be selected, but the {several} below very probably have some weight.",
        Caveat(
            "This screen is the first stage of Wu, Wu and Kang (2025). It includes a halo around each true region, so "
            "its false discovery rate is not controlled. Treat these places as candidates, not as findings."
        ),
        Picture(plot_maps(maps, screen.space), caption),
        *_places(screen, atlas, f"The {several} that passed the screen."),
    ]


def _stability(stability: Selection, atlas: Any) -> list[Block]:
    one, several = stability.space.geometry.noun
    maps: dict[str, Any] = {"Stability": Share(stability.probability), "Stable": stability.mask}
    if isinstance(stability, Stability):
        maps["In a region"] = Share(stability.regions.probability)
    caption = f"The proportion of fits to subsamples that selected each {one}, or included it in a region."
    return [
        f"Stability selection kept {counted(int(stability.mask.sum()), one, several)}. {stability.statement}",
        *map(Caveat, stability.problems),
        Picture(plot_maps(maps, stability.space), caption),
        *_places(stability, atlas, f"The stable {several}.", "stability"),
    ]


def _features(evidence: FeatureEvidence, fit: Fit, request: Request, earlier: list[Verdict]) -> Part:
    selection, caveats = evidence.select(request.fdr)
    chosen = selection.table()["feature"]
    details = [
        f"The selected features are: {', '.join(chosen[:SHOWN_ROWS])}{', …' if len(chosen) > SHOWN_ROWS else '.'}",
        "Each of them helps to predict the outcome given the other features. Under the model, the expected false "
        f"discovery proportion is at most {percent(request.fdr)}.",
        *caveats,
        *request.caveats,
    ]
    answer = f"{len(chosen):,} of {counted(len(selection.names), 'feature')}."
    caption = "The most probable features. Those in blue were selected."
    probability = pd.Series(selection.scores["inclusion_probability"], selection.names)
    picture = Picture(figures.feature_inclusion(probability, selection.mask), caption)
    text = (
        "When several features carry the same information, they share the probability, and it is possible that none "
        "of them is selected."
    )
    if "grouping" in fit.posterior.coords:
        text += " A column that defines random intercepts is not a candidate for selection."
    brief = (
        f"{answer[:-1]} {'helps' if len(chosen) == 1 else 'help'} to predict {request.outcome or 'the outcome'}: "
        f"{listed(chosen.tolist(), 8)}."
    )
    found = verdict.selection(len(chosen), answer, details if len(chosen) else [], earlier, brief)
    table = Listing(selection.table(selected_only=False), "All features", folded=True)
    return [replace(found, picture=picture)], {"Features": [text, table]}


def image_sections(fit: Fit, request: Request) -> Part:
    """Report what each of a subject's images adds to the prediction, if a subject has several."""
    if "image_contribution" not in fit.posterior:
        return [], {}
    table = summarised(fit.posterior["image_contribution"], "contribution", request.level)
    scale = fit.outcome.effect_scale(request.outcome)
    sizes = inline(table, "{contribution:.3g} ({low:.2g} to {high:.3g})")
    details = [
        f"Replacing an image by its training mean changes {scale}. Over the training rows, these changes have the "
        f"following standard deviations, with {percent(request.level)} credible intervals: {sizes}. A standard "
        "deviation is never zero, so by itself it is no evidence that an image matters."
    ]
    reduced = [without(name) for name in table.index]
    if request.validation is not None and set(reduced) <= set(request.validation.predictions):
        gains = request.validation.compare().loc[reduced].set_axis(table.index)
        answer = f"On new cases, {'; '.join(f'{name} {_CLAIMS[x]}' for name, x in gains['verdict'].items())}."
        found = inline(gains, "{gain:+.3f} ({low:+.3f} to {high:+.3f})")
        details.insert(0, f"Compared with its training mean, each image adds to the held-out score: {found}.")
    else:
        answer = "Not tested on new cases."
        details.append("Cross-validate to find out which of the images help.")
    for name in ("length_scale", "prior_inclusion"):
        if name in fit.posterior:
            table[name] = fit.posterior[name].median(SAMPLE_DIMS).to_series()
    caption = (
        f"A contribution is the standard deviation of what an image adds to {scale}. The model is not refitted without "
        "the image, so images that carry the same information share the credit, and either might suffice alone."
    )
    found_verdict = Verdict("images", "What does each image add?", answer, "plain", details)
    return [found_verdict], {"Images": [Listing(table.reset_index(), caption, request.level)]}


def covariate_effects(subject: Subject, level: float) -> list[Block]:
    """List an image model's covariate effects, except the terms of lesion volume, which mean nothing singly."""
    fit, terms = subject.fit, subject.images.volume_terms if subject.images else []
    if "covariate_effect" not in fit.posterior or fit.posterior.sizes["covariate"] <= len(terms):
        return []
    table = summarised(fit.posterior["covariate_effect"], "effect", level)
    names = table.index.get_level_values("covariate")
    table = table[[PRIVATE_LEVEL not in name and name not in terms for name in names]]
    caption = (
        f"The change in {fit.outcome.effect_scale()} when a covariate rises by one unit and the image is held fixed, "
        "as a posterior mean with its credible interval."
    )
    blocks: list[Block] = [Listing(table.reset_index(), caption, level)]
    if ratio := fit.outcome.likelihood.effect_ratio:
        ratios = table.apply(np.exp).rename(columns={"effect": ratio}).reset_index()
        caption = f"Each effect as {with_article(ratio)}, which is 1 if there is no effect."
        blocks.append(Listing(ratios, caption, level))
    return blocks
