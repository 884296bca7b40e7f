"""A file with a right checksum may still be anyone's work. It loads as it was saved, or gets an error that names it."""

import json
import runpy
import zlib
from functools import cache
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from pyrogrove import STGPRegressor, load
from pyrogrove.storage.container import read_state, write_state

pytestmark = pytest.mark.filterwarnings("ignore")
FIXTURES = Path(__file__).parents[2] / "fixtures"
SCRIPT = runpy.run_path(str(FIXTURES / "write_models.py"))
forged = runpy.run_path(str(Path(__file__).with_name("forging.py")))["forged"]
IMAGES, TREES, STACK, HERMITE = (
    "STGPRegressor",
    "BayesianTreeRegressor",
    "BNTRegressor",
    "SVNNRegressor-strong-array-svi",
)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=25)
files = st.sampled_from(
    [f"format{at}/{name}.nc" for at in (1, 2) for name in (IMAGES, TREES, "BNNClassifier")]
)


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return tmp_path_factory.mktemp("forged") / "model.nc"


def refused(path, reason=""):
    with pytest.raises(ValueError, match=f"model.nc .*{reason}"):
        load(path)


def answers(path, name):
    return SCRIPT["predictions"](load(path), Path(name).stem)


@cache
def original(name):
    return answers(FIXTURES / name, name)


def external_storage(file, name, values, other):
    values.tofile(other)
    file.create_dataset(name, values.shape, values.dtype, external=[(str(other), 0, values.nbytes)])


def external_link(file, name, values, other):
    with h5py.File(other, "w") as second:
        second["x"] = values
    file[name] = h5py.ExternalLink(str(other), "x")


def soft_link(file, name, values, other):
    file["elsewhere"] = values
    file[name] = h5py.SoftLink("/elsewhere")


def virtual(file, name, values, other):
    with h5py.File(other, "w") as second:
        second["x"] = values
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    layout[:] = h5py.VirtualSource(str(other), "x", values.shape)
    file.create_virtual_dataset(name, layout)


def another_filter(file, name, values, other):
    file.create_dataset(name, data=values, compression="lzf")


def never_written(file, name, values, other):
    file.create_dataset(name, values.shape, values.dtype)


def no_chunk_written(file, name, values, other):
    file.create_dataset(name, values.shape, values.dtype, chunks=True)


def endless_chunk(file, name, values, other):
    dataset = file.create_dataset(name, values.shape, values.dtype, chunks=values.shape, compression="gzip")
    dataset.id.write_direct_chunk((0,), zlib.compress(values.tobytes() + bytes(10**6)))


def vast_chunk(file, name, values, other):
    file.create_dataset(name, data=values, chunks=(10**6,), maxshape=(None,), compression="gzip")


STORAGE = [external_storage, external_link, soft_link, virtual, another_filter]
STORAGE += [never_written, no_chunk_written, endless_chunk, vast_chunk]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("store", STORAGE)
def test_an_array_must_be_held_plainly_in_the_file_itself(store, version, target):
    with forged(FIXTURES / f"format{version}/{IMAGES}.nc", target) as forgery:
        store(forgery.file, *forgery.remove("voxel_scale"), target.with_name("other"))
    refused(target, "(link|another file|gzip|declares)")


def zeros(forgery, megabytes):
    """The node of an array that takes a thousandth of its size in the file."""
    size, chunk = megabytes * 10**6, zlib.compress(bytes(10**6))
    dataset = forgery.file.create_dataset(
        "pyrogrove/zeros", (size,), "u1", chunks=(10**6,), compression="gzip"
    )
    for start in range(0, size, 10**6):
        dataset.id.write_direct_chunk((start,), chunk)
    return {"kind": "array", "dtype": "|u1", "shape": [size], "at": "zeros", "order": "C"}


SIZES = {
    "packed": lambda forgery: zeros(forgery, 600),
    "used often": lambda forgery: [zeros(forgery, 10)] * 60,
    "wide text": lambda _: {"kind": "array", "dtype": "<U100000000", "shape": [2], "items": ["a", "b"]},
    "many lists": lambda _: [[]] * 1_500_000,
    "long text": lambda _: "a" * 20_000_000,
}


