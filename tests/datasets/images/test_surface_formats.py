"""FreeSurfer's, GIFTI's and CIFTI's files mean what their specifications say."""

import gzip
import struct

import nibabel as nib
import numpy as np
import pytest
from nibabel import cifti2, freesurfer, gifti
from nilearn.datasets import load_fsaverage
from numpy.testing import assert_allclose, assert_array_equal

from pyrogrove.datasets.images.atlases import read_atlas
from pyrogrove.datasets.images.meshes import read_mesh
from pyrogrove.datasets.maskers.reading import learn_images, read_images

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
DATA = np.random.default_rng(0).standard_normal((3, 120)).astype(np.float32)
PARTS = np.repeat([0, 1, 2, 3], [6, 12, 18, 24])
NAMES, COLOURS = ["unknown", "small", "medium", "large"], np.array([1639705, 200, 51200, 13107200])
LEFT = {"small": 12, "medium": 18, "large": 24}
BOTH = {f"{side} {name}": size for side in ("left", "right") for name, size in LEFT.items()}


@pytest.fixture
def mesh(ball):
    return ball(60, x=-35), ball(60, x=35)


@pytest.fixture
def sizes(mesh):
    """Counts the vertices under each of an atlas's names."""

    def count(atlas, space=None):
        atlas, space = read_atlas(atlas), space or learn_images(DATA, mesh=mesh)[1]
        labels, counts = np.unique(atlas.labels_in(space), return_counts=True)
        return {atlas.name(label): size for label, size in zip(labels, counts, strict=True) if label}

    return count


def annot(path, values=COLOURS[PARTS], numbers=range(4), names=NAMES, colours=COLOURS, order=range(60)):
    """With no `numbers`, its colour table is of the first version."""

    def text(word):
        return struct.pack(">i", len(word) + 1) + word.encode() + b"\0"

    body = struct.pack(">i", 60) + np.c_[list(order), values[list(order)]].astype(">i4").tobytes()
    if numbers:
        body += struct.pack(">3i", 1, -2, max(numbers) + 1) + text("table") + struct.pack(">i", len(names))
    else:
        body += struct.pack(">2i", 1, len(names)) + text("table")
    for at, (name, colour) in enumerate(zip(names, colours, strict=True)):
        body += struct.pack(">i", numbers[at]) if numbers else b""
        body += text(name) + struct.pack(">4i", *int(colour).to_bytes(4, "little"))
    path.write_bytes(body)
    return path


def write_gifti(path, *arrays, table=None, **meta):
    image = gifti.GiftiImage(meta=gifti.GiftiMetaData(meta))
    for values, intent in arrays:
        image.add_gifti_data_array(gifti.GiftiDataArray(values.astype(f"{values.dtype.kind}4"), intent))
    for key, name in (table or {}).items():
        image.labeltable.labels.append(label := gifti.GiftiLabel(key))
        label.label = name
    image.to_filename(path)
    return path


def zipped(path):
    (packed := path.with_name(f"{path.name}.gz")).write_bytes(gzip.compress(path.read_bytes()))
    return packed


@pytest.mark.parametrize(
    "layout",
    [
        {"numbers": [0, 2, 3, 7]},
        {"numbers": [1000, 1003, 1002, 1001]},
        {"numbers": [3, 0, 1, 2]},
        {"numbers": None},
        {"order": range(59, -1, -1)},
        {
            "numbers": [0, 2, 3, 7],
            "colours": COLOURS * [0, 1, 1, 1],
            "values": (COLOURS * [0, 1, 1, 1])[PARTS],
        },
        {"values": np.where(PARTS, COLOURS[PARTS], np.arange(60) % 2 - 1)},
        {"names": ["Background+FreeSurfer_Defined_Medial_Wall", *NAMES[1:]]},
        {"names": ["ctx-lh-unknown", *NAMES[1:]], "numbers": [4, 5, 6, 7]},
    ],
)
def test_each_region_of_an_annotation_keeps_its_name_and_its_vertices(tmp_path, sizes, layout):
    path = annot(tmp_path / "lh.parts.annot", **layout)
    assert sizes(path) == sizes(zipped(path)) == LEFT
    atlas = read_atlas(path)
    assert [atlas.name(label) for label in atlas.labels[[0, 6, 59]]] == [
        "outside the atlas",
        "small",
        "large",
    ]


