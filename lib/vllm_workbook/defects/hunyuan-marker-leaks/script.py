"""The Hunyuan-A13B tool parser takes <tool_calls> for text until it has seen the bracket after it. Every streamed call
therefore starts with that tag in the content.
"""

import sys

from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.tool_parsers import ToolParserManager


def scenario(deltas: list[str], content: str, calls: list[tuple[str, str]]) -> None:
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    parser = ToolParserManager.get_tool_parser("hunyuan_a13b")(tokenizer)
    request = ChatCompletionRequest(messages=[{"role": "user", "content": "Go on."}])
    text, ids, said, made = "", [], "", {}
    for delta in deltas:
        new = tokenizer.encode(delta, add_special_tokens=False)
        message = parser.extract_tool_calls_streaming(text, text + delta, delta, ids, ids + new, new, request)
        text, ids = text + delta, ids + new
        said += (message and message.content) or ""
        for call in message.tool_calls if message else []:
            name, arguments = made.get(call.index, ("", ""))
            made[call.index] = name + (call.function.name or ""), arguments + (call.function.arguments or "")
    got = said, list(made.values())
    assert got == (content, calls), f"the model wrote {(content, calls)}, but the client gets {got}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario(["Sure", " thing"], "Sure thing", [])
    else:
        pieces = ['[{"', "name", '":', ' "', "now", '",', ' "', "arguments", '":', ' {"', "a", '":', " 1", "}", "}]"]
        scenario(["<tool_calls>", *pieces, "</tool_calls>"], "", [("now", '{"a": 1}')])
