"""Runs a scenario in a build: processes, devices, time limits and logs."""
