"""Effective sample size a second on the stroke study, beside BlackJAX's microcanonical sampler (Robnik et al. 2023).

Both use this package's gradient of the same marginal density. BlackJAX starts where our warm-up ends, has our steps
as its metric, and tunes its own step and decoherence. Only the time after that is counted, for either. Needs
PYROGROVE_DATA, and `pip install blackjax`.
"""

import time

import arviz
import blackjax
import jax
import numpy as np
import pandas as pd
import torch
from harness import main, show
from real_studies import stroke_study

from pyrogrove import SVNNRegressor
from pyrogrove.fitting.images import ImageSampler
from pyrogrove.inference import SGHMC
from pyrogrove.inference.runs import label
from pyrogrove.utils.workers import one_thread

CHAINS, DRAWS = 4, 300


def as_jax(target):
    """One chain's log density. Under `vmap`, all the chains reach the target in one call."""

    def evaluate(x):
        value, gradient = target.value_and_gradient(torch.tensor(np.asarray(x)).view(-1, target.size))
        return value.numpy().reshape(x.shape[:-1]), gradient.numpy().reshape(x.shape)

    def both(x):
        shapes = jax.ShapeDtypeStruct((), x.dtype), jax.ShapeDtypeStruct(x.shape, x.dtype)
        return jax.pure_callback(evaluate, shapes, x, vmap_method="expand_dims")

    density = jax.custom_vjp(lambda x: both(x)[0])
    density.defvjp(both, lambda gradient, upstream: (upstream * gradient,))
    return density


def ours(target, state, generator, thin):
    for _ in range(DRAWS):
        for _ in range(thin):
            state = SGHMC().transition(state, target, generator)
        yield state.position


def microcanonical(target, state, thin):
    density, kernel, keys = as_jax(target), blackjax.mcmc.mclmc.build_kernel(), jax.random.key(0)
    step_size = state.step_size[0].numpy()
    metric = jax.numpy.asarray((step_size / np.median(step_size)) ** 2)
    states = jax.vmap(lambda x, key: blackjax.mcmc.mclmc.init(x, density, key))(
        state.position.numpy(), jax.random.split(keys, CHAINS)
    )
    root = target.size**0.5
    first = blackjax.adaptation.mclmc_adaptation.MCLMCAdaptationState(root, 0.1 * root, metric)
    one = jax.tree.map(lambda x: x[0], states)
    _, tuned, _ = blackjax.mclmc_find_L_and_step_size(
        kernel, 3000, one, keys, density, diagonal_preconditioning=False, params=first
    )

    @jax.jit
    def advance(states, key):
        def step(states, key):
            move = jax.vmap(lambda k, s: kernel(k, s, density, metric, tuned.L, tuned.step_size)[0])
            return move(jax.random.split(key, CHAINS), states), None

        return jax.lax.scan(step, states, jax.random.split(key, thin))[0]

    def draws(states):
        for key in jax.random.split(jax.random.key(1), DRAWS):
            states = advance(states, key)
            yield torch.tensor(np.asarray(states.position))

    return draws(jax.block_until_ready(advance(states, keys)))


def judged(work, positions, generator):
    start = time.process_time()
    kept = torch.stack([work.target.recorded(x, generator) for x in positions], dim=1)
    seconds, draws = time.process_time() - start, label(work.target.axes, work.target.constrain(kept))
    density = work.study.outcome.log_density(work._summary(draws)).sum(1).reshape(CHAINS, -1)
    found = {"log_likelihood": density} | {
        name: draws[f"{name}_z"].values for name in ("length_scale", "inclusion")
    }
    ess = {f"ESS of {name}": float(arviz.ess(x)) for name, x in found.items()}
    speed = {"CPU seconds": seconds, "least ESS a second": min(ess.values()) / seconds}
    return ess | speed | {"mean log-likelihood": density.mean(), "its standard deviation": density.std()}


def stroke(args):
    study, generator = stroke_study(), torch.Generator().manual_seed(0)
    model = SVNNRegressor(voxel_mm=12 if args.quick else 4, device="cpu")
    work = ImageSampler.for_study(model._read_study(study.X, study.y, None), model)
    target, warmup, thin = work.target, SGHMC.default_length.warmup, 2 if args.quick else 30
    with one_thread():
        state = SGHMC().start(target, target.initial(CHAINS, generator), generator)
        for t in range(warmup):
            state = SGHMC().step(state, target, t, warmup, generator)
        rows = {  # a step of theirs takes two gradients
            "BlackJAX": judged(work, microcanonical(target, state, thin // 2), generator),
            "ours": judged(work, ours(target, state, generator, thin), generator),
        }
    show("Stroke severity, at equal numbers of gradients", pd.DataFrame(rows))


if __name__ == "__main__":
    main(__doc__, stroke)
