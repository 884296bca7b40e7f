import math

import pytest

from pyrogrove.analysis.metrics import regression_metrics


def test_values_worked_by_hand():
    with pytest.warns(UserWarning, match="1 outcomes of zero"):
        found = regression_metrics([0, 2, 4, 6], [1, 1, 4, 9], n_features=1)
    expected = {"mae": 5 / 4, "mape": 1 / 3, "rmse": math.sqrt(11 / 4), "r2": 9 / 20, "adjusted_r2": 7 / 40}
    assert found == pytest.approx(expected)


def test_adjusted_r2_needs_spare_rows():
    assert math.isnan(regression_metrics([1, 2, 3], [1, 2, 4], n_features=2)["adjusted_r2"])
