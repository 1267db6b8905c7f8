"""The one way to do our own work in another process: a function's name and its arguments, as JSON in a file."""

import json
import pkgutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import validate_call
from pydantic_core import to_json

from ..errors import InputError, SetupError, WorkbookError
from ..results.result import Result
from ..spec.spec import Spec
from ..system.imports import skip_slow_imports
from ..system.lifetime import dies_with_us
from ..system.ownership import KEPT
from ..system.progress import progress

_running: set[subprocess.Popen[str]] = set()


def child_command(order: Path, function: str, *arguments: Any) -> list[str]:
    order.write_bytes(to_json([f"vllm_workbook.{function}", arguments]))
    return [sys.executable, "-P", "-m", __spec__.name, str(order)]


def call_apart(function: str, *arguments: Any, tell: Callable[[str], object]) -> None:
    """`tell` gets each line of its progress. An interrupt reaches it, and its error is raised here."""
    with tempfile.NamedTemporaryFile(prefix="vllm-workbook-") as order:
        command = child_command(Path(order.name), function, *arguments)
        pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, **pipes, errors="replace", preexec_fn=dies_with_us(), process_group=0) as child:
            _running.add(child)
            line = ""
            try:
                for line in child.stdout or ():
                    tell(line.rstrip("\n"))
            except KeyboardInterrupt:
                child.send_signal(signal.SIGINT)
                child.communicate()
                raise
            finally:
                _running.discard(child)
    if child.returncode:
        raise (InputError if child.returncode == 2 else SetupError)(
            line.strip() or f"It ended with status {child.returncode}."
        )


def execute_apart(spec: Spec, out: Path) -> Result:
    """Quietly, and holding no lock on a build afterwards. A thread may call it."""
    call_apart("execution.execute:execute", spec, out, tell=tell_of_kept_files)
    return Result.load(out)


def tell_of_kept_files(line: str) -> None:
    if line.startswith(KEPT):
        progress.print(line)


def kill_children() -> None:
    for child in list(_running):
        child.kill()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a pool's worker ignores it, and we would inherit that
    skip_slow_imports()
    name, given = json.loads(Path(sys.argv[1]).read_bytes())
    try:
        validate_call(config={"arbitrary_types_allowed": True})(pkgutil.resolve_name(name))(*given)
    except (WorkbookError, OSError) as error:
        print(" ".join(str(error).split()), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 125)
