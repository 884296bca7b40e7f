"""Files that could be misread, that are damaged, or that pass a limit."""

import csv
import io
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from pyrogrove import BNTRegressor
from pyrogrove.datasets import read_study

HEADER = "id,ward,dose,score\n"
ROWS = ["11,east,1.5,7", "12,west,4,2", "13,east,2.25,5", "14,north,8,1", "15,west,3,4"]
SEEDED = settings(derandomize=True, deadline=None, max_examples=100, database=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "t.csv"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_study(path, outcome="score", **options)

    return read


def with_rows(changes):
    return HEADER + "\n".join((dict(enumerate(ROWS)) | changes).values()) + "\n"


@pytest.mark.parametrize(
    ("changes", "line"),
    [
        ({1: '12,",4,2', 3: '14,",8,1'}, 3),
        ({1: '12,",4,2', 2: '13,",2.25,5'}, 3),
        ({2: '13,",",5'}, 4),
        ({0: '11,"far" east,1.5,7', 2: '13,"east,2.25,5'}, 4),
        ({4: '15,"west,3,4'}, 6),
    ],
)
def test_stray_quotation_marks_name_their_line(read, changes, line):
    with pytest.raises(ValueError, match=rf"quotation mark in line {line} of .*t\.csv"):
        read(with_rows(changes))


def test_a_note_may_have_commas_on_each_of_its_lines(read):
    note = "left-handed, glasses, smoker\nscan late, moved, repeated"
    study = read(f'score,id,note\n7,1,a\n2,2,"{note}"\n5,3,a\n', categorical=["note"])
    assert study.X["note"].tolist() == ["a", note, "a"]


def test_a_workbooks_hidden_sheet_is_passed_over_and_its_errors_are_noted(read):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["scratch"])
    book.active.sheet_state = "hidden"
    book.active = book.create_sheet("data")
    for row in (["dose", "score"], [1.5, 7], ["#DIV/0!", 2], [None, 5], [4, 1]):
        book.active.append(row)
    book.save(file)
    study = read(file.getvalue())
    assert study.y.tolist() == [7, 2, 5, 1]
    assert [(n.facts["count"], n.facts["line"]) for n in study.notes if n.kind == "error_cells"] == [(1, 3)]


def test_a_row_of_units_is_named(read):
    with pytest.raises(ValueError, match="Row 2 of t.csv has 'mg' in 'dose'.*row of units"):
        read(HEADER + ",,mg,points\n" + "\n".join(ROWS))


def test_another_encoding_is_not_guessed(read):
    with pytest.raises(ValueError, match="Save it as CSV UTF-8"):
        read("ward,score\n東京、大阪,1\nb,2\n".encode("shift_jis"))


def test_a_cell_may_span_lines_and_hold_inch_marks(read):
    study = read(with_rows({0: '11,"east,\nupper floor",1.5,7', 1: '12,6" west,4,2', 3: "14,north,8,"}))
    assert study.X["ward"].tolist()[:2] == ["east,\nupper floor", '6" west']
    assert study.left_out["row"].tolist() == [6]


@pytest.mark.parametrize(
    ("changes", "line"),
    [
        ({5: "Mean,,3.75,3.8", 6: "SD,,2.5,2.4"}, 7),
        ({5: "Std. Dev.,,2.5,2.4"}, 7),
        ({5: "Mean (SD),,3.75 (2.5),3.8 (2.4)"}, 7),
        ({2: "Subtotal,,5.5,9"}, 4),
        ({5: "Mean controls,,1.9,6", 6: "Mean patients,,5,2.3"}, 7),
        ({5: "Everyone,,3.75,3.8"}, 7),
        ({5: ",,18.75,19"}, 7),
        ({5: ",,3.75,3.8"}, 7),
    ],
)
def test_summary_rows_are_no_participants(read, changes, line):
    with pytest.raises(ValueError, match=rf"Line {line} of t\.csv .*summary"):
        read(with_rows(changes))


def test_totals_need_no_label_and_cases_are_not_taken_for_them(read):
    with pytest.raises(ValueError, match="Line 7 .*summary"):
        read("dose,score\n1.5,7\n4,2\n2.25,5\n8,1\n3,4\n18.75,19\n")
    assert len(read(with_rows({5: "16,east,18.75,19"})).y) == len(read(with_rows({5: ",east,5,6"})).y) == 6
    assert len(read(with_rows({1: "Max,west,4,2"})).y) == 5
    assert len(read("quality,id,score\ngood,1,1\npoor,2,2\naverage,3,3\n").y) == 3
    assert len(read("quality,score\naverage,1\ngood,2\naverage,3\n").y) == 3


@pytest.mark.parametrize(
    ("cell", "new"),
    [
        *{
            "89+": "89",
            "<.5": "0.5",
            ">= 12.5": "12.5",
            "<-3": "-3",
            "refused": "NA",
            "#DIV/0!": "NA",
        }.items(),
        *((cell, "NUMBER") for cell in (">1,000", ">1.000", "(1.5)", "1.5-", "2-3", "5k", "12%")),
    ],
)
def test_a_suggested_recoding_is_right_or_makes_no_guess(read, cell, new):
    with pytest.raises(ValueError) as error:
        read(with_rows({1: f'12,west,"{cell}",2'}))
    assert f"--recode 'dose:{cell}={new}'" in str(error.value)


