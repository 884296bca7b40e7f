"""The spatially varying neural network."""
