"""The one-hidden-layer Bayesian network as scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.estimators.pipelines import PipelineEstimator
from pyrogrove.estimators.tabular import TabularClassifier, TabularRegressor
from pyrogrove.inference.settings import check_counts
from pyrogrove.inference.stack.networks import (
    LAPLACE_DRAWS,
    Networks,
    check_success_probability,
    likelihood_for,
)
from pyrogrove.inference.stack.pipeline import Feed, Pipeline
from pyrogrove.inference.trees.forests import standardised
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.network import Network
from pyrogrove.models.scaling import Scaling

_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16)


@dataclass(eq=False, repr=False)
class _BayesianNetwork(PipelineEstimator):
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
        features, classes, units = Scaling.standard(x), outcome.class_count, widths[0]
        z, (scaling, y) = features.apply(x), standardised(outcome.observed, classes)
        if self.inference == "evidence" or len(widths) > 1:
            networks = Networks.by_evidence(
                z, y, classes, widths, rng, draws=draws, p=self.p, scales=self.scales
            )
            if self.inference == "evidence":
                p = self.p if isinstance(self.hidden_units, str) else None
                return self._finish(Pipeline(features, scaling, None, networks), Feed(z), outcome, rng, p)
            units = int(np.bincount(networks.hidden_units).argmax())
        options = {
            name: getattr(self, name)
            for name in ("inference", "chains", "warmup", "draws", "thin", "progress")
        }
        network = Network(z.shape[1], units, likelihood_for(classes), self.scales)
        networks, run = Networks.by_sampling(network, z, y, seed=int(rng.integers(2**31)), **options)
        fit = self._finish(
            Pipeline(features, scaling, None, networks), Feed(z), outcome, rng, None, self.chains
        )
        return replace(fit, sample_stats=run.stats, backend=run.backend, markov=run.markov)


class BNNRegressor(TabularRegressor, _BayesianNetwork):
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
