"""Patches as people bring them, applied to a small folder of text files."""

import pytest

from vllm_workbook.builds.apply import apply_patches
from vllm_workbook.builds.build import Build
from vllm_workbook.builds.overlay import lay_overlay
from vllm_workbook.builds.patches import SIZE_LIMIT, read_patch
from vllm_workbook.errors import InputError

BEFORE = "# é\nimport os\n\n\ndef f():\n    x = 1\n    return x\n\n\ndef g():\n    pass\n"
AFTER = BEFORE.replace("x = 1", "x = 2")
HUNK = "@@ -5,4 +5,4 @@\n def f():\n-    x = 1\n+    x = 2\n     return x\n \n"
PLAIN = f"--- a/vllm/core/f.py\n+++ b/vllm/core/f.py\n{HUNK}"
GIT = f"diff --git a/vllm/core/f.py b/vllm/core/f.py\nindex 1234567..89abcde 100644\n{PLAIN}"
TESTS = GIT.replace("vllm/core/f.py", "tests/test_f.py")


def mail(diff):
    header = "From 1234 Mon Sep 17 00:00:00 2001\nSubject: [PATCH] Fix\n\n- a point\n---\n f.py | 2 +-\n\n"
    return f"{header}{diff}-- \n2.39.5\n\n"


def named(old, new):
    return f"--- {old}\n+++ {new}\n{HUNK}"


@pytest.fixture
def apply(tmp_path):
    package = tmp_path / "site/vllm"
    for name in ("core/f.py", "core/other.py", "far/away.py"):
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(BEFORE)

    def applied(content):
        (tmp_path / "fix.diff").write_bytes(content.encode() if isinstance(content, str) else content)
        return apply_patches(Build(tmp_path / "python", package, "1.0"), [read_patch(tmp_path / "fix.diff")])

    yield applied
    assert {path.read_text() for path in package.rglob("*") if path.is_file()} == {BEFORE}
    assert {path.name for path in tmp_path.iterdir()} <= {"site", "fix.diff", "overlay"}


