"""Bayesian CART and its sums (BART) as scikit-learn estimators."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy import special
from sklearn.utils.validation import check_is_fitted

from pyrogrove._forests import Forests, Task, class_probabilities, run_chains, tree_tasks
from pyrogrove._scaling import Scaling
from pyrogrove._tabular import PRIOR_DRAWS, TabularClassifier, TabularRegressor
from pyrogrove._tree_selection import SelectingEstimator
from pyrogrove.analysis import tree_plot
from pyrogrove.analysis.fit import Fit
from pyrogrove.inference.backend import check_counts
from pyrogrove.inference.trees import TreeChain, sample_trees

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _BayesianTrees(SelectingEstimator):
    def __init__(
        self,
        n_trees: int = 100,
        *,
        split_probability: float = 0.95,
        depth_penalty: float = 2.0,
        min_samples_leaf: int = 1,
        sparse: bool = False,
        chains: int = 4,
        warmup: int = 2000,
        draws: int = 100,
        thin: int = 50,
        selection_sweeps: int = 3000,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        self.n_trees = n_trees
        self.split_probability = split_probability
        self.depth_penalty = depth_penalty
        self.min_samples_leaf = min_samples_leaf
        self.sparse = sparse
        self.chains = chains
        self.warmup = warmup
        self.draws = draws
        self.thin = thin
        self.selection_sweeps = selection_sweeps
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _tasks(self, x: np.ndarray, y: np.ndarray, **prior: Any) -> list[Task]:
        prior |= {
            name: getattr(self, name)
            for name in ("n_trees", "split_probability", "depth_penalty", "min_samples_leaf", "sparse")
        }
        return tree_tasks(x, y, self._n_classes, source=tuple(self._encoding.source.tolist()), **prior)

    def _kept_draws(self) -> int:
        check_counts(1, chains=self.chains, draws=self.draws)
        return self.chains * self.draws

    def _fit_rows(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Fit:
        lengths = {"draws": self.draws, "thin": self.thin}
        check_counts(
            1, n_trees=self.n_trees, chains=self.chains, min_samples_leaf=self.min_samples_leaf, **lengths
        )
        check_counts(0, warmup=self.warmup)
        tasks = self._tasks(x, y)
        self._fit_inclusion(x, y, rng)
        chains = run_chains(tasks, x, self.chains, rng, self._workers, warmup=self.warmup, **lengths)
        self._forests = Forests.of(tasks, chains)
        self._noise = np.concatenate([chain.noise for chain in chains[0]])[:, None]
        prior = [
            [sample_trees(model, x, None, warmup=50, draws=PRIOR_DRAWS, thin=2, seed=rng)]
            for model, _ in tasks
        ]
        self._prior = self._summarise(prior, x)
        acceptance = np.mean([[chain.acceptance for chain in own] for own in chains], axis=0)
        stats = xr.Dataset({"acceptance_rate": (("chain", "draw"), acceptance)})
        return self._record(self._summarise(chains, x), y, "metropolis", stats=stats)

    def _summarise(self, chains: list[list[TreeChain]], x: np.ndarray) -> xr.Dataset:
        """Label each task's chains, with the mean number of `leaves` in a tree."""
        splits = [[chain.forest.split_counts(x.shape[1]).sum(1) for chain in own] for own in chains]
        leaves = 1 + np.mean(splits, axis=0).ravel() / self.n_trees
        sums = np.stack([np.concatenate([chain.fitted for chain in own]) for own in chains], axis=-1)
        return self._label(len(chains[0]), *self._training_draws(sums, chains[0], x), leaves=leaves)

    def _training_draws(
        self, sums: np.ndarray, chains: list[TreeChain], x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """As `_draws`, from the sums of trees (draws, rows, tasks) that the sampler already has."""
        raise NotImplementedError

    def _leaf_label(self, value: np.ndarray, task: int) -> str:
        raise NotImplementedError

    def _read_tree(self, tree: int, draw: int | None) -> tree_plot.Node:
        check_is_fitted(self)
        forests = self._forests.forests
        draws, trees = forests[0].roots.shape
        if draw is None:
            fitted = self._fit.posterior["fitted"].to_numpy().reshape(draws, -1)
            draw = int(np.sum((fitted - fitted.mean(0)) ** 2, axis=1).argmin())
        if not (0 <= tree < trees * len(forests) and 0 <= draw < draws):
            raise ValueError(f"There are {trees * len(forests)} trees and {draws} draws, counted from 0.")
        task, tree = divmod(tree, trees)
        root = forests[task].roots[draw, tree]
        return tree_plot.Node.read(
            forests[task], root, self._encoding.names, lambda v: self._leaf_label(v, task)
        )

    def format_tree(self, tree: int = 0, *, draw: int | None = None) -> str:
        """One tree of one draw as text; by default of the draw whose fit is nearest the posterior mean.

        A lone tree's leaves show predictions, and those of a sum what they add. Draws count across chains.
        With three or more classes, each has `n_trees` trees, in the order of `classes_`.
        """
        return tree_plot.format_tree(self._read_tree(tree, draw))

    def plot_tree(self, tree: int = 0, *, draw: int | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the tree that `format_tree` prints."""
        return tree_plot.plot_tree(self._read_tree(tree, draw), ax)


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
    """

    def __init__(
        self,
        n_trees: int = 100,
        *,
        noise: str = "shared",
        split_probability: float = 0.95,
        depth_penalty: float = 2.0,
        min_samples_leaf: int = 1,
        sparse: bool = False,
        chains: int = 4,
        warmup: int = 2000,
        draws: int = 100,
        thin: int = 50,
        selection_sweeps: int = 3000,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        super().__init__(
            n_trees,
            split_probability=split_probability,
            depth_penalty=depth_penalty,
            min_samples_leaf=min_samples_leaf,
            sparse=sparse,
            chains=chains,
            warmup=warmup,
            draws=draws,
            thin=thin,
            selection_sweeps=selection_sweeps,
            random_state=random_state,
            n_jobs=n_jobs,
            progress=progress,
        )
        self.noise = noise

    def _tasks(self, x: np.ndarray, y: np.ndarray, **prior: Any) -> list[Task]:
        if self.noise not in ("shared", "leaf"):
            raise ValueError(f"noise must be 'shared' or 'leaf'; got {self.noise!r}.")
        self._outcome = Scaling.standard(y)
        return super()._tasks(x, self._outcome.apply(y), noise=self.noise)

    def _in_units(self, values: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        noise = values[..., 1] if values.shape[-1] == 2 else shared
        return self._outcome.undo(values[..., 0]), self._outcome.spread * noise

    def _training_draws(
        self, sums: np.ndarray, chains: list[TreeChain], x: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.noise == "leaf":
            sums = np.concatenate([chain.forest.predict(x) for chain in chains])
        return self._in_units(sums, np.concatenate([chain.noise for chain in chains])[:, None])

    def _draws(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._in_units(self._forests.draws(x), self._noise)

    def _leaf_label(self, value: np.ndarray, task: int) -> str:
        if self._forests.models[0].n_trees > 1:
            return f"{self._outcome.spread * value[0]:+.4g}"
        noise = f" ± {self._outcome.spread * value[1]:.3g}" if len(value) == 2 else ""
        return f"{self._outcome.undo(value[0]):.4g}{noise}"


class BayesianTreeClassifier(TabularClassifier, _BayesianTrees):
    """Bayesian CART or BART with a probit link. The parameters are those of `BayesianTreeRegressor`.

    With three or more classes, each is fitted against the rest and the probabilities are normalised.
    """

    def _training_draws(
        self, sums: np.ndarray, chains: list[TreeChain], x: np.ndarray
    ) -> tuple[np.ndarray, None]:
        return class_probabilities(sums), None

    def _draws(self, x: np.ndarray) -> tuple[np.ndarray, None]:
        return self._forests.draws(x), None

    def _leaf_label(self, value: np.ndarray, task: int) -> str:
        model, label = self._forests.models[task], self.classes_[1 if len(self.classes_) == 2 else task]
        if model.n_trees > 1:
            return f"probit({label}) {value[0]:+.3g}"
        return f"P({label}) = {special.ndtr(model.offset + value[0]):.2f}"
