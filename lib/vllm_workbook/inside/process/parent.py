"""The warm parents of scenarios, in two generations.

A base imports the libraries that vLLM needs, so that stock and patched builds share them. A build's parent, forked
from a base or started cold, imports vLLM itself. Each arm is forked from that.
"""

import gc
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

from .forking import serve_as_a_base, serve_forks
from .imports import Trail, Watcher, as_trail, is_vllm, without_vllm
from .scenario import main as run_arm

# Fixed lists, so that what an arm finds imported never depends on the arms before it. None of these looks at an
# engine's settings when imported. On CUDA, the workers' modules would start the driver.
_ENGINE = ("vllm.entrypoints.llm", "vllm.v1.engine.core")
PRELOADED = {
    "cuda": _ENGINE,
    "cpu": (
        *_ENGINE,
        "vllm.v1.worker.cpu_worker",
        "vllm.model_executor.models.llama",
        "vllm.model_executor.layers.quantization.online.base",
        "vllm.entrypoints.cli.serve",
        "ray",  # where it is installed, each engine's start imports it
    ),
}


def _exists(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def _changes(trail: Trail) -> Trail:
    return [step for step in trail if step.kind == "variable"]


def _import_vllm(plan: dict[str, Any], followed: Trail | None) -> set[str]:
    """Gives the variables that vLLM read."""
    with Watcher(is_vllm).watching() as watcher:
        for module in filter(_exists, PRELOADED[plan["device"]]):
            importlib.import_module(module)
    if followed is not None and _changes(watcher.trail) != _changes(followed):
        sys.exit("This vLLM sets other variables than the base's libraries were imported under.")
    if plan["keep_trail"]:
        Path("trail.json").write_text(json.dumps(without_vllm(watcher.trail)))
    return watcher.read


def main(folder: Path) -> None:
    gc.disable()  # the imports take a fifth less
    plan, followed = json.loads((folder / "job.json").read_text()), None
    if "libraries" in plan:
        followed = as_trail(plan["libraries"])
        folder = serve_as_a_base(folder, plan["device"], followed)
        plan = json.loads((folder / "job.json").read_text())
    variables_read = _import_vllm(plan, followed)
    run_arm(Path(serve_forks(folder, plan["device"], variables_read)["scratch"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
