"""What goes into an estimator's report, section by section."""

import os
import platform
import re
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel.spatialimages import SpatialImage

from pyrogrove import __version__
from pyrogrove._cases import encoding_of
from pyrogrove.analysis import report_figures as figures
from pyrogrove.analysis import report_verdict as verdict
from pyrogrove.analysis.diagnostics import LENIENT, MIN_AGREEMENT, STRICT, diagnose
from pyrogrove.analysis.feature_selection import FeatureSelection
from pyrogrove.analysis.fit import Fit
from pyrogrove.analysis.map_plots import plot_maps
from pyrogrove.analysis.report import Block, Caveat, Listing, Picture, write_report
from pyrogrove.analysis.selection import Selection
from pyrogrove.analysis.validation import CrossValidation, PermutationTest
from pyrogrove.datasets.atlases import read_atlas
from pyrogrove.datasets.study import Study

_LIBRARIES = ("pyro-ppl", "torch", "numpy", "scipy", "scikit-learn", "numba", "arviz", "nibabel", "nilearn")
_SHOWN_ROWS = 15
_SHARE = re.compile("r2|r_hat|gain|skill|accuracy|coverage|probability|stability|share|monte_carlo")
_FULL_BOX = 0.7  # a brain takes up about half of its bounding box
_HEADINGS = {
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "brier_skill": "Brier skill",
    "r_hat": "R-hat",
    "ess_bulk": "effective draws",
    "volume_mm3": "mm³",
    "gain": "model's gain",
    "low": "95% from",
    "high": "to",
    "verdict": "model is",
}


def write_model_report(
    model: Any,
    path: Path,
    fdr: float,
    atlas: Any,
    study: Study | None,
    validation: CrossValidation | None,
    stability: Selection | None,
    permutation: PermutationTest | None,
) -> list[verdict.Finding]:
    """Write the report, and return its verdict."""
    fit: Fit = model._fit
    rows, checks = len(fit.observed), diagnose(fit)
    if validation is not None and (
        len(validation.ids) != rows or not np.allclose(fit.observed[validation.rows], validation.observed)
    ):
        raise ValueError("`validation` is of other outcomes than this model was fitted to.")
    atlas = None if atlas is None else read_atlas(atlas)
    selection, caveats = _select(model, fdr)
    caveats += study.caveats if study else ()
    spatial = isinstance(selection, Selection)
    covariates = _covariate_effects(model) if spatial else []

    findings = [verdict.convergence(fit, checks)]
    if validation is None:
        findings += verdict.estimated_skill(
            fit, converged=not checks.attrs["problems"], covariates=bool(covariates)
        )
    else:
        findings += verdict.held_out_skill(validation)
    if permutation is not None:
        findings.append(verdict.permuted_skill(permutation))
    if spatial:
        with warnings.catch_warnings(action="ignore"):  # they are among the caveats already
            screen = None if selection.mask.any() else model.select(fdr, stage="weight")
        screen = screen if screen is not None and screen.mask.any() else None
        findings.append(verdict.selection(*_region_summary(selection, screen, atlas, caveats), findings))
        chosen = {
            "Regions": _regions(model, selection, atlas, caveats),
            "Where to look": _screen(screen, atlas),
            "Stability": _stability(stability, atlas),
        }
    elif selection is not None:
        findings.append(verdict.selection(*_feature_summary(selection, fdr, caveats), findings))
        chosen = {"Features": _features(selection)}
    else:
        chosen = {}

    sections: dict[str, list[Block]] = {
        "Prediction": _prediction(validation),
        **chosen,
        "Covariates": covariates,
        "Convergence": _convergence(fit, checks),
        "Model check": [
            Picture(figures.predictive_check(fit, getattr(model, "classes_", None)), _CHECK_CAPTION)
        ],
        "Data": _data(model, study, validation),
        "Settings": _settings(model),
    }
    title = f"Predicting {study.y.name}" if study else f"{type(model).__name__} report"
    inputs = f"{model.space_.mask.sum():,} voxels" if spatial else f"{model.n_features_in_:,} features"
    chains, draws = fit.posterior.sizes["chain"], fit.posterior.sizes["draw"]
    summary = (
        f"{type(model).__name__} on {rows:,} rows and {inputs}; {chains} × {draws} draws by {fit.backend}."
    )
    write_report(path, title, summary, findings, sections)
    return findings


_CHECK_CAPTION = (
    "Left: where the observed outcomes leave the band, the model describes their distribution poorly. Right: "
    "the model has seen these rows, so this says nothing of how well it predicts."
)


def _select(model: Any, fdr: float) -> tuple[Any, list[str]]:
    """The selection, if the model makes one, and the doubts about it."""
    if not hasattr(model, "inclusion_probability_"):
        return None, []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        selection = model.select(fdr=fdr)
    said = [str(item.message) for item in caught if issubclass(item.category, UserWarning)]
    return selection, list(dict.fromkeys([*getattr(model, "selection_caveats_", ()), *said]))


