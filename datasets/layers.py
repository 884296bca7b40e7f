"""Several images a subject, as they travel from a data frame to a matrix."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True, eq=False)
class Layers:
    """`images` holds, under each name, that image of every subject, in any form that X can have.

    A fitted model takes the image called `withheld` to be its training mean.
    """

    images: Mapping[str, Any]
    withheld: str | None = None

    def __len__(self) -> int:
        return len(next(iter(self.images.values())))

    def __getitem__(self, rows: Any) -> "Layers":
        return self.each(lambda images: images[rows])

    @property
    def nbytes(self) -> int:
        return sum(images.nbytes for images in self.images.values())

    def each(self, change: Callable[[Any], Any]) -> "Layers":
        return replace(self, images={name: change(images) for name, images in self.images.items()})


def named_images(X: Any) -> Mapping[str, Any]:
    """Return each of a subject's images under its name, as `Space.layers` has them. A lone image has the name ""."""
    return X.images if isinstance(X, Layers) else {"": X}


def from_named_images(images: Mapping[str, Any]) -> Any:
    """Invert `named_images`."""
    return Layers(images) if len(images) > 1 else images[""]


def withheld_layer(X: Any) -> int | None:
    """Return the number of the image that a model is to replace by its training mean, if there is one."""
    return list(X.images).index(X.withheld) if isinstance(X, Layers) and X.withheld else None
