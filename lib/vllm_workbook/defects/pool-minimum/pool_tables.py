"""Our figures for the minimum pool, beside those of vllm-project/vllm#52520 and #52530."""

import csv
from pathlib import Path
from typing import Any

from vllm_workbook.inside.words import counted
from vllm_workbook.report.arm import Arm, ran, table_of
from vllm_workbook.report.cards import Card, note, table
from vllm_workbook.report.trace import is_stuck, rows_for, rows_in


def _upstream(name: str) -> list[dict[str, str]]:
    with Path(__file__).with_name(name).open() as rows:
        return list(csv.DictReader(rows))


def pool_requests(workloads: list[list[dict[str, Any]]], at_minimum: Arm, one_more: Arm) -> Card:
    """A table of upstream's five requests beside ours.

    Args:
        workloads: The lists of requests that both arms ran.
        at_minimum: The traced arm at the smallest pool.
        one_more: The traced arm with one block more.
    """
    names = {(len(r["prompt"]), r["max_tokens"]): r["name"] for workload in workloads for r in workload}
    rows = []
    for theirs in _upstream("upstream-requests.csv"):
        arm = one_more if theirs["spare"] == "1" else at_minimum
        name = names.get((int(theirs["prompt"]), int(theirs["max_tokens"])))
        done = isinstance(arm.value, dict) and name in arm.value and "pool" in arm.records
        rows.append(
            {
                "Prompt, max tokens": f"{theirs['prompt']}, {theirs['max_tokens']}",
                "Upstream's pool": theirs["pool"],
                "Upstream": theirs["result"],
                "Our pool": arm.records["pool"][0]["blocks"] if done else "",
                "Ours": _fate(arm, str(name)) if done else "not run",
            }
        )
    return table(rows, "Upstream's five rows beside ours")


def _fate(arm: Arm, name: str) -> str:
    steps = rows_for(rows_in(arm), name)
    if not is_stuck(steps):
        return f"finishes in {counted(len(steps), 'step')}"
    last = max((number for number, state in enumerate(steps, 1) if state["scheduled"]), default=0)
    tokens = counted(len(arm.value[name]["tokens"]), "token")
    preemptions = counted(sum(state["preempted"] for state in steps), "preemption")
    return (
        f"stuck at {max(state['computed'] for state in steps)} computed tokens from step {last} with "
        f"{tokens}, {preemptions}, "
        f"{steps[-1]['free_blocks']} blocks free"
    )


def pool_refusal(arm: Arm) -> Card:
    """What the build said about the largest pool that it refused.

    Args:
        arm: An arm whose scenario called `start_at_minimum`.
    """
    if not (refusals := arm.records.get("refused")):
        return note(f"The arm {arm.label!r} saw no pool refused.")
    largest = max(refusals, key=lambda refusal: refusal["blocks"])
    return note(f"With {largest['blocks']} blocks, ValueError: {largest['message'].partition(' Try ')[0]}")


def pool_sizes(arms: dict[str, Arm]) -> Card:
    """A table of the smallest pool that starts, and of the tokens that each request got there.

    Args:
        arms: Arms that returned the answers of `drive`, by the name of their build.
    """
    rows = [
        {"Build": build, "Smallest pool": arm.records["pool"][0]["minimum"]}
        | {name: "stuck" if got["finish"] is None else len(got["tokens"]) for name, got in arm.value.items()}
        | {"Outcome": arm.outcome}
        for build, arm in arms.items()
        if isinstance(arm.value, dict) and "pool" in arm.records
    ]
    return table(rows, "Tokens that each request gets at the smallest pool")


def gap_configurations() -> list[list[int]]:
    """The block size, maximum length and speculative blocks of each row of upstream's gap table."""
    return [[int(row[key]) for key in ("block", "max_length", "speculative")] for row in _upstream("upstream-gaps.csv")]


def pool_gaps(arm: Arm) -> Card:
    """Upstream's gap table beside ours.

    Args:
        arm: It returned, for each row: the smallest pool, the longest prompt, and that with one more block.
    """
    rows = []
    for theirs, (pool, longest, with_one_more) in zip(_upstream("upstream-gaps.csv"), arm.value or [], strict=False):
        longest_possible = int(theirs["max_length"]) - 1  # a prompt must leave room for one token
        differences = []
        if pool != int(theirs["smallest_pool"]):
            differences.append("pool")
        if longest != min(int(theirs["servable"]), longest_possible):
            differences.append("servable")
        rows.append(
            {
                "Block": theirs["block"],
                "Max length": theirs["max_length"],
                "Speculative": theirs["speculative"],
                "Need": theirs["need"],
                "Upstream's pool": theirs["smallest_pool"],
                "Our pool": pool,
                "Upstream's servable": theirs["servable"],
                "Our longest prompt": longest,
                "One more block": "closes the gap" if with_one_more == longest_possible else f"serves {with_one_more}",
                "We differ in": ", ".join(differences),
            }
        )
    return table_of([arm], rows, "Upstream's gap table, recomputed")


def pool_rivals(stock: Arm, fixes: dict[str, Arm]) -> Card:
    """A table of what each build gives each request. A cell is marked where stock served more.

    Args:
        stock: The arm on stock.
        fixes: The same arm with each fix, by its name.
    """

    def entry(arm: Arm, name: str) -> str:
        if not isinstance(arm.value, dict):
            return arm.detail
        got, before = arm.value[name], stock.value[name]
        if not isinstance(got, dict):
            return str(got)
        if got["finish"] is None:
            return "stuck"
        count = len(got["tokens"])
        if before["finish"] and count < len(before["tokens"]):
            return f"wrongly cut to {count}" if count else "wrongly refused"
        return counted(count, "token") if count else "refused"

    arms = {"stock": stock} | ran(fixes)
    rows = [{"": name} | {build: entry(arm, name) for build, arm in arms.items()} for name in stock.value or []]
    return table_of([stock], rows, "Each fix at its smallest pool")
