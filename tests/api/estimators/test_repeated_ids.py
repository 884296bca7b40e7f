"""Ids that repeat are modelled and kept together without being asked, and sites are no quantities."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor

from pyrogrove import BayesianTreeRegressor, BNNRegressor, STGPRegressor, cross_validate, load
from pyrogrove.cli.app import main
from pyrogrove.datasets.features.encoding import Encoding

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK = {"random_state": 0, "progress": False}
FOREST = QUICK | {"n_trees": 10, "chains": 1, "warmup": 20, "draws": 10, "thin": 1, "selection_sweeps": 1200}
RNG = np.random.default_rng(0)
PERSON, TIME = np.repeat(np.arange(40), 6), np.tile(np.arange(6.0), 40)
MARKERS = pd.DataFrame(RNG.normal(size=(40, 4))[PERSON]).add_prefix("marker")
MARKERS.iloc[:, 2:] += 0.05 * RNG.normal(size=(240, 2))
OWN, NOISE = RNG.normal(size=(2, 40))[:, PERSON], 0.2 * RNG.normal(size=240)
Y, IDS = OWN[0] + NOISE, pd.Index(PERSON + 1, name="participant_id")


@pytest.mark.parametrize(
    ("table", "groupings"),
    [
        (MARKERS.set_axis(IDS), ["participant_id"]),
        (MARKERS.set_axis(pd.MultiIndex.from_arrays([IDS, TIME], names=["who", "visit"])), ["who"]),
        (MARKERS.assign(record_id=PERSON), ["record_id"]),
        (MARKERS.assign(mouse=[f"m{at}" for at in PERSON]), ["mouse"]),
        (MARKERS.assign(subject=PERSON).set_axis(IDS), ["subject"]),
        (MARKERS.set_axis(PERSON), []),
        (MARKERS.assign(visit=[f"visit {at % 12}" for at in range(240)]), []),
        (MARKERS.assign(age=PERSON + 20), []),
    ],
)
def test_which_ids_become_groupings(table, groupings):
    assert list(Encoding.learn(table, impute=True).groupings) == groupings


@pytest.mark.parametrize("place", ["index", "column", "outcome"])
def test_people_get_intercepts_and_new_rows_need_no_ids(place, tmp_path):
    X = {
        "index": MARKERS.set_axis(IDS),
        "column": MARKERS.assign(participant_id=IDS),
        "outcome": MARKERS.to_numpy(),
    }[place]
    model = load(
        BNNRegressor(**QUICK)
        .fit(X, pd.Series(Y, IDS) if place == "outcome" else Y)
        .save(tmp_path / "model.nc")
    )
    assert model.n_features_in_ == X.shape[1] and model.to_arviz().posterior["group_share"].mean() > 0.8
    known, new = (np.diff(model.predict_interval(rows)).mean() for rows in (MARKERS.set_axis(IDS), MARKERS))
    assert new > 2.5 * known
    np.testing.assert_allclose(model.explain(X[:3]).table().sum(axis=1), model.predict(X[:3]), atol=1e-5)
    assert "each got a random intercept" in model.report(tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_empty_list_turns_that_off_with_a_warning():
    with pytest.warns(UserWarning, match="fitted as independent"):
        model = BNNRegressor(**QUICK, random_effects=[]).fit(MARKERS.set_axis(IDS), Y)
    assert "group_share" not in model.to_arviz().posterior


@pytest.mark.filterwarnings("ignore:The 240 rows")
@pytest.mark.parametrize("model", [BNNRegressor(**QUICK), KNeighborsRegressor(3)], ids=["ours", "another's"])
def test_a_persons_visits_stay_in_one_fold(model):
    found = cross_validate(model, MARKERS.to_numpy(), pd.Series(Y, IDS))
    assert found.table().groupby("id")["split"].nunique().max() == 1 and found.scores()["r2"].iloc[0] < 0.1


def test_so_do_a_persons_scans():
    images, model = (
        MARKERS.to_numpy().reshape(-1, 2, 2),
        STGPRegressor(**QUICK, chains=2, warmup=1000, draws=20, thin=2),
    )
    found = cross_validate(model, images, y := pd.Series(Y, IDS), cv=2)
    assert found.table().groupby("id")["split"].nunique().max() == 1
    known = model.fit(images, y).extend(images, y).predict(pd.Series(list(images), IDS))
    assert np.std(known - Y) < 0.4 < np.std(model.predict(images) - Y)


def test_the_command_line_takes_a_long_table_as_it_is(tmp_path):
    MARKERS.assign(score=Y).set_axis(IDS).to_csv(tmp_path / "visits.csv")
    out = tmp_path / "out"
    assert (
        main(f"fit {tmp_path}/visits.csv --outcome score --model bnn --cv 3 --level 0.8 --out {out}".split())
        == 0
    )
    scores, report = pd.read_csv(out / "scores.csv"), (out / "report.html").read_text(encoding="utf-8")
    assert scores["r2"][0] < 0.1 and scores["level"][0] == 0.8
    assert "lower 80% limit" in report and not {"90%", "95%"} & set(
        report.partition("<body>")[2].replace(">", " ").split()
    )
    MARKERS[:3].to_csv(tmp_path / "new.csv", index=False)
    assert main(f"predict {out}/model.nc {tmp_path}/new.csv --out {tmp_path}/predicted.csv".split()) == 0


def test_features_of_a_person_are_judged_among_people():
    X, fanning = (
        MARKERS.assign(time=TIME).set_axis(IDS),
        TIME * (1 + 0.5 * OWN[1]) + 0.1 * TIME**2 * OWN[0] + NOISE,
    )

    def selected(y):
        return list(X.columns[BayesianTreeRegressor(**FOREST, family="gaussian").fit(X, y).select().mask])

    assert selected(fanning) == ["time"]
    assert selected(fanning + 3 * MARKERS["marker0"].to_numpy()) == ["marker0", "time"]
    assert selected(fanning + 1.5 * (TIME - 2.5) * MARKERS["marker1"].to_numpy()) == ["marker1", "time"]
    assert selected(
        Y + 8 * (MARKERS["marker2"] - MARKERS["marker2"].groupby(PERSON).transform("mean")).to_numpy()
    ) == ["marker2"]


def test_what_only_tells_sites_apart_is_not_selected():
    site = PERSON // 4
    X = (
        pd.DataFrame(RNG.normal(size=(10, 3))[site])
        .add_prefix("scanner setting ")
        .assign(site=site + 1, dose=OWN[1] + 5 * NOISE)
    )
    model = BayesianTreeRegressor(**FOREST).fit(X, 2 * OWN[0, ::6][site] + X["dose"] + RNG.normal(size=240))
    assert model.select().mask.tolist()[:3] == [False] * 3 and model.select().mask[4]


def test_a_sites_number_is_a_label_and_a_stay_in_hospital_a_quantity():
    table = pd.DataFrame({"site_no": PERSON % 3 + 1.0, "days in hospital": PERSON % 5})
    assert Encoding.learn(table, impute=True, covariates=True).names == (
        "site_no=2",
        "site_no=3",
        "days in hospital",
    )
    assert Encoding.learn(table, impute=True, keep=["site_no"]).names == tuple(table)


@pytest.mark.parametrize("ageing", [0, 0.02])
def test_an_outcome_that_hardly_changes_within_people_is_still_predicted(ageing, tmp_path):
    rng, person = np.random.default_rng(1), np.repeat(np.arange(160), 3)
    own = rng.normal(size=(160, 3))[person]
    X = pd.DataFrame(own[:, :2] + 0.4 * rng.normal(size=(480, 2)), pd.Index(person, name="subject"))
    y = own @ [1, 1, 0.5] + ageing * (np.arange(480) % 3)
    with pytest.warns(UserWarning, match="one row of each, 60 in all, and leaves out 120"):
        model = BNNRegressor(**QUICK).fit(X[:180], y[:180])
    model = load(model.save(tmp_path / "model.nc"))
    lower, upper = model.predict_interval(X[180:]).T
    assert model.score(X[180:], y[180:]) > 0.65  # of 0.77
    assert 0.8 < np.mean((lower < y[180:]) & (y[180:] < upper)) < 0.97
    assert "Repeats left out" in model.report(tmp_path / "report.html").read_text(encoding="utf-8")


def test_so_is_one_outcome_of_a_persons_several_scans():
    rng, person = np.random.default_rng(2), np.repeat(np.arange(200), 3)
    own = rng.normal(size=(200, 6))[person]
    X, y = own + 0.4 * rng.normal(size=own.shape), own[:, 2] + 0.4 * rng.normal(size=200)[person]
    scans, outcome = X[:240], pd.Series(y, pd.Index(person, name="subject"))[:240]
    with pytest.warns(UserWarning, match="one row of each, 80 in all"):
        model = STGPRegressor(chains=2, warmup=200, draws=30, thin=3, **QUICK).fit(scans, outcome)
    assert model.extend(scans, outcome).score(X[240:], y[240:]) > 0.6  # of 0.74
