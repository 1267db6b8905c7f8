import json

import pytest

from tests.support import workbook
from vllm_workbook.campaigns.several import keep_summary
from vllm_workbook.cli import closing
from vllm_workbook.results.summary import Entry
from vllm_workbook.runner import devices


def entry(name, verdict="fix-confirmed", **fields):
    return Entry(**{"defect": name, "vllm": "0.30.0", "device": "cuda", "verdict": verdict, "folder": name} | fields)


def test_a_box_with_a_gpu_is_told_what_ran_on_cpu(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    keep_summary(tmp_path, entries := [entry("a"), entry("b", device="cpu", why_cpu="the driver is <old>")])
    closing.of_several(tmp_path, entries)
    assert "This machine has a GPU, but b ran on CPU: the driver is <old>." in capsys.readouterr().out
    assert "the driver is &lt;old&gt;" in (tmp_path / "index.html").read_text()


def test_a_later_run_of_one_defect_renews_its_row(tmp_path):
    keep_summary(tmp_path, [entry("a"), entry("b")])
    keep_summary(tmp_path, [entry("b", "fix-failed")])
    assert [row["verdict"] for row in json.loads((tmp_path / "summary.json").read_text())] == [
        "fix-confirmed",
        "fix-failed",
    ]


@pytest.mark.parametrize("name", ["index.html", "summary.json"])
def test_the_users_own_file_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    done = workbook("run", "--all", "--out", ".", cwd=tmp_path)
    assert (done.returncode, name in done.stderr, (tmp_path / name).read_text()) == (2, True, "mine")
