"""The report's lead for images: the regions, their figure, and the places where lesions are too rare to study."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine

from pyrogrove.analysis.messages import counted, listed, percent
from pyrogrove.analysis.plots.brains import check_background, on_template, plot_coverage
from pyrogrove.analysis.report.blocks import Block, Caveat, Listing, Picture, long_listing, with_element_name
from pyrogrove.analysis.report.subject import ImageFacts, Request, Subject
from pyrogrove.analysis.report.verdict import Part, Verdict, qualified
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.analysis.selection.voxels import Stability
from pyrogrove.datasets.geometry.mesh import UNSIDED
from pyrogrove.datasets.images.atlases import Atlas
from pyrogrove.datasets.maskers.masking import fewest_lesioned
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.models.likelihoods.outcome import FAMILIES, Outcome

_NAMED = 6  # The verdict names so many regions at most.
_SHORT = 50  # characters
_ONE_SIDE = 0.9  # A region is on one side if this proportion of it is.


def region_sections(subject: Subject, request: Request, earlier: list[Verdict]) -> Part:
    """Return the verdict on any regions in the light of the `earlier` ones, and the sections behind it."""
    if (images := subject.images) is None:
        return [], {}
    regions, scale = images.regions, subject.fit.outcome.effect_scale(request.outcome)
    table = regions.table(request.atlas)
    overlays = _overlay_warnings(regions.space, request.atlas, request.background)
    blocks = [*map(Caveat, overlays), *_found(images, table, request), *_by_atlas(images, request, scale)]
    sections = {"Regions": blocks, "Lesions": _lesions(images, request, subject.fit.rows)}
    if not len(regions):
        return [], sections
    places = "; ".join(_place(row) for _, row in table.head(_NAMED).iterrows())
    details = [f"The regions lie at: {places}{'; …' if len(table) > _NAMED else '.'}", regions.statement]
    if regions.space.has_lesions:
        details.append(_adjustment(images))
    details += [*images.caveats, *overlays, *request.caveats]
    caption = f"The regions are outlined and numbered. Red goes with a rise in {scale}, and blue with a fall."
    if on_template(regions.space, request.background):
        caption += " The anatomy is the MNI152 template, which assumes that the images are in MNI space."
    figure = regions.plot(request.atlas, background=request.background, outcome=request.outcome)
    answer = f"{counted(len(regions), 'region')}."
    verdict = Verdict("regions", "Which regions matter?", answer, "good", details, Picture(figure, caption))
    return [qualified(verdict, earlier)], sections


def _place(region: pd.Series) -> str:
    """Say where a row of `Regions.table` lies, by the atlas's names or else by its peak, and give its sign."""
    if "name" in region:
        place = f"{region['overlap']} ({region['sign']})"
    else:
        peak = ", ".join(f"{x:.4g}" for x in region.filter(like="peak_"))
        place = f"{region.get('structure', '')} ({peak}), {region['sign']}".lstrip()
    return f"{place} in {region['image']}" if "image" in region else place


def in_plain_words(
    regions: Regions, outcome: Outcome, name: str | None, atlas: Atlas | None, background: Any
) -> list[tuple[str, ...]]:
    """Return each region's number, its place, what it goes with in the outcome of that `name`, and its probability."""
    space = regions.space
    rows: list[tuple[str, ...]] = []
    named = None if atlas is None else atlas.labels_in(space)
    in_mni = on_template(space, background)
    for region in regions.table().to_dict("records"):
        inside = regions.labels == region["label"]
        labels = [] if named is None else pd.Series(named[inside]).value_counts().index
        place = _areas([atlas.name(label) for label in labels if atlas and label]) or _near(region, space)
        side = _side(inside, space) if in_mni else region.get("structure", "").replace(UNSIDED, "")
        where = ", ".join(filter(None, [region.get("image"), side, place]))
        probability = "> 99%" if region["probability"] >= 0.995 else f"{region['probability']:.0%}"
        rows.append((str(region["label"]), where, _direction(region, outcome, name), probability))
    return rows


def _areas(names: list[str]) -> str:
    """Name a region's three chief areas if that is short, and otherwise the first."""
    return text if len(text := listed(names, 3)) <= _SHORT else listed(names, 2)


def _near(region: dict[str, Any], space: Space) -> str:
    peak = [x if abs(x) < 1 else round(x, 1) for key, x in region.items() if key.startswith("peak_")]
    place = ", ".join(f"{x:z.4g}" for x in peak).replace("-", "−")
    return f"near ({place}) mm" if space.geometry.length_unit else f"near position ({place})"


def _side(inside: np.ndarray, space: Space) -> str:
    """Say on which side of the template's midline a region lies."""
    x = apply_affine(space.affine, np.argwhere(inside)[:, -3:])[:, 0]
    left, right = (x < 0).mean(), (x > 0).mean()
    return "left" if left >= _ONE_SIDE else "right" if right >= _ONE_SIDE else "both sides"


