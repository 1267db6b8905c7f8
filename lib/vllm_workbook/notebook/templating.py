"""Makes a notebook from a template: Markdown, in which each fenced block is a code cell."""

import re
from pathlib import Path
from typing import Any

import jinja2
from nbformat import v4

KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}
_CELL = re.compile(r"^```python ?([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def notebook_from(template: Path, **values: Any) -> Any:
    """It is cut into cells first, so that no value can end one. A cell that comes out empty is left out."""
    environment = jinja2.Environment(trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["literal"] = literal
    new: Any = v4
    parts, cells = _CELL.split(template.read_text(encoding="utf-8")), []
    for position in range(0, len(parts), 3):
        text, *block = (environment.from_string(part).render(values).strip() for part in parts[position : position + 3])
        if text:
            cells.append(new.new_markdown_cell(text))
        if block and block[1]:
            cells.append(new.new_code_cell(block[1], metadata={"tags": block[0].split()}))
    return new.new_notebook(cells=cells, metadata={"kernelspec": KERNEL, "language_info": {"name": "python"}})


def literal(value: Any) -> str:
    """Text stays as it was written, wherever Python can hold it so."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if not isinstance(value, str) or not re.sub("[\n\t]", "", value).isprintable() or value.endswith(("\\", '"')):
        return repr(value)
    raw = "r" if "\\" in value else ""
    if '"' not in value and "\n" not in value:
        return f'{raw}"{value}"'
    return repr(value) if '"""' in value else f'{raw}"""{value}"""'
