"""`--upstream-tests`, with vLLM's own tests from its source distribution."""

import re

import pytest

from tests.support import build_of, edit, result_in, workbook
from vllm_workbook.catalogue.entries import notebook_defects

pytestmark = pytest.mark.build
FIX = notebook_defects()["serve-config-dropped"].patch("fix", "0.36.0")
SCRIPT = """\
from vllm.utils.argparse_utils import FlexibleArgumentParser
parser = FlexibleArgumentParser()
for name in ("command", "model", "--config", "--port"):
    parser.add_argument(name)
print("port: 9123", file=open("f.yaml", "w"), flush=True)
assert parser.parse_args(["serve", "model", "--config=f.yaml"]).port == "9123"
"""


@pytest.mark.full
def test_a_fix_that_breaks_an_upstream_test_has_failed(tmp_path):
    (tmp_path / "s.py").write_text(SCRIPT)
    file = build_of("0.36.0").package / "utils/argparse_utils.py"
    (tmp_path / "harm.diff").write_text(edit(file, 'match.group(0).replace("_", "-")', "match.group(0)"))
    old, new = "tests/utils_/test_argparse_utils.py", "tests/utils_/test_argparse_config.py"
    tests = [f"{old}::test_underscore_to_dash", f"{old}::test_invalid_choice", f"{new}::test_config_with_equals_sign"]
    patches = ["--patch", FIX, "--patch", "harm.diff"]
    done = workbook("check", "s.py", "--upstream-tests", *tests, "--vllm", "0.36.0", *patches, cwd=tmp_path)
    result = result_in(tmp_path / "out")
    [found] = result["upstream_tests"]
    assert (done.returncode, result["verdict"]) == (1, "fix-failed")
    assert (found["broken"], found["passing"], found["mended"]) == (tests[:1], 1, tests[2:])
    assert workbook("bundle", "out", cwd=tmp_path).returncode == 0
    for name in ("report.html", "pr-comment.md"):
        assert all(test in (tmp_path / "out" / name).read_text() for test in (tests[0], tests[2]))


@pytest.mark.full
def test_tests_that_mock_the_platform_count(tmp_path):
    (tmp_path / "s.py").write_text(SCRIPT)
    tests = ["--upstream-tests", "tests/test_zen_cpu_platform_detection.py"]
    done = workbook("check", "s.py", "--vllm", "0.36.0", "--patch", FIX, *tests, cwd=tmp_path)
    assert done.returncode == 0 and result_in(tmp_path / "out")["upstream_tests"][0]["passing"] > 0


def test_a_path_that_is_not_there_is_refused_before_any_arm(tmp_path):
    done = workbook("run", "serve-config-dropped", "--upstream-tests", "tests/test_argparse_utils.py", cwd=tmp_path)
    assert (done.returncode, (tmp_path / "out").exists()) == (2, False)
    assert "Did you mean tests/utils_/test_argparse_utils.py?" in done.stderr


@pytest.mark.full
@pytest.mark.parametrize(
    "defect", [defect for defect in notebook_defects().values() if not defect.fixes], ids=lambda d: d.id
)
def test_our_own_fixes_break_none_of_the_tests_that_their_notebooks_name(tmp_path, defect):
    [command] = re.findall(rf"`vllm-workbook (run {defect.id} .*--upstream-tests .*?)`", defect.notebook.read_text())
    workbook(*command.split(), cwd=tmp_path)
    result = result_in(tmp_path / "out" / defect.id)
    [found] = result["upstream_tests"]
    assert (result["verdict"], found["broken"]) == ("fix-confirmed", [])
    assert found["passing"] > 20
    assert bool(found["mended"]) == bool(found["changed_files"])  # its regression test fails on stock
