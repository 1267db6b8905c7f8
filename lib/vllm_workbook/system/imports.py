"""Makes our own processes start sooner."""

import sys


def skip_slow_imports() -> None:
    """jsonschema builds this grammar when it is imported, in 1.5 s. No notebook's schema needs it."""
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
