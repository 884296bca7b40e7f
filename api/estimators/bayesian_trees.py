"""Bayesian CART and its sums (BART) as scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy import special
from sklearn.utils.validation import check_is_fitted

from pyrogrove.analysis.plots import trees
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.estimators.table_outcomes import FamilyRegressor, TabularClassifier
from pyrogrove.estimators.tabular import PRIOR_DRAWS, GroupedEstimator, label_rows
from pyrogrove.estimators.tree_selection import SelectingEstimator
from pyrogrove.inference.trees.chains import TreeChain
from pyrogrove.inference.trees.forests import Forests, Task, run_chains, standardised
from pyrogrove.inference.trees.mixed import Mixed
from pyrogrove.inference.trees.posterior import TreeDraws, prior_chains
from pyrogrove.inference.trees.terms import TermDraws
from pyrogrove.models.likelihoods.outcome import Outcome, Summary
from pyrogrove.models.pooling import FEWEST_ROWS
from pyrogrove.utils.settings import check_counts

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _as_mixed(outcome: Outcome, tasks: list[Task], chains: list[list[TreeChain]]) -> Mixed:
    stages = tuple(Forests.of([task], [own]) for task, own in zip(tasks, chains, strict=True))
    terms = (TermDraws.join([chain.terms for chain in own if chain.terms]) for own in chains)
    return Mixed(
        outcome, stages, tuple(own.with_even_new_levels() for own in terms), bool(outcome.class_count)
    )


@dataclass(eq=False, repr=False)
class _BayesianTrees(GroupedEstimator, SelectingEstimator):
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

    def _tree_prior(self) -> dict[str, Any]:
        """Settings of `BayesianTrees`."""
        names = ("n_trees", "split_probability", "depth_penalty", "min_samples_leaf", "sparse")
        return {name: getattr(self, name) for name in names} | {"source": tuple(self._source.tolist())}

    def _kept_draws(self) -> int:
        check_counts(1, chains=self.chains, draws=self.draws)
        return self.chains * self.draws

    def _fit_rows(self, x: np.ndarray, outcome: Outcome, rng: np.random.Generator) -> Fit:
        check_counts(1, n_trees=self.n_trees, min_samples_leaf=self.min_samples_leaf, thin=self.thin)
        check_counts(0, warmup=self.warmup)
        tasks = self._tasks(x, outcome, **self._tree_prior())
        self._fit_inclusion(x, outcome, rng)

        def kept(chains: list[list[TreeChain]]) -> tuple[TreeDraws | Mixed, xr.Dataset]:
            if self._is_mixed(outcome):
                mixed = _as_mixed(outcome, tasks, chains)
                return mixed, self._label_mixed(mixed, len(chains[0]), mixed.draws(x))
            found = TreeDraws.of(tasks, chains, standardised(outcome.observed, outcome.class_count)[0])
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

    @property
    def _forests(self) -> Forests:
        """Of all the tasks."""
        if isinstance(self._trees, TreeDraws):
            return self._trees.forests
        stages: tuple[Any, ...] = self._trees.stages
        return Forests(tuple(own.models[0] for own in stages), tuple(own.forests[0] for own in stages))

    def _leaf_label(self, value: np.ndarray, task: int) -> str:
        raise NotImplementedError

    def _read_tree(self, tree: int, draw: int | None) -> trees.Node:
        check_is_fitted(self)
        forests = self._forests.forests
        draws, each = forests[0].roots.shape
        draw = self._fit.typical_draw if draw is None else draw
        if not (0 <= tree < each * len(forests) and 0 <= draw < draws):
            raise ValueError(f"There are {each * len(forests)} trees and {draws} draws, counted from 0.")
        task, tree = divmod(tree, each)
        root = forests[task].roots[draw, tree]
        return trees.Node.read(forests[task], root, self._encoding.names, lambda v: self._leaf_label(v, task))

    def format_tree(self, tree: int = 0, *, draw: int | None = None) -> str:
        """One tree of one draw as text; by default of the draw whose fit is nearest the posterior mean.

        A lone tree's leaves show predictions, and those of a sum what they add. Draws count across chains. For a
        warped outcome, a lone tree's are medians, and a sum's are on the transformed scale.
        With another family or random effects, a regressor's show what they add to the predictor.
        With three or more classes, each has `n_trees` trees, in the order of `classes_`.
        """
        return trees.format_tree(self._read_tree(tree, draw))

    def plot_tree(self, tree: int = 0, *, draw: int | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the tree that `format_tree` prints."""
        return trees.plot_tree(self._read_tree(tree, draw), ax)


