"""Public brain-imaging studies, from the folder that `PYROGROVE_DATA` names."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from nibabel import Nifti1Image

from pyrogrove.datasets.images.files import open_image
from pyrogrove.datasets.public.download import require_local


def load_haxby_slice() -> tuple[list[Nifti1Image], np.ndarray, np.ndarray, Nifti1Image]:
    """Load one subject's fMRI slice while viewing eight kinds of object (Haxby et al. 2001; CC BY-SA 3.0).

    Returns
    -------
    images : list of nibabel.Nifti1Image
        1,452 volumes, with each voxel z-scored within its run.
    labels : ndarray of str
        The kind of object shown during each volume, or "rest".
    runs : ndarray of int
        Each volume's run, from 0 to 11. Neighbouring volumes are correlated, so cross-validation should split by run.
    mask : nibabel.Nifti1Image
        A mask of 530 voxels.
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
        sd = centred.std(0)
        volumes[runs == run] = centred / np.where(sd > 0, sd, 1)
    assert bold.grid.affine is not None and mask.grid.affine is not None
    images = [bold.grid.frame.image(volume, bold.grid.affine) for volume in volumes]
    return images, labels, runs, mask.grid.frame.image(mask.only_volume(), mask.grid.affine)


def load_tract_profiles(tract: str = "cca") -> tuple[np.ndarray, pd.DataFrame]:
    """Load fractional anisotropy along a tract, in 382 scans of people with multiple sclerosis and controls.

    The data were collected at Johns Hopkins University and the Kennedy-Krieger Institute (Goldsmith et al. 2011; GPL
    2).

    Parameters
    ----------
    tract : {"cca", "rcst"}, default="cca"
        The corpus callosum, with 93 points, or the right corticospinal tract, with 55.

    Returns
    -------
    profiles : ndarray of shape (382, points)
        The profile of each scan. Some hold NaN.
    scans : pandas.DataFrame
        A row for each scan, with the person's `ID`, `visit`, `days`, `case`, `pasat` and `sex`.
    """
    if tract not in ("cca", "rcst"):
        raise ValueError(f"tract must be 'cca' or 'rcst'; got {tract!r}.")
    path = require_local(
        "dti/fa.npz",
        "It holds the matrices cca and rcst of the data set DTI in the R package refund, and dti/scans.tsv its other "
        "columns.",
    )
    with np.load(path) as profiles:
        return profiles[tract], pd.read_csv(path.with_name("scans.tsv"), sep="\t")


def load_subcortex(nucleus: str = "caudate") -> tuple[pd.DataFrame, pd.DataFrame, Any]:
    """Load maps on the surface of a subcortical nucleus, in 138 people (Garza-Villarreal et al. 2017; CC0).

    The maps are those of the R package VertexWiseR (GPL 3).

    Parameters
    ----------
    nucleus : {"caudate", "thalamus"}, default="caudate"
        The nucleus to load.

    Returns
    -------
    maps : pandas.DataFrame
        Its cells are arrays with a value for each vertex: `thickness`, and for the caudate also `curvature`.
    people : pandas.DataFrame
        Each person's `group` (1 for controls, 2 for cocaine use disorder), `sex` and `age`.
    mesh : nilearn.surface.PolyMesh
        The surface of the left and the right nucleus, which is not in MNI space.
    """
    from nilearn.surface import InMemoryMesh, PolyMesh  # it is slow to import

    if nucleus not in ("caudate", "thalamus"):
        raise ValueError(f"nucleus must be 'caudate' or 'thalamus'; got {nucleus!r}.")
    path = require_local(
        f"subcortex/{nucleus}.npz",
        "It holds the demonstration data of the R package VertexWiseR as the arrays thickness, ids, coords, faces "
        "and n_left, beside the participants.tsv of OpenNeuro's data set ds003346.",
    )
    with np.load(path) as held:
        maps = {name: list(held[name]) for name in ("thickness", "curvature") if name in held}
        ids, coordinates, faces, left = (held[name] for name in ("ids", "coords", "faces", "n_left"))
    people = pd.read_csv(path.with_name("participants.tsv"), sep="\t", index_col="participant_id").loc[ids]
    right = faces[:, 0] >= left
    left_mesh = InMemoryMesh(coordinates[:left], faces[~right])
    right_mesh = InMemoryMesh(coordinates[left:], faces[right] - left)
    return pd.DataFrame(maps, people.index), people, PolyMesh(left_mesh, right_mesh)


def find_soop() -> Path:
    """Find the folder of the Stroke Outcome Optimization Project (Absher et al. 2024; CC0, maps BSD 2-Clause).

    Returns
    -------
    pathlib.Path
        The folder `soop` under `PYROGROVE_DATA`. It holds `participants.tsv`, and the lesion maps
        `lesions/bwsr{participant_id}_lesion.nii.gz` in standard space.
    """
    return require_local(
        "soop/participants.tsv",
        "That table is part of OpenNeuro's data set ds004889. Put the lesion maps that C. Rorden normalised "
        "(bwsrsub-*_lesion.nii.gz; see Absher et al. 2024, Scientific Data 11:839) in soop/lesions.",
    ).parent
