"""Profiles are told from pictures, their gaps are filled, and nothing runs from one curve into another."""

import nibabel as nib
import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from pyrogrove.datasets import simulate_regions
from pyrogrove.datasets.layers import Layers
from pyrogrove.datasets.maskers.profiles import ProfileMasker
from pyrogrove.datasets.maskers.reading import (
    learn_images,
    read_images,
    read_new_images,
    read_training_images,
)
from pyrogrove.datasets.maskers.stacks import has_uneven_gaps, shows_profiles
from pyrogrove.datasets.rows.check import check_image_rows
from pyrogrove.models.spatial.coarsening import coarsen
from pyrogrove.models.spatial.decomposition import FEWEST_A_CURVE, build_basis
from pyrogrove.models.spatial.kernels import Matern, ModifiedSquaredExponential
from pyrogrove.models.spatial.lattice import Lattice


def smooth(shape, widths, n=40):
    return gaussian_filter(np.random.default_rng(0).normal(size=(n, *shape)), (0, *widths))


def tracts():
    """Two measures in different units, and tracts that share each subject's level."""
    X = smooth((2, 6, 30), (0, 0, 4)) + 0.15 * np.random.default_rng(1).normal(size=(40, 1, 1, 1))
    return (X + 3) * np.array([1, 1e-3])[:, None, None]


def without(X, *place):
    X = X.copy()
    X[place] = np.nan
    return X


def facts(space):
    return {note.kind: note.facts for note in space.notes}


PROFILES = {
    "two measures": tracts(),
    "one measure": tracts()[:, 0],
    "a missing tract": without(tracts(), 3, slice(None), 2),
    "measures that are nearly the same": smooth((3, 6, 30), (2, 0, 4)),
    "rough, with a missing tract": without(smooth((6, 30), (0, 0.5)), 3, 2),
}
PICTURES = {
    "noise": smooth((4, 6, 30), (0, 0, 0)),
    "simulated regions": simulate_regions(40, random_state=0)[0],
    "smooth": smooth((16, 16), (2, 2)),
    "a thin slab": smooth((3, 16, 16), (0, 2, 2)),
    "lesions": smooth((12, 12, 12), (2, 2, 2)) > 0.08,
    "anisotropic": smooth((16, 16, 16), (2, 2, 6)),
    "anisotropic and rough": smooth((16, 16, 16), (0.5, 0.5, 1.5)),
    "a missing row": without(smooth((16, 16), (1, 1)), 3, 2),
    "a missing pixel": without(without(smooth((6, 30), (0, 0)), 3, 2), 4, 2, 7),
    "a row that all lack": without(smooth((6, 30), (0, 0)), slice(None), 2),
    "a missing image": without(smooth((6, 30), (0, 0)), 3),
    "one curve": smooth((1, 30), (0, 4)),
}


@pytest.mark.parametrize("name", [*PROFILES, *PICTURES])
def test_profiles_are_told_from_pictures(name):
    assert shows_profiles((PROFILES | PICTURES)[name]) == (name in PROFILES)


def test_the_choice_is_noted_and_can_be_overruled():
    space = learn_images(tracts())[1]
    assert space.geometry.shape == (2, 6, 30) and facts(space) == {
        "taken_as_profiles": {"curves": 12, "nodes": 30}
    }
    assert not isinstance(learn_images(tracts(), profiles=False)[1].geometry, ProfileMasker)
    assert isinstance(learn_images(PICTURES["noise"], profiles=True)[1].geometry, ProfileMasker)
    for wrong in ("yes", 1, None):
        with pytest.raises(ValueError, match="profiles must be"):
            learn_images(tracts(), profiles=wrong)


def test_arrays_with_an_affine_are_never_profiles():
    mask = nib.Nifti1Image(np.ones((2, 6, 30), np.uint8), np.eye(4))
    assert not isinstance(learn_images(tracts(), mask=mask)[1].geometry, ProfileMasker)
    with pytest.raises(ValueError, match="plain arrays"):
        learn_images(tracts(), mask=mask, profiles=True)


