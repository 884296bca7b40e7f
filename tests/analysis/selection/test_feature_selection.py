import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyrogrove.analysis.selection.features import FeatureEvidence, select_above_null

NAMES = ("a", "b", "c", "unused")


def test_the_three_rules_on_a_null_with_known_quantiles():
    rng = np.random.default_rng(0)
    null = np.column_stack([rng.normal([0.2, 0.2, 0.4], [0.01, 0.02, 0.02], (20_000, 3)), np.zeros(20_000)])
    share = np.array([0.23, 0.238, 0.41, 0.0])
    local, largest, joint = (
        select_above_null(NAMES, share, null, rule, 0.95) for rule in ("local", "global_max", "global_se")
    )
    assert_allclose(local.scores["threshold"], [0.21645, 0.2329, 0.4329, 0], atol=1e-3)
    assert_allclose(largest.scores["threshold"], 0.4329, atol=1e-3)
    assert_allclose(joint.scores["threshold"], [0.2212, 0.2424, 0.4424, 0], atol=1e-3)  # Φ(C)³ = 0.95
    assert_array_equal([local.mask, largest.mask, joint.mask], [[1, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]])


def test_the_table_ranks_and_disagreeing_chains_are_said():
    selection, doubts = FeatureEvidence(NAMES, np.array([[0.9, 1, 0.2, 0], [0.92, 1, 0.3, 0]])).select(0.05)
    assert not doubts
    assert list(selection.table()["feature"]) == ["b", "a"]
    assert list(selection.table(selected_only=False)["selected"]) == [True, True, False, False]
    (doubt,) = FeatureEvidence(NAMES, np.array([[1, 1, 0, 0], [0.4, 1, 1, 0]])).select(0.2)[1]
    assert (doubt.kind, doubt.facts) == ("chains_disagree", {"error": pytest.approx(0.15), "fdr": 0.2})