def _listing(table: pd.DataFrame, caption: str, *, folded: bool = False) -> Listing:
    headings = {name: _HEADINGS.get(name, name.replace("_", " ")) for name in table}
    shares = [name for name in table if _SHARE.search(name) or (name in ("low", "high") and "gain" in table)]
    return Listing(table.rename(columns=headings), caption, folded, tuple(headings[name] for name in shares))


def _long_listing(table: pd.DataFrame, caption: str) -> list[Block]:
    """The first rows in view, and the rest a click away."""
    rest = table.iloc[_SHOWN_ROWS:]
    first = [_listing(table.iloc[:_SHOWN_ROWS], caption)] if len(table) else []
    return [*first, *([_listing(rest, f"{len(rest):,} more rows", folded=True)] if len(rest) else [])]


def _prediction(validation: CrossValidation | None) -> list[Block]:
    if validation is None:
        return []
    measure = (
        "R² is 1 − SSE/SST"
        if validation.classes is None
        else "Brier skill is 1 − SSE/SST of the probabilities"
    )
    caption = (
        f"Pooled over the held-out rows of {validation.design}. {measure}. Baselines are linear, and "
        "tuned within each split's training rows. The interval of the model's gain is approximate."
    )
    return [
        _listing(validation.scores().join(validation.compare()).reset_index(), caption),
        *map(Caveat, validation.problems),
        Picture(
            figures.held_out(validation),
            "Each row is predicted by a fit that never saw it. Dashes show the ideal.",
        ),
        _listing(
            validation.scores(by_split=True).rename(lambda s: s + 1, level=0).reset_index(),
            "Scores by split",
            folded=True,
        ),
    ]


def _scale(model: Any) -> str:
    """What an image model's effects act on."""
    if model._fit.family != "categorical":
        return "the outcome" if model._fit.family == "gaussian" else "the log rate"
    if len(model.classes_) > 2:
        return "a class's log odds"
    return f"the {'probit' if model.link == 'probit' else 'log odds'} of “{model.classes_[1]}”"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _region_summary(
    selection: Selection, screen: Selection | None, atlas: Any, caveats: list[str]
) -> tuple[str | None, list[str]]:
    if not (voxels := int(selection.mask.sum())):
        details = [f"The highest inclusion probability of any voxel is {selection.probability.max():.2f}."]
        if screen is not None:
            details.append(
                f"A looser screen, without error control, keeps {_counted(int(screen.mask.sum()), 'voxel')}: "
                "see “Where to look”."
            )
        return None, details
    details = [selection.statement]
    if atlas is not None:
        top = selection.table(atlas).head(3)
        places = ", ".join(f"{row.region} ({row.voxels:,})" for row in top.itertuples())
        details.insert(0, f"The largest parts lie in: {places}.")
    return f"{_counted(voxels, 'voxel')} in {_counted(len(selection.table()), 'cluster')}.", details + caveats


def _regions(model: Any, selection: Selection, atlas: Any, caveats: list[str]) -> list[Block]:
    maps = {
        "Inclusion probability": selection.probability,
        "Selected": selection.mask,
        "Mean effect": selection.effect,
        "Deviation of the effect": model.effect_sd_,
    }
    caption = (
        f"A voxel's effect is the change in {_scale(model)} for one unit more in it, averaged "
        "over the training images. It is an association, not a cause."
    )
    count, space, caveats = int(selection.mask.sum()), selection.space, list(caveats)
    if hasattr(model, "class_effect_"):
        caveats.append(
            "Each voxel's effect and sign are those of the class that it moves most, which can differ from "
            "its neighbour's. The model's `class_effect_` has a map for each class."
        )
    if (
        space.affine is not None
        and not space.mask_given
        and min(space.mask.shape) > 1
        and space.mask.mean() > _FULL_BOX
    ):
        caveats.append(
            f"The automatic mask fills {space.mask.mean():.0%} of the image, so it probably reaches "
            "beyond the brain. Give a `mask` to keep the model inside it."
        )
    blocks: list[Block] = [
        f"The selection holds {_counted(count, 'voxel')}. {selection.statement}"
        if count
        else "No voxel was selected.",
        *map(Caveat, caveats),
        Picture(plot_maps(maps, selection.space), caption),
    ]
    if atlas is not None:
        blocks += _long_listing(
            selection.table(atlas).drop(columns="label"), "Selected voxels by atlas region."
        )
    unit = "in millimetres" if selection.space.affine is not None else "as positions in the array"
    return blocks + _long_listing(selection.table(), f"Clusters of touching voxels, with peaks {unit}.")


def _screen(screen: Selection | None, atlas: Any) -> list[Block]:
    """Where the signal lies, for a fit that is sure of no single voxel."""
    if screen is None:
        return []
    return [
        "No single voxel is sure enough to be selected, but the model is confident that these have some weight.",
        Caveat(
            "This screen is the paper's first stage. It takes in a halo around each true region, so its share "
            "of false voxels is not controlled. Treat these places as candidates, not as findings."
        ),
        Picture(
            plot_maps(
                {"Probability of any weight": screen.probability, "Screened in": screen.mask}, screen.space
            ),
            "The probability that any unit gives a voxel a weight, and the voxels screened in.",
        ),
        *_long_listing(screen.table(atlas).drop(columns="label", errors="ignore"), "Screened voxels."),
    ]


