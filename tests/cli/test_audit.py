"""`audit` on real builds."""

import json
import shutil

import pytest

from tests.support import build_of, edit, workbook
from vllm_workbook.catalogue.entries import defects

FIXED, OPEN = "flat-logprobs-slice", "schema-without-type"  # as of 0.36.0


def audit(tmp_path, *words):
    done = workbook("audit", *words, cwd=tmp_path)
    assert done.returncode in (0, 1), done.stderr
    return done.returncode, json.loads((tmp_path / "out/audit.json").read_text())


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["pool-minimun"], "Did you mean"),
        (["--patches", "gone"], "no folder gone"),
        (["--jobs", "0"], "at least 1"),
    ],
)
def test_bad_input(tmp_path, words, said):
    done = workbook("audit", "0.36.0", *words, cwd=tmp_path)
    assert (done.returncode, said in done.stderr, (tmp_path / "out").exists()) == (2, True, False), done.stderr


@pytest.mark.build
@pytest.mark.full
def test_only_a_loss_fails_and_both_of_its_sides_are_run(tmp_path):
    status, found = audit(tmp_path, defects()[FIXED].release, FIXED, OPEN, "--before", "0.36.0")
    lost, kept = found["defects"]
    assert (status, lost["lost"], lost["before_is_from_the_map"], kept["lost"]) == (1, True, False, False)
    assert all((tmp_path / "out" / lost[page]).exists() for page in ("page", "before_page"))
    status, found = audit(tmp_path, "0.36.0", OPEN, "--before", "0.36.0")
    assert (status, found["defects"][0]["verdict"]) == (0, "reproduced")


@pytest.mark.build
@pytest.mark.full
def test_a_patch_for_a_defect_that_is_gone_can_go(tmp_path):
    entry, stack = defects()[FIXED], tmp_path / "stack"
    stack.mkdir()
    shutil.copy(entry.patch("fix", entry.release), stack / "1-cure.patch")
    (stack / "2-own.patch").write_text(edit(build_of("0.36.0").package / "version.py", "\ntry:\n", "\nA = 1\ntry:\n"))
    status, found = audit(tmp_path, "0.36.0", FIXED, "--patches", stack)
    assert (status, [patch["can_go"] for patch in found["patches"]]) == (0, [True, False])
