"""What an audit's answers add up to."""

import json
from xml.etree import ElementTree

import pytest

from vllm_workbook.campaigns.auditing.findings import Audit, DefectFinding, PatchFinding
from vllm_workbook.campaigns.auditing.page import write_audit

HAS, HEALTHY, UNKNOWN, LACKS = "reproduced", "not-reproduced", "inconclusive", "lacks-feature"


@pytest.mark.parametrize(
    ("before", "now", "status"),
    [
        (None, HAS, 1),
        (None, HEALTHY, 0),
        (None, LACKS, 0),
        (None, UNKNOWN, 125),
        (HEALTHY, HAS, 1),
        (HAS, HAS, 0),
        (HAS, HEALTHY, 0),
        (LACKS, HAS, 0),
        (HAS, UNKNOWN, 0),
        (HEALTHY, UNKNOWN, 125),
        (UNKNOWN, HAS, 125),
        (UNKNOWN, HEALTHY, 0),
    ],
)
def test_the_status_the_json_and_junit_agree(tmp_path, before, now, status):
    audit = Audit(
        build="b", before=before and "a", defects=[DefectFinding(defect="d", title="", verdict=now, before=before)]
    )
    write_audit(tmp_path, audit)
    [stored] = json.loads((tmp_path / "audit.json").read_text())["defects"]
    suite = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert audit.status == status
    assert (stored["verdict"], stored["before"], stored["lost"]) == (now, before, status == 1 and before is not None)
    assert (suite.get("failures"), suite.get("errors")) == (str(int(status == 1)), str(int(status == 125)))


def test_junit_says_which_patches_can_go(tmp_path):
    patches = [
        PatchFinding(name="a", state="applies"),
        PatchFinding(name="b", state="upstream"),
        PatchFinding(name="c", state="conflicts", cures=["d"]),
    ]
    write_audit(tmp_path, Audit(build="b", patches=patches))
    cases = ElementTree.parse(tmp_path / "junit.xml").findall("testcase")
    assert [b"It can go" in ElementTree.tostring(case) for case in cases] == [False, True, True]


def test_a_name_stays_text(tmp_path):
    name = '<script>"&.patch'
    write_audit(tmp_path, Audit(build=name, patches=[PatchFinding(name=name, state="conflicts", detail="\0\x1b[1m")]))
    assert "<script>" not in (tmp_path / "audit.html").read_text()
    assert ElementTree.parse(tmp_path / "junit.xml").find("testcase").get("name") == name


def test_junit_is_readable_whatever_a_reason_holds(tmp_path):
    finding = DefectFinding(defect="d", title="", verdict=HAS, reason="a\x00\ufffe\uffffé\U0001f600")
    write_audit(tmp_path, Audit(build="b", defects=[finding]))
    assert ElementTree.parse(tmp_path / "junit.xml").find("*/failure").get("message") == "aé\U0001f600"
