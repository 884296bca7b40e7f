"""The input checks' false alarms and cost, and the cost of reading tables. It needs PYROGROVE_DATA."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections import Counter
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from harness import cpu_seconds, data_path, main, show, timed_fit
from real_studies import emotion_study, stroke_study

from pyrogrove import BNTRegressor, SVNNClassifier, SVNNRegressor
from pyrogrove.datasets import load_haxby_slice, load_mnist, read_study, simulate_planted, simulate_regions
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.maskers.stacks import stack_images
from pyrogrove.inputs import images as image_inputs
from pyrogrove.inputs import tables as table_inputs
from pyrogrove.utils.findings import Finding
from pyrogrove.validation.cases import Cases


def real_data():
    """Each data set's name, estimator, X and y."""
    for path in sorted(data_path("tabular").glob("*.csv")):
        table = pd.read_csv(path)
        yield path.stem, BNTRegressor(), table.iloc[:, :-1], table.iloc[:, -1]
    images, labels, _, mask = load_haxby_slice()
    yield "Haxby", SVNNClassifier(mask=mask), images, labels
    runs = sorted(data_path("haxby/25mm").rglob("*bold*.nii.gz"))
    yield "Haxby, 25 mm", SVNNClassifier(), nibabel.concat_images(runs, axis=3), labels
    yield "emotion", SVNNRegressor(), *emotion_study()
    scans = pd.read_csv(data_path("dti/scans.tsv"), sep="\t").dropna(subset="pasat")
    for tract, profiles in np.load(data_path("dti/fa.npz")).items():
        yield tract, SVNNRegressor(impute=True), profiles[scans.index], scans["pasat"]
    for path in sorted(data_path("subcortex").glob("*.npz")):
        thickness = np.load(path)["thickness"]
        yield path.stem, SVNNClassifier(), thickness, np.arange(len(thickness)) % 2
    for path in sorted(data_path("dense").glob("*.npz")):
        file = np.load(path)
        settings = {name: file[name] for name in ("mask", "coordinates") if name in file}
        kind = SVNNRegressor if file["task"] == "regression" else SVNNClassifier
        yield path.stem, kind(**settings), file["X"], file["y"]
    yield "MNIST", SVNNClassifier(), *load_mnist()[:2]
    study = stroke_study()
    maps = stack_images(study.X["image"].tolist(), voxel_mm=4)
    yield "stroke", SVNNRegressor(voxel_mm=4), maps, study.y
    marked = maps[:]
    marked.values = 255 * maps.values
    yield "stroke, as 0 and 255", SVNNRegressor(voxel_mm=4), marked, study.y
    table = study.X[["age", "sex"]].assign(volume=(64 * maps.values.sum(1)).round())
    yield "lesion volume as a feature", BNTRegressor(), table, study.y
    yield (
        "lesion volume as the outcome",
        BNTRegressor(),
        table[["age", "sex"]].assign(nihss=study.y),
        table["volume"],
    )


#: Each draws an outcome and five features of one kind.
SKEWED = {
    "costs": ("auto", lambda rng, size: rng.lognormal(8, 1.5, size).round()),
    "costs, mostly zero": (
        "auto",
        lambda rng, size: (rng.random(size) < 0.4) * rng.lognormal(7, 1.5, size).round(),
    ),
    "volumes": ("auto", lambda rng, size: rng.lognormal(1, 2, size)),
    "counts": ("negative_binomial", lambda rng, size: rng.negative_binomial(0.5, 0.05, size)),
    "Student's t, 3 degrees": ("student_t", lambda rng, size: rng.standard_t(3, size)),
}


def input_findings(estimator, X, y):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            cases = Cases.prepare(estimator, X, y, None, None)
        except ValueError as error:
            return [Finding(f"Refused: {error}", "refused")]
        if not cases.images:  # a fit would report which columns it leaves out
            Encoding.learn(X, impute=True)
    return [warning.message.args[0] for warning in caught]


