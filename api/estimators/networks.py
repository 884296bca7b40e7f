"""The one-hidden-layer Bayesian network as scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.estimators.outcomes import intercepts_for
from pyrogrove.estimators.pipelines import PipelineEstimator
from pyrogrove.estimators.table_outcomes import FamilyRegressor, TabularClassifier
from pyrogrove.estimators.tabular import GroupedEstimator
from pyrogrove.inference.stack.networks import (
    LAPLACE_DRAWS,
    Networks,
    check_success_probability,
)
from pyrogrove.inference.stack.pipeline import Feed, Pipeline
from pyrogrove.inference.trees.forests import standardised
from pyrogrove.inference.trees.mixed import Mixed
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.network import Network
from pyrogrove.models.scaling import Scaling
from pyrogrove.utils.settings import check_counts

_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16)


@dataclass(eq=False, repr=False)
class _BayesianNetwork(GroupedEstimator, PipelineEstimator):
    hidden_units: int | str = "average"
    _: KW_ONLY
    p: float = 0.3
    scales: Any = "input"
    inference: Any = "evidence"
    chains: int = 4
    warmup: int | None = None
    draws: int | None = None
    thin: int | None = None

    def _widths(self, rng: np.random.Generator) -> tuple[int, ...]:
        check_success_probability(self.p)
        if self.hidden_units == "average":
            return _WIDTHS
        units: Any = rng.geometric(self.p) if self.hidden_units == "draw" else self.hidden_units
        check_counts(1, **{"hidden_units, unless 'average' or 'draw',": units})
        return (int(units),)

    def _fit_rows(self, x: np.ndarray, outcome: Outcome, rng: np.random.Generator) -> Fit:
        widths, draws = self._widths(rng), LAPLACE_DRAWS if self.draws is None else self.draws
        check_counts(1, draws=draws, chains=self.chains)
        count, units, mixed = len(self._source), widths[0], self._is_mixed(outcome)
        features, likelihood = Scaling.standard(x).leaving(count), outcome.likelihood
        scaling, y = (None, outcome.coded) if mixed else standardised(outcome.observed, outcome.class_count)
        z, intercepts = features.apply(x), intercepts_for(self._encoding, likelihood, y)

        def finish(networks: Networks, p: float | None, chains: int = 1) -> Fit:
            pipeline = Pipeline(features, scaling, None, networks)
            if not mixed:
                return self._finish(pipeline, Feed(z), outcome, rng, p, chains)
            whole = Mixed(outcome, (pipeline,), (networks.terms.with_even_new_levels(),))
            return self._finish_mixed(whole, [Feed(z)], x, rng, p, chains)

        if self.inference == "evidence" or len(widths) > 1:
            networks = Networks.by_evidence(
                z,
                y,
                likelihood,
                widths,
                rng,
                draws=draws,
                p=self.p,
                scales=self.scales,
                intercepts=intercepts,
            )
            if self.inference == "evidence":
                return finish(networks, self.p if isinstance(self.hidden_units, str) else None)
            units = int(np.bincount(networks.hidden_units).argmax())
        options = {
            name: getattr(self, name)
            for name in ("inference", "chains", "warmup", "draws", "thin", "progress")
        }
        network = Network(count, units, likelihood, self.scales, intercepts)
        networks, run = Networks.by_sampling(network, z, y, seed=int(rng.integers(2**31)), **options)
        fit = finish(networks, None, self.chains)
        return replace(fit, sample_stats=run.stats, backend=run.backend, markov=run.markov)


@dataclass(eq=False, repr=False, kw_only=True)
class BNNRegressor(FamilyRegressor, _BayesianNetwork):
    """A Bayesian network with one hidden layer, on standardised inputs.

    The `fitted` values in `to_arviz()` are in-sample. The network selects no features.

    Parameters
    ----------
    hidden_units
        A width; "draw" for one draw of the geometric prior, as in the paper; or "average" to weigh widths
        from 1 to 16 by their posterior. A gradient back end then samples the most probable width.
    p
        The geometric prior's success probability: the mean width is 1 / p.
    scales
        Which weights share a learnt prior deviation: "shared" for all, as in the paper; "layer"; or "input",
        which lets the network ignore inputs.
    inference
        "evidence" for MacKay's method with a Laplace posterior, or a gradient back end's name or object.
    chains, warmup, draws, thin
        As the back end reads them; None is its default. The evidence method reads `draws` alone (200).
    family
        "auto" chooses from the training outcome, and keeps results in its units. Or "gaussian", "student_t",
        "ordinal", "poisson", "negative_binomial" or "survival"; or a `Likelihood`.
    random_effects
        The names of columns, such as a site or a subject, whose levels each get a random intercept. Ids that
        repeat get one without being named, unless this is an empty list.
    keep_columns
        The names of columns to use as they are, though they look like ids or their labels differ only in spelling.
    allow_odd_rows
        Only warn of what is otherwise refused, such as a code of 9999 or a row of totals.
    random_state, n_jobs, progress
        The seed, and whether a gradient back end shows progress. A network is fitted in one process.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove import BNNRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (150, 4))
    >>> y = 2 * X[:, 0] + 3 * X[:, 1] ** 2 + 0.2 * rng.standard_normal(150)
    >>> model = BNNRegressor(random_state=0, progress=False).fit(X[:100], y[:100])
    >>> model.predict_interval(X[100:], level=0.9).shape
    (50, 2)
    >>> model.score(X[100:], y[100:]) > 0.8
    True
    """


class BNNClassifier(TabularClassifier, _BayesianNetwork):
    """A Bayesian network with one hidden layer, on standardised inputs, under a logit or softmax link.

    The `fitted` values in `to_arviz()` are in-sample. The network selects no features.

    Parameters
    ----------
    hidden_units
        A width; "draw" for one draw of the geometric prior, as in the paper; or "average" to weigh widths
        from 1 to 16 by their posterior. A gradient back end then samples the most probable width.
    p
        The geometric prior's success probability: the mean width is 1 / p.
    scales
        Which weights share a learnt prior deviation: "shared" for all, as in the paper; "layer"; or "input",
        which lets the network ignore inputs.
    inference
        "evidence" for MacKay's method with a Laplace posterior, or a gradient back end's name or object.
    chains, warmup, draws, thin
        As the back end reads them; None is its default. The evidence method reads `draws` alone (200).
    random_effects
        The names of columns, such as a site or a subject, whose levels each get a random intercept. Ids that
        repeat get one without being named, unless this is an empty list.
    keep_columns
        The names of columns to use as they are, though they look like ids or their labels differ only in spelling.
    allow_odd_rows
        Only warn of what is otherwise refused, such as a code of 9999 or a row of totals.
    random_state, n_jobs, progress
        The seed, and whether a gradient back end shows progress. A network is fitted in one process.

    Attributes
    ----------
    classes_
        The labels, in the order of `predict_proba`'s columns.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove import BNNClassifier
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (150, 4))
    >>> y = np.where(X[:, 0] + X[:, 1] > 0, "high", "low")
    >>> model = BNNClassifier(random_state=0, progress=False).fit(X[:100], y[:100])
    >>> model.predict_proba(X[100:]).shape
    (50, 2)
    >>> model.score(X[100:], y[100:]) > 0.8
    True
    """
