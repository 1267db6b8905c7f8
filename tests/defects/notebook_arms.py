"""What a notebook would run on CUDA."""

import linecache
import re
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pytest

import vllm_workbook
from vllm_workbook.inside import settings
from vllm_workbook.notebook.appendix import LEAD_IN
from vllm_workbook.notebook.case import Case
from vllm_workbook.report.arm import Arm
from vllm_workbook.report.cards import note
from vllm_workbook.runner.job import Engine, Job


@dataclass(frozen=True)
class Noted:
    role: str
    job: Job
    expected: object
    symptom: object


def arms_of(defect, with_appendix=True):
    """Execute the notebook's cells, noting each arm's job in place of running it."""
    jobs = {}

    class Noting(Case):
        block_size = settings.smallest_block("cuda", defect.release)

        def _arm(self, role, scenario, arguments, expect, options, extra=False, **_):
            if role != "fixed" and not extra and any(isinstance(argument, Engine) for argument in arguments):
                job = Job.of(scenario, *arguments, env=options.get("env"))
                jobs[options["label"]] = Noted(role, job, expect, options.get("symptom", self._symptom))
            return Arm(options.get("label", ""), "skipped", "", note(""))

    names = {"__name__": "notebook"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vllm_workbook, "Case", Noting, raising=False)
        paths = filter(None, [defect.notebook, with_appendix and defect.appendix])
        for cell in (cell for path in paths for cell in nbformat.read(path, as_version=4).cells):
            if cell.cell_type == "code" and LEAD_IN not in cell.metadata.get("tags", []):
                file = f"<{defect.id} {cell.id}>"
                linecache.cache[file] = (0, None, cell.source.splitlines(True), file)
                exec(compile(cell.source, file, "exec"), names)
                names["device"] = "cpu"  # where the models are built
    return jobs


def stub_driver(folder):
    """Any library will do as libcuda.so.1: vLLM's extensions need it to load, and nothing here calls it."""
    maps = Path("/proc/self/maps").read_text()
    (folder / "libcuda.so.1").symlink_to(re.search(r"/\S*/libm[.-]\S*", maps)[0])
