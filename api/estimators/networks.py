"""The Bayesian network with one hidden layer, as scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from pyrogrove.estimators.base import Classifier, Regressor
from pyrogrove.estimators.tables import TableEstimator
from pyrogrove.fitting.tables import Sampler
from pyrogrove.inference.tables.networks import check_success_probability, fit_network
from pyrogrove.inference.tables.problem import TableProblem, TableRun
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.utils.settings import check_counts

_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16)


@dataclass(eq=False, repr=False)
class _BayesianNetwork(TableEstimator):
    hidden_units: int | str = "average"
    _: KW_ONLY
    p: float = 0.3
    scales: Any = "input"
    inference: Any = "evidence"
    chains: int = 4
    warmup: int | None = None
    draws: int | None = None
    thin: int | None = None
    random_effects: Any = None

    def _sampler(self) -> Sampler:
        check_success_probability(self.p)
        check_counts(1, chains=self.chains, draws=1 if self.draws is None else self.draws)
        if self.hidden_units not in ("average", "draw"):
            check_counts(1, **{"hidden_units, unless 'average' or 'draw',": self.hidden_units})
        return self._sample

    def _sample(self, problem: TableProblem) -> TableRun:
        units = problem.rng.geometric(self.p) if self.hidden_units == "draw" else self.hidden_units
        widths = _WIDTHS if units == "average" else (int(units),)
        names = ("inference", "chains", "warmup", "draws", "thin", "progress")
        sampling = {name: getattr(self, name) for name in names}
        fixed_width = not isinstance(self.hidden_units, str)
        return fit_network(problem, widths, self.p, self.scales, fixed_width, **sampling)


@dataclass(eq=False, repr=False, kw_only=True)
class BNNRegressor(Regressor, _BayesianNetwork):
    """A Bayesian network with one hidden layer, on standardised inputs.

    The `fitted` values in `to_arviz()` are in-sample. The network selects no features.

    Parameters
    ----------
    hidden_units : int, "draw" or "average", default="average"
        The width. "draw" takes one draw of its geometric prior, as in the paper. "average" weighs widths from 1 to 16
        by their posterior probability; a gradient back end then samples the most probable one.
    p : float, default=0.3
        The success probability of the geometric prior, whose mean width is 1 / p.
    scales : {"input", "layer", "shared"}, default="input"
        Which weights share a learnt prior standard deviation. "shared" is the paper's choice, and "input" lets the
        network ignore inputs.
    inference : str or back end object, default="evidence"
        "evidence" is MacKay's method with a Laplace approximation. Otherwise give a gradient back end.
    chains : int, default=4
        The number of chains of a gradient back end.
    warmup, draws, thin : int, default=None
        The length of those chains; None takes the back end's. The evidence method reads `draws` alone, and takes 200.
    family : str or Likelihood, default="auto"
        The distribution of the outcome. "auto" chooses it from the training outcome, and keeps results in the
        outcome's units. Otherwise give the name of a family, such as "gaussian", "student_t", "ordinal", "poisson",
        "negative_binomial" or "survival", or a `pyrogrove.models.Likelihood`.
    random_effects : list of str, default=None
        The names of columns, such as a site or a subject, whose levels each get a random intercept. Ids that repeat
        get one without being named, unless this is an empty list.
    keep_columns : list of str, default=None
        The names of columns to use as they are, although they look like ids or their labels differ only in spelling.
    allow_odd_rows : bool, default=False
        Whether only to warn of input that is otherwise refused, such as a missing-value code of 9999 or a row of
        totals.
    random_state : int, RandomState or Generator, default=None
        The seed. The same seed gives the same draws.
    n_jobs : int, default=None
        Not used: a network is fitted in one process.
    progress : bool, default=True
        Whether to show progress bars.

    Attributes
    ----------
    masker_ : object
        What was learnt about the inputs, by which new rows are read.
    model_ : object
        The fitted trees or networks.
    posterior_ : object
        The draws, which give every answer.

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

    family: str | Likelihood = "auto"


class BNNClassifier(Classifier, _BayesianNetwork):
    """A Bayesian network with one hidden layer, on standardised inputs, under a logit or softmax link.

    The `fitted` values in `to_arviz()` are in-sample. The network selects no features.

    Parameters
    ----------
    hidden_units : int, "draw" or "average", default="average"
        The width. "draw" takes one draw of its geometric prior, as in the paper. "average" weighs widths from 1 to 16
        by their posterior probability; a gradient back end then samples the most probable one.
    p : float, default=0.3
        The success probability of the geometric prior, whose mean width is 1 / p.
    scales : {"input", "layer", "shared"}, default="input"
        Which weights share a learnt prior standard deviation. "shared" is the paper's choice, and "input" lets the
        network ignore inputs.
    inference : str or back end object, default="evidence"
        "evidence" is MacKay's method with a Laplace approximation. Otherwise give a gradient back end.
    chains : int, default=4
        The number of chains of a gradient back end.
    warmup, draws, thin : int, default=None
        The length of those chains; None takes the back end's. The evidence method reads `draws` alone, and takes 200.
    random_effects : list of str, default=None
        The names of columns, such as a site or a subject, whose levels each get a random intercept. Ids that repeat
        get one without being named, unless this is an empty list.
    keep_columns : list of str, default=None
        The names of columns to use as they are, although they look like ids or their labels differ only in spelling.
    allow_odd_rows : bool, default=False
        Whether only to warn of input that is otherwise refused, such as a missing-value code of 9999 or a row of
        totals.
    random_state : int, RandomState or Generator, default=None
        The seed. The same seed gives the same draws.
    n_jobs : int, default=None
        Not used: a network is fitted in one process.
    progress : bool, default=True
        Whether to show progress bars.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The labels, in the order of `predict_proba`'s columns.
    masker_ : object
        What was learnt about the inputs, by which new rows are read.
    model_ : object
        The fitted trees or networks.
    posterior_ : object
        The draws, which give every answer.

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
