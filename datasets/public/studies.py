"""Public brain-imaging studies, from the folder that `PYROGROVE_DATA` names."""

from pathlib import Path

import numpy as np
from nibabel import Nifti1Image

from pyrogrove.datasets.images.files import open_image
from pyrogrove.datasets.public.download import require_local


def load_haxby_slice() -> tuple[list[Nifti1Image], np.ndarray, np.ndarray, Nifti1Image]:
    """One subject's fMRI slice while viewing eight kinds of object (Haxby et al. 2001; CC BY-SA 3.0).

    Returns 1,452 images, each voxel z-scored within its run; their labels, "rest" among them; their runs,
    0 to 11; and a mask of 530 voxels. Neighbouring volumes are correlated, so split by run.
    """
    folder = require_local(
        "haxby/slice",
        "It needs bold.nii.gz, mask.nii.gz and attributes_literal.txt, the example data of PyMVPA.",
    )
    bold, mask = (open_image(folder / f"{name}.nii.gz", name) for name in ("bold", "mask"))
    labels, runs = np.loadtxt(folder / "attributes_literal.txt", dtype=str, unpack=True)
    runs, volumes = runs.astype(int), np.array(list(bold.volumes()), np.float32)
    for run in np.unique(runs):
        centred = volumes[runs == run] - volumes[runs == run].mean(0)
        deviation = centred.std(0)
        volumes[runs == run] = centred / np.where(deviation > 0, deviation, 1)
    assert bold.grid.affine is not None and mask.grid.affine is not None
    images = [bold.grid.frame.image(volume, bold.grid.affine) for volume in volumes]
    return images, labels, runs, mask.grid.frame.image(mask.only_volume(), mask.grid.affine)


def find_soop() -> Path:
    """The folder of the Stroke Outcome Optimization Project (Absher et al. 2024; CC0, maps BSD 2-Clause).

    It holds `participants.tsv`, and `lesions/bwsr{participant_id}_lesion.nii.gz` in standard space.
    """
    return require_local(
        "soop/participants.tsv",
        "That table is part of OpenNeuro's data set ds004889. Put the lesion maps that C. Rorden normalised "
        "(bwsrsub-*_lesion.nii.gz; see Absher et al. 2024, Scientific Data 11:839) in soop/lesions.",
    ).parent
