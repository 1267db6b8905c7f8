"""Small models that stand in for large ones."""
