"""Labels that differ only in how they are written are one level."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.features.labels import unify_spellings


def learn(labels, dtype=None, **options):
    table = pd.DataFrame({"a": pd.Series([labels[0], *labels] * 3, dtype=dtype), "b": 0.5})
    return Encoding.learn(table, impute=True, **options), table


@pytest.mark.parametrize("options", [{}, {"dtype": "category"}, {"groupings": "a"}])
@pytest.mark.parametrize(
    "labels",
    [
        ["Yes", "yes", "No"],
        ["New York", "New\u00a0York", "Oslo"],
        ["New York", " new  york", "Oslo"],
        ["Montr\u00e9al", "MONTRE\u0301AL", "Oslo"],
        ["left", "left\u200b", "right"],
        ["M", "m", "F"],
        ["AA", "aa", "AG"],
        ["fMRI", "fmri", "PET"],
    ],
)
def test_two_spellings_are_one_level_in_training_and_after(labels, options):
    encoding, table = learn(labels, **options)
    column = next(column for column in encoding.used if column.levels)
    assert set(column.levels) == {labels[0], labels[2]}
    assert [note.facts for note in encoding.notes] == [{"columns": ["a"]}]
    for known in (encoding, learn(labels[::2], **options)[0]):
        with pytest.warns(UserWarning, match="are one level") as caught:
            matrix = known.apply(table)
        assert_array_equal(matrix[1], matrix[2])
        assert [warning.message.args[0].facts["rows"] for warning in caught] == [[2, 6, 10]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "labels",
    [["AA", "Aa", "aa"], ["AA", "aa"], ["AaBb", "AABB", "aabb", "unknown"], ["Wt/Wt", "Wt/wt", "wt/wt"]],
)
def test_genotypes_keep_their_case(labels):
    encoding, table = learn(labels)
    assert len(np.unique(encoding.apply(table), axis=0)) == len(labels)
    assert unify_spellings(labels, "the outcome") is labels


def test_a_new_genotype_is_no_known_one():
    with pytest.warns(UserWarning, match="levels that the training rows lacked"):
        learn(["AA", "Aa"])[0].apply(pd.DataFrame({"a": ["aa"], "b": 0.5}))


@pytest.mark.parametrize("labels", [["A", "a", "B"], ["CcDEe", "CcDee", "ccdee"]])
def test_case_that_may_have_a_meaning_is_refused_unless_the_column_is_kept(labels):
    with pytest.raises(ValueError, match="may be one level or two"):
        learn(labels)
    assert set(learn(labels, keep="a")[0].used[0].levels) == set(labels)


def test_ordered_levels_keep_their_order():
    order = ["none", "mild", "Mild", "grave"]
    with pytest.warns(UserWarning, match="read 'Mild' as 'mild'"):
        y = unify_spellings(pd.Categorical([*order, "mild"], order, ordered=True), "the outcome")
    assert y.ordered and list(y.categories) == ["none", "mild", "grave"] and list(y.codes) == [0, 1, 1, 2, 1]
