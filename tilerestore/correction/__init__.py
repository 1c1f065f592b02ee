"""Learns from a captured chart to undo a whole device, and applies that to scans."""
