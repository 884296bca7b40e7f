import numpy as np
import pandas as pd
import pytest

from pyrogrove.models.likelihoods.checks import class_outcome, regression_outcome


@pytest.mark.parametrize(
    ("check", "y", "message"),
    [
        (regression_outcome, [1.0, np.nan, 2.0], "missing.*row 1"),
        (regression_outcome, [1.0, 2.0], "3 rows and y has 2"),
        (regression_outcome, [2, 2, 2], "constant"),
        (regression_outcome, ["1", "2", "high"], "row 2 holds 'high'"),
        (regression_outcome, [1.0, np.inf, 2.0], "infinity"),
        (class_outcome, ["a", "a", "a"], "one class"),
        (class_outcome, [0.5, 1.0, 2.0], "continuous"),
        (class_outcome, pd.Series(["a", None, "b"]), "missing"),
        (class_outcome, pd.Series(["a", 1, "b"]), "all text"),
    ],
)
def test_clear_errors(check, y, message):
    with pytest.raises(ValueError, match=message):
        check(y, 3)


@pytest.mark.parametrize("y", [["b", "a", "b"], [True, False, True], pd.Categorical([7, 2, 7])])
def test_labels_come_back(y):
    classes, codes = class_outcome(y, 3)
    assert list(classes[codes]) == list(y)
    assert list(codes) == [1, 0, 1]
