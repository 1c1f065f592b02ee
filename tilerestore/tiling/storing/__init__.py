"""Runs from file to file: whole or absent, resumable, and over nothing unasked."""
