"""Fetches a vLLM pull request's diff from GitHub. It only ever reads."""

import json
import re
import urllib.error
from datetime import UTC, datetime

from ..errors import InputError, SetupError
from .github import REPOSITORY, ask_github
from .patches import SIZE_LIMIT, Patch, parse_patch


def pull_request_number(text: str) -> int:
    found = re.fullmatch(rf"#?(\d+)|https://github\.com/{REPOSITORY}/pull/(\d+)\b.*", text.strip())
    if found is None:
        raise InputError(f"--pr takes the number or address of a pull request of {REPOSITORY}, not {text!r}.")
    return int(found[1] or found[2])


def fetch_pull_request(number: int) -> Patch:
    try:
        diff = ask_github(f"pulls/{number}", f"pull request {number}", SIZE_LIMIT, "application/vnd.github.diff")
    except urllib.error.HTTPError as error:
        raise _explain(number, error) from None
    except SetupError as error:
        raise SetupError(f"{error} {_by_hand(number)}") from None
    return parse_patch(f"pr-{number}.diff", diff)


def _by_hand(number: int) -> str:
    return f"Or run `git fetch origin pull/{number}/head` in a checkout, and give its diff with --patch."


def _explain(number: int, error: urllib.error.HTTPError) -> InputError | SetupError:
    try:
        said = str(json.loads(error.read(2**16))["message"])
    except (ValueError, KeyError, TypeError):
        said = error.reason
    headers = error.headers
    if error.code == 404:
        return InputError(f"{REPOSITORY} has no pull request {number}. Is that an issue's number?")
    if error.code == 401:
        return InputError(f"GitHub refused the token in GITHUB_TOKEN or GH_TOKEN: {said}.")
    if error.code in (406, 422):
        return InputError(f"The diff of pull request {number} is too large for GitHub to serve. {_by_hand(number)}")
    spent, wait = headers["X-RateLimit-Remaining"] == "0", headers["Retry-After"]
    if error.code == 429 or (error.code == 403 and (spent or wait or "rate limit" in said)):
        when = f"in {wait or 60} s"
        if spent and not wait and (headers["X-RateLimit-Reset"] or "").isdigit():
            when = f"at {datetime.fromtimestamp(int(headers['X-RateLimit-Reset']), UTC):%H:%M} UTC"
        return SetupError(f"GitHub's rate limit is reached. Try again {when}, or set GITHUB_TOKEN for a higher one.")
    return SetupError(f"GitHub answered {error.code} for pull request {number}: {said}. {_by_hand(number)}")
