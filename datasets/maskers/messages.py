"""The messages of the maskers."""

from pyrogrove.utils.findings import Finding, finding


@finding
def resampled(source: str, target: str) -> str:
    return f"Resampled by averaging, from {source} to {target}."


@finding
def imputed_voxels(values: int) -> str:
    return f"Replaced {values:,} NaN or infinite values by their voxel's training mean."


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


@finding
def taken_as_profiles(curves: int, nodes: int) -> str:
    return (
        f"The array was taken as profiles: each subject has {_counted(curves, 'separate curve')} of "
        f"{_counted(nodes, 'node')}, along the last axis. `profiles=False` turns this off."
    )


@finding
def filled_curves(values: int, curves: int, subjects: int) -> str:
    return (
        f"The training means replace {_counted(values, 'missing value')}, in {_counted(curves, 'curve')} of "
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
    """Return a note as one about one of a subject's several images."""
    return Finding(f"In {name}: {note}", note.kind, note.facts | {"image": name})


@finding
def not_labels(file: str) -> str:
    return f"The header of {file} says that it holds labels, but it holds fractions, which were taken as measurements."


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
def coarse_grid(nodes: int, steps: tuple[int, ...]) -> str:
    return (
        f"The weights are sampled at {nodes:,} nodes, {' × '.join(map(str, steps))} voxels apart, which is as fine "
        "as their prior, and are interpolated between those."
    )


@finding
def coarse_mesh(nodes: int) -> str:
    return (
        f"The weights are sampled at {nodes:,} evenly spread nodes, which is as fine as their prior, and are "
        "interpolated between those along the surface."
    )
