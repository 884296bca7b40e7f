"""The report on a second cohort."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from pyrogrove.analysis.messages import counted, percent
from pyrogrove.analysis.recalibration import Logistic, Recalibration
from pyrogrove.analysis.report.blocks import Block, Caveat, Listing, Picture, heading, long_listing
from pyrogrove.analysis.report.page import write_report
from pyrogrove.analysis.report.verdict import Tone, Verdict
from pyrogrove.analysis.shift import FALSE_ALARMS, LEAST_DIFFERENCE
from pyrogrove.analysis.subgroups import FEWEST_PEOPLE
from pyrogrove.analysis.validation import MODEL, NO_PREDICTORS, CrossValidation
from pyrogrove.utils.findings import Finding, anonymous

#: The kinds of warning which say that the model has seen some or all of the cohort.
SEEN_BEFORE = ("training_cohort", "training_rows", "known_people")
_SLOPES = 0.8, 1.25  # the calibration slopes that are near enough to 1
_SLOPE_MARGIN = 0.35  # a slope that is less certain than this cannot confirm the calibration
_SMALL_BIAS = 0.1  # in standard deviations of a number, or in log odds or log time
_FALSE_FAULTS = 0.05  # how often a calibrated model may be found at fault
_SMALL_SHORTFALL = 0.03  # in coverage
_SHOWN_SHIFTS = 6
_PAGE_INCHES = 10  # a narrower figure would be enlarged to fill the page


class Results(NamedTuple):
    """An evaluation with its tables. `lines` are the calibration lines by name, which are fitted as `regression` is."""

    validation: CrossValidation
    outcome: str
    maker: str
    intervals: pd.DataFrame
    lines: dict[str, pd.DataFrame]
    shift: pd.DataFrame
    subgroups: dict[str, pd.DataFrame]
    shifts: tuple[Finding, ...]
    regression: Recalibration
    figure: Figure


def write_evaluation(path: Path, results: Results) -> list[Verdict]:
    """Write the report, and return its verdicts."""
    validation = results.validation
    verdicts = [_skill(results), _calibration(results), *_coverage(results), _shift(results)]
    if seen := [anonymous(found) for found in validation.problems if found.kind in SEEN_BEFORE]:
        verdicts[0] = Verdict("skill", verdicts[0].question, "Not tested.", "warning", verdicts[0].details)
        verdicts.insert(0, Verdict("rows", "Is this cohort new to the model?", "No.", "bad", seen))
    others = [anonymous(found) for found in validation.problems if found.kind not in SEEN_BEFORE]
    sections: dict[str, list[Block]] = {
        "Scores": _scores(results),
        "Calibration": _calibration_blocks(results),
        "Subgroups": _subgroups(results),
        "The cohort and the training set": _shift_blocks(results),
        "Notes": [*map(Caveat, others), *validation.notes],
        "Methods": [_methods(results)],
    }
    title = f"Predicting {results.outcome} in a second cohort"
    write_report(path, title, f"{validation.design}.", verdicts, sections)
    return verdicts


def _name(score: str) -> str:
    return "AUC" if score == "auc" else heading(score)


def _with_limits(row: pd.Series, form: str, level: float | None = None) -> str:
    """Write an estimate and any interval, which is named if its `level` is given."""
    estimate, low, high = (format(row[name], form).replace("-", "−") for name in ("estimate", "low", "high"))
    if np.isnan(row["low"]):
        return "" if np.isnan(row["estimate"]) else estimate
    return f"{estimate} ({f'{percent(level)} confidence interval ' if level else ''}{low} to {high})"


def _skill(results: Results) -> Verdict:
    validation, own = results.validation, results.intervals
    gain, measure = validation.compare().loc[NO_PREDICTORS], validation.measure
    score = next(name for name in ("auc", "accuracy", "concordance", "r2") if name in own.index)
    found = _with_limits(own.loc[score], "z.2f", validation.level) or "undefined"
    details = [f"In {counted(len(validation.rows), 'row')}, the {_name(score)} is {found}"]
    if "mae" in own.index:
        mae = validation.scores()["mae"]
        details[0] += (
            f". A prediction is off by {mae[MODEL]:.3g} on average, against {mae[NO_PREDICTORS]:.3g}"
        )
        details[0] += " with no predictors"
    details[0] += ", where chance gives 0.5." if score in ("auc", "concordance") else "."
    limits = _with_limits(gain.rename({"gain": "estimate"}), "+.3f", validation.level)
    details.append(f"Its gain in the {_name(measure)} over a guess without any predictor is {limits}.")
    answers: dict[str, tuple[str, Tone]] = {"better": ("Yes.", "good"), "worse": ("No.", "bad")}
    answer, tone = answers.get(gain["verdict"], ("Not shown.", "warning"))
    if tone == "good" and measure != "log_score" and own.loc[measure, "estimate"] <= 0:
        answer, tone = "In part.", "warning"
        details.append("It beats the training set's average, but not this cohort's own average.")
    elif gain["gain"] <= 0 and all(line.loc["slope", "low"] > 0 for line in results.lines.values()):
        details.append("Higher predictions do go with higher outcomes, so recalibration may help.")
    return Verdict("skill", "Does the model predict in this cohort?", answer, tone, details)


def _calibration(results: Results) -> Verdict:
    """A fault must be beyond chance and large enough to matter. Without one, the slope must be known well."""
    fit, level = results.regression, results.validation.level
    unit = fit.observed.std() if type(fit) is Recalibration else 1.0
    details, faults, close = [], [], True
    stretch = stats.norm.isf(_FALSE_FAULTS / 4 / len(results.lines)) / stats.norm.isf((1 - level) / 2)
    for name, line in results.lines.items():
        slope, bias = line.loc["slope"], line.loc["in_the_large"]
        margin = stretch * (line["high"] - line["estimate"])
        what = f"probabilities of the class {name}" if isinstance(fit, Logistic) else "predictions"
        steep, flat = slope["estimate"] > _SLOPES[1], slope["estimate"] < _SLOPES[0]
        biased = abs(bias["estimate"]) > _SMALL_BIAS * unit
        close &= not (steep or flat or biased) and margin["slope"] < _SLOPE_MARGIN
        if np.isnan(slope["estimate"]):
            details.append(f"No calibration slope can be estimated for the {what}.")
        else:
            found = _with_limits(slope, "z.2f", level)
            details.append(f"The {what} have a calibration slope of {found}, where 1 is ideal.")
        if (steep or flat) and abs(slope["estimate"] - 1) > margin["slope"]:
            faults.append(f"The {what} vary {'too little' if steep else 'more than the outcomes bear out'}.")
        if biased and abs(bias["estimate"]) > margin["in_the_large"]:
            side, size = "low" if bias["estimate"] > 0 else "high", abs(bias["estimate"])
            amount = f"{size:.3g}" if type(fit) is Recalibration else f"a factor of {np.exp(size):.2f}"
            odds = " in the odds" * isinstance(fit, Logistic)
            faults.append(f"The {what} are too {side} on average, by {amount}{odds}.")
    question = "Are the predictions calibrated?"
    if faults:
        return Verdict("calibration", question, "No.", "warning", [*faults, *details])
    if close:
        return Verdict("calibration", question, "Yes, roughly.", "good", details)
    text = "No clear fault shows, but this cohort cannot rule one out."
    return Verdict("calibration", question, "Unclear.", "plain", [*details, text])


def _coverage(results: Results) -> list[Verdict]:
    if "coverage" not in results.intervals.index:
        return []
    found, level = results.intervals.loc["coverage"], results.validation.level
    question = f"Do the {percent(level)} predictive intervals hold?"
    text = f"They cover {_with_limits(found, '.0%', level)} of the outcomes."
    if found["estimate"] >= level - _SMALL_SHORTFALL:
        return [Verdict("coverage", question, "Yes.", "good", [text])]
    if found["high"] < level:
        return [Verdict("coverage", question, "No, they are too narrow.", "warning", [text])]
    return [Verdict("coverage", question, "Unclear.", "plain", [text])]


def _shift(results: Results) -> Verdict:
    question, shifts = "Does the cohort differ from the training set?", results.shifts
    if not len(results.shift):
        return Verdict("shift", question, "Not tested.", "plain", ["The model records nothing to compare."])
    if not shifts:
        text = f"No shift is clear in the {' or the '.join(results.shift['part'].unique())}."
        return Verdict("shift", question, "Not clearly.", "plain", [text])
    more = [f"The table below has {len(shifts) - _SHOWN_SHIFTS:,} more."] * (len(shifts) > _SHOWN_SHIFTS)
    details = [*shifts[:_SHOWN_SHIFTS], *more]
    return Verdict("shift", question, "Yes.", "warning", details)


def _scores(results: Results) -> list[Block]:
    validation = results.validation
    own = results.intervals.rename(_name).reset_index()
    methods = validation.scores().join(validation.compare()).reset_index()
    caption = f"The model beside its baselines. The gain is in the {_name(validation.measure)}."
    return [
        Listing(own, "The model's scores, with their confidence intervals.", validation.level),
        Listing(methods, caption, validation.level),
    ]


def _calibration_blocks(results: Results) -> list[Block]:
    level = results.validation.level
    table = pd.concat(results.lines, names=["of"]).rename(heading, level=1).reset_index()
    caption = (
        f"The regression of the outcomes on their predictions, on the scale of {results.regression.scale}. The ideal "
        "slope is 1, and the ideal intercept 0. Calibration in the large is the intercept with the slope held at 1, "
        "and is above 0 if the predictions are too low."
    )
    shown = f"Each point is a group of rows with similar predictions, with its {percent(level)} confidence interval."
    results.figure.set_figwidth(max(results.figure.get_figwidth(), _PAGE_INCHES))
    return [Picture(results.figure, shown), Listing(table, caption, level)]


def _subgroups(results: Results) -> list[Block]:
    blocks: list[Block] = []
    for name, table in results.subgroups.items():
        if table.empty:
            blocks.append(f"No subgroup of {name} has {FEWEST_PEOPLE} people, so none is shown.")
            continue
        rows = table["rows"].groupby("subgroup", sort=False).first()
        cells = (
            table.apply(_with_limits, axis=1, form="z.2f").unstack().loc[rows.index, results.intervals.index]
        )
        cells = cells.drop(columns=["rmse", "balanced_accuracy", "deviance"], errors="ignore")
        caption = (
            f"The model's scores by {name}, with {percent(results.validation.level)} confidence intervals."
        )
        if withheld := len(results.validation.rows) - rows.sum():
            caption += (
                f" Groups of fewer than {FEWEST_PEOPLE} people are withheld: {counted(withheld, 'row')}."
            )
        shown = rows.to_frame().join(cells.rename(columns=_name))
        blocks += long_listing(shown.rename_axis(f"by {name}").reset_index(), caption)
    if blocks:
        blocks.append(
            "Scores such as R² and the AUC also fall where a subgroup's rows are more alike, so compare the errors "
            "too. Among many subgroups, some will differ by chance."
        )
    return blocks


def _shift_blocks(results: Results) -> list[Block]:
    table = results.shift.sort_values("shifted", ascending=False, kind="stable").reset_index()
    table["p_value"] = table["p_value"].map(lambda p: "< 0.001" if p < 0.001 else f"{p:.3f}")
    table["difference"] = table["difference"].round(2)
    names = {"training_sd": "training SD", "cohort_sd": "cohort SD", "p_value": "adjusted p"}
    caption = (
        f"A shift is clear if the standardised difference is at least {LEAST_DIFFERENCE} in size, and its p-value is "
        f"below {FALSE_ALARMS} after Holm's adjustment. A shift need not harm the predictions, which the scores judge."
    )
    return long_listing(table.rename(columns=names | {"difference": "standardised difference"}), caption)


def _methods(results: Results) -> str:
    validation = results.validation
    return (
        f"{validation.design}. The model was neither refitted nor recalibrated. The {percent(validation.level)} "
        "confidence intervals of the scores and of the calibration come from the jackknife, and describe the sampling "
        "of this cohort for this one fitted model. The gain over each baseline has a cluster-robust interval. "
        f"Calibration was assessed by regressing the outcomes on their predictions, on the scale of "
        f"{results.regression.scale}. The cohort was compared with the summaries of the training set that the model "
        f"keeps, by standardised differences. The analysis used {results.maker}."
    )
