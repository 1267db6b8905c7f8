"""Each of an audit's processes runs its defects in one kernel, so that they share warm parents."""

import contextlib
import functools
import io
from multiprocessing.util import Finalize
from pathlib import Path

from ...execution.child import tell_of_kept_files
from ...execution.execute import execute
from ...execution.own_kernel import Kernel
from ...results.result import Result
from ...spec.spec import Spec


def execute_sharing(spec: Spec, out: Path) -> Result:
    """Quietly. It is only for catalogued defects, whose notebooks leave nothing behind in a kernel."""
    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said):
            return execute(spec, out, kernel=_kernel())
    finally:
        for line in said.getvalue().splitlines():
            tell_of_kept_files(line)


@functools.cache
def _kernel() -> Kernel:
    kernel = Kernel(is_kept=True)
    Finalize(None, kernel.close, exitpriority=0)  # a pool's worker passes over `atexit`
    return kernel
