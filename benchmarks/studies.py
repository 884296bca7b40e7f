"""Held-out accuracy on real brain data, at the defaults. Needs PYROGROVE_DATA."""

import numpy as np
import pandas as pd
from harness import OUT, main, show

from pyrogrove import SVNNClassifier, SVNNRegressor, cross_validate
from pyrogrove.datasets import find_soop, load_haxby_slice, read_study


def stroke_study():
    return read_study(
        find_soop() / "participants.tsv",
        outcome="nihss",
        images="lesions/bwsr{participant_id}_lesion.nii.gz",
        covariates=["age", "sex"],
        recode={"age": {"89+": "89"}},
    )


def stroke(args):
    study, model = (
        stroke_study(),
        SVNNRegressor(voxel_mm=12 if args.quick else 4, progress=False, **args.settings),
    )
    result = cross_validate(model, study.X, study.y, n_jobs=args.jobs, resume=OUT / "cache" / "stroke")
    show("Stroke severity, five folds", result.scores())
    print(*result.problems or ["No fit warned."], sep="\n")


def haxby(args):
    images, labels, runs, mask = load_haxby_slice()
    scores = {}
    for task, chosen in (
        ("face or house", np.isin(labels, ["face", "house"])),
        ("eight classes", labels != "rest"),
    ):
        fold = runs[chosen] // 3
        result = cross_validate(
            SVNNClassifier(mask=mask, progress=False, **args.settings),
            [images[row] for row in np.flatnonzero(chosen)],
            labels[chosen],
            cv=[(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(4)],
            n_jobs=args.jobs,
            resume=OUT / "cache" / "haxby",
        )
        scores[task] = result.scores()
        print(task, *result.problems or ["No fit warned."], sep="\n", flush=True)
    show("Haxby slice, four folds of three consecutive runs", pd.concat(scores))


if __name__ == "__main__":
    main(__doc__, haxby, stroke)
