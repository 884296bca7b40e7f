"""The report that sets several outcomes side by side."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from pyrogrove.analysis.messages import counted, listed, percent
from pyrogrove.analysis.posterior.diagnostics import diagnose
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.analysis.report import verdict
from pyrogrove.analysis.report.blocks import Block, Listing, Picture, Sections
from pyrogrove.analysis.report.page import write_report
from pyrogrove.analysis.report.verdict import Verdict
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.analysis.validation import CrossValidation

_METHODS = (
    "Each outcome was fitted by its own model, to the participants in whom it was measured. A region's effects were "
    "divided by each outcome's standard deviation, which for a model with a link function is that of its latent scale. "
    "The posterior draws of two effects were paired by a Gaussian copula, with the correlation that the residuals of "
    "the participants with both outcomes give to the two estimates. Signs are as the outcomes were scored, so two "
    "scales that run in opposite directions differ wherever both are affected."
)


def outcome_verdict(
    name: str, fit: Fit, regions: Regions, validation: CrossValidation | None, atlas: Any, caveats: list[str]
) -> Verdict:
    """Say what was found for one outcome, whether that can be trusted, and how well the outcome is predicted."""
    checks = diagnose(fit)
    earlier = [verdict.convergence(fit, checks)]
    if validation is None:
        covariates = "covariate_effect" in fit.posterior
        earlier += verdict.estimated_skill(fit, converged=not checks.attrs["problems"], covariates=covariates)
    else:
        earlier += [x for x in verdict.held_out_skill(validation) if x.kind != "rival"]
    details = [
        f"{x.question} {x.answer} {' '.join(x.details[:1]) if x.kind == 'skill' else ''}" for x in earlier
    ]
    if atlas is not None and len(regions):
        places = listed(regions.table(atlas)["name"].unique().tolist(), 6)
        details.insert(0, f"By the atlas area that each overlaps most: {places}.")
    answer = f"{counted(len(regions), 'region')}." if len(regions) else "No region is shown."
    tone: verdict.Tone = "good" if len(regions) else "plain"
    found = Verdict("regions", f"What matters for {name}?", answer, tone, [*details, *caveats])
    return verdict.qualified(found, earlier if len(regions) else earlier[:1])


def write_comparison(
    path: Path,
    verdicts: list[Verdict],
    table: pd.DataFrame,
    maps: Figure,
    differences: list[Block],
    regions: Mapping[str, Regions],
    atlas: Any,
    level: float,
) -> None:
    """Write the page. `table` has a row for each outcome."""
    caption = (
        "Each outcome's posterior mean effect, in its own standard deviations and with its own colour scale, and the "
        "regions that were found. Maps that look different need not be: see “Differences”."
    )
    sections: Sections = {
        "Side by side": [Listing(table.reset_index(), "The outcomes."), Picture(maps, caption)],
        "Differences": differences,
        "Regions": [
            Listing(x.table(atlas), f"The regions of {name}.") for name, x in regions.items() if len(x)
        ],
        "Methods": [_METHODS],
    }
    summary = f"{counted(len(table), 'outcome')} from the same images. All intervals are {percent(level)} intervals."
    write_report(path, f"Comparing {listed(list(regions), 6)}", summary, verdicts, sections)
