"""The report's first screen, for a reader who knows nothing of the model."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from pyrogrove.analysis.messages import counted, listed, percent
from pyrogrove.analysis.posterior.characteristics import rounded
from pyrogrove.analysis.report.blocks import Picture
from pyrogrove.analysis.report.regions import doubts_about_places, in_plain_words
from pyrogrove.analysis.report.subject import Request, Subject
from pyrogrove.analysis.report.verdict import CHECKS, Tone, Verdict, undermining
from pyrogrove.analysis.selection.features import FeatureEvidence
from pyrogrove.analysis.selection.voxels import Stability
from pyrogrove.analysis.validation import MODEL, NO_PREDICTORS, WITHOUT, CrossValidation

_MOST_REGIONS, _MOST_NAMES = 5, 3
#: A verdict that is none of these, and none of the checks, is shown as a further finding.
_DISCOVERIES, _TECHNICAL = ("regions", "selection"), ("chosen_family", "groups")
#: The caveats on a selection, by their kind. One that is not here is given in its own words.
_CAVEATS = {
    "approximate": "A quick approximation was used, so the probabilities may be too confident.",
    "chains_disagree": "Runs of the computation disagree on which features matter.",
    "dense_prior": "The chosen settings can find places even in pure noise.",
    "fine_signal": "The images hold finer detail than the model resolved, so an effect may be missed.",
    "overdispersed": "The counts vary more than the model allows, so it is too confident.",
    "repeated_measures": "Repeated scans were counted as separate people, so a finding may be pure noise.",
}
_SCORES = {
    "accuracy": "classed correctly",
    "concordance": "pairs ranked correctly",
    "r2": "variation explained",
}
_COMPARISONS = {"better": "model is better", "unclear": "no clear gap", "worse": "model is worse"}


class Bar(NamedTuple):
    """A method's `score` from 0 to 1, and how the model `compares` with that method."""

    method: str
    score: float
    compares: str


@dataclass(frozen=True)
class Opening:
    """Whether to trust the results and any `doubts`; then what was `found`, how `sure` it is, and how it `predicts`.

    `regions` are the rows of a table under its first, and the `bars` give the `score` of the model and its baselines.
    """

    tone: Tone
    trust: str
    doubts: list[str]
    found: list[str]
    regions: list[tuple[str, ...]]
    sure: list[str]
    predicts: list[str]
    score: str
    bars: list[Bar]
    picture: Picture | None


def opening(subject: Subject, request: Request, verdicts: list[Verdict]) -> Opening:
    """Put the `verdicts` in plain words."""
    checks = [x for x in verdicts if x.kind in CHECKS]
    discovery = next((x for x in verdicts if x.kind in _DISCOVERIES), None)
    skill = next(x for x in checks if x.kind == "skill")
    found, regions = _found(subject, request, discovery)
    found += [x.in_brief for x in verdicts if x.kind not in (*CHECKS, *_DISCOVERIES, *_TECHNICAL)]
    predicts, score, bars = [skill.in_brief], "", list[Bar]()
    if request.validation is not None:
        predicts, score, bars = _prediction(subject, request.validation, request.outcome, skill)
    elif skill.tone != "good":  # It is among the doubts.
        predicts = ["This is not known. Cross-validation would set the model beside simpler ones."]
    sure, picture = _sure(subject, request, discovery), discovery.picture if discovery else None
    return Opening(*_trust(subject, request, checks), found, regions, sure, predicts, score, bars, picture)


def _covariates(subject: Subject) -> list[str]:
    """Return the names of an image model's covariates."""
    encoding = subject.encoding if subject.images else None
    return [encoding.columns[column.position] for column in encoding.used] if encoding else []


def _by_name(text: str, subject: Subject) -> str:
    """Name the covariates in a text about a baseline, if they are few."""
    if not 0 < len(names := _covariates(subject)) <= _MOST_NAMES:
        return text
    return re.sub(
        r"(the )?covariates( and)?",
        lambda found: f"{', '.join(names)} and" if found[2] else listed(names, _MOST_NAMES),
        text,
    )


