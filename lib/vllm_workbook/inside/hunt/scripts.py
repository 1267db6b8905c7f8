"""What the scripts of all targets' findings are written with."""

import textwrap
from pathlib import Path
from typing import Any

_WIDTH = 116


def filled(template: Path, /, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template.read_text()).render(**values) + "\n"


def keywords(values: dict[str, Any]) -> str:
    """As the indented lines of a call's arguments. No value may have a space in a string."""
    words = [f"{name}={value!r},".replace("'", '"').replace(" ", "\0") for name, value in values.items()]
    lines = textwrap.wrap(" ".join(words), _WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(f"    {line}" for line in lines).replace("\0", " ")


def in_a_docstring(text: str) -> str:
    """A patch's name is the user's text."""
    return "\n".join(textwrap.wrap(text.replace("\\", "/").replace('"', "'"), _WIDTH))
