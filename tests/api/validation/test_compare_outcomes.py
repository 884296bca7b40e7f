"""Several outcomes of the same images."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pyrogrove import BNTRegressor, OutcomeComparison, STGPClassifier, STGPRegressor, compare_outcomes, load
from pyrogrove.cli.app import main
from pyrogrove.inputs import images

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ATLAS = np.arange(1, 5).repeat(3).reshape(4, 3)
RUN = {"chains": 2, "warmup": 200, "draws": 150, "thin": 2, "random_state": 0, "progress": False}
RUN |= {"length_scale": 1, "prior_inclusion": 0.5, "profiles": False}
TINY = RUN | {"warmup": 20, "draws": 8, "thin": 1}


def study(rows=200):
    """Region 1 is common, and 2 and 3 each belong to one outcome. `twin` shares most of the noise of `naming`."""
    rng = np.random.default_rng(0)
    X, noise = rng.standard_normal((rows, 4, 3)), rng.standard_normal((3, rows))
    loads = X.sum(2).T / 3
    Y = pd.DataFrame(
        {
            "naming": loads[0] + loads[1] + noise[0],
            "fluency": 10 * (loads[0] + loads[2] + noise[1]),
            "twin": loads[0] + loads[1] + 0.95 * noise[0] + 0.31 * noise[2],
        }
    )
    Y.loc[:19, "fluency"] = Y.loc[rows - 6 :, "twin"] = np.nan
    return X, Y


@pytest.fixture(scope="module")
def found():
    return compare_outcomes(STGPRegressor(**RUN), *study())


def test_each_model_is_that_of_its_own_rows(found):
    X, Y = study()
    assert_allclose(
        found.models["fluency"].predict(X), STGPRegressor(**RUN).fit(X[20:], Y["fluency"][20:]).predict(X)
    )
    assert found.table()["rows"].tolist() == [200, 180, 194]
    assert_allclose(found.table()["sd"], Y.std())


def test_the_difference_is_in_each_outcomes_standard_deviations(found):
    table, sds = found.difference("naming", "fluency", ATLAS), study()[1].std()
    assert {"label", "name", "effect", "lower", "upper"} <= set(table)
    assert np.sign(table[["lower", "upper"]]).sum(axis=1).tolist() == [0, 2, -2, 0]
    each = [found.models[x].region_effects(ATLAS)["effect"] / sds[x] for x in ("naming", "fluency")]
    assert_allclose(table["effect"], each[0] - each[1], atol=0.03)
    assert_allclose(found.difference("fluency", "naming", ATLAS)["lower"], -table["upper"], atol=0.02)


def test_outcomes_that_share_their_noise_have_a_narrower_interval(found):
    def width(table):
        return (table["upper"] - table["lower"]).mean()

    own = width(found.models["naming"].region_effects(ATLAS)) / found.table().loc["naming", "sd"]
    assert width(found.difference("naming", "fluency", ATLAS)) / own == pytest.approx(np.sqrt(2), abs=0.2)
    assert width(found.difference("naming", "twin", ATLAS)) / own == pytest.approx(
        np.sqrt(2 * 0.065), abs=0.12
    )


def test_saved_models_are_compared_again_and_only_with_their_private_parts(found, tmp_path):
    paths = {name: found.models[name].save(tmp_path / f"{name}.nc") for name in ("naming", "twin")}
    again = OutcomeComparison({name: load(path) for name, path in paths.items()})
    pd.testing.assert_frame_equal(*(x.difference("naming", "twin", ATLAS) for x in (again, found)))
    (tmp_path / "twin.private.nc").unlink()
    again.models["twin"] = load(paths["twin"])
    assert not hasattr(again.models["twin"], "compared_rows")
    with pytest.raises(ValueError, match="private part"):
        again.difference("naming", "twin", ATLAS)


def test_the_report_names_the_regions_that_differ_and_keeps_text_as_text(found, tmp_path):
    two = OutcomeComparison({"<b>naming$": found.models["naming"], "fluency": found.models["fluency"]})
    page = two.report(tmp_path / "both.html", atlas=(ATLAS, dict(enumerate("ABCD", 1)))).read_text()
    assert ", in B and C." in page or ", in C and B." in page
    assert "<b>naming" not in page and "&lt;b&gt;naming$" in page
    assert "found in the same data" in two.report(tmp_path / "found.html").read_text()


def test_classes_are_compared_on_their_latent_scale():
    X, Y = study(400)
    Y = pd.DataFrame({"score": Y["naming"], "impaired": np.where(Y["naming"] > 0, "yes", "no")})
    models = {"score": STGPRegressor(**RUN), "impaired": STGPClassifier(**RUN)}
    assert_allclose(
        compare_outcomes(models, X, Y).difference("score", "impaired", ATLAS)["effect"], 0, atol=0.2
    )


def test_outcomes_are_matched_to_the_images_by_id_and_cross_validated():
    X, Y = study(60)
    frame = pd.DataFrame({"image": list(X), "age": np.arange(60.0) % 7}, [f"sub-{k}" for k in range(60)])
    Y = Y[["naming", "fluency"]].set_axis(frame.index)
    with pytest.warns(UserWarning, match="id"):
        turned = compare_outcomes(STGPRegressor(**TINY), frame, Y[::-1], cv=2)
    assert_allclose(turned.models["fluency"].posterior_.outcome.observed, Y["fluency"][20:])
    assert turned.validations["fluency"].ids.tolist() == frame.index[20:].tolist() and "r2" in turned.table()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model, X, Y: (model, X, Y["naming"]), "data frame or a dictionary"),
        (lambda model, X, Y: (model, X, Y[["naming"]]), "two or more"),
        (lambda model, X, Y: (model, X[1:], Y), "39 rows, but Y has 40"),
        (lambda model, X, Y: (model, X, Y.assign(twin=np.nan)), "For the outcome 'twin'"),
        (lambda model, X, Y: (BNTRegressor(), X, Y), "image estimator"),
        (lambda model, X, Y: ({"naming": model}, X, Y), "an estimator for each"),
        (
            lambda model, X, Y: (dict.fromkeys(Y, model) | {"twin": STGPRegressor(voxel_mm=4)}, X, Y),
            "read once",
        ),
    ],
)
def test_what_cannot_be_compared_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        compare_outcomes(*change(STGPRegressor(**TINY), *study(40)))


def test_the_command_reads_the_images_once_and_gives_each_outcome_a_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, Y = study(60)
    for row, image in enumerate(X):
        nib.save(nib.Nifti1Image(image[..., None], np.eye(4)), f"sub-{row}.nii")
    nib.save(nib.Nifti1Image(ATLAS[..., None].astype(np.int16), np.eye(4)), "atlas.nii")
    table = Y.rename(columns={"twin": "../twin"}).assign(
        id=[f"sub-{k}" for k in range(60)], sex=["F", "M"] * 30
    )
    table.to_csv("study.csv", index=False)
    given, stack = [], images.stack_images
    monkeypatch.setattr(images, "stack_images", lambda X, **more: given.append(type(X)) or stack(X, **more))
    words = "fit study.csv --images {id}.nii --model stgp --atlas atlas.nii --chains 2 --warmup 20 --draws 8 --thin 1"
    words = f"{words} --moderators sex --out out --outcome fluency ../twin".split()
    assert main(words) == 0
    assert given.count(list) == 1
    outcomes = pd.read_csv("out/outcomes.csv")
    assert outcomes[["rows", "folder"]].values.tolist() == [[40, "outcome-fluency"], [54, "outcome-_twin"]]
    models = {row.outcome: load(f"out/{row.folder}/model.nc") for row in outcomes.itertuples()}
    assert len(np.intersect1d(*(x.compared_rows for x in models.values()))) == 34
    assert_allclose(models["fluency"].posterior_.outcome.observed, Y["fluency"][20:])
    assert_allclose(models["fluency"].masker_.centre, X[20:].mean(0).ravel(), atol=1e-5)
    expected = OutcomeComparison(models).difference("fluency", "../twin", "atlas.nii")
    assert_allclose(pd.read_csv("out/differences.csv")["lower"], expected["lower"], atol=1e-4)
    assert (
        pd.read_csv("out/outcome-fluency/moderator_effects.csv")["value"].tolist() == ["F", "M", "M - F"] * 4
    )
    shared = [
        x
        for x in (tmp_path / "out").rglob("*")
        if x.is_file() and "private" not in x.relative_to(tmp_path).parts
    ]
    assert not [x for x in shared if b"sub-" + b"41" in x.read_bytes()]
    assert main([*words, "fluency"]) == 1 and "twice" in capsys.readouterr().err


def test_a_dictionary_of_series_keeps_the_order_of_the_images():
    X, Y = study(40)
    a = Y["naming"].set_axis([f"p{k}" for k in range(40)])
    models = compare_outcomes(STGPRegressor(**TINY), X, {"some": a[5:], "all": a}).models
    assert_allclose(models["all"].posterior_.outcome.observed, a)
    assert_allclose(models["some"].masker_.centre, X[5:].mean(0).ravel(), atol=1e-5)
    with pytest.raises(ValueError, match="order is unknown"):
        compare_outcomes(STGPRegressor(**TINY), X, {"late": a[5:], "early": a[:-5]})


def test_each_visit_keeps_its_image_and_the_order_of_the_outcomes_refits_nothing(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    X, Y = study(40)
    table = Y[["naming"]].assign(participant_id=[f"sub-{k // 2}" for k in range(40)], visit=np.arange(40) % 2)
    table["partial"] = Y["naming"].mask(np.arange(40) % 4 == 0)
    table.to_csv("study.csv", index=False)
    for row, image in zip(table.itertuples(), X, strict=True):
        (folder := tmp_path / row.participant_id / str(row.visit)).mkdir(parents=True)
        nib.save(nib.Nifti1Image(image[..., None], np.eye(4)), folder / "scan.nii")
    monkeypatch.setattr("pyrogrove.analysis.report.page._png", lambda figure: "")
    words = "fit study.csv --images {participant_id}/{visit}/scan.nii --random participant_id --model stgp --chains 2"
    words = f"{words} --warmup 20 --draws 8 --thin 1 --out out --outcome".split()
    assert main([*words, "partial", "naming"]) == 0
    assert_allclose(
        load("out/outcome-naming/model.nc").posterior_.training.images.T, X.reshape(40, -1), atol=1e-5
    )
    assert main([*words, "naming", "partial"]) == 0
    assert (
        capsys.readouterr().err.count("holds this fit already") == 2
        and not (tmp_path / "out/private").exists()
    )
