"""What a study's columns mean: dates, categories, visits and follow-up."""

import numpy as np
import pandas as pd
import pytest

from pyrogrove.cli.fit import make_estimator
from pyrogrove.datasets import read_study
from pyrogrove.datasets.tables.cells import is_date

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame({"age": RNG.normal(60, 10, 40).round(1), "score": RNG.integers(1, 100, 40)})
DAYS = pd.date_range("2021-01-05", periods=40, freq="11D")
GRADES = ["mild", "moderate", "grave"]


@pytest.mark.parametrize(
    "spelling",
    [
        "%d.%m.%Y",
        "%d.%m.%y",
        "%d. %m. %Y",
        "%m/%d/%Y",
        "%d-%m-%Y",
        "%Y-%m-%d",
        "%Y.%m.%d",
        "%Y%m%d",
        "%Y-%m",
        "%d%b%Y",
        "%d-%b-%y",
        "%b-%y",
        "%B %d, %Y",
        "%d %B %Y",
        "%A, %d %B %Y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "native",
    ],
)
def test_dates_are_called_dates(spelling):
    table = PEOPLE.assign(scan=DAYS if spelling == "native" else DAYS.strftime(spelling))
    study = read_study(table, outcome="score")
    assert list(study.X) == ["age"]
    assert [(note.kind, note.facts) for note in study.notes] == [("date_columns", {"columns": ["scan"]})]
    for options in ({"outcome": "scan"}, {"outcome": "score", "covariates": ["scan"]}):
        with pytest.raises(ValueError, match="'scan' of the table holds dates") as error:
            read_study(table, **options)
        assert "number" not in str(error.value)
    assert read_study(table, outcome="score", categorical=["scan"]).X["scan"].dtype == "category"


@pytest.mark.parametrize(
    "text",
    [
        "1.234.567",
        "7.1.1",
        "12.2024",
        "20241350",
        "10-20",
        "120/80",
        "May",
        "sub-01",
        "Junior 12",
        "GEN-01",
        "1. Married",
    ],
)
def test_other_text_is_no_date(text):
    assert not is_date(text)


def test_a_spreadsheets_count_of_days_is_a_date_by_its_name():
    days = np.arange(44_000, 44_040)
    assert list(read_study(PEOPLE.assign(scan_date=days, volume=days), outcome="score").X) == [
        "age",
        "volume",
    ]


def test_a_number_that_a_spreadsheet_made_a_date():
    with pytest.raises(ValueError, match="also the date '01.02.2024' in row 3"):
        read_study(
            PEOPLE.assign(age=PEOPLE["age"].astype(str).mask(PEOPLE.index == 3, "01.02.2024")),
            outcome="score",
        )


@pytest.mark.parametrize("levels", [GRADES, [0, 5, 10], [2.5, 1.5, 0.5]])
def test_an_ordered_outcome_keeps_its_levels(levels, tmp_path):
    table = PEOPLE.assign(grade=pd.Categorical.from_codes([2, 0, -1, 2] * 10, levels, ordered=True))
    study = read_study(table, outcome="grade")
    assert study.y.dtype == table["grade"].dtype and study.y.tolist() == table["grade"].dropna().tolist()
    assert type(make_estimator("bnt", study, {})).__name__ == "BNTRegressor"
    as_classes = read_study(table, outcome="grade", categorical=["grade"])
    assert type(make_estimator("bnt", as_classes, {})).__name__ == "BNTClassifier"


def test_an_order_survives_files_and_only_a_stated_one_chooses_the_model(tmp_path):
    table = PEOPLE.assign(grade=pd.Categorical.from_codes([2, 0, 1, 2] * 10, GRADES, ordered=True))
    table.to_parquet(tmp_path / "t.parquet")
    table.to_stata(tmp_path / "t.dta", write_index=False)
    for name, unasked in (("t.parquet", "BNTRegressor"), ("t.dta", "BNTClassifier")):
        study = read_study(tmp_path / name, outcome="grade")
        assert study.y.dtype == table["grade"].dtype
        assert type(make_estimator("bnt", study, {})).__name__ == unasked
        assert make_estimator("bnt", study, {"family": "ordinal"}).family == "ordinal"


