"""Scripts and patches as people get them wrong, and as they get them right, each with its verdict.

On 0.30.0, two adapters with one name and two ids are equal. Most cases load that one file of vLLM's, through a module
beside the script, which spares them the import of torch.
"""

import os
import textwrap
from dataclasses import dataclass, field
from unittest import mock

from tests.support import build_of, edit
from vllm_workbook import Check
from vllm_workbook.results.result import Result

RELEASE = "0.30.0"
LOADER = """\
import importlib.util, pathlib

_file = pathlib.Path(importlib.util.find_spec("vllm").origin).parent / "lora/request.py"
_spec = importlib.util.spec_from_file_location("vllm.lora.request", _file)
_spec.loader.exec_module(_module := importlib.util.module_from_spec(_spec))
LoRARequest = _module.LoRARequest


def distinct():
    return len({LoRARequest("pet", 1, "/cat"), LoRARequest("pet", 2, "/dog")})
"""
IMPORTS = "import os, subprocess, sys, time, traceback\nfrom lora import LoRARequest, distinct\n"
BY_NAME = " and self.lora_name == value.lora_name\n"
EQUALITY = f"        return isinstance(value, self.__class__){BY_NAME}"
PATCHES = {
    "good": (BY_NAME, " and self.lora_int_id == value.lora_int_id\n"),
    "typo": (BY_NAME, " and self.lora_int_id == other.lora_int_id\n"),
    "no cure": (BY_NAME, " and value.lora_name == self.lora_name\n"),
    "comment": ("import msgspec\n", "import msgspec  # idle\n"),
    "elsewhere": ("        return self.lora_path\n", "        return str(self.lora_path)\n"),
    "new option": ("    load_inplace: bool = False\n", "    load_inplace: bool = False\n    strict: bool = False\n"),
    "deletion": (EQUALITY, ""),
    "exit": (EQUALITY, "        raise SystemExit\n"),
    "refusal": (EQUALITY, '        raise ValueError("Two adapters may not share a name. Give each its own.")\n'),
    "slip": (BY_NAME, " and self.lora_int_id == value.lora_id\n"),
    "hidden typo": (
        EQUALITY,
        "        try:\n            return self.lora_int_id == other.lora_int_id\n"
        "        except Exception:\n            return False\n",
    ),
    "half": (BY_NAME, " and self.lora_name == value.lora_name != 'pet'\n"),
    "broken": (BY_NAME, " and (\n"),
}


@dataclass(frozen=True)
class Script:
    name: str
    right: str  # the verdict, or the cause of an inconclusive one
    body: str
    patch: str = ""
    options: dict = field(default_factory=dict)
    words: str = ""  # in the reason
    file: str = "script.py"
    slow: bool = False  # it imports torch, or waits

    def holds_for(self, verdict, cause, reason):
        assert (cause or verdict) == self.right, reason
        assert self.words in reason
        assert verdict != "inconclusive" or " Next: " in reason

    def result_in(self, folder):
        (out := folder / "out").mkdir()
        with mock.patch.dict(os.environ, VLLM_WORKBOOK_RESULT=str(out)):
            self.check_in(folder)
        return Result.load(out)

    @property
    def text(self):
        return IMPORTS + textwrap.dedent(self.body)

    def check_in(self, folder):
        (folder / "lora.py").write_text(LOADER)
        (folder / self.file).write_text(self.text)
        patches = [folder / "fix.patch"] if self.patch else []
        for path in patches:
            path.write_text(edit(build_of(RELEASE).package / "lora/request.py", *PATCHES[self.patch]))
        check = Check(self.file, vllm=RELEASE, cwd=folder, patches=patches, device="cpu", **self.options)
        check.control()
        check.stock()
        check.fixed()
        check.verdict()


def tests(name, right, body, patch="", **more):
    return Script(name, right, "import pytest\n" + textwrap.dedent(body), patch, file="test_it.py", **more)


