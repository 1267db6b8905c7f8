"""Drives, traces and checks an engine in the scenario's own process."""
