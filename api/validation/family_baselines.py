"""Linear baselines under the model's own family."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.models.likelihoods.regression import Mode, as_latent, most_probable
from pyrogrove.utils.torch_defaults import torch_defaults

_INTERCEPT_PRECISION = 0.01


@torch_defaults()
def predict_by_family(
    outcome: Outcome,
    features: tuple[np.ndarray, np.ndarray],
    observed: np.ndarray,
    penalties: np.ndarray,
    folds: list[tuple[np.ndarray, np.ndarray]],
) -> tuple[np.ndarray, np.ndarray]:
    """The held-out rows' predictions, and the log scores of their `observed` outcomes.

    `outcome` is of the training rows. The ridge penalty is that of the rising `penalties` which scores best in `folds`.
    """
    own, other = (np.column_stack([x, np.ones(len(x))]) for x in features)
    likelihood, y = outcome.likelihood, outcome.coded
    falling = penalties[::-1] / likelihood.signal_spread(y) ** 2

    def path(rows: np.ndarray | slice) -> Iterator[Mode]:
        mode = None
        for penalty in falling:
            precision = np.append(np.full(own.shape[1] - 1, penalty), _INTERCEPT_PRECISION)
            yield (mode := most_probable(likelihood, y[rows], own[rows], precision, start=mode))

    def held_out(mode: Mode, design: np.ndarray, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        predictor = torch.tensor(design @ mode.weights)[None, :, None]
        summary = outcome.summarise(predictor, as_latent(likelihood, mode.sites[None]))
        return summary["fitted"][0], replace(outcome, observed=observed).log_density(summary)[0]

    best, most, paths = 0, -np.inf, [path(train) for train, _ in folds]
    for at, modes in enumerate(zip(*paths, strict=True) if own.shape[1] > 1 else ()):
        pairs = zip(modes, folds, strict=True)
        total = sum(held_out(mode, own[test], outcome.observed[test])[1].sum() for mode, (_, test) in pairs)
        if total > most:
            best, most = at, total
        elif at > best + 1:  # weaker penalties cost the most, and are only getting worse
            break
    mode = next(mode for at, mode in enumerate(path(slice(None))) if at == best)
    return held_out(mode, other, observed)
