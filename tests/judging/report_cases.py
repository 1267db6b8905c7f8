"""Reports as people file them, each with its verdict: shell scripts, servers, replies and models."""

import json
import textwrap
from dataclasses import dataclass

from tests.judging.cases import LOADER, PATCHES, RELEASE, Script
from tests.support import build_of, edit
from vllm_workbook import Check


@dataclass(frozen=True)
class Report(Script):
    file: str = "client.sh"
    fault: tuple = ()  # to plant in stock: a file of vLLM's, a text in it, and what replaces that

    def check_in(self, folder):
        package, vllm = build_of(RELEASE).package, RELEASE
        (folder / "lora.py").write_text(LOADER)
        (folder / self.file).write_text(textwrap.dedent(self.body))
        patches = [folder / "fix.patch"] if self.patch else []
        for path in patches:
            path.write_text(edit(package / "lora/request.py", *PATCHES[self.patch]))
        if self.fault:
            (folder / "fault.patch").write_text(edit(package / self.fault[0], *self.fault[1:]))
            vllm += f"+{folder / 'fault.patch'}"
        script = self.file if self.body else None
        check = Check(script, vllm=vllm, cwd=folder, patches=patches, device="cpu", **self.options)
        check.stock()
        check.fixed()
        check.verdict()


SERVE = "vllm serve HuggingFaceTB/SmolLM2-135M-Instruct --max-model-len 256"
HERMES = " --enable-auto-tool-choice --tool-call-parser hermes"
LLAMA = " --enable-auto-tool-choice --tool-call-parser llama3_json"
COUNT = "python -c 'import lora; print(lora.distinct())'"
TOOL_CALL = '<tool_call>{"name": "save", "arguments": {"note": "%s"}}</tool_call>'
KILLS_THE_ENGINE = (
    "v1/core/sched/scheduler.py",
    "    def add_request(self, request: Request) -> None:\n",
    "    def add_request(self, request: Request) -> None:\n        assert request.max_tokens != 3, 'planted'\n",
)


def curl(path="v1/chat/completions", **more):
    body = json.dumps({"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3} | more)
    return f"curl -s http://localhost:8000/{path} -H 'Content-Type: application/json' -d '{body}'"


def served(name, right, body, options="", *, fault=(), words="", **more):
    more |= {"serve": SERVE + options, "miniature": True}
    return Report(name, right, body, options=more, words=words, slow=True, fault=fault)


def calls_a_tool(**more):
    tools = [{"type": "function", "function": {"name": "save"}}]
    return curl(tools=tools, max_tokens=64, **more) + """ | grep '"finish_reason":"tool_calls"'"""


_ALL = [
    Report("shell check", "fix-confirmed", f'test "$({COUNT})" = 2', patch="good"),
    Report("shell that passes", "not-reproduced", f"{COUNT} | grep 1"),
    Report("shell in the wrong folder", "accident", f"{COUNT}\ncd /no/such/folder"),
    Report("shell without its command", "missing-command", f"{COUNT} | no-such-filter", words="no-such-filter"),
    Report("shell that never calls vLLM", "not-called", "test 1 = 2"),
    Report("client alone", "no-server", "curl -s http://127.0.0.1:1/v1/models", words="--serve"),
    Report(
        "shell with its own server",
        "not-reproduced",
        f"{SERVE} --port 18631 &\nuntil curl -sf localhost:18631/health; do sleep 1; done\n"
        "curl -s localhost:18631/v1/models | grep SmolLM2\nkill %1",
        options={"miniature": True},
        slow=True,
    ),
    served("server that starts", "not-reproduced", "", words="weights"),
    served("engine that dies under a quiet client", "reproduced", curl(), fault=KILLS_THE_ENGINE, words="planted"),
    served("engine that dies in a stream", "reproduced", curl(stream=True), fault=KILLS_THE_ENGINE, words="planted"),
    served("request that goes astray", "misdirected", curl("v1/chat") + " | grep choices"),
    served("check of random words", "random-weights", curl() + " | grep Paris", words="--reply"),
    served("server that does not start for its client", "value-refused", curl(), " --max-model-len 99999999"),
    served("parser defect", "reproduced", calls_a_tool(), HERMES, replies=[TOOL_CALL % "a </tool_call>"]),
    served("parser that streams", "not-reproduced", calls_a_tool(stream=True), HERMES, replies=[TOOL_CALL % "a"]),
    served("request that is too long for the model", "left-out", curl(max_tokens=16_000), words="max_model_len"),
    served("parser without its tokens", "before-the-reply", calls_a_tool(), LLAMA, replies=['{"name": "save"}']),
    served("client that gives up", "no-answer", curl(max_tokens=200, ignore_eos=True) + " --max-time 0.05"),
    Report(
        "model on the reporter's disk",
        "no-model",
        "",
        options={"serve": "vllm serve /mnt/models/theirs", "miniature": True},
        words="Hub id",
        slow=True,
    ),
]

REPORTS = {case.name: case for case in _ALL}
