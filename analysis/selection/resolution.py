"""Whether a coarse sampling grid has missed something: a score test of the detail that it cannot hold."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.models.spatial.coarsening import Interpolation
from pyrogrove.models.spatial.images import Images
from pyrogrove.utils.cores import in_threads
from pyrogrove.utils.findings import Finding

#: The family-wise error rate over all voxels, by a weighted Bonferroni bound. Half of it is divided evenly among the
#: voxels, and half in proportion to their posterior inclusion probabilities.
_LEVEL = 0.01
_MOST_PLACES = 50  # The grid is refined around so many voxels at most.
_WIDEST_CELL = 4  # The refinement reaches a little over one cell's width, counted as at most so many voxels.


class MissedDetail(NamedTuple):
    """The `voxels` that a finer grid should have as nodes, and the `finding` to report if the grid is not refined."""

    voxels: np.ndarray
    finding: Finding


def missed_detail(
    fit: Fit, inclusion: np.ndarray, images: Images, interpolation: Interpolation, space: Space
) -> MissedDetail | None:
    """Find where, if anywhere, the residuals are associated with the detail of a voxel or of its neighbourhood.

    An image's detail is what is left when its blur on the grid is taken away. A score Σ r d is divided by its own
    √Σ (r d)², which keeps its tails light where few images vary, as in lesion maps. A fine signal mostly shows
    as a blurred effect too, so the test is more sensitive where the `inclusion` probability is high.
    """
    residuals, pooling = _residuals(fit), interpolation.pooling
    averaging = sparse.diags_array(1 / pooling.sum(1)) @ pooling
    pairs = space.geometry.neighbours(space.mask)
    voxels = pooling.shape[1]
    touching = sparse.csr_array((np.ones(pairs.shape[1], np.float32), tuple(pairs)), (voxels, voxels))
    touching += touching.T
    scores, squares = np.zeros((2, 2, voxels, residuals.shape[1]))

    def sums(some: tuple[slice, np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        own, block = residuals[some[0]], some[1]
        block -= pooling.T @ (averaging @ block)
        details = block, block + touching @ block
        return [x @ own for x in details], [np.square(x, dtype=float) @ np.square(own) for x in details]

    for more_scores, more_squares in in_threads(sums, images.blocks()):
        scores += more_scores
        squares += more_squares
    z = np.abs(scores) / np.sqrt(squares.clip(1e-300))
    shares = (1 / voxels + inclusion / max(inclusion.sum(), 1.0)) / 2
    critical = -special.ndtri(_LEVEL / 2 * shares * voxels / z.size)
    z = z.max((0, 2))
    z = np.where(z > critical, z, 0)
    if not z.any():
        return None
    near = (z > 0) & (z >= np.sort(z)[-_MOST_PLACES:][0])
    for _ in range(min(max(interpolation.steps), _WIDEST_CELL) + 2):
        near |= touching @ near > 0
    voxel = int(z.argmax())
    place = tuple(float(x[voxel]) for name, x in space.geometry.peaks(space.mask).items() if "peak_" in name)
    unit, score = space.geometry.peak_unit, float(z.max())
    text = (
        f"At ({', '.join(f'{x:g}' for x in place)}), {unit}, the residuals are associated with finer detail than the "
        f"sampling grid resolves (z = {score:.1f}), so a small structure there may be blurred or missed. Fit with "
        "`grid='voxels'`, ideally with a `mask` around that place, which also allows shorter length scales."
    )
    finding = Finding(text, "fine_signal", {"place": place, "unit": unit, "score": score})
    return MissedDetail(np.union1d(np.flatnonzero(near), interpolation.fine), finding)


def _residuals(fit: Fit) -> np.ndarray:
    """Return the posterior mean residuals, (rows, 1 or classes), scaled so that the largest is 1."""
    fitted = fit.posterior["fitted"].mean(("chain", "draw")).to_numpy()
    if fitted.ndim == 1:
        residuals = fit.outcome.likelihood.residuals(fit.observed, fitted)[:, None]
    else:
        residuals = np.eye(fitted.shape[1])[fit.observed] - fitted
    return (residuals / max(np.abs(residuals).max(), 1e-300)).astype(np.float32)
