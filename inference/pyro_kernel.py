"""The Langevin samplers as a kernel of `pyro.infer.MCMC`."""

from collections.abc import Callable
from typing import Any

import torch
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel
from torch import Tensor

from pyrogrove.inference.samplers.langevin import Langevin
from pyrogrove.inference.sampling import resolve_backend, resolve_length
from pyrogrove.inference.traced import TracedTarget


class LangevinKernel(MCMCKernel):
    """Run a Langevin sampler as a kernel of `pyro.infer.MCMC`.

    A plate with `subsample_size` gives minibatches. As for Pyro's own kernels, `pyro.set_rng_seed` fixes the draws.
    Chains start near zero on the unconstrained scale.

    Parameters
    ----------
    model : callable
        A Pyro model with continuous latent sites.
    sampler : {"sghmc", "sgld", "psgld"} or one of those objects, default="sghmc"
        The sampler.
    thin : int, default=10
        The number of gradient steps in each of MCMC's iterations.

    Examples
    --------
    >>> import pyro
    >>> from pyrogrove.inference import LangevinKernel
    >>> kernel = LangevinKernel(lambda: pyro.sample("x", pyro.distributions.Normal(0.0, 1.0)), thin=2)
    >>> mcmc = pyro.infer.MCMC(kernel, num_samples=10, warmup_steps=10, disable_progbar=True)
    >>> mcmc.run()
    >>> mcmc.get_samples()["x"].shape
    torch.Size([10])
    """

    def __init__(
        self, model: Callable[..., Any], sampler: str | Langevin = "sghmc", *, thin: int = 10
    ) -> None:
        self.model, self.sampler = model, resolve_backend(sampler)
        if not isinstance(self.sampler, Langevin):
            raise ValueError(f"sampler must be SGHMC, SGLD or PSGLD; got {sampler!r}.")
        self.thin = resolve_length(self.sampler, 1, None, None, thin).thin
        self.transforms: dict[str, Any] = {}  # the draws that MCMC gets are constrained already
        self._divergences: list[int] = []
        self.cleanup()

    def setup(self, warmup_steps: int, *args: Any, **kwargs: Any) -> None:
        """Internal: start a chain on the model with these arguments."""
        self._target = TracedTarget(self.model, *args, **kwargs)
        self._generator = torch.Generator(self._target.device).manual_seed(int(torch.randint(2**62, ())))
        position = self._target.initial(1, self._generator)
        self._state: Any = self.sampler.start(self._target, position, self._generator)
        self._warmup, self._t, self._divergences = warmup_steps * self.thin, 0, []

    @property
    def initial_params(self) -> dict[str, Tensor] | None:
        """Internal: the chain's sites, once it has started."""
        return self._target.constrain(self._state.position[0]) if self._state else None

    @initial_params.setter
    def initial_params(self, params: Any) -> None:
        if params is not None:
            raise ValueError("LangevinKernel chooses its own start. Do not give `initial_params`.")

    def sample(self, params: Any) -> dict[str, Tensor]:
        """Internal: make one of MCMC's iterations."""
        before = self._state.info.divergences
        for t in range(self._t, self._t + self.thin):
            self._state = self.sampler.step(self._state, self._target, t, self._warmup, self._generator)
        if self._t >= self._warmup and self._state.info.divergences > before:
            self._divergences.append((self._t - self._warmup) // self.thin)
        self._t += self.thin
        return self._target.constrain(self._state.position[0])

    def diagnostics(self) -> dict[str, list[int]]:
        """Internal: list the draws in which the chain diverged."""
        return {"divergences": self._divergences}

    def cleanup(self) -> None:
        """Internal: forget the chain."""
        self._state = None