@pytest.mark.parametrize(("word", "encoding"), [("≥90", "utf-8"), ("é", "cp1252"), ("東京", "utf-16")])
def test_a_short_files_letters_are_kept(read, word, encoding):
    assert (
        read(f"ward,score\n{word},1\nb,2\nc,2\n".encode(encoding), categorical=["ward"]).X["ward"].iloc[0]
        == word
    )


def peak_of_refusal(call, error, message):
    tracemalloc.start()
    try:
        with pytest.raises(error, match=message):
            call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_long_cell_is_not_taken_for_an_open_quotation(read):
    with pytest.raises(ValueError, match=r"line 3 of .*t\.csv is longer than 131,072 characters\. Shorten"):
        read(with_rows({1: f"12,{'w' * 200_000},4,2"}))


def test_too_many_columns(read):
    text = "score" + ",x" * 600_000 + "\n1" + ",1" * 600_000
    assert peak_of_refusal(lambda: read(text), ValueError, "600,001 columns.*500,000") < 50e6


def test_tables_that_outgrow_the_memory(read, monkeypatch):
    monkeypatch.setenv("PYROGROVE_MEMORY_GB", "0.1")
    ragged = (
        "score"
        + "".join(f",x{j}" for j in range(2000))
        + "\n"
        + ("1" + ",1" * 2000 + "\n") * 50
        + "1,1\n" * 20000
    )
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"], book.active["A2"], book.active["ZZ50000"] = "score", 1, 1
    book.save(file)
    for content in (ragged, "score,a,b,c\n" + "1,2,3,4\n" * 200_000, file.getvalue()):
        assert (
            peak_of_refusal(lambda content=content: read(content), MemoryError, r"t\.csv needs about") < 50e6
        )


@pytest.mark.parametrize(("levels", "error"), [(10_000, ValueError), (3_000, MemoryError)])
def test_a_column_of_too_many_levels_is_named_first(levels, error, monkeypatch):
    monkeypatch.setenv("PYROGROVE_MEMORY_GB", "1")
    X, y = pd.DataFrame({"town": [f"{row % levels}-town" for row in range(20_000)]}), np.arange(20_000.0)
    assert peak_of_refusal(lambda: BNTRegressor().fit(X, y), error, f"'town' has {levels:,} levels") < 50e6


@SEEDED
@given(
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
    order=st.permutations(range(5)),
    columns=st.permutations(range(4)),
    above=st.sampled_from([[], [[]], [["Données de l'étude"], []]]),
    padding=st.sampled_from(["", " "]),
    blank=st.integers(0, 6),
)
def test_a_harmless_change_changes_nothing(
    read, delimiter, quoting, ending, encoding, order, columns, above, padding, blank
):
    lines = [HEADER.strip(), *(ROWS[at] for at in order)]
    rows = [[padding + line.split(",")[at] + padding for at in columns] for line in lines]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=ending)
    writer.writerows([*above, *rows[:blank], [""] * 4, *rows[blank:]])
    clean, changed = read(with_rows({})), read(text.getvalue().encode(encoding))
    assert_frame_equal(changed.X.join(changed.y), clean.X.join(clean.y), check_like=True)


@SEEDED
@given(
    st.lists(st.tuples(st.integers(len(HEADER), 200), st.sampled_from(b'",\n\0\xff')), min_size=1, max_size=2)
)
def test_damage_gives_our_error_or_spares_the_other_rows(read, damage):
    """No row that the damage did not touch is lost, or gets another's values."""
    content, touched = bytearray(with_rows({}).encode()), set()
    places = sorted(
        ((len(HEADER) + place % (len(content) - len(HEADER)), byte) for place, byte in damage), reverse=True
    )
    for place, byte in places:
        touched.add(content[:place].count(b"\n") - 1)
        content.insert(place, byte)
    try:
        study = read(bytes(content), categorical=["dose", "score"])
    except ValueError as error:
        assert type(error) is ValueError and ("t.csv" in str(error) or "repeat the id" in str(error))
        return
    found = {",".join(map(str, row)) for row in study.X.assign(y=study.y).itertuples()}
    assert found >= {row for at, row in enumerate(ROWS) if at not in touched}


@SEEDED
@given(st.floats(0, 1), st.booleans())
def test_a_damaged_workbook_gives_our_error_or_the_same_table(read, share, cut):
    file = io.BytesIO()
    pd.read_csv(io.StringIO(with_rows({}))).to_excel(file, index=False)
    content = bytearray(file.getvalue())
    place = int(share * (len(content) - 1))
    content[place] ^= 0x10
    try:
        study = read(bytes(content[:place] if cut else content))
    except (ValueError, MemoryError) as error:
        assert type(error) in (ValueError, MemoryError) and "t.csv" in str(error)
    else:
        assert_frame_equal(study.X, read(with_rows({})).X)
