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
    """`MCMC(LangevinKernel(model, "sgld"), num_samples=500, warmup_steps=100).run(x, y)`.

    `sampler` is "sghmc", "sgld", "psgld" or a configured one. Each of MCMC's iterations makes `thin` gradient
    steps. A plate with `subsample_size` gives minibatches. As for Pyro's own kernels, `pyro.set_rng_seed`
    fixes the draws. Chains start near zero on the unconstrained scale.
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
        self._target = TracedTarget(self.model, *args, **kwargs)
        self._generator = torch.Generator(self._target.device).manual_seed(int(torch.randint(2**62, ())))
        self._state = self.sampler.start(
            self._target, self._target.initial(1, self._generator), self._generator
        )
        self._warmup, self._t, self._divergences = warmup_steps * self.thin, 0, []

    @property
    def initial_params(self) -> dict[str, Tensor] | None:
        return self._target.constrain(self._state["position"][0]) if self._state else None

    @initial_params.setter
    def initial_params(self, params: Any) -> None:
        if params is not None:
            raise ValueError("LangevinKernel chooses its own start. Leave out `initial_params`.")

    def sample(self, params: Any) -> dict[str, Tensor]:
        before = self._state["divergences"]
        for t in range(self._t, self._t + self.thin):
            self._state = self.sampler.step(self._state, self._target, t, self._warmup, self._generator)
        if self._state["divergences"] > before:
            self._divergences.append((self._t - self._warmup) // self.thin)
        self._t += self.thin
        return self._target.constrain(self._state["position"][0])

    def diagnostics(self) -> dict[str, list[int]]:
        return {"divergences": self._divergences}

    def cleanup(self) -> None:
        self._state = {}
