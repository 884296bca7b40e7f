import subprocess
import sys

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from pyrogrove import BNNRegressor, SVNNRegressor, load
from pyrogrove.cli.app import main
from pyrogrove.inference import loop

SHORT = "--chains 2 --warmup 40 --draws 20 --thin 1"
FIT = f"fit people.tsv --images maps/{{participant_id}}.nii.gz --outcome score {SHORT}"
STUDY = f"{FIT} --covariates age sex --recode age:89+=89 --atlas atlas.nii.gz --cv 2 --groups site --out out"
STUDY += " --fdr 0.6"  # so that chains this short select something
AFFINE = np.diag([-2.0, 2, 2, 1])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Forty people: one has no score, one no map, and two have ids that a spreadsheet or browser runs."""
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    maps, ids = rng.normal(size=(40, 6, 5, 4)), [f"sub-{number}" for number in range(1, 41)]
    score = maps[:, :2, :2].sum((1, 2, 3)) + rng.normal(size=40)
    ids[1], ids[2] = "=1+1", "<img src=x onerror=alert(1)>"
    (folder / "maps").mkdir()
    for name, volume in zip(ids, maps, strict=True):
        if name != ids[2]:
            nib.save(nib.Nifti1Image(volume, AFFINE), folder / "maps" / f"{name}.nii.gz")
    table = pd.DataFrame({"participant_id": ids, "score": score, "age": ["89+", *map(str, range(41, 80))]})
    table = table.assign(
        sex=list("MF" * 20), site=list("aabbc" * 8), group=np.where(score > 0, "ill", "well")
    )
    table.loc[5, "score"] = np.nan
    table[::-1].to_csv(folder / "people.tsv", sep="\t", index=False, na_rep="n/a")
    nib.save(nib.Nifti1Image(1 + np.indices((6, 5, 4), np.int16)[0] // 3, AFFINE), folder / "atlas.nii.gz")
    (folder / "atlas.txt").write_text("1 Near\n2 Far\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield folder


@pytest.fixture(scope="module")
def out(folder):
    assert main(STUDY.split()) == 0
    return folder / "out"


def test_fit_writes_maps_tables_and_a_report(out):
    model = load(out / "model.nc")
    maps = {
        "inclusion": model.inclusion_probability_,
        "selected": model.select(0.6).mask,
        "effect": model.effect_,
    }
    for name, expected in (maps | {"effect_sd": model.effect_sd_}).items():
        image = nib.load(out / f"{name}.nii.gz")
        assert image.get_data_dtype() == np.float32 and np.array_equal(image.affine, AFFINE)
        assert_allclose(image.get_fdata(), expected, rtol=1e-6)
    regions = pd.read_csv(out / "regions.csv")
    assert regions["voxels"].sum() == maps["selected"].sum() > 0 and set(regions["region"]) <= {"Near", "Far"}
    assert pd.read_csv(out / "private/left_out.csv")["reason"].tolist() == ["no score", "no image"]
    assert pd.read_csv(out / "private/held_out.csv")["id"][:4].tolist() == [
        "'=1+1",
        "sub-1",
        "sub-4",
        "sub-5",
    ]
    page = (out / "report.html").read_text()
    assert "better than the covariates alone?" in page and "keeping groups together" in page
    assert "1 with no image" in page and "src=x" not in page


def test_fit_writes_the_regions_with_their_figure(out):
    model, atlas = load(out / "model.nc"), "atlas.nii.gz"
    regions, table = model.find_regions(0.6), pd.read_csv(out / "region_table.csv")
    assert len(regions) and table["name"].tolist() == regions.table(atlas)["name"].tolist()
    np.testing.assert_array_equal(nib.load(out / "region_labels.nii.gz").get_fdata(), regions.labels)
    assert_allclose(pd.read_csv(out / "region_effects.csv")["effect"], model.region_effects(atlas)["effect"])
    assert (out / "region_figure.pdf").read_bytes()[:4] == b"%PDF"
    assert "Change in score per unit" in (out / "region_figure.svg").read_text()


def test_predict_writes_maps_that_add_up_and_replaces_none(out, folder, capsys):
    words = (
        f"predict {out.name}/model.nc people.tsv --out told.csv --explain why --atlas atlas.nii.gz".split()
    )
    assert main(words) == 0
    parts, told = pd.read_csv("why/explanations.csv"), pd.read_csv("told.csv")
    assert parts["participant_id"].equals(told["participant_id"])
    assert_allclose(
        parts[["baseline", "covariates", "Near", "Far"]].sum(axis=1), told["prediction"], atol=1e-4
    )
    sums = [nib.load(folder / "why" / name).get_fdata().sum() for name in parts["map"]]
    assert_allclose(sums, parts["Near"] + parts["Far"], atol=1e-4)
    assert main(words) == 1 and "new or empty folder" in capsys.readouterr().err


def test_lesion_volume_and_a_background_are_options(folder):
    maps = np.random.default_rng(1).random((40, 6, 5, 4)) < np.linspace(0.02, 0.3, 40)[:, None, None, None]
    for row, lesion in enumerate(maps):
        nib.save(nib.Nifti1Image(lesion.astype(np.uint8), AFFINE), folder / "maps" / f"lesion{row}.nii")
    pd.DataFrame({"id": range(40), "score": maps.sum((1, 2, 3)) + np.arange(40) % 3}).to_csv(
        "lesions.csv", index=False
    )
    words = (
        f"fit lesions.csv --images maps/lesion{{id}}.nii --outcome score {SHORT} --out sized --lesion-volume"
    )
    assert (
        main([*words.split(), "--background", "none.nii"]) == 1
        and not (folder / "sized" / "model.nc").exists()
    )
    assert main([*words.split(), "--background", "atlas.nii.gz"]) == 0
    assert "is adjusted for lesion volume" in (folder / "sized" / "report.html").read_text()
    assert main(["predict", "sized/model.nc", "lesions.csv", "--out", "sized.csv"]) == 0
    fitted = load("sized/model.nc").posterior_.fit.posterior["fitted"].mean(("chain", "draw"))
    assert_allclose(pd.read_csv("sized.csv")["prediction"], fitted, 1e-4)


def test_predictions_equal_the_python_estimators(out, folder):
    assert main(["predict", "out/model.nc", "people.tsv", "--level", "0.8", "--out", "new.csv"]) == 0
    table = pd.read_csv("people.tsv", sep="\t").replace({"89+": "89"}).drop(index=37)
    X = table[["sex", "age"]].assign(image="maps/" + table["participant_id"] + ".nii.gz")
    found, model = pd.read_csv("new.csv"), load(out / "model.nc")
    assert found["participant_id"].str.lstrip("'").tolist() == table["participant_id"].tolist()
    assert_allclose(found["prediction"], model.predict(X), rtol=1e-6)
    assert_allclose(found[["lower", "upper"]], model.predict_interval(X, level=0.8), rtol=1e-6)


def test_the_same_command_resumes(out, monkeypatch):
    before, fits, real = (out / "private/held_out.csv").read_text(), [], SVNNRegressor.fit
    monkeypatch.setattr(SVNNRegressor, "fit", lambda *given, **named: fits.append(1) or real(*given, **named))
    min((out / "private/resume").iterdir()).unlink()
    assert main(STUDY.split()) == 0
    assert len(fits) == 1 and (out / "private/held_out.csv").read_text() == before


def test_a_table_of_labels_gets_a_neural_tree(folder):
    quick = "--set sweeps=10 n_trees=4 folds=2 selection_sweeps=20"
    assert main(f"fit people.tsv --outcome group --exclude age {quick} --out labels".split()) == 0
    assert main(["predict", "labels/model.nc", "people.tsv", "--out", "labels.csv"]) == 0
    model, found = load("labels/model.nc"), pd.read_csv("labels.csv")
    assert type(model).__name__ == "BNTClassifier" and list(model.feature_names_in_) == [
        "score",
        "sex",
        "site",
    ]
    assert list(found) == ["participant_id", "prediction", "probability_ill", "probability_well"]
    assert (found["prediction"] == pd.read_csv("people.tsv", sep="\t")["group"]).mean() > 0.8


def test_a_model_from_python_predicts_by_column_name(folder):
    table = pd.read_csv("people.tsv", sep="\t").dropna()
    model = BNNRegressor(1, draws=10, random_state=0).fit(table[["group", "site"]], table["score"])
    model.save("python.nc")
    table[:1].to_csv("one.csv", index=False)
    assert main(["predict", "python.nc", "one.csv", "--out", "python.csv", "--explain", "parts"]) == 0
    parts = pd.read_csv("parts/explanations.csv")[["baseline", "group", "site"]]
    assert_allclose(parts.sum(axis=1), model.predict(table[:1]))
    assert_allclose(pd.read_csv("python.csv")["prediction"], model.predict(table[:1]))


@pytest.mark.slow
def test_one_site_stability_and_permutations(folder, capsys):
    runs = "--groups site --train-on-one 12 --stability 2 --permutations 2 --model stgp --inference sgld"
    assert main(f"{FIT} {runs} --voxel-mm 4 --out more".split()) == 0
    assert (
        nib.load("more/stability.nii.gz").shape == (3, 3, 2)
        and load("more/model.nc").posterior_.fit.backend == "sgld"
    )
    assert pd.read_csv("more/private/held_out.csv")["split"].max() == 2
    assert "of 2 runs with the images shuffled within groups" in capsys.readouterr().out
    assert main(f"{FIT} --seed 1 --out more".split()) == 0
    assert "stability.nii.gz" in capsys.readouterr().err and load("more/model.nc").random_state == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit people.tsv --out o", "Missing option '--outcome'"),
        ("fit absent.csv --outcome score --out o", "no table file absent.csv"),
        ("fit people.tsv --outcome participant_id --exclude age --out o", "differs in most rows"),
        ("fit people.tsv --outcome score --voxel-mm 4 --out o", "need --images"),
        (f"{FIT} --covariates age --out o", "--recode 'age:89+=89'"),
        (f"{FIT} --covariates sex --recode sex:F=NA --out o", "--impute"),
        (f"{FIT} --recode age --out o", "COL:OLD=NEW"),
        (f"{FIT} --fdr 5 --out o", "between 0 and 1"),
        (f"{FIT} --cv 4 --groups site --out o", "number of groups, 3"),
        (f"{FIT} --set depth=3 --out o", "no setting 'depth'"),
        (f"{FIT} --atlas people.tsv --out o", "not an image"),
        (f"{FIT} --out people.tsv/o", "Cannot write"),
        ("predict people.tsv people.tsv --out p.csv", "not a pyrogrove model"),
        ("predict out/model.nc people.tsv --out people.tsv", "overwrite"),
    ],
)
def test_a_mistake_is_one_line_before_any_sampling(folder, capsys, monkeypatch, command, message):
    monkeypatch.setattr(SVNNRegressor, "fit", lambda *_, **__: pytest.fail("sampled"))
    assert main(command.split()) in (1, 2)
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("error: ") and message in last


def test_help_imports_nothing_heavy():
    code = "import sys; from pyrogrove.cli.app import main; main(['fit', '--help']); print(*sys.modules)"
    words = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "--outcome" in words and not {"numpy", "pandas", "torch"} & set(words)


def test_an_interrupted_fit_goes_on_from_its_checkpoint(folder, monkeypatch):
    writes, write = [], loop.write_checkpoint

    def write_then_stop(*progress):
        writes.append(write(*progress))
        if len(writes) == 25:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(loop, "BLOCK_SECONDS", 0)
    monkeypatch.setattr(loop, "write_checkpoint", write_then_stop)
    monkeypatch.setattr("pyrogrove.analysis.report.sections.write_model_report", lambda *_: [])
    assert [main(f"{FIT} --out stopped".split()) for _ in range(2)] == [130, 0]
    assert len(writes) < 25 + 40 + 20, "it began again"
    assert not list((folder / "stopped/private/resume").iterdir())


def test_predict_needs_only_the_columns_in_use_and_reads_booleans(tmp_path):
    table = pd.DataFrame({"x": np.arange(20) + 0.5, "smoker": [True, False] * 10})
    table["y"] = table["x"] + 3 * table["smoker"] + np.random.default_rng(0).normal(size=20)
    table.to_csv(tmp_path / "new.csv", index=False)
    table.assign(name=[f"person {row}" for row in range(20)]).to_csv(tmp_path / "t.csv", index=False)
    fit = f"fit {tmp_path}/t.csv --outcome y --model bnn --set hidden_units=1 --out {tmp_path}"
    assert main(fit.split()) == 0
    BNNRegressor(1, random_state=0).fit(table[["x", "smoker"]], table["y"]).save(tmp_path / "python.nc")
    for name in ("model.nc", "python.nc"):
        assert main(f"predict {tmp_path}/{name} {tmp_path}/new.csv --out {tmp_path}/p.csv".split()) == 0
        expected = load(tmp_path / name).predict(table)
        assert_allclose(pd.read_csv(tmp_path / "p.csv")["prediction"], expected, rtol=1e-5)


def test_extend_doubles_the_chains_of_the_same_command(folder, capsys):
    command = f"{FIT} --grid voxels --out longer".split()
    assert main([*command, "--extend"]) == 1 and "nothing to extend" in capsys.readouterr().err
    assert main(command) == 0
    before = load(folder / "longer" / "model.nc")
    assert main([*command, "--extend"]) == 0 and main(command) == 0
    after = load(folder / "longer" / "model.nc")
    assert after.draws_.sizes["draw"] == 40 and after.draws_.isel(draw=slice(20)).equals(before.draws_)
    assert_allclose(nib.load(folder / "longer" / "effect.nii.gz").get_fdata(), after.effect_, rtol=1e-6)
    assert "2 × 40 posterior draws" in (folder / "longer" / "report.html").read_text(encoding="utf-8")
