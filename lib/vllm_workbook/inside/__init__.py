"""What a scenario can use while it runs in a build's interpreter.

This package imports only the standard library and what vLLM installs, the latter as late as possible.
"""

from .events import precondition, record
from .planning import allocate_cache, hybrid_layers, plan_cache
from .pool import start_at_minimum
from .probes import watch_adapters, watch_cache_groups, watch_scheduler
from .stepping import drive

__all__ = [
    "allocate_cache",
    "drive",
    "hybrid_layers",
    "plan_cache",
    "precondition",
    "record",
    "start_at_minimum",
    "watch_adapters",
    "watch_cache_groups",
    "watch_scheduler",
]
