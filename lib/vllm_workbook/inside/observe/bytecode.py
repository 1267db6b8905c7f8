"""Keeps the bytecode of a build's changed files by their content. A checkout has hundreds, always at a new path."""

import _imp
import contextlib
import hashlib
import importlib.machinery
import importlib.util
import marshal
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..hooks import wrap
from ..order import order


def install() -> None:
    @wrap(importlib.machinery.SourceFileLoader, "source_to_code")
    def _(compile_it: Callable[..., Any], loader: Any, source: Any, path: Any, *more: Any, **options: Any) -> Any:
        if not (str(path).startswith(f"{order.site}/vllm/") and isinstance(source, bytes)) or sys.flags.optimize:
            return compile_it(loader, source, path, *more, **options)
        kept = Path(order.bytecode, hashlib.sha256(importlib.util.MAGIC_NUMBER + source).hexdigest())
        with contextlib.suppress(OSError, EOFError):
            code = marshal.loads(kept.read_bytes())
            _imp._fix_co_filename(code, str(path))  # type: ignore[attr-defined]
            return code
        code = compile_it(loader, source, path, *more, **options)
        with contextlib.suppress(OSError):
            (partial := kept.with_suffix(f".{os.getpid()}")).write_bytes(marshal.dumps(code))
            partial.replace(kept)
        return code
