"""What a model still knows of its training outcome, with or without its private part, and the baseline from that."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from pyrogrove.analysis import shift
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.shift import Moments, Shift
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.likelihoods.regression import as_latent, most_probable
from pyrogrove.utils.findings import Finding
from pyrogrove.utils.torch_defaults import torch_defaults

_FREE, _PINNED = 0.01, 1e9  # the prior precisions of an intercept


@dataclass(frozen=True)
class TrainingOutcome:
    """The outcome of a `fit`. A family that was `named`, or chosen automatically, took its constants from it."""

    fit: Fit
    named: bool

    @property
    def family(self) -> Any:
        return self.fit.outcome.likelihood

    @property
    def censored(self) -> bool:
        return "event" in self.family.observed_columns(np.ones(1))

    @property
    def _has_rows(self) -> bool:
        return self.fit.digest is None

    @property
    def _is_scaled(self) -> bool:
        return self.family.is_normal or (self.fit.outcome.offset, self.fit.outcome.scale) != (0, 1)

    @property
    def _sets_all_sites(self) -> bool:
        """Whether the family's constants describe the whole distribution of the training outcome."""
        only_noise = self.family.site_count == self.family.has_noise
        return self.family.is_normal or (self.named and (only_noise or bool(self.family.level_names)))

    @cached_property
    @torch_defaults()
    def moments(self) -> Moments | None:
        """The centre and spread of a numeric outcome, or of its log time. It is None if they are not recorded."""
        outcome, family, rows = self.fit.outcome, self.family, self.fit.rows
        if self._is_scaled:
            return Moments(outcome.offset, outcome.scale, rows)
        if not self.named:
            return self._moments_of(outcome.observed) if self._has_rows else None
        if self.censored:
            return Moments(family.log_median, family.signal_spread(outcome.observed), rows)
        if not family.level_names:
            return Moments(float(family.mean(*family.at_zero(1))), np.nan, rows)
        counts = np.array(self.fit.counts or family.shares)
        mean = np.average(family.levels, weights=counts)
        return Moments(mean, np.average((np.array(family.levels) - mean) ** 2, weights=counts) ** 0.5, rows)

    def _moments_of(self, y: np.ndarray) -> Moments:
        if self.censored:
            fitted = self.family.fitted_to(None, y)
            return Moments(fitted.log_median, fitted.signal_spread(y), len(y))
        centre, spread = self.family.scaling(y) if self._is_scaled else (y.mean(), y.std())
        return Moments(centre, spread, len(y))

    @property
    def notes(self) -> tuple[Finding, ...]:
        """Say what the baseline takes from the cohort, since the model does not record it."""
        if self._has_rows or (self._sets_all_sites if self.fit.outcome.classes is None else self.fit.counts):
            return ()
        if self.fit.outcome.classes is not None:
            lacking, more = "proportions of the classes", " The outcome's shift is not tested."
        elif self.moments is None:
            lacking, more = "distribution of the outcome", " The outcome's shift is not tested."
        else:
            lacking, more = "dispersion or tails of the outcome", ""
        text = (
            f"Without its private part, the model does not record the training set's {lacking}. The baseline with no "
            f"predictors takes the cohort's own instead, which makes it harder to beat.{more}"
        )
        return (Finding(text, "baseline_from_cohort", {"lacking": lacking}),)

    @torch_defaults()
    def baseline(self, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictions without any predictor for a cohort with these outcomes, and their log scores."""
        outcome, family, count = self.fit.outcome, self.family, len(observed)
        cohort = replace(outcome, observed=observed)
        source = outcome if self._has_rows else cohort
        if outcome.classes is not None:
            counts = np.array(self.fit.counts or np.bincount(observed, minlength=outcome.class_count))
            shares = counts / counts.sum()
            return np.tile(shares, (count, 1)), np.log(shares[observed])
        if family.outputs > 1:
            centre = observed.mean() if self.moments is None else self.moments.mean
            return np.full(count, centre), cohort.log_density_without_predictors()
        summary = outcome.summarise(*self._without_predictors(source, count))
        centre = summary["fitted"][0, 0] if self.moments is None or self.censored else self.moments.mean
        return np.full(count, centre), cohort.log_density(summary)[0]

    def _without_predictors(self, source: Outcome, count: int) -> tuple[torch.Tensor, Any]:
        """Return a constant predictor and the family's sites. What its constants leave open is fitted to `source`."""
        family = self.family
        predictor, latent = family.at_zero(count)
        if not self._sets_all_sites:
            y, precision = (
                source.coded,
                np.array([_FREE if self.moments is None or not self.named else _PINNED]),
            )
            mode = most_probable(family, y, np.ones((len(y), 1)), precision)
            return predictor + mode.weights[0], as_latent(family, mode.sites[None])
        if family.has_noise:
            spread = 1.0 if family.is_normal else family.signal_spread(source.observed)
            latent.update(family.sites_for(predictor.new_tensor([spread])))
        return predictor, latent

    def shifts(self, name: str, observed: np.ndarray, people: np.ndarray) -> list[Shift]:
        """Compare the cohort's outcomes with the training set's, as far as those are recorded."""
        classes, rows = self.fit.outcome.classes, self.fit.rows
        if classes is not None:
            places = range(len(classes) == 2, len(self.fit.counts))
            shares = {at: self.fit.counts[at] / rows for at in places}
            return [
                shift.of_proportion("outcome", f"{name}={classes[at]}", share, rows, observed == at, people)
                for at, share in shares.items()
            ]
        if (training := self.moments) is None:
            return []
        cohort, values = self._moments_of(observed), np.log(np.abs(observed)) if self.censored else observed
        is_median = self.censored or (self._is_scaled and cohort.mean != observed.mean())
        # A median is less precise than a mean, and a censored row tells less than one with an event.
        efficiency = np.mean(observed > 0) if self.censored else 0.5 if is_median else 1.0
        efficiency /= shift.design_effect(values, people)
        training, cohort = (own._replace(rows=own.rows * efficiency) for own in (training, cohort))
        found = shift.of_moments("outcome", name, "median" if is_median else "mean", training, cohort)
        if self.censored:
            times = {"training": np.exp(training.mean), "cohort": np.exp(cohort.mean)}
            found = found._replace(**times, training_sd=np.nan, cohort_sd=np.nan)
        return [found]
