"""The trial's kernel. Triton compiles only what it finds at the top of a module."""

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def add_one(values, count: tl.constexpr):  # type: ignore[no-untyped-def]
    places = values + tl.arange(0, count)
    tl.store(places, tl.load(places) + 1)
