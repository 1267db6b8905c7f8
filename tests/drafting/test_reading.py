"""`new --from`. These reports are made up, in the shapes that real ones have."""

import re

import nbformat
import pytest

from tests.support import workbook
from tests.wheel_host import wheel_host
from vllm_workbook.catalogue.parameters import declared
from vllm_workbook.drafting.reading import read_report

SERVE = "vllm serve org/model \\\n  --port 9000"
CURL = """curl http://10.1.2.3:9000/v1/completions \\\n  -d '{\n  "prompt": "a"\n}'"""
LOG = """\
(EngineCore pid=71) ERROR 12-01 10:00:00 [core.py:9] Traceback (most recent call last):
(EngineCore pid=71) ERROR 12-01 10:00:00 [core.py:9]   File "/env/site-packages/vllm/v1/core/sched/x.py", line 3, in f
(EngineCore pid=71) ERROR 12-01 10:00:00 [core.py:9]     g()
(EngineCore pid=71) ERROR 12-01 10:00:00 [core.py:9] ValueError: block 17 (of the pool) is not free
(APIServer pid=5) ERROR 12-01 10:00:00 [async_llm.py:2] vllm.v1.engine.exceptions.EngineDeadError: See the trace
"""
FENCED = f"""\
# [Bug]: It <b>dies</b>
vllm-flash-attn==2.6.1
vLLM Version                 : 0.30.0

```bash
{SERVE}
```
```
{CURL}
```
```text
{LOG}```
"""
BARE = f"# [Bug]: It <b>dies</b>\nvLLM 版本\uff1a0.30.0\n\n$ {SERVE}\n\nthen\n\n$ {CURL}\n\n{LOG}"


def cells_of(path):
    return nbformat.read(path, as_version=4).cells


def values_in(path):
    [cell] = [cell for cell in cells_of(path) if "report" in cell.metadata.get("tags", [])]
    exec(cell.source, values := {})
    return values


@pytest.mark.parametrize(
    "content",
    [FENCED.encode(), BARE.encode(), FENCED.replace("\n", "\r\n").encode("utf-8-sig")],
    ids=["fenced", "bare", "from Windows"],
)
def test_the_release_the_commands_and_the_error_are_found(tmp_path, content):
    (tmp_path / "issue.md").write_bytes(content)
    done = workbook("new", "mine", "--from", "issue.md", cwd=tmp_path)
    assert (done.returncode, "TODO" in done.stdout) == (0, False), done.stdout + done.stderr
    values = values_in(tmp_path / "mine.ipynb")
    assert declared(tmp_path / "mine.ipynb")["vllm"] == (str, "0.30.0")
    assert values["serve"] == SERVE
    assert values["client_text"] == CURL.replace("10.1.2.3", "localhost") + "\necho\n"
    assert re.search(values["symptom"], "ValueError: block 3 (of the pool) is not free")
    assert not re.search(values["symptom"], "ValueError: another")
    assert "<b>" not in cells_of(tmp_path / "mine.ipynb")[0].source


def test_what_is_not_found_is_marked_and_nothing_is_run(tmp_path):
    (tmp_path / "issue.md").write_text('It is slow.\n\nvllm serve "$(touch ran)" """ \\\n')
    done = workbook("new", "mine", "--from", "issue.md", cwd=tmp_path)
    for gap in ("No vLLM version", "No request", "No error"):
        assert gap in done.stdout and gap in cells_of(tmp_path / "mine.ipynb")[0].source
    assert "touch ran" in values_in(tmp_path / "mine.ipynb")["serve"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("line", "release", "is_marked"),
    [("vLLM Version: 0.35.0+cu129", "0.35.0", False), ("vLLM Version: 0.35.1rc1.dev42+gabcdef1", "0.35.0", True)],
)
def test_a_version_becomes_a_release(tmp_path, line, release, is_marked):
    (tmp_path / "issue.md").write_text(line)
    with wheel_host(tmp_path / "host") as host:
        done = workbook("new", "mine", "--from", "issue.md", cwd=tmp_path, env=host.variables)
    assert (declared(tmp_path / "mine.ipynb")["vllm"][1], "nearest release" in done.stdout) == (release, is_marked)


def test_commands_in_prose_are_found_and_no_stranger_s_host_is_kept():
    report = read_report(
        "Start it with: A=1 vllm serve org/model\n\nThen `curl $BASE/v1/completions -d @req.json` gives "
        "`AttributeError: 'list' object has no attribute 'get'`, which is a 500.\n"
    )
    assert (report.serve, report.symptom) == ("A=1 vllm serve org/model", "'list' object has no attribute 'get'")
    assert report.client.startswith("curl http://localhost:8000/v1/") and "req.json" in report.doubts[0]
    report = read_report("curl https://theirs.example/v1/chat -d 'https://pictures.example/a.png'")
    assert "theirs" not in report.client and "pictures.example" in report.doubts[0]


def test_what_is_doubtful_is_not_taken_in_silence():
    report = read_report(
        "Fine on vllm-openai:v0.28.0, broken on vllm-openai:v0.30.0.\n"
        'Expected: {"error": {"message": "the prompt is not valid"}}'
    )
    assert report.symptom is None and "0.28.0, 0.30.0" in report.doubts[0]


def test_a_python_client_and_a_response_s_message_are_found():
    program = "from openai import OpenAI\nOpenAI().models.list()\n"
    report = read_report(f'```python\n{program}```\n{{"error": {{"message": "the list has no end", "code": 500}}}}')
    assert (report.client_name, report.client, report.symptom) == ("client.py", program, "the list has no end")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b" \n", "is empty"),
        (b"\xff\xfe\x00\xd8", "not UTF-8"),
        (b"a" * 2**21, "over the limit"),
        (None, "No such file"),
    ],
    ids=["empty", "binary", "long", "missing"],
)
def test_a_report_that_cannot_be_read_is_refused(tmp_path, content, words):
    if content is not None:
        (tmp_path / "issue.md").write_bytes(content)
    done = workbook("new", "mine", "--from", "issue.md", cwd=tmp_path)
    assert (done.returncode, words in done.stderr, (tmp_path / "mine.ipynb").exists()) == (2, True, False)


@pytest.mark.build
@pytest.mark.full
def test_the_server_template_works_as_it_is(tmp_path):
    workbook("new", "mine", "--server", "--vllm", "0.35.0", cwd=tmp_path)
    done = workbook("run", "mine.ipynb", cwd=tmp_path)
    assert (done.returncode, "not-reproduced" in done.stdout) == (0, True), done.stderr
