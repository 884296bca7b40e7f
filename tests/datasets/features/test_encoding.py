import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyrogrove.datasets.features.encoding import Encoding


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "age": [30.0, np.nan, 50.0, 70.0],
            "site": ["b", "a", "c ", "a"],
            "smoker": [True, False, False, True],
            "dose": pd.Categorical([2, 1, 1, 1], categories=[2, 1]),
        }
    )


def test_every_kind_of_column(frame):
    encoding = Encoding.learn(frame, impute=True)
    assert encoding.names == ("age", "age (missing)", "site=a", "site=b", "site=c", "smoker", "dose=1")
    assert_array_equal(encoding.source, [0, 0, 1, 1, 1, 2, 3])
    assert_array_equal(encoding.apply(frame)[:2], [[30, 0, 0, 1, 0, 1, 0], [50, 1, 1, 0, 0, 0, 1]])


def test_covariates_lose_a_reference_level_and_refuse_gaps(frame):
    with pytest.raises(ValueError, match="covariate 'age' is missing.*row 1.*impute"):
        Encoding.learn(frame, impute=False, covariates=True)
    encoding = Encoding.learn(frame.dropna(), impute=False, covariates=True)
    assert encoding.names == ("age", "site=b", "site=c", "smoker", "dose=1")
    with pytest.raises(ValueError, match="covariate 'age' is missing"):
        encoding.apply(frame)


def test_a_row_is_encoded_alone_in_any_column_order_and_dtype(frame):
    encoding = Encoding.learn(frame, impute=True)
    row = pd.DataFrame({"dose": [1.0], "other": ["x"], "smoker": ["False"], "site": ["a"], "age": [None]})
    assert_array_equal(encoding.apply(row), encoding.apply(frame)[[1]])
    with pytest.raises(ValueError, match="'site'"):
        encoding.apply(frame.drop(columns="site"))
    with pytest.raises(ValueError, match="X has 2 features"):
        encoding.apply(np.ones((1, 2)))


def test_an_unseen_level_gets_the_training_mix(frame):
    encoding = Encoding.learn(frame, impute=True)
    new = frame.assign(site=["b", "z", "z", "a"], dose=[2, 1, 9, 1])
    with pytest.warns(UserWarning, match="average effect"):
        matrix, (copies, rows, weights) = encoding.apply(new), encoding.scenarios(new)
    assert_allclose(matrix[1, 2:5], [0.5, 0.25, 0.25])
    assert set(copies[:, 2:].ravel()) == {0, 1}
    assert_allclose([weights[rows == i] @ copies[rows == i] for i in range(4)], matrix)


def test_stray_text_is_an_error_with_its_remedy():
    frame = pd.DataFrame({"age": ["61", "72", "89+", "n/a", "45"]})
    with pytest.raises(ValueError, match=r"'age'.*'89\+' in row 2.*--recode 'age:89\+=89'"):
        Encoding.learn(frame, impute=True)
    mended = frame.replace("89+", "89")
    assert_array_equal(Encoding.learn(mended, impute=True).apply(mended)[:, 0], [61, 72, 89, 66.5, 45])


def test_identifiers_are_left_out_and_not_needed_again():
    frame = pd.DataFrame(
        {"code": ["007", "010", "123", "456"], "patient_id": [4, 3, 2, 1], "lipid": [1, 2, 3, 4]}
    )
    with pytest.warns(UserWarning, match="'code', 'patient_id'"):
        encoding = Encoding.learn(frame, impute=True)
    assert_array_equal(encoding.apply(frame[["lipid"]]), frame[["lipid"]])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"a": [1.0, np.inf]}), "'a' is infinite in row 1"),
        (pd.DataFrame({"a": pd.to_datetime(["2020-01-01", "2020-01-02"])}), "dates"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "named 'a'"),
        (np.ones(3), "Reshape"),
    ],
)
def test_unusable_tables(table, message):
    with pytest.raises(ValueError, match=message):
        Encoding.learn(table, impute=True)
