"""Readers, public data and simulators."""
