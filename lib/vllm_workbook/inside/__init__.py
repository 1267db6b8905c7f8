"""What a scenario can use while it runs in a build's interpreter.

This package imports only the standard library and what vLLM installs, the latter as late as possible.
"""

from .engine.cache_groups import watch_cache_groups
from .engine.planning import allocate_cache, hybrid_layers, plan_cache
from .engine.pool import start_at_minimum
from .engine.stepping import drive
from .engine.tracer import trace_so_far
from .engine.weightless import start_weightless
from .events import precondition, record
from .serving.clients import Stream, ask
from .serving.parser import parse_command, parse_serve
from .serving.server import ServerDied, serve
from .serving.stress import reload_under_load
from .targets.scheduler.trials import Trials

__all__ = [
    "ServerDied",
    "Stream",
    "Trials",
    "allocate_cache",
    "ask",
    "drive",
    "hybrid_layers",
    "parse_command",
    "parse_serve",
    "plan_cache",
    "precondition",
    "record",
    "reload_under_load",
    "serve",
    "start_at_minimum",
    "start_weightless",
    "trace_so_far",
    "watch_cache_groups",
]
