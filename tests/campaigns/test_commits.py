"""`bisect --commits`."""

import json

import pytest

from tests.campaigns.fakes import faked_runs, in_this_process
from tests.repositories import commit, git, start_repository, state
from tests.support import CALLS_VLLM, workbook
from vllm_workbook.builds.releases import find_release
from vllm_workbook.campaigns.bisection import MOST_PASSED_OVER, Bisection
from vllm_workbook.campaigns.bisection_text import write_bisection
from vllm_workbook.campaigns.cells import Subject
from vllm_workbook.campaigns.commits import Commit, find_commits
from vllm_workbook.campaigns.grid import Grid
from vllm_workbook.errors import InputError
from vllm_workbook.pool.pool import Pool
from vllm_workbook.results.result import ArmRecord, Rebuild, Result
from vllm_workbook.spec.spec import Spec

SCRIPT = CALLS_VLLM + 'open("runs.txt", "a").write("run\\n")\nassert not hasattr(version_module, "BUG")\n'


@pytest.fixture
def history(tmp_path):
    """A line of four, of which the last is a merge. A release's tag lies on a side branch off the second."""
    folder = start_repository(tmp_path / "my@fork")
    line = [commit(folder, "first"), commit(folder, "second"), commit(folder, "third")]
    for branch in ("release", "feature"):
        git(folder, "switch", "--quiet", "--create", branch, line[1])
        commit(folder, branch)
    git(folder, "tag", "v1", "release")
    git(folder, "switch", "--quiet", "main")
    git(folder, "merge", "--quiet", "--no-ff", "--no-edit", "feature")
    return folder, [*line, git(folder, "rev-parse", "HEAD")]


@pytest.mark.parametrize(
    ("span", "start"), [("main~3..main", 0), ("main...main~3", 0), ("v1..main", 1), ("main~3..", 0)]
)
def test_a_range_is_the_first_parent_line(history, span, start):
    folder, line = history
    found = find_commits(f"{folder}@{span}")
    assert [each.id for each in found.lines[0]] == line[start:]
    assert (found.shown, "different branches" in found.note) == (f"my@fork@{span}", span.startswith("v1"))


def test_a_short_branch_that_is_bad_is_searched_before_a_long_one_that_is_good(history):
    folder, line = history
    to_bad, to_good = ([each.id for each in found] for found in find_commits(f"{folder}@main..release").lines)
    assert (to_bad, to_good) == ([line[1], git(folder, "rev-parse", "release")], line[1:])


@pytest.mark.parametrize(
    ("span", "words"),
    [("main", "is not a range"), ("..main", "is not a range"), ("mian..main", "'mian'"), ("main..HEAD", "one commit")],
)
def test_a_bad_range_is_refused(history, span, words):
    with pytest.raises(InputError, match=words):
        find_commits(f"{history[0]}@{span}")


def bisect(tmp_path, kinds):
    """Each letter is a commit's result: good, bad, another failure, not judged, or bad over another Release."""
    commits = [Commit(number, f"{number:012}", "@all `subject`", tmp_path) for number in range(len(kinds))]
    grid = Grid([Subject("s.py", Spec())], commits, tmp_path, 25, retry=False)
    for each, kind in zip(commits, kinds, strict=True):
        arm = ArmRecord(role="stock", label="", outcome="symptom", detail=kind, signature=str(kind == "o"))
        grid.results["s.py", each] = Result(
            defect="check",
            verdict={"g": "not-reproduced", "n": "inconclusive"}.get(kind, "reproduced"),
            arms=[arm] if kind in "boR" else [],
            stock_build=Rebuild(release="0.36.0" if kind == "R" else "0.35.0", commit="commit"),
            caveats=["A lost hook."] * (kind == "b"),
        )
    (found := Bisection(grid, commits)).search(Pool(None, 1))
    return found, *write_bisection(found, "the command", [])


@pytest.mark.parametrize(
    ("kinds", "status", "words"),
    [
        ("gggbb", 0, "introduced in 000000000003 (`` @all `subject` ``). The commit before it is 000000000002."),
        ("bbogggg", 125, "Could not be judged: 000000000002."),
        ("gggogbb", 0, "introduced in 000000000005"),
        ("bbbbo", 1, "no change to look for"),
        ("ggRR", 125, "over different releases, 0.35.0 and 0.36.0"),
        ("g" + "n" * 500 + "g" * 200 + "b" * 200, 0, "introduced in 000000000701"),
    ],
    ids=range(6),
)
def test_a_commit_is_named_only_if_nothing_else_could_be_the_cause(tmp_path, kinds, status, words):
    _, text, found = bisect(tmp_path, kinds)
    assert (found, words in text) == (status, True), text
    assert ("A lost hook." in text) == ("A lost hook." in (tmp_path / "bisect.json").read_text()) == ("b" in kinds)


def test_a_script_that_runs_nowhere_is_not_tried_on_every_commit(tmp_path):
    found, text, status = bisect(tmp_path, "n" * 1000)
    assert (len(found.verdicts), status, "gave up" in text) == (MOST_PASSED_OVER, 125, True)


def has_the_bug(spec):
    folder, _, name = spec.vllm.rpartition("@")
    return "reproduced" if "bug" in git(folder, "ls-tree", name) else "not-reproduced"


def test_a_change_on_the_good_end_s_branch_is_found_too(tmp_path, monkeypatch):
    folder = start_repository(tmp_path / "vllm")
    (folder / "bug").touch()
    commit(folder, "first")
    git(folder, "switch", "--quiet", "--create", "release")
    commit(folder, "release")
    git(folder, "switch", "--quiet", "main")
    (folder / "bug").unlink()
    fix = commit(folder, "the fix")
    (tmp_path / "s.py").write_text(SCRIPT)
    monkeypatch.setattr(Commit, "official", lambda _: find_release("0.36.0"))
    with faked_runs(has_the_bug):
        done = in_this_process(
            "bisect", tmp_path / "s.py", "--commits", f"{folder}@main..release", "--out", tmp_path / "out"
        )
    assert (done.exit_code, f"fixed in {fix}" in done.stdout) == (0, True), done.output


@pytest.mark.build
@pytest.mark.full
def test_twenty_commits_of_which_one_cannot_be_imported(tmp_path):
    folder, line = start_repository(tmp_path / "vllm", "0.36.0"), []
    text = (folder / "vllm/version.py").read_text()
    for number in range(20):
        added = "raise RuntimeError('half done')" if number == 9 else "BUG = True" if number >= 13 else ""
        (folder / "vllm/version.py").write_text(f"{text}# {number}\n{added}\n")
        line.append(commit(folder, f"change {number}"))
    (tmp_path / "s.py").write_text(SCRIPT)
    before, runs = state(folder), []
    for _ in range(2):
        done = workbook("bisect", "s.py", "--commits", f"{folder}@{line[0]}..main", "--device", "cpu", cwd=tmp_path)
        found = json.loads((tmp_path / "out/bisect.json").read_text())
        assert (done.returncode, found["before"], found["after"]) == (0, line[12], line[13]), done.stdout
        runs.append((tmp_path / "runs.txt").read_text())
    assert runs[0] == runs[1] and found["verdicts"][line[9]] == "inconclusive"
    pasted = (tmp_path / "out/bisect.md").read_text()
    assert "vLLM cannot be imported" in pasted and "change 13" in pasted and str(tmp_path) not in pasted
    assert state(folder) == before
