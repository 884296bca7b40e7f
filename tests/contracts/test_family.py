"""The likelihood contract: this one module adds families, and they get all that the built-in ones have."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

import pyrogrove
from pyrogrove import STGPRegressor, SVNNRegressor
from pyrogrove.analysis.posterior.loo import leave_one_out
from pyrogrove.models import Gaussian, Likelihood, Poisson
from pyrogrove.models.likelihoods.outcome import Outcome

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# On eight independent voxels with a strong signal, a chain of any family can stall with a true voxel below the
# threshold, and a learnt length scale mixes slowly. These tests are of the family, so their prior has neither trap.
PRIOR = {"length_scale": 0.5, "threshold": 0.0}
SHORT = PRIOR | {"warmup": 400, "draws": 100, "thin": 6, "random_state": 0, "progress": False}
TINY = SHORT | {"warmup": 150, "draws": 20, "thin": 3}


@dataclass(frozen=True)
class StudentT(Likelihood):
    """torch has no distribution function for it, so its intervals are simulated."""

    freedom: float = 3.0
    sites = ("spread_z",)

    def distribution(self, predictor, latent):
        return dist.StudentT(self.freedom, predictor[..., 0], 0.3 * latent["spread_z"].exp()[..., None])


class Varying(Likelihood):
    """Positive outcomes. It has two outputs, and a site that is a vector."""

    sites = {"shift_z": {"part": 2}}
    outputs = 2

    def distribution(self, predictor, latent):
        shift = latent["shift_z"][..., None, :]
        log_spread = 0.1 * predictor[..., 1] + shift[..., 1] - 1
        return dist.LogNormal(predictor[..., 0] + shift[..., 0], log_spread.exp())


def study(rows, seed):
    rng = np.random.default_rng(seed)
    X, age = rng.standard_normal((rows, 8)), rng.normal(60, 10, rows)
    return X, pd.DataFrame({"age": age}), 10 + 3 * X[:, 2:4].sum(1) + 0.2 * age + rng.standard_t(3, rows)


X, AGE, Y = study(120, 0)


@pytest.fixture(scope="module")
def model():
    # On so few voxels a diffuse effect can stand in for the field, and chains move slowly between the two.
    return STGPRegressor(family=StudentT(), diffuse=False, **SHORT).fit(X, Y, AGE)


def test_it_recovers_the_effects_in_the_outcomes_units(model):
    np.testing.assert_allclose(model.effect_, [0, 0, 3, 3, 0, 0, 0, 0], atol=0.35)
    assert np.flatnonzero(model.select().mask).tolist() == [2, 3]
    assert float(model.to_arviz().posterior["covariate_effect"].mean()) == pytest.approx(0.2, abs=0.04)
    assert "spread_z" in model.diagnostics().index


def spread_of(posterior):
    return 0.3 * np.exp(posterior["spread_z"].values[..., None]) * Y.std()


def test_its_intervals_are_the_quantiles_of_its_own_mixture(model):
    posterior, ends = model.to_arviz().posterior, model.predict_interval(X[:10], AGE[:10], level=0.9)
    for end, share in zip(ends.T, (0.05, 0.95), strict=True):
        below = stats.t.cdf(end, 3, posterior["fitted"].values[..., :10], spread_of(posterior)).mean((0, 1))
        np.testing.assert_allclose(below, share, atol=4 * np.sqrt(0.05 * 0.95 / 40_000))
    np.testing.assert_allclose(model.predict_interval(X[7:8], AGE[7:8]), ends[7:8], 1e-5)


@pytest.mark.arviz
def test_its_densities_replicates_and_leave_one_out(model):
    data = model.to_arviz(log_likelihood=True, posterior_predictive=True, prior=True)
    fitted = data.posterior["fitted"].values
    spread = spread_of(data.posterior)
    np.testing.assert_allclose(data.log_likelihood["y"], stats.t.logpdf(Y, 3, fitted, spread), atol=1e-4)
    errors = (data.posterior_predictive["y"].values - fitted) / spread
    assert stats.kstest(errors.ravel(), "t", (3,)).pvalue > 0.001
    loo = leave_one_out(model.posterior_.fit)
    assert loo.reliable and loo.gain > 5 * loo.error


def test_a_fitting_family_does_not_pass_for_skill():
    noise = np.random.default_rng(0).standard_t(2, 120)
    loo = leave_one_out(STGPRegressor(family=StudentT(), **SHORT).fit(X, noise).posterior_.fit)
    assert -8 < loo.gain < 1


def test_cross_validation_the_report_and_planted_outcomes(model, tmp_path):
    estimator = STGPRegressor(family=StudentT(), **SHORT)
    validation = pyrogrove.cross_validate(estimator, X, Y, covariates=AGE, cv=2, resume=tmp_path / "resume")
    assert validation.scores().loc["model", "r2"] > 0.9
    assert validation.scores().loc["model", "coverage"] == pytest.approx(0.9, abs=0.08)
    page = model.report(tmp_path / "report.html", validation=validation).read_text(encoding="utf-8")
    assert "spread z" in page and "StudentT(freedom=3.0)" in page
    planted = pyrogrove.check_calibration(estimator, X, region=np.arange(8) == 5, r2=0.8, repeats=1)
    assert planted.query("method == 'model'")["power"].item() == 1


def test_it_is_saved_but_only_opens_beside_its_class(model, tmp_path, monkeypatch):
    path = model.save(tmp_path / "model.nc")
    again = pyrogrove.load(path)
    assert again.family == StudentT()
    np.testing.assert_array_equal(
        again.predict_interval(X[:3], AGE[:3]), model.predict_interval(X[:3], AGE[:3])
    )
    script = "import sys, pyrogrove; pyrogrove.load(sys.argv[1])"
    alone = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert "it needs the likelihood StudentT" in alone.stderr
    monkeypatch.setattr(
        StudentT, "distribution", lambda self, predictor, _: dist.Normal(predictor[..., 0], 1)
    )
    with pytest.raises(ValueError, match="fitted with another StudentT"):
        pyrogrove.load(path)


def test_a_stopped_run_notices_that_the_familys_code_has_changed(tmp_path, monkeypatch):
    estimator = STGPRegressor(family=StudentT(), **TINY | {"warmup": 10})
    pyrogrove.cross_validate(estimator, X, Y, cv=2, resume=tmp_path / "resume")
    estimator.set_params(checkpoint=tmp_path / "run.pt").fit(X, Y)
    monkeypatch.setattr(
        StudentT, "distribution", lambda self, predictor, _: dist.Normal(predictor[..., 0], 1)
    )
    pyrogrove.cross_validate(estimator, X, Y, cv=2, resume=tmp_path / "resume")
    assert len(list((tmp_path / "resume").iterdir())) == 4
    with pytest.raises(ValueError, match="belongs to a run with other"):
        estimator.fit(X, Y)


def test_several_outputs_and_sites_of_any_shape(tmp_path):
    y = np.exp((Y - Y.mean()) / Y.std())
    fitted = SVNNRegressor(hidden_units=2, family=Varying(), **TINY).fit(X, y, AGE)
    low, high = fitted.predict_interval(X, AGE).T
    assert low.min() > 0 and np.mean((low < y) & (y < high)) > 0.85
    assert fitted.to_arviz().posterior["shift_z"].dims == ("chain", "draw", "part")
    assert fitted.effect_.shape == (8,) and not hasattr(fitted, "class_effect_")
    pyrogrove.load(fitted.save(tmp_path / "model.nc")).report(tmp_path / "report.html")
    with pytest.raises(ValueError, match="Varying needs outcomes in .* row 0 holds -"):
        fitted.fit(X, -y)


def test_a_subclass_of_a_built_in_family_is_not_taken_for_its_parent():
    class Laplace(Gaussian):
        def distribution(self, predictor, latent):
            normal = super().distribution(predictor, latent)
            return dist.Laplace(normal.loc, normal.scale)

    data = STGPRegressor(family=Laplace(), **TINY).fit(X, Y).to_arviz(log_likelihood=True)
    expected = stats.laplace.logpdf(Y, data.posterior["fitted"], data.posterior["noise"].values[..., None])
    np.testing.assert_allclose(data.log_likelihood["y"], expected, atol=1e-4)


class Median(Likelihood):
    def distribution(self, predictor, latent):
        return dist.Cauchy(predictor[..., 0], 1.0)

    def mean(self, predictor):
        return predictor[..., 0]


class Cauchy(Gaussian):
    def distribution(self, predictor, latent):
        return dist.Cauchy(predictor[..., 0], 1.0)


class Doubled(Poisson):
    def distribution(self, predictor, latent):
        return dist.Poisson(2 * self.mean(predictor))


class Tripled(Poisson):
    def mean(self, predictor):
        return 3 * super().mean(predictor)


@pytest.mark.parametrize(("family", "mean"), [(Median, 0.5), (Cauchy, 0.5), (Doubled, 2), (Tripled, 3)])
def test_a_mean_may_take_the_predictor_alone_or_build_on_its_parents(family, mean):
    outcome = Outcome.of_numbers([1, 2, 3], 3, family())
    predictor, latent = outcome.likelihood.at_zero(3)
    predictor += 0 if issubclass(family, Poisson) else 0.5
    assert outcome.expected(predictor, latent).tolist() == [[mean] * 3]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"distribution": lambda _, x, latent: dist.Normal(x, 1.0)}, "must have the batch shape"),
        ({"distribution": lambda _, x, latent: dist.Cauchy(x[..., 0], 1.0)}, "no finite mean"),
        (
            {"distribution": lambda _, x, latent: dist.Normal(x[..., 0], 1.0), "sites": ("output_scale_z",)},
            "Rename",
        ),
    ],
)
def test_a_family_that_breaks_the_contract_is_told_how(members, message):
    with pytest.raises(ValueError, match=message):
        STGPRegressor(family=type("Broken", (Likelihood,), members)(), **TINY).fit(X, Y)


def test_an_end_of_the_support_without_a_finite_density_is_refused():
    class Gamma(Likelihood):
        sites = ("shape_z",)

        def distribution(self, predictor, latent):
            shape = latent["shape_z"].exp()[..., None]
            return dist.Gamma(shape, shape / predictor[..., 0].exp())

    assert Outcome.of_numbers([2, 1e-30, 1], 3, Gamma()).observed.tolist() == [2, 1e-30, 1]
    with pytest.raises(ValueError, match="Gamma has no finite log density at 0, which row 1 holds"):
        Outcome.of_numbers([2, 0, 1], 3, Gamma())


def test_no_global_generator_is_touched(model):
    before = torch.get_rng_state()
    model.predict_interval(X[:2], AGE[:2]), model.to_arviz(posterior_predictive=True)
    assert torch.equal(before, torch.get_rng_state())
