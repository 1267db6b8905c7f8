"""Carries out one spec: checks it, executes its notebook with papermill, and leaves a result folder."""
