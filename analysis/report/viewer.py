"""The viewer: one page that moves through an image model's maps, and needs no network.

The page draws slices and surfaces with plotly.js, which it carries. Other geometries get a picture of each map.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from plotly.offline import get_plotlyjs

from pyrogrove.analysis.plots.maps import Share, plot_maps
from pyrogrove.analysis.plots.panels import colour_scale
from pyrogrove.analysis.plots.scenes import packed, scene_of
from pyrogrove.analysis.report.page import write_page
from pyrogrove.analysis.report.regions import doubts_about_places, in_plain_words
from pyrogrove.analysis.report.subject import ImageFacts
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.analysis.selection.voxels import VoxelEvidence
from pyrogrove.datasets.images.atlases import Atlas
from pyrogrove.models.likelihoods.outcome import Outcome

_SIGNS = {"negative": -1.0, "mixed": 0.0, "positive": 1.0}
_SIGN_COLOURS = ["#2f7ab6", "#7b4fd6", "#cb4a42"]
_REGIONS, _INCLUSION, _OVERLAP = "Regions", "Inclusion probability", "Lesion overlap"


class _Map(NamedTuple):
    """A map of all of a subject's images, and what it is `about`."""

    name: str
    about: str
    values: np.ndarray


def write_viewer(
    path: Path,
    evidence: VoxelEvidence,
    images: ImageFacts,
    outcome: Outcome,
    *,
    name: str | None,
    atlas: Atlas | None,
    background: Any,
    doubts: Sequence[str],
) -> None:
    """Write the page for an `outcome` of that `name`. The `doubts` about the fit stand above the maps."""
    regions, space = images.regions, images.regions.space
    maps = list(_maps(evidence, images, outcome.effect_scale(name)))
    table = regions.table(atlas).assign(words=in_plain_words(regions, outcome, name, atlas, background))
    used = np.any([layer.mask for layer in space.layers.values()], axis=0)
    data: dict[str, Any] = {"images": list(space.layers), "regions": table.to_dict("records"), "layers": []}
    pictures = []
    if scene := scene_of(space.first_layer, used, background):
        data |= scene | {"layers": [_layer(regions, image, maps, used) for image in space.layers]}
        if atlas is not None:
            labels, codes = np.unique(atlas.labels_in(space.first_layer)[used], return_inverse=True)
            data["atlas"] = {
                "names": list(map(atlas.name, labels.tolist())),
                "codes": packed(codes, np.int32),
            }
    else:
        pictures = [[_picture(regions, image, one) for one in maps] for image in space.layers]
    write_page(
        path,
        "viewer.html",
        title=f"Maps for {name or 'the outcome'}",
        doubts=[*doubts, *images.caveats, *doubts_about_places(space, atlas, background)],
        statement=regions.statement if len(regions) else "No region was found.",
        images=data["images"],
        regions=data["regions"],
        maps=maps,
        pictures=pictures,
        data=data,
        library=_library() if scene else "",
    )


def _picture(regions: Regions, image: str, one: _Map) -> Figure:
    """Draw a map of one of a subject's images."""
    space = regions.space
    values, inside = (space.by_layer(x)[image] for x in (np.nan_to_num(one.values), regions.labels > 0))
    return plot_maps({"": Share(values) if one.name == _INCLUSION else values}, space.layers[image], inside)


def _layer(regions: Regions, image: str, maps: list[_Map], used: np.ndarray) -> dict[str, Any]:
    """Return the regions' labels and the maps of one of a subject's images, at the `used` elements."""
    space = regions.space

    def own(values: np.ndarray) -> np.ndarray:
        return space.by_layer(values)[image][used]

    coloured = [_coloured(one.name, own(np.where(space.mask, one.values, np.nan))) for one in maps]
    return {"labels": packed(own(regions.labels), np.int32), "maps": coloured}


def _maps(evidence: VoxelEvidence, images: ImageFacts, scale: str) -> Iterator[_Map]:
    regions, one = images.regions, images.regions.space.geometry.noun[0]
    signs = np.array([np.nan, *(_SIGNS[sign] for sign in regions.sign)])
    about = f"Positive regions (red) go with a rise in {scale}, negative ones (blue) with a fall, and others with both."
    yield _Map(_REGIONS, about, signs[regions.labels])
    about = (
        f"The change in {scale} when one {one}'s value rises by one unit. It is an association, not a cause."
    )
    if regions.classes is not None:
        about += f" A {one} shows the class that it affects most, or within a region that region's class."
    yield _Map("Mean effect", about, regions.effect)
    yield _Map(
        "SD of the effect",
        "The uncertainty of the effect: its posterior standard deviation.",
        evidence.effect_sd,
    )
    about = f"The posterior probability that the {one} itself has an effect. It can be low throughout a sure region."
    yield _Map(_INCLUSION, about, evidence.inclusion)
    if images.lesioned is not None:
        about = "The number of patients with a lesion. Where there are too few, the analysis says nothing."
        yield _Map(_OVERLAP, about, regions.space.unmask(images.lesioned))


def _coloured(name: str, values: np.ndarray) -> dict[str, Any]:
    """Return a map with the `ends` of its scale, and evenly spaced `colours` between them."""
    ends, colours = (-1.0, 1.0), _SIGN_COLOURS
    if name != _REGIONS:
        scale = colour_scale(values, share=name == _INCLUSION)
        ends, colours = scale.get_clim(), list(map(to_hex, scale.cmap(np.linspace(0, 1, 65))))
    fades = name not in (_REGIONS, _OVERLAP)  # Hidden overlap would pass for a place that was not analysed.
    return {
        "name": name,
        "values": packed(values, np.float32),
        "ends": ends,
        "colours": colours,
        "fades": fades,
    }


@cache
def _library() -> str:
    return packed(np.frombuffer(get_plotlyjs().encode(), np.uint8), np.uint8)["packed"]
