"""The fits of several outcomes to the same images, set side by side."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyrogrove.analysis.explanations.contrasts import EffectDraws, between_outcomes
from pyrogrove.analysis.selection.fdr import check_fdr
from pyrogrove.analysis.selection.regions import Regions
from pyrogrove.analysis.validation import CrossValidation
from pyrogrove.datasets.images.atlases import Atlas, read_atlas
from pyrogrove.inputs.checks import fitted_rows
from pyrogrove.models.likelihoods.outcome import central
from pyrogrove.utils.writing import check_writable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from pyrogrove.analysis.report.verdict import Verdict

_NOT_COMPARABLE = "That needs the model's private part, and an outcome of numbers or of two classes."


def mark_rows(model: Any, keys: np.ndarray) -> None:
    """Note in a fitted model, and so in its private part, which rows of the whole study it was given."""
    model.compared_rows = keys[fitted_rows(model.masker_.odd_rows, len(keys))]


@dataclass(frozen=True, eq=False, repr=False)
class OutcomeComparison:
    """The result of `compare_outcomes`: a fitted model for each outcome.

    To compare saved models again, load each with its private part, and pass them to this class by name.

    Parameters
    ----------
    models : dict of str to estimator
        Each outcome's fitted estimator, with all of its usual methods.
    validations : dict of str to CrossValidation, default={}
        Each outcome's cross-validation, if there was one.
    """

    models: Mapping[str, Any]
    validations: Mapping[str, CrossValidation] = field(default_factory=dict)
    #: The regions and the effects that have been worked out, since a report asks for each several times.
    _known: dict[Any, Any] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        rows = (f"{name} ({model.posterior_.fit.rows:,} rows)" for name, model in self.models.items())
        return f"<OutcomeComparison of {', '.join(rows)}>"

    def table(self, fdr: float = 0.05) -> pd.DataFrame:
        """List the outcomes.

        Parameters
        ----------
        fdr : float, default=0.05
            The Bayesian false discovery rate at which regions are counted.

        Returns
        -------
        DataFrame
            One row for each outcome, with its number of `rows`, the `sd` in which its effects are compared, the scale
            that it has `effects_on`, its number of `regions`, whether its fit `converged`, and the model's scores in
            any cross-validation.
        """
        rows = {
            name: {
                "rows": model.posterior_.fit.rows,
                "sd": model.posterior_.outcome_sd(),
                "effects_on": model.posterior_.outcome.effect_scale(name),
                "regions": len(self._regions(name, fdr)),
                "converged": not model.diagnostics().attrs["problems"],
                **(self.validations[name].scores().iloc[0] if name in self.validations else {}),
            }
            for name, model in self.models.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("outcome")

    def difference(self, first: str, second: str, atlas: Any, level: float = 0.9) -> pd.DataFrame:
        """Estimate by how much each region's effect on one outcome exceeds its effect on another.

        The effects are defined as for `region_effects`, in standard deviations of each outcome. The interval allows for
        the outcomes' being measured in the same participants, whether all of them or some.

        Parameters
        ----------
        first, second : str
            The names of two outcomes. The difference is the first's effect minus the second's.
        atlas : image, path or nilearn atlas
            The regions, as for `Selection.table`.
        level : float, default=0.9
            The level of the central credible intervals.

        Returns
        -------
        DataFrame
            A row for each region that holds voxels of both models, with its `label`, `name` and `voxels`; the
            difference as `effect`, with its interval from `lower` to `upper`; the `sign_probability` of its more
            probable sign; and the `level`.
        """
        central(level)
        if first == second or not {first, second} <= self.models.keys():
            raise ValueError(f"Name two of the outcomes {list(self.models)}; got {first!r} and {second!r}.")
        atlas = read_atlas(atlas)
        effects = self._effects(first, atlas), self._effects(second, atlas)
        keys = (
            self.models[x].compared_rows[self.models[x].posterior_.training.rows] for x in (first, second)
        )
        _, *shared = np.intersect1d(*keys, return_indices=True)
        return between_outcomes(*effects, (shared[0], shared[1]), level)

    def plot(self, fdr: float = 0.05) -> "Figure":
        """Plot each outcome's mean effect, in its own standard deviations, and its regions, on the same slices.

        Parameters
        ----------
        fdr : float, default=0.05
            The Bayesian false discovery rate of the regions.

        Returns
        -------
        matplotlib.figure.Figure
            Two maps for each outcome.
        """
        from pyrogrove.analysis.plots.maps import plot_maps  # it imports matplotlib, which is slow

        maps = {}
        for name, model in self.models.items():
            maps[f"{name}: mean effect"] = model.effect_ / np.nan_to_num(model.posterior_.outcome_sd(), nan=1)
            maps[f"{name}: regions"] = self._regions(name, fdr).labels > 0
        return plot_maps(
            maps, max((model.space_ for model in self.models.values()), key=lambda x: x.mask.sum())
        )

    def report(
        self, path: str | os.PathLike[str], *, atlas: Any = None, fdr: float = 0.05, level: float = 0.9
    ) -> Path:
        """Write one self-contained HTML file that sets the outcomes side by side, and says where their effects differ.

        Parameters
        ----------
        path : path
            The file to write.
        atlas : image, path or nilearn atlas, default=None
            The regions in which effects are compared. None takes those that the fits found.
        fdr : float, default=0.05
            The false discovery rate of the regions, and of the differences.
        level : float, default=0.9
            The level of the intervals.

        Returns
        -------
        pathlib.Path
            The file that was written.
        """
        target = check_writable(path)
        self._write_report(target, None if atlas is None else read_atlas(atlas), fdr, level)
        return target

    def _write_report(self, path: Path, atlas: Atlas | None, fdr: float, level: float) -> "list[Verdict]":
        from pyrogrove.analysis.report.comparison import outcome_verdict, write_comparison
        from pyrogrove.analysis.report.differences import CHOSEN_HERE, difference_verdict, found_atlas

        regions, verdicts = {name: self._regions(name, fdr) for name in self.models}, []
        blocks: list[Any] = []
        for name, model in self.models.items():
            known = model.posterior_.fit, regions[name], self.validations.get(name), atlas
            verdicts.append(outcome_verdict(name, *known, list(model.posterior_.avoidable_caveats)))
        places = atlas or found_atlas({f"{name}, region": x for name, x in regions.items()})
        if places is not None and (differences := self._differences(places, level)):
            names = self._comparable
            caveats = [] if atlas else [CHOSEN_HERE]
            if any(verdict.tone == "warning" for verdict in verdicts):
                caveats.append(
                    "The checks on a fit raise doubts, so do not report a difference as established."
                )
            effects = {name: self._effects(name, places, compared=False).table(level) for name in names}
            how, unit = "between the outcomes", "each outcome's standard deviation"
            found, blocks = difference_verdict(how, effects, differences, unit, fdr, caveats)
            verdicts.insert(0, found)
        if others := [name for name in self.models if name not in self._comparable]:
            blocks.append(f"The effects on {', '.join(others)} are not compared. {_NOT_COMPARABLE}")
        write_comparison(path, verdicts, self.table(fdr), self.plot(fdr), blocks, regions, atlas, level)
        return verdicts

    @property
    def _comparable(self) -> list[str]:
        return [name for name, model in self.models.items() if np.isfinite(model.posterior_.outcome_sd())]

    def _differences(self, atlas: Atlas, level: float) -> dict[str, pd.DataFrame]:
        return {
            f"{a} - {b}": self.difference(a, b, atlas, level) for a, b in combinations(self._comparable, 2)
        }

    def _regions(self, name: str, fdr: float) -> Regions:
        check_fdr(fdr)
        return self._once(name, fdr, lambda posterior: posterior.regions(fdr))

    def _effects(self, name: str, atlas: Atlas, compared: bool = True) -> EffectDraws:
        """Give an outcome's effects in its own standard deviations."""
        model = self.models[name]
        if not np.isfinite(sd := model.posterior_.outcome_sd()):
            raise ValueError(f"The effects on {name!r} cannot be compared. {_NOT_COMPARABLE}")
        if len(getattr(model, "compared_rows", ())) != model.posterior_.fit.rows:
            raise ValueError(
                f"The model of {name!r} was not fitted by `compare_outcomes`, so its rows are unknown."
            )
        effects = self._once(
            name, (atlas, compared), lambda posterior: posterior.effect_draws(atlas, None, compared)
        )
        return replace(effects, draws=effects.draws / sd)

    def _once(self, name: str, key: Any, work: Any) -> Any:
        """A model that has been extended since has another fit."""
        posterior = self.models[name].posterior_
        if (key := (id(posterior.fit), key)) not in self._known:
            self._known[key] = work(posterior), posterior.fit  # kept alive, so that no other takes its id
        return self._known[key][0]
