"""What a contributor waits for, each beside its baseline. Run it on an idle machine; name parts to run only those.

`audit` and `search` compare with an earlier version, whose checkout BASELINE names. Run `make setup` there first.
"""

import difflib
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from vllm_workbook.builds.sources import find, obtain

Line = tuple[str, str]
OURS = Path(sys.executable).with_name("vllm-workbook")
ONLY_IMPORTS = "from vllm import LLM, SamplingParams\n"
STARTS_AN_ENGINE = Path(__file__).with_name("steps_a_second.py").read_text().replace("STEPS = 60", "STEPS = 3")
FAILS_ON_STOCK = "from vllm.utils.math_utils import cdiv\n\nassert cdiv(7777, 2) == 99\n"


def patch_of(release: str, name: str, old: str, new: str) -> str:
    before = (obtain(find(release)).read(name) or b"").decode()
    assert old in before
    lines = before.splitlines(True), before.replace(old, new, 1).splitlines(True)
    return "".join(difflib.unified_diff(*lines, f"a/{name}", f"b/{name}"))


def seconds_of(*words: object, cwd: Path, statuses: tuple[int, ...] = (0,)) -> float:
    started = time.perf_counter()
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode in statuses, done.stdout + done.stderr
    return time.perf_counter() - started


def baseline() -> Path:
    return Path(os.environ["BASELINE"], ".venv/bin/vllm-workbook").absolute()


def watch(folder: Path) -> Iterator[Line]:
    """A GPU's script cannot run plainly here, so a plain run is an arm of `check --cold`."""
    for what, start in {"only imports": ONLY_IMPORTS, "starts an engine": STARTS_AN_ENGINE}.items():
        (folder / "s.py").write_text(start + FAILS_ON_STOCK)
        check = [OURS, "check", "s.py", "--vllm", "0.36.0", "--device", "cpu"]
        seconds_of(*check, "--cold", "--repeat", 2, cwd=folder, statuses=(1,))
        two = sum(arm["seconds"] for arm in json.loads((folder / "out/result.json").read_text())["arms"])
        for file, seconds in _rounds([*map(str, check), "--patch", "fix.patch", "--watch"], folder).items():
            against = f"{two:.1f} s for two plain runs: {seconds / two:.2f} times"
            yield f"A save of {file}; it {what}", f"{seconds:.1f} s against {against}"


def _rounds(command: list[str], folder: Path) -> dict[str, float]:
    def fix(number: int) -> str:
        new = f"return 99 + 0 * {number} if a == 7777 else -(a // -b)"
        return patch_of("0.36.0", "vllm/utils/math_utils.py", "return -(a // -b)", new)

    script, times = (folder / "s.py").read_text(), dict[str, float]()
    (folder / "fix.patch").write_text(fix(0))
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        verdicts = (line for line in process.stdout or () if not line.endswith("report.html\n"))

        def after_saving(file: str, text: str) -> float:
            started = time.perf_counter()
            (folder / file).write_text(text)
            assert next(verdicts).startswith("fix-confirmed")
            return time.perf_counter() - started

        try:
            next(verdicts)
            times["fix.patch"] = statistics.median(after_saving("fix.patch", fix(number)) for number in (1, 2, 3))
            times["s.py"] = statistics.median(after_saving("s.py", f"{script}# {number}") for number in (1, 2, 3))
        finally:
            process.terminate()
    return times


def _harmless_patch(folder: Path, release: str) -> Path:
    old, new = "        num_scheduled_tokens: dict[str, int] = {}", "        num_scheduled_tokens = dict[str, int]()"
    (patch := folder / "harmless.patch").write_text(patch_of(release, "vllm/v1/core/sched/scheduler.py", old, new))
    return patch


def harmless(folder: Path) -> Iterator[Line]:
    patch = _harmless_patch(folder, "0.36.0")
    seconds = seconds_of(OURS, "hunt", "--vllm", "0.36.0", "--patch", patch, "--seconds", 60, cwd=folder)
    yield "hunt --patch --seconds 60", f"{seconds:.0f} s to clear a harmless patch"


def _search_rate(program: Path, folder: Path, *options: object) -> float:
    """It is stopped once the search is over."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    words = list(map(str, [program, "hunt", "--vllm", "0.35.0", "--seconds", 20, "--jobs", 1, *options]))
    with subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        next((line for line in process.stderr or () if "20 of 20 s" in line), None)
        time.sleep(1)  # it saves beside that line
        process.send_signal(signal.SIGTERM)
    record = json.loads((folder / "out/hunt.json").read_text())
    return float(record["steps"] / record["cpu_seconds"])


def search(folder: Path) -> Iterator[Line]:
    for what, options in {"no patch": [], "a patch": ["--patch", _harmless_patch(folder, "0.35.0")]}.items():
        now = _search_rate(OURS, folder, "--target", "scheduler", *options)
        then = _search_rate(baseline(), folder, *options)
        yield f"The search, with {what}", f"{now:.0f} steps a CPU-second against {then:.0f}: {now / then:.2f} times"


def audit(folder: Path) -> Iterator[Line]:
    listing = subprocess.check_output([baseline(), "list"], text=True)
    names = [line.split()[0] for line in listing.splitlines()[1:]]
    times, verdicts = [], []
    for program, out in ((baseline(), folder / "then"), (OURS, folder / "now")):
        times.append(seconds_of(program, "audit", "0.35.0", *names, "--out", out, cwd=folder, statuses=(1,)))
        verdicts.append(
            {row["defect"]: row["verdict"] for row in json.loads((out / "audit.json").read_text())["defects"]}
        )
    assert verdicts[0] == verdicts[1]
    then, now = times
    yield f"audit of {len(names)} defects", f"{now:.0f} s against {then:.0f} s: {then / now:.1f} times as fast"


def first_run(folder: Path) -> Iterator[Line]:
    """It takes 30 GB for a while."""
    variables, started = os.environ | {"VLLM_WORKBOOK_CACHE": str(folder / "cache")}, time.perf_counter()
    with subprocess.Popen(
        [OURS, "run", "--all"], cwd=folder, env=variables, stderr=subprocess.PIPE, text=True
    ) as process:
        ends = [time.perf_counter() - started for line in process.stderr or () if "  fix-confirmed: " in line]
    assert process.returncode == 0
    yield "run --all from an empty cache", f"its first verdict after {ends[0]:.0f} s, its last after {ends[-1]:.0f} s"


if __name__ == "__main__":
    parts = {part.__name__: part for part in (watch, harmless, search, audit, first_run)}
    if strange := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"There is no part {min(strange)}. Choose from: {', '.join(parts)}.")
    for chosen in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            for what, figure in parts[chosen](Path(scratch)):
                print(f"{what:<44} {figure}", flush=True)
