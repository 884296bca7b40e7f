"""What a report is made from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.selection.features import FeatureEvidence
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.analysis.selection.voxels import Selection, VoxelEvidence
from pyrogrove.analysis.validation import CrossValidation, PermutationTest
from pyrogrove.datasets.images.atlases import Atlas
from pyrogrove.datasets.tables.study import Study
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.utils.findings import Finding


@dataclass(frozen=True)
class ImageFacts:
    """What only an image model has.

    The regions' effects are `corrected` if the model has its training images.
    `volume_terms` name the covariates by which it is adjusted for lesion volume. `lesioned` counts the lesions at a
    point of each voxel, if the images are lesion maps. `steps` are the chains' warm-up, thinning and batch size. Files
    of format 1 have neither. `doubts` are those that this fit casts on its regions.
    """

    model: SVNN
    regions: Regions
    region_effects: Callable[[Any, float], pd.DataFrame]
    corrected: bool
    volume_terms: list[str]
    lesioned: np.ndarray | None
    steps: tuple[int, int, int] | None
    doubts: tuple[Finding, ...]


@dataclass(frozen=True)
class Subject:
    """All that a report tells of an estimator.

    `name` is its class, `maker` the package and version, and `inputs` how many voxels or features it read.
    `evidence` is None for one that selects nothing, and `notes` are on how it read its inputs.
    """

    name: str
    maker: str
    settings: dict[str, Any]
    inputs: str
    fit: Fit
    evidence: VoxelEvidence | FeatureEvidence | None
    notes: tuple[Finding, ...]
    images: ImageFacts | None
    odd_rows: tuple[Finding, ...]


@dataclass(frozen=True)
class Request:
    """The arguments of an estimator's `report`."""

    fdr: float
    level: float
    atlas: Atlas | None
    background: Any
    study: Study | None
    validation: CrossValidation | None
    stability: Selection | None
    permutation: PermutationTest | None

    @property
    def outcome(self) -> str | None:
        """Its name, if that is known."""
        return None if self.study is None else self.study.layout.outcome
