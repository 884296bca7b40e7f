"""What the benchmarks share: options, a cache that makes them resumable, and timed fits.

Results are cached under out/cache by their arguments. Delete that folder after changing the package.
"""

import argparse
import os
import time
import warnings
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from joblib import Memory, Parallel, delayed

from pyrogrove.datasets.public.download import require_local

OUT = Path(__file__).resolve().parents[1] / "out"
cached = Memory(OUT / "cache", verbose=0).cache
AAL = os.environ.get("AAL", "/usr/share/mricron/templates/aal.nii.gz")
SHORT_CHAINS = {"chains": 2, "warmup": 200, "draws": 40, "thin": 5}


def options(description, parts):
    """Parse the command line. `.parts` are those to run, and `.settings` go to every estimator."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; by default, all")
    parser.add_argument("--quick", action="store_true", help="two repeats of short chains, to try the script")
    parser.add_argument(
        "--repeats", type=int, help="the data sets for each case, in place of the documented number"
    )
    parser.add_argument("--methods", nargs="+", help="in tables of several methods, only these")
    parser.add_argument("--jobs", type=int, default=1, help="how many fits run at once")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    args.parts, args.settings = args.parts or list(parts), SHORT_CHAINS if args.quick else {}
    args.seeds = lambda count: range(args.repeats or (2 if args.quick else count))
    OUT.mkdir(exist_ok=True)
    return args


def main(description, *parts):
    """Run the parts that the command line names."""
    by_name = {part.__name__: part for part in parts}
    args = options(description, by_name)
    for name in args.parts:
        by_name[name](args)


def each(args, function, calls):
    """Return `function(*call)` for each call, from as many processes as `--jobs` gives."""
    return Parallel(args.jobs)(delayed(function)(*call) for call in calls)


def timed_fit(model, *data):
    """Fit quietly, and return the CPU seconds. The benchmarks read `diagnostics()` in place of its warnings."""
    with warnings.catch_warnings(action="ignore"):
        return cpu_seconds(model.fit, *data)


def warned(model):
    """Whether a fitted model's diagnostics report any problem."""
    return bool(model.diagnostics().attrs["problems"])


def fit_summary(model, *data):
    """Fit quietly, and return the CPU seconds and whether the fit warned."""
    return {"seconds": timed_fit(model, *data), "warned": warned(model)}


def steps_run(model):
    """The steps that each chain of a fitted image model made, with its warm-up."""
    return (
        model.posterior_.final_state.warmup + model.posterior_.final_state.thin * model.draws_.sizes["draw"]
    )


def cpu_seconds(function, *arguments, **keywords):
    """The CPU seconds of one call."""
    start = time.process_time()
    function(*arguments, **keywords)
    return time.process_time() - start


def peak_memory_gb():
    """The most memory that this process has held, as Linux reports it."""
    import resource  # Windows lacks it, and most benchmarks do not need it

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def data_path(name):
    """A file or folder under PYROGROVE_DATA."""
    return require_local(name, "docs/inputs.md says where the public data come from.")


def brain_mask():
    """Every second voxel of the AAL atlas's brain, which is the SV-NN paper's mask at 2 mm."""
    return np.asarray(nibabel.load(AAL).dataobj)[::2, ::2, ::2] > 0


def noise_images(subjects, voxels):
    """Images of white noise, stored by voxel, as the image reader stores them for full gradients."""
    return np.random.default_rng(0).standard_normal((voxels, subjects), dtype=np.float32).T


def show(title, table):
    with pd.option_context("display.width", 200, "display.max_columns", 40, "display.max_rows", 200):
        print(f"\n{title}\n{table.round(3)}", flush=True)
