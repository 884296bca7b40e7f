"""What a report is made from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.explanations.debiasing import TrainingInputs
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.selection.features import FeatureEvidence
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.analysis.selection.voxels import Selection, VoxelEvidence
from pyrogrove.analysis.validation import CrossValidation, PermutationTest
from pyrogrove.datasets.features.covariates import Covariates
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.images.atlases import Atlas
from pyrogrove.datasets.studies.study import Study
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.utils.findings import Finding, anonymous


@dataclass(frozen=True)
class ImageFacts:
    """What the report needs to know of an image model in particular.

    The regions' effects are `corrected` for shrinkage if the model has its training images. `volume_terms` name the
    covariates that adjust for lesion volume. For lesion maps, `lesioned` is each voxel's lesion overlap. `steps` are
    the chains' warm-up, thinning and batch size. Files of format 1 have neither `lesioned` nor `steps`. `caveats` are
    the warnings that this fit's settings attach to its regions.
    """

    model: SVNN
    regions: Regions
    region_effects: Callable[..., pd.DataFrame]
    corrected: bool
    volume_terms: list[str]
    lesioned: np.ndarray | None
    steps: tuple[int, int, int] | None
    caveats: tuple[Finding, ...]
    moderators: list[str]


@dataclass(frozen=True)
class Subject:
    """The fitted estimator, as far as a report describes it.

    `name` is its class, `maker` the package and its version, and `inputs` says how many voxels or features it read.
    `evidence` is None if it selects nothing. `notes` describe how it read its inputs, and `odd_rows` are the findings
    of the input checks. `encoding` is that of its features or covariates. An image model may also have standardised
    `covariates`, and with its private part `training` inputs.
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
    encoding: Encoding | None = None
    covariates: Covariates | None = None
    training: TrainingInputs | None = None

    @property
    def given_rows(self) -> int:
        """The number of rows that the fit was given, including the repeats that it left out."""
        repeats = (anonymous(found) for found in self.odd_rows if found.kind == "repeats_left_out")
        return self.fit.rows + sum(found.facts["count"] for found in repeats)


@dataclass(frozen=True)
class Request:
    """The arguments of an estimator's `report`, and the facts about its `images` if the caller has them already."""

    fdr: float
    level: float
    atlas: Atlas | None
    background: Any
    study: Study | None
    validation: CrossValidation | None
    stability: Selection | None
    permutation: PermutationTest | None
    images: ImageFacts | None = None

    @property
    def outcome(self) -> str | None:
        """The outcome's name, if a study gives it."""
        return None if self.study is None else self.study.layout.outcome

    @property
    def caveats(self) -> tuple[Finding, ...]:
        """The caveats that the study's design attaches to any selection."""
        return () if self.study is None else self.study.caveats
