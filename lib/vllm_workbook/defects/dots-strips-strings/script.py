"""The dots tool parser strips every value before it looks at its type. A tool that writes code loses the first line's
indentation and the last newline.
"""

import json
import sys

from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.tool_parsers import ToolParserManager


def scenario(code: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    properties = {"code": {"type": "string"}, "force": {"type": "boolean"}}
    tool = {"type": "function", "function": {"name": "write", "parameters": {"properties": properties}}}
    values = f'<parameter name="code">{code}</parameter>\n<parameter name="force"> true </parameter>'
    text = f'<dots_function_call>\n<invoke name="write">\n{values}\n</invoke>\n</dots_function_call>'
    calls = [("write", {"code": code, "force": True})]
    request = ChatCompletionRequest(messages=[{"role": "user", "content": "Go on."}], tools=[tool])
    result = ToolParserManager.get_tool_parser("dots")(tokenizer, request.tools).extract_tool_calls(text, request)
    got = [(call.function.name, json.loads(call.function.arguments)) for call in result.tool_calls]
    assert got == calls, f"expected the calls {calls}, got {got}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario("x = 1")
    else:
        scenario("    x = 1\n")
