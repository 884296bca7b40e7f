"""The last release beside this checkout: default fits, and a whole brain's step.

The two run at the same time on one core, so that they meet the same load. It needs a git clone, and for concrete
and the stroke study PYROGROVE_DATA.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from harness import OUT, SHORT_CHAINS, brain_mask, main, noise_images, show, timed_fit
from real_studies import stroke_study

import pyrogrove
from pyrogrove.datasets import load_uci, simulate_regions
from pyrogrove.inference import SGHMC, targets
from pyrogrove.models import SVNN, Gaussian, Images, SpatialPrior

RELEASE = "dc09a1f"


def case(name):
    """An estimator, its data, and the settings of a fit that only compiles and imports."""
    if name == "concrete":
        return pyrogrove.BNTRegressor(), *load_uci("concrete")[:2], {"sweeps": 6, "selection_sweeps": 6}
    if name == "stroke":
        study = stroke_study()
        return pyrogrove.SVNNRegressor(voxel_mm=4), study.X, study.y, SHORT_CHAINS | {"voxel_mm": 16}
    return pyrogrove.SVNNClassifier(), *simulate_regions(200, random_state=0)[:2], SHORT_CHAINS


def fits(name, seeds, quick):
    model, X, y, brief = case(name)
    settings = model.set_params(progress=False).get_params()
    timed_fit(model.set_params(**brief), X[:60], y[:60])
    for seed in range(seeds):
        seconds = timed_fit(model.set_params(**{} if quick else settings | {"random_state": seed}), X, y)
        table = model.diagnostics()
        found = {"seconds": seconds, "most R-hat": table["r_hat"].max(), "least ESS": table["ess_bulk"].min()}
        found |= {"ESS a second": found["least ESS"] / seconds, "warned": bool(table.attrs["problems"])}
        yield found | {"predictions": getattr(model, "predict_proba", model.predict)(X[:100]).ravel()}


def steps(quick):
    """Of four chains on all 1,855 images, with K = 32, as each version's default fit makes them."""
    mask, newer = brain_mask(), hasattr(targets, "MarginalTarget")
    images = Images.of(noise_images(128 if quick else 1855, mask.sum()))
    model = SVNN(SpatialPrior.on(mask, units=32, **{"grid": "auto"} if newer else {}), Gaussian(), 1e-3)
    target = (targets.MarginalTarget if newer else targets.ModelTarget)(
        model, [images], torch.randn(len(images))
    )
    sampler, generator = SGHMC(), torch.Generator().manual_seed(0)
    state, times = sampler.start(target, target.initial(4, generator), generator), []
    while sum(times) < 20:
        start = time.process_time()
        sampler.step(state, target, 0, 0, generator)
        times.append(time.process_time() - start)
    yield {"seconds": np.median(times)}


def work(name, seeds, quick, file):
    """Run in a process of its own, under either version."""
    found = steps(quick == "True") if name == "brain_step" else fits(name, int(seeds), quick == "True")
    Path(file).write_bytes(pickle.dumps((pyrogrove.__file__, list(found))))


def released():
    """A folder from which Python imports the release, laid out as setup.cfg installs it."""
    site = OUT / f"release-{RELEASE}"
    if not site.exists():
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["git", "archive", RELEASE, "-o", f"{folder}/all.tar"], cwd=OUT.parent, check=True)
            shutil.unpack_archive(f"{folder}/all.tar", folder)
            shutil.copytree(f"{folder}/api", site / "pyrogrove")
            for name in ("analysis", "datasets", "inference", "models"):
                shutil.copytree(f"{folder}/{name}", site / "pyrogrove" / name)
    return site


def both(name, seeds, quick):
    """The release makes a fixed number of steps, so it is timed at one seed."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        files, running = [Path(folder) / version for version in ("release", "now")], []
        for file, path, count in zip(
            files, (str(released()), os.environ.get("PYTHONPATH", "")), (1, seeds), strict=True
        ):
            command = [sys.executable, "-c", "import release, sys; release.work(*sys.argv[1:])"]
            environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
            words = [name, str(count), str(quick), file]
            running.append(subprocess.Popen(command + words, cwd=Path(__file__).parent, env=environment))
        assert not any([process.wait() for process in running])  # noqa: C419 (wait for both)
        (home, (old,)), (other, new) = (pickle.loads(file.read_bytes()) for file in files)
    assert home != other
    table = pd.DataFrame([old, *new], ["release", *(f"now, seed {seed}" for seed in range(len(new)))])
    if "predictions" in table:
        table["predictions' correlation"] = [
            np.corrcoef(x, old["predictions"])[0, 1] for x in table.pop("predictions")
        ]
    return table.assign(**{"time over the release's": table["seconds"] / old["seconds"]})


def part(name, repeats):
    def run(args):
        show(f"{name}, in CPU seconds", both(name, len(args.seeds(repeats)), args.quick))

    run.__name__ = name
    return run


if __name__ == "__main__":
    main(__doc__, part("simulation", 3), part("concrete", 3), part("stroke", 5), part("brain_step", 1))
