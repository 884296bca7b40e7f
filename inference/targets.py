"""What a gradient back end samples: a log density over one flat vector, evaluated for all chains in one call."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Generator, Tensor

from pyrogrove.inference.devices import resolve_device
from pyrogrove.inference.groups import Group, evaluate, load_data, make_groups
from pyrogrove.models.sites import Sites, site_sizes, split_sites
from pyrogrove.models.spatial.principal_axes import PrincipalAxes
from pyrogrove.models.svnn.compiled import can_compile
from pyrogrove.models.svnn.exchange import can_exchange, exchange
from pyrogrove.models.svnn.marginal import Marginal
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.models.svnn.noncentred import NonCentred, working_response_for
from pyrogrove.models.whitened import WhitenedModel
from pyrogrove.utils.settings import check_counts

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)  # the normalising constant of a standard normal
_ROWS_AT_ONCE = 1024
#: Principal axes are computed only up to so many axes, and so many values in the images.
_MOST_AXES, _MOST_VALUES = 2500, 2**26
#: In draws of at least `_LARGE_DRAW` numbers, the maps' standard normal coefficients are rounded to multiples of this.
#: That adds 0.03% to their prior variance, and lets a file hold each of them in six bits.
DRAW_STEP, _LARGE_DRAW = 1 / 16, 2**14


def log_prior(position: Tensor) -> Tensor:
    """Return each chain's log density under standard normal sites that are laid end to end."""
    return torch.linalg.vecdot(position, position).mul_(-0.5).sub_(position.shape[1] * _LOG_ROOT_TWO_PI)


