"""From posterior draws to answers: diagnostics, selections, metrics, plots and the report."""

from pyrogrove.analysis.fdr import select_fdr
from pyrogrove.analysis.feature_selection import FeatureSelection
from pyrogrove.analysis.metrics import regression_metrics
from pyrogrove.analysis.selection import Selection
from pyrogrove.analysis.validation import CrossValidation, PermutationTest

__all__ = [
    "CrossValidation",
    "FeatureSelection",
    "PermutationTest",
    "Selection",
    "regression_metrics",
    "select_fdr",
]
