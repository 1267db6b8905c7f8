"""Reports that vLLM reached for an optional package that is not there. Its server tells a client only "400"."""

from collections.abc import Callable
from typing import Any

from ..events import PackageMissing, emit
from ..replacing import replace
from ..seams import PLACEHOLDER


def install() -> None:
    replace(PLACEHOLDER, _report_use)


def _report_use(look_up: Callable[..., Any], placeholder: Any, name: str) -> Any:
    try:
        return look_up(placeholder, name)
    except ImportError as error:
        if not name.startswith("_") or name == "__call__":  # libraries search every object for private names
            emit(PackageMissing(str(error)))
        raise
