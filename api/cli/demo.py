"""`pyrogrove demo`: three fits that need no download."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_diabetes, load_digits
from sklearn.model_selection import train_test_split

from pyrogrove.analysis.plots.maps import Share, plot_maps
from pyrogrove.analysis.selection.fdr import fdp_and_power
from pyrogrove.cli.drafts import drafting
from pyrogrove.cli.options.demo import DemoOptions
from pyrogrove.datasets.simulation import simulate_regions
from pyrogrove.estimators.neural_trees import BNTRegressor
from pyrogrove.estimators.svnn import SVNNClassifier


def run(options: DemoOptions) -> None:
    """Print held-out scores, and save figures and a report in the folder `options.out`."""
    examples = {"simulation.png": _simulation, "digits.png": _digits, "diabetes.html": _diabetes}
    with drafting(options.out, "demo") as draft:
        # The report names its maker, which shows that the files here are those of an earlier demo.
        report = draft.folder / "diabetes.html"
        ours = report.is_file() and re.search(rb"pyrogrove \S+ on Python", report.read_bytes())
        earlier = [name for name in examples if ours and (draft.folder / name).is_file()]
        draft.check(examples, earlier, [])
        draft.begin()
        for name, example in examples.items():
            example(draft.path / name)
            print()
        draft.publish(list(examples), earlier)
    print(f"The files {', '.join(examples)} are in {draft.folder}.")


def _simulation(file: Path) -> None:
    print("The SV-NN paper simulates 200 images of 30 x 30 pixels, in which two regions decide the class.")
    X, y, truth = simulate_regions(2200, random_state=0)
    model = SVNNClassifier(random_state=0).fit(X[:200], y[:200])
    found = fdp_and_power(model.select(fdr=0.05).mask, truth)
    print(f"  Error on 2,000 new images: {1 - model.score(X[200:], y[200:]):.1%}")
    print(f"  Power of the selection at a false discovery rate of 0.05: {found['power']:.0%}")
    print(f"  False discovery proportion of that selection: {found['false_share']:.0%}")
    model.plot_maps(truth).savefig(file, dpi=130)


def _digits(file: Path) -> None:
    print("This model tells handwritten 3s from 8s in 8 x 8 pixels (Alpaydin and Kaynak, via scikit-learn).")
    digits = load_digits()
    pair = np.isin(digits.target, (3, 8))
    X, X_test, y, y_test = train_test_split(
        digits.images[pair], digits.target[pair], train_size=100, random_state=0
    )
    model = SVNNClassifier(random_state=0).fit(X, y)
    print(f"  Error on {len(y_test)} new images: {1 - model.score(X_test, y_test):.1%}")
    maps: dict[str, Any] = {
        "Mean 8 minus mean 3": X[y == 8].mean(0) - X[y == 3].mean(0),
        "Mean effect, towards 8": model.effect_,
        "Inclusion probability": Share(model.inclusion_probability_),
    }
    plot_maps(maps, model.space_).savefig(file, dpi=130)


def _diabetes(file: Path) -> None:
    print("This model predicts diabetes progression from ten measurements (Efron et al. 2004).")
    X, X_test, y, y_test = train_test_split(
        *load_diabetes(return_X_y=True, as_frame=True, scaled=False), random_state=0
    )
    model = BNTRegressor(random_state=0).fit(X, y)
    low, high = model.predict_interval(X_test, level=0.9).T
    print(f"  R² on {len(y_test)} new patients: {model.score(X_test, y_test):.2f}")
    print(f"  Coverage of their 90% predictive intervals: {np.mean((low <= y_test) & (y_test <= high)):.0%}")
    print(f"  Selected at FDR 0.1: {', '.join(X.columns[model.select(fdr=0.1).mask]) or 'nothing'}")
    model.report(file)
