"""Markov chains that follow gradients."""
