"""An arm's first process: say which vLLM this is, call the scenario, and write down how it ended."""

import hashlib
import importlib.metadata
import json
import linecache
import os
import platform
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from ..engine.tracer import trace_if_asked
from ..events import BuildSeen, emit
from ..observe import begin_run
from ..observe.errors import describe

SCENARIO_FILE = "<scenario>"
VALUE_LIMIT = 2**24


def identify(patched: list[str]) -> BuildSeen:
    import vllm
    from vllm.platforms import current_platform

    return describe_build(vllm.__version__, current_platform.device_type, Path(vllm.__file__).parent, patched)


def describe_build(version: str, device: str, package: Path, patched: list[str]) -> BuildSeen:
    files = {name: package.parent / name for name in patched}
    hashes = {name: _digest(path) if path.exists() else None for name, path in files.items()}
    versions = {"python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in ("torch", "transformers")}
    return BuildSeen(version, device, str(package), hashes, versions)


def _digest(path: Path) -> str:
    with open(bytes(path), "rb") as file:  # noqa: PTH123 - our hooks pass over bytes, so this is not vLLM's reading
        return hashlib.sha256(file.read()).hexdigest()


def call(job: dict[str, Any]) -> Any:
    source = job["source"]
    linecache.cache[SCENARIO_FILE] = (len(source), None, source.splitlines(True), SCENARIO_FILE)
    module = sys.modules["scenario"] = ModuleType("scenario")
    exec(compile(source, SCENARIO_FILE, "exec"), vars(module))
    return getattr(module, job["function"])(*job["arguments"])


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    sys.path += job["import_paths"]
    try:
        trace_if_asked()  # a warm parent started without the variable
        if job["uses_vllm"]:
            emit(identify(job["patched"]))
            begin_run()
        ending = json.dumps({"value": call(job)})
        if len(ending) > VALUE_LIMIT:
            raise ValueError(f"the scenario returned more than {VALUE_LIMIT >> 20} MiB of JSON")
    except BaseException as error:
        traceback.print_exc()
        ending = json.dumps({"error": describe(error)})
    (folder / "ending.part").write_text(ending)
    (folder / "ending.part").rename(folder / "ending.json")
    sys.stdout.flush()
    sys.stderr.flush()
    # A broken engine can hang in its exit handlers. The supervisor ends what is left.
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