BASE = "assert distinct() == 2\n"
CAUGHT = """
try:
    ids = {each.lora_int_id: each for each in {LoRARequest("pet", 1, "/a"), LoRARequest("pet", 2, "/b")}}
    ids[2]
except Exception as error:
    %s
"""
# An append-only file stands in for chance: it makes the same runs fail every time.
EVERY = 'runs = open("runs", "a"); runs.write("."); assert distinct() == 2 or runs.tell() %% %d\n'
ONCE = 'runs = open("runs", "a"); runs.write("."); distinct(); LoRARequest("a", 1, "/a").path; assert runs.tell() > 1'
CHILD = f"from lora import distinct; {BASE}"
NO_SERVER = """
import socket, urllib.request
distinct()
held = socket.socket()
held.bind(("127.0.0.1", 0))
urllib.request.urlopen(f"http://127.0.0.1:{held.getsockname()[1]}/v1/models")
"""
STATUS = """
import http.server, threading, urllib.request
class Refuses(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(%d)
server = http.server.HTTPServer(("127.0.0.1", 0), Refuses)
threading.Thread(target=server.serve_forever, daemon=True).start()
distinct()
urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/")
"""
NO_GPU = "import types\ntorch = types.SimpleNamespace(cuda=types.SimpleNamespace(is_available=bool))\ndistinct()\n"
ENGINE = """
import tempfile
from transformers import LlamaConfig
from vllm import LLM
shape = {"vocab_size": 256, "hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2}
model = tempfile.mkdtemp()
LlamaConfig(architectures=["LlamaForCausalLM"], num_hidden_layers=1, **shape).save_pretrained(model)
LLM(model, load_format="dummy", skip_tokenizer_init=True, dtype="float16", max_model_len=64, %s)
"""

