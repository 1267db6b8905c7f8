"""The supervisor of a confined command. It stays outside, and keeps the gate."""

import json
import os
import socket
import sys
import threading
from pathlib import Path

from ..inside.process.supervisor import supervise_as_told
from .gate import keep_gate
from .kernel import Rules, restrict

RULES = "WORKBOOK_CONFINEMENT"


def main() -> None:
    """It takes the arguments of the plain supervisor."""
    given = json.loads(os.environ.pop(RULES))
    refusals = Path(given.pop("refusals"))
    rules = Rules(**given)
    rules.shared.append(sys.argv[1])
    ours, theirs = socket.socketpair()

    def gate() -> None:
        for listener in socket.recv_fds(ours, 1, 1)[1]:
            keep_gate(listener, rules, refusals)

    # The gate reads addresses from the command's memory, which many systems allow only to an ancestor.
    os.register_at_fork(after_in_parent=threading.Thread(target=gate, daemon=True).start)
    command = supervise_as_told()
    listener = restrict(rules)
    socket.send_fds(theirs, [b"."], [listener])
    os.close(listener)
    os.execv(command[0], command)
