"""The likelihood contract: all that the package asks about an outcome, answered from its distribution."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pyro.distributions as dist
import torch
from scipy import optimize
from sklearn.metrics import r2_score
from torch import Tensor

from pyrogrove.models.likelihoods import distributions
from pyrogrove.models.likelihoods.checks import regression_outcome
from pyrogrove.models.likelihoods.compiled import Augmentation
from pyrogrove.models.sites import Sites, site_sizes, split_sites
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.torch_defaults import torch_defaults, unvalidated

Latent = Mapping[str, Tensor]

#: These hold for one distribution only. A subclass may state another distribution, so it inherits none of them.
_NOT_INHERITED = (
    "compiled_kernel",
    "augmentation",
    "leaf_sign",
    "recover",
    "log_prob_without_predictors",
    "gauss_newton",
    "caveats",
    "known_as",
    "is_normal",
)
_INTERCEPT_SD = 10.0
_GENERIC_SITE = 0.5  # zero can be a special case, such as a gamma's shape of exactly 1


class Likelihood(ABC):
    """The distribution of an outcome given its predictor. A subclass needs only `distribution`.

    The density, the mean, intervals, simulation and leave-one-out all follow from that distribution. A predictor has
    the shape (..., rows, outputs), and each of the likelihood's own sites has the shape (..., *site). An outcome that
    may be any real number is standardised before the likelihood sees it, and any other is left as it is.

    Attributes
    ----------
    sites : tuple of str or dict, default=()
        The standard normal latent variables that the family adds to a model: the names of scalars, or
        ``{name: {axis: length}}``.
    typical_scale : float, default=1.0
        The size of a predictor that explains most of the outcome. A model centres the prior of its scale there.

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

    sites: ClassVar[tuple[str, ...] | Sites] = ()
    typical_scale: ClassVar[float] = 1.0
    #: Internal: the family's name in a report.
    known_as: ClassVar[str] = ""
    #: Internal: what the predictor is called in a report.
    predictor_name: ClassVar[str] = "the predictor"
    #: Internal: what the exponential of an effect is called, if it has a name.
    effect_ratio: ClassVar[str] = ""
    #: Internal: whether effects are stated on the expected outcome, since the predictor has no units of its own.
    effects_on_outcome: ClassVar[bool] = False
    #: Internal: whether the convergence checks include its sites, beside its `parameters`.
    monitors_sites: ClassVar[bool] = True
    #: Internal: the score by which cross-validation compares methods.
    compared_by: ClassVar[str] = "r2"
    #: Internal: the name of what `score` gives.
    scored_by: ClassVar[str] = "r2"
    #: Internal: whether the outcome is the predictor plus normal noise. Models then have conjugate updates, and the
    #: noise may differ from row to row.
    is_normal: ClassVar[bool] = False
    #: Internal: whether its first site sets the scale of a noise on the predictor, as in `Noisy`.
    has_noise: ClassVar[bool] = False
    #: Internal: whether it expects outliers, so that a far outcome is no sign of a coding error.
    heavy_tailed: ClassVar[bool] = False
    #: Internal: whether a prediction is the median of the posterior predictive distribution, and not its mean.
    predicts_median: ClassVar[bool] = False
    #: Internal: the axes of those `parameters` that are not scalars.
    parameter_axes: ClassVar[dict[str, tuple[str, ...]]] = {}
    #: Internal: what the latent variables of the kernel's `augment` give the trees, if it has that method.
    augmentation: ClassVar[Augmentation | None] = None
    #: Internal: -1 if the augmentation is conjugate to minus a tree's leaves.
    leaf_sign: ClassVar[float] = 1.0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in _NOT_INHERITED:
            if name not in vars(cls):
                setattr(cls, name, vars(Likelihood)[name])
        if len(inspect.signature(cls.mean).parameters) == 2:
            cls.mean = _ignoring_sites(cls.mean)  # type: ignore[method-assign]
        if "distribution" in vars(cls) and "mean" not in vars(cls) and cls.mean is not Likelihood.mean:
            cls.mean = _distribution_mean_or(cls.mean)  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"

    @property
    def outputs(self) -> int:
        """The length of the predictor's last axis.

        Returns
        -------
        int
            1, unless a subclass sets another number.
        """
        return 1

    @property
    def site_axes(self) -> Sites:
        """Internal: `sites`, each with its axes."""
        return dict(self.sites) if isinstance(self.sites, Mapping) else {name: {} for name in self.sites}

    @property
    def site_count(self) -> int:
        """Internal: the number of values in all its sites."""
        return sum(site_sizes(self.site_axes))

    # The distribution, and what follows from it.

    @abstractmethod
    def distribution(self, predictor: Tensor, latent: Latent) -> dist.TorchDistribution:
        """State the outcome's distribution.

        Parameters
        ----------
        predictor : Tensor of shape (..., rows, outputs)
            The model's output for each row.
        latent : mapping of str to Tensor
            The value of each of the `sites`, with the same leading axes as the predictor.

        Returns
        -------
        pyro.distributions.TorchDistribution
            A distribution with the batch shape (..., rows).
        """

    def log_prob(self, predictor: Tensor, latent: Latent, y: Tensor) -> Tensor:
        """Compute the log density of each row.

        Parameters
        ----------
        predictor : Tensor of shape (..., rows, outputs)
            The model's output for each row.
        latent : mapping of str to Tensor
            The value of each of the `sites`.
        y : Tensor of shape (rows,)
            The outcomes, after any `scaling`.

        Returns
        -------
        Tensor of shape (..., rows)
            The log densities.
        """
        with unvalidated:  # it would read the device, and raise where a chain diverges
            return self.distribution(predictor, latent).log_prob(y.to(predictor.dtype))

    def mean(self, predictor: Tensor, latent: Latent | None = None) -> Tensor:
        """Compute what the model predicts, which by default is the distribution's mean.

        An override that needs no sites may be written as ``mean(self, predictor)``. A subclass that states another
        distribution and no `mean` predicts that distribution's mean, and its parent's only where it has none.

        Parameters
        ----------
        predictor : Tensor of shape (..., rows, outputs)
            The model's output for each row.
        latent : mapping of str to Tensor, default=None
            The value of each of the `sites`. It is needed only if the mean depends on them.

        Returns
        -------
        Tensor of shape (..., rows) or (..., rows, classes)
            The expected outcomes, or the class probabilities.
        """
        return self.distribution(predictor, latent or {}).mean

    def cdf(self, predictor: Tensor, latent: Latent, y: Tensor) -> Tensor:
        """Compute the distribution function, from which intervals are solved.

        If this raises NotImplementedError, intervals come from simulated outcomes instead.

        Parameters
        ----------
        predictor : Tensor of shape (..., rows, outputs)
            The model's output for each row.
        latent : mapping of str to Tensor
            The value of each of the `sites`.
        y : Tensor of shape (rows,)
            A value of the outcome for each row, after any `scaling`.

        Returns
        -------
        Tensor of shape (..., rows)
            The probability of an outcome of at most `y`.
        """
        return distributions.cdf(self.distribution(predictor, latent), y)

    def quantiles(self, predictor: Tensor, latent: Latent, levels: tuple[float, ...]) -> np.ndarray:
        """Internal: return the quantiles (rows, levels) of each row's mixture over the draws on the first axis."""
        centre, support = self.mean(predictor, latent), self.distribution(predictor, latent).support
        try:
            return distributions.solved_quantiles(
                lambda y: self.cdf(predictor, latent, y), centre, support, levels
            )
        except NotImplementedError:
            rows = (self.distribution(row, latent) for row in predictor.split(1, dim=1))
            return np.array([distributions.simulated_quantiles(row, levels) for row in rows])

    def simulate(self, predictor: Tensor, latent: Latent, rng: np.random.Generator) -> np.ndarray:
        """Internal: draw one outcome for each row, (..., rows)."""
        return distributions.simulate(self.distribution(predictor, latent), rng)

    # The outcome as the user gives it.

    def read(self, y: Any, rows: int) -> np.ndarray:
        """Check the outcome against the distribution's support, and convert it to numbers.

        Parameters
        ----------
        y : array-like
            The outcome as it was given to `fit`.
        rows : int
            The number of rows that it must have.

        Returns
        -------
        ndarray of shape (rows,)
            The outcome as floats. A ValueError names the first row that the family cannot take.
        """
        values, support = regression_outcome(y, rows), self._support
        if len(wrong := np.flatnonzero(~support.check(torch.tensor(values)).numpy())):
            what = "counts" if support is dist.constraints.nonnegative_integer else f"outcomes in {support}"
            raise ValueError(
                f"The family {type(self).__name__} needs {what}, but row {wrong[0]} holds {values[wrong[0]]:g}."
            )
        # torch's support can include an end, such as a gamma's zero, at which the density is zero or infinite.
        density = self.log_prob(*self.at_zero(rows, sites=_GENERIC_SITE), torch.tensor(values))[0]
        if support is not dist.constraints.real and len(wrong := np.flatnonzero(~density.isfinite().numpy())):
            raise ValueError(
                f"The family {type(self).__name__} has no finite log density at {values[wrong[0]]:g}, which row "
                f"{wrong[0]} holds. Use a family that allows this value, such as family='auto'."
            )
        return values

    def scaling(self, y: np.ndarray) -> tuple[float, float]:
        """Choose the offset and scale that are taken out of the outcome before this likelihood sees it.

        Parameters
        ----------
        y : ndarray of shape (rows,)
            The training outcome, as `read` gives it.

        Returns
        -------
        offset, scale : float
            The mean and standard deviation if the support is the real line, and otherwise 0 and 1.
        """
        return (float(y.mean()), float(y.std())) if self._support is dist.constraints.real else (0.0, 1.0)

    def fitted_to(self, given: Any, y: np.ndarray) -> Self:
        """Internal: set the constants of a family that was asked for by name. `y` is `given` after `read`."""
        return self

    def encode(self, y: np.ndarray) -> np.ndarray:
        """Internal: return the scaled outcome as `distribution` takes it."""
        return y

    def decode(self, coded: np.ndarray) -> np.ndarray:
        """Internal: undo `encode`."""
        return coded

    def as_given(self, y: np.ndarray) -> Any:
        """Internal: undo `read`."""
        return y

    def named(self, scores: np.ndarray) -> np.ndarray:
        """Internal: replace values of the outcome with the user's labels, if there are any."""
        return scores

    def scored(self, named: Any) -> Any:
        """Internal: undo `named`."""
        return named

    @property
    def level_names(self) -> dict[float, str]:
        """Internal: each value that the outcome can take, with its name. It is empty if there is no such list."""
        return {}

    def observed_columns(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """Internal: return the outcome as ArviZ shows it. Its "y" is a plain number for each row.

        A family with censoring adds the boolean column "event".
        """
        return {"y": y}

    def caveats(self, y: np.ndarray) -> tuple[Finding, ...]:
        """Internal: return the warnings that belong with a fit to y, and with its selection."""
        return ()

    @torch_defaults()
    def plant(self, signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Internal: simulate an outcome that this family can fit, from a noisy `signal` of unit variance."""
        if self._support is dist.constraints.real:
            return signal
        predictor, latent = self.at_zero(len(signal))
        predictor[0, :, 0] = self.typical_scale * torch.tensor(signal)
        return self.simulate(predictor, latent, rng)[0]

    def at_zero(self, rows: int, sites: float = 0.0) -> tuple[Tensor, dict[str, Tensor]]:
        """Internal: return one draw in which the predictor is zero, and every site has the value `sites`."""
        predictor = torch.zeros(1, rows, self.outputs, dtype=torch.float64, device="cpu")
        return predictor, split_sites(predictor.new_full((1, self.site_count), sites), self.site_axes)

    @torch_defaults()
    def probe(self) -> np.ndarray:
        """Internal: simulate outcomes at fixed values, so that a stopped run can notice that the code has changed."""
        predictor, latent = self.at_zero(64, sites=_GENERIC_SITE)
        predictor += torch.linspace(-1, 1, predictor.numel()).view_as(predictor)
        return self.simulate(predictor, latent, np.random.default_rng(0))

    @property
    def _support(self) -> Any:
        return self.distribution(*self.at_zero(1)).support

    # How predictions are scored.

    def score(self, y: Any, predicted: np.ndarray, weights: Any = None) -> float:
        """Internal: return an estimator's `score`, for outcomes as the user gives them."""
        return float(r2_score(self.scored(y), predicted, sample_weight=weights))

    def scores(self, y: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
        """Internal: return the columns of a cross-validation's table, for outcomes as `read` gives them."""
        errors = np.abs(predicted - y)
        r2 = 1 - np.mean(errors**2) / y.var() if y.var() else np.nan
        return {"r2": float(r2), "rmse": float(np.sqrt(np.mean(errors**2))), "mae": float(errors.mean())}

    def pooled_scores(self, y: np.ndarray, predicted: np.ndarray, splits: np.ndarray) -> dict[str, float]:
        """Internal: return the `scores` of predictions that come from the models of several `splits`."""
        return self.scores(y, predicted)

    def covered(self, y: np.ndarray, interval: np.ndarray, log_scores: Any, level: float) -> np.ndarray:
        """Internal: return whether each predictive interval holds its outcome."""
        return (interval[:, 0] <= y) & (y <= interval[:, 1])

    # What a fit keeps and reports.

    def parameters(self, latent: Latent, scale: float) -> dict[str, Tensor]:
        """Compute the quantities that a fit reports and checks for convergence, such as a noise level.

        Parameters
        ----------
        latent : mapping of str to Tensor
            Draws of each of the `sites`.
        scale : float
            What the outcome was divided by. Multiply by it to return to the outcome's units.

        Returns
        -------
        dict of str to Tensor
            One scalar for each draw, by name. It is empty by default.
        """
        return {}

    def recover(self, expected: Tensor, kept: Latent, scale: float) -> tuple[Tensor, Latent]:
        """Internal: return the predictor and the sites, from the `expected` outcomes and what else a fit has `kept`.

        If a family can find them from its mean and its `parameters`, its fits need not keep them.
        """
        return kept["predictor"], {name: kept[name] for name in self.sites}

    def contrasts(self, predictor: Any) -> Any:
        """Internal: return the part of an array or tensor (..., outputs) on which effects are stated."""
        return predictor[..., :1]

    def effect_scale(self, classes: np.ndarray | None) -> str:
        """Internal: return what effects act on, in words."""
        return self.predictor_name

    def residuals(self, y: np.ndarray, fitted: np.ndarray) -> np.ndarray:
        """Internal: return what the `fitted` values leave unexplained of y."""
        return y - fitted

    def residual_variance(self, latent: Latent) -> Tensor | float:
        """Internal: return a row's variance about its predictor, in the predictor's units, or NaN if unknown."""
        return np.nan

    def log_prob_without_predictors(self, y: np.ndarray) -> np.ndarray:
        """Internal: return each outcome's log density given the other outcomes alone, which leave-one-out has to beat.

        This is the family's best fit of an intercept, so that a well-chosen family does not pass for skill. The fit
        has seen each row, which makes the comparison conservative.
        """

        def log_prob(theta: Tensor) -> Tensor:
            intercept, sites = theta[None].split([self.outputs, self.site_count], dim=1)
            predictor = _INTERCEPT_SD * intercept.expand(1, len(y), -1)
            return self.log_prob(predictor, split_sites(sites, self.site_axes), torch.tensor(y))[0]

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            theta = torch.tensor(values, requires_grad=True)
            with torch.enable_grad():
                loss = theta @ theta / 2 - log_prob(theta).sum()
            return loss.item(), torch.autograd.grad(loss, theta)[0].numpy()

        best = optimize.minimize(objective, np.zeros(self.outputs + self.site_count), jac=True, method="BFGS")
        return log_prob(torch.tensor(best.x)).numpy()

    # What samplers and learners ask of a family. Here y is the outcome after `encode`.

    def compiled_kernel(self) -> Any:
        """Internal: return the family in compiled code, as `likelihoods.compiled` describes it, or None.

        Without a kernel, gradients come from autograd, and the trees cannot fit the family.
        """
        return None

    def signal_spread(self, y: np.ndarray) -> float:
        """Internal: estimate the standard deviation that the predictor would have if it explained everything."""
        return 1.0

    def events(self, y: np.ndarray) -> float:
        """Internal: return the number of rows that carry the information, such as those of the rarest class."""
        return np.inf

    def initial_working_response(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Internal: return normal observations of the predictor that tell about as much as y does, and their weights.

        If the family `has_noise`, the weights are in units of its precision. They only shape a sampler's steps.
        """
        return None

    def first_slopes(self, y: Tensor) -> Tensor:
        """Internal: return the slope of each row's log density at a predictor of zero, (rows, outputs)."""
        predictor, sites = self.at_zero(len(y))
        with torch.enable_grad():
            total = self.log_prob(predictor.requires_grad_(), sites, y).sum()
        return torch.autograd.grad(total, predictor)[0][0]

    @torch_defaults()
    def row_slopes(self, predictor: Tensor, latent: Latent, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Internal: return the first derivative of each row's log density, and minus its second: (draws, rows)."""
        predictor = predictor.detach().requires_grad_()
        with torch.enable_grad():
            total = self.log_prob(predictor, latent, torch.tensor(y)).sum()
            slope = torch.autograd.grad(total, predictor, create_graph=True)[0]
            curvature = torch.zeros_like(slope)
            if slope.requires_grad:
                curvature = -torch.autograd.grad(slope.sum(), predictor, materialize_grads=True)[0]
        return slope.detach().numpy()[..., 0], curvature.numpy()[..., 0]

    def working_response(self, predictor: Tensor, latent: Latent, y: np.ndarray) -> tuple[np.ndarray, ...]:
        """Internal: return the working response about one draw's `contrasts`, and its precision: (contrasts, rows)."""
        slope, information = self.row_slopes(predictor, latent, y)
        if not information.min() >= 0 or not information.any():  # as for heavy tails, or a corner
            information = np.full(slope.shape, np.mean(slope**2))
        information = information.clip(1e-6 * information.mean())
        return predictor.numpy()[..., 0] + slope / information, information

    def row_information(self, predictor: Tensor, latent: Latent, curvature: np.ndarray) -> np.ndarray:
        """Internal: return the Fisher information of one draw's rows, whose observed information is `curvature`."""
        return np.full(curvature.shape, curvature.mean())

    def gauss_newton(self, predictor: Tensor, y: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Internal: return M (rows, outputs, outputs) and r, if they have a closed form in the predictor.

        MᵀM is the curvature of a row's negative log density, and Mᵀr is its slope.
        """
        return None


def _ignoring_sites(mean: Callable[..., Tensor]) -> Any:
    """Give a method `mean(self, predictor)` the signature by which the package calls it."""
    return lambda self, predictor, latent=None: mean(self, predictor)


def _distribution_mean_or(inherited: Callable[..., Tensor]) -> Any:
    """Make the `mean` of a subclass with another distribution, for which its parent's mean may be wrong."""

    def mean(self: Likelihood, predictor: Tensor, latent: Latent | None = None) -> Tensor:
        parents = inherited(self, predictor, latent)
        if latent is None:  # the subclass may build its distribution on its parent's mean
            return parents
        try:
            own = self.distribution(predictor, latent).mean
        except NotImplementedError:
            return parents
        return torch.where(own.isfinite(), own, parents)

    mean.__doc__ = Likelihood.mean.__doc__
    return mean
