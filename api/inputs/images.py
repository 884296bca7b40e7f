"""The masker of an image estimator: it reads images and covariates, for the fit and for every later prediction."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from pyrogrove.datasets.features.covariates import Covariates, learn_covariates, split_frame
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.features.groupings import with_ids
from pyrogrove.datasets.features.labels import unify_spellings
from pyrogrove.datasets.features.matching import match_rows
from pyrogrove.datasets.features.moderators import learn_moderators, shown_levels
from pyrogrove.datasets.features.scenarios import NewRows
from pyrogrove.datasets.layers import withheld_layer
from pyrogrove.datasets.maskers.masking import blanked, lone_voxels
from pyrogrove.datasets.maskers.reading import read_new_images, read_training_images
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.datasets.maskers.stacks import Stack, lesion_volumes, names_by_image, stack_images
from pyrogrove.datasets.rows import messages
from pyrogrove.datasets.rows.check import named_rows, refuse, refuse_huge_voxel, row_labels
from pyrogrove.datasets.rows.images import MIN_NONZERO_VOXELS, ImageRange, Measures
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.inputs.checks import (
    check_study,
    fitted_rows,
    warn_or_refuse,
    with_repeats_left_out,
)
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.spatial.images import Images
from pyrogrove.utils.findings import Finding, warn
from pyrogrove.utils.workers import on_cores


@dataclass(frozen=True)
class NewImages:
    """Images and covariates that have been read as those of the fit were."""

    voxels: np.ndarray
    gaps: dict[
        int, np.ndarray
    ]  # for each image that lacks any, the voxels that were given their training means
    sums: np.ndarray  # of each of a subject's images, also outside the mask
    table: NewRows | None
    volumes: np.ndarray | None
    names: list[list[str]]  # of each of a subject's images


@dataclass(frozen=True, eq=False)
class ImageMasker:
    """All that an image estimator has learnt about its inputs.

    `space` has the mask and the geometry. `centre`, `sd` and `nonzero` are each voxel's mean, standard deviation and
    count of non-zero values over the training images, and `image_range` describes those images as wholes. Files of
    format 1 lack the last three. `odd_rows` are the findings of the input checks.
    """

    space: Space
    covariates: Covariates | None
    centre: np.ndarray
    varying: np.ndarray
    sd: np.ndarray | None
    nonzero: np.ndarray | None
    image_range: ImageRange | tuple[ImageRange | None, ...] | None
    odd_rows: tuple[Finding, ...]
    n_features: int | None
    feature_names: np.ndarray | None

    @property
    def encoding(self) -> Encoding | None:
        """How the user's table of covariates is read, if there is one."""
        return None if self.covariates is None else self.covariates.encoding

    @property
    def adjusts_for_volume(self) -> bool:
        return self.covariates is not None and self.covariates.volume is not None

    @property
    def image_ranges(self) -> tuple[ImageRange | None, ...]:
        """The range of each of a subject's images."""
        return self.image_range if isinstance(self.image_range, tuple) else (self.image_range,)

    @property
    def whole_lesion(self) -> np.ndarray:
        """The value of each voxel of a lesion map where it is wholly lesioned, as the model reads it."""
        marks = np.array([own.mark if own else 1.0 for own in self.image_ranges])
        return marks[self.space.voxel_layers] / self.space.voxel_units

    @property
    def moderators(self) -> list[str]:
        return self.covariates.moderator_names if self.covariates else []

    def levels_of(self, moderator: str, rows: int) -> pd.DataFrame:
        """Give `Covariates.at_levels`, without any level that could stand for a person among so many `rows`."""
        if self.covariates is None or self.encoding is None or moderator not in self.moderators:
            known = (
                f"The model's are: {', '.join(self.moderators)}."
                if self.moderators
                else "The model has none."
            )
            raise ValueError(f"{moderator!r} is not among the `moderators` that were fitted. {known}")
        levels, own = (
            self.covariates.at_levels(moderator),
            self.covariates.moderators[self.moderators.index(moderator)],
        )
        return levels if own.values else levels.loc[shown_levels(self.encoding, own.position, rows)]

    def read(self, X: Any, covariates: Any, image_columns: Any, y: Any = None) -> NewImages:
        """Read new rows. `y` is given only for the training rows, because its index may hold their ids."""
        (covariates,) = match_rows(X, covariates=covariates)
        X, columns = as_pandas(X), list(self.space.image_names) or image_columns
        names = ["image"] if self.feature_names is None else list(self.feature_names)
        if isinstance(X, pd.DataFrame) and "image" not in names and columns is None:  # its columns are voxels
            if missing := [name for name in names if name not in X.columns]:
                raise ValueError(f"X lacks {len(missing)} of the model's columns, such as {missing[0]!r}.")
            X = X[names]
        given, table = split_frame(X, covariates, columns)
        takes_any = self.encoding is not None and self.encoding.given
        if covariates is not None and np.size(covariates) and not takes_any:
            raise ValueError("The model was fitted without covariates, so it cannot use any.")
        voxels, gaps, sums = read_new_images(given, self.space)
        terms = self.covariates and self.covariates.volume
        volumes = lesion_volumes(sums, self.space, terms.layer) if terms else None
        if (layer := withheld_layer(given)) is not None:
            span = self.space.spans[layer]
            voxels[:, span], sums[layer] = self.centre[span], 0
            if volumes is not None and self.covariates and terms and terms.layer == layer:
                volumes[:] = self.covariates.mean_volume
        labels = row_labels(len(voxels), with_ids(None, table, X, y), X, table)
        rows = None if self.covariates is None else self.covariates.read(table, labels)
        return NewImages(voxels, gaps, sums, rows, volumes, names_by_image(given, labels))

    def inputs(self, voxels: np.ndarray, encoded: Any, volumes: Any) -> list[Any]:
        """Give the model's arguments: the centred images, and any standardised covariates."""
        return _model_inputs(Images.of(voxels, self.centre), self.covariates, encoded, volumes)

    def inputs_of(self, new: NewImages, rows: np.ndarray | slice = slice(None)) -> list[Any]:
        """Give the model's arguments at some of the rows that were read."""
        encoded = None if new.table is None else new.table.matrix[rows]
        volumes = None if new.volumes is None else new.volumes[rows]
        return self.inputs(new.voxels[rows], encoded, volumes)

    def unfamiliarity(self, new: NewImages, allow_odd_rows: bool) -> np.ndarray:
        """Refuse images on another scale, and warn of unfamiliar ones.

        The result says by how much each row's predictor may be off because its images are unlike the training ones.
        """
        by_image = [self._excess(new, layer, allow_odd_rows) for layer in range(len(new.names))]
        return np.hypot.reduce(by_image)

    def _excess(self, new: NewImages, layer: int, allow_odd_rows: bool) -> np.ndarray:
        usual = self.image_ranges[layer]
        if usual is None:
            return np.zeros(len(new.voxels))
        span, names = self.space.spans[layer], new.names[layer]
        voxels, unit = new.voxels[:, span], np.ravel(self.space.voxel_units)[span.start]
        measures = Measures.of(voxels, self.centre[span])
        refuse_huge_voxel(voxels, measures.size / usual.largest, names)
        scaled = usual.on_another_scale(measures, unit)
        if scaled.any() and voxels.shape[1] >= MIN_NONZERO_VOXELS and not allow_odd_rows:
            refuse([messages.new_images_on_another_scale(*named_rows(np.flatnonzero(scaled), names))])
        excess = usual.excess(measures)
        if len(unlike := np.flatnonzero(scaled | (excess > 0))):
            warn(messages.unlike_training_images(*named_rows(unlike, names)))
        if not list(self.space.layers.values())[layer].sparse:
            return excess
        sums = new.sums[layer] / unit
        unseen = sums - voxels @ self.varying[span]
        elsewhere = usual.unseen_excess(unseen, sums) * (sums > 0)
        if len(rows := np.flatnonzero(elsewhere)):
            warn(
                messages.lesions_in_unseen_places(
                    *named_rows(rows, names), (unseen[rows] / sums[rows]).tolist()
                )
            )
        return np.maximum(excess, elsewhere)


