"""Surface images, meshes, masks and atlases in each of their forms."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2, freesurfer, gifti
from nilearn.datasets import load_fsaverage, load_fsaverage_data
from nilearn.surface import InMemoryMesh, PolyMesh, SurfaceImage
from numpy.testing import assert_allclose, assert_array_equal

from pyrogrove.analysis.selection.clusters import components
from pyrogrove.datasets import load_subcortex, load_tract_profiles, read_study
from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.maskers.reading import learn_images, read_images
from pyrogrove.datasets.maskers.stacks import stack_images
from pyrogrove.utils.paths import side_in_name

DATA = np.random.default_rng(0).standard_normal((4, 120)).astype(np.float32)
HALVES = {"lh": slice(0, 60), "rh": slice(60, 120)}


@pytest.fixture
def mesh(ball):
    return PolyMesh(InMemoryMesh(*ball(60, x=-35)), InMemoryMesh(*ball(60, x=35)))


def save(path, values, side=None):
    """One hemisphere's (vertices,) or (subjects, vertices), in the format of its ending."""
    if path.suffix == ".gii":
        meta = gifti.GiftiMetaData({"AnatomicalStructurePrimary": side} if side else {})
        nib.save(
            gifti.GiftiImage(meta=meta, darrays=list(map(gifti.GiftiDataArray, np.atleast_2d(values)))), path
        )
    elif path.suffix == ".thickness":
        freesurfer.write_morph_data(path, values)
    else:
        kind = nib.Nifti1Image if path.suffix == ".gz" else nib.MGHImage
        shape = (len(values.T), 1, 1, *values.shape[:-1])
        nib.save(kind(values.T.reshape(shape), np.eye(4)), path)
    return str(path)


def pairs(folder, ending):
    return [
        tuple(save(folder / f"{side}.{at}.{ending}", row[span]) for side, span in HALVES.items())
        for at, row in enumerate(DATA)
    ]


def cifti(values, left=range(5, 60), order=(0, 1, 2), maps=None):
    """It lacks the left vertices 0 to 4, and has the 8 voxels of a thalamus."""
    axis = cifti2.BrainModelAxis
    models = [
        axis.from_surface(np.array(left), 60, "CortexLeft"),
        axis.from_surface(np.arange(60), 60, "CortexRight"),
        axis.from_mask(np.ones((2, 2, 2)), "ThalamusLeft", np.diag([2.0, 2, 2, 1])),
    ]
    values = np.atleast_2d(values)
    parts = values[:, list(left)], values[:, 60:], values[:, :8] + 10
    rows = cifti2.ScalarAxis(maps or [f"map {at}" for at in range(len(values))])
    columns = models[order[0]] + models[order[1]] + models[order[2]]
    return cifti2.Cifti2Image(np.hstack([parts[at] for at in order]), (rows, columns))


@pytest.mark.parametrize("ending", ["func.gii", "mgh", "mgz", "thickness", "nii.gz"])
def test_each_format_reads_alike_and_is_written_back(tmp_path, mesh, ending):
    files = pairs(tmp_path, ending)
    voxels, space = learn_images(files, mesh=mesh)
    assert_array_equal(voxels, DATA)
    assert_array_equal(read_images([tmp_path / f"{{hemi}}.2.{ending}"], space), DATA[2:3])
    assert_array_equal(read_images(files[1], space), DATA[1:2])
    written = space.write(DATA[3], tmp_path / "effect")
    assert all(path.name.endswith(ending.replace("thickness", "curv")) for path in written)
    assert [side_in_name(path.name) for path in written] == ["left", "right"]
    assert_array_equal(read_images([written], space), DATA[3:])


def test_every_form_of_x_gives_one_matrix(tmp_path, mesh):
    images = [SurfaceImage(mesh, {"left": row[:60], "right": row[60:]}) for row in DATA]
    series = SurfaceImage(mesh, {"left": DATA.T[:60], "right": DATA.T[60:]})
    for X in (images, iter(images), series, stack_images(images)):
        voxels, space = learn_images(X)
        assert_array_equal(voxels, DATA)
    stacked = [
        [save(tmp_path / f"{side}.all.{x}", DATA[:, span]) for side, span in HALVES.items()]
        for x in ("mgh", "gii")
    ]
    whole = [save(tmp_path / f"both{at}.mgh", row) for at, row in enumerate(DATA)]
    by_name = [{"right": right, "left": left} for left, right in pairs(tmp_path, "mgz")]
    for X in (DATA, list(DATA), *stacked, tmp_path / "{hemi}.all.mgh", whole, by_name):
        assert_array_equal(learn_images(X, mesh=mesh)[0], DATA)
        assert_array_equal(read_images(X, space), DATA)
    assert_array_equal(space.to_surface(DATA[0]).data.parts["right"], DATA[0, 60:])
    assert space.to_gifti(DATA[0])["left"].meta["AnatomicalStructurePrimary"] == "CortexLeft"


