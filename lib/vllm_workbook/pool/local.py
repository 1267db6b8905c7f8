"""Processes that run notebooks side by side. papermill changes the working folder, so threads will not do."""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from typing import Any, TypeVar

from ..inside.process.limits import available_cores, available_memory
from ..runner.devices import Device
from ..system.lifetime import dies_with_us

MEMORY_OF_A_JOB = 5 * 2**30  # a kernel, its warm parents, and an engine with two workers
MEMORY_OF_A_SEARCH = 3 * 2**30
GPUS_OF_A_JOB = 2
T = TypeVar("T")


def job_count(wanted: int | None, tasks: int, device: Device, all_tiny: bool = False) -> int:
    """Jobs with tiny models can share a GPU. Any other may want all of one."""
    limits = [available_cores(), available_memory() // MEMORY_OF_A_JOB]
    if device.kind == "cuda":
        apart = len(device.gpus) // GPUS_OF_A_JOB
        sharing = min(gpu.tiny_engines for gpu in device.gpus[:GPUS_OF_A_JOB]) if all_tiny else 0
        limits.append(max(apart, sharing))
    return max(1, min(tasks, wanted or min(limits)))


def search_job_count(wanted: int | None) -> int:
    """A search has no model, and needs no GPU."""
    return wanted or max(1, min(available_cores(), available_memory() // MEMORY_OF_A_SEARCH))


def gpu_shares(device: Device, jobs: int) -> list[str | None]:
    """CUDA_VISIBLE_DEVICES for each job: GPUs of its own if there are enough, and otherwise no change."""
    if len(device.gpus) < jobs * GPUS_OF_A_JOB:
        return [None] * jobs
    return [",".join(str(gpu.index) for gpu in device.gpus[job::jobs]) for job in range(jobs)]


class _InThisProcess(Executor):
    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> "Future[T]":
        future: Future[T] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


def _begin(tie: Callable[[], None], shares: "multiprocessing.SimpleQueue[str | None]") -> None:
    tie()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command hears it too, and ends us
    if share := shares.get():
        os.environ["CUDA_VISIBLE_DEVICES"] = share


@contextlib.contextmanager
def workers(jobs: int, device: Device, in_processes: bool = False) -> Iterator[Executor]:
    """One job runs in this process, unless the caller asks for processes, which take their warm parents with them."""
    if jobs == 1 and not in_processes:
        yield _InThisProcess()
        return
    context = multiprocessing.get_context("fork")  # they inherit our imports, and our locks on the result folders
    shares: multiprocessing.SimpleQueue[str | None] = context.SimpleQueue()
    for share in gpu_shares(device, jobs):
        shares.put(share)
    others = set(context.active_children())
    with ProcessPoolExecutor(jobs, context, _begin, (dies_with_us(), shares)) as executor:
        try:
            yield executor
        except BaseException:
            for worker in set(context.active_children()) - others:
                worker.kill()
            raise
