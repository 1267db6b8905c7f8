"""`matrix` and `bisect`, with scripts that do little more than read which release they are in."""

import json
import subprocess
import threading

import pytest

from tests.campaigns.fakes import faked_runs, in_this_process
from tests.support import CALLS_VLLM, COMMAND, build_of, eventually, result_in, workbook
from vllm_workbook.builds.install import is_installed
from vllm_workbook.builds.releases import find_release
from vllm_workbook.campaigns import cells
from vllm_workbook.spec.spec import Spec
from vllm_workbook.system.files import file_sizes
from vllm_workbook.system.locations import cache_root

pytestmark = pytest.mark.build
RELEASES = ["0.11.0", "0.28.0", "0.30.0", "0.35.0"]
SCRIPT = f"""\
{CALLS_VLLM}import importlib.metadata, pathlib, sys
version = importlib.metadata.version("vllm")
with open("runs.txt", "a") as runs:
    print(version, file=runs)
exec(pathlib.Path(__file__).with_name("rule.txt").read_text())
"""


@pytest.fixture
def folder(tmp_path):
    for release in RELEASES:
        build_of(release)
    (tmp_path / "s.py").write_text(SCRIPT)
    return tmp_path


def runs(folder):
    return (folder / "runs.txt").read_text().split() if (folder / "runs.txt").exists() else []


def verdicts(folder):
    header, *rows = (folder / "out/matrix.csv").read_text().splitlines()
    assert header == "defect,vllm,verdict"
    return [row.split(",")[2] for row in rows]


def test_a_killed_matrix_resumes_and_a_changed_file_is_run_again(folder):
    (folder / "rule.txt").write_text(
        'if version == "0.11.0": (lambda: 0)(newer=1)\nsys.exit({"0.28.0": 1, "0.30.0": 125}.get(version, 0))'
    )
    command = ["matrix", "s.py", "--releases", ",".join(RELEASES)]
    with subprocess.Popen([*COMMAND, *command], cwd=folder) as killed:
        eventually((folder / "out/0.28.0/s.py/logs/finished").exists, 300)
        killed.kill()
    assert workbook(*command, cwd=folder).returncode == 125
    assert runs(folder) == RELEASES
    assert verdicts(folder) == ["lacks-feature", "reproduced", "inconclusive", "not-reproduced"]
    assert all(f'href="{release}/s.py/report.html"' in (folder / "out/matrix.html").read_text() for release in RELEASES)
    assert result_in(folder / "out/0.28.0/s.py")["arms"][0]["vllm"] == "0.28.0"
    assert all(is_installed(find_release(release)) for release in RELEASES)

    (folder / "rule.txt").write_text("")
    assert workbook("matrix", "s.py", "--releases", "0.30.0", cwd=folder).returncode == 0


def test_a_cell_runs_again_only_if_one_of_its_inputs_has_changed(tmp_path):
    (script := tmp_path / "s.py").write_text("pass")
    steps = [([], 1), ([], 1), (["--retry"], 2), (["--cold"], 3), (["--cold"], 3), (["--repeat", 2], 4)]
    with faked_runs(lambda _: "inconclusive") as asked:
        for options, count in [*steps, (["--repeat", 2], 5)]:
            if count == 5:
                script.write_text("pass  # changed")
            in_this_process("matrix", script, "--releases", "0.30.0", "--out", tmp_path / "out", *options)
            assert len(asked) == count
    assert (asked[-1].repeat, asked[-1].vllm) == (2, "0.30.0")


