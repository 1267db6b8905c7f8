"""Our figures for the minimum pool, beside those of vllm-project/vllm#52520 and #52530."""

import csv
from typing import Any

from ..arm import Arm
from ..locations import DATA
from ..report.cards import Card, note, table
from ..steps import is_stuck, steps_of


def _upstream(name: str) -> list[dict[str, str]]:
    with (DATA / "upstream" / name).open() as rows:
        return list(csv.DictReader(rows))


def pool_requests(workloads: list[list[dict[str, Any]]], at_minimum: Arm, one_more: Arm) -> Card:
    """Upstream's five requests, beside the same ones at our smallest pool and at one block more."""
    names = {(len(r["prompt"]), r["max_tokens"]): r["name"] for workload in workloads for r in workload}
    rows = []
    for theirs in _upstream("pool-requests.csv"):
        arm = one_more if theirs["spare"] == "1" else at_minimum
        name = names.get((int(theirs["prompt"]), int(theirs["max_tokens"])))
        ran = isinstance(arm.value, dict) and name in arm.value and "pool" in arm.records
        rows.append(
            {
                "Prompt, max tokens": f"{theirs['prompt']}, {theirs['max_tokens']}",
                "Upstream's pool": theirs["pool"],
                "Upstream": theirs["result"],
                "Our pool": arm.records["pool"][0]["blocks"] if ran else "",
                "Ours": _fate(arm, str(name)) if ran else "not run",
            }
        )
    return table(rows, "Upstream's five rows beside ours")


def _fate(arm: Arm, name: str) -> str:
    steps = steps_of(arm.records.get("steps", []), name)
    if not is_stuck(steps, name):
        return f"finishes in {len(steps)} steps"
    states = [step["requests"][name] for step in steps]
    last = max((number for number, state in enumerate(states, 1) if state["scheduled"]), default=0)
    return (
        f"stuck at {max(state['computed'] for state in states)} computed tokens from step {last} with "
        f"{len(arm.value[name]['tokens'])} tokens, {sum(state['preempted'] for state in states)} preemption, "
        f"{steps[-1]['free']} blocks free"
    )


def pool_refusal(arm: Arm) -> Card:
    """What the build said about the largest pool that it refused."""
    if not (refusals := arm.records.get("refused")):
        return note(f"The arm {arm.label!r} saw no pool refused.")
    largest = max(refusals, key=lambda refusal: refusal["blocks"])
    return note(f"With {largest['blocks']} blocks, ValueError: {largest['message'].partition(' Try ')[0]}")


def pool_sizes(arms: dict[str, Arm]) -> Card:
    """For each build: the smallest pool that starts, and how many tokens each request got there."""
    rows = [
        {"Build": build, "Smallest pool": arm.records["pool"][0]["minimum"]}
        | {name: "stuck" if got["finish"] is None else len(got["tokens"]) for name, got in arm.value.items()}
        | {"Outcome": arm.outcome}
        for build, arm in arms.items()
        if isinstance(arm.value, dict) and "pool" in arm.records
    ]
    return table(rows, "Tokens that each request gets at the smallest pool")
