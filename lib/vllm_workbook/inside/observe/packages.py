"""Reports that vLLM reached for an optional package that is not there. Its server tells a client only "400"."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..compat import OLD_PLACEHOLDER, PLACEHOLDER
from ..events import PackageMissing, emit
from ..hooks import attach, wrap


def install() -> None:
    attach(OLD_PLACEHOLDER, _report_uses)
    attach(PLACEHOLDER, _report_uses)


def _report_uses(module: ModuleType) -> None:
    @wrap(module.PlaceholderModule, "__getattr__")
    def _(look_up: Callable[..., Any], placeholder: Any, name: str) -> Any:
        try:
            return look_up(placeholder, name)
        except ImportError as error:
            if not name.startswith("_") or name == "__call__":  # libraries search every object for private names
                emit(PackageMissing(str(error)))
            raise
