"""Judges a check again whenever its inputs change. Each round is an ordinary `execute`, in a kernel that is kept."""

import contextlib
import shutil
import signal
import threading
from collections.abc import Generator, Iterator
from pathlib import Path

import watchfiles

from ...errors import InputError, WorkbookError
from ...execution.execute import execute
from ...execution.own_kernel import Kernel
from ...experiment.locating import Located
from ...inside.order import USED_FILES
from ...results.folders import files_of, refuse_to_replace, replace_result, reserve
from ...results.result import Result
from ...runner.memory import KEPT_STOCK
from ...runner.rounds import STOCK_HOLDS
from ...spec.spec import Spec
from ...system.locations import new_scratch
from ...system.progress import progress, short
from .inputs import Inputs


def watch(spec: Spec, out: Path) -> Generator[Result | Exception, None, None]:
    """What each round gives, without end. A round runs elsewhere, so `out` always holds a whole result."""
    is_vllms_test = Located(spec).is_vllms_test
    with new_scratch() as scratch, contextlib.closing(Kernel(is_kept=True)) as kernel:
        listing, draft = Path(scratch, "used"), Path(scratch, "out")
        listing.touch()
        inputs = Inputs(spec, listing)
        if inputs.script:
            refuse_to_replace(inputs.script, out)
            if not (is_vllms_test or inputs.script.is_file()):
                raise InputError(f"There is no script {short(inputs.script)} to watch.")
        out, stock_holds = reserve(out), False
        if spec.trust:  # a confined run gets copies, and could not write here
            kernel.variables[USED_FILES] = str(listing)
        while True:
            stock_holds = inputs.begin_round() and stock_holds
            kernel.variables[STOCK_HOLDS] = str(int(stock_holds))
            outcome = _round(spec, draft, kernel, inputs)
            if (saved := inputs.saved()) or kernel.is_called_off:
                progress.print(f"{short(saved[0]) if saved else 'A file'} changed, so the round starts again.")
                if own := inputs.note_restart(saved):
                    progress.print(f"{short(own)} changes in each round, so it is taken for the script's own output.")
                continue
            inputs.note_restart([])
            if isinstance(outcome, Result) and outcome.verdict == "inconclusive" and KEPT_STOCK in outcome.environment:
                progress.print("Stock's kept run may be out of date, so the round starts again.")
                stock_holds = False
                continue
            if isinstance(outcome, Result):
                with _not_interrupted():
                    outcome = replace_result(out, files := files_of(draft), spared=inputs.script)
                inputs.accept(out / name for name in files)
                stock_holds = _is_worth_keeping(outcome)
            others = inputs.others()
            yield outcome
            progress.print("Watching for changes. Ctrl-C ends this.")
            for _ in _stirrings(inputs):
                saved = inputs.saved() or [path for path, now in inputs.others().items() if others.get(path) != now]
                if saved:
                    inputs.note_save(saved)
                    progress.print(f"\n{short(saved[0])} changed.")
                    break


def _round(spec: Spec, draft: Path, kernel: Kernel, inputs: Inputs) -> Result | Exception:
    shutil.rmtree(draft, ignore_errors=True)
    kernel.is_called_off, has_ended = False, threading.Event()

    def call_off_at_a_save() -> None:
        for _ in _stirrings(inputs, has_ended):
            if kernel.is_called_off or inputs.saved():  # again and again, since a kernel between cells ignores it
                kernel.call_off()

    guard = threading.Thread(target=call_off_at_a_save, daemon=True)
    guard.start()
    try:
        return execute(spec, draft, kernel=kernel)
    except (WorkbookError, OSError) as error:  # such as a file that is half saved
        return error
    finally:
        has_ended.set()
        guard.join()


def _stirrings(inputs: Inputs, stop: threading.Event | None = None) -> Iterator[object]:
    """At each change in their folders, and once a second: a mounted disk may not tell, and nor does a new commit."""
    return watchfiles.watch(
        *inputs.folders(),
        recursive=False,
        stop_event=stop,
        rust_timeout=1000,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )


def _is_worth_keeping(result: Result) -> bool:
    """Only a run that a fix is to cure, and not where programs that we cannot follow do the reading."""
    is_python = result.script and not (result.script.is_shell or result.script.serve)
    return bool(is_python) and result.verdict in ("fix-confirmed", "fix-failed") and not result.seeks_a_regression


@contextlib.contextmanager
def _not_interrupted() -> Iterator[None]:
    heard = []
    usual = signal.signal(signal.SIGINT, lambda *_: heard.append(True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if heard:
        raise KeyboardInterrupt
