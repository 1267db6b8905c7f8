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

from ..observe import take_up
from .forking import serve_forks
from .imports import Trail, Watcher, as_trail, follow, is_vllm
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


def _belongs_to_vllm(module: str) -> bool:
    """It also loads our plugin, and some of its own files under other names, such as triton_kernels."""
    file = getattr(sys.modules.get(module.partition(".")[0]), "__dict__", {}).get("__file__") or ""
    return module.startswith("vllm") or file.startswith(f"{sys.modules['vllm'].__path__[0]}/")


def _import_vllm(plan: dict[str, Any], followed: Trail | None) -> set[str]:
    """Gives the variables that vLLM read."""
    with Watcher(lambda module: is_vllm(module.get("__name__", ""))).watching() as watcher:
        for module in filter(_exists, PRELOADED[plan["device"]]):
            importlib.import_module(module)
    if followed is not None and _changes(watcher.trail) != _changes(followed):
        sys.exit("This vLLM sets other variables than the base's libraries were imported under.")
    if plan["keep_trail"]:
        libraries = [step for step in watcher.trail if step.kind == "variable" or not _belongs_to_vllm(step.name)]
        Path("trail.json").write_text(json.dumps(libraries))
    return watcher.read


def main(folder: Path) -> None:
    gc.disable()  # the imports take a fifth less
    plan, followed = json.loads((folder / "job.json").read_text()), None
    if "libraries" in plan:
        followed = as_trail(plan["libraries"])
        follow(followed)
        if "vllm" in sys.modules:
            sys.exit("A library imported vLLM, so patched builds cannot share this base.")
        base, folder = folder, Path(serve_forks(folder, plan["device"], set())["scratch"])
        moved = {str(base): str(folder), str(base / "site"): str(folder / "site")}
        sys.path[:] = [moved.get(entry, entry) for entry in sys.path]
        importlib.invalidate_caches()
        take_up(folder / "site")
        gc.disable()
        plan = json.loads((folder / "job.json").read_text())
    variables_read = _import_vllm(plan, followed)
    run_arm(Path(serve_forks(folder, plan["device"], variables_read)["scratch"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