@dataclass(frozen=True)
class ImageStudy:
    """The training data of an image model: its `masker`, the model's `inputs` on the CPU, and the `outcome`.

    The images may be mapped from a file `on_disk`. `fixed` are the standardised covariates, and
    `levels` are each row's level of every grouping.
    """

    masker: ImageMasker
    inputs: list[Any]
    outcome: Outcome
    on_disk: bool = False

    @property
    def fixed(self) -> np.ndarray:
        return self._columns[0]

    @property
    def levels(self) -> np.ndarray:
        return self._columns[1]

    @property
    def _columns(self) -> list[np.ndarray]:
        if self.masker.covariates is None:
            return [np.zeros((len(self.outcome.observed), 0))] * 2
        return np.hsplit(self.inputs[1].numpy(), [len(self.masker.covariates.mean)])


def read_study(
    X: Any, y: Any, covariates: Any, read_outcome: Callable[[Any, int], Outcome], settings: Any
) -> ImageStudy:
    """Read and check the training data, and learn the masker. `settings` has an image estimator's parameters."""
    y, covariates = match_rows(X, y=unify_spellings(y, "the outcome"), covariates=covariates)
    given, table = split_frame(X, covariates, settings.image_columns)
    table = with_ids(table, X, y)
    images = read_training_images(given, **reading_settings(settings), by_voxel=settings.batch_size is None)
    count, space = len(images.voxels), images.space
    outcome = read_outcome(y, count)

    layer = _lesion_layer(settings.lesion_volume, space)
    volumes = None if layer is None else lesion_volumes(images.sums, space, layer)
    encoding, encoded = learn_covariates(
        table, settings.impute, count, settings.random_effects, settings.keep_columns
    )
    moderators = learn_moderators(settings.moderators, encoding, encoded, of_split=settings._goal is not None)
    encoder = None
    if encoding is not None or volumes is not None:
        encoder = Covariates.learn(encoding, encoded, volumes, layer or 0).with_moderators(moderators)

    labels = row_labels(count, X, y, table)
    check = check_study(images, given, (table, encoding, encoded), outcome, labels)
    check = with_repeats_left_out(check, images.voxels, encoding, encoded, outcome, labels)
    warn_or_refuse(check, settings.allow_odd_rows)
    rows = fitted_rows(check.findings, count)
    voxels = images.voxels[rows]
    # The mean image and the maps would show where the lesion lies of a patient who alone has a voxel.
    voxels = blanked(voxels, lone_voxels(voxels))
    varying = voxels.min(0) < voxels.max(0)
    if not varying.any():
        raise ValueError(
            "The images are all the same inside the mask, apart from any voxels that one alone has, so there is "
            "nothing to learn from."
        )
    centred = Images.of(voxels)
    inputs = _model_inputs(centred, encoder, encoded[rows], None if volumes is None else volumes[rows])
    sd, nonzero = centred.spread()
    masker = ImageMasker(
        space,
        encoder,
        centred.centre.numpy(),
        varying,
        sd,
        nonzero,
        check.image_range,
        check.findings,
        *_columns_of(X),
    )
    return ImageStudy(masker, inputs, outcome.take(rows), isinstance(voxels, np.memmap))


