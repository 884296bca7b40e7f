"""The report's verdict on each moderator."""

from pyrogrove.analysis.explanations.contrasts import level_column
from pyrogrove.analysis.report.blocks import Sections
from pyrogrove.analysis.report.differences import CHOSEN_HERE, difference_verdict, found_atlas
from pyrogrove.analysis.report.subject import Request, Subject
from pyrogrove.analysis.report.verdict import Part, Verdict, undermining


def moderator_sections(subject: Subject, request: Request, earlier: list[Verdict]) -> Part:
    """Say where the images' effect differs with each moderator, in the light of the `earlier` verdicts."""
    verdicts: list[Verdict] = []
    sections: Sections = {}
    if (images := subject.images) is None or not images.moderators:
        return verdicts, sections
    atlas = request.atlas or found_atlas({"region": images.regions})
    caveats = [] if request.atlas else [CHOSEN_HERE]
    if undermining(earlier):
        caveats.append("The checks on this fit raise doubts, so do not report a difference as established.")
    scale = subject.fit.outcome.effect_scale(request.outcome)
    for name in images.moderators:
        how = f"with {name}"
        if atlas is None or not images.corrected:
            reason = "No region was found. Give an atlas to compare its regions."
            reason = (
                reason if images.corrected else "That needs the model's private part, which was not loaded."
            )
            verdicts.append(
                Verdict(
                    "differences", f"Does a region's effect differ {how}?", "Not tested.", "plain", [reason]
                )
            )
            continue
        table = images.region_effects(atlas, request.level, name)
        effects, differences = (
            {f"{name} {value}": rows for value, rows in own.groupby(level_column(table), sort=False)}
            for own in (table[~table["difference"]], table[table["difference"]])
        )
        found, sections[f"By {name}"] = difference_verdict(
            how, effects, differences, scale, request.fdr, caveats
        )
        verdicts.append(found)
    return verdicts, sections
