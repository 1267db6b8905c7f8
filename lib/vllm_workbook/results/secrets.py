"""Finds the secrets in a result folder. One that is recognised anywhere is then removed everywhere."""

import re
from collections.abc import Callable
from pathlib import Path

from .redact import redactor, shield_names
from .result import Result
from .scenario import FILE
from .signs import secret_arguments, secrets_in
from .stored import script_files


def redactor_for(folder: Path, result: Result) -> Callable[[str], str]:
    secrets = secret_arguments(result.script.arguments) if result.script else []
    if result.script and result.script.serve:
        secrets += secrets_in(result.script.serve)
    logs = [name for name in result.named_files() if name.endswith(".log")]
    for name in [*script_files(folder, result), FILE, *logs]:
        if (folder / name).is_file():
            text = (folder / name).read_text(encoding="utf-8", errors="replace")
            text = shield_names(text) if name.endswith(".py") else text
            secrets += secrets_in(text.replace('\\"', '"') if name == FILE else text)
    clean = redactor(folder.resolve(), secrets=secrets, private=result.folders)
    if result.script is None:
        return clean
    # Earlier results list no folders, and their tracebacks say where the script lay.
    its_folder = re.compile(rf'(?<=File ")/[^"\n]*/(?={re.escape(result.script.name)}")')
    return lambda text: clean(its_folder.sub("", text))