@pytest.mark.parametrize(
    ("statuses", "status", "pair", "words"),
    [
        (
            [1, 1, 0, 0],
            0,
            ["0.28.0", "0.30.0"],
            "fixed after 0.28.0, and at or before 0.30.0. Not in --releases: 0.29.0.",
        ),
        (
            [0, 0, 125, 1],
            125,
            ["0.28.0", "0.35.0"],
            "introduced after 0.28.0, and at or before 0.35.0. Could not be judged: 0.30.0.",
        ),
        ([1, 0, 0, 1], 1, [None, None], "no change to look for"),
    ],
)
def test_bisect(tmp_path, statuses, status, pair, words):
    (tmp_path / "s.py").write_text("pass")
    named = {0: "not-reproduced", 1: "reproduced", 125: "inconclusive"}
    with faked_runs(lambda spec: named[statuses[RELEASES.index(spec.vllm)]]):
        done = in_this_process("bisect", tmp_path / "s.py", "--releases", ",".join(RELEASES), "--out", tmp_path)
    found = json.loads((tmp_path / "bisect.json").read_text())
    assert (done.exit_code, [found["before"], found["after"]]) == (status, pair)
    assert words in done.stdout and words in (tmp_path / "bisect.md").read_text()
    assert (f"/compare/v{pair[0]}...v{pair[1]}" in done.stdout) == bool(pair[0])


def test_one_release_is_named_when_the_one_before_it_was_run(folder):
    (folder / "rule.txt").write_text('sys.exit(version == "0.35.0")')
    done = workbook("bisect", "s.py", "--releases", "0.35.0..0.36.0", cwd=folder)
    assert (done.returncode, "fixed in 0.36.0. The release before it is 0.35.0." in done.stdout) == (0, True)


def test_a_defect_is_not_tried_on_a_release_without_its_feature(folder):
    assert workbook("matrix", "pool-partial-hit-stall", "--releases", "0.11.0", cwd=folder).returncode == 0
    assert verdicts(folder) == ["lacks-feature"]
    assert result_in(folder / "out/0.11.0/pool-partial-hit-stall")["verdict"] == "inconclusive"


@pytest.mark.full
def test_a_killed_matrix_stays_in_its_budget_and_removes_only_what_it_installed(folder):
    wanted = [name for name in ("0.29.0", "0.31.0", "0.32.0", "0.33.0") if not is_installed(find_release(name))][:2]
    assert len(wanted) == 2, "This test needs two of those releases not to be in the cache."
    (folder / "rule.txt").write_text("")
    root, finished, sizes = cache_root(), threading.Event(), []
    before = set(root.glob("builds/*"))

    def watch():
        while not finished.wait(3):
            new = [root / "loans", *set(root.glob("builds/*")) - before]
            sizes.append(sum({k: v for each in new for k, v in file_sizes(each).items()}.values()))

    threading.Thread(target=watch, daemon=True).start()
    command = ["matrix", "s.py", "--releases", ",".join([*wanted, "0.30.0"]), "--disk", "11"]
    with subprocess.Popen([*COMMAND, *command], cwd=folder) as killed:
        eventually(lambda: wanted[0] in runs(folder), 1200)
        killed.kill()
    assert is_installed(find_release(wanted[0]))
    assert workbook(*command, cwd=folder).returncode == 0
    finished.set()
    assert verdicts(folder) == ["not-reproduced"] * 3
    assert 5e9 < max(sizes) <= 11e9
    assert set(root.glob("builds/*")) == before


def test_a_cell_is_outdated_by_a_variable_of_vllm_s_or_another_workbook(tmp_path, monkeypatch):
    cell = cells.Cell(cells.Subject("s.py", Spec()), "0.30.0", tmp_path)
    seen = {cell.fingerprint()}
    monkeypatch.setenv("VLLM_WORKBOOK_CACHE", str(tmp_path))
    assert cell.fingerprint() in seen
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", "0")
    seen.add(cell.fingerprint())
    monkeypatch.setattr(cells, "PACKAGE", tmp_path)
    monkeypatch.setattr(cells, "_workbook_digest", cells._workbook_digest.__wrapped__)
    for text in ("a = 1", "a = 2"):
        (tmp_path / "judge.py").write_text(text)
        seen.add(cell.fingerprint())
    assert len(seen) == 4
