"""The fast path beside plain implementations, in one run on one thread (or on the GPU, if there is one).

The whole-brain parts take the paper's mask from the AAL atlas: set AAL to its aal.nii.gz, or install Debian's
mricron-data.
"""

import time
from functools import partial

import nibabel
import numpy as np
import pandas as pd
import torch
from convergence import program
from harness import OUT, brain_mask, main, noise_images, peak_memory_gb, show, steps_run, timed_fit
from pyro.infer.mcmc.util import initialize_model
from pyro.ops.integrator import potential_grad
from scipy import ndimage

from pyrogrove import SVNNRegressor
from pyrogrove.analysis.selection.fdr import fdp_and_power, score_regions
from pyrogrove.datasets.simulation import plant_outcome
from pyrogrove.inference import SGLD
from pyrogrove.inference.devices import resolve_device
from pyrogrove.inference.targets import ModelTarget
from pyrogrove.models import (
    SVNN,
    Bernoulli,
    Categorical,
    Gaussian,
    Images,
    ModifiedSquaredExponential,
    SpatialPrior,
)
from pyrogrove.utils.workers import one_thread

UNITS, SUBJECTS, BATCH, STEP = 32, 1855, 128, 1e-7
PAPER = {"kernel": ModifiedSquaredExponential(0.01, 10, 20), "prior_inclusion": 0.5}
DEVICE = resolve_device("auto")


def race(contenders, rounds, calls=1):
    """The median milliseconds of each contender's call. They take turns, so that they meet the same load."""
    times = {name: [] for name in contenders}
    clock = time.perf_counter if DEVICE.type == "cuda" else time.process_time
    with one_thread():
        for _ in range(rounds + 1):
            for name, call in contenders.items():
                start = clock()
                for _ in range(calls):
                    call()
                if DEVICE.type == "cuda":
                    torch.cuda.synchronize()
                times[name].append((clock() - start) / calls)
    table = pd.DataFrame({"ms": {name: 1000 * np.median(t[1:]) for name, t in times.items()}})
    return table.assign(**{"times faster than the first": table["ms"].iloc[0] / table["ms"]})


def sgld_step(mask, voxels, chains=1, batch_size=None, **prior):
    """A function that makes one SGLD step, and its model."""
    images, spatial = Images.of(voxels), SpatialPrior.on(mask, units=UNITS, **prior)
    model, generator = SVNN(spatial, Gaussian(), 1e-3), torch.Generator(DEVICE).manual_seed(0)
    target = ModelTarget(model, [images], torch.randn(len(voxels)), batch_size, DEVICE.type)
    sampler = SGLD(step_size=STEP)
    state = sampler.start(target, target.initial(chains, generator), generator)
    return lambda: sampler.step(state, target, 0, 0, generator), model


def dense_step(model, voxels):
    """The same step as one would first write it: a voxels × functions matrix, and autograd."""
    basis = model.prior.basis
    matrix = torch.cat([basis.field(rows[None])[0] for rows in torch.eye(basis.size).split(64)], 1).to(DEVICE)
    X, y = torch.from_numpy(voxels).to(DEVICE), torch.randn(len(voxels), device=DEVICE)
    parameters = [
        torch.randn(shape, device=DEVICE, requires_grad=True) for shape in ((basis.size, UNITS), UNITS)
    ]

    def step():
        rows = torch.randperm(len(X), device=DEVICE)[:BATCH] if len(X) > BATCH else slice(None)
        weights = torch.nn.functional.softshrink(matrix @ parameters[0], model.prior.threshold)
        error = torch.relu(1e-3 * (X[rows] @ weights)) @ parameters[1] - y[rows]
        lp = -0.5 * (len(X) / BATCH * error.square().sum() + sum(x.square().sum() for x in parameters))
        with torch.no_grad():
            for x, gradient in zip(parameters, torch.autograd.grad(lp, parameters), strict=True):
                x += STEP * gradient + (2 * STEP) ** 0.5 * torch.randn_like(x)

    return step


def brain_step(args):
    mask = brain_mask()
    for subjects in (BATCH,) if args.quick else (BATCH, SUBJECTS):
        voxels = np.ascontiguousarray(
            noise_images(subjects, mask.sum())
        )  # the reader's layout for minibatches
        fast, model = sgld_step(mask, voxels, batch_size=BATCH, **PAPER)
        contenders = {
            "dense Hermite basis": dense_step(model, voxels),
            "ours, Hermite basis": fast,
            "ours, default kernel": sgld_step(mask, voxels, batch_size=BATCH)[0],
        }
        title = (
            f"One SGLD step: {mask.sum():,} voxels, K = {UNITS}, {BATCH} of {subjects} images, on {DEVICE}"
        )
        show(title, race(contenders, 2 if args.quick else 9))


