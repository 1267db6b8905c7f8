"""Records each scheduler step, in whichever process the scheduler runs. It only reads.

The file has a line of JSON for each step, and one for each batch of LoRA adapters. Users store it, so only add fields.
"""

import contextlib
import functools
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..compat import suffixes_request_ids
from ..events import TraceFailed, emit
from ..replacing import replace, require, why_broken
from ..seams import ACTIVATE_ADAPTERS, ALLOCATE, SCHEDULE, Part
from .invariants import Row, rows_of

TRACE_FILE = "WORKBOOK_TRACE"
SIZE_LIMIT = 256 * 2**20
WAITING_LISTED = 32  # a long queue would make each step as long
_engines = itertools.count()


@dataclass
class _Known:
    request: Any
    name: str
    arrival: int
    table: Any = ()  # its block ids by cache group, as last seen
    blocks: set[int] = field(default_factory=set)
    preemptions: int = 0


class Tracer:
    """Call `before` and `after` around a scheduler's `schedule`."""

    def __init__(self, scheduler: Any) -> None:
        self._scheduler, self._cache = scheduler, scheduler.kv_cache_manager
        self._engine = f"{os.getpid()}/{next(_engines)}"
        self._suffixed = suffixes_request_ids()
        self._known: dict[str, _Known] = {}
        self._namesakes: dict[str, int] = {}
        self._arrivals = itertools.count()
        self._was_running: set[str] = set()
        self._granted: set[str] = set()
        replace(ALLOCATE, self._note_grant, on=self._cache)

    def _note_grant(self, allocate: Callable[..., Any], request: Any, *args: Any, **kwargs: Any) -> Any:
        blocks = allocate(request, *args, **kwargs)
        if blocks is not None:
            self._granted.add(request.request_id)
        return blocks

    def before(self) -> None:
        self._granted.clear()
        self._was_running = {request.request_id for request in self._scheduler.running}

    def after(self, output: Any) -> dict[str, Any]:
        scheduler, tokens = self._scheduler, output.num_scheduled_tokens
        running = {request.request_id for request in scheduler.running}
        busy = (running | self._was_running | tokens.keys()) & scheduler.requests.keys()
        waiting = itertools.islice((key for key in scheduler.requests if key not in busy), WAITING_LISTED)
        listed = sorted([*busy, *waiting], key=lambda key: (scheduler.requests[key].arrival_time, key))
        if len(self._known) > 2 * len(scheduler.requests) + 100:
            self._known = {key: known for key, known in self._known.items() if key in scheduler.requests}
        return {
            "engine": self._engine,
            "free_blocks": self._cache.block_pool.get_num_free_blocks(),
            "pool_blocks": self._cache.block_pool.num_gpu_blocks,
            "token_budget": scheduler.max_num_scheduled_tokens,
            "unfinished": len(scheduler.requests),
            "requests": [self._describe(key, tokens.get(key, 0)) for key in listed],
        }

    def _describe(self, key: str, scheduled: int) -> dict[str, Any]:
        request = self._scheduler.requests[key]
        known, table = self._recall(request), self._cache.get_block_ids(key)
        state, was_running = request.status.name.lower(), key in self._was_running
        preempted = was_running and state == "preempted"
        if preempted:
            known.preemptions += 1
        # A request that runs without blocks writes to those that the model runner last heard of.
        writes = self._writes(table if any(table) else known.table, request.num_computed_tokens, scheduled)
        gained, lost = [], []
        if table != known.table:
            blocks = dict.fromkeys(block for group in table for block in group if block)  # 0 is a placeholder
            gained, lost = [b for b in blocks if b not in known.blocks], sorted(known.blocks - blocks.keys())
            known.table, known.blocks = table, set(blocks)
        return {
            "request": known.name,
            "arrival": known.arrival,
            "state": state,
            "scheduled": scheduled,
            "computed": request.num_computed_tokens,
            "cache_hits": request.num_computed_tokens - scheduled if scheduled and not was_running else 0,
            "adapter": request.lora_request.lora_int_id if request.lora_request else 0,
            "granted": key in self._granted,
            "preempted": preempted,
            "preemptions": known.preemptions,
            "writes": writes,
            "gained": gained,  # changes only, or a long request would make the file quadratic
            "lost": lost,
        }

    def _recall(self, request: Any) -> _Known:
        key = request.request_id
        if key not in self._known or self._known[key].request is not request:
            name = re.sub(r"-[0-9a-f]{8}$", "", key) if self._suffixed else key
            uses = self._namesakes[name] = self._namesakes.get(name, 0) + 1
            self._known[key] = _Known(request, name if uses == 1 else f"{name} #{uses}", next(self._arrivals))
        return self._known[key]

    def _writes(self, table: Any, end: int, scheduled: int) -> list[int]:
        sizes = [manager.block_size for manager in self._cache.coordinator.single_type_managers]
        return [
            block
            for group, size in zip(table if scheduled else (), sizes, strict=False)
            for block in group[max(0, end - scheduled) // size : -(-end // size)]
            if block
        ]


def trace_in_memory(scheduler: Any) -> list[dict[str, Any]]:
    """A list that gets an entry for each of this scheduler's steps."""
    require(Part.TRACE)
    tracer, entries = Tracer(scheduler), []

    def traced(schedule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        tracer.before()
        output = schedule(*args, **kwargs)
        entries.append(tracer.after(output))
        return output

    replace(SCHEDULE, traced, on=scheduler)
    return entries


def trace_if_asked() -> None:
    if TRACE_FILE in os.environ:
        _install()


def trace_so_far() -> list[Row]:
    """The rows of this arm's trace, as dicts. The arm needs trace=True."""
    require(Part.TRACE)
    if TRACE_FILE not in os.environ:
        raise RuntimeError("trace_so_far needs trace=True, and a trace that has not failed")
    return read_rows(Path(os.environ[TRACE_FILE]))


def read_rows(path: Path) -> list[Row]:
    with path.open("rb") as lines:  # a kill can cut the last line short
        return rows_of(json.loads(line) for line in lines if line.endswith(b"\n"))


@functools.cache
def _install() -> None:
    if why := why_broken(Part.TRACE):  # the run goes on, unless it asks for its trace
        del os.environ[TRACE_FILE]
        emit(TraceFailed(why))
        return
    replace(SCHEDULE, _trace_step)
    replace(ACTIVATE_ADAPTERS, _trace_adapters)


@contextlib.contextmanager
def _harmless() -> Iterator[None]:
    """A fault of ours ends the trace. It must not end the run, or pass for vLLM's."""
    try:
        yield
    except Exception as error:
        os.environ.pop(TRACE_FILE, None)
        emit(TraceFailed(f"{type(error).__name__}: {error}"))


def _write(entry: dict[str, Any]) -> None:
    with Path(os.environ[TRACE_FILE]).open("ab", buffering=0) as file:  # one write keeps workers' lines apart
        if file.tell() > SIZE_LIMIT:
            raise OverflowError(f"the trace reached its limit of {SIZE_LIMIT >> 20} MiB")
        file.write(json.dumps(entry, separators=(",", ":")).encode() + b"\n")


def _trace_step(schedule: Callable[..., Any], scheduler: Any, *args: Any, **kwargs: Any) -> Any:
    if TRACE_FILE in os.environ:
        with _harmless():
            if not hasattr(scheduler, "_workbook_tracer"):
                scheduler._workbook_tracer = Tracer(scheduler)
            scheduler._workbook_tracer.before()
    output = schedule(scheduler, *args, **kwargs)
    if TRACE_FILE in os.environ and scheduler.requests:
        with _harmless():
            _write(scheduler._workbook_tracer.after(output))
    return output


def _trace_adapters(activate: Callable[..., None], manager: Any, requests: Any, mapping: Any) -> None:
    try:
        activate(manager, requests, mapping)
    finally:
        distributed = sys.modules["torch"].distributed
        if TRACE_FILE in os.environ and not (distributed.is_initialized() and distributed.get_rank()):
            with _harmless():
                used = sorted({int(adapter) for adapter in mapping.index_mapping if adapter > 0})
                _write({"used": used, "active": sorted(filter(None, manager._adapter_manager.lora_index_to_id))})
