"""The image loader tolerates a malformed EXIF block, but MultiModalHasher then reads the block again with no guard,
and Pillow raises SyntaxError.
"""

import io
import sys

from PIL import Image
from vllm.multimodal.hasher import MultiModalHasher
from vllm.multimodal.media import ImageMediaIO


def key(colour: str, exif: bytes, is_upload: bool) -> str:
    file = io.BytesIO()
    Image.new("RGB", (8, 8), colour).save(file, "JPEG", exif=exif)
    # A server hashes an upload with its bytes. Offline, the user passes a bare image.
    image = ImageMediaIO().load_bytes(file.getvalue()) if is_upload else Image.open(file).convert("RGB")
    return MultiModalHasher.hash_kwargs("blake3", image=image)


def scenario(exif: bytes) -> None:
    for is_upload in (True, False):
        teal = key("teal", exif, is_upload)
        assert teal == key("teal", exif, is_upload), "one image has two cache keys"
        assert teal != key("orange", exif, is_upload), "two different images have the same cache key"


if __name__ == "__main__":
    if sys.argv[1:] == ["control"]:
        scenario(Image.Exif().tobytes())
    else:
        scenario(b"Exif\0\0" + b"nonsense" * 2)
