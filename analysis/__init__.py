"""From posterior draws to answers: diagnostics, selections, metrics, plots and the report."""

from pyrogrove.analysis.metrics import regression_metrics
from pyrogrove.analysis.selection.fdr import select_fdr
from pyrogrove.analysis.selection.features import FeatureSelection
from pyrogrove.analysis.selection.voxels import Selection
from pyrogrove.analysis.validation import CrossValidation, PermutationTest
from pyrogrove.datasets.findings import Finding

__all__ = [
    "CrossValidation",
    "FeatureSelection",
    "Finding",
    "PermutationTest",
    "Selection",
    "regression_metrics",
    "select_fdr",
]
