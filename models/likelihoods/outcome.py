"""An outcome with its likelihood, and the way between the model's units and the user's."""

import math
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrogrove.models.likelihoods.automatic import choose_family
from pyrogrove.models.likelihoods.base import Latent, Likelihood
from pyrogrove.models.likelihoods.bernoulli import Bernoulli
from pyrogrove.models.likelihoods.categorical import Categorical
from pyrogrove.models.likelihoods.checks import class_outcome, ordered_categories, regression_outcome
from pyrogrove.models.likelihoods.gaussian import moments_of_others
from pyrogrove.models.likelihoods.warp import Warp
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.torch_defaults import torch_defaults, unvalidated


def _family(path: str) -> Likelihood:
    """Import "module:Class" from this folder, and make that class's default member."""
    return pkgutil.resolve_name(f"{__package__}.{path}")()


#: The families that can be asked for by name. A new one needs its module and one line here. The command line reads the
#: names from this source without importing it, so this must stay an annotated dictionary literal with string keys.
FAMILIES: dict[str, Likelihood] = {
    "gaussian": _family("gaussian:Gaussian"),
    "student_t": _family("student_t:StudentT"),
    "ordinal": _family("ordinal:Ordinal"),
    "poisson": _family("poisson:Poisson"),
    "negative_binomial": _family("negative_binomial:NegativeBinomial"),
    "survival": _family("survival:Survival"),
    "beta": _family("beta:Beta"),
}
#: Arrays with one leading axis of draws, in the outcome's units, as `Outcome.summarise` names them.
Summary = Mapping[str, np.ndarray]
BY_ROW = {"fitted": ("observation", "category"), "predictor": ("observation", "output")}
_STEP = 1e-3  # the step of a finite difference


@torch_defaults()
def resolve_family(family: str | Likelihood) -> Likelihood:
    """Return the likelihood of a numeric outcome that `family` names, or is."""
    if isinstance(family, str) and family in FAMILIES:
        return FAMILIES[family]
    if not isinstance(family, Likelihood):
        raise ValueError(
            f"family must be 'auto', {', '.join(map(repr, FAMILIES))} or an instance of a `Likelihood`; got {family!r}."
        )
    with unvalidated:
        predictor, latent = family.at_zero(3)
        shape = family.distribution(predictor, latent).batch_shape
        expected = family.mean(predictor, latent)
    if shape != (1, 3):
        raise ValueError(
            f"For a predictor of shape {tuple(predictor.shape)}, the distribution of {family} must have the batch "
            f"shape (1, 3), and has {tuple(shape)}. Drop the predictor's last axis, and give each site one for rows."
        )
    if expected.shape != shape or not expected.isfinite().all():
        raise ValueError(
            f"The family {family} has no finite mean of one number a row. Give it a method `mean` that says "
            "what to predict, or for classes use a classifier."
        )
    return family


