"""Small examples for the tests of `hunt`."""

import json

from vllm_workbook.inside.hunt.target import Example
from vllm_workbook.inside.targets import targets
from vllm_workbook.inside.targets.front_end.exchanges import exchange_of
from vllm_workbook.inside.targets.scheduler.workloads import ROOMY, Request, Workload

PLAIN = Workload("full", {}, ROOMY, (Request(0, 0, 20, 3),))


def example(kind="wrong slot", workload=PLAIN, **fields):
    name = "connectors" if "connector" in workload.settings else "scheduler"
    needs, facts = targets()[name].features(workload), {"smallest_pool": 7}
    return Example(name, kind, needs, workload, facts=facts, **{"control": workload} | fields)


def turn_example(turn, kind="text", parser="a", control=None):
    def played(case, got):
        path, body, thought, answer, _, expected, _ = exchange_of(case)
        return json.loads(json.dumps([path, body, thought + answer, expected, got, ""]))

    facts = {"parser": parser, "trigger": played(turn, {"text": "x"}), "control": control and played(control, {})}
    return Example("front-end", kind, list(turn.features), turn, control, facts | {"pieces": None})
