"""Warm against cold, on CPU with the builds installed. Run it on an idle machine; name parts to run only those."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import nbformat
import psutil
from jupyter_client.manager import run_kernel

from vllm_workbook import Case, Engine, WrongAnswer, invariants, request
from vllm_workbook.builds.sources import find, obtain
from vllm_workbook.catalogue.entries import defects
from vllm_workbook.hunting.rounds import play_round
from vllm_workbook.inside.hunt.target import Round
from vllm_workbook.inside.targets import targets
from vllm_workbook.results.result import Result
from vllm_workbook.runner.devices import Device
from vllm_workbook.runner.run import Setting
from vllm_workbook.runner.script import ScriptRunner
from vllm_workbook.runner.source import Script

FOUR = ["lora-same-name", "priority-preemption", "pp-hybrid-kv", "pool-minimum"]
MOSTLY_IMPORTS = """\
from vllm import LLM, SamplingParams

assert SamplingParams(temperature=0).max_tokens == 16
"""
FAILS_ON_STOCK = """\
from vllm.lora.request import LoRARequest

assert len({LoRARequest("pet", 1, "cat"), LoRARequest("pet", 2, "dog")}) == 2
"""
HOT_LOOP = """\
from vllm.utils.math_utils import cdiv

for number in range(5_000_000):
    assert cdiv(number, 16) * 16 >= number
