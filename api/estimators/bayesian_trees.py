"""Bayesian CART and its sums (BART) as scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy import special
from sklearn.utils.validation import check_is_fitted

from pyrogrove.analysis.plots import trees
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.estimators.tabular import PRIOR_DRAWS, TabularClassifier, TabularRegressor, label_rows
from pyrogrove.estimators.tree_selection import SelectingEstimator
from pyrogrove.inference.settings import check_counts
from pyrogrove.inference.trees.chains import TreeChain
from pyrogrove.inference.trees.forests import run_chains, standardised, tree_tasks
from pyrogrove.inference.trees.posterior import TreeDraws, prior_chains
from pyrogrove.models.likelihoods.outcome import Outcome, Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(eq=False, repr=False)
class _BayesianTrees(SelectingEstimator):
    n_trees: int = 100
    _: KW_ONLY
    split_probability: float = 0.95
    depth_penalty: float = 2.0
    min_samples_leaf: int = 1
    sparse: bool = False
    chains: int = 4
    warmup: int = 2000
    draws: int = 100
    thin: int = 50

    def _tree_prior(self) -> dict[str, Any]:
        """Settings of `BayesianTrees`."""
        names = ("n_trees", "split_probability", "depth_penalty", "min_samples_leaf", "sparse")
        return {name: getattr(self, name) for name in names} | {
            "source": tuple(self._encoding.source.tolist())
        }

    def _kept_draws(self) -> int:
        check_counts(1, chains=self.chains, draws=self.draws)
        return self.chains * self.draws

    def _fit_rows(self, x: np.ndarray, outcome: Outcome, rng: np.random.Generator) -> Fit:
        check_counts(1, n_trees=self.n_trees, min_samples_leaf=self.min_samples_leaf, thin=self.thin)
        check_counts(0, warmup=self.warmup)
        scaling, y = standardised(outcome.observed, outcome.class_count)
        tasks = tree_tasks(x, y, outcome.class_count, **self._tree_prior())
        self._fit_inclusion(x, outcome, rng)

        def kept(chains: list[list[TreeChain]]) -> tuple[TreeDraws, xr.Dataset]:
            found = TreeDraws.of(tasks, chains, scaling)
            return found, label_rows(outcome, len(chains[0]), found.training_draws(chains, x))

        lengths = {"warmup": self.warmup, "draws": self.draws, "thin": self.thin}
        chains = run_chains(tasks, x, self.chains, rng, self._workers, **lengths)
        (self._trees, posterior), (_, self._prior) = (
            kept(chains),
            kept(prior_chains(tasks, x, PRIOR_DRAWS, rng)),
        )
        acceptance = np.mean([[chain.acceptance for chain in own] for own in chains], axis=0)
        return Fit(
            outcome, posterior, xr.Dataset({"acceptance_rate": (("chain", "draw"), acceptance)}), "metropolis"
        )

    def _draws(self, x: np.ndarray) -> Summary:
        return self._trees.draws(x)

    def _leaf_label(self, value: np.ndarray, task: int) -> str:
        raise NotImplementedError

    def _read_tree(self, tree: int, draw: int | None) -> trees.Node:
        check_is_fitted(self)
        forests = self._trees.forests.forests
        draws, each = forests[0].roots.shape
        if draw is None:
            fitted = self._fit.posterior["fitted"].to_numpy().reshape(draws, -1)
            draw = int(np.sum((fitted - fitted.mean(0)) ** 2, axis=1).argmin())
        if not (0 <= tree < each * len(forests) and 0 <= draw < draws):
            raise ValueError(f"There are {each * len(forests)} trees and {draws} draws, counted from 0.")
        task, tree = divmod(tree, each)
        root = forests[task].roots[draw, tree]
        return trees.Node.read(forests[task], root, self._encoding.names, lambda v: self._leaf_label(v, task))

    def format_tree(self, tree: int = 0, *, draw: int | None = None) -> str:
        """One tree of one draw as text; by default of the draw whose fit is nearest the posterior mean.

        A lone tree's leaves show predictions, and those of a sum what they add. Draws count across chains.
        With three or more classes, each has `n_trees` trees, in the order of `classes_`.
        """
        return trees.format_tree(self._read_tree(tree, draw))

    def plot_tree(self, tree: int = 0, *, draw: int | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the tree that `format_tree` prints."""
        return trees.plot_tree(self._read_tree(tree, draw), ax)


