"""Runs a user's script as `python script.py` would, and observes every Python process that it starts."""

ORDER = "WORKBOOK_SCRIPT"  # the variable that holds the order's path
MAIN_PROCESS = "WORKBOOK_MAIN_PROCESS"
