"""Every real image study at the defaults, beside its usual peers on the same folds. Needs PYROGROVE_DATA.

The peers get standardised voxels, with the training mean for a missing one, and all but the Decoder get the same
covariates, which the linear models hardly penalise. Their settings are tuned within each fold's training rows, with
each person's rows kept together.
"""

import warnings
from functools import cache
from typing import Any, NamedTuple

import nibabel
import numpy as np
import pandas as pd
from harness import cached, data_path, each, options, show, timed_fit, warned
from nilearn.decoding import Decoder, DecoderRegressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from pyrogrove import SVNNClassifier, SVNNRegressor
from pyrogrove.datasets import find_soop, load_haxby_slice, load_subcortex, load_tract_profiles, read_study
from pyrogrove.datasets.maskers.reading import learn_images, read_images
from pyrogrove.datasets.maskers.stacks import stack_images

OURS, LINEAR, SVM, DECODER = METHODS = "SV-NN", "ridge or logistic", "RBF SVM", "Decoder"


class Study(NamedTuple):
    """One data set. For each row, `fold` is the fold that holds it out, and `people` is whose it is."""

    X: Any
    y: np.ndarray
    measure: str
    fold: np.ndarray
    people: np.ndarray
    settings: dict = {}
    covariates: pd.DataFrame | None = None


def five_folds(rows, people=None):
    splitter = (KFold if people is None else GroupKFold)(5, shuffle=True, random_state=0)
    fold = np.zeros(rows, int)
    for at, (_, test) in enumerate(splitter.split(fold, groups=people)):
        fold[test] = at
    return fold, np.arange(rows) if people is None else people


def dense(name):
    file, settings = np.load(data_path(f"dense/{name}.npz")), {}
    if "mask" in file:
        settings["mask"] = nibabel.Nifti1Image(file["mask"].astype(np.uint8), file["affine"])
    if "coordinates" in file:
        settings["coordinates"] = file["coordinates"]
    measure = "R²" if file["y"].dtype.kind == "f" else "AUC"
    return Study(file["X"].astype(np.float32), file["y"], measure, file["fold"], file["groups"], settings)


def dti():
    X, scans = load_tract_profiles()
    X, scans = X[scans["pasat"].notna()], scans[scans["pasat"].notna()]
    folds, settings = five_folds(len(X), scans["ID"].to_numpy()), {"random_effects": ["ID"], "impute": True}
    return Study(X, scans["pasat"].to_numpy(), "R²", *folds, settings, scans[["ID", "sex"]])


def stroke_study(outcome="nihss"):
    return read_study(
        find_soop() / "participants.tsv",
        outcome=outcome,
        images="lesions/bwsr{participant_id}_lesion.nii.gz",
        covariates=["age", "sex"],
        recode={"age": {"89+": "89"}},
    )


@cached
def stroke():
    study = stroke_study()
    X, y = stack_images(study.X["image"].tolist(), voxel_mm=4), study.y.to_numpy(float)
    return Study(X, y, "R²", *five_folds(len(y)), {}, study.X[["age", "sex"]])


