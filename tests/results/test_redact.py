import socket

import pytest

from vllm_workbook.report.excerpts import listing
from vllm_workbook.results.redact import redact_patch, redact_python, redact_tree, redactor


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("hf_" + "a" * 30, "<secret>"),
        ("Authorization: Bearer abc.def-123456", "Authorization: Bearer <secret>"),
        ("https://me:pw@example.org/", "https://<secret>@example.org/"),
        ("'api_key': ['a1b2c3d4e5f6g7']", "'api_key': ['<secret>']"),
        ("on gpu-box-7.lab, gpu-box-7 and gpu-box-70", "on <host>, <host> and gpu-box-70"),
        ("token = next_token_ids_v2[0]; max_tokens=4", "token = next_token_ids_v2[0]; max_tokens=4"),
    ],
)
def test_redaction(monkeypatch, text, clean):
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu-box-7.lab")
    assert redactor()(text) == clean


def test_a_secret_is_found_in_a_card_that_has_been_escaped():
    card = listing("s.py", [('API_KEY = "madeup1234567890abcd" <b>', "")])
    cleaned = redact_tree({"text/html": card.html.splitlines(True)}, redactor())["text/html"]
    assert "madeup" not in cleaned and "&lt;secret&gt;&quot; &lt;b&gt;" in cleaned


def test_a_host_name_is_removed_from_code_without_breaking_it(monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "server")
    assert (
        redact_python("server = 'on server'\nserver.x  # server", redactor())
        == "server = 'on <host>'\nserver.x  # <host>"
    )


def test_a_patch_loses_its_secrets_and_still_fits_the_code():
    hunk = '@@ -1,2 +1,3 @@\n key="fp8_dynamic_128",\n-quant_key=kFp8Static128Sym,\n+quant_key=kFp8Dynamic128Sym,\n'
    patch = "Subject: {0}\n--- a/vllm/x.py\n+++ b/vllm/x.py\n" + hunk + '+api_key="{1}",\n'
    cleaned = redact_patch(patch.format("hf_" + "a" * 30, "madeup1234567890"), redactor())
    assert cleaned == patch.format("<secret>", "<secret>")
