"""`make test-full`: each catalogued notebook must tell its fix from a fake."""

from dataclasses import replace

import pytest

from vllm_workbook.builds.patches import read_patch
from vllm_workbook.campaigns.auditing.sharing import execute_sharing
from vllm_workbook.catalogue.entries import defects
from vllm_workbook.spec.spec import Spec
from vllm_workbook.system.locations import PACKAGE

pytestmark = [pytest.mark.build, pytest.mark.full]


def hunks_of(defect):
    """Each hunk of the fix as a diff of its own, by file and line."""
    found = {}
    for diff in read_patch(defect.patch("fix", defect.release)).files:
        starts = [index for index, line in enumerate(diff.hunks) if line.startswith("@@")]
        for start, end in zip(starts, [*starts[1:], None], strict=True):
            line = diff.hunks[start].split()[1].lstrip("-").partition(",")[0]
            found[f"{diff.name}:{line}"] = replace(diff, hunks=diff.hunks[start:end])
    return found


def all_but(hunks, place):
    files = {}
    for diff in (diff for other, diff in hunks.items() if other != place):
        files.setdefault(diff.name, replace(diff, hunks=[])).hunks += diff.hunks
    return "".join(diff.for_git() for diff in files.values())


def decoys():
    for defect in sorted(defects().values(), key=lambda defect: (defect.release, bool(defect.script))):
        lazy = sorted(PACKAGE.glob(f"defects/{defect.id}/decoys/*.patch"))
        assert lazy, f"{defect.id} has no decoy"
        for path in lazy:
            yield pytest.param(defect.id, path.read_text(), id=f"{defect.id}-{path.stem}")
        hunks = hunks_of(defect)
        assert set(defect.cosmetic_hunks) <= hunks.keys()
        for place in hunks:
            if len(hunks) > 1 and place not in defect.cosmetic_hunks:
                yield pytest.param(defect.id, all_but(hunks, place), id=f"{defect.id}-without-{place}")


@pytest.mark.parametrize(("defect", "patch"), list(decoys()))
def test_a_decoy_fails(tmp_path, defect, patch):
    (tmp_path / "decoy.patch").write_text(patch)
    spec = Spec.of(defect=defect, patches=tmp_path / "decoy.patch", verdict_only=True)
    result = execute_sharing(spec, tmp_path / "out")  # decoys of one release share their warm parents
    assert result.verdict == "fix-failed", result.reason
