"""The forms of a survival outcome, its score and its folds."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedKFold

from pyrogrove import BNNRegressor
from pyrogrove.models.likelihoods.outcome import Outcome
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.splits import make_folds, make_subsamples

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 2))
Y = pd.DataFrame({"time": np.exp(3 + X[:, 0]), "event": np.arange(40) < 5})
MODEL = BNNRegressor(family="survival", chains=2, warmup=20, draws=4, thin=1, random_state=0, progress=False)


def read(y):
    return Outcome.of_numbers(y, 40, "survival").observed


@pytest.mark.parametrize("names", [("time", "status"), ("days", "dead"), ("time", "event")])
@pytest.mark.parametrize("kind", [bool, int, float])
@pytest.mark.parametrize("step", [1, -1])
def test_records_are_read_in_either_order(names, kind, step):
    records = Y.astype({"event": kind}).set_axis(names, axis=1).iloc[:, ::step].to_records(index=False)
    np.testing.assert_array_equal(read(records), np.where(Y["event"], Y["time"], -Y["time"]))


@pytest.mark.parametrize(
    "y",
    [
        Y.assign(entry=1.0),
        Y.assign(weight=2),
        Y.assign(start=0).to_records(index=False),
        Y.assign(start=0).rename(columns={"time": "stop"}),
    ],
)
def test_late_entry_is_refused(y):
    with pytest.raises(ValueError, match="Late entry"):
        read(y)


def test_a_column_of_ids_does_no_harm():
    np.testing.assert_array_equal(read(Y.assign(id="someone")), read(Y))


@pytest.mark.parametrize("gap", [np.nan, np.inf, 0])
def test_censored_rows_need_their_times(gap):
    with pytest.raises(ValueError, match="35 censored rows have no time, first row 5.*last follow-up"):
        read(Y.assign(time=Y["time"].where(Y["event"], gap)))


@pytest.mark.parametrize("time", [pd.date_range("2020-01-01", periods=40), pd.to_timedelta(range(40), "D")])
def test_dates_are_no_outcome(time):
    for y, family in ((Y.assign(time=time), "survival"), (pd.Series(time), "auto")):
        with pytest.raises(ValueError, match="dates or durations"):
            Outcome.of_numbers(y, 40, family)


@pytest.mark.filterwarnings("ignore")
def test_tied_times_have_a_concordance_but_cannot_be_learnt_from():
    model, tied = MODEL.fit(X, Y), Y.assign(time=90.0)
    predicted = model.predict(X)
    assert model.score(X, tied) == pytest.approx((predicted[:5, None] < predicted[5:]).mean())
    assert np.isnan(model.score(X[:5], tied[:5])) and np.isnan(model.score(X[:1], tied[:1]))
    with pytest.raises(ValueError, match="time is constant"):
        read(tied)


def cases(y=Y, groups=None):
    return Cases.prepare(MODEL, X, y, None, groups)


@pytest.mark.parametrize("seed", range(3))
def test_splits_share_out_the_events(seed):
    for cv, groups in ((5, None), (5, np.arange(40) % 20), (StratifiedKFold(5), None)):
        folds = make_folds(cv, cases(groups=groups), seed)[0]
        assert [Y["event"][test].sum() for _, test in folds] == [1] * 5
    assert {Y["event"][rows].sum() for rows in make_subsamples(cases(), 10, 0.6, seed)} == {3}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cv", [10, 40])
def test_there_may_be_more_folds_than_events(cv):
    assert len(make_folds(cv, cases(), 0)[0]) == cv


def test_a_split_that_trains_on_no_event_is_named():
    with pytest.raises(ValueError, match=r"training rows of split \d have no event"):
        make_folds(3, cases(groups=np.arange(40) // 14), 0)
