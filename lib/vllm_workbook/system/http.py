"""Downloads. Only ever GET."""

import base64
import urllib.error
import urllib.request
from http.client import HTTPException
from urllib.parse import unquote, urlsplit

from ..errors import SetupError


def download(url: str, what: str, limit: int, accept: str = "*/*", token: str | None = None) -> bytes:
    """At most `limit` bytes and one more. A refusal stays an `HTTPError`, which the caller can explain best."""
    address = urlsplit(url)
    url = address._replace(netloc=address.netloc.rpartition("@")[2]).geturl()
    request = urllib.request.Request(url, headers={"Accept": accept, "User-Agent": "vllm-workbook"})
    if token:
        request.add_unredirected_header("Authorization", f"Bearer {token}")  # a redirect may lead anywhere
    elif address.username:
        pair = unquote(f"{address.username}:{address.password or ''}")
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}")
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            content: bytes = response.read(limit + 1)
            if len(content) <= limit and response.length:
                raise SetupError(f"The download of {what} broke off. Try again.")
            return content
    except urllib.error.HTTPError:
        raise
    except (OSError, HTTPException) as error:
        raise SetupError(f"Could not download {what}: {error}.") from None
