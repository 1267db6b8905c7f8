"""The package index, as people set it up."""

from datetime import date

import pytest

from vllm_workbook.builds import releases
from vllm_workbook.builds.uv import uv, with_credentials


@pytest.mark.parametrize(
    "variables",
    [
        {"UV_DEFAULT_INDEX": "https://me:p%40ss@mirror.test/x"},
        {"UV_INDEX": "my-mirror=https://mirror.test/x", "UV_INDEX_MY_MIRROR_USERNAME": "me"},
        {"NETRC": "netrc"},
    ],
)
def test_a_download_has_the_login_that_uv_would_use(tmp_path, monkeypatch, variables):
    (tmp_path / "netrc").write_text("machine mirror.test login me password p@ss\ndefault login a password b\n")
    monkeypatch.chdir(tmp_path)
    for name, value in (variables | {"UV_INDEX_MY_MIRROR_PASSWORD": "p@ss"}).items():
        monkeypatch.setenv(name, value)
    assert with_credentials("https://mirror.test/a") == "https://me:p%40ss@mirror.test/a"
    assert with_credentials("https://other.test/a") == "https://other.test/a"


def test_a_cache_inside_a_project_does_not_take_its_settings(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[tool.uv]\nrequired-version = "==0.0.1"\n')
    monkeypatch.setenv("VLLM_WORKBOOK_CACHE", str(tmp_path / "cache"))
    assert uv("cache", "dir").strip() == str(tmp_path / "cache/uv")


def test_a_backport_that_the_table_lacks_is_looked_up(monkeypatch):
    backport = releases.Release(releases.Version("0.34.1"), date(2027, 1, 1))
    monkeypatch.setattr(releases, "_ask_index", {"vllm==0.34.1": backport}.get)
    assert releases.find_release("0.34.1") == backport
