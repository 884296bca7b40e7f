"""What the fit of a split is for. Such a fit stops when that has settled, long before all else has converged."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import xarray as xr

from pyrogrove.analysis.effects import for_new_rows, projections
from pyrogrove.fitting.images import Goal, ImageSampler
from pyrogrove.inference.runs import Run
from pyrogrove.models.svnn.model import SVNN

#: The Monte Carlo variance of held-out predictions may be this share of a new outcome's predictive variance. It then
#: lowers R² by at most this share of 1 - R².
MOST_MONTE_CARLO_SHARE = 0.005
#: A selection has settled when this share of the uncertainty about likely voxels lies within chains.
LEAST_AGREEMENT = 0.95


@dataclass(frozen=True)
class Predictions(Goal):
    """Predictions at held-out rows. Their outcomes are not here, so the rule cannot see them."""

    X: Any
    covariates: Any

    def rule(self, sampler: ImageSampler, settings: Any) -> Callable[[Run], str]:
        model, masker = sampler.model, sampler.study.masker
        with warnings.catch_warnings(action="ignore"):  # the predictions themselves will warn
            inputs = masker.inputs_of(masker.read(self.X, self.covariates, settings.image_columns))

        def waiting_for(run: Run) -> str:
            draws = for_new_rows(model, run.draws, sampler.study.inputs)
            share = monte_carlo_share(
                *_signal_and_noise(model, draws, inputs, bool(sampler.study.outcome.class_count))
            )
            if share <= MOST_MONTE_CARLO_SHARE:
                return ""
            return f"the held-out predictions (Monte Carlo error {share:.1%} of their variance)"

        return waiting_for


class Selected(Goal):
    """The selected voxels and regions, which follow from the inclusion map."""

    def rule(self, sampler: ImageSampler, settings: Any) -> Callable[[Run], str]:
        def waiting_for(run: Run) -> str:
            if run.draws.sizes["chain"] == 1:  # there is nothing to compare its map with
                return sampler.waiting_for(run)
            agreement = sampler.summaries(run).maps.agreement
            if agreement >= LEAST_AGREEMENT or not sampler.waiting_for(run):
                return ""
            return f"the inclusion map (agreement {agreement:.2f} of {LEAST_AGREEMENT})"

        return waiting_for


def _signal_and_noise(
    model: SVNN, draws: xr.Dataset, inputs: list[Any], classes: bool
) -> tuple[np.ndarray, float]:
    """Return the draws (chains, draws, values) of the predictor or the class probabilities, and the noise's variance.

    A user's family need not state its noise, which then counts as zero and makes the rule stricter.
    """
    family, signal, noise = model.likelihood, [], []
    for latent, projected in projections(model, draws, inputs[0]):
        if model.intercepts:  # a new level's intercept is noise, and no chain has to find it
            latent["group_z"][..., model.intercepts.new] = 0
        predictor = model.head(latent, projected, *inputs[1:])
        signal.append(family.mean(predictor, latent) if classes else predictor)
        variance = (
            signal[-1] * (1 - signal[-1]) if classes else torch.as_tensor(family.residual_variance(latent))
        )
        noise.append(float(variance.mean().nan_to_num()))
    return torch.cat(signal).double().reshape(draws.sizes["chain"], draws.sizes["draw"], -1).numpy(), float(
        np.mean(noise)
    )


def monte_carlo_share(signal: np.ndarray, noise: float) -> float:
    """Return the Monte Carlo variance of the means of `signal` (chains, draws, values), over their predictive variance.

    Batch means of half a chain each show a drift, and those of whole chains show chains that disagree. The larger
    estimate counts. It needs no autocorrelations, which a few dozen draws could not give.
    """
    chains, draws = signal.shape[:2]
    errors = [
        signal[:, draws % parts :].reshape(chains * parts, draws // parts, -1).mean(1).var(0, ddof=1).mean()
        / (chains * parts)
        for parts in ((1, 2) if chains > 1 else (2, 4))
    ]
    return float(max(errors) / (noise + signal.var((0, 1)).mean() + 1e-300))
