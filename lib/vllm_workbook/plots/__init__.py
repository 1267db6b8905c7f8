"""Plots of what arms recorded. Each title is worked out from the data, and states what the plot shows."""

from .adapters import adapters
from .blocks import blocks
from .cache_groups import cache_groups
from .progress import progress
from .responses import responses

__all__ = ["adapters", "blocks", "cache_groups", "progress", "responses"]
