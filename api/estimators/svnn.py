"""The spatially varying neural network as scikit-learn estimators."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyrogrove.estimators.image_model import ImageModel
from pyrogrove.estimators.image_outcomes import ImageClassifier, ImageRegressor
from pyrogrove.models.svnn.model import ACTIVATIONS
from pyrogrove.utils.settings import check_counts


@dataclass(eq=False, repr=False, kw_only=True)
class _Network(ImageModel):
    hidden_units: int | None = None
    dense_layers: Sequence[int] = ()
    activation: str = "relu"

    def _network(self, outputs: int) -> tuple[int, str | None, tuple[int, ...]]:
        if self.activation not in ACTIVATIONS:
            raise ValueError(f"activation must be one of {list(ACTIVATIONS)}; got {self.activation!r}.")
        units = max(8, 2 * outputs) if self.hidden_units is None else self.hidden_units
        if np.ndim(self.dense_layers) != 1:
            raise ValueError(
                f"dense_layers must be a sequence of widths, such as (64,); got {self.dense_layers!r}."
            )
        check_counts(
            1, hidden_units=units, **{f"dense_layers[{at}]": w for at, w in enumerate(self.dense_layers)}
        )
        return int(units), self.activation, tuple(map(int, self.dense_layers))


@dataclass(eq=False, repr=False, kw_only=True)
class SVNNRegressor(ImageRegressor, _Network):
    """A number from images, by a spatially varying neural network (Wu, Wu and Kang 2025).

    Parameters
    ----------
    hidden_units : int, optional
        The number of spatial units (K). Left out, 8, or two a class if that is more.
    dense_layers : sequence of int
        The widths of ordinary layers after the spatial one.
    activation : {"relu", "tanh", "sigmoid"}
        Of every hidden layer.
    family : str or Likelihood
        "auto" chooses from the training outcome, and keeps results in its units. Or "gaussian", "student_t",
        "ordinal", "poisson", "negative_binomial" or "survival"; or a `pyrogrove.models.Likelihood`.
    kernel : str or kernel object
        "matern" (ν = 1.5), "squared_exponential", "exponential", "modified_squared_exponential", or an
        object of `pyrogrove.models`.
    length_scale : float, optional
        In millimetres for images (along a mesh), voxels for arrays, and the coordinates' units for points.
        Learnt if left out.
    prior_inclusion, threshold : float, optional
        The prior probability that any unit uses a voxel, or else the soft threshold (ṽ) in deviations of the
        field. Learnt if both are left out.
    diffuse : "auto" or bool
        Add a linear effect of all voxels, whose size is learnt. "auto" does so for all images but lesion maps.
    scaling_power : "auto" or float
        Each voxel is divided by its standard deviation to this power, from 0 to 1. "auto" learns it, and takes 0
        for lesion maps.
    mask : array, image or path, optional
        The voxels to use. Left out, those that vary and are finite.
    coordinates : array (p, d), optional
        Where the columns of X lie, if not on a grid.
    mesh : "fsaverage5", nilearn mesh, or mesh files, optional
        The surface that the images lie on, the left hemisphere first. A `SurfaceImage` brings its own.
    profiles : "auto" or bool
        Whether an array's last axis runs along curves, such as tracts, which its other axes only number.
    image_columns : list of str, optional
        The data frame's columns that hold images. With several, every map gains a leading axis in that order.
    voxel_mm : float, optional
        Average images down to voxels of this size.
    grid : {"auto", "voxels"}
        "auto" samples large images' weights on a grid as fine as their prior, and interpolates them to the voxels.
        Where the residuals show finer detail, it refines that grid and samples again.
    impute : bool
        Fill in missing voxels and covariates from the training rows, rather than refuse them.
    lesion_volume : "auto" or bool
        Adjust for a smooth function of each image's sum, so that a region must matter beyond lesion size. "auto" does
        so for lesion maps.
    random_effects : list of str, optional
        The names of covariates, such as a site or a subject, whose levels each get a random intercept. Ids that
        repeat get one without being named, unless this is an empty list.
    within_between : bool
        For repeated scans with a random intercept, let the diffuse effect differ within and between people.
    keep_columns : list of str, optional
        Covariates to use as they are, though they look like ids or their labels differ only in spelling.
    allow_odd_rows : bool
        Only warn of what is otherwise refused, such as a code of 9999 or an image on another scale.
    inference : str or object of `pyrogrove.inference`
        "auto", "sghmc", "sgld", "psgld", "hmc", "nuts", "svi" or "map".
    chains, warmup, draws, thin : int
        Each chain makes `warmup + draws * thin` steps. Without `draws` and `thin`, "auto" inference runs until it
        has converged, for at most 120,000 steps; a named back end has its own counts.
    batch_size : int, optional
        Rows in a minibatch. Left out, all rows; "auto" inference takes minibatches of very large data.
    device : {"auto", "cpu", "cuda"}
        Where to sample, and to make predictions and maps.
    checkpoint : path, optional
        A file in which sampling keeps its progress, and from which the same fit resumes.
    random_state : int, optional
        Fixes the draws.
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
        The posterior mean and deviation of the change in the predictor (the outcome; a log rate or log time
        under a named count or survival family)
        for one unit more of the voxel, averaged over the training images.
    model_ : SVNN
        The Pyro program.
    draws_ : xarray.Dataset
        Its whitened sites, on (chain, draw, ...).
    space_ : Space
        The mask and geometry in use.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove import SVNNRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 6, 6))
    >>> y = X[:, 1:3, 1:3].sum((1, 2)) + 0.5 * rng.standard_normal(100)
    >>> model = SVNNRegressor(length_scale=1, prior_inclusion=0.2, random_state=0, progress=False).fit(X, y)
    >>> model.predict_interval(X[:3], level=0.9).shape
    (3, 2)
    >>> np.argwhere(model.select(fdr=0.05).mask).tolist()
    [[1, 1], [1, 2], [2, 1], [2, 2]]
    """


@dataclass(eq=False, repr=False, kw_only=True)
class SVNNClassifier(ImageClassifier, _Network):
    """A class from images, by a spatially varying neural network (Wu, Wu and Kang 2025).

    Parameters
    ----------
    hidden_units : int, optional
        The number of spatial units (K). Left out, 8, or two a class if that is more.
    dense_layers : sequence of int
        The widths of ordinary layers after the spatial one.
    activation : {"relu", "tanh", "sigmoid"}
        Of every hidden layer.
    link : {"logit", "probit"}
        More than two classes take "logit", which is then the softmax.
    kernel : str or kernel object
        "matern" (ν = 1.5), "squared_exponential", "exponential", "modified_squared_exponential", or an
        object of `pyrogrove.models`.
    length_scale : float, optional
        In millimetres for images (along a mesh), voxels for arrays, and the coordinates' units for points.
        Learnt if left out.
    prior_inclusion, threshold : float, optional
        The prior probability that any unit uses a voxel, or else the soft threshold (ṽ) in deviations of the
        field. Learnt if both are left out.
    diffuse : "auto" or bool
        Add a linear effect of all voxels, whose size is learnt. "auto" does so for all images but lesion maps.
    scaling_power : "auto" or float
        Each voxel is divided by its standard deviation to this power, from 0 to 1. "auto" learns it, and takes 0
        for lesion maps.
    mask : array, image or path, optional
        The voxels to use. Left out, those that vary and are finite.
    coordinates : array (p, d), optional
        Where the columns of X lie, if not on a grid.
    mesh : "fsaverage5", nilearn mesh, or mesh files, optional
        The surface that the images lie on, the left hemisphere first. A `SurfaceImage` brings its own.
    profiles : "auto" or bool
        Whether an array's last axis runs along curves, such as tracts, which its other axes only number.
    image_columns : list of str, optional
        The data frame's columns that hold images. With several, every map gains a leading axis in that order.
    voxel_mm : float, optional
        Average images down to voxels of this size.
    grid : {"auto", "voxels"}
        "auto" samples large images' weights on a grid as fine as their prior, and interpolates them to the voxels.
        Where the residuals show finer detail, it refines that grid and samples again.
    impute : bool
        Fill in missing voxels and covariates from the training rows, rather than refuse them.
    lesion_volume : "auto" or bool
        Adjust for a smooth function of each image's sum, so that a region must matter beyond lesion size. "auto" does
        so for lesion maps.
    random_effects : list of str, optional
        The names of covariates, such as a site or a subject, whose levels each get a random intercept. Ids that
        repeat get one without being named, unless this is an empty list.
    within_between : bool
        For repeated scans with a random intercept, let the diffuse effect differ within and between people.
    keep_columns : list of str, optional
        Covariates to use as they are, though they look like ids or their labels differ only in spelling.
    allow_odd_rows : bool
        Only warn of what is otherwise refused, such as a code of 9999 or an image on another scale.
    inference : str or object of `pyrogrove.inference`
        "auto", "sghmc", "sgld", "psgld", "hmc", "nuts", "svi" or "map".
    chains, warmup, draws, thin : int
        Each chain makes `warmup + draws * thin` steps. Without `draws` and `thin`, "auto" inference runs until it
        has converged, for at most 120,000 steps; a named back end has its own counts.
    batch_size : int, optional
        Rows in a minibatch. Left out, all rows; "auto" inference takes minibatches of very large data.
    device : {"auto", "cpu", "cuda"}
        Where to sample, and to make predictions and maps.
    checkpoint : path, optional
        A file in which sampling keeps its progress, and from which the same fit resumes.
    random_state : int, optional
        Fixes the draws.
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
        The posterior mean and deviation of the change in the predictor (log odds or probit)
        for one unit more of the voxel, averaged over the training images. With more than two classes, this is
        for the class that the voxel moves most, and `class_effect_` has them all.
    classes_ : array
        The labels, in the order of `predict_proba`'s columns.
    model_ : SVNN
        The Pyro program.
    draws_ : xarray.Dataset
        Its whitened sites, on (chain, draw, ...).
    space_ : Space
        The mask and geometry in use.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove import SVNNClassifier
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 6, 6))
    >>> y = np.where(X[:, 1:3, 1:3].sum((1, 2)) > 0, "case", "control")
    >>> model = SVNNClassifier(length_scale=1, prior_inclusion=0.2, random_state=0, progress=False).fit(X[:80], y[:80])
    >>> model.predict_proba(X[80:]).shape
    (20, 2)
    >>> model.score(X[80:], y[80:]) > 0.8
    True
    """
