"""The report's verdicts: what the fit shows and what it does not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd

from pyrogrove.analysis.messages import counted, listed, percent
from pyrogrove.analysis.posterior.diagnostics import run_longer
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.posterior.loo import leave_one_out
from pyrogrove.analysis.report.blocks import Picture, Sections, heading
from pyrogrove.analysis.validation import COVARIATES, NO_PREDICTORS, WITHOUT, CrossValidation, PermutationTest
from pyrogrove.utils.findings import Finding, anonymous

Tone = Literal["good", "warning", "bad", "plain"]
#: The kinds of verdict that judge the fit.
CHECKS = ("rows", "convergence", "family", "skill", "explanation", "rival", "permutation")
_PREDICTS = "Does the model predict new cases?"
_ASK_FOR_FOLDS = "Cross-validate to find out: use `--cv 5`, or `pyrogrove.cross_validate` in Python."
_NO_SKILL = "The model is not shown to predict new cases better than a guess with no predictors."
_ANSWERS: dict[str, tuple[str, Tone]] = {
    "better": ("Yes.", "good"),
    "likely": ("Probably.", "good"),
    "unclear": ("Not shown.", "warning"),
    "worse": ("No.", "bad"),
}


@dataclass(frozen=True)
class Verdict:
    """A question, its short answer, the sentences behind the answer, and any `picture` that follows them.

    The `kind` is "rows", "convergence", "family", "chosen_family", "groups", "images", "skill", "explanation", "rival",
    "permutation", "selection" or "regions". An explanation is a simpler account of the outcome, such as the covariates
    alone, and a rival is another method for the same inputs. `brief` is one sentence without jargon, for the first
    screen.
    """

    kind: str
    question: str
    answer: str
    tone: Tone
    details: Sequence[str]
    picture: Picture | None = None
    brief: str = ""

    @property
    def in_brief(self) -> str:
        """The verdict as the first screen gives it."""
        return self.brief or f"{self.question} {self.answer}"


#: Some verdicts, and the sections that support them.
Part = tuple[list[Verdict], Sections]


def odd_rows(findings: tuple[Finding, ...], total: int) -> list[Verdict]:
    """Report what the input checks found. A few duplicates or empty images do not discredit the results."""
    if not findings:
        return []
    counts = tuple(map(anonymous, findings))
    mild = all(x.kind in ("copied_rows", "empty_images") and x.facts["count"] <= 0.05 * total for x in counts)
    # Without the private part the rows are unknown, so a row that fails two checks counts twice.
    rows = len({row for found in findings for row in found.facts.get("rows", ())})
    rows = rows or min(total, sum(found.facts["count"] for found in counts))
    answer = f"{rows:,} {'needs' if rows == 1 else 'need'} a look."
    where = "The fit's warnings name these rows. On the command line, private/odd_rows.csv lists them too."
    tone: Tone = "plain" if mild else "warning"
    kinds = listed(list(dict.fromkeys(found.kind.replace("_", " ") for found in counts)), 3)
    brief = f"The checks on the data flagged {counted(rows, 'row')} ({kinds})."
    return [Verdict("rows", "Are the rows sound?", answer, tone, (*counts, where), brief=brief)]


def convergence(fit: Fit, table: pd.DataFrame) -> Verdict:
    """Say whether the chains converged, according to the `table` of `diagnose`."""
    problems = table.attrs["problems"]
    only_scales = any(problem.facts.get("only_scales") for problem in problems)

    def answer(text: str, tone: Tone, *details: str) -> Verdict:
        brief = "The computation did not settle on one answer (it did not converge), so a rerun may differ."
        if only_scales:
            brief = "The computation settled on the effects and predictions, but not on everything."
        question = "Did the chains converge?"
        return Verdict("convergence", question, text, tone, details, brief=brief if problems else "")

    if not fit.markov:
        text = f"The draws come from an approximation ({fit.backend}), which may understate uncertainty."
        return answer("There are none to judge.", "warning" if problems else "plain", text, *problems)
    failed = table[~table["ok"]]
    if failed["r_hat"].notna().any():
        text = (
            f"The checks fail for: {', '.join(failed.index).replace('_', ' ')}. R-hat reaches "
            f"{failed['r_hat'].max():.2f}, and the effective sample size falls to {failed['ess_bulk'].min():.0f}. "
            f"{run_longer(fit)}"
        )
        # The finding spells out the whole table, which the report shows anyway.
        problems = [text if problem.kind == "not_converged" else problem for problem in problems]
    if only_scales:
        agreed = "The chains agree on the fitted values, and on any covariate effects and maps."
        return answer("In part.", "warning", agreed, *problems)
    if problems:
        return answer("No.", "bad", *problems, "Until the chains converge, treat all results as provisional.")
    text = (
        f"R-hat is at most {table['r_hat'].max():.2f}, and the effective sample size is at least "
        f"{table['ess_bulk'].min():.0f}, for the quantities that the model identifies."
    )
    return answer("Yes.", "good", text)


def held_out_skill(validation: CrossValidation) -> list[Verdict]:
    """Say whether the model predicts at all, and then whether it beats each baseline."""
    scores, gains = validation.scores(), validation.compare()
    own, measure, level = scores.iloc[0], validation.measure, percent(validation.level)
    if "concordance" in own:
        found = f"the concordance is {own['concordance']:.3f}, where chance gives 0.5"
    elif "accuracy" in own:
        found = (
            f"accuracy is {own['accuracy']:.1%}, against {scores.loc[NO_PREDICTORS, 'accuracy']:.1%} with no "
            f"predictors. The Brier skill score is {own[measure]:z.3f}"
        )
    else:
        found = f"R² is {own['r2']:z.3f} and the root mean squared error (RMSE) is {own['rmse']:.3g}"
    details = [f"In {validation.design}, {found}."]
    if "coverage" in own:
        details.append(f"The {level} predictive intervals cover {own['coverage']:.1%} of held-out outcomes.")
    above_nothing = (gains.loc[NO_PREDICTORS, "gain"] if measure == "log_score" else own[measure]) > 0
    predicts = gains.loc[NO_PREDICTORS, "verdict"] == "better" and above_nothing
    if not predicts:
        details.append("The data do not show that the model is better than a guess without any predictor.")
    if validation.problems:
        details.append("The fits behind these scores gave warnings, which are listed under “Prediction”.")
    answer, tone = _ANSWERS["better" if predicts else "unclear" if above_nothing else "worse"]
    verdicts = [Verdict("skill", _PREDICTS, answer, tone, details, brief="" if predicts else _NO_SKILL)]
    for name, row in gains.drop(NO_PREDICTORS).iterrows():
        if name.startswith(WITHOUT):  # The verdict on the images reports these.
            continue
        text = (
            f"The model's {heading(measure)} is {own[measure]:z.3f} against {scores.loc[name, measure]:z.3f}, a "
            f"difference of {row['gain']:+.3f} ({level} confidence interval {row['low']:+.3f} to {row['high']:+.3f})."
        )
        answer, tone = _ANSWERS["unclear" if row["verdict"] == "better" and not predicts else row["verdict"]]
        if name in validation.rivals:  # A tie with another method is no cause for a warning.
            tone = "plain" if tone == "warning" else tone
            brief = f"A simpler method predicts better: {name}." if tone == "bad" else ""
            verdicts.append(
                Verdict("rival", f"Is it better than {name}?", answer, tone, (text,), brief=brief)
            )
        else:
            question = f"Do the images predict better than {f'the {name}' if name == COVARIATES else name}?"
            brief = f"The images are not shown to predict better than {name}." if predicts else _NO_SKILL
            brief = "" if tone == "good" else brief
            verdicts.append(Verdict("explanation", question, answer, tone, (text,), brief=brief))
    return verdicts


def permuted_skill(test: PermutationTest) -> Verdict:
    """Say whether the permutation test is significant at the 5% level."""
    answer, tone = _ANSWERS["better" if test.p_value <= 0.05 else "unclear"]
    question = "Does it predict better than with shuffled data?"
    few = (
        ("It takes at least 19 permutations to reach p = 0.05.",)
        if len(test.null_scores) < 19 and not test.stopped_early
        else ()
    )
    brief = "" if tone == "good" else f"Shuffled data may predict as well (p = {test.p_value:.2g})."
    return Verdict("permutation", question, answer, tone, (repr(test), *few), brief=brief)


def estimated_skill(fit: Fit, *, converged: bool, covariates: bool) -> list[Verdict]:
    """Judge the model's skill by leave-one-out, since a close fit to the training rows is no evidence of skill."""
    if fit.digest:
        verdicts = [_untested("it needs the model's private part")]
    elif "group_deviation" in fit.posterior:
        verdicts = [_untested("it would count the random intercepts as predictive skill")]
    elif not converged or (loo := leave_one_out(fit)) is None:
        verdicts = [_untested("it needs enough draws from converged chains")]
    elif not loo.reliable:
        verdicts = [_untested(f"{loo.doubtful} of {fit.rows} rows are too influential (high Pareto k)")]
    else:
        text = (
            "No rows were held out. Approximate leave-one-out cross-validation (PSIS-LOO), which takes the rows as "
            f"independent, puts the model's expected log predictive density {abs(loo.gain):.1f} "
            f"{'above' if loo.gain > 0 else 'below'} that of a model with no predictors (standard error "
            f"{loo.error:.1f})."
        )
        clear = loo.gain > max(2 * loo.error, 4)  # The standard error is too small for similar models.
        answer, tone = _ANSWERS["likely" if clear else "unclear"]
        brief = "It probably predicts new cases, by an estimate from the fit itself. No cases were held back."
        details = text, _ASK_FOR_FOLDS
        verdicts = [Verdict("skill", _PREDICTS, answer, tone, details, brief=brief if clear else _NO_SKILL)]
    if covariates:
        question = "Do the images predict better than the covariates alone?"
        text = "This comparison needs cross-validation."
        brief = "It was not tested whether the images predict better than the covariates alone."
        verdicts.append(Verdict("explanation", question, "Not tested.", "warning", (text,), brief=brief))
    return verdicts


