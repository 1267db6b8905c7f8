"""The Phi-4-mini tool parser ends the list of calls at the first closing bracket, which may belong to an argument.
The cut JSON does not parse, and both the calls and the text are lost.
"""

import json
import sys

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.tokenizers import get_tokenizer
from vllm.tool_parsers.phi4mini_tool_parser import Phi4MiniJsonToolParser


def scenario(tags: str | list[str]) -> None:
    parser = Phi4MiniJsonToolParser(get_tokenizer("distilbert/distilgpt2"))
    calls = [{"name": "find", "arguments": {"tags": tags}}]
    text = f"functools{json.dumps(calls)} See [1]."
    result = parser.extract_tool_calls(text, ChatCompletionRequest(messages=[{"role": "user", "content": "Go on."}]))
    got = [{"name": c.function.name, "arguments": json.loads(c.function.arguments)} for c in result.tool_calls]
    assert got == calls, f"expected the calls {calls}, got {got}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario("heron")
    else:
        scenario(["heron", "egret"])
