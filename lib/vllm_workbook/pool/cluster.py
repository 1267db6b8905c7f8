"""A Ray cluster as an executor, for `--ray`."""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from ..builds.build import Build
from ..builds.checkout import Checkout
from ..builds.sources import Amended, Source
from ..errors import InputError, SetupError, WorkbookError
from .local import GPUS_OF_A_JOB

_RETRIES = 5  # of a job whose worker or node is lost
_TO_JOIN = "Both sides need the same versions of Ray and Python, and the cluster's token if it has one."
T = TypeVar("T")


def refuse_local_build(source: Source) -> None:
    while isinstance(source, Amended):
        source = source.base
    if isinstance(source, Build) or (isinstance(source, Checkout) and source.extensions):
        raise InputError("An interpreter or a compiled checkout cannot be sent to a Ray cluster. Name a release.")


def _job(has_gpus: bool, function: Callable[..., Any], *args: Any) -> tuple[Any, Exception | None]:
    if not has_gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray leaves a job those that it did not reserve
    try:
        return function(*args), None
    except (WorkbookError, OSError) as error:  # as they are, without Ray's wrapper
        return None, error


class _OnRay(Executor):
    def __init__(self, ray: Any, gpus: int, memory: int) -> None:
        self._ray, self._has_gpus = ray, gpus > 0
        # Ray's own retries have no limit for a job that is killed for memory.
        self._remote = ray.remote(num_cpus=1, num_gpus=gpus, memory=memory, max_retries=0)(_job)
        self._sent: dict[int, tuple[Source, Any]] = {}

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> "Future[T]":
        future: Future[T] = Future()
        arguments = [self._has_gpus, function, *map(self._sent_once, args)]
        threading.Thread(target=self._see_through, args=[arguments, future], daemon=True).start()
        return future

    def _sent_once(self, value: Any) -> Any:
        """A checkout has tens of megabytes."""
        if not isinstance(value, Checkout | Amended):
            return value
        if id(value) not in self._sent:
            self._sent[id(value)] = value, self._ray.put(value)
        return self._sent[id(value)][1]

    def _see_through(self, arguments: list[Any], future: "Future[Any]") -> None:
        errors = self._ray.exceptions
        for _ in range(1 + _RETRIES):
            try:
                value, error = self._ray.get(self._remote.remote(*arguments))
                break
            except Exception as trouble:
                last_line = str(trouble).strip().rpartition("\n")[2]
                why = "it ran out of memory" if isinstance(trouble, errors.OutOfMemoryError) else last_line
                value, error = None, SetupError(f"A job failed on the Ray cluster: {why}")
                if isinstance(trouble, errors.RayTaskError) or not self._ray.is_initialized():
                    break
        future.set_exception(error) if error else future.set_result(value)


@contextlib.contextmanager
def cluster(address: str, memory: int, on_gpus: bool = False) -> Iterator[tuple[Executor, int]]:
    """An executor, and how many jobs fit at a time. Those that are left when the block ends are dropped."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray. Install the workbook with its extra: pip install '.[ray]'") from None
    _knock(address)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise SetupError(f"Cannot join the Ray cluster at {address}: {error} {_TO_JOIN}") from None
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        # An arm may need two GPUs, and they must be on one node.
        gpus = min(GPUS_OF_A_JOB, max(1, *(int(node.get("GPU", 0)) for node in nodes))) if on_gpus else 0
        needs = {"CPU": 1, "memory": memory} | ({"GPU": gpus} if gpus else {})
        if not (room := sum(min(int(node.get(name, 0) // need) for name, need in needs.items()) for node in nodes)):
            wanted = f"a core{', a GPU' if gpus else ''} and {memory >> 30} GiB of memory"
            raise InputError(f"No node of the Ray cluster at {address} has {wanted} to offer.")
        yield _OnRay(ray, gpus, memory), room
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    """Ray would try a wrong address for minutes, and start a cluster of its own for "local"."""
    if address == "auto":
        return
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not (host and port.isdigit() and int(port) < 2**16):
        raise InputError(f"--ray takes the HOST:PORT of a cluster's head, or auto, and not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        hint = " With ray://, the port is that of the client server, by default 10001." if "//" in address else ""
        raise SetupError(f"No Ray cluster answers at {address}: {error.strerror or error}.{hint}") from None
