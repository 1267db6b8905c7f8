import re
import socket
from pathlib import Path

import nbformat
import pytest

from tests.support import ROOT
from vllm_workbook.report.excerpts import listing
from vllm_workbook.report.page import write_page
from vllm_workbook.results.redact import redact_python, redact_tree, redactor
from vllm_workbook.results.result import ArmRecord, Result
from vllm_workbook.system.locations import NOTEBOOKS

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


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("hf_" + "a" * 30, "<secret>"),
        ("Authorization: Bearer abc.def-123456", "Authorization: Bearer <secret>"),
        ("https://me:pw@example.org/", "https://<secret>@example.org/"),
        ("'api_key': ['a1b2c3d4e5f6g7']", "'api_key': ['<secret>']"),
        ("on gpu-box-7.lab, gpu-box-7 and gpu-box-70", "on <host>, <host> and gpu-box-70"),
        ("token = next_token_ids_v2[0]; max_tokens=4", "token = next_token_ids_v2[0]; max_tokens=4"),
    ],
)
def test_redaction(monkeypatch, text, clean):
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu-box-7.lab")
    assert redactor()(text) == clean


def test_a_secret_is_found_in_a_card_that_has_been_escaped():
    card = listing("s.py", [('API_KEY = "madeup1234567890abcd" <b>', "")])
    cleaned = redact_tree({"text/html": card.html.splitlines(True)}, redactor())["text/html"]
    assert "madeup" not in cleaned and "&lt;secret&gt;&quot; &lt;b&gt;" in cleaned


def test_a_host_name_is_removed_from_code_without_breaking_it(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "server")
    assert (
        redact_python("server = 'on server'\nserver.x  # server", redactor())
        == "server = 'on <host>'\nserver.x  # <host>"
    )


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_stored_outputs_hold_no_path_and_nbval_is_blind_to_no_result(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any("nbval" in tag for cell in cells for tag in cell.metadata.get("tags", []))
    assert not any("NBVAL" in cell.source for cell in cells)
    outputs = [out.get("data") or {"text": out.text} for cell in cells for out in cell.outputs]
    text = "\n".join(part for output in outputs for kind, part in output.items() if "text" in kind)
    assert not re.search(r"/(home|root|tmp|work)/", text)
    [pattern] = re.findall("^regex: (.*)$", (ROOT / "tests/nbval.cfg").read_text(), re.MULTILINE)
    hidden = " ".join(re.findall(pattern, text))
    assert not re.search("Error|StopIteration|healthy|symptom|confirmed|Meow|Woof", hidden)
