"""`pyrogrove demo`: three fits that need no download."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_diabetes, load_digits
from sklearn.model_selection import train_test_split

from pyrogrove.analysis.plots.maps import Share, plot_maps
from pyrogrove.analysis.selection.fdr import fdp_and_power
from pyrogrove.cli.drafts import drafting
from pyrogrove.cli.ownership import is_report
from pyrogrove.datasets.simulation import simulate_regions
from pyrogrove.estimators.neural_trees import BNTRegressor
from pyrogrove.estimators.svnn import SVNNClassifier


def run(out: Path) -> None:
    """Print held-out scores, and save pictures and a report in the folder `out`."""
    shows = {"simulation.png": _simulation, "digits.png": _digits, "diabetes.html": _diabetes}
    with drafting(out, "demo") as draft:
        shown = is_report(draft.folder / "diabetes.html")
        earlier = [name for name in shows if shown and (draft.folder / name).is_file()]
        draft.check(shows, earlier, [])
        draft.begin()
        for name, show in shows.items():
            show(draft.path / name)
            print()
        draft.publish(list(shows), earlier)
    print(f"Saved {', '.join(shows)} in {draft.folder}.")


def _simulation(file: Path) -> None:
    print(
        "The SV-NN paper's simulation: 200 images of 30 x 30 pixels, of which two regions decide the class."
    )
    X, y, truth = simulate_regions(2200, random_state=0)
    model = SVNNClassifier(random_state=0).fit(X[:200], y[:200])
    found = fdp_and_power(model.select(fdr=0.05).mask, truth)
    print(f"  Error on 2,000 new images: {1 - model.score(X[200:], y[200:]):.1%}")
    print(
        f"  Selected at FDR 0.05: {found['power']:.0%} of the true pixels, with {found['false_share']:.0%} false"
    )
    model.plot_maps(truth).savefig(file, dpi=130)


def _digits(file: Path) -> None:
    print("Handwritten digits (Alpaydin and Kaynak, through scikit-learn): 3 against 8, in 8 x 8 pixels.")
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
    print("A table (Efron et al. 2004, through scikit-learn): diabetes a year on, from ten measurements.")
    X, X_test, y, y_test = train_test_split(
        *load_diabetes(return_X_y=True, as_frame=True, scaled=False), random_state=0
    )
    model = BNTRegressor(random_state=0).fit(X, y)
    low, high = model.predict_interval(X_test, level=0.9).T
    print(f"  R² on {len(y_test)} new patients: {model.score(X_test, y_test):.2f}")
    print(f"  Covered by their 90% intervals: {np.mean((low <= y_test) & (y_test <= high)):.0%}")
    print(f"  Selected at FDR 0.1: {', '.join(X.columns[model.select(fdr=0.1).mask]) or 'nothing'}")
    model.report(file)
