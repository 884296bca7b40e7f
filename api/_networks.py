"""The one-hidden-layer Bayesian network as scikit-learn estimators."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import xarray as xr

from pyrogrove._network_stage import Member, Networks, check_success_probability, likelihood_for
from pyrogrove._scaling import Scaling
from pyrogrove._tabular import LAPLACE_DRAWS, TabularClassifier, TabularEstimator, TabularRegressor
from pyrogrove.analysis.fit import Fit
from pyrogrove.inference.backend import check_counts
from pyrogrove.models.network import Network

_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16)


class NetworkEstimator(TabularEstimator):
    """An estimator whose last stage is `_networks`, fitted to the outcome as `_outcome` scales it."""

    _networks: Networks
    _outcome: Scaling

    def _inputs(self, x: np.ndarray) -> tuple[np.ndarray, Any, Any]:
        """The networks' inputs at encoded rows, the offset of their output, and the factor on their noise."""
        raise NotImplementedError

    def _draws(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        return self._evaluate(self._networks, *self._inputs(x))

    def _evaluate(
        self, networks: Networks, z: np.ndarray, offset: Any = 0.0, factor: Any = 1.0
    ) -> tuple[np.ndarray, np.ndarray | None]:
        expected = networks.expected(z, offset)
        if self._n_classes:
            return expected, None
        return self._outcome.undo(expected), self._outcome.spread * networks.noise * factor

    def _label_networks(self, networks: Networks, chains: int, inputs: tuple[Any, ...]) -> xr.Dataset:
        return self._label(chains, *self._evaluate(networks, *inputs), hidden_units=networks.hidden_units)

    def _finish(
        self, y: np.ndarray, rng: np.random.Generator, p: float | None, *inputs: Any, chains: int = 1
    ) -> Fit:
        """Record the networks, given `_inputs` at the training rows and any prior on widths."""
        self._prior = self._label_networks(self._networks.prior(rng, p), 1, inputs)
        posterior = self._label_networks(self._networks, chains, inputs)
        return self._record(posterior, y, "evidence", markov=False, problems=self._networks.problems)


class _BayesianNetwork(NetworkEstimator):
    def __init__(
        self,
        hidden_units: int | str = "average",
        *,
        p: float = 0.3,
        scales: str = "input",
        inference: Any = "evidence",
        chains: int = 4,
        warmup: int | None = None,
        draws: int | None = None,
        thin: int | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        self.hidden_units = hidden_units
        self.p = p
        self.scales = scales
        self.inference = inference
        self.chains = chains
        self.warmup = warmup
        self.draws = draws
        self.thin = thin
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _inputs(self, x: np.ndarray) -> tuple[np.ndarray, float, float]:
        return self._scaling.apply(x), 0.0, 1.0

    def _widths(self, rng: np.random.Generator) -> tuple[int, ...]:
        check_success_probability(self.p)
        if self.hidden_units == "average":
            return _WIDTHS
        units: Any = rng.geometric(self.p) if self.hidden_units == "draw" else self.hidden_units
        check_counts(1, **{"hidden_units, unless 'average' or 'draw',": units})
        return (int(units),)

    def _fit_rows(self, x: np.ndarray, y: np.ndarray, rng: np.random.Generator) -> Fit:
        widths, draws = self._widths(rng), LAPLACE_DRAWS if self.draws is None else self.draws
        check_counts(1, draws=draws, chains=self.chains)
        self._scaling, self._outcome = Scaling.standard(x), Scaling.standard(y)
        z, target = self._scaling.apply(x), y if self._n_classes else self._outcome.apply(y)
        p = self.p if isinstance(self.hidden_units, str) else None
        if self.inference == "evidence" or len(widths) > 1:
            self._networks = Networks.by_evidence(
                z, target, self._n_classes, widths, rng, draws=draws, p=self.p, scales=self.scales
            )
            if self.inference == "evidence":
                return self._finish(y, rng, p, z)
        units = widths[0] if len(widths) == 1 else np.bincount(self._networks.hidden_units).argmax()
        run = self._sample(z, target, int(units), rng)
        fit = self._finish(y, rng, None, z, chains=run.draws.sizes["chain"])
        return replace(fit, sample_stats=run.stats, backend=run.backend, markov=run.markov)

    def _sample(self, z: np.ndarray, target: np.ndarray, units: int, rng: np.random.Generator) -> Any:
        """Set `_networks` by a gradient back end, and return its run."""
        from pyrogrove.inference.sampling import run_backend
        from pyrogrove.inference.targets import ModelTarget

        network = Network(z.shape[1], units, likelihood_for(self._n_classes), self.scales)  # type: ignore[arg-type]
        inputs, outcome = (torch.tensor(values, dtype=torch.float32) for values in (z, target))
        run = run_backend(
            ModelTarget(network, (inputs,), outcome),
            self.inference,
            chains=self.chains,
            warmup=self.warmup,
            draws=self.draws,
            thin=self.thin,
            seed=int(rng.integers(2**31)),
            progress=self.progress,
            resumable=False,
        )
        sites = {name: np.concatenate(run.draws[name].to_numpy()) for name in network.sites}
        self._networks = Networks((Member.from_whitened(network, sites),))
        return run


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
    """


class BNNClassifier(TabularClassifier, _BayesianNetwork):
    """The network of `BNNRegressor`, with its parameters, under a logit or softmax link."""
