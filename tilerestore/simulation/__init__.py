"""Degrades a picture as a model says."""
