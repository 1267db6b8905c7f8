"""The order of a run of several defects, and its index on the way."""

import contextlib

from vllm_workbook.campaigns import several
from vllm_workbook.results.result import Result
from vllm_workbook.results.summary import load_summary
from vllm_workbook.spec.spec import Spec

NAMES = ["priority-preemption", "lora-same-name", "pool-minimum", "pp-hybrid-kv"]


def test_the_most_used_release_comes_first_and_the_index_grows(tmp_path, monkeypatch):
    ran, indexes, releases = [], [], []

    def execute(spec, folder, _prefix):
        ran.append(spec.defect)
        indexes.append([each.defect for each in load_summary(tmp_path)] if ran[1:] else [])
        if len(ran) == 2:
            assert "3 more had not ended: pp-hybrid-kv, priority-preemption" in (tmp_path / "index.html").read_text()
        Result(defect=spec.defect, verdict="fix-confirmed").save(folder)
        return Result.load(folder)

    monkeypatch.setattr(several, "execute", execute)
    monkeypatch.setattr(several, "installed_ahead", lambda sources: contextlib.nullcontext(releases.extend(sources)))
    entries, status = several.run_several([Spec(defect=name) for name in NAMES], tmp_path, jobs=1)
    assert ran == ["lora-same-name", "pp-hybrid-kv", "priority-preemption", "pool-minimum"]
    assert list(map(str, releases)) == ["0.30.0", "0.30.0", "0.11.0", "0.28.0"]
    assert indexes[-1] == ["priority-preemption", "lora-same-name", "pp-hybrid-kv"]
    assert ([entry.defect for entry in entries], status) == (NAMES, 0)
    assert "not ended" not in (tmp_path / "index.html").read_text()
