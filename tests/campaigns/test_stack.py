import pytest

from tests.support import build_of, edit
from vllm_workbook.campaigns.auditing.stack import try_stack

pytestmark = pytest.mark.build


@pytest.fixture
def patches(tmp_path):
    """One that is new to 0.30.0, one that goes on top of it, and one that the release has already."""
    file = build_of("0.30.0").package / "version.py"
    new = edit(file, "\ntry:\n", "\nFIRST = True\ntry:\n")
    (tmp_path / "vllm").mkdir()
    (copy := tmp_path / "vllm/version.py").write_text(file.read_text().replace("\ntry:\n", "\nFIRST = True\ntry:\n"))
    on_top = edit(copy, "FIRST = True", "FIRST = 1")
    copy.write_text(file.read_text().replace("def _prev_minor_version():", "def _older():"))
    return new, on_top, edit(copy, "def _older():", "def _prev_minor_version():")


def tried(folder, texts):
    for number, text in enumerate(texts):
        (folder / f"{number}.patch").write_text(text)
    return try_stack(build_of("0.30.0"), sorted(folder.glob("*.patch")))


def test_each_patch_gets_its_state_and_a_conflict_stops_nothing(tmp_path, patches):
    new, on_top, old = patches
    stack = [
        (new, "applies"),
        (new.replace(" try:", " attempt:"), "conflicts"),
        (on_top, "applies"),
        (old, "upstream"),
        (new.replace("vllm/version.py", "csrc/a.cu"), "not-python"),
        (new.replace("vllm/version.py", "docs/a.md"), "not-python"),
        ("Not a patch.\n", "conflicts"),
    ]
    found = tried(tmp_path, [text for text, _ in stack])
    assert [each.state for each in found] == [state for _, state in stack]
    assert [each.name for each in found if each.can_go] == ["3.patch"]


def test_a_change_that_two_patches_hold_can_go_only_if_the_build_has_it(tmp_path, patches):
    new, _, old = patches
    found = tried(tmp_path, [old, old, new, new, new.replace(" try:", " attempt:")])
    assert [each.state for each in found] == ["upstream", "upstream", "applies", "conflicts", "conflicts"]
    assert found[3].detail.startswith("An earlier patch")
    assert "does not apply to this build" in found[4].detail
