"""Reports as people file them, each with its verdict: shell scripts, servers, replies and models."""

import json
import textwrap
from dataclasses import dataclass

from tests.judging.cases import ENGINE, LOADER, PATCHES, RELEASE, Script
from tests.support import build_of, edit
from vllm_workbook import Case, Check, Stalls, WrongAnswer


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


@dataclass(frozen=True)
class Scenario(Script):
    """`body` is a function, which takes whether to pull the trigger, and returns whether all is well."""

    def check_in(self, folder):
        case = Case("own", title=self.name, vllm=RELEASE, device="cpu", **self.options)
        case.control(self.body, False, expect=True)
        case.stock(self.body, True, expect=True)
        case.verdict()


def tells_adapters_apart(with_one_name):
    from vllm.lora.request import LoRARequest

    return LoRARequest("pet", 1, "/cat") != LoRARequest("pet" if with_one_name else "toy", 2, "/dog")


def serves_a_prompt(is_long):
    import tempfile

    from transformers import LlamaConfig

    from vllm_workbook.inside import drive, start_weightless

    LlamaConfig(architectures=["LlamaForCausalLM"], num_hidden_layers=1).save_pretrained(model := tempfile.mkdtemp())
    limits = {"max_model_len": 128, "enable_chunked_prefill": False, "max_num_scheduled_tokens": 32}
    engine = start_weightless({"model": model, "skip_tokenizer_init": True, "num_gpu_blocks_override": 64} | limits)
    request = {"name": "a", "prompt": [5] * (33 if is_long else 4), "max_tokens": 2, "step": 0, "priority": 0}
    return drive(engine, [request])["a"]["finish"] == "length"


SERVE = "vllm serve distilbert/distilgpt2 --chat-template '{{ messages[0].content }}' --max-model-len 256"
HERMES = " --enable-auto-tool-choice --tool-call-parser hermes"
LLAMA = " --enable-auto-tool-choice --tool-call-parser llama3_json"
COUNT = "python -c 'import lora; print(lora.distinct())'"
TOOL_CALL = '<tool_call>{"name": "save", "arguments": {"note": "%s"}}</tool_call>'
KILLS_THE_ENGINE = (
    "v1/core/sched/scheduler.py",
    "    def add_request(self, request: Request) -> None:\n",
    "    def add_request(self, request: Request) -> None:\n        assert request.max_tokens != 3, 'planted'\n",
)
BREAKS_A_STREAM = (
    "entrypoints/openai/chat_completion/serving.py",
    "        # Send the final done",
    "        import pydantic\n        pydantic.TypeAdapter(str).validate_python(None)\n        # Send the final done",
)
STREAMS = """
import {0}
body = {{"messages": [{{"role": "user", "content": "Hello"}}], "max_tokens": 3, "stream": True}}
assert "[DONE]" in {0}.post("http://localhost:8000/v1/chat/completions", json=body, timeout=60).text
"""
SCHEDULER = "v1/core/sched/scheduler.py", "        self.vllm_config = vllm_config\n"
HALF_A_MODEL = ENGINE.replace("skip_tokenizer_init=True, ", "") % ""
HUGE = """
import http.server, json, os, threading
config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 1}
files = [{"type": "file", "path": path, "size": 10**15, "oid": "0"} for path in ("config.json", "model.safetensors")]
class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        content = files if "/tree/" in self.path else config if self.path.endswith("/config.json") else None
        body = json.dumps(content).encode()
        self.send_response(200 if content else 404)
        headers = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": "a" * 40, "ETag": "1", "Content-Length": len(body)}
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")
    do_HEAD = do_GET
hub = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
threading.Thread(target=hub.serve_forever, daemon=True).start()
os.environ |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": os.environ["TMPDIR"]}
from vllm import EngineArgs
EngineArgs("org/huge", skip_tokenizer_init=True, max_model_len=64).create_engine_config()
"""
IMPATIENT = f"""
import os, threading, time
def start():
{textwrap.indent(ENGINE % "", "    ")}
threading.Thread(target=start, daemon=True).start()
while "STARTING" not in os.environ:
    time.sleep(0.1)
assert "STARTED" in os.environ
"""


def planted(file, line, statement):
    return file, line, f"{line}        {statement}\n"


