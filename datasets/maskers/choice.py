"""The one place that chooses a geometry from what the user gave."""

import math
from typing import Any

from pyrogrove.datasets.layers import named_images
from pyrogrove.datasets.maskers import messages
from pyrogrove.datasets.maskers.arrays import ArrayMasker
from pyrogrove.datasets.maskers.base import Masker, Settings
from pyrogrove.datasets.maskers.points import PointMasker
from pyrogrove.datasets.maskers.profiles import ProfileMasker, shows_curves
from pyrogrove.datasets.maskers.sources import ImageStack, Source, as_items
from pyrogrove.datasets.maskers.surfaces import SurfaceMasker
from pyrogrove.datasets.maskers.volumes import VolumeMasker

#: The first masker that recognises the images reads them. Images that none recognises are plain arrays.
MASKERS: list[type[Masker]] = [SurfaceMasker, PointMasker, VolumeMasker]


def choose_masker(X: Any, settings: Settings) -> tuple[Masker, dict[str, Source]]:
    """Return the masker of training images, and each of a subject's images by name, opened but not yet read.

    The first of a subject's images decides, and the others must lie where it does. Only their values can show that
    plain arrays are profiles, so that is decided last, from all the images.
    """
    (first_name, images), *others = named_images(X).items()
    images = as_items(images)
    first: Source
    if isinstance(images, ImageStack) and settings.coordinates is None:
        masker, first = images.masker, images
    else:
        kind = next((kind for kind in MASKERS if kind.recognises(images, settings)), ArrayMasker)
        masker, first = kind.open(images, settings)
    sources = {first_name: first}
    for name, images in others:
        try:
            own = as_items(images)
            if not isinstance(own, ImageStack):
                own = masker.open_beside(own, first, settings)
            if not own.grid.matches(first.grid) or (own.grid.affine is None) != (first.grid.affine is None):
                raise ValueError(f"They are of another shape or kind ({own.grid}, against {first.grid}).")
        except ValueError as error:
            raise ValueError(
                f"The images in {name!r} must lie where those in {first_name!r} do. {error}"
            ) from error
        sources[name] = own
    plain, automatic = type(masker) is ArrayMasker, settings.profiles == "auto"
    if not settings.profiles or (automatic and not (plain and any(map(shows_curves, sources.values())))):
        return masker, sources
    if not plain:
        raise ValueError(
            "`profiles=True` is for plain arrays (n, ..., nodes), with no affine, `mesh` or `coordinates`."
        )
    for source in sources.values():
        source.notes = (messages.taken_as_profiles(math.prod(masker.shape[:-1]), masker.shape[-1]),)
    return ProfileMasker(masker.shape), sources
