"""Tables of what arms found. They bear with arms that failed or were skipped."""

from ..defects import module_of
from .arms import outcomes, ranges, values
from .catalogue import catalogue, release_map

# Each of these serves one defect, and lives in its folder.
_pool_tables = module_of("pool-minimum", "pool_tables")
gap_configurations = _pool_tables.gap_configurations
pool_gaps = _pool_tables.pool_gaps
pool_refusal = _pool_tables.pool_refusal
pool_requests = _pool_tables.pool_requests
pool_rivals = _pool_tables.pool_rivals
pool_sizes = _pool_tables.pool_sizes
stress = module_of("lora-reload-server", "stress_table").stress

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
