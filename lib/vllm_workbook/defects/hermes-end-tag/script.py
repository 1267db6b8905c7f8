"""The Hermes tool parser ends a call at the first </tool_call>, even inside a JSON string. The cut JSON does not
parse, and the call comes back as plain text.
"""

import json
import sys

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.tokenizers import get_tokenizer
from vllm.tool_parsers.hermes_tool_parser import Hermes2ProToolParser


def scenario(note: str) -> None:
    parser = Hermes2ProToolParser(get_tokenizer("distilbert/distilgpt2"))
    calls = [{"name": "save", "arguments": {"note": note}}, {"name": "close", "arguments": {}}]
    text = "\n".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in calls)
    result = parser.extract_tool_calls(text, ChatCompletionRequest(messages=[{"role": "user", "content": "Go on."}]))
    got = [{"name": c.function.name, "arguments": json.loads(c.function.arguments)} for c in result.tool_calls]
    assert got == calls, f"expected the calls {calls}, got {got}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario("a call ends with a tag, always")
    else:
        scenario("a call ends with </tool_call>, always")
