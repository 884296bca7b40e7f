"""How a fitted image estimator reads new images, and draws their outcomes."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch
import xarray as xr
from joblib import effective_n_jobs
from sklearn.utils.validation import check_is_fitted

from pyrogrove.analysis.effects import summarise
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.images.reading import read_new_images
from pyrogrove.datasets.images.stacks import lesion_volumes
from pyrogrove.datasets.layers import Layers
from pyrogrove.datasets.rows import messages
from pyrogrove.datasets.rows.check import named_rows, refuse, refuse_drowning, row_labels
from pyrogrove.datasets.rows.images import TELLING, ImageRange, Measures
from pyrogrove.datasets.tables.covariates import Covariates, split_frame
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.datasets.tables.groupings import with_ids
from pyrogrove.datasets.tables.matching import match_rows
from pyrogrove.estimators.base import BayesianEstimator
from pyrogrove.estimators.image_gaps import NewCases, VoxelGaps, normal_score, over_scenarios
from pyrogrove.estimators.input_checks import names_by_image
from pyrogrove.estimators.outcomes import Question
from pyrogrove.inference.devices import resolve_device
from pyrogrove.inference.stack.noise import NoiseByFeature
from pyrogrove.models.likelihoods.outcome import Summary
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.utils.workers import one_thread

_ROWS_AT_ONCE = 2048
_VALUES_AT_ONCE = 2**25


class ImagePredictions(BayesianEstimator):
    """The methods of an image estimator that take new images. The fit sets all that is declared here."""

    device: str
    n_jobs: int | None
    image_columns: Any
    allow_odd_rows: bool
    model_: SVNN
    draws_: xr.Dataset
    space_: Space
    effect_: np.ndarray
    _covariates: Covariates | None
    _noise_by_feature: NoiseByFeature | None = None
    _varying: np.ndarray
    #: Of each voxel over the training images, and of those images as wholes. Files of format 1 lack the last two.
    _centre: np.ndarray
    _deviation: np.ndarray | None
    _image_range: ImageRange | tuple[ImageRange | None, ...] | None

    @property
    def _table_encoding(self) -> Encoding | None:
        return None if self._covariates is None else self._covariates.encoding

    @property
    def _adjusts_for_volume(self) -> bool:
        return self._covariates is not None and self._covariates.volume is not None

    def _inputs(
        self,
        voxels: np.ndarray,
        centre: np.ndarray | None,
        encoder: Covariates | None,
        encoded: Any,
        volumes: Any,
    ) -> list[Any]:
        images = Images.of(voxels, centre, effective_n_jobs(self.n_jobs))
        if encoder is None:
            return [images]
        return [images, torch.from_numpy(encoder.standardised(encoded, len(voxels), volumes))]

    def _read_new(self, X: Any, covariates: Any, y: Any = None) -> NewCases:
        """`y` is only given for the training rows, whose ids it may hold."""
        (covariates,) = match_rows(X, covariates=covariates)
        X, names = as_pandas(X), list(getattr(self, "feature_names_in_", ["image"]))
        columns = list(self.space_.layers) if len(self.space_.layers) > 1 else self.image_columns
        if (
            isinstance(X, pd.DataFrame) and "image" not in names and columns is None
        ):  # its columns are the voxels
            if missing := [name for name in names if name not in X.columns]:
                raise ValueError(f"X lacks {len(missing)} of the model's columns, such as {missing[0]!r}.")
            X = X[names]
        given, table = split_frame(X, covariates, columns)
        takes_any = self._table_encoding is not None and self._table_encoding.given
        if covariates is not None and np.size(covariates) and not takes_any:
            raise ValueError("The model was fitted without covariates, so it cannot use any.")
        voxels, gaps, sums = read_new_images(given, self.space_)
        terms = self._covariates and self._covariates.volume
        volumes = lesion_volumes(sums, self.space_, terms.layer) if terms else None
        if isinstance(given, Layers) and given.withheld:
            span = self.space_.spans[layer := list(self.space_.layers).index(given.withheld)]
            voxels[:, span], sums[layer] = self._centre[span], 0
            if volumes is not None and self._covariates and terms and terms.layer == layer:
                volumes[:] = self._covariates.mean_volume
        labels = row_labels(len(voxels), with_ids(None, table, X, y), X, table)
        rows = None if self._covariates is None else self._covariates.read(table, labels)
        return NewCases(voxels, gaps, sums, rows, volumes, names_by_image(given, labels))

    def _inputs_of(self, new: NewCases) -> list[Any]:
        encoded = None if new.table is None else new.table.matrix
        return self._inputs(new.voxels, self._centre, self._covariates, encoded, new.volumes)

    def _new_inputs(self, X: Any, covariates: Any) -> list[Any]:
        """The model's arguments, after a look at the images."""
        self._look_at(new := self._read_new(X, covariates))
        return self._inputs_of(new)

    @property
    def _image_ranges(self) -> tuple[ImageRange | None, ...]:
        """Of each of a subject's images."""
        return self._image_range if isinstance(self._image_range, tuple) else (self._image_range,)

    def _look_at(self, new: NewCases) -> tuple[VoxelGaps | None, np.ndarray]:
        """Refuse images on another scale, and warn of unfamiliar ones and of gaps in voxels that matter.

        Gives those gaps, and how far each row may lie from its prediction for being unfamiliar.
        """
        if self._image_range is None or self._deviation is None:
            return None, np.zeros(len(new.voxels))
        excess = np.hypot.reduce([self._excess(new, layer) for layer in range(len(new.names))])
        effect = self.effect_[self.space_.mask] * self.space_.voxel_units
        gaps = VoxelGaps.of(new.gaps, effect, self._deviation, self._fit.outcome.scale)
        if len(gaps.rows):
            facts = *named_rows(gaps.rows, new.names[0]), gaps.shares.tolist()
            warnings.warn(messages.missing_where_it_matters(*facts), stacklevel=4)
        return gaps, excess

    def _excess(self, new: NewCases, layer: int) -> np.ndarray:
        if (usual := self._image_ranges[layer]) is None:
            return np.zeros(len(new.voxels))
        span, names = self.space_.spans[layer], new.names[layer]
        voxels, unit = new.voxels[:, span], np.ravel(self.space_.voxel_units)[span.start]
        measures = Measures.of(voxels, self._centre[span])
        refuse_drowning(voxels, measures.size / usual.largest, names)
        scaled = usual.on_another_scale(measures, unit)
        if scaled.any() and voxels.shape[1] >= TELLING and not self.allow_odd_rows:
            refuse([messages.new_images_on_another_scale(*named_rows(np.flatnonzero(scaled), names))])
        excess = usual.excess(measures)
        if len(unlike := np.flatnonzero(scaled | (excess > 0))):
            warnings.warn(messages.unlike_training_images(*named_rows(unlike, names)), stacklevel=5)
        if not list(self.space_.layers.values())[layer].sparse:
            return excess
        unseen = (sums := new.sums[layer] / unit) - voxels @ self._varying[span]
        if len(rows := np.flatnonzero(elsewhere := usual.unseen_excess(unseen, sums) * (sums > 0))):
            facts = *named_rows(rows, names), (unseen[rows] / sums[rows]).tolist()
            warnings.warn(messages.lesions_in_unseen_places(*facts), stacklevel=5)
        return np.maximum(excess, elsewhere)

    def _device_for(self, needed: int) -> torch.device:
        """A model that was fitted on a GPU still answers without one."""
        return resolve_device(
            self.device if self.device != "cpu" and torch.cuda.is_available() else "cpu", needed
        )

    def _on_device(self, inputs: list[Any]) -> list[Any]:
        images = self.model_.prior.pool(inputs[0])
        device = self._device_for(images.values.nbytes)
        return [x.to(device) for x in (images, *inputs[1:])]

    def _summary(self, draws: xr.Dataset, inputs: list[Any], shift: np.ndarray | float = 0.0) -> Summary:
        """With each row's own noise. `shift` is added to its predictor."""
        summary = summarise(self.model_, self._fit.outcome, draws, inputs, shift)
        if self._noise_by_feature is None:
            return summary
        factor = self._noise_by_feature.apply(inputs[1].cpu().numpy())
        return {**summary, "noise_factor": np.broadcast_to(factor, summary["fitted"].shape)}

    def _predict_with(self, reduce: Question, X: Any, covariates: Any, *, widen: bool = False) -> np.ndarray:
        """`reduce` of the draws at new images, in blocks. With `widen`, what is unknown of a row is drawn too."""
        check_is_fitted(self)
        blocks = []
        with one_thread():
            gaps, excess = self._look_at(new := self._read_new(X, covariates))
            inputs, count = self._on_device(self._inputs_of(new)), len(new.voxels)
            for rows in torch.arange(count, device=inputs[0].values.device).split(_ROWS_AT_ONCE):
                block = inputs if len(rows) == count else [x[rows] for x in inputs]
                blocks.append(reduce(self._summary(self.draws_, block), rows.cpu().numpy()))
            reduced = np.concatenate(blocks)
            if widen and gaps is not None:
                doubted = (excess > 0) | (new.table is not None and new.table.uncertain)
                lacking = np.union1d(gaps.rows, np.flatnonzero(doubted))
                step = min(_ROWS_AT_ONCE, max(1, _VALUES_AT_ONCE // new.voxels.shape[1]))
                for start in range(0, len(lacking), step):
                    some = lacking[start : start + step]
                    reduced[some] = reduce(self._with_gaps_drawn(new, gaps, some, excess[some]), some)
        return reduced

    def _with_gaps_drawn(
        self, new: NewCases, gaps: VoxelGaps, rows: np.ndarray, excess: np.ndarray
    ) -> Summary:
        def summary(draws: xr.Dataset, chance: float) -> Summary:
            encoded = None if new.table is None else new.table.at(rows, np.full(len(rows), chance))
            volumes = None if new.volumes is None else new.volumes[rows]
            voxels = gaps.fill(new.voxels, rows, chance)
            inputs = self._inputs(voxels, self._centre, self._covariates, encoded, volumes)
            return self._summary(draws, self._on_device(inputs), excess * normal_score(chance, 5))

        return over_scenarios(self.draws_, summary)

    def predict_draws(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Each draw's expected outcomes, (draws, rows), or class probabilities, (draws, rows, classes).

        The chains follow one another. The outcome's own noise is not added.
        """
        by_row = self._predict_with(lambda summary, _: summary["fitted"].swapaxes(0, 1), X, covariates)
        return by_row.swapaxes(0, 1)
