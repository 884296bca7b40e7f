"""Inputs that carry ids meet by id or are refused, and all others meet by position."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import train_test_split

from pyrogrove.datasets.features.matching import match_rows

N = 40
TRUE = np.arange(N) / 2
ORDER = np.random.default_rng(0).permutation(N)
TEXT = pd.Index([f"sub-{row + 1}" for row in range(N)], name="participant_id")
NUMBERS = pd.Index(np.arange(N) * 7 + 1000, name="eid")
VISITS = pd.MultiIndex.from_product([TEXT[: N // 2], [1, 2]], names=["participant_id", "visit"])
FILTERED = pd.Index(np.delete(np.arange(N + 3), [2, 9, 30]))


def frame(index=None):
    return pd.DataFrame({"a": TRUE}, index)


def series(index=None):
    return pd.Series(TRUE, index)


@pytest.mark.parametrize(
    ("X", "y"),
    [
        (frame(TEXT), series(TEXT)),
        (frame(TEXT.rename(None)), series(TEXT.rename("subject"))),
        (frame(NUMBERS), series(NUMBERS.astype(str))),
        (frame(NUMBERS), series(NUMBERS.astype(float))),
        (frame(FILTERED), series(FILTERED)),
        (frame(VISITS), series(VISITS).swaplevel()),
        (frame(TEXT).reset_index(), series(TEXT)),
        (frame(TEXT).reset_index(), series(TEXT.rename(None))),
        (pl.DataFrame({"participant_id": list(TEXT), "a": TRUE}), series(TEXT)),
        (pd.Series("scan.nii", TEXT), series(TEXT)),
    ],
)
def test_the_same_ids_in_another_order_are_matched(X, y):
    with pytest.warns(UserWarning, match="matched by id"):
        assert_array_equal(match_rows(X, y=y.iloc[ORDER])[0], TRUE)


def test_two_frames_are_matched_by_a_column_of_ids():
    table = frame(NUMBERS).reset_index()
    with pytest.warns(UserWarning, match="matched by id"):
        assert_array_equal(match_rows(table, y=table.iloc[ORDER].reset_index(drop=True))[0]["a"], TRUE)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("X", "y"),
    [
        (frame(), series(TEXT)),
        (frame(TEXT), series()),
        (frame(FILTERED), series()),
        (frame(), series(FILTERED[ORDER])),
        (frame(pd.Index(ORDER, name="id")), series()),
        (frame(np.arange(N) % 20), series()),
        (frame(TEXT[np.arange(N) // 2]), series(TEXT[np.arange(N) // 2])),
        (frame(VISITS), series(VISITS.get_level_values(0))),
        (frame(TEXT), series(pd.Index(np.arange(1, N + 1), name="participant_id"))),
        (frame(TEXT), series(NUMBERS)),
        (frame().to_numpy(), series(ORDER)),
        (pl.DataFrame({"a": TRUE}), series(ORDER)),
        train_test_split(frame(FILTERED), series(), random_state=0)[::2],
        train_test_split(frame(TEXT), series(), random_state=0)[::2],
        ([f"maps/{name}_lesion.nii" for name in TEXT], series(TEXT)),
        ([f"maps/scan{row}.nii" for row in ORDER], series(TEXT)),
    ],
)
def test_rows_that_only_their_positions_relate_stay_as_they_are(X, y):
    assert match_rows(X, y=y)[0] is y


@pytest.mark.parametrize(
    ("X", "y", "cause"),
    [
        (frame(ORDER), series(), "row numbers in different orders"),
        (frame(), series(ORDER), "row numbers in different orders"),
        (frame(TEXT)[1:], series(TEXT)[:-1], "y lacks 1 of those in X, such as sub-40"),
        (frame(TEXT)[1:], series(TEXT), "X lacks 1 of those in y, such as sub-1"),
        (frame(TEXT)[:20], series(TEXT)[20:], "different ids"),
        (frame().drop(3), series().drop(7), "different ids"),
        (frame(TEXT), series(pd.Index(ORDER + 1, name="ID")), "different ids"),
        (frame(TEXT[np.arange(N) // 2]), series(TEXT[ORDER // 2]), "sub-1 repeats"),
        (sorted(f"run2/bw{name}_T1.nii" for name in TEXT), series(TEXT), "sub-10_T1.nii stands beside sub-1"),
    ],
)
def test_ids_that_cannot_be_matched_are_refused(X, y, cause):
    with pytest.raises(ValueError, match=cause):
        match_rows(X, y=y)


@pytest.mark.parametrize("X", [frame(), frame().to_numpy()])
def test_two_orders_beside_rows_without_ids_are_refused(X):
    with pytest.raises(ValueError, match="y and groups have the same ids in different orders"):
        match_rows(X, y=series(TEXT), groups=series(TEXT).iloc[ORDER])