FORMS = {
    "git diff": GIT,
    "plain": PLAIN,
    "format-patch": mail(GIT),
    "series": mail(GIT.replace("x = 2", "x = 9")) + mail(GIT.replace("x = 1", "x = 9")),
    "no prefix": named("vllm/core/f.py", "vllm/core/f.py"),
    "site-packages": named(*["/home/vllm/env/lib/python3.12/site-packages/vllm/core/f.py\t2026-01-01"] * 2),
    "checkout called vllm": named("a/vllm/vllm/core/f.py", "b/vllm/vllm/core/f.py"),
    "backup": named("vllm/core/f.py.orig", "vllm/core/f.py"),
    "crlf": GIT.replace("\n", "\r\n"),
    "bom": GIT.encode("utf-8-sig"),
    "powershell": GIT.replace("\n", "\r\n").encode("utf-16"),
    "no final newline": GIT.removesuffix("\n"),
    "trailing blanks trimmed": GIT.rstrip(),
    "fenced": f"Try this:\n\n```diff\n{GIT.rstrip()}\n```\nIt works for me.\n",
    "coloured": "".join(f"\x1b[1m{line}\x1b[m\n" for line in GIT.splitlines()),
    "no-break spaces": GIT.replace("  ", "\xa0 "),
    "padded lines": GIT.replace("\n", " \n"),
    "with tests": TESTS + GIT,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_file(apply, form):
    assert apply(FORMS[form]).changes == {"vllm/core/f.py": AFTER.encode()}


def test_a_no_break_space_in_new_code_is_kept(apply):
    assert 'x = "\xa0"'.encode() in apply(GIT.replace("x = 2", 'x = "\xa0"')).changes["vllm/core/f.py"]


def test_a_no_break_space_in_the_context_changes_no_line(apply):
    adds = "--- /dev/null\n+++ b/vllm/new.py\n@@ -0,0 +1 @@\n+a = '\xa0'\n"
    changes = "--- a/vllm/new.py\n+++ b/vllm/new.py\n@@ -1 +1,2 @@\n a = '\xa0'\n+b = '\xa0'\n"
    assert apply(adds + changes).changes == {"vllm/new.py": "a = '\xa0'\nb = '\xa0'\n".encode()}


def test_a_file_name_may_have_spaces(apply):
    adds = "diff --git a/vllm/a b.py b/vllm/a b.py\nnew file mode 100644\n"
    adds += "--- /dev/null\n+++ b/vllm/a b.py\t\n@@ -0,0 +1 @@\n+x\n"
    moves = "diff --git a/vllm/far/away.py b/vllm/c d.py\nrename from vllm/far/away.py\nrename to vllm/c d.py\n"
    expected = {"vllm/a b.py": b"x\n", "vllm/c d.py": BEFORE.encode(), "vllm/far/away.py": None}
    assert apply(adds + moves).changes == expected


def test_offsets_and_left_out_files_are_reported(apply):
    assert apply(GIT.replace("-5,4 +5,4", "-25,4 +25,4") + TESTS).notes == (
        "fix.diff: left out tests/test_f.py, outside the vllm package",
        "fix.diff: hunk 1 of vllm/core/f.py applied at an offset of -20 lines",
    )


def test_adding_deleting_and_renaming_reach_the_overlay(apply, tmp_path):
    removed = "".join(f"-{line}\n" for line in BEFORE.splitlines())
    build = apply(
        "diff --git a/vllm/new/n.py b/vllm/new/n.py\nnew file mode 100644\n"
        "--- /dev/null\n+++ b/vllm/new/n.py\n@@ -0,0 +1 @@\n+n = 1\n"
        "diff --git a/vllm/new/__init__.py b/vllm/new/__init__.py\nnew file mode 100644\nindex 0000000..e69de29\n"
        "diff --git a/vllm/core/other.py b/vllm/core/other.py\ndeleted file mode 100644\n"
        f"--- a/vllm/core/other.py\n+++ /dev/null\n@@ -1,11 +0,0 @@\n{removed}"
        "diff --git a/vllm/core/f.py b/vllm/core/g.py\nsimilarity index 90%\n"
        f"rename from vllm/core/f.py\nrename to vllm/core/g.py\n{named('a/vllm/core/f.py', 'b/vllm/core/g.py')}"
    )
    (overlay := tmp_path / "overlay").mkdir()
    lay_overlay(build, overlay)
    assert {str(path.relative_to(overlay)): path.read_text() for path in overlay.glob("vllm/*/*.py")} == {
        "vllm/new/n.py": "n = 1\n",
        "vllm/new/__init__.py": "",
        "vllm/core/g.py": AFTER,
        "vllm/far/away.py": BEFORE,
    }


REFUSED = {
    "is empty": "\n",
    "not a unified diff": "x = 2\n",
    "not UTF-8": b"\x89PNG\xff",
    "nothing under vllm/": TESTS,
    "indentation may be gone.*add .diff": "\n".join(line.lstrip() for line in GIT.split("\n")),
    "indentation was lost": GIT.replace("    ", ""),
    "already in this release": GIT.replace("-    x = 1\n+    x = 2", "-    x = 0\n+    x = 1"),
    "hunk @@ -5,4 \\+5,4 @@ are not in vllm/core/f.py": GIT.replace("return x", "return y"),
    "no vllm/old/f.py. It may have moved to vllm/core/f.py": GIT.replace("core/", "old/"),
    "compiled code.*built checkout": GIT + GIT.replace("vllm/core/f.py", "csrc/cache.cu"),
    "leaves the vllm package": GIT.replace("core/f.py", "../../escaped.py"),
    "makes a link": GIT.replace("100644", "120000"),
    "binary": "diff --git a/vllm/x.bin b/vllm/x.bin\nBinary files a/vllm/x.bin and b/vllm/x.bin differ\n",
    "cut short": GIT.partition("+    x")[0],
    "more lines than the hunk": GIT + "+y = 3\n",
    "over the limit": b"x" * (SIZE_LIMIT + 1),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_refusal_names_its_cause(apply, words):
    with pytest.raises(InputError, match=words):
        apply(REFUSED[words])
