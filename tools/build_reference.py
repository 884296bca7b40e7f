"""Build the API reference from the docstrings, with pdoc.

By itself pdoc would miss the names that load on first use, and the methods that a public class inherits from
a private one, which include every estimator's `fit`.
"""

import argparse
from importlib import import_module
from pathlib import Path

import pdoc
from pdoc import doc, render

PACKAGES = ("pyrogrove", *(f"pyrogrove.{name}" for name in ("analysis", "datasets", "inference", "models")))


def load_lazy_names(package: str) -> None:
    """Put each public name into the module's dictionary, where pdoc looks for it."""
    module = import_module(package)
    vars(module).update({name: getattr(module, name) for name in module.__all__})


def adopt_inherited(page: doc.Class) -> None:
    """List what the class has from any class of ours as its own; bare fields show in its signature."""
    page.own_members = [
        member
        for member in page.members.values()
        if member.taken_from[0].startswith("pyrogrove")
        and not member.name.endswith("_request")  # scikit-learn adds these to every estimator
        and (isinstance(member, doc.Function) or member.docstring)
    ]
    page.inherited_members = {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the pages")
    out = parser.parse_args().out
    for package in PACKAGES:
        load_lazy_names(package)
        for page in doc.Module.from_name(package).classes:
            adopt_inherited(page)
    top, *below = map(doc.Module.from_name, PACKAGES)
    top.submodules = below
    render.configure(docformat="numpy", show_source=False)
    pdoc.pdoc(*PACKAGES, output_directory=out)
    print(f"Open {out / 'index.html'}")


if __name__ == "__main__":
    main()
