"""The four image estimators, through their public methods."""

import pickle
import random

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV

from pyrogrove import STGPClassifier, STGPRegressor, SVNNClassifier, SVNNRegressor
from pyrogrove.datasets.simulation import simulate_planted
from pyrogrove.inference import HMC, NUTS, SGLD, SVI
from pyrogrove.models import ModifiedSquaredExponential

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TINY = {"chains": 2, "warmup": 30, "draws": 10, "thin": 2, "progress": False, "random_state": 0}
SHORT = TINY | {"warmup": 400, "draws": 60, "thin": 8}
EFFECT = np.zeros((12, 12))
EFFECT[2:6, 5:10] = 1
X, Y, TRUTH = simulate_planted(EFFECT, 500, r2=0.85, random_state=0)
TRAIN, TEST = slice(0, 150), slice(150, None)
RNG = np.random.default_rng(1)
COVARIATES = pd.DataFrame({"age": RNG.normal(60, 10, 500), "sex": RNG.choice(["F", "M"], 500)})
SHIFTED = 10 + Y + 0.1 * COVARIATES["age"].to_numpy() - 2 * (COVARIATES["sex"] == "M").to_numpy()


@pytest.fixture(scope="module")
def fitted():
    model = SVNNRegressor(**SHORT | {"warmup": 600, "thin": 25})
    return model.fit(X[TRAIN], SHIFTED[TRAIN], covariates=COVARIATES[TRAIN])


def test_predictions_and_intervals_hold_on_new_rows(fitted):
    assert fitted.score(X[TEST], SHIFTED[TEST], covariates=COVARIATES[TEST]) > 0.9
    low, high = fitted.predict_interval(X[TEST], covariates=COVARIATES[TEST], level=0.9).T
    assert 0.82 < np.mean((low <= SHIFTED[TEST]) & (SHIFTED[TEST] <= high)) < 0.96


def test_effects_are_in_the_users_units(fitted):
    effects = fitted.to_arviz().posterior["covariate_effect"].mean(["chain", "draw"]).to_series()
    assert effects.to_dict() == pytest.approx({"age": 0.1, "sex=M": -2}, rel=0.1)
    nudged = X[TRAIN].copy()
    nudged[:, 3, 7] += 0.01
    change = fitted.predict(nudged, COVARIATES[TRAIN]) - fitted.predict(X[TRAIN], COVARIATES[TRAIN])
    assert fitted.effect_[3, 7] == pytest.approx(change.mean() / 0.01, rel=0.02)
    assert 0 < fitted.effect_sd_[3, 7] < fitted.effect_[3, 7]


def test_selection_finds_the_region_within_the_first_stages_screen(fitted):
    selected, screened = fitted.select(fdr=0.05).mask, fitted.select(fdr=0.05, stage="weight").mask
    assert selected[TRUTH].mean() > 0.6 and TRUTH[selected].mean() > 0.85
    assert screened[selected].all() and screened.sum() > selected.sum()
    assert fitted.select(smallest_effect=0.7).mask.sum() < selected.sum()
    assert np.all(fitted.inclusion_probability_ <= fitted.weight_probability_ + 1e-12)
    assert len(fitted.plot_maps(TRUTH).axes) >= 3


def test_a_row_is_predicted_alone_as_among_others(fitted, monkeypatch):
    together = fitted.predict(X[:9], COVARIATES[:9])
    assert fitted.predict(X[4:5], COVARIATES[4:5])[0] == pytest.approx(together[4], rel=1e-6)
    monkeypatch.setattr("pyrogrove.posteriors.images._ROWS_AT_ONCE", 4)
    np.testing.assert_allclose(fitted.predict(X[:9], COVARIATES[:9][["sex", "age"]]), together, rtol=1e-6)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(fitted)).predict(X[:4], COVARIATES[:4]), together[:4]
    )


@pytest.mark.parametrize(
    "model",
    [
        SVNNClassifier(**SHORT),
        SVNNClassifier(activation="tanh", dense_layers=(4,), **SHORT),
        STGPClassifier(link="probit", **SHORT),
        STGPClassifier(kernel=ModifiedSquaredExponential(0.01, 10, 12), prior_inclusion=0.3, **SHORT),
    ],
)
def test_two_classes(model):
    labels = np.where(Y > 0, "high", "low")
    model = clone(model).fit(X[TRAIN], labels[TRAIN])
    assert list(model.classes_) == ["high", "low"]
    np.testing.assert_allclose(model.predict_proba(X[TEST]).sum(1), 1)
    assert model.score(X[TEST], labels[TEST]) > 0.78
    assert model.effect_[TRUTH].mean() < 0  # towards the second class, "low"


