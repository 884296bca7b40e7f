"""What a reader of an image fit's selection must know."""

from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.datasets.maskers.space import Space
from pyrogrove.models.spatial.joint import JointPrior
from pyrogrove.models.spatial.prior import SpatialPrior, inclusion_for
from pyrogrove.utils.findings import Finding

_DENSE = 0.9  # Above this prior inclusion probability, pure noise gets selected.
_LESIONS = (
    "Neighbouring voxels tend to be lesioned together, so the data can hardly tell them apart and few single "
    "voxels are selected. Regions have more power. `pyrogrove.check_calibration` tests both on your own maps."
)
_DENSE_PRIOR = (
    "This prior gives nearly every voxel a non-zero weight, so it can select voxels even from pure noise. To "
    "select voxels, keep `threshold` and `prior_inclusion` at their defaults."
)


def general_caveats(space: Space) -> tuple[Finding, ...]:
    """Return the caveats that hold for any fit to such images."""
    element = space.geometry.noun[0]
    text = (
        f"A selected {element} helps to predict the outcome given all the others. This is an association, and no "
        "evidence of a cause."
    )
    association = Finding(text, "association", {"element": element})
    return (association, Finding(_LESIONS, "lesions")) if space.has_lesions else (association,)


def settings_caveats(fit: Fit, prior: SpatialPrior | JointPrior) -> tuple[Finding, ...]:
    """Return the caveats that other settings would remove, and that are therefore worth a warning."""
    text = "These draws come from an approximation to the posterior, whose inclusion probabilities are not calibrated."
    found = [] if fit.markov else [Finding(text, "approximate")]
    if prior.threshold is not None and (share := float(inclusion_for(prior.threshold, prior.units))) > _DENSE:
        found.append(Finding(_DENSE_PRIOR, "dense_prior", {"prior_inclusion": share}))
    return (*found, *fit.caveats)
