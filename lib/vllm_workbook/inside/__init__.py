"""What a scenario can use while it runs in a build's interpreter.

This package imports only the standard library and what vLLM installs, the latter as late as possible.
"""

from .clients import Stream, ask
from .events import precondition, record
from .parser import parse_command, parse_serve
from .planning import allocate_cache, hybrid_layers, plan_cache
from .pool import start_at_minimum
from .probes import watch_cache_groups
from .rules import Trials
from .server import ServerDied, serve
from .stepping import drive
from .stress import reload_under_load
from .tracer import trace_so_far
from .weightless import start_weightless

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
