"""The report's lead for images: the regions, their figure, and where lesions are too rare to tell."""

from pyrogrove.analysis.plots.brains import on_template, plot_coverage
from pyrogrove.analysis.report import verdict
from pyrogrove.analysis.report.page import Block, Picture
from pyrogrove.analysis.report.subject import ImageFacts, Request, Subject
from pyrogrove.analysis.report.tables import counted, in_words_of, listing, long_listing
from pyrogrove.analysis.selection.stability import Stability
from pyrogrove.datasets.images.masking import fewest_lesioned

_LEVEL = 0.95
_NAMED = 6  # regions in the verdict


def region_sections(
    subject: Subject, request: Request, others: list[verdict.Verdict]
) -> tuple[list[verdict.Verdict], Picture | None, dict[str, list[Block]]]:
    """The verdict on any regions in the light of the `others`, the figure that follows it, and the sections."""
    if (images := subject.images) is None:
        return [], None, {}
    regions, fit = images.regions, subject.fit
    scale = fit.outcome.effect_scale(request.outcome)
    sections = {
        "Regions": [*_found(images, request), *_by_atlas(images, request, scale)],
        "Lesions": _lesions(images, request, fit.rows),
    }
    if not len(regions):
        return [], None, sections
    table = regions.table(request.atlas)
    if "name" in table:
        places = [f"{row.name} ({row.sign})" for row in table.itertuples()]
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
    details += images.doubts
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
    table = in_words_of(
        images.regions.space, images.region_effects(request.atlas, _LEVEL).drop(columns="label")
    )
    change = (
        "a lesion of just one whole atlas region, against none"
        if images.regions.space.sparse
        else "one unit more throughout an atlas region"
    )
    caption = (
        f"The change in {scale} for {change}; the surest signs first. "
        "The intervals hold one at a time, with no control of false discoveries. The model shares a sharp effect "
        "with neighbouring places, so a small region's true effect can be larger than its interval allows."
    )
    return long_listing(table.sort_values("sign_probability", ascending=False, kind="stable"), caption)


def _adjustment(images: ImageFacts) -> str:
    if images.adjusted_for_volume:
        return "The model is adjusted for lesion volume and its square root."
    return (
        "The model is not adjusted for lesion volume. To ask whether a place matters beyond size, add "
        "`--lesion-volume`, or `lesion_volume=True`."
    )


def _lesions(images: ImageFacts, request: Request, rows: int) -> list[Block]:
    space, fewest = images.regions.space, fewest_lesioned(rows)
    if not (space.sparse or images.adjusted_for_volume):
        return []
    if images.lesioned is None:
        return [_adjustment(images)]
    figure = plot_coverage(space.unmask(images.lesioned), space, fewest, request.background)
    caption = (
        f"Where there is no colour, fewer than {fewest} of the {rows:,} patients have a lesion, or the mask leaves the "
        "place out. Nothing can be said of such places, for or against."
    )
    return [_adjustment(images), Picture(figure, caption)]