def growth(args):
    mask = brain_mask()
    tenth = ndimage.zoom(mask, 0.1 ** (1 / 3), order=0)
    sizes = {"full size": (mask, SUBJECTS), "a tenth of the subjects": (mask, SUBJECTS // 10)}
    sizes["a tenth of the voxels"] = tenth, SUBJECTS
    steps = {name: sgld_step(m, noise_images(n, m.sum()))[0] for name, (m, n) in sizes.items()}
    show("One step on all rows, default kernel", race(steps, 2 if args.quick else 7))


def traced(args):
    model, images, y = program()
    target = ModelTarget(model, [images], y)
    position = target.initial(4, torch.Generator().manual_seed(0))
    potential = initialize_model(model, (images,), {"y": y})[1]
    contenders = {
        "Pyro's traced potential": lambda: [
            potential_grad(potential, target.split(x.clone())) for x in position
        ],
        "fast path": lambda: target.value_and_gradient(position),
    }
    show("Gradients of four chains on the simulation", race(contenders, 9, 20))


class Uncompiled(SVNN):
    """A subclass runs the torch code in place of the compiled head."""


class Unfused(SpatialPrior):
    """A subclass runs the torch code in place of the compiled products."""


def kernels(args):
    """What each compiled kernel saves, at the simulation's size and at the stroke study's."""
    rng = np.random.default_rng(0)
    brain = ndimage.zoom(brain_mask(), 0.5, order=0)
    sizes = {
        "30 × 30, 200 images": (np.ones((30, 30), bool), 200, 1.0),
        "4 mm, 944 lesions": (brain, 944, 0.03),
    }
    rows = {}
    for size, (mask, subjects, density) in sizes.items():
        voxels = noise_images(subjects, mask.sum()) * (rng.random((subjects, mask.sum())) < density)
        images, y = Images.of(voxels), torch.tensor(rng.integers(2, size=subjects), dtype=torch.float32)
        prior = SpatialPrior.on(mask, units=8)
        for likelihood in (Gaussian(), Bernoulli(), Categorical(8)):
            contenders = {}
            for name, model in {
                "torch alone": Uncompiled(Unfused(prior.basis, 8), likelihood, 0.01),
                "compiled products": Uncompiled(prior, likelihood, 0.01),
                "and compiled head": SVNN(prior, likelihood, 0.01),
            }.items():
                target = ModelTarget(model, [images], y)
                contenders[name] = partial(target.value_and_gradient, target.initial(4, torch.Generator()))
            rows[size, type(likelihood).__name__] = race(contenders, 2 if args.quick else 15, 3)["ms"]
    show("Milliseconds for the gradients of four chains", pd.DataFrame(rows).T)


def brain_fit(args):
    """Fit, predict, select and report at the paper's size. Run it alone: it reads the process's peak memory."""
    mask, rng = brain_mask(), np.random.default_rng(0)
    subjects = 200 if args.quick else SUBJECTS
    voxels = np.empty((subjects, mask.sum()), np.float32, order="F")
    cell = np.ravel_multi_index((np.argwhere(mask) // 3).T, (31, 37, 31))
    for start in range(0, subjects, 32):  # smooth at about 14 mm, plus as much independent noise
        coarse = rng.standard_normal((min(32, subjects - start), 31, 37, 31), dtype=np.float32)
        smooth = ndimage.gaussian_filter(coarse, (0, 1, 1, 1)).reshape(len(coarse), -1)[:, cell]
        voxels[start : start + 32] = smooth / smooth.std() + rng.standard_normal(
            smooth.shape, dtype=np.float32
        )
    truth = mask & (np.linalg.norm(np.indices(mask.shape).T - (30, 40, 50), axis=-1).T <= 9)
    y = plant_outcome(voxels, truth[mask].astype(float), 0.5, rng)
    image = nibabel.Nifti1Image(
        mask.astype(np.uint8), nibabel.affines.from_matvec(2 * np.eye(3), (-90, -125, -71))
    )
    model = SVNNRegressor(
        hidden_units=UNITS, mask=image, random_state=0, n_jobs=args.jobs, progress=False, **args.settings
    )
    seconds = timed_fit(model, voxels, y)
    model.predict_interval(voxels[:200])
    found = fdp_and_power(model.select().mask, truth)
    start, regions = time.process_time(), model.find_regions()
    found["regions' time over the fit's"] = (time.process_time() - start) / seconds
    found |= score_regions(regions.labels, truth.astype(int))
    model.report(OUT / "whole_brain.html")
    sizes = {
        "data GB": voxels.nbytes / 1e9,
        "peak GB": peak_memory_gb(),
        "planted voxels": truth.sum(),
        "CPU seconds": seconds,
        "steps": steps_run(model),
    }
    show(f"{subjects} × {mask.sum():,}, K = {UNITS}", pd.Series(sizes | found))
    show("Its diagnostics", model.diagnostics())
    print(*model.selection_caveats_, sep="\n")


if __name__ == "__main__":
    main(__doc__, brain_fit, brain_step, growth, traced, kernels)
