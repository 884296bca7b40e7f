"""The files that a command reads, which none of its results may replace."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nibabel.filebasedimages import ImageFileError
from nibabel.imageclasses import all_image_classes

from pyrogrove.datasets.images.lookup import described_image, find_table
from pyrogrove.datasets.images.surface_files import by_side
from pyrogrove.datasets.studies.bids_tables import table_files
from pyrogrove.utils.paths import split_map


def image_files(images: Iterable[object]) -> list[Path]:
    """Return the files of those `images` that are paths or pairs of paths, including headers such as an .img's .hdr."""
    parts = (part for image in images for part in by_side(image).values())
    paths = [split_map(part)[0] for part in parts if isinstance(part, str | os.PathLike)]
    files = set(paths)
    for path in paths:
        for kind in all_image_classes:
            if len(kind.files_types) > 1:
                with suppress(ImageFileError):  # the name is of another format
                    files |= {Path(str(part.filename)) for part in kind.filespec_to_file_map(path).values()}
    return sorted(files)


def atlas_files(atlas: Path | None) -> list[Path]:
    """Return the atlas's image, and any table that holds its regions' names."""
    if atlas is None:
        return []
    if atlas.suffix == ".xml":
        return [atlas, described_image(atlas.expanduser())]
    return [*image_files([atlas]), *filter(None, [find_table(atlas.expanduser())])]


def spare_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse an output that is an input under any name: by a link, another route or another letter case.

    An input that is a BIDS folder stands for its tables.
    """
    taken = {identity: output for output in outputs if (identity := _identity(output))}
    files = (x for path in inputs for x in (table_files(path) if path.expanduser().is_dir() else [path]))
    for file in files if taken else ():
        if (identity := _identity(file)) in taken:
            output = taken[identity]
            alias = "" if file == output else f" ({file})"
            raise ValueError(
                f"This command would overwrite or remove {output}, which is one of its inputs{alias}. Give "
                "another --out, or move the input."
            )


def _identity(path: Path) -> tuple[int, int | str] | None:
    """Return what all names of an existing file have in common. Some network disks give every file the inode 0."""
    real = os.path.realpath(path.expanduser())
    try:
        found = Path(real).stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino or real.casefold()
