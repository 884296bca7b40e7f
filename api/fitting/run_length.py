"""The length and the minibatches of an image fit, which follow from its settings and the size of its data."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pyrogrove.inference.backend import Backend, Length
from pyrogrove.inference.loop import Until
from pyrogrove.inference.runs import Run
from pyrogrove.inference.sampling import resolve_backend, resolve_length
from pyrogrove.inference.targets import Target
from pyrogrove.inputs.images import ImageStudy
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.utils.memory import available_memory
from pyrogrove.utils.settings import check_counts

#: Unless `draws` is given, the stored draws stay within this many bytes, down to `_FEWEST_DRAWS` a chain.
_DRAW_BYTES, _FEWEST_DRAWS = 192 * 2**20, 25
#: A fit that runs until it has converged is first checked after this share of its back end's default steps.
_FIRST_SHARE = 0.5
#: By then it has this many draws a chain, or down to the second number where twice as many would be large.
_FIRST_DRAWS, _FEWEST_FIRST_DRAWS = 200, 50
#: The fit of a split has this share of the default warm-up. It is first checked as many steps later, with these draws.
_SPLIT_SHARE, _SPLIT_DRAWS = 1 / 3, 25
_MOST_ROWS_AT_ONCE = 20_000


def choose_batch_size(settings: Any, study: ImageStudy) -> int | None:
    """Exact gradients allow far longer steps, so by default minibatches are for very many rows, or rows on disk."""
    if settings.batch_size is not None:
        check_counts(1, batch_size=settings.batch_size)
    if settings.batch_size is not None or settings.inference != "auto":
        return settings.batch_size
    if study.on_disk and study.inputs[0].values.nbytes > 0.6 * available_memory():
        return 128
    return 2048 if len(study.inputs[0]) > _MOST_ROWS_AT_ONCE else None


def runs_until_settled(settings: Any) -> bool:
    """Markov chains go on until they have converged, unless the user has given their length."""
    return resolve_backend(settings.inference).markov and settings.draws is None and settings.thin is None


def plan_run(
    settings: Any, model: SVNN, target: Target, waiting_for: Callable[[Run], str], split: bool = False
) -> tuple[Length, Until | None]:
    """Give the length of a fit, or that of its first check and its stopping rule. A `split` needs less of either."""
    chains, warmup, draws, thin = settings.chains, settings.warmup, settings.draws, settings.thin
    backend = resolve_backend(settings.inference)
    length, until = resolve_length(backend, chains, warmup, draws, thin), None
    if settings.inference == "auto" and thin is None and warmup is None:
        length = automatic_length(length, target.rows)
    if runs_until_settled(settings):
        length = first_length(backend, length.warmup, target, chains)
        until = Until(waiting_for, backend.most_steps + (warmup or 0), length.draws)
        if split:
            steps = round(_SPLIT_SHARE * backend.default_length.warmup)
            draws = min(_SPLIT_DRAWS, length.draws)
            length = Length(steps if warmup is None else warmup, draws, max(1, round(steps / draws)))
            until = replace(until, draws=min(until.draws, 2 * _SPLIT_DRAWS))
    elif draws is None:
        length = _bounded_length(length, target, chains)
    check_memory(model, target, chains, length.draws if until is None else 4 * until.draws)
    return length, until


def automatic_length(length: Length, rows: int) -> Length:
    """Fewer rows make a gentler posterior, which allows longer steps and so needs fewer."""
    share = float(np.clip(math.sqrt(rows / 200), 0.7, 1))
    return Length(round(length.warmup * share), length.draws, round(length.thin * share))


def _bounded_length(length: Length, target: Target, chains: int) -> Length:
    """Keep fewer draws where they would be large."""
    most = max(_FEWEST_DRAWS, _DRAW_BYTES // (4 * chains * target.recorded_size))
    return length._replace(draws=min(length.draws, most))


def first_length(backend: Backend, warmup: int, target: Target, chains: int) -> Length:
    """Give the length at which a fit that runs until it has converged is first checked."""
    draws = int(
        np.clip(_DRAW_BYTES // (8 * chains * target.recorded_size), _FEWEST_FIRST_DRAWS, _FIRST_DRAWS)
    )
    _, usual, thin = backend.default_length
    return Length(warmup, draws, max(1, round(_FIRST_SHARE * usual * thin / draws)))


def check_memory(model: SVNN, target: Target, chains: int, draws: int) -> None:
    """Refuse a fit whose draws and working arrays, beside the images, cannot be held."""
    stored = chains * draws * (target.recorded_size + 4 * target.rows * model.likelihood.outputs)
    working = 16 * chains * target.size + 6 * model.prior.units * (
        model.prior.nodes + chains * target.batch_size
    )
    if (needed := 4 * (stored + working)) > (free := available_memory()):
        raise MemoryError(
            f"This fit needs about {needed / 1e9:.3g} GB beside its images, and {free / 1e9:.3g} GB are free. "
            "Use fewer `draws`, `chains` or `hidden_units`, a longer `length_scale`, or a larger `voxel_mm`."
        )
