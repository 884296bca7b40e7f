"""Any Pyro model with continuous latent sites as a target, by tracing it."""

from collections.abc import Callable
from typing import Any

import torch
from pyro import poutine, validation_enabled
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import biject_to

from pyrogrove.inference.backend import seeded_by
from pyrogrove.inference.targets import Target
from pyrogrove.models.sites import Sites


class TracedTarget(Target):
    """The posterior of any Pyro model with continuous latent sites, for `sample`.

    Constrained sites are transformed to the real line. A plate with `subsample_size` gives minibatches, whose rows the
    sampler chooses in passes through the data. Each gradient traces the model once for each chain.

    Parameters
    ----------
    model : callable
        The Pyro model.
    *args, **kwargs
        The arguments with which the model is called, such as its data.
    """

    def __init__(self, model: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self.model, self.args, self.kwargs = model, args, kwargs
        self.rows = self.batch_size = 0
        self._plate: str | None = None
        marked = poutine.infer_config(model, _mark_given)
        with seeded_by(torch.Generator()), poutine.block(), torch.no_grad():
            trace = poutine.trace(marked).get_trace(*args, **kwargs)
        self.sites: Sites = {}
        self._shapes: dict[str, torch.Size] = {}
        for name, site in trace.nodes.items():
            if site["type"] == "sample" and site_is_subsample(site):
                self._note_plate(name, site)
            elif site["type"] == "sample" and not site["is_observed"]:
                self._note_latent(name, site)
        if not self.sites:
            raise ValueError("The model has no latent site to sample.")

    def _note_plate(self, name: str, site: Any) -> None:
        if len(site["value"]) >= site["fn"].size:
            return
        if site["infer"]["given"]:
            raise ValueError(
                f"Plate {name!r} picks its own batch. Give it `subsample_size=`, not `subsample=`."
            )
        if self._plate is not None:
            raise ValueError(f"Only one plate can be subsampled; found {self._plate!r} and {name!r}.")
        self._plate, self.rows, self.batch_size = name, site["fn"].size, len(site["value"])

    def _note_latent(self, name: str, site: Any) -> None:
        if site["fn"].support.is_discrete:
            raise ValueError(f"Site {name!r} is discrete, and gradient samplers need continuous sites.")
        if any(frame.name == self._plate for frame in site["cond_indep_stack"]):
            raise ValueError(
                f"Site {name!r} is latent inside the subsampled plate. Only observations can be."
            )
        self._shapes[name] = site["value"].shape
        self.sites[name] = _axes(name, biject_to(site["fn"].support).inverse_shape(site["value"].shape))
        self.dtype, self.device = site["value"].dtype, site["value"].device

    @property
    def axes(self) -> Sites:
        return {name: _axes(name, shape) for name, shape in self._shapes.items()}

    def _trace(self, position: Tensor, rows: Tensor | None) -> tuple[Any, Any]:
        """Return the model's trace at one position, and the log Jacobian of its constraints."""
        substitute = _Substitute(self.split(position), self._plate, rows)
        with poutine.block(), validation_enabled(False):
            trace = poutine.trace(substitute(self.model)).get_trace(*self.args, **self.kwargs)
        return trace, substitute.log_jacobian

    def value_and_gradient(self, position: Tensor, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
        with torch.enable_grad(), validation_enabled(False):
            position = position.detach().requires_grad_()
            traced = [self._trace(chain, rows) for chain in position]
            value = torch.stack([trace.log_prob_sum() + log_jacobian for trace, log_jacobian in traced])
            return value.detach(), torch.autograd.grad(value.sum(), position)[0]

    def constrain(self, position: Tensor) -> dict[str, Tensor]:
        rows = torch.arange(self.batch_size, device=self.device)
        with torch.no_grad():
            traces = [self._trace(x.to(self.device), rows)[0] for x in position.reshape(-1, self.size)]
        return {
            name: torch.stack([t.nodes[name]["value"] for t in traces])
            .view(position.shape[:-1] + shape)
            .to(position.device)
            for name, shape in self._shapes.items()
        }

    def identity(self) -> Any:
        # A function's code and the data that it closes over cannot be read, but they show in its density.
        position = self.initial(2, torch.Generator(self.device).manual_seed(0))
        order = torch.arange(self.rows, device=self.device)
        batches = order.unfold(0, self.batch_size, self.batch_size) if self.rows else [None]
        return self.sites, [self.value_and_gradient(position, rows) for rows in batches]


def _axes(name: str, shape: Any) -> dict[str, int]:
    return {f"{name}_dim_{axis}": size for axis, size in enumerate(shape)}


def _mark_given(site: Any) -> Any:
    """Note whether the model supplies a site's value itself, such as a plate's indices."""
    return {"given": site["value"] is not None}


class _Substitute(Messenger):
    """A handler that constrains each value when its site is reached, so that a support may depend on earlier sites."""

    def __init__(self, values: dict[str, Tensor], plate: str | None, rows: Tensor | None) -> None:
        self.values, self.plate, self.rows = values, plate, rows
        self.log_jacobian: Any = 0.0

    def _pyro_sample(self, msg: Any) -> None:
        if msg["name"] == self.plate:
            msg["value"] = self.rows
        elif msg["name"] in self.values:
            free, transform = self.values[msg["name"]], biject_to(msg["fn"].support)
            msg["value"] = transform(free)
            self.log_jacobian = self.log_jacobian + transform.log_abs_det_jacobian(free, msg["value"]).sum()
