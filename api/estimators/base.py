"""What every estimator offers once it is fitted."""

import os
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from pyrogrove import __version__
from pyrogrove.analysis import messages
from pyrogrove.analysis.posterior.diagnostics import diagnose
from pyrogrove.analysis.posterior.disclosure import without_names
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.posterior.inference_data import to_inference_data
from pyrogrove.analysis.report.subject import ImageFacts, Request, Subject
from pyrogrove.analysis.selection.fdr import check_fdr
from pyrogrove.analysis.selection.features import FeatureEvidence
from pyrogrove.analysis.selection.voxels import Selection, VoxelEvidence
from pyrogrove.analysis.validation import CrossValidation, PermutationTest
from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.tables.encoding import Encoding
from pyrogrove.datasets.tables.study import Study
from pyrogrove.models.likelihoods.outcome import central
from pyrogrove.storage.estimators import write_estimator
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.writing import check_writable

if TYPE_CHECKING:
    from pyrogrove.analysis.report.verdict import Verdict


class BayesianEstimator(BaseEstimator):
    """A scikit-learn estimator whose fit is a set of posterior draws."""

    random_state: Any
    _fit: Fit
    #: Draws named as the posterior's; made in the fit, since the training rows are not kept.
    _prior: xr.Dataset
    #: What the look at the training rows found.
    _odd_rows: tuple[Finding, ...]

    @property
    def _table_encoding(self) -> Encoding | None:
        """How it reads its features, or its covariates if it has any."""
        raise NotImplementedError

    def _described_inputs(self) -> tuple[str, tuple[Finding, ...]]:
        """How many voxels or features it read, and the notes on them."""
        raise NotImplementedError

    def _evidence(self) -> VoxelEvidence | FeatureEvidence | None:
        """What it selects from, if it selects."""
        return None

    def _image_facts(self, fdr: float) -> ImageFacts | None:
        """What the report tells of an image model alone."""
        return None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def _draw_seed(self) -> int:
        """The seed of one fit. Without a `random_state` it is fresh entropy, never numpy's global state."""
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        return int(np.random.default_rng(self.random_state).integers(2**31))

    def _keep(self, fit: Fit, doubts: tuple[Finding, ...] = (), stacklevel: int = 3) -> None:
        """End a fit: keep its record and say aloud what went wrong."""
        self._fit = fit
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=stacklevel)
        if problems := diagnose(fit).attrs["problems"]:
            warnings.warn(messages.fit_problems(problems), ConvergenceWarning, stacklevel=stacklevel)

    def to_arviz(
        self, *, log_likelihood: bool = False, posterior_predictive: bool = False, prior: bool = False
    ) -> Any:
        """The fit as ArviZ data: `InferenceData` under ArviZ 0.23, a `DataTree` under 1.x.

        It has the posterior, sampler statistics and observed outcome `y`. `log_likelihood` adds what `loo` and
        `compare` need, `posterior_predictive` replicated outcomes, and `prior` prior draws. A model that was loaded
        without its private part has nothing by row.
        """
        check_is_fitted(self)
        rng = np.random.default_rng(0)  # the same fit always gives the same replicates
        return to_inference_data(
            self._fit,
            rng,
            log_likelihood=log_likelihood,
            posterior_predictive=posterior_predictive,
            prior=self._prior if prior else None,
        )

    def diagnostics(self) -> pd.DataFrame:
        """R-hat and effective sample size of what the model identifies, one row a quantity.

        The column `ok` is the verdict on each row, and `.attrs["problems"]` says in words what to try. Each
        problem is a `pyrogrove.analysis.Finding`, with a `kind` and its `facts`.
        """
        check_is_fitted(self)
        return diagnose(self._fit)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        fdr: float = 0.05,
        level: float | None = None,
        atlas: Any = None,
        study: Study | None = None,
        validation: CrossValidation | None = None,
        stability: Selection | None = None,
        permutation: PermutationTest | None = None,
        background: Any = "auto",
    ) -> Path:
        """Write one self-contained HTML file that opens with the verdict in plain words, and ends with the methods.

        It names no participant, and plots rows in groups; a survival curve steps at each event.
        `fdr`, `atlas` and `background` are as for `find_regions`, its table and its plot. The rest add the results
        of `read_study`, `cross_validate`, `stability_selection` and `permutation_test` on the same data. Without
        `validation`, predictive skill is estimated by leave-one-out where that is reliable, and otherwise left open.
        All intervals are at one `level`: by default that of `validation`, or else 0.9.
        """
        check_is_fitted(self)
        target = check_writable(path)
        level = level if level is not None else validation.level if validation else 0.9
        if validation and validation.level != level:
            raise ValueError(
                f"`validation` has intervals at the level {validation.level:g}, so the report must too."
            )
        self._write_report(target, fdr, level, atlas, background, study, validation, stability, permutation)
        return target

    def _write_report(
        self, path: Path, fdr: float, level: float, atlas: Any, *details: Any
    ) -> "list[Verdict]":
        from pyrogrove.analysis.report.sections import write_model_report  # it brings matplotlib

        check_fdr(fdr)
        central(level)
        request = Request(fdr, level, None if atlas is None else read_atlas(atlas), *details)
        (inputs, notes), settings = self._described_inputs(), self.get_params(deep=False)
        name, maker, images = type(self).__name__, f"pyrogrove {__version__}", self._image_facts(fdr)
        fit = replace(
            self._fit, posterior=without_names(self._fit.posterior, self._table_encoding, self._fit.rows)
        )
        subject = Subject(name, maker, settings, inputs, fit, self._evidence(), notes, images, self._odd_rows)
        return write_model_report(subject, path, request)

    def save(self, path: str | os.PathLike[str], *, private: str | os.PathLike[str] | None = None) -> Path:
        """Write the fitted model, which can be shared, and its private part, which is about single participants.

        For `model.nc` that part is `model.private.nc`, unless `private` gives another path. Both are written or
        neither. They are netCDF files, which `pyrogrove.load` and ArviZ open. The result is the model's path.
        """
        check_is_fitted(self)
        return write_estimator(self, self._fit, Path(path), None if private is None else Path(private))
