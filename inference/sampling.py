"""Back ends by name, their lengths, and `sample`."""

import os
import warnings

from pyrogrove.inference.approximate.map import MAP
from pyrogrove.inference.approximate.svi import SVI
from pyrogrove.inference.backend import Backend, Length
from pyrogrove.inference.loop import Loop
from pyrogrove.inference.runs import Run
from pyrogrove.inference.samplers.hamiltonian import HMC, NUTS
from pyrogrove.inference.samplers.sghmc import SGHMC
from pyrogrove.inference.samplers.sgld import PSGLD, SGLD
from pyrogrove.inference.targets import Target
from pyrogrove.utils.settings import check_counts

BACKENDS: dict[str, Backend] = {b.name: b for b in (SGHMC(), SGLD(), PSGLD(), HMC(), NUTS(), SVI(), MAP())}


def resolve_backend(inference: str | Backend) -> Backend:
    """The back end that a name stands for. "auto" is SGHMC, which gives the most effective draws a second."""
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
    """Check the counts, and fill in the back end's own for those left out."""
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
    """Draw from `target`, in `warmup + draws * thin` steps of all chains together.

    With `checkpoint`, progress is written to that file twice a minute, at Ctrl-C and at the end, and the
    same call picks it up again. Without one, Ctrl-C writes a temporary checkpoint and says where.
    """
    run = run_backend(target, inference, chains, warmup, draws, thin, random_state, progress, checkpoint)
    if "diverging" in run.stats and (count := int(run.stats["diverging"].sum())):
        warnings.warn(
            f"The sampler diverged in {count} draws. Try a longer `warmup` or smaller steps.",
            RuntimeWarning,
            stacklevel=2,
        )
    return run


def run_backend(
    target: Target,
    inference: str | Backend,
    chains: int,
    warmup: int | None,
    draws: int | None,
    thin: int | None,
    seed: int | None,
    progress: bool,
    checkpoint: str | os.PathLike[str] | None = None,
    resumable: bool = True,
) -> Run:
    """`sample` for the estimators, which judge the run themselves. Ctrl-C rescues a `resumable` one."""
    backend = resolve_backend(inference)
    loop = Loop(target, backend, progress, checkpoint, resumable)
    return loop.start(chains, resolve_length(backend, chains, warmup, draws, thin), seed)
