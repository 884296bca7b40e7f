"""The report's lead for images: the regions, their figure, and where lesions are too rare to tell."""

import warnings

from pyrogrove.analysis.messages import percent
from pyrogrove.analysis.plots.brains import anatomy, on_template, plot_coverage
from pyrogrove.analysis.report import verdict
from pyrogrove.analysis.report.page import Block, Caveat, Picture
from pyrogrove.analysis.report.subject import ImageFacts, Request, Subject
from pyrogrove.analysis.report.tables import counted, in_words_of, listing, long_listing
from pyrogrove.analysis.selection.stability import Stability
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.images.masking import fewest_lesioned

_NAMED = 6  # regions in the verdict


def region_sections(
    subject: Subject, request: Request, others: list[verdict.Verdict]
) -> tuple[list[verdict.Verdict], Picture | None, dict[str, list[Block]]]:
    """The verdict on any regions in the light of the `others`, the figure that follows it, and the sections."""
    if (images := subject.images) is None:
        return [], None, {}
    regions, fit = images.regions, subject.fit
    scale = fit.outcome.effect_scale(request.outcome)
    doubts = _about_overlays(regions.space, request)
    sections = {
        "Regions": [*map(Caveat, doubts), *_found(images, request), *_by_atlas(images, request, scale)],
        "Lesions": _lesions(images, request, fit.rows),
    }
    if not len(regions):
        return [], None, sections
    table = regions.table(request.atlas)
    if "name" in table:
        places = [f"{row.overlap} ({row.sign})" for row in table.itertuples()]
    else:
        peaks = table.filter(like="peak_").to_numpy()
        places = [
            f"({', '.join(f'{x:.4g}' for x in at)}) {sign}"
            for at, sign in zip(peaks, regions.sign, strict=True)
        ]
        if "structure" in table:
            places = [f"{name} {place}" for name, place in zip(table["structure"], places, strict=True)]
    if "image" in table:
        places = [f"{place} in {name}" for name, place in zip(table["image"], places, strict=True)]
    details = [
        f"They lie at: {'; '.join(places[:_NAMED])}{'; …' if len(places) > _NAMED else '.'}",
        regions.statement,
    ]
    details += [_adjustment(images)] * any(layer.sparse for layer in regions.space.layers.values())
    details += [*images.doubts, *doubts]
    details += request.study.caveats if request.study else ()
    caption = (
        f"The regions, outlined on the mean effect on {scale}. An effect is an association, not a cause."
    )
    if on_template(regions.space, request.background):
        caption += (
            " The background is the MNI152 template, on the assumption that the images are in its space."
        )
    figure = regions.plot(request.atlas, background=request.background, outcome=request.outcome)
    answer = verdict.regions(len(regions), f"{counted(len(regions), 'region')}.", details, others)
    return [answer], Picture(figure, caption), sections


def _about_overlays(space: Space, request: Request) -> list[str]:
    """The warnings that the atlas or the background may not lie where the images do."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        if request.atlas is not None:
            request.atlas.labels_in(space)
        if space.geometry.view().kind == "brain":
            anatomy(next(iter(space.layers.values())), request.background)
    said = [str(item.message) for item in caught if item.category is UserWarning]
    return list(dict.fromkeys([*(request.atlas.notes if request.atlas else ()), *said]))


def _found(images: ImageFacts, request: Request) -> list[Block]:
    regions = images.regions
    if not len(regions):
        return [f"No region holds an effect with a probability of {1 - regions.fdr:g} or more."]
    table = regions.table(request.atlas)
    caption = f"The regions, strongest first, with peaks {regions.space.geometry.peak_unit}."
    if isinstance(request.stability, Stability):
        table.insert(table.columns.get_loc("probability") + 1, "stability", request.stability.of(regions))
        caption += " Stability is the share of fits to subsamples with a region that overlaps it."
    return [
        f"{regions.statement} Each is grown until it reaches that level, so its size shows how well the effect is "
        "located, not how far the effect extends.",
        listing(in_words_of(regions.space, table), caption),
    ]


def _by_atlas(images: ImageFacts, request: Request, scale: str) -> list[Block]:
    if request.atlas is None:
        return []
    space = images.regions.space
    table = in_words_of(space, images.region_effects(request.atlas, request.level).drop(columns="label"))
    change = (
        "a lesion of just one whole atlas region, against none"
        if space.sparse
        else "one unit more throughout an atlas region"
    )
    held = "the rest of the image and any covariates" + ", lesion volume among them," * bool(
        images.volume_terms
    )
    caption = f"The change in {scale} for {change}, with {held} held fixed."
    if not images.corrected:
        return long_listing(
            table.sort_values("shrunken_effect", key=abs, ascending=False, kind="stable"),
            f"{caption} The prior has shrunk these effects. Correcting that, and giving intervals, takes the training "
            "images, which this model was loaded without.",
        )
    return long_listing(
        table.drop(columns="level").sort_values("sign_probability", ascending=False, kind="stable"),
        f"{caption} The surest signs come first. The intervals hold one at a time, so about "
        f"{percent(round(1 - request.level, 6))} of the regions without any effect exclude zero too.",
        request.level,
    )


def _adjustment(images: ImageFacts) -> str:
    if images.volume_terms:
        return "The model is adjusted for lesion volume, so a region claims to matter beyond the size of a lesion."
    return "The model is not adjusted for lesion volume, so a region may only mark where large lesions reach."


def _lesions(images: ImageFacts, request: Request, rows: int) -> list[Block]:
    space, fewest = images.regions.space, fewest_lesioned(rows)
    if not (space.sparse or images.volume_terms):
        return []
    if images.lesioned is None:
        return [_adjustment(images)]
    caption = (
        "The patients with a lesion at a point, averaged over each voxel. Where there is no colour, fewer than "
        f"{fewest} of the {rows:,} have a lesion anywhere in it, or the mask leaves the place out. Nothing can be said "
        "of such places, for or against."
    )
    return [
        _adjustment(images),
        Picture(plot_coverage(space.unmask(images.lesioned), space, request.background), caption),
    ]
