"""What each of a subject's several images adds to the prediction."""

from pyrogrove.analysis.messages import percent
from pyrogrove.analysis.report.page import Block
from pyrogrove.analysis.report.subject import Request, Subject
from pyrogrove.analysis.report.tables import listing, summarised
from pyrogrove.analysis.report.verdict import Verdict
from pyrogrove.analysis.validation import without

_CLAIMS = {"better": "helps", "unclear": "is not shown to help", "worse": "harms"}


def image_sections(subject: Subject, request: Request) -> tuple[list[Verdict], dict[str, list[Block]]]:
    """Nothing for a model of one image."""
    fit, validation = subject.fit, request.validation
    if "image_contribution" not in fit.posterior:
        return [], {}
    table, scale = (
        summarised(fit.posterior["image_contribution"], "contribution", request.level),
        fit.outcome.effect_scale(request.outcome),
    )
    sizes = "; ".join(
        f"{name} {row.contribution:.3g} ({row.low:.2g} to {row.high:.3g})" for name, row in table.iterrows()
    )
    details = [
        f"Setting one to its mean image moves {scale} by these deviations over the training rows, with "
        f"{percent(request.level)} intervals: {sizes}. A deviation is never zero, so by itself it is no "
        "evidence that an image matters."
    ]
    facts = {"contributions": table["contribution"].to_dict()}
    gains = (
        None if validation is None else validation.compare().reindex(list(map(without, table.index))).dropna()
    )
    if gains is None or len(gains) < len(table):
        answer = "Not tested on new cases."
        details.append("Cross-validate to find out which of them help.")
    else:
        claims = (f"{name} {_CLAIMS[said]}" for name, said in zip(table.index, gains["verdict"], strict=True))
        answer, facts["gains"] = (
            f"On new cases, {'; '.join(claims)}.",
            gains["gain"].set_axis(table.index).to_dict(),
        )
        lost = "; ".join(
            f"{name} {row.gain:+.3f} ({row.low:+.3f} to {row.high:+.3f})"
            for name, row in gains.set_axis(table.index).iterrows()
        )
        details.insert(0, f"The held-out score is so much higher with each than with its mean image: {lost}.")
    for name in filter(fit.posterior.__contains__, ("length_scale", "prior_inclusion")):
        table[name] = fit.posterior[name].median(("chain", "draw")).to_series()
    caption = (
        f"A contribution is the deviation of what an image adds to {scale}. The model is not fitted again without it, "
        "so images that carry the same information share the credit, and either might do alone."
    )
    verdict = Verdict("images", "What does each image add?", answer, "plain", tuple(details), facts)
    return [verdict], {"Images": [listing(table.reset_index(), caption, request.level)]}
