"""What the estimators for tables share: their settings, the fit, feature selection and partial dependence."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from pyrogrove.analysis.explanations.results import PartialDependence
from pyrogrove.analysis.selection.features import FeatureSelection
from pyrogrove.datasets.tables.limits import BYTES_PER_NUMBER
from pyrogrove.estimators.base import BayesianEstimator, FittedAttribute
from pyrogrove.fitting.tables import Sampler, fit_table, table_problem
from pyrogrove.inference.tables.networks import LAPLACE_DRAWS
from pyrogrove.inputs.tables import read_table
from pyrogrove.utils.findings import warn
from pyrogrove.utils.memory import available_memory
from pyrogrove.utils.settings import check_counts
from pyrogrove.utils.workers import Workers


@dataclass(eq=False, repr=False, kw_only=True)
class TableEstimator(BayesianEstimator):
    """An estimator for a table. A subclass has its own settings, and says how its model is sampled.

    It takes random effects if it has `random_effects`, and selects features if it has `selection_sweeps`.
    """

    keep_columns: Any = None
    allow_odd_rows: bool = False
    random_state: Any = None
    n_jobs: int | None = None
    progress: bool = True

    inclusion_probability_ = FittedAttribute(
        "inclusion", "Each input column's posterior inclusion probability."
    )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _sampler(self) -> Sampler:
        """Check the model's own settings, and give the function that samples it."""
        raise NotImplementedError

    def _kept_draws(self) -> int:
        """Give about how many draws a fit holds for each training row."""
        return LAPLACE_DRAWS

    def _noise_may_vary(self) -> bool:
        """Tell whether the noise may follow the features, which it does not in the published models."""
        return self._takes("family")

    def fit(self, X: Any, y: Any) -> Self:
        """Sample the posterior, given a table and its outcomes.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_features)
            The features, which may hold text, categories, booleans and missing cells.
        y : array-like of shape (n_rows,)
            The outcomes. For survival, give a data frame with the columns `time` and `event`.

        Returns
        -------
        self
            The fitted estimator.
        """
        self.__dict__.pop("_posterior", None)  # so that a refit that fails leaves no fit of other settings
        sampler, selection_sweeps = self._sampler(), self._setting("selection_sweeps")
        if self._takes("selection_sweeps"):
            check_counts(0, selection_sweeps=selection_sweeps)
        groupings = self._setting("random_effects", ())
        masker, x, outcome = read_table(
            X, y, self._read_outcome, groupings, self.keep_columns, self.allow_odd_rows
        )
        needed = BYTES_PER_NUMBER * len(x) * (self._kept_draws() * max(outcome.class_count, 1) + x.shape[1])
        if needed > (free := available_memory()):
            raise MemoryError(
                f"Fitting {len(x):,} rows needs about {needed / 1e9:.3g} GB, and {free / 1e9:.3g} GB is free. "
                "Use fewer rows, or fewer `draws` where the estimator has them."
            )
        rng, workers = np.random.default_rng(self._draw_seed()), Workers(self.n_jobs, self.progress)
        problem = table_problem(masker.encoding, x, outcome, rng, workers)
        posterior = fit_table(masker, problem, sampler, selection_sweeps, self._noise_may_vary())
        self._keep(posterior, posterior.outcome.caveats)
        return self

    @available_if(lambda self: self._takes("selection_sweeps"))
    def select(self, fdr: float = 0.05) -> FeatureSelection:
        """Select as many input columns as the false discovery rate allows.

        A selected column helps to predict the outcome given the others, so columns that carry the same information may
        all be left out.

        Parameters
        ----------
        fdr : float, default=0.05
            The Bayesian false discovery rate: the largest expected proportion of false discoveries.

        Returns
        -------
        FeatureSelection
            A boolean `mask` over the input columns, and a `table()`.
        """
        evidence = self.posterior_.evidence()
        if evidence is None:
            raise ValueError(
                "This model was fitted with selection_sweeps=0. Refit it with the default to select."
            )
        selection, caveats = evidence.select(fdr)
        for caveat in caveats:
            warn(caveat, ConvergenceWarning)
        return selection

    def partial_dependence(
        self, X: Any, feature: str | int, *, grid: Any = None, level: float = 0.9
    ) -> PartialDependence:
        """Give the mean prediction over some rows as one feature is varied, with a credible band.

        Parameters
        ----------
        X : data frame or array of shape (n_rows, n_features)
            The rows to average over.
        feature : str or int
            The feature to vary, by its name or position.
        grid : array-like, default=None
            Its values. None takes a factor's levels, or up to 20 values over the middle 95% of a number's.
        level : float, default=0.9
            The level of the central credible band.

        Returns
        -------
        PartialDependence
            The curve and its band. For two classes, that is the probability of the second.
        """
        return self.posterior_.partial_dependence(X, feature, grid, level)
