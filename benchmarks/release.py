"""Default fits at one seed, by the last release and by this checkout: their answers and their CPU seconds.

The two run at the same time on one core, so that they meet the same load. It needs a git clone, and for concrete
and the stroke study PYROGROVE_DATA.
"""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import OUT, SHORT_CHAINS, main, show, timed_fit
from studies import stroke_study

import pyrogrove
from pyrogrove.datasets import load_uci, simulate_regions

RELEASE = "dc09a1f"


def case(name):
    """An estimator, its data, and the settings of a fit that only compiles and imports."""
    if name == "concrete":
        return pyrogrove.BNTRegressor(), *load_uci("concrete")[:2], {"sweeps": 6, "selection_sweeps": 6}
    if name == "stroke":
        study = stroke_study()
        return pyrogrove.SVNNRegressor(voxel_mm=4), study.X, study.y, SHORT_CHAINS | {"voxel_mm": 16}
    if name == "simulation":
        return pyrogrove.SVNNClassifier(), *simulate_regions(200, random_state=0)[:2], SHORT_CHAINS
    X, y, _ = simulate_regions(200, noise=0.8, random_state=0)
    counts = np.random.default_rng(0).poisson(np.exp(1 + 0.4 * (y - y.mean()) / y.std()))
    return pyrogrove.SVNNRegressor(family="poisson"), X, counts, SHORT_CHAINS


def work(name, seed, quick, file):
    """Run in a process of its own, under either version."""
    model, X, y, brief = case(name)
    settings = model.set_params(random_state=int(seed), progress=False).get_params()
    timed_fit(model.set_params(**brief), X[:60], y[:60])
    seconds = timed_fit(model if quick == "True" else model.set_params(**settings), X, y)
    found = {
        "predictions": getattr(model, "predict_proba", model.predict)(X[:100]),
        "intervals": model.predict_interval(X[:100]) if hasattr(model, "predict_interval") else np.nan,
        "inclusion": model.inclusion_probability_,
        "effects": getattr(model, "effect_", np.nan),
    }
    Path(file).write_bytes(pickle.dumps((pyrogrove.__file__, seconds, found)))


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


def both(name, seed, quick):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        files, running = [Path(folder) / version for version in ("release", "now")], []
        for file, path in zip(files, (str(released()), ""), strict=True):
            command = [sys.executable, "-c", "import release, sys; release.work(*sys.argv[1:])"]
            environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
            words = [name, str(seed), str(quick), file]
            running.append(subprocess.Popen(command + words, cwd=Path(__file__).parent, env=environment))
        assert not any([process.wait() for process in running])  # noqa: C419 (wait for both)
        (home, before, old), (other, after, new) = (pickle.loads(file.read_bytes()) for file in files)
    assert home != other
    differences = {key: np.max(np.abs(new[key] - old[key])) / np.max(np.abs(old[key])) for key in old}
    return {"release": before, "now": after, "ratio": after / before} | {
        k: f"{x:.0e}" for k, x in differences.items()
    }


def part(name, repeats):
    def run(args):
        table = pd.DataFrame([both(name, seed, args.quick) for seed in args.seeds(repeats)]).rename_axis(
            "seed"
        )
        show(f"{name}: CPU seconds, and the largest differences as shares of the largest value", table)

    run.__name__ = name
    return run


if __name__ == "__main__":
    main(__doc__, part("simulation", 3), part("counts", 1), part("concrete", 3), part("stroke", 1))
