"""Public brain-imaging studies, from the folder that `PYROGROVE_DATA` names."""

from pathlib import Path

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from nilearn.surface import InMemoryMesh, PolyMesh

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


def load_tract_profiles(tract: str = "cca") -> tuple[np.ndarray, pd.DataFrame]:
    """Fractional anisotropy along a tract, in 382 scans of people with multiple sclerosis and controls.

    `tract` is "cca" (the corpus callosum, 93 points) or "rcst" (the right corticospinal tract, 55). Returns the
    profiles, some with NaN, and a row for each: the person's `ID`, `visit`, `days`, `case`, `pasat` and `sex`. The data
    were collected at Johns Hopkins University and the Kennedy-Krieger Institute (Goldsmith et al. 2011; GPL 2).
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


def load_subcortex(nucleus: str = "caudate") -> tuple[pd.DataFrame, pd.DataFrame, PolyMesh]:
    """Maps on the surface of the "caudate" or the "thalamus", in 138 people (Garza-Villarreal et al. 2017; CC0).

    Returns a data frame whose columns are images, `thickness` and for the caudate `curvature`; the people's `group`
    (1 for controls, 2 for cocaine use disorder), `sex` and `age`; and the mesh, which is not in MNI space. The maps
    are those of the R package VertexWiseR (GPL 3).
    """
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
    halves = (
        InMemoryMesh(coordinates[:left], faces[~right]),
        InMemoryMesh(coordinates[left:], faces[right] - left),
    )
    return pd.DataFrame(maps, people.index), people, PolyMesh(*halves)


def find_soop() -> Path:
    """The folder of the Stroke Outcome Optimization Project (Absher et al. 2024; CC0, maps BSD 2-Clause).

    It holds `participants.tsv`, and `lesions/bwsr{participant_id}_lesion.nii.gz` in standard space.
    """
    return require_local(
        "soop/participants.tsv",
        "That table is part of OpenNeuro's data set ds004889. Put the lesion maps that C. Rorden normalised "
        "(bwsrsub-*_lesion.nii.gz; see Absher et al. 2024, Scientific Data 11:839) in soop/lesions.",
    ).parent
