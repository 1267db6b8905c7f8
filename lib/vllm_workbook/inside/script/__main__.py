"""Becomes the script's process."""

import json
import os
import sys
from pathlib import Path

from . import MAIN_PROCESS, ORDER

path = Path(sys.argv[1], "job.json")
order = json.loads(path.read_text())
os.environ |= {ORDER: str(path), MAIN_PROCESS: str(os.getpid())}
os.chdir(order["cwd"])
as_tests = ["-m", "pytest", "-p", "no:cacheprovider", "-p", f"{__package__}.pytest_plugin", "--tb=native", "-s", "-v"]
command = [*as_tests, order["script"]] if order["is_pytest"] else [order["script"]]
os.execv(sys.executable, [sys.executable, *command, *order["arguments"]])
