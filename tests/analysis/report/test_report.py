import base64
import re
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from sklearn.linear_model import Ridge

import pyrogrove
from pyrogrove import BayesianTreeClassifier, STGPRegressor, cross_validate
from pyrogrove.analysis import messages
from pyrogrove.analysis.posterior.diagnostics import diagnose
from pyrogrove.analysis.report.verdict import convergence
from pyrogrove.datasets import Study
from pyrogrove.models import Likelihood

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "fixtures" / "write_models.py"))
QUICK = ("SVNNClassifier", "BNTRegressor", "BNNRegressor")
pytestmark = [pytest.mark.arviz, pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")]


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in SCRIPT["SETTINGS"]],
)
def test_a_reloaded_model_reports_in_one_file(tmp_path, name):
    model = pyrogrove.load(SCRIPT["fit"](name).save(tmp_path / "model.nc"))
    page = model.report(tmp_path / "report.html").read_text()
    headings = ["What was found", "How sure it is", "How well it predicts", "Participants", "Verdicts"]
    assert re.findall("<h2>(.*)</h2>", page)[:5] == headings
    assert "predict new cases? <strong>Not tested." in page
    assert bool(re.search(r"converge\? <strong>(No|In part)\.", page)) == bool(
        model.diagnostics().attrs["problems"]
    )
    sources = re.findall('(?:src|href)="([^#"][^"]*)"', page)
    assert sources and all(
        base64.b64decode(s.removeprefix("data:image/png;base64,"))[1:4] == b"PNG" for s in sources
    )
    for caveat in getattr(model, "selection_caveats_", ()):
        assert caveat[:30] in page


def test_repeated_scans_are_a_caveat_and_a_group_is_never_split():
    groups, y = pd.Series([0, 0, 1, 1, 2, 2], list("abcdef")), pd.Series([1.0, 1, 2, 2, 3, 3], list("abcdef"))
    study = Study(pd.DataFrame(), y, groups, pd.DataFrame(), (), None)
    assert "repeated scans" in study.caveats[0] and not replace(study, y=y + np.arange(6)).caveats
    with pytest.raises(ValueError, match="group on both sides"):
        cross_validate(Ridge(), np.eye(6), y, groups=groups, cv=[([0, 2, 4], [1, 3, 5])])


def test_a_fit_sure_of_no_voxel_shows_the_screen_as_no_finding(tmp_path):
    X, y = SCRIPT["example"]("SVNNClassifier")
    model = SCRIPT["fit"]("SVNNClassifier").set_params(warmup=200, draws=50, thin=4).fit(X, np.roll(y, 1))
    assert not len(model.find_regions())
    model._posterior.inclusion = 0.5 * model.space_.mask
    for screened in (0.5, 1.0):
        model._posterior.weight = screened * model.space_.mask
        page = model.report(tmp_path / "report.html").read_text()
        assert "selected? <strong>Nothing." in page and ("not as findings" in page) == (screened == 1)


def test_users_text_stays_text(tmp_path):
    x = np.random.default_rng(0).normal(size=40)
    X, y = pd.DataFrame({"<script>$x_{$`<b>`": x}), np.where(x > 0, "</td><script>", "$\\no$ 脳")
    model = BayesianTreeClassifier(
        2, chains=2, warmup=10, draws=10, thin=1, selection_sweeps=50, random_state=0
    )
    validation = cross_validate(model, X, y, cv=2)
    page = model.fit(X, y).report(tmp_path / "report.html", validation=validation).read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "<b>" not in page
    assert f"accuracy is {validation.scores().loc['model', 'accuracy']:.1%}" in page


class Proportion(Likelihood):
    """A family that the report has never heard of."""

    sites = ("precision_z",)
    known_as, effect_ratio = "example beta", "odds ratio"

    def distribution(self, predictor, latent):
        mean, precision = predictor[..., 0].sigmoid(), 10 * latent["precision_z"].exp()[..., None]
        return dist.Beta(mean * precision + 1e-3, (1 - mean) * precision + 1e-3)

    def parameters(self, latent, scale):
        return {"precision": 10 * latent["precision_z"].exp()}

    def effect_scale(self, classes):
        return "the log odds"


def test_a_new_family_is_reported_in_its_own_terms(tmp_path):
    X, y = SCRIPT["example"]("STGPRegressor-strong")
    y = 1 / (1 + np.exp(-y / 2))
    model = STGPRegressor(family=Proportion(), chains=2, warmup=20, draws=4, thin=1, random_state=0)
    validation = cross_validate(model, X, y, cv=2)
    assert list(validation.scores()) == ["r2", "rmse", "mae", "log_score", "coverage"]
    page = model.fit(X, y).report(tmp_path / "report.html", validation=validation).read_text()
    for words in ("an example beta likelihood", "as an odds ratio", "in the log odds", "<td>precision</td>"):
        assert words in page
    assert "Gaussian suit" not in page and "The noise" not in page


def test_a_validation_of_other_data_is_refused(tmp_path):
    other = cross_validate(Ridge(), np.eye(24), np.arange(24.0))
    with pytest.raises(ValueError, match="other outcomes"):
        SCRIPT["fit"]("BNNRegressor").report(tmp_path / "report.html", validation=other)


def test_a_fit_without_chains_is_not_said_to_have_unconverged_ones():
    fit = replace(SCRIPT["fit"]("BNNRegressor").posterior_.fit, problems=(messages.unsettled_network(3),))
    finding = convergence(fit, diagnose(fit))
    assert (finding.answer, finding.tone) == ("There are none to judge.", "warning")
    assert finding.details[1].kind == "unsettled_network"
