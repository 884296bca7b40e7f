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
from pyrogrove.datasets.features.columns import Column
from pyrogrove.datasets.features.covariates import Covariates
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.features.moderators import Moderator
from pyrogrove.datasets.features.volumes import VolumeTerms
from pyrogrove.datasets.geometry.grayordinates import Grayordinates
from pyrogrove.datasets.geometry.grids import Frame
from pyrogrove.datasets.geometry.mesh import Mesh
from pyrogrove.datasets.maskers.base import Masker
from pyrogrove.datasets.maskers.layered import LayeredSpace
from pyrogrove.datasets.maskers.profiles import ProfileMasker
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.datasets.maskers.surfaces import SurfaceMasker
from pyrogrove.datasets.rows.images import ImageRange
from pyrogrove.datasets.rows.ranges import Ranges
from pyrogrove.datasets.studies.study import Layout
from pyrogrove.inference import HMC, MAP, NUTS, PSGLD, SGHMC, SGLD, SVI, Cyclical, PolynomialDecay
from pyrogrove.inference.backend import Backend
from pyrogrove.inference.runs import FinalState
from pyrogrove.inputs.images import ImageMasker
from pyrogrove.inputs.tables import TableMasker
from pyrogrove.models import SVNN, BayesianTrees, Network, SpatialPrior
from pyrogrove.models.intercepts import Intercepts
from pyrogrove.models.likelihoods import Bernoulli, Categorical, Likelihood
from pyrogrove.models.likelihoods.outcome import FAMILIES, Outcome
from pyrogrove.models.likelihoods.warp import Warp
from pyrogrove.models.noise import NoiseByFeature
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
from pyrogrove.models.svnn.moderation import Moderation
from pyrogrove.models.tables.forests import Forests
from pyrogrove.models.tables.gaussian_process import GaussianProcess
from pyrogrove.models.tables.model import TableModel
from pyrogrove.models.tables.networks import NetworkDraws, Networks
from pyrogrove.models.tables.pipeline import Pipeline, SingleTree
from pyrogrove.models.tables.stack import Blend, Learners, NoiseShape, Stack, TreeLearners
from pyrogrove.models.tables.terms import TermDraws
from pyrogrove.models.trees.forest import Forest
from pyrogrove.posteriors.images import ImagePosterior
from pyrogrove.posteriors.tables import TablePosterior
from pyrogrove.utils.findings import Finding

FORMAT = 5


def attributes(fields: str) -> dict[str, str]:
    """Map each field's name in a file to its attribute."""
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
    "digest": Record(Digest, "rows log_likelihood mixing doubts=caveats withheld typical_draw counts"),
    "outcome": Record(Outcome, "likelihood observed offset scale classes warp effects_on_outcome reason"),
    "warp": Record(Warp, "values warped floor ceiling"),
    "finding": Record(Finding, "text kind facts"),
    "encoding": Record(Encoding, "columns names source named impute noun used ranges indexed"),
    "ranges": Record(Ranges, "ends limits deviation=sd values exact"),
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
    "image_posterior": Record(
        ImagePosterior,
        "masker model fit prior noise_by_feature draws slopes rule inclusion weight effect effect_sd class_effect "
        "missed final_state training",
    ),
    "image_masker": Record(
        ImageMasker,
        "space covariates centre varying sd nonzero image_range odd_rows n_features feature_names",
    ),
    "svnn": Record(
        SVNN,
        "prior likelihood image_scale activation dense_layers covariates intercepts softplus_beta "
        "bias_deviation=bias_sd typical_scale diffuse volume moderation",
    ),
    "moderation": Record(Moderation, "coding owners units sharpness"),
    "volume_scale": Record(VolumeScale, "terms sharpness"),
    "spatial_prior": Record(
        SpatialPrior,
        "basis units threshold inclusion_median inclusion_spread inclusion_rows interpolation gains scaling_power",
    ),
    "diffuse": Record(Diffuse, "gains outputs typical_scale interpolation column reliability sharpness"),
    "basis": Record(Basis, "factors length_scales index voxel_scale kept reach"),
    "spectral_basis": Record(
        SpectralBasis, "blocks deviations=coefficient_sds node_scales length_scales index voxel_scale reach"
    ),
    "joint_prior": Record(JointPrior, "parts scales share_spread"),
    "interpolation": Record(Interpolation, "corners shares steps fine"),
    "ending": Record(FinalState, "backend warmup thin batch_size device state generator"),
    "space": Record(Space, _SPACE),
    "layered_space": Record(LayeredSpace, f"{_SPACE} names scales lesions"),
    "surface": Record(SurfaceMasker, "mesh format grayordinates"),
    "profiles": Record(ProfileMasker, "shape"),
    "mesh": Record(Mesh, "sides sizes coordinates faces cortex inflated"),
    "grayordinates": Record(Grayordinates, "names structure vertex voxel sizes affine shape"),
    "frame_of_space": Record(Frame, "sform qform oriented to_qform"),
    "covariates": Record(Covariates, "encoding mean scale volume moderators"),
    "moderator": Record(Moderator, "position values"),
    "image_range": Record(ImageRange, "smallest largest farthest mean_sum greatest_sum mark"),
    "volume_terms": Record(VolumeTerms, "knots layer"),
    "training_inputs": Record(TrainingInputs, "rows images covariates"),
    "slopes": Record(Slopes, "mean products moderated"),
    "effect_rule": Record(EffectRule, "smallest_effect cluster_floor"),
    # Trees and networks
    "table_posterior": Record(
        TablePosterior,
        "masker model fit prior noise_by_feature inclusion_by_chain learner_weights support width mixture_size",
    ),
    "table_masker": Record(TableMasker, "encoding odd_rows"),
    "table_model": Record(TableModel, "outcome stages terms against_rest"),
    "pipeline": Record(Pipeline, "features trees networks"),
    "term_draws": Record(TermDraws, "sites intercepts values deviations=group_sds"),
    "noise_by_feature": Record(NoiseByFeature, "columns knots heights"),
    "scaling": Record(Scaling, "centre spread"),
    "networks": Record(Networks, "members unsettled"),
    "network_draws": Record(NetworkDraws, "network weights mode"),
    "network": Record(Network, "inputs units likelihood scales intercepts"),
    "single_tree": Record(SingleTree, "tree columns scaling"),
    "stack": Record(Stack, "learners blend scaling features_feed noise_shape spread"),
    "learners": Record(Learners, "trees process baseline least_vote process_gain"),
    "tree_learners": Record(TreeLearners, "deep sparse extra"),
    "gaussian_process": Record(GaussianProcess, "rates centres weights on_rows"),
    "blend": Record(Blend, "weights intercept"),
    "noise_shape": Record(NoiseShape, "quantiles coefficients"),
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
    "geometry": Masker,
}

#: What an estimator may hold beside its parameters. The command line adds how its table was read, and the run's name.
HELD = "posterior=_posterior layout=_layout run=_run"

#: The record of each estimator's posterior.
ESTIMATORS = {
    f"{model}{task}": "image_posterior" if model in ("SVNN", "STGP") else "table_posterior"
    for model in ("SVNN", "STGP", "BNN", "BNT", "BayesianTree")
    for task in ("Regressor", "Classifier")
} | dict.fromkeys(("BNT1Regressor", "BNT2Regressor"), "table_posterior")
