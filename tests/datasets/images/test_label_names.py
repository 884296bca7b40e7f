"""Each label gets its own name, from any table and in any form that Python holds names in."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.utils import Bunch

from pyrogrove.datasets.images.atlases import read_atlas

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
NAMES = ["Front pole", "Middle", "Back"]


def image(labels=(0, 1, 2, 3)):
    return nib.Nifti1Image(np.tile(np.array(labels, np.int16), (2, 2, 1)), np.eye(4))


def names_of(atlas):
    atlas = read_atlas(atlas)
    return [atlas.name(label) for label in atlas.labels[0, 0] if label]


def table(header, line):
    return header + "".join(
        line.format(name=name, row=at, label=at + 1) + "\n" for at, name in enumerate(NAMES)
    )


@pytest.mark.parametrize(
    "text",
    [
        table("", "{label}|700{label}|{name}"),
        table("", "{label} 700{label} {name}"),
        table("", "{label}\t700{label}\t{name}"),
        table("", "{label},L,{name}"),
        table("", "{label};#ff00aa;{name}"),
        table("", "{label},255,0,0,{name}"),
        table("", "{label} 0.5 0.25 1.0 {name}"),
        table("", "{label}\t{name}   70 130 180 0"),
        table("", "{label} {name} 70 130 180 0 # a remark"),
        table("", "{name}\n{label} 170 240 80 255"),
        table("", "{name}"),
        table("", "{name},{label}"),
        table("", "F{row}\t{name}\t{label}"),
        table("", "{row},{label},{name}"),
        table(",area,title\n", "{row},{label},{name}"),
        table("ROIid;ROIabbr;ROIname\n", "{label};a{row};{name}"),
        table("index,label,name\n", "{row},{label},{name}"),
        table("id,label,description\n", "{label},700{label},{name}"),
        table("name,x,y\n", "{name},-4{row},1{row}"),
        table("ROI Name,ROI Label\n", "{name},{label}"),
        table("index name color\n", "{label} {name} #ff00aa"),
    ],
)
def test_codes_colours_and_row_numbers_are_no_names(tmp_path, text):
    image().to_filename(tmp_path / "a.nii")
    (tmp_path / "a.txt").write_text(text)
    assert names_of(tmp_path / "a.nii") == names_of((image(), tmp_path / "a.txt")) == NAMES


@pytest.mark.parametrize(
    ("text", "labels", "names"),
    [
        (table("", "{label} {name} 200{label}"), (2001, 2002, 2003), NAMES),
        ('"","area","title"\n"1",0,"none"\n"2",1,"A"\n"3",2,"B"\n', (1, 2), ["A", "B"]),
        ("1,V1,255\n2,4,255\n", (1, 2), ["V1", "4"]),
        ("V1\n1 9 9 9 255\n4\n2 9 9 9 255\n", (1, 2), ["V1", "4"]),
        ("1 7 Networks A\n2 7 Networks B\n", (1, 2), ["7 Networks A", "7 Networks B"]),
        ("1,Left\n2,Right\n", (1, 2), ["Left", "Right"]),
        ("1 Unknown\n2 Insula\n", (1, 2), ["Insula"]),
    ],
)
def test_the_labels_in_the_image_and_whole_columns_decide(tmp_path, text, labels, names):
    (tmp_path / "a.txt").write_text(text)
    assert names_of((image(labels), tmp_path / "a.txt")) == names


@pytest.mark.parametrize(
    "text", [table("", "{label} 170 240 8{row} 255"), table("", "{label}|700{label}"), "A\nB\n"]
)
def test_a_table_that_names_nothing_gets_a_warning(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    with pytest.warns(UserWarning, match=r"a\.txt has no name for 3"):
        assert names_of((image(), tmp_path / "a.txt")) == ["region 1", "region 2", "region 3"]


@pytest.mark.parametrize(
    "names",
    [
        NAMES,
        ["Background", *NAMES, "absent"],
        np.array(NAMES, "S"),
        dict(zip("123", NAMES, strict=True)),
        dict(zip(NAMES, [1, 2, 3], strict=True)),
        list(enumerate(NAMES, start=1)),
        pd.Series(NAMES),
        pd.Series(NAMES[::-1], [3, 2, 1]),
        pd.DataFrame({"name": NAMES[::-1], "index": [3.0, 2.0, 1.0], "x": [1, 2, 3]}),
        pd.DataFrame({"name": NAMES[::-1], "colour": "red"}, [3, 2, 1]),
        pd.DataFrame({"name": NAMES, "colour": "red"}),
        pd.DataFrame({"name": NAMES, "x": [-40, 12, 30], "size": [200, 2, 90]}),
        pd.DataFrame({"Side": list("LRL"), "Area": NAMES, "No.": [1, 2, 3]}),
    ],
)
def test_names_in_any_form(names):
    assert names_of((image(), names)) == names_of(Bunch(maps=image(), labels=names)) == NAMES


def test_nilearn_may_list_the_labels_beside_the_names():
    assert names_of(Bunch(maps=image((30, 10, 20)), labels=NAMES, indices=["30", "10", "20"])) == NAMES


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["First", *NAMES], "unclear which is whose"),
        (NAMES[:2], "unclear which is whose"),
        (pd.DataFrame({"index": [1, 2, 3], "x": 0.5}), "no column of names"),
        (pd.DataFrame({"index": [1, 2, 2], "name": NAMES}), "a whole number of its own"),
    ],
)
def test_names_that_could_slip_are_refused(names, cause):
    with pytest.raises(ValueError, match=cause):
        read_atlas((image(), names))


def test_a_dictionary_that_counts_from_zero_gets_a_warning():
    with pytest.warns(UserWarning, match="count from the same number"):
        read_atlas((image(), dict(enumerate(NAMES))))


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("Probabilistic", '<label index="{row}" x="1" y="1" z="1">{name} </label>'),
        ("Probabalistic", '<label index="{row}" x="1" y="1" z="1">{name}</label>'),
        ("Label", '<label index="{label}" x="1" y="1" z="1">{name}</label>'),
        ("Label", "<label><index>{label}</index><name>{name}</name></label>"),
    ],
)
def test_fsl_describes_an_atlas_in_xml(tmp_path, kind, line):
    (tmp_path / "Lobes").mkdir()
    paths = [tmp_path / f"Lobes/lobes-maxprob-{variant}.nii.gz" for variant in ("thr25-2mm", "thr0-1mm")]
    for path in paths:
        image().to_filename(path)
    header = f"<type>{kind}</type><images><summaryimagefile>/Lobes/lobes-maxprob-thr25-2mm</summaryimagefile></images>"
    (xml := tmp_path / "Lobes.xml").write_text(
        f"<atlas><header>{header}</header><data>{table('', line)}</data></atlas>"
    )
    (tmp_path / "Another.xml").write_text("no XML at all")
    for atlas in (xml, *paths, (paths[0], xml), (image(), str(xml))):
        assert names_of(atlas) == NAMES
    paths[0].unlink()
    with pytest.raises(FileNotFoundError, match="lobes-maxprob-thr25-2mm"):
        read_atlas(xml)
