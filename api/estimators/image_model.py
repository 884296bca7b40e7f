"""Fitting, as the four image estimators share it."""

import os
import warnings
from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from pyrogrove.analysis.effects import for_new_rows
from pyrogrove.analysis.explanations.debiasing import TrainingInputs
from pyrogrove.analysis.posterior.fit import outcome_caveats
from pyrogrove.analysis.selection.inclusion import EffectRule
from pyrogrove.datasets.images.masking import blanked, lone_voxels
from pyrogrove.datasets.images.reading import read_training_images
from pyrogrove.datasets.images.stacks import Stack, lesion_volumes, stack_images
from pyrogrove.datasets.rows.check import row_labels
from pyrogrove.datasets.tables.covariates import Covariates, learn_covariates, split_frame
from pyrogrove.datasets.tables.frames import as_pandas
from pyrogrove.datasets.tables.groupings import with_ids
from pyrogrove.datasets.tables.labels import one_spelling
from pyrogrove.datasets.tables.matching import match_rows
from pyrogrove.estimators.image_answers import ImageAnswers
from pyrogrove.estimators.image_budget import (
    MOST_STEPS,
    automatic_batch,
    automatic_length,
    bounded_length,
    check_memory,
    first_length,
)
from pyrogrove.estimators.image_priors import diffuse_effect, lesion_layer, weight_prior, with_tuned_warp
from pyrogrove.estimators.image_run import ImageRun, Work
from pyrogrove.estimators.input_checks import check_study, fitted_rows, warn_or_refuse, with_repeats_left_out
from pyrogrove.estimators.outcomes import intercepts_for, with_varying_noise
from pyrogrove.inference.backend import Backend
from pyrogrove.inference.devices import resolve_device
from pyrogrove.inference.loop import Loop, Until
from pyrogrove.inference.runs import Run
from pyrogrove.inference.sampling import resolve_backend, resolve_length
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.spatial.coarsening import NO_VOXELS
from pyrogrove.models.spatial.kernels import Kernel
from pyrogrove.models.svnn.model import SVNN, VolumeScale
from pyrogrove.utils.findings import Finding, finding
from pyrogrove.utils.settings import check_counts
from pyrogrove.utils.workers import one_thread

_REFINEMENTS = 3  # of the sampling grid, at most


