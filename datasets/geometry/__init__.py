"""The mathematics of grids and meshes, on which the file formats and the maskers build."""
