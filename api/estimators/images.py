"""What the four image estimators share: their settings, the fit, and their maps and regions."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags

from pyrogrove.analysis import messages
from pyrogrove.analysis.selection.fdr import check_fdr
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.analysis.selection.voxels import Selection
from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.estimators.base import BayesianEstimator, FittedAttribute
from pyrogrove.fitting.images import Goal, extend_chains, fit_images
from pyrogrove.fitting.run_length import runs_until_settled
from pyrogrove.inference.backend import Backend
from pyrogrove.inference.devices import check_device
from pyrogrove.inference.sampling import resolve_backend, resolve_length
from pyrogrove.inputs.images import ImageStudy, read_study, read_study_again
from pyrogrove.models.spatial.kernels import Kernel
from pyrogrove.utils.findings import warn
from pyrogrove.utils.settings import check_counts
from pyrogrove.utils.workers import on_cores
from pyrogrove.utils.writing import check_writable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(eq=False, repr=False, kw_only=True)
class ImageEstimator(BayesianEstimator):
    """An estimator whose inputs are images. Each subclass describes these settings in its own docstring."""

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
    moderators: Any = None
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

    #: What the fit is for, if this is a copy that fits a split.
    _goal: ClassVar[Goal | None] = None

    space_ = FittedAttribute("masker.space", "The mask and geometry in use.")
    draws_ = FittedAttribute("draws", "The model's standard normal sites, on (chain, draw, ...).")
    inclusion_probability_ = FittedAttribute("inclusion", "Each voxel's posterior probability of an effect.")
    weight_probability_ = FittedAttribute("weight", "Each voxel's posterior probability of any weight.")
    effect_ = FittedAttribute("effect", "The posterior mean of each voxel's effect.")
    effect_sd_ = FittedAttribute("effect_sd", "The posterior standard deviation of each voxel's effect.")
    class_effect_ = FittedAttribute("class_effect", "With more than two classes, the mean effect on each.")
    selection_caveats_ = FittedAttribute("caveats", "What a reader of the selected regions must know.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = bool(self.impute)
        return tags

    def fit(self, X: Any, y: Any, covariates: Any = None) -> Self:
        """Sample the posterior, given images and their outcomes.

        Parameters
        ----------
        X : images
            An array of shape (n_rows, *image_shape); an array (n_rows, n_voxels) with a `mask`, `coordinates` or a
            `mesh`; one image or file of all subjects; a list of images or paths; or a data frame whose column
            `image`, or whose `image_columns`, hold those beside the covariates.
            On a mesh, an image may be a pair of the left and the right file.
        y : array-like of shape (n_rows,)
            The outcomes. For survival, give a data frame with the columns `time` and `event`.
        covariates : data frame or array, default=None
            The covariates, if they are not columns of X.

        Returns
        -------
        self
            The fitted estimator.
        """
        goal = self._goal if runs_until_settled(self) else None
        with on_cores(self.n_jobs):
            study = self._read_study(X, y, covariates)
            posterior = fit_images(
                study, self, lambda: None if self.random_state is None else self._draw_seed(), goal
            )
        self._keep(posterior, posterior.missed, goal is not None)
        return self

    def _read_study(self, X: Any, y: Any, covariates: Any) -> ImageStudy:
        """The sampler's settings are checked first, because reading the images can take minutes."""
        resolve_length(resolve_backend(self.inference), self.chains, self.warmup, self.draws, self.thin)
        check_device(self.device)
        study = read_study(X, y, covariates, self._read_outcome, self)
        for caveat in study.outcome.caveats:
            warn(caveat)
        return study

    def extend(
        self,
        X: Any,
        y: Any,
        covariates: Any = None,
        *,
        draws: int | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Continue the chains from where they stopped, also after `save` and `load`, and renew all results.

        Parameters
        ----------
        X, y, covariates
            The very data that were given to `fit`, in the same order.
        draws : int, default=None
            The number of draws that each chain gains. None doubles them.
        checkpoint : path, default=None
            A file in which this call keeps its progress.

        Returns
        -------
        self
            The estimator, with its longer chains.
        """
        before = self.posterior_
        if not before.fit.markov:
            raise ValueError(f"{before.fit.backend} gives an approximation, not chains that could go on.")
        before.fit.need_rows("`extend`")
        if before.final_state is None:
            raise ValueError(
                "This model was saved by version 0.1.0, which did not keep the state of its chains. Fit it again."
            )
        more = before.draws.sizes["draw"] if draws is None else draws
        check_counts(1, draws=more)
        with on_cores(self.n_jobs):
            study = read_study_again(before.masker, X, y, covariates, self._read_outcome, self)
            posterior = extend_chains(before, study, int(more), self, checkpoint)
        self._keep(posterior, posterior.missed)
        return self

    def find_regions(self, fdr: float = 0.05) -> Regions:
        """Find disjoint regions that hold an effect, each as small as the draws allow.

        A region claims that an effect peaks somewhere inside it, not that all its voxels matter. So it can be
        found where neighbouring voxels vary together and `select` is sure of none of them.

        Parameters
        ----------
        fdr : float, default=0.05
            The Bayesian false discovery rate: the largest expected proportion of false discoveries.

        Returns
        -------
        Regions
            The regions, with their table, plot and files.
        """
        check_fdr(fdr)
        self._warn_of_caveats()
        return self.posterior_.regions(fdr)

    def select(
        self, fdr: float = 0.05, *, stage: str = "effect", smallest_effect: float | None = None
    ) -> Selection:
        """Select as many single voxels as the false discovery rate allows.

        Parameters
        ----------
        fdr : float, default=0.05
            The Bayesian false discovery rate: the largest expected proportion of false discoveries.
        stage : {"effect", "weight"}, default="effect"
            At "effect", a draw counts a voxel whose effect is large enough beside the peak of its own cluster.
            "weight" is the paper's first stage. It counts any weight that is not zero, and so is a screen that takes
            in a halo around every true region.
        smallest_effect : float, default=None
            At the stage "effect", the proportion of that peak which is large enough. None takes a third.

        Returns
        -------
        Selection
            The selected voxels, with their table, plot and files.
        """
        if stage not in ("effect", "weight"):
            raise ValueError(f"stage must be 'effect' or 'weight'; got {stage!r}.")
        if smallest_effect is not None and (stage == "weight" or not 0 < smallest_effect < 1):
            raise ValueError(
                f"smallest_effect lies between 0 and 1, at the stage 'effect'; got {smallest_effect!r}."
            )
        self._warn_of_caveats()
        evidence = self.posterior_.evidence(smallest_effect)
        return evidence.screen(fdr) if stage == "weight" else evidence.select(fdr)

    def region_effects(self, atlas: Any, level: float = 0.9, *, by: str | None = None) -> pd.DataFrame:
        """Estimate the effect of one unit more throughout each region of an atlas.

        For lesion maps that is a lesion of just this region, against none. For other images it is the mean slope. All
        other voxels and the covariates are held fixed. So is lesion volume if the model adjusts for it, and the
        effect is then what the place adds to that of any lesion as large.

        The effects are corrected for the prior's shrinkage, which needs the training images in the model's private
        part. Without them the table has only a `shrunken_effect`, which lies too near zero.

        Parameters
        ----------
        atlas : image, path or nilearn atlas
            The regions, as for `Selection.table`.
        level : float, default=0.9
            The level of the central credible intervals.
        by : str, default=None
            One of the `moderators`, at each of whose levels the effect is wanted. A number with more than two values
            has the levels of one standard deviation below and above its mean. None gives the average effect.

        Returns
        -------
        pandas.DataFrame
            A row for each region that holds voxels of the model, and with more than two classes for each `class`. It
            has the region's `label`, `name` and `voxels`; the `effect`, with its interval from `lower` to `upper`;
            the `sign_probability` of its more probable sign; and the `level`.

            With `by`, a column of that name has each level, and then each pair such as "M - F", for which the column
            `difference` is true. An effect is NaN where fewer than three patients of the level have a lesion.
        """
        if self.posterior_.training is None:
            warn(messages.uncorrected_effects(self.posterior_.fit.digest is not None))
        return self.posterior_.region_effects(atlas, level, by)

    def plot_maps(self, truth: np.ndarray | None = None, *, fdr: float = 0.05) -> "Figure":
        """Plot the mean effect, the inclusion probability and the selected voxels side by side.

        Parameters
        ----------
        truth : boolean array in the images' shape, default=None
            The true region, whose outline is drawn if it is known.
        fdr : float, default=0.05
            The Bayesian false discovery rate: the largest expected proportion of false discoveries.

        Returns
        -------
        matplotlib.figure.Figure
            The three maps.
        """
        from pyrogrove.analysis.plots.maps import Share, plot_maps  # it imports matplotlib, which is slow

        maps: dict[str, Any] = {
            "Mean effect": self.effect_,
            "Inclusion probability": Share(self.inclusion_probability_),
            f"Selected at FDR {fdr:g}": self.select(fdr).mask,
        }
        return plot_maps(maps, self.space_, truth)

    def viewer(
        self, path: str | os.PathLike[str], *, fdr: float = 0.05, atlas: Any = None, background: Any = "auto"
    ) -> Path:
        """Write one HTML page that works offline, in which to move through the maps on the anatomy or the surface.

        Parameters
        ----------
        path : path
            The file to write.
        fdr : float, default=0.05
            The Bayesian false discovery rate of the regions.
        atlas : image, path or nilearn atlas, default=None
            An atlas by which the regions are named, as for `Selection.table`.
        background : "auto", image, path or None, default="auto"
            The anatomy under the maps, as for `Selection.plot`.

        Returns
        -------
        pathlib.Path
            The file that was written.
        """
        check_fdr(fdr)
        posterior, target = self.posterior_, check_writable(path)
        posterior.write_viewer(target, fdr, None if atlas is None else read_atlas(atlas), background)
        return target

    def _warn_of_caveats(self) -> None:
        for caveat in self.posterior_.avoidable_caveats:
            warn(caveat)