def _trust(subject: Subject, request: Request, checks: list[Verdict]) -> tuple[Tone, str, list[str]]:
    """Return the tone and the words of the headline, and the reasons for it, with the gravest first."""
    failed = [x for tone in ("bad", "warning") for x in checks if x.tone == tone]
    doubts = [_by_name(x.in_brief, subject) if x.kind == "explanation" else x.in_brief for x in failed]
    caveats = [*request.caveats, *(subject.images.caveats if subject.images else ())]
    if isinstance(subject.evidence, FeatureEvidence):
        caveats += subject.evidence.select(request.fdr)[1]
    doubts += [_CAVEATS.get(found.kind, found) for found in caveats]
    if subject.images is not None:
        doubts += doubts_about_places(subject.images.regions.space, request.atlas, request.background)
    if request.validation is not None and request.validation.problems:
        doubts.append("The fits that tested its predictions gave warnings: see “Prediction”.")
    doubts, grave = list(dict.fromkeys(doubts)), undermining(checks)
    if any(x.tone == "bad" for x in grave):
        return "bad", "Do not rely on these results.", doubts
    if doubts:
        return (
            "warning",
            "These results are not established." if grave else "Read these results with care.",
            doubts,
        )
    return "good", "The automatic checks found no reason to doubt these results.", []


def _found(
    subject: Subject, request: Request, discovery: Verdict | None
) -> tuple[list[str], list[tuple[str, ...]]]:
    if discovery is None:
        return ["This model predicts from all the features together, and does not single any out."], []
    if subject.images is None or not len(regions := subject.images.regions):
        return [discovery.in_brief], []
    rows = in_plain_words(regions, subject.fit.outcome, request.outcome, request.atlas, request.background)
    cause = "damage" if all(layer.sparse for layer in regions.space.layers.values()) else "a higher value"
    text = f"In {counted(len(rows), 'region')}, {cause} is linked to {request.outcome or 'the outcome'}."
    if len(rows) > _MOST_REGIONS:
        text += f" These are the {_MOST_REGIONS} strongest."
    return [text], [("", "where", "goes with", "probability"), *rows[:_MOST_REGIONS]]


def _sure(subject: Subject, request: Request, discovery: Verdict | None) -> list[str]:
    """Say what the findings claim, and what they were adjusted for."""
    images, limit = subject.images, percent(request.fdr)
    if discovery is None:
        text = f"Each prediction has a range, which should hold the true value {percent(request.level)} of the time."
        if subject.fit.outcome.class_count:
            text = "Each prediction gives the probability of every class."
        return (
            [text]
            if subject.fit.markov
            else [text, "A quick approximation was used, which may be too confident."]
        )
    texts = [f"If the model is right, at most {limit} of its findings are expected to be false."]
    if discovery.tone == "plain":  # Nothing was found.
        texts = [f"Findings are reported only if at most {limit} of them are expected to be false."]
    if images is None:
        return [*texts, "Each feature is judged beside all the others. A link is not proof of a cause."]
    if len(images.regions):
        texts.append("The effect lies somewhere in each outline, and need not fill it.")
        if isinstance(request.stability, Stability):
            least = request.stability.of(images.regions).min()
            texts.append(f"Each region came back in at least {least:.0%} of the fits to parts of the data.")
    names = ["lesion volume"] * bool(images.volume_terms) + _covariates(subject)
    texts.append(f"The analysis allows for {listed(names, 5)}." if names else "Nothing else was allowed for.")
    if images.regions.space.has_lesions and not images.volume_terms:
        texts.append("It ignores lesion volume, so a region may only mark where large lesions reach.")
    return [*texts, "A link is not proof of a cause."]


def _prediction(
    subject: Subject, validation: CrossValidation, outcome: str | None, skill: Verdict
) -> tuple[list[str], str, list[Bar]]:
    scores, gains = validation.scores(), validation.compare()["verdict"]
    name, own = next(x for x in _SCORES if x in scores), scores.loc[MODEL]
    texts = ["It was tested on cases that it had not seen."]
    if "mae" in own and pd.notna(guess := scores.loc[NO_PREDICTORS, "mae"]):
        texts = [
            f"For cases that it had not seen, its predictions of {outcome or 'the outcome'} were off by "
            f"{rounded(own['mae'])} on average. A guess with no predictors was off by {rounded(guess)}."
        ]
    if validation.measure != name:
        texts.append("The comparisons judge its predicted probabilities, not these bars.")
    if skill.tone != "good":  # Beating a bad baseline is not prediction.
        gains = gains.replace("better", "unclear")
    bars = [Bar("this model", own[name], "")]
    for method, verdict in gains.items():
        if not method.startswith(WITHOUT):
            rival = method in validation.rivals
            words = (
                f"a standard method: {method.partition(' on ')[0]}" if rival else _by_name(method, subject)
            )
            bars.append(Bar(words, scores.loc[method, name], _COMPARISONS[verdict]))
    return texts, _SCORES[name], bars
