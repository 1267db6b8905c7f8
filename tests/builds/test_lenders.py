"""Which release lends a checkout its dependencies, and what is added to them."""

import json
import random

import pytest

from tests.repositories import commit, git, start_repository
from tests.support import CALLS_VLLM, build_of, result_in, workbook
from vllm_workbook.builds.gains import read_requirements
from vllm_workbook.builds.install import locked_releases
from vllm_workbook.builds.likeness import Fingerprint, fingerprint_of_wheel, known_fingerprints
from vllm_workbook.builds.releases import find_releases, known_releases
from vllm_workbook.builds.sources import find, obtain
from vllm_workbook.errors import InputError


@pytest.fixture(scope="module")
def main(tmp_path_factory):
    """0.36.0's sources with 800 files changed, a tag that is months old, and a requirement that it lacks."""
    folder = start_repository(tmp_path_factory.mktemp("main"), "0.36.0")
    commit(folder, "first")
    git(folder, "tag", "v0.30.1rc0")
    for path in random.Random(0).sample(sorted(folder.glob("vllm/**/*.py")), 800):
        with path.open("a") as file:
            file.write("\n# changed\n")
    (folder / "requirements").mkdir()
    (folder / "requirements/common.txt").write_text("numpy  # it has this\nroman >= 4\n")
    (folder / "requirements/cuda.txt").write_text("-r common.txt\ntorch==2.14.0\nflashinfer-cubin==0.1\n")
    commit(folder, "second")
    return folder


def test_every_release_from_the_first_tested_one_has_a_fingerprint():
    assert list(known_fingerprints()) == find_releases(f"0.11.0..{known_releases()[-1]}")


@pytest.mark.build
@pytest.mark.parametrize("release", locked_releases(), ids=str)
def test_a_fingerprint_is_that_of_the_installed_wheel(release):
    assert fingerprint_of_wheel(build_of(str(release)).package.parent) == known_fingerprints()[release]


@pytest.mark.build
def test_a_checkout_borrows_by_what_it_holds_even_with_an_empty_cache(main, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_WORKBOOK_CACHE", str(tmp_path))
    assert [find(name).version for name in (str(main), f"{main}@HEAD", f"{main}@HEAD~")] == ["0.36.0"] * 3


def test_two_states_between_two_releases_borrow_from_one(monkeypatch, tmp_path):
    older, newer = known_releases()[-2:]
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm/__init__.py").touch()
    scores = {known_fingerprints()[older]: 0.7, known_fingerprints()[newer]: 0.71}
    monkeypatch.setenv("VLLM_WORKBOOK_CACHE", str(tmp_path))
    monkeypatch.setattr(Fingerprint, "likeness", lambda _, other: scores.get(other, 0))
    assert (find(str(tmp_path)).release, find(str(tmp_path), beside=older).release) == (newer, older)


def test_a_checkout_that_is_like_no_release_borrows_by_its_tag(tmp_path):
    (start_repository(tmp_path) / "vllm").mkdir()
    (tmp_path / "vllm/__init__.py").touch()
    commit(tmp_path, "old")
    git(tmp_path, "tag", "v0.9.2")
    assert find(str(tmp_path)).version == "0.9.2"


@pytest.mark.build
@pytest.mark.full
def test_what_it_has_gained_is_added_beside_the_build_and_comes_back_in_verify(main, tmp_path):
    (tmp_path / "s.py").write_text(CALLS_VLLM + "import roman\nassert roman.toRoman(4) == 'IV'\n")
    done = workbook("check", "s.py", "--vllm", main, cwd=tmp_path)
    result = result_in(tmp_path / "out")
    assert (done.returncode, result["caveats"]) == (0, []), done.stdout
    assert result["environment"]["Gained packages"].startswith("roman==")
    assert not list(build_of("0.36.0").package.parent.glob("roman*"))
    workbook("bundle", "out", cwd=tmp_path)
    done = workbook("verify", "out/evidence.zip", "--out", "again", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads((tmp_path / "again/result.json").read_text())["verdict"] == "not-reproduced"


@pytest.mark.build
def test_another_torch_is_not_installed_and_is_warned_of(tmp_path):
    (tmp_path / "requirements.txt").write_text("torch==2.99.0")
    build = obtain(find(f"0.36.0+{tmp_path / 'requirements.txt'}"))
    assert build.requirements == () and "asks for torch==2.99.0, and runs with 2.14.0" in build.caveats[0]


def test_requirements_as_people_save_them():
    text = "\ufeff# pinned\r\n--extra-index-url x\r\nlark == 1.2.2\t# why\r\n\r\n"
    assert list(map(str, read_requirements({"a.txt": text.encode()}))) == ["lark==1.2.2"]
    with pytest.raises(InputError, match=r"a\.txt has a line that is not a requirement: '<<<<<<< HEAD'"):
        read_requirements({"a.txt": b"<<<<<<< HEAD"})
