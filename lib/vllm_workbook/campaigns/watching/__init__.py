"""`check --watch`."""
