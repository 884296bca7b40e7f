"""Fitting and prediction, as the four image estimators share them."""

import os
import warnings
from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch
from joblib import effective_n_jobs
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from pyrogrove._base import BayesianEstimator
from pyrogrove._covariates import Covariates, split_frame
from pyrogrove._image_budget import automatic_batch, automatic_length, bounded_length, check_memory
from pyrogrove._image_outcome import Outcome, in_outcome_units
from pyrogrove._outcomes import overdispersed
from pyrogrove._threads import one_thread
from pyrogrove.analysis.effects import expected_outcomes, fitted_and_slopes
from pyrogrove.analysis.fit import Fit
from pyrogrove.analysis.inclusion import CAVEATS, SMALLEST_EFFECT, Maps, selection_from, summarise_maps
from pyrogrove.analysis.selection import Selection
from pyrogrove.datasets.images import learn_images, read_images
from pyrogrove.inference.backend import Backend
from pyrogrove.inference.sampling import Run, label, resolve_backend, resolve_length, run_backend
from pyrogrove.inference.targets import ModelTarget, resolve_device
from pyrogrove.models.images import Images
from pyrogrove.models.kernels import Kernel
from pyrogrove.models.spatial_prior import SpatialPrior, inclusion_for
from pyrogrove.models.svnn import SVNN

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PRIOR_DRAWS = 100
_ROWS_AT_ONCE = 2048


