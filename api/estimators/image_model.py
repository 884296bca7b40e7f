"""Fitting and prediction, as the four image estimators share them."""

import os
import warnings
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch
from joblib import effective_n_jobs
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from pyrogrove.analysis import sentences
from pyrogrove.analysis.effects import identified, summarise, summary_and_slopes
from pyrogrove.analysis.posterior.fit import Fit, doubts_about
from pyrogrove.analysis.selection.caveats import own_caveats, standing_caveats
from pyrogrove.analysis.selection.inclusion import EffectRule, Maps, summarise_maps
from pyrogrove.analysis.selection.voxels import Selection, VoxelEvidence
from pyrogrove.datasets.findings import Finding
from pyrogrove.datasets.images.reading import learn_images, read_images
from pyrogrove.datasets.tables.covariates import Covariates, split_frame
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.estimators.base import BayesianEstimator
from pyrogrove.estimators.image_budget import automatic_batch, automatic_length, bounded_length, check_memory
from pyrogrove.inference.backend import Backend
from pyrogrove.inference.sampling import Run, label, resolve_backend, resolve_length, run_backend
from pyrogrove.inference.targets import ModelTarget, resolve_device
from pyrogrove.inference.workers import one_thread
from pyrogrove.models.likelihoods.outcome import Outcome, Summary
from pyrogrove.models.spatial.images import Images
from pyrogrove.models.spatial.kernels import Kernel
from pyrogrove.models.spatial.prior import SpatialPrior
from pyrogrove.models.svnn.model import SVNN

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PRIOR_DRAWS = 100
_ROWS_AT_ONCE = 2048