@pytest.mark.parametrize("stray", [199, 2**24 - 1])
def test_a_value_that_the_table_lacks_is_no_region(tmp_path, sizes, stray):
    files = (
        annot(tmp_path / "lh.parts.annot", np.where(PARTS, COLOURS[PARTS], stray)),
        write_gifti(
            tmp_path / "lh.label.gii", (np.where(PARTS, PARTS, stray), "label"), table=dict(enumerate(NAMES))
        ),
    )
    for file in files:
        with pytest.warns(UserWarning, match="6 vertices are not in its table"):
            assert sizes(file) == LEFT


def test_an_atlas_of_the_wall_alone_has_no_region(tmp_path):
    with pytest.raises(ValueError, match="holds no region"):
        read_atlas(annot(tmp_path / "lh.wall.annot", COLOURS[PARTS * 0]))


def test_regions_of_one_colour_are_named_together(tmp_path, sizes):
    colours = COLOURS[[0, 1, 1, 3]]
    with pytest.warns(UserWarning, match="several share one"):
        found = sizes(annot(tmp_path / "lh.parts.annot", colours[PARTS], colours=colours))
    assert found == {"small or medium": 30, "large": 24}


@pytest.mark.parametrize(
    ("kept", "cause"), [(484, "has no colour table"), (520, "is truncated"), (99, "is truncated")]
)
def test_an_annotation_that_ends_early_is_named(tmp_path, kept, cause):
    path = annot(tmp_path / "lh.parts.annot")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=rf"lh\.parts\.annot {cause}"):
        read_atlas(path)


def test_the_arrays_of_nibabel_name_the_same_regions_as_the_file(tmp_path, sizes):
    read = freesurfer.read_annot(annot(tmp_path / "lh.a.annot", COLOURS[PARTS] * (np.arange(60) > 2)))
    labels, _, names = read
    for given in (names, dict(enumerate(names))):
        assert sizes(({"left": labels, "right": labels}, given)) == BOTH
        assert sizes((np.r_[labels, labels], given)) == {name: 2 * size for name, size in LEFT.items()}
    assert sizes({"map_left": labels, "map_right": labels, "labels": names}) == BOTH
    assert sizes(np.r_[labels, labels]) == {"region 1": 24, "region 2": 36, "region 3": 48}
    for atlas in (read, (read, read), (labels, labels), {"left": read, "right": read}):
        with pytest.raises(ValueError, match=r"by its path|Give its file"):
            read_atlas(atlas)


def test_the_wall_and_unlabelled_vertices_are_outside_a_mask(tmp_path, mesh):
    for side in ("lh", "rh"):
        annot(tmp_path / f"{side}.a.annot", names=["first", "Medial_wall", "unknown", "large"])
        write_gifti(tmp_path / f"{side}.label.gii", (PARTS // 3, "label"), table={0: "outside", 1: "cortex"})
    for mask, inside in [
        (tmp_path / "{hemi}.a.annot", np.isin(PARTS, [0, 3])),
        (tmp_path / "{hemi}.label.gii", PARTS == 3),
        (np.r_[PARTS, PARTS] - 1, PARTS > 1),
    ]:
        assert_array_equal(learn_images(DATA, mesh=mesh, mask=mask)[1].mask, np.tile(inside, 2))


def test_freesurfers_files_may_be_gzipped(tmp_path, mesh, sizes):
    for side, part, values in zip(("lh", "rh"), mesh, DATA[0].reshape(2, 60), strict=True):
        freesurfer.write_geometry(tmp_path / f"{side}.white", *part)
        freesurfer.write_morph_data(tmp_path / f"{side}.area", values)
        nib.MGHImage(values.reshape(-1, 1, 1), np.eye(4)).to_filename(tmp_path / f"{side}.area.mgh")
        (tmp_path / f"{side}.V1.label").write_text("#!ascii\n2\n3 0 0 0 0\n7 0 0 0 0\n")
    for path in list(tmp_path.iterdir()):
        zipped(path)
        path.unlink()
    X, label = [tmp_path / "{hemi}.area.gz", tmp_path / "{hemi}.area.mgh.gz"], tmp_path / "{hemi}.V1.label.gz"
    voxels = learn_images(X, mesh=tmp_path / "{hemi}.white.gz", mask=label)[0]
    assert_array_equal(voxels, DATA[[0, 0]][:, [3, 7, 63, 67]])
    assert sizes(label) == {"left V1": 2, "right V1": 2}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0\n", "is empty"),
        ("1\n-1 4 5 6 0\n", "lists points of a volume"),
        ("3\n1 0 0 0 0\n", "is truncated"),
    ],
)
def test_a_label_with_no_use_says_why(tmp_path, mesh, text, cause):
    (path := tmp_path / "lh.V1.label").write_text(f"#!ascii\n{text}")
    with pytest.raises(ValueError, match=rf"lh\.V1\.label {cause}"):
        learn_images(DATA, mesh=mesh, mask=path)


