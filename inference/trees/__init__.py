"""Posterior draws of Bayesian trees, and the features that they use."""
