"""Every format gives the table that a clean CSV file gives, within the same limits."""

import bz2
import gzip
import lzma
import struct
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
import python_calamine as calamine
from pandas.testing import assert_frame_equal

from pyrogrove.datasets import read_study

TABLE = pd.DataFrame(
    {
        "ID": ["s1", "s2", "s3", "s4", "s5", "s6"],
        "SITE": ["east", "west", "east", "north", "west", "east"],
        "AGE": [61.5, np.nan, 70, 48.25, 55, 80],
        "SCORE": [3.0, 1, 2, 7, 4, 4],
    }
)
CSV = TABLE.to_csv(index=False).encode()
ROWS = [list(TABLE), *TABLE.to_numpy().tolist()]


def write_zip(path, parts):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def write_ods(path, more=""):
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        typed = "" if np.isnan(value) else f' office:value-type="float" office:value="{value}"'
        return f"<table:table-cell{typed}/>"

    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in ROWS)
    spaces = (
        f'xmlns:{x}="urn:oasis:names:tc:opendocument:xmlns:{x}:1.0"' for x in ("office", "table", "text")
    )
    content = (
        f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
        f'<table:table table:name="data">{rows}<table:table-row table:number-rows-repeated="50000">'
        f'<table:table-cell table:number-columns-repeated="1000"/></table:table-row>{more}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    write_zip(path, {"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def write_xlsb(path, last=(6, 3)):
    def record(kind, body=b""):
        return bytes([kind] if kind < 128 else [kind % 128 + 128, kind // 128]) + bytes([len(body)]) + body

    def text(value):
        return struct.pack("<I", len(value)) + value.encode("utf-16-le")

    sheet = record(129) + record(148, struct.pack("<4I", 0, last[0], 0, last[1])) + record(145)
    for line, row in enumerate(ROWS):
        sheet += record(0, struct.pack("<I", line) + bytes(13))
        for column, value in enumerate(row):
            if isinstance(value, str):
                sheet += record(6, struct.pack("<2I", column, 0) + text(value))
            elif not np.isnan(value):
                sheet += record(5, struct.pack("<2Id", column, 0, value))
    links = (
        '<Relationships><Relationship Id="{}" Target="{}" Type="http://schemas.openxmlformats.org/'
        'officeDocument/2006/relationships/{}"/></Relationships>'
    )
    book = record(156, struct.pack("<2I", 0, 1) + text("r1") + text("data")) + record(144) + record(132)
    parts = {
        "_rels/.rels": links.format("r0", "xl/workbook.bin", "officeDocument"),
        "xl/workbook.bin": book,
        "xl/_rels/workbook.bin.rels": links.format("r1", "worksheets/sheet1.bin", "worksheet"),
        "xl/worksheets/sheet1.bin": sheet + record(146) + record(130),
    }
    write_zip(path, parts)


def write_xlsx(path, corner=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in (sheets or {"data": ROWS}).items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append([None if pd.isna(cell) else cell for cell in row])
    sheet["ZZ50000"].number_format = "0.0"
    if corner:
        sheet[corner] = 1
    book.save(path)


WRITERS = {
    "t.xlsx": write_xlsx,
    "t.xlsm": write_xlsx,
    "t.xlsb": write_xlsb,
    "t.ods": write_ods,
    "text.xls": lambda path: path.write_bytes(CSV),
    "t.sav": lambda path: pyreadstat.write_sav(TABLE, path),
    "T.SAV": lambda path: pyreadstat.write_sav(TABLE, path, row_compress=True),
    "t.zsav": lambda path: pyreadstat.write_sav(TABLE, path, compress=True),
    "t.por": lambda path: pyreadstat.write_por(TABLE, path),
    "t.dta": lambda path: TABLE.to_stata(path, write_index=False),
    "t.dta.gz": lambda path: TABLE.to_stata(path, write_index=False),
    "t.xpt": lambda path: pyreadstat.write_xport(TABLE, path),
    "t.sas7bdat": lambda path: pyreadstat.write_sas7bdat(TABLE, path),
    "t.parquet": TABLE.to_parquet,
    "indexed.parquet": TABLE.set_index("ID").to_parquet,
    "shuffled.parquet": TABLE.iloc[[3, 0, 5, 1, 2, 4]].to_parquet,
    "t.feather": TABLE.to_feather,
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(CSV)),
    "t.csv.bz2": lambda path: path.write_bytes(bz2.compress(CSV)),
    "t.csv.xz": lambda path: path.write_bytes(lzma.compress(CSV)),
    "t.csv.zst": lambda path: path.write_bytes(pa.compress(CSV, "zstd", asbytes=True)),
    "t.zip": lambda path: write_zip(path, {"t.csv": CSV, "__MACOSX/._t.csv": "x"}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_reads_as_the_clean_file(name, tmp_path):
    WRITERS[name](tmp_path / name)
    (tmp_path / "clean.csv").write_bytes(CSV)
    study, clean = (read_study(tmp_path / each, outcome="SCORE") for each in (name, "clean.csv"))
    assert_frame_equal(study.X.join(study.y), clean.X.join(clean.y))
    assert study.notes == ()


def test_a_text_file_loads_no_library_of_another_format(tmp_path):
    """pandas itself may load the core of pyarrow, but not its readers."""
    (tmp_path / "t.csv").write_bytes(CSV)
    code = (
        "import sys; from pyrogrove.datasets import read_study; read_study(sys.argv[1], outcome='SCORE')\n"
        "assert not {'pyarrow.dataset', 'pyreadstat', 'python_calamine'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "t.csv"], check=True)


def test_the_old_excel_format(data_dir):
    book = data_dir / "tabular/raw/Concrete_Data.xls"
    study = read_study(book, outcome="Age (day)")
    assert study.X.shape == (1030, 8) and study.y.iloc[:3].tolist() == [28, 28, 270]


@pytest.mark.parametrize("name", [name for name in WRITERS if name not in ("text.xls", "t.xpt")])
def test_half_a_file_is_refused_by_name(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match=f"{name} is not a readable"):
        read_study(path, outcome="SCORE")


def test_an_archive_of_two_tables_is_refused(tmp_path):
    write_zip(tmp_path / "t.zip", {"a.csv": CSV, "b.csv": CSV})
    with pytest.raises(ValueError, match="holds 2 files"):
        read_study(tmp_path / "t.zip", outcome="SCORE")


ZEROS = pd.DataFrame({"SCORE": np.zeros(100_000), "x": 0.0})
FAR_CELL = (
    '<table:table-row><table:table-cell table:number-columns-repeated="700"/>'
    '<table:table-cell office:value-type="float" office:value="1"/></table:table-row>'
)
LARGE = {
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(b"1,2\n" * 2**20) * 1000),
    "t.zip": lambda path: write_zip(path, {"t.csv": b"1,2\n" * 2**20}),
    "t.xlsx": lambda path: write_xlsx(path, "ZZ50000"),
    "t.xlsb": lambda path: write_xlsb(path, (50_000, 700)),
    "t.ods": lambda path: write_ods(path, FAR_CELL),
    "t.zsav": lambda path: pyreadstat.write_sav(ZEROS, path, compress=True),
    "t.xpt": lambda path: pyreadstat.write_xport(ZEROS, path),
    "t.parquet": ZEROS.to_parquet,
    "t.feather": ZEROS.to_feather,
}


@pytest.mark.parametrize("name", LARGE)
def test_a_small_file_of_a_large_table_is_refused_before_it_is_read(name, tmp_path, monkeypatch):
    LARGE[name](tmp_path / name)
    monkeypatch.setenv("PYROGROVE_MEMORY_GB", "0.02")
    with pytest.raises(MemoryError, match=f"{name} needs about"):
        read_study(tmp_path / name, outcome="SCORE")


@pytest.mark.parametrize("name", ["t.xlsx", "t.xlsb", "t.ods"])
def test_a_far_cell_is_found_without_the_engine(name, tmp_path, monkeypatch):
    LARGE[name](tmp_path / name)
    monkeypatch.setenv("PYROGROVE_MEMORY_GB", "1")
    sheet = SimpleNamespace(
        name="data", visible=calamine.SheetVisibleEnum.Visible, typ=calamine.SheetTypeEnum.WorkSheet
    )
    book = SimpleNamespace(sheet_names=["data"], sheets_metadata=[sheet])  # it has no cells to give
    monkeypatch.setattr(calamine, "CalamineWorkbook", SimpleNamespace(from_filelike=lambda _: book))
    with pytest.raises(MemoryError, match=r"35,\d{3},\d{3} cells"):
        read_study(tmp_path / name, outcome="SCORE")


@pytest.mark.parametrize(
    "notes",
    [
        [["Exported in May"]],
        [["Read me"], ["Scores are out of 10"], ["Ask the clinic"]],
        [
            ["Variable", "Meaning"],
            ["ID", "who"],
            ["SCORE", "the outcome"],
            ["AGE", "in years"],
            ["SITE", "ward"],
        ],
        [["Variable", "Type", "Most"], ["SCORE", "number", 10], ["AGE", "number", 99], ["SITE", "text", 3]],
        [[2024, 2024], [1, 2], [3, 4]],
    ],
)
def test_a_first_sheet_of_notes_leads_to_the_other_sheet(notes, tmp_path):
    write_xlsx(tmp_path / "t.xlsx", Notes=notes, Patients=ROWS)
    with pytest.raises(ValueError, match="Only the sheet 'Notes' was read. If the table is in 'Patients'"):
        read_study(tmp_path / "t.xlsx", outcome="SCORE")


@pytest.mark.parametrize(
    "text",
    ["s1,east,61.5,3\ns2,west,,1\ns3,east,70,2\n", "1;1;0,5\n2;0;1,5\n3;1;2\n", "a,yes\nb,no\nc,yes\n"],
)
def test_a_missing_header_is_named(text, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ValueError, match="seems to have no header: line 1"):
        read_study(tmp_path / "t.csv", outcome="SCORE")


def test_columns_may_be_named_by_numbers(tmp_path):
    (tmp_path / "t.csv").write_text("1,2,SCORE\n5,6,7\n8,9,3\n")
    assert list(read_study(tmp_path / "t.csv", outcome="SCORE").X) == ["1", "2"]
    with pytest.raises(ValueError, match="Did you mean 'SCORE'"):
        read_study(tmp_path / "t.csv", outcome="score")


CODED = pd.DataFrame(
    {
        "site": [3.0, 1, 2, 1, 2, 3],
        "age": [61.0, 999, 70, 48, -8, 80],
        "grade": [1.0, 4, 2, 9, 1, 4],
        "died": [0.0, 1, 1, 0, 1, 0],
    }
)
LABELS = {
    "site": {1: "west", 2: "east", 3: "north"},
    "age": {999: "unknown"},
    "grade": {1: "none", 2: "mild", 3: "moderate", 4: "grave", 9: "not rated"},
    "died": {0: "alive", 1: "dead"},
}
GRADES = ["none", "mild", "moderate", "grave"]


def spss(folder, labels=LABELS, **options):
    pyreadstat.write_sav(CODED, folder / "t.sav", variable_value_labels=labels, **options)
    return folder / "t.sav"


def test_spss_labels_their_order_and_missing_values(tmp_path):
    missing = {"age": [999, {"lo": -9, "hi": -1}], "grade": [9]}
    path = spss(tmp_path, missing_ranges=missing, variable_measure={"grade": "ordinal", "site": "nominal"})
    study = read_study(path, outcome="grade")
    assert study.y.cat.ordered and study.y.cat.categories.tolist() == GRADES and study.notes == ()
    assert study.y.tolist() == ["none", "grave", "mild", "none", "grave"]
    assert study.X["site"].cat.categories.tolist() == ["west", "east", "north"]
    np.testing.assert_array_equal(study.X["age"], [61, np.nan, 70, np.nan, 80])
    assert not read_study(path, outcome="site").y.cat.ordered


def test_stata_labels_and_tagged_missing_values(tmp_path):
    frame = CODED.astype(int).assign(age=[61, "a", 70, 48, "b", 80], grade=[1, 4, 2, "a", 1, 4])
    labels = LABELS | {"age": {"a": "unknown"}, "grade": dict(enumerate(GRADES, 1)) | {"a": "not rated"}}
    tags = {"age": ["a", "b"], "grade": ["a"]}
    pyreadstat.write_dta(frame, tmp_path / "t.dta", variable_value_labels=labels, missing_user_values=tags)
    study = read_study(tmp_path / "t.dta", outcome="grade")
    assert study.y.cat.ordered and study.y.cat.categories.tolist() == GRADES
    assert [note.kind for note in study.notes] == ["order_of_codes"]
    np.testing.assert_array_equal(study.X["age"], [61, np.nan, 70, np.nan, 80])


def test_sas_labels_come_from_the_catalogue_beside_the_file(tmp_path, monkeypatch):
    pyreadstat.write_xport(CODED, tmp_path / "t.xpt", variable_format={"site": "SITEF"})
    (tmp_path / "formats.sas7bcat").touch()
    about = SimpleNamespace(value_labels={"SITEF": LABELS["site"]})  # no library writes a catalogue
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda _: (None, about))
    assert read_study(tmp_path / "t.xpt", outcome="died").X["site"].tolist()[:2] == ["north", "west"]


def test_a_labelled_code_among_numbers_is_asked_about(tmp_path):
    with pytest.raises(ValueError, match="code 999 with the value label 'unknown'.*'age:unknown=999'.*=NA'"):
        read_study(spss(tmp_path), outcome="died")
    assert read_study(spss(tmp_path), outcome="died", recode={"age": {"unknown": "NA"}}).X["age"].max() == 80
    with pytest.raises(ValueError, match="code 1 with the value label 'none'"):
        read_study(spss(tmp_path, {"grade": {1: "none", 4: "grave"}}), outcome="grade")


def test_labelled_events_count_by_their_codes_unless_the_labels_disagree(tmp_path):
    options = {"outcome": "grade", "event": "died"}
    study = read_study(spss(tmp_path, {"died": LABELS["died"]}), **options)
    assert study.y["event"].tolist() == CODED["died"].eq(1).tolist()
    with pytest.raises(ValueError, match="Say which is which"):
        read_study(spss(tmp_path, {"died": {0: "dead", 1: "censored"}}), **options)


@pytest.mark.parametrize("convert", [pa.table, pa.record_batch])
def test_an_arrow_table_keeps_the_order_of_its_categories(convert):
    grade = pd.Categorical(["none", "grave", "mild", None, "moderate", "mild"], GRADES, ordered=True)
    table = TABLE.assign(grade=grade)
    study, clean = (read_study(each, outcome="grade") for each in (convert(table), table))
    assert_frame_equal(study.X.join(study.y), clean.X.join(clean.y))
    assert study.y.cat.ordered and study.y.cat.categories.tolist() == GRADES