def _direction(region: dict[str, Any], outcome: Outcome, name: str | None) -> str:
    """Say which way the outcome goes with damage, or with a higher value, in a row of `Regions.table`."""
    if region["sign"] == "mixed":
        return "either direction"
    up, family = region["sign"] == "positive", outcome.likelihood
    if outcome.classes is not None:
        return f"“{region.get('class', outcome.classes[-1])}” {'more' if up else 'less'} likely"
    if "event" in family.observed_columns(outcome.observed):
        return f"{'a later' if up else 'an earlier'} event"
    if type(family) not in map(type, FAMILIES.values()):  # Its mean need not rise with its predictor.
        return f"{'a rise' if up else 'a fall'} in {outcome.effect_scale(name)}"
    return f"{'higher' if up else 'lower'} {name or 'outcome'}"


def doubts_about_places(space: Space, atlas: Atlas | None, background: Any) -> list[str]:
    """Say in plain words if the sides or the names of places may be wrong."""
    doubts = []
    if space.affine is not None and not space.frame.oriented:
        doubts.append("The image files do not state their orientation, so left and right may be swapped.")
    if _overlay_warnings(space, atlas, background):
        doubts.append(
            "The atlas or the anatomy may not line up with the images, so names and sides may be wrong."
        )
    return doubts


def _overlay_warnings(space: Space, atlas: Atlas | None, background: Any) -> list[str]:
    """Return the warnings that the atlas or the background may not be aligned with the images."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        if atlas is not None:
            atlas.labels_in(space)
        check_background(space, background)
    warned = [str(item.message) for item in caught if item.category is UserWarning]
    return list(dict.fromkeys([*(atlas.notes if atlas else ()), *warned]))


def _found(images: ImageFacts, table: pd.DataFrame, request: Request) -> list[Block]:
    regions, table = images.regions, with_element_name(images.regions.space, table)
    if not len(regions):
        return [f"No region holds an effect with a posterior probability of {1 - regions.fdr:g} or more."]
    caption = f"The regions, strongest first, with peaks {regions.space.geometry.peak_unit}."
    if isinstance(request.stability, Stability):
        table.insert(table.columns.get_loc("probability") + 1, "stability", request.stability.of(regions))
        caption += " Stability is the proportion of fits to subsamples that found an overlapping region."
    return [
        f"{regions.statement} Each region is grown until its posterior probability reaches {1 - regions.fdr:g}, so its "
        "size shows how precisely the effect is located, not how far the effect extends.",
        Listing(table, caption),
    ]


def _by_atlas(images: ImageFacts, request: Request, scale: str) -> list[Block]:
    if request.atlas is None:
        return []
    space = images.regions.space
    table = with_element_name(
        space, images.region_effects(request.atlas, request.level).drop(columns="label")
    )
    change = "an increase of one unit throughout an atlas region"
    if space.sparse:
        change = "a lesion of exactly one whole atlas region, compared with no lesion"
    caption = (
        f"The change in {scale} for {change}, with the rest of the image and any covariates"
        f"{', including lesion volume,' if images.volume_terms else ''} held fixed."
    )
    if not images.corrected:
        caption += (
            " The prior has shrunk these effects towards zero. Correcting them, and giving credible intervals, needs "
            "the training images, and this model was loaded without them."
        )
        table = table.sort_values("shrunken_effect", key=abs, ascending=False, kind="stable")
        return long_listing(table, caption)
    caption += (
        " The regions with the most certain sign come first. The credible intervals are not adjusted for multiple "
        f"comparisons, so about {percent(round(1 - request.level, 6))} of the regions without any effect have an "
        "interval that excludes zero."
    )
    table = table.drop(columns="level").rename(columns={"lower": "low", "upper": "high"})
    table = table.sort_values("sign_probability", ascending=False, kind="stable")
    return long_listing(table, caption, request.level)


def _adjustment(images: ImageFacts) -> str:
    if images.volume_terms:
        return "The model is adjusted for lesion volume, so a region's effect is one beyond the size of a lesion."
    return "The model is not adjusted for lesion volume, so a region may only mark where large lesions reach."


def _lesions(images: ImageFacts, request: Request, rows: int) -> list[Block]:
    space = images.regions.space
    if not (space.sparse or images.volume_terms):
        return []
    if images.lesioned is None:
        return [_adjustment(images)]
    caption = (
        "Lesion overlap: the number of patients with a lesion at each point, averaged within each voxel. Where there "
        f"is no colour, fewer than {fewest_lesioned(rows)} of the {rows:,} have a lesion anywhere in the voxel, or it "
        "lies outside the mask. The analysis says nothing for or against an effect in such places."
    )
    figure = plot_coverage(space.unmask(images.lesioned), space, request.background)
    return [_adjustment(images), Picture(figure, caption)]
