"""Back ends by name, their lengths, and `sample`."""

import os

from pyrogrove.inference.approximate.optimisers import MAP, SVI
from pyrogrove.inference.backend import Backend, Length
from pyrogrove.inference.loop import Loop
from pyrogrove.inference.runs import Run
from pyrogrove.inference.samplers.hamiltonian import HMC, NUTS
from pyrogrove.inference.samplers.sghmc import SGHMC
from pyrogrove.inference.samplers.sgld import PSGLD, SGLD
from pyrogrove.inference.targets import Target
from pyrogrove.utils.findings import warn
from pyrogrove.utils.settings import check_counts

BACKENDS: dict[str, Backend] = {b.name: b for b in (SGHMC(), SGLD(), PSGLD(), HMC(), NUTS(), SVI(), MAP())}


def resolve_backend(inference: str | Backend) -> Backend:
    """Return the back end of a name. "auto" is SGHMC, which gives the largest effective sample size a second."""
    if isinstance(inference, Backend):
        return inference
    if not isinstance(inference, str) or inference not in ("auto", *BACKENDS):
        raise ValueError(
            f"inference must be 'auto', {', '.join(map(repr, BACKENDS))} or an object of "
            f"pyrogrove.inference; got {inference!r}."
        )
    return BACKENDS["sghmc" if inference == "auto" else inference]


def resolve_length(
    backend: Backend, chains: int, warmup: int | None, draws: int | None, thin: int | None
) -> Length:
    """Check the counts, and fill in the back end's defaults for those that are None."""
    given = {k: v for k, v in {"warmup": warmup, "draws": draws, "thin": thin}.items() if v is not None}
    for name, count in (given | {"chains": chains}).items():
        check_counts(0 if name == "warmup" else 1, **{name: count})
    return backend.default_length._replace(**{name: int(count) for name, count in given.items()})


def sample(
    target: Target,
    inference: str | Backend = "auto",
    *,
    chains: int = 4,
    warmup: int | None = None,
    draws: int | None = None,
    thin: int | None = None,
    random_state: int | None = None,
    progress: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Run:
    """Draw from a target, in `warmup + draws * thin` steps of all chains together.

    Parameters
    ----------
    target : TracedTarget or ModelTarget
        The model and its data.
    inference : str or back end, default="auto"
        "sghmc", "sgld", "psgld", "hmc", "nuts", "svi" or "map", or an object such as `SGHMC(friction=0.05)`.
        "auto" is "sghmc".
    chains : int, default=4
        The number of chains.
    warmup : int, default=None
        The number of steps in which the back end tunes itself, and which are discarded. With None, the back end's own.
    draws : int, default=None
        The number of draws that each chain keeps. With None, the back end's own.
    thin : int, default=None
        The number of steps from one draw to the next. With None, the back end's own.
    random_state : int, default=None
        The seed, which fixes the draws.
    progress : bool, default=False
        Whether to show a progress bar.
    checkpoint : str or path, default=None
        A file to which progress is written twice a minute, at Ctrl-C and at the end. The same call resumes from it.
        With None, Ctrl-C writes a temporary checkpoint and says where it is.

    Returns
    -------
    Run
        The draws and the back end's statistics.

    Examples
    --------
    >>> import pyro
    >>> from pyrogrove.inference import TracedTarget, sample
    >>> target = TracedTarget(lambda: pyro.sample("x", pyro.distributions.Normal(0.0, 1.0)))
    >>> sample(target, chains=2, warmup=20, draws=10, thin=1, random_state=0).draws["x"].shape
    (2, 10)
    """
    backend = resolve_backend(inference)
    length = resolve_length(backend, chains, warmup, draws, thin)
    run = Loop(target, backend, progress, checkpoint).start(chains, length, random_state)
    if "diverging" in run.stats and (count := int(run.stats["diverging"].sum())):
        warn(
            f"The sampler diverged in {count} draws. Try a longer `warmup` or smaller steps.", RuntimeWarning
        )
    return run
