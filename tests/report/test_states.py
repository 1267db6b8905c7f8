"""What a reader sees, in each state that a result, a cell, an audit's row, a patch and a finding can have."""

import html
import re
import shutil

import pytest

from tests.campaigns.fakes import faked_runs, in_this_process
from tests.judging.recording import CASES, replay
from tests.results.test_stored_results import STORED
from vllm_workbook.campaigns.auditing.findings import Audit, DefectFinding, PatchFinding
from vllm_workbook.campaigns.auditing.page import write_audit
from vllm_workbook.catalogue.entries import defects
from vllm_workbook.inside.targets import targets
from vllm_workbook.report.cards import COLOURS, render
from vllm_workbook.report.page import page_html
from vllm_workbook.results.hunt import NOT_REPLAYED, Cell, Finding, Hunt
from vllm_workbook.results.result import ArmRecord, Result

HAS, HEALTHY = "reproduced", "not-reproduced"


def read(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style.*?</style>|<[^>]+>", " ", page)).split())


def page_of(name, folder):
    decision, result = replay(CASES[name])
    result.verdict, result.reason, result.evidence = decision.verdict, decision.reason, decision.evidence
    result.save(folder)
    return page_html(folder, "../hunt.html")


def test_a_regression_is_red_and_speaks_of_the_patch(tmp_path):
    page = page_of("regression", tmp_path)
    top = read(page).partition("Environment")[0]
    assert "Your patch breaks this" in top and "without your patch" in top and 'href="../hunt.html"' in page
    assert not re.search("fix-confirmed|The fix|[Ss]tock", top) and f"2px solid {COLOURS['fix-failed']}" in page


@pytest.mark.parametrize(
    ("name", "words"),
    [("no fix", "first call is to vllm/lora/request.py"), ("fix has a typo", "The script's first call")],
)
def test_the_top_names_a_file_of_vllms(name, words, tmp_path):
    assert words in read(page_of(name, tmp_path))


@pytest.mark.parametrize(
    ("roles", "words"),
    [
        (["stock"] * 2, "Stock ran 2 more times."),
        (["stock", "fixed"], "Stock ran 1 more time and fixed ran 1 more time."),
    ],
)
def test_further_runs_are_counted_by_role(roles, words, tmp_path):
    runs = [ArmRecord(role=role, label="", outcome="healthy", detail="", purpose="round") for role in roles]
    Result(defect="check", arms=runs[:1], rechecks=runs).save(tmp_path)
    assert words in read(page_html(tmp_path))


@pytest.mark.parametrize(
    ("verdict", "outcome", "is_ours", "tells_why", "tells_of_our_fix"),
    [
        ("fix-confirmed", "symptom", True, True, True),
        ("fix-failed", "symptom", False, True, False),
        (HEALTHY, "healthy", True, False, False),
    ],
)
def test_a_notebooks_text_stays_only_where_the_run_bears_it_out(
    tmp_path, verdict, outcome, is_ours, tells_why, tells_of_our_fix
):
    defect, folder = defects()["pool-minimum"], shutil.copytree(STORED / "run", tmp_path / "run")
    shutil.copy(defect.notebook, folder / "notebook.ipynb")
    if is_ours:
        shutil.copy(defect.patch("fix", defect.release), folder / "patches/fix.patch")
    result = Result.load(folder)
    result.defect, result.title, result.verdict = defect.id, defect.title, verdict
    for arm in result.arms:
        arm.outcome = outcome if arm.role == "stock" else "healthy"
    result.save(folder)
    text = read(page_html(folder))
    assert ("The trace shows both stalls" in text, "Looked for:" not in text) == (tells_why, tells_why)
    assert ("The merged fix leaves" in text) == tells_of_our_fix


def test_each_cell_of_a_matrix_has_its_word_and_a_way_back(tmp_path):
    verdicts = {"0.33.0": HAS, "0.34.0": HEALTHY, "0.35.0": "inconclusive"}
    with faked_runs(lambda spec: verdicts[spec.vllm]) as asked:
        in_this_process("matrix", "pool-minimum", "--releases", "0.33.0..0.35.0", "--jobs", 1, "--out", tmp_path)
    assert f"pool-minimum {defects()['pool-minimum'].title} affected healthy unknown" in read(
        (tmp_path / "matrix.html").read_text()
    )
    assert {spec.overview for spec in asked} == {"../../matrix.html"}
    cells = {("a", "1"): {"verdict": "lacks-feature", "why": "It has no LoRA.", "link": ""}}
    page = render(
        "matrix.html",
        names=["a"],
        titles={},
        releases=["1"],
        cells=cells,
        keys=cells,
        devices=[],
        command="",
        caveats=[],
    )
    assert "a no feature" in read(page) and "a on 1: It has no LoRA." in read(page)


@pytest.mark.parametrize(
    ("before", "now", "words"),
    [
        (HEALTHY, HAS, "lost the fix for d"),
        (HAS, HEALTHY, "Fixes that were gained: 1"),
        (HAS, HAS, "Present: 1"),
        (HEALTHY, HEALTHY, "Absent: 1"),
        (HEALTHY, "inconclusive", "Could not be judged: 1"),
        (None, "lacks-feature", "In a feature that this build lacks: 1"),
    ],
)
def test_each_row_of_an_audit(before, now, words, tmp_path):
    write_audit(
        tmp_path,
        Audit(build="b", before=before, defects=[DefectFinding(defect="d", title="", verdict=now, before=before)]),
    )
    assert words in read((tmp_path / "audit.html").read_text())


@pytest.mark.parametrize(
    ("facts", "action"),
    [
        ({"state": "applies"}, "Keep it: it still applies"),
        ({"state": "upstream"}, "It can go"),
        ({"state": "not-python"}, "Check it yourself"),
        ({"state": "conflicts"}, "Port it, or find out"),
        ({"state": "conflicts", "needed_for": ["d"], "proofs": {"d": "p.html"}}, "Keep it, and port it: it cures d"),
        ({"state": "conflicts", "cures": ["d"], "proofs": {"d": "p.html"}}, "It can go: it cures d"),
        ({"state": "applies", "cures": ["d"], "needed_for": ["e"]}, "Keep it: it cures e"),
    ],
)
def test_each_patch_of_an_audit_opens_with_what_to_do(facts, action, tmp_path):
    write_audit(tmp_path, Audit(build="b", patches=[PatchFinding(name="my.diff", **facts)]))
    page = (tmp_path / "audit.html").read_text()
    assert f"my.diff · {action}" in read(page) and ('href="p.html"' in page) == ("proofs" in facts)


@pytest.mark.parametrize(
    ("facts", "finished", "headline", "words"),
    [
        ({"confirmed": True, "on_stock": False}, True, "1 finding is confirmed and new", "Your patch breaks these"),
        ({}, True, "No finding is confirmed and new", "In the search, it fails without your patch too"),
        ({"on_stock": False}, True, "No finding is confirmed and new", "In the search, it fails only with your patch"),
        (
            {"on_stock": False, "is_judged": False},
            True,
            "No finding is confirmed and new with the patch, but",
            "Unconfirmed",
        ),
        (
            {"on_stock": False, "detail": NOT_REPLAYED},
            False,
            "The hunt did not end, with 1 finding that stock lacks not",
            "Unconfirmed",
        ),
    ],
)
def test_each_finding_of_a_hunt(facts, finished, headline, words):
    finding = Finding(**{"kind": "stall", "folder": "f", "sentence": "", "detail": ""} | facts)
    hunt = Hunt(vllm="0.36.0", patches=["my.diff"], command="", seed=0, finished=finished, findings=[finding])
    text = read(render("hunt.html", hunt=hunt, has_page=lambda _: True, targets=[], files=[]))
    assert text.startswith(headline) and words in text


@pytest.mark.parametrize(
    ("cell", "facts", "shown"),
    [
        (Cell(passed=3), {}, ">✓<"),
        (Cell(passed=3, failed=1), {}, ">✗<"),
        (Cell(passed=3, failed=1, findings=["f"]), {"confirmed": True, "row": "mine"}, "<b>1</b></a>"),
        (Cell(failed=1, findings=["f"]), {"confirmed": True, "row": "another"}, '">1</a>'),
        (Cell(failed=1, findings=["f"]), {"row": "mine"}, ">1?</a>"),
    ],
)
def test_each_cell_of_a_hunts_table(cell, facts, shown):
    finding = Finding(target="front-end", kind="text", folder="f", sentence="", detail="", **facts)
    hunt = Hunt(vllm="0.36.0", command="", seed=0, findings=[finding], tables={"front-end": {"mine": {"text": cell}}})
    page = render("hunt.html", hunt=hunt, has_page=lambda _: True, targets=[targets()["front-end"]], files=[])
    assert shown in page.partition("<th>mine</th>")[2].partition("</td>")[0] + "<"
