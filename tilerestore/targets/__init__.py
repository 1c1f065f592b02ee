"""Finds the targets that people own in a capture: dot grids, chessboards and colour charts."""
