"""The report's account of where an effect differs: between the levels of a moderator, or between outcomes."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import stats

from pyrogrove.analysis.messages import counted, listed, percent
from pyrogrove.analysis.plots.effects import plot_effects
from pyrogrove.analysis.report.blocks import Block, Caveat, Picture, long_listing
from pyrogrove.analysis.report.verdict import Tone, Verdict
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.datasets.images.atlases import Atlas, read_atlas

_PLOTTED, _NAMED = 10, 3
CHOSEN_HERE = (
    "These regions were found in the same data, which exaggerates their effects and can exaggerate their differences. "
    "Give an atlas to compare regions that were fixed beforehand."
)


def difference_verdict(
    how: str,
    effects: Mapping[str, pd.DataFrame],
    differences: Mapping[str, pd.DataFrame],
    unit: str,
    fdr: float,
    caveats: list[str],
) -> tuple[Verdict, list[Block]]:
    """Judge the `differences` between some `effects`, all of them tables of `region_effects` under their names.

    `how` ends the question whether a region's effect differs.
    """
    question = f"Does a region's effect differ {how}?"
    table = pd.concat({name: _by_place(x) for name, x in differences.items()}, names=["comparison"])
    table = table.dropna(subset="effect").reset_index()
    if table.empty:
        details = ["No region has enough patients with a lesion on both sides of a comparison."]
        return Verdict("differences", question, "Not tested.", "plain", details), []
    level = table["level"].iloc[0]
    table["q_value"] = stats.false_discovery_control(p_values := _p_values(table))
    table = table.iloc[np.argsort(p_values, kind="stable")]
    clear = table[table["q_value"] <= fdr]
    tested = f"{counted(len(table), 'comparison')} at a false discovery rate of {percent(fdr)}"
    if len(clear):
        answer = f"{'Perhaps' if caveats else 'Yes'}, in {listed(clear['region'].unique().tolist(), _NAMED)}."
        details = [f"Of {tested}, {len(clear):,} show a difference."]
    else:
        answer = "Not shown."
        details = [
            f"None of {tested} shows one. That does not make the effects equal: see the intervals' widths."
        ]
    for row in clear.head(_NAMED).itertuples():
        details.append(
            f"In {row.region}, {row.comparison} is {row.effect:+.3g} ({percent(level)} interval {row.lower:+.3g} to "
            f"{row.upper:+.3g}), on the scale of {unit}."
        )
    shown = table["region"].unique()[:_PLOTTED]
    sides = ({name: _by_place(x).reindex(shown) for name, x in own.items()} for own in (effects, differences))
    caption = (
        "The differences, clearest first. The intervals are not adjusted for multiple comparisons, and the q-values "
        "are (Benjamini and Hochberg 1995). Neighbouring regions that are lesioned together can share a difference."
    )
    columns = ["region", "comparison", "effect", "lower", "upper", "q_value"]
    listing = table[columns].rename(columns={"effect": "difference", "lower": "low", "upper": "high"})
    blocks: list[Block] = [
        *map(Caveat, caveats),
        Picture(
            plot_effects(next(sides), next(sides), unit),
            f"The regions with the clearest differences, with {percent(level)} credible intervals.",
        ),
        *long_listing(listing, caption, level),
    ]
    tone: Tone = "warning" if caveats and len(clear) else "plain"
    return Verdict("differences", question, answer, tone, [*details, *caveats]), blocks


def found_atlas(regions: Mapping[str, Regions]) -> Atlas | None:
    """Make an atlas of some fits' regions, under these names. A region joins an earlier one that it overlaps."""
    labels, names = np.zeros_like(next(iter(regions.values())).labels), dict[int, str]()
    for name, found in regions.items():
        for number in range(1, len(found) + 1):
            own = found.labels == number
            label = int(labels[own].max()) or len(names) + 1
            labels[own & (labels == 0)] = label
            names[label] = " and ".join(filter(None, [names.get(label), f"{name} {number}"]))
    return read_atlas((labels, names)) if names else None


def _by_place(table: pd.DataFrame) -> pd.DataFrame:
    """Index a table by each row's region, with its image and class where there are several."""
    place = table["name"].astype(str)
    for column in table.columns.intersection(["image", "class"]):
        place = place + ", " + table[column].astype(str)
    place = place.where(~place.duplicated(keep=False), place + " (" + table["label"].astype(str) + ")")
    return table[["effect", "lower", "upper", "sign_probability", "level"]].set_axis(
        pd.Index(place, name="region")
    )


def _p_values(table: pd.DataFrame) -> np.ndarray:
    """Return two-sided tail probabilities of zero. Beyond the last draw, a normal tail is fitted to the interval."""
    nearer = np.where(table["effect"] > 0, table["lower"], table["upper"])
    z = stats.norm.ppf((1 + table["level"]) / 2) * table["effect"].abs() / (table["effect"] - nearer).abs()
    return 2 * np.where(table["sign_probability"] == 1, stats.norm.sf(z), 1 - table["sign_probability"])
