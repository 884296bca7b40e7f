import nibabel as nib
import numpy as np
import pytest

from pyrogrove.datasets.images.atlases import read_atlas


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1 Left Frontal Pole\n2 Left Insula\n", ["Left Frontal Pole", "Left Insula"]),
        ("1 Precentral_L 2001\n2 Precentral_R 2002\n", ["Precentral_L", "Precentral_R"]),
        ("1 Area 4\n2 Area 6\n", ["Area 4", "Area 6"]),
        ("index\tname\tcolour\n1\tArea 4\tred\n2\tInsula\tblue\n", ["Area 4", "Insula"]),
    ],
)
def test_names_are_whole_and_without_codes(tmp_path, text, names):
    nib.save(
        nib.Nifti1Image(np.arange(8, dtype=np.int16).reshape(2, 2, 2) % 3, np.eye(4)), tmp_path / "a.nii"
    )
    (tmp_path / "a.txt").write_text(text)
    assert read_atlas(tmp_path / "a.nii").names == dict(enumerate(names, start=1))


def write_atlas(path, labels=(0, 1, 2), dtype="f4"):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.resize(np.array(labels, float), (len(labels), 2, 2))
    nib.Nifti1Image(values, np.eye(4), dtype=dtype).to_filename(path)
    return path


COMMA = "Cingulate Gyrus, anterior division"


@pytest.mark.parametrize(
    ("ending", "text", "names"),
    [
        ("tsv", f"index\tname\n1\t{COMMA}\n2\tA; b|c\n", [COMMA, "A; b|c"]),
        ("tsv", f"abbreviation\tname\tindex\nACC\t{COMMA}\t1\nI\tInsula\t2\n", [COMMA, "Insula"]),
        ("tsv", "index\tcolor\tname\n1\t#ff0000\tArea 4\n2\tn/a\tLayer 5\n", ["Area 4", "Layer 5"]),
        ("tsv", 'index\tname\n1\t"Broca" area\n2\t"a\tb"\n', ['"Broca" area', "a\tb"]),
        ("tsv", 'index\tname\n1\t"unclosed\n2\tArea "4a"\n', ['"unclosed', 'Area "4a"']),
        ("tsv", f"1\t{COMMA}\n2\tNone\n", [COMMA, "None"]),
        ("csv", f',name,index\n0,"{COMMA}",1\n1,"the ""hand"" knob",2\n', [COMMA, 'the "hand" knob']),
        ("txt", "# FreeSurfer\n1  Area 4   70 130 180 0\n2  Area 6   245 245 245 0\n", ["Area 4", "Area 6"]),
        ("txt", f'1 255 0 0 1 1 1 "{COMMA}"\n2 0 255 0 1 1 1 "Label 2"\n', [COMMA, "Label 2"]),
    ],
)
def test_tables_are_read_as_their_makers_wrote_them(tmp_path, ending, text, names):
    (tmp_path / f"a_dseg.{ending}").write_text(text)
    assert read_atlas(write_atlas(tmp_path / "a_dseg.nii.gz")).names == dict(enumerate(names, start=1))


@pytest.mark.parametrize(
    "text",
    [
        f"index,name\n1,Insula\n2,{COMMA}\n",
        f"# no header\n1,Insula\n2,{COMMA}\n",
        'index,name\n1,Insula\n2,"Pole\n',
        "index,name\n1,Insula\n1,Pole\n",
        "index,name\n1,Insula\n2.5,Pole\n",
    ],
)
def test_an_ambiguous_table_has_its_line_named(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=r"Line 3 .*a\.csv"):
        read_atlas(write_atlas(tmp_path / "a.nii"))


@pytest.mark.parametrize("rows", ["0\tInsula\n1\tPole\n", "1\tInsula\n2\tn/a\n"])
def test_a_label_that_the_table_does_not_name_gets_a_warning(tmp_path, rows):
    (tmp_path / "a.tsv").write_text(f"index\tname\n{rows}")
    with pytest.warns(UserWarning) as caught:
        assert read_atlas(write_atlas(tmp_path / "a.nii")).name(2) == "region 2"
    assert caught[0].message.args[0].facts["first"] == 2


def test_a_bids_segmentation_inherits_the_nearest_table_that_fits(tmp_path):
    image = write_atlas(tmp_path / "study/sub-1/anat/sub-1_space-MNI_res-2_dseg.nii.gz", (0, 1))
    for table, expected in [
        ("dseg.tsv", "Gray Matter"),  # above the data set
        ("study/dseg.tsv", "study/dseg.tsv"),
        ("study/space-MNI_dseg.tsv", "study/space-MNI_dseg.tsv"),
        ("study/sub-1/anat/sub-1_space-T1w_dseg.tsv", "study/space-MNI_dseg.tsv"),
        ("study/sub-1/anat/sub-1_dseg.tsv", "study/sub-1/anat/sub-1_dseg.tsv"),
    ]:
        (tmp_path / table).write_text(f"index\tname\n1\t{table}\n")
        assert read_atlas(image).name(1) == expected
    assert read_atlas(write_atlas(tmp_path / "other/atlas-Yeo_dseg.nii")).name(1) == "region 1"


@pytest.mark.parametrize(("top", "dtype"), [(2035, "i2"), (14175, "i2"), (116, "u1"), (614454277, "f8")])
def test_labels_come_back_as_they_were_before_storage(tmp_path, top, dtype):
    labels = np.linspace(0, top, 100).round()
    path = write_atlas(tmp_path / "a.nii", labels, dtype)
    np.testing.assert_array_equal(read_atlas(path).labels, np.resize(labels, (100, 2, 2)))


@pytest.mark.parametrize(
    ("name", "values", "dtype"),
    [
        ("chances.nii", np.linspace(0, 1, 50), "u1"),
        ("resliced.nii", (0, 1, 1.4, 2035), "i2"),
        ("merged.nii", np.arange(2036), "u1"),
        ("endless.nii", (0, 1, np.inf), "f4"),
        ("label-GM_probseg.nii", (0, 40, 100), "f4"),
    ],
)
def test_what_is_not_labels_is_named(tmp_path, name, values, dtype):
    with pytest.raises(ValueError, match=name):
        read_atlas(write_atlas(tmp_path / name, values, dtype))


def test_a_probabilistic_atlas_is_told_apart():
    maps = nib.Nifti1Image(np.ones((2, 2, 2, 3)), np.eye(4))
    for atlas in (maps, {"maps": maps, "labels": list("abc")}):
        with pytest.raises(ValueError, match="probabilistic"):
            read_atlas(atlas)
