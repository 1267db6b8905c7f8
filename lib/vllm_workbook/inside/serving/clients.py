"""Requests to a `Server`. An answer is the list of its tokens, as text."""

import threading
from typing import Any

from .server import Server

_PROMPT = "Make an animal noise."


def _complete(server: Server, model: str, tokens: int, **options: Any) -> Any:
    return server.client.completions.create(
        model=model,
        prompt=_PROMPT,
        max_tokens=tokens,
        temperature=0,
        logprobs=0,  # makes the server list the tokens
        extra_body={"ignore_eos": True},
        **options,
    )


def _tokens(reply: Any) -> list[str]:
    return [token.strip() for choice in reply.choices if choice.logprobs for token in choice.logprobs.tokens]


def ask(server: Server, model: str, tokens: int) -> list[str]:
    """Send one greedy request, and give the answer's tokens as text.

    Args:
        server: From `serve`.
        model: The name of the model or of an adapter.
        tokens: How many tokens to ask for.
    """
    return _tokens(_complete(server, model, tokens))


class Stream:
    """A streamed request that is read in the background. It has begun to answer when this returns.

    Args:
        server: From `serve`.
        model: The name of the model or of an adapter.
        tokens: How many tokens to ask for.
    """

    def __init__(self, server: Server, model: str, tokens: int) -> None:
        self._tokens: list[str] = []
        self._error: Exception | None = None
        self._chunks = iter(_complete(server, model, tokens, stream=True))
        self._tokens += _tokens(next(self._chunks))
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def running(self) -> bool:
        return self._reader.is_alive()

    def finish(self) -> list[str]:
        """Wait for the end, and give the answer's tokens as text."""
        self._reader.join()
        if self._error:
            raise self._error
        return self._tokens

    def _read(self) -> None:
        try:
            for chunk in self._chunks:
                self._tokens += _tokens(chunk)
        except Exception as error:
            self._error = error
