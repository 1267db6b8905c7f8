"""When the last of a call's arguments arrives together with its end token, the DeepSeek-V3 tool parser sends it
only if it ends in a quote and a brace. Arguments that end in a number are left as broken JSON.
"""

import sys

from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.tool_parsers.deepseekv3_tool_parser import DeepSeekV3ToolParser

BAR, GAP = "\N{FULLWIDTH VERTICAL LINE}", "\N{LOWER ONE EIGHTH BLOCK}"
NAMES = ("calls begin", "call begin", "sep", "call end", "calls end")
OPEN, BEGIN, SEP, END, CLOSE = (f"<{BAR}tool {name}{BAR}>".replace(" ", GAP) for name in NAMES)


def scenario(head: str, tail: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.add_tokens([OPEN, BEGIN, SEP, END, CLOSE])
    parser = DeepSeekV3ToolParser(tokenizer)
    request = ChatCompletionRequest(messages=[{"role": "user", "content": "Go on."}])
    text, streamed = "", ""
    ids: list[int] = []
    for delta in (OPEN, BEGIN, f"function{SEP}look\n", "```json\n", head, f"{tail}\n```{END}", CLOSE):
        new = tokenizer.encode(delta, add_special_tokens=False)
        message = parser.extract_tool_calls_streaming(text, text + delta, delta, ids, ids + new, new, request)
        text, ids = text + delta, ids + new
        for call in message.tool_calls if message else []:
            streamed += call.function.arguments or ""
    assert streamed == head + tail, f"the model wrote {head + tail}, but the client gets {streamed}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario('{"code": "1', '23"}')
    else:
        scenario('{"code": 1', "23}")