@dataclass(eq=False, repr=False, kw_only=True)
class BayesianTreeRegressor(TabularRegressor, _BayesianTrees):
    """Bayesian CART at `n_trees=1`, and BART above, sampled by Metropolis–Hastings.

    The `fitted` values in `to_arviz()` are in-sample.

    Parameters
    ----------
    n_trees
        How many trees are summed. Chains of a single tree stay near the first good tree that they find, and
        the fit says so; many short chains predict better than one long one.
    noise
        "shared" for one noise variance, or "leaf" for one in each leaf of a single tree, as in the paper.
    split_probability, depth_penalty
        A node at depth D splits with prior probability α (1 + D)^-β; these are α and β.
    min_samples_leaf
        The fewest training rows in a leaf.
    sparse
        Whether the prior favours forests that use few features, which suits wide tables.
    chains, warmup, draws, thin
        Each chain sweeps over the trees `warmup + draws * thin` times.
    selection_sweeps
        The length of the chains behind `inclusion_probability_` and `select`; 0 leaves them out.
    random_state, n_jobs, progress
        The seed, the number of processes (which changes no result), and whether to show progress bars.

    Attributes
    ----------
    inclusion_probability_
        For each input column, the posterior probability that a separate, sparse forest of 20 trees uses it.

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

    def _tree_prior(self) -> dict[str, Any]:
        if self.noise not in ("shared", "leaf"):
            raise ValueError(f"noise must be 'shared' or 'leaf'; got {self.noise!r}.")
        return super()._tree_prior() | {"noise": self.noise}

    def _leaf_label(self, value: np.ndarray, task: int) -> str:
        scaling = self._trees.outcome
        assert scaling is not None
        if self._trees.forests.models[0].n_trees > 1:
            return f"{scaling.spread * value[0]:+.4g}"
        noise = f" ± {scaling.spread * value[1]:.3g}" if len(value) == 2 else ""
        return f"{scaling.undo(value[0]):.4g}{noise}"


class BayesianTreeClassifier(TabularClassifier, _BayesianTrees):
    """Bayesian CART at `n_trees=1`, and BART above, with a probit link.

    With three or more classes, each is fitted against the rest and the probabilities are normalised.

    Parameters
    ----------
    n_trees
        How many trees are summed. Chains of a single tree stay near the first good tree that they find, and
        the fit says so; many short chains predict better than one long one.
    split_probability, depth_penalty
        A node at depth D splits with prior probability α (1 + D)^-β; these are α and β.
    min_samples_leaf
        The fewest training rows in a leaf.
    sparse
        Whether the prior favours forests that use few features, which suits wide tables.
    chains, warmup, draws, thin
        Each chain sweeps over the trees `warmup + draws * thin` times.
    selection_sweeps
        The length of the chains behind `inclusion_probability_` and `select`; 0 leaves them out.
    random_state, n_jobs, progress
        The seed, the number of processes (which changes no result), and whether to show progress bars.

    Attributes
    ----------
    inclusion_probability_
        For each input column, the posterior probability that a separate, sparse forest of 20 trees uses it.
    classes_
        The labels, in the order of `predict_proba`'s columns.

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

    def _leaf_label(self, value: np.ndarray, task: int) -> str:
        model, label = self._trees.forests.models[task], self.classes_[1 if len(self.classes_) == 2 else task]
        if model.n_trees > 1:
            return f"probit({label}) {value[0]:+.3g}"
        return f"P({label}) = {special.ndtr(model.offset + value[0]):.2f}"
