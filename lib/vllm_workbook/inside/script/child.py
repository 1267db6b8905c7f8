"""Runs a script's own Python child as Python would, but with the probes."""

import hashlib
import sys
from pathlib import Path

from .launch import run_script

first, *rest = sys.argv[1:]
if first in ("-", "-c"):
    text = sys.stdin.read() if first == "-" else rest.pop(0)
    sys.argv, sys.path[0] = [first, *rest], ""
    run_script(
        "<stdin>" if first == "-" else "<string>", text, f"program {hashlib.sha256(text.encode()).hexdigest()[:6]}"
    )
else:
    sys.argv, sys.path[0] = [first, *rest], str(Path(first).resolve().parent)
    run_script(str(Path(first).absolute()), Path(first).read_bytes())
