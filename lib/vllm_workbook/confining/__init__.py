"""Runs a stranger's code where it can reach nothing of the user's. docs/confinement.md says what that covers."""
