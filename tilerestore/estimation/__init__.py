"""Measures a scan from a bounded sample of it."""
