"""From posterior draws to answers: diagnostics, selections, scores, plots and the report."""

from pyrogrove.analysis.evaluation import Evaluation
from pyrogrove.analysis.explanations.results import Explanation, PartialDependence
from pyrogrove.analysis.selection.fdr import select_fdr
from pyrogrove.analysis.selection.features import FeatureSelection
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.analysis.selection.voxels import Selection, Stability
from pyrogrove.analysis.validation import CrossValidation, PermutationTest
from pyrogrove.utils.findings import Finding

__all__ = [
    "CrossValidation",
    "Evaluation",
    "Explanation",
    "FeatureSelection",
    "Finding",
    "PartialDependence",
    "PermutationTest",
    "Regions",
    "Selection",
    "Stability",
    "select_fdr",
]
