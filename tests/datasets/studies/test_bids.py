import json
import pickle
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest

from pyrogrove import SVNNRegressor, load
from pyrogrove.cli.app import main
from pyrogrove.datasets import read_study, simulate_planted
from pyrogrove.datasets.studies.study import read_new_cases
from pyrogrove.validation.cases import Cases
from pyrogrove.validation.splits import for_folds, make_folds

PEOPLE = range(1, 7)
MASK = "space-MNI_label-L_mask"


def write(root, name, text=""):
    (path := root / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def table(root, name, **columns):
    write(root, name, pd.DataFrame(columns).to_csv(sep="\t", index=False, na_rep="n/a"))


def scan(root, person, name=f"{MASK}.nii.gz", session=None, pipeline="lesions"):
    where = [f"sub-{person}", *([f"ses-{session}"] if session else [])]
    return write(root, f"derivatives/{pipeline}/{'/'.join(where)}/anat/{'_'.join(where)}_{name}")


def names(files):
    return [Path(file).name for file in files]


@pytest.fixture
def bare(tmp_path):
    """Six participants, and no images yet."""
    write(tmp_path, "dataset_description.json", '{"Name": "test", "BIDSVersion": "1.9.0"}')
    ids = [f"sub-{person}" for person in PEOPLE]
    table(
        tmp_path,
        "participants.tsv",
        participant_id=ids,
        age=[61, None, 70, 55, 48, 80],
        score=[3, 9, 4, 1, 7, 2],
    )
    return tmp_path


@pytest.fixture
def root(bare):
    for person in PEOPLE:
        scan(bare, person)
        scan(bare, person, f"{MASK}.json")
        write(bare, f"sub-{person}/anat/sub-{person}_T1w.nii.gz")
    return bare


@pytest.fixture
def visits(bare):
    """All have the sessions 2 and 10, but sub-6 has no table of them and sub-5 lacks the later image."""
    for person in PEOPLE:
        if person < 6:
            naming = [10 * person, 10 * person + 1]
            table(
                bare, f"sub-{person}/sub-{person}_sessions.tsv", session_id=["ses-2", "ses-10"], naming=naming
            )
        for session in (2, 10)[: 1 if person == 5 else 2]:
            scan(bare, person, session=session)
    return bare


@pytest.mark.parametrize(
    ("folder", "images"),
    [
        ("", MASK),
        ("", "label-L"),
        ("", "derivatives/lesions/label-L_space-MNI_mask.nii.gz"),
        ("", "derivatives/lesions/{participant_id}/anat/*_mask.nii.gz"),
        ("derivatives", "lesions/mask"),
        ("derivatives/lesions", "lesions/mask"),
        ("derivatives/lesions", "mask"),
    ],
)
def test_a_folder_gives_what_its_table_and_a_pattern_give(root, folder, images):
    pattern = f"derivatives/lesions/{{participant_id}}/anat/{{participant_id}}_{MASK}.nii.gz"
    expected = read_study(root / "participants.tsv", outcome="score", images=pattern, covariates=["age"])
    study = read_study(root / folder, outcome="score", images=images, covariates=["age"])
    pd.testing.assert_frame_equal(study.X, expected.X)
    pd.testing.assert_series_equal(study.y, expected.y)
    assert study.X["age"].isna().tolist() == [False, True, False, False, False, False]
    assert study.layout.images == images and not study.notes
    pd.testing.assert_frame_equal(read_new_cases(root / folder, study.layout)[0], study.X)


def test_absent_images_and_broken_links_are_left_out_with_their_reasons(root):
    scan(root, 2).unlink()
    (link := scan(root, 4)).unlink()
    link.symlink_to("../../.git/annex/objects/absent")
    scan(root, 77)
    study = read_study(root, outcome="score", images=MASK)
    assert study.left_out.to_numpy().tolist() == [
        [3, "sub-2", "no image"],
        [5, "sub-4", "a broken link as the image"],
    ]
    assert [note.kind for note in study.notes] == ["broken_links", "spare_images"]
    with pytest.raises(FileNotFoundError, match="broken links: 1. .*datalad get"):
        read_study(root, outcome="score", images="sub-4_mask")


@pytest.mark.parametrize(
    ("other", "pipeline", "message", "narrower"),
    [
        ("space-T1w_label-L_mask.nii.gz", "lesions", r"space \('space-MNI', 'space-T1w'\)", "space-MNI_mask"),
        ("space-MNI_label-L_param-x_mask.nii.gz", "lesions", r"param \('param-', 'param-x'\)", "param-_mask"),
        (f"{MASK}.nii.gz", "redrawn", r"the pipeline \('lesions/', 'redrawn/'\)", "lesions/mask"),
        (f"{MASK}.nii", "lesions", r"the extension \('.nii', '.nii.gz'\)", "mask.nii.gz"),
    ],
)
def test_two_files_for_a_row_are_refused_with_what_tells_them_apart(root, other, pipeline, message, narrower):
    scan(root, 3, other, pipeline=pipeline)
    with pytest.raises(ValueError, match=f"2 files of sub-3.*They differ in {message}\\. "):
        read_study(root, outcome="score", images="mask")
    assert read_study(root, outcome="score", images=narrower).X["image"]["sub-3"] == str(scan(root, 3))


def test_participants_images_must_be_of_one_kind_but_may_be_of_any_run(root):
    scan(root, 1).rename(scan(root, 1, f"run-02_{MASK}.nii.gz"))
    assert len(read_study(root, outcome="score", images="mask").y) == 6
    assert read_study(root, outcome="score", images="run-2_mask").y.to_dict() == {"sub-1": 3}
    scan(root, 2).rename(scan(root, 2, "space-T1w_label-L_mask.nii.gz"))
    with pytest.raises(ValueError, match="several kinds.*'space-MNI', 'space-T1w'"):
        read_study(root, outcome="score", images="mask")
    assert len(read_study(root, outcome="score", images="space-*_mask").y) == 6


def test_a_selection_that_matches_nothing_lists_what_there_is(root):
    with pytest.raises(FileNotFoundError, match=rf"It holds: 'lesions/{MASK}' \(6\), './T1w' \(6\)"):
        read_study(root, outcome="score", images="space-T1w_mask")
    assert names(read_study(root, outcome="score", images="./T1w").X["image"])[0] == "sub-1_T1w.nii.gz"


def test_hemispheres_are_paired_and_several_images_are_named(bare):
    for person in PEOPLE:
        for side in "LR"[: 1 if person == 6 else 2]:
            for measure in ("thickness", "curv"):
                scan(bare, person, f"hemi-{side}_den-10k_{measure}.shape.gii")
    study = read_study(bare, outcome="score", images={"thick": "thickness", "curv": "hemi-L_curv"})
    assert names(study.X["thick"]["sub-2"]) == [f"sub-2_hemi-{x}_den-10k_thickness.shape.gii" for x in "LR"]
    assert Path(study.X["curv"]["sub-2"]).name == "sub-2_hemi-L_den-10k_curv.shape.gii"
    assert study.left_out["reason"].tolist() == ["no right hemisphere of the thick"]


def test_each_session_is_a_row_with_its_own_image_and_outcome(visits):
    study = read_study(visits, outcome="naming", images=MASK, covariates=["age"])
    assert study.y.tolist() == [10, 11, 20, 21, 30, 31, 40, 41, 50]
    assert study.X["age"]["sub-3"].tolist() == [70, 70]
    assert names(study.X["image"]) == [f"{who}_{when}_{MASK}.nii.gz" for who, when in study.X.index]
    assert study.left_out[["id", "session_id", "reason"]].to_numpy().tolist() == [
        ["sub-5", "ses-10", "no image"],
        ["sub-6", "ses-2", "no naming"],
        ["sub-6", "ses-10", "no naming"],
    ]
    pattern = "derivatives/lesions/{participant_id}/{session_id}/anat/*.nii.gz"
    pd.testing.assert_frame_equal(
        read_study(visits, outcome="naming", images=pattern, covariates="age").X, study.X
    )


def test_one_sessions_image_goes_with_that_or_another_sessions_outcome(visits):
    assert read_study(visits, outcome="naming", images="ses-2_mask").y.tolist() == [10, 20, 30, 40, 50]
    later = read_study(visits, outcome="ses-10.naming", images="ses-2_mask", covariates=["naming"])
    assert later.y.to_dict() == (later.X["naming"] + 1).to_dict() and later.y["sub-5"] == 51
    both = {"early": "ses-2_mask", "late": "ses-10_mask"}
    study = read_study(visits, outcome="ses-10.naming", images=both)
    assert names(study.X.loc["sub-4"]) == [f"sub-4_ses-{x}_{MASK}.nii.gz" for x in (2, 10)]
    with pytest.raises(ValueError, match="name a column's session"):
        read_study(visits, outcome="naming", images=both)
    with pytest.raises(ValueError, match="no column 'ses-3.naming'"):
        read_study(visits, outcome="ses-3.naming", images="ses-2_mask")


def test_an_image_without_a_session_is_never_copied_to_several_rows(root):
    for person in PEOPLE:
        table(
            root, f"sub-{person}/sub-{person}_sessions.tsv", session_id=["ses-a", "ses-b"], naming=[person, 9]
        )
    assert len(read_study(root, outcome="score", images=MASK).y) == 6
    with pytest.raises(ValueError, match="One image cannot stand for several sessions"):
        read_study(root, outcome="naming", images=MASK)
    assert read_study(root, outcome="ses-a.naming", images=MASK).y.tolist() == list(PEOPLE)


def test_a_session_does_not_inherit_the_value_of_the_baseline(visits):
    table(visits, "sub-1/sub-1_sessions.tsv", session_id=["ses-2", "ses-10"], score=[3, None])
    assert read_study(visits, outcome="score", images=MASK).y.to_dict() == {("sub-1", "ses-2"): 3}


def test_phenotypes_are_joined_by_id_and_columns_that_disagree_must_be_chosen(root):
    ids = [f"sub-{person}" for person in (4, 2, 1)]
    table(
        root,
        "phenotype/wab.tsv",
        participant_id=ids,
        quotient=[44, 22, 11],
        score=[0, 0, 5],
        age=[55, 66, 61],
    )
    table(root, "phenotype/diary.tsv", participant_id=["sub-1", "sub-1"], mood=[1, 2])
    study = read_study(root, outcome="quotient", images=MASK, covariates=["age", "wab.score"])
    assert study.y.to_dict() == {"sub-1": 11, "sub-2": 22, "sub-4": 44}
    assert study.X["age"].tolist() == [61, 66, 55] and study.X["wab.score"].tolist() == [5, 0, 0]
    with pytest.raises(ValueError, match="choose from 'participants.score', 'wab.score'"):
        read_study(root, outcome="score", images=MASK)
    with pytest.raises(ValueError, match="diary.tsv was skipped: Line 3 .* repeats 'sub-1'"):
        read_study(root, outcome="mood", images=MASK)


def test_a_sidecar_makes_a_covariates_codes_labels_but_leaves_the_outcome_a_number(root):
    table(
        root, "phenotype/x.tsv", participant_id=list(PEOPLE), cause=[1, 2, 3, 1, 2, 3], mrs=[0, 1, 2, 2, 1, 0]
    )
    levels = {"Levels": dict.fromkeys("0123", "described")}
    write(root, "phenotype/x.json", json.dumps({"cause": levels, "mrs": levels}))
    study = read_study(root, outcome="mrs", images=MASK, covariates=["cause", "age"])
    assert study.layout.kinds == {"cause": "category", "age": "number"} and study.y.tolist() == [
        0,
        1,
        2,
        2,
        1,
        0,
    ]


def test_new_cases_need_no_table(root):
    layout = read_study(root, outcome="score", images=MASK).layout
    (root / "participants.tsv").unlink()
    assert read_new_cases(root, layout)[0].index.tolist() == [f"sub-{person}" for person in PEOPLE]


@pytest.mark.parametrize("description", ["{", "[]", '{"BIDSVersion": "9"}', '{"BIDSVersion": "1.0.2"}'])
def test_neither_the_description_nor_a_pickled_index_is_relied_on(root, description):
    write(root, "dataset_description.json", description)
    (root / ".ancpbids-dataset.pickle").write_bytes(pickle.dumps("no data set"))
    assert len(read_study(root, outcome="score", images=MASK).y) == 6


@pytest.mark.parametrize(
    ("file", "text", "images", "message"),
    [
        (
            "participants.tsv",
            "participant_id\tscore\nsub-1\t2\nsub-1\t3\n",
            MASK,
            "Line 3 .* repeats 'sub-1'",
        ),
        ("participants.tsv", "subject\tscore\nsub-1\t2\n", MASK, "no column 'participant_id'"),
        ("participants.tsv", "participant_id\tscore\nsub-01\t2\n", MASK, "one file is sub-1_.*as the id"),
        ("README", "", "lesion_mask", "neither a selection"),
        ("README", "", "label-L_label-R", "entity twice"),
    ],
)
def test_bad_input(root, file, text, images, message):
    write(root, file, text)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read_study(root, outcome="score", images=images)


def test_what_is_no_bids_folder(root):
    with pytest.raises(FileNotFoundError, match="not one in BIDS"):
        read_study(write(root, "other/notes.txt").parent, outcome="score")
    with pytest.raises(ValueError, match="give the BIDS folder in place of the table"):
        read_study(root / "participants.tsv", outcome="score", images=MASK)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_commands_model_the_sessions_of_a_person_together(tmp_path, capsys):
    root, out = tmp_path / "study", tmp_path / "results"
    images = simulate_planted(np.ones((4, 4, 3)), 30, random_state=0).images
    images += (y := np.random.default_rng(0).normal(size=30).astype(np.float32))[:, None, None, None]
    table(root, "participants.tsv", participant_id=[f"sub-{person}" for person in range(15)])
    for row, image in enumerate(images):
        nibabel.save(nibabel.Nifti1Image(image, np.eye(4)), scan(root, row // 2, session=1 + row % 2))
    for person, own in enumerate(y.reshape(15, 2)):
        table(root, f"sub-{person}/sub-{person}_sessions.tsv", session_id=["ses-1", "ses-2"], naming=own)
    study = read_study(root, outcome="naming", images=MASK)
    cases = Cases.prepare(SVNNRegressor(), study.X, study.y, None, None)
    for train, test in make_folds(3, for_folds(3, cases), 0)[0]:
        assert set(train // 2).isdisjoint(test // 2)

    short = ["--chains", "2", "--warmup", "30", "--draws", "10", "--thin", "1", "--jobs", "1"]
    assert (
        main(["fit", str(root), "--outcome", "naming", "--images", f"x={MASK}", "--out", str(out), *short])
        == 0
    )
    assert list(load(out / "model.nc").masker_.encoding.groupings) == ["participant_id"]
    predict = ["predict", str(out / "model.nc"), str(root), "--out"]
    assert main([*predict, str(tmp_path / "new.csv")]) == 0
    assert pd.read_csv(tmp_path / "new.csv").iloc[3, :2].tolist() == ["sub-1", "ses-2"]
    known = load(out / "model.nc").predict(study.X)  # with each person's own intercept
    np.testing.assert_allclose(pd.read_csv(tmp_path / "new.csv")["prediction"], known, rtol=1e-4)
    assert main(["evaluate", str(out / "model.nc"), str(root), "--out", str(tmp_path / "scores")]) == 0
    for own in ("participants.tsv", "sub-3/sub-3_sessions.tsv"):
        assert main([*predict, str(root / own)]) == 1
        assert "one of its inputs" in capsys.readouterr().err
