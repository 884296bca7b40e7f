"""Bayesian CART and its sums (BART) as scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from pyrogrove.analysis.plots import trees
from pyrogrove.estimators.base import Classifier, Regressor
from pyrogrove.estimators.tables import TableEstimator
from pyrogrove.fitting.tables import Sampler
from pyrogrove.inference.tables.bayesian_trees import fit_trees
from pyrogrove.models.likelihoods import Likelihood
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.pooling import FEWEST_ROWS
from pyrogrove.models.trees.model import BayesianTrees
from pyrogrove.utils.settings import check_counts

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(eq=False, repr=False)
class _BayesianTrees(TableEstimator):
    n_trees: int = 100
    _: KW_ONLY
    split_probability: float = 0.95
    depth_penalty: float = 2.0
    min_samples_leaf: int = FEWEST_ROWS
    sparse: bool = False
    chains: int = 4
    warmup: int = 2000
    draws: int = 100
    thin: int = 50
    selection_sweeps: int = 3000
    random_effects: Any = None

    def _sampler(self) -> Sampler:
        check_counts(1, n_trees=self.n_trees, min_samples_leaf=self.min_samples_leaf)
        check_counts(1, chains=self.chains, draws=self.draws, thin=self.thin)
        check_counts(0, warmup=self.warmup)
        if (noise := self._setting("noise", "shared")) not in ("shared", "leaf"):
            raise ValueError(f"noise must be 'shared' or 'leaf'; got {noise!r}.")
        names = ("n_trees", "split_probability", "depth_penalty", "min_samples_leaf", "sparse", "noise")
        prior = {name: getattr(self, name) for name in names if self._takes(name)}
        BayesianTrees(**prior)  # it refuses a bad prior now, before the selection has run
        return partial(
            fit_trees, prior=prior, chains=self.chains, warmup=self.warmup, draws=self.draws, thin=self.thin
        )

    def _kept_draws(self) -> int:
        return self.chains * self.draws

    def _leaf_label(self, value: np.ndarray, stage: int) -> str:
        raise NotImplementedError

    def _read_tree(self, tree: int, draw: int | None) -> trees.Node:
        forests = [stage.forests[0] for stage in self.posterior_.model.stages]
        draws, each = forests[0].roots.shape
        draw = self.posterior_.fit.typical_draw if draw is None else draw
        if not (0 <= tree < each * len(forests) and 0 <= draw < draws):
            raise ValueError(f"There are {each * len(forests)} trees and {draws} draws, counted from 0.")
        stage, tree = divmod(tree, each)
        forest, names = forests[stage], self.posterior_.masker.encoding.names
        return trees.Node.read(
            forest, forest.roots[draw, tree], names, partial(self._leaf_label, stage=stage)
        )

    def format_tree(self, tree: int = 0, *, draw: int | None = None) -> str:
        """Write out one tree of one draw.

        A lone tree's leaves show predictions, and those of a sum show what they add. For a warped outcome, a lone
        tree's are medians, and a sum's are on the transformed scale. With a family other than the Gaussian, or with
        random effects, a regressor's leaves show what they add to the linear predictor.

        Parameters
        ----------
        tree : int, default=0
            Which tree of the sum, counted from 0. With three or more classes, each class has `n_trees` trees, in the
            order of `classes_`.
        draw : int, default=None
            Which draw, counted through all chains. None takes the one whose fit is nearest to the posterior mean.

        Returns
        -------
        str
            The tree, with a line for each node.
        """
        return trees.format_tree(self._read_tree(tree, draw))

    def plot_tree(self, tree: int = 0, *, draw: int | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the tree that `format_tree` writes out.

        Parameters
        ----------
        tree, draw : int
            Which tree of which draw, as for `format_tree`.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. None makes a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes with the tree.
        """
        return trees.plot_tree(self._read_tree(tree, draw), ax)


