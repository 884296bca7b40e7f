"""MNIST and Fashion-MNIST, from their IDX files."""

import gzip
import zlib
from pathlib import Path

import numpy as np

from pyrogrove.datasets.public.download import fetch, find_local

_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)
_MNIST_URL = "https://storage.googleapis.com/cvdf-datasets/mnist/"  # a mirror of the original files
_MNIST_SHA256 = (
    "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
)
_FASHION_URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/"
_FASHION_SHA256 = (
    "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
)
_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def load_mnist() -> Split:
    """Load the MNIST handwritten digits (LeCun, Cortes and Burges; CC BY-SA 3.0).

    The files come from `mnist` under `PYROGROVE_DATA`, or are downloaded once.

    Returns
    -------
    train_images : ndarray of shape (60000, 28, 28)
        Grey values from 0 to 255, as uint8.
    train_labels : ndarray of shape (60000,)
        The class of each training image, from 0 to 9.
    test_images : ndarray of shape (10000, 28, 28)
        Grey values from 0 to 255, as uint8.
    test_labels : ndarray of shape (10000,)
        The class of each test image.
    """
    return _load("mnist", _MNIST_URL, _MNIST_SHA256)


def load_fashion_mnist() -> Split:
    """Load the Fashion-MNIST images of clothes (Xiao, Rasul and Vollgraf 2017; MIT licence).

    The files come from `fashion-mnist` under `PYROGROVE_DATA`, else from Debian's package `dataset-fashion-mnist`, or
    are downloaded once.

    Returns
    -------
    train_images : ndarray of shape (60000, 28, 28)
        Grey values from 0 to 255, as uint8.
    train_labels : ndarray of shape (60000,)
        The class of each training image, from 0 to 9.
    test_images : ndarray of shape (10000, 28, 28)
        Grey values from 0 to 255, as uint8.
    test_labels : ndarray of shape (10000,)
        The class of each test image.
    """
    return _load("fashion-mnist", _FASHION_URL, _FASHION_SHA256, _DEBIAN_FASHION)


def _load(folder: str, url: str, checksums: tuple[str, ...], packaged: Path | None = None) -> Split:
    paths = []
    for name, sha256 in zip(_FILES, checksums, strict=True):
        if packaged and (packaged / name).exists() and not find_local(f"{folder}/{name}"):
            paths.append(packaged / name)
        else:
            paths.append(fetch(f"{folder}/{name}", url + name, sha256))
    train_images, train_labels, test_images, test_labels = map(_read_idx, paths)
    return train_images, train_labels, test_images, test_labels


def _read_idx(path: Path) -> np.ndarray:
    """Read an IDX file: two zeros, the type 8 for bytes, the number of axes, their big-endian lengths, the data."""
    try:
        raw = gzip.decompress(path.read_bytes())
        if raw[:3] != b"\0\0\x08":
            raise ValueError("it is not an IDX file of bytes")
        shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape).copy()
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise ValueError(f"{path} is damaged ({error}). Replace it with a fresh copy.") from error
