"""The step3, dots, internlm, hy_v3 and hy_v4 tool parsers read `tool.function`, which a tool of the Responses API does
not have. The request fails with a 500, or its call is lost.
"""

import json
import sys

from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.tool_parsers import ToolParserManager

BAR = "\N{FULLWIDTH VERTICAL LINE}"
PAIR = "<arg_key>count</arg_key><arg_value>3</arg_value>"
INVOKE = '<invoke name="save"><parameter name="count">3</parameter></invoke>'
STEP3 = "function<|tool_sep|>" + INVOKE.replace("invoke", "steptml:invoke").replace("parameter", "steptml:parameter")
REPLIES = {
    "step3": f"<|tool_calls_begin|><|tool_call_begin|>{STEP3}<|tool_call_end|><|tool_calls_end|>".replace("|", BAR),
    "dots": f"<dots_function_call>{INVOKE}</dots_function_call>",
    "internlm": '<|action_start|><|plugin|>{"name": "save", "arguments": {"count": 3}}<|action_end|>',
    "hy_v3": f"<tool_calls><tool_call>save<tool_sep>{PAIR}</tool_call></tool_calls>",
    "hy_v4": f"<tool_calls><tool_call>save{PAIR}</tool_call></tool_calls>",
}
TAGS = ("tool_calls", "tool_call", "tool_sep", "arg_key", "arg_value")
FUNCTION = {"name": "save", "parameters": {"type": "object", "properties": {"count": {"type": "integer"}}}}


def scenario(request: ChatCompletionRequest | ResponsesRequest) -> None:
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.add_tokens([f"<{slash}{tag}>" for tag in TAGS for slash in ("", "/")])
    for name in filter(REPLIES.get, ToolParserManager.list_registered()):  # older releases lack some
        parser = ToolParserManager.get_tool_parser(name)(tokenizer, request.tools)
        result = parser.extract_tool_calls(REPLIES[name], request)
        got = [(call.function.name, json.loads(call.function.arguments)) for call in result.tool_calls]
        assert got == [("save", {"count": 3})], f"{name} gives the calls {got}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        messages = [{"role": "user", "content": "Go on."}]
        scenario(ChatCompletionRequest(messages=messages, tools=[{"type": "function", "function": FUNCTION}]))
    else:
        scenario(ResponsesRequest(input="Go on.", tools=[{"type": "function", **FUNCTION}]))
