"""From image files and arrays to a matrix of voxels."""
