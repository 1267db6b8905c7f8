"""The scheduler's workloads, on an engine that offloads its cache."""

import importlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...hunt.faults import OUR_FAULT, Fault
from ...hunt.target import Example, Reproducer
from ...replacing import instead, replace, require
from ...seams import BLOCK_ADDRESSES, Part
from ..scheduler import causes, engines
from ..scheduler.script import script_for
from ..scheduler.target import Scheduler
from ..scheduler.workloads import Workload
from . import drawing
from .drawing import CHUNKED, OURS, SETTINGS, SIMPLE
from .tier import TieredLedger

_CONNECTORS = "vllm.distributed.kv_transfer.kv_connector.v1"
_HOMES = (
    f"{_CONNECTORS}.offloading",
    f"{_CONNECTORS}.simple_cpu_offload",
    "vllm.v1.kv_offload",
    "vllm.v1.simple_kv_offload",
)
_ABOUT_CONNECTORS = re.compile(r"connector|external|load_kv|remote_kv|kv_transfer|recving", re.IGNORECASE)
_RUNNERS_ORDER = "vllm/v1/worker/gpu/kv_connector.py"  # the ledger does not run it, but follows it
_ALL_SETTINGS = SETTINGS[SIMPLE] | SETTINGS[CHUNKED]
_INCIDENTAL = ("a reset of the prefix cache", "a small tier", "offloaded answers", "ARC eviction", "async scheduling")


class TieredEngines(engines.Engines):
    ledger = TieredLedger
    idle_steps = 40  # lazy stores go on for a while after the last request
    refusals = (*engines.Engines.refusals, AssertionError)  # the connectors refuse some settings so

    def arguments(self, workload: Workload) -> dict[str, Any]:
        arguments = super().arguments(workload)
        own = {name: arguments.pop(name) for name in _ALL_SETTINGS if name in arguments}
        if connector := arguments.pop("connector", None):
            extra = {"cpu_bytes_to_use": 2**21} | {name: value for name, value in own.items() if name not in OURS}
            arguments["kv_transfer_config"] = {
                "kv_connector": connector,
                "kv_role": "kv_both",
                "kv_connector_extra_config": extra,
            }
            if "failing_loads" in own:
                arguments["kv_transfer_config"]["kv_load_failure_policy"] = "recompute"
        return arguments

    def _engine_args(self, arguments: dict[str, Any]) -> Any:
        from vllm.config import KVTransferConfig

        transfer = arguments.get("kv_transfer_config")
        return super()._engine_args(arguments | {"kv_transfer_config": transfer and KVTransferConfig(**transfer)})


class Connectors(Scheduler):
    name = "connectors"
    summary = (
        "The scheduler's workloads run with OffloadingConnector or SimpleCPUOffloadConnector, whose copies may be "
        "late or fail. A fault counts only if the workload is healthy without the connector. "
        "It never tries other connectors, a tier on disk, or the code that does the copying."
    )
    since = "0.35.0"
    code = (*(home.replace(".", "/") for home in _HOMES), *Scheduler.code, _RUNNERS_ORDER)
    watched = (*_HOMES, *Scheduler.watched)
    is_default = False
    engines = TieredEngines()
    drawing = drawing

    def prepare(self, after_start: Callable[[], None]) -> None:
        super().prepare(after_start)
        require(Part.HUNT_CONNECTORS)
        importlib.import_module("vllm.v1.worker.cpu.shm")  # it gives torch events and streams that need no GPU
        for name in (
            f"{_CONNECTORS}.offloading_connector",
            f"{_CONNECTORS}.simple_cpu_offload_connector",
            "vllm.v1.kv_offload.cpu.spec",
        ):
            importlib.import_module(name)
        worker = importlib.import_module(f"{_CONNECTORS}.offloading.worker")
        replace(BLOCK_ADDRESSES, instead(lambda blocks, _caches: blocks), on=worker)  # the ledger goes by their numbers

    def play(self, case: Workload, kind: str | None = None) -> Fault | None:
        fault = super().play(case, kind or "")  # the trace knows nothing of a tier
        if fault is None or fault.kind == OUR_FAULT:
            return fault
        without = {name: value for name, value in case.settings.items() if name not in ("connector", *_ALL_SETTINGS)}
        if super().play(case._replace(settings=without), ""):
            self.played -= 2  # it says nothing of the connector
            return None
        self.played -= 1
        return fault

    def smaller(self, case: Workload) -> Iterator[Workload]:
        return (each for each in super().smaller(case) if "connector" in each.settings)

    def features(self, case: Workload) -> list[str]:
        own = [words for name, (_, _, words) in _ALL_SETTINGS.items() if name in case.settings]
        return [case.settings["connector"], *own, *super().features(case)]

    def has_the_cause_of(self, example: Example, first: Example) -> bool:
        return causes.has_the_cause_of(example, first, _INCIDENTAL)

    def replay(self, example: Example, label: str, version: str) -> Reproducer:
        workload = self.read(example.case)
        settings, arguments = workload.settings, self.engines.arguments(workload)
        transfer = ", ".join(f"{key}={value!r}" for key, value in arguments.pop("kv_transfer_config").items())
        imports, after_start, files = ["from vllm.config import KVTransferConfig"], "", {}
        if settings["connector"] == SIMPLE or set(OURS) & set(settings):
            imports += [
                "from vllm.distributed.kv_transfer import get_kv_transfer_group",
                "from late_copies import hold_back",
            ]
            ours = "".join(f", {name}={settings[name]}" for name in OURS if name in settings)
            after_start = f"hold_back(get_kv_transfer_group(){ours})  # not stock"
            files = {"late_copies.py": Path(__file__).with_name("late_copies.py").read_text()}
        more = f"kv_transfer_config=KVTransferConfig({transfer}),".replace("'", '"')
        script = script_for(example, self.sentence(example), arguments, label, version, imports, more, after_start)
        return self._reproducer(example, script, files)

    def is_touched_by(self, file: str, hunks: str) -> bool:
        if file.startswith(Scheduler.code):
            return bool(_ABOUT_CONNECTORS.search(hunks))
        return file.startswith(self.code)

    def _plainest(self, model: str) -> Workload:
        return super()._plainest(model)._replace(settings={"connector": CHUNKED})
