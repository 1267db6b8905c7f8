"""A spec, the command that is made from it, and what a result stores of it."""

import shlex

import pytest

from tests.results.test_stored_results import STORED
from vllm_workbook import Check
from vllm_workbook.catalogue.parameters import declared
from vllm_workbook.cli import workbook
from vllm_workbook.cli.options import spec_from
from vllm_workbook.errors import InputError
from vllm_workbook.execution.verify import anchored
from vllm_workbook.notebook.templating import notebook_from
from vllm_workbook.results.result import Result
from vllm_workbook.spec.rendering import again
from vllm_workbook.spec.spec import CHECK_OPTIONS, Spec


def test_the_command_line_gives_back_the_spec_that_it_was_made_from():
    options = {"patches": ["a b.diff", "c.diff"], "replies": ["", "it's"], "control": ["--n", "1 2"], "timeout": 123.0}
    options |= {"upstream_tests": ["tests/a.py"], "repeat": 2, "cold": True, "issue": 7, "arguments": ["--patch", "x"]}
    spec = Spec.of(script="sub/s.py::test", vllm="0.36.0", **options)
    parsed = workbook.commands["check"].make_context("check", shlex.split(again(spec))[2:]).params
    del parsed["out"], parsed["watch"]
    assert spec_from(parsed) == spec


def test_check_explains_each_of_its_options():
    assert [name for name in CHECK_OPTIONS if f" {name}: " not in Check.__doc__] == []


@pytest.mark.parametrize(
    ("options", "words"),
    [({"vllm": 0.3}, "cannot be 0.3"), ({"repeats": 2}, "Did you mean repeat"), ({"timeout": 0}, "above 0")],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises(InputError, match=words):
        Check("s.py", **{"vllm": "0.36.0"} | options)


def test_a_strangers_spec_names_nothing_outside_its_bundle():
    claimed = Result.load(STORED / "check")
    outside = dict.fromkeys(("vllm", "fixed", "script", "cwd", "patches", "files", "defect"), "/outside/x")
    claimed.spec = Spec(**outside, pull_requests="1", trust=True, variables={"LD_PRELOAD": "/outside/x"})
    spec = anchored(claimed, STORED / "check", Spec(trust=False))
    assert ("/outside" in spec.model_dump_json(), spec.trust, spec.pull_requests) == (False, False, ())


def test_reading_a_notebooks_parameters_runs_none_of_its_code(tmp_path):
    import nbformat

    (tmp_path / "t.md").write_text(
        "```python parameters\nvllm: open({{ path | literal }}, 'w') = {{ text | literal }}\n```"
    )
    text = 'a"\n```\n{{ b }}'
    nbformat.write(notebook_from(tmp_path / "t.md", path=str(tmp_path / "ran"), text=text), tmp_path / "n.ipynb")
    assert (declared(tmp_path / "n.ipynb"), (tmp_path / "ran").exists()) == ({"vllm": (str, text)}, False)
