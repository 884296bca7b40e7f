"""The messages of the file readers."""

from pyrogrove.utils.findings import finding

# Headers


def files(first: str, count: int) -> str:
    """Name the first of so many files, and count the others."""
    return first if count == 1 else f"{first} and {count - 1:,} more"


@finding
def opposite_handedness(file: str, count: int) -> str:
    return (
        f"In {files(file, count)}, the sform and the qform disagree on left and right. The sform was used; other "
        "programs may use the qform. Check a known landmark, then copy the right one over the other."
    )


@finding
def no_orientation(file: str, count: int) -> str:
    return (
        f"No header of {files(file, count)} gives an orientation or an origin. Voxels are compared as they are "
        "stored, and coordinates count from the centre: do not report them, or left and right, until the files "
        "have an sform."
    )


@finding
def analyze_convention(count: int) -> str:
    return (
        f"The {count:,} Analyze headers do not tell left from right. They were read as SPM reads them, with the first "
        "axis from right to left; check that before you report a side."
    )


@finding
def converted_units(file: str, count: int, unit: str) -> str:
    return (
        f"Converted the coordinates of {files(file, count)} to millimetres, from the header's unit {unit!r}."
    )


@finding
def different_spaces(examples: dict[str, str], counts: dict[str, int]) -> str:
    listed = "; ".join(f"{space} space for {files(name, counts[space])}" for space, name in examples.items())
    return (
        f"The headers name different spaces: {listed}. Their coordinates were taken as the same. Register them to "
        "one space, or correct the codes if they are in one already."
    )


# Atlases


@finding
def first_of_maps(file: str, maps: int, name: str) -> str:
    first = f"first ({name})" if name else "first"
    return (
        f"{file} holds {maps} atlases, and the {first} was used. Choose one by its name or "
        "number after the file's, as in FILE#2."
    )


@finding
def unnamed_labels(table: str, count: int, first: int) -> str:
    return (
        f"{table} has no name for {count:,} of the atlas's labels, such as {first}. Check that it is this atlas's "
        "table, and that both count from the same number."
    )


@finding
def stray_labels(file: str, vertices: int) -> str:
    return (
        f"In {file}, the values of {vertices:,} vertices are not in its table of labels, so they belong to no region. "
        "If the atlas was resampled, do that again by nearest neighbour."
    )


@finding
def shared_colour(file: str, name: str, count: int) -> str:
    return (
        f"An .annot file tells regions apart by their colours, and in {file} several share one. They count as one "
        f"region, such as {name!r} ({count:,} in all). To part them, write the file again with a colour for each."
    )
