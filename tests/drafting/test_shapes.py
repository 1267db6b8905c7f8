"""Code in each shape that Markdown allows, and what a report tells only in prose."""

import re

import pytest

from vllm_workbook.drafting import writing
from vllm_workbook.drafting.reading import Report, read_report
from vllm_workbook.drafting.writing import gaps_in

SERVE = "vllm serve org/model --port 9000"
CURL = """curl localhost:9000/v1/completions -d '{"prompt": "a <b> & c"}'"""
ERROR = "\n\n```\nValueError: the pool is not empty\n```\n"


def fenced(text, kind=""):
    return f"```{kind}\n{text}\n```\n\n"


@pytest.mark.parametrize(
    "text",
    [
        fenced(f"{SERVE} &\n{CURL}", "bash"),
        fenced(f"$ {SERVE}\n$ {CURL}"),
        f"<details><summary>Commands</summary>\n<pre>\n{SERVE}</pre>\n<pre>\n{CURL}</pre>\n</details>",
        f"<pre><code>{SERVE}\n\n{CURL.replace('&', '&amp;').replace('<', '&lt;')}\n</code></pre>",
        f"````markdown\n{fenced(SERVE)}{fenced(CURL)}````",
        "".join(f"> {line}\n" for line in (fenced(SERVE) + fenced(CURL)).splitlines()),
        f"1. Start:\n\n   ```\n   {SERVE}\n   ```\n2. Ask:\n\n       {CURL}\n",
        f"<!--\n{fenced('vllm serve a/b')}{fenced('curl localhost:1/v1/b')}-->\n\n{fenced(SERVE)}{fenced(CURL)}",
    ],
    ids=["one block", "prompts", "pre", "pre and code", "nested", "quoted", "list", "comment"],
)
def test_commands_are_found_wherever_a_reader_sees_them(text):
    report = read_report(text + ERROR)
    assert (report.serve.rstrip(" &"), report.client, report.doubts) == (SERVE, f"{CURL}\necho\n", [])


@pytest.mark.parametrize(
    "block",
    [
        'curl localhost:9000/v1/completions -d @- <<\'END\'\n{"prompt": "it\'s"}\nEND',
        'WORD=a\nfor n in 1 2; do\n  curl localhost:9000/v1/completions -d "$WORD$n" &\ndone\nwait',
    ],
    ids=["here-document", "loop"],
)
def test_a_shell_block_is_taken_whole(block):
    assert read_report(fenced(SERVE) + fenced(block) + ERROR).client == f"{block}\necho\n"


def test_a_look_at_health_is_not_the_client():
    program = "import openai\nopenai.OpenAI().completions.create(model='m', prompt='a')\n"
    report = read_report(fenced(f"{SERVE}\ncurl http://localhost:9000/health") + fenced(program.strip()) + ERROR)
    assert (report.serve, report.client) == (SERVE, program)


def test_nothing_is_dropped_without_a_todo():
    report = read_report(fenced(SERVE) + fenced(f'pip install more\n{CURL}\n{{"text": 1}}') + fenced("port: 1") + ERROR)
    assert report.client == f"{CURL}\necho\n"
    assert ["pip install more" in report.doubts[0], "port: 1" in report.doubts[1]] == [True, True]


def test_a_server_a_reply_and_a_request_are_guessed_from_prose():
    said = "I could write <tool_call>\n</tool_call> here.</think>Hi."
    report = read_report(
        "- Qwen/Qwen3-8B\n- `--tool-call-parser hermes --reasoning-parser qwen3`, and `--reasoning-parser` matters\n\n"
        f"The model said:\n\n{fenced(said)}"
    )
    flags = "--tool-call-parser hermes --reasoning-parser qwen3 --enable-auto-tool-choice"
    assert (report.serve, report.replies) == (f"vllm serve Qwen/Qwen3-8B {flags}", [said])
    assert '"tools"' in report.client and [each for each in report.doubts if "guess" not in each] == []
    assert len(report.doubts) == 3


def test_an_output_block_gives_the_symptom_and_an_expected_one_does_not():
    program = fenced("import vllm\nprint(vllm)", "python")
    report = read_report(
        f"{program}Expected output:\n\n{fenced('fits: False')}Output:\n\n" + fenced("id 0a1b2c3d4e5f\nfits: True")
    )
    assert re.search(report.symptom, "id 9f9f9f9f9f9f\nINFO noise\nfits: True")
    assert not re.search(report.symptom, "id 9f9f9f9f9f9f\nfits: False")
    assert "guess" in report.doubts[0]


@pytest.mark.build
@pytest.mark.parametrize(
    ("report", "needs_one"),
    [
        (Report(serve="vllm serve distilbert/distilgpt2"), False),
        (Report(client="from vllm import LLM\nLLM('distilbert/distilgpt2')"), False),
        (Report(client="from vllm import SamplingParams"), False),
        (Report(serve="vllm serve /data/their-model"), True),
    ],
)
def test_a_draft_asks_for_a_miniature_only_if_the_model_is_not_known_to_fit(report, needs_one):
    assert f"miniature: bool = {needs_one}" in writing.server_notebook("a", report, "0.36.0").cells[2].source


def test_a_guess_takes_no_words_for_a_model_and_follows_a_report_about_streams():
    said = '<tool_call>{"name": "tide", "arguments": {}}</tool_call>'
    text = f"# [Bug]: streamed markers/JSON leak\n\nWith `--tool-call-parser xlam`, in one chunk:\n\n{fenced(said)}"
    report = read_report(text)
    assert (
        report.serve.startswith("vllm serve MODEL ") and '"stream": true' in report.client and "tide" in report.client
    )
    assert any("--stream-interval" in doubt for doubt in report.doubts)
    assert "title='streamed markers/JSON leak'" in str(writing.server_notebook("a", report, "0.36.0").cells).replace(
        '"', "'"
    ).replace("\\", "")


def test_a_quoted_error_is_a_guess_and_a_command_with_dots_is_a_mention():
    report = read_report(
        "# [Bug]: `vllm serve --config=...` fails\n\n```python\nimport os\nimport vllm\nkey = os.environ['KEY']\n"
        "# ValueError: Grammar error: Invalid type\n```\n"
    )
    assert (report.serve, report.symptom) == (None, "Grammar error: Invalid type")
    variable, symptom = gaps_in(report, build_is_given=True)
    assert ("variable KEY" in variable, "`symptom` is a guess" in symptom) == (True, True)
