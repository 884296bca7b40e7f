"""What the posteriors of image models and of table models answer alike."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import xarray as xr
from scipy import special

from pyrogrove import __version__
from pyrogrove.analysis import messages
from pyrogrove.analysis.explanations.results import Explanation
from pyrogrove.analysis.posterior.diagnostics import diagnose
from pyrogrove.analysis.posterior.disclosure import without_names
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.report.subject import ImageFacts, Request, Subject
from pyrogrove.analysis.selection.features import FeatureEvidence
from pyrogrove.analysis.selection.voxels import VoxelEvidence
from pyrogrove.datasets.images.atlases import Atlas
from pyrogrove.models.likelihoods.outcome import Outcome, Summary
from pyrogrove.models.noise import NoiseByFeature
from pyrogrove.utils.findings import Finding

if TYPE_CHECKING:
    from pyrogrove.analysis.report.verdict import Verdict

#: A function from the draws at some rows, and the positions of those rows, to an answer for each row.
Question = Callable[[Summary, np.ndarray], np.ndarray]


class Options(NamedTuple):
    """Those of an estimator's parameters that still act after the fit."""

    device: str = "cpu"
    n_jobs: int | None = None
    image_columns: Any = None
    allow_odd_rows: bool = False


@dataclass(eq=False, repr=False, kw_only=True)
class Posterior(ABC):
    """A fitted model. A subclass says how it reaches the draws at new rows, and every prediction follows from those.

    `fit` has the draws at the training rows. `prior` has draws under the same names, which are made in the fit
    because the training rows are not kept.
    """

    masker: Any
    fit: Fit
    prior: xr.Dataset
    noise_by_feature: NoiseByFeature | None = None
    options = Options()

    def with_options(self, options: Options) -> Self:
        bound = copy.copy(self)
        bound.options = options
        return bound

    @property
    def outcome(self) -> Outcome:
        return self.fit.outcome

    @abstractmethod
    def answer(self, question: Question, X: Any, covariates: Any) -> np.ndarray:
        """Answer for each row, from draws in which whatever the row lacks is drawn too."""

    @abstractmethod
    def mean(self, X: Any, covariates: Any) -> np.ndarray:
        """Give each row's posterior mean outcome, or its class probabilities."""

    @abstractmethod
    def expected_draws(self, X: Any, covariates: Any) -> np.ndarray:
        """Give each draw's expected outcomes, (draws, rows), or class probabilities, (draws, rows, classes)."""

    @abstractmethod
    def contributions(self, X: Any, covariates: Any, label: Any) -> Explanation:
        """Split each row's `mean` into what its inputs add."""

    @abstractmethod
    def evidence(self) -> VoxelEvidence | FeatureEvidence | None:
        """Give what a selection is made from, if the model selects."""

    @abstractmethod
    def described_inputs(self) -> tuple[str, tuple[Finding, ...]]:
        """Say how many voxels or features were read, and give the notes on them."""

    def image_facts(self, fdr: float) -> ImageFacts | None:
        """Give what the report tells of an image model alone."""
        return None

    def predict(self, X: Any, covariates: Any) -> np.ndarray:
        if not self.outcome.likelihood.predicts_median:
            return self.mean(X, covariates)
        return self.answer(lambda summary, _: self.outcome.quantiles(summary, (0.5,))[:, 0], X, covariates)

    def interval(self, X: Any, covariates: Any, level: float) -> np.ndarray:
        ends = self.answer(lambda summary, _: self.outcome.interval(summary, level), X, covariates)
        return self.outcome.likelihood.named(ends)

    def ask_family(self, method: Callable[..., np.ndarray], X: Any, covariates: Any) -> np.ndarray:
        """Answer by one of the family's own methods, which takes the predictor and the family's sites."""
        return self.answer(lambda summary, _: self.outcome.ask(method, summary), X, covariates)

    def log_scores(self, X: Any, observed: np.ndarray, covariates: Any = None) -> np.ndarray:
        """Give the log predictive density of each row's outcome, which is given as the family's `read` gives it."""

        def of_mixture(summary: Summary, rows: np.ndarray) -> np.ndarray:
            each = replace(self.outcome, observed=observed[rows]).log_density(summary)
            return special.logsumexp(each, axis=0, b=1 / len(each))

        return self.answer(of_mixture, X, covariates)

    def explain(self, X: Any, covariates: Any, label: Any) -> Explanation:
        """Where the prediction is a median, the contributions to the mean are scaled so that they add up to it."""
        why = self.contributions(X, covariates, label)
        if not self.outcome.likelihood.predicts_median:
            return why
        total = why.baseline + why.maps.reshape(len(why.maps), -1).sum(1) + why.covariates
        factor = self.predict(X, covariates) / total
        parts = {name: getattr(why, name) for name in ("baseline", "maps", "maps_sd", "covariates")}
        return replace(why, **{name: (x.T * factor.astype(x.dtype)).T for name, x in parts.items()})

    def write_report(
        self, path: Path, name: str, settings: dict[str, Any], request: Request
    ) -> "list[Verdict]":
        """Write the report of an estimator of this `name` and these `settings`, and give its verdicts."""
        from pyrogrove.analysis.report.sections import (
            write_model_report,  # it imports matplotlib, which is slow
        )

        inputs, notes = self.described_inputs()
        fit = replace(
            self.fit, posterior=without_names(self.fit.posterior, self.masker.encoding, self.fit.rows)
        )
        maker, images = f"pyrogrove {__version__}", request.images or self.image_facts(request.fdr)
        masker = self.masker
        predictors = masker.encoding, getattr(masker, "covariates", None), getattr(self, "training", None)
        subject = Subject(
            name, maker, settings, inputs, fit, self.evidence(), notes, images, masker.odd_rows, *predictors
        )
        return write_model_report(subject, path, request)

    def write_viewer(
        self,
        path: Path,
        fdr: float,
        atlas: Atlas | None,
        background: Any,
        outcome: str | None = None,
        images: ImageFacts | None = None,
        verdicts: "list[Verdict] | None" = None,
    ) -> None:
        """Write the viewer of the maps, for the `outcome` of that name.

        A caller that has written the report passes its `images` and `verdicts`, whose doubts the viewer then repeats.
        """
        from pyrogrove.analysis.report.verdict import CHECKS, convergence, undermining
        from pyrogrove.analysis.report.viewer import write_viewer  # it imports matplotlib and plotly

        evidence, images = self.evidence(), images or self.image_facts(fdr)
        if images is None or not isinstance(evidence, VoxelEvidence):
            raise ValueError("Only a model of images has maps to view. Use `report` for a model of a table.")
        failed = undermining(verdicts or [convergence(self.fit, diagnose(self.fit))])
        doubts = list(dict.fromkeys(x.in_brief for x in failed if x.kind in CHECKS))
        write_viewer(
            path,
            evidence,
            images,
            self.outcome,
            name=outcome,
            atlas=atlas,
            background=background,
            doubts=doubts,
        )

    def _noise_notes(self, names: Any) -> list[Finding]:
        """Say which of the features with these `names` the noise follows."""
        if self.noise_by_feature is None:
            return []
        factors = np.exp(list(map(np.ptp, self.noise_by_feature.heights))).tolist()
        return [messages.varying_noise([str(names[at]) for at in self.noise_by_feature.columns], factors)]
