import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from pyrogrove.datasets import find_soop, read_study
from pyrogrove.datasets.features.encoding import Encoding
from pyrogrove.datasets.studies.study import read_new_cases

CLEAN = "id,site,age,score\nsub-10,Zürich,61.5,3\nsub-2,Genève,48.25,1\n007,Zürich,70,2.5\n"
EXPECTED = pd.DataFrame(
    {"site": ["Zürich", "Genève", "Zürich"], "age": [70, 48.25, 61.5], "score": [2.5, 1, 3]},
    pd.Index(["007", "sub-2", "sub-10"], name="id"),
)


@pytest.fixture
def read(tmp_path):
    def read(content, outcome="score", **options):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_study(tmp_path / "t.csv", outcome=outcome, **options)

    return read


def assert_clean(study):
    assert_frame_equal(study.X.join(study.y), EXPECTED, check_dtype=False, check_index_type=False)


def workbook():
    file = io.BytesIO()
    pd.read_csv(io.StringIO(CLEAN)).to_excel(file, index=False, startrow=2, startcol=1)
    return file.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "  "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n"),
    "title": "Scores, wave 1, final\n\n" + CLEAN,
    "padded title": "Scores,,,\n" + CLEAN,
    "footnote": CLEAN + "Source: the clinic\n",
    "padded cells": CLEAN.replace(",", " ,\u00a0"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "xlsx": workbook(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_ordinary_variants_read_as_the_clean_file(read, name):
    assert_clean(read(VARIANTS[name]))


@pytest.mark.parametrize("closing", ["```", "-----"])
def test_a_closing_line_is_no_case_to_fit_or_to_predict(read, tmp_path, closing):
    study = read(f"{closing}\n{CLEAN}{closing}\n")
    assert study.left_out.empty and [note.kind for note in study.notes] == ["title_lines", "footnote"]
    assert read_new_cases(tmp_path / "t.csv", study.layout)[0].index.tolist() == ["sub-10", "sub-2", "007"]


def test_a_data_frame_reads_as_its_file():
    assert_clean(read_study(EXPECTED[::-1].reset_index(), outcome="score"))


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.lists(
        st.tuples(st.floats(-1e9, 1e9), st.text('abé ,;"\t\n|', max_size=6).map("x{}y".format)),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from([(",", "."), ("\t", "."), (";", ","), (";", ".")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_is_written_is_read_back(tmp_path_factory, rows, marks, encoding, quoting):
    frame = pd.DataFrame(rows, columns=["x", "label"]).assign(y=0.5)
    path = tmp_path_factory.mktemp("table") / "t.csv"
    frame.to_csv(path, sep=marks[0], decimal=marks[1], encoding=encoding, quoting=quoting, index=False)
    study = read_study(path, outcome="y")
    assert study.X.to_numpy().tolist() == [list(row) for row in rows]


@pytest.mark.parametrize("cell", ["n/a", "NA", "?", ""])
def test_missing_cells(read, cell):
    study = read(f"x,kind,score\n1,None,1\n{cell},{cell},2\n3,a,{cell}\n")
    assert study.X.isna().to_numpy().tolist() == [[False, False], [True, True]]
    assert study.left_out[["row", "reason"]].to_numpy().tolist() == [[4, "no score"]]


def test_stray_text_names_its_place_and_remedy(read):
    text = CLEAN.replace("48.25", "89+")
    with pytest.raises(ValueError, match=r"'age'.*'89\+' in row 3.*--recode 'age:89\+=89'"):
        read(text)
    assert read(text, recode={"age": {"89+": 89}}).X["age"].tolist() == [70, 89, 61.5]
    assert read(text, categorical=["age"]).X["age"].dtype == "category"
    assert list(read(text, covariates=["site"]).X) == ["site"]


def test_an_ambiguous_number_is_settled_by_the_file_or_the_user(read):
    text = "x\tscore\n1,234\t1\n12\t2\n"
    with pytest.raises(ValueError, match=r"'1,234' \(row 2\).*--decimal"):
        read(text)
    assert read(text, decimal=",").X["x"].tolist() == [1.234, 12]
    assert read(text, decimal=".").X["x"].tolist() == [1234, 12]
    assert read(text + "5\t0,5\n").X["x"].tolist() == [1.234, 12, 5]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "needs a row of column names"),
        (CLEAN, {"outcome": "Scor"}, "Did you mean 'score'"),
        (CLEAN, {"covariates": ["score"]}, "is the outcome"),
        (CLEAN, {"recode": {"weight": {"a": 1}}}, "no column 'weight'"),
        (CLEAN + "sub-2,Bern,1,1\n", {}, "Rows 3 and 5 repeat the id.*'sub-2'.*--groups id"),
        (CLEAN + "sub-3,Bern,1,5,1\n", {}, "Line 5 .* has 5 cells"),
        (CLEAN + 'sub-3,"Bern,1,5\nsub-4,Bern,1,5\n', {}, "never closed"),
        (CLEAN + "Total,,179.75,6.5\n", {}, "Line 5 .* summary"),
        (CLEAN.replace("site", "age"), {}, "Two columns"),
        (CLEAN.replace("Genève", ""), {"groups": "site"}, "missing for sub-2"),
        (CLEAN, {"images": "a.nii"}, "must name the column"),
        (CLEAN, {"images": "{id}.nii"}, r"first would be .*sub-10\.nii"),
        ("id,site,score\na,,1\nb,,2\n", {"images": "{site}.nii"}, "the first has no site"),
        (b"PK\x03\x04 and then nothing", {}, "not a readable Excel"),
    ],
)
def test_mistakes_get_a_clear_error(read, text, options, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read(text, **options)


def test_a_repeated_id_may_be_the_group(read):
    assert read(CLEAN + "sub-2,Bern,1,1\n", groups="id").groups.tolist() == [
        "007",
        "sub-2",
        "sub-2",
        "sub-10",
    ]


@pytest.mark.parametrize("pattern", ["map_{id}.nii", "m*_{id}.nii"])
def test_rows_meet_images_by_id(read, tmp_path, pattern):
    for name in ("007", "7", "sub-10"):
        (tmp_path / f"map_{name}.nii").touch()
    study = read(CLEAN, images=pattern, covariates=["age"])
    assert study.X["image"].tolist() == [str(tmp_path / "map_007.nii"), str(tmp_path / "map_sub-10.nii")]
    assert study.y.tolist() == [2.5, 3]
    assert study.left_out.to_numpy().tolist() == [[3, "sub-2", "no image"]]
    assert study.notes == ("Images with no row in t.csv: 1, such as map_7.nii.",)


def test_a_table_without_ids_can_number_its_images(read, tmp_path):
    for name in ("01", "03"):
        (tmp_path / f"{name}.nii").touch()
    assert read("score\n5\n6\n7\n", images="{row:02d}.nii").y.tolist() == [5, 7]


def test_new_cases_are_read_as_the_training_table_was(read, tmp_path):
    layout = read(CLEAN.replace("48.25", "89+"), recode={"age": {"89+": 89}}).layout
    (tmp_path / "new.csv").write_text("age;id;site\n89+;b;01\n3,5;a;02\n")
    X = read_new_cases(tmp_path / "new.csv", layout)[0]
    assert X.reset_index().to_numpy().tolist() == [["b", "01", 89], ["a", "02", 3.5]]
    with pytest.raises(ValueError, match="no column 'site'"):
        read_new_cases(pd.DataFrame({"age": [1]}), layout)


def test_the_real_stroke_study(data_dir):
    options = {"outcome": "nihss", "images": "lesions/bwsr{participant_id}_lesion.nii.gz"}
    table = find_soop() / "participants.tsv"
    with pytest.raises(ValueError, match=r"--recode 'age:89\+=89'"):
        read_study(table, covariates=["age"], **options)
    study = read_study(table, covariates=["age", "sex"], recode={"age": {"89+": 89}}, **options)
    assert len(study.y) == 944 and round(study.y.mean(), 2) == 8.40
    assert np.all(np.diff(study.X.index.str[4:].astype(int)) > 0)
    assert any("no row in participants.tsv: 184" in note for note in study.notes)


def test_recodings_swap_match_numbers_and_say_when_idle(read):
    study = read("x,score\n1,1\n2,2\n-999.0,3\n", recode={"x": {1: 2, 2: 1, -999: "NA", 7: 8}})
    np.testing.assert_array_equal(study.X["x"], [2, 1, np.nan])
    assert "No cell of 'x' holds 7 to recode." in study.notes


def test_a_stray_comma_elsewhere_does_not_make_thousands(read):
    with pytest.raises(ValueError, match="--decimal"):
        read("bmi\tvisits\tscore\n23.456\t1,2\t1\n25\t1\t2\n", covariates=["bmi"])
    study = read("pay;bmi;score\n23.456;21,5;1\n25;22;2\n")
    assert study.X["pay"].tolist() == [23456, 25] and "thousands" in study.notes[0]


def test_new_cases_keep_the_decimal_mark_of_the_fit(read, tmp_path):
    layout = read("pay\tscore\n1.234\t1\n2.000\t2\n", decimal=",").layout
    assert read_new_cases(tmp_path / "t.csv", layout)[0]["pay"].tolist() == [1234, 2000]


def test_a_workbooks_own_numbers_ignore_the_decimal_mark(tmp_path):
    frame = pd.DataFrame({"x": [1.234, "2,5"], "score": [1, 2]})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    for table in (frame, tmp_path / "t.xlsx"):
        assert read_study(table, outcome="score", decimal=",").X["x"].tolist() == [1.234, 2.5]


def test_images_by_position_refuse_an_empty_row_and_keep_the_header(read, tmp_path):
    for row in range(1, 5):
        (tmp_path / f"{row}.nii").touch()
    with pytest.raises(ValueError, match="Line 3 of t.csv holds no case"):
        read("x,score\n1,10\n,\n3,30\n4,40\n", images="{row}.nii")
    layout = read("x,note,score\n1,a,10\n2,,20\n3,b,30\n4,c,40\n", images="{row}.nii").layout
    assert len(read_new_cases(tmp_path / "t.csv", layout)[0]) == 4


def test_only_an_unnamed_first_column_is_taken_for_the_id(read):
    assert list(read("Column1,x,score\n1,5,1\n2,6,2\n").X) == ["Column1", "x"]
    study = read(",x,score\n1,5,1\n2,6,2\n")
    assert list(study.X) == ["x"] and "unnamed first column" in study.notes[0]


def test_codes_are_labels_in_any_subset_of_rows(read):
    rows = "".join(f"{site},{row}\n" for row, site in enumerate(["01", "10", "11", "10", "11"]))
    assert Encoding.learn(read("site,score\n" + rows).X[1:], impute=False).names == ("site=11",)
    assert set(read("x,score\n1,1\n2,1.0\n3,2\n", categorical=["score"]).y) == {"1", "2"}
