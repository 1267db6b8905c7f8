"""The FunctionGemma tool parser takes only letters, digits and underscores for a name. A call of any other tool comes
back as plain text.
"""

import json
import sys

from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.tool_parsers import ToolParserManager


def scenario(name: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tool = {"type": "function", "function": {"name": name}}
    text = f"<start_function_call>call:{name}{{city:<escape>Paris<escape>}}<end_function_call>"
    calls = [(name, {"city": "Paris"})]
    request = ChatCompletionRequest(messages=[{"role": "user", "content": "Go on."}], tools=[tool])
    result = ToolParserManager.get_tool_parser("functiongemma")(tokenizer, request.tools).extract_tool_calls(
        text, request
    )
    got = [(call.function.name, json.loads(call.function.arguments)) for call in result.tool_calls]
    assert got == calls, f"expected the calls {calls}, got {got}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario("save_note")
    else:
        scenario("save-note")