"""
Line = tuple[str, str]


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def command(*words: object) -> float:
    full = [sys.executable, "-m", "vllm_workbook", *map(str, words)]
    return timed(lambda: subprocess.run(full, check=True, capture_output=True))


def live(_: Path) -> Iterator[Line]:
    cells = nbformat.read(defects()[FOUR[0]].notebook, as_version=4).cells  # type: ignore[no-untyped-call]
    code = [cell.source for cell in cells if cell.cell_type == "code"]
    again = "assert case.stock(ask_adapters, engine_args, same_name, expect=alone).outcome == 'symptom'"
    others = set(psutil.Process().children())
    with run_kernel() as kernel:
        client: Any = kernel

        def execute(source: str) -> None:
            reply = client.execute_interactive(source, output_hook=lambda _: None, timeout=1800)["content"]
            assert reply["status"] == "ok", reply

        for source in code:
            execute(source.replace('= "auto"', '= "cpu"'))
        [process] = set(psutil.Process().children()) - others
        runs = [(timed(partial(execute, again)), process.memory_info().rss / 1e6) for _ in range(100)]
        execute("import os; os.environ['VLLM_WORKBOOK_COLD'] = '1'")
        cold = statistics.median(timed(partial(execute, again)) for _ in range(3))
    warm = statistics.median(seconds for seconds, _ in runs)
    yield "The LoRA scenario again", f"{warm:.2f} s against {cold:.1f} s: {cold / warm:.1f} times faster"
    yield "The kernel's memory", f"{runs[0][1]:.0f} MB after 1 run, {runs[-1][1]:.0f} MB after 100"


def repeats(folder: Path) -> Iterator[Line]:
    (script := folder / "script.py").write_text(MOSTLY_IMPORTS)

    def further(few: int, many: int, *flags: str) -> float:
        check = partial(
            command, "check", script, "--vllm", "0.30.0", "--device", "cpu", "--out", folder / "out", *flags
        )
        return (check("--repeat", many) - check("--repeat", few)) / (many - few)

    warm, cold = further(1, 11), further(1, 3, "--cold")
    yield "Each further repeat of check", f"{warm:.2f} s against {cold:.1f} s: {cold / warm:.1f} times faster"


def proof(folder: Path) -> Iterator[Line]:
    (script := folder / "script.py").write_text(FAILS_ON_STOCK)
    stock, patch = obtain(find("0.30.0")), defects()[FOUR[0]].patch("fix", "0.30.0")
    quiet = os.environ | {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1"}
    plain = partial(subprocess.run, [stock.python, script], env=quiet, capture_output=True)
    options = ["--vllm", "0.30.0", "--patch", patch, "--device", "cpu", "--out", folder / "out"]
    pairs = [(timed(plain) + timed(plain), command("check", script, *options)) for _ in range(3)]
    two, whole = map(statistics.median, zip(*pairs, strict=True))
    yield (
        "check --patch, with its page",
        f"{whole:.1f} s against {two:.1f} s for two plain runs: {whole / two:.2f} times",
    )


def four(folder: Path) -> Iterator[Line]:
    run = partial(command, "run", *FOUR, "--device", "cpu", "--out")
    run(folder / "first")  # makes the models
    warm = run(folder / "warm")
    run(folder / "cold", "--cold", "--jobs", 1)
    results = {how: [Result.load(folder / how / defect) for defect in FOUR] for how in ("warm", "cold")}
    arms = {how: [arm for result in found for arm in result.arms + result.extras] for how, found in results.items()}
    assert [(a.outcome, a.value) for a in arms["warm"]] == [(a.outcome, a.value) for a in arms["cold"]]
    plain = sum(arm.seconds for arm in arms["cold"])
    against = f"{plain:.0f} s for their {len(arms['cold'])} arms alone in fresh interpreters"
    yield "The first four defects, with pages", f"{warm:.0f} s against {against}: {warm / plain:.2f} of the time"


def steps(folder: Path) -> Iterator[Line]:
    script = Path(__file__).with_name("steps_a_second.py")
    command("check", script, "--vllm", "0.36.0", "--device", "cpu", "--out", folder)
    log = Result.load(folder).arms[0].read_log(folder)
    yield "A tiny model on 0.36.0", next(line for line in log.splitlines() if "steps a second" in line)


def path(folder: Path) -> Iterator[Line]:
    """Warm runs, which have no imports to hide behind."""
    scripts = {"with an engine": Path(__file__).with_name("steps_a_second.py"), "that is one hot loop": folder / "a.py"}
    (folder / "a.py").write_text(HOT_LOOP)
    setting = Setting(obtain(find("0.36.0")), Device("cpu"), folder / "log", timeout=600)
    for name, file in scripts.items():
        runner, times = ScriptRunner(Script.read(file, (), folder), warm=True), []
        runner.run(setting)
        for number in range(6):
            runner.path_variables = {} if number % 2 else None
            times.append(runner.run(setting).seconds)
        runner.close()
        plain, recorded = min(times[::2]), min(times[1::2])
        yield f"The path of a script {name}", f"{recorded:.2f} s against {plain:.2f} s: {recorded / plain - 1:+.1%}"


def search(_: Path) -> Iterator[Line]:
    for name in targets():
        haul = play_round(find("0.36.0"), None, Round(name, "bench", 4000, 600), [], trust=True)
        rates = haul.steps / haul.cpu_seconds, haul.cases / haul.cpu_seconds
        yield f"hunt's target {name} on 0.36.0", f"{rates[0]:.0f} steps and {rates[1]:.0f} cases a CPU-second"


def start_up(_: Path) -> Iterator[Line]:
    yield "list", f"{min(command('list') for _ in range(5)):.2f} s"


def generate(engine_args: dict[str, Any], requests: list[dict[str, Any]]) -> float:
    from vllm_workbook.inside import drive, start_weightless

    engine = start_weightless(engine_args)  # with no model, tracing has nothing to hide behind
    started = time.perf_counter()
    drive(engine, requests)
    return time.perf_counter() - started


def tracing(_: Path) -> Iterator[Line]:
    case = Case("bench", title="Tracing", symptom=WrongAnswer(), vllm="0.30.0", device="cpu")
    model = case.models.with_adapters("tiny", [], words=["Meow"])[0]
    engine_args = Engine(model=model, skip_tokenizer_init=True, max_model_len=16384, block_size=32)

    def measure(steps: int) -> tuple[float, float, float, float]:
        arms = [case.explore(generate, engine_args, [request("r", 8, steps)], trace=on) for on in (True, False)]
        assert arms[0].log is not None
        reading = timed(lambda: invariants(arms[0]))
        assert len(arms[0].trace) == steps
        return arms[0].value, arms[1].value, reading, arms[0].log.with_suffix(".trace.jsonl").stat().st_size / 1e6

    measure(10)  # imports pandas
    names = ["Stepping with a trace (s)", "Stepping without (s)", "Reading and checking it (s)", "Its size (MB)"]
    for name, few, many in zip(names, measure(1000), measure(10_000), strict=True):
        yield name, f"{few:.2f} for 1,000 steps, {many:.2f} for 10,000: {many / few:.1f} times"


if __name__ == "__main__":
    os.environ.pop("VLLM_WORKBOOK_COLD", None)
    parts = {part.__name__: part for part in (live, repeats, proof, four, steps, path, search, start_up, tracing)}
    if strange := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"There is no part {min(strange)}. Choose from: {', '.join(parts)}.")
    for chosen in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            for what, figure in parts[chosen](Path(scratch)):
                print(f"{what:<36} {figure}", flush=True)
