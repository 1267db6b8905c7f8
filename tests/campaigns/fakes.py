"""For tests of which runs a campaign makes. Each command also has one test with real runs."""

import contextlib
from unittest import mock

from click.testing import CliRunner

from vllm_workbook.campaigns import cells
from vllm_workbook.campaigns.auditing import auditor
from vllm_workbook.campaigns.temporary_builds import TemporaryBuilds
from vllm_workbook.catalogue.entries import defects
from vllm_workbook.cli import workbook
from vllm_workbook.results.folders import claim
from vllm_workbook.results.result import ArmRecord, Result


@contextlib.contextmanager
def faked_runs(verdict_of):
    """Gives the list of the specs that were to be run."""
    asked = []

    def execute(spec, out):
        asked.append(spec)
        arm = ArmRecord(role="stock", label="", outcome="healthy", detail="")
        title = defects()[spec.defect].title if spec.defect else ""
        Result(defect=spec.defect or "check", title=title, verdict=verdict_of(spec), arms=[arm]).save(claim(out))
        return Result.load(out)

    no_install = mock.patch.multiple(TemporaryBuilds, build=lambda *_: contextlib.nullcontext(), check=lambda *_: None)
    with (
        mock.patch.object(cells, "execute_apart", execute),
        mock.patch.object(auditor, "execute_sharing", execute),
        no_install,
    ):
        yield asked


def in_this_process(*words):
    return CliRunner().invoke(workbook, list(map(str, words)), catch_exceptions=False)