def test_recoded_levels_keep_their_order_unless_they_get_scores():
    table = PEOPLE.assign(grade=pd.Categorical.from_codes([2, 0, 1, 2] * 10, GRADES, ordered=True))
    merged = read_study(table, outcome="grade", recode={"grade": {"mild": "slight", "moderate": "slight"}}).y
    assert merged.cat.ordered and merged.cat.categories.tolist() == ["slight", "grave"]
    scored = read_study(table, outcome="grade", recode={"grade": dict(zip(GRADES, [1, 2, 5], strict=True))}).y
    assert scored.dtype == np.int64 and scored.tolist()[:3] == [5, 1, 2]


def test_a_features_categories_stay_categories_with_their_reference_first():
    site = read_study(PEOPLE.assign(site=pd.Categorical([1, 7] * 20, [7, 1])), outcome="score").X["site"]
    assert site.cat.categories.tolist() == ["7", "1"]


def visits(person, later=(90,), **baseline):
    first = pd.DataFrame(
        {person: range(40), "visit": "baseline", "age": PEOPLE["age"], "pulse": 70, **baseline}
    )
    others = (
        pd.DataFrame({person: range(40), "visit": f"day {day}", "score": PEOPLE["score"], "pulse": 80})
        for day in later
    )
    return pd.concat([first, *others]).sort_values(person, kind="stable")


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (visits("record_id").rename(columns={"visit": "redcap_event_name"}), {}),
        (visits("id"), {"covariates": ["age"]}),
        (visits("who").drop(columns=["who", "visit"]), {}),
        (visits("who", later=(30, 60, 90)), {"random_effects": ["who"]}),
        (visits("id", score=5), {"random_effects": ["id"]}),
        (visits("id").assign(age=lambda table: table["age"].mask(table["id"] < 2, 50)), {}),
    ],
)
def test_predictors_in_other_rows_than_the_outcome_are_refused(table, options):
    with pytest.raises(ValueError, match="outcome 'score'.* lack 'age', which other rows hold.*longitudinal"):
        read_study(table, outcome="score", **options)


def test_ordinary_gaps_are_not_taken_for_visits():
    table = visits("id", later=(30, 60, 90))
    assert len(read_study(table, outcome="score", exclude=["age"], groups="id").y) == 120
    table["age"] = np.where(np.random.default_rng(1).random(160) < 0.6, np.nan, 50)
    assert len(read_study(table, outcome="score", groups="id").y) == 120
    dropped = PEOPLE.assign(score=PEOPLE["score"][10:], why=pd.Series(["moved"] * 10))
    assert len(read_study(dropped, outcome="score").y) == 30


def follow_up(untimed, died=(0, 1) * 20):
    table = PEOPLE.assign(score=PEOPLE["score"].drop(untimed), died=died)
    return read_study(table, outcome="score", event="died")


@pytest.mark.parametrize(
    ("untimed", "message"),
    [
        (range(0, 40, 2), "20 of the 20 censored rows .* no time in 'score'.*last follow-up"),
        (range(0, 16, 2), "8 of the 20 censored rows"),
        (range(1, 40, 2), "20 of the 20 rows with an event"),
    ],
)
def test_times_that_are_missing_with_the_status_are_refused(untimed, message):
    with pytest.raises(ValueError, match=message):
        follow_up(untimed)


def test_a_few_missing_times_are_left_out_with_a_note():
    study = follow_up([0, 1, 2])
    assert len(study.y) == 37
    assert [(note.kind, note.facts["rows"]) for note in study.notes] == [("censored_without_time", 2)]


def test_a_blank_may_stand_for_censored():
    with pytest.raises(ValueError, match="No row .* is censored.*--recode 'died:=0'"):
        follow_up([], (None, 1) * 20)
    table = PEOPLE.assign(died=(None, 1) * 20)
    assert read_study(table, outcome="score", event="died", recode={"died": {"": 0}}).y["event"].sum() == 20


def test_covariates_may_be_given_as_a_frames_columns():
    table = PEOPLE.assign(weight=PEOPLE["age"].to_numpy()[::-1])
    study = read_study(table, outcome="score", covariates=table.columns.drop("score"))
    assert list(study.X) == ["age", "weight"]