def _untested(reason: str) -> Verdict:
    text = f"No rows were held out, and leave-one-out cannot be estimated from this fit, because {reason}."
    brief = "It was not tested whether the model predicts new cases."
    return Verdict("skill", _PREDICTS, "Not tested.", "warning", (text, _ASK_FOR_FOLDS), brief=brief)


def selection(
    selected: int, summary: str, details: list[str], earlier: list[Verdict], brief: str = ""
) -> Verdict:
    """Say how many voxels or features were `selected`, with a warning if any `earlier` verdict gives one."""
    question = "What was selected?"
    if not selected:
        text = "This is a lack of evidence for any one place or feature, not evidence that none matters."
        brief = f"Nothing stands out clearly enough to report. {text}"
        return Verdict("selection", question, "Nothing.", "plain", (*details, text), brief=brief)
    return qualified(Verdict("selection", question, summary, "good", details, brief=brief), earlier)


def undermining(verdicts: list[Verdict]) -> list[Verdict]:
    """Return the verdicts that leave a discovery unestablished."""
    return [x for x in verdicts if x.tone in ("warning", "bad") and x.kind not in ("rival", "family")]


def qualified(discovery: Verdict, earlier: list[Verdict]) -> Verdict:
    """Add a warning to the verdict on a `discovery`, if any of the `earlier` verdicts undermine it."""
    if not (failed := undermining(earlier)):
        return discovery
    questions = " and ".join(f"“{x.question}”" for x in failed)
    warning = f"Do not report this selection as established: see {questions}"
    return replace(discovery, tone="warning", details=(*discovery.details, warning))
