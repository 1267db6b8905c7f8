"""Not stock: this makes a KV connector's copies start some steps late, as they may on a busy GPU, or fail.

vLLM's own code still does the copying, and a copy that vLLM waits for starts at once.
"""

import functools
import time
from collections import Counter, deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any


def hold_back(connector: Any, lag: int = 0, failing_stores: int = 0, failing_loads: int = 0) -> None:
    """Each copy starts `lag` steps late. With `failing_loads=N`, every Nth load of OffloadingConnector's fails."""
    queues = Queues(lag)
    if half := getattr(connector, "connector_worker", None):
        half.worker = LateWorker(half.worker, queues, {"store": failing_stores, "load": failing_loads})
    else:
        connector.worker_handler._backend = LateBackend(connector.worker_handler._backend, queues)
    connector.bind_connector_metadata = functools.partial(queues.begin_step, connector.bind_connector_metadata)


class Queues:
    """The copies in each direction keep their order."""

    def __init__(self, lag: int) -> None:
        self._lag, self._step = lag, 0
        self._waiting: dict[str, deque[tuple[int, Any, Callable[[], Any]]]] = {"store": deque(), "load": deque()}

    def begin_step(self, bind: Callable[[Any], None], metadata: Any) -> None:
        self._step += 1
        self.start(set())
        bind(metadata)

    def add(self, direction: str, job: Any, copy: Callable[[], Any]) -> None:
        self._waiting[direction].append((self._step + self._lag, job, copy))
        self.start(set())

    def start(self, awaited: set[Any]) -> None:
        for queue in self._waiting.values():
            while queue and (queue[0][0] <= self._step or any(job in awaited for _, job, _ in queue)):
                queue.popleft()[2]()

    def start_all(self) -> None:
        self.start({job for queue in self._waiting.values() for _, job, _ in queue})


class LateWorker:
    """Around OffloadingConnector's worker."""

    def __init__(self, worker: Any, queues: Queues, failing: dict[str, int]) -> None:
        self._worker, self._queues, self._failing = worker, queues, failing
        self._counts, self._failed = Counter[str](), list[int]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._worker, name)

    def submit_store(self, job: int, *places: Any) -> bool:
        return self._later("store", job, functools.partial(self._worker.submit_store, job, *places))

    def submit_load(self, job: int, *places: Any, expedited: bool = False) -> bool:
        if expedited:  # the step waits for it, and vLLM gives up by design if it fails
            return bool(self._worker.submit_load(job, *places, expedited=True))
        return self._later("load", job, functools.partial(self._worker.submit_load, job, *places))

    def wait(self, jobs: set[int]) -> None:
        self._queues.start(jobs)
        self._worker.wait(jobs)

    def make_compute_wait(self, jobs: set[int]) -> None:
        self._queues.start(jobs)
        self._worker.make_compute_wait(jobs)

    def get_finished(self) -> list[Any]:
        from vllm.v1.kv_offload.base import TransferResult

        failed, self._failed = self._failed, []
        return [*self._worker.get_finished(), *(TransferResult(job, False) for job in failed)]

    def _later(self, direction: str, job: int, copy: Callable[[], Any]) -> bool:
        self._counts[direction] += 1
        fails = self._failing[direction] and self._counts[direction] % self._failing[direction] == 0
        self._queues.add(direction, job, (lambda: self._failed.append(job)) if fails else copy)
        return True


class LateBackend:
    """Around SimpleCPUOffloadConnector's, whose thread would make each run differ."""

    def __init__(self, backend: Any, queues: Queues) -> None:
        self._backend, self._queues = backend, queues

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def shutdown(self) -> None:
        """vLLM stops the thread and then waits for each copy, so none may still be held back."""
        self._queues.start_all()
        self._backend.shutdown()

    def launch_copy(self, *blocks: Any, is_store: bool, event_idx: int, events_list: list[Any], **options: Any) -> None:
        ended, job = list[Any](), (is_store, event_idx)

        def copy() -> None:
            self._backend.launch_copy(*blocks, is_store=is_store, event_idx=event_idx, events_list=ended, **options)
            while not ended:
                time.sleep(0.001)
            ended[0][1].synchronize()

        event = SimpleNamespace(query=lambda: bool(ended), synchronize=lambda: self._queues.start({job}))
        events_list.append((event_idx, event))
        self._queues.add("store" if is_store else "load", job, copy)
