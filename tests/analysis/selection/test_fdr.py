import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyrogrove.analysis.selection.fdr import select_fdr


@pytest.mark.parametrize(
    ("probability", "fdr", "expected"),
    [
        ([0.9, 0.5, 0.99, 0.97], 0.05, [0, 2, 3]),  # running means 0.01, 0.02, 0.047, 0.16
        ([0.9, 0.5, 0.99, 0.97], 0.04, [2, 3]),
        ([0.95], 0.05, [0]),
        ([0.9, 0.8], 0.05, []),
        ([], 0.05, []),
        ([1.0] * 10 + [0.9] * 890, 0.05, range(10)),  # the tied block would break the level
        ([1.0] * 10 + [0.9] * 10, 0.05, range(20)),
        ([1.0] * 99 + [0.0], 0.05, range(99)),
    ],
)
def test_worked_cases(probability, fdr, expected):
    assert np.flatnonzero(select_fdr(probability, fdr)).tolist() == list(expected)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(1, 20), max_size=30), st.floats(0.01, 0.5))
def test_the_selection_meets_the_level_and_cannot_grow(twentieths, fdr):
    probability = np.array(twentieths) / 20
    chosen = select_fdr(probability, fdr)
    assert (1 - probability[chosen]).sum() <= fdr * chosen.sum() + 1e-9
    if not chosen.all():
        assert (1 - probability[probability >= probability[~chosen].max()]).mean() > fdr


@pytest.mark.parametrize(("probability", "fdr"), [([0.5], 5), ([0.5], 0), ([np.nan], 0.1), ([1.2], 0.1)])
def test_bad_input(probability, fdr):
    with pytest.raises(ValueError, match="between 0 and 1"):
        select_fdr(probability, fdr)
