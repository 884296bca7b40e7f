"""The report's opening: what the fit shows and what it does not, in plain words."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import pandas as pd

from pyrogrove.analysis.messages import percent, run_longer
from pyrogrove.analysis.posterior.diagnostics import only_scales_lag
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.posterior.loo import leave_one_out
from pyrogrove.analysis.validation import (
    COVARIATES,
    MODEL,
    NO_PREDICTORS,
    WITHOUT,
    CrossValidation,
    PermutationTest,
)
from pyrogrove.utils.findings import Finding, anonymous

Kind = Literal[
    "rows",
    "convergence",
    "family",
    "chosen_family",
    "groups",
    "images",
    "skill",
    "explanation",
    "rival",
    "permutation",
    "selection",
    "regions",
]
Tone = Literal["good", "doubt", "bad", "plain"]
_PREDICTS = "Does the model predict new cases?"
_ASK_FOR_FOLDS = "Cross-validate to find out: `--cv 5`, or `pyrogrove.cross_validate` in Python."
_MEASURES = {"r2": "R²", "brier_skill": "Brier skill", "log_score": "The log score"}
_ANSWERS: dict[str, tuple[str, Tone]] = {
    "better": ("Yes.", "good"),
    "likely": ("Probably.", "good"),
    "unclear": ("Not shown.", "doubt"),
    "worse": ("No.", "bad"),
}


@dataclass(frozen=True)
class Verdict:
    """A question of some `kind`, its short answer, and the sentences and the `facts` behind it.

    An "explanation" is a simpler account of the outcome, such as the covariates, and a "rival" another method.
    """

    kind: Kind
    question: str
    answer: str
    tone: Tone
    details: tuple[str, ...]
    facts: dict[str, Any] = field(default_factory=dict)


def odd_rows(findings: tuple[Finding, ...], total: int) -> list[Verdict]:
    """What the look at the rows found, if anything. A few copies or empty images cast no doubt on the rest."""
    if not findings:
        return []
    counts = tuple(map(anonymous, findings))
    mild = all(
        found.kind in ("copied_rows", "empty_images") and found.facts["count"] <= 0.05 * total
        for found in counts
    )
    # Without the private part, a row that is odd in two ways counts twice.
    rows = len({row for found in findings for row in found.facts.get("rows", ())})
    rows = rows or min(total, sum(found.facts["count"] for found in counts))
    answer = f"{rows:,} {'needs' if rows == 1 else 'need'} a look."
    details = (*counts, "The fit's warnings name them. On the command line, private/odd_rows.csv does too.")
    return [
        Verdict("rows", "Are the rows sound?", answer, "plain" if mild else "doubt", details, {"rows": rows})
    ]


def convergence(fit: Fit, table: pd.DataFrame) -> Verdict:
    """From the table of `diagnose`."""
    problems = table.attrs["problems"]
    facts = {"r_hat": table["r_hat"].max(), "ess_bulk": table["ess_bulk"].min(), "problems": problems}

    def answer(text: str, tone: Tone, *details: str) -> Verdict:
        return Verdict("convergence", "Did the chains converge?", text, tone, details, facts)

    if not fit.markov:
        text = f"The draws come from an approximation ({fit.backend}), which may understate uncertainty."
        return answer("There are none to judge.", "doubt" if problems else "plain", text, *problems)
    failed = table[~table["ok"].astype(bool)]
    if failed["r_hat"].notna().any():
        text = (
            f"They fail on: {', '.join(failed.index).replace('_', ' ')}. R-hat reaches "
            f"{failed['r_hat'].max():.2f}, and effective draws fall to {failed['ess_bulk'].min():.0f}. "
            f"{run_longer(fit.extendable)}"
        )
        # That problem spells out the whole table, which the report shows anyway.
        problems = [text if problem.kind == "not_converged" else problem for problem in problems]
    if only_scales_lag(fit, table):
        agreed = "They agree on the fitted values, and on any covariate effects and maps."
        return answer("In part.", "doubt", agreed, *problems)
    if problems:
        return answer("No.", "bad", *problems, "Until they do, treat all below as provisional.")
    text = (
        f"R-hat is at most {facts['r_hat']:.2f}, with at least {facts['ess_bulk']:.0f} effective draws, for the "
        "quantities that the model identifies."
    )
    return answer("Yes.", "good", text)


def held_out_skill(validation: CrossValidation) -> list[Verdict]:
    """Whether the model predicts at all, then whether it beats each simple explanation."""
    scores, gains = validation.scores(), validation.compare()
    own, numeric = scores.loc[MODEL], validation.classes is None
    column, measure = validation.measure, _MEASURES[validation.measure]
    if "concordance" in own:
        details = [
            f"In {validation.design}, the concordance is {own['concordance']:.3f}, where chance gives 0.5."
        ]
    elif numeric:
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
            f"Its {percent(validation.level)} intervals cover {own['coverage']:.1%} of held-out outcomes."
        )
    above_nothing = (gains.loc[NO_PREDICTORS, "gain"] if column == "log_score" else own[column]) > 0
    predicts = gains.loc[NO_PREDICTORS, "verdict"] == "better" and above_nothing
    if not predicts:
        details.append("The data do not show that this is better than guessing without any predictor.")
    if validation.problems:
        details.append("The fits behind these scores gave warnings, which the section on prediction lists.")
    answer, tone = _ANSWERS["better" if predicts else "unclear" if above_nothing else "worse"]
    verdicts = [Verdict("skill", _PREDICTS, answer, tone, tuple(details), own.to_dict())]
    for name, row in gains.drop(NO_PREDICTORS).iterrows():
        if name.startswith(WITHOUT):  # the verdict on the images has these
            continue
        text = (
            f"{measure} is {own[column]:z.3f} against {scores.loc[name, column]:z.3f}: a difference of "
            f"{row['gain']:+.3f} ({percent(validation.level)} interval {row['low']:+.3f} to {row['high']:+.3f})."
        )
        outcome = "unclear" if row["verdict"] == "better" and not predicts else row["verdict"]
        answer, tone = _ANSWERS[outcome]
        facts = {"baseline": name, **row.to_dict()}
        if name in validation.rivals:  # a tie with another method is no warning
            tone = "plain" if tone == "doubt" else tone
            verdicts.append(Verdict("rival", f"Is it better than {name}?", answer, tone, (text,), facts))
        else:
            question = f"Do the images predict better than {'the ' * (name == COVARIATES)}{name}?"
            verdicts.append(Verdict("explanation", question, answer, tone, (text,), facts))
    return verdicts


def permuted_skill(test: PermutationTest) -> Verdict:
    """At the 5% level."""
    answer, tone = _ANSWERS["better" if test.p_value <= 0.05 else "unclear"]
    question = "Does it predict better than with shuffled data?"
    few = ("It takes at least 19 permutations to reach p = 0.05.",) if len(test.null_scores) < 19 else ()
    return Verdict("permutation", question, answer, tone, (repr(test), *few), {"p_value": test.p_value})


def estimated_skill(fit: Fit, *, converged: bool, covariates: bool) -> list[Verdict]:
    """What can be said without cross-validation. How well the training rows are fitted is no evidence."""
    grouped = "group_deviation" in fit.posterior
    loo = leave_one_out(fit) if converged and not grouped and not fit.digest else None
    if loo is None or not loo.reliable:
        if loo is not None:
            why = f"{loo.doubtful} of {fit.rows} rows have too much influence on it (high Pareto k)"
        elif fit.digest:
            why = "that needs the model's private part"
        elif grouped:
            why = "it would count the random intercepts as skill"
        else:
            why = "that needs enough draws from converged chains"
        text = f"No rows were held out, and leave-one-out cannot be estimated from this fit: {why}."
        verdicts = [Verdict("skill", _PREDICTS, "Not tested.", "doubt", (text, _ASK_FOR_FOLDS))]
    else:
        text = (
            "No rows were held out. Leave-one-out, estimated from this fit and taking rows as independent, "
            f"puts its log predictive density {abs(loo.gain):.1f} {'above' if loo.gain > 0 else 'below'} "
            f"that of a model with no predictors (standard error {loo.error:.1f})."
        )
        clear = loo.gain > max(2 * loo.error, 4)  # a standard error is too small where models differ little
        answer, tone = _ANSWERS["likely" if clear else "unclear"]
        verdicts = [Verdict("skill", _PREDICTS, answer, tone, (text, _ASK_FOR_FOLDS), asdict(loo))]
    if covariates:
        question = "Do the images predict better than the covariates alone?"
        verdicts.append(
            Verdict("explanation", question, "Not tested.", "doubt", ("That takes cross-validation.",))
        )
    return verdicts


def selection(selected: int, summary: str, details: list[str], earlier: list[Verdict]) -> Verdict:
    """What was selected (so many voxels or features), doubted where the verdicts before it are."""
    question, facts = "What was selected?", {"selected": selected}
    if not selected:
        text = "This is a lack of evidence for any one place or feature, not evidence that none matters."
        return Verdict("selection", question, "Nothing.", "plain", (*details, text), facts)
    return _claim("selection", question, summary, details, facts, earlier)


def regions(count: int, summary: str, details: list[str], earlier: list[Verdict]) -> Verdict:
    """That there are so many regions, doubted where the other verdicts are."""
    return _claim("regions", "Which regions matter?", summary, details, {"regions": count}, earlier)


def _claim(
    kind: Kind, question: str, summary: str, details: list[str], facts: dict[str, Any], earlier: list[Verdict]
) -> Verdict:
    doubts = [
        f"“{f.question}”" for f in earlier if f.tone in ("doubt", "bad") and f.kind not in ("rival", "family")
    ]
    if doubts:
        details = [
            *details,
            f"Do not report this selection as established: see {' and '.join(doubts)}",
        ]
    return Verdict(kind, question, summary, "doubt" if doubts else "good", tuple(details), facts)
