"""The GPU beside the CPU, as one table. `make gpu-check` runs it after the GPU's tests.

It needs no data. Without a GPU, `--quick` tries the script on the CPU, where the figures mean nothing.
"""

import sys
import time
import traceback
import warnings

import numpy as np
import pandas as pd
import torch
from harness import SHORT_CHAINS, options

import pyrogrove
from pyrogrove.analysis.selection.fdr import fdp_and_power
from pyrogrove.datasets.simulation import plant_outcome, simulate_regions
from pyrogrove.fitting.images import ImageSampler
from pyrogrove.inference import SGHMC
from pyrogrove.inference.replay import replay_of
from pyrogrove.inference.targets import gradient_error

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def seconds(work, calls=1):
    """The wall-clock seconds of one call, with the device's queue empty before and after."""
    wait = torch.cuda.synchronize if DEVICE == "cuda" else int
    wait()
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        for _ in range(calls):
            work()
    wait()
    return (time.perf_counter() - start) / calls


def brain(quick):
    """An ellipsoid of as many voxels as a brain at 2 mm, smooth images, and an outcome from a ball in it."""
    shape = (26, 30, 26) if quick else (68, 84, 62)
    subjects = 60 if quick else 1855
    rng = np.random.default_rng(0)
    place = np.stack(np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij"), axis=-1)
    mask = np.linalg.norm(place, axis=-1) <= 1
    truth, cell = mask & (np.linalg.norm(place - 0.25, axis=-1) <= 0.2), tuple((np.argwhere(mask) // 4).T)
    voxels = rng.standard_normal((mask.sum(), subjects), dtype=np.float32)
    voxels += rng.standard_normal((21, 21, 21, subjects), dtype=np.float32)[cell]
    return voxels.T, plant_outcome(voxels.T, truth[mask].astype(float), 0.5, rng), mask, truth


def steps(args):
    X, y, mask, _ = brain(args.quick)
    model = pyrogrove.SVNNRegressor(hidden_units=32, mask=mask, device="cpu")
    target = ImageSampler.for_study(model._read_study(X, y, None), model).target
    on_device, sampler = target.to(torch.device(DEVICE)), SGHMC()
    yield "gradient: error against the CPU's", gradient_error(on_device, target)
    generator = torch.Generator(DEVICE).manual_seed(0)
    state = sampler.start(on_device, on_device.initial(4, generator), generator)
    sampler.transition(state, on_device, generator)
    yield "step: eager, ms", 1000 * seconds(lambda: sampler.transition(state, on_device, generator), 20)
    if replay := replay_of(sampler, on_device, state, generator):
        yield "step: replayed, ms", 1000 * seconds(lambda: replay(state, 200)) / 200
    large = torch.ones(2**22 if args.quick else 2**28, device=DEVICE)
    large.sum()
    bandwidth = large.nbytes / seconds(large.sum, 10)
    yield (
        "step: reading its images twice at full bandwidth, ms",
        2000 * on_device.inputs[0].values.nbytes / bandwidth,
    )
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield "gradient with TF32: error against the CPU's", gradient_error(on_device, target)
        if replay := replay_of(sampler, on_device, state, generator):
            yield "step with TF32: replayed, ms", 1000 * seconds(lambda: replay(state, 200)) / 200
    finally:
        torch.set_float32_matmul_precision(before)


def whole_brain(args):
    X, y, mask, truth = brain(args.quick)
    model = pyrogrove.SVNNRegressor(
        hidden_units=32, mask=mask, random_state=0, progress=False, **args.settings
    )
    yield "whole brain: fit, s", seconds(lambda: model.fit(X, y))
    yield "whole brain: problems", " ".join(x.kind for x in model.diagnostics().attrs["problems"]) or "none"
    for name, value in fdp_and_power(model.select().mask, truth).items():
        yield f"whole brain: {name}", value


def simulation(args):
    X, y, _ = simulate_regions(200, noise=0.8, random_state=0)
    seconds(lambda: pyrogrove.SVNNRegressor(progress=False, **SHORT_CHAINS).fit(X, y))  # loads the kernels
    model = pyrogrove.SVNNRegressor(random_state=0, progress=False, **args.settings)
    yield "simulation: fit, s", seconds(lambda: model.fit(X, y))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (steps, simulation, whole_brain)}
    args = options(__doc__, parts)
    if DEVICE == "cpu" and not args.quick:
        sys.exit("torch finds no GPU. Install a CUDA build of torch in this environment.")
    rows = {"device": torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU"}
    rows |= {"torch": torch.__version__, "pyrogrove": pyrogrove.__version__}
    for name in args.parts:
        try:
            for label, value in parts[name](args):
                rows[label] = f"{value:.3g}" if isinstance(value, float) else value
        except Exception as error:  # the other parts' figures are still worth having
            traceback.print_exc()
            rows[name] = f"failed: {type(error).__name__}"
    print(pd.Series(rows).to_string())
    sys.exit(any(name in rows for name in parts))
