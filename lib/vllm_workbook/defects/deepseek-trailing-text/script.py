"""When a reply is not streamed, the DeepSeek-V3 tool parser takes only what comes before the tool calls as content,
and never looks past their end.
"""

import sys

from transformers import AutoTokenizer
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.tool_parsers.deepseekv3_tool_parser import DeepSeekV3ToolParser

BAR, GAP = "\N{FULLWIDTH VERTICAL LINE}", "\N{LOWER ONE EIGHTH BLOCK}"
NAMES = ("calls begin", "call begin", "sep", "call end", "calls end")
OPEN, BEGIN, SEP, END, CLOSE = (f"<{BAR}tool {name}{BAR}>".replace(" ", GAP) for name in NAMES)


def scenario(before: str, after: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    tokenizer.add_tokens([OPEN, BEGIN, SEP, END, CLOSE])
    parser = DeepSeekV3ToolParser(tokenizer)
    text = f'{before}{OPEN}{BEGIN}function{SEP}weather\n```json\n{{"city": "Oslo"}}\n```{END}{CLOSE}{after}'
    result = parser.extract_tool_calls(text, ChatCompletionRequest(messages=[{"role": "user", "content": "Go on."}]))
    calls = [(call.function.name, call.function.arguments) for call in result.tool_calls]
    assert calls == [("weather", '{"city": "Oslo"}')], f"the calls are {calls}"
    assert result.content == before + after, f"expected the content {before + after!r}, got {result.content!r}"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario("I will look.", "")
    else:
        scenario("I will look.", " One moment.")
