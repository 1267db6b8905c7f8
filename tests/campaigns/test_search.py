"""`matrix`, `bisect` and the published map."""

import runpy
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import ROOT, build_of, workbook
from vllm_workbook.builds.apply import applies
from vllm_workbook.builds.patches import read_patch
from vllm_workbook.builds.releases import find_releases
from vllm_workbook.campaigns.search import find_change
from vllm_workbook.campaigns.temporary_builds import TemporaryBuilds
from vllm_workbook.catalogue.entries import defects, notebook_defects
from vllm_workbook.catalogue.release_map import FIXES, measured_verdicts
from vllm_workbook.inside.compat import TESTED


def search(answers):
    asked = []
    return find_change(range(len(answers)), lambda index: asked.append(index) or answers[index]), asked


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from(["good", "bad", None]), max_size=12))
def test_a_change_is_between_two_answers_that_differ_with_none_between_them(answers):
    change, asked = search(answers)
    assert len(asked) == len(set(asked))
    judged = [answer for answer in answers if answer]
    assert (change is not None) == (bool(judged) and judged[0] != judged[-1])
    if change:
        before, after = change
        assert {answers[before], answers[after]} == {"good", "bad"}
        assert not any(answers[before + 1 : after])
        assert set(range(before, after + 1)) <= set(asked)


@pytest.mark.parametrize("kinds", [("good", "bad"), ("bad", "good")])
@pytest.mark.parametrize("first_changed", range(1, 8))
def test_eight_releases_take_five_runs_in_either_direction_and_the_ends_come_first(kinds, first_changed):
    change, asked = search([kinds[index >= first_changed] for index in range(8)])
    assert change == (first_changed - 1, first_changed)
    assert asked[:2] == [0, 7] and len(asked) <= 5


@pytest.mark.parametrize(
    ("text", "releases"),
    [
        ("0.28.0..0.30.0", "0.28.0 0.29.0 0.30.0"),
        ("v0.30...v0.28", "0.28.0 0.29.0 0.30.0"),
        ("0.35.0", "0.35.0"),
        ("0.35.0, 0.11.0..0.11.2,0.11.1", "0.11.0 0.11.1 0.11.2 0.35.0"),
    ],
)
def test_ranges(text, releases):
    assert " ".join(map(str, find_releases(text))) == releases


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["matrix", "--releases", "0.28.0.."], "takes a range"),
        (["matrix", "--releases", "0.28.0..0.30.9"], "The nearest are"),
        (["matrix", "pool-minimun", "--releases", "0.28.0"], "Did you mean pool-minimum?"),
        (["matrix", "gone.py", "--releases", "0.28.0"], "Cannot read the script"),
        (["matrix", "--releases", "0.28.0", "--symptom", "x"], "is for scripts"),
        (["matrix", "--releases", "0.28.0", "--disk", "5"], "more than --disk"),
        (["matrix", "--releases", "0.28.0", "--disk", "nan"], "number of gigabytes"),
        (["matrix", "--releases", "0.28.0", "--jobs", "0"], "at least 1"),
        (["bisect", "pool-minimum", "--releases", "0.28.0"], "is one release"),
        (["bisect", "pool-minimum"], "either --releases"),
        (["bisect", "pool-minimum", "--commits", "nowhere@a..b"], "not the top of a git checkout"),
        (["list", "--vllm", "."], "audit ."),
        (["run", "pool-minimum", "--no-fix", "--upstream-tests", "tests/a.py"], "no fix is in play"),
        (["run", "--upstream-tests", "tests/a.py", "../b.py", "pool-minimum"], "'../b.py' is not under"),
        (["run", "--upstream-tests=tests/a.py", "../b.py", "pool-minimum"], "'../b.py' is not under"),
    ],
)
def test_bad_input_gets_one_message_before_anything_is_installed(tmp_path, arguments, words):
    done = workbook(*arguments, cwd=tmp_path, env={"VLLM_WORKBOOK_CACHE": str(tmp_path / "cache"), "UV_OFFLINE": "1"})
    [message] = done.stderr.splitlines()
    assert (done.returncode, words in message) == (2, True), message
    assert not list(tmp_path.glob("cache/builds/*"))


def test_a_release_that_cannot_be_installed_is_inconclusive_and_is_tried_again(tmp_path):
    env = {"VLLM_WORKBOOK_CACHE": str(tmp_path / "cache"), "UV_OFFLINE": "1"}
    for _ in range(2):
        done = workbook("matrix", "pool-minimum", "--releases", "0.28.0", cwd=tmp_path, env=env)
        assert (done.returncode, "Could not install" in done.stderr) == (125, True)
    assert (tmp_path / "out/matrix.csv").read_text() == "defect,vllm,verdict\npool-minimum,0.28.0,inconclusive\n"
    assert not list(tmp_path.glob("cache/builds/*")) + list(tmp_path.glob("cache/loans/*"))


def test_a_build_whose_removal_was_interrupted_is_removed_on_resuming(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_WORKBOOK_CACHE", str(tmp_path))
    for name, marker in {"lent": TemporaryBuilds(tmp_path, 11)._downloads.name, "kept": ""}.items():
        (tmp_path / "builds" / name).mkdir(parents=True)
        (tmp_path / "builds" / name / "ready").write_text(marker)
        (tmp_path / "builds" / name / "large.so").touch()
    with monkeypatch.context() as killed, pytest.raises(SystemExit):
        killed.setattr("shutil.rmtree", lambda *_, **__: sys.exit())
        TemporaryBuilds(tmp_path, 11).settle()
    TemporaryBuilds(tmp_path, 11)._make_room()
    assert list(tmp_path.rglob("large.so")) == [tmp_path / "builds/kept/large.so"]


def test_the_published_map_is_whole_and_agrees_with_the_catalogue():
    verdicts = measured_verdicts()
    names = {name for name, _ in verdicts}
    assert notebook_defects().keys() <= names <= defects().keys()  # a new script needs no fresh map
    wanted = {(name, str(release)) for name in names for release in find_releases("..".join(TESTED[-1]))}
    wanted |= {("priority-preemption", str(release)) for release in find_releases("0.11.0..0.11.2")}
    assert verdicts.keys() == wanted
    assert set(verdicts.values()) <= {"reproduced", "not-reproduced", "lacks-feature"}
    assert {verdicts[name, defects()[name].release] for name in names} == {"reproduced"}


def test_each_open_defect_pins_the_newest_release_and_its_fix_works_there():
    newest = TESTED[-1][1]
    still_there = [name for name in defects() if measured_verdicts().get((name, newest)) == "reproduced"]
    assert {defects()[name].release for name in still_there} == {newest}
    assert measured_verdicts(FIXES) == {(name, newest): "fix-confirmed" for name in still_there}


@pytest.mark.build
def test_each_fix_applies_to_the_release_that_it_pins():
    for defect in defects().values():
        assert applies(build_of(defect.release), read_patch(defect.patch("fix", defect.release))), defect.id


def test_the_docs_show_the_published_map():
    assert runpy.run_path(ROOT / "scripts/publish_map.py")["map_table"]() in (ROOT / "docs/map.md").read_text()


def test_list_answers_from_the_map_with_no_network(tmp_path):
    lines = workbook("list", "--vllm", "0.11", cwd=tmp_path, env={"UV_OFFLINE": "1"}).stdout.splitlines()
    assert lines[1].split()[:3] == ["lora-same-name", "not", "measured"]
    assert lines[2].split()[:2] == ["priority-preemption", "reproduced"]
