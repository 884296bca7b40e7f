"""What a reader of an image fit's selection must know."""

from pyrogrove.analysis import messages
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.datasets.geometry.space import Space
from pyrogrove.models.spatial.joint import JointPrior
from pyrogrove.models.spatial.prior import SpatialPrior, inclusion_for
from pyrogrove.utils.findings import Finding

_DENSE = 0.9  # a prior inclusion probability above which noise gets selected


def standing_caveats(space: Space) -> tuple[Finding, ...]:
    """Those that hold for any fit to such images."""
    elements = () if space.grid.surface is None else space.geometry.noun[:1]
    return (
        messages.association(*elements),
        *[messages.lesions()] * any(x.sparse for x in space.layers.values()),
    )


def own_caveats(fit: Fit, prior: SpatialPrior | JointPrior) -> tuple[Finding, ...]:
    """Those that other settings would remove, so that they are worth a warning."""
    found = [] if fit.markov else [messages.approximate()]
    if prior.threshold is not None and (share := float(inclusion_for(prior.threshold, prior.units))) > _DENSE:
        found.append(messages.dense_prior(share))
    return (*found, *fit.doubts)
