"""The splitting, scoring and resuming, with quick scikit-learn estimators standing in for a fit."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict

from pyrogrove import SVNNRegressor, TrainOnOneGroup, cross_validate, permutation_test
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.jobs import run_name


@pytest.fixture
def data():
    X = np.random.default_rng(0).normal(size=(60, 4))
    return X[:, :3], 2 * X[:, 0] + X[:, 3]


class Counted(Ridge):
    """Notes each fit, and stops when `allowed` have been made."""

    fits, allowed = [], np.inf

    def fit(self, X, y):
        if len(self.fits) >= self.allowed:
            raise KeyboardInterrupt
        self.fits.append(len(y))
        return super().fit(X, y)


def test_folds_are_scikit_learns(data):
    result = cross_validate(Ridge(), *data, cv=5, random_state=3)
    expected = cross_val_predict(Ridge(), *data, cv=KFold(5, shuffle=True, random_state=3))
    assert_allclose(result.table()["prediction"], expected)
    assert result.compare()["verdict"].to_dict() == {"no predictors": "better", "ridge regression": "unclear"}


def test_no_baseline_sees_the_rows_it_predicts(data):
    X, y = data
    split = [(np.arange(40), np.arange(40, 60))]
    first = cross_validate(Ridge(), X, y, cv=split)
    X[41:] *= 100
    second = cross_validate(Ridge(), X, np.r_[y[:40], -y[40:]], cv=split)
    for name, predicted in first.predictions.items():
        assert predicted[0] == pytest.approx(second.predictions[name][0])


def test_groups_stay_together(data):
    groups = np.array(list("abcdef")).repeat(10)
    result = cross_validate(Ridge(), *data, groups=groups, cv=3)
    assert pd.Series(result.splits).groupby(groups[result.rows]).nunique().max() == 1


def test_each_large_group_takes_a_turn_at_training(data):
    X, y = data
    groups = np.repeat(["a", "b", "c"], [30, 25, 5])
    result = cross_validate(Ridge(), X, y, groups=groups, cv=TrainOnOneGroup(20))
    assert np.bincount(result.splits).tolist() == [30, 35]
    assert_allclose(result.predictions["model"][:30], Ridge().fit(X[:30], y[:30]).predict(X[30:]))
    assert len(result.scores(by_split=True).xs("model", level="method")) == 2


def test_a_class_that_training_lacks_gets_no_probability(data):
    labels = np.r_[np.where(data[1][:55] > 0, "up", "down"), ["odd"] * 5]
    table = cross_validate(
        LogisticRegression(), data[0], labels, cv=[(np.arange(40), np.arange(40, 60))]
    ).table()
    assert (table["probability_odd"] == 0).all() and (table["prediction"] == table["observed"])[
        :15
    ].mean() > 0.7


@pytest.mark.slow
def test_processes_give_the_serial_result(data):
    runs = [cross_validate(RandomForestRegressor(3), *data, cv=2, n_jobs=n) for n in (1, 2)]
    assert_array_equal(runs[0].predictions["model"], runs[1].predictions["model"])


def test_finished_folds_are_not_redone(data, tmp_path, monkeypatch):
    X, y = data
    monkeypatch.setattr(Counted, "fits", [])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Counted, "allowed", 3)
        cross_validate(Counted(), X, y, resume=tmp_path)
    min(tmp_path.iterdir()).write_bytes(b"damaged")
    resumed = cross_validate(Counted(), X, y, resume=tmp_path)
    assert len(Counted.fits) == 3 + 3
    pd.testing.assert_frame_equal(resumed.scores(), cross_validate(Ridge(), X, y).scores())
    for changed in [(Counted(alpha=2), X, y), (Counted(), X + 1, y), (Counted(), X, -y)]:
        Counted.fits.clear()
        cross_validate(*changed, resume=tmp_path)
        assert len(Counted.fits) == 5


def test_warnings_of_the_folds_are_said_once_and_kept(data):
    with pytest.warns(UserWarning, match="In 3 of 3 folds") as caught:
        result = cross_validate(LogisticRegression(max_iter=1), data[0], data[1] > 0, cv=3)
    assert len(caught) == len(result.problems) == 1


def test_the_permutation_test_finds_signal(data):
    test = permutation_test(Ridge(), *data, permutations=19, cv=3)
    assert test.p_value == 0.05 and test.null_scores.mean() < 0
    assert test.score == pytest.approx(cross_validate(Ridge(), *data, cv=3).scores().loc["model", "r2"])


def test_a_difference_between_groups_is_not_skill_within_them(data):
    groups = np.arange(60) % 6
    X, y = groups[:, None] * 1.0, groups + 0.1 * data[1]
    within = permutation_test(Ridge(), X, y, groups=groups, permutations=9, cv=3)
    assert within.null_scores.min() > 0.9
    among = permutation_test(Ridge(), X, groups, groups=groups, permutations=9, cv=3)
    assert "among groups" in among.null and among.null_scores.mean() < 0.5


@pytest.mark.slow
def test_noise_seldom_earns_a_claim():
    rng, claims, small = np.random.default_rng(0), 0, 0
    for _ in range(100):
        X, y = rng.normal(size=(30, 50)), rng.normal(size=30)
        claims += cross_validate(Ridge(300), X, y).compare().loc["no predictors", "verdict"] == "better"
        small += permutation_test(Ridge(300), X, y, permutations=9, cv=3).p_value <= 0.1
    assert claims <= 5 and 3 <= small <= 19


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 1}, "from 2 to the number of rows"),
        ({"groups": np.arange(60) % 3}, "number of groups, 3"),
        ({"groups": [1, 2]}, "`groups` has 2"),
        ({"groups": [None, *range(59)]}, "row 0 is missing"),
        ({"cv": [(np.arange(40), np.arange(30, 60))]}, "none that it trains on"),
        ({"cv": TrainOnOneGroup()}, "needs `groups`"),
        ({"cv": TrainOnOneGroup(), "groups": np.arange(60) % 3}, "largest has 20"),
        ({"level": 90}, "between 0 and 1"),
        ({"covariates": np.ones((60, 1))}, "Only image estimators"),
    ],
)
def test_mistakes_get_a_clear_error(data, options, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(Ridge(), *data, **options)


def test_a_table_that_joblib_maps_keeps_its_precision(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", float, (6, 2))
    mapped[:] = 1.7e9 + np.arange(12).reshape(6, 2)
    cases = replace(Cases.prepare(Ridge(), mapped, np.arange(6.0), None, None), X=mapped)
    np.testing.assert_array_equal(cases.take(np.array([1, 4])).X, mapped[[1, 4]])


def test_a_search_around_an_image_estimator_is_refused():
    search = GridSearchCV(SVNNRegressor(), {"hidden_units": [1, 2]})
    with pytest.raises(ValueError, match="the image estimator itself"):
        cross_validate(search, np.ones((10, 4, 4)), np.arange(10.0))


def test_an_edited_mask_file_makes_another_run(tmp_path):
    names, cases = set(), Cases(np.zeros((4, 2, 2, 2)), images=True, y=np.zeros(4), ids=np.arange(4))
    for voxels in (3, 4):
        mask = (np.arange(8) < voxels).reshape(2, 2, 2).astype(np.uint8)
        nib.save(nib.Nifti1Image(mask, np.eye(4)), tmp_path / "mask.nii")
        names.add(run_name(SVNNRegressor(mask=tmp_path / "mask.nii"), cases))
    assert len(names) == 2
