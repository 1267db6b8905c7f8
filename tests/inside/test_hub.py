"""What is fetched from the Hub, against a server on loopback that answers as its API does."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import result_in, workbook
from vllm_workbook.inside.miniature.fitting import loaded_size
from vllm_workbook.inside.miniature.hub import one_format

COMMIT = "a" * 40
FILES = {
    "only-bin": {"pytorch_model.bin": 2, "training_args.bin": 2},
    "two-formats": {"model.safetensors": 2, "consolidated.safetensors": 2, "pytorch_model.bin": 2},
    "huge": {"model.safetensors": 10**15},
}
REFUSALS = {"gated": (403, "GatedRepo"), "missing": (404, "RepoNotFound"), "busy": (429, "")}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        name, _, rest = self.path.partition("/made-up/")[2].partition("?")[0].partition("/")
        sizes = {"config.json": 2} | FILES.get(name, {})
        status, code = REFUSALS.get(name, (200, ""))
        body = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": file} for file in sizes]}
        if rest.startswith("tree"):
            body = [{"type": "file", "path": file, "size": size, "oid": file} for file, size in sizes.items()]
        content = json.dumps({} if rest.startswith("resolve") else body).encode()
        self.send_response(status)
        headers = {
            "X-Error-Code": code,
            "X-Repo-Commit": COMMIT,
            "ETag": hashlib.sha1(rest.encode()).hexdigest(),
            "Retry-After": 0,
        }
        for header, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(header, str(value))
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    do_HEAD = do_GET


FETCH = """
import sys
from vllm_workbook.system.hub import fetch
for name in sys.argv[1:]:
    try:
        print(sorted(path.name for path in fetch("made-up/" + name, "config.json").iterdir()))
    except Exception as error:
        print(error)
"""


def test_one_format_is_fetched_and_each_refusal_names_its_cause(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "HF_TOKEN": "x"}
        done = subprocess.run(
            [sys.executable, "-c", FETCH, *FILES, *REFUSALS], env=os.environ | variables, capture_output=True, text=True
        )
        server.shutdown()
    expected = [
        "['config.json', 'pytorch_model.bin']",
        "['config.json', 'model.safetensors']",
        "needs 1000000 GB of disk",
    ]
    expected += ["your token has no access", "no such model", "rate limit"]
    for line, words in zip(done.stdout.splitlines(), expected, strict=True):
        assert words in line


def test_sizes_of_weights():
    assert one_format({"consolidated.safetensors": 5, "params.json": 1}) == {"consolidated.safetensors": 5}
    assert one_format({"m-q4_k_m.gguf": 4, "m-Q8_0.gguf": 8}, "Q4_K_M") == {"m-q4_k_m.gguf": 4}
    assert [loaded_size(8, "float32", "torch.float16"), loaded_size(8, "float32", "torch.float32")] == [4, 8]


MINIATURES = """\
import json, sys, tempfile
from vllm import EngineArgs
if sys.argv[1] == "mistral":
    sizes = dict(dim=4096, n_layers=32, head_dim=128, hidden_dim=14336, n_heads=32, n_kv_heads=8, norm_eps=1e-5)
    with open((folder := tempfile.mkdtemp()) + "/params.json", "w") as file:
        json.dump(sizes | dict(vocab_size=512, max_position_embeddings=128), file)
    arguments = EngineArgs(folder, skip_tokenizer_init=True)
else:
    arguments = EngineArgs("made-up/distilgpt2-GGUF:Q4_K_M", tokenizer="distilbert/distilgpt2")
assert arguments.create_model_config().hf_config.num_hidden_layers == 2
"""


@pytest.mark.build
@pytest.mark.full
@pytest.mark.parametrize("kind", ["mistral", "gguf"])
def test_a_repository_with_no_config_json_has_a_miniature(tmp_path, kind):
    (tmp_path / "s.py").write_text(MINIATURES)
    done = workbook("check", "s.py", "--vllm", "0.36.0", "--miniature", "--", kind, cwd=tmp_path)
    assert (done.returncode, len(result_in(tmp_path / "out")["arms"][0]["miniatures"])) == (0, 1), done.stdout
