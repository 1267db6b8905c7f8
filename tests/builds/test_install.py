import base64
import hashlib
import re
import shutil
import sys
from collections import namedtuple

import pytest

from vllm_workbook.builds import install
from vllm_workbook.builds.record import differences
from vllm_workbook.builds.sources import find
from vllm_workbook.catalogue.entries import defects
from vllm_workbook.errors import InputError, SetupError


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_WORKBOOK_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("name", ["0.30", "v0.30.0", "vllm==0.30.0", " 0.30.0 "])
def test_spellings_of_a_release(name):
    assert str(find(name)) == "0.30.0"


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("0.30.7", "nearest are 0.29.0, 0.30.0, 0.31.0, 0.32.0"),
        ("newest", "not a vLLM release"),
        ("/no/such/python", "no checkout or Python interpreter"),
        (sys.executable, "has no vLLM"),
        (__file__, "not a Python interpreter"),
    ],
)
def test_bad_builds(name, words):
    with pytest.raises(InputError, match=words):
        find(name)


def test_every_pinned_release_is_locked_with_hashes_and_no_address():
    for defect in defects().values():
        lock = install.lock_file(find(defect.release)).read_text()
        assert f"\nvllm=={defect.release} " in lock
        assert "://" not in lock
        assert all("--hash=sha256:" in entry for entry in re.split(r"\n(?=\w)", lock))


def test_too_little_space_is_refused_before_installing(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("usage", "free")(2 * 10**9))
    with pytest.raises(SetupError, match=r"2\.0 GB free"):
        install.install(find("0.30.0"))


def test_an_interrupted_install_is_not_used_and_a_failed_one_leaves_nothing(monkeypatch):
    release = find("0.30.0")
    folder = install.build_folder(release)
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/python").touch()
    assert not install.is_installed(release)
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setattr(install, "NEEDED_BYTES", 0)
    with pytest.raises(SetupError, match=r"Could not install vLLM 0\.30\.0"):
        install.install(release)
    assert not folder.exists()


def test_record_sees_changed_removed_and_added_files(tmp_path):
    (package := tmp_path / "vllm").mkdir()
    assert differences(package) is None
    digest = base64.urlsafe_b64encode(hashlib.sha256(b"x").digest()).decode().rstrip("=")
    (tmp_path / "vllm-1.dist-info").mkdir()
    (tmp_path / "vllm-1.dist-info/RECORD").write_text("".join(f"vllm/{n}.py,sha256={digest},1\n" for n in "abc"))
    for name in "abc":
        (package / f"{name}.py").write_text("x")
    assert differences(package) == []
    (package / "a.py").write_text("y")
    (package / "b.py").rename(package / "d.py")
    assert differences(package) == ["vllm/a.py", "vllm/b.py", "vllm/d.py"]


def test_gits_own_error_is_passed_on(tmp_path):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm/__init__.py").touch()
    (tmp_path / ".git").write_text("not a repository")
    with pytest.raises(SetupError, match="invalid gitfile format"):
        find(f"{tmp_path}@main")
