"""The soft-thresholded Gaussian process: kernels, bases, the prior and its products with images."""
