"""The front end's cases, and vLLM's real HTTP app under them."""

import json
import re
import time
from random import Random

import jinja2
import pytest

from tests.support import build_of, result_in, slowly, workbook
from vllm_workbook.builds.sources import find
from vllm_workbook.builds.upstream_tree import lay_tests
from vllm_workbook.hunting.confirming import Replay
from vllm_workbook.hunting.rounds import in_build, play_round
from vllm_workbook.inside.hunt.jobs import attempt, shrink_some
from vllm_workbook.inside.hunt.shrinking import shrink
from vllm_workbook.inside.hunt.target import Example, Round
from vllm_workbook.inside.targets.front_end import features
from vllm_workbook.inside.targets.front_end.exchanges import exchange_of
from vllm_workbook.inside.targets.front_end.families import families
from vllm_workbook.inside.targets.front_end.features import COLUMNS, Turn
from vllm_workbook.spec.spec import Spec

CALL, GLM = ("tools", "call"), "glm47 + glm47 reasoning"


def test_every_feature_is_drawn_and_each_case_shrinks_to_what_its_fault_needs():
    rng, seen = Random(0), set()
    for family in [*families().values()] * 20:
        turn = features.vary(rng, features.draw(rng, family))
        assert features.is_valid(turn) and exchange_of(turn).expected
        seen |= set(turn.features)
        if "value list" in turn.features:
            small = shrink(turn, lambda each: "value list" in each.features, features.smaller)
            assert small == Turn(family.name, (*CALL, "value list"), 0)
    assert seen == {feature for its in COLUMNS.values() for feature in its}


@pytest.mark.build
def test_the_client_gets_each_kind_of_turn_and_the_known_faults_show():
    healthy = [
        Turn(GLM, (*CALL, "two calls", feature), step) for step in (0, 3) for feature in ("text", "Responses API")
    ]
    healthy += [
        Turn(GLM, ("text", feature), 1) for feature in ("thinking off", "cut in the thought", "cut in the text")
    ]
    healthy += [Turn("hermes", (*CALL, feature), 0) for feature in ("tool_choice required", "tool_choice named")]
    faulty = {
        Turn("dots", (*CALL, "value indent"), 0): "arguments",
        Turn("dots", (*CALL, "Responses API"), 0): "error",
        Turn("pythonic", ("tools", "text", "text link"), 1): "text",
        Turn("deepseek_v31", CALL, 5): "arguments",
    }
    found = in_build(build_of("0.36.0"), attempt, "front-end", [("", turn, {}) for turn in [*healthy, *faulty]])
    assert found == [None] * len(healthy) + list(faulty.values())


@pytest.mark.build
@pytest.mark.parametrize("release", [*slowly("0.28.0", "0.30.0"), "0.36.0"])
def test_a_round_fills_the_table_and_names_the_parsers_that_it_cannot_drive(release):
    plan = Round("front-end", "test", 150, 600, only=["hermes", "openai"])
    haul = play_round(find(release), None, plan, [], trust=True)
    assert haul.passed["hermes"]["a call"] > 10 and haul.faults < haul.cases / 4
    assert list(haul.gaps.failures) == ["openai"]


@pytest.mark.build
def test_a_real_server_gives_the_predicted_answer(tmp_path):
    faults = [("arguments", Turn("deepseek_v31", (*CALL, "value emoji"), 12))]
    [found] = [Example(**each) for each in in_build(build_of("0.36.0"), shrink_some, "front-end", faults, [], 60)]
    finding = Replay(find("0.36.0"), None, Spec(device="cpu"), tmp_path).confirm([found], "found")
    assert (finding.confirmed, finding.row, "--stream-interval" in finding.command) == (True, "deepseek_v31", True)
    assert "test_parser.py" in finding.files
    report = (tmp_path / "found/issue.md").read_text()
    assert all(
        part in report
        for part in ("# [Bug]: With ", "vllm serve model", "was dictated", "<summary>model/tokenizer.json")
    )


@pytest.mark.build
@pytest.mark.full
def test_a_stream_that_breaks_off_is_vllms_doing(tmp_path):
    faults = [("error", Turn("poolside_v1 + poolside_v1 reasoning", (*CALL, "two calls", "Responses API"), 2))]
    [found] = [Example(**each) for each in in_build(build_of("0.35.0"), shrink_some, "front-end", faults, [], 60)]
    finding = Replay(find("0.35.0"), None, Spec(device="cpu"), tmp_path).confirm([found], "found")
    assert (found.kind, finding.confirmed) == ("error", True), finding.detail


@pytest.mark.build
@pytest.mark.full
def test_a_findings_bundle_verifies_and_its_test_fails_on_the_defect(tmp_path):
    assert workbook("hunt", "--vllm", "0.36.0", "--parser", "dots", "--seconds", 4, cwd=tmp_path).returncode == 1
    folder = min(tmp_path.glob("out/*/test_parser.py")).parent
    workbook("check", "test_parser.py", "--vllm", "0.36.0", "--out", tmp_path / "test", cwd=folder)
    assert result_in(tmp_path / "test")["verdict"] == "reproduced"
    assert workbook("bundle", folder, cwd=tmp_path).returncode == 0
    done = workbook("verify", folder / "evidence.zip", "--out", "again", cwd=tmp_path)
    assert done.returncode == 0, done.stdout


# Those of Phi-4-mini and Llama 3.2 are left out: they write an earlier call in another way than they ask for one.
TEMPLATES = {
    "apertus": "apertus",
    "deepseek_v3 + deepseek_r1 reasoning": "deepseekv3",
    "deepseek_v31": "deepseekv31",
    "functiongemma": "functiongemma",
    "gemma4 + gemma4 reasoning": "gemma4",
    "granite": "granite",
    "granite-20b-fc": "granite_20b_fc",
    "hermes": "hermes",
    "hunyuan_a13b": "hunyuan_a13b",
    "internlm": "internlm2_tool",
    "llama3_json": "llama3.1_json",
    "llama4_json": "llama4_json",
    "llama4_pythonic": "llama4_pythonic",
    "muse_glimmer + muse_glimmer reasoning": "muse_glimmer",
    "qwen3_coder": "qwen3coder",
    "xlam": "xlam_qwen",
}


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    lay_tests(find("0.36.0"), [], [], tree := tmp_path_factory.mktemp("tree") / "vllm")
    return tree / "examples"


@pytest.mark.build
@pytest.mark.full
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_call_is_written_as_the_models_own_template_writes_it(examples, name):
    exchange = exchange_of(Turn(name, CALL, 0))
    call = {"id": "a" * 9, "type": "function", "function": {"name": "save", "arguments": {"city": "Paris"}}}
    messages = [*exchange.body["messages"], {"role": "assistant", "content": "", "tool_calls": [call]}]
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    environment.filters["tojson"] = lambda value, **_: json.dumps(value, default=str)
    template = environment.from_string((examples / f"tool_chat_template_{TEMPLATES[name]}.jinja").read_text())
    tools = [
        {"type": "function", "function": tool["function"] | {"description": ""}} for tool in exchange.body["tools"]
    ]
    written = template.render(messages=messages, tools=tools, bos_token="", eos_token="", strftime_now=time.strftime)
    assert re.sub(r"\s", "", exchange.answer) in re.sub(r"\s", "", written), written[-300:]