@pytest.mark.parametrize("estimator", [SVNNClassifier, STGPClassifier])
def test_three_classes(estimator):
    labels = np.digitize(Y, [-0.45, 0.45])
    model = estimator(**SHORT).fit(X[TRAIN], labels[TRAIN], covariates=COVARIATES[TRAIN])
    assert model.score(X[TEST], labels[TEST], covariates=COVARIATES[TEST]) > 0.58
    low, _, high = model.class_effect_[:, TRUTH].mean(1)
    assert low < 0 < high


@pytest.mark.parametrize("estimator", [SVNNRegressor, STGPRegressor])
def test_counts(estimator):
    counts = np.random.default_rng(0).poisson(8 * np.exp(0.5 * Y))
    with pytest.warns(UserWarning, match="vary over twice as much"):
        model = estimator(family="poisson", **SHORT).fit(X[TRAIN], counts[TRAIN])
    assert model.score(X[TEST], counts[TEST]) > 0.4
    low, high = model.predict_interval(X[TEST]).T
    assert np.all(low == low.round()) and np.mean((low <= counts[TEST]) & (counts[TEST] <= high)) > 0.82


@pytest.mark.parametrize(
    ("inference", "length"),
    [
        ("sghmc", {"batch_size": 50, "warmup": 900}),
        ("psgld", {"warmup": 900}),
        (SGLD(), {"warmup": 6000}),
        (NUTS(max_tree_depth=4), {"warmup": 50, "draws": 15, "thin": 1}),
        (HMC(max_steps=20), {"warmup": 50, "draws": 15, "thin": 1}),
        (SVI(guide="low_rank", rank=2), {"warmup": 400, "thin": 1}),
        ("map", {"draws": 1}),
    ],
    ids=str,
)
def test_every_back_end_fits(inference, length):
    model = SVNNRegressor(inference=inference, **SHORT | length).fit(X[TRAIN], Y[TRAIN])
    assert model.score(X[TEST], Y[TEST]) > 0.55
    assert model.draws_["coefficients"].dims == ("chain", "draw", "unit", "basis_function")


def test_a_mask_its_voxels_and_their_coordinates_are_one_fit():
    mask = np.ones((12, 12), bool)
    mask[5:7, :3] = False
    on_grid = SVNNRegressor(mask=mask, **TINY).fit(X[:40], Y[:40])
    packed = SVNNRegressor(mask=mask, **TINY).fit(X[:40, mask], Y[:40])
    points = SVNNRegressor(coordinates=np.argwhere(mask), **TINY).fit(X[:40, mask], Y[:40])
    np.testing.assert_array_equal(packed.predict(X[:5, mask]), on_grid.predict(X[:5]))
    np.testing.assert_allclose(points.predict(X[:5, mask]), on_grid.predict(X[:5]))
    np.testing.assert_allclose(points.weight_probability_, on_grid.weight_probability_[mask])
    np.testing.assert_allclose(points.effect_, on_grid.effect_[mask])
    # At an edge, a point's four nearest include diagonals. Clusters can then merge, which only raises their peaks.
    assert (points.inclusion_probability_ <= on_grid.inclusion_probability_[mask]).all()
    assert not on_grid.weight_probability_[~mask].any()


@pytest.mark.parametrize("shape", [(1,), (3,), (40,), (5, 4, 3), (6, 1, 5)])
def test_curves_and_volumes(shape):
    images = np.random.default_rng(0).normal(size=(30, *shape))
    model = SVNNRegressor(**TINY).fit(images, Y[:30])
    assert model.inclusion_probability_.shape == shape and np.isfinite(model.predict(images)).all()


def test_a_constant_voxel_is_never_selected():
    images = X[TRAIN].copy()
    images[:, 3, 7] = 5
    model = STGPRegressor(mask=np.ones((12, 12), bool), **SHORT).fit(images, Y[TRAIN])
    assert model.weight_probability_[3, 7] == model.effect_[3, 7] == 0 < model.inclusion_probability_[3, 6]


def test_units_change_nothing():
    plain = SVNNRegressor(**TINY).fit(X[:40], Y[:40])
    scaled = SVNNRegressor(**TINY).fit(X[:40] * 2.0**-30, 1024 * Y[:40])
    np.testing.assert_allclose(scaled.predict(X[:5] * 2.0**-30), 1024 * plain.predict(X[:5]), rtol=1e-5)
    np.testing.assert_array_equal(scaled.inclusion_probability_, plain.inclusion_probability_)


