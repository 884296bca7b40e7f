import importlib
import os
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial import ConvexHull


def pytest_configure():
    """Import ArviZ as the package does, here and in each worker, before any test module can import it plainly."""
    importlib.import_module("pyrogrove.analysis.posterior.libraries")


@pytest.fixture
def cards():
    """Imitation GPUs, which a test can make fail."""
    with runpy.run_path(str(Path(__file__).parent / "stand_in_gpu.py"))["stand_in_gpu"]() as made:
        yield made


@pytest.fixture(autouse=True)
def gpu_or_stand_in(request):
    if request.node.get_closest_marker("gpu") and not torch.cuda.is_available():
        request.getfixturevalue("cards")


@pytest.fixture(scope="session")
def data_dir() -> Path:
    """The folder of real public data."""
    folder = os.environ.get("PYROGROVE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data: set PYROGROVE_DATA to the folder that holds it (see docs/inputs.md)")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def wrong_noise():
    """A class of sampler whose noise is `factor` times what it should be."""
    return runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "wrong_noise.py"))["WrongNoise"]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYROGROVE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def ball():
    """Makes the coordinates and faces of a sphere of so many evenly spread vertices."""

    def make(vertices, radius=30.0, x=0.0):
        height, turn = np.linspace(-1, 1, vertices + 2)[1:-1], np.pi * (3 - 5**0.5) * np.arange(vertices)
        points = np.column_stack([np.sqrt(1 - height**2) * f(turn) for f in (np.cos, np.sin)] + [height])
        faces = ConvexHull(points).simplices
        inward = np.linalg.det(points[faces]) < 0
        faces[inward] = faces[inward, ::-1]
        return (radius * points + [x, 0, 0]).astype(np.float32), faces.astype(np.int32)

    return make
