"""The image loader tolerates a malformed EXIF block, but MultiModalHasher then reads the block again with no guard,
and Pillow raises SyntaxError.
"""

import io
import sys

from PIL import Image
from vllm.multimodal.hasher import MultiModalHasher
from vllm.multimodal.media import ImageMediaIO


def key(colour: str, exif: bytes) -> str:
    file = io.BytesIO()
    Image.new("RGB", (8, 8), colour).save(file, "JPEG", exif=exif)
    return MultiModalHasher.hash_kwargs("blake3", image=ImageMediaIO().load_bytes(file.getvalue()))


def scenario(exif: bytes) -> None:
    assert key("teal", exif) == key("teal", exif), "one image has two cache keys"
    assert key("teal", exif) != key("orange", exif), "two different images have the same cache key"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario(Image.Exif().tobytes())
    else:
        scenario(b"Exif\0\0" + b"nonsense" * 2)
