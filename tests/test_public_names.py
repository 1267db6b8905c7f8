"""The names and options that the docs showed at the last release. More may be added, and none taken away."""

import pkgutil
import re

import pytest
from click.testing import CliRunner

from vllm_workbook.cli import workbook

NAMES = {
    "": "AllDifferent Case Check Engine Prefix Raises Stalls WrongAnswer first_difference hunt invariants read_trace "
    "request load_ipython_extension",
    "Case": "control stock fixed explore verdict source patch edit save_patch upstream_tests bundle appendix "
    "environment block_size folder",
    "Check": "of_defect control script patch stock fixed difference trace upstream_tests verdict environment",
    "errors": "WorkbookError InputError SetupError",
    "plots": "adapters blocks cache_groups cache_hits pool progress responses timeline",
    "tables": "catalogue gap_configurations outcomes pool_gaps pool_refusal pool_requests pool_rivals pool_sizes "
    "ranges release_map stress values",
    "inside": "precondition record drive trace_so_far watch_cache_groups start_at_minimum start_weightless Trials "
    "hybrid_layers plan_cache allocate_cache parse_serve parse_command serve ServerDied ask Stream reload_under_load",
}
OPTIONS = {
    "list": "vllm",
    "run": "all scripts vllm patch pr upstream-tests interpreter no-fix out jobs device timeout cold",
    "check": "vllm patch pr fixed upstream-tests symptom serve miniature reply with title issue repeat trace out "
    "device timeout cold",
    "matrix": "releases symptom disk retry out device timeout cold jobs ray",
    "bisect": "releases symptom disk retry out device timeout cold",
    "hunt": "vllm patch pr seconds seed out jobs ray device",
    "bundle": "help",
    "verify": "out device timeout",
    "audit": "before patches out jobs ray device timeout",
    "new": "vllm server from",
    "doctor": "model",
    "clean": "all",
}


@pytest.mark.parametrize("owner", NAMES)
def test_each_name_is_there(owner):
    found = pkgutil.resolve_name(f"vllm_workbook.{owner}".rstrip("."))
    assert [name for name in NAMES[owner].split() if not hasattr(found, name)] == []


@pytest.mark.parametrize("command", OPTIONS)
def test_each_option_is_there(command):
    offered = re.findall(r"--([\w-]+)", CliRunner().invoke(workbook, [command, "--help"]).output)
    assert set(OPTIONS[command].split()) <= set(offered)
