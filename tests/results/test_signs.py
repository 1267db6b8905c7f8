"""A secret is known by where it stands."""

import zipfile

import pytest

from tests.bundle.test_write import stored
from tests.support import CALLS_VLLM, workbook
from vllm_workbook.bundle.write import write_bundle
from vllm_workbook.results.signs import secret_arguments, secrets_in
from vllm_workbook.runner.openings import opened_among
from vllm_workbook.system.ownership import write_ours


def everything_in(archive):
    with zipfile.ZipFile(archive) as opened:
        return "\n".join(opened.read(name).decode() for name in opened.namelist())


PLACES = [
    "VLLM_API_KEY=plum vllm serve m",
    "export HF_TOKEN='plum'",
    "vllm serve m --api-key first plum --port 1",
    "vllm serve m \\\n  --api-key first \\\n  plum",
    "vllm serve --hf-token plum org/model",
    '["--api-key", "first", "plum", "--port"]',
    '{"password": "plum"}',
    "{'api_key': ['first', 'plum']}",
    'OpenAI(api_key="plum")',
    'os.environ["VLLM_API_KEY"] = "plum"',
    'os.getenv("OPENAI_API_KEY", "plum")',
    'AutoTokenizer.from_pretrained("m", token="plum")',
    'get(url, auth=("me", "plum"))',
    "curl -H 'Authorization: Basic plum' localhost",
    '{"Authorization": "Bearer plum"}',
    "curl -s \\\n -u me:plum localhost",
]


@pytest.mark.parametrize("text", PLACES)
def test_a_plain_word_in_a_secret_s_place_reaches_no_shared_file(tmp_path, text):
    assert set(secrets_in(text)) - {"first"} == {"plum"}
    write_bundle(stored(tmp_path, script=f"plum = 1\nprint(plum, r'''{text} ''')\n", log="It said plum.\n"))
    shared = everything_in(tmp_path / "evidence.zip").replace("plum = 1\nprint(plum, ", "")
    assert "plum" not in shared and "REDACTED-" in shared


@pytest.mark.parametrize(
    "text",
    [
        '{"token": "Hello", "eos_token": "end"}, max_tokens=4, key="name"',
        "OpenAI(api_key=key); api_key='EMPTY'; VLLM_API_KEY=$KEY; f'Authorization: Bearer {key}'",
        "Give --api-key to the server.",
        'EOS_TOKEN = "end"',
    ],
)
def test_what_only_sounds_like_one_is_left(text):
    assert secrets_in(text) == []


def test_only_an_option_that_takes_several_values_has_several_secrets():
    assert secret_arguments(["--api-key", "one", "two", "--hf-token", "three", "model"]) == ["one", "two", "three"]


def test_only_files_that_were_opened_count(tmp_path):
    for name in ("read.json", "named.json"):
        (tmp_path / name).touch()
    with opened_among(tmp_path, ["named.json", "read.json", "absent.json"]) as opened:
        for _ in range(100):
            (tmp_path / "read.json").read_text()
    assert opened == ["read.json"]


@pytest.mark.build
def test_a_bundle_names_no_private_folder_and_lists_the_files_that_ran(tmp_path):
    (folder := tmp_path / "big-customer").mkdir()
    files = {"used.txt": "wanted", "notes.txt": "for my eyes", "s.py": CALLS_VLLM + "print(__file__)\n"}
    files["s.sh"] = "# See notes.txt.\ncat used.txt\npwd\npython s.py\n"
    for name, text in files.items():
        (folder / name).write_text(text)
    workbook("check", "s.sh", "--vllm", "0.30.0", "--out", tmp_path / "out", cwd=folder)
    assert "Your files in the bundle: s.py, s.sh, used.txt." in workbook("bundle", "out", cwd=tmp_path).stdout
    shared = everything_in(tmp_path / "out/evidence.zip")
    assert "big-customer" not in shared and "for my eyes" not in shared


def test_a_secret_of_letters_alone_is_removed_from_inside_an_address(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "madeupword")
    log = "GET /a/madeupword/b and /a/madeupandmuchlonger/b\n"
    write_bundle(stored(tmp_path, script='password = "madeupandmuchlonger"\n', log=log))
    assert "madeup" not in everything_in(tmp_path / "evidence.zip")


def test_a_log_that_has_become_a_link_is_not_packed(tmp_path):
    log = write_ours(stored(tmp_path), "logs/kernel.log", "ours")
    (tmp_path / "private").write_text("for my eyes")
    log.unlink()
    log.symlink_to(tmp_path / "private")
    write_bundle(tmp_path)
    assert "for my eyes" not in everything_in(tmp_path / "evidence.zip")
