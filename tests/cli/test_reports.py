"""What a report needs beside its script. tests/judging/report_cases.py has the verdicts of servers and shells."""

import hashlib
import http.server
import json
import re
import shlex
import subprocess
import threading

import pytest

from tests.experiment.test_upstream_tests import FIX
from tests.support import CALLS_VLLM, COMMAND, ROOT, build_of, result_in, workbook
from vllm_workbook.builds.record import differences
from vllm_workbook.builds.sources import find


def test_a_version_with_a_variant_is_its_release():
    assert find("0.36.0+cu129") == find("0.36.0")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "Name a script"),
        (["--serve", "ollama serve"], "takes `vllm serve"),
        (["open.sh"], "bash cannot read"),
        (["fine.sh", "--with", "two words"], "takes a package"),
        (["fine.sh", "--with", "torch"], "cannot replace torch"),
        (["fine.sh", "--reply", "a" * 100_001], "over the limit"),
        (["fine.sh", "--issue", "soon"], "number or the address"),
    ],
    ids=range(7),
)
def test_bad_input_is_refused_before_anything_is_installed(tmp_path, words, said):
    (tmp_path / "open.sh").write_text("if true; then\n")
    (tmp_path / "fine.sh").write_text("true\n")
    env = {"VLLM_WORKBOOK_CACHE": str(tmp_path / "cache"), "UV_OFFLINE": "1"}
    done = workbook("check", *words, "--vllm", "0.36.0", cwd=tmp_path, env=env)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr


@pytest.mark.build
def test_a_missing_package_is_named_and_can_be_added_beside_the_build(tmp_path):
    (tmp_path / "s.py").write_text(CALLS_VLLM + "import roman\nassert roman.toRoman(4) == 'IV'\n")
    done = workbook("check", "s.py", "--vllm", "0.30.0", cwd=tmp_path)
    assert (done.returncode, "roman" in done.stdout, "--with" in done.stdout) == (125, True, True)
    assert workbook("check", "s.py", "--vllm", "0.30.0", "--with", "roman", cwd=tmp_path).returncode == 0
    assert result_in(tmp_path / "out")["environment"]["Added packages"].startswith("roman-")
    package = build_of("0.30.0").package
    assert not list(package.parent.glob("roman*")) and differences(package) == []


@pytest.mark.build
@pytest.mark.full
def test_a_test_that_only_the_patch_adds_is_the_reproduction(tmp_path):
    test = "tests/utils_/test_argparse_config.py::test_config_with_equals_sign"
    done = workbook("check", test, "--vllm", "0.36.0", "--patch", FIX, cwd=tmp_path)
    assert (done.returncode, result_in(tmp_path / "out")["verdict"]) == (0, "fix-confirmed"), done.stdout
    workbook("bundle", "out", cwd=tmp_path)
    assert re.search(r"(?m)^1 passed.* in [\d.]+s", (tmp_path / "out/pr-comment.md").read_text())
    assert workbook("verify", "out/evidence.zip", "--out", "again", cwd=tmp_path).returncode == 0


@pytest.fixture
def hub(tmp_path):
    """A Hub on loopback, with a gated model and one of 900 TB. It lists the files that were downloaded."""
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "vocab_size": 64, "num_hidden_layers": 2}
    index = {"metadata": {"total_size": 9 * 10**14}, "weight_map": {"a": "model-1.safetensors"}}
    files, asked = {"config.json": config, "model.safetensors.index.json": index}, []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.partition("?")[0].rpartition("/")[2]
            if self.command == "GET" and "Range" not in self.headers:  # vLLM reads the weights' header for their type
                asked.append(name)
            listing = [{"type": "file", "path": each, "size": 1, "oid": "0"} for each in files]
            listing.append({"type": "file", "path": "model-1.safetensors", "size": 9 * 10**14, "oid": "0"})
            content = listing if "/tree/" in self.path else files.get(name)
            status, code = (200, "") if content else (404, "EntryNotFound")
            if "gated" in self.path:
                status, code = 401, "GatedRepo"
            body = json.dumps(content or {}).encode()
            self.send_response(status)
            tag = hashlib.sha1(body).hexdigest()
            headers = {"X-Error-Code": code, "X-Repo-Commit": "a" * 40, "ETag": tag, "Content-Length": len(body)}
            for header, value in headers.items():
                self.send_header(header, str(value))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hub")}, asked
        server.shutdown()


@pytest.mark.build
@pytest.mark.full
@pytest.mark.parametrize(
    ("model", "cause", "remedy"), [("org/huge", "too-large", "--miniature"), ("org/gated", "no-model", "HF_TOKEN")]
)
def test_a_model_that_cannot_run_here_says_what_is_needed(tmp_path, hub, model, cause, remedy):
    env, asked = hub
    serve = f"vllm serve {model} --skip-tokenizer-init --max-model-len 64"
    done = workbook("check", "--serve", serve, "--vllm", "0.36.0", cwd=tmp_path, env=env)
    assert (result_in(tmp_path / "out")["cause"], remedy in done.stdout) == (cause, True), done.stdout
    assert model.partition("/")[2] in asked and "model-1.safetensors" not in asked


@pytest.mark.build
def test_the_readme_s_report_is_reproduced(tmp_path):
    section = (ROOT / "README.md").read_text().partition("## Take a report as it was filed")[2]
    commands = re.search(r"(?s)```sh\n(.*?)```", section)[1].replace("vllm-workbook", shlex.join(COMMAND))
    done = subprocess.run(["bash", "-c", commands], cwd=tmp_path, capture_output=True, text=True)
    result = result_in(tmp_path / "out")
    assert result["verdict"] == "reproduced", done.stdout
    [exchange] = result["arms"][0]["exchanges"]
    assert "ends with </tool_call>" in json.loads(exchange["response"])["choices"][0]["message"]["content"]
    page = (tmp_path / "out/report.html").read_text()
    assert "/v1/chat/completions" in page and "seeded random weights" in page