def read_study_again(
    masker: ImageMasker,
    X: Any,
    y: Any,
    covariates: Any,
    read_outcome: Callable[[Any, int], Outcome],
    settings: Any,
) -> ImageStudy:
    """Read the training data of a model that has been fitted, through its own masker."""
    y, covariates = match_rows(X, y=unify_spellings(y, "the outcome"), covariates=covariates)
    new = masker.read(X, covariates, settings.image_columns, y)
    rows = fitted_rows(masker.odd_rows, len(new.voxels))
    outcome = read_outcome(y, len(new.voxels)).take(rows)
    new = replace(new, voxels=blanked(new.voxels, np.asarray(masker.nonzero) == 0))
    return ImageStudy(masker, masker.inputs_of(new, rows), outcome)


def reading_settings(settings: Any) -> dict[str, Any]:
    """Pick those of an estimator's parameters that decide which voxels are read."""
    names = ("mask", "coordinates", "mesh", "profiles", "voxel_mm", "impute")
    return {name: getattr(settings, name) for name in names}


def stacked(settings: Any, images: Any) -> Stack:
    """Read images once, for any number of fits of an estimator with these `settings`."""
    with on_cores(settings.n_jobs):
        return stack_images(images, mask=settings.mask, voxel_mm=settings.voxel_mm, mesh=settings.mesh)


def _model_inputs(images: Images, encoder: Covariates | None, encoded: Any, volumes: Any) -> list[Any]:
    if encoder is None:
        return [images]
    return [images, torch.from_numpy(encoder.standardised(encoded, len(images), volumes))]


def _lesion_layer(wanted: bool | str, space: Space) -> int | None:
    """Choose the image that gives the lesion volume: the first lesion map, or on request the first image."""
    if wanted not in ("auto", True, False):
        raise ValueError(f"lesion_volume must be 'auto', True or False; got {wanted!r}.")
    lesions = [layer.sparse for layer in space.layers.values()]
    return int(np.argmax(lesions)) if wanted and (any(lesions) or wanted != "auto") else None


def _columns_of(X: Any) -> tuple[int | None, np.ndarray | None]:
    """Give scikit-learn's `n_features_in_` and `feature_names_in_`, where X has them."""
    X = as_pandas(X)
    named = isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)
    count = X.shape[1] if isinstance(X, np.ndarray | pd.DataFrame) else None
    return count, np.array(X.columns, dtype=object) if named else None
