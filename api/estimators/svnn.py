"""The spatially varying neural network, and its linear case, as scikit-learn estimators."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyrogrove.estimators.base import Classifier, Regressor
from pyrogrove.estimators.images import ImageEstimator
from pyrogrove.models.likelihoods import Likelihood


@dataclass(eq=False, repr=False, kw_only=True)
class SVNNRegressor(Regressor, ImageEstimator):
    """Predict a number from images, by a spatially varying neural network (Wu, Wu and Kang 2025).

    Parameters
    ----------
    hidden_units : int, default=None
        The number of spatial units (K in the paper). None gives 8, or two for each class if that is more.
    dense_layers : sequence of int, default=()
        The widths of ordinary layers after the spatial one.
    activation : {"relu", "tanh", "sigmoid"}, default="relu"
        The activation function of every hidden layer.
    family : str or Likelihood, default="auto"
        The distribution of the outcome. "auto" chooses it from the training outcome, and keeps results in the
        outcome's units. Otherwise give the name of a family, such as "gaussian", "student_t", "ordinal", "poisson",
        "negative_binomial" or "survival", or a `pyrogrove.models.Likelihood`.
    kernel : str or kernel object, default="matern"
        The covariance of the spatial prior: "matern" (ν = 1.5), "squared_exponential", "exponential",
        "modified_squared_exponential", or a kernel of `pyrogrove.models`.
    length_scale : float, default=None
        The kernel's length scale: in millimetres for images (along the mesh for a surface), in voxels for arrays, and
        in the coordinates' units for points. None learns it.
    prior_inclusion : float, default=None
        The prior probability that any unit uses a voxel. It is learnt if both this and `threshold` are None.
    threshold : float, default=None
        The soft threshold (ṽ in the paper) in standard deviations of the field, in the place of `prior_inclusion`.
    diffuse : "auto" or bool, default="auto"
        Whether to add a linear effect of all voxels, whose size is learnt. "auto" does so unless the images are
        lesion maps.
    scaling_power : "auto" or float, default="auto"
        Each voxel is divided by its standard deviation to this power, from 0 to 1. "auto" learns the power, and takes
        0 for lesion maps.
    mask : array, image or path, default=None
        The voxels to use. None takes those that vary and are finite.
    coordinates : array of shape (n_voxels, n_dimensions), default=None
        Where the columns of X lie, if they are not on a grid.
    mesh : "fsaverage5", nilearn mesh, or mesh files, default=None
        The surface that the images lie on, with the left hemisphere first. A `SurfaceImage` brings its own.
    profiles : "auto" or bool, default="auto"
        Whether an array's last axis runs along curves, such as tracts, which its other axes only number.
    image_columns : list of str, default=None
        The columns of a data frame that hold images. With several, every map gains a leading axis in that order.
    voxel_mm : float, default=None
        The size of the voxels to which the images are averaged down. None keeps their own.
    grid : {"auto", "voxels"}, default="auto"
        "auto" samples the weights of large images on a grid as fine as their prior, and interpolates them to the
        voxels. Where the residuals show finer detail, it refines that grid and samples again.
    impute : bool, default=False
        Whether to fill in missing voxels and covariates from the training rows, rather than refuse them.
    lesion_volume : "auto" or bool, default="auto"
        Whether to adjust for a smooth function of each image's sum, so that a region must matter beyond lesion size.
        "auto" does so for lesion maps.
    moderators : list of str, default=None
        The names of covariates, such as sex or age, with which the images' effect may vary. It is shrunk towards one
        common map, by as much as the data allow. `region_effects` then gives the effect at each level.
    random_effects : list of str, default=None
        The names of columns, such as a site or a subject, whose levels each get a random intercept. Ids that repeat
        get one without being named, unless this is an empty list.
    within_between : bool, default=True
        Whether the diffuse effect may differ within and between people, for repeated scans with a random intercept.
    keep_columns : list of str, default=None
        The names of columns to use as they are, although they look like ids or their labels differ only in spelling.
    allow_odd_rows : bool, default=False
        Whether only to warn of input that is otherwise refused, such as a missing-value code of 9999 or an image on
        another scale.
    inference : str or back end object, default="auto"
        "auto", "sghmc", "sgld", "psgld", "hmc", "nuts", "svi" or "map", or an object of `pyrogrove.inference`.
    chains : int, default=4
        The number of Markov chains.
    warmup, draws, thin : int, default=None
        Each chain makes `warmup + draws * thin` steps. Without `draws` and `thin`, Markov chains run until they have
        converged, or until their back end's most steps, which by default are 120,000.
    batch_size : int, default=None
        The rows in a minibatch. None takes all rows, except that "auto" inference takes minibatches of very large
        data.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where to sample, and to make predictions and maps.
    checkpoint : path, default=None
        A file in which sampling keeps its progress, and from which the same fit resumes.
    random_state : int, RandomState or Generator, default=None
        The seed. The same seed gives the same draws.
    n_jobs : int, default=None
        The number of threads. None uses all the cores that are allowed. No result depends on it.
    progress : bool, default=True
        Whether to show progress: bars on a terminal, and plain lines in a log.

    Attributes
    ----------
    inclusion_probability_ : array in the images' shape
        The posterior probability that a voxel has an effect of some size; see `select`.
    weight_probability_ : array in the images' shape
        The posterior probability that any unit gives the voxel a weight, however small.
    effect_, effect_sd_ : arrays in the images' shape
        The posterior mean and standard deviation of the change for one unit more of the voxel, averaged over the
        training images. That is a change in the outcome, or under a family with a link in its log rate, log time, log
        odds or probit. With more than two classes it is for the class that the voxel moves most, and `class_effect_`
        has them all.
    selection_caveats_ : tuple of Finding
        What a reader of the selected regions must know about this fit.
    draws_ : xarray.Dataset
        The model's standard normal sites, on (chain, draw, ...).
    space_ : Space
        The mask and geometry in use.
    masker_ : object
        What was learnt about the inputs, by which new rows are read.
    model_ : SVNN
        The Pyro program.
    posterior_ : object
        The draws, which give every answer.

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

    hidden_units: int | None = None
    dense_layers: Sequence[int] = ()
    activation: str = "relu"
    family: str | Likelihood = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class SVNNClassifier(Classifier, ImageEstimator):
    """Predict a class from images, by a spatially varying neural network (Wu, Wu and Kang 2025).

    Parameters
    ----------
    hidden_units : int, default=None
        The number of spatial units (K in the paper). None gives 8, or two for each class if that is more.
    dense_layers : sequence of int, default=()
        The widths of ordinary layers after the spatial one.
    activation : {"relu", "tanh", "sigmoid"}, default="relu"
        The activation function of every hidden layer.
    link : {"logit", "probit"}, default="logit"
        The link function. More than two classes need "logit", which is then the softmax.
    kernel : str or kernel object, default="matern"
        The covariance of the spatial prior: "matern" (ν = 1.5), "squared_exponential", "exponential",
        "modified_squared_exponential", or a kernel of `pyrogrove.models`.
    length_scale : float, default=None
        The kernel's length scale: in millimetres for images (along the mesh for a surface), in voxels for arrays, and
        in the coordinates' units for points. None learns it.
    prior_inclusion : float, default=None
        The prior probability that any unit uses a voxel. It is learnt if both this and `threshold` are None.
    threshold : float, default=None
        The soft threshold (ṽ in the paper) in standard deviations of the field, in the place of `prior_inclusion`.
    diffuse : "auto" or bool, default="auto"
        Whether to add a linear effect of all voxels, whose size is learnt. "auto" does so unless the images are
        lesion maps.
    scaling_power : "auto" or float, default="auto"
        Each voxel is divided by its standard deviation to this power, from 0 to 1. "auto" learns the power, and takes
        0 for lesion maps.
    mask : array, image or path, default=None
        The voxels to use. None takes those that vary and are finite.
    coordinates : array of shape (n_voxels, n_dimensions), default=None
        Where the columns of X lie, if they are not on a grid.
    mesh : "fsaverage5", nilearn mesh, or mesh files, default=None
        The surface that the images lie on, with the left hemisphere first. A `SurfaceImage` brings its own.
    profiles : "auto" or bool, default="auto"
        Whether an array's last axis runs along curves, such as tracts, which its other axes only number.
    image_columns : list of str, default=None
        The columns of a data frame that hold images. With several, every map gains a leading axis in that order.
    voxel_mm : float, default=None
        The size of the voxels to which the images are averaged down. None keeps their own.
    grid : {"auto", "voxels"}, default="auto"
        "auto" samples the weights of large images on a grid as fine as their prior, and interpolates them to the
        voxels. Where the residuals show finer detail, it refines that grid and samples again.
    impute : bool, default=False
        Whether to fill in missing voxels and covariates from the training rows, rather than refuse them.
    lesion_volume : "auto" or bool, default="auto"
        Whether to adjust for a smooth function of each image's sum, so that a region must matter beyond lesion size.
        "auto" does so for lesion maps.
    moderators : list of str, default=None
        The names of covariates, such as sex or age, with which the images' effect may vary. It is shrunk towards one
        common map, by as much as the data allow. `region_effects` then gives the effect at each level.
    random_effects : list of str, default=None
        The names of columns, such as a site or a subject, whose levels each get a random intercept. Ids that repeat
        get one without being named, unless this is an empty list.
    within_between : bool, default=True
        Whether the diffuse effect may differ within and between people, for repeated scans with a random intercept.
    keep_columns : list of str, default=None
        The names of columns to use as they are, although they look like ids or their labels differ only in spelling.
    allow_odd_rows : bool, default=False
        Whether only to warn of input that is otherwise refused, such as a missing-value code of 9999 or an image on
        another scale.
    inference : str or back end object, default="auto"
        "auto", "sghmc", "sgld", "psgld", "hmc", "nuts", "svi" or "map", or an object of `pyrogrove.inference`.
    chains : int, default=4
        The number of Markov chains.
    warmup, draws, thin : int, default=None
        Each chain makes `warmup + draws * thin` steps. Without `draws` and `thin`, Markov chains run until they have
        converged, or until their back end's most steps, which by default are 120,000.
    batch_size : int, default=None
        The rows in a minibatch. None takes all rows, except that "auto" inference takes minibatches of very large
        data.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where to sample, and to make predictions and maps.
    checkpoint : path, default=None
        A file in which sampling keeps its progress, and from which the same fit resumes.
    random_state : int, RandomState or Generator, default=None
        The seed. The same seed gives the same draws.
    n_jobs : int, default=None
        The number of threads. None uses all the cores that are allowed. No result depends on it.
    progress : bool, default=True
        Whether to show progress: bars on a terminal, and plain lines in a log.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The labels, in the order of `predict_proba`'s columns.
    inclusion_probability_ : array in the images' shape
        The posterior probability that a voxel has an effect of some size; see `select`.
    weight_probability_ : array in the images' shape
        The posterior probability that any unit gives the voxel a weight, however small.
    effect_, effect_sd_ : arrays in the images' shape
        The posterior mean and standard deviation of the change for one unit more of the voxel, averaged over the
        training images. That is a change in the outcome, or under a family with a link in its log rate, log time, log
        odds or probit. With more than two classes it is for the class that the voxel moves most, and `class_effect_`
        has them all.
    selection_caveats_ : tuple of Finding
        What a reader of the selected regions must know about this fit.
    draws_ : xarray.Dataset
        The model's standard normal sites, on (chain, draw, ...).
    space_ : Space
        The mask and geometry in use.
    masker_ : object
        What was learnt about the inputs, by which new rows are read.
    model_ : SVNN
        The Pyro program.
    posterior_ : object
        The draws, which give every answer.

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

    hidden_units: int | None = None
    dense_layers: Sequence[int] = ()
    activation: str = "relu"
    link: str = "logit"


@dataclass(eq=False, repr=False, kw_only=True)
class STGPRegressor(Regressor, ImageEstimator):
    """Predict a number from images, linearly, by a soft-thresholded Gaussian process (Kang, Reich and Staicu 2018).

    Parameters
    ----------
    family : str or Likelihood, default="auto"
        The distribution of the outcome. "auto" chooses it from the training outcome, and keeps results in the
        outcome's units. Otherwise give the name of a family, such as "gaussian", "student_t", "ordinal", "poisson",
        "negative_binomial" or "survival", or a `pyrogrove.models.Likelihood`.
    kernel : str or kernel object, default="matern"
        The covariance of the spatial prior: "matern" (ν = 1.5), "squared_exponential", "exponential",
        "modified_squared_exponential", or a kernel of `pyrogrove.models`.
    length_scale : float, default=None
        The kernel's length scale: in millimetres for images (along the mesh for a surface), in voxels for arrays, and
        in the coordinates' units for points. None learns it.
    prior_inclusion : float, default=None
        The prior probability that any unit uses a voxel. It is learnt if both this and `threshold` are None.
    threshold : float, default=None
        The soft threshold (ṽ in the paper) in standard deviations of the field, in the place of `prior_inclusion`.
    diffuse : "auto" or bool, default="auto"
        Whether to add a linear effect of all voxels, whose size is learnt. "auto" does so unless the images are
        lesion maps.
    scaling_power : "auto" or float, default="auto"
        Each voxel is divided by its standard deviation to this power, from 0 to 1. "auto" learns the power, and takes
        0 for lesion maps.
    mask : array, image or path, default=None
        The voxels to use. None takes those that vary and are finite.
    coordinates : array of shape (n_voxels, n_dimensions), default=None
        Where the columns of X lie, if they are not on a grid.
    mesh : "fsaverage5", nilearn mesh, or mesh files, default=None
        The surface that the images lie on, with the left hemisphere first. A `SurfaceImage` brings its own.
    profiles : "auto" or bool, default="auto"
        Whether an array's last axis runs along curves, such as tracts, which its other axes only number.
    image_columns : list of str, default=None
        The columns of a data frame that hold images. With several, every map gains a leading axis in that order.
    voxel_mm : float, default=None
        The size of the voxels to which the images are averaged down. None keeps their own.
    grid : {"auto", "voxels"}, default="auto"
        "auto" samples the weights of large images on a grid as fine as their prior, and interpolates them to the
        voxels. Where the residuals show finer detail, it refines that grid and samples again.
    impute : bool, default=False
        Whether to fill in missing voxels and covariates from the training rows, rather than refuse them.
    lesion_volume : "auto" or bool, default="auto"
        Whether to adjust for a smooth function of each image's sum, so that a region must matter beyond lesion size.
        "auto" does so for lesion maps.
    moderators : list of str, default=None
        The names of covariates, such as sex or age, with which the images' effect may vary. It is shrunk towards one
        common map, by as much as the data allow. `region_effects` then gives the effect at each level.
    random_effects : list of str, default=None
        The names of columns, such as a site or a subject, whose levels each get a random intercept. Ids that repeat
        get one without being named, unless this is an empty list.
    within_between : bool, default=True
        Whether the diffuse effect may differ within and between people, for repeated scans with a random intercept.
    keep_columns : list of str, default=None
        The names of columns to use as they are, although they look like ids or their labels differ only in spelling.
    allow_odd_rows : bool, default=False
        Whether only to warn of input that is otherwise refused, such as a missing-value code of 9999 or an image on
        another scale.
    inference : str or back end object, default="auto"
        "auto", "sghmc", "sgld", "psgld", "hmc", "nuts", "svi" or "map", or an object of `pyrogrove.inference`.
    chains : int, default=4
        The number of Markov chains.
    warmup, draws, thin : int, default=None
        Each chain makes `warmup + draws * thin` steps. Without `draws` and `thin`, Markov chains run until they have
        converged, or until their back end's most steps, which by default are 120,000.
    batch_size : int, default=None
        The rows in a minibatch. None takes all rows, except that "auto" inference takes minibatches of very large
        data.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where to sample, and to make predictions and maps.
    checkpoint : path, default=None
        A file in which sampling keeps its progress, and from which the same fit resumes.
    random_state : int, RandomState or Generator, default=None
        The seed. The same seed gives the same draws.
    n_jobs : int, default=None
        The number of threads. None uses all the cores that are allowed. No result depends on it.
    progress : bool, default=True
        Whether to show progress: bars on a terminal, and plain lines in a log.

    Attributes
    ----------
    inclusion_probability_ : array in the images' shape
        The posterior probability that a voxel has an effect of some size; see `select`.
    weight_probability_ : array in the images' shape
        The posterior probability that any unit gives the voxel a weight, however small.
    effect_, effect_sd_ : arrays in the images' shape
        The posterior mean and standard deviation of the change for one unit more of the voxel, averaged over the
        training images. That is a change in the outcome, or under a family with a link in its log rate, log time, log
        odds or probit. With more than two classes it is for the class that the voxel moves most, and `class_effect_`
        has them all.
    selection_caveats_ : tuple of Finding
        What a reader of the selected regions must know about this fit.
    draws_ : xarray.Dataset
        The model's standard normal sites, on (chain, draw, ...).
    space_ : Space
        The mask and geometry in use.
    masker_ : object
        What was learnt about the inputs, by which new rows are read.
    model_ : SVNN
        The Pyro program.
    posterior_ : object
        The draws, which give every answer.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove import STGPRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 6, 6))
    >>> y = X[:, 1:3, 1:3].sum((1, 2)) + 0.5 * rng.standard_normal(100)
    >>> model = STGPRegressor(length_scale=1, prior_inclusion=0.2, random_state=0, progress=False).fit(X, y)
    >>> model.predict_interval(X[:3], level=0.9).shape
    (3, 2)
    >>> np.argwhere(model.select(fdr=0.05).mask).tolist()
    [[1, 1], [1, 2], [2, 1], [2, 2]]
    """

    family: str | Likelihood = "auto"


@dataclass(eq=False, repr=False, kw_only=True)
class STGPClassifier(Classifier, ImageEstimator):
    """Predict a class from images, linearly, by a soft-thresholded Gaussian process (Kang, Reich and Staicu 2018).

    Parameters
    ----------
    link : {"logit", "probit"}, default="logit"
        The link function. More than two classes need "logit", which is then the softmax.
    kernel : str or kernel object, default="matern"
        The covariance of the spatial prior: "matern" (ν = 1.5), "squared_exponential", "exponential",
        "modified_squared_exponential", or a kernel of `pyrogrove.models`.
    length_scale : float, default=None
        The kernel's length scale: in millimetres for images (along the mesh for a surface), in voxels for arrays, and
        in the coordinates' units for points. None learns it.
    prior_inclusion : float, default=None
        The prior probability that any unit uses a voxel. It is learnt if both this and `threshold` are None.
    threshold : float, default=None
        The soft threshold (ṽ in the paper) in standard deviations of the field, in the place of `prior_inclusion`.
    diffuse : "auto" or bool, default="auto"
        Whether to add a linear effect of all voxels, whose size is learnt. "auto" does so unless the images are
        lesion maps.
    scaling_power : "auto" or float, default="auto"
        Each voxel is divided by its standard deviation to this power, from 0 to 1. "auto" learns the power, and takes
        0 for lesion maps.
    mask : array, image or path, default=None
        The voxels to use. None takes those that vary and are finite.
    coordinates : array of shape (n_voxels, n_dimensions), default=None
        Where the columns of X lie, if they are not on a grid.
    mesh : "fsaverage5", nilearn mesh, or mesh files, default=None
        The surface that the images lie on, with the left hemisphere first. A `SurfaceImage` brings its own.
    profiles : "auto" or bool, default="auto"
        Whether an array's last axis runs along curves, such as tracts, which its other axes only number.
    image_columns : list of str, default=None
        The columns of a data frame that hold images. With several, every map gains a leading axis in that order.
    voxel_mm : float, default=None
        The size of the voxels to which the images are averaged down. None keeps their own.
    grid : {"auto", "voxels"}, default="auto"
        "auto" samples the weights of large images on a grid as fine as their prior, and interpolates them to the
        voxels. Where the residuals show finer detail, it refines that grid and samples again.
    impute : bool, default=False
        Whether to fill in missing voxels and covariates from the training rows, rather than refuse them.
    lesion_volume : "auto" or bool, default="auto"
        Whether to adjust for a smooth function of each image's sum, so that a region must matter beyond lesion size.
        "auto" does so for lesion maps.
    moderators : list of str, default=None
        The names of covariates, such as sex or age, with which the images' effect may vary. It is shrunk towards one
        common map, by as much as the data allow. `region_effects` then gives the effect at each level.
    random_effects : list of str, default=None
        The names of columns, such as a site or a subject, whose levels each get a random intercept. Ids that repeat
        get one without being named, unless this is an empty list.
    within_between : bool, default=True
        Whether the diffuse effect may differ within and between people, for repeated scans with a random intercept.
    keep_columns : list of str, default=None
        The names of columns to use as they are, although they look like ids or their labels differ only in spelling.
    allow_odd_rows : bool, default=False
        Whether only to warn of input that is otherwise refused, such as a missing-value code of 9999 or an image on
        another scale.
    inference : str or back end object, default="auto"
        "auto", "sghmc", "sgld", "psgld", "hmc", "nuts", "svi" or "map", or an object of `pyrogrove.inference`.
    chains : int, default=4
        The number of Markov chains.
    warmup, draws, thin : int, default=None
        Each chain makes `warmup + draws * thin` steps. Without `draws` and `thin`, Markov chains run until they have
        converged, or until their back end's most steps, which by default are 120,000.
    batch_size : int, default=None
        The rows in a minibatch. None takes all rows, except that "auto" inference takes minibatches of very large
        data.
    device : {"auto", "cpu", "cuda"}, default="auto"
        Where to sample, and to make predictions and maps.
    checkpoint : path, default=None
        A file in which sampling keeps its progress, and from which the same fit resumes.
    random_state : int, RandomState or Generator, default=None
        The seed. The same seed gives the same draws.
    n_jobs : int, default=None
        The number of threads. None uses all the cores that are allowed. No result depends on it.
    progress : bool, default=True
        Whether to show progress: bars on a terminal, and plain lines in a log.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The labels, in the order of `predict_proba`'s columns.
    inclusion_probability_ : array in the images' shape
        The posterior probability that a voxel has an effect of some size; see `select`.
    weight_probability_ : array in the images' shape
        The posterior probability that any unit gives the voxel a weight, however small.
    effect_, effect_sd_ : arrays in the images' shape
        The posterior mean and standard deviation of the change for one unit more of the voxel, averaged over the
        training images. That is a change in the outcome, or under a family with a link in its log rate, log time, log
        odds or probit. With more than two classes it is for the class that the voxel moves most, and `class_effect_`
        has them all.
    selection_caveats_ : tuple of Finding
        What a reader of the selected regions must know about this fit.
    draws_ : xarray.Dataset
        The model's standard normal sites, on (chain, draw, ...).
    space_ : Space
        The mask and geometry in use.
    masker_ : object
        What was learnt about the inputs, by which new rows are read.
    model_ : SVNN
        The Pyro program.
    posterior_ : object
        The draws, which give every answer.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove import STGPClassifier
    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 6, 6))
    >>> y = np.where(X[:, 1:3, 1:3].sum((1, 2)) > 0, "case", "control")
    >>> model = STGPClassifier(length_scale=1, prior_inclusion=0.2, random_state=0, progress=False).fit(X[:80], y[:80])
    >>> model.predict_proba(X[80:]).shape
    (20, 2)
    >>> model.score(X[80:], y[80:]) > 0.8
    True
    """

    link: str = "logit"
