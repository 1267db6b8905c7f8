"""Plots of what arms recorded. Each title is worked out from the data, and states what the plot shows."""

from ..defects import module_of
from .cache_hits import cache_hits
from .pool import pool
from .timeline import timeline

# Each of these serves one defect, and lives in its folder.
adapters = module_of("lora-same-name", "adapters_plot").adapters
blocks = module_of("priority-preemption", "blocks_plot").blocks
cache_groups = module_of("pp-hybrid-kv", "cache_groups_plot").cache_groups
lag = module_of("unused-stop-string", "lag_plot").lag
progress = module_of("pool-minimum", "progress_plot").progress
responses = module_of("lora-reload-server", "responses_plot").responses
waiting = module_of("offload-window-deadlock", "waiting_plot").waiting

__all__ = [
    "adapters",
    "blocks",
    "cache_groups",
    "cache_hits",
    "lag",
    "pool",
    "progress",
    "responses",
    "timeline",
    "waiting",
]
