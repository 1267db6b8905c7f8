"""Which files a confined script gets, and which models."""

import json
import os
import subprocess
import sys

from vllm_workbook.confining.confinement import Confinement
from vllm_workbook.runner.given import give
from vllm_workbook.runner.source import Script
from vllm_workbook.runner.staging import Staging


def test_it_gets_what_it_names_or_imports_and_no_more(tmp_path):
    files = {
        "s.py": "import helper, vllm.x\nfrom tools import parse\n['./data/in.json', '.env', '../up.txt']",
        "helper.py": "open('words.txt')",
        "tools/__init__.py": "",
        "tools/parse.py": "",
        "data/in.json": "",
        "words.txt": "",
    }
    for name, text in (
        files | dict.fromkeys([".env", "notes.txt", "vllm/x.py", "data/other.json", "../up.txt"], "")
    ).items():
        (path := tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    confinement = Confinement()
    given = give(Script.read(tmp_path / "mine/s.py", (), tmp_path), confinement)
    assert {str(path.relative_to(given)) for path in given.rglob("*") if path.is_file()} == files.keys()


def test_a_drafted_client_gets_a_file_of_the_users_only_if_they_list_it(tmp_path):
    (tmp_path / "draft").mkdir()
    for name in ("body.json", "secrets.txt"):
        (tmp_path / name).touch()
    script = Script(
        tmp_path / "draft/c.sh",
        "curl -d @body.json; cat secrets.txt",
        (),
        tmp_path,
        staging=Staging(files=("body.json",)),
    )
    confinement = Confinement()
    assert sorted(path.name for path in give(script, confinement).iterdir()) == ["body.json", "c.sh"]


def test_the_mirror_serves_only_the_models_that_are_named(tmp_path):
    confinement = Confinement()
    confinement.allow_models_in(['LLM("distilbert/distilgpt2")'])
    code = "import sys, huggingface_hub as hub; print(open(hub.hf_hub_download(sys.argv[1], 'config.json')).read())"
    variables = {"HF_ENDPOINT": confinement.environ["HF_ENDPOINT"], "HF_HOME": str(tmp_path), "PATH": os.defpath}
    named, other = (
        subprocess.run([sys.executable, "-c", code, name], env=variables, capture_output=True, text=True)
        for name in ("distilbert/distilgpt2", "openai-community/gpt2")
    )
    assert json.loads(named.stdout)["model_type"] == "gpt2"
    assert other.returncode and confinement.new_refusals() == [
        "the model openai-community/gpt2, which it does not name in full"
    ]
