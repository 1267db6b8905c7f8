"""A Jupyter kernel of this interpreter, for one notebook or for several in turn."""

import asyncio
import contextlib
import logging
import os
import signal
import tempfile
import uuid
from pathlib import Path
from typing import Any

import psutil
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbformat import v4
from papermill.engines import papermill_engines

from ..runner.shelf import KEPT_KERNEL
from ..system.lifetime import dies_with_us

_START_AFRESH = "import os; os.chdir({!r}); os.environ.update({!r}); get_ipython().reset()"
_SECONDS_TO_END = 10


class _Manager(AsyncKernelManager):
    """This interpreter's kernel, whatever "python3" means to the user, and one that ends when we do."""

    def __init__(self, cwd: Path, variables: dict[str, str]) -> None:
        super().__init__(kernel_name="python3", kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        # Abstract sockets: two runs cannot collide on a port, and a killed one leaves no file.
        self.transport, self.ip = "ipc", f"@vllm-workbook-{uuid.uuid4().hex}"
        self.cwd, self.variables, self.errors = cwd, variables, tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.clients: list[Any] = []

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        environment = os.environ | self.variables | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        await super().start_kernel(
            **options | {"cwd": self.cwd, "env": environment, "preexec_fn": dies_with_us(), "stderr": self.errors}
        )

    def client(self, **options: Any) -> Any:
        self.clients.append(super().client(**options))
        return self.clients[-1]


async def _drop_other_tasks() -> None:
    """Those of a cell that Ctrl-C cut short. Each would print a traceback at exit."""
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


class Kernel:
    """One that is kept holds its warm parents from one notebook to the next, and needs closing."""

    def __init__(self, is_kept: bool = False) -> None:
        self.variables = {KEPT_KERNEL: "1"} if is_kept else {}
        self.said = b""  # on its standard error, during the last notebook
        self.is_called_off = False
        self._is_kept = is_kept
        self._manager: _Manager | None = None

    def run(self, notebook: Any, cwd: Path, variables: dict[str, str]) -> None:
        """In a kept kernel, all notebooks must set the same `variables`, to whatever values."""
        variables, cells = self.variables | variables, notebook.cells
        if self._manager and run_sync(self._manager.is_alive)():
            new: Any = v4
            notebook.cells = [
                new.new_code_cell(_START_AFRESH.format(str(cwd), variables), metadata={"tags": []}),
                *cells,
            ]
        else:
            self.close()
        manager = self._manager = self._manager or _Manager(cwd, variables)
        logging.getLogger("papermill").setLevel(logging.CRITICAL)
        try:
            # papermill's own front end passes over `sys.exit(0)`, and saves nothing if the kernel dies.
            papermill_engines.execute_notebook_with_engine(
                None, notebook, kernel_name="python3", km=manager, progress_bar=False
            )
        finally:
            notebook.cells = cells
            run_sync(_drop_other_tasks)()
            while manager.clients:
                manager.clients.pop().stop_channels()
            manager.errors.seek(0)
            self.said = manager.errors.read()
            manager.errors.truncate(0)
            if not self._is_kept:
                self.close()

    def call_off(self) -> None:
        """Stop the cell that is running, as JupyterLab's button does. Another thread calls this."""
        self.is_called_off = True
        if pid := self._pid():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGINT)

    def close(self) -> None:
        if self._manager is None:
            return
        started = []
        with contextlib.suppress(psutil.NoSuchProcess):
            started = psutil.Process(pid).children(recursive=True) if (pid := self._pid()) else []
        manager, self._manager = self._manager, None
        with manager.errors:
            run_sync(manager.shutdown_kernel if run_sync(manager.is_alive)() else manager.cleanup_resources)()
        psutil.wait_procs(started, _SECONDS_TO_END if self._is_kept else 0)

    def _pid(self) -> int | None:
        process = getattr(self._manager and self._manager.provisioner, "process", None)
        return process.pid if process and process.returncode is None else None
