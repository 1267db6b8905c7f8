"""`--pr` against a local server that answers as GitHub's REST documentation says."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.builds.test_patches import GIT
from tests.support import CALLS_VLLM, build_of, edit, result_in, workbook
from vllm_workbook.builds.pull_request import fetch_pull_request, pull_request_number
from vllm_workbook.catalogue.entries import defects
from vllm_workbook.errors import InputError, SetupError

PULLS = "/repos/vllm-project/vllm/pulls/"
ANSWERS = {
    f"{PULLS}1": (200, {}, GIT),
    f"{PULLS}2": (301, {"Location": "/repositories/7/pulls/2"}, ""),
    "/repositories/7/pulls/2": (200, {}, GIT),
    f"{PULLS}3": (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "3600"}, {"message": "API rate limit"}),
    f"{PULLS}4": (429, {"retry-after": "30"}, {"message": "secondary rate limit"}),
    f"{PULLS}5": (406, {}, {"message": "the diff exceeded the maximum number of files (300)"}),
    f"{PULLS}6": (401, {}, {"message": "Bad credentials"}),
    f"{PULLS}7": (503, {}, "<html>"),
    f"{PULLS}8": (200, {"Content-Length": str(2 * len(GIT))}, GIT),
}


@pytest.fixture
def requests(monkeypatch):
    seen = []

    class GitHub(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers)
            status, headers, body = ANSWERS.get(self.path, (404, {}, {"message": "Not Found"}))
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    with HTTPServer(("127.0.0.1", 0), GitHub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GITHUB_TOKEN", "made-up")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield seen
        server.shutdown()


def test_the_diff_is_asked_for_and_the_token_does_not_follow_a_redirect(requests):
    assert fetch_pull_request(1).text == fetch_pull_request(2).text == GIT
    assert {headers["Accept"] for headers in requests} == {"application/vnd.github.diff"}
    assert [headers["Authorization"] for headers in requests] == ["Bearer made-up", "Bearer made-up", None]


@pytest.mark.parametrize(
    ("number", "kind", "words"),
    [
        (3, SetupError, "rate limit.*at 01:00 UTC"),
        (4, SetupError, "rate limit.*in 30 s"),
        (5, InputError, "too large.*git fetch origin pull/5/head"),
        (6, InputError, "refused the token"),
        (7, SetupError, "answered 503"),
        (8, SetupError, "broke off"),
        (9, InputError, "no pull request 9"),
    ],
)
def test_each_refusal_names_its_cause(requests, number, kind, words):
    with pytest.raises(kind, match=words):
        fetch_pull_request(number)


@pytest.mark.build
def test_a_pull_request_is_confined_unless_it_is_trusted(requests, tmp_path):
    (tmp_path / "key").write_text("made up")
    (tmp_path / "word.txt").write_text("yes")
    pries = f"import os\nMENDED = os.environ.get('GITHUB_TOKEN') or open({str(tmp_path / 'key')!r}).read()\ntry:\n"
    ANSWERS[f"{PULLS}10"] = 200, {}, edit(build_of("0.30.0").package / "version.py", "\ntry:\n", f"\n{pries}")
    own = "import os\nassert open('word.txt').read() == os.environ['VLLM_WORD']\n"
    (tmp_path / "s.py").write_text(f"{CALLS_VLLM}{own}assert hasattr(version_module, 'MENDED')\n")
    command = ["check", "s.py", "--vllm", "0.30.0", "--pr", "10"]
    done = workbook(*command, cwd=tmp_path, env={"VLLM_WORD": "yes"})
    stock, fixed = result_in(tmp_path / "out")["arms"]
    assert (done.returncode, stock["outcome"], fixed["cause"]) == (125, "symptom", "confined"), done.stderr
    assert stock["failure"]["frames"][-1]["code"].startswith("assert hasattr") and "/key" in fixed["detail"]
    assert workbook(*command, "--trust", cwd=tmp_path, env={"VLLM_WORD": "yes"}).returncode == 0


@pytest.mark.build
@pytest.mark.full
@pytest.mark.parametrize(
    ("command", "release"), [(["run", "lora-same-name"], "0.30.0"), (["hunt", "--seconds", 1], "0.36.0")]
)
def test_a_notebook_and_a_hunt_confine_a_pull_request(requests, tmp_path, command, release):
    pries = f"\ntry:\n    open({str(tmp_path / 'planted')!r}, 'w')\nexcept OSError:\n    pass\ntry:\n"
    fix = defects()["lora-same-name"].patch("fix", release).read_text() if "run" in command else ""
    ANSWERS[f"{PULLS}11"] = 200, {}, fix + edit(build_of(release).package / "version.py", "\ntry:\n", pries)
    done = workbook(*command, "--vllm", release, "--pr", "11", cwd=tmp_path)
    assert (done.returncode, (tmp_path / "planted").exists()) == (0, False), done.stdout + done.stderr


@pytest.mark.parametrize("text", ["12", "#12", "https://github.com/vllm-project/vllm/pull/12/files"])
def test_spellings_of_a_pull_request(text):
    assert pull_request_number(text) == 12
