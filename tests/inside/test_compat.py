"""The hooks on each pinned release, and what is said of a build outside the tested range."""

from dataclasses import replace

import pytest

from tests.support import ROOT, build_of, result_in
from vllm_workbook import Check
from vllm_workbook.builds.install import locked_releases
from vllm_workbook.builds.support import moved_hooks, untested
from vllm_workbook.inside.compat import is_tested


@pytest.mark.build
@pytest.mark.parametrize("release", [str(release) for release in locked_releases()])
def test_every_hook_attaches(release, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_WORKBOOK_RESULT", str(tmp_path))
    check = Check(ROOT / "scripts/smoke.py", vllm=release, cwd=tmp_path, device="cpu", trace=True)
    check.stock()
    assert check.verdict().text.startswith("not-reproduced: Stock is healthy. ")
    assert result_in(tmp_path)["caveats"] == []


@pytest.mark.build
def test_a_module_that_has_moved_is_named():
    [caveat] = moved_hooks(replace(build_of("0.30.0"), changes={"vllm/v1/worker/cpu_worker.py": None}))
    assert "has no vllm.v1.worker.cpu_worker.CPUWorker.compile_or_warm_up_model." in caveat


def test_the_tested_range():
    assert all(is_tested(str(release)) for release in locked_releases())
    assert [is_tested(version) for version in ("0.11", "0.11.2", "0.12.0", "0.30.0+fork", "9.0")] == [
        True,
        True,
        False,
        True,
        False,
    ]
    assert "this is 0.27.1" in untested("0.27.1")[0]
