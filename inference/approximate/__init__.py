"""Modes and Gaussian approximations of a posterior."""
