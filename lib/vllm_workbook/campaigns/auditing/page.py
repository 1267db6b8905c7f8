"""audit.html, audit.json and junit.xml."""

import re
from pathlib import Path
from xml.etree import ElementTree

from ...report.cards import render
from ...results.redact import redact_tree, redactor
from ...system.ownership import write_ours
from .findings import Audit

PAGE = "audit.html"
FILES = ("audit.json", PAGE, "junit.xml")
_NOT_XML = re.compile(r"[^\t\n\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def write_audit(out: Path, audit: Audit) -> None:
    shared = Audit.model_validate(redact_tree(audit.model_dump(), redactor(out)))
    page = render("audit.html", audit=shared)
    for name, text in zip(FILES, (shared.model_dump_json(indent=1) + "\n", page, _junit(shared)), strict=True):
        write_ours(out, name, text)


def _junit(audit: Audit) -> str:
    """Only what makes the command exit 1 is a failure."""
    suite = ElementTree.Element("testsuite", name="vllm-workbook audit")

    def add(group: str, name: str, outcome: str | None, message: str) -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=name)
        if outcome:
            ElementTree.SubElement(case, outcome, message=message)
        else:
            ElementTree.SubElement(case, "system-out").text = message

    for each in audit.defects:
        if each.fails:
            add("defects", each.defect, "failure", f"{'The fix was lost. ' if each.lost else ''}{each.reason}")
        elif each.could_hide_a_failure:
            add("defects", each.defect, "error", each.reason)
        else:
            add("defects", each.defect, None if each.verdict == "not-reproduced" else "skipped", each.verdict)
    for patch in audit.patches:
        is_fine = patch.state in ("applies", "upstream")
        add(
            "patches",
            patch.name,
            None if is_fine else "skipped",
            f"{patch.state}: {patch.advice} {patch.detail}".strip(),
        )
    for attribute, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(attribute, str(len(list(suite.iter(tag)))))
    ElementTree.indent(suite)
    text = ElementTree.tostring(suite, encoding="unicode")
    return '<?xml version="1.0" encoding="utf-8"?>\n' + _NOT_XML.sub("", text) + "\n"