@pytest.mark.parametrize("size", SIZES)
def test_a_small_file_cannot_take_much_memory(size, target):
    with forged(FIXTURES / f"format2/{TREES}.nc", target) as forgery:
        forgery.node("extra")["parts"]["large"] = SIZES[size](forgery)
    refused(target, "limit")


def test_a_model_beyond_the_free_memory_is_refused(target, monkeypatch):
    with forged(FIXTURES / f"format2/{TREES}.nc", target) as forgery:
        forgery.node("extra")["parts"]["large"] = zeros(forgery, 20)
    assert load(target).large.size == 20_000_000
    monkeypatch.setenv("PYROGROVE_MEMORY_GB", "0.01")
    with pytest.raises(MemoryError, match="model.nc .*GB"):
        load(target)


def test_what_is_saved_is_never_beyond_the_limits(target, monkeypatch):
    for module in ("arrays", "container"):
        for name in ("SPARE_ARRAYS", "SPARE_DOCUMENT"):
            monkeypatch.setattr(f"pyrogrove.storage.{module}.{name}", 10**5)
    for value in (np.zeros(10**6, bool), "a" * 10**6):
        assert_array_equal(read_state(write_state(value, target)), value)


MISFITS = [
    (IMAGES, "index", lambda x: x + 10**9),
    (IMAGES, "index", lambda x: x - 1),
    (IMAGES, "index", lambda x: x.astype(float)),
    (IMAGES, "voxel_scale", lambda x: x[:3]),
    (IMAGES, "factors/items/0", lambda x: x[:1]),
    (IMAGES, "factors/items/0", lambda x: x[:, :1]),
    (IMAGES, "factors/items/0", lambda x: x[..., :1]),
    (IMAGES, "factors/items/0", lambda x: x.repeat(20_000, axis=1)),
    (IMAGES, "space/mask", lambda x: x & (np.arange(2) > 0)),
    (IMAGES, "centre", lambda x: x[:3]),
    (IMAGES, "image_scale", lambda x: x[:3]),
    (IMAGES, "covariates", None),
    (IMAGES, "observed", lambda x: x[:3]),
    (IMAGES, "units", "1"),
    (HERMITE, "kept", lambda x: x + 10**6),
    (HERMITE, "units", 10**9),
    (IMAGES, "sparse", 0.5),
    (IMAGES, "affine", lambda x: x + 1),
    (TREES, "indicator", -1),
    (TREES, "roots", lambda x: x[:, 1:]),
    (TREES, "value", lambda x: x.repeat(2, 0)),
    (TREES, "position", 7),
    (TREES, "position", -1),
    (TREES, "source", lambda x: x + 5),
    (TREES, "feature", lambda x: np.where(x >= 0, 50, x)),
    (TREES, "roots", lambda x: x + 10**6),
    (TREES, "roots", lambda x: x * 0),
    (TREES, "roots", lambda x: x[:3]),
    (TREES, "child", lambda x: x[::-1]),
    (TREES, "value", lambda x: x[:, 0]),
    (STACK, "centres", lambda x: x[:, :1]),
    (STACK, "units", 10**9),
    ("BNNClassifier", "observed", lambda x: x + 1),
]
MESH, TWO = "SVNNRegressor-strong-mesh", "STGPClassifier-strong-mesh-two"
ONLY_IN_2 = [
    (MESH, "faces", lambda x: x + 1),
    (MESH, "cortex", lambda x: x[1:]),
    (MESH, "index", lambda x: x + 1),
    (MESH, "node_scales", lambda x: x[:, 1:]),
    (MESH, "blocks/items/0", lambda x: x[1:]),
    (MESH, "format", "cifti"),
    (TWO, "parts/items/1/basis/index", lambda x: x + 1),
    (TWO, "space/scales", lambda x: 0 * x),
    (TWO, "space/names", ["a", "a"]),
    (IMAGES, "inclusion_rows", 10**12),
    (IMAGES, "inclusion_rows", 1),
    (TREES, "mixture_size", 10**12),
    ("STGPRegressor-strong-array-sgld", "order", lambda x: x + 1),
]
CASES = [(1, *case) for case in MISFITS] + [(2, *case) for case in MISFITS + ONLY_IN_2]


