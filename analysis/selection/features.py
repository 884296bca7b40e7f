"""Which columns of a table matter: by inclusion probability, or against a permutation null."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pandas as pd

from pyrogrove.analysis.selection.fdr import select_fdr
from pyrogrove.utils.findings import Finding

Rule = Literal["local", "global_max", "global_se"]
RULES = get_args(Rule)


@dataclass(frozen=True)
class FeatureSelection:
    """The columns of a table that a model selected, with the evidence for them.

    Attributes
    ----------
    names : tuple of str
        The name of each input column.
    mask : ndarray of bool, of shape (n_features,)
        Whether each column is selected.
    scores : dict of str to ndarray of shape (n_features,)
        The numbers that the selection rests on, such as the posterior `inclusion_probability`. The first entry ranks
        the features.

    Examples
    --------
    >>> import numpy as np
    >>> from pyrogrove.analysis import FeatureSelection
    >>> scores = {"inclusion_probability": np.array([0.2, 0.99])}
    >>> FeatureSelection(("age", "dose"), np.array([False, True]), scores).table()["feature"].tolist()
    ['dose']
    """

    names: tuple[str, ...]
    mask: np.ndarray
    scores: dict[str, np.ndarray]

    def table(self, *, selected_only: bool = True) -> pd.DataFrame:
        """List the features, strongest first.

        Parameters
        ----------
        selected_only : bool, default=True
            Whether to list only the selected features. If False, all are listed, with a column `selected`.

        Returns
        -------
        DataFrame
            One row for each `feature`, with a column for each of the `scores`.
        """
        table = pd.DataFrame({"feature": self.names, **self.scores})
        table = table[self.mask] if selected_only else table.assign(selected=self.mask)
        return table.sort_values(next(iter(self.scores)), ascending=False, kind="stable", ignore_index=True)


@dataclass(frozen=True, eq=False)
class FeatureEvidence:
    """Each chain's posterior inclusion probabilities, (chains, features), for the columns with these `names`."""

    names: tuple[str, ...]
    by_chain: np.ndarray

    def select(self, fdr: float) -> tuple[FeatureSelection, tuple[Finding, ...]]:
        """Select at a Bayesian false discovery rate, and add a caveat if the chains disagree about the selection."""
        probability, root = self.by_chain.mean(0), np.sqrt(len(self.by_chain))
        mask = select_fdr(probability, fdr)
        error = float(self.by_chain[:, mask].mean(1).std(ddof=1) / root) if mask.any() else 0.0
        errors = self.by_chain.std(0, ddof=1) / root
        scores = {"inclusion_probability": probability, "monte_carlo_error": errors}
        text = (
            "The chains disagree about the selected features: the expected false discovery proportion has a Monte "
            f"Carlo standard error of {error:.2f}, against a level of {fdr:g}. This happens when features carry the "
            "same information. Raise `selection_sweeps`, for example tenfold."
        )
        caveats = (Finding(text, "chains_disagree", {"error": error, "fdr": fdr}),) if error > fdr / 2 else ()
        return FeatureSelection(self.names, mask, scores), caveats


def check_rule(rule: Rule, level: float) -> None:
    """Refuse what `select_above_null` cannot take, before the null is sampled."""
    if rule not in RULES or not 0 < level < 1:
        raise ValueError(f"Choose a rule from {RULES} and a level between 0 and 1; got {rule!r}, {level!r}.")


def select_above_null(
    names: tuple[str, ...], share: np.ndarray, null: np.ndarray, rule: Rule, level: float
) -> FeatureSelection:
    """Select features by their shares of all splits, under a rule of Bleich, Kapelner, George and Jensen (2014).

    `null` holds the shares under permuted outcomes, (permutations, features). "local" asks for more than the
    feature's own `level` quantile; "global_max" for that quantile of each permutation's largest share; and
    "global_se" for the null mean plus C standard deviations, with the least C that keeps every feature at or below
    its threshold in a proportion `level` of the permutations. A feature that is never used is never selected.
    """
    if rule == "local":
        threshold = np.quantile(null, level, axis=0)
    elif rule == "global_max":
        threshold = np.full(len(share), np.quantile(null.max(1), level))
    else:
        mean, sd = null.mean(0), null.std(0, ddof=1)
        largest = ((null - mean) / np.where(sd > 0, sd, 1)).max(1)
        threshold = mean + np.quantile(largest, level, method="inverted_cdf") * sd
    # Under the global rules a share equal to its threshold passes, unless every permutation has that share.
    passes = (share > threshold) | ((rule != "local") & (share == threshold) & (share > null.mean(0)))
    return FeatureSelection(names, passes & (share > 0), {"split_share": share, "threshold": threshold})