def central(level: float) -> tuple[float, float]:
    """Return the quantiles that bound a central interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.9; got {level!r}.")
    return (1 - level) / 2, (1 + level) / 2


@dataclass(frozen=True, eq=False)
class Outcome:
    """A training outcome. The likelihood sees (`observed` - `offset`) / `scale`, or positions in `classes`.

    A Gaussian outcome may pass through a `warp` first. With `effects_on_outcome`, effects are changes in the expected
    outcome, and not in the predictor. `reason` says why the family was chosen, and is empty if it was named.
    """

    likelihood: Likelihood
    observed: np.ndarray
    offset: float = 0.0
    scale: float = 1.0
    classes: np.ndarray | None = None
    warp: Warp | None = field(default=None, kw_only=True)
    effects_on_outcome: bool = field(default=False, kw_only=True)
    reason: str = field(default="", kw_only=True)

    @classmethod
    @torch_defaults()
    def of_numbers(cls, y: Any, rows: int, family: str | Likelihood = "gaussian") -> "Outcome":
        """Check and code the outcome of so many rows. An ordered Categorical of text can only be ordinal."""
        categories = ordered_categories(y)
        words = categories is not None and pd.to_numeric(categories.astype(object), errors="coerce").hasnans
        warp, reason = None, ""
        if family == "auto" and categories is None:
            values = regression_outcome(y, rows)
            likelihood, warp, reason = choose_family(values)
        else:
            if family == "auto" or (words and family == "gaussian"):
                family, reason = "ordinal", "The outcome was given as ordered categories."
            likelihood = resolve_family(family)
            values = likelihood.read(y, rows)
            likelihood = likelihood.fitted_to(y, values) if isinstance(family, str) else likelihood
        curved = warp is not None or likelihood.effects_on_outcome
        offset, scale = likelihood.scaling(values)
        return cls(likelihood, values, offset, scale, warp=warp, effects_on_outcome=curved, reason=reason)

    @classmethod
    def of_classes(cls, y: Any, rows: int, link: str = "logit") -> "Outcome":
        """Check and code the labels of so many rows."""
        classes, codes = class_outcome(y, rows)
        binary = Bernoulli(link)  # this also refuses an unknown link
        if len(classes) > 2 and link == "probit":
            raise ValueError(f"link='probit' is for two classes, and there are {len(classes)}. Use 'logit'.")
        return cls(binary if len(classes) == 2 else Categorical(len(classes)), codes, classes=classes)

    def take(self, rows: np.ndarray | slice) -> "Outcome":
        """Return some of the rows, with the coding that was chosen for all of them."""
        return replace(self, observed=self.observed[rows])

    @property
    def class_count(self) -> int:
        """The number of classes, which is 0 for a numeric outcome."""
        return 0 if self.classes is None else len(self.classes)

    @property
    def caveats(self) -> tuple[Finding, ...]:
        """What the family describes poorly about this outcome."""
        return self.likelihood.caveats(self.observed)

    @property
    def coded(self) -> np.ndarray:
        """The outcome as the likelihood sees it."""
        return self.likelihood.encode((self.warped.observed - self.offset) / self.scale)

    @property
    def warped(self) -> "Outcome":
        """The outcome after any warp, as a plain Gaussian one with the same mean and standard deviation."""
        if self.warp is None:
            return self
        return replace(self, observed=self.warp.to_fit(self.observed), warp=None, effects_on_outcome=False)

    @property
    def numbers(self) -> np.ndarray:
        """A plain number for each row, such as the time of a survival outcome."""
        return self.likelihood.observed_columns(self.observed)["y"]

    @property
    def axes(self) -> dict[str, tuple[str, ...]]:
        """The axes that each array of a summary may have after that of draws."""
        own = {name: tuple(axes) for name, axes in self.likelihood.site_axes.items()}
        return own | self.likelihood.parameter_axes | BY_ROW

    @property
    @torch_defaults()
    def monitored(self) -> tuple[str, ...]:
        """The arrays of a summary that describe the family, and not a row."""
        omitted = {*BY_ROW, *(() if self.likelihood.monitors_sites else self.likelihood.sites)}
        return tuple(name for name in self.summarise(*self.likelihood.at_zero(1)) if name not in omitted)

    def effect_scale(self, name: str | None = None) -> str:
        """Say what effects act on, in words that use the outcome's `name` where they can."""
        words = "the outcome" if self.effects_on_outcome else self.likelihood.effect_scale(self.classes)
        return words if name is None else words.replace("the outcome", name)

    @property
    def predictor_scale(self) -> str:
        """What the noise and any random intercepts act on, in words."""
        return "the transformed outcome" if self.warp else self.likelihood.effect_scale(self.classes)

    def expected(self, predictor: Tensor, latent: Latent) -> Tensor:
        """Return the expected outcome, less `offset` and over `scale`; or the class probabilities."""
        with unvalidated:
            expected = self.likelihood.mean(predictor, latent)
        if self.warp is None:
            return expected
        noise = self.likelihood.parameters(latent, self.scale)["noise"].unsqueeze(-1)
        mean = self.warp.mean(self.offset + self.scale * expected.double(), noise)
        return ((mean - self.offset) / self.scale).to(predictor.dtype)

    def response(self, predictor: Tensor, latent: Latent) -> Tensor:
        """Return what effects are stated on, over `scale`: (..., rows, contrasts)."""
        if self.effects_on_outcome:
            return self.expected(predictor, latent).unsqueeze(-1)
        return self.likelihood.contrasts(predictor)

    def mean_slope(self, summary: Summary) -> np.ndarray:
        """Return each draw's change in the `response` for one unit of the predictor, averaged over the rows."""
        if not self.effects_on_outcome:
            return np.ones(len(summary["fitted"]))
        above = self.ask(lambda predictor, latent: self.response(predictor + _STEP, latent), summary)
        below = self.ask(lambda predictor, latent: self.response(predictor - _STEP, latent), summary)
        return (above - below).mean((1, 2)).numpy() / (2 * _STEP)

    @torch_defaults()
    def unwarped(self, summary: Summary) -> Summary:
        """Convert a summary of the `warped` outcome, with any leading axes, to a summary of this outcome."""
        if self.warp is None:
            return summary
        warped = summary["fitted"].astype(float)
        fitted = self.warp.mean(torch.tensor(warped), torch.tensor(_noise_by_row(summary))).numpy()
        return {**summary, "fitted": fitted, "predictor": ((warped - self.offset) / self.scale)[..., None]}

    def _as_warped(self, summary: Summary) -> Summary:
        """Undo `unwarped`."""
        if self.warp is None:
            return summary
        return {**summary, "fitted": self.offset + self.scale * summary["predictor"][..., 0].astype(float)}

    def summarise(self, predictor: Tensor, latent: Latent) -> dict[str, np.ndarray]:
        """Return what a fit keeps of draws: `fitted`, the family's parameters, and whatever it cannot recover."""
        likelihood = self.likelihood
        with unvalidated:
            fitted = likelihood.mean(predictor, latent).numpy()
        kept = likelihood.parameters(latent, self.scale)
        if type(likelihood).recover is Likelihood.recover:
            kept = kept | {"predictor": predictor} | {name: latent[name] for name in likelihood.sites}
        fitted = self.offset + self.scale * fitted.astype(float) if self.classes is None else fitted
        arrays = {name: values.numpy() for name, values in kept.items()}
        return dict(self.unwarped({"fitted": fitted} | arrays))

    def log_density(self, summary: Summary) -> np.ndarray:
        """Return the log density of each observed outcome, (draws, rows)."""
        if self.warp is not None:
            fitted = self._as_warped(summary)["fitted"]
            return self.warp.log_density(self.observed, fitted, _noise_by_row(summary))
        y = torch.tensor(self.coded, device="cpu")
        density = self.ask(lambda x, latent: self.likelihood.log_prob(x, latent, y), summary)
        return density.numpy() - math.log(self.scale)

    @torch_defaults()
    def ask(self, question: Callable[[Tensor, Latent], Any], summary: Summary) -> Any:
        """Call a method of the family with the predictor and sites of a summary's draws, in double precision."""
        kept = {name: torch.tensor(x, dtype=torch.float64) for name, x in self._as_warped(summary).items()}
        expected = (kept["fitted"] - self.offset) / self.scale
        with unvalidated:  # prior draws can overflow, which is no error
            return question(*self.likelihood.recover(expected, kept, self.scale))

    @torch_defaults()
    def log_density_without_predictors(self) -> np.ndarray:
        """Return the log density of each observed outcome, given the other outcomes alone."""
        if self.warp is not None:
            mean, variance = moments_of_others(self.warped.observed)
            return self.warp.log_density(self.observed, mean, np.sqrt(variance))
        return self.likelihood.log_prob_without_predictors(self.coded) - math.log(self.scale)

    def simulate(self, summary: Summary, rng: np.random.Generator) -> np.ndarray:
        """Draw one new outcome for each draw and row."""
        return self._in_units(self.ask(lambda x, latent: self.likelihood.simulate(x, latent, rng), summary))

    def interval(self, summary: Summary, level: float) -> np.ndarray:
        """Return central intervals (rows, 2) of the mixture over draws. For whole numbers they are conservative."""
        return self.quantiles(summary, central(level))

    def quantiles(self, summary: Summary, levels: tuple[float, ...]) -> np.ndarray:
        """Return the quantiles of each row's mixture over the draws, (rows, levels)."""
        coded = self.ask(lambda x, latent: self.likelihood.quantiles(x, latent, levels), summary)
        return self._in_units(coded)

    def _in_units(self, coded: np.ndarray) -> np.ndarray:
        coded = self.likelihood.decode(coded)
        values = coded if (self.offset, self.scale) == (0, 1) else self.offset + self.scale * coded
        return values if self.warp is None else self.warp.undo(values)


def _noise_by_row(summary: Summary) -> np.ndarray:
    """Return a Gaussian outcome's noise level, in a shape that broadcasts against the fitted values."""
    noise = summary["noise"].astype(float)
    if noise.ndim < summary["fitted"].ndim:
        noise = noise[..., None]
    return noise * summary.get("noise_factor", 1)
