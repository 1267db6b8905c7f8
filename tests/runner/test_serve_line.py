"""A server's command, in the forms that reports give it."""

import pytest

from vllm_workbook.errors import InputError
from vllm_workbook.runner.serve_line import ServeLine, read_serve_line

CLEAN = ServeLine({"VLLM_X": "1"}, ["vllm.entrypoints.cli.main", "serve", "org/model", "--max-model-len", "64"], 8001)


@pytest.mark.parametrize(
    "text",
    [
        "VLLM_X=1 vllm serve org/model --max-model-len 64 --port 8001",
        "$ VLLM_X=1 vllm serve org/model \\\n  --max-model-len 64 \\\n  --port=8001 --host 0.0.0.0",
        "$ VLLM_X=1 vllm serve org/model \\ \r\n  --max-model-len 64 \\\r\n  --port 8001 \\",
        "```bash\n# start it\nexport VLLM_X=1\nvllm serve org/model --max-model-len\xa064 --port 8001\n```",
        "(env) me@box:~$ CUDA_VISIBLE_DEVICES=6,7 VLLM_X=1 vllm serve org/model --max-model-len 64 --port 8001",
        "VLLM_X=1 nohup /opt/bin/vllm serve org/model --max-model-len 64 --port 8001 > log 2>&1 &",
        "VLLM_X=1 vllm serve ${NO_SUCH:-org/model} --max-model-len 64 --port 8001 | tee log",
        "docker run --gpus all -e VLLM_X=1 -p 1:2 vllm/vllm-openai:v0.35.0 org/model --max-model-len 64 --port 8001",
    ],
)
def test_each_form_gives_the_clean_command(text):
    assert read_serve_line(text) == CLEAN


def test_a_module_is_taken_as_it_is_and_json_is_left_alone():
    line = read_serve_line("""M=m python3 -m vllm.entrypoints.openai.api_server --model $M --x '{"$ref": "a b"}'""")
    assert line.words == ["vllm.entrypoints.openai.api_server", "--model", "m", "--x", '{"$ref": "a b"}']
    assert line.port == 8000


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "takes `vllm serve"),
        ("rm -r models", "takes `vllm serve"),
        ("vllm serve 'model", "no closing quotation"),
        ("vllm serve model && curl localhost", "one command"),
        ("vllm serve $NO_SUCH_VARIABLE", "which is not set"),
        ("vllm serve model --port http", "not a port"),
        ("vllm serve model --uds /a/socket", "there is none"),
        ("docker run their/image --model m", "not vLLM's own image"),
    ],
)
def test_what_cannot_be_started_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        read_serve_line(text)
