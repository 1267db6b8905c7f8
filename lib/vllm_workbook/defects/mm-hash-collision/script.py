"""MultiModalHasher flattens nested options into dotted keys and joins keys to values with no lengths or type marks,
so different inputs feed it the same bytes.
"""

import sys

from PIL import Image
from vllm.multimodal.hasher import MultiModalHasher


def key(options: dict[str, object]) -> str:
    image = Image.new("RGB", (8, 8), "teal")
    return MultiModalHasher.hash_kwargs("blake3", image=image, mm_processor_kwargs=options)


def scenario(first: dict[str, object], second: dict[str, object]) -> None:
    assert key(first) == key(first), "one input has two cache keys, so the cache can never hit"
    assert key(first) != key(second), f"{first} and {second} have the same cache key"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario({"size": {"shortest_edge": 224}}, {"size": {"shortest_edge": 448}})
    else:
        scenario({"size": {"shortest_edge": 224}}, {"size.shortest_edge": 224})
        scenario({"mode": "fast"}, {"modef": "ast"})
