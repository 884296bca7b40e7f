"""Bayesian trees as a Pyro program, and fitted ones as arrays."""
