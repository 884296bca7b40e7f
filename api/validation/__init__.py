"""Many fits of one estimator: cross-validation, permutations, stability and calibration."""
