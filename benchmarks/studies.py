"""What a whole study costs, on the stroke study's lesion maps. Needs PYROGROVE_DATA, AAL and an idle machine.

With BESIDE set to a commit, that version is measured too, in the same run. Every measurement has a process of its own.
"""

import io
import json
import os
import resource
import shutil
import subprocess
import sys
import tarfile
import time
import warnings
from functools import cache
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import torch
from harness import AAL, OUT, cpu_seconds, data_path, each, main, show
from joblib import Parallel, delayed
from scipy import stats
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

import pyrogrove
from pyrogrove.datasets import read_study, simulate_regions

IMAGES, FOLDER = "lesions/bwsr{participant_id}_lesion.nii.gz", OUT / "studies"
COMMAND = "import sys; from pyrogrove.cli.app import main; sys.exit(main())"


@cache
def versions():
    """The environment of each version's processes, in which nothing limits the threads."""
    free = {name: x for name, x in os.environ.items() if not name.endswith("_NUM_THREADS")}
    if not (commit := os.environ.get("BESIDE")):
        return {"this": free}
    if not (package := FOLDER / commit / "pyrogrove").exists():
        archive = subprocess.check_output(["git", "archive", commit], cwd=OUT.parent)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(source := FOLDER / commit / "source", filter="data")
        shutil.copytree(source / "api", package)
        for name in ("analysis", "datasets", "inference", "models", "utils"):
            if (source / name).exists():
                shutil.copytree(source / name, package / name)
    return {commit: free | {"PYTHONPATH": str(package.parent)}, "this": free}


def table_of(patients):
    """A table of the first so many patients who have a score, an age and a lesion map."""
    folder, path = data_path("soop"), FOLDER / f"{patients}.tsv"
    if not path.exists():
        table = pd.read_csv(folder / "participants.tsv", sep="\t", dtype=str).dropna(
            subset=["nihss", "age", "sex"]
        )
        mapped = [(folder / IMAGES.format(participant_id=name)).exists() for name in table["participant_id"]]
        FOLDER.mkdir(exist_ok=True)
        table[mapped].head(patients).to_csv(path, sep="\t", index=False)
    return path


def stroke(patients):
    pattern, recode = str(data_path("soop") / IMAGES), {"age": {"89+": "89"}}
    study = read_study(
        table_of(patients), outcome="nihss", images=pattern, covariates=["age", "sex"], recode=recode
    )
    return study.X, study.y


