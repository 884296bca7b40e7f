"""The schema contract: all that a model file of the current format holds, by name.

The names on this page are the format; the classes and attributes that they stand for may be renamed. "saved=own"
is a field that has another name in the file than in its class. A record lists every argument of its class, so no
constant of a saved model is ever taken from a default.
"""

import inspect
from typing import NamedTuple

from pyrogrove.analysis.effects import Slopes
from pyrogrove.analysis.explanations.debiasing import TrainingInputs
from pyrogrove.analysis.posterior.fit import Digest, Fit
from pyrogrove.analysis.selection.inclusion import EffectRule
from pyrogrove.datasets.geometry.base import Geometry
from pyrogrove.datasets.geometry.frames import Frame
from pyrogrove.datasets.geometry.grayordinates import Grayordinates
from pyrogrove.datasets.geometry.layered import LayeredSpace
from pyrogrove.datasets.geometry.mesh import Mesh
from pyrogrove.datasets.geometry.profiles import Profiles
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.datasets.geometry.surface import Surface
from pyrogrove.datasets.rows.images import ImageRange
from pyrogrove.datasets.rows.ranges import Ranges
from pyrogrove.datasets.tables.covariates import Covariates
from pyrogrove.datasets.tables.encoding import Column, Encoding
from pyrogrove.datasets.tables.study import Layout
from pyrogrove.datasets.tables.volumes import VolumeTerms
from pyrogrove.inference import HMC, MAP, NUTS, PSGLD, SGHMC, SGLD, SVI, Cyclical, PolynomialDecay
from pyrogrove.inference.backend import Backend
from pyrogrove.inference.runs import FinalState
from pyrogrove.inference.stack.blending import Blend, NoiseShape
from pyrogrove.inference.stack.cross_fitted import Stack
from pyrogrove.inference.stack.gaussian_process import GaussianProcess
from pyrogrove.inference.stack.learners import Learners, TreeLearners
from pyrogrove.inference.stack.networks import Member, Networks
from pyrogrove.inference.stack.noise import NoiseByFeature
from pyrogrove.inference.stack.pipeline import Pipeline
from pyrogrove.inference.stack.published import SingleTree
from pyrogrove.inference.trees.forests import Forests
from pyrogrove.inference.trees.mixed import Mixed
from pyrogrove.inference.trees.posterior import TreeDraws
from pyrogrove.inference.trees.terms import TermDraws
from pyrogrove.models import SVNN, BayesianTrees, Network, SpatialPrior
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import Bernoulli, Categorical, Likelihood
from pyrogrove.models.likelihoods.outcome import FAMILIES, Outcome
from pyrogrove.models.likelihoods.warp import Warp
from pyrogrove.models.scaling import Scaling
from pyrogrove.models.spatial.basis import Basis
from pyrogrove.models.spatial.coarsening import Interpolation
from pyrogrove.models.spatial.diffuse import Diffuse
from pyrogrove.models.spatial.joint import JointPrior
from pyrogrove.models.spatial.kernels import (
    Exponential,
    Kernel,
    Matern,
    ModifiedSquaredExponential,
    SquaredExponential,
)
from pyrogrove.models.spatial.spectral import SpectralBasis
from pyrogrove.models.svnn.model import VolumeScale
from pyrogrove.models.trees.forest import Forest
from pyrogrove.utils.findings import Finding

FORMAT = 3


def attributes(fields: str) -> dict[str, str]:
    """Each field's name in a file, and its attribute."""
    return {field.split("=")[0]: field.split("=")[-1] for field in fields.split()}


class Record(NamedTuple):
    """A class that is rebuilt from its `fields`."""

    cls: type
    fields: str = ""


def _of_family(cls: type) -> Record:
    """A family is saved under its registered name, with all of its arguments under theirs."""
    return Record(cls, " ".join(inspect.signature(cls).parameters))


