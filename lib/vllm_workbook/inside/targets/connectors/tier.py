"""A ledger with a second tier. Both halves of the connector are vLLM's own, and only the copying is ours."""

from concurrent.futures import Future
from types import SimpleNamespace
from typing import Any

from ...compat import flushes_before_zeroing
from ..scheduler.ledger import Ledger, Plane
from ..scheduler.workloads import Workload
from .drawing import OURS
from .late_copies import hold_back


class Tier:
    """Serves as the worker of one connector, and as the copying backend of the other. Each copy ends at once."""

    def __init__(self, planes: list[Plane], chunks: Any = None) -> None:
        self._planes, self._chunks = planes, chunks
        self._held: dict[tuple[Any, int], list[Any]] = {}
        self._ended: list[int] = []

    def launch_copy(
        self, sources: list[int], targets: list[int], is_store: bool, event_idx: int, events_list: list[Any], **_: Any
    ) -> None:
        for source, target in zip(sources, targets, strict=True):
            self._move(is_store, *((source, target) if is_store else (target, source)), len(self._planes))
        events_list.append((event_idx, SimpleNamespace(synchronize=lambda: None)))

    def submit_store(self, job: int, pool: Any, tier: Any) -> bool:
        return self._move_chunks(job, True, pool, tier)

    def submit_load(self, job: int, tier: Any, pool: Any, expedited: bool = False) -> bool:
        return self._move_chunks(job, False, pool, tier)

    def get_finished(self) -> list[Any]:
        from vllm.v1.kv_offload.base import TransferResult

        ended, self._ended = self._ended, []
        return [TransferResult(job, True) for job in ended]

    def wait(self, jobs: set[int]) -> None:
        pass

    make_compute_wait = wait

    def _move_chunks(self, job: int, is_store: bool, pool: Any, tier: Any) -> bool:
        """A chunk of the tier holds several blocks of one group, and a job may begin in the middle of one."""
        blocks, chunks, width = pool.block_ids.tolist(), tier.block_ids.tolist(), self._chunks.blocks_per_chunk
        for count, first, group in zip(pool.group_sizes, pool.block_indices, self._chunks.config.groups, strict=True):
            own, blocks = blocks[:count], blocks[count:]
            for index, block in enumerate(own, first % width):
                self._move(is_store, block, (chunks[index // width], index % width), len(group.layer_names))
            chunks = chunks[-(-(first % width + count) // width) :] if count else chunks
        self._ended.append(job)
        return True

    def _move(self, is_store: bool, block: int, place: Any, depth: int) -> None:
        for number, plane in enumerate(self._planes[:depth]):
            if is_store:
                self._held[place, number] = list(plane[block])
            else:
                plane[block] = list(self._held.get((place, number), [None] * len(plane[block])))


class TieredLedger(Ledger):
    """It calls the connector in the order of this build's model runner."""

    init_kv_output_aggregator = get_kv_connector_handshake_metadata = Ledger._ignore

    def begin(self, workload: Workload) -> None:
        from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
        from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole

        super().begin(workload)
        self._connector, self._flushes_first = None, flushes_before_zeroing()
        if not self._config.kv_transfer_config:
            return
        self._connector = KVConnectorFactory.create_connector(self._config, KVConnectorRole.WORKER, self._plan)
        if half := getattr(self._connector, "connector_worker", None):
            half.worker, half._kv_caches = Tier(self._planes, half.spec), None
        else:
            self._connector.worker_handler._backend = Tier(self._planes)
        hold_back(self._connector, **{name: value for name, value in workload.settings.items() if name in OURS})

    def execute_model(self, step: Any, non_block: bool = False) -> Future[Any]:
        from vllm.v1.outputs import KVConnectorOutput

        output = super().execute_model(step, non_block)
        if (connector := self._connector) is None:
            return output
        if not step.has_sync_kv_loads:
            connector.start_load_kv(None)
        connector.wait_for_save()
        ended = connector.get_transfer_results(step.finished_req_ids)
        output.result().kv_connector_output = KVConnectorOutput(
            finished_sending=ended.finished_sending or None,
            finished_recving=ended.finished_recving or None,
            failed_recving=ended.failed_recving,
            kv_connector_worker_meta=connector.build_connector_worker_meta(),
        )
        connector.clear_connector_metadata()
        return output

    def _follow(self, step: Any) -> None:
        if self._connector is None:
            return super()._follow(step)
        orders = step.kv_connector_metadata
        if self._flushes_first:
            self._connector.handle_preemptions(orders)
        super()._follow(step)
        if not self._flushes_first:
            self._connector.handle_preemptions(orders)
        self._connector.bind_connector_metadata(orders)
        if step.has_sync_kv_loads:
            self._connector.start_load_kv(None)
