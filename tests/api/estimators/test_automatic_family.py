"""At the default family, every answer keeps to the outcome's scale and is in its units."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest

from pyrogrove import BayesianTreeRegressor, BNNRegressor, BNTRegressor, STGPRegressor, cross_validate, load
from pyrogrove.models import Gaussian

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUIET = {"random_state": 0, "progress": False}
SHORT = {"chains": 2, "warmup": 250, "draws": 40, "thin": 3, **QUIET}
MODELS = {
    "images": lambda **more: STGPRegressor(**SHORT | more),
    "neural tree": lambda: BNTRegressor(20, sweeps=60, folds=3, selection_sweeps=0, **QUIET),
    "trees": lambda: BayesianTreeRegressor(20, selection_sweeps=0, **SHORT),
    "network": lambda: BNNRegressor(2, **QUIET),
}
RNG = np.random.default_rng(0)
X, NOISE = RNG.standard_normal((600, 6)), RNG.standard_normal(600)
LATENT = 0.8 * X[:, 0] + 0.6 * NOISE
#: Each outcome, with the ends of its scale.
OUTCOMES = {
    "score": ((91 + 22 * LATENT).round().clip(0, 100), 0, 100),
    "counts": (RNG.poisson(np.exp(X[:, 0] - 0.5)).astype(float), 0, np.inf),
    "skewed": (np.exp(3 + 0.7 * LATENT), 0, np.inf),
}


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("kind", MODELS)
def test_nothing_leaves_the_scale_and_intervals_cover(kind, outcome, tmp_path):
    y, floor, ceiling = OUTCOMES[outcome]
    model = MODELS[kind]().fit(X[:200], y[:200])
    new = np.vstack([X[200:], 6 * X[:20]])
    (low, high), predicted = model.predict_interval(new).T, model.predict(new)
    assert floor <= min(low.min(), predicted.min(), model.predict_draws(new).min())
    assert max(high.max(), predicted.max()) <= ceiling
    assert np.mean((low[:400] <= y[200:]) & (y[200:] <= high[:400])) > 0.84
    assert model.score(X[200:], y[200:]) > 0.35
    assert predicted[:400].mean() == pytest.approx(y[200:].mean(), abs=0.2 * y.std())
    why = model.explain(new[:3])
    np.testing.assert_allclose(why.baseline + why.maps.sum(1) + why.covariates, predicted[:3], rtol=1e-3)
    np.testing.assert_array_equal(
        load(model.save(tmp_path / "model.nc")).predict_interval(new).T, (low, high)
    )


@pytest.mark.parametrize(
    ("outcome", "family"), [("score", "auto"), ("score", "ordinal"), ("counts", "auto"), ("skewed", "auto")]
)
def test_effects_are_changes_in_the_prediction(outcome, family):
    y, x, table = (
        OUTCOMES[outcome][0][:200],
        X[:200],
        pd.DataFrame({"dose": 10 * NOISE[:200] + 5 * X[200:400, 0]}),
    )
    model = MODELS["images"](family=family).fit(x, y, table)

    def change(step, dose):
        return np.mean(model.predict(x + step, table + dose) - model.predict(x - step, table - dose)) / 0.1

    slope = change(0.05 * np.eye(6)[0], 0)
    assert slope > 0.3 * y.std()
    assert model.effect_[0] == pytest.approx(slope, rel=0.01)
    region = model.region_effects(np.array([1, 2, 2, 2, 2, 2])).iloc[0]  # which undoes the prior's shrinkage
    assert region["lower"] < slope < region["upper"] and region["effect"] == pytest.approx(slope, rel=0.1)
    assert float(model.to_arviz().posterior["covariate_effect"].mean()) == pytest.approx(
        change(0, 0.05), rel=0.01
    )


def test_a_lesions_effect_is_in_points():
    lesions = (np.random.default_rng(1).random((200, 6)) < 0.3).astype(float)
    y = (95 - 30 * lesions[:, 0] + 10 * NOISE[:200]).round().clip(0, 100)
    model, one = MODELS["images"](lesion_volume=False).fit(lesions, y), np.eye(6)[:1]
    found = model.region_effects(np.array([1, 2, 2, 2, 2, 2]))["effect"][0]
    assert found == pytest.approx((model.predict(one) - model.predict(0 * one))[0], rel=0.05)
    assert found == pytest.approx(-28, abs=5)


@pytest.mark.parametrize("kind", ["images", "network"])
def test_a_plain_gaussian_is_fitted_as_one_and_passes_its_range(kind):
    y = 100 + 10 * LATENT[:200]
    chosen, named = (
        MODELS[kind]().fit(X[:200], y),
        MODELS[kind]().set_params(family="gaussian").fit(X[:200], y),
    )
    np.testing.assert_array_equal(chosen.predict_interval(X[200:]), named.predict_interval(X[200:]))
    assert chosen.predict_interval(5 * np.eye(6)[:1])[0, 1] > y.max()


def test_an_outcome_that_is_skewed_by_its_images_alone_is_hardly_warped():
    x = np.exp(X)
    y = 5 + x[:, 0] + 0.2 * NOISE
    model = MODELS["images"]().fit(x[:200], y[:200])
    assert model.posterior_.fit.outcome.warp is not None and model.score(x[200:], y[200:]) > 0.97


@pytest.mark.parametrize(
    ("outcome", "said"),
    [("score", "rows at its ceiling of 100"), ("counts", "a count or a score"), ("skewed", "is skewed")],
)
def test_the_report_says_what_was_chosen_unless_a_family_was_named(outcome, said, tmp_path):
    for family in ("auto", "gaussian"):
        model = BNNRegressor(1, family=family, **QUIET).fit(X[:100], OUTCOMES[outcome][0][:100])
        page = model.report(tmp_path / "report.html").read_text(encoding="utf-8")
        assert ("How was the outcome modelled?" in page and said in page) == (family == "auto")


@pytest.mark.parametrize("outcome", ["score", "skewed"])
def test_each_fold_chooses_from_its_own_rows_and_keeps_the_baselines(outcome):
    y, split = OUTCOMES[outcome][0][:200].copy(), [(np.arange(150), np.arange(150, 200))]
    found = cross_validate(MODELS["network"](), X[:200], y, cv=split)
    plain = cross_validate(MODELS["network"]().set_params(family="gaussian"), X[:200], y, cv=split)
    assert found.measure == "r2" and np.isfinite(found.scores().loc["model", "log_score"])
    pd.testing.assert_series_equal(found.scores()["r2"].drop("model"), plain.scores()["r2"].drop("model"))
    y[150:] = -3.5 * y[150:]
    other = cross_validate(MODELS["network"](), X[:200], y, cv=split)
    np.testing.assert_array_equal(other.interval, found.interval)


def test_a_student_t_refuses_the_ties_that_would_collapse_it():
    y = np.where(NOISE < 0.5, 0, np.ceil(np.exp(1.5 + 0.5 * X[:, 0])))
    with pytest.raises(ValueError, match=r"too many ties.*\d\d% of the rows hold 0"):
        BNTRegressor(family="student_t").fit(X, y)


def test_a_subclass_of_gaussian_predicts_the_mean_of_its_own_distribution():
    class LogNormal(Gaussian):
        def distribution(self, predictor, latent):
            return dist.LogNormal(predictor[..., 0], self.log_noise(latent).exp()[..., None])

    y = OUTCOMES["skewed"][0]
    model = MODELS["images"](family=LogNormal()).fit(X[:200], y[:200])
    assert model.predict(X[200:]).mean() == pytest.approx(y[200:].mean(), rel=0.1)