@dataclass(eq=False, repr=False, kw_only=True)
class BayesianTreeRegressor(FamilyRegressor, _BayesianTrees):
    """Bayesian CART at `n_trees=1`, and BART above, sampled by Metropolis–Hastings.

    The `fitted` values in `to_arviz()` are in-sample.

    Parameters
    ----------
    n_trees
        How many trees are summed. Chains of a single tree stay near the first good tree that they find, and
        the fit says so; many short chains predict better than one long one.
    noise
        Of a Gaussian outcome. "shared": one variance for all leaves, with a factor that follows the features where
        the residuals show that. "leaf": one in each leaf of a single tree, as in the paper.
    split_probability, depth_penalty
        A node at depth D splits with prior probability α (1 + D)^-β; these are α and β.
    min_samples_leaf
        The fewest training rows in a leaf. Below three, the trees of a shared model can describe single rows.
    sparse
        Whether the prior favours forests that use few features, which suits wide tables.
    chains, warmup, draws, thin
        Each chain sweeps over the trees `warmup + draws * thin` times.
    selection_sweeps
        The length of the chains behind `inclusion_probability_` and `select`; 0 leaves them out.
    family
        "auto" chooses from the training outcome, and keeps results in its units. Or "gaussian", "student_t",
        "ordinal", "poisson", "negative_binomial" or "survival".
    random_effects
        The names of columns, such as a site or a subject, whose levels each get a random intercept. Ids that
        repeat get one without being named, unless this is an empty list.
    keep_columns
        The names of columns to use as they are, though they look like ids or their labels differ only in spelling.
    allow_odd_rows
        Only warn of what is otherwise refused, such as a code of 9999 or a row of totals.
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

    @property
    def _noise_may_vary(self) -> bool:
        return self.noise == "shared"

    def _outcome_of(self, y: Any, rows: int) -> Outcome:
        """A noise for each leaf is the paper's Gaussian model."""
        by_leaf = self.noise == "leaf" and self.family == "auto"
        return Outcome.of_numbers(y, rows, "gaussian" if by_leaf else self.family)

    def _tree_prior(self) -> dict[str, Any]:
        if self.noise not in ("shared", "leaf"):
            raise ValueError(f"noise must be 'shared' or 'leaf'; got {self.noise!r}.")
        return super()._tree_prior() | {"noise": self.noise}

    def _leaf_label(self, value: np.ndarray, task: int) -> str:
        if isinstance(self._trees, Mixed):
            return f"{self._fit.outcome.scale * value[0]:+.4g}"
        scaling = self._trees.outcome
        assert scaling is not None
        if self._trees.forests.models[0].n_trees > 1:
            return f"{scaling.spread * value[0]:+.4g}"
        noise = f" ± {scaling.spread * value[1]:.3g}" if len(value) == 2 else ""
        mean, warp = scaling.undo(value[0]), self._fit.outcome.warp
        return f"{mean if warp is None else warp.undo(mean):.4g}{noise}"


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
        The fewest training rows in a leaf. Below three, the trees of a shared model can describe single rows.
    sparse
        Whether the prior favours forests that use few features, which suits wide tables.
    chains, warmup, draws, thin
        Each chain sweeps over the trees `warmup + draws * thin` times.
    selection_sweeps
        The length of the chains behind `inclusion_probability_` and `select`; 0 leaves them out.
    random_effects
        The names of columns, such as a site or a subject, whose levels each get a random intercept. Ids that
        repeat get one without being named, unless this is an empty list.
    keep_columns
        The names of columns to use as they are, though they look like ids or their labels differ only in spelling.
    allow_odd_rows
        Only warn of what is otherwise refused, such as a code of 9999 or a row of totals.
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
        model, label = self._forests.models[task], self.classes_[1 if len(self.classes_) == 2 else task]
        if model.n_trees > 1:
            return f"probit({label}) {value[0]:+.3g}"
        return f"P({label}) = {special.ndtr(model.offset + value[0]):.2f}"
