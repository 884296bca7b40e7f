"""The first screen, the table of characteristics, the count of rows left out, and the methods."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from pyrogrove import BayesianTreeRegressor, BNNRegressor, cross_validate, load
from pyrogrove.analysis.posterior.characteristics import of_levels, of_numbers, of_outcome
from pyrogrove.datasets import read_study
from pyrogrove.models.likelihoods.outcome import Outcome

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module", autouse=True)
def without_figures():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyrogrove.analysis.report.page._png", lambda figure: "")
        yield


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"participant_id": [f"ZQ{at}" for at in range(130)], "age": rng.normal(60, 9, 130)})
    table["score"] = (table["age"] / 3 + rng.normal(size=130)).mask(table.index >= 123)
    table["weight"] = pd.Series(rng.lognormal(4, 0.3, 130)).mask(table.index < 11)
    table["smokes"], table["dose"] = (table.index < 40).astype(int), 777.0 * (table.index == 5)
    table["type"] = ["ZQ-rare"] + ["b"] * 9 + ["a"] * 120
    return read_study(table, outcome="score")


@pytest.fixture(scope="module")
def model(study):
    return BNNRegressor(1, family="gaussian", allow_odd_rows=True, progress=False).fit(study.X, study.y)


@pytest.fixture(scope="module")
def validation(study):
    return cross_validate(Ridge(), study.X[["age"]], study.y, cv=3)


def read(path):
    """The text of the first screen, the cells of the participants' tables by their rows, and the whole text."""
    page = path.read_text(encoding="utf-8")
    tables = page.partition("<h2>Participants")[2].partition("</section>")[0]
    rows = [re.findall("<td[^>]*>(.*?)</td>", line) for line in html.unescape(tables).splitlines()]
    opening, text = (
        " ".join(html.unescape(re.sub("<[^>]*>", " ", part)).split())
        for part in (page.partition("<header")[2].partition("</header>")[0], page)
    )
    return opening, {row[0]: row[1:] for row in rows if row}, text


def test_table_one_agrees_with_pandas_from_the_study_and_from_the_shared_file(model, study, tmp_path):
    _, given, text = read(model.report(tmp_path / "report.html", study=study))
    shared = load(model.save(tmp_path / "model.nc"), private=False)
    _, alone, shared_text = read(shared.report(tmp_path / "report.html"))
    for name, x in (("score (outcome)", study.y), ("age", study.X["age"]), ("weight", study.X["weight"])):
        median, low, high = (f"{x.quantile(q):.3g}" for q in (0.5, 0.25, 0.75))
        counts = [str(x.count()), str(x.isna().sum()), f"{x.mean():.3g} ({x.std():.3g})"]
        assert given[name] == [*counts, f"{median} ({low} to {high})"]
        assert alone["outcome"] == given[name] if x is study.y else alone[name] == [*counts, median]
    for table in (given, alone):
        assert table["smokes: 1"][2] == "40 (32.5%)" and table["dose"][2:] == ["withheld", ""]
        assert table["type: all other levels"][2] == "10 (8.1%)" and "type: b" not in table
    assert "ZQ" not in text + shared_text
    steps = [given[name][0] for name in ("in the study's table", "left out: those with no score", "analysed")]
    assert steps == ["130", "7", "123"] and "Of 130 rows, we excluded 7 with no score." in text
    assert "Missing values of weight were given the training median" in text and "bmj-2023-078378" in text


def test_no_summary_gives_away_one_row():
    assert [line.summary for line in of_levels({"a": 99, "b": 1})] == ["withheld"]
    assert [line.summary for line in of_numbers(np.arange(9.0))] == ["withheld"]
    assert [line.summary for line in of_numbers(np.r_[np.full(50, 7.0), 3, 90])] == ["withheld"]
    assert [line.level for line in of_levels({"a": 9, "b": 2, "c": 2})] == ["a", "all other levels"]


def test_classes_levels_and_events_are_counted():
    labels = pd.Categorical(["mild"] * 5 + ["severe"] * 15, ["mild", "severe"], ordered=True)
    for outcome in (Outcome.of_classes(list(labels), 20), Outcome.of_numbers(labels, 20, "ordinal")):
        assert [line[:3] for line in of_outcome(outcome)] == [
            ("mild", 20, "5 (25.0%)"),
            ("severe", 20, "15 (75.0%)"),
        ]
    times = pd.DataFrame({"time": np.arange(1.0, 21), "event": np.arange(20) < 6})
    summaries = [line.summary for line in of_outcome(Outcome.of_numbers(times, 20, "survival"))]
    assert summaries == ["10.5 (5.92)", "6 (30.0%)", "14 (70.0%)"]


def test_the_first_screen_sets_the_model_beside_its_baselines_and_says_when_it_fails(
    model, validation, tmp_path
):
    opening, scores = (
        read(model.report(tmp_path / "report.html", validation=validation))[0],
        validation.scores(),
    )
    assert (
        f"this model {scores['r2']['model']:.0%}" in opening
        and f"by {scores['mae']['model']:.3g} on" in opening
    )
    assert "model is better" in opening and "Do not rely" not in opening and "not shown to" not in opening
    reversed_ = validation.predictions | {"model": validation.predictions["model"][::-1]}
    opening = read(
        model.report(tmp_path / "report.html", validation=replace(validation, predictions=reversed_))
    )[0]
    assert "Do not rely on these results. The model is not shown to predict new cases" in opening
    assert "model is better" not in opening


def test_unconverged_chains_and_an_untested_model_are_on_the_first_screen_without_jargon(study, tmp_path):
    model = BayesianTreeRegressor(2, chains=2, warmup=5, draws=6, thin=1, selection_sweeps=50, random_state=0)
    opening = read(model.fit(study.X[["age", "weight"]], study.y).report(tmp_path / "report.html"))[0]
    assert "Do not rely on these results. The computation did not settle" in opening
    assert "not tested whether the model predicts" in opening and "to predict the outcome: age" in opening
    assert not re.search("posterior|R-hat|chain|prior|Bayes", opening)


def test_rows_that_the_fit_drops_are_counted_and_do_not_bar_a_validation(tmp_path):
    rng, person = np.random.default_rng(1), np.repeat(np.arange(60), 3)
    own = rng.normal(size=(60, 3))[person]
    X = pd.DataFrame(own[:, :2] + 0.4 * rng.normal(size=(180, 2)), pd.Index(person, name="subject"))
    y = own @ [1, 1, 0.5]
    model, validation = BNNRegressor(1, progress=False).fit(X, y), cross_validate(Ridge(), X.to_numpy(), y)
    for fitted in (model, load(model.save(tmp_path / "model.nc"), private=False)):
        opening, table, _ = read(fitted.report(tmp_path / "report.html", validation=validation))
        assert "60 cases analysed, 120 left out" in opening
        assert (table["given to the model"], table["analysed"]) == (["180"], ["60"])
    with pytest.raises(ValueError, match="other outcomes"):
        model.report(
            tmp_path / "report.html", validation=replace(validation, observed=validation.observed + 1)
        )