def test_every_form_of_mesh_gives_one_surface(tmp_path, mesh):
    arrays = [(part.coordinates, part.faces) for part in mesh.parts.values()]
    for side, (points, faces) in zip(HALVES, arrays, strict=True):
        freesurfer.write_geometry(tmp_path / f"{side}.white", points, faces)
    mesh.to_filename(tmp_path / "mid.surf.gii")
    forms = arrays, dict(mesh.parts), tmp_path / "{hemi}.white", sorted(tmp_path.glob("mid*"))
    for form in forms:
        found = learn_images(DATA, mesh=form)[1].geometry.mesh
        assert_array_equal(found.coordinates, np.vstack([points for points, _ in arrays]))
        assert_array_equal(found.faces[-len(arrays[1][1]) :], arrays[1][1] + 60)
    with pytest.raises(ValueError, match=r"rh\.white is of the right hemisphere"):
        learn_images(DATA, mesh=[tmp_path / "rh.white", tmp_path / "lh.white"])


def test_files_of_one_hemisphere_take_that_part_of_the_mesh(tmp_path, mesh):
    lefts, rights = zip(*pairs(tmp_path, "mgh"), strict=True)
    voxels, space = learn_images(rights[:2], mesh=mesh)
    assert_array_equal(voxels, DATA[:2, 60:])
    assert space.geometry.positions()[:, 0].min() > 0
    with pytest.raises(ValueError, match=r"lh\.0\.mgh is of the left hemisphere"):
        read_images(lefts, space)
    with pytest.raises(ValueError, match=r"lh\.0\.mgh lacks 60 of the 120 vertices"):
        read_images(lefts, learn_images(DATA, mesh=mesh)[1])


@pytest.mark.parametrize("ending", ["func.gii", "mgh", "thickness"])
def test_mistakes_name_the_file(tmp_path, mesh, ending):
    files = pairs(tmp_path, ending)
    with pytest.raises(ValueError, match=r"lh\.0\..* holds values on a surface.*`mesh`"):
        learn_images(files)
    with pytest.raises(ValueError, match=r"rh\.2\..* is of the right hemisphere.*given as the left"):
        learn_images([*files[:2], files[2][::-1]], mesh=mesh)
    with pytest.raises(
        ValueError, match=r"lh\.0\..* has 60 vertices, but the mesh has 10,242 left and 10,242 right"
    ):
        learn_images(files, mesh="fsaverage5")
    path = tmp_path / f"rh.3.{ending}"
    save(path, DATA[3, :59])
    with pytest.raises(ValueError, match=r"rh\.3\..* has 59 vertices"):
        learn_images(files, mesh=mesh)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match=r"rh\.3\..* is truncated"):
        learn_images(files, mesh=mesh)