def test_scikit_learn_searches_units_threshold_and_kernel_with_covariates():
    frame = COVARIATES[:45].assign(image=list(X[:45]))
    grid = {"hidden_units": [2, 3], "threshold": [1.0], "kernel": ["exponential", "squared_exponential"]}
    search = GridSearchCV(SVNNRegressor(**TINY), grid, cv=2, error_score="raise").fit(frame, SHIFTED[:45])
    assert len(set(search.cv_results_["mean_test_score"])) == 4
    np.testing.assert_array_equal(
        search.predict(frame), search.best_estimator_.predict(X[:45], COVARIATES[:45])
    )


@pytest.mark.parametrize("inference", ["auto", NUTS(max_tree_depth=2), "svi"], ids=str)
def test_fits_leave_each_other_and_the_user_alone(inference):
    def snapshot():
        store = {name: value.item() for name, value in pyro.get_param_store().items()}
        states = torch.get_rng_state(), np.random.get_state()[1], random.getstate()  # noqa: NPY002
        return states[0].tolist(), states[1].tolist(), states[2], store, torch.get_num_threads()

    with pyro.get_param_store().scope():
        pyro.param("loc", torch.tensor(3.0))
        before = snapshot()
        first = SVNNRegressor(inference=inference, **TINY).fit(X[:30], Y[:30])
        predicted = first.predict(X[:5])
        other = SVNNRegressor(inference=inference, **TINY | {"random_state": None}).fit(X[:30], Y[:30])
        assert snapshot() == before
    torch.rand(3)
    again = SVNNRegressor(inference=inference, n_jobs=2, **TINY).fit(X[:30], Y[:30])
    assert again.draws_.equals(first.draws_) and not other.draws_.equals(first.draws_)
    np.testing.assert_array_equal(first.predict(X[:5]), predicted)


def test_a_short_run_and_a_dead_chain_are_said_aloud():
    with pytest.warns(ConvergenceWarning, match="have not converged.*`model.extend"):
        model = SVNNRegressor(**TINY).fit(X[:60], Y[:60])
    table = model.diagnostics()
    assert {"fitted", "log_likelihood", "noise", "length_scale", "inclusion_map"} <= set(table.index)
    assert not table["ok"].all()
    # Each image has its negative, with the same outcome. No linear weight then helps, so the mode has none.
    images, outcome = np.concatenate([X[:30], -X[:30]]), np.tile(Y[:30], 2)
    linear = STGPRegressor(inference="map", prior_inclusion=0.02, progress=False, random_state=0, warmup=400)
    with pytest.warns(
        ConvergenceWarning, match=r"Chain \d+ is dead"
    ):  # one start in four ends wholly without weights
        linear.set_params(chains=24).fit(images, outcome)


def test_the_progress_bar(capsys):
    SVNNRegressor(**TINY | {"progress": True}).fit(X[:20], Y[:20])
    assert "50/50" in capsys.readouterr().err


def test_large_draws_are_bounded_without_shortening_the_chain(monkeypatch):
    monkeypatch.setattr("pyrogrove.fitting.run_length._DRAW_BYTES", 1)
    monkeypatch.setattr("pyrogrove.inference.samplers.sghmc.SGHMC.most_steps", 0)
    for given, length in (({}, (50, 68)), ({"thin": 2}, (25, 2))):
        model = SVNNRegressor(chains=1, warmup=0, progress=False, **given).fit(X[:20], Y[:20])
        assert (model.draws_.sizes["draw"], model.posterior_.final_state.thin) == length


def test_a_data_frame_of_voxels_is_matched_by_name():
    frame = pd.DataFrame(X[:30, 3]).add_prefix("v")
    model = STGPRegressor(**TINY).fit(frame, Y[:30])
    np.testing.assert_array_equal(model.predict(frame.iloc[:, ::-1]), model.predict(frame))
    with pytest.raises(ValueError, match="such as 'v4'"):
        model.predict(frame.drop(columns="v4"))


def test_odd_covariates():
    model = STGPRegressor(**TINY).fit(X[:30], Y[:30], pd.Categorical([1, 2, 3] * 10))
    assert model.to_arviz().posterior.sizes["covariate"] == 2
    with pytest.warns(UserWarning, match=r"\['site'\] are constant"):
        model.fit(X[:30], Y[:30], COVARIATES[:30].assign(site=1))
    assert list(model.to_arviz().posterior["covariate"]) == ["age", "sex=M"]


def test_selecting_under_a_dense_prior_warns():
    with pytest.warns(UserWarning, match="even from pure noise"):
        SVNNRegressor(threshold=0.5, **TINY).fit(X[:30], Y[:30]).select()


