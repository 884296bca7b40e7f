"""Pyro programs, kernels, bases and likelihoods."""