ORDINARY = [
    Script("assert", "fix-confirmed", BASE, "good"),
    Script("no fix", "reproduced", BASE),
    Script("healthy", "not-reproduced", "assert distinct() == 1", "good"),
    Script("exit status", "fix-confirmed", "sys.exit(2 - distinct())", "good"),
    Script("exit message", "reproduced", "sys.exit(distinct() != 2 and 'merged')", words="merged"),
    Script("raise", "fix-confirmed", "if distinct() != 2:\n    raise RuntimeError('merged')", "good"),
    Script("raised in vllm", "value-refused", "LoRARequest('pet', 0, '/a')", words="id must be > 0"),
    Script("crash", "fix-confirmed", "distinct() == 2 or os.kill(os.getpid(), 11)", "good", words="Segmentation"),
    Script("printed", "fix-confirmed", "print('found', distinct())", "good", {"symptom": "found 1"}),
    Script("caught", "fix-confirmed", CAUGHT % "traceback.print_exc()", "good", {"symptom": "KeyError"}),
    Script("assert about memory", "fix-confirmed", "assert distinct() == 2, 'leaks until out of memory'", "good"),
    Script("accident that is cured", "fix-confirmed", "{2: 'two'}[distinct()]", "good", words="KeyError"),
    Script("accident that is named", "reproduced", "{2: 'two'}[distinct()]", options={"symptom": "KeyError"}),
    Script("writes a log", "fix-confirmed", f"print(time.time(), file=open('log', 'a'))\n{BASE}", "good"),
    Script("writes a log, no cure", "fix-failed", f"print(time.time(), file=open('log', 'w'))\n{BASE}", "no cure"),
    Script(
        "makes its input once",
        "fix-confirmed",
        "os.path.exists('n') or print(2, file=open('n', 'w'))\nassert distinct() == int(open('n').read())",
        "good",
    ),
    Script(
        "optional import", "reproduced", "try:\n    import absent\nexcept Exception:\n    pass\nsys.exit(distinct())"
    ),
    Script(
        "chooses a device",
        "not-reproduced",
        f"{NO_GPU}if torch.cuda.is_available():\n    device = 'cuda'\nassert 1 + 1",
    ),
    Script("only deletes", "fix-confirmed", BASE, "deletion"),
    Script("5xx", "reproduced", STATUS % 500),
    Script(
        "thread",
        "fix-confirmed",
        f"import threading\ndef work():\n    {BASE}threading.Thread(target=work).start()",
        "good",
    ),
    Script(
        "task",
        "fix-confirmed",
        f"import asyncio\nasync def work():\n    {BASE}async def main():\n"
        "    asyncio.create_task(work())\n    await asyncio.sleep(0.01)\nasyncio.run(main())",
        "good",
    ),
    Script(
        "future",
        "fix-confirmed",
        f"import concurrent.futures\ndef work():\n    {BASE}concurrent.futures.ThreadPoolExecutor().submit(work)",
        "good",
    ),
    Script(
        "worker",
        "fix-confirmed",
        f"import multiprocessing\ndef work():\n    {BASE}multiprocessing.Process(target=work).start()",
        "good",
    ),
    Script(
        "child with its own path",
        "fix-confirmed",
        f"sys.exit(subprocess.call([sys.executable, '-c', {CHILD!r}], env=os.environ | {{'PYTHONPATH': '.'}}))",
        "good",
    ),
    Script(
        "child with no variables",
        "fix-confirmed",
        f"subprocess.check_call([sys.executable, '-c', {CHILD!r}], env={{}})",
        "good",
    ),
    Script(
        "client that only its server calls vllm for",
        "fix-confirmed",
        "import logging\nlogging.raiseExceptions = logging.StreamHandler()\nsys.modules['os'].kept = logging\n"
        "server = subprocess.run([sys.executable, '-c', 'from lora import distinct; print(distinct())'], stdout=-1)\n"
        "assert int(server.stdout) == 2",
        "good",
    ),
    Script(
        "server trips as it stops",
        "fix-confirmed",
        "child = 'import signal, time; signal.signal(15, lambda *_: 1 / 0); print(flush=True); time.sleep(9)'\n"
        f"{BASE}server = subprocess.Popen([sys.executable, '-c', child], stdout=-1)\n"
        "server.stdout.readline(); server.terminate(); server.wait()",
        "good",
    ),
    Script(
        "server prints an ignored exception as it stops",
        "fix-confirmed",
        "child = 'import signal, time; Leaky = type(str(), (), dict(__del__=lambda _: 1 / 0)); '\n"
        "child += 'signal.signal(15, lambda *_: Leaky() and exit()); print(flush=True); time.sleep(9)'\n"
        f"{BASE}server = subprocess.Popen([sys.executable, '-c', child], stdout=-1)\n"
        "server.stdout.readline(); server.terminate(); server.wait()",
        "good",
    ),
    Script(
        "hang", "fix-confirmed", "distinct() == 2 or time.sleep(99)", "good", {"timeout": 3}, "still running after 3"
    ),
    Script("hang, no cure", "fix-failed", "distinct(); time.sleep(99)", "good", {"timeout": 1.5, "symptom": "timeout"}),
    Script("race", "fix-confirmed", EVERY % 2, "good", {"repeat": 14}, "7 of 14 runs"),
    Script("race, no fix", "reproduced", EVERY % 2, options={"repeat": 4}, words="2 of 4 runs"),
    Script("race, no cure", "fix-failed", EVERY % 2, "no cure", {"repeat": 4}, "2 of 4 runs"),
    tests("test", "fix-confirmed", f"def test_it():\n    {BASE}", "good"),
    tests(
        "helper named Test",
        "fix-confirmed",
        "class TestData:\n    n = 2\ndef test_it():\n    assert distinct() == TestData.n",
        "good",
    ),
    tests(
        "fixture named test",
        "fix-confirmed",
        "@pytest.fixture\ndef test_count():\n    return distinct()\n"
        "def test_it(test_count):\n    assert test_count == 2",
        "good",
    ),
    tests("unmarked async test", "reproduced", f"async def test_it():\n    {BASE}"),
    tests("did not raise", "reproduced", "def test_it():\n    with pytest.raises(ValueError):\n        distinct()"),
    Script(
        "unittest",
        "fix-confirmed",
        "import unittest\nclass Adapters(unittest.TestCase):\n"
        "    def test_it(self):\n        self.assertEqual(distinct(), 2)",
        "good",
    ),
    tests(
        "script named like a test",
        "fix-confirmed",
        f"def main():\n    {BASE}if __name__ == '__main__':\n    main()",
        "good",
    ),
    tests(
        "script that calls its tests",
        "fix-confirmed",
        "def test_count(n):\n    return distinct() == n\nif __name__ == '__main__':\n    sys.exit(not test_count(2))",
        "good",
    ),
]

