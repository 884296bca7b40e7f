"""The report of a power simulation: whether there were enough participants, and on what that answer rests."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.messages import counted, percent
from pyrogrove.analysis.plots.power import plot_power, size_unit
from pyrogrove.analysis.report.blocks import Block, Caveat, Listing, Picture
from pyrogrove.analysis.report.page import write_report
from pyrogrove.analysis.report.verdict import Tone, Verdict
from pyrogrove.utils.findings import Finding

_ENOUGH = "Were there enough participants?"


@dataclass(frozen=True)
class Plan:
    """The rows of `PowerCurve.summary` at one false discovery rate, and the design behind them.

    The fields from `rows` on are the `attrs` of `check_calibration`, which a table that was read from a file lacks.
    """

    summary: pd.DataFrame
    target: float
    level: float
    r2: float
    participants: int
    rows: int = 0
    noun: str = "voxels"
    model: str = "the model"
    region: str = "a region"
    problems: tuple[Finding, ...] = ()

    @classmethod
    def of(cls, table: pd.DataFrame, summary: pd.DataFrame, target: float, level: float) -> "Plan":
        known = {str(name): x for name, x in table.attrs.items() if name in cls.__dataclass_fields__}
        return cls(summary, target, level, table["r2"].iloc[0], table["participants"].iloc[0], **known)

    def of_method(self, method: str) -> pd.DataFrame:
        return self.summary[self.summary["method"] == method].set_index("size")

    def extent(self, row: Any, name: str) -> str:
        """Write the size of the "region" or the "planted" one, with its unit."""
        unit = size_unit(self.summary)
        return f"{_number(row[f'{name}_{unit}'])} {'ml' if unit == 'ml' else self.noun}"

    @property
    def verdicts(self) -> list[Verdict]:
        return [_enough(self), _false_regions(self), *_precision(self), *_warnings(self)]


def write_plan(path: Path, plan: Plan) -> None:
    """Write the page."""
    model = plan.of_method("model")
    summary = (
        f"Outcomes were simulated from the images of {plan.participants:,} participants, and fitted "
        f"{counted(model['repeats'].min(), 'time')} at each of {counted(len(model), 'sample size')}."
    )
    caption = (
        f"Bars are {percent(plan.level)} confidence intervals, and for sizes the quartiles of the repeats. A cluster "
        "of t-tests counts as a success if it touches the planted region, however wide it is."
    )
    results: list[Block] = [
        Picture(plot_power(plan.summary, plan.target, plan.noun), caption),
        Listing(_table(plan), f"The same numbers, with their {percent(plan.level)} confidence intervals."),
    ]
    sections = {"Results by sample size": results, "Methods": _methods(plan)}
    sections["Warnings"] = [Caveat(problem) for problem in plan.problems]
    write_report(path, "Power and sample size", summary, plan.verdicts, sections)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _interval(row: Any, name: str) -> str:
    return f"{row[f'{name}_low']:.0%} to {row[f'{name}_high']:.0%}"


def _from_which(reached: pd.Series) -> int | None:
    """Return the smallest size from which all larger ones have `reached` something, if there is one."""
    lasting = reached[::-1].cummin()[::-1]
    return int(lasting.idxmax()) if lasting.any() else None


def _enough(plan: Plan) -> Verdict:
    if not plan.r2:
        why = "No effect was planted, so this simulation only counts false regions."
        return Verdict("power", _ENOUGH, "Not tested.", "plain", [why])
    model, target = plan.of_method("model"), percent(plan.target)
    top, largest = model.iloc[-1], model.index[-1]
    effect = f"for a region that explains {percent(plan.r2)} of the outcome's variance."
    details = [
        f"With {largest:,} participants, the model found such a region in {round(top['power'] * top['repeats'])} of "
        f"{counted(int(top['repeats']), 'simulated study', 'simulated studies')}: a power of {top['power']:.0%} "
        f"({percent(plan.level)} confidence interval {_interval(top, 'power')})."
    ]
    likely, sure = (_from_which(model[name] >= plan.target) for name in ("power", "power_low"))
    too_low = top["power_high"] < plan.target
    tone: Tone
    if likely:
        answer, tone = "Yes" if sure else "Probably", "good"
        details.append(
            f"The smallest size tried that kept the power at {target} or more was {likely:,} participants. "
            + (
                f"For its whole interval, it was {sure:,}."
                if sure
                else "More repeats would narrow the interval."
            )
        )
    elif largest < plan.participants:
        answer, tone = "Not shown", "warning"
        details.append(
            f"That is below the target of {target}. Try larger sizes, up to all {plan.participants:,}."
        )
    elif too_low:
        answer, tone = "No", "bad"
        details.append(f"That is below the target of {target}, so finding no region would not rule one out.")
    else:
        answer, tone = "Not shown", "warning"
        details.append(
            f"That is below the target of {target}, which the interval includes. Run more repeats."
        )
    details.append("A weaker effect, or one where the images vary less, needs more participants.")
    return Verdict("power", _ENOUGH, f"{answer}, {effect}", tone, details)


def _false_regions(plan: Plan) -> Verdict:
    model, tests = plan.of_method("model"), plan.of_method("t-tests")
    fdr, total = model["fdr"].iloc[0], model["regions"].sum()
    answer = f"{model['false_regions'].sum():,} of {total:,}." if total else "None was reported."
    worst = model["false_share"].idxmax()
    row = model.loc[worst]
    details = [
        f"A region is false if it does not touch the planted one. Of the t-tests' clusters, "
        f"{tests['false_regions'].sum():,} of {tests['regions'].sum():,} were false."
    ]
    if row["false_share"] > 0:
        details.append(
            f"The model's false discovery proportion was highest with {worst:,} participants: "
            f"{row['false_share']:.0%} ({_interval(row, 'false_share')}), against the nominal {percent(fdr)}."
        )
    exceeded = (model["false_share_low"] > fdr).any()
    tone: Tone = (
        "bad" if exceeded else "warning" if row["false_share"] > fdr else "good" if total else "plain"
    )
    return Verdict("false_regions", "How many of the model's regions were false?", answer, tone, details)


def _precision(plan: Plan) -> list[Verdict]:
    if (model := plan.of_method("model").dropna(subset="region_voxels")).empty:
        return []
    largest, top = model.index[-1], model.iloc[-1]
    answer = f"About {plan.extent(top, 'region')}, with {largest:,} participants."
    details = [
        f"The planted region held {plan.extent(top, 'planted')}. A region marks where an effect peaks, so a smaller "
        "one locates it more precisely."
    ]
    if not np.isnan((tests := plan.of_method("t-tests").loc[largest])["region_voxels"]):
        details.append(f"The t-tests' cluster held about {plan.extent(tests, 'region')}.")
    return [Verdict("region_size", "How large was the region that was found?", answer, "plain", details)]


def _warnings(plan: Plan) -> list[Verdict]:
    if not plan.problems:
        return []
    advice = (
        "The report lists them. If chains did not converge, plan again with longer ones, or with the default."
    )
    return [Verdict("convergence", "Did the simulated fits give warnings?", "Yes.", "warning", [advice])]


def _table(plan: Plan) -> pd.DataFrame:
    def cells(row: Any) -> dict[str, Any]:
        def estimate(name: str) -> str:
            return (
                ""
                if np.isnan(row[name])
                else f"{row[name]:.0%} ({_interval(row, name)})".replace(" ", "\xa0")
            )

        return {
            "method": row["method"],
            "participants": row["size"],
            "power": estimate("power"),
            "false discovery proportion": estimate("false_share"),
            "false regions": f"{row['false_regions']:,} of {row['regions']:,}",
            f"median size ({plan.noun})": row["region_voxels"],
        } | ({"median size (ml)": row["region_ml"]} if "region_ml" in row else {})

    return pd.DataFrame(map(cells, plan.summary.to_dict("records")))


def _methods(plan: Plan) -> list[Block]:
    model = plan.of_method("model")
    outcome = (
        f"an effect was planted in {plan.region}. The simulated outcome was the sum of its {plan.noun} plus normal "
        f"noise, with R² = {plan.r2:g} over all the images, and was then put on the scale that the model takes"
        if plan.r2
        else "an outcome of pure noise was simulated"
    )
    blocks: list[Block] = [
        f"In each repeat, {outcome}. Nested random subsamples of {', '.join(f'{n:,}' for n in model.index)} "
        f"participants were drawn without replacement, and {plan.model} was fitted to each. Regions were found at a "
        f"Bayesian false discovery rate of {percent(model['fdr'].iloc[0])}. For comparison, each of the {plan.noun} "
        "was tested against the outcome without covariates, with the Benjamini–Hochberg correction at the same rate, "
        "and adjacent ones were joined in clusters. Power is the proportion of repeats in which a region overlapped "
        "the planted one, with its Clopper–Pearson interval.",
        "No measured outcome was used, so this is the power for an assumed effect, and not one that was estimated "
        "from the study. Covariates and sites were not simulated, and all subsamples came from the same images.",
    ]
    if plan.rows > plan.participants:
        text = (
            f"The {plan.rows:,} rows hold repeated visits or duplicate images. A subsample took one image of each of "
            f"its participants, so a study that fits all their visits may have more power."
        )
        blocks.append(Caveat(text))
    return blocks
