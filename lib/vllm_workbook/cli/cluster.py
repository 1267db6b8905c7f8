"""A Ray cluster as an executor, for `--ray`."""

import contextlib
import logging
import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from ..builds.build import Build
from ..builds.checkout import Checkout
from ..builds.sources import Amended, Source
from ..errors import InputError, SetupError, WorkbookError

_RETRIES = 5  # of a job whose worker or node is lost
T = TypeVar("T")


def refuse_local_build(source: Source) -> None:
    while isinstance(source, Amended):
        source = source.base
    if isinstance(source, Build) or (isinstance(source, Checkout) and source.extensions):
        raise InputError("An interpreter or a compiled checkout cannot be sent to a Ray cluster. Name a release.")


class _OnRay(Executor):
    def __init__(self, ray: Any, gpus: int) -> None:
        self._ray, self._gpus = ray, gpus

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> "Future[T]":
        def job() -> tuple[Any, Exception | None]:
            try:
                return function(*args, **kwargs), None
            except (WorkbookError, OSError) as error:  # as they are, without Ray's wrapper
                return None, error

        def pass_on(ended: "Future[tuple[Any, Exception | None]]") -> None:
            if trouble := ended.exception():
                last_line = str(trouble).strip().rpartition("\n")[2]
                future.set_exception(SetupError(f"A job failed on the Ray cluster: {last_line}"))
            elif error := ended.result()[1]:
                future.set_exception(error)
            else:
                future.set_result(ended.result()[0])

        future: Future[T] = Future()
        remote = self._ray.remote(num_cpus=1, num_gpus=self._gpus, max_retries=_RETRIES)(job)
        remote.remote().future().add_done_callback(pass_on)
        return future


@contextlib.contextmanager
def cluster(address: str, gpus_each: int = 0) -> Iterator[tuple[Executor, int]]:
    """An executor, and the cluster's number of cores. Jobs that are left when the block ends are dropped."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray. Install the workbook with its extra: pip install '.[ray]'") from None
    _knock(address)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise SetupError(f"Cannot join the Ray cluster at {address}: {error}") from None
    try:
        resources = ray.cluster_resources()
        if resources.get("CPU", 0) < 1 or resources.get("GPU", 0) < gpus_each:
            raise InputError(
                f"The Ray cluster at {address} has no {'GPU' if resources.get('CPU') else 'core'} to offer."
            )
        yield _OnRay(ray, gpus_each), int(resources["CPU"])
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
        raise SetupError(f"No Ray cluster answers at {address}: {error.strerror or error}.") from None