MISTAKES = [
    Script("fix does nothing", "fix-failed", BASE, "no cure"),
    Script("fix has a typo", "fix-failed", BASE, "typo", words="NameError"),
    Script("fix does not parse", "fix-failed", BASE, "broken", words="SyntaxError"),
    Script("fix trips a later check", "fix-failed", f"{BASE}assert distinct() == 3", "good", words="another way"),
    Script("typo behind a traceback", "fix-failed", CAUGHT % "traceback.print_exc()", "typo", {"symptom": "KeyError"}),
    Script("typo behind a print", "fix-failed", CAUGHT % "print(repr(error))", "typo", {"symptom": "KeyError"}),
    Script("fails once, comment", "no-reach", ONCE, "comment", words="only comments"),
    Script("fails once, other line", "no-reach", ONCE.replace(".path", ""), "elsewhere"),
    Script("fails once, line reached", "no-reversal", ONCE, "elsewhere"),
    Script("fails every other time", "too-few-runs", ONCE.replace("> 1", "% 2 == 0"), "elsewhere"),
    Script(
        "compares with the last run",
        "fix-failed",
        "want = os.path.exists('golden') and open('golden').read()\nprint(end='pet', file=open('golden', 'w'))\n"
        "distinct()\nassert LoRARequest('pet', 1, '/a').name == want",
        "no cure",
    ),
    Script(
        "keeps its outputs where no copy is made",
        "shared-file",
        "kept = 'out/kept'\nos.path.exists(kept) or print(distinct(), file=open(kept, 'w'))\n"
        "assert int(open(kept).read()) == 2",
        "good",
        words="kept",
    ),
    Script("race, too few runs", "too-few-runs", EVERY % 2, "good", {"repeat": 4}, "10 more runs"),
    Script("flaky without vllm", "not-called", "sys.exit(1)", "comment"),
    Script("never called", "not-called", f"def main():\n    {BASE}"),
    Script("checks never called", "left-out", f"distinct()\ndef main():\n    {BASE}", words="none of its checks"),
    Script("checks nothing", "not-reproduced", "print(distinct())", words="checks nothing. Add an assert, or name"),
    Script("swallows it", "left-out", CAUGHT % "traceback.print_exc()" + "assert 1 + 1", words="--symptom"),
    Script("other symptom", "other-failure", BASE, "good", {"symptom": "KeyError"}),
    Script("new option", "interface", "LoRARequest('pet', 1, '/a', strict=True)", "new option"),
    Script("new attribute", "interface", "LoRARequest('pet', 1, '/a').strict", "new option"),
    Script(
        "swallows a misfit", "interface", "distinct()\ntry:\n    LoRARequest(x=1)\nexcept Exception as e:\n    print(e)"
    ),
    Script("syntax", "script-error", "def broken(:", options={"symptom": "Error"}),
    Script("missing module", "missing-module", "distinct()\nimport absent", "good"),
    Script(
        "caught set-up",
        "missing-module",
        "distinct()\ntry:\n    import absent\nexcept Exception:\n    traceback.print_exc()\n    sys.exit(1)",
    ),
    Script("unset variable", "accident", "distinct()\nos.environ['NO_SUCH_MODEL']", "good"),
    Script("own slip after the check", "accident", f"{BASE}print('ok' + distinct())", "good", words="TypeError"),
    Script("no server", "accident", NO_SERVER),
    Script("404", "accident", STATUS % 404),
    Script("declines", "declined", "distinct(); print('no control'); sys.exit(125)", words="no control"),
    Script("usage", "usage", "import argparse\ndistinct()\nargparse.ArgumentParser().parse_args(['-x'])"),
    Script("killed", "killed", "distinct(); os.kill(os.getpid(), 9)"),
    Script(
        "child killed",
        "killed",
        "distinct()\nsubprocess.run([sys.executable, '-c', 'import os; os.kill(os.getpid(), 9)'], check=True)",
    ),
    Script(
        "out of disk", "machine", "distinct()\nopen('/dev/full', 'wb', 0).write(b'x')", options={"symptom": "Error"}
    ),
    Script("asserts a gpu", "needs-gpu", f"{NO_GPU}assert torch.cuda.is_available()"),
    Script("fails without a gpu", "needs-gpu", f"{NO_GPU}if not torch.cuda.is_available():\n    sys.exit('no GPU')"),
    Script("skips without a gpu", "left-out", f"{NO_GPU}if not torch.cuda.is_available():\n    sys.exit(0)\n{BASE}"),
    Script("only hangs", "hang", "distinct(); time.sleep(99)", options={"timeout": 1.5}),
    Script("long when healthy", "hang", f"{BASE}time.sleep(99)", "good", {"timeout": 2}),
    Script("floods", "output-too-long", "distinct(); print('x' * 2**24)", options={"symptom": "Error"}),
    tests("all skipped", "no-test-ran", "def test_it():\n    pytest.skip('no GPU')", words="every test was skipped"),
    tests("no tests", "not-called", "def helper():\n    pass"),
    tests("no such fixture", "no-test-ran", "def test_it(absent):\n    pass"),
    tests("one skipped", "left-out", f"def test_a():\n    distinct()\n@pytest.mark.skip\ndef test_b():\n    {BASE}"),
    tests(
        "expected to fail", "left-out", f"def test_a():\n    distinct()\n@pytest.mark.xfail\ndef test_b():\n    {BASE}"
    ),
    tests("returns false", "left-out", "def test_it():\n    return distinct() == 2"),
    tests(
        "fix skips a neighbour",
        "less-was-tried",
        f"def test_a():\n    {BASE}def test_b():\n    if distinct() == 2:\n        pytest.skip()",
        "good",
    ),
    Script(
        "gathers its failures",
        "swallowed",
        f"import asyncio\nasync def work():\n    {BASE}async def main():\n"
        "    await asyncio.gather(work(), return_exceptions=True)\nasyncio.run(main())",
    ),
    Script(
        "doctest",
        "swallowed",
        'import doctest\ndef f():\n    """\n    >>> distinct()\n    2\n    """\ndoctest.testmod()',
    ),
    Script(
        "pipe hides a status",
        "swallowed",
        "if sys.argv[1:]:\n    sys.exit(distinct())\n"
        "subprocess.run(f'{sys.executable} {__file__} child | cat', shell=True, check=True)",
    ),
    Script("256 failures", "reproduced", "sys.exit(256 * distinct())"),
    Script("empty loop", "left-out", f"assert distinct()\nfor _ in []:\n    {BASE}", words="nothing to check"),
    Script("fix exits", "less-was-tried", BASE, "exit"),
    Script("fix exits after a check", "less-was-tried", f"assert LoRARequest\n{BASE}", "exit"),
    Script("asserts a tuple", "left-out", "assert (distinct() == 2, 'merged')", words="always true"),
    Script(
        "main never awaited", "left-out", f"assert distinct()\nasync def main():\n    {BASE}main()", words="awaited"
    ),
    Script(
        "unittest with no main guard",
        "reproduced",
        f"import unittest\nclass Adapters(unittest.TestCase):\n    def test_it(self):\n        {BASE}unittest.main()",
    ),
    Script("fix empties the loop", "less-was-tried", "for n in range(2 - distinct()):\n    assert n", "good"),
    Script("symptom in a banner", "accident", "print('merged?', distinct())\n{}[1]", options={"symptom": "merged"}),
    tests("two tests, one name", "left-out", f"def test_it():\n    {BASE}def test_it():\n    distinct()"),
    tests(
        "never awaited",
        "left-out",
        "import unittest\nclass Adapters(unittest.TestCase):\n    def test_a(self):\n        distinct()\n"
        f"    async def test_b(self):\n        {BASE}",
    ),
    Script(
        "vllm cannot fetch",
        "not-found",
        NO_SERVER.replace(
            "urllib.request.urlopen", "from vllm.connections import HTTPConnection\nHTTPConnection().get_bytes"
        ),
        slow=True,
    ),
    Script("old option", "interface", "from vllm import LLM\nLLM('unused', num_scheduler_steps=8)", slow=True),
    Script(
        "vllm's parser",
        "usage",
        "from vllm.utils.argparse_utils import FlexibleArgumentParser as Parser\n"
        "parser = Parser()\nparser.add_argument('--model', required=True)\nparser.parse_args()",
        slow=True,
    ),
    Script("cuda", "cpu-mode", "import torch\ndistinct()\ntorch.zeros(1).cuda()", slow=True),
    Script(
        "missing kernel in a silenced child",
        "cpu-mode",
        "distinct()\nchild = 'import torch; torch.ops._C.marlin_gemm()'\n"
        "subprocess.run([sys.executable, '-c', child], capture_output=True, check=True)",
        slow=True,
    ),
    Script(
        "isolated child",
        "wrong-build",
        "distinct()\nchild = 'import torch, time; time.sleep(2); 1 / 0'\n"
        "sys.exit(subprocess.call([sys.executable, '-I', '-c', child]))",
        slow=True,
    ),
    Script(
        "no such model",
        "no-model",
        "import huggingface_hub\ndistinct()\nhuggingface_hub.snapshot_download('no/such', local_files_only=True)",
    ),
    Script("cuda graphs", "left-out", ENGINE % "enforce_eager=False", words="enforce_eager", slow=True),
    Script("only this engine fails", "value-refused", ENGINE % "num_gpu_blocks_override=1", slow=True),
]

CASES = {case.name: case for case in ORDINARY + MISTAKES}