class Target(ABC):
    """An unnormalised log density over positions of shape (chains, size).

    Attributes
    ----------
    sites : dict
        The named axes of each unconstrained site, in the order in which a position holds the sites.
    rows, batch_size : int
        The number of observations, and how many of them one gradient reads.
    dtype : torch.dtype
        The precision of the positions.
    device : torch.device
        Where the positions live.
    """

    sites: Sites
    rows: int
    batch_size: int
    dtype: torch.dtype
    device: torch.device
    #: Internal: how many data sets the chains sample, in equal groups. See `ModelTarget.with_outcomes`.
    data_sets: int = 1
    #: Internal: whether a gradient is the same work on the device at every call.
    replayable: bool = False

    @abstractmethod
    def value_and_gradient(self, position: Tensor, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Evaluate the log density and its gradient.

        Parameters
        ----------
        position : Tensor of shape (chains, size)
            Each chain's unconstrained sites, end to end.
        rows : Tensor of int, default=None
            A minibatch, from which both results are estimated without bias. With None, all rows are read.

        Returns
        -------
        value : Tensor of shape (chains,)
            The log density.
        gradient : Tensor of shape (chains, size)
            Its gradient with respect to the position.
        """

    def initial(self, chains: int, generator: Generator) -> Tensor:
        """Internal: draw dispersed starting positions."""
        return self.noise((chains, self.size), generator)

    @abstractmethod
    def identity(self) -> Any:
        """Internal: return the model and data, by which a checkpoint recognises its run."""

    @cached_property
    def size(self) -> int:
        """Internal: the length of a position."""
        return sum(site_sizes(self.sites))

    @property
    def minibatched(self) -> bool:
        """Internal: whether a gradient reads only some of the rows."""
        return self.batch_size < self.rows

    @property
    def axes(self) -> Sites:
        """Internal: the named axes of the sites that `constrain` returns."""
        return self.sites

    @property
    def recorded_size(self) -> int:
        """Internal: the length of a recorded draw."""
        return self.size

    def split(self, position: Tensor) -> dict[str, Tensor]:
        """Internal: return a view (..., *site) of each site in positions (..., size)."""
        return split_sites(position, self.sites)

    def recorded(self, position: Tensor, generator: Generator) -> Tensor:
        """Internal: return the draw (chains, `recorded_size`) that a run keeps of a position."""
        return position

    def rounded(self, recorded: Tensor) -> Tensor:
        """Internal: round a Markov chain's `recorded` draw to the digits that are worth their room in a file."""
        return recorded

    def constrain(self, position: Tensor) -> dict[str, Tensor]:
        """Internal: return the sites of `recorded` draws as the model sees them."""
        return split_sites(position, self.axes)

    def compiled(self, chains: int) -> list[Group] | None:
        """Internal: return the density on all rows in compiled code, for each group of so many chains, or None."""
        return None

    def mirrored(self, position: Tensor, generator: Generator) -> tuple[Tensor, Tensor] | None:
        """Internal: return a symmetric proposal between modes and the signs that it gives the momentum, or None."""
        return None

    def exchanged(self, position: Tensor, generator: Generator) -> tuple[Tensor, Tensor] | None:
        """Internal: return another proposal between modes and the log of its Hastings ratio, or None."""
        return None

    def mean_by_data_set(self, by_chain: Tensor) -> Tensor:
        """Internal: average over each data set's chains, which gives (data sets, ...)."""
        return by_chain.unflatten(0, (self.data_sets, -1)).mean(1)

    def for_chains(self, by_data_set: Tensor, chains: int) -> Tensor:
        """Internal: repeat (..., data sets, n) so that it broadcasts against (chains, n)."""
        if self.data_sets == 1:
            return by_data_set
        return by_data_set.repeat_interleave(chains // self.data_sets, dim=-2)

    def differentiable(self, position: Tensor, rows: Tensor | None = None) -> Tensor:
        """Internal: return the log density as a node of autograd, for Pyro's kernels and objectives."""
        value, gradient = self.value_and_gradient(position.detach(), rows)
        return value + ((position - position.detach()) * gradient).sum(-1)

    def noise(self, shape: Sequence[int], generator: Generator) -> Tensor:
        """Internal: draw standard normal numbers on the device, and in the precision, of the positions."""
        return torch.randn(shape, generator=generator, dtype=self.dtype, device=self.device)


class ModelTarget(Target):
    """The posterior of a `WhitenedModel` given its data, evaluated without Pyro's tracing and therefore fast.

    Recorded draws have all of the model's sites, whichever of them the chains move.

    Parameters
    ----------
    model : WhitenedModel
        The model.
    inputs : sequence
        The model's arguments, each with one entry for each row of `y`.
    y : Tensor
        The observed outcome.
    batch_size : int, default=None
        The most rows that one gradient reads. With None, it reads all of them.
    device : {"cpu", "cuda", "auto"}, default="cpu"
        Where the chains run. The data are moved there once.
    """

    replayable = True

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
        if batch_size and batch_size < self.rows:  # batches are evened out, so that a pass skips few rows
            self.batch_size = self.rows // math.ceil(self.rows / batch_size)
        self.dtype, self.device = inputs[0].dtype, resolve_device(device)
        self.inputs, self.y = tuple(x.to(self.device) for x in inputs), y.to(self.device)
        self._as_given = tuple(inputs)
        if self.rows:
            model.check_sites(self._arbitrary_sites(), *self.inputs, y=self.y)
        #: The model, with any diffuse effect rotated onto the images' principal axes.
        self._rotated: Any = model if self.minibatched else _on_principal_axes(model, inputs)
        self._density = self._reparameterised(self._rotated)
        if self.minibatched and self._density is not model:
            raise ValueError(f"{type(self).__name__} needs every row in each gradient. Set batch_size=None.")
        self._from_y = self._derived_from(self.y)
        self.sites = self._density.sites

    def _reparameterised(self, model: Any) -> Any:
        """Return the likelihood in the coordinates that the chains move."""
        return model

    def _derived_from(self, y: Tensor) -> dict[str, Tensor]:
        """Return what that likelihood needs of the outcome, beside `y` itself, by the names of its arguments."""
        return {}

    def _completed(self, position: Tensor, generator: Generator) -> Tensor:
        """Turn a position in those coordinates into all the sites of the rotated model."""
        return position

    @property
    def axes(self) -> Sites:
        return self.model.sites

    @property
    def recorded_size(self) -> int:
        return sum(site_sizes(self.axes))

    def initial(self, chains: int, generator: Generator) -> Tensor:
        position = super().initial(chains, generator)
        latent = self.split(position)
        for site in latent.values():
            if site.dim() == 1:  # a scale that starts in its prior's tail wastes the warm-up
                site.mul_(0.3)
        if self.rows and self.y.dim() == 1:
            self.model.initialise(latent, self.inputs, self.y)
        return position

    def value_and_gradient(
        self, position: Tensor, rows: Tensor | None = None, weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Evaluate the log posterior density and its gradient.

        Parameters
        ----------
        position : Tensor of shape (chains, size)
            Each chain's sites, end to end.
        rows : Tensor of int, default=None
            A minibatch, from which both results are estimated without bias. With None, all rows are read.
        weights : Tensor, default=None
            The inverse of each of those rows' inclusion probability. With None, all rows were equally likely.

        Returns
        -------
        value : Tensor of shape (chains,)
            The log density.
        gradient : Tensor of shape (chains, size)
            Its gradient with respect to the position.
        """
        if not self.rows:
            return log_prior(position), -position
        if rows is None:
            inputs, observed = self.inputs, self._observed(len(position))
        else:
            inputs, observed = tuple(x[rows] for x in self.inputs), {"y": self.y[rows]}
        if weights is not None:
            observed["weights"] = weights
        if self._compiles:
            if rows is not None:
                observed.setdefault(
                    "weights", self.y.new_full(rows.shape, self.rows / len(rows), dtype=self.dtype)
                )
            groups = self._groups(len(position), "weights" in observed)
            if "weights" in observed:
                load_data(groups, inputs, **observed)
            return evaluate(groups, position)
        likelihood, gradient = self._density.likelihood_gradient(position, *inputs, **observed)
        if rows is not None and weights is None:
            likelihood, gradient = (x.mul_(self.rows / len(rows)) for x in (likelihood, gradient))
        return log_prior(position).add_(likelihood), gradient.sub_(position)

    @property
    def _compiles(self) -> bool:
        return self.device.type == "cpu" and self.rows > 0 and can_compile(self._rotated)

    def compiled(self, chains: int) -> list[Group] | None:
        own = getattr(self.value_and_gradient, "__func__", None) is ModelTarget.value_and_gradient
        return self._groups(chains) if own and self._compiles else None

    def _groups(self, chains: int, for_batches: bool = False) -> list[Group]:
        """Groups are made once. Those `for_batches` get their data at each call, and the others hold all rows."""
        made, key = self.__dict__.setdefault("_made", {}), (chains, for_batches)
        if key not in made:
            groups = make_groups(self._rotated, self.sites, chains, self.batch_size, self.dtype)
            if not for_batches:
                load_data(groups, self.inputs, **self._observed(chains))
            made[key] = groups
        return made[key]

    def __getstate__(self) -> dict[str, Any]:
        """A copy may get other data, so it binds compiled code of its own."""
        return {name: value for name, value in self.__dict__.items() if name != "_made"}

    def recorded(self, position: Tensor, generator: Generator) -> Tensor:
        position = self._completed(position, generator)
        if self._rotated is self.model:
            return position
        latent = split_sites(position, self._rotated.sites)
        latent["diffuse_z"] = self._rotated.diffuse.at_nodes(latent["diffuse_z"], generator)
        return torch.cat([x.reshape(len(position), -1) for x in latent.values()], dim=1)

    def rounded(self, recorded: Tensor) -> Tensor:
        if self.recorded_size < _LARGE_DRAW:
            return recorded
        recorded = recorded.clone()
        for name, site in self.constrain(recorded).items():
            if name in ("coefficients", "diffuse_z"):
                site.div_(DRAW_STEP).round_().mul_(DRAW_STEP)
        return recorded

    def mirrored(self, position: Tensor, generator: Generator) -> tuple[Tensor, Tensor] | None:
        if not self.model.mirrors:
            return None
        which = torch.randint(self.model.mirrors, (len(position),), generator=generator, device=self.device)
        proposal, signs = position.clone(), torch.ones_like(position)
        self.model.mirror(self.split(proposal), self.split(signs), which)
        return proposal, signs

    def exchanged(self, position: Tensor, generator: Generator) -> tuple[Tensor, Tensor] | None:
        if "output_weight_z" in self.sites or not (isinstance(self.model, SVNN) and can_exchange(self.model)):
            return None
        proposal = position.clone()
        return proposal, exchange(self.model, self.split(proposal), generator)

    def with_outcomes(self, outcomes: Tensor) -> Self:
        """Internal: sample a posterior for each line of `outcomes` (data sets, rows), in further chains of one run.

        This is for simulation-based calibration, which needs hundreds of data sets, each with its own tuning of step
        sizes. One at a time they would take minutes, and together they take seconds.
        """
        if self.minibatched or outcomes.shape[1:] != self.y.shape:
            raise ValueError("Several data sets at once need exact gradients, and an outcome for each row.")
        many = copy(self)
        many.y, many.data_sets = outcomes.to(self.device), len(outcomes)
        many._from_y = self._derived_from(many.y)
        return many

    def to(self, device: torch.device) -> Self:
        """Internal: return the same target on another device."""
        moved = copy(self)
        moved.inputs, moved.y = tuple(x.to(device) for x in self.inputs), self.y.to(device)
        moved._from_y = {name: x.to(device) for name, x in self._from_y.items()}
        moved.device = device
        return moved

    @property
    def weighs_rows(self) -> bool:
        """Internal: whether minibatches may favour some rows. A user's own gradient may take no `weights`."""
        gradients = self.value_and_gradient, self._density.likelihood_gradient
        return self.minibatched and all("weights" in inspect.signature(x).parameters for x in gradients)

    def influence(self, position: Tensor) -> Tensor:
        """Internal: return the squared derivative of each row's log density in its predictor, averaged over chains."""
        latent, parts = self.split(position), []
        for rows in torch.arange(self.rows, device=self.device).split(max(self.batch_size, _ROWS_AT_ONCE)):
            predictor = self.model.predictor(latent, *(x[rows] for x in self.inputs)).detach()
            with torch.enable_grad():
                density = self.model.likelihood.log_prob(predictor.requires_grad_(), latent, self.y[rows])
                parts.append(torch.autograd.grad(density.sum(), predictor)[0].square().sum(2).mean(0))
        return torch.cat(parts)

    def identity(self) -> Any:
        # The code of a user's model or likelihood cannot be read, but a change to it shows in the density.
        # The inputs are taken as they were given, so that a run that moves to another device is the same run.
        inputs, y = self._as_given, self.y.to(self._as_given[0].device)
        latent = {name: x.to(y.device) for name, x in self._arbitrary_sites().items()}
        density = self.model.log_likelihood(latent, *inputs, y=y).sum() if self.rows else 0
        return type(self), self.model, f"{float(density):.4g}", inputs, y, self.batch_size

    def _observed(self, chains: int) -> dict[str, Tensor]:
        """Return the outcome, and what is derived from it, as so many chains see them."""
        observed = {"y": self.y, **self._from_y}
        return {name: self.for_chains(x, chains) for name, x in observed.items()}

    def _arbitrary_sites(self) -> dict[str, Tensor]:
        """Return one chain's sites at fixed values that are not special, as zero would be."""
        values = torch.linspace(-2, 2, self.recorded_size, dtype=self.dtype, device=self.device)
        return self.constrain(values[None])


class MarginalTarget(ModelTarget):
    """An SV-NN with a Gaussian outcome, whose output layer is integrated out. It takes no minibatches."""

    def _reparameterised(self, model: SVNN) -> Marginal:
        return Marginal(model)

    def _completed(self, position: Tensor, generator: Generator) -> Tensor:
        return self._density.completed(position, generator, *self.inputs, **self._observed(len(position)))


class NonCentredTarget(ModelTarget):
    """An SV-NN whose chains move its output layer in `NonCentred` coordinates. It takes no minibatches."""

    def _reparameterised(self, model: SVNN) -> NonCentred:
        return NonCentred(model)

    def _derived_from(self, y: Tensor) -> dict[str, Any]:
        return {"working_response": working_response_for(self.model, y)}

    def _completed(self, position: Tensor, generator: Generator) -> Tensor:
        working_response = self._observed(len(position))["working_response"]
        return self._density.completed(position, *self.inputs, working_response=working_response)


def _on_principal_axes(model: WhitenedModel, inputs: Sequence[Any]) -> WhitenedModel:
    """Rotate an SV-NN's diffuse effect where that is affordable. A subclass is spared, as it may read any site."""
    if type(model) is not SVNN or model.diffuse is None:
        return model
    shape = len(inputs[0]), len(model.diffuse.gains)
    if inputs[0].device.type != "cpu" or not 0 < min(shape) <= _MOST_AXES or math.prod(shape) > _MOST_VALUES:
        return model
    return replace(model, diffuse=PrincipalAxes.of_effect(model.diffuse, inputs))


def gradient_error(target: ModelTarget, reference: ModelTarget) -> float:
    """Compare one gradient with that of the same target on a CPU, relative to the size of the likelihood's part."""
    position = reference.initial(1, Generator().manual_seed(0))
    rows = torch.arange(reference.batch_size, device=reference.device) if reference.minibatched else None
    _, expected = reference.value_and_gradient(position, rows)
    rows = None if rows is None else rows.to(target.device)
    _, found = target.value_and_gradient(position.to(target.device), rows)
    return float((found.cpu() - expected).norm() / (expected + position).norm().clamp(min=1))
