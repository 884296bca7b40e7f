"""What the image readers remark on, in words."""

from pyrogrove.utils.findings import Finding, finding


@finding
def resampled(source: str, target: str) -> str:
    return f"Resampled by averaging, from {source} to {target}."


@finding
def imputed_voxels(values: int) -> str:
    return f"Replaced {values:,} NaN or infinite values by their voxel's training mean."


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@finding
def taken_as_profiles(curves: int, nodes: int) -> str:
    return (
        f"The array was taken as profiles: each subject has {_counted(curves, 'separate curve')} of "
        f"{_counted(nodes, 'node')}, along the last axis. `profiles=False` turns this off."
    )


@finding
def filled_curves(values: int, curves: int, subjects: int) -> str:
    return (
        f"The training means stand in for {_counted(values, 'missing value')}, in {_counted(curves, 'curve')} of "
        f"{_counted(subjects, 'subject')}."
    )


@finding
def absent_nodes(nodes: int) -> str:
    return f"Left out {_counted(nodes, 'node')} that no subject has."


def _left_out(voxels: int, reason: str) -> str:
    return f"Left out {voxels:,} {'voxel that is' if voxels == 1 else 'voxels that are'} {reason}."


@finding
def missing_voxels(voxels: int) -> str:
    return _left_out(voxels, "NaN or infinite in at least one image")


@finding
def constant_voxels(voxels: int) -> str:
    return _left_out(voxels, "the same in every image")


@finding
def rare_voxels(voxels: int, fewest: int, images: int) -> str:
    return _left_out(voxels, f"non-zero in fewer than {fewest} of the {images:,} images")


@finding
def medial_wall(voxels: int) -> str:
    return f"Left out the {voxels:,} vertices of the medial wall."


def of_image(name: str, note: Finding) -> Finding:
    """A note on one of a subject's several images."""
    return Finding(f"In {name}: {note}", note.kind, note.facts | {"image": name})


@finding
def first_of_maps(file: str, maps: int, name: str) -> str:
    return (
        f"{file} holds {maps} atlases, and the first{f' ({name})' * bool(name)} was used. Choose one by its name or "
        "number after the file's, as in FILE#2."
    )


# Headers


def files(first: str, count: int) -> str:
    """One name for many files."""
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


@finding
def not_labels(file: str) -> str:
    return f"The header of {file} says that it holds labels, but it holds fractions, which were taken as measurements."


# Masks and atlases


@finding
def thresholded_mask(file: str, level: float, kept: int, nonzero: int) -> str:
    return (
        f"The values of {file} are graded, as after interpolation, so it was cut at {level:.3g}: that keeps {kept:,} "
        f"of its {nonzero:,} non-zero voxels. For another cut, give a mask of 0 and 1."
    )


@finding
def graded_mask(file: str, nonzero: int) -> str:
    return (
        f"There are several values in {file}, and all of its {nonzero:,} non-zero voxels count as inside. To use "
        "fewer, give a mask of 0 and 1."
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
