"""Runs tasks side by side, in local processes or on a Ray cluster."""
