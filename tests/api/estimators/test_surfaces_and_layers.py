"""Fits on a mesh, and fits to several images a subject, from Python and the command line."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel import freesurfer
from nilearn.surface import InMemoryMesh, PolyMesh, SurfaceImage
from numpy.testing import assert_allclose, assert_array_equal

import pyrogrove
from pyrogrove import STGPRegressor, SVNNClassifier, SVNNRegressor
from pyrogrove.cli.app import main

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUIET = {"chains": 2, "random_state": 0, "progress": False}
LONG, SHORT = QUIET | {"warmup": 600, "draws": 60, "thin": 10}, QUIET | {"warmup": 20, "draws": 4, "thin": 1}
RNG = np.random.default_rng(0)
FIRST, SECOND = RNG.standard_normal((2, 300, 160)).astype(np.float32)
NOISE = RNG.standard_normal(300)
PATCH = np.arange(160) >= 154  # the top of the right ball
Y = FIRST[:, PATCH].sum(1) + 0.7 * NOISE


@pytest.fixture(scope="module")
def mesh(ball):
    return PolyMesh(InMemoryMesh(*ball(80, x=-30)), InMemoryMesh(*ball(80, x=30)))


def frame(first=FIRST, second=SECOND, shape=(160,)):
    return pd.DataFrame({"a": list(first.reshape(-1, *shape)), "b": list(second.reshape(-1, *shape))})


def test_a_patch_is_found_explained_reported_and_saved(mesh, tmp_path):
    X = SurfaceImage(mesh, {"left": FIRST.T[:80, :200], "right": FIRST.T[80:, :200]})
    fitted = SVNNRegressor(**LONG).fit(X, Y[:200])
    model = pyrogrove.load(fitted.save(tmp_path / "model.nc"))
    assert_array_equal(model.predict(FIRST[200:]), fitted.predict(FIRST[200:]))
    assert model.score(FIRST[200:], Y[200:]) > 0.85
    assert_array_equal(model.select().mask, PATCH)
    regions, atlas = model.find_regions(), (1 + PATCH, {1: "rest", 2: "top"})
    table = regions.table(atlas)
    assert (
        set(table["name"]) == {"top"} and set(table["structure"]) == {"right"} and table["vertex"].min() >= 74
    )
    assert model.select().table()["area_mm2"].item() == pytest.approx(6 / 80 * 4 * np.pi * 30**2, rel=0.2)
    assert_array_equal(regions.to_gifti()["right"].agg_data(), regions.labels[80:])
    assert not regions.to_surface().data.parts["left"].any()
    assert model.region_effects(atlas)["effect"][1] == pytest.approx(6, rel=0.15)
    why = model.explain(FIRST[200:203])
    assert_allclose(why.table(atlas).sum(axis=1), model.predict(FIRST[200:203]), atol=1e-3)
    page = model.report(tmp_path / "report.html", atlas=atlas).read_text(encoding="utf-8")
    assert "6 vertices in 1 cluster" in page and "mm along the surface" in page
    assert model.extend(X, Y[:200], draws=2).draws_.sizes["draw"] == 62


@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
@pytest.mark.parametrize("family", ["student_t", "ordinal", "negative_binomial", "survival", "classes"])
def test_every_family_takes_a_mesh_and_random_effects(mesh, family, columns, tmp_path):
    X, y = frame()[columns][:60].assign(site=np.arange(60) % 4, age=NOISE[:60]), np.exp(Y[:60] / 4)
    y = {
        "survival": pd.DataFrame({"time": y, "event": NOISE[:60] < 1}),
        "classes": np.digitize(y, [0.8, 1.3]),
        "student_t": y,
    }.get(family, y.round())
    settings = SHORT | {"mesh": mesh, "image_columns": columns, "random_effects": ["site"]}
    model = SVNNClassifier(**settings) if family == "classes" else SVNNRegressor(family=family, **settings)
    loaded = pyrogrove.load(model.fit(X, y).save(tmp_path / "model.nc"))
    assert_array_equal(loaded.predict_draws(X), model.predict_draws(X[X.columns[::-1]]))
    assert loaded.find_regions().labels.shape == np.squeeze(np.empty((len(columns), 160))).shape
    assert_array_equal(loaded.mesh.parts["left"].faces, mesh.parts["left"].faces)


def test_a_noise_image_costs_little_and_units_change_nothing(mesh):
    X = frame(second=1e6 * SECOND)
    model = SVNNRegressor(mesh=mesh, image_columns=["a", "b"], **LONG).fit(X[:200], Y[:200])
    alone = SVNNRegressor(mesh=mesh, **LONG).fit(FIRST[:200], Y[:200])
    assert model.score(X[200:], Y[200:]) > alone.score(FIRST[200:], Y[200:]) - 0.03
    assert_array_equal(model.select().mask, [PATCH, PATCH & False])
    assert set(model.find_regions().table()["image"]) == {"a"}
    added = model.to_arviz().posterior["image_contribution"].mean(("chain", "draw")).to_series()
    assert added["a"] == pytest.approx(6**0.5, rel=0.15) and added["b"] < 0.1 * added["a"]
    fits = [
        STGPRegressor(image_columns=["a", "b"], **SHORT).fit(frame(FIRST * x, SECOND / x), Y)
        for x in (1, 1024)
    ]
    assert_array_equal(fits[1].effect_ * [[1024], [1 / 1024]], fits[0].effect_)
    assert_array_equal(fits[1].inclusion_probability_, fits[0].inclusion_probability_)


@pytest.mark.slow
def test_a_signal_that_needs_both_images_is_found_in_their_own_units():
    X, truth = frame(second=1e-6 * SECOND, shape=(16, 10)), np.zeros((2, 16, 10), bool)
    truth[0, 2:4, 2:4] = truth[1, 10:12, 6:8] = True
    difference = FIRST[:, truth[0].ravel()].sum(1) - SECOND[:, truth[1].ravel()].sum(1)
    y = (
        difference.clip(0) + 0.3 * NOISE
    )  # a sum of one function of each image explains 87% of the hinge at most
    model = SVNNRegressor(image_columns=["a", "b"], random_state=0, progress=False).fit(X[:220], y[:220])
    assert model.score(X[220:], difference[220:].clip(0)) > 0.93
    assert_array_equal(model.select().mask, truth)
    atlas = 1 + truth[0] + 2 * truth[1]
    effects = model.region_effects(atlas).set_index(["image", "label"])["effect"]
    assert_allclose([effects["a", 2], effects["b", 3]], [2, -2e6], rtol=0.25)
    assert_allclose(model.effect_[1][truth[1]].sum(), effects["b", 3], rtol=1e-3)
    assert model.select().table(atlas)[["label", "image", "share_of_region"]].to_numpy().tolist() == [
        [2, "a", 1],
        [3, "b", 1],
    ]
    parts = model.explain(X[:3]).table()
    assert list(parts) == ["baseline", "covariates", "a", "b"]
    assert_allclose(parts.sum(axis=1), model.predict(X[:3]), atol=1e-3)


def test_runs_of_many_fits_take_several_images_and_the_report_says_what_each_adds(mesh, tmp_path):
    X, model = (
        frame(second=1e6 * SECOND),
        STGPRegressor(mesh=mesh, image_columns=["a", "b"], **LONG | {"thin": 3}),
    )
    scores = pyrogrove.cross_validate(model, X, Y, cv=3, resume=tmp_path / "folds")
    gains = scores.compare()["gain"]
    assert gains["model without a"] > 0.8 and abs(gains["model without b"]) < 0.02
    assert (
        scores.scores().loc["ridge regression on vertices", "r2"] > 0.25
    )  # the large units do not drown the other
    page = model.fit(X, Y).report(tmp_path / "report.html", validation=scores).read_text(encoding="utf-8")
    assert "On new cases, a helps; b is not shown to help." in page
    assert_array_equal(pyrogrove.stability_selection(model, X, Y, splits=2).mask, [PATCH, PATCH & False])
    found = pyrogrove.check_calibration(model, X, region=0.02, r2=0.9, repeats=1).set_index("method")
    assert found.loc["model", "power"] > 0.8 and found.loc["model", "selected"] < 10


def test_each_image_is_looked_at_masked_and_imputed_by_itself():
    second = SECOND.copy()
    second[5] *= 1e-3
    second[:, 0], second[7, 1] = 0, np.nan
    images = [[nib.Nifti1Image(row.reshape(8, 5, 4), np.eye(4)) for row in x[:40]] for x in (FIRST, second)]
    X, model = (
        pd.DataFrame(dict(zip("ab", images, strict=True))),
        STGPRegressor(image_columns=["a", "b"], impute=True, allow_odd_rows=True, **SHORT),
    )
    with pytest.warns(UserWarning, match=r"image 5 \(b\)"):
        model.fit(X, Y[:40])
    assert model.space_.mask.sum((1, 2, 3)).tolist() == [160, 158]
    assert model.select().to_nifti().shape == (8, 5, 4, 2)
    with pytest.warns(UserWarning, match=r"image 5 \(b\)"):
        model.predict(X[4:6])
    with pytest.raises(ValueError, match="lacks the image column 'b'"):
        model.predict(X[["a"]])
    with pytest.raises(ValueError, match="must be a data frame"):
        model.fit(FIRST, Y)
    X["b"] = [nib.Nifti1Image(row.reshape(4, 5, 8), np.eye(4)) for row in SECOND[:40]]
    with pytest.raises(ValueError, match="in 'b' must lie where those in 'a' do"):
        model.fit(X, Y[:40])


@pytest.mark.filterwarnings("default")
def test_the_command_line_goes_from_freesurfers_files_to_maps_in_their_format(
    mesh, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for (side, part), span in zip(
        {"lh": "left", "rh": "right"}.items(), (slice(80), slice(80, None)), strict=True
    ):
        freesurfer.write_geometry(f"{side}.white", mesh.parts[part].coordinates, mesh.parts[part].faces)
        freesurfer.write_annot(
            f"{side}.annot", 1 + PATCH[span], np.arange(1, 13).reshape(3, 4), ["unknown", "rest", "top"]
        )
        for row in range(80):
            nib.save(nib.MGHImage(FIRST[row, span, None, None], np.eye(4)), f"{side}.{row}.thick.mgh")
            freesurfer.write_morph_data(f"{side}.{row}.curv", SECOND[row, span])
    pd.DataFrame({"id": range(80), "y": Y[:80]}).to_csv("study.csv", index=False)
    command = "fit study.csv --outcome y --out out --model stgp --chains 2 --warmup 300 --draws 30 --thin 3 --images"
    first, second = "thick={hemi}.{id}.thick.mgh", "curv={hemi}.{id}.curv"
    assert main([*command.split(), first, "--images", second]) == 1
    assert (
        "lh.0.thick.mgh holds values on a surface" in (error := capsys.readouterr().err) and "--mesh" in error
    )
    options = "--mesh lh.white rh.white --atlas {hemi}.annot --cv 2"
    assert main([*command.split(), first, "--images", second, *options.split()]) == 0
    assert "What does each image add?" in capsys.readouterr().out
    model = pyrogrove.load("out/model.nc")
    assert_allclose(nib.load("out/rh.effect_thick.mgh").get_fdata().ravel(), model.effect_[0, 80:], rtol=1e-6)
    assert pd.read_csv("out/regions.csv").loc[0, ["region", "image"]].tolist() == ["top", "thick"]
    assert main(f"predict out/model.nc study.csv --out new.csv --explain why --images {second}".split()) == 0
    assert_allclose(
        pd.read_csv("new.csv")["prediction"],
        model.predict(frame()[:80].set_axis(["thick", "curv"], axis=1)),
        atol=1e-5,
    )
    assert (tmp_path / "why/lh.01_0_sd_curv.mgh").is_file()
    assert main([*command.split(), first[6:], "--mesh", "{hemi}.white"]) == 0
    assert sorted(path.name for path in tmp_path.glob("out/lh.e*")) == ["lh.effect.mgh", "lh.effect_sd.mgh"]


def test_lesion_maps_keep_their_safeguards_beside_another_image():
    lesions = (np.linspace(0.5, 2, 100)[:, None] < FIRST[:100]).astype(np.float32)
    X, y = frame(lesions, SECOND[:100], (16, 10)), lesions.sum(1) + NOISE[:100]
    model = STGPRegressor(image_columns=["a", "b"], lesion_volume=True, **LONG | {"thin": 2})
    scores = pyrogrove.cross_validate(model, X, y, cv=2).scores()["r2"]
    assert scores["model without a"] < 0.2 < 0.8 < min(scores["model"], scores["total intensity"])
    assert "lesions" in [caveat.kind for caveat in model.fit(X, y).selection_caveats_]
    maps = model.explain(frame(0 * lesions[:1], SECOND[:1], (16, 10))).maps[0]
    assert not maps[0].any() and maps[1].any()


def test_a_mask_of_freesurfers_is_resumed_and_saved(mesh, tmp_path):
    X = SurfaceImage(PolyMesh(mesh.parts["left"]), {"left": FIRST.T[:80, :30]})
    mask = nib.MGHImage((np.arange(80, dtype=np.float32) // 40).reshape(-1, 1, 1), np.eye(4))
    model = STGPRegressor(mask=mask, **SHORT)
    first, again = (pyrogrove.cross_validate(model, X, Y[:30], cv=2, resume=tmp_path) for _ in range(2))
    assert_array_equal(first.predictions["model"], again.predictions["model"])
    loaded = pyrogrove.load(model.fit(X, Y[:30]).save(tmp_path / "model.nc"))
    assert loaded.fit(X, Y[:30]).space_.mask.sum() == 40


def test_cortex_and_subcortex_are_fitted_together_and_keep_their_brain_models(mesh, tmp_path):
    models = nib.cifti2.BrainModelAxis.from_surface(np.arange(11, 80), 80, "CortexLeft")
    models += nib.cifti2.BrainModelAxis.from_surface(np.arange(16, 80), 80, "CortexRight")
    models += nib.cifti2.BrainModelAxis.from_mask(np.ones((3, 3, 3)), "PutamenRight", np.diag([9.0, 9, 9, 1]))
    X = nib.Cifti2Image(FIRST, (nib.cifti2.ScalarAxis(list(map(str, range(300)))), models))
    model = pyrogrove.load(SVNNRegressor(mesh=mesh, **LONG).fit(X, Y).save(tmp_path / "model.nc"))
    (cluster,) = model.select().table().itertuples()
    assert (cluster.structure, cluster.area_mm2, round(cluster.volume_mm3)) == ("putamen right", 0, 6 * 9**3)
    image = model.select().to_cifti()
    assert image.header.get_axis(1) == models
    assert_array_equal(image.get_fdata()[0], PATCH)
    assert "6 grayordinates" in model.report(tmp_path / "report.html").read_text(encoding="utf-8")
