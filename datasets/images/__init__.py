"""The file formats of volumes, surfaces, meshes and atlases."""