def test_a_mesh_given_as_values_is_called_a_mesh(tmp_path, mesh):
    freesurfer.write_geometry(path := tmp_path / "lh.inflated", *mesh[0])
    arrays = zip((*mesh[0], mesh[0][0]), ("pointset", "triangle", "vector"), strict=True)
    for file in (path, zipped(path), write_gifti(tmp_path / "lh.surf.gii", *arrays)):
        for options in ({}, {"mesh": mesh}):
            with pytest.raises(ValueError, match="is a mesh"):
                learn_images([file] * 3, **options)
        with pytest.raises(ValueError, match="is a mesh"):
            read_atlas(file)


def test_node_indices_place_the_values(tmp_path, mesh, sizes):
    def files(listed):
        arrays = ([(listed, "node index"), (row[listed], "none")] for row in DATA)
        return [write_gifti(tmp_path / f"lh.{at}.gii", *own) for at, own in enumerate(arrays)]

    order = np.random.default_rng(0).permutation(60)
    assert_array_equal(learn_images(files(order), mesh=mesh)[0], DATA[:, :60])
    some = order[order >= 6]
    voxels, space = learn_images(files(some), mesh=mesh)
    assert_array_equal(voxels, DATA[:, 6:60])
    assert_array_equal(space.mask, PARTS > 0)
    arrays = (some, "node index"), (PARTS[some], "label")
    assert sizes(write_gifti(tmp_path / "lh.label.gii", *arrays, table=dict(enumerate(NAMES)))) == LEFT
    with pytest.raises(ValueError, match="lists vertices up to 59, but the mesh has 10,242"):
        learn_images(files(some), mesh="fsaverage5")
    with pytest.raises(ValueError, match="none twice"):
        learn_images(files(order // 2), mesh=mesh)


def test_a_gifti_label_needs_neither_a_name_nor_an_intent(tmp_path, sizes):
    for intent in ("label", "none"):
        path = write_gifti(tmp_path / "lh.gii", (PARTS, intent), table={0: "", 1: "small", 2: "", 3: "large"})
        assert sizes(path) == {"small": 12, "region 2": 18, "large": 24}


def test_an_atlas_of_plain_values_takes_the_table_beside_it(tmp_path, sizes):
    nib.MGHImage(PARTS.astype("i4").reshape(-1, 1, 1), np.eye(4)).to_filename(tmp_path / "lh.parts.mgz")
    (tmp_path / "lh.parts.txt").write_text("1 small\n2 medium\n3 large\n")
    assert sizes(tmp_path / "lh.parts.mgz") == LEFT


def test_both_hemispheres_in_one_file_are_read_as_both(tmp_path, mesh, sizes):
    """CAT12 writes the mesh into every file of values."""
    points, faces = np.r_[mesh[0][0], mesh[1][0]], np.r_[mesh[0][1], mesh[1][1] + 60]
    geometry, both = (
        [(points, "pointset"), (faces, "triangle")],
        {"AnatomicalStructurePrimary": "CortexRightAndLeft"},
    )
    files = [
        write_gifti(tmp_path / f"s{at}.gii", *geometry, (x, "none"), **both) for at, x in enumerate(DATA)
    ]
    voxels, space = learn_images(files, mesh=files[0])
    assert_array_equal(voxels, DATA)
    assert_array_equal(space.geometry.structures(), np.repeat(["left", "right"], 60))
    pair = annot(tmp_path / "lh.a.annot"), annot(tmp_path / "rh.a.annot")
    assert sizes(pair, space) == BOTH
    with pytest.raises(ValueError, match="fit with a mesh for each hemisphere"):
        sizes(pair, learn_images(DATA, mesh=(points * [-1, 1, 1], faces))[1])


def test_an_array_for_each_hemisphere_is_not_two_maps_of_one(tmp_path, mesh):
    arrays = (
        gifti.GiftiDataArray(values, meta={"AnatomicalStructurePrimary": side})
        for values, side in zip(DATA[0].reshape(2, 60), ("CortexLeft", "CortexRight"), strict=True)
    )
    gifti.GiftiImage(darrays=list(arrays)).to_filename(tmp_path / "both.gii")
    with pytest.raises(ValueError, match=r"both\.gii names both hemispheres"):
        learn_images(tmp_path / "both.gii", mesh=mesh)


def test_cifti_may_come_as_a_file_for_each_hemisphere(tmp_path, mesh, sizes):
    for side, values in zip(("left", "right"), DATA[0].reshape(2, 60), strict=True):
        models = cifti2.BrainModelAxis.from_surface(np.arange(6, 60), 60, f"Cortex{side.title()}")
        table = {key: (f"{side} {name}" if key else "???", (1, 0, 0, 1)) for key, name in enumerate(NAMES)}
        for kind, rows, own in (
            ("dlabel", cifti2.LabelAxis(["areas"], table), PARTS),
            ("dscalar", cifti2.ScalarAxis(["myelin"]), values),
        ):
            cifti2.Cifti2Image(own[None, 6:].astype("f4"), (rows, models)).to_filename(
                tmp_path / f"{side}.{kind}.nii"
            )
    assert sizes(tmp_path / "{hemi}.dlabel.nii") == BOTH
    assert sizes(zipped(tmp_path / "left.dlabel.nii")) == {
        f"left {name}": size for name, size in LEFT.items()
    }
    space = learn_images(DATA, mesh=mesh, mask=tmp_path / "{hemi}.dlabel.nii")[1]
    assert_array_equal(read_images([tmp_path / "{hemi}.dscalar.nii"], space), DATA[:1, np.tile(PARTS > 0, 2)])
    with pytest.raises(ValueError, match="is of the right hemisphere"):
        read_atlas((tmp_path / "right.dlabel.nii", tmp_path / "left.dlabel.nii"))


def test_the_voxels_of_cifti_are_placed_in_millimetres(tmp_path, mesh):
    models = cifti2.BrainModelAxis.from_surface(np.arange(60), 60, "CortexLeft")
    models += cifti2.BrainModelAxis.from_mask(np.ones((2, 1, 1)), "ThalamusLeft", np.diag([0.2, 0.2, 0.2, 1]))
    image = cifti2.Cifti2Image(DATA[:, :62], (cifti2.ScalarAxis(list("abc")), models))
    image.header.get_index_map(1).volume.transformation_matrix_voxel_indices_ijk_to_xyz.meter_exponent = -2
    image.to_filename(path := tmp_path / "a.dscalar.nii")
    assert_allclose(learn_images(path, mesh=mesh)[1].geometry.positions()[-1], [2, 0, 0])


def test_a_mesh_that_has_lost_the_shape_of_the_cortex_is_refused(tmp_path, ball):
    template, (points, faces) = load_fsaverage(), ball(60)
    egg = points * [1, 2, 1]
    freesurfer.write_geometry(tmp_path / "lh.sphere.reg", points, faces)
    freesurfer.write_geometry(tmp_path / "lh.inflated", egg, faces)
    inflated = template["inflated"].parts["left"]
    for mesh in (
        *(template[name] for name in ("sphere", "inflated", "flat")),
        (inflated.coordinates, inflated.faces),
        [ball(60, 100), ball(60, 100, x=200)],
        tmp_path / "lh.sphere.reg",
        tmp_path / "lh.inflated",
        write_gifti(tmp_path / "a.gii", (egg, "pointset"), (faces, "triangle"), GeometricType="VeryInflated"),
    ):
        with pytest.raises(ValueError, match="its millimetres are not the cortex's"):
            read_mesh(mesh)
    white = template["white_matter"].parts["left"]
    freesurfer.write_geometry(path := tmp_path / "lh.white.by_sphere", white.coordinates, white.faces[::-1])
    assert np.count_nonzero(~read_mesh(path).cortex) == 888


def test_the_medial_wall_of_the_template_is_freesurfers(data_dir):
    mesh = read_mesh("fsaverage5")
    for side, short in (("left", "lh"), ("right", "rh")):
        if not (path := data_dir / "fsaverage5" / f"{short}.medial_wall.txt").is_file():
            pytest.skip("needs the vertices that FreeSurfer's cortex.label leaves out")
        assert_array_equal(np.flatnonzero(~mesh.part(side).cortex), np.loadtxt(path, int))
