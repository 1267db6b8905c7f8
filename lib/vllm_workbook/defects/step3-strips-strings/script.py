"""The Step3 tool parser strips every argument, once on reading it and again on casting it, although whitespace at
the ends of a string is part of its value.
"""

import json
import sys

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.tokenizers import get_tokenizer
from vllm.tool_parsers.step3_tool_parser import Step3ToolParser

PARAMETERS = {"type": "object", "properties": {"code": {"type": "string"}, "line": {"type": "integer"}}}


def scenario(code: str) -> None:
    tools = [{"type": "function", "function": {"name": "edit", "parameters": PARAMETERS}}]
    request = ChatCompletionRequest(messages=[{"role": "user", "content": "Go on."}], tools=tools)
    parser = Step3ToolParser(get_tokenizer("distilbert/distilgpt2"), request.tools)
    text = (
        f'{parser.TOOL_CALLS_BEGIN}{parser.TOOL_CALL_BEGIN}function{parser.TOOL_SEP}<steptml:invoke name="edit">'
        f'<steptml:parameter name="code">{code}</steptml:parameter>'
        '<steptml:parameter name="line"> 7 </steptml:parameter>'
        f"</steptml:invoke>{parser.TOOL_CALL_END}{parser.TOOL_CALLS_END}"
    )
    [call] = parser.extract_tool_calls(text, request).tool_calls
    got, expected = json.loads(call.function.arguments), {"code": code, "line": 7}
    assert got == expected, f"expected the arguments {expected}, got {got}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario("return 1")
    else:
        scenario("    return 1\n")
