"""Tables of what arms found. They bear with arms that failed or were skipped."""

from .arms import outcomes, ranges, values
from .catalogue import catalogue, release_map
from .pool import gap_configurations, pool_gaps, pool_refusal, pool_requests, pool_rivals, pool_sizes
from .stress import stress

__all__ = [
    "catalogue",
    "gap_configurations",
    "outcomes",
    "pool_gaps",
    "pool_refusal",
    "pool_requests",
    "pool_rivals",
    "pool_sizes",
    "ranges",
    "release_map",
    "stress",
    "values",
]
