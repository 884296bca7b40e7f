"""What a reader of an image fit's selection must know."""

from pyrogrove.analysis import messages
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.models.spatial.joint import JointPrior
from pyrogrove.models.spatial.prior import SpatialPrior, inclusion_for
from pyrogrove.utils.findings import Finding

_DENSE = 0.9  # Above this prior inclusion probability, pure noise gets selected.


def general_caveats(space: Space) -> tuple[Finding, ...]:
    """The caveats that hold for any fit to such images."""
    association = messages.association(space.geometry.noun[0])
    return (association, messages.lesions()) if space.has_lesions else (association,)


def settings_caveats(fit: Fit, prior: SpatialPrior | JointPrior) -> tuple[Finding, ...]:
    """The caveats that other settings would remove, and that are therefore worth a warning."""
    found = [] if fit.markov else [messages.approximate()]
    if prior.threshold is not None and (share := float(inclusion_for(prior.threshold, prior.units))) > _DENSE:
        found.append(messages.dense_prior(share))
    return (*found, *fit.caveats)
