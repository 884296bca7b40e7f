"""Intervals and bands against answers that are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pyrogrove import BNTClassifier, BNTRegressor, STGPClassifier, STGPRegressor, load

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHORT = {"chains": 2, "warmup": 250, "draws": 150, "thin": 2, "random_state": 0, "progress": False}
TREES = {"sweeps": 300, "selection_sweeps": 0, "random_state": 0, "progress": False}
RNG = np.random.default_rng(0)
IMAGES, NOISE = RNG.standard_normal((2400, 4, 4)), RNG.standard_normal(2400)
HALVES, SIGNAL = 1 + np.indices((4, 4))[0] // 2, IMAGES[:, :2].sum((1, 2)) / 8**0.5


def test_with_few_voxels_a_regions_interval_is_that_of_least_squares():
    X, y = IMAGES[:400], 70 + 10 * (SIGNAL + NOISE)[:400]
    table = STGPRegressor(**SHORT).fit(X, y).region_effects(HALVES, level=0.8)
    design, sums = (
        np.column_stack([X.reshape(400, -1), np.ones(400)]),
        np.eye(3)[[*HALVES.ravel() - 1, 2]][:, :2],
    )
    weights, (squares,), *_ = np.linalg.lstsq(design, y)
    error = np.sqrt(squares / 383 * np.diag(sums.T @ np.linalg.inv(design.T @ design) @ sums))
    np.testing.assert_allclose(table["effect"], weights @ sums, atol=0.3 * error.min())
    np.testing.assert_allclose(table["upper"] - table["lower"], 2 * stats.norm.ppf(0.9) * error, rtol=0.15)


@pytest.mark.parametrize(
    "outcome", ["logit", "probit", "classes", "ordinal", "poisson", "student_t", "survival", "people"]
)
def test_every_family_gives_a_regions_effect_on_its_own_scale(outcome):
    X, signal, noise, rng = IMAGES[:600], 0.7 * SIGNAL[:600], NOISE[:600], np.random.default_rng(1)
    cuts, times = np.array([-1.0, 0, 1]), np.exp(signal + noise)
    kind, settings, y, slope = {
        "logit": (STGPClassifier, {}, signal + rng.logistic(size=600) > 0, 1),
        "probit": (STGPClassifier, {"link": "probit"}, signal + noise > 0, 1),
        "classes": (
            STGPClassifier,
            {},
            (np.outer(signal, [1, 0, 0]) + rng.gumbel(size=(600, 3))).argmax(1),
            2 / 3,
        ),
        "ordinal": (
            STGPRegressor,
            {},
            np.searchsorted(cuts, signal + noise),
            stats.norm.pdf(signal[:, None] - cuts).sum(1).mean(),
        ),
        "poisson": (STGPRegressor, {"family": outcome}, rng.poisson(np.exp(signal)), 1),
        "student_t": (STGPRegressor, {"family": outcome}, signal + rng.standard_t(2, 600), 1),
        "survival": (
            STGPRegressor,
            {"family": outcome},
            pd.DataFrame({"time": times.clip(max=2), "event": times < 2}),
            1,
        ),
        "people": (
            STGPRegressor,
            {},
            pd.Series(signal + noise + NOISE[-100:].repeat(6), pd.RangeIndex(100, name="id").repeat(6)),
            1,
        ),
    }[outcome]
    table = kind(**SHORT | {"draws": 60}, **settings).fit(X, y).region_effects(HALVES, 0.99)
    first, second = table.drop_duplicates("label").itertuples()
    truth = slope * 0.7 * 8**0.5
    assert 0.3 * truth < first.lower < truth < first.upper < 1.8 * truth and second.lower < 0 < second.upper


def test_an_images_noise_follows_its_covariates(tmp_path):
    age = np.linspace(20, 80, 400)[np.arange(2400) % 400]
    y, covariates = SIGNAL + NOISE * 3 ** ((age - 50) / 45), pd.DataFrame({"age": age})
    model = STGPRegressor(**SHORT, family="gaussian").fit(IMAGES[:400], y[:400], covariates[:400])
    model = load(model.save(tmp_path / "model.nc"), private=False)
    lower, upper = model.predict_interval(IMAGES[400:], covariates[400:]).T
    covered = (
        pd.Series((lower <= y[400:]) & (y[400:] <= upper)).groupby(pd.qcut(age[400:], 4, labels=False)).mean()
    )
    assert covered.between(0.84, 0.95).all()
    assert "changes with age" in model.report(tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_image_far_from_all_others_is_flagged_and_gets_a_wider_interval():
    model = STGPRegressor(**SHORT | {"draws": 40}).fit(IMAGES[:200], (SIGNAL + NOISE)[:200])
    with pytest.warns(UserWarning, match="unlike that of any training image in image 1"):
        usual, far = np.diff(model.predict_interval(IMAGES[[200, 200]] + np.reshape([0, 3.5], (2, 1, 1))))[
            :, 0
        ]
    assert far > 1.5 * usual


def test_a_neural_trees_bands_hold_the_true_mean(tmp_path):
    rng = np.random.default_rng(2)
    x = rng.uniform(size=(700, 6))
    truth = 2 * np.sin(2 * np.pi * x[:, 0]) + np.exp(2 * x[:, 1])
    model = BNTRegressor(**TREES).fit(x[:200], truth[:200] + rng.normal(size=200))
    model = load(model.save(tmp_path / "model.nc"), private=False)
    lower, upper = np.quantile(draws := model.predict_draws(x[200:]), [0.05, 0.95], axis=0)
    assert 0.8 < np.mean((lower <= truth[200:]) & (truth[200:] <= upper)) < 0.99
    np.testing.assert_allclose(draws.mean(0), model.predict(x[200:]), atol=1e-5)
    assert model.explain(x[200:210]).maps_sd[:, :2].mean() > 0.15


@pytest.mark.parametrize("outcome", ["classes", "score"])
def test_a_neural_trees_draws_keep_their_mean_and_their_scale_through_a_link(outcome):
    x, levels = IMAGES[:300, 0], np.searchsorted([-1, 1], 2 * IMAGES[:300, 0, 0] + NOISE[:300])
    model = (BNTClassifier if outcome == "classes" else BNTRegressor)(**TREES | {"sweeps": 90}).fit(
        x[:200], levels[:200]
    )
    draws, mean = (
        model.predict_draws(x[200:]),
        getattr(model, "predict_proba" if outcome == "classes" else "predict"),
    )
    np.testing.assert_allclose(draws.mean(0), mean(x[200:]), atol=1e-5)
    assert draws.min() >= 0 and draws.max() <= 1 + (outcome == "score") and draws.std(0).mean() > 0.05
