"""When the last of a call's arguments arrives together with its end token, the DeepSeek-V3.1 tool parser sends it only
if it ends in a quote and a brace. Arguments that end in a number are left as broken JSON.
"""

import sys

from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.tool_parsers import ToolParserManager

BAR, GAP = "\N{FULLWIDTH VERTICAL LINE}", "\N{LOWER ONE EIGHTH BLOCK}"
NAMES = ("calls begin", "call begin", "sep", "call end", "calls end")
OPEN, BEGIN, SEP, END, CLOSE = (f"<{BAR}tool {name}{BAR}>".replace(" ", GAP) for name in NAMES)


def call(head: str, tail: str) -> list[str]:
    return [OPEN, BEGIN, "look", SEP, head, tail + END, CLOSE]


def scenario(deltas: list[str], content: str, calls: list[tuple[str, str]]) -> None:
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.add_tokens([OPEN, BEGIN, SEP, END, CLOSE])
    parser = ToolParserManager.get_tool_parser("deepseek_v31")(tokenizer)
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
        scenario(call('{"code": "1', '23"}'), "", [("look", '{"code": "123"}')])
    else:
        scenario(call('{"code": 1', "23}"), "", [("look", '{"code": 123}')])
