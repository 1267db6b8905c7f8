"""Runs a user's script as `python script.py` would, or as pytest would."""
