"""The last step of every fit: noise that follows the features."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.inference.noise import fit_noise
from pyrogrove.models.noise import NoiseByFeature


def with_varying_noise(fit: Fit, x: np.ndarray) -> tuple[Fit, NoiseByFeature | None]:
    """Let a normal family's noise follow the training rows' features `x`, where its residuals show that it does."""
    family: Any = fit.outcome.likelihood
    if not family.is_normal or not x.shape[1]:
        return fit, None
    noise = fit_noise(x, fit.outcome.ask(partial(family.errors, y=fit.outcome.coded), fit.summary))
    if noise is None:
        return fit, None
    fitted = fit.posterior["fitted"]
    factor = fitted.copy(data=np.broadcast_to(noise.apply(x).astype(np.float32), fitted.shape).copy())
    return replace(fit, posterior=fit.posterior.assign(noise_factor=factor)), noise
