"""`--vllm nightly` and `--vllm COMMIT`, against a stand-in for upstream's host."""

import importlib.metadata
import shutil
from pathlib import Path

import pytest

from tests.judging.cases import ENGINE
from tests.support import build_of, result_in, workbook
from tests.wheel_host import LAGGING, wheel_host
from vllm_workbook.builds.sources import find, label_of, name_of, obtain
from vllm_workbook.builds.support import caveats_of
from vllm_workbook.campaigns.commits import Commit, as_wheels
from vllm_workbook.errors import InputError, SetupError
from vllm_workbook.system.files import sha256_of

FIRST, SECOND, ABSENT = "1a" * 20, "2b" * 20, "3c" * 20
FILES = {"vllm/__init__.py": b""}


@pytest.fixture
def host(tmp_path, monkeypatch):
    with wheel_host(tmp_path / "host") as started:
        for name, value in started.variables.items():
            monkeypatch.setenv(name, value)
        yield started


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_WORKBOOK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("vllm_workbook.builds.install.has_upload_times", lambda _: False)
    monkeypatch.setattr("vllm_workbook.builds.install.NEEDED_BYTES", 0)


@pytest.mark.parametrize(
    "name",
    ["nightly", " Nightly", FIRST, FIRST.upper(), FIRST[:9], f"{LAGGING}+g{FIRST[:9]}", f"0.1.dev5+g{FIRST[:9]}.cu132"],
)
def test_each_way_of_naming_a_commit_is_pinned_to_it(host, own_cache, name):
    host.publish(FIRST, FILES)
    assert (name_of(find(name)), label_of(find(name))) == (FIRST, f"commit {FIRST[:12]}")


def test_a_wheel_is_installed_once_and_then_needs_no_host(host, own_cache):
    wheel = host.publish(FIRST, FILES)
    build = obtain(find("nightly"))
    assert FIRST in build.origin and sha256_of(wheel) in build.origin
    assert build.check_integrity() == "every file matches the wheel's RECORD"
    assert f"not tested on commit {FIRST[:12]}" in caveats_of(build)[0]
    host.publish(SECOND, FILES)
    assert name_of(find("nightly")) == FIRST  # one command stays on one commit
    shutil.rmtree(host.root)
    assert obtain(find(FIRST)) == obtain(find(FIRST[:7])) == build


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (ABSENT, r"no wheel for commit 3c3c.*nearest release is 0\.33\.0"),  # by GitHub's date
        (f"{LAGGING}+g{ABSENT[:9]}", r"no wheel for commit 3c3c.*nearest release is 0\.33\.0"),
        ("0.35.1rc1.dev42+gabcdef1", r"upstream has no such commit.*nearest release is 0\.35\.0"),
        (SECOND, r"no wheel for commit 2b2b\w+ on .*nearest release is 0\.36\.0"),
    ],
)
def test_where_there_is_no_wheel_the_nearest_release_is_named(host, own_cache, name, words):
    host.tell_of(ABSENT, "2026-11-05")
    host.publish(SECOND, FILES, machine="riscv64")
    with pytest.raises(InputError, match=words):
        find(name)


@pytest.mark.parametrize("path", [f"../../{SECOND}/vllm-1-py3-none-any.whl", "file:///vllm-1-py3-none-any.whl", "x"])
def test_an_index_cannot_lead_to_another_commit_or_place(host, own_cache, path):
    entry = {"package_name": "vllm", "platform_tag": "x86_64 aarch64", "path": path}
    host.write(f"{FIRST}/vllm/metadata.json", [entry])
    with pytest.raises(SetupError, match="leads to"):
        find(FIRST)


def test_a_damaged_wheel_leaves_no_build(host, own_cache, tmp_path):
    host.publish(FIRST, FILES).write_text("<html>")
    with pytest.raises(SetupError, match="is not a wheel of vLLM"):
        obtain(find(FIRST))
    assert not list(tmp_path.glob("cache/builds/*"))


def test_a_report_of_a_development_version_is_drafted_for_its_commit(host, own_cache, tmp_path):
    host.publish(FIRST, FILES)
    for name, commit in {"had": FIRST, "lost": ABSENT}.items():
        (tmp_path / "issue.md").write_text(f"vLLM Version: 0.35.1rc1.dev42+g{commit[:9]}")
        done = workbook("new", name, "--from", "issue.md", cwd=tmp_path)
    assert FIRST in (tmp_path / "had.ipynb").read_text()
    assert "wheel could not be had. The nearest release is 0.35.0" in done.stdout


def test_a_bisection_on_a_gpu_takes_wheels_if_both_ends_have_one(host, own_cache):
    for commit in (FIRST, SECOND):
        host.publish(commit, FILES)
    commits = [Commit(number, each, "", Path("vllm")) for number, each in enumerate([FIRST, ABSENT, SECOND])]
    wheels, notes = as_wheels(commits)
    assert ([each.build for each in wheels], notes) == ([FIRST, ABSENT, SECOND], [])
    overlays, [note] = as_wheels(commits[:2])
    assert overlays[0].build == f"vllm@{FIRST}" and "a change to one cannot show" in note


@pytest.mark.build
@pytest.mark.full
def test_a_nightly_runs_an_engine_and_its_bundle_verifies_after_the_nightly_has_moved(host, tmp_path):
    site = build_of("0.36.0").package.parent
    [release] = importlib.metadata.distributions(name="vllm", path=[str(site)])
    names = [str(file) for file in release.files if file.parts[0] == "vllm" and file.suffix not in (".pyc", ".so")]
    files = {name: (site / name).read_bytes() for name in names}
    host.publish(FIRST, files, [each for each in release.requires if "extra ==" not in each])
    (tmp_path / "s.py").write_text(ENGINE % "")
    try:
        done = workbook("check", "s.py", "--vllm", "nightly", "--device", "cpu", cwd=tmp_path)
        result = result_in(tmp_path / "out")
        assert (result["verdict"], result["stock_build"]["release"]) == ("not-reproduced", FIRST), done.stdout
        assert result["arms"][0]["vllm"].startswith(LAGGING) and f"--vllm {FIRST}" in result["command"]
        assert result["caveats"][0].endswith("the nearest release, 0.36.0.")
        host.publish(SECOND, FILES)
        assert workbook("bundle", "out", cwd=tmp_path).returncode == 0
        assert workbook("verify", "out/evidence.zip", "--out", "again", cwd=tmp_path).returncode == 0
        assert result_in(tmp_path / "again")["stock_build"] == result["stock_build"]
    finally:
        shutil.rmtree(find(FIRST).folder, ignore_errors=True)