_LANGEVIN = "step_size step_scale schedule"
_SPACE = "mask affine coordinates spacing notes means resampled mask_given sparse own_geometry frame"
RECORDS = {
    # Every fit
    "fit": Record(Fit, "outcome posterior sample_stats backend markov monitored problems extendable digest"),
    "digest": Record(Digest, "rows log_likelihood mixing doubts withheld typical_draw"),
    "outcome": Record(Outcome, "likelihood observed offset scale classes warp effects_on_outcome reason"),
    "warp": Record(Warp, "values warped floor ceiling"),
    "finding": Record(Finding, "text kind facts"),
    "encoding": Record(Encoding, "columns names source named impute noun used ranges indexed"),
    "ranges": Record(Ranges, "ends limits deviation values exact"),
    "column": Record(
        Column, "position levels shares skip fill indicator grouping merged exact rows inferred"
    ),
    "layout": Record(Layout, "outcome id_column images kinds recode decimal common_recode"),
    "intercepts": Record(Intercepts, "levels median"),
    # Likelihoods
    **{name: _of_family(type(family)) for name, family in FAMILIES.items()},
    "bernoulli": Record(Bernoulli, "link"),
    "categorical": Record(Categorical, "classes"),
    # Images
    "svnn": Record(
        SVNN,
        "prior likelihood image_scale activation dense_layers covariates intercepts softplus_beta bias_deviation "
        "typical_scale diffuse volume",
    ),
    "volume_scale": Record(VolumeScale, "terms sharpness"),
    "spatial_prior": Record(
        SpatialPrior,
        "basis units threshold inclusion_median inclusion_spread inclusion_rows interpolation gains scaling_power",
    ),
    "diffuse": Record(Diffuse, "gains outputs typical_scale interpolation column reliability sharpness"),
    "basis": Record(Basis, "factors length_scales index voxel_scale kept reach"),
    "spectral_basis": Record(
        SpectralBasis, "blocks deviations node_scales length_scales index voxel_scale reach"
    ),
    "joint_prior": Record(JointPrior, "parts scales share_spread"),
    "interpolation": Record(Interpolation, "corners shares steps fine"),
    "ending": Record(FinalState, "backend warmup thin batch_size device state generator"),
    "space": Record(Space, _SPACE),
    "layered_space": Record(LayeredSpace, f"{_SPACE} names scales lesions"),
    "surface": Record(Surface, "mesh format grayordinates"),
    "profiles": Record(Profiles, "shape"),
    "mesh": Record(Mesh, "sides sizes coordinates faces cortex inflated"),
    "grayordinates": Record(Grayordinates, "names structure vertex voxel sizes affine shape"),
    "frame_of_space": Record(Frame, "sform qform oriented to_qform"),
    "covariates": Record(Covariates, "encoding mean scale volume"),
    "image_range": Record(ImageRange, "smallest largest farthest mean_sum greatest_sum mark"),
    "volume_terms": Record(VolumeTerms, "knots layer"),
    "training_inputs": Record(TrainingInputs, "rows images covariates"),
    "slopes": Record(Slopes, "mean products"),
    "effect_rule": Record(EffectRule, "smallest_effect cluster_floor"),
    # Trees and networks
    "pipeline": Record(Pipeline, "features outcome trees networks"),
    "mixed": Record(Mixed, "outcome stages terms against_rest"),
    "term_draws": Record(TermDraws, "sites intercepts values deviations"),
    "noise_by_feature": Record(NoiseByFeature, "columns knots heights"),
    "scaling": Record(Scaling, "centre spread"),
    "networks": Record(Networks, "members unsettled"),
    "network_draws": Record(Member, "network weights noise mode terms"),
    "network": Record(Network, "inputs units likelihood scales intercepts"),
    "single_tree": Record(SingleTree, "tree columns scaling"),
    "stack": Record(Stack, "learners blend scaling features_feed noise_shape spread"),
    "learners": Record(Learners, "trees process baseline least_vote process_gain"),
    "tree_learners": Record(TreeLearners, "deep sparse extra"),
    "gaussian_process": Record(GaussianProcess, "rates centres weights on_rows"),
    "blend": Record(Blend, "weights intercept"),
    "noise_shape": Record(NoiseShape, "quantiles coefficients"),
    "tree_draws": Record(TreeDraws, "forests noise outcome"),
    "forests": Record(Forests, "models forests"),
    "forest": Record(Forest, "roots feature threshold child value"),
    "tree_prior": Record(
        BayesianTrees,
        "n_trees noise split_probability depth_penalty scale noise_scale noise_df offset sparse source "
        "min_samples_leaf max_depth likelihood intercepts",
    ),
    # Objects among an estimator's parameters
    "squared_exponential": Record(SquaredExponential),
    "exponential": Record(Exponential),
    "matern": Record(Matern, "smoothness"),
    "modified_squared_exponential": Record(ModifiedSquaredExponential, "a b degree"),
    "sghmc": Record(SGHMC, f"{_LANGEVIN} friction"),
    "sgld": Record(SGLD, _LANGEVIN),
    "psgld": Record(PSGLD, _LANGEVIN),
    "hmc": Record(HMC, "target_accept duration max_steps"),
    "nuts": Record(NUTS, "target_accept max_tree_depth"),
    "svi": Record(SVI, "guide rank learning_rate"),
    "map": Record(MAP, "learning_rate"),
    "cyclical": Record(Cyclical, "period floor"),
    "polynomial_decay": Record(PolynomialDecay, "offset power"),
}

#: A subclass of one of these that has no record is saved by its name and attributes, and found again by that name.
EXTENSIBLE: dict[str, type] = {
    "likelihood": Likelihood,
    "kernel": Kernel,
    "backend": Backend,
    "geometry": Geometry,
}

_ANY = (
    "fit=_fit prior=_prior n_features=n_features_in_ feature_names=feature_names_in_ layout=_layout run=_run "
    "odd_rows=_odd_rows"
)
_IMAGES = (
    f"{_ANY} model=model_ draws=draws_ space=space_ covariates=_covariates centre=_centre varying=_varying "
    "slopes=_slopes rule=_rule inclusion=inclusion_probability_ weight=weight_probability_ effect=effect_ "
    "effect_sd=effect_sd_ class_effect=class_effect_ ending=_ending missed=_missed "
    "deviation=_deviation nonzero=_nonzero image_range=_image_range training=_training "
    "noise_by_feature=_noise_by_feature"
)
_TABLES = f"{_ANY} encoding=_encoding classes=classes_ mixture_size=_mixture_size noise_by_feature=_noise_by_feature"
_SELECTING = f"{_TABLES} inclusion_by_chain=_inclusion inclusion=inclusion_probability_"
#: What each estimator holds beside its parameters. One that has no such attribute leaves it out.
ESTIMATORS = {
    name: fields
    for names, fields in {
        "SVNNRegressor SVNNClassifier STGPRegressor STGPClassifier": _IMAGES,
        "BNNRegressor BNNClassifier": f"{_TABLES} pipeline=_pipeline",
        "BNTRegressor BNTClassifier": f"{_SELECTING} pipeline=_pipeline learner_weights=learner_weights_",
        "BNT1Regressor BNT2Regressor": f"{_SELECTING} pipeline=_pipeline support=support_ width=hidden_units_",
        "BayesianTreeRegressor BayesianTreeClassifier": f"{_SELECTING} trees=_trees",
    }.items()
    for name in names.split()
}
