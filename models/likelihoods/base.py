"""The likelihood contract: all that the package asks about an outcome, answered from its distribution."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyro.distributions as dist
import torch
from scipy import optimize
from sklearn.metrics import r2_score
from torch import Tensor

from pyrogrove.models.likelihoods import distributions
from pyrogrove.models.likelihoods.checks import regression_outcome
from pyrogrove.models.sites import Sites
from pyrogrove.utils.torch_defaults import torch_defaults

Latent = Mapping[str, Tensor]

#: These hold for one distribution only. A subclass may state another, so it inherits none of them.
_NOT_INHERITED = (
    "recover",
    "log_prob_without_predictors",
    "gauss_newton",
    "caveats",
    "known_as",
    "is_normal",
)
_INTERCEPT_DEVIATION = 10.0


class Caveat(NamedTuple):
    """Something about an outcome that its family describes poorly."""

    kind: str
    text: str
    facts: dict[str, float]


class Likelihood(ABC):
    """The distribution of an outcome given its predictor. A subclass needs only `distribution`.

    Density, mean, intervals, simulation and leave-one-out follow from that. A predictor has the shape
    (..., rows, outputs), and each of the likelihood's own sites the shape (..., *site). An outcome that may be
    any real number is standardised before the likelihood sees it, and any other is left as it is.

    Examples
    --------
    >>> import pyro.distributions as dist
    >>> from pyrogrove.models import Likelihood
    >>> class Laplace(Likelihood):
    ...     sites = ("spread_z",)
    ...
    ...     def distribution(self, predictor, latent):
    ...         return dist.Laplace(predictor[..., 0], 0.5 * latent["spread_z"].exp()[..., None])
    """

    #: The standard normal latents that it adds to a model: the names of scalars, or {name: {axis: length}}.
    sites: ClassVar[tuple[str, ...] | Sites] = ()
    #: The size of a predictor that explains most of the outcome, which is where a model centres its scale.
    typical_scale: ClassVar[float] = 1.0
    #: Internal: what the field calls it, and the exponential of an effect, if that has a name.
    known_as: ClassVar[str] = ""
    effect_ratio: ClassVar[str] = ""
    #: Internal: whether effects are stated on the expected outcome, since its predictor has no units of its own.
    effects_on_outcome: ClassVar[bool] = False
    #: Internal: whether its sites are judged for convergence, beside its `parameters`.
    judges_sites: ClassVar[bool] = True
    #: Internal: the score by which cross-validation compares methods.
    compared_by: ClassVar[str] = "r2"
    #: Internal: the name of what `score` gives.
    scored_by: ClassVar[str] = "r2"
    #: Internal: whether the outcome is the predictor plus normal noise. Models then have conjugate updates, and the
    #: noise may differ from row to row.
    is_normal: ClassVar[bool] = False
    #: Internal: whether it expects outliers, so that a far outcome is no sign of a coding error.
    heavy_tailed: ClassVar[bool] = False
    #: Internal: whether a prediction is the median of the posterior predictive distribution, and not its mean.
    predicts_median: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in _NOT_INHERITED:
            if name not in vars(cls):
                setattr(cls, name, vars(Likelihood)[name])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"

    @property
    def outputs(self) -> int:
        """The length of the predictor's last axis."""
        return 1

    @property
    def site_axes(self) -> Sites:
        """Internal: `sites`, each with its axes."""
        return dict(self.sites) if isinstance(self.sites, Mapping) else {name: {} for name in self.sites}

    @property
    def parameter_axes(self) -> dict[str, tuple[str, ...]]:
        """Internal: the axes of those `parameters` that are no scalars."""
        return {}

    # The distribution, and what follows from it.

    @abstractmethod
    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        """The outcome's distribution, with the batch shape (..., rows)."""

    def log_prob(self, predictor: Tensor, latent: Latent, y: Tensor) -> Tensor:
        """The log density of each row, (..., rows)."""
        with dist.validation_enabled(False):  # it would read the device, and raise where a chain diverges
            return self.distribution(predictor, latent).log_prob(y.to(predictor.dtype))

    def mean(self, predictor: Tensor) -> Tensor:
        """The expected outcome (..., rows), or the class probabilities, where the sites play no part."""
        raise NotImplementedError(f"The mean of {self} needs its sites: call `expected`.")

    def expected(self, predictor: Tensor, latent: Latent) -> Tensor:
        """The distribution's mean, or `mean` where that was written for this very distribution, or it has none."""
        if type(self).mean is Likelihood.mean:
            return self.distribution(predictor, latent).mean
        latest = next(vars(cls) for cls in type(self).__mro__ if vars(cls).keys() & {"mean", "distribution"})
        if "mean" not in latest:
            with suppress(NotImplementedError):
                own = self.distribution(predictor, latent).mean
                return torch.where(own.isfinite(), own, self.mean(predictor))
        return self.mean(predictor)

    def cdf(self, predictor: Tensor, latent: Latent, y: Tensor) -> Tensor:
        """The probability of at most y, (..., rows). Where it is not implemented, quantiles are simulated."""
        return distributions.cdf(self.distribution(predictor, latent), y)

    def quantiles(self, predictor: Tensor, latent: Latent, levels: tuple[float, ...]) -> np.ndarray:
        """Of each row's mixture over the draws in `predictor` (draws, rows, outputs): (rows, levels)."""
        centre, support = self.expected(predictor, latent), self.distribution(predictor, latent).support
        try:
            return distributions.solved_quantiles(
                lambda y: self.cdf(predictor, latent, y), centre, support, levels
            )
        except NotImplementedError:
            rows = (self.distribution(row, latent) for row in predictor.split(1, dim=1))
            return np.array([distributions.simulated_quantiles(row, levels) for row in rows])

    def simulate(self, predictor: Tensor, latent: Latent, rng: np.random.Generator) -> np.ndarray:
        """One outcome for each row, (..., rows)."""
        return distributions.simulate(self.distribution(predictor, latent), rng)

    # The outcome as the user gives it.

    def read(self, y: Any, rows: int) -> np.ndarray:
        """The outcome of so many rows as floats, or an error that names the first that it cannot take."""
        values, support = regression_outcome(y, rows), self._support
        if len(wrong := np.flatnonzero(~support.check(torch.tensor(values)).numpy())):
            what = "counts" if support is dist.constraints.nonnegative_integer else f"outcomes in {support}"
            raise ValueError(
                f"The family {type(self).__name__} needs {what}, but row {wrong[0]} holds {values[wrong[0]]:g}."
            )
        return values

    def scaling(self, y: np.ndarray) -> tuple[float, float]:
        """The offset and scale that are taken out of the outcome before this likelihood sees it."""
        return (float(y.mean()), float(y.std())) if self._support is dist.constraints.real else (0.0, 1.0)

    def suited_to(self, y: np.ndarray) -> Self:
        """The member of its family to fit to y, when the family is asked for by name."""
        return self

    def fitted_to(self, given: Any, y: np.ndarray) -> Self:
        """Internal: `suited_to`, for a family that also learns from the form in which y was `given`."""
        return self.suited_to(y)

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Internal: the scaled outcome as `distribution` takes it."""
        return y

    def decode(self, coded: np.ndarray) -> np.ndarray:
        """Internal: the inverse of `encode`."""
        return coded

    def as_given(self, y: np.ndarray) -> Any:
        """Internal: the inverse of `read`."""
        return y

    def named(self, scores: np.ndarray) -> np.ndarray:
        """Internal: values of the outcome in the user's own words, if they have any."""
        return scores

    def scored(self, named: Any) -> Any:
        """Internal: the inverse of `named`."""
        return named

    @property
    def level_names(self) -> dict[float, str]:
        """Internal: each value that the outcome can take, with its name. Empty if there is no such list."""
        return {}

    def observed_columns(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """Internal: the outcome as ArviZ shows it. Its "y" is a plain number for each row.

        A family with censoring adds the boolean column "event".
        """
        return {"y": y}

    def caveats(self, y: np.ndarray) -> tuple[Caveat, ...]:
        """What to warn of, in a fit to y and beside its selection."""
        return ()

    @torch_defaults()
    def plant(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An outcome that this family can fit, from a noisy `signal` of unit variance."""
        if self._support is dist.constraints.real:
            return signal
        predictor, latent = self.at_zero(len(signal))
        predictor[0, :, 0] = self.typical_scale * torch.tensor(signal)
        return self.simulate(predictor, latent, rng)[0]

    def at_zero(self, rows: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Internal: one draw in which the predictor and all sites are zero."""
        shapes = {name: (1, *axes.values()) for name, axes in self.site_axes.items()}
        latent = {
            name: torch.zeros(shape, dtype=torch.float64, device="cpu") for name, shape in shapes.items()
        }
        return torch.zeros(1, rows, self.outputs, dtype=torch.float64, device="cpu"), latent

    @torch_defaults()
    def probe(self) -> np.ndarray:
        """Internal: outcomes simulated at fixed values, by which a stopped run notices that the code has changed."""
        predictor, latent = self.at_zero(64)
        predictor += torch.linspace(-1, 1, predictor.numel()).view_as(predictor)
        return self.simulate(
            predictor, {name: x + 0.5 for name, x in latent.items()}, np.random.default_rng(0)
        )

    @property
    def _support(self) -> Any:
        return self.distribution(*self.at_zero(1)).support

    # How predictions are scored.

    def score(self, y: Any, predicted: np.ndarray, weights: Any = None) -> float:
        """Internal: an estimator's `score`, for outcomes as the user gives them."""
        return float(r2_score(self.scored(y), predicted, sample_weight=weights))

    def scores(self, y: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
        """Internal: the columns of a cross-validation's table, for outcomes as `read` gives them."""
        errors = np.abs(predicted - y)
        r2 = 1 - np.mean(errors**2) / y.var() if y.var() else np.nan
        return {"r2": float(r2), "rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(errors.mean())}

    def pooled_scores(self, y: np.ndarray, predicted: np.ndarray, splits: np.ndarray) -> dict[str, float]:
        """Internal: the `scores` of predictions that come from the models of several `splits`."""
        return self.scores(y, predicted)

    def covered(self, y: np.ndarray, interval: np.ndarray, log_scores: Any, level: float) -> np.ndarray:
        """Internal: whether each predictive interval holds its outcome."""
        return (interval[:, 0] <= y) & (y <= interval[:, 1])

    # What a fit keeps and says.

    def parameters(self, latent: Latent, scale: float) -> dict[str, Tensor]:
        """Scalars to report for each draw, in the units of an outcome that was divided by `scale`."""
        return {}

    def recover(self, expected: Tensor, kept: Latent, scale: float) -> tuple[Tensor, Latent]:
        """The predictor and sites, from `expected` and what else a fit has kept.

        A family that finds them from `expected` and its `parameters` spares its fits from keeping them.
        """
        return kept["predictor"], {name: kept[name] for name in self.sites}

    def contrasts(self, predictor: Any) -> Any:
        """The part of an array or tensor (..., outputs) on which effects are stated: its first output."""
        return predictor[..., :1]

    def effect_scale(self, classes: np.ndarray | None) -> str:
        """What effects act on, in words."""
        return "the predictor"

    def residuals(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Internal: what the `fitted` values leave of y, in the outcome's units."""
        return y - fitted

    def residual_variance(self, latent: Latent) -> Tensor | float:
        """Internal: that of a row about its predictor, in the predictor's units. NaN where it is not known."""
        return np.nan

    def log_prob_without_predictors(self, y: np.ndarray) -> np.ndarray:
        """Each outcome's log density given the other outcomes alone, which leave-one-out has to beat.

        This is the family's best fit of an intercept, so a well-chosen family does not pass for skill. It has
        seen each row, which errs against the model.
        """
        zero, sites = self.at_zero(1)
        sizes = [zero.numel(), *(site.numel() for site in sites.values())]

        def log_prob(theta: Tensor) -> Tensor:
            intercept, *parts = theta.split(sizes)
            latent = {name: x.view_as(sites[name]) for name, x in zip(sites, parts, strict=True)}
            predictor = _INTERCEPT_DEVIATION * intercept.expand(1, len(y), -1)
            return self.log_prob(predictor, latent, torch.tensor(y))[0]

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            theta = torch.tensor(values, requires_grad=True)
            with torch.enable_grad():
                loss = theta @ theta / 2 - log_prob(theta).sum()
            return loss.item(), torch.autograd.grad(loss, theta)[0].numpy()

        best = optimize.minimize(objective, np.zeros(sum(sizes)), jac=True, method="BFGS").x
        return log_prob(torch.tensor(best)).numpy()

    # What samplers and learners ask of a family, about a coded y.

    def signal_spread(self, y: np.ndarray) -> float:
        """Internal: about how far the predictor would range if it explained all, as a deviation."""
        return 1.0

    def events(self, y: np.ndarray) -> float:
        """Internal: where what the rows tell rests on some of them, such as the rarest class, how many those are."""
        return np.inf

    def stand_in(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Internal: normal observations of the predictor that tell about as much as y does, and their weights.

        Where the family has a noise, the weights are in units of its precision. They only shape a sampler's steps.
        """
        return None

    def first_slopes(self, y: Tensor) -> Tensor:
        """Internal: the slope of each row's log density at a predictor of zero, (rows, outputs)."""
        predictor, sites = self.at_zero(len(y))
        with torch.enable_grad():
            return torch.autograd.grad(self.log_prob(predictor.requires_grad_(), sites, y).sum(), predictor)[
                0
            ][0]

    @torch_defaults()
    def row_slopes(self, predictor: Tensor, latent: Latent, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Internal: the slope of each row's log density in its predictor, and minus its curvature: (draws, rows)."""
        with torch.enable_grad():
            density = self.log_prob(predictor := predictor.detach().requires_grad_(), latent, torch.tensor(y))
            slope = torch.autograd.grad(density.sum(), predictor, create_graph=True)[0]
            curved = slope.requires_grad
            bend = (
                torch.autograd.grad(slope.sum(), predictor, materialize_grads=True)[0]
                if curved
                else 0 * slope
            )
        return slope.detach().numpy()[..., 0], -bend.numpy()[..., 0]

    def working(self, predictor: Tensor, latent: Latent, y: np.ndarray) -> tuple[np.ndarray, ...]:
        """Internal: the working response about one draw's `contrasts`, and its precision, as (contrasts, rows)."""
        slope, information = self.row_slopes(predictor, latent, y)
        if not information.min() >= 0 or not information.any():  # as for heavy tails, or a corner
            information = np.full(slope.shape, np.mean(slope**2))
        information = information.clip(1e-6 * information.mean())
        return predictor.numpy()[..., 0] + slope / information, information

    def row_information(self, predictor: Tensor, latent: Latent, curvature: np.ndarray) -> np.ndarray:
        """Internal: the `curvature` of one draw's rows as it is expected, whatever their outcomes."""
        return np.full(curvature.shape, curvature.mean())

    def gauss_newton(self, predictor: Tensor, latent: Latent, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Internal: M (rows or 1, outputs, outputs) and r, where MᵀM and Mᵀr are a row's curvature and slope.

        Both are of the negative log density, in the predictor (rows, outputs).
        """
        if self.outputs > 1:
            raise ValueError(f"The evidence method takes a family with one output; got {self}.")
        predictor, latent = predictor[None], {name: site[None] for name, site in latent.items()}
        return self.newton_terms(predictor, latent, *self.row_slopes(predictor, latent, y))

    def newton_terms(
        self, predictor: Tensor, latent: Latent, slope: np.ndarray, curvature: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Internal: `gauss_newton`, given the `row_slopes` of one draw."""
        information = self.row_information(predictor, latent, curvature)
        if not information.min() > 0:  # as for a Laplace distribution, whose log density is straight
            information = np.full(slope.shape, np.mean(slope**2) + 1e-12)
        root = np.sqrt(information[0])
        return root[:, None, None], -slope[0] / root