def alarms(args):
    for name, estimator, X, y in real_data():
        print(f"{name}:", *input_findings(estimator, X, y) or ["nothing"], flush=True)
    counts = Counter()
    for seed in args.seeds(100):
        for n in (25, 200):
            effect = np.pad(np.ones((3, 3)), 4)
            made = (
                simulate_regions(n, noise=1.0, random_state=seed),
                simulate_planted(effect, n, random_state=seed),
            )
            for simulation in made:
                counts.update(
                    [
                        "data sets",
                        *(x.kind for x in input_findings(SVNNRegressor(), simulation.images, simulation.y)),
                    ]
                )
    print("Simulators:", dict(counts))
    for name, (family, draw) in SKEWED.items():
        tables = [
            draw(np.random.default_rng([seed, n]), (n, 6)) for seed in args.seeds(40) for n in (25, 200)
        ]
        kinds = (
            x.kind
            for table in tables
            for x in input_findings(BNTRegressor(family=family), table[:, 1:], table[:, 0])
        )
        print(f"{name}, {len(tables)} tables:", dict(Counter(kinds)) or "nothing", flush=True)


def cost(args):
    """The input checks' share of the time of a default fit."""
    spent, rows = [], {}

    def timed(check):
        def run(*given):
            start = time.process_time()
            found = check(*given)
            spent.append(time.process_time() - start)
            return found

        return run

    image_inputs.check_study = timed(image_inputs.check_study)
    table_inputs.check_features = timed(table_inputs.check_features)
    study = stroke_study()
    power = pd.read_csv(data_path("tabular/power.csv"))
    small = simulate_regions(random_state=0)
    wide = np.random.default_rng(0).standard_normal((100, 2001))
    for name, model, X, y in (
        ("simulation", SVNNClassifier(**args.settings), small.images, small.y),
        ("stroke", SVNNRegressor(voxel_mm=12 if args.quick else 4, **args.settings), study.X, study.y),
        ("power", BNTRegressor(), power.iloc[:, :-1], power.iloc[:, -1]),
        ("100 × 2,000", BNTRegressor(), wide[:, 1:], wide[:, 0] + wide[:, 1]),
    ):
        seconds = timed_fit(model.set_params(random_state=0, progress=False), X, y)
        rows[name] = {"fit's CPU seconds": seconds, "input checks, %": 100 * spent[-1] / seconds}
    show("The cost of the input checks", pd.DataFrame(rows).T)


def least_seconds(function, *given, **options):
    return min(cpu_seconds(function, *given, **options) for _ in range(3))


def reading(args):
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for shape in ((20, 10_000), (20, 100_000), (10_000, 20), (100_000, 20)):
            pd.DataFrame(np.random.default_rng(0).standard_normal(shape).round(5)).add_prefix("x").to_csv(
                path, index=False
            )
            ours = least_seconds(read_study, path, outcome="x0")
            tracemalloc.start()
            read_study(path, outcome="x0")
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            rows[shape] = {
                "seconds": ours,
                "times pandas' seconds": ours / least_seconds(pd.read_csv, path),
                "MB": peak / 1e6,
            }
    show("read_study", pd.DataFrame(rows).T)


def refusals(args):
    """Run `pyrogrove fit` on a table beyond each limit, with its data segment held to 2 GB."""
    files = {
        "600,000 columns": "y" + "".join(f",x{j}" for j in range(600_000)) + ("\n1" + ",1" * 600_000) * 20,
        "10,000 levels": "y,site\n" + "".join(f"{i % 7},s{i % 10_000}\n" for i in range(30_000)),
        "4,000 levels": "y,site\n" + "".join(f"{i % 7},s{i % 4_000}\n" for i in range(30_000)),
        "a cell of 200,000 characters": "y,note\n1,a\n2," + "a" * 200_000,
        "40 million cells": "y" + "".join(f",x{j}" for j in range(99)) + ("\n1" + ",1" * 99) * 400_000,
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            (Path(folder) / "table.csv").write_text(text)
            command = f"ulimit -d 2000000; {Path(sys.executable).parent}/pyrogrove fit table.csv --outcome y --out out"
            start = time.time()
            done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
            print(f"{name}, {time.time() - start:.1f} s: {done.stderr.splitlines()[-1]}", flush=True)


if __name__ == "__main__":
    main(__doc__, alarms, cost, reading, refusals)
