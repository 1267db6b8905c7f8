"""Plots of what arms recorded. Each title is worked out from the data, and states what the plot shows."""

from .adapters import adapters
from .blocks import blocks
from .cache_groups import cache_groups
from .cache_hits import cache_hits
from .pool import pool
from .progress import progress
from .responses import responses
from .timeline import timeline

__all__ = ["adapters", "blocks", "cache_groups", "cache_hits", "pool", "progress", "responses", "timeline"]