@dataclass(eq=False, repr=False, kw_only=True)
class ImageModel(BayesianEstimator):
    """
    kernel : str or kernel object
        "matern" (ν = 1.5), "squared_exponential", "exponential", "modified_squared_exponential", or an
        object of `pyrogrove.models`.
    length_scale : float, optional
        In millimetres for images, voxels for arrays, and the coordinates' units for points. Learnt if left out.
    prior_inclusion, threshold : float, optional
        The prior probability that any unit uses a voxel, or else the soft threshold (ṽ) in deviations of the
        field. Learnt if both are left out.
    mask : array, image or path, optional
        The voxels to use. Left out, those that vary and are finite.
    coordinates : array (p, d), optional
        Where the columns of X lie, if not on a grid.
    voxel_mm : float, optional
        Average images down to voxels of this size.
    impute : bool
        Fill in missing voxels and covariates from the training rows, rather than refuse them.
    inference : str or object of `pyrogrove.inference`
        "auto", "sghmc", "sgld", "psgld", "hmc", "nuts", "svi" or "map".
    chains, warmup, draws, thin : int
        Each chain makes `warmup + draws * thin` steps. Left out, the back end's own counts.
    batch_size : int, optional
        Rows in a minibatch. Left out, all rows; "auto" inference takes minibatches of very large data.
    device : {"auto", "cpu", "cuda"}
        Where to sample. Predictions and maps are made on the CPU.
    checkpoint : path, optional
        A file in which sampling keeps its progress, and from which the same fit resumes.
    random_state : int, optional
    n_jobs : int, optional
        Threads over the chains of a large model. The draws do not depend on it.
    progress : bool
        Show a progress bar.

    Attributes
    ----------
    inclusion_probability_ : array in the image's shape
        The posterior probability that a voxel has an effect of some size; see `select`.
    weight_probability_ : array in the image's shape
        The posterior probability that any unit gives the voxel a weight, however small.
    effect_, effect_sd_ : arrays in the image's shape
        The posterior mean and deviation of the change in the predictor (outcome, log rate, log odds or probit)
        for one unit more of the voxel, averaged over the training images. With more than two classes, this is
        for the class that the voxel moves most, and `class_effect_` has them all.
    model_ : SVNN
        The Pyro program.
    draws_ : xarray.Dataset
        Its whitened sites, on (chain, draw, ...).
    space_ : Space
        The mask and geometry in use.
    """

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

    def fit(self, X: Any, y: Any, covariates: Any = None) -> Self:
        """Sample the posterior given images `X`, their outcomes `y` and, optionally, a table of covariates.

        `X` is an array (n, *shape); an array (n, p) with a `mask` or `coordinates`; a 4-D image or its path; a
        list of images or paths; or a data frame whose column `image` holds those, beside the covariates.
        """
        backend = resolve_backend(self.inference)
        length = resolve_length(backend, self.chains, self.warmup, self.draws, self.thin)
        resolve_device(self.device)
        pictures, table = split_frame(X, covariates)
        voxels, space = learn_images(
            pictures,
            mask=self.mask,
            coordinates=self.coordinates,
            voxel_mm=self.voxel_mm,
            impute=self.impute,
            by_voxel=self.batch_size is None,
        )
        outcome = self._read_outcome(y, len(voxels))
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
                spacing=space.spacing,
                coordinates=space.coordinates,
                units=units,
                kernel=self.kernel,
                length_scale=self.length_scale,
                prior_inclusion=self.prior_inclusion,
                threshold=self.threshold,
            )
            inputs = self._inputs(voxels, None, encoder, table)
            columns = 0 if encoder is None else len(encoder.mean)
            model = SVNN(
                prior, outcome.likelihood, prior.image_scale(inputs[0]), activation, dense_layers, columns
            )
            batch_size = self.batch_size
            if self.inference == "auto":
                batch_size = automatic_batch(voxels) if batch_size is None else batch_size
                if self.warmup is None and self.thin is None:
                    length = automatic_length(length, len(voxels))
            # A GPU holds the images, and autograd's copies of every chain's field.
            device = resolve_device(self.device, voxels.nbytes + 32 * self.chains * units * prior.basis.nodes)
            scaled = torch.tensor((outcome.observed - outcome.offset) / outcome.scale, dtype=torch.float32)
            target = ModelTarget(model, inputs, scaled, batch_size, str(device))
            if self.draws is None:
                length = bounded_length(length, backend, target, self.chains, keep_thin=self.thin is not None)
            check_memory(model, target, self.chains, length.draws)
            seed = None if self.random_state is None else self._draw_seed()
            run = run_backend(target, backend, self.chains, *length, seed, self.progress, self.checkpoint)
            self._start_afresh(X)
            self.model_, self.draws_, self.space_ = model, run.draws, space
            self._outcome, self._covariates = outcome, encoder
            self._centre, self._varying = inputs[0].centre.numpy(), varying
            try:
                fit = self._summarise(run, target, inputs)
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

    def _summarise(self, run: Run, target: ModelTarget, inputs: list[Any]) -> Fit:
        """Reduce the draws to everything that later needs no images."""
        fitted, self._slopes = fitted_and_slopes(self.model_, run.draws, inputs)
        maps = self._maps(SMALLEST_EFFECT)
        self.inclusion_probability_ = self.space_.unmask(maps.inclusion)
        self.weight_probability_ = self.space_.unmask(maps.weight)
        effect, deviation = (self._outcome.scale * x for x in (maps.effect, maps.effect_sd))
        strongest = np.abs(effect).argmax(0), np.arange(effect.shape[1])
        self.effect_, self.effect_sd_ = (self.space_.unmask(x[strongest]) for x in (effect, deviation))
        if len(effect) > 1:
            self.class_effect_ = self.space_.unmask(effect)

        normal = torch.randn(
            1, _PRIOR_DRAWS, target.size, generator=torch.Generator().manual_seed(0), dtype=target.dtype
        )
        prior = label(target.sites, target.split(normal))
        identified = partial(in_outcome_units, self.model_, self._outcome, self._covariates)
        self._prior = identified(prior, expected_outcomes(self.model_, prior, inputs))
        stats = run.stats.assign_attrs({"inclusion_agreement": maps.agreement} if self.chains > 1 else {})
        advice = "Lower `threshold` or raise `prior_inclusion`." if run.markov else "Use inference='auto'."
        problems = [
            f"Chain {chain} is dead: it has every weight at zero, so it ignores the images. {advice}"
            for chain in maps.dead_chains
        ]
        return Fit(
            self._outcome.family,
            identified(run.draws, fitted),
            stats,
            self._outcome.observed,
            run.backend,
            run.markov,
            monitored=("covariate_effect", "length_scale", "prior_inclusion"),
            problems=tuple(problems),
        )

    def _predict_with(self, reduce: Any, X: Any, covariates: Any) -> np.ndarray:
        """`reduce` of the expected outcomes (draws, rows, ...), taken a block of rows at a time."""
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
                expected = np.concatenate(
                    list(expected_outcomes(self.model_, self.draws_, block)), dtype=float
                )
                blocks.append(reduce(self._outcome.offset + self._outcome.scale * expected))
        return np.concatenate(blocks)

    def _maps(self, smallest_effect: float) -> Maps:
        with one_thread():
            return summarise_maps(
                self.model_, self.draws_, self._slopes, self.space_, self._varying, smallest_effect
            )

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
        for case in ("dense", "overdispersed", "approximate"):
            if CAVEATS[case] in self.selection_caveats_:
                warnings.warn(CAVEATS[case], stacklevel=2)
        if stage == "weight":
            return selection_from(self.weight_probability_, self.effect_, self.space_, fdr, None)
        probability = self.inclusion_probability_
        if smallest_effect is not None:
            probability = self.space_.unmask(self._maps(smallest_effect).inclusion)
        return selection_from(probability, self.effect_, self.space_, fdr, smallest_effect or SMALLEST_EFFECT)

    @property
    def selection_caveats_(self) -> tuple[str, ...]:
        """What a reader of the selected regions must know about this fit."""
        check_is_fitted(self)
        prior, y = self.model_.prior, self._outcome.observed
        applies = {
            "always": True,
            "lesions": self.space_.sparse,
            "approximate": not self._fit.markov,
            "dense": prior.threshold is not None and inclusion_for(prior.threshold, prior.units) > 0.9,
            "overdispersed": self._outcome.family == "poisson" and overdispersed(y),
        }
        return tuple(text for case, text in CAVEATS.items() if applies[case])

    def plot_maps(self, truth: np.ndarray | None = None, *, fdr: float = 0.05) -> "Figure":
        """The mean effect, inclusion probability and selection, with the outline of `truth` if it is known."""
        from pyrogrove.analysis.map_plots import plot_maps

        selected = self.select(fdr).mask
        maps = {
            "Mean effect": self.effect_,
            "Inclusion probability": self.inclusion_probability_,
            f"Selected at FDR {fdr:g}": selected,
        }
        return plot_maps(maps, self.space_, truth)
