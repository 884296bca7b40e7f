"""The false discovery proportion and the power of `select`, at the defaults. It writes out/selection.png."""

import numpy as np
import pandas as pd
from harness import OUT, cached, each, main, show, timed_fit
from matplotlib.figure import Figure
from real_studies import stroke_study
from simulation_fits import fit_simulation

from pyrogrove import SVNNRegressor, check_calibration
from pyrogrove.analysis.selection.fdr import fdp_and_power, select_fdr
from pyrogrove.datasets import simulate_planted

LEVELS = (0.01, 0.025, 0.05, 0.1, 0.15, 0.2)


def ball(shape, centre, radius):
    return (radius >= np.linalg.norm(np.indices(shape).T - centre, axis=-1).T).astype(float)


BAR = np.zeros((30, 30))
BAR[12:14, 7:23] = 1
WEAK = ball((30, 30), (21, 8), 3.5)
SHAPES = {
    "disc": ball((30, 30), (13, 17), 4),
    "bar": BAR,
    "3-D blob": ball((12, 12, 12), (5, 6, 6), 2.5),
    "two regions": ball((30, 30), (8, 20), 3.5) + WEAK / 3,
    "noise": np.zeros((10, 10)),
}


@cached
def fit_planted(shape, r2, n, seed, settings):
    X, y, truth = simulate_planted(SHAPES[shape], n, r2=r2, random_state=seed)
    model = SVNNRegressor(random_state=seed, progress=False, **settings)
    timed_fit(model, X, y)
    return {"truth": truth, "inclusion": model.inclusion_probability_, "weight": model.weight_probability_}


def regions(args):
    calls = [("SVNNClassifier", seed, 200, args.settings) for seed in args.seeds(50)]
    fits = {"the paper's simulation": each(args, fit_simulation, calls)}
    for shape in ("disc", "bar", "3-D blob"):
        for r2 in (0.8, 0.4):
            calls = [(shape, r2, 200, seed, args.settings) for seed in args.seeds(6)]
            fits[f"{shape}, R² {r2}"] = each(args, fit_planted, calls)
    rows = [
        {"case": case, "stage": stage, "level": level}
        | fdp_and_power(select_fdr(fit[stage], level), fit["truth"])
        for case in fits
        for fit in fits[case]
        for stage in ("inclusion", "weight")
        for level in LEVELS
    ]
    groups = pd.DataFrame(rows).groupby(["stage", "level", "case"], sort=False)
    means = groups.mean()
    table = (
        means.join(groups.sem().add_suffix(" standard error"))
        .xs(0.05, level="level")
        .sort_index(level=0, sort_remaining=False)
    )
    show("At a nominal 0.05", table)
    figure = Figure((9, 4.2), layout="constrained")
    titles = {"inclusion": "Default: by effect", "weight": "First stage: by non-zero weight"}
    for axes, (stage, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        for case in fits:
            axes.plot(means.loc[stage].xs(case, level="case")["false_share"], marker="o", ms=3, label=case)
        axes.axline((0, 0), slope=1, color="black", ls="--", lw=1, label="the nominal rate")
        axes.set(title=title, xlabel="Nominal false discovery rate", xlim=(0, 0.21))
    figure.axes[0].set_ylabel("Mean false discovery proportion")
    figure.axes[0].legend(frameon=False)
    figure.savefig(OUT / "selection.png", dpi=90)


def unequal(args):
    rows = []
    for n in (200, 1000):
        for fit in each(
            args, fit_planted, [("two regions", 0.8, n, s, args.settings) for s in args.seeds(3)]
        ):
            selected = select_fdr(fit["inclusion"], 0.05)
            found = {"n": n, "power in the weaker": selected[WEAK > 0].mean()}
            rows.append(found | fdp_and_power(selected, fit["truth"]))
    show("Two discs, one a third as strong, R² 0.8", pd.DataFrame(rows).groupby("n").mean())


def noise(args):
    calls = [
        ("noise", 0, 100, s, args.settings | {"hidden_units": (1, 8, 32)[s % 3]}) for s in args.seeds(100)
    ]
    fits = each(args, fit_planted, calls)
    counts = {
        stage: sum(select_fdr(fit[stage], 0.05).any() for fit in fits) for stage in ("inclusion", "weight")
    }
    show(f"Runs of {len(fits)} that select anything from pure noise (K = 1, 8 and 32)", pd.Series(counts))


def lesions(args):
    model = SVNNRegressor(voxel_mm=8, progress=False, **args.settings)
    repeats, resume = len(args.seeds(4)), OUT / "cache" / "lesions"
    table = check_calibration(model, stroke_study().X, repeats=repeats, n_jobs=args.jobs, resume=resume)
    show("Balls of 2% of the voxels planted in the stroke lesion maps at 8 mm, R² 0.4", table)
    show("Means", table.groupby("method")[["selected", "false_share", "power"]].mean())


if __name__ == "__main__":
    main(__doc__, regions, unequal, noise, lesions)