def haxby(*categories):
    images, labels, runs, mask = load_haxby_slice()
    rows = np.flatnonzero(np.isin(labels, categories) if categories else labels != "rest")
    y, X = np.unique(labels[rows], return_inverse=True)[1], stack_images([images[row] for row in rows])
    return Study(X, y, "accuracy", runs[rows] // 3, runs[rows], {"mask": mask})


def subcortex(nucleus):
    maps, people, mesh = load_subcortex(nucleus)
    y = (people["group"] == 2).to_numpy(int)
    return Study(np.stack(maps["thickness"]), y, "AUC", *five_folds(len(y)), {"mesh": mesh})


def emotion_study():
    """The contrast images of Wager et al. (2008), and each subject's success in reappraisal."""
    folder = data_path("emotion_regulation")
    table = pd.read_csv(folder / "Wager_2008_emotionreg_behavioral_data.txt", sep=r"\s+")
    return sorted(folder.glob("con_*.img")), table["Y_Reappraisal_Success"]


def emotion():
    paths, y = emotion_study()
    return Study(stack_images(paths), y.to_numpy(), "R²", *five_folds(len(y)), {"impute": True})


STUDIES = {name: (dense, name) for name in ("afq_age", "afq_als", "woo_pain", "nspn_age")} | {
    "dti": (dti,),
    "stroke": (stroke,),
    "haxby_faces": (haxby, "face", "house"),
    "haxby": (haxby,),
    "caudate": (subcortex, "caudate"),
    "thalamus": (subcortex, "thalamus"),
    "emotion": (emotion,),
}


@cache
def load(name):
    return STUDIES[name][0](*STUDIES[name][1:])


def ours(study, train, test, settings):
    kind = SVNNRegressor if study.measure == "R²" else SVNNClassifier
    model = kind(random_state=0, progress=False, **study.settings, **settings)
    own, new = (None if study.covariates is None else study.covariates.iloc[rows] for rows in (train, test))
    found = {"CPU seconds": timed_fit(model, study.X[train], study.y[train], own)}
    found["converged"] = not warned(model)
    X, y = study.X[test], study.y[test]
    if study.measure == "R²":
        low, high = model.predict_interval(X, new).T
        found |= {"coverage": (low <= y) & (y <= high), "log score": model.posterior_.log_scores(X, y, new)}
        found |= {"lowest bound": low, "highest bound": high}
    return found | {
        "predicted": model.predict_proba(X, new)[:, 1] if study.measure == "AUC" else model.predict(X, new)
    }


def masked(study, train, test):
    """The voxels of the training and the test images inside the training mask, and their space."""
    reading = {name: x for name, x in study.settings.items() if name != "random_effects"}
    own, space = learn_images(study.X[train], **reading)
    return own, read_images(study.X[test], space), space


def features(study, train, test, covariate_weight):
    """The peers' features: standardised, and rotated into one axis a row, which changes no penalty or distance."""
    x = np.vstack(masked(study, train, test)[:2]).astype(float)

    def standardised(x):
        return StandardScaler().fit(x[: len(train)]).transform(x) / np.sqrt(x.shape[1])

    x = standardised(x)
    if study.covariates is not None:
        table = study.covariates.drop(columns=study.settings.get("random_effects", []))
        given = pd.get_dummies(table, drop_first=True).to_numpy(float)[[*train, *test]]
        x = np.hstack([x, covariate_weight * standardised(given)])
    rest = np.linalg.qr(x.T, mode="r")
    return np.split(rest.T, [len(train)])


def peer(study, train, test, method):
    numeric, y = study.measure == "R²", study.y[train]
    splitter = (GroupKFold if numeric else StratifiedGroupKFold)(5, shuffle=True, random_state=0)
    inner = list(splitter.split(y, y, study.people[train]))
    scoring = {"R²": "neg_mean_squared_error", "AUC": "roc_auc", "accuracy": "accuracy"}[study.measure]
    if method == DECODER:
        *voxels, space = masked(study, train, test)
        if space.affine is None:
            return {"predicted": np.full(len(test), np.nan)}
        own, new = (nibabel.Nifti1Image(np.moveaxis(space.unmask(x), 0, -1), space.affine) for x in voxels)
        model = (DecoderRegressor if numeric else Decoder)(mask=space.to_nifti(space.mask), cv=inner)
    else:
        own, new = features(study, train, test, 30 if method == LINEAR else 0.3)
        if method == LINEAR:
            model, name = (Ridge(), "alpha") if numeric else (LogisticRegression(max_iter=1000), "C")
            grid = {name: np.geomspace(1e-3, 1e3, 13) * (1 if numeric else 10)}
        else:
            model = (
                TransformedTargetRegressor(SVR(gamma=1), transformer=StandardScaler())
                if numeric
                else SVC(gamma=1)
            )
            prefix = "regressor__" if numeric else ""
            grid = {f"{prefix}C": [0.3, 1, 3, 10, 100], f"{prefix}gamma": [0.1, 0.3, 1]}
        model = GridSearchCV(model, grid, scoring=scoring, cv=inner)
    model.fit(own, y)
    return {
        "predicted": np.ravel((model.decision_function if study.measure == "AUC" else model.predict)(new))
    }


@cached
def held_out(name, method, fold, settings):
    study = load(name)
    train, test = np.flatnonzero(study.fold != fold), np.flatnonzero(study.fold == fold)
    with warnings.catch_warnings(action="ignore"):
        found = ours(study, train, test, settings) if method == OURS else peer(study, train, test, method)
    return pd.DataFrame({"fold": fold, "y": study.y[test], **found})


def scores(args, name, method):
    """R² and accuracy are pooled over the folds. The AUC is the folds' mean, since their scores need share no scale."""
    study, settings = load(name), args.settings if method == OURS else {}
    rows = pd.concat(each(args, held_out, [(name, method, int(k), settings) for k in np.unique(study.fold)]))
    if rows["predicted"].isna().any():
        return {}
    if study.measure == "AUC":
        found = {method: np.mean([roc_auc_score(x["y"], x["predicted"]) for _, x in rows.groupby("fold")])}
        found[f"{method}, pooled"] = roc_auc_score(rows["y"], rows["predicted"])
    else:
        found = {
            method: (r2_score if study.measure == "R²" else accuracy_score)(rows["y"], rows["predicted"])
        }
    if method == OURS:
        by_fold = rows.groupby("fold")[["CPU seconds", "converged"]].first()
        found |= {
            "folds converged": by_fold["converged"].sum(),
            "most CPU seconds": by_fold["CPU seconds"].max(),
        }
        summaries = {"coverage": "mean", "log score": "mean", "lowest bound": "min", "highest bound": "max"}
        found |= {column: rows[column].agg(how) for column, how in summaries.items() if column in rows}
    return found


if __name__ == "__main__":
    args = options(__doc__, STUDIES)
    for name in args.parts:
        found = {
            key: x for method in args.methods or METHODS for key, x in scores(args, name, method).items()
        }
        show(f"{name}: {load(name).measure}", pd.DataFrame([found]))
