"""Fits to different rows or outcomes as further chains of one gradient. They then share a GPU's launches."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyrogrove.inference.runs import Run
from pyrogrove.inference.targets import (
    DecoupledTarget,
    MarginalTarget,
    ModelTarget,
    WhitenedTarget,
    log_prior,
)
from pyrogrove.models.svnn.marginal import Marginal
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.models.svnn.stacked import box_of, form_of, on_box, own_functions, stack_models


def can_share(first: ModelTarget, other: ModelTarget) -> bool:
    """Whether two targets on one device can be parts of one `SideBySide`."""
    if not (isinstance(first.model, SVNN) and isinstance(other.model, SVNN)):
        return False
    exact = not (first.minibatched or other.minibatched or isinstance(first, DecoupledTarget))
    return exact and type(first) is type(other) and form_of(first.model) == form_of(other.model)


class SideBySide(WhitenedTarget):
    """`chains` chains of each of the `parts` in turn. Each keeps its own mask, centre, scale and tuning."""

    model: SVNN

    def __init__(self, parts: Sequence[ModelTarget], chains: int) -> None:
        self.parts, self.chains, self.fits = parts, chains, len(parts)
        self.dtype, self.device = parts[0].dtype, parts[0].device
        self.rows = self.batch_size = max(part.rows for part in parts)
        self._models: list[Any] = [part.model for part in parts]
        self.model = stack_models(self._models, chains)
        self._marginal = Marginal(self.model) if isinstance(parts[0], MarginalTarget) else None
        self.sites = (self._marginal or self.model).sites

        def stacked(by_fit: Sequence[Tensor]) -> Tensor:
            """Rows are the last axis. Those that a fit lacks are zeros, and count for nothing."""
            return torch.stack([pad(x, (0, self.rows - x.shape[-1])) for x in by_fit])

        def by_chain(by_fit: Sequence[Tensor]) -> Tensor:
            return stacked(by_fit).repeat_interleave(chains, dim=0)

        basis, pairs = box_of(self.model), zip(parts, self._models, strict=True)
        self._inputs = [stacked([on_box(part.inputs[0], box_of(model), basis) for part, model in pairs])]
        if self.model.covariates:
            self._inputs.append(by_chain([part.inputs[1].T for part in parts]).mT)
        self._data = {
            "y": by_chain([part.y for part in parts]),
            "weights": by_chain([torch.ones_like(part.y) for part in parts]),
        }

    def initial(self, chains: int, generator: torch.Generator) -> Tensor:
        position = super().initial(chains, generator)
        by_fit = self.split(position)["coefficients"].split(self.chains)
        for part, model, coefficients in zip(self.parts, self._models, by_fit, strict=True):
            functions = own_functions(box_of(model), box_of(self.model))
            own = coefficients[..., functions]
            model.lead({"coefficients": own}, part.inputs, part.y)
            coefficients[..., functions] = own
        return position

    def value_and_gradient(self, position: Tensor, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
        value, gradient = (self._marginal or self.model).likelihood_gradient(
            position, *self._inputs, **self._data
        )
        return value + log_prior(position), gradient.sub_(position)

    def identity(self) -> Any:
        return [part.identity() for part in self.parts]

    def recorded(self, position: Tensor, generator: torch.Generator) -> Tensor:
        if self._marginal is None:
            return position
        return self._marginal.completed(position, generator, *self._inputs, **self._data)

    def part_of(self, run: Run, fit: int) -> Run:
        """One fit's chains, as its own target would have labelled them."""
        chains = {"chain": slice(fit * self.chains, (fit + 1) * self.chains)}
        functions = own_functions(box_of(self._models[fit]), box_of(self.model))
        draws, stats = run.draws.isel(chains).isel(basis_function=functions), run.stats.isel(chains)
        draws, stats = (x.assign_coords(chain=range(self.chains)) for x in (draws, stats))
        return replace(run, draws=draws, stats=stats, _ending=None)
