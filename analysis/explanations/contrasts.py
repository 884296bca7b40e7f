"""Tables of regions' effects from their draws, and of the differences between levels and between outcomes."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from pyrogrove.models.likelihoods.outcome import central

_COUPLED_DRAWS = 4000


@dataclass(frozen=True, eq=False)
class EffectDraws:
    """The `draws` (draws, levels, rows) of the effects that the rows of `regions` name.

    `levels` are a moderator's, or None for the one common level. Corrected draws have the `influence` and `residuals`
    of their `Correction`, with the influence in standard deviations of the draws.
    """

    regions: pd.DataFrame
    draws: np.ndarray
    levels: pd.Index | None
    influence: np.ndarray | None = None
    residuals: np.ndarray | None = None

    def table(self, level: float, by: str | None = None) -> pd.DataFrame:
        """List each region's effect, or its effect at each level of the moderator `by`, and their differences."""
        if self.levels is None or by is None:
            return self._summarised(self.draws[:, 0], level)
        names = dict(enumerate(self.levels))
        parts = [(names[at], False, self.draws[:, at]) for at in names]
        parts += [
            (f"{names[later]} - {names[first]}", True, self.draws[:, later] - self.draws[:, first])
            for first, later in combinations(names, 2)
        ]
        tables = [self._summarised(draws, level) for *_, draws in parts]
        place, column = tables[0].columns.get_loc("voxels"), by
        while column in (*tables[0], "difference"):
            column += "_"
        for table, (name, difference, _) in zip(tables, parts, strict=True):
            table.insert(place, "difference", difference)
            table.insert(place, column, name)
        return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)

    def _summarised(self, draws: np.ndarray, level: float) -> pd.DataFrame:
        if self.influence is None:
            return self.regions.assign(shrunken_effect=draws.mean(0))
        return self.regions.assign(**summarise_effects(draws, level))


def level_column(table: pd.DataFrame) -> str:
    """Return the column of a moderator's levels. It has the moderator's name, unless another column has."""
    return str(table.columns[table.columns.get_loc("difference") - 1])


def summarise_effects(draws: np.ndarray, level: float) -> dict[str, np.ndarray | float]:
    """Return the columns that describe the `draws` (draws, effects). An effect whose draws are NaN has NaN in them."""
    lower, upper = np.quantile(draws, central(level), axis=0)
    sign = (1 + np.abs(np.sign(draws).mean(0))) / 2  # a draw of exactly zero counts half for each sign
    return {"effect": draws.mean(0), "lower": lower, "upper": upper, "sign_probability": sign, "level": level}


def between_outcomes(
    first: EffectDraws, second: EffectDraws, shared: tuple[np.ndarray, np.ndarray], level: float
) -> pd.DataFrame:
    """List the first outcome's effect minus the second's, in the regions that both have.

    The two were fitted apart, so their draws are independent. But their errors are not, where the same patients'
    residuals correlate. `shared` are those patients' positions in each. The draws are therefore paired by a Gaussian
    copula, with the correlation that the residuals give to each region's two estimates.
    """
    keys = [name for name in first.regions if name != "voxels"]
    both = first.regions.reset_index().merge(second.regions[keys].reset_index(), on=keys)
    columns, pair = (both.pop("index_x").to_numpy(), both.pop("index_y").to_numpy()), (first, second)
    influence, residuals = [], []
    for own, rows, at in zip(pair, shared, columns, strict=True):
        assert own.influence is not None and own.residuals is not None
        influence.append(own.influence[:, rows][..., at])
        residuals.append(own.residuals[:, rows])
    alike = np.array([_correlation(*source) for source in zip(*residuals, strict=True)])
    correlation = np.einsum("s,snr,snr->r", alike, *influence).clip(-1, 1)
    even = special.ndtri((np.arange(_COUPLED_DRAWS) + 0.5) / _COUPLED_DRAWS)
    other = even[
        np.argsort(np.arange(_COUPLED_DRAWS) * (np.sqrt(5) - 1) / 2 % 1)
    ]  # a lattice, for an even cover
    differences = [
        np.quantile(first.draws[:, 0, a], special.ndtr(even))
        - np.quantile(second.draws[:, 0, b], special.ndtr(r * even + np.sqrt(1 - r**2) * other))
        for a, b, r in zip(*columns, correlation, strict=True)
    ]
    return both.assign(**summarise_effects(np.reshape(differences, (-1, _COUPLED_DRAWS)).T, level))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return (
        float(np.corrcoef(first, second)[0, 1])
        if len(first) > 2 and np.ptp(first) and np.ptp(second)
        else 0.0
    )
