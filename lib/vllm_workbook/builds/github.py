"""Asks GitHub about vLLM's repository. It only ever reads."""

import os

from ..system.http import download

REPOSITORY = "vllm-project/vllm"


def ask_github(path: str, what: str, limit: int, accept: str = "application/vnd.github+json") -> bytes:
    api = os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
    token = os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN")
    return download(f"{api}/repos/{REPOSITORY}/{path}", what, limit, accept, token)
