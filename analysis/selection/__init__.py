"""Which voxels or features matter, at a stated error rate."""
