"""The pythonic tool parser takes any streamed reply that starts with [ for a list of calls. If it is a Markdown link or
a citation, every piece fails to parse and is dropped.
"""

import sys

from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.tool_parsers import ToolParserManager


def scenario(deltas: list[str], content: str, calls: list[tuple[str, str]]) -> None:
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    parser = ToolParserManager.get_tool_parser("pythonic")(tokenizer)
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
        scenario(["[", "save", "(city", '="', "Paris", '")', "]"], "", [("save", '{"city": "Paris"}')])
    else:
        scenario(["[", "docs", "](", "a", ".md", ")", " has", " it"], "[docs](a.md) has it", [])
