import pytest

from tests.support import build_of, edit
from vllm_workbook.auditing.stack import try_stack

pytestmark = pytest.mark.build


def test_each_patch_gets_its_state_and_a_conflict_stops_nothing(tmp_path):
    build = build_of("0.30.0")
    file = build.package / "version.py"
    first = edit(file, "\ntry:\n", "\nFIRST = True\ntry:\n")
    (tmp_path / "vllm").mkdir()
    (copy := tmp_path / "vllm/version.py").write_text(file.read_text().replace("\ntry:\n", "\nFIRST = True\ntry:\n"))
    on_the_first = edit(copy, "FIRST = True", "FIRST = 1")
    copy.write_text(file.read_text().replace("def _prev_minor_version():", "def _older():"))
    stack = [
        (first, "applies"),
        (first.replace(" try:", " attempt:"), "conflicts"),
        (on_the_first, "applies"),
        (edit(copy, "def _older():", "def _prev_minor_version():"), "upstream"),
        (first.replace("vllm/version.py", "csrc/a.cu"), "not-python"),
        (first.replace("vllm/version.py", "docs/a.md"), "not-python"),
        ("Not a patch.\n", "conflicts"),
    ]
    for number, (text, _) in enumerate(stack):
        (tmp_path / f"{number}.patch").write_text(text)
    found = try_stack(build, sorted(tmp_path.glob("*.patch")))
    assert [each.state for each in found] == [state for _, state in stack]
    assert [each.name for each in found if each.can_go] == ["3.patch"]


def test_a_change_that_two_patches_hold_can_go_only_if_the_build_has_it(tmp_path):
    build = build_of("0.30.0")
    file = build.package / "version.py"
    new = edit(file, "\ntry:\n", "\nFIRST = True\ntry:\n")
    (tmp_path / "vllm").mkdir()
    (copy := tmp_path / "vllm/version.py").write_text(file.read_text().replace("_prev_minor_version():", "_older():"))
    old = edit(copy, "_older():", "_prev_minor_version():")
    for number, text in enumerate([old, old, new, new, new.replace(" try:", " attempt:")]):
        (tmp_path / f"{number}.patch").write_text(text)
    found = try_stack(build, sorted(tmp_path.glob("*.patch")))
    assert [each.state for each in found] == ["upstream", "upstream", "applies", "conflicts", "conflicts"]
    assert found[3].detail.startswith("An earlier patch")
    assert "does not apply to this build" in found[4].detail
