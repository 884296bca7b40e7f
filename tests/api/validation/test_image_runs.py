"""Cross-validation and stability selection of image estimators."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, ShuffleSplit, cross_val_predict

from pyrogrove import STGPRegressor, cross_validate, stability_selection
from pyrogrove.datasets.images.files import ImageFile
from pyrogrove.validation.baselines import _components

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def estimator(**settings):
    return STGPRegressor(
        **{"chains": 2, "warmup": 40, "draws": 20, "thin": 1, "random_state": 0, "progress": False} | settings
    )


def test_folds_equal_separate_fits_but_read_each_image_once(monkeypatch):
    rng, reads, read = np.random.default_rng(0), [], ImageFile.volumes
    lesions = (rng.random((60, 6, 6, 4)) < rng.random((60, 1, 1, 1)) ** 4 / 4).astype(np.uint8)
    X = pd.DataFrame({"image": [nib.Nifti1Image(v, np.eye(4)) for v in lesions], "age": rng.normal(size=60)})
    y = np.sqrt(lesions.sum((1, 2, 3))) + 2 * X["age"]
    expected = cross_val_predict(estimator(voxel_mm=2), X, y, cv=KFold(2, shuffle=True, random_state=0))
    monkeypatch.setattr(ImageFile, "volumes", lambda file: reads.append(1) or read(file))
    result = cross_validate(estimator(voxel_mm=2), X, y, cv=2)
    assert len(reads) == 60
    assert_allclose(result.table()["prediction"], expected, rtol=1e-5)
    r2 = result.scores()["r2"]
    assert r2["covariates and lesion volume"] > 0.999 and 0.2 < r2["covariates alone"] < 0.9


def test_the_lesion_volume_of_an_array_includes_voxels_outside_the_mask():
    rng = np.random.default_rng(0)
    common = rng.random((40, 2, 40)) < 0.1
    rare = np.eye(40, dtype=bool)[:, None] & (rng.random((40, 1, 1)) < np.linspace(0, 1, 8)[:, None])
    lesions = np.concatenate([common, rare], axis=1).astype(float)
    result = cross_validate(estimator(), lesions, np.sqrt(lesions.sum((1, 2))), cv=2)
    assert result.scores().loc["total intensity", "r2"] > 0.999


def test_a_gap_in_a_held_out_image_is_filled_aloud(tmp_path):
    X = np.memmap(tmp_path / "images", np.float32, "w+", shape=(20, 4, 4))
    X[:] = np.random.default_rng(0).normal(size=X.shape)
    y, X[3, 2, 2] = X[:, 0, 0], np.nan
    with pytest.warns(UserWarning, match="imputed by the training mean"):
        assert np.isfinite(cross_validate(estimator(), X, y, cv=2).predictions["model"]).all()
    with pytest.raises(ValueError, match="covariate 'x0' is missing"):
        cross_validate(estimator(), X, y, covariates=X[:, 2, 2:3], cv=2)


def test_the_ridge_baseline_is_ridge_on_voxels():
    rng = np.random.default_rng(0)
    train, test, y = rng.normal(size=(12, 40)), rng.normal(size=(5, 40)), rng.normal(size=12)
    own, other = _components(train, test)
    assert_allclose(
        Ridge(1).fit(own, y).predict(other), Ridge(train.var(0).sum()).fit(train, y).predict(test)
    )


def test_stability_is_the_share_of_subsamples_that_select():
    rng = np.random.default_rng(0)
    X, truth = rng.normal(size=(80, 8, 8)), np.pad(np.ones((3, 3), bool), ((1, 4), (1, 4)))
    y, model = X[:, truth].sum(1) + rng.normal(size=80), estimator(warmup=150, thin=3)
    stable = stability_selection(model, X, y, splits=3, train_size=0.7, fdr=0.4, random_state=1)
    subsamples = [np.sort(rows) for rows, _ in ShuffleSplit(3, train_size=0.7, random_state=1).split(X)]
    expected = np.mean([model.fit(X[rows], y[rows]).select(0.4).mask for rows in subsamples], 0)
    assert_allclose(stable.probability, expected)
    assert_array_equal(stable.mask, expected > 0.6)
    assert stable.probability[truth].mean() > 2 * stable.probability[~truth].mean()
    assert (
        stable.table().loc[0, "sign"] == "positive"
        and stable.to_nifti().get_fdata().sum() == stable.mask.sum()
    )
