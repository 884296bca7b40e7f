"""What the voxels, regions or features add to predictions."""
