"""The one pool that every command's tasks run on."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, as_completed
from dataclasses import dataclass
from typing import Any, TypeVar

from ..runner.devices import Device, survey
from .cluster import cluster
from .local import MEMORY_OF_A_JOB, MEMORY_OF_A_SEARCH, job_count, search_job_count, workers

Key = TypeVar("Key")


@dataclass(frozen=True)
class Pool:
    executor: Executor
    size: int
    is_remote: bool = False

    def as_they_end(
        self, tasks: Iterable[tuple[Key, Callable[..., Any], tuple[Any, ...]]]
    ) -> Iterator[tuple[Key, Future[Any]]]:
        """Each task is a key, a function and its arguments."""
        running = {}
        for key, function, arguments in tasks:
            future = self.executor.submit(function, *arguments)
            if future.done():  # with one job, submitting is running
                yield key, future
            else:
                running[future] = key
        yield from ((running[future], future) for future in as_completed(running))


@contextlib.contextmanager
def pool_for_runs(
    tasks: int, device: str | None, jobs: int | None, ray: str | None = None, all_tiny: bool = False
) -> Iterator[Pool]:
    if ray:
        with cluster(ray, MEMORY_OF_A_JOB, on_gpus=device == "cuda") as (executor, room):
            yield Pool(executor, room, is_remote=True)
        return
    found = survey(device or "auto")
    with workers(count := job_count(jobs, tasks, found, all_tiny), found) as executor:
        yield Pool(executor, count)


@contextlib.contextmanager
def pool_for_a_search(jobs: int | None, ray: str | None) -> Iterator[Pool]:
    count = search_job_count(jobs)
    if ray:
        with cluster(ray, MEMORY_OF_A_SEARCH) as (executor, room):
            yield Pool(executor, jobs or room, is_remote=True)
    else:
        with workers(count, Device("cpu"), in_processes=True) as executor:
            yield Pool(executor, count)