@dataclass(eq=False, repr=False, kw_only=True)
class ImageModel(BayesianEstimator):
    """The settings that all image estimators take. Each of them describes these in its own docstring."""

    kernel: str | Kernel = "matern"
    length_scale: float | None = None
    prior_inclusion: float | None = None
    threshold: float | None = None
    mask: Any = None
    coordinates: Any = None
    voxel_mm: float | None = None
    impute: bool = False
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
        return tags

    @property
    def _reading(self) -> dict[str, Any]:
        """The settings that decide which voxels are read."""
        return {name: getattr(self, name) for name in ("mask", "coordinates", "voxel_mm", "impute")}

    def fit(self, X: Any, y: Any, covariates: Any = None) -> Self:
        """Sample the posterior given images `X`, their outcomes `y` and, optionally, a table of covariates.

        `X` is an array (n, *shape); an array (n, p) with a `mask` or `coordinates`; a 4-D image or its path; a
        list of images or paths; or a data frame whose column `image` holds those, beside the covariates.
        """
        backend = resolve_backend(self.inference)
        length = resolve_length(backend, self.chains, self.warmup, self.draws, self.thin)
        resolve_device(self.device)
        pictures, table = split_frame(X, covariates)
        voxels, space = learn_images(pictures, **self._reading, by_voxel=self.batch_size is None)
        outcome = self._read_outcome(y, len(voxels))
        for doubt in doubts_about(outcome):
            warnings.warn(doubt, stacklevel=2)
        units, activation, dense_layers = self._network(outcome.likelihood.outputs)
        encoder = None if table is None else Covariates.learn(table, self.impute)
        varying = voxels.min(0) < voxels.max(0)
        if not varying.any():
            raise ValueError(
                "The images are all the same inside the mask, so there is nothing to learn from."
            )

        with one_thread():
            prior = SpatialPrior.on(
                space.mask,
                **space.geometry.prior_layout(),
                units=units,
                kernel=self.kernel,
                length_scale=self.length_scale,
                prior_inclusion=self.prior_inclusion,
                threshold=self.threshold,
            )
            inputs = self._inputs(voxels, None, encoder, table)
            columns = 0 if encoder is None else len(encoder.mean)
            model = SVNN(
                prior,
                outcome.likelihood,
                prior.image_scale(inputs[0]),
                activation,
                dense_layers,
                columns,
                typical_scale=outcome.likelihood.typical_scale,
            )
            batch_size = self.batch_size
            if self.inference == "auto":
                batch_size = automatic_batch(voxels) if batch_size is None else batch_size
                if self.warmup is None and self.thin is None:
                    length = automatic_length(length, len(voxels))
            # A GPU holds the images, and autograd's copies of every chain's field.
            device = resolve_device(self.device, voxels.nbytes + 32 * self.chains * units * prior.basis.nodes)
            scaled = torch.tensor(outcome.coded, dtype=torch.float32)
            target = ModelTarget(model, inputs, scaled, batch_size, str(device))
            if self.draws is None:
                length = bounded_length(length, backend, target, self.chains, keep_thin=self.thin is not None)
            check_memory(model, target, self.chains, length.draws)
            seed = None if self.random_state is None else self._draw_seed()
            run = run_backend(target, backend, self.chains, *length, seed, self.progress, self.checkpoint)
            self._start_afresh(X)
            self.model_, self.draws_, self.space_ = model, run.draws, space
            self._covariates, self._rule = encoder, EffectRule()
            self._centre, self._varying = inputs[0].centre.numpy(), varying
            try:
                fit = self._summarise(outcome, run, target, inputs)
            except KeyboardInterrupt as interrupt:
                run._rescue(interrupt)
                raise
        self._keep(fit)
        return self

    def _inputs(
        self, voxels: np.ndarray, centre: np.ndarray | None, encoder: Covariates | None, table: Any
    ) -> list[Any]:
        images = Images.of(voxels, centre, effective_n_jobs(self.n_jobs))
        return [images] if encoder is None else [images, torch.from_numpy(encoder.apply(table, len(voxels)))]

    def _start_afresh(self, X: Any) -> None:
        """Forget any earlier fit, so that no failure from here on leaves a mixture of two."""
        for stale in ("_fit", "n_features_in_", "feature_names_in_", "class_effect_"):
            self.__dict__.pop(stale, None)
        if isinstance(X, np.ndarray | pd.DataFrame):
            self.n_features_in_ = X.shape[1]
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(X.columns, dtype=object)

    def _summarise(self, outcome: Outcome, run: Run, target: ModelTarget, inputs: list[Any]) -> Fit:
        """Reduce the draws to everything that later needs no images."""
        summary, self._slopes = summary_and_slopes(self.model_, outcome, run.draws, inputs)
        maps = self._maps(self._rule)
        self.inclusion_probability_ = self.space_.unmask(maps.inclusion)
        self.weight_probability_ = self.space_.unmask(maps.weight)
        effect, deviation = (outcome.scale * x for x in (maps.effect, maps.effect_sd))
        strongest = np.abs(effect).argmax(0), np.arange(effect.shape[1])
        self.effect_, self.effect_sd_ = (self.space_.unmask(x[strongest]) for x in (effect, deviation))
        if len(effect) > 1:
            self.class_effect_ = self.space_.unmask(effect)

        normal = torch.randn(
            1, _PRIOR_DRAWS, target.size, generator=torch.Generator().manual_seed(0), dtype=target.dtype
        )
        prior = label(target.sites, target.split(normal))
        labelled = partial(identified, self.model_, outcome, self._covariates)
        self._prior = labelled(prior, summarise(self.model_, outcome, prior, inputs))
        stats = run.stats.assign_attrs({"inclusion_agreement": maps.agreement} if self.chains > 1 else {})
        problems = tuple(sentences.dead_chain(chain, run.markov) for chain in maps.dead_chains)
        monitored = ("covariate_effect", "length_scale", "prior_inclusion")
        return Fit(outcome, labelled(run.draws, summary), stats, run.backend, run.markov, monitored, problems)

    def _predict_with(self, reduce: Callable[[Summary], np.ndarray], X: Any, covariates: Any) -> np.ndarray:
        """`reduce` of the draws at new images, taken a block of rows at a time."""
        check_is_fitted(self)
        names = list(getattr(self, "feature_names_in_", ["image"]))
        if isinstance(X, pd.DataFrame) and "image" not in names:  # its columns are the voxels
            if missing := [name for name in names if name not in X.columns]:
                raise ValueError(f"X lacks {len(missing)} of the model's columns, such as {missing[0]!r}.")
            X = X[names]
        pictures, table = split_frame(X, covariates)
        if self._covariates is None and covariates is not None:
            raise ValueError("The model was fitted without covariates, so it cannot use any.")
        blocks = []
        with one_thread():
            voxels = read_images(pictures, self.space_)
            inputs = self._inputs(voxels, self._centre, self._covariates, table)
            for rows in torch.arange(len(voxels)).split(_ROWS_AT_ONCE):
                block = inputs if len(rows) == len(voxels) else [x[rows] for x in inputs]
                blocks.append(reduce(summarise(self.model_, self._fit.outcome, self.draws_, block)))
        return np.concatenate(blocks)

    def _maps(self, rule: EffectRule) -> Maps:
        with one_thread():
            return summarise_maps(self.model_, self.draws_, self._slopes, self.space_, self._varying, rule)

    def select(
        self, fdr: float = 0.05, *, stage: str = "effect", smallest_effect: float | None = None
    ) -> Selection:
        """The most voxels that can be selected while the expected share of false ones is at most `fdr`.

        At the `stage` "effect", a draw counts a voxel whose effect variation is at least `smallest_effect`
        (a third) of the peak of its own cluster. The stage "weight" is the paper's first: it counts any
        weight that is not zero, and is a screen that takes in a halo around every true region.
        """
        check_is_fitted(self)
        if stage not in ("effect", "weight"):
            raise ValueError(f"stage must be 'effect' or 'weight'; got {stage!r}.")
        if smallest_effect is not None and (stage == "weight" or not 0 < smallest_effect < 1):
            raise ValueError(
                f"smallest_effect lies between 0 and 1, at the stage 'effect'; got {smallest_effect!r}."
            )
        for caveat in own_caveats(self._fit, self.model_.prior):
            warnings.warn(caveat, stacklevel=2)
        evidence = self._evidence()
        if smallest_effect is not None:
            rule = replace(self._rule, smallest_effect=smallest_effect)
            evidence = replace(evidence, inclusion=self.space_.unmask(self._maps(rule).inclusion), rule=rule)
        return evidence.screen(fdr) if stage == "weight" else evidence.select(fdr)

    @property
    def selection_caveats_(self) -> tuple[Finding, ...]:
        """What a reader of the selected regions must know about this fit."""
        check_is_fitted(self)
        return (*standing_caveats(self.space_), *own_caveats(self._fit, self.model_.prior))

    def _evidence(self) -> VoxelEvidence:
        maps = self.inclusion_probability_, self.weight_probability_, self.effect_, self.effect_sd_
        return VoxelEvidence(self.space_, *maps, self._rule, self.selection_caveats_)

    @property
    def _table_encoding(self) -> Encoding | None:
        return None if self._covariates is None else self._covariates.encoding

    def _described_inputs(self) -> tuple[str, tuple[Finding, ...]]:
        encoding = self._table_encoding
        return f"{self.space_.mask.sum():,} voxels", (
            *self.space_.notes,
            *(encoding.notes if encoding else ()),
        )

    def plot_maps(self, truth: np.ndarray | None = None, *, fdr: float = 0.05) -> "Figure":
        """The mean effect, inclusion probability and selection, with the outline of `truth` if it is known."""
        from pyrogrove.analysis.plots.maps import Share, plot_maps

        selected = self.select(fdr).mask
        maps: dict[str, Any] = {
            "Mean effect": self.effect_,
            "Inclusion probability": Share(self.inclusion_probability_),
            f"Selected at FDR {fdr:g}": selected,
        }
        return plot_maps(maps, self.space_, truth)
