"""`make test-full`: one line of a parser or a connector is changed, and `hunt --patch` must tell a fault from none."""

import pytest

from tests.support import build_of, edit, workbook
from vllm_workbook.results.hunt import Hunt

pytestmark = [pytest.mark.build, pytest.mark.full]

OFFLOADING = "distributed/kv_transfer/kv_connector/v1/offloading"
SIMPLE = "v1/simple_kv_offload/manager.py"
FAULTS = {
    "hermes-text": ("tool_parsers/hermes_tool_parser.py", "content=content if content else None", "content=None"),
    "hermes-diff": (
        "tool_parsers/hermes_tool_parser.py",
        "diff = args[len(self.streamed_args_for_tool[index]) :]",
        "diff = args[len(self.streamed_args_for_tool[0]) :]",
    ),
    "qwen-newlines": ("parser/qwen3.py", "        value = value[:-1]\n", "        value = value.rstrip()\n"),
    "kimi-name": ("parser/kimi_k2.py", 'tool_id.split(":")[0]', 'tool_id.split(":")[0].split("-")[0]'),
    "gemma-depth": (
        "parser/gemma4.py",
        'if args_str[i] == "{":\n                    depth += 1',
        'if args_str[i] == "{":\n                    depth += 0',
    ),
    "think-end": (
        "reasoning/basic_parsers.py",
        "reasoning, _, content = model_output.partition(self.end_token)",
        "reasoning, _, content = model_output.partition(self.end_token[:-1])",
    ),
    "python-sign": ("tool_parsers/utils.py", "return -operand if isinstance", "return operand if isinstance"),
    "rounding": ("tool_parsers/utils.py", "return val if val != int(val) else int(val)", "return round(val, 6)"),
    "glm-strip": ("parser/glm47_moe.py", "params[key.strip()] = value", "params[key.strip()] = value.strip()"),
    "minimax-entity": (
        "parser/minimax_m2.py",
        '\n        params[name] = match.group("value")',
        '\n        params[name] = match.group("value").replace("&amp;", "&")',
    ),
    "failed-store-kept": (
        "v1/kv_offload/cpu/manager.py",
        "if success and not chunk.invalidated:",
        "if not chunk.invalidated:",
    ),
    "no-flush": (
        f"{OFFLOADING}/scheduler.py",
        "                if bid in self._block_id_to_pending_jobs\n",
        "                if bid in self._block_id_to_pending_jobs and bid % 2\n",
    ),
    "failed-load-used": (
        f"{OFFLOADING}/worker.py",
        "                    self._failed_recving.add(req_id)\n",
        "                    pass\n",
    ),
    "load-leaks": (
        SIMPLE,
        "                for bid in state.transfer_meta.gpu_block_ids\n",
        "                for bid in state.transfer_meta.gpu_block_ids[1:]\n",
    ),
    "load-ends-early": ("v1/simple_kv_offload/worker.py", "if j <= load_wm]", "if j <= load_wm + 1]"),
}
HARMLESS = {
    "parser": ("parser/qwen3.py", "        value = value[:-1]\n", '        value = value.removesuffix("\\n")\n'),
    "connector": ("v1/kv_offload/cpu/manager.py", "chunk.ref_cnt += 1", "chunk.ref_cnt = chunk.ref_cnt + 1"),
}


def hunted(folder, file, old, new):
    (folder / "my.diff").write_text(edit(build_of("0.36.0").package / file, old, new))
    done = workbook("hunt", "--vllm", "0.36.0", "--patch", "my.diff", "--seconds", 40, "--jobs", 1, cwd=folder)
    return done, Hunt.load(folder / "out")


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_blamed_on_its_patch(tmp_path, name):
    done, found = hunted(tmp_path, *FAULTS[name])
    assert (done.returncode, bool(found.blamed)) == (1, True), done.stdout + done.stderr


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_patch_exits_0(tmp_path, name):
    done, found = hunted(tmp_path, *HARMLESS[name])
    assert (done.returncode, found.findings, found.stocks_faults > 0 or name == "connector") == (0, [], True), (
        done.stdout
    )
