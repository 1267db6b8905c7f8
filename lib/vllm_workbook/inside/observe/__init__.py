"""Records the evidence for a verdict, in every Python process of an arm. It changes no answer of vLLM's."""

import faulthandler
import os
import signal
import sys
from pathlib import Path

from .. import cpu
from ..order import IN_A_RUN, MAIN_PROCESS, order
from . import bytecode, calls, engines, errors, files, lines, packages, processes, queues
from .loopback import keep_to_loopback, redirect_clients


def install(site: Path) -> None:
    """Called from sitecustomize."""
    order.load(site)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # sent at the time limit
    processes.install()
    errors.install()
    engines.install()
    lines.install()
    bytecode.install()
    queues.install()
    packages.install()
    if order.device == "cpu":
        cpu.install_early()
    if order.is_script:
        sys.dont_write_bytecode = sys.pycache_prefix is None  # not beside the user's files
        _prepare_for_a_script()
    if IN_A_RUN in os.environ:
        _watch_run(in_a_child=True)


def _prepare_for_a_script() -> None:
    from ..miniature import swapping
    from ..serving import exchanges, replies

    keep_to_loopback()
    redirect_clients()
    swapping.install()
    exchanges.install()
    replies.install()


def take_up(site: Path) -> None:
    """Called in a parent that was forked from a base, and serves another build than the base did."""
    order.load(site)
    lines.watch_data_files()


def begin_run() -> None:
    """Called in an arm's first process, once a warm parent's imports and our own questions to vLLM are over."""
    os.environ |= {IN_A_RUN: "1", MAIN_PROCESS: str(os.getpid())}
    _watch_run()
    engines.require_a_witness()


def _watch_run(in_a_child: bool = False) -> None:
    if order.is_script:
        from ..path import following, runners

        if in_a_child:
            following.run_children_with_probes()
        following.install()
        runners.install()
    processes.keep_children_watched()
    files.install()
    calls.await_call()
