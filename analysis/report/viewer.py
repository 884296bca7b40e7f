"""The viewer: one page that moves through an image model's maps, and needs no network.

The page draws slices and surfaces with plotly.js, which it carries. Other geometries get a picture of each map.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import to_hex
from plotly.offline import get_plotlyjs

from pyrogrove.analysis.plots.maps import Share, plot_maps
from pyrogrove.analysis.plots.panels import colour_scale
from pyrogrove.analysis.plots.scenes import packed, scene_of
from pyrogrove.analysis.report.page import write_page
from pyrogrove.analysis.report.regions import doubts_about_places, in_plain_words
from pyrogrove.analysis.report.subject import ImageFacts
from pyrogrove.analysis.selection.voxels import VoxelEvidence
from pyrogrove.datasets.images.atlases import Atlas
from pyrogrove.models.likelihoods.outcome import Outcome

_SIGNS = {"negative": -1.0, "mixed": 0.0, "positive": 1.0}
_SIGN_COLOURS = ["#2f7ab6", "#7b4fd6", "#cb4a42"]
_REGIONS, _INCLUSION = "Regions", "Inclusion probability"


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
    places = in_plain_words(regions, outcome, name, atlas, background)
    listed = [
        {"words": words, **row}
        for words, row in zip(places, regions.table(atlas).to_dict("records"), strict=True)
    ]
    page: dict[str, Any] = {
        "title": f"Maps for {name or 'the outcome'}",
        "doubts": [*doubts, *images.caveats, *doubts_about_places(space, atlas, background)],
        "statement": regions.statement if listed else "No region was found.",
        "images": list(space.layers),
        "maps": maps,
        "regions": listed,
        "pictures": [],
        "library": "",
    }
    data: dict[str, Any] = {"images": list(space.layers), "regions": listed, "layers": []}
    used = np.any([layer.mask for layer in space.layers.values()], axis=0)
    scene = scene_of(space.first_layer, used, background)
    for image, layer in space.layers.items():
        labels, own = space.by_layer(regions.labels)[image], [space.by_layer(x.values)[image] for x in maps]
        if scene is None:
            shown = (
                Share(x) if kind.name == _INCLUSION else np.nan_to_num(x)
                for kind, x in zip(maps, own, strict=True)
            )
            page["pictures"].append([plot_maps({"": x}, layer, labels > 0) for x in shown])
        else:
            coloured = [
                _coloured(kind.name, np.where(layer.mask, x, np.nan)[used])
                for kind, x in zip(maps, own, strict=True)
            ]
            data["layers"].append({"labels": packed(labels[used], np.int32), "maps": coloured})
    if scene is not None:
        data |= scene
        page["library"] = _library()
        if atlas is not None:
            named = space.by_layer(atlas.labels_in(space))[page["images"][0]][used]
            found, codes = np.unique(named, return_inverse=True)
            data["atlas"] = {
                "names": [atlas.name(x) for x in found.tolist()],
                "codes": packed(codes, np.int32),
            }
    write_page(path, "viewer.html", data=data, **page)


def _maps(evidence: VoxelEvidence, images: ImageFacts, scale: str) -> Iterator[_Map]:
    regions, one = images.regions, images.regions.space.geometry.noun[0]
    signs = np.array([np.nan, *(_SIGNS[sign] for sign in regions.sign)])
    about = f"Red regions go with a rise in {scale}, and blue ones with a fall. Any others go both ways."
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
        yield _Map("Lesion overlap", about, regions.space.unmask(images.lesioned))


def _coloured(name: str, values: np.ndarray) -> dict[str, Any]:
    """Return a map with the `ends` of its scale, and evenly spaced `colours` between them."""
    ends, colours = (-1.0, 1.0), _SIGN_COLOURS
    if name != _REGIONS:
        scale = colour_scale(values, share=name == _INCLUSION)
        ends, colours = scale.get_clim(), list(map(to_hex, scale.cmap(np.linspace(0, 1, 65))))
    return {"name": name, "values": packed(values, np.float32), "ends": ends, "colours": colours}


@cache
def _library() -> str:
    return packed(np.frombuffer(get_plotlyjs().encode(), np.uint8), np.uint8)["packed"]
