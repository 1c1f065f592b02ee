"""Runs any operation over an image of any size: in memory, lazily, or file to file. It knows no optics."""