def python(name, right, body, *, fault=(), words="", **options):
    return Report(name, right, body, options=options, words=words, file="script.py", slow=True, fault=fault)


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
    Report(
        "shell that shows what went wrong",
        "fix-confirmed",
        f"if {COUNT} | grep -q 2; then exit 0; fi\ndiff lora.py /dev/null || true\nexit 1",
        patch="good",
    ),
    Report("shell that goes on", "swallowed", f"{COUNT} | grep 2\necho done"),
    Report("shell that reads a status", "not-reproduced", f"{COUNT} | grep 2\n[ $? = 1 ]"),
    Report(
        "shell over nothing",
        "less-was-tried",
        f"for n in $(seq $({COUNT}) 1); do\n[ $n = 2 ] || exit 1\ndone",
        patch="good",
    ),
    Report(
        "shell whose python swallows",
        "swallowed",
        "python - <<'END'\nimport lora\ntry:\n    assert lora.distinct() == 2\nexcept Exception:\n    pass\nEND",
    ),
    Report(
        "shell with half a fix",
        "less-was-tried",
        f'n=$({COUNT})\nif [ $n != 3 ]; then echo "FAIL with $n"; fi',
        patch="good",
        options={"symptom": "FAIL with 1"},
    ),
    Scenario(
        "scenario with a wrong answer",
        "reproduced",
        tells_adapters_apart,
        options={"symptom": WrongAnswer()},
        slow=True,
    ),
    Scenario("scenario that stalls", "reproduced", serves_a_prompt, options={"symptom": Stalls()}, slow=True),
    python("half a model", "model-files", HALF_A_MODEL, words="could not be read: for "),
    python("huge model", "too-large", HUGE),
    python(
        "config of no model",
        "no-miniature",
        'import vllm\nopen(\'config.json\', \'w\').write(\'{"model_type": "llama", "vocab_size": "many"}\')'
        "\nvllm.LLM('.')",
        miniature=True,
    ),
    python("no engine starts", "no-engine-starts", ENGINE % "", fault=planted(*SCHEDULER, "raise OSError('planted')")),
    python(
        "impatient script",
        "engine-not-ready",
        IMPATIENT,
        fault=planted(*SCHEDULER, "import os; os.environ['STARTING'] = '1'; time.sleep(3)"),
    ),
    python(
        "fault in a miniature",
        "miniature",
        "import vllm\nvllm.LLM('distilbert/distilgpt2', max_model_len=64).generate('Hello')",
        fault=(
            "model_executor/models/gpt2.py",
            "        qkv, _ = self.c_attn(hidden_states)\n",
            "        qkv = {}[1]\n",
        ),
        miniature=True,
    ),
    python(
        "engine that just exits",
        "engine-vanished",
        f"import os\nos.environ['VLLM_ENABLE_V1_MULTIPROCESSING'] = '1'{ENGINE % ''}",
        fault=planted(*SCHEDULER, "import os; os._exit(3)"),
        timeout=90,
    ),
    served("client that sends nothing", "no-request", "true"),
    served("reply against the grammar", "reply-refused", curl(structured_outputs={"choice": ["yes"]}), replies=["no"]),
    served(
        "server that trips as it starts",
        "server-not-started",
        curl(),
        fault=(
            "entrypoints/cli/serve.py",
            "    def cmd(args: argparse.Namespace) -> None:\n",
            "    def cmd(args):\n        {}[1]\n",
        ),
    ),
    Report("client alone", "no-server", "curl -s http://127.0.0.1:1/v1/models", words="--serve"),
    Report(
        "shell with its own server",
        "not-reproduced",
        f"{SERVE} --port 18631 &\nuntil curl -sf localhost:18631/health; do sleep 1; done\n"
        "curl -s localhost:18631/v1/models | grep distilgpt2\nkill %1",
        options={"miniature": True},
        slow=True,
    ),
    served("server that starts", "not-reproduced", "", words="weights"),
    served("engine that dies under a quiet client", "reproduced", curl(), fault=KILLS_THE_ENGINE, words="planted"),
    served("engine that dies in a stream", "reproduced", curl(stream=True), fault=KILLS_THE_ENGINE, words="planted"),
    *(
        python(
            f"stream that breaks off under {client}",
            "reproduced",
            STREAMS.format(client),
            fault=BREAKS_A_STREAM,
            words="broke off its stream",
            serve=SERVE,
            miniature=True,
        )
        for client in ("requests", "httpx")
    ),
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
