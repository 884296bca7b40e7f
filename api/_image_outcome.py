"""An image estimator's outcome, and its draws brought back to that outcome's units."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import xarray as xr

from pyrogrove._covariates import Covariates
from pyrogrove.analysis.fit import Family
from pyrogrove.models.likelihoods import Gaussian, Likelihood
from pyrogrove.models.svnn import SVNN

_LEAD = ("chain", "draw")


@dataclass(frozen=True)
class Outcome:
    """An outcome as the model sees it: `observed` is `offset + scale * y`."""

    family: Family
    likelihood: Likelihood
    observed: np.ndarray
    offset: float = 0.0
    scale: float = 1.0
    classes: np.ndarray | None = None

    def noise(self, draws: xr.Dataset) -> np.ndarray:
        """The noise deviation of a Gaussian outcome, (chain, draw)."""
        log_noise = Gaussian().log_noise({"noise_z": torch.tensor(draws["noise_z"].to_numpy())})
        return self.scale * log_noise.double().exp().numpy()


def in_outcome_units(
    model: SVNN, outcome: Outcome, covariates: Covariates | None, draws: xr.Dataset, fitted: np.ndarray
) -> xr.Dataset:
    """The quantities that mean the same in every chain."""
    latent = {str(name): site.to_numpy() for name, site in draws.items()}
    variables: dict[str, Any] = {k: (_LEAD, x) for k, x in model.prior.hyperparameters(latent).items()}
    coords: dict[str, Any] = {dim: draws[dim].to_numpy() for dim in _LEAD}
    coords["observation"] = np.arange(fitted.shape[2])
    if outcome.classes is None:
        variables["fitted"] = (*_LEAD, "observation"), outcome.offset + outcome.scale * fitted.astype(float)
    else:
        variables["fitted"] = (*_LEAD, "observation", "category"), fitted
        coords["category"] = outcome.classes.astype(str)
    if outcome.family == "gaussian":
        variables["noise"] = _LEAD, outcome.noise(draws)
    if covariates is not None and model.covariates:
        estimated = np.isfinite(covariates.scale)
        effect = (latent["covariate_z"] * (outcome.scale / covariates.scale)).swapaxes(2, 3)[:, :, estimated]
        coords["covariate"] = np.array(covariates.encoding.names)[estimated]
        variables["covariate_effect"] = (
            ((*_LEAD, "covariate"), effect[..., 0])
            if effect.shape[-1] == 1
            else ((*_LEAD, "covariate", "category"), effect - effect.mean(-1, keepdims=True))
        )
    return xr.Dataset(variables, coords)
