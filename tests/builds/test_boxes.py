"""Installs and checkouts on the boxes that have a GPU: Docker images, mirrors, mounts and distributions' Pythons."""

import base64
import hashlib
import io
import os
import platform
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support import workbook
from vllm_workbook.builds import install, requirements
from vllm_workbook.builds.sources import find, obtain
from vllm_workbook.builds.upstream_tree import lay_tests
from vllm_workbook.builds.uv import uv
from vllm_workbook.errors import SetupError
from vllm_workbook.inside.settings import environment

RELEASE = "0.29.0"  # it has no lock


def tiny_wheel():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as wheel:
        info = f"vllm-{RELEASE}.dist-info"
        wheel.writestr("vllm/__init__.py", "")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: vllm\nVersion: {RELEASE}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", f"vllm/__init__.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n")
    return buffer.getvalue()


def tiny_sdist():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name in ("tests/test_a.py", "tests/../../escaped.py", "vllm/left_out.py"):
            tar.addfile(tarfile.TarInfo(f"vllm-{RELEASE}/{name}"), io.BytesIO())
    return buffer.getvalue()


FILES = {f"vllm-{RELEASE}-py3-none-any.whl": tiny_wheel(), f"vllm-{RELEASE}.tar.gz": tiny_sdist()}


class Mirror(BaseHTTPRequestHandler):
    """It wants a password, and gives no upload times, and only MD5 for the sources. Its `vllm` is empty."""

    def do_GET(self):
        allowed = self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:made@up').decode()}"
        kinds = zip(FILES.items(), ("sha256", "md5"), strict=True)
        links = [f'<a href="/files/{n}#{k}={hashlib.new(k, c).hexdigest()}">{n}</a>' for (n, c), k in kinds]
        body = FILES.get(self.path.rpartition("/")[2], "".join(links).encode()) if allowed else b""
        self.send_response(200 if allowed else 401)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_WORKBOOK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(install, "NEEDED_BYTES", 0)


@pytest.fixture
def mirror(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("PIP_INDEX_URL", f"http://me:made%40up@127.0.0.1:{server.server_port}/simple")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield
        server.shutdown()


@pytest.mark.full
def test_a_mirror_with_a_password_and_no_upload_times_serves_a_release_and_its_tests(mirror, tmp_path):
    assert "with the newest dependencies" in obtain(find(RELEASE)).origin
    lay_tests(find(RELEASE), [], ["tests/test_a.py"], tmp_path / "tree")
    assert [path.name for path in (tmp_path / "cache/sources").rglob("*.py")] == ["test_a.py"]


def test_the_docker_images_variables_do_not_reach_a_hashed_lock(mirror, tmp_path, monkeypatch):
    lock = tmp_path / "lock.txt"
    lock.write_text(uv("pip", "compile", "--quiet", "--generate-hashes", "-", stdin="vllm"))
    monkeypatch.setattr(install, "lock_file", lambda _: lock)
    (tmp_path / "other.txt").write_text("vllm==9.9\n")
    image = {"UV_OVERRIDE": tmp_path / "other.txt", "UV_CONSTRAINT": tmp_path / "other.txt", "UV_LINK_MODE": "symlink"}
    for name, value in (image | {"UV_TORCH_BACKEND": "cu130", "UV_EXCLUDE_NEWER": "2020-01-01"}).items():
        monkeypatch.setenv(name, str(value))
    assert not (obtain(find(RELEASE)).package / "__init__.py").is_symlink()


@pytest.mark.parametrize(
    ("machine", "glibc", "why"), [("x86_64", "2.28", "need glibc 2.31"), ("ppc64le", "2.36", "on ppc64le")]
)
def test_a_machine_without_wheels_is_refused_before_the_install(monkeypatch, tmp_path, machine, glibc, why):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", glibc))
    with pytest.raises(SetupError, match=why):
        install.install(find("0.30.0"))
    assert not list(tmp_path.glob("cache/builds/*"))


def test_arm_has_wheels(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert requirements.why_no_wheels(find("0.30.0")) is None


@pytest.mark.parametrize(
    ("version", "serves"),
    [((3, 11, 0, "candidate", 1), False), ((3, 13, 1, "final", 0), True), ((3, 14, 0, "final", 0), False)],
)
def test_which_pythons_serve_builds(monkeypatch, version, serves):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", version)
        chosen = requirements.python_for_builds()
    assert (chosen == sys.executable) is serves


def test_without_git_a_run_stops_before_the_install(tmp_path):
    done = workbook("run", "lora-same-name", cwd=tmp_path, env={"PATH": str(tmp_path)})
    assert (done.returncode, "apt-get install git" in done.stderr, "Installing" in done.stderr) == (125, True, False)


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "fork/vllm").mkdir(parents=True)
    (tmp_path / "fork/vllm/__init__.py").touch()
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for words in ("init --quiet --initial-branch=main", "add .", "commit --quiet --message first", "tag v0.28.0"):
        subprocess.run([*git, *words.split()], cwd=tmp_path / "fork", check=True)
    return tmp_path / "fork"


def test_a_stale_tag_does_not_beat_the_version_file(checkout):
    assert find(str(checkout)).version == "0.28.0"
    (checkout / "vllm/_version.py").write_text("__version__ = version = '0.33.1.dev7'")
    assert find(str(checkout)).version == "0.33.0"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_a_mounted_checkout_of_another_owner_is_read(checkout):
    subprocess.run(["chown", "-R", "12345", checkout], check=True)
    assert find(f"{checkout}@main").commit.startswith("commit ")


def test_an_install_from_a_clone_with_no_tags_gets_the_newest_settings():
    assert environment("cpu", "0.1.dev1+g1234567", {}) == environment("cpu", "0.35.0", {})
