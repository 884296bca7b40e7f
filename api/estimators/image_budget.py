"""The settings of an image fit that follow from the size of its data."""

import math

import numpy as np

from pyrogrove.inference.backend import Backend, Length
from pyrogrove.inference.targets import Target
from pyrogrove.models.svnn.model import SVNN
from pyrogrove.utils.memory import available_memory

#: Unless `draws` is given, the stored draws stay within this many bytes, down to `_FEWEST_DRAWS` a chain.
_DRAW_BYTES, _FEWEST_DRAWS = 192 * 2**20, 25
#: A default fit first looks at its chains after this many steps beyond warm-up, and gives up at `MOST_STEPS` in all.
_FIRST_STEPS, MOST_STEPS = 3400, 120_000
#: By then it has this many draws a chain, or down to the second number where twice as many would be large.
_FIRST_DRAWS, _FEWEST_FIRST_DRAWS = 200, 50
_MOST_ROWS_AT_ONCE = 20_000


def automatic_batch(voxels: np.ndarray) -> int | None:
    """Exact gradients allow far longer steps, so minibatches are only for very many rows, or rows on disk."""
    if isinstance(voxels, np.memmap) and voxels.nbytes > 0.6 * available_memory():
        return 128
    return 2048 if len(voxels) > _MOST_ROWS_AT_ONCE else None


def automatic_length(length: Length, rows: int) -> Length:
    """Fewer rows make a gentler posterior, which takes longer strides and so fewer steps."""
    share = float(np.clip(math.sqrt(rows / 200), 0.7, 1))
    return Length(round(length.warmup * share), length.draws, round(length.thin * share))


def bounded_length(length: Length, backend: Backend, target: Target, chains: int, keep_thin: bool) -> Length:
    """Fewer draws where they would be large, thinned further so that the chains are as long."""
    draws = min(length.draws, max(_FEWEST_DRAWS, _DRAW_BYTES // (4 * chains * target.recorded_size)))
    thin = length.thin if keep_thin or not backend.markov else math.ceil(length.thin * length.draws / draws)
    return Length(length.warmup, draws, thin)


def first_length(warmup: int, target: Target, chains: int) -> Length:
    """Where a fit that runs until it has converged first looks at its chains."""
    draws = int(
        np.clip(_DRAW_BYTES // (8 * chains * target.recorded_size), _FEWEST_FIRST_DRAWS, _FIRST_DRAWS)
    )
    return Length(warmup, draws, max(1, round(_FIRST_STEPS / draws)))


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
