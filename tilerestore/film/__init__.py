"""Film as it is really scanned: its frame, its base, its dust, and whether it has colour."""