@dataclass(eq=False, repr=False, kw_only=True)
class ImageModel(ImageAnswers):
    """The settings that all image estimators take. Each of them describes these in its own docstring."""

    kernel: str | Kernel = "matern"
    length_scale: float | None = None
    prior_inclusion: float | None = None
    threshold: float | None = None
    diffuse: bool | str = "auto"
    scaling_power: float | str = "auto"
    mask: Any = None
    coordinates: Any = None
    mesh: Any = None
    profiles: bool | str = "auto"
    image_columns: Any = None
    voxel_mm: float | None = None
    grid: str = "auto"
    impute: bool = False
    lesion_volume: bool | str = "auto"
    random_effects: Any = None
    within_between: bool = True
    keep_columns: Any = None
    allow_odd_rows: bool = False
    inference: str | Backend = "auto"
    chains: int = 4
    warmup: int | None = None
    draws: int | None = None
    thin: int | None = None
    batch_size: int | None = None
    device: str = "auto"
    checkpoint: str | os.PathLike[str] | None = None
    random_state: Any = None
    n_jobs: int | None = None
    progress: bool = True

    @abstractmethod
    def _read_outcome(self, y: Any, rows: int) -> Outcome:
        """Check y, and choose its likelihood."""

    @abstractmethod
    def _network(self, outputs: int) -> tuple[int, str | None, tuple[int, ...]]:
        """The number of spatial units, the activation and the dense layers."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = bool(self.impute)
        return tags

    @property
    def _reading(self) -> dict[str, Any]:
        """The settings that decide which voxels are read."""
        return {
            name: getattr(self, name)
            for name in ("mask", "coordinates", "mesh", "profiles", "voxel_mm", "impute")
        }

    def _stacked(self, images: Any) -> Stack:
        """Read once, for any number of fits."""
        return stack_images(images, mask=self.mask, voxel_mm=self.voxel_mm, mesh=self.mesh)

    def fit(self, X: Any, y: Any, covariates: Any = None) -> Self:
        """Sample the posterior given images `X`, their outcomes `y` and, optionally, a table of covariates.

        `X` is an array (n, *shape); an array (n, p) with a `mask`, `coordinates` or a `mesh`; one image or file of
        all subjects; a list of images or paths; or a data frame whose column `image`, or whose `image_columns`, hold
        those beside the covariates. On a mesh, an image may be a pair of the left and the right file.
        """
        work = self._prepare(X, y, covariates)
        self._take(work, self._sample(work, self.checkpoint), X)
        return self

    def _prepare(self, X: Any, y: Any, covariates: Any) -> ImageRun:
        """Check and read the data, and bind the model to them."""
        backend = resolve_backend(self.inference)
        resolve_length(backend, self.chains, self.warmup, self.draws, self.thin)
        resolve_device(self.device)
        y, covariates = match_rows(X, y=one_spelling(y, "the outcome"), covariates=covariates)
        given, table = split_frame(X, covariates, self.image_columns)
        table = with_ids(table, X, y)
        images = read_training_images(given, **self._reading, by_voxel=self.batch_size is None)
        voxels, space = images.voxels, images.space
        outcome = self._read_outcome(y, len(voxels))
        for doubt in outcome_caveats(outcome):
            warnings.warn(doubt, stacklevel=3)
        units, activation, dense_layers = self._network(outcome.likelihood.outputs)
        layer = lesion_layer(self.lesion_volume, space)
        volumes = None if layer is None else lesion_volumes(images.sums, space, layer)
        encoding, encoded = learn_covariates(
            table, self.impute, len(voxels), self.random_effects, self.keep_columns
        )
        plain = encoding is None and volumes is None
        encoder = None if plain else Covariates.learn(encoding, encoded, volumes, layer or 0)
        labels = row_labels(len(voxels), X, y, table)
        look = check_study(images, given, (table, encoding, encoded), outcome, labels)
        look = with_repeats_left_out(look, voxels, encoding, encoded, outcome, labels)
        warn_or_refuse(look, self.allow_odd_rows, stacklevel=3)
        rows = fitted_rows(look.findings, len(voxels))
        voxels, encoded, outcome = voxels[rows], encoded[rows], outcome.take(rows)
        volumes = None if volumes is None else volumes[rows]
        # The mean image and the maps would show where that one patient's lesion lies.
        voxels = blanked(voxels, lone_voxels(voxels))
        varying = voxels.min(0) < voxels.max(0)
        if not varying.any():
            raise ValueError(
                "The images are all the same inside the mask, apart from any voxels that one alone has, so there is "
                "nothing to learn from."
            )

        with one_thread():
            inputs = self._inputs(voxels, None, encoder, encoded, volumes)
            columns = 0 if encoder is None else len(encoder.mean)
            fixed, levels = np.hsplit(encoded if encoder is None else inputs[1].numpy(), [columns])
            batch_size = self.batch_size
            if self.inference == "auto" and batch_size is None:
                batch_size = automatic_batch(voxels)
            if batch_size is not None:  # a batch holds too few of a person's scans to give their mean
                check_counts(1, batch_size=batch_size)
                levels = levels if batch_size >= len(voxels) else levels[:, :0]

        def on_grid(fine: np.ndarray) -> ImageRun:
            with one_thread():
                prior = weight_prior(vars(self), space, inputs[0], outcome, fixed, units, fine)
                tuned = with_tuned_warp(outcome, inputs[0], fixed, prior)
                model = SVNN(
                    prior,
                    tuned.likelihood,
                    prior.image_scale(inputs[0]),
                    activation,
                    dense_layers,
                    columns,
                    intercepts=intercepts_for(encoding, tuned.likelihood, tuned.coded),
                    diffuse=diffuse_effect(vars(self), space, inputs[0], tuned, levels, prior),
                    volume=VolumeScale(len(encoder.of_volume)) if encoder and encoder.volume else None,
                    typical_scale=tuned.likelihood.typical_scale,
                )
                known = space, varying, EffectRule(), look.findings, look.image_range
                work = ImageRun(model, tuned, inputs, encoder, *known, on_grid)
                work.aim(backend, batch_size, self.device, self.chains)
            return work

        return on_grid(NO_VOXELS)

    def _sample(self, work: Work, checkpoint: str | os.PathLike[str] | None = None) -> Run:
        """A default fit runs until it has converged. Any other has the counts that were given, or its back end's."""
        backend, target, automatic = resolve_backend(self.inference), work.target, self.inference == "auto"
        length, until = resolve_length(backend, self.chains, self.warmup, self.draws, self.thin), None
        if automatic and self.warmup is None and self.thin is None:
            length = automatic_length(length, target.rows)
        if automatic and self.draws is None and self.thin is None:
            length = first_length(length.warmup, target, self.chains)
            until = Until(work.waiting_for, MOST_STEPS + (self.warmup or 0))
        elif self.draws is None:
            length = bounded_length(length, backend, target, self.chains, keep_thin=self.thin is not None)
        chains = self.chains
        check_memory(work.model, target, chains, length.draws * (1 if until is None else 4))
        seed = None if self.random_state is None else self._draw_seed()
        with one_thread():
            return Loop(target, backend, self.progress, checkpoint, as_finding=finding).start(
                chains, length, seed, until
            )

    def extend(
        self,
        X: Any,
        y: Any,
        covariates: Any = None,
        *,
        draws: int | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Go on from where the chains stopped, given the very data of `fit`, also after `save` and `load`.

        Each chain gains `draws` draws, by default as many as it has, and all results are renewed. `checkpoint` is a
        file in which this call keeps its progress.
        """
        check_is_fitted(self)
        if not self._fit.markov:
            raise ValueError(f"{self._fit.backend} gives an approximation, not chains that could go on.")
        self._fit.need_rows("`extend`")
        if (ending := self._ending) is None:
            raise ValueError(
                "This model was saved by version 0.1.0, which did not keep the state of its chains. Fit it again."
            )
        chains, before = self.draws_.sizes["chain"], self.draws_.sizes["draw"]
        more = before if draws is None else draws
        check_counts(1, draws=more)
        y, covariates = match_rows(X, y=one_spelling(y, "the outcome"), covariates=covariates)
        with one_thread():
            new = self._read_new(X, covariates, y)
            rows = fitted_rows(self._odd_rows, len(new.voxels))
            outcome = self._read_outcome(y, len(new.voxels)).take(rows)
            matrix = None if new.table is None else new.table.matrix
            voxels = blanked(new.voxels[rows], np.asarray(self._nonzero) == 0)
            table, volumes = (x if x is None else x[rows] for x in (matrix, new.volumes))
            inputs = self._inputs(voxels, self._centre, self._covariates, table, volumes)
            known = self.space_, self._varying, self._rule, self._odd_rows, self._image_range
            work = ImageRun(self.model_, self._fit.outcome, inputs, self._covariates, *known)
            work.check_same_data(outcome, self._fit, self.draws_)
            work.aim(ending.backend, ending.batch_size, self.device, chains)
            work.target.batch_size = ending.batch_size  # it has been evened out once already
            check_memory(self.model_, work.target, chains, before + more)
            loop = Loop(work.target, ending.backend, self.progress, checkpoint, as_finding=finding)
            run = loop.extend(ending, self.draws_, self._fit.sample_stats, int(more))
        self._take(work, run)
        return self

    def _note_columns(self, X: Any) -> None:
        for stale in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(stale, None)
        if isinstance(X := as_pandas(X), np.ndarray | pd.DataFrame):
            self.n_features_in_ = X.shape[1]
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(X.columns, dtype=object)

    def _on_a_fine_enough_grid(self, work: ImageRun, run: Run) -> tuple[ImageRun, Run, tuple[Finding, ...]]:
        """Sample again while the residuals show what the grid cannot hold. Gives any finding that is left."""
        paths = [Path(f"{self.checkpoint}.{at + 1}").expanduser() for at in range(_REFINEMENTS)]
        for turn in range(_REFINEMENTS + 1):
            try:
                with one_thread():
                    missed = work.missed_detail(run)
            except KeyboardInterrupt as interrupt:
                run._rescue(interrupt)
                raise
            if missed is None or work.refined is None or turn == _REFINEMENTS:
                break
            run = self._sample(work := work.refined(missed.voxels), self.checkpoint and paths[turn])
        for path in paths[:turn] if self.checkpoint else ():
            path.unlink(missing_ok=True)
        return work, run, () if missed is None else (missed.finding,)

    def _take(self, work: ImageRun, run: Run, X: Any = None) -> None:
        """Keep the results of a run. All are worked out first, so that no failure leaves a mixture of two fits."""
        work, run, missed = self._on_a_fine_enough_grid(work, run)
        try:
            with one_thread():
                (fit, slopes, maps), prior = work.answers(run), work.prior_draws()
                spread = work.inputs[0].spread()
                draws = for_new_rows(work.model, run.draws, work.inputs)
                training = TrainingInputs.of(work.model, *work.inputs)
                fit, noise = with_varying_noise(fit, work.features)
        except KeyboardInterrupt as interrupt:
            run._rescue(interrupt)
            raise
        for stale in ("_fit", "class_effect_"):
            self.__dict__.pop(stale, None)
        if X is not None:
            self._note_columns(X)
        self.model_, self.space_ = work.model, work.space
        self.draws_, self._training, self._noise_by_feature = draws, training, noise
        self._covariates, self._rule, self._varying = work.covariates, work.rule, work.varying
        self._centre, self._slopes, self._prior = work.inputs[0].centre.numpy(), slopes, prior
        self._ending = run._ending if run.markov else None
        self._missed, self._odd_rows, self._image_range = missed, work.odd_rows, work.image_range
        self._deviation, self._nonzero = spread
        self.inclusion_probability_ = self.space_.unmask(maps.inclusion)
        self.weight_probability_ = self.space_.unmask(maps.weight)
        effect, deviation = (
            work.outcome.scale * x / work.space.voxel_units for x in (maps.effect, maps.effect_sd)
        )
        strongest = np.abs(effect).argmax(0), np.arange(effect.shape[1])
        self.effect_, self.effect_sd_ = (self.space_.unmask(x[strongest]) for x in (effect, deviation))
        if len(effect) > 1:
            self.class_effect_ = self.space_.unmask(effect)
        self._keep(fit, missed, stacklevel=4)