@pytest.mark.parametrize(("version", "name", "place", "new"), CASES)
def test_parts_that_do_not_fit_are_refused(version, name, place, new, target):
    with forged(FIXTURES / f"format{version}/{name}.nc", target) as forgery:
        forgery.change(
            {"centre": "_centre", "space/mask": "space_/mask"}.get(place, place) if version == 1 else place,
            new,
        )
    refused(target)


def test_a_coarse_grid_loads_and_its_corners_are_checked(tmp_path, target, monkeypatch):
    monkeypatch.setattr("pyrogrove.models.spatial.coarsening.FEWEST_NODES", 10)
    X = np.random.default_rng(0).random((12, 30, 30))
    model = STGPRegressor(length_scale=15, chains=1, warmup=5, draws=2, thin=1, progress=False).fit(
        X, X[:, 0, 0]
    )
    assert_array_equal(load(path := model.save(tmp_path / "coarse.nc")).predict(X), model.predict(X))
    for change in (lambda x: x + 1, lambda x: x - 1, lambda x: x[:-1], lambda x: x // 2):
        with forged(path, target) as forgery:
            forgery.change("corners", change)
        refused(target)


def test_an_image_comes_back_no_larger_than_it_was(target):
    image = nib.Nifti1Image(np.eye(2, dtype=np.uint8)[..., None], np.eye(4))
    assert_array_equal(read_state(write_state(image, target)).dataobj, image.dataobj, strict=True)


@settings(seeded, max_examples=12)
@given(files, st.sampled_from([None, 1, 9]), st.booleans(), st.sampled_from("<>"), st.integers(1, 3))
def test_another_way_of_storing_the_same_changes_nothing(target, name, level, shuffle, order, pieces):
    with forged(FIXTURES / name, target) as forgery:
        group = forgery.file["pyrogrove"]
        for key in [key for key in group if key.startswith("array_") and "axis" not in key]:
            values = group[key][...]
            options = {"compression": level, "shuffle": shuffle and level is not None}
            options["chunks"] = tuple(-(-length // pieces) for length in values.shape)
            del group[key]
            group.create_dataset(key, data=values.astype(values.dtype.newbyteorder(order)), **options)
        forgery.file.attrs["comment"], forgery.file["notes"] = "shared in May", np.arange(3)
        forgery.document = json.dumps(forgery.document, indent=pieces, sort_keys=shuffle)
    assert_array_equal(answers(target, name), original(name))


@settings(seeded, max_examples=100)
@given(files, st.floats(0, 1, exclude_max=True), st.binary(max_size=8), st.integers(0, 2000))
def test_any_accident_is_noticed(target, name, share, new, lost):
    content = (FIXTURES / name).read_bytes()
    at = int(share**3 * len(content))  # mostly among the headers
    target.write_bytes(content[:at] + new + content[at + lost :])
    if target.read_bytes() != content:
        refused(target)


@seeded
@given(files, st.randoms(use_true_random=True), st.sampled_from(["shorter", "longer", "flat", "gone"]))
def test_an_array_of_another_shape_gives_an_error_or_the_same_answer(target, name, random, change):
    with forged(FIXTURES / name, target) as forgery:
        nodes = [(inner, key) for inner, key, _ in forgery.places() if isinstance(inner[key], dict)]
        inner, key = random.choice([(inner, key) for inner, key in nodes if "at" in inner[key]])
        values = forgery.array(inner[key])
        changed = {"shorter": values[1:], "longer": values.repeat(2, 0), "flat": values.reshape(1, 1, -1)}
        inner[key] = forgery.stored(changed[change]) if change in changed else None
    try:
        model = load(target)
    except ValueError as error:
        assert str(target) in str(error)
    else:
        assert_array_equal(SCRIPT["predictions"](model, Path(name).stem), original(name))
