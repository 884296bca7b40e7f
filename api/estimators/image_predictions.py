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
from pyrogrove.datasets.images.reading import read_images
from pyrogrove.datasets.images.stacks import lesion_volumes, stack_new_images
from pyrogrove.datasets.layers import Layers
from pyrogrove.datasets.rows import sentences
from pyrogrove.datasets.rows.check import named_rows, refuse, refuse_drowning, row_labels
from pyrogrove.datasets.rows.images import TELLING, ImageRange, Measures
from pyrogrove.datasets.tables.covariates import Covariates, split_frame
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.datasets.tables.matching import match_rows
from pyrogrove.estimators.base import BayesianEstimator
from pyrogrove.estimators.image_gaps import NewCases, VoxelGaps, over_scenarios
from pyrogrove.estimators.looking import names_by_image
from pyrogrove.estimators.outcomes import Question
from pyrogrove.inference.devices import resolve_device
from pyrogrove.inference.workers import one_thread
from pyrogrove.models.likelihoods.outcome import Summary
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.svnn.model import SVNN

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
    #: Of each voxel over the training images, and of those images as wholes. Files of format 1 lack the last two.
    _centre: np.ndarray
    _deviation: np.ndarray | None
    _image_range: ImageRange | tuple[ImageRange | None, ...] | None

    @property
    def _table_encoding(self) -> Encoding | None:
        return None if self._covariates is None else self._covariates.encoding

    @property
    def _adjusts_for_volume(self) -> bool:
        return self._covariates is not None and self._covariates.volume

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

    def _read_new(self, X: Any, covariates: Any) -> NewCases:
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
        if self._table_encoding is None and covariates is not None:
            raise ValueError("The model was fitted without covariates, so it cannot use any.")
        whole = self._adjusts_for_volume and not self.space_.mask_given
        pictures = stack_new_images(given, self.space_, whole=True) if whole else given
        gaps: dict[int, np.ndarray] = {}
        voxels = read_images(pictures, self.space_, gaps)
        volumes = lesion_volumes(pictures, voxels, self.space_) if self._adjusts_for_volume else None
        if isinstance(given, Layers) and given.withheld:
            span = self.space_.spans[list(self.space_.layers).index(given.withheld)]
            voxels[:, span] = self._centre[span]
            if volumes is not None and self._covariates is not None and not span.start:
                volumes[:] = self._covariates.mean_volume
        rows = None if self._covariates is None else self._covariates.read(table)
        return NewCases(voxels, gaps, rows, volumes, names_by_image(given, row_labels(len(voxels), X, table)))

    def _inputs_of(self, new: NewCases) -> list[Any]:
        encoded = None if new.table is None else new.table.matrix
        return self._inputs(new.voxels, self._centre, self._covariates, encoded, new.volumes)

    def _new_inputs(self, X: Any, covariates: Any) -> list[Any]:
        """The model's arguments, after a look at the images."""
        self._look_at(new := self._read_new(X, covariates))
        return self._inputs_of(new)

    def _look_at(self, new: NewCases) -> VoxelGaps | None:
        """Refuse images on another scale; warn of unusual ones, and of gaps in voxels that matter; give those gaps."""
        if self._image_range is None or self._deviation is None:
            return None
        ranges = self._image_range if isinstance(self._image_range, tuple) else (self._image_range,)
        for usual, span, names in zip(ranges, self.space_.spans, new.names, strict=True):
            if usual is not None:
                measures = Measures.of(new.voxels[:, span], self._centre[span])
                refuse_drowning(new.voxels[:, span], measures.size / usual.largest, names)
                scaled = usual.on_another_scale(measures, np.ravel(self.space_.voxel_units)[span.start])
                if scaled.any() and span.stop - span.start >= TELLING and not self.allow_odd_rows:
                    refuse(
                        [sentences.new_images_on_another_scale(*named_rows(np.flatnonzero(scaled), names))]
                    )
                if len(unlike := np.flatnonzero(scaled | usual.outside(measures))):
                    warnings.warn(sentences.unlike_training_images(*named_rows(unlike, names)), stacklevel=4)
        effect = self.effect_[self.space_.mask] * self.space_.voxel_units
        gaps = VoxelGaps.of(new.gaps, effect, self._deviation, self._fit.outcome.scale)
        if len(gaps.rows):
            facts = *named_rows(gaps.rows, new.names[0]), gaps.shares.tolist()
            warnings.warn(sentences.missing_where_it_matters(*facts), stacklevel=4)
        return gaps

    def _device_for(self, needed: int) -> torch.device:
        """A model that was fitted on a GPU still answers without one."""
        return resolve_device(
            self.device if self.device != "cpu" and torch.cuda.is_available() else "cpu", needed
        )

    def _on_device(self, inputs: list[Any]) -> list[Any]:
        images = self.model_.prior.pool(inputs[0])
        device = self._device_for(images.values.nbytes)
        return [x.to(device) for x in (images, *inputs[1:])]

    def _predict_with(self, reduce: Question, X: Any, covariates: Any, *, widen: bool = False) -> np.ndarray:
        """`reduce` of the draws at new images, by blocks of rows. With `widen`, what a row lacks is drawn too."""
        check_is_fitted(self)
        blocks = []
        with one_thread():
            gaps = self._look_at(new := self._read_new(X, covariates))
            inputs, count = self._on_device(self._inputs_of(new)), len(new.voxels)
            for rows in torch.arange(count, device=inputs[0].values.device).split(_ROWS_AT_ONCE):
                block = inputs if len(rows) == count else [x[rows] for x in inputs]
                summary = summarise(self.model_, self._fit.outcome, self.draws_, block)
                blocks.append(reduce(summary, rows.cpu().numpy()))
            reduced = np.concatenate(blocks)
            if widen and gaps is not None:
                lacking = np.union1d(gaps.rows, np.flatnonzero(new.table is not None and new.table.uncertain))
                step = min(_ROWS_AT_ONCE, max(1, _VALUES_AT_ONCE // new.voxels.shape[1]))
                for start in range(0, len(lacking), step):
                    some = lacking[start : start + step]
                    reduced[some] = reduce(self._with_gaps_drawn(new, gaps, some), some)
        return reduced

    def _with_gaps_drawn(self, new: NewCases, gaps: VoxelGaps, rows: np.ndarray) -> Summary:
        def summary(draws: xr.Dataset, chance: float) -> Summary:
            encoded = None if new.table is None else new.table.at(rows, np.full(len(rows), chance))
            volumes = None if new.volumes is None else new.volumes[rows]
            voxels = gaps.fill(new.voxels, rows, chance)
            inputs = self._inputs(voxels, self._centre, self._covariates, encoded, volumes)
            return summarise(self.model_, self._fit.outcome, draws, self._on_device(inputs))

        return over_scenarios(self.draws_, summary)

    def predict_draws(self, X: Any, covariates: Any = None) -> np.ndarray:
        """Each draw's expected outcomes, (draws, rows), or class probabilities, (draws, rows, classes).

        The chains follow one another. The outcome's own noise is not added.
        """
        by_row = self._predict_with(lambda summary, _: summary["fitted"].swapaxes(0, 1), X, covariates)
        return by_row.swapaxes(0, 1)
