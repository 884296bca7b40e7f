"""The only classes that a model file can name, and the modules that hold them today.

A name here is part of the file format: a class may move, but it keeps its name and its fields.
"""

_BY_MODULE = {
    "_image_estimators": ("SVNNRegressor", "SVNNClassifier", "STGPRegressor", "STGPClassifier"),
    "_neural_trees": ("BNTRegressor", "BNTClassifier"),
    "_published_trees": ("BNT1Regressor", "BNT2Regressor"),
    "_bayesian_trees": ("BayesianTreeRegressor", "BayesianTreeClassifier"),
    "_networks": ("BNNRegressor", "BNNClassifier"),
    "_covariates": ("Covariates",),
    "_image_outcome": ("Outcome",),
    "analysis.effects": ("Slopes",),
    "_cross_fitting": ("Learners", "_Trees"),
    "_forests": ("Forests",),
    "_network_stage": ("Member", "Networks"),
    "_scaling": ("Scaling",),
    "analysis.fit": ("Fit",),
    "datasets.encoding": ("Encoding", "_Column"),
    "datasets.space": ("Space",),
    "datasets.study": ("Layout",),
    "inference": ("HMC", "MAP", "NUTS", "PSGLD", "SGHMC", "SGLD", "SVI", "Cyclical", "PolynomialDecay"),
    "inference.gaussian_process": ("GaussianProcess",),
    "inference.stacking": ("Blend", "NoiseShape"),
    "models.basis": ("Basis",),
    "models.kernels": ("SquaredExponential", "Exponential", "Matern", "ModifiedSquaredExponential"),
    "models.likelihoods": ("Gaussian", "Bernoulli", "Categorical", "Poisson"),
    "models.network": ("Network",),
    "models.spatial_prior": ("SpatialPrior",),
    "models.svnn": ("SVNN",),
    "models.tree_arrays": ("Forest",),
    "models.trees": ("BayesianTrees",),
}
HOMES = {name: module for module, names in _BY_MODULE.items() for name in names}
