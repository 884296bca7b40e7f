"""What the image readers remark on, in words."""

from pyrogrove.datasets.findings import finding


@finding
def resampled(source: str, target: str) -> str:
    return f"Resampled by averaging, from {source} to {target}."


@finding
def imputed_voxels(values: int) -> str:
    return f"Replaced {values:,} NaN or infinite values by their voxel's training mean."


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
