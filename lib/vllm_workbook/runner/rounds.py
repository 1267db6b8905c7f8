"""Carries a script's runner, with its parents and its memory, from one round of a watch to the next."""

import os

from .memory import Memory
from .script import ScriptRunner

STOCK_HOLDS = "VLLM_WORKBOOK_STOCK_HOLDS"  # "1" if the watch has seen no change to what stock's runs read
_last: list[ScriptRunner] = []


def for_this_round(new: ScriptRunner) -> ScriptRunner:
    if STOCK_HOLDS not in os.environ:
        return new
    for last in _last:
        if os.environ[STOCK_HOLDS] == "1" and last.script == new.script and last.memory:
            last.close()
            last.memory.begin_round()
            return last
        last.memory = None
        last.close()
    new.memory = Memory()
    _last[:] = [new]
    return new
