"""Where voxels lie, a geometry a module."""
