"""Changed copies of a model file, with the checksum that `save` would have given them."""

import hashlib
import io
import json
from contextlib import contextmanager

import h5py
import numpy as np

SEAL = 82


def sealed(content):
    return content + b"\npyrogrove sha256 " + hashlib.sha256(content).hexdigest().encode()


class Forgery:
    """An open `file` and its `document`. A place in that is the path of field names from the top, joined by "/"."""

    def __init__(self, file):
        self.file, self.document = file, json.loads(file["pyrogrove/state"][...].tobytes())

    def places(self, node=None, above=()):
        """Every (container, key, path) of the document."""
        node = self.document if node is None else node
        inner = node.get("parts", {}) if isinstance(node, dict) else node
        for key in inner if isinstance(inner, dict) else range(len(inner)):
            yield inner, key, "/".join(map(str, (*above, key)))
            if isinstance(inner[key], dict | list):
                yield from self.places(inner[key], (*above, key))

    def find(self, ending):
        return next((inner, key) for inner, key, path in self.places() if f"/{path}".endswith(f"/{ending}"))

    def node(self, ending):
        inner, key = self.find(ending)
        return inner[key]

    def array(self, node):
        return self.file["pyrogrove"][node["at"]][...].astype(node["dtype"])

    def stored(self, array):
        """The node of a new array."""
        array, name = np.asarray(array), f"forged_{len(self.file['pyrogrove'])}"
        self.file["pyrogrove"][name] = array.astype(np.int8) if array.dtype == bool else array
        return {"kind": "array", "dtype": array.dtype.str, "shape": array.shape, "at": name, "order": "C"}

    def change(self, ending, new):
        """Put `new` there, or for a function what it makes of the array there."""
        inner, key = self.find(ending)
        inner[key] = self.stored(new(self.array(inner[key]))) if callable(new) else new

    def remove(self, ending):
        """Take away the dataset of the array there. Gives its name and values."""
        node = self.node(ending)
        values = self.array(node)
        del self.file["pyrogrove"][node["at"]]
        return f"pyrogrove/{node['at']}", values


@contextmanager
def forged(source, target):
    content = io.BytesIO(source.read_bytes()[:-SEAL])
    with h5py.File(content, "r+") as file:
        yield (forgery := Forgery(file))
        text = forgery.document if isinstance(forgery.document, str) else json.dumps(forgery.document)
        del file["pyrogrove/state"]
        file.create_dataset(
            "pyrogrove/state", data=np.frombuffer(text.encode(), np.uint8), compression="gzip"
        )
    target.write_bytes(sealed(content.getvalue()))