@dataclass(eq=False, repr=False, kw_only=True)
class BayesianTreeRegressor(Regressor, _BayesianTrees):
    """Bayesian CART at `n_trees=1`, and BART above that, sampled by Metropolis–Hastings.

    The `fitted` values in `to_arviz()` are in-sample.

    Parameters
    ----------
    n_trees : int, default=100
        How many trees are summed. Chains of a single tree stay near the first good tree that they find, and the fit
        says so; many short chains then predict better than one long one.
    split_probability, depth_penalty : float, default=0.95 and 2.0
        A node at depth D splits with the prior probability α (1 + D)^-β. These are α and β.
    min_samples_leaf : int, default=3
        The fewest training rows in a leaf. Below three, the trees of a shared model can describe single rows.
    sparse : bool, default=False
        Whether the prior favours forests that use few features, which suits wide tables.
    chains, warmup, draws, thin : int, default=4, 2000, 100 and 50
        Each of the chains sweeps over the trees `warmup + draws * thin` times.
    selection_sweeps : int, default=3000
        The length of the chains behind `inclusion_probability_` and `select`. With 0, no features are selected.
    noise : {"shared", "leaf"}, default="shared"
        The noise of a Gaussian outcome. "shared" has one variance for all leaves, with a factor that follows the
        features where the residuals show that. "leaf" has a variance in each leaf of a single tree, as in the paper.
    family : str, default="auto"
        The distribution of the outcome. "auto" chooses it from the training outcome, and keeps results in the
        outcome's units. Otherwise give the name of a family, such as "gaussian", "student_t", "ordinal", "poisson",
        "negative_binomial" or "survival".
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
        The number of processes. None uses threads, on all the cores that are allowed. No result depends on it.
    progress : bool, default=True
        Whether to show progress bars.

    Attributes
    ----------
    inclusion_probability_ : array of shape (n_features,)
        For each input column, the posterior probability that a separate, sparse forest of 20 trees uses it.
    masker_ : object
        What was learnt about the inputs, by which new rows are read.
    model_ : object
        The fitted trees or networks.
    posterior_ : object
        The draws, which give every answer.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove import BayesianTreeRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (150, 4))
    >>> y = 2 * X[:, 0] + 3 * X[:, 1] ** 2 + 0.2 * rng.standard_normal(150)
    >>> model = BayesianTreeRegressor(random_state=0, progress=False).fit(X[:100], y[:100])
    >>> model.predict_interval(X[100:], level=0.9).shape
    (50, 2)
    >>> model.select(fdr=0.05).mask.tolist()
    [True, True, False, False]
    """

    noise: str = "shared"
    family: str | Likelihood = "auto"

    def _noise_may_vary(self) -> bool:
        return self.noise == "shared"

    def _read_outcome(self, y: Any, rows: int) -> Outcome:
        """A variance in each leaf is the paper's Gaussian model, so no other family is chosen for it."""
        by_leaf = self.noise == "leaf" and self.family == "auto"
        return Outcome.of_numbers(y, rows, "gaussian" if by_leaf else self.family)

    def _leaf_label(self, value: np.ndarray, stage: int) -> str:
        prior, scaled = self.posterior_.model.stages[0].models[0], self.posterior_.model.outcome
        if prior.n_trees > 1 or prior.likelihood is not None:
            return f"{scaled.scale * value[0]:+.4g}"
        noise = f" ± {scaled.scale * value[1]:.3g}" if len(value) == 2 else ""
        mean, warp = scaled.offset + scaled.scale * np.float64(value[0]), self.posterior_.outcome.warp
        return f"{mean if warp is None else warp.undo(mean):.4g}{noise}"


class BayesianTreeClassifier(Classifier, _BayesianTrees):
    """Bayesian CART at `n_trees=1`, and BART above that, with a probit link.

    With three or more classes, each is fitted against the rest and the probabilities are normalised.

    Parameters
    ----------
    n_trees : int, default=100
        How many trees are summed. Chains of a single tree stay near the first good tree that they find, and the fit
        says so; many short chains then predict better than one long one.
    split_probability, depth_penalty : float, default=0.95 and 2.0
        A node at depth D splits with the prior probability α (1 + D)^-β. These are α and β.
    min_samples_leaf : int, default=3
        The fewest training rows in a leaf. Below three, the trees of a shared model can describe single rows.
    sparse : bool, default=False
        Whether the prior favours forests that use few features, which suits wide tables.
    chains, warmup, draws, thin : int, default=4, 2000, 100 and 50
        Each of the chains sweeps over the trees `warmup + draws * thin` times.
    selection_sweeps : int, default=3000
        The length of the chains behind `inclusion_probability_` and `select`. With 0, no features are selected.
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
        The number of processes. None uses threads, on all the cores that are allowed. No result depends on it.
    progress : bool, default=True
        Whether to show progress bars.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The labels, in the order of `predict_proba`'s columns.
    inclusion_probability_ : array of shape (n_features,)
        For each input column, the posterior probability that a separate, sparse forest of 20 trees uses it.
    masker_ : object
        What was learnt about the inputs, by which new rows are read.
    model_ : object
        The fitted trees or networks.
    posterior_ : object
        The draws, which give every answer.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove import BayesianTreeClassifier
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(-1, 1, (150, 4))
    >>> y = np.where(X[:, 0] + X[:, 1] > 0, "high", "low")
    >>> model = BayesianTreeClassifier(random_state=0, progress=False).fit(X[:100], y[:100])
    >>> model.predict_proba(X[100:]).shape
    (50, 2)
    >>> model.select(fdr=0.05).mask.tolist()
    [True, True, False, False]
    """

    def _leaf_label(self, value: np.ndarray, stage: int) -> str:
        prior, label = (
            self.posterior_.model.stages[stage].models[0],
            self.classes_[1 if len(self.classes_) == 2 else stage],
        )
        if prior.n_trees > 1:
            return f"probit({label}) {value[0]:+.3g}"
        return f"P({label}) = {special.ndtr(prior.offset + value[0]):.2f}"
