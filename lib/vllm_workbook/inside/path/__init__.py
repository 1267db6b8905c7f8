"""Records the path that the user's own code takes. docs/verdicts.md says how a verdict uses it."""
