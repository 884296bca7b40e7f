"""The names that `pyrogrove` offers."""

from pyrogrove.estimators.bayesian_trees import BayesianTreeClassifier, BayesianTreeRegressor
from pyrogrove.estimators.loading import load
from pyrogrove.estimators.networks import BNNClassifier, BNNRegressor
from pyrogrove.estimators.neural_trees import BNTClassifier, BNTRegressor
from pyrogrove.estimators.permutation_selection import select_by_permutation
from pyrogrove.estimators.published_trees import BNT1Regressor, BNT2Regressor
from pyrogrove.estimators.svnn import STGPClassifier, STGPRegressor, SVNNClassifier, SVNNRegressor
from pyrogrove.validation.calibration import check_calibration
from pyrogrove.validation.comparison import OutcomeComparison
from pyrogrove.validation.cross_validation import cross_validate
from pyrogrove.validation.outcomes import compare_outcomes
from pyrogrove.validation.permutation import permutation_test
from pyrogrove.validation.power import PowerCurve
from pyrogrove.validation.splits import TrainOnOneGroup
from pyrogrove.validation.stability import stability_selection

__all__ = [
    "BNNClassifier",
    "BNNRegressor",
    "BNT1Regressor",
    "BNT2Regressor",
    "BNTClassifier",
    "BNTRegressor",
    "BayesianTreeClassifier",
    "BayesianTreeRegressor",
    "OutcomeComparison",
    "PowerCurve",
    "STGPClassifier",
    "STGPRegressor",
    "SVNNClassifier",
    "SVNNRegressor",
    "TrainOnOneGroup",
    "check_calibration",
    "compare_outcomes",
    "cross_validate",
    "load",
    "permutation_test",
    "select_by_permutation",
    "stability_selection",
]
