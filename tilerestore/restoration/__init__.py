"""Restores a scan whose blur, sensor curve and noise are known or estimated."""
