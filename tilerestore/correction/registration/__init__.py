"""Finds where each pixel of the reference lies in the capture: a global match, then a dense warp, coarse to fine."""