def timed(arguments, environment):
    """Run Python, and return its output with the seconds by the clock and in CPU time, its workers' included."""
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.check_output(
        [sys.executable, *map(str, arguments)], env=environment, text=True, cwd=Path(__file__).parent
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return output, {"seconds": time.perf_counter() - start, "CPU seconds": cpu}


def in_each_version(function, *arguments):
    """Call one of this file's functions under each version, and return a row for each."""
    call = f"import json, studies; print(json.dumps(studies.{function.__name__}(*{arguments!r})))"
    return pd.DataFrame(
        {name: json.loads(timed(["-W", "ignore", "-c", call], x)[0]) for name, x in versions().items()}
    ).T


def with_ratios(table):
    for column in [name for name in table if "seconds" in name]:
        table[f"{column}, ratio"] = table[column].iloc[0] / table[column]
    return table


def run_command(patients, version, settings, *flags):
    out = FOLDER / "".join([f"{patients}-{version}", *flags])
    shutil.rmtree(out, ignore_errors=True)
    words = ["fit", table_of(patients), "--images", data_path("soop") / IMAGES, "--atlas", AAL, "--out", out]
    words += ["--outcome", "nihss", "--covariates", "age", "sex", "--recode", "age:89+=89"]
    words += ["--voxel-mm", 4, "--cv", 5, *flags]
    words += [word for name, value in settings.items() for word in (f"--{name}", value)]
    return out, timed(["-c", COMMAND, *words], versions()[version])[1]


def compared(runs):
    """Set the times, scores and regions of some runs of the command beside those of the first."""
    rows, first = {}, None
    for name, (out, row) in runs.items():
        labels = np.asarray(nibabel.load(out / "region_labels.nii.gz").dataobj)
        first = labels if first is None else first
        scores = pd.read_csv(out / "scores.csv").loc[0, ["r2", "coverage"]].to_dict()
        shared = np.unique(first[(labels > 0) & (first > 0)])
        rows[name] = row | scores | {"regions": labels.max(), "of the first's found": len(shared)}
    return with_ratios(pd.DataFrame(rows).T)


def command(args):
    """`pyrogrove fit --cv 5`, from the files to the report. A short run first fills the cache of compiled code."""
    cases = {version: (version, ()) for version in versions()}
    cases["Gaussian, unadjusted"] = "this", ("--family=gaussian", "--no-lesion-volume")
    for version, flags in cases.values():
        run_command(130, version, {"warmup": 30, "draws": 4, "thin": 1}, *flags)
    for patients in (130,) if args.quick else (130, 944):
        runs = {name: run_command(patients, x, args.settings, *flags) for name, (x, flags) in cases.items()}
        show(f"{patients} patients", compared(runs))


def regressor(**settings):
    return pyrogrove.SVNNRegressor(voxel_mm=4, random_state=0, progress=False, **settings)


@cache
def in_memory(patients):
    """The lesion maps as an array at 4 mm, so that a timing holds no reading, with their outcomes and covariates."""
    X, y = stroke(patients)
    if not (file := FOLDER / f"{patients}.npy").exists():
        from pyrogrove.datasets.maskers.stacks import stack_images

        stack = stack_images(X["image"].tolist(), voxel_mm=4)
        np.save(file, np.concatenate(list(stack.blocks())).reshape(-1, *stack.grid.shape))
    return np.load(file), y.to_numpy(), X[["age", "sex"]].reset_index(drop=True)


def one_step(settings):
    """The CPU time of a step, from two fits that differ only in their thinning."""
    times = []
    for warmup, thin in ((10, 1), (800, 1), (800, 1001)):
        model = regressor(warmup=warmup, draws=2, thin=thin, n_jobs=1, **settings).set_params(voxel_mm=None)
        times.append(cpu_seconds(model.fit, *in_memory(944)))
    return {"milliseconds": (times[2] - times[1]) / 2}


def step(args):
    """A step of four chains on one core, beside the time that memory would need to move what it must touch."""
    X, y, covariates = in_memory(944)
    for title, settings in {
        "defaults": {},
        "Gaussian": {"family": "gaussian", "lesion_volume": False},
    }.items():
        table = with_ratios(in_each_version(one_step, settings))
        show(f"One step, {title}", table)
    with warnings.catch_warnings(action="ignore"):
        fitted = (
            regressor(warmup=800, draws=2, thin=1).set_params(voxel_mm=None).fit(X, y, covariates).posterior_
        )
    images = fitted.model.prior.pool(fitted.masker.inputs_of(fitted.masker.read(X, covariates, None))[0])
    position = fitted.final_state.state["position"]
    latent = {name: torch.tensor(x.to_numpy()[:, -1]) for name, x in fitted.draws.items()}
    used = fitted.model.prior._thresholded(latent).ne(0).any(2).numpy()
    # A step reads and writes each position, gradient and momentum, reads its step size, and reads twice the non-zero
    # values, with their rows, of each voxel that has a weight.
    moved = 7 * position.nbytes + 2 * 8 * (used @ np.diff(images.sparse[0])).sum()
    large = np.ones(2**28, np.float32)
    bandwidth = large.nbytes / min(cpu_seconds(large.max) for _ in range(3))
    limit = {"MB a step": moved / 1e6, "GB a second": bandwidth / 1e9, "limit, ms": 1000 * moved / bandwidth}
    show("What memory allows", pd.Series(limit))


def one_fit(patients, n_jobs, settings):
    with warnings.catch_warnings(action="ignore"):
        regressor(warmup=10, draws=4, thin=1).fit(*stroke(130))  # loads the compiled code
        data, start = stroke(patients), time.perf_counter()
        model = regressor(n_jobs=n_jobs, **settings).fit(*data)
    return {"seconds": time.perf_counter() - start, "sum of effects": model.effect_.sum()}


def cores(args):
    """One default fit on one core and on two. Two separate fits at once show what the second core can give."""
    for patients in (130,) if args.quick else (130, 944):
        rows = []
        for _ in args.seeds(3):
            rows += [one_fit(patients, n, args.settings) | {"run": f"n_jobs={n}"} for n in (1, 2)]
            both = Parallel(2)(delayed(one_fit)(patients, 1, args.settings) for _ in range(2))
            rows += [x | {"run": "two fits, halved", "seconds": x["seconds"] / 2} for x in both]
        show(f"{patients} patients, medians", with_ratios(pd.DataFrame(rows).groupby("run").median()))


def permuted(count, settings):
    model, (X, y, covariates) = regressor(**settings).set_params(voxel_mm=None), in_memory(130)
    split = [(np.arange(104), np.arange(104, 130))]
    clone(model).set_params(warmup=10, draws=4, thin=1).fit(X, y, covariates)  # loads the compiled code
    start = time.process_time()
    test = pyrogrove.permutation_test(
        model, X, y, covariates=covariates, cv=split, permutations=count, n_jobs=1
    )
    return {
        "CPU seconds a fit": (time.process_time() - start) / (1 + len(test.null_scores)),
        "score": test.score,
    }


def permutations(args):
    """One fold of 130 patients, real and permuted. With five folds, 99 permutations make at most 500 such fits."""
    in_memory(130)
    show(
        "The fits of a permutation test",
        with_ratios(in_each_version(permuted, args.repeats or 3, args.settings)),
    )


def short_folds(name, settings):
    import real_studies

    study = real_studies.load(name)
    kind = pyrogrove.SVNNRegressor if study.measure == "R²" else pyrogrove.SVNNClassifier
    model = kind(random_state=0, progress=False, **study.settings, **settings)
    folds = [
        (np.flatnonzero(study.fold != at), np.flatnonzero(study.fold == at)) for at in np.unique(study.fold)
    ]
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        found = pyrogrove.cross_validate(
            model, study.X, study.y, covariates=study.covariates, cv=folds, n_jobs=1
        )
    row, predicted = {"CPU seconds": time.process_time() - start}, found.predictions["model"]
    scores = found.scores().loc["model"]
    if study.measure == "AUC":
        each_fold = [found.splits == at for at in range(len(folds))]
        row["score"] = np.mean([roc_auc_score(found.observed[x], predicted[x, 1]) for x in each_fold])
    else:
        row["score"] = scores["r2" if study.measure == "R²" else "accuracy"]
    row["warnings"] = [problem.facts["first"].kind for problem in found.problems]
    print(name, row, scores.get("coverage"), flush=True)
    return row | {"coverage": scores.get("coverage")}


def folds(args):
    """`cross_validate`, whose fits stop early, on the folds on which `real_studies.py` makes whole fits."""
    names = ["afq_age", "afq_als", "nspn_age", "dti", "haxby_faces", "stroke", "caudate", "woo_pain", "haxby"]
    names = names[:2] if args.quick else names
    show(
        "Folds that stop early",
        pd.DataFrame(each(args, short_folds, [(x, args.settings) for x in names]), names),
    )


def null_p_value(seed, settings):
    X, y = (
        simulate_regions(40, random_state=seed)[0][:, ::5, ::5],
        np.random.default_rng(seed).normal(size=40),
    )
    model = pyrogrove.STGPRegressor(family="gaussian", random_state=seed, progress=False, **settings)
    with warnings.catch_warnings(action="ignore"):
        test = pyrogrove.permutation_test(
            model,
            X,
            y,
            cv=[(np.arange(25), np.arange(25, 40))],
            permutations=9,
            stop_after=2,
            random_state=seed,
        )
    return test.p_value, len(test.null_scores)


def null(args):
    """Outcomes of pure noise, with early stops of both the fits and the test."""
    p, runs = np.array(each(args, null_p_value, [(seed, args.settings) for seed in args.seeds(100)])).T
    rows = {
        f"p at most {level:.2f}": {
            "share": (p <= level).mean(),
            "binomial p-value": stats.binomtest(int((p <= level).sum()), len(p), level).pvalue,
        }
        for level in (1 / 10, 2 / 8, 2 / 6, 2 / 4, 2 / 3)
    }
    show(f"{len(p)} tests, of {runs.mean():.1f} of 9 permutations on average", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main(__doc__, command, cores, step, folds, permutations, null)
