"""A fit in ArviZ, on whichever major version is installed."""

from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from pyrogrove import STGPRegressor, SVNNClassifier, SVNNRegressor
from pyrogrove.analysis.posterior.diagnostics import diagnose
from pyrogrove.analysis.posterior.fit import Fit
from pyrogrove.datasets.simulation import simulate_planted
from pyrogrove.models import Gaussian
from pyrogrove.models.likelihoods.outcome import Outcome

pytestmark = [pytest.mark.arviz, pytest.mark.filterwarnings("ignore")]
SHORT = {"chains": 2, "warmup": 200, "draws": 60, "thin": 4, "progress": False, "random_state": 0}
X, Y, _ = simulate_planted(np.r_[np.zeros(6), np.ones(4)], 60, random_state=0)
AGE = pd.DataFrame({"age": np.random.default_rng(0).normal(50, 9, 60)})
EVERYTHING = {"log_likelihood": True, "posterior_predictive": True, "prior": True}


@pytest.fixture(scope="module")
def data():
    return SVNNRegressor(**SHORT).fit(X, 5 + 3 * Y, covariates=AGE).to_arviz(**EVERYTHING)


def test_groups_and_named_dimensions(data):
    assert data.posterior["covariate_effect"].dims == ("chain", "draw", "covariate")
    assert {"lp", "diverging"} <= set(data.sample_stats.data_vars)
    assert set(data.prior.data_vars) == set(data.posterior.data_vars)
    assert data.prior_predictive["y"].sizes["observation"] == 60
    assert {"noise", "length_scale", "covariate_effect[age]"} <= set(az.summary(data).index)


def test_log_likelihood_and_replicates_are_in_the_outcomes_units(data):
    fitted, noise = data.posterior["fitted"].values, data.posterior["noise"].values[..., None]
    np.testing.assert_allclose(data.log_likelihood["y"], stats.norm.logpdf(5 + 3 * Y, fitted, noise))
    assert ((data.posterior_predictive["y"].values - fitted) / noise).std() == pytest.approx(1, abs=0.05)


def test_loo_and_compare_prefer_the_informative_images(data):
    blind = STGPRegressor(**SHORT).fit(X[::-1], 5 + 3 * Y).to_arviz(log_likelihood=True)
    assert az.loo(data, pointwise=True).pareto_k.shape == (60,)
    assert az.compare({"blind": blind, "images": data}).index[0] == "images"


def test_predictive_checks_plot(data):
    import matplotlib

    matplotlib.use("agg")
    assert (az.plot_ppc if az.__version__.startswith("0.") else az.plot_ppc_dist)(data) is not None


def test_classes():
    labels = np.array(["a", "b", "c"])[np.digitize(Y, [-0.4, 0.4])]
    data = SVNNClassifier(**SHORT).fit(X, labels).to_arviz(**EVERYTHING)
    fitted = data.posterior["fitted"]
    chosen = fitted.sel(category=xr.DataArray(labels, dims="observation"))
    np.testing.assert_allclose(np.exp(data.log_likelihood["y"]), chosen, rtol=1e-6, atol=1e-30)
    shares = [(data.posterior_predictive["y"] == k).mean() for k in range(3)]
    np.testing.assert_allclose(shares, fitted.mean(["chain", "draw", "observation"]), atol=0.02)


def test_saving_computes_the_pointwise_log_likelihood_once(tmp_path, monkeypatch):
    model, calls, compute = STGPRegressor(**SHORT).fit(X, Y), [], Fit.log_likelihood
    monkeypatch.setattr(Fit, "log_likelihood", lambda fit: calls.append(fit) or compute(fit))
    model.save(tmp_path / "model.nc")
    (fit,) = calls
    np.testing.assert_array_equal(fit.total_log_likelihood, compute(fit).sum("observation"))


def test_diagnostics_pass_independent_draws_and_fail_a_stray_chain():
    rng, lead = np.random.default_rng(0), ("chain", "draw")
    posterior = xr.Dataset(
        {
            "fitted": ((*lead, "observation"), rng.normal(size=(4, 200, 5))),
            "noise": (lead, rng.gamma(50, size=(4, 200))),
        }
    )
    fit = Fit(Outcome(Gaussian(), np.zeros(5)), posterior, xr.Dataset(), "exact")
    assert diagnose(fit)["ok"].all() and diagnose(fit).attrs["problems"] == ()
    stray = diagnose(
        replace(fit, posterior=posterior.assign(fitted=posterior["fitted"] + 2 * (posterior["chain"] == 0)))
    )
    assert not stray.loc["fitted", "ok"] and stray.loc["noise", "ok"]
    (problem,) = stray.attrs["problems"]
    assert (
        problem.kind == "not_converged"
        and problem.facts["failed"]["fitted"]["r_hat"] == stray["r_hat"]["fitted"]
    )
    diverged = replace(fit, sample_stats=xr.Dataset({"diverging": (lead, rng.random((4, 200)) < 0.1)}))
    assert diagnose(diverged).attrs["problems"][0].kind == "divergences"
