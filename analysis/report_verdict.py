"""The report's opening: what the fit shows and what it does not, in plain words."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from pyrogrove.analysis.diagnostics import only_scales_lag
from pyrogrove.analysis.fit import Fit
from pyrogrove.analysis.loo import leave_one_out
from pyrogrove.analysis.validation import COVARIATES, MODEL, NO_PREDICTORS, CrossValidation, PermutationTest

Tone = Literal["good", "doubt", "bad", "plain"]
_ASK_FOR_FOLDS = "Cross-validate to find out: `--cv 5`, or `pyrogrove.cross_validate` in Python."
_ANSWERS: dict[str, tuple[str, Tone]] = {
    "better": ("Yes.", "good"),
    "likely": ("Probably.", "good"),
    "unclear": ("Not shown.", "doubt"),
    "worse": ("No.", "bad"),
}


@dataclass(frozen=True)
class Finding:
    """A question, its short answer, and the sentences behind it."""

    question: str
    answer: str
    tone: Tone
    details: tuple[str, ...]


def convergence(fit: Fit, table: pd.DataFrame) -> Finding:
    """From the table of `diagnose`."""
    question, problems = "Did the chains converge?", table.attrs["problems"]
    if not fit.markov:
        text = f"The draws come from an approximation ({fit.backend}), which may understate uncertainty."
        return Finding(
            question, "There are none to judge.", "doubt" if problems else "plain", (text, *problems)
        )
    failed = table[~table["ok"].astype(bool)]
    if failed["r_hat"].notna().any():  # the last problem spells out this table, which the report shows anyway
        text = (
            f"They fail on: {', '.join(failed.index).replace('_', ' ')}. R-hat reaches "
            f"{failed['r_hat'].max():.2f}, and effective draws fall to "
            f"{failed['ess_bulk'].min():.0f}. Run longer: raise `thin` and `warmup`, say fourfold."
        )
        problems = (*problems[:-1], text)
    if only_scales_lag(fit, table):
        agreed = "They agree on the fitted values, and on any covariate effects and maps."
        return Finding(question, "In part.", "doubt", (agreed, *problems))
    if problems:
        return Finding(question, "No.", "bad", (*problems, "Until they do, treat all below as provisional."))
    text = (
        f"R-hat is at most {table['r_hat'].max():.2f}, with at least {table['ess_bulk'].min():.0f} effective "
        "draws, for the quantities that the model identifies."
    )
    return Finding(question, "Yes.", "good", (text,))


def held_out_skill(validation: CrossValidation) -> list[Finding]:
    """Whether the model predicts at all, then whether it beats each simple explanation."""
    scores, gains = validation.scores(), validation.compare()
    own, numeric = scores.loc[MODEL], validation.classes is None
    column, measure = ("r2", "R²") if numeric else ("brier_skill", "Brier skill")
    if numeric:
        details = [
            f"In {validation.design}, R² is {own['r2']:z.3f} and the typical error (RMSE) {own['rmse']:.3g}."
        ]
    else:
        details = [
            f"In {validation.design}, accuracy is {own['accuracy']:.1%}, against "
            f"{scores.loc[NO_PREDICTORS, 'accuracy']:.1%} with no predictors. "
            f"Brier skill is {own[column]:z.3f}."
        ]
    if "coverage" in own:
        details.append(
            f"Its {100 * validation.level:g}% intervals cover {own['coverage']:.1%} of held-out outcomes."
        )
    predicts = gains.loc[NO_PREDICTORS, "verdict"] == "better" and own[column] > 0
    if not predicts:
        details.append("The data do not show that this is better than guessing without any predictor.")
    if validation.problems:
        details.append("The fits behind these scores gave warnings, which the section on prediction lists.")
    answer, tone = _ANSWERS["better" if predicts else "unclear" if own[column] > 0 else "worse"]
    findings = [Finding("Does the model predict new cases?", answer, tone, tuple(details))]
    for name, row in gains.drop(NO_PREDICTORS).iterrows():
        text = (
            f"{measure} is {own[column]:z.3f} against {scores.loc[name, column]:z.3f}: a difference of "
            f"{row['gain']:+.3f} (95% interval {row['low']:+.3f} to {row['high']:+.3f})."
        )
        outcome = "unclear" if row["verdict"] == "better" and not predicts else row["verdict"]
        answer, tone = _ANSWERS[outcome]
        if "regression" in name:  # a rival method, not a rival explanation: a tie is no warning
            findings.append(
                Finding(f"Is it better than {name}?", answer, "plain" if tone == "doubt" else tone, (text,))
            )
        else:
            rival = "the covariates alone" if name == COVARIATES else name
            findings.append(Finding(f"Do the images predict better than {rival}?", answer, tone, (text,)))
    return findings


def permuted_skill(test: PermutationTest) -> Finding:
    """At the 5% level."""
    answer, tone = _ANSWERS["better" if test.p_value <= 0.05 else "unclear"]
    few = ("It takes at least 19 permutations to reach p = 0.05.",) if len(test.null_scores) < 19 else ()
    return Finding("Does it predict better than with shuffled data?", answer, tone, (repr(test), *few))


def estimated_skill(fit: Fit, *, converged: bool, covariates: bool) -> list[Finding]:
    """What can be said without cross-validation. How well the training rows are fitted is no evidence."""
    question, loo = "Does the model predict new cases?", leave_one_out(fit) if converged else None
    if loo is None or not loo.reliable:
        if loo is not None:
            why = f"{loo.doubtful} of {len(fit.observed)} rows have too much influence on it (high Pareto k)"
        else:
            why = "that needs enough draws from converged chains"
        text = f"No rows were held out, and leave-one-out cannot be estimated from this fit: {why}."
        findings = [Finding(question, "Not tested.", "doubt", (text, _ASK_FOR_FOLDS))]
    else:
        text = (
            "No rows were held out. Leave-one-out, estimated from this fit and taking rows as independent, "
            f"puts its log predictive density {abs(loo.gain):.1f} {'above' if loo.gain > 0 else 'below'} "
            f"that of a model with no predictors (standard error {loo.error:.1f})."
        )
        clear = loo.gain > max(2 * loo.error, 4)  # a standard error is too small where models differ little
        answer, tone = _ANSWERS["likely" if clear else "unclear"]
        findings = [Finding(question, answer, tone, (text, _ASK_FOR_FOLDS))]
    if covariates:
        question = "Do the images predict better than the covariates alone?"
        findings.append(Finding(question, "Not tested.", "doubt", ("That takes cross-validation.",)))
    return findings


def selection(summary: str | None, details: list[str], earlier: list[Finding]) -> Finding:
    """What was selected (`summary` is None for nothing), doubted where the findings before it are."""
    question = "What was selected?"
    if summary is None:
        text = "This is a lack of evidence for any one place or feature, not evidence that none matters."
        return Finding(question, "Nothing.", "plain", (*details, text))
    doubts = [
        f"“{f.question}”" for f in earlier if f.tone in ("doubt", "bad") and "regression" not in f.question
    ]
    if doubts:
        details = [
            *details,
            f"Do not report this selection as established: see {' and '.join(doubts)}",
        ]
    return Finding(question, summary, "doubt" if doubts else "good", tuple(details))
