"""A masker for each geometry: it reads images, masks them, lays out their prior and exports maps."""
