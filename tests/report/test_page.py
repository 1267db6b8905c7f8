from pathlib import Path

from vllm_workbook.report.page import write_page
from vllm_workbook.results.result import ArmRecord, Result

HOSTILE = "<script>alert(1)</script> ``` \x1b[31mred"


def test_a_log_stays_text_and_loses_its_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_API_TOKEN", "plain-looking-value")
    arm = ArmRecord(role="stock", label=HOSTILE, outcome="symptom", detail=HOSTILE, log="arm.log")
    Result(defect="d", arms=[arm]).save(tmp_path)
    (tmp_path / "arm.log").write_text(f"{HOSTILE} plain-looking-value {Path.home()}/x")
    write_page(tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;alert(1)&lt;/script&gt; ``` red &lt;secret&gt; ~/x" in page
    assert "<script" not in page and "\x1b" not in page