@pytest.mark.parametrize("masked", [False, True])
def test_gaps_get_training_means_and_padding_is_left_out(masked):
    X = tracts().astype(np.float32)
    X[:, :, 0, 25:] = X[3, :, 2] = X[4, 0, 1, :5] = np.nan
    held, before = np.isfinite(X).any(0), X.copy()
    voxels, space = learn_images(X, mask=held if masked else None)
    np.testing.assert_array_equal(space.mask, held)
    np.testing.assert_array_equal(X, before)
    means = np.nanmean(X[:, held], 0)
    np.testing.assert_allclose(voxels, np.where(np.isnan(X[:, held]), means, X[:, held]), rtol=1e-5)
    assert facts(space)["filled_curves"] == {"values": 65, "curves": 3, "subjects": 2}
    new, gaps, _ = read_new_images(without(X[:2], 1, 0, 4), space)
    assert list(gaps) == [1] and gaps[1].sum() == 30
    np.testing.assert_allclose(new[1, gaps[1]], means[gaps[1]], rtol=1e-5)
    assert not has_uneven_gaps(X) and has_uneven_gaps(X, profiles=False)


def as_columns(X):
    return Layers({name: list(X[:, 0, at]) for at, name in enumerate("abc")})


@pytest.mark.parametrize("given", [np.asarray, as_columns])
def test_a_subject_with_no_value_is_refused(given):
    with pytest.raises(ValueError, match="All values of image 7"):
        learn_images(given(without(tracts(), 7)))
    with pytest.raises(ValueError, match="All values of image 7"):
        read_images(given(without(tracts(), 7)), learn_images(given(tracts()))[1])


def test_subjects_who_lack_the_same_column_are_filled_and_are_not_odd():
    X = without(tracts(), slice(2), 0, 1)
    voxels, space, blank, missing, _ = read_training_images(as_columns(X))
    assert space.mask.all() and not has_uneven_gaps(as_columns(X).each(np.array))
    filled = voxels[:, space.spans[1]]
    np.testing.assert_allclose(filled[0] * space.scales[1], X[2:, 0, 1].mean(0), rtol=1e-5)
    assert check_image_rows(filled, False, blank[1], missing[1], list(map(str, range(40)))).findings == ()


def test_neighbours_distances_and_units_keep_to_a_curve():
    mask = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 0]], bool)
    geometry = ProfileMasker(mask.shape)
    assert geometry.neighbours(mask, corners=True).T.tolist() == [[0, 1], [1, 2], [5, 6]]
    assert geometry.distances(mask, 3).tolist() == [np.inf] * 3 + [0, 2] + [np.inf] * 2
    assert {name: x[4] for name, x in geometry.peaks(mask).items()} == {"peak_curve": 1, "peak_node": 2}
    assert geometry.unit_groups(mask).tolist() == [0, 0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("z", [-0.5, 0.3, 3.0])
def test_the_field_is_independent_between_curves_and_smooth_along_them(z):
    mask = np.ones((2, 3, 20), bool)
    mask[0, 1] = mask[1, 0, 15:] = False
    basis = build_basis(Matern(), Lattice.from_curves(mask))
    root = basis.field(torch.eye(basis.size)[None], torch.tensor([z]))[0].numpy()
    covariance, curves = root @ root.T, ProfileMasker(mask.shape).unit_groups(mask)
    assert not covariance[curves[:, None] != curves].any()
    np.testing.assert_allclose(covariance.diagonal(), 1, atol=0.01)
    expected = Matern().correlation(1 / np.interp(z, np.linspace(-4, 4, 33), basis.length_scales))
    assert covariance[9, 10] == pytest.approx(expected, abs=0.1)


def test_pictures_given_as_the_voxels_of_their_mask_are_no_curves():
    mask = np.arange(20).reshape(4, 5) > 4
    first, second = smooth((4, 5), (1, 1))[:, mask], smooth((4, 5), (0, 0))[:, mask]
    first[2, 7] = np.nan
    with pytest.raises(ValueError, match="In first: There are 1 NaN .* image 2"):
        learn_images(Layers({"first": first, "second": second}), mask=mask)


def test_hundreds_of_curves_stay_apart_on_a_coarser_grid():
    lattice = Lattice.from_curves(np.ones((300, 100), bool))
    basis, interpolation = coarsen(build_basis(Matern(), lattice), lattice)
    assert basis.functions_an_axis[0] == basis.nodes_an_axis[0] == 300 and basis.size <= 300 * FEWEST_A_CURVE
    sources = basis.index[interpolation.corners] // basis.nodes_an_axis[1]
    assert (sources == np.arange(300).repeat(100)[:, None])[interpolation.shares > 0].all()


def test_what_a_prior_on_curves_cannot_do_is_refused():
    with pytest.raises(ValueError, match="cannot keep the curves"):
        build_basis(ModifiedSquaredExponential(), Lattice.from_curves(np.ones((3, 9), bool)))
    with pytest.raises(ValueError, match="1,001 curves"):
        Lattice.from_curves(np.ones((1001, 9), bool))
