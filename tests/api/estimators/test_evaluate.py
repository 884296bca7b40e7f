"""A fitted model on a second cohort."""

import re
import runpy
import warnings
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import special, stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import pyrogrove

FIXTURES = Path(__file__).parents[2] / "fixtures"
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def people(rows, seed):
    """A table, and a noisy signal that rises with age."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"age": rng.normal(60, 10, rows), "sex": rng.choice(["F", "M"], rows)},
        pd.Index([f"sub-{seed}{row:03d}" for row in range(rows)], name="participant_id"),
    )
    return X, ((X["age"] - 60) / 10 + 0.6 * rng.normal(size=rows)).rename("score")


def shared(model, folder):
    with warnings.catch_warnings(action="ignore"):
        return pyrogrove.load(model.save(folder / "model.nc"), private=False)


def fitted(X, y, kind=pyrogrove.BNNRegressor, **settings):
    with warnings.catch_warnings(action="ignore"):
        return kind(hidden_units=1, draws=20, random_state=0, n_jobs=1, progress=False, **settings).fit(X, y)


def kinds(findings):
    return [found.kind for found in findings]


def page(result, folder):
    text = result.report(folder / "report.html").read_text(encoding="utf-8").partition("<body>")[2]
    return " ".join(re.sub(r"<[^>]*>", " ", text).split())


TRAIN, NEW = people(120, 1), people(80, 2)


@pytest.fixture(scope="module")
def whole():
    return fitted(*TRAIN, family="gaussian")


@pytest.fixture(scope="module")
def model(whole, tmp_path_factory):
    return shared(whole, tmp_path_factory.mktemp("shared"))


@pytest.fixture(scope="module")
def classifier():
    return fitted(TRAIN[0], np.where(TRAIN[1] > 0.5, "poor", "none"), pyrogrove.BNNClassifier)


def test_the_scores_are_scikit_learns_with_or_without_the_private_part(model, whole):
    (X, y), mean = NEW, TRAIN[1].mean()
    result, predicted, (low, high) = model.evaluate(X, y), model.predict(X), model.predict_interval(X).T
    measures = metrics.r2_score, metrics.root_mean_squared_error, metrics.mean_absolute_error
    scores = result.scores()
    assert list(scores) == ["r2", "rmse", "mae", "coverage"]
    assert_allclose(
        scores.loc["model"], [*(of(y, predicted) for of in measures), y.between(low, high).mean()]
    )
    assert_allclose(scores.loc["no predictors"][:3], [of(y, 0 * y + mean) for of in measures])
    assert_allclose(result.log_scores["no predictors"], stats.norm.logpdf(y, mean, TRAIN[1].std(ddof=0)))
    expected = [*np.polyfit(predicted, y, 1), (y - predicted).mean()]
    assert_allclose(result.calibration()["estimate"], expected)
    assert result.compare().loc["no predictors", "verdict"] == "better"
    assert result.shifts == result.problems == result.notes == ()
    assert_frame_equal(whole.evaluate(X, y).scores(), scores)


def test_rows_are_matched_by_id_and_left_out_without_an_outcome(model):
    X, y = NEW
    with pytest.warns(UserWarning) as caught:
        result = model.evaluate(X, y.mask(y.index < "sub-2005")[::-1], by=X["sex"][::-1])
    assert any("Left out 5 of the 80" in str(warning.message) for warning in caught)
    expected = model.evaluate(X[5:][::-1], y[5:][::-1])
    assert_frame_equal(result.intervals(by="sex"), expected.intervals(by="sex"))
    assert_allclose(result.table().set_index("id")["observed"], y[5:])
    assert result.table()["id"].tolist() == y.index[5:].tolist()


def test_repeated_rows_do_not_narrow_the_intervals_or_make_a_shift(model):
    X, y = NEW[0].assign(age=NEW[0]["age"] + 2.5), NEW[1]
    once, rows = model.evaluate(X, y), np.repeat(np.arange(80), 6)
    by_id = model.evaluate(X.iloc[rows], y.iloc[rows])
    plain = X.iloc[rows].reset_index(drop=True), y.to_numpy()[rows]
    assert_frame_equal(by_id.intervals(), once.intervals())
    assert_frame_equal(model.evaluate(*plain, groups=rows).calibration(), once.calibration())
    assert by_id.shifts == once.shifts == ()


@pytest.mark.parametrize(
    ("change", "variable", "words"),
    [
        (
            lambda X, y: (X.assign(age=X["age"] + 15), y),
            "age",
            r"mean age is 1\d\.\d higher .* 7\d\.\d against",
        ),
        (lambda X, y: (X.assign(sex="F"), y), "sex=M", "sex=M are 0% of the cohort"),
        (lambda X, y: (X, y - 2), "score", r"mean score is \d\.\d\d lower"),
    ],
)
def test_a_shift_is_named_in_its_own_units(model, change, variable, words):
    result = model.evaluate(*change(*NEW))
    (found,) = result.shifts
    assert re.search(words, found) and result.shift().query("shifted").index.tolist() == [variable]
    assert_allclose(
        result.shift().loc["age", ["training", "training_sd"]].tolist(), stats.norm.fit(TRAIN[0]["age"])
    )


def test_missing_cells_are_compared_apart_from_the_values():
    X = TRAIN[0].assign(age=TRAIN[0]["age"].mask(np.arange(120) < 30))
    table = fitted(X, TRAIN[1]).evaluate(*NEW).shift()
    assert_allclose(table.loc["age", ["training", "training_sd"]].tolist(), stats.norm.fit(X["age"].dropna()))
    assert table.loc["age missing", ["training", "cohort", "shifted"]].tolist() == [0.25, 0, True]


def test_the_training_set_is_recognised(model, whole, tmp_path):
    with pytest.warns(UserWarning, match="evidently the training set"):
        result = model.evaluate(TRAIN[0][::-1], TRAIN[1][::-1])
    assert "new to the model? No." in page(result, tmp_path)
    with pytest.warns(UserWarning, match="About 30 of the cohort's 110 rows"):
        whole.evaluate(pd.concat([TRAIN[0][:30], NEW[0]]), pd.concat([TRAIN[1][:30], NEW[1]]))
    assert whole.evaluate(*people(120, 3)).problems == ()


def test_small_subgroups_are_pooled_or_withheld_and_nobody_is_named(model, tmp_path):
    X, y = NEW
    wards = pd.Series(
        np.repeat(["north", "North ", "<b>south", "attic", "cellar"], [30, 5, 33, 6, 6]), X.index
    )
    odd = X.assign(sex=X["sex"].mask(X.index == "sub-2007", "unique"), ward=wards)
    with pytest.warns(UserWarning, match="unique"):
        result = model.evaluate(odd, y, by=["ward", "sex"])
    scores = result.scores(by="ward").xs("model", level="method")
    assert scores["rows"].to_dict() == {"<b>south": 33, "north": 35, "(smaller groups)": 12}
    assert scores.loc["<b>south", "r2"] == pytest.approx(model.score(X[35:68], y[35:68]))
    assert result.scores(by="sex")["rows"].sum() == 2 * 79
    assert result.scores(by="age")["rows"].between(22, 32).all()
    text = page(result, tmp_path)
    assert "&lt;b&gt;south" in text and "withheld: 1 row" in text
    assert not re.search("sub-2|attic|unique", text)
    assert "scores by sex" in page(model.evaluate(X, y), tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "ward"}, "not among the cohort's columns"),
        ({"by": "participant_id"}, "looks like participants' ids"),
        ({"groups": np.zeros(80)}, "one group"),
        ({"groups": np.arange(7)}, "80 rows, but `groups` has 7"),
        ({"level": 90}, "between 0 and 1"),
        ({"covariates": NEW[0]}, "Only image estimators"),
        ({"y": NEW[1].to_numpy()[1:]}, "80 rows, but `y` has 79"),
        ({"y": NEW[1].where(np.arange(80) < 4).to_numpy(), "X": NEW[0]}, "at least 10 people"),
        ({"y": NEW[1].mask(NEW[1].index == "sub-2007", 9999)}, "sub-2007"),
        ({"y": pd.DataFrame({"time": NEW[0]["age"], "event": 1})}, "not a model of survival"),
        ({"X": NEW[0][["age"]]}, "'sex', which this table lacks"),
    ],
)
@pytest.mark.filterwarnings("ignore:Left out")
def test_a_mistake_is_named(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.evaluate(**{"X": NEW[0], "y": NEW[1]} | arguments)


def test_two_classes(classifier, tmp_path):
    X, poor = NEW[0], NEW[1] > 0
    y, p = np.where(poor, "poor", "none"), classifier.predict_proba(X)[:, 1]
    with pytest.warns(UserWarning, match="POOR"):
        result = classifier.evaluate(X, np.char.upper(y))
    found, line = result.intervals()["estimate"], LogisticRegression(C=np.inf, tol=1e-10)
    line.fit(special.logit(p)[:, None], poor)
    assert list(result.scores()) == ["accuracy", "balanced_accuracy", "brier_skill"]
    assert_allclose(found[["auc", "log_score"]], [metrics.roc_auc_score(poor, p), -metrics.log_loss(poor, p)])
    slope, intercept, in_the_large = result.calibration()["estimate"]
    assert_allclose([slope, intercept], [line.coef_[0, 0], line.intercept_[0]], 1e-5)
    assert special.expit(special.logit(p) + in_the_large).mean() == pytest.approx(poor.mean())
    assert "class poor are too low on average" in page(result, tmp_path)
    assert result.predictions["no predictors"][0, 1] == pytest.approx((TRAIN[1] > 0.5).mean())
    alone = shared(classifier, tmp_path).evaluate(X, y)
    assert not alone.notes
    assert_frame_equal(alone.compare(), result.compare())
    assert_frame_equal(alone.shift(), result.shift())
    assert_frame_equal(alone.intervals(), result.intervals())
    with pytest.raises(ValueError, match="knows the classes 'none', 'poor', but .* 'dead'"):
        classifier.evaluate(X, np.where(NEW[1] > 1, "dead", y))


@pytest.mark.parametrize("family", ["auto", "ordinal", "poisson", "negative_binomial"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_shared_file_gives_the_training_mean_of_a_score(family, tmp_path):
    old, new = ((np.exp(1 + y.clip(upper=2)) - 1).clip(0).round() for y in (TRAIN[1], NEW[1]))
    model = shared(fitted(TRAIN[0], old, family=family), tmp_path)
    result = model.evaluate(NEW[0], new)
    assert_allclose(result.predictions["no predictors"], old.mean())
    assert result.scores().loc["model", "r2"] == pytest.approx(model.score(NEW[0], new))
    assert result.scores()["log_score"].diff().iloc[1] < -0.1 and not result.shifts
    if family == "poisson":
        assert_allclose(result.log_scores["no predictors"], stats.poisson.logpmf(new, old.mean()))


def test_survival_is_calibrated_on_the_log_time(tmp_path):
    def followed(log_times):
        ends = np.random.default_rng(0).normal(0.7, 1, len(log_times))
        return pd.DataFrame({"time": np.exp(np.minimum(log_times, ends)), "event": log_times <= ends})

    model = shared(fitted(TRAIN[0], followed(TRAIN[1]), family="survival"), tmp_path)
    X, y = NEW[0], followed(NEW[1])
    result = model.evaluate(X, y)
    assert result.scores().loc["model", "concordance"] == pytest.approx(model.score(X, y))
    squared = model.evaluate(X, y.assign(time=y["time"] ** 2))
    assert_allclose(squared.calibration()[:2], 2 * result.calibration()[:2], 1e-5)
    longer = model.evaluate(X, y.assign(time=5 * y["time"]))
    assert_allclose(
        (longer.calibration() - result.calibration())["estimate"], [0, *np.log([5, 5])], atol=1e-6
    )
    assert not result.shifts and "median survival time" in longer.shifts[0]
    records = np.rec.fromarrays([y["event"], y["time"]], names="dead,days")
    assert_frame_equal(model.evaluate(X, records).scores(), result.scores())
    assert len(result.plot().axes) == 2
    with pytest.raises(ValueError, match="would bias"):
        model.evaluate(X, y.assign(time=y["time"].where(y["event"])))


def lesions(rows, seed, width=3, shift=0):
    """Boxes in a grid of voxels of 10 mm, which hold a millilitre each."""
    rng, maps = np.random.default_rng(seed), np.zeros((rows, 12, 8, 2), np.float32)
    for image, (i, j, depth) in zip(maps, rng.integers((0, 0, 1), (5, 6, 4), (rows, 3)), strict=True):
        image[i + shift : i + shift + width, j : j + depth] = 1
    return maps, maps[:, 2:5, 2:5].sum((1, 2, 3)) + rng.normal(size=rows)


def as_images(maps):
    return [nib.Nifti1Image(own, np.diag([10.0, 10, 10, 1])) for own in maps]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_images_are_read_once_and_their_shifts_are_named(tmp_path, monkeypatch):
    (old, y_old), (new, y) = lesions(120, 0), lesions(80, 1)
    model = pyrogrove.STGPRegressor(
        chains=1, warmup=20, draws=8, thin=1, n_jobs=1, progress=False, random_state=0
    )
    model = shared(model.fit(as_images(old), y_old, TRAIN[0]), tmp_path)
    for row, image in enumerate(as_images(new)):
        image.to_filename(tmp_path / f"{row}.nii")
    X = NEW[0].assign(image=[tmp_path / f"{row}.nii" for row in range(80)])
    reads, read = [], nib.arrayproxy.ArrayProxy._get_scaled
    monkeypatch.setattr(
        nib.arrayproxy.ArrayProxy, "_get_scaled", lambda *x, **k: reads.append(1) or read(*x, **k)
    )
    result = model.evaluate(X, np.where(np.arange(80) < 10, np.nan, y))
    assert len(reads) == 70 and result.shifts == ()
    assert result.scores().loc["model", "r2"] == pytest.approx(model.score(X[10:], y[10:]))
    volumes = result.shift().loc["lesion volume (ml)", ["training", "cohort"]].tolist()
    assert_allclose(volumes, [old.sum() / 120, new[10:].sum() / 70], 1e-5)

    def shifted(**change):
        return model.evaluate(as_images(lesions(80, 1, **change)[0]), y, NEW[0]).shifts

    assert [found.facts["variable"] for found in shifted(shift=4)] == ["map of lesion frequency"]
    assert any(re.search(r"lesion volume is [\d.]+ ml higher", found) for found in shifted(width=6))
    assert "training_cohort" in kinds(model.evaluate(as_images(old), y_old, TRAIN[0]).problems)


@pytest.mark.parametrize(
    ("name", "lacks_a_fact"),
    [
        ("format1/BNTRegressor", True),
        ("format1/SVNNClassifier-strong-three", True),
        ("format2/BNNRegressor-ranked-wards", True),
        ("format3/STGPRegressor-strong-gaps", False),
        ("format4/STGPClassifier-strong-mesh-two", False),
        ("format4/BayesianTreeRegressor-proportions", False),
        ("format4/STGPRegressor-strong-outliers", False),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_saved_models_of_each_format(name, lacks_a_fact):
    X, y = runpy.run_path(str(FIXTURES / "write_models.py"))["example"](Path(name).name)
    model = pyrogrove.load(FIXTURES / f"{name}.nc", private=False)
    result = model.evaluate(X, y)
    assert result.scores().iloc[0, 0] == pytest.approx(model.score(X, y))
    assert (result.shift()["difference"].abs() < 0.05).all()
    assert ("shift_not_recorded" in kinds(result.notes)) == lacks_a_fact


def test_the_example_of_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = (FIXTURES.parents[1] / "docs/evaluation.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    assert names["result"].scores().loc["model", "r2"] > 0.4 and (tmp_path / "second_cohort.html").exists()
