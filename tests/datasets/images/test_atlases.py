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
