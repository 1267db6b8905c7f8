"""The files of a model that `vllm serve` takes with `--load-format dummy`. They need no download."""

import json
import re

from .exchanges import STOP, exchange_of
from .families import Family
from .features import ARGUMENTS, PHRASES, Turn, is_valid

_END = "<|end_of_turn|>"
# As today's tokenizers split: a word with the sign before it, up to three digits, a run of signs, or white space.
_PIECE = r"[^\r\nA-Za-z0-9]?[A-Za-z]+|[0-9]{1,3}| ?[^\sA-Za-z0-9]{1,3}[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
# How a byte-level vocabulary spells each byte.
_SPELLING = {byte: chr(byte) for byte in _VISIBLE}
_SPELLING |= {byte: chr(256 + at) for at, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))}


def files_of(family: Family) -> dict[str, str]:
    markers = list(dict.fromkeys([_END, *family.markers]))
    words = ["".join(_SPELLING[byte] for byte in piece.encode()) for piece in _pieces(family)]
    vocabulary = {token: number for number, token in enumerate(dict.fromkeys([*_SPELLING.values(), *words]))}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [
        {"id": number, "content": marker, "special": marker == _END, **flags}
        for number, marker in enumerate(markers, len(vocabulary))
    ]
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": _PIECE}, "behavior": "Isolated", "invert": False}
    tokenizer = {
        "version": "1.0",
        "added_tokens": added,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, as_bytes]},
        "decoder": as_bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "ignore_merges": True},
    }
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": 1024,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": 1024,
        "eos_token_id": len(vocabulary),
        "dtype": "float16",
    }
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": _END, "chat_template": _template(family)}
    files = {"config.json": config, "tokenizer.json": tokenizer, "tokenizer_config.json": settings}
    return {name: json.dumps(content) + "\n" for name, content in files.items()}


def _template(family: Family) -> str:
    """With thinking off, real templates write an empty thought."""
    thought = family.thought
    thinking, done = json.dumps(thought.prompt), json.dumps(thought.prompt + thought.before + thought.after)
    turns = "{% for message in messages %}{{ message.role }}: {{ message.content }}" + _END + "{% endfor %}"
    return f"{turns}assistant:\n{{{{ {done} if enable_thinking is false else {thinking} }}}}"


def _pieces(family: Family) -> list[str]:
    """Each piece of the family's replies is one token. Letters beyond ASCII stay as bytes, which split them."""
    extras = [(), ("two calls", "three calls", "two arguments", "hyphen in the name"), *((each,) for each in ARGUMENTS)]
    turns = [Turn(family.name, ("tools", "call", *more), 0) for more in extras] + [Turn(family.name, ("text",), 0)]
    texts = [*family.thought.words, f"{STOP} {STOP} more", *(f"{phrase} {phrase}" for phrase in PHRASES.values())]
    for exchange in map(exchange_of, filter(is_valid, turns)):
        texts += [exchange.thought + exchange.answer, exchange.answer_as_json]
    markers = "|".join(map(re.escape, [_END, *family.markers]))
    pieces = [piece for text in texts for part in re.split(markers, text) for piece in re.findall(_PIECE, part)]
    return sorted({piece for piece in pieces if piece.isascii()})