def test_ctrl_c_after_sampling_keeps_the_draws_and_no_mixture_of_fits(monkeypatch, tmp_path):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    model = SVNNRegressor(**TINY).fit(X[:30], Y[:30])
    before = model.predict(X[:2])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pyrogrove.fitting.images.summary_and_slopes", interrupt)
        model.fit(X[:40], Y[:40])
    np.testing.assert_array_equal(model.predict(X[:2]), before)
    monkeypatch.setattr("pyrogrove.inference.samplers.langevin.Langevin.step", interrupt)
    assert model.set_params(checkpoint=next(tmp_path.glob("*/*.pt"))).fit(X[:40], Y[:40]).predict(
        X[:2]
    ).shape == (2,)


def with_nan(array, *index):
    array = np.array(array, dtype=float)
    array[index] = np.nan
    return array


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (SVNNRegressor(mask=TRUTH), (with_nan(X, 3, 3, 7), Y), "NaN"),
        (SVNNRegressor(), (X, with_nan(Y, 4)), "missing.*row 4"),
        (SVNNRegressor(), (X, Y, with_nan(COVARIATES[["age"]], 2)), "covariate"),
        (SVNNRegressor(), (X[:, 0, 0], Y), "shape"),
        (SVNNRegressor(), (X.reshape(500, 2, 6, 3, 4), Y), "shape"),
        (SVNNRegressor(mask=np.ones((5, 5), bool)), (X, Y), "shape"),
        (SVNNRegressor(), (X, Y[:-1]), "500 rows and y has 499"),
        (SVNNRegressor(), (X, Y, COVARIATES[:10]), "500 images but 10 rows"),
        (SVNNRegressor(), (X, np.ones(500)), "constant"),
        (SVNNRegressor(), (np.ones((500, 9)), Y), "same"),
        (SVNNClassifier(), (X, np.ones(500)), "one class"),
        (SVNNClassifier(), (X[:4], ["a", "b", np.nan, "a"]), "missing.*row 2"),
        (SVNNRegressor(coordinates=np.eye(4)), (X[:, 0, :4], Y), "d from 1 to 3"),
        (SVNNRegressor(threshold=5), (X, Y), "switches every weight off"),
        (SVNNRegressor(threshold=1, prior_inclusion=0.1), (X, Y), "not both"),
        (SVNNRegressor(prior_inclusion=0), (X, Y), "prior_inclusion must"),
        (SVNNRegressor(length_scale=-1), (X, Y), "length_scale must"),
        (SVNNRegressor(kernel="cubic"), (X, Y), "kernel must"),
        (SVNNRegressor(grid="coarse"), (X, Y), "grid must"),
        (SVNNRegressor(activation="gelu"), (X, Y), "activation must"),
        (SVNNRegressor(hidden_units=0), (X, Y), "hidden_units"),
        (SVNNRegressor(dense_layers=64), (X, Y), "dense_layers must"),
        (SVNNRegressor(family="poisson"), (X, Y), "needs counts"),
        (STGPClassifier(link="probit"), (X, np.arange(500) % 3), "two classes"),
        (SVNNRegressor(), (COVARIATES, Y), "column 'image'"),
        (SVNNRegressor(draws=10**9), (X, Y), "needs about .* GB"),
    ],
)
def test_bad_input_fails_before_any_sampling(model, arguments, message, monkeypatch):
    monkeypatch.setattr("pyrogrove.inference.loop.Loop.start", lambda *a, **k: pytest.fail("sampling began"))
    with pytest.raises((ValueError, MemoryError), match=message):
        model.fit(*arguments)


def test_bad_input_at_prediction(fitted):
    with pytest.raises(ValueError, match="cannot predict without"):
        fitted.predict(X[:3])
    with pytest.raises(ValueError, match="shape"):
        fitted.predict(X[:3, :5], COVARIATES[:3])
    with pytest.raises(ValueError, match="level must"):
        fitted.predict_interval(X[:3], COVARIATES[:3], level=90)
    with pytest.raises(NotFittedError):
        SVNNClassifier().predict(X[:3])


@pytest.mark.gpu
@pytest.mark.parametrize("inference", ["sghmc", "svi"])
def test_a_fit_on_a_gpu_leaves_nothing_there(inference):
    model = SVNNRegressor(inference=inference, device="cuda", **SHORT).fit(X[TRAIN], Y[TRAIN])
    assert model.score(X[TEST], Y[TEST]) > 0.55
    assert b"cuda:" not in pickle.dumps(model)
