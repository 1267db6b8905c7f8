"""An arm's first process: say which vLLM this is, call the scenario, and write down how it ended."""

import faulthandler
import hashlib
import importlib.metadata
import json
import linecache
import os
import platform
import signal
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from .events import emit
from .tracer import trace_if_asked

SCENARIO_FILE = "<scenario>"
VALUE_LIMIT = 2**24


def identify(patched: list[str]) -> dict[str, Any]:
    import vllm
    from vllm.platforms import current_platform

    seen = {"vllm": vllm.__version__, "device": current_platform.device_type}
    return describe_build(Path(vllm.__file__).parent, patched) | seen


def describe_build(package: Path, patched: list[str]) -> dict[str, Any]:
    files = {name: package.parent / name for name in patched}
    return {
        "package": str(package),
        "hashes": {
            name: hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None
            for name, path in files.items()
        },
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in ("torch", "transformers")},
    }


def describe(error: BaseException) -> dict[str, Any]:
    frames = [(f.filename, f.lineno, f.name, f.line) for f in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        frames.append((error.filename or "", error.lineno, "<module>", (error.text or "").strip()))
    causes: list[str] = []
    cause: BaseException | None = error
    while cause and (cause := cause.__cause__) and len(causes) < 5:
        causes.append(f"{type(cause).__name__}: {str(cause)[:500]}")
    return {
        "causes": causes,
        "type": type(error).__name__,
        "message": str(error)[:2000],
        "frames": [
            {"file": file, "line": line or 0, "function": function, "code": code or ""}
            for file, line, function, code in frames
        ],
    }


def call(job: dict[str, Any]) -> Any:
    source = job["source"]
    linecache.cache[SCENARIO_FILE] = (len(source), None, source.splitlines(True), SCENARIO_FILE)
    module = sys.modules["scenario"] = ModuleType("scenario")
    exec(compile(source, SCENARIO_FILE, "exec"), vars(module))
    return getattr(module, job["function"])(*job["arguments"])


def main(folder: Path) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # sent at the time limit
    job = json.loads((folder / "job.json").read_text())
    sys.path += job["import_paths"]
    try:
        trace_if_asked()
        if job["uses_vllm"]:
            emit("identity", identify(job["patched"]))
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
