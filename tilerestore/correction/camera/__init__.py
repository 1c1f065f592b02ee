"""A camera's own faults, on the capture's grid: what printed charts, targets and flat frames can teach."""