def _stability(stability: Selection | None, atlas: Any) -> list[Block]:
    if stability is None:
        return []
    maps = plot_maps({"Stability": stability.probability, "Stable": stability.mask}, stability.space)
    table = stability.table(atlas).rename(columns=lambda name: name.replace("probability", "stability"))
    return [
        f"{_counted(int(stability.mask.sum()), 'voxel')} passed. {stability.statement}",
        *map(Caveat, stability.space.notes),
        Picture(maps, "The share of fits to random subsamples that selected each voxel."),
        *_long_listing(table, "Stable voxels."),
    ]


def _feature_summary(
    selection: FeatureSelection, fdr: float, caveats: list[str]
) -> tuple[str | None, list[str]]:
    chosen = selection.table()["feature"]
    if chosen.empty:
        return None, []
    listed = ", ".join(chosen[:_SHOWN_ROWS]) + (", ..." if len(chosen) > _SHOWN_ROWS else ".")
    meaning = (
        f"Each helps to predict the outcome given the other features. Under the model, at most {fdr:.0%} of "
        "them are expected to be false."
    )
    return f"{len(chosen):,} of {_counted(len(selection.names), 'feature')}.", [listed, meaning, *caveats]


def _features(selection: FeatureSelection) -> list[Block]:
    probability = pd.Series(selection.scores["inclusion_probability"], selection.names)
    caption = (
        "The selected features are blue. Of features that carry the same information, none need be selected."
    )
    return [
        Picture(figures.feature_inclusion(probability, selection.mask), caption),
        _listing(selection.table(selected_only=False), "All features", folded=True),
    ]


def _covariate_effects(model: Any) -> list[Block]:
    fit = model._fit
    if "covariate_effect" not in fit.posterior or not fit.posterior["covariate_effect"].size:
        return []
    draws, over = fit.posterior["covariate_effect"], ("chain", "draw")
    columns = {
        "effect": draws.mean(over),
        "low": draws.quantile(0.025, over),
        "high": draws.quantile(0.975, over),
    }
    table = pd.DataFrame({name: values.to_series() for name, values in columns.items()})
    caption = f"The change in {_scale(model)} for one unit of each covariate, with the image held fixed."
    return [_listing(table.reset_index(), caption)]


def _convergence(fit: Fit, checks: pd.DataFrame) -> list[Block]:
    if not fit.markov:
        return []
    caption = (
        f"Sound chains have R-hat at most {STRICT[0]} and at least {STRICT[1]} effective draws on fitted "
        f"values and effects, and {LENIENT[0]} and {LENIENT[1]} on the rest; maps should "
        f"agree between chains by {MIN_AGREEMENT}. Units and trees can swap places, so they are not judged."
    )
    table = checks.dropna(axis=1, how="all").rename(lambda name: name.replace("_", " "))
    return [
        _listing(table.rename_axis("quantity").reset_index(), caption),
        Picture(
            figures.chains(fit),
            "One colour a chain. Traces should overlap, ranks lie flat, and ESS grow steadily.",
        ),
    ]


def _data(model: Any, study: Study | None, validation: CrossValidation | None) -> list[Block]:
    blocks: list[Block] = []
    if study is not None:
        reasons = study.left_out["reason"].value_counts()
        why = "; ".join(f"{count:,} with {reason}" for reason, count in reasons.items())
        blocks.append(
            f"Used {len(study.y):,} of {len(study.y) + len(study.left_out):,} rows."
            + f" Left out: {why}." * bool(why)
        )
        blocks += [_listing(study.left_out, "Who was left out", folded=True)] if why else []
        blocks += study.notes
    if hasattr(model, "space_"):
        blocks += model.space_.notes
    if (encoding := encoding_of(model)) is not None:
        if unused := [name for at, name in enumerate(encoding.columns) if at not in encoding.source]:
            blocks.append(f"Not used, as identifiers, free text or a single level: {', '.join(unused)}.")
        if imputed := [encoding.columns[column.position] for column in encoding.used if column.indicator]:
            blocks.append(f"Missing cells were filled from the training rows in: {', '.join(imputed)}.")
    return [*blocks, *(validation.notes if validation else ())]


def _settings(model: Any) -> list[Block]:
    settings = {name: _describe(value) for name, value in model.get_params(deep=False).items()}
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return [
        f"pyrogrove {__version__} on Python {platform.python_version()}, with {libraries}.",
        Listing(
            pd.DataFrame(settings.items(), columns=["argument", "value"]),
            f"The arguments of {type(model).__name__}",
            True,
        ),
    ]


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray | pd.DataFrame | SpatialImage):
        return f"{type(value).__name__} of shape {value.shape}"
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    return text if len(text) <= 200 else text[:199] + "…"
