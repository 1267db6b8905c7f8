"""Defects and scripts over a range of releases."""
