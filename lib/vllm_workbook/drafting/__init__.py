"""Drafts a notebook from the text of a bug report. Nothing from the report is run."""
