"""Fits each step of the chain from pairs of reference and capture."""
