"""Small workloads for the tests of `hunt`."""

from vllm_workbook.hunting.examples import Example
from vllm_workbook.inside.hunt.causes import needs_of
from vllm_workbook.inside.hunt.engines import engine_arguments
from vllm_workbook.inside.hunt.workloads import ROOMY, Request, Workload

PLAIN = Workload("full", {}, ROOMY, (Request(0, 0, 20, 3),))


def example(kind="wrong slot", workload=PLAIN, **fields):
    facts = {"detail": "", "needs": needs_of(workload), "control": workload, "smallest_pool": 7}
    return Example(kind=kind, workload=workload, engine_arguments=engine_arguments(workload), **facts | fields)
