"""What a gradient back end samples: a log density over one flat vector, for all chains in one call."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from pyrogrove.inference.devices import resolve_device
from pyrogrove.models.sites import Sites, site_sizes, split_sites
from pyrogrove.models.spatial.principal_axes import PrincipalAxes
from pyrogrove.models.svnn.exchange import can_exchange, exchange
from pyrogrove.models.svnn.marginal import Marginal
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.models.svnn.noncentred import NonCentred, working_response_for
from pyrogrove.models.whitened import WhitenedModel
from pyrogrove.utils.settings import check_counts

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)  # the normaliser of each standard normal site
_ROWS_AT_ONCE = 1024
#: Principal axes are found for at most so many axes, and so many values of the images.
_MOST_AXES, _MOST_VALUES = 2500, 2**26


def log_prior(position: Tensor) -> Tensor:
    """Of standard normal sites laid end to end, (chains,)."""
    return torch.linalg.vecdot(position, position).mul_(-0.5).sub_(position.shape[1] * _LOG_ROOT_TWO_PI)


#: In draws of at least `_LARGE_DRAW` numbers, the maps' standard normal coefficients are multiples of this. That adds
#: 0.03% to their prior variance, and lets a file hold each in six bits.
DRAW_STEP, _LARGE_DRAW = 1 / 16, 2**14


class Target(ABC):
    """An unnormalised log density over positions of shape (chains, size).

    Attributes
    ----------
    sites
        How a position splits into named, unconstrained sites.
    rows, batch_size
        The number of observations, and how many of them one gradient reads.
    fits
        Internal: how many posteriors the chains sample, in equal groups one after another. Each is tuned apart.
    """

    sites: Sites
    rows: int
    batch_size: int
    dtype: torch.dtype
    device: torch.device
    fits: int = 1
    #: Internal: whether a gradient is the same work on the device at every call.
    replayable: bool = False

    @abstractmethod
    def value_and_gradient(self, position: Tensor, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The log density (chains,) and its gradient; given `rows`, their unbiased estimates from those."""

    @abstractmethod
    def initial(self, chains: int, generator: torch.Generator) -> Tensor:
        """Dispersed starting positions."""

    @abstractmethod
    def identity(self) -> Any:
        """The model and data, by which a checkpoint knows its run."""

    @cached_property
    def size(self) -> int:
        """The length of a position."""
        return sum(site_sizes(self.sites))

    @property
    def minibatched(self) -> bool:
        """Whether a gradient reads only some of the rows."""
        return self.batch_size < self.rows

    def split(self, position: Tensor) -> dict[str, Tensor]:
        """Views of each site, (..., *site), in positions (..., size)."""
        return split_sites(position, self.sites)

    def mean_by_fit(self, by_chain: Tensor) -> Tensor:
        """Internal: the mean over each fit's chains, (fits, ...)."""
        return by_chain.unflatten(0, (self.fits, -1)).mean(1)

    def for_chains(self, by_fit: Tensor, chains: int) -> Tensor:
        """Internal: (fits, ...) in a shape that broadcasts against (chains, ...)."""
        return by_fit if self.fits == 1 else by_fit.repeat_interleave(chains // self.fits, dim=0)

    def recorded(self, position: Tensor, generator: torch.Generator) -> Tensor:
        """Internal: the draw that a run keeps of a position, (chains, `recorded_size`), which `constrain` reads."""
        return position

    def rounded(self, recorded: Tensor) -> Tensor:
        """Internal: a Markov chain's `recorded` draw, with no more digits than are worth their room in a file."""
        return recorded

    def mirrored(self, position: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor] | None:
        """Internal: a symmetric proposal between modes, if there is one, and the signs that it gives velocities."""
        return None

    def exchanged(self, position: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor] | None:
        """Internal: another proposal between modes, if there is one, and the log of its Hastings ratio."""
        return None

    @property
    def recorded_size(self) -> int:
        """Internal: the length of a kept draw."""
        return self.size

    @property
    def axes(self) -> Sites:
        """The axes of what `constrain` gives."""
        return self.sites

    def constrain(self, position: Tensor) -> dict[str, Tensor]:
        """The sites as the model sees them."""
        return self.split(position)

    def differentiable(self, position: Tensor, rows: Tensor | None = None) -> Tensor:
        """The log density as a node of autograd, for Pyro's kernels and objectives."""
        value, gradient = self.value_and_gradient(position.detach(), rows)
        return value + ((position - position.detach()) * gradient).sum(-1)

    def noise(self, shape: Sequence[int], generator: torch.Generator) -> Tensor:
        """Standard normal numbers where the positions live."""
        return torch.randn(shape, generator=generator, dtype=self.dtype, device=self.device)


class WhitenedTarget(Target):
    """Of a `model` of the zoo. Its kept draws have all the model's sites, whichever of them the chains move."""

    model: WhitenedModel
    replayable = True

    @property
    def axes(self) -> Sites:
        return self.model.sites

    def constrain(self, position: Tensor) -> dict[str, Tensor]:
        return split_sites(position, self.axes)

    @property
    def recorded_size(self) -> int:
        return sum(site_sizes(self.axes))

    def rounded(self, recorded: Tensor) -> Tensor:
        if self.recorded_size < _LARGE_DRAW:
            return recorded
        for name, site in self.constrain(recorded := recorded.clone()).items():
            if name in ("coefficients", "diffuse_z"):
                site.div_(DRAW_STEP).round_().mul_(DRAW_STEP)
        return recorded

    def mirrored(self, position: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor] | None:
        if not self.model.mirrors:
            return None
        which = torch.randint(self.model.mirrors, (len(position),), generator=generator, device=self.device)
        proposal, signs = position.clone(), torch.ones_like(position)
        self.model.mirror(self.split(proposal), self.split(signs), which)
        return proposal, signs

    def exchanged(self, position: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor] | None:
        if "output_weight_z" in self.sites or not (isinstance(self.model, SVNN) and can_exchange(self.model)):
            return None
        proposal = position.clone()
        return proposal, exchange(self.model, self.split(proposal), generator)

    def initial(self, chains: int, generator: torch.Generator) -> Tensor:
        position = self.noise((chains, self.size), generator)
        for site in self.split(position).values():
            if site.dim() == 1:  # a scale that starts in its prior's tail wastes the warm-up
                site.mul_(0.3)
        return position


class ModelTarget(WhitenedTarget):
    """The fast path: a model of the zoo with its data, evaluated without Pyro's tracing.

    `inputs` are the model's arguments, each with one entry a row of `y`. They move to `device` once.
    """

    def __init__(
        self,
        model: WhitenedModel,
        inputs: Sequence[Any],
        y: Tensor,
        batch_size: int | None = None,
        device: str = "cpu",
    ) -> None:
        if batch_size is not None:
            check_counts(1, batch_size=batch_size)
        self.model = model
        self.rows = self.batch_size = len(y)
        if batch_size and batch_size < self.rows:  # even batches, so that a pass leaves out few rows
            self.batch_size = self.rows // math.ceil(self.rows / batch_size)
        self.dtype, self.device = inputs[0].dtype, resolve_device(device)
        self.inputs, self.y = tuple(x.to(self.device) for x in inputs), y.to(self.device)
        if self.rows:
            model.check_sites(self._somewhere(), *self.inputs, y=self.y)
        #: The model in the coordinates that the chains move.
        self._moved: Any = model if self.minibatched else _on_principal_axes(model, inputs)
        self._density: WhitenedModel | Marginal = self._moved
        self.sites = self._moved.sites

    def _completed(self, position: Tensor, generator: torch.Generator) -> Tensor:
        """With the sites that the chains do without."""
        return position

    def recorded(self, position: Tensor, generator: torch.Generator) -> Tensor:
        position = self._completed(position, generator)
        if self._moved is self.model:
            return position
        latent = split_sites(position, self._moved.sites)
        latent["diffuse_z"] = self._moved.diffuse.at_nodes(latent["diffuse_z"], generator)
        return torch.cat([x.reshape(len(position), -1) for x in latent.values()], dim=1)

    def initial(self, chains: int, generator: torch.Generator) -> Tensor:
        position = super().initial(chains, generator)
        if self.rows and self.y.dim() == 1:
            self.model.lead(self.split(position), self.inputs, self.y)
        return position

    def _somewhere(self) -> dict[str, Tensor]:
        """One chain's sites, at fixed values that are not special."""
        values = torch.linspace(-2, 2, self.recorded_size, dtype=self.dtype, device=self.device)
        return self.constrain(values[None])

    def with_outcomes(self, outcomes: Tensor) -> Self:
        """Internal: one fit to each line of `outcomes` (fits, rows), as further chains of one gradient."""
        if self.minibatched or outcomes.shape[1:] != self.y.shape:
            raise ValueError("Fits side by side need exact gradients, and an outcome for each row.")
        many = copy(self)
        many.y, many.fits = outcomes.to(self.device), len(outcomes)
        return many

    def to(self, device: torch.device) -> Self:
        """Internal: the same target on another device."""
        moved = copy(self)
        moved.inputs, moved.y = tuple(x.to(device) for x in self.inputs), self.y.to(device)
        moved.device = device
        return moved

    def value_and_gradient(
        self, position: Tensor, rows: Tensor | None = None, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """As a `Target`'s. `weights` are one over the chance that each of the `rows` had, if those differ."""
        value = log_prior(position)
        if not self.rows:
            return value, -position
        inputs, y = (self.inputs, self.y) if rows is None else ([x[rows] for x in self.inputs], self.y[rows])
        given = {"y": self.for_chains(y, len(position))} | ({} if weights is None else {"weights": weights})
        likelihood, gradient = self._density.likelihood_gradient(position, *inputs, **given)
        if rows is not None and weights is None:
            likelihood, gradient = (x.mul_(self.rows / len(rows)) for x in (likelihood, gradient))
        return value.add_(likelihood), gradient.sub_(position)

    @property
    def weighs_rows(self) -> bool:
        """Internal: whether minibatches may favour some rows. A user's own gradient may know no `weights`."""
        gradients = self.value_and_gradient, self._density.likelihood_gradient
        return self.minibatched and all("weights" in inspect.signature(x).parameters for x in gradients)

    def influence(self, position: Tensor) -> Tensor:
        """Internal: the squared slope of each row's log density in its predictor, averaged over the chains."""
        latent, parts = self.split(position), []
        for rows in torch.arange(self.rows, device=self.device).split(max(self.batch_size, _ROWS_AT_ONCE)):
            predictor = self.model.predictor(latent, *(x[rows] for x in self.inputs)).detach()
            with torch.enable_grad():
                density = self.model.likelihood.log_prob(predictor.requires_grad_(), latent, self.y[rows])
                parts.append(torch.autograd.grad(density.sum(), predictor)[0].square().sum(2).mean(0))
        return torch.cat(parts)

    def identity(self) -> Any:
        # The code of a user's model or likelihood cannot be read, but it shows in the density.
        density = (
            self.model.log_likelihood(self._somewhere(), *self.inputs, y=self.y).sum() if self.rows else 0
        )
        return self.model, f"{float(density):.4g}", self.inputs, self.y, self.batch_size


class MarginalTarget(ModelTarget):
    """An SV-NN with a Gaussian outcome, whose chains move without the output layer. Kept draws have every site."""

    _density: Marginal

    def __init__(self, model: SVNN, inputs: Sequence[Any], y: Tensor, device: str = "cpu") -> None:
        super().__init__(model, inputs, y, None, device)
        self._density = Marginal(self._moved)
        self.sites = self._density.sites

    def _completed(self, position: Tensor, generator: torch.Generator) -> Tensor:
        y = self.for_chains(self.y, len(position))
        return self._density.completed(position, generator, *self.inputs, y=y)

    def identity(self) -> Any:
        return "marginal", super().identity()


class NonCentredTarget(ModelTarget):
    """An SV-NN whose chains move its output layer in `NonCentred` coordinates. Kept draws have the model's own."""

    def __init__(self, model: SVNN, inputs: Sequence[Any], y: Tensor, device: str = "cpu") -> None:
        super().__init__(model, inputs, y, None, device)
        self._decoupled, self._stand_in = NonCentred(self._moved), self._stand_in_of(self.y)
        self.sites = self._decoupled.sites

    def with_outcomes(self, outcomes: Tensor) -> Self:
        many = super().with_outcomes(outcomes)
        many._stand_in = self._stand_in_of(many.y)
        return many

    def to(self, device: torch.device) -> Self:
        moved = super().to(device)
        moved._stand_in = self._stand_in.to(device)
        return moved

    def _stand_in_of(self, y: Tensor) -> Tensor:
        found = working_response_for(self.model, y)
        assert found is not None
        return found

    def _stand_in_by_chain(self, chains: int) -> Tensor:
        return (
            self._stand_in if self.fits == 1 else self._stand_in.repeat_interleave(chains // self.fits, dim=1)
        )

    def value_and_gradient(
        self, position: Tensor, rows: Tensor | None = None, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        y, stand_in = self.for_chains(self.y, len(position)), self._stand_in_by_chain(len(position))
        value, gradient = self._decoupled.likelihood_gradient(position, *self.inputs, y=y, stand_in=stand_in)
        return log_prior(position).add_(value), gradient.sub_(position)

    def _completed(self, position: Tensor, generator: torch.Generator) -> Tensor:
        return self._decoupled.completed(
            position, *self.inputs, stand_in=self._stand_in_by_chain(len(position))
        )

    def identity(self) -> Any:
        return "decoupled", super().identity()


def _on_principal_axes(model: WhitenedModel, inputs: Sequence[Any]) -> WhitenedModel:
    """An SV-NN's diffuse effect is rotated where that is affordable. A subclass may read its sites in any way."""
    if type(model) is not SVNN or model.diffuse is None:
        return model
    shape = len(inputs[0]), len(model.diffuse.gains)
    if inputs[0].device.type != "cpu" or not 0 < min(shape) <= _MOST_AXES or math.prod(shape) > _MOST_VALUES:
        return model
    return replace(model, diffuse=PrincipalAxes.of_path(model.diffuse, inputs))


def gradient_error(target: ModelTarget, reference: ModelTarget) -> float:
    """How far one gradient of `target` is from that of the same target on a CPU, as a share of the data's part."""
    position = reference.initial(reference.fits, torch.Generator().manual_seed(0))
    rows = torch.arange(reference.batch_size, device=reference.device) if reference.minibatched else None
    right = reference.value_and_gradient(position, rows)[1]
    found = target.value_and_gradient(
        position.to(target.device), rows if rows is None else rows.to(target.device)
    )
    return float((found[1].cpu() - right).norm() / (right + position).norm().clamp(min=1))