def test_a_header_shows_swapped_hemispheres_under_any_name(tmp_path, mesh):
    one, other = (save(tmp_path / f"{x}.gii", DATA[0, :60], f"Cortex{x.title()}") for x in ("right", "left"))
    with pytest.raises(ValueError, match=r"right\.gii is of the right hemisphere"):
        learn_images([(one, other), (other, one)], mesh=mesh)
    with pytest.raises(
        ValueError, match=r"lh\.gii is named as the left hemisphere, but its header says the right"
    ):
        learn_images([(save(tmp_path / "lh.gii", DATA[0, :60], "CortexRight"), one)], mesh=mesh)
    names = (
        "sub-L_left_hand.mgh",
        "rh_vs_lh.mgh",
        "s.R.thickness.32k.gii",
        "s_hemi-L_bold.gii",
        "rh.left_hand.mgh",
    )
    assert list(map(side_in_name, names)) == [None, None, "right", "left", "right"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mesh": "fsaverage5"}, r"shape \(4, 120\), but the mesh has 10,242 left"),
        ({"mesh": "fsaverage9"}, "no mesh file fsaverage9"),
        ({"mesh": (DATA.reshape(-1, 3)[:120], np.array([[1, 2, 120]]))}, "count from 1"),
        ({"mesh": 5}, "mesh must be"),
        ({"voxel_mm": 3}, "`voxel_mm` resamples volumes"),
        ({"coordinates": DATA.T}, "`mesh` or `coordinates`"),
        ({"mask": np.ones(60)}, "surface has 120 vertices"),
    ],
)
def test_settings_that_do_not_fit_are_refused(mesh, options, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        learn_images(DATA, **{"mesh": mesh} | options)


def test_cifti_is_matched_by_brain_model_and_its_voxels_join_no_vertex(tmp_path, mesh):
    voxels, space = learn_images(
        [cifti(DATA[0]), *(cifti(x, range(60), (2, 1, 0)) for x in DATA[1:])], mesh=mesh
    )
    assert_array_equal(voxels, cifti(DATA).get_fdata())
    parts = components(space.geometry.neighbours(space.mask), 123)
    assert np.bincount(parts).tolist() == [55, 60, 8]
    assert sorted(x.dimensions for x in space.geometry.prior_layout(space.mask)["spectra"]) == [2, 2, 3]
    nib.save(cifti(DATA, maps=["a", "faces", "c", "d"]), path := tmp_path / "tasks.dscalar.nii")
    assert_array_equal(read_images([f"{path}#faces", f"{path}#4"], space), voxels[[1, 3]])
    with pytest.raises(ValueError, match=r"tasks\.dscalar\.nii holds 4 maps \('a', 'faces'"):
        read_images([path, path], space)
    with pytest.raises(ValueError, match="image 0 lacks 2 of the 123 grayordinates"):
        read_images([cifti(DATA[0], range(7, 60))], space)


def test_the_template_masks_its_medial_wall_also_under_a_surface_image():
    values = np.random.default_rng(0).standard_normal((10242, 3))
    named = learn_images(np.vstack([values, values]).T, mesh="fsaverage5")[1]
    own = learn_images(SurfaceImage(load_fsaverage()["pial"], {"left": values, "right": values}))[1]
    assert_array_equal(named.mask, own.mask)
    thickness = np.hstack(list(load_fsaverage_data(data_type="thickness").data.parts.values()))
    assert thickness[named.mask].all() and (~named.mask).reshape(2, -1).sum(1).tolist() == [888, 881]
    assert named.notes[0].kind == "medial_wall"
    distances = named.geometry.distances(named.mask, 0)
    straight = np.linalg.norm((points := named.geometry.positions()[named.mask]) - points[0], axis=1)
    assert (distances >= straight - 1e-3).all() and np.isinf(distances).sum() == named.mask[10242:].sum()


def test_atlases_and_masks_come_from_freesurfer_gifti_and_cifti(tmp_path, mesh):
    labels, space = np.arange(60) % 3, learn_images(DATA, mesh=mesh)[1]
    for side in HALVES:
        colours = np.array([[25, 5, 25, 0], [1, 2, 3, 0], [4, 5, 6, 0]])
        freesurfer.write_annot(
            tmp_path / f"{side}.aparc.annot", labels, colours, ["unknown", "insula", "cuneus"]
        )
        (tmp_path / f"{side}.cortex.label").write_text("#!ascii\n2\n3 0 0 0 0\n7 0 0 0 0\n")
    atlas = read_atlas(tmp_path / "{hemi}.aparc.annot")
    found = atlas.labels_in(space)
    assert [atlas.name(x) for x in found[[0, 1, 61, 62]]] == [
        "outside the atlas",
        "left insula",
        "right insula",
        "right cuneus",
    ]
    again = read_atlas(space.write(found, tmp_path / "parcels", labels=True))
    assert_array_equal(again.labels_in(space), found)
    on_cifti = learn_images(cifti(DATA), mesh=mesh)[1]
    assert_array_equal(atlas.labels_in(on_cifti), np.pad(found[5:], (0, 8)))
    (path,) = on_cifti.write(atlas.labels_in(on_cifti), tmp_path / "parcels", labels=True)
    assert_array_equal(read_atlas(path).labels_in(space)[5:], found[5:])
    inside = learn_images(DATA, mesh=mesh, mask=tmp_path / "{hemi}.cortex.label")[1].mask
    assert np.flatnonzero(inside).tolist() == [3, 7, 63, 67]
    with pytest.raises(ValueError, match=r"lh\.aparc\.annot holds labels"):
        learn_images([tmp_path / "{hemi}.aparc.annot"] * 2, mesh=mesh)
    with pytest.raises(ValueError, match="Give an atlas of a surface"):
        read_atlas(nib.Nifti1Image(np.ones((3, 3, 3)), np.eye(4))).labels_in(space)


def test_a_study_finds_both_hemispheres_and_lists_who_lacks_one(tmp_path, mesh):
    pairs(tmp_path, "mgh")
    (tmp_path / "rh.1.mgh").unlink()
    table = pd.DataFrame({"id": range(4), "y": [1.0, 2, 4, 3]})
    study = read_study(table, outcome="y", images=tmp_path / "{hemi}.{id}.m*")
    assert study.left_out["reason"].tolist() == ["no right hemisphere of the image"]
    assert_array_equal(learn_images(study.X["image"].tolist(), mesh=mesh)[0], DATA[[0, 2, 3]])


def test_the_public_cifti_files_come_back_with_their_brain_models(data_dir, ball, tmp_path):
    paths = sorted((data_dir / "cifti").glob("*.dscalar.nii"))
    assert len(paths) == 4
    for path in paths:
        models, values = (image := nib.load(path)).header.get_axis(1), image.get_fdata()
        half = ball(models.nvertices["CIFTI_STRUCTURE_CORTEX_LEFT"])
        voxels, space = learn_images(path, mesh=[half, half], mask=np.ones(len(models)))
        (written,) = space.write(voxels[-1], tmp_path / "map")
        assert (
            nib.load(written).header.get_axis(1) == models
            and nib.load(written).nifti_header["intent_code"] == 3006
        )
        assert_allclose(nib.load(written).get_fdata()[0], values[-1])
        if "6k" in path.name:
            atlas = read_atlas(f"{path.with_name('Conte69.parcellations_VGD11b.6k_fs_LR.dlabel.nii')}#2")
            motor = [label for label, name in atlas.names.items() if name.endswith(" 4_B05")]
            assert [set(space.geometry.structures()[atlas.labels_in(space) == x]) for x in motor] == [
                {"left"},
                {"right"},
            ]


def test_the_public_surfaces_and_profiles_load(data_dir):
    maps, people, mesh = load_subcortex()
    assert list(maps) == ["thickness", "curvature"] and people["group"].value_counts().to_dict() == {
        2: 74,
        1: 64,
    }
    voxels, space = learn_images(maps["thickness"].tolist(), mesh=mesh)
    assert voxels.shape == (138, 6940) and space.geometry.mesh.sizes == (3440, 3500)
    profiles, scans = load_tract_profiles("rcst")
    assert profiles.shape == (382, 55) and scans["ID"].nunique() == 142


def test_each_label_keeps_its_name_and_its_side(mesh):
    space, labels = learn_images(cifti(DATA), mesh=mesh)[1], 1 + np.arange(60) % 2
    for first, names in (("a", ["left b", "left c"]), ("Background", ["left b", "left c"])):
        atlas = read_atlas(({"left": labels, "right": labels}, {0: first, 1: "b", 2: "c"}))
        assert [atlas.name(x) for x in atlas.labels_in(space)[[1, 2]]] == names
    assert read_atlas(({"left": labels - 1}, {0: "a", 1: "b"})).names == {1: "b", 2: "a"}
    structures = "ThalamusLeft", "ThalamusRight", "BrainStem"
    models = cifti2.BrainModelAxis.from_surface(np.arange(60), 60, "CortexLeft")
    for name, voxel in zip(structures, np.eye(3).reshape(3, 3, 1, 1), strict=True):
        models += cifti2.BrainModelAxis.from_mask(voxel, name, np.eye(4))
    atlas = read_atlas(
        (cifti2.Cifti2Image(np.ones((1, 63)), (cifti2.ScalarAxis(["x"]), models)), {1: "visual"})
    )
    assert [atlas.name(x) for x in atlas.labels[-3:]] == ["left visual", "right visual", "midline visual"]


def test_one_hemispheres_mgz_is_an_atlas_of_that_hemisphere(tmp_path, mesh):
    space, labels = learn_images(DATA, mesh=mesh)[1], 1 + np.arange(60, dtype=np.int32) % 3
    atlas = read_atlas(save(tmp_path / "rh.parcels.mgz", labels))
    assert_array_equal(atlas.labels_in(space), [*[0] * 60, *labels])


def test_no_hemisphere_or_subject_is_guessed(tmp_path, mesh):
    files = pairs(tmp_path, "mgh")
    with pytest.raises(ValueError, match=r"lh\.1\.mgh comes with both hemispheres"):
        learn_images([files[0][0], *files[1:]], mesh=mesh)
    (tmp_path / "right_V1.label").write_text("#!ascii\n2\n3 0 0 0 0\n7 0 0 0 0\n")
    with pytest.raises(ValueError, match="does not say which hemisphere"):
        learn_images(DATA, mesh=mesh, mask=tmp_path / "right_V1.label")
    with pytest.raises(ValueError, match="holds 4 maps"):
        read_images([cifti(DATA)], learn_images(cifti(DATA), mesh=mesh)[1])
