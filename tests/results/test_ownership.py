"""We replace only bytes that we wrote."""

import random
import shutil

import pytest

from tests.bundle.test_write import stored
from tests.support import CALLS_VLLM, ROOT, workbook
from vllm_workbook.bundle.write import write_bundle
from vllm_workbook.results.folders import claim
from vllm_workbook.results.result import Result
from vllm_workbook.system.ownership import LIST, make_room, mark_ours, remove_ours, write_ours


def contents(folder):
    return {path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def names(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


def edit_everything(folder):
    for path in [path for path in folder.rglob("*") if path.is_file() and path.name != LIST]:
        path.write_bytes(path.read_bytes() + b"\n")
    for inner in [folder, *(path for path in folder.rglob("*") if path.is_dir())]:
        (inner / "mine.log").write_text(f"my notes on {inner.name}")
    return {path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != LIST}


@pytest.mark.parametrize("seed", range(20))
def test_no_order_of_steps_loses_what_the_user_wrote(tmp_path, seed):
    chance, theirs = random.Random(seed), {}
    for step in range(30):
        name, action = chance.choice(["a.md", "logs/b.log", "logs/c"]), chance.randrange(4)
        if action == 0 and not ((tmp_path / name).exists() and (tmp_path / name).read_bytes() in theirs):
            (tmp_path / "logs").mkdir(exist_ok=True)
            (tmp_path / name).write_text(f"theirs {step}")
            theirs[f"theirs {step}".encode()] = name
        elif action == 1:
            assert write_ours(tmp_path, name, f"ours {step}").read_text() == f"ours {step}"
        elif action == 2:
            make_room(tmp_path, name).write_text(f"ours {step}")
            mark_ours(tmp_path, name)
        else:
            remove_ours(tmp_path, name.partition("/")[0])
    remove_ours(tmp_path, "a.md", "logs")
    assert contents(tmp_path) == theirs.keys()


def test_a_link_is_never_written_through(tmp_path):
    (tmp_path / "theirs").write_text("theirs")
    (tmp_path / "page").symlink_to("theirs")
    make_room(tmp_path, "page").write_text("ours")
    assert (tmp_path / "theirs").read_text() == "theirs" and (tmp_path / "page-kept").is_symlink()


def test_a_folder_of_an_earlier_release_loses_nothing(tmp_path):
    for number, result in enumerate(sorted((ROOT / "tests/data/format-1").rglob("result.json"))):
        folder = shutil.copytree(result.parent, tmp_path / str(number))
        theirs = edit_everything(folder)
        Result(defect="check").save(claim(folder))
        assert theirs <= contents(folder)
    assert names(tmp_path)


def test_a_bundle_with_another_verdict_keeps_the_earlier_one(tmp_path):
    write_bundle(stored(tmp_path))
    write_bundle(tmp_path)
    assert not list(tmp_path.glob("*kept*"))
    earlier = (tmp_path / "evidence.zip").read_bytes()
    Result.load(tmp_path).model_copy(update={"verdict": "inconclusive"}).save(tmp_path)
    assert write_bundle(tmp_path).verdict == "inconclusive"
    assert (tmp_path / "evidence-kept.zip").read_bytes() == earlier


@pytest.mark.build
@pytest.mark.parametrize(
    "commands",
    [
        [["check", "s.py", "--vllm", "0.30.0"], ["bundle", "out"]],
        pytest.param([["run", "flat-logprobs-slice", "mm-hash-collision"], ["bundle", "out"]], marks=pytest.mark.full),
        pytest.param([["audit", "0.36.0", "flat-logprobs-slice"]], marks=pytest.mark.full),
        pytest.param([["hunt", "--vllm", "0.36.0", "--seconds", 1, "--jobs", 1]], marks=pytest.mark.full),
    ],
    ids=lambda commands: commands[0][0],
)
def test_a_second_run_replaces_an_untouched_folder_and_keeps_an_edited_one(tmp_path, commands):
    def run():
        said = [workbook(*command, cwd=tmp_path) for command in commands]
        assert {done.returncode for done in said} <= {0, 1}, said
        return "".join(done.stderr for done in said)

    (tmp_path / "s.py").write_text(CALLS_VLLM)
    assert "Kept" not in run() + run() and not list(tmp_path.rglob("*-kept*"))
    theirs = edit_everything(tmp_path / "out")
    assert "Kept your file" in run() and theirs <= contents(tmp_path / "out")
