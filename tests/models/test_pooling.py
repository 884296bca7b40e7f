import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from pyrogrove.models.pooling import pooled


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.integers(0, 6) | st.floats(-1e6, 1e6), min_size=3, max_size=40))
def test_every_pooled_value_is_shared_and_common_ones_stay(values):
    x = np.array(values, float)
    found = pooled(x)
    assert np.unique(found, return_counts=True)[1].min() >= 3
    assert (np.diff(found[x.argsort()]) >= 0).all()
    common = (x[:, None] == x).sum(1) >= 3
    assert (found[common] == x[common]).all()


def test_columns_are_pooled_apart():
    x = np.array([[5, 0], [1, 0], [3, 0], [9, 1], [7, 0], [11, 0], [13, 0]])
    assert pooled(x).T.tolist() == [[3, 3, 3, 10, 10, 10, 10], [0] * 7]
